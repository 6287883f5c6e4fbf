//! Names that are spelled otherwise than the records spell them.

use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::rabbitmq::table;
use faucet_testkit::{QueueKind, assert_ids, eventually, rows};
use serde_json::{Value, json};

use crate::bodies::step;
use crate::{Rig, file, merged, pipeline, sorted};

const COUNT: u64 = 2000;

async fn seeded(kind: QueueKind) -> Rig {
    let rig = Rig::new(kind).await;
    let properties = BasicProperties::default().with_headers(table(&json!({"tenant": "acme"})));
    let row = |id| (json!({"id": id, "status": "paid"}).to_string(), properties.clone());
    rig.amqp.publish_with("", "in", (1..=COUNT).map(row)).await;
    rig
}

fn condition(path: &str) -> Value {
    json!({"path": path, "op": "in", "value": ["acme", "paid"]})
}

#[tokio::test]
async fn misspelled_condition_stops_the_run_with_every_message_still_there() {
    let rig = seeded(QueueKind::Classic).await;
    let filtering = |path| rig.relaying(json!({}), &[step("filter", condition(path))], json!({}));
    let mut routing = rig.relaying(json!({}), &[], json!({}));
    let sink = routing["pipeline"].as_object_mut().unwrap().remove("sink").unwrap();
    routing["pipeline"]["outputs"] =
        json!({"acme": merged(sink, json!({"when": condition("stauts")}))});
    for (pipeline, meant) in [
        (filtering("@headers.tennant"), "@headers.tenant"),
        (filtering("tenant"), "@headers.tenant"),
        (routing, "status"),
    ] {
        let run = rig.faucet.run(pipeline).await;
        let summary = run.assert_exit(1, &format!("did you mean \"{meant}\"?")).summary();
        assert_eq!([&summary["filtered"], &summary["dead_lettered"]], [0, 0]);
    }
    // A path that differs only in case needs no correction.
    rig.faucet.run(filtering("@headers.Tenant")).await.assert_success();
    assert_ids(&sorted(rig.amqp.drain_ids("out").await), 1..=COUNT);
}

#[tokio::test]
async fn missing_path_is_filtered_once_it_is_known_or_said_to_be_meant() {
    let rig = seeded(QueueKind::Classic).await;
    let meant = merged(condition("@headers.tenants"), json!({"on_missing": "drop"}));
    let run = rig.faucet.run(rig.relaying(json!({}), &[step("filter", meant)], json!({}))).await;
    assert_eq!(run.assert_success().summary()["filtered"], COUNT);
    eventually("the queue is empty", async || rig.amqp.depth("in").await == 0).await;

    rig.amqp.publish("in", rows([1])).await;
    rig.amqp.publish("in", [r#"{"id":2,"tier":"paid"}"#, r#"{"id":3,"tiers":"paid"}"#]).await;
    let steps = [step("filter", condition("tier"))];
    rig.faucet.run(rig.relaying(json!({}), &steps, json!({}))).await.assert_success();
    assert_ids(&rig.amqp.drain_ids("out").await, [2]);
}

#[tokio::test]
async fn spreadsheet_s_header_is_matched_whatever_its_case() {
    let rig = Rig::new(QueueKind::Classic).await;
    rig.faucet.write("in.csv", "ID,\" AMOUNT \"\n1,2.50\n");
    let steps = [step("cast", json!({"fields": {"id": "int", "amount": "float"}}))];
    let publishing = pipeline(file("in.csv"), rig.rabbitmq(json!({"routing_key": "out"})));
    let steps = json!({"pipeline": {"transforms": steps}});
    rig.faucet.run(merged(publishing, steps)).await.assert_success();
    assert_eq!(rig.amqp.take("out", 1).await[0].data, br#"{"ID":1," AMOUNT ":2.50}"#);
}
