//! `cargo xtask connect`: records how a real Kafka Connect worker answers the testkit's script.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use faucet_testkit::connect::{self, Caller};
use faucet_testkit::kafka::{self, Kafka};
use faucet_testkit::process::{Daemon, Scratch};
use faucet_testkit::{eventually, free_port, http_get, tools};
use serde_json::json;

/// The test that holds `faucet serve` to the recording.
pub const TEST: &str = "every_call_is_answered_as_kafka_connect_answers_it";
/// It stands in for Confluent's connector, which is not open source.
const CLASS: &str = "org.apache.kafka.connect.file.FileStreamSourceConnector";
/// A worker goes on with a change after it has answered, and no call tells when it is done.
const SETTLING: Duration = Duration::from_millis(700);

pub async fn record() -> Result<()> {
    let (directory, port) = (Scratch::new("connect"), free_port());
    let _worker = start_worker(&directory, port).await?;
    let input = directory.join("input");
    fs::write(&input, "")?;
    let reading = |file| json!({"connector.class": CLASS, "topic": "t", "file": file});
    let caller =
        Caller { port, fails: reading(input.join("not-a-directory")), works: reading(input) };

    let mut steps = connect::script();
    for step in &mut steps {
        let answer = caller.perform(&step.call).await;
        if let Some(answer) = &answer {
            if step.connect.as_ref() != Some(answer) {
                println!("{}\n  is now {answer}", step.call);
            }
            if answer.starts_with('2') && !step.call.starts_with("GET") {
                tokio::time::sleep(SETTLING).await;
            }
        }
        step.connect = answer;
    }
    connect::save(&steps);
    let calls = steps.iter().filter(|step| step.connect.is_some()).count();
    println!("Recorded {calls} answers of Kafka Connect {}.", kafka::VERSION);
    Ok(())
}

async fn start_worker(directory: &Scratch, port: u16) -> Result<Daemon> {
    let [runtime, file] = ["connect-runtime", "connect-file"]
        .map(|name| format!("org.apache.kafka:{name}:{}", kafka::VERSION));
    let jars = tools::maven_jars(&[&runtime, &file, "org.slf4j:slf4j-simple:1.7.36"])?;
    let mut settings = format!(
        "bootstrap.servers={}
        group.id=connect
        listeners=http://127.0.0.1:{port}
        plugin.discovery=service_load
        key.converter=org.apache.kafka.connect.storage.StringConverter
        value.converter=org.apache.kafka.connect.storage.StringConverter
        offset.storage.partitions=1
        status.storage.partitions=1
        ",
        Kafka::shared().await.address
    );
    for store in ["config", "offset", "status"] {
        settings +=
            &format!("{store}.storage.topic={store}\n{store}.storage.replication.factor=1\n");
    }
    let path = directory.join("worker.properties");
    fs::write(&path, settings)?;
    let mut worker = Daemon::spawn(tools::java()?, &directory.join("log"), |command| {
        command.args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-cp"]);
        command.arg(jars.join("*")).arg("org.apache.kafka.connect.cli.ConnectDistributed").arg(path)
    });
    worker.listening_on(port).await;
    let is_healthy =
        async || http_get(port, "/health").await.is_some_and(|(status, _)| status == 200);
    eventually("the worker is ready", is_healthy).await;
    Ok(worker)
}
