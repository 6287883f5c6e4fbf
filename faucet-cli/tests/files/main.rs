//! Files, pipes and `state`, through the real binary.

#[cfg(all(feature = "default", feature = "parquet", feature = "s3"))]
mod archives;
mod examples;
mod interruptions;
mod pipes;
mod state;
mod stuck_readers;
mod upgrade;
mod writing;

use faucet_testkit::Faucet;
use serde_json::{Value, json};

fn faucet() -> Faucet {
    Faucet::new(env!("CARGO_BIN_EXE_faucet"))
}

fn file(path: &str) -> Value {
    json!({"type": "file", "config": {"path": path}})
}

fn copy(from: &str, to: &str) -> Value {
    json!({"version": 1, "name": "files", "pipeline": {"source": file(from), "sink": file(to)}})
}

fn replacing(mut pipeline: Value) -> Value {
    pipeline["pipeline"]["sink"]["config"]["if_exists"] = "replace".into();
    pipeline
}

fn with_state(mut pipeline: Value) -> Value {
    pipeline["pipeline"]["state"] = file(".faucet");
    pipeline
}

fn with_dlq(mut pipeline: Value, path: &str) -> Value {
    pipeline["pipeline"]["dlq"] = json!({"sink": file(path)});
    pipeline
}

/// Runs a script in which `$0` is the binary, for what only a shell sets up.
async fn in_shell(faucet: &Faucet, script: &str) -> faucet_testkit::Finished {
    let script = format!("cd \"$1\" && {script}");
    let directory = faucet.path("");
    let arguments = ["-c", &script, env!("CARGO_BIN_EXE_faucet"), directory.to_str().unwrap()];
    Faucet::new("sh").exec(&arguments).await
}
