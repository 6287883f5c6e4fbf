//! Many pipelines in one process, their API and the console.

mod access;
mod console;
mod files;
mod isolation;
mod reloads;
mod steering;

use faucet_testkit::{
    Amqp, Faucet, Finished, QueueKind, Running, Vhost, eventually, free_port, json_call,
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{broker, rabbitmq};

/// It would be the number 7 to a careless reader of the variable.
const TOKEN: &str = "007";
const BEARER: (&str, &str) = ("Authorization", "Bearer 007");

struct Fleet {
    vhost: Vhost,
    amqp: Amqp,
    faucet: Faucet,
    port: u16,
}

impl Fleet {
    async fn new() -> Self {
        let ((vhost, amqp, faucet), port) = (broker().await, free_port());
        let faucet =
            faucet.env("FAUCET_TOKEN", TOKEN).env("FAUCET_ADDRESS", format!("127.0.0.1:{port}"));
        Self { vhost, amqp, faucet, port }
    }

    /// From the new queue `NAME` to the new queue `NAME.out`.
    async fn relay(&self, name: &str, steps: Value) -> Value {
        let out = format!("{name}.out");
        for queue in [name, &out] {
            self.amqp.declare_queue(queue, QueueKind::Classic).await;
        }
        json!({"pipeline": {
            "source": rabbitmq(&self.vhost, json!({"queue": name})),
            "transforms": steps,
            "sink": rabbitmq(&self.vhost, json!({"routing_key": out})),
        }})
    }

    fn write(&self, name: &str, pipeline: &Value) {
        self.faucet.write(&format!("pipelines/{name}.yaml"), pipeline.to_string());
    }

    /// Starts `faucet run` with these arguments, and waits until it answers.
    async fn start(&self, arguments: &[&str]) -> Running {
        let listen = format!("--listen=127.0.0.1:{}", self.port);
        let mut run = self.faucet.spawn(&[&["run", &listen], arguments].concat());
        let answers = async || json_call(self.port, "GET /api", &[], &Value::Null).await.is_some();
        run.until("it answers", answers).await;
        run
    }

    async fn get(&self, path: &str) -> Value {
        let call = format!("GET /api{path}");
        json_call(self.port, &call, &[BEARER], &Value::Null).await.expect("it answers").1
    }

    async fn status(&self, name: &str) -> Value {
        self.get(&format!("/pipelines/{name}")).await
    }

    async fn until(&self, name: &str, key: &str, value: impl Into<Value>) {
        let value = value.into();
        let holds = async || self.status(name).await[key] == value;
        eventually(&format!("{name} has the {key} {value}"), holds).await;
    }

    async fn command(&self, arguments: &[&str]) -> Finished {
        let finished = self.faucet.exec(arguments).await;
        finished.assert_success();
        finished
    }
}

fn step(kind: &str, config: Value) -> Value {
    json!({"type": kind, "config": config})
}

async fn hang_up(run: &mut Running, outcome: &str) {
    run.signal(Signal::SIGHUP);
    run.until_logged(&format!("reloaded: {outcome}")).await;
}
