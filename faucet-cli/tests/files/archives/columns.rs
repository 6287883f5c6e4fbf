//! Parquet's columns and their types.

use faucet_testkit::{assert_ids, free_port, json_lines};
use serde_json::json;

use super::{Rig, on_disk_and_in_s3, pipeline, until_delivered, with_metrics};
use crate::with_dlq;

on_disk_and_in_s3!(
    types_hold_across_files_and_runs,
    running_replica_keeps_to_a_column_that_another_has_added,
    single_file_keeps_its_name_and_gains_late_columns
);

async fn types_hold_across_files_and_runs(rig: Rig) {
    let run = async |rows: &[&str]| {
        let sink = rig.file("lake/o.parquet", json!({"max_records_per_file": 2}));
        let mut archiving = with_dlq(pipeline(rig.input(rows), sink), "dead.jsonl");
        let cast = json!({"fields": {"at": "timestamp"}});
        archiving["pipeline"]["transforms"] = json!([{"type": "cast", "config": cast}]);
        rig.faucet.run(archiving).await.assert_success();
    };
    run(&[
        r#"{"id":1,"price":10,"count":1,"at":"2026-03-01T13:00:00+01:00","later":null}"#,
        r#"{"id":2,"price":10.5,"who":{"name":"Zoë"}}"#,
        r#"{"id":3,"count":1.5,"never":1}"#,
        r#"{"id":4,"price":3,"later":true}"#,
    ])
    .await;
    run(&[
        r#"{"id":5,"price":4,"who":"Al"}"#,
        r#"{"id":6,"price":"free"}"#,
        r#"{"id":7,"note":"new"}"#,
    ])
    .await;

    assert_ids(&rig.faucet.ids("dead.jsonl"), [3, 6]);
    assert_ids(&rig.ids("lake/*.parquet").await, [1, 2, 4, 5, 7]);
    let mut types = json!({
        "id": "int64", "price": "double", "count": "int64", "at": "timestamp[us, tz=UTC]", "who": "extension<arrow.json>",
    });
    let first = types.clone();
    types["later"] = "bool".into();
    let second = types.clone();
    types["note"] = "string".into();
    assert_eq!(rig.pyarrow("types", "lake/*.parquet").await, [first, second, types]);
    let query = "SELECT price, epoch(\"at\"), who->>'name', later, note FROM read_parquet('lake/*.parquet', union_by_name = true)";
    assert_eq!(
        rig.duckdb(query).await,
        [
            "10.0|1772366400.0|NULL|NULL|NULL",
            "10.5|NULL|Zoë|NULL|NULL",
            "3.0|NULL|NULL|true|NULL",
            "4.0|NULL|NULL|NULL|NULL",
            "NULL|NULL|NULL|NULL|new",
        ]
    );
}

async fn single_file_keeps_its_name_and_gains_late_columns(rig: Rig) {
    let copy = async |rows: Vec<String>| {
        rig.faucet.run(pipeline(rig.input(rows), rig.file("o.parquet", json!({})))).await
    };
    // The first row group is packed before the last row comes.
    let long = |id| format!(r#"{{"id":{id},"n":{id},"text":"{}"}}"#, "x".repeat(100_000));
    copy((1..=100).map(long).collect()).await.assert_success();
    assert_ids(&rig.ids("o.parquet").await, 1..=100);
    let last = r#"{"id":201,"n":0.5,"late":[1],"none":null}"#.to_owned();
    copy((1..=200).map(long).chain([last]).collect()).await.assert_success();
    copy((1..=100).map(long).chain(["broken".into()]).collect())
        .await
        .assert_exit(1, "is as it was before");

    assert_ids(&rig.ids("o*.parquet").await, 1..=201);
    assert!(rig.files(".*.draft").is_empty());
    let totals = "SELECT sum(n), sum(length(text)), count(none), count(late) FROM 'o.parquet'";
    assert_eq!(rig.duckdb(totals).await, ["20100.5|20000000|0|1"]);
    let groups = "SELECT count(DISTINCT row_group_id) > 1 FROM parquet_metadata('o.parquet')";
    assert_eq!(rig.duckdb(groups).await, ["true"]);
}

async fn running_replica_keeps_to_a_column_that_another_has_added(rig: Rig) {
    let (port, sink) = (free_port(), rig.file("o.parquet", json!({"max_records_per_file": 1})));
    let replica = with_dlq(pipeline(crate::file("-"), sink.clone()), "dead.jsonl");
    let mut run = rig.faucet.start(with_metrics(replica, port));
    run.feed(json_lines([r#"{"id":1,"n":null}"#])).await;
    until_delivered(&mut run, port, 1).await;
    rig.faucet.run(pipeline(rig.input([r#"{"id":2,"n":7,"m":7}"#]), sink)).await.assert_success();
    run.feed(json_lines([r#"{"id":3,"n":"x"}"#, r#"{"id":4,"m":0.5}"#, r#"{"id":5,"n":8}"#])).await;
    run.wait().await.assert_success();

    assert_ids(&rig.faucet.ids("dead.jsonl"), [3, 4]);
    assert_ids(&rig.ids("o-*.parquet").await, [1, 2, 5]);
}

#[tokio::test]
async fn file_with_no_rows_can_be_queried() {
    let rig = Rig::on_disk();
    rig.faucet.write("in.jsonl", "");
    rig.faucet.run(crate::copy("in.jsonl", "o.parquet")).await.assert_success();
    assert_eq!(rig.duckdb("SELECT count(*) FROM 'o.parquet'").await, ["0"]);
}
