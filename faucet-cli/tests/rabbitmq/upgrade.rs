//! The `messages` archive that faucet 0.1.0 wrote.

use std::io::Read;

use faucet_testkit::{Faucet, QueueKind, Vhost, released};
use serde_json::{Value, json};

#[tokio::test]
async fn archive_is_added_to_and_restored_whole() {
    let vhost = Vhost::fresh().await;
    let amqp = vhost.client().await;
    amqp.declare_queue("orders", QueueKind::Classic).await;
    let faucet = Faucet::new(env!("CARGO_BIN_EXE_faucet")).env("AMQP_URL", vhost.url());
    faucet.copy(released("examples/rabbitmq"));
    faucet.copy(released("servers"));
    amqp.publish("orders", ["new"]).await;
    faucet.exec(&["run", "backup.yaml"]).await.assert_success();
    faucet.exec(&["run", "restore.yaml"]).await.assert_success();

    let [first, zipped, binary, empty, new] = &amqp.drain("orders").await[..] else {
        panic!("five messages")
    };
    let mut unzipped = String::new();
    flate2::read::GzDecoder::new(&zipped.data[..]).read_to_string(&mut unzipped).unwrap();
    assert_eq!(unzipped, r#"{"id":2}"#);
    assert_eq!(zipped.properties.content_encoding(), &Some("gzip".into()));
    assert_eq!(
        [first, binary, empty, new].map(|message| &message.data[..]),
        [&br#"{ "id": 1, "total": 1.10 }"#[..], b"\xff\0", b"", b"new"]
    );
    let properties = &first.properties;
    assert_eq!(
        [properties.message_id(), properties.correlation_id(), properties.content_type()],
        ["order-1", "c", "application/json"].map(|text| Some(text.into())).each_ref()
    );
    assert_eq!((properties.priority(), properties.timestamp()), (&Some(4), &Some(1_700_000_000)));
    let text = |text: &str| json!({"LongString": text.as_bytes()});
    let headers: Value = json!({
        "paid": {"Boolean": true},
        "tags": {"FieldArray": [text("x"), {"LongInt": 1}]},
        "tenant": text("a"),
        "to": {"FieldTable": {"zip": text("01")}},
        "tries": {"LongInt": 3},
    });
    assert_eq!(json!(properties.headers()), headers);
}
