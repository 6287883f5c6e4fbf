//! `lookup` from Postgres, and the stateful steps under kill -9.

use faucet_testkit::conformance::StepFixture;
use faucet_testkit::postgres::Postgres;
use faucet_testkit::{Direction, Proxy, assert_ids, assert_ids_at_least_once, json_lines, rows};
use serde_json::{Value, json};

use crate::db::{Db, QUEUE, Queue};

const NUMBERS: &str =
    "CREATE TABLE numbers AS SELECT n AS k, 2 * n AS twice FROM generate_series(1, 20000) n;
    CREATE INDEX ON numbers (k); ANALYZE numbers";

fn lookup(url: &str, table: &str, column: &str) -> Value {
    let config = json!({"connection_url": url, "table_name": table, "key": column});
    json!({"key": "id", "into": "row", "from": {"type": "postgres", "config": config}})
}

fn pipeline(source: Value, lookup: Value) -> Value {
    json!({
        "pipeline": {
            "source": source,
            "transforms": [{"type": "lookup", "config": lookup}],
            "sink": {"type": "file", "config": {"path": "out.jsonl"}},
            "dlq": {"sink": {"type": "file", "config": {"path": "dead.jsonl"}}},
        },
        "resilience": {"retry": {"base_ms": 20, "max_ms": 100}},
    })
}

async fn with_numbers(server: &Postgres) -> Db {
    let db = Db::on(server).await;
    db.sql.run(NUMBERS).await;
    db
}

async fn fixture() -> StepFixture {
    let db = with_numbers(Postgres::shared().await).await;
    StepFixture::named(&faucet_cli::registry(), "lookup", lookup(&db.uri, "numbers", "k"))
        .refusing(json!({"id": "many"}))
}

faucet_testkit::step_conformance!(conformance, fixture().await);

