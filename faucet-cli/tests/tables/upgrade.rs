//! The tables that faucet 0.1.0 made.

use std::fs::{self, File};

use faucet_testkit::released;
use serde_json::json;

use crate::db::{Db, FILE, Queue};

on_both!(tables_keep_their_rows_and_take_more);

async fn tables_keep_their_rows_and_take_more(db: Db) {
    if db.is_duckdb() {
        let packed = File::open(released("servers/tables.duckdb.gz")).unwrap();
        let mut file = File::create(db.faucet.path(FILE)).unwrap();
        std::io::copy(&mut flate2::read::GzDecoder::new(packed), &mut file).unwrap();
    } else {
        db.sql.run(&fs::read_to_string(released("servers/tables.sql")).unwrap()).await;
    }

    // The table is still known as faucet's own, so a new field gets a column.
    let upsert = json!({"table_name": "customers", "write_mode": "upsert", "key": "id"});
    let changed = json!({"id": 2, "name": "Bea", "total": 2.5, "tags": ["b"]});
    db.load(upsert, [changed, json!({"id": 3, "name": "Cy", "city": "Oslo"})]).await;
    let customers = "SELECT concat_ws(' ', id, name, total, tags, city) FROM customers ORDER BY id";
    assert_eq!(
        db.sql.run(customers).await,
        [r#"1 Ana 1.5 ["a"]"#, r#"2 Bea 2.5 ["b"]"#, "3 Cy Oslo"]
    );

    let queue = Queue::new().await;
    queue.publish([5]).await;
    let append = db.pipeline(queue.drain(), json!({"table_name": "orders"}));
    let place = db.either(db.faucet.path(FILE).display().to_string(), db.uri.clone());
    let line = format!("sink: connected to {}\n", place.rsplit('@').next().unwrap());
    db.faucet.run(append).await.assert_exit(0, &line);
    assert_eq!(
        db.sql.run("SELECT concat_ws(' ', msg_id, data->>'id') FROM orders").await,
        ["order-1 1", "order-2 2", "order-3", "order-4", "5 5"]
    );
    assert_eq!(db.columns("orders").await.len(), 3);
}
