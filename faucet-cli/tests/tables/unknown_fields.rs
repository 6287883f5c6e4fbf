//! Fields that have no column.

use faucet_testkit::{assert_ids, rows};
use serde_json::{Value, json};

use crate::db::{Db, Queue};

on_both!(
    users_table_is_left_as_it_is_unless_told_otherwise,
    users_table_that_lacks_the_mappings_columns_is_refused_before_reading,
    row_that_fails_adds_no_column,
    table_of_an_earlier_release_still_gains_columns,
    each_change_to_a_table_is_logged,
);

fn wide(id: u64, fields: u64) -> Value {
    let fields = (0..fields).map(|at| (format!("k{at}"), json!(at)));
    [("id".to_owned(), json!(id))].into_iter().chain(fields).collect()
}

async fn names(db: &Db) -> Vec<String> {
    let name = |column: &String| column.split('|').next().unwrap().to_owned();
    db.columns("t").await.iter().map(name).collect()
}

async fn users_table_is_left_as_it_is_unless_told_otherwise(db: Db) {
    db.sql.run("CREATE TABLE t (id INT)").await;
    let run = db.try_load(json!({}), [wide(1, 0), wide(2, 1500), wide(3, 0)]).await;
    run.assert_exit(0, r#"the table has no column for "k0""#);
    let lines = [wide(4, 2), json!({"other": {"id": 5}})];
    let run = db.try_load(json!({"unknown_fields": "ignore"}), lines).await;
    run.assert_exit(0, "none of its fields has a column");
    assert_eq!(names(&db).await, ["id"]);

    db.load(json!({"unknown_fields": "add"}), [wide(6, 1)]).await;
    db.load(json!({}), [wide(7, 1), wide(8, 2)]).await;
    assert_eq!(names(&db).await, ["id", "k0"]);
    assert_ids(&db.sql.ids("SELECT id FROM t ORDER BY id").await, [1, 3, 4, 6, 7]);
    let letters = db.faucet.json_lines("dead.jsonl");
    let payloads: Vec<&Value> = letters.iter().map(|letter| &letter["payload"]).collect();
    assert_eq!(payloads, [&wide(2, 1500), &json!({"other": {"id": 5}}), &wide(8, 2)]);
}

async fn users_table_that_lacks_the_mappings_columns_is_refused_before_reading(db: Db) {
    db.sql.run("CREATE TABLE t (data JSON)").await;
    let queue = Queue::new().await;
    queue.publish(1..=3).await;
    let run = db.faucet.run(db.pipeline(queue.drain(), json!({}))).await;
    assert_eq!(run.assert_exit(1, r#"has no column "metadata""#).summary()["read"], 0);
    let pipeline = db.pipeline(queue.drain(), json!({"unknown_fields": "ignore"}));
    db.faucet.run(pipeline).await.assert_success();
    assert_eq!(names(&db).await, ["data"]);
    assert_ids(&db.message_ids("t").await, 1..=3);
}

async fn row_that_fails_adds_no_column(db: Db) {
    let lines = [
        r#"{"id":1}"#,
        r#"{"id":2,"a":1}"#,
        r#"{"id":3,"n":"many","misfit":1}"#,
        r#"{"id":4,"n":0,"refused":1,"b":1}"#,
        r#"{"id":5,"b":2}"#,
        r#"{"id":6}"#,
    ];
    let upsert = json!({"unknown_fields": "add", "write_mode": "upsert", "key": "id"});
    for settings in [json!({"unknown_fields": "add"}), upsert] {
        let table = "CREATE TABLE t (id INT PRIMARY KEY, n INT CHECK (n > 0))";
        db.sql.run(&format!("DROP TABLE IF EXISTS t; {table}")).await;
        db.load(settings, lines).await;
        assert_eq!(names(&db).await, ["id", "n", "a", "b"]);
        let stored = "SELECT id, coalesce(a, 0), coalesce(b, 0) FROM t ORDER BY id";
        assert_eq!(db.sql.run(stored).await, ["1|0|0", "2|1|0", "5|0|2", "6|0|0"]);
    }
    assert_ids(&db.dead_ids(), [3, 3, 4, 4]);
}

async fn table_of_an_earlier_release_still_gains_columns(db: Db) {
    let table = r#"CREATE TABLE t (id BIGINT, text TEXT);
        COMMENT ON COLUMN t.id IS 'A comment that pins the type.';
        COMMENT ON COLUMN t.text IS '{"faucet":1,"field":"text"}'"#;
    db.sql.run(table).await;
    db.load(json!({}), [wide(1, 1)]).await;
    db.load(json!({"unknown_fields": "fail"}), [wide(2, 2)]).await;
    assert_eq!(names(&db).await, ["id", "text", "k0"]);
    assert_ids(&db.dead_ids(), [2]);
}

async fn each_change_to_a_table_is_logged(db: Db) {
    db.try_load(json!({}), rows([1])).await.assert_exit(0, r#"created table "t": "id" BIGINT"#);
    let run = db.try_load(json!({}), [r#"{"id":1.5,"new":true}"#]).await;
    run.assert_exit(0, r#"added to table "t": "new" BOOLEAN"#);
    run.assert_exit(0, r#"column "id" of "t" is now"#);
}

#[tokio::test]
async fn row_too_wide_for_postgres_leaves_a_new_table_narrow() {
    let db = Db::postgres().await;
    db.load(json!({}), [wide(1, 1500), wide(2, 1), wide(3, 1500)]).await;
    assert_eq!(names(&db).await, ["id", "k0"]);
    assert_ids(&db.sql.ids("SELECT id FROM t").await, [2]);
    assert_ids(&db.dead_ids(), [1, 3]);
}

#[tokio::test]
async fn writers_that_add_the_same_columns_at_once_fail_no_row() {
    let db = Db::postgres().await;
    let lines = (1..=3000).map(|id| wide(id, id / 300));
    let mut pipeline = db.pipeline(db.file(lines), json!({}));
    pipeline["resilience"] = json!({"retry": {"base_ms": 10}});
    let runs: Vec<_> = (0..3).map(|_| db.faucet.start(&pipeline)).collect();
    for run in runs {
        run.wait().await.assert_success();
    }
    let thrice = (1..=3000).flat_map(|id| [id; 3]);
    assert_ids(&db.sql.ids("SELECT id FROM t ORDER BY id").await, thrice);
}