/// For each key, the row that it found as JSON, or its error.
async fn answers(db: &Db, table: &str, column: &str, keys: &[&str]) -> Vec<String> {
    let mut config = lookup(&db.uri, table, column);
    config["on_missing"] = "null".into();
    let source = db.file(keys.iter().map(|key| format!(r#"{{"id":{key}}}"#)));
    db.faucet.write("dead.jsonl", "");
    db.faucet.run(pipeline(source, config)).await.assert_success();
    let row = |line: &String| line[line.find(r#","row":"#).unwrap() + 7..line.len() - 1].to_owned();
    let mut answers = Vec::from_iter(db.faucet.lines("out.jsonl").iter().map(row));
    for letter in db.faucet.json_lines("dead.jsonl") {
        let at = letter["position"]["line"].as_u64().unwrap() as usize - 1;
        answers.insert(at, letter["error"]["message"].as_str().unwrap().to_owned());
    }
    answers
}

#[tokio::test]
async fn key_of_the_wrong_type_fails_only_its_row_and_numbers_keep_their_digits() {
    let db = Db::postgres().await;
    db.sql
        .run(
            "CREATE TABLE t (k BIGINT, found NUMERIC, j JSON);
            INSERT INTO t VALUES (7, 0.12345678901234567890123450, E'[1,\\n2]'), (9007199254740993, 1.10, NULL), (2, 0, NULL), (2, 0, NULL)",
        )
        .await;
    let seven = r#"{"k":7,"found":0.12345678901234567890123450,"j":[1,2]}"#;
    let misfit = r#"lookup: the key does not fit column "k" of table "t", which is bigint"#;
    let cases = [
        ("7", seven),
        (r#""many""#, misfit),
        (r#""7""#, seven),
        ("7.0", seven),
        ("7.4", misfit),
        ("1e30", misfit),
        (r#""7\u0000""#, misfit),
        (r#""""#, "null"),
        ("9007199254740992", "null"),
        ("9007199254740993", r#"{"k":9007199254740993,"found":1.10,"j":null}"#),
        ("2", r#"lookup: 2 rows have this key in column "k" of table "t""#),
    ];
    assert_eq!(answers(&db, "t", "k", &cases.map(|it| it.0)).await, cases.map(|it| it.1));
}

#[tokio::test]
async fn names_and_keys_stay_text_and_no_key_is_cut_to_fit() {
    let db = Db::postgres().await;
    db.sql
        .run(
            r#"CREATE DOMAIN code AS VARCHAR(4) CHECK (VALUE <> 'bad');
            CREATE TABLE "a""; --" ("k'""" code, fixed CHAR(3));
            INSERT INTO "a""; --" VALUES ('abcd', 'abc'), ('''"},', 'x'), ('NULL', NULL)"#,
        )
        .await;
    let (table, first) = (r#"a"; --"#, r#"{"k'\"":"abcd","fixed":"abc"}"#);
    let keys = [r#""abcd""#, r#""abcde""#, r#""bad""#, r#""' OR ''='""#, r#""'\"},""#, r#""NULL""#];
    let found = answers(&db, table, "k'\"", &keys).await;
    let odd = [r#"{"k'\"":"'\"},","fixed":"x  "}"#, r#"{"k'\"":"NULL","fixed":null}"#];
    assert_eq!(found, [first, "null", "null", "null", odd[0], odd[1]]);
    let found = answers(&db, table, "fixed", &[r#""abc""#, r#""abcd""#, r#""x""#]).await;
    assert_eq!(found, [first, "null", odd[0]]);
}

#[tokio::test]
async fn keys_are_found_by_the_index() {
    let db = with_numbers(Postgres::shared().await).await;
    assert_eq!(answers(&db, "numbers", "k", &["3", "0"]).await, [r#"{"k":3,"twice":6}"#, "null"]);
    let fetched = "SELECT idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'numbers'";
    faucet_testkit::eventually("the index served", async || db.sql.ids(fetched).await != [0]).await;
}

#[tokio::test]
async fn fault_of_the_table_stops_the_run_and_fails_no_row() {
    let db = with_numbers(Postgres::shared().await).await;
    db.sql.run("CREATE VIEW broken AS SELECT k, 1 / (k - k) AS n FROM numbers").await;
    for (table, column, problem, doctor) in [
        ("absent", "k", "there is no table \"absent\"", "FAILED   transforms[0]: there is no"),
        ("numbers", "K", "has no column \"K\"", "FAILED   transforms[0]: table"),
        ("broken", "k", "division by zero", "ok       transforms[0]: table"),
    ] {
        let pipeline = pipeline(db.file(rows(1..=3)), lookup(&db.uri, table, column));
        db.faucet.run(pipeline).await.assert_exit(1, problem);
        assert_ids(&db.faucet.ids("dead.jsonl"), []);
        let report = db.faucet.exec(&["doctor"]).await.stdout;
        assert!(report.contains(doctor), "{report}");
    }
    let unindexed = pipeline(db.file(rows([2])), lookup(&db.uri, "numbers", "twice"));
    db.faucet.write("pipeline.yaml", unindexed.to_string());
    assert!(db.faucet.exec(&["doctor"]).await.assert_success().stdout.contains("has no index"));
}

#[tokio::test]
async fn crash_and_dead_link_are_waited_out() {
    let server = Postgres::start().await;
    let (db, proxy) = (with_numbers(&server).await, Proxy::start(server.port).await);
    let url = db.uri.replace(&format!(":{}/", server.port), &format!(":{}/", proxy.port));
    let mut pipeline = pipeline(json!({"type": "stdin"}), lookup(&url, "numbers", "k"));
    pipeline["resilience"]["retry"]["give_up_after_secs"] = 20.into();
    let mut run = db.faucet.start(pipeline);
    let has = async |count| db.faucet.lines("out.jsonl").len() == count;
    run.feed(json_lines(rows(1..=100))).await;
    run.until("the first are written", async || has(100).await).await;

    proxy.stall(Direction::ToClient);
    run.feed(json_lines(rows(101..=200))).await;
    run.until_logged("did not answer").await;
    proxy.resume();
    run.until("the next are written", async || has(200).await).await;

    server.crash().await;
    let connections = proxy.connections();
    run.feed(json_lines(rows(201..=300))).await;
    run.until("it tries again", async || proxy.connections() > connections + 1).await;
    server.boot().await;
    run.wait().await.assert_success();
    let twice = |row: &Value| row["row"]["twice"].as_u64().unwrap();
    let found = Vec::from_iter(db.faucet.json_lines("out.jsonl").iter().map(twice));
    assert_ids(&found, (1..=300).map(|id| 2 * id));
    assert_ids(&db.faucet.ids("dead.jsonl"), []);
}

#[tokio::test]
async fn kill_9_loses_nothing_through_dedupe_lookup_and_batch() {
    let (db, queue) = (with_numbers(Postgres::shared().await).await, Queue::new().await);
    let pipeline = |source| {
        let mut pipeline = db.pipeline(source, json!({"write_mode": "upsert", "key": "msg_id"}));
        pipeline["pipeline"]["transforms"] = json!([
            {"type": "dedupe", "config": {"key": "@message_id"}},
            {"type": "lookup", "config": lookup(&db.uri, "numbers", "k")},
            {"type": "batch", "config": {"count": 30, "timeout_ms": 50}},
        ]);
        pipeline["pipeline"]["state"] = json!({"type": "file", "config": {"path": "state"}});
        pipeline
    };
    let stored = "SELECT item->'row'->>'k' FROM t, json_array_elements(data::json) item";
    let count = async || db.sql.try_run(stored).await.map_or(0, |ids| ids.len());
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..4 {
        let mut slow = pipeline(queue.source());
        slow["limits"] = json!({"records_per_second": 4000});
        let ids = round * 1000 + 1..=(round + 1) * 1000;
        queue.publish(ids.flat_map(|id| [id, id - random.u64(0..id.min(50))])).await;
        let goal = count().await + random.usize(1..600);
        let mut run = db.faucet.start(slow);
        run.until("it is in mid-flow", async || count().await >= goal).await;
        run.kill().await;
        queue.abandoned().await;
    }
    db.faucet.run(pipeline(queue.drain())).await.assert_success();
    assert_ids(&queue.amqp.drain_ids(QUEUE).await, []);
    assert_ids(&db.dead_ids(), []);
    let ids = db.sql.ids(stored).await;
    assert_ids_at_least_once(&ids, 1..=4000);

    // What the kills left of the state still takes and keeps keys.
    queue.publish([4001]).await;
    db.faucet.run(pipeline(queue.drain())).await.assert_success();
    queue.publish([4001, 4002]).await;
    db.faucet.run(pipeline(queue.drain())).await.assert_success();
    let mut last = db.sql.ids(stored).await;
    last.retain(|id| *id > 4000);
    last.sort_unstable();
    assert_ids(&last, [4001, 4002]);
}
