//! Whether a refusal by Postgres is the row's fault or the table's.

use faucet_testkit::{assert_ids, rows};
use serde_json::json;

use crate::db::Db;

/// A trigger on `t` that does `deed` to each third row.
fn on_each_third_row(deed: &str) -> String {
    format!(
        "CREATE FUNCTION pick() RETURNS trigger LANGUAGE plpgsql
        AS $$BEGIN IF NEW.id % 3 = 0 THEN {deed}; END IF; RETURN NEW; END$$;
        CREATE TRIGGER pick BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION pick()"
    )
}

#[tokio::test]
async fn default_that_fails_for_every_row_stops_the_run() {
    for (setup, cause) in [
        ("ADD n SERIAL; SELECT setval('t_n_seq', 2147483640)", "reached maximum value"),
        (
            "ADD n SERIAL; ALTER SEQUENCE t_n_seq AS BIGINT; SELECT setval('t_n_seq', 2147483640)",
            r#"the default of column "n" fails"#,
        ),
        (
            "ADD n SERIAL UNIQUE; INSERT INTO t (n) SELECT generate_series(1, 100000)",
            "move it past them with setval",
        ),
    ] {
        let db = Db::postgres().await;
        db.sql.run(&format!("CREATE TABLE t (id INT, text TEXT); ALTER TABLE t {setup}")).await;
        db.try_load(json!({}), rows(1..=300)).await.assert_exit(1, cause);
        assert_ids(&db.dead_ids(), []);
    }
}

#[tokio::test]
async fn row_that_a_trigger_refuses_fails_alone_whatever_the_code() {
    for code in ["45000", "ZZ123", "42501"] {
        let db = Db::postgres().await;
        db.sql.run("CREATE TABLE t (id INT, text TEXT, n SERIAL)").await;
        db.sql.run(&on_each_third_row(&format!("RAISE SQLSTATE '{code}'"))).await;
        db.load(json!({}), rows(1..=7)).await;
        assert_ids(&db.sql.ids("SELECT id FROM t ORDER BY n").await, [1, 2, 4, 5, 7]);
        assert_eq!(db.dead(), [3, 6].map(|id| (id, "rejected".to_owned())));
    }
}

#[tokio::test]
async fn row_that_a_trigger_skips_counts_as_filtered() {
    let upsert = json!({"write_mode": "upsert", "key": "id"});
    for (columns, settings) in [
        ("id INT, n INT", json!({})),
        ("id INT UNIQUE, n INT", upsert.clone()),
        ("id INT UNIQUE", upsert),
    ] {
        let db = Db::postgres().await;
        db.sql.run(&format!("CREATE TABLE t ({columns})")).await;
        db.sql.run(&on_each_third_row("RETURN NULL")).await;
        for _ in 0..2 {
            let lines = [1, 1, 2, 3, 4, 5, 6].map(|id| json!({"id": id}));
            let summary = db.try_load(settings.clone(), lines).await.assert_success().summary();
            assert_eq!([&summary["delivered"], &summary["filtered"]], [5, 2], "{columns}");
        }
        assert_ids(&db.sql.ids("SELECT DISTINCT id FROM t ORDER BY id").await, [1, 2, 4, 5]);
    }
}
