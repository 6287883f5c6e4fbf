//! `dlq inspect`, `dlq replay`, `queue`, `redrive` and `doctor`, in the real binary.

mod closed_output;
mod codecs;
mod doctor;
mod fleet;
mod from_start;
mod inspect;
mod large_letters;
mod letters;
mod permissions;
mod queue;
mod queues;
mod redrive;
mod replay;
mod rotation;
mod routing;
mod sharing;
mod summaries;

use faucet_testkit::{Amqp, Faucet, Finished, Vhost, json_lines};
use serde_json::{Value, json};

const REPLAY: [&str; 6] = ["dlq", "replay", "--from", "dead.jsonl", "--output", "json"];

fn faucet() -> Faucet {
    Faucet::new(env!("CARGO_BIN_EXE_faucet"))
}

async fn broker() -> (Vhost, Amqp, Faucet) {
    let vhost = Vhost::fresh().await;
    let amqp = vhost.client().await;
    (vhost, amqp, faucet())
}

fn file(path: &str) -> Value {
    json!({"type": "file", "config": {"path": path}})
}

fn rabbitmq(vhost: &Vhost, mut config: Value) -> Value {
    config["url"] = vhost.url().into();
    json!({"type": "rabbitmq", "config": config})
}

/// Its DLQ is `dead.jsonl`.
fn pipeline(source: Value, sink: Value) -> Value {
    json!({
        "name": "test",
        "pipeline": {"source": source, "sink": sink, "dlq": {"sink": file("dead.jsonl")}},
    })
}

/// From `in.jsonl` to `out.jsonl`.
fn copying() -> Value {
    pipeline(file("in.jsonl"), file("out.jsonl"))
}

/// A letter of [`pipeline`] for a row that failed at the sink.
fn letter(id: u64, kind: &str) -> Value {
    json!({
        "error": {"kind": kind, "message": "it failed"}, "payload": {"id": id},
        "stage": "sink", "source": "source", "sink": "sink", "pipeline": "test", "attempts": 1,
        "ts_ms": id * 1000, "position": {"file": "in.jsonl", "line": id}, "v": 1,
    })
}

fn letters(ids: impl IntoIterator<Item = u64>) -> String {
    json_lines(ids.into_iter().map(|id| letter(id, "timeout")))
}

/// Replays `dead.jsonl` through the pipeline.
async fn replay(faucet: &Faucet, pipeline: &Value, more: &[&str]) -> Finished {
    faucet.write("pipeline.yaml", pipeline.to_string());
    faucet.exec(&[&REPLAY, more].concat()).await
}

#[track_caller]
fn assert_printed(run: &Finished, texts: &[&str]) {
    for text in texts {
        assert!(run.stdout.contains(text), "{text:?} is not in:\n{}\n{}", run.stdout, run.stderr);
    }
}

fn sorted(mut ids: Vec<u64>) -> Vec<u64> {
    ids.sort_unstable();
    ids
}
