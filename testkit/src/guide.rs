//! Follows a page of `docs/guides` from top to bottom, as its reader would.
//!
//! | A fenced block | Is |
//! |---|---|
//! | after a paragraph that ends in "as \`NAME\`:" | a file, which is written when the test passes it |
//! | marked `sh` | commands, whose `export` lines also hold for the later blocks |
//! | marked `text`, next after commands | lines that they print, in order; `…` stands for any text |
//!
//! Any other block is only for the reader.

use std::collections::VecDeque;
use std::fs;
use std::path::Path;

use crate::{Faucet, Finished, Running};

const GUIDES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/guides");

/// It fails the test if it is dropped with commands that were neither run nor skipped.
pub struct Guide<'a> {
    faucet: &'a Faucet,
    blocks: VecDeque<Block>,
    exports: String,
}

struct Block {
    kind: Kind,
    text: String,
}

#[derive(PartialEq)]
enum Kind {
    File(String),
    Commands,
    Output,
    Other,
}

impl<'a> Guide<'a> {
    /// Opens `docs/guides/NAME.md`, to be followed in the directory of `faucet`. Each pair is an
    /// address or other text of the page, and what the test has in its place.
    pub fn open(name: &str, faucet: &'a Faucet, replacements: &[(&str, &str)]) -> Self {
        let path = Path::new(GUIDES).join(format!("{name}.md"));
        let mut page = fs::read_to_string(path).unwrap_or_else(|error| panic!("{name}: {error}"));
        for (written, actual) in replacements {
            assert!(page.contains(written), "{name} does not mention {written}");
            page = page.replace(written, actual);
        }
        Self { faucet, blocks: blocks(&page), exports: String::new() }
    }

    /// Runs the next commands, which must mention `what`, succeed, and print what the page shows.
    pub async fn run(&mut self, what: &str) -> Finished {
        let finished = self.attempt(what).await;
        finished.assert_success();
        finished
    }

    /// The same for commands that may fail.
    pub async fn attempt(&mut self, what: &str) -> Finished {
        let script = self.script(what);
        let finished = self.faucet.shell(&script).wait().await;
        if let Some(shown) = self.blocks.pop_front_if(|block| block.kind == Kind::Output) {
            // A terminal mixes the two, so each keeps only its own order.
            let mut streams = [finished.stdout.lines(), finished.stderr.lines()];
            for line in shown.text.lines().filter(|line| !line.trim().is_empty()) {
                let is_printed = streams.iter_mut().any(|stream| {
                    let found = stream.clone().position(|printed| fits(line, printed));
                    found.and_then(|index| stream.nth(index)).is_some()
                });
                let Finished { stdout, stderr, .. } = &finished;
                assert!(is_printed, "{what} did not print\n{line}\nbut\n{stdout}{stderr}");
            }
        }
        finished
    }

    /// Starts the next commands, of which the last keeps running and gets the signals.
    pub fn start(&mut self, what: &str) -> Running {
        let script = self.script(what);
        let script = script.trim_end();
        let mut ends = script.rmatch_indices('\n').map(|(end, _)| end);
        let last = ends.find(|end| !script[..*end].ends_with('\\')).map_or(0, |end| end + 1);
        self.faucet.shell(&format!("{}exec env {}", &script[..last], &script[last..]))
    }

    /// Passes over the next commands, for a test that does their work in its own way.
    pub fn skip(&mut self, what: &str) {
        self.script(what);
    }

    /// Writes the files above the next commands, and returns those as a script.
    fn script(&mut self, what: &str) -> String {
        while let Some(Block { kind, text }) = self.blocks.pop_front() {
            match kind {
                Kind::File(name) => self.faucet.write(&name, text),
                Kind::Commands => {
                    assert!(text.contains(what), "the next commands lack {what:?}:\n{text}");
                    let script = format!("{}{text}", self.exports);
                    let lines = text.split_inclusive('\n');
                    self.exports.extend(lines.filter(|line| line.starts_with("export ")));
                    return script;
                }
                Kind::Output | Kind::Other => {}
            }
        }
        panic!("the page ends before {what:?}");
    }
}

impl Drop for Guide<'_> {
    fn drop(&mut self) {
        if let Some(left) = self.blocks.iter().find(|block| block.kind == Kind::Commands) {
            assert!(std::thread::panicking(), "the test never ran\n{}", left.text);
        }
    }
}

fn blocks(page: &str) -> VecDeque<Block> {
    let parts: Vec<_> = page.split("\n```").collect();
    let block = |[prose, fenced]: &[&str; 2]| {
        let (language, body) = fenced.split_once('\n').unwrap_or((fenced, ""));
        let named = prose.trim_end().strip_suffix("`:").and_then(|prose| prose.rsplit_once('`'));
        let kind = match (named, language) {
            (Some((lead, name)), _) if lead.split_whitespace().next_back() == Some("as") => {
                Kind::File(name.to_owned())
            }
            (_, "sh") => Kind::Commands,
            (_, "text") => Kind::Output,
            _ => Kind::Other,
        };
        Block { kind, text: format!("{body}\n") }
    };
    parts.as_chunks::<2>().0.iter().map(block).collect()
}

fn fits(shown: &str, printed: &str) -> bool {
    let (shown, printed) = (shown.trim(), printed.trim());
    let Some((start, rest)) = shown.split_once('…') else { return shown == printed };
    printed.strip_prefix(start).is_some_and(|printed| {
        (0..=printed.len()).filter_map(|at| printed.get(at..)).any(|tail| fits(rest, tail))
    })
}
