//! `column_mapping: changes`, held to a model of the table that the changes come from.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::db::Db;

on_both!(
    table_ends_as_its_source_through_replays_in_any_batches,
    older_change_that_comes_late_is_left_out,
    record_that_is_no_change_to_this_table_fails_alone,
    later_run_follows_the_same_table_whatever_comes_first,
);

fn change(lsn: u64, op: &str, id: u64, after: Value) -> Value {
    json!({"op": op, "schema": "public", "table": "s", "key": {"id": id}, "before": null,
        "after": after, "lsn": lsn / 4, "index": lsn % 4})
}

fn mirror(batch_size: usize) -> Value {
    json!({"column_mapping": "changes", "batch_size": batch_size})
}

/// Changes to a few keys, and the rows that they leave. `big` is often left as it is.
fn history(count: u64) -> (Vec<Value>, Vec<String>) {
    let (mut random, mut rows) = (fastrand::Rng::with_seed(7), BTreeMap::<u64, (u64, u64)>::new());
    let mut next = |lsn: u64| {
        let (id, other, choice) = (random.u64(..12), random.u64(..12), random.u8(..6));
        if lsn == count / 2 {
            rows.clear();
            return change(lsn, "truncate", 0, Value::Null);
        }
        let Some((_, big)) = rows.remove(&id) else {
            rows.insert(id, (lsn, lsn));
            return change(lsn, "insert", id, json!({"id": id, "n": lsn, "big": lsn}));
        };
        if choice == 0 {
            return change(lsn, "delete", id, Value::Null);
        }
        let to = if choice < 3 && !rows.contains_key(&other) { other } else { id };
        let mut update = change(lsn, "update", to, json!({"id": to, "n": lsn}));
        update["before"] = if to == id { Value::Null } else { json!({"id": id}) };
        match choice % 3 {
            2 => update["after"]["big"] = lsn.into(),
            _ => update["unchanged"] = json!(["big"]),
        }
        rows.insert(to, (lsn, if choice % 3 == 2 { lsn } else { big }));
        update
    };
    let changes = Vec::from_iter((1..=count).map(&mut next));
    (changes, rows.iter().map(|(id, (n, big))| format!("{id}|{n}|{big}")).collect())
}

async fn table_ends_as_its_source_through_replays_in_any_batches(db: Db) {
    let (changes, expected) = history(160);
    // After a crash a source goes back, here to before the truncate.
    let replayed = [&changes[..130], &changes[60..], &changes[100..140]].concat();
    db.sql
        .run("CREATE TABLE given (id INT PRIMARY KEY, n INT NOT NULL, big INT NOT NULL DEFAULT 0)")
        .await;
    for (table, batch_size) in [("made", 1000), ("given", 23)] {
        let mut settings = mirror(batch_size);
        settings["table_name"] = table.into();
        db.load(settings, &replayed).await;
        assert_eq!(db.faucet.lines("dead.jsonl"), [""; 0]);
        assert_eq!(db.sql.run(&format!("SELECT * FROM {table} ORDER BY id")).await, expected);
    }
}

async fn older_change_that_comes_late_is_left_out(db: Db) {
    let set = |lsn: u64, id: u64| change(lsn, "update", id, json!({"id": id, "n": lsn}));
    let changes = [set(1, 1), set(3, 1), set(2, 1), change(5, "delete", 2, Value::Null), set(4, 2)];
    db.load(mirror(1), &changes).await;
    assert_eq!(db.sql.run("SELECT * FROM t").await, ["1|3"]);
    // A table that was emptied by hand can be filled again.
    db.sql.run("DELETE FROM t").await;
    db.load(mirror(100), &changes).await;
    assert_eq!(db.sql.run("SELECT * FROM t").await, ["1|3"]);
}

async fn record_that_is_no_change_to_this_table_fails_alone(db: Db) {
    let insert = |id: u64| change(id, "insert", id, json!({"id": id}));
    let (mut foreign, mut rekeyed) = (insert(2), insert(3));
    (foreign["table"], rekeyed["key"]) = ("other".into(), json!({"id": 3, "tenant": 1}));
    let (first, message) = (change(0, "truncate", 0, Value::Null), json!({"op": "message"}));
    let mut partial = change(4, "update", 4, json!({"id": 4}));
    partial["unchanged"] = json!(["big"]);
    db.load(
        mirror(1),
        [first, insert(1), foreign, rekeyed, json!({"id": 4}), partial, message, insert(5)],
    )
    .await;
    assert_eq!(db.sql.ids("SELECT id FROM t ORDER BY 1").await, [1, 5]);
    let dead = db.faucet.lines("dead.jsonl");
    assert_eq!(dead.len(), 4);
    for (letter, cure) in
        dead.iter().zip(["an output of its own", "(id, tenant)", "not a change", "lacks its row"])
    {
        assert!(letter.contains(cure), "{letter}");
    }
}

async fn later_run_follows_the_same_table_whatever_comes_first(db: Db) {
    let set = |lsn: u64, id: u64| change(lsn, "insert", id, json!({"id": id, "n": lsn}));
    let mut foreign = [set(2, 1), set(3, 1), change(4, "truncate", 0, Value::Null)];
    foreign.iter_mut().for_each(|change| change["table"] = "other".into());
    foreign[0]["key"] = json!({"n": 2});
    db.sql.run("CREATE TABLE given (id INT PRIMARY KEY, n INT)").await;
    for table in ["made", "given"] {
        let settings = json!({"column_mapping": "changes", "table_name": table});
        db.load(settings.clone(), [set(1, 1)]).await;
        let run = db.try_load(settings, [&foreign[..], &[set(5, 2)]].concat()).await;
        assert_eq!(run.assert_success().summary()["dead_lettered"], 3);
        assert_eq!(db.sql.run(&format!("SELECT * FROM {table} ORDER BY id")).await, ["1|1", "2|5"]);
    }
}
