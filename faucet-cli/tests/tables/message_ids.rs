//! Records that are not the same have a `msg_id` each.

use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::{Amqp, QueueKind, Vhost, assert_ids, rows};
use serde_json::{Value, json};

use crate::db::{Db, QUEUE, Queue};

on_both!(
    parts_of_a_message_keep_a_row_each_through_a_redelivery_and_a_replay,
    stream_that_is_created_anew_overwrites_no_row,
    row_stored_with_no_written_time_is_known_by_its_body,
);

fn by_msg_id() -> Value {
    json!({"write_mode": "upsert", "key": "msg_id"})
}

async fn stored(db: &Db) -> Vec<u64> {
    db.message_ids("t ORDER BY CAST((data->>'id') AS INT)").await
}

async fn parts_of_a_message_keep_a_row_each_through_a_redelivery_and_a_replay(db: Db) {
    let queue = Queue::new().await;
    let publish = async || {
        let body = r#"[[{"id":1},{"id":2}],[{"id":3}],[{"id":4},{"id":5}]]"#;
        let properties = BasicProperties::default().with_message_id("m".into());
        queue.amqp.publish_with("", QUEUE, [(body, properties)]).await;
    };
    let explode = json!({"type": "explode", "config": {"path": "$"}});
    let with_check = |program: &str| {
        let mut pipeline = db.pipeline(queue.drain(), by_msg_id());
        let check = json!({"type": "jq", "config": {"program": program}});
        pipeline["pipeline"]["transforms"] = json!([explode, check, explode]);
        pipeline
    };
    publish().await;
    db.faucet.run(with_check("if .[0].id > 1 then error else . end")).await.assert_success();
    assert_ids(&stored(&db).await, 1..=2);

    db.faucet.write("pipeline.yaml", with_check(".").to_string());
    db.faucet.exec(&["dlq", "replay"]).await.assert_success();
    let ids = "SELECT msg_id, (data->>'id') FROM t ORDER BY 2";
    let expected = ["m|1", "m#3|2", "m#1|3", "m#2|4", "m#5|5"];
    assert_eq!(db.sql.run(ids).await, expected);

    publish().await;
    db.faucet.run(with_check(".")).await.assert_success();
    assert_eq!(db.sql.run(ids).await, expected);
}

/// Makes the stream `events` hold just these rows, and upserts it twice.
async fn load_stream(db: &Db, vhost: &Vhost, amqp: &Amqp, ids: [u64; 3]) {
    amqp.declare_queue("events", QueueKind::Stream).await;
    amqp.publish("events", rows(ids)).await;
    let config = json!({"url": vhost.stream_url(), "stream": "events", "max_messages": 3, "idle_timeout_secs": 100});
    let pipeline = db.pipeline(json!({"type": "rabbitmq_stream", "config": config}), by_msg_id());
    for _ in 0..2 {
        let run = db.faucet.run(&pipeline).await;
        assert_eq!(run.assert_success().summary()["delivered"], 3, "{ids:?}: {}", run.stderr);
    }
    amqp.delete_queue("events").await;
}

async fn stream_that_is_created_anew_overwrites_no_row(db: Db) {
    let vhost = Vhost::fresh().await;
    for ids in [[1, 2, 3], [1, 4, 5], [6, 7, 8]] {
        load_stream(&db, &vhost, &vhost.client().await, ids).await;
    }
    assert_ids(&stored(&db).await, [1, 1, 2, 3, 4, 5, 6, 7, 8]);
}

async fn row_stored_with_no_written_time_is_known_by_its_body(db: Db) {
    let [first, second] = rows([1, 2]).try_into().unwrap();
    let table = format!(
        r#"CREATE TABLE t (data JSON, metadata JSON, msg_id TEXT PRIMARY KEY);
        INSERT INTO t VALUES ('{first}', '{{"offset":0}}', 'events:0'),
            ('{second}', '{{"offset":1}}', 'events:1')"#
    );
    db.sql.run(&table).await;
    let vhost = Vhost::fresh().await;
    load_stream(&db, &vhost, &vhost.client().await, [1, 3, 4]).await;
    assert_ids(&stored(&db).await, 1..=4);
}
