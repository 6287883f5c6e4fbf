//! `version` and `delete_when`.

use serde_json::{Value, json};

use crate::db::Db;

on_both!(
    highest_version_stays_in_one_batch_or_in_three,
    late_older_version_does_not_bring_a_deleted_row_back,
    any_order_and_any_batches_give_the_same_table,
    versions_compare_as_numbers_and_as_times,
    delete_with_no_version_goes_by_arrival,
    version_that_cannot_work_is_refused,
);

fn versioned(more: Value) -> Value {
    let mut settings = json!({"write_mode": "upsert", "key": "id", "version": "v"});
    settings.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    settings
}

fn deleting(batch_size: usize) -> Value {
    let condition = json!({"any": [{"path": "op", "op": "eq", "value": "gone"}]});
    versioned(json!({"delete_when": condition, "batch_size": batch_size}))
}

async fn highest_version_stays_in_one_batch_or_in_three(db: Db) {
    for (id, batch_size) in [(1, 100), (2, 1)] {
        let events = [1, 3, 2].map(|v| json!({"id": id, "v": v, "text": format!("at {v}")}));
        db.load(versioned(json!({"batch_size": batch_size})), events).await;
    }
    assert_eq!(db.sql.run("SELECT * FROM t ORDER BY id").await, ["1|3|at 3", "2|3|at 3"]);
}

async fn late_older_version_does_not_bring_a_deleted_row_back(db: Db) {
    let event = |id: u64, v: u64, op: &str| json!({"id": id, "v": v, "op": op});
    db.load(deleting(100), [event(1, 1, "set"), event(1, 3, "gone"), event(2, 5, "set")]).await;
    let late = [event(1, 2, "set"), event(1, 3, "set"), event(2, 4, "gone")];
    let run = db.try_load(deleting(100), &late).await;
    assert_eq!(run.assert_success().summary()["filtered"], 3);
    assert_eq!(db.sql.run("SELECT id, v FROM t").await, ["2|5"]);

    db.load(deleting(100), [event(1, 4, "set"), event(2, 6, "gone")]).await;
    assert_eq!(db.sql.run("SELECT id, v FROM t").await, ["1|4"]);
    // A table that is made again starts with no versions.
    db.sql.run("DROP TABLE t").await;
    db.load(deleting(100), [event(2, 1, "set")]).await;
    assert_eq!(db.sql.run("SELECT id, v FROM t").await, ["2|1"]);
}

async fn any_order_and_any_batches_give_the_same_table(db: Db) {
    db.sql.run("CREATE TABLE t (id INT PRIMARY KEY, v INT NOT NULL, op TEXT DEFAULT 'x')").await;
    let mut random = fastrand::Rng::with_seed(1);
    let mut events = Vec::from_iter((0..400).map(|at| (at % 40, at / 40, random.u8(..3) == 0)));
    let live = events[360..].iter().filter(|(.., is_gone)| !is_gone);
    let expected = Vec::from_iter(live.map(|(id, v, _)| format!("{id}|{v}")));
    random.shuffle(&mut events);
    let line = |(id, v, is_gone): &(u32, u32, bool)| json!({"id": id, "v": v, "op": if *is_gone { "gone" } else { "set" }});
    db.load(deleting(37), events.iter().map(line)).await;
    assert_eq!(db.sql.run("SELECT id, v FROM t ORDER BY id").await, expected);
}

async fn versions_compare_as_numbers_and_as_times(db: Db) {
    db.load(versioned(json!({})), ["10", "9"].map(|v| json!({"id": 1, "v": v}))).await;
    assert_eq!(db.sql.run("SELECT v FROM t").await, ["10"]);
    let times = ["2025-03-01T10:30:00Z", "2025-03-01T12:00:00+02:00"];
    let events = times.map(|time| json!({"id": 1, "at": {"time": time}, "text": time}));
    db.load(versioned(json!({"table_name": "timed", "version": "at.time"})), events).await;
    assert_eq!(db.sql.run("SELECT text FROM timed").await, [times[0]]);
}

async fn delete_with_no_version_goes_by_arrival(db: Db) {
    let condition = json!({"path": "gone", "op": "exists"});
    let settings = json!({"write_mode": "upsert", "key": "id", "delete_when": condition});
    let lines = [r#"{"id":1}"#, r#"{"id":2,"gone":1}"#, r#"{"id":2}"#, r#"{"id":1,"gone":1}"#];
    db.load(settings, lines).await;
    assert_eq!(db.sql.run("SELECT * FROM t").await, ["2"]);
}

async fn version_that_cannot_work_is_refused(db: Db) {
    let row = [r#"{"id":1,"v":1}"#];
    db.try_load(json!({"version": "v"}), row).await.assert_exit(2, "no effect on append");
    let broken = versioned(json!({"delete_when": {"path": "op"}}));
    db.try_load(broken, row).await.assert_exit(2, "\"op\" is missing");
    db.sql.run("CREATE TABLE t (id INT PRIMARY KEY)").await;
    let ignoring = versioned(json!({"unknown_fields": "ignore"}));
    db.try_load(ignoring, row).await.assert_exit(1, "no column \"v\" for its version");
    db.sql.run("ALTER TABLE t ADD COLUMN v TEXT").await;
    db.load(versioned(json!({})), [r#"{"id":1,"v":1}"#, r#"{"id":2}"#, r#"{"id":3,"v":"a"}"#])
        .await;
    assert_eq!(db.dead_ids(), [1, 2]);
}
