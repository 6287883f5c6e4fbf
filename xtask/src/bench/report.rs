//! The table of one comparison.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Contender, Sample};

/// What `--json` writes.
#[derive(Serialize, Deserialize)]
pub struct Sitting {
    pub v: u32,
    pub cores: usize,
    pub comparisons: Vec<Comparison>,
}

#[derive(Serialize, Deserialize)]
pub struct Comparison {
    pub title: String,
    rows: u64,
    pub entries: Vec<Entry>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Entry {
    name: String,
    pub samples: Vec<Sample>,
    pub failures: Vec<String>,
}

impl Entry {
    fn sorted(&self, figure: fn(&Sample) -> Option<f64>) -> Vec<f64> {
        let mut values: Vec<f64> = self.samples.iter().filter_map(figure).collect();
        values.sort_by(f64::total_cmp);
        values
    }

    fn median(&self, figure: fn(&Sample) -> Option<f64>) -> Option<f64> {
        let values = self.sorted(figure);
        let upper = values.get(values.len() / 2)?;
        Some(upper.midpoint(values[(values.len() - 1) / 2]))
    }

    fn seconds(&self) -> Option<f64> {
        self.median(|sample| Some(sample.seconds))
    }

    /// The slowest run less the fastest, as a share of the median.
    fn spread(&self) -> Option<f64> {
        let seconds = self.sorted(|sample| Some(sample.seconds));
        Some((seconds.get(1..)?.last()? - seconds[0]) / self.seconds()?)
    }
}

impl Comparison {
    pub fn new(title: &str, rows: u64, contenders: &[Contender]) -> Self {
        let entry =
            |contender: &Contender| Entry { name: contender.name.clone(), ..Entry::default() };
        Self { title: title.to_owned(), rows, entries: contenders.iter().map(entry).collect() }
    }

    /// The median records a second of each contender that finished a run.
    pub fn rates(&self) -> Vec<(&str, f64)> {
        let rate = |seconds| self.rows as f64 / seconds;
        self.entries.iter().filter_map(|it| Some((&*it.name, rate(it.seconds()?)))).collect()
    }

    /// Each column's heading, decimal places, and the entry's figure.
    fn columns(&self, entry: &Entry) -> [(&'static str, usize, Option<f64>); 8] {
        let rows = self.rows as f64;
        let ratio = entry.seconds().zip(self.entries[0].seconds()).map(|(own, first)| own / first);
        [
            ("records/s", 0, entry.seconds().map(|seconds| rows / seconds)),
            ("seconds", 3, entry.seconds()),
            ("spread %", 0, entry.spread().map(|share| share * 100.0)),
            ("ratio", 2, ratio),
            ("CPU µs/rec", 2, entry.median(|sample| sample.cpu_seconds).map(|s| s * 1e6 / rows)),
            ("peak MiB", 0, entry.sorted(|sample| sample.peak_mib).last().copied()),
            ("p50 ms", 2, entry.median(|sample| sample.p50_ms)),
            ("p99 ms", 2, entry.median(|sample| sample.p99_ms)),
        ]
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table: Vec<_> = self.entries.iter().map(|entry| self.columns(entry)).collect();
        let is_used = |column: &usize| table.iter().any(|row| row[*column].2.is_some());
        let shown: Vec<usize> = (0..table[0].len()).filter(is_used).collect();
        write!(f, "{}, {} rows\n{:24}", self.title, self.rows, "")?;
        shown.iter().try_for_each(|column| write!(f, "{:>13}", table[0][*column].0))?;
        for (entry, row) in self.entries.iter().zip(&table) {
            write!(f, "\n  {:22}", entry.name)?;
            for (_, places, figure) in shown.iter().map(|column| row[*column]) {
                match figure {
                    Some(figure) => write!(f, "{figure:>13.places$}")?,
                    None => write!(f, "{:>13}", "-")?,
                }
            }
            if let Some(failure) = entry.failures.first() {
                write!(f, "\n    {} of its runs failed: {failure}", entry.failures.len())?;
            }
        }
        writeln!(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(seconds: &[f64]) -> Entry {
        let samples = seconds.iter().map(|&seconds| Sample { seconds, ..Sample::default() });
        Entry { samples: samples.collect(), ..Entry::default() }
    }

    #[test]
    fn median_and_spread_hold_for_any_number_of_runs() {
        let figures = |seconds| (entry(seconds).seconds(), entry(seconds).spread());
        assert_eq!(figures(&[]), (None, None));
        assert_eq!(figures(&[2.0]), (Some(2.0), None));
        assert_eq!(figures(&[3.0, 1.0]), (Some(2.0), Some(1.0)));
        assert_eq!(figures(&[9.0, 1.0, 2.0]), (Some(2.0), Some(4.0)));
    }
}
