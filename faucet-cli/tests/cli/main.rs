//! The commands, the graph and the source `generate`, through the real binary.

mod generate;
mod graph;
mod listeners;
mod mistakes;
mod offline;
mod rehearse;
mod repository;
mod run;
mod snippets;
mod starter;
mod stateful_steps;
mod step_conformance;
mod steps;

use faucet_testkit::Faucet;

const BINARY: &str = env!("CARGO_BIN_EXE_faucet");

fn faucet() -> Faucet {
    Faucet::new(BINARY)
}

/// A directory whose `pipeline.yaml` is this.
fn faucet_with(pipeline: impl ToString) -> Faucet {
    let faucet = faucet();
    faucet.write("pipeline.yaml", pipeline.to_string());
    faucet
}

/// Numbered rows from `generate` to stdout, with no end.
const ENDLESS: &str = "pipeline: {source: {type: generate}, sink: {type: stdout}}";

/// Starts a command whose stdout is a pipe that is read only if the test does so.
fn piped(faucet: &Faucet, arguments: &[&str]) -> tokio::process::Child {
    tokio::process::Command::new(BINARY)
        .args(arguments)
        .current_dir(faucet.path(""))
        .env_remove("FAUCET_LOG")
        .stdout(std::process::Stdio::piped())
        .stderr(std::fs::File::create(faucet.path("log")).unwrap())
        .kill_on_drop(true)
        .spawn()
        .unwrap()
}
