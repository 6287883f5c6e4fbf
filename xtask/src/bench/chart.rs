//! Draws the headline workloads of one sitting as SVG.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::report::{Comparison, Sitting};
use super::{FAUCET, PEER};
use crate::cargo;

/// The starts of the titles that are drawn.
const HEADLINES: [&str; 7] =
    ["W1 file to queue", "W2", "W3", "W4 file to stream:", "W5", "W6 JSON", "W7 CSV"];
const WIDTH: usize = 760;
/// Where the bars start, and the length of the longest.
const LEFT: usize = 230;
const LONGEST: f64 = 270.0;
const LINE: usize = 17;

#[derive(clap::Args)]
pub struct Chart {
    /// What `bench --json` wrote.
    results: PathBuf,
}

impl Chart {
    pub fn run(self) -> Result<()> {
        let text = fs::read(&self.results);
        let text = text.with_context(|| format!("cannot read {}", self.results.display()))?;
        let svg = draw(&serde_json::from_slice(&text)?)?;
        Ok(fs::write(cargo::root().join("docs/performance.svg"), svg)?)
    }
}

fn draw(sitting: &Sitting) -> Result<String> {
    let is_headline = |comparison: &&Comparison| {
        HEADLINES.iter().any(|start| format!("{}:", comparison.title).starts_with(start))
    };
    let (mut body, mut top) = (String::new(), 3 * LINE);
    for comparison in sitting.comparisons.iter().filter(is_headline) {
        let rates = comparison.rates();
        let fastest = rates.iter().map(|(_, rate)| *rate).fold(0.0, f64::max);
        body += &text(12, top, "", &comparison.title);
        for (name, rate) in rates {
            let length = (LONGEST * rate / fastest).round() as usize;
            let (colour, style) = match name {
                FAUCET => ("#0b6bcb", r#" font-weight="bold""#),
                PEER => ("#d9822b", ""),
                _ => ("#9aa4ae", ""),
            };
            body += &format!(
                "<rect x=\"{LEFT}\" y=\"{top}\" width=\"{length}\" height=\"13\" fill=\"{colour}\"/>\n"
            );
            body += &text(LEFT + length + 6, top, style, &format!("{} {name}", short(rate)));
            top += LINE;
        }
        top += LINE / 2;
    }
    ensure!(!body.is_empty(), "the results hold none of the workloads w1 to w7");
    let cores = sitting.cores;
    let title = format!("Records a second on {cores} cores; each workload has its own scale");
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{top}\" \
        font-family=\"sans-serif\" font-size=\"12\" fill=\"#1f2328\">\n\
        <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}{body}</svg>\n",
        text(12, LINE, r#" font-size="14" font-weight="bold""#, &title)
    ))
}

fn text(left: usize, top: usize, style: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x=\"{left}\" y=\"{}\"{style}>{words}</text>\n", top + 11)
}

fn short(rate: f64) -> String {
    if rate < 999_500.0 { format!("{:.0}k", rate / 1e3) } else { format!("{:.2}M", rate / 1e6) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn bars_are_scaled_to_the_fastest_of_each_headline() {
        let entry = |name, seconds| json!({"name": name, "samples": [{"seconds": seconds}], "failures": []});
        let entries = [entry(FAUCET, 1.0), entry(PEER, 3.0)];
        let comparisons = ["W2 a < b", "validate"]
            .map(|title| json!({"title": title, "rows": 3_000_000, "entries": entries}));
        let sitting = json!({"v": 1, "cores": 2, "comparisons": comparisons});
        let svg = draw(&serde_json::from_value(sitting).unwrap()).unwrap();
        for part in ["W2 a &lt; b", "\"270\"", "3.00M faucet<", "\"90\"", "1.00M faucet-stream"] {
            assert!(svg.contains(part), "{part} is missing from {svg}");
        }
        assert!(!svg.contains("validate"));
    }
}
