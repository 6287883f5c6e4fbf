//! `auto_map` and `json`: the columns that are made, and what goes in them.

use faucet_testkit::{assert_ids, rows};
use serde_json::json;

use crate::db::Db;

on_both!(
    fields_get_fitting_columns_and_new_ones_are_added,
    own_columns_widen_when_later_values_need_it,
    existing_types_are_filled_exactly,
    value_that_would_change_goes_to_the_dlq_alone,
    row_that_breaks_a_constraint_goes_to_the_dlq_alone,
    missing_field_takes_the_default_and_null_stays_null,
    json_mapping_keeps_the_record_as_it_was_written,
    table_is_not_made_without_create_table,
    dead_letters_of_any_shape_fit_a_table,
    doctor_checks_the_table_and_changes_nothing,
);

async fn fields_get_fitting_columns_and_new_ones_are_added(db: Db) {
    let first = json!({"id": 1, "price": 9.5, "paid": true, "name": "007", "tags": [1, "a"]});
    db.load(json!({}), [&first]).await;
    db.load(json!({}), [r#"{"extra":{"a":1.10},"id":2}"#]).await;
    let (number, text) =
        db.either(("price|double", "name|varchar"), ("price|numeric", "name|text"));
    let columns = ["id|bigint", number, "paid|boolean", text, "tags|json", "extra|json"];
    assert_eq!(db.columns("t").await, columns);
    let stored = db.sql.rows("SELECT id, price, paid, name, tags FROM t WHERE id = 1").await;
    assert_eq!(stored, json!([first]));
    assert_eq!(db.sql.run("SELECT extra FROM t WHERE name IS NULL").await, [r#"{"a":1.10}"#]);
}

async fn own_columns_widen_when_later_values_need_it(db: Db) {
    db.load(json!({}), [r#"{"id":1,"price":10,"later":null,"big":9007199254740993}"#]).await;
    db.load(json!({}), [r#"{"id":2,"price":10.5,"later":7}"#, r#"{"id":3,"big":0.5}"#]).await;
    let stored =
        db.sql.run("SELECT price * 2 IN (20, 21), later + 1, big FROM t WHERE id < 3 ORDER BY id");
    let yes = db.either("true", "t");
    let null = db.either("NULL", "");
    assert_eq!(stored.await, [format!("{yes}|{null}|9007199254740993"), format!("{yes}|8|{null}")]);
    // No DuckDB float holds both numbers, so the one that is there already stays exact.
    assert_eq!(db.dead_ids(), db.either(vec![3], vec![]));
}

async fn existing_types_are_filled_exactly(db: Db) {
    let bytes = db.either("BLOB", "BYTEA");
    let columns = format!(
        "small SMALLINT, cost DECIMAL(20,2), ratio REAL, flag BOOLEAN, day DATE, clock TIME,
        moment TIMESTAMP, instant TIMESTAMPTZ, wait INTERVAL, uid UUID, raw {bytes}, words TEXT[]"
    );
    db.sql.run(&format!("CREATE TABLE t ({columns})")).await;
    let words = json!(["a\"b", "c\\d, 'e'", " {f} [g] ", "NULL", "", null]);
    let row = json!({
        "small": "12", "cost": "123456789012345678.9", "ratio": 0.1, "flag": "true",
        "day": "2025-03-01", "clock": "13:45:00.25", "moment": "2025-03-01T01:00:00.000001+02:00",
        "instant": "2025-03-01 01:00:00-01:00", "wait": "90 seconds", "raw": "/wBc",
        "uid": "0E8F6B1C-6C1B-4B0A-9F3E-2D7C5A1B9E44", "words": words,
    });
    db.load(json!({}), [row]).await;
    assert_eq!(db.faucet.lines("dead.jsonl"), [""; 0]);
    let hex = db.either("lower(hex(raw))", "encode(raw, 'hex')");
    let query = format!(
        "SET TimeZone = 'UTC';
        SELECT small, cost, ratio, flag::TEXT, day, clock, moment, instant, wait, uid, {hex} FROM t"
    );
    let expected = "12|123456789012345678.90|0.1|true|2025-03-01|13:45:00.25|\
        2025-02-28 23:00:00.000001|2025-03-01 02:00:00+00|00:01:30|\
        0e8f6b1c-6c1b-4b0a-9f3e-2d7c5a1b9e44|ff005c";
    assert_eq!(db.sql.run(&query).await, [expected]);
    assert_eq!(db.sql.rows("SELECT words FROM t").await, json!([{"words": words}]));
}

async fn value_that_would_change_goes_to_the_dlq_alone(db: Db) {
    let columns = "id INT, whole INT, cost DECIMAL(5,2), ratio DOUBLE PRECISION, day DATE,
        moment TIMESTAMP(3), list INT[], uid UUID, doc JSON";
    db.sql.run(&format!("CREATE TABLE t ({columns})")).await;
    let misfits = [
        r#""whole":1.5"#,
        r#""whole":3000000000"#,
        r#""whole":"many""#,
        r#""whole":1,"whole":2"#,
        r#""cost":1.005"#,
        r#""cost":1000"#,
        r#""ratio":9007199254740993"#,
        r#""day":"2025-03-01T10:00:00""#,
        r#""moment":"2025-03-01T10:00:00.0005""#,
        r#""list":[1.5]"#,
        r#""uid":"not one""#,
        r#""doc":"\ud800""#,
    ];
    let pair = |(misfit, at): (&&str, u64)| {
        [format!(r#"{{"id":{at},{misfit}}}"#), format!(r#"{{"id":{},"whole":2.0}}"#, 100 + at)]
    };
    db.load(json!({}), misfits.iter().zip(1..).flat_map(pair)).await;
    assert_ids(&db.dead_ids(), 1..=12);
    assert_ids(&db.sql.ids("SELECT id FROM t WHERE whole = 2 ORDER BY id").await, 101..=112);
    assert_eq!(db.sql.ids("SELECT count(*) FROM t").await, [12]);
    let letters = db.faucet.read("dead.jsonl");
    assert!(letters.contains("cannot take a number here: it would be rounded"), "{letters}");
}

async fn row_that_breaks_a_constraint_goes_to_the_dlq_alone(db: Db) {
    let table = "CREATE TABLE t (id INT PRIMARY KEY CHECK (id % 1000 <> 0), text TEXT NOT NULL);
        INSERT INTO t VALUES (1, 'there before')";
    db.sql.run(table).await;
    let extra = [r#"{"id":3001}"#.to_owned(), rows([2500]).remove(0)];
    db.load(json!({}), rows(1..=3000).into_iter().chain(extra)).await;
    let dead = [1, 1000, 2000, 2500, 3000, 3001].map(|id| (id, "rejected".to_owned()));
    assert_eq!(db.dead(), dead);
    let kept = (1..=3000).filter(|id| id % 1000 != 0);
    assert_ids(&db.sql.ids("SELECT id FROM t ORDER BY id").await, kept);
}

async fn missing_field_takes_the_default_and_null_stays_null(db: Db) {
    let stored = db.either("", "STORED");
    let table = format!(
        "CREATE SEQUENCE arrival;
        CREATE TABLE t (place INT DEFAULT nextval('arrival'), state TEXT DEFAULT 'new',
            id INT DEFAULT 0, twice INT GENERATED ALWAYS AS (id * 2) {stored})"
    );
    db.sql.run(&table).await;
    let lines = [r#"{"id":1}"#, r#"{"id":2,"state":null}"#, "{}", r#"{"id":4,"state":"old"}"#];
    db.load(json!({}), lines).await;
    db.load(json!({}), [r#"{"id":5,"twice":11}"#]).await;
    let query = "SELECT twice, coalesce(state, 'none') FROM t ORDER BY place";
    assert_eq!(db.sql.run(query).await, ["2|new", "4|none", "0|new", "8|old"]);
    assert_ids(&db.dead_ids(), [5]);
}

async fn json_mapping_keeps_the_record_as_it_was_written(db: Db) {
    let lines = [r#"{"z":1.10,"a":1e400,"a":"\u0001\\N"}"#, "null", r#""text""#];
    db.load(json!({"column_mapping": {"json": {"column": "the doc"}}}), lines).await;
    assert_eq!(db.columns("t").await, ["the doc|json"]);
    assert_eq!(db.sql.run(r#"SELECT "the doc"::TEXT FROM t"#).await, lines);
}

async fn table_is_not_made_without_create_table(db: Db) {
    db.sql.run("CREATE TABLE other (id INT)").await;
    let run = db.try_load(json!({"create_table": false}), rows([1])).await;
    run.assert_exit(1, r#"table "t" does not exist; create it, or set create_table"#);
    assert_eq!(db.columns("t").await, [""; 0]);
}

async fn dead_letters_of_any_shape_fit_a_table(db: Db) {
    db.sql.run("CREATE TABLE t (id INT NOT NULL)").await;
    for lines in [["7", r#"{"id":1}"#], [r#"{"id":"x"}"#, "not json"]] {
        let mut pipeline = db.pipeline(db.file(lines), json!({}));
        pipeline["pipeline"]["dlq"]["sink"] = db.sink(json!({"table_name": "dead"}));
        db.faucet.run(pipeline).await.assert_success();
    }
    assert_ids(&db.sql.ids("SELECT id FROM t").await, [1]);
    let dead = db
        .sql
        .run("SELECT error->>'kind', payload FROM dead ORDER BY 1, CAST(payload AS TEXT)")
        .await;
    assert_eq!(dead, [r#"decode|"not json""#, "encode|7", r#"encode|{"id":"x"}"#]);
}

async fn doctor_checks_the_table_and_changes_nothing(db: Db) {
    db.sql.run("CREATE TABLE t (id INT)").await;
    for (settings, code, finding) in [
        (json!({}), 0, "takes rows"),
        (json!({"table_name": "later.u", "column_mapping": "message"}), 0, "will be created"),
        (json!({"write_mode": "upsert", "key": "id"}), 1, "needs a primary key"),
    ] {
        db.faucet.write("pipeline.yaml", db.pipeline(db.file(rows([1])), settings).to_string());
        let run = db.faucet.exec(&["doctor"]).await;
        assert!(run.code == Some(code) && run.stdout.contains(finding), "{run:?}");
    }
    assert_eq!(db.columns("u").await, [""; 0]);
    assert_ids(&db.sql.ids("SELECT id FROM t").await, []);
}
