//! A queue that is drained to a standard output which is not there.

use faucet_testkit::{Faucet, QueueKind, assert_ids, rows};
use serde_json::json;

use crate::{broker, file, pipeline, rabbitmq};

#[tokio::test]
async fn closed_standard_output_is_refused_and_the_null_device_is_not() {
    let (vhost, amqp, faucet) = broker().await;
    amqp.declare_queue("q", QueueKind::Classic).await;
    let (shell, path) = (Faucet::new("sh"), faucet.path("pipeline.yaml"));
    let drain = async |sink: &str, redirection: &str| {
        amqp.publish("q", rows(1..=20)).await;
        let source = rabbitmq(&vhost, json!({"queue": "q", "mode": "static"}));
        faucet.write("pipeline.yaml", pipeline(source, file(sink)).to_string());
        let script = format!("\"$0\" run \"$1\" {redirection}");
        shell.exec(&["-c", &script, env!("CARGO_BIN_EXE_faucet"), path.to_str().unwrap()]).await
    };
    for sink in ["-", "/dev/stdout", "/dev/fd/1"] {
        drain(sink, ">&-").await.assert_exit(1, "it is closed");
        assert_ids(&amqp.drain_ids("q").await, 1..=20);
    }
    // Many supervisors open it for reading too, just as Rust does for a closed stream.
    for redirection in ["> /dev/null", "1<> /dev/null"] {
        drain("-", redirection).await.assert_exit(0, "20 delivered");
        assert_ids(&amqp.drain_ids("q").await, []);
    }
}
