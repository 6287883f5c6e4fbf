//! Values as ordinary producers write them.

use faucet_testkit::assert_ids;
use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::rabbitmq::table;
use serde_json::json;

use crate::db::{Db, QUEUE, Queue};

on_both!(
    body_that_would_spoil_queries_fails_alone,
    dead_letter_of_such_a_body_fits_a_table,
    header_with_a_nul_leaves_metadata_fit_to_query,
    long_spellings_of_doubles_and_times_are_stored,
    blank_csv_cell_is_null_unless_the_column_is_text_or_the_key,
    body_that_cannot_be_read_fails_its_row_under_auto_map,
    timestamp_column_follows_its_field_through_project_and_set,
    field_that_a_step_made_a_timestamp_gets_a_timestamp_column,
);

const AWKWARD: [&str; 4] =
    [r#"{"id":1}"#, r#"{"id":2,"x":"a\u0000b"}"#, r#"{"id":3,"x":"\ud83d"}"#, r#"{"id":4}"#];

async fn body_that_would_spoil_queries_fails_alone(db: Db) {
    let queue = Queue::new().await;
    queue.amqp.publish(QUEUE, AWKWARD).await;
    db.faucet.run(db.pipeline(queue.drain(), json!({}))).await.assert_success();
    assert_eq!(db.message_ids("t").await, db.either(vec![1, 2, 4], vec![1, 4]));
    assert_eq!(db.dead_ids(), db.either(vec![3], vec![2, 3]));
}

async fn dead_letter_of_such_a_body_fits_a_table(db: Db) {
    let mut pipeline = db.pipeline(db.file(AWKWARD), json!({"column_mapping": {"json": {}}}));
    pipeline["pipeline"]["dlq"]["sink"] = db.sink(json!({"table_name": "dead"}));
    db.faucet.run(pipeline).await.assert_success();
    let dead = db.sql.rows("SELECT payload FROM dead").await;
    let expected = AWKWARD[db.either(2, 1)..3].iter().map(|body| json!({"payload": body}));
    assert_eq!(dead, expected.collect::<serde_json::Value>());
}

async fn header_with_a_nul_leaves_metadata_fit_to_query(db: Db) {
    let queue = Queue::new().await;
    let properties = BasicProperties::default().with_headers(table(&json!({"raw": "\0\u{1}"})));
    queue.amqp.publish_with("", QUEUE, [(r#"{"id":1}"#, properties)]).await;
    db.faucet.run(db.pipeline(queue.drain(), json!({}))).await.assert_success();
    let stored = db.sql.rows("SELECT (metadata->'headers'->>'raw') AS raw FROM t").await;
    assert_eq!(stored, json!([{"raw": db.either("\0\u{1}", "AAE=")}]));
}

async fn long_spellings_of_doubles_and_times_are_stored(db: Db) {
    db.sql
        .run("CREATE TABLE t (ratio DOUBLE PRECISION, moment TIMESTAMP, instant TIMESTAMPTZ)")
        .await;
    let line = r#"{"ratio":21.399999999999999,"moment":"2025-04-03T22:19:42.1234567Z","instant":"2025-04-03T23:59:59.999999999+00:00"}"#;
    db.load(json!({}), [line]).await;
    let stored = db.sql.run("SET TimeZone = 'UTC'; SELECT * FROM t").await;
    assert_eq!(stored, ["21.4|2025-04-03 22:19:42.123456|2025-04-03 23:59:59.999999+00"]);
}

async fn blank_csv_cell_is_null_unless_the_column_is_text_or_the_key(db: Db) {
    let columns = "id INT UNIQUE, cost DECIMAL(5,2), day DATE, paid BOOLEAN, uid UUID, note TEXT";
    db.sql.run(&format!("CREATE TABLE t ({columns})")).await;
    db.faucet.write("in.csv", "id,cost,day,paid,uid,note\n1,, ,,,\n,1,,,,no key\n");
    let source = json!({"type": "file", "config": {"path": "in.csv"}});
    let pipeline = db.pipeline(source, json!({"write_mode": "upsert", "key": "id"}));
    db.faucet.run(pipeline).await.assert_success();
    let row = json!({"id": 1, "cost": null, "day": null, "paid": null, "uid": null, "note": ""});
    assert_eq!(db.sql.rows("SELECT * FROM t").await, json!([row]));
    assert_eq!(db.faucet.json_lines("dead.jsonl")[0]["payload"]["note"], "no key");
}

async fn field_that_a_step_made_a_timestamp_gets_a_timestamp_column(db: Db) {
    let row = json!({
        "id": 1, "madeAt": 1_700_000_000, "order": {"at": "2025-03-01 01:00+02:00"},
        "later": "", "odd": "soon", "plain": "2025-03-01T00:00:00Z",
    });
    let fields = ["madeAt", "order.at", "later", "odd"].map(|path| (path, "timestamp"));
    let fields: serde_json::Value = fields.into_iter().collect();
    let mut pipeline = db.pipeline(db.file([row]), json!({}));
    pipeline["pipeline"]["transforms"] = json!([
        {"type": "cast", "config": {"fields": fields, "on_error": "skip"}},
        {"type": "keys_case", "config": {"mode": "snake"}},
        {"type": "flatten", "config": {}},
        {"type": "rename_field", "config": {"fields": {"later": "due"}}},
    ]);
    db.faucet.run(pipeline).await.assert_success();
    let columns = db.columns("t").await;
    let timestamps = columns.iter().filter_map(|it| it.strip_suffix("|timestamp with time zone"));
    assert_eq!(timestamps.collect::<Vec<_>>(), ["made_at", "order__at", "due"]);
    let stored = db.sql.run("SET TimeZone = 'UTC'; SELECT made_at, order__at, odd FROM t").await;
    assert_eq!(stored, ["2023-11-14 22:13:20+00|2025-02-28 23:00:00+00|soon"]);
    assert_ids(&db.dead_ids(), []);
}

async fn timestamp_column_follows_its_field_through_project_and_set(db: Db) {
    let at = "2025-03-01T00:00:00Z";
    let row = json!({"id": 1, "A": at, "b": at, "c": at, "d": at});
    let mut pipeline = db.pipeline(db.file([row]), json!({}));
    let columns = json!({
        "id": {}, "moved": {"path": "a"}, "b": {"type": "string"}, "c": {},
        "d": {"type": "timestamp"},
    });
    pipeline["pipeline"]["transforms"] = json!([
        {"type": "cast", "config": {"fields": {"a": "timestamp", "b": "timestamp", "c": "timestamp"}}},
        {"type": "project", "config": {"fields": columns}},
        {"type": "set", "config": {"values": {"c": null, "copy": "{{ c }}"}}},
    ]);
    db.faucet.run(pipeline).await.assert_success();
    let columns = db.columns("t").await;
    let timestamps = columns.iter().filter_map(|it| it.strip_suffix("|timestamp with time zone"));
    let mut timestamps: Vec<_> = timestamps.collect();
    timestamps.sort_unstable();
    assert_eq!(timestamps, ["copy", "d", "moved"]);
}

async fn body_that_cannot_be_read_fails_its_row_under_auto_map(db: Db) {
    let bodies = [r#"{"id":1}"#, r#"{"id":2,"t":NaN}"#, "<order/>", r#"{"id":4}"#];
    let lines = bodies.map(|body| json!({"v": 1, "body": body, "message": {}}).to_string());
    db.faucet.write("in.messages", lines.join("\n"));
    let source = json!({"type": "file", "config": {"path": "in.messages"}});
    let pipeline = db.pipeline(source, json!({"column_mapping": "auto_map"}));
    db.faucet.run(pipeline).await.assert_success();
    assert_eq!(db.sql.rows("SELECT * FROM t ORDER BY id").await, json!([{"id": 1}, {"id": 4}]));
    let dead = db.faucet.json_lines("dead.jsonl");
    let errors: Vec<_> = dead.iter().map(|letter| &letter["error"]).collect();
    assert_eq!(errors.iter().map(|error| &error["kind"]).collect::<Vec<_>>(), ["decode"; 2]);
    assert!(errors[0]["message"].as_str().unwrap().contains("NaN"), "{errors:?}");
}
