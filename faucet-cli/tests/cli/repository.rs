//! The examples, the docs and the generated files stay true to the code.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use faucet_config::Loader;

use crate::BINARY;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn files(patterns: &[&str]) -> Vec<PathBuf> {
    let root = glob::Pattern::escape(root().to_str().unwrap());
    let matches = |pattern: &&str| glob::glob(&format!("{root}/{pattern}")).unwrap();
    patterns.iter().flat_map(matches).map(Result::unwrap).collect()
}

/// Each block with that fence, after as many blank lines as keep its line numbers.
fn blocks(markdown: &str, fence: &str) -> Vec<String> {
    let block = |(start, fence): (usize, &str)| {
        let body = markdown[start + fence.len()..].split("```").next().unwrap();
        "\n".repeat(markdown[..start].matches('\n').count()) + body
    };
    markdown.match_indices(fence).map(block).collect()
}

fn is_pipeline(text: &str) -> bool {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let lines = || text.lines().filter(|line| !line.trim().is_empty());
    lines().any(|line| {
        line.trim_start().starts_with("pipeline:")
            && Some(indent(line)) == lines().map(indent).min()
    })
}

/// A value for a variable that an example needs, fit for what its name says.
fn stand_in(text: &str, name: &str) -> Option<String> {
    let value = match name {
        _ if !text.contains(&format!(":{name}}}")) => return None,
        _ if name.contains("PORT") => "5672",
        _ if name.contains("STREAM") && name.contains("URL") => "rabbitmq-stream://broker",
        _ if ["POSTGRES", "PG_", "DATABASE"].iter().any(|word| name.contains(word)) => {
            "postgres://user@database/name"
        }
        _ if name.contains("REGISTRY") => "http://registry",
        _ if name.contains("URL") => return Some(format!("amqp://{name}")),
        _ if name.contains("SIGNING") => "whsec_ZXhhbXBsZQ==",
        _ => "example",
    };
    Some(value.to_owned())
}

#[test]
fn every_pipeline_in_the_examples_and_docs_is_valid() {
    let read = |path: &PathBuf| fs::read_to_string(path).unwrap();
    let examples = files(&["examples/**/*.yaml", "faucet-cli/tests/released/*/examples/**/*.yaml"]);
    let examples = examples.into_iter().map(|path| (read(&path), path));
    let blocks =
        files(&["README.md", "docs/**/*.md", "examples/**/*.md"]).into_iter().flat_map(|path| {
            blocks(&read(&path), "```yaml").into_iter().map(move |block| (block, path.clone()))
        });
    let pipelines: Vec<_> = examples.chain(blocks).filter(|(text, _)| is_pipeline(text)).collect();
    assert!(pipelines.len() > 2);

    let (registry, mut faults) = (faucet_cli::registry(), Vec::new());
    for (text, path) in &pipelines {
        let environment = |name: &str| stand_in(text, name);
        let loader = Loader::new(&registry).environment(&environment);
        // A mounted secret is not here to be read.
        let loader = if text.contains("${file:") { loader.offline() } else { loader };
        let problems =
            loader.text(path, text, &[]).err().into_iter().flat_map(|problems| problems.0);
        let counts =
            |problem: &String| cfg!(feature = "full") || !problem.contains("is not in this build");
        faults.extend(problems.map(|problem| problem.to_string()).filter(counts));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Each block must stand, white space aside, in a file that the test suite compiles.
#[test]
fn rust_in_the_docs_is_compiled() {
    let read = |path: &PathBuf| fs::read_to_string(path).unwrap();
    let words = |text: &str| text.split_whitespace().collect::<String>();
    let code = files(&["examples/*/src/*.rs", "examples/*/tests/*.rs", "faucet-cli/tests/**/*.rs"]);
    let code: Vec<_> = code.iter().map(|path| words(&read(path))).collect();
    let mut count = 0;
    for page in files(&["README.md", "docs/**/*.md", "examples/**/*.md"]) {
        for block in blocks(&read(&page), "```rust") {
            let (page, block, text) = (page.display(), block.trim(), words(&block));
            let advice = "is in no compiled file; add it to faucet-cli/tests/cli/snippets.rs";
            assert!(code.iter().any(|file| file.contains(&text)), "{page}: this {advice}\n{block}");
            count += 1;
        }
    }
    assert!(count > 2);
}

#[test]
fn schemas_and_reference_match_the_config_structs() {
    let output =
        Command::new(BINARY).args(["generate", "--check"]).current_dir(root()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
