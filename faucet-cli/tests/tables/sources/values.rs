//! What each type becomes, and the source `postgres`.

use serde_json::json;

use super::{OUT, Origin};

on_each_version!(
    values_arrive_right_whatever_the_servers_settings_and_mirror_unchanged,
    query_changes_nothing_and_says_what_is_wrong,
    login_checks_the_server_and_the_password,
);

/// Each type, a value in SQL, and that value in JSON.
const VALUES: &[(&str, &str, &str)] = &[
    ("bigint", "9007199254740993", "9007199254740993"),
    ("numeric", "123456789012345678901234567890.1000", "123456789012345678901234567890.1000"),
    ("float8", "0.1::float8 + 0.2", "0.30000000000000004"),
    ("real", "'NaN'", r#""NaN""#),
    ("boolean", "true", "true"),
    ("text", r#"E'a"\\\né'"#, r#""a\"\\\né""#),
    ("text", "NULL", "null"),
    ("json", r#"'{"a": 1.10}'"#, r#"{"a": 1.10}"#),
    ("jsonb", "'[1e2, null]'", "[100, null]"),
    ("bytea", r"'\x00ff10'", r#""AP8Q""#),
    ("timestamptz", "'2025-03-01 13:45:00.25+02'", r#""2025-03-01T11:45:00.25Z""#),
    ("timestamp", "'2025-03-01 13:45:00'", r#""2025-03-01T13:45:00""#),
    ("timestamp", "'infinity'", r#""infinity""#),
    ("date", "'2025-03-01'", r#""2025-03-01""#),
    ("time", "'13:45'", r#""13:45:00""#),
    ("interval", "'1 day -2 hours'", r#""P1DT-2H""#),
    ("mood", "'glad'", r#""glad""#),
    ("mood[]", "'{glad,sad}'", r#"["glad","sad"]"#),
    ("price", "1.50", "1.50"),
    ("price[]", "'{1.50,NULL}'", "[1.50,null]"),
    ("int[]", "'{{1,2},{3,4}}'", "[[1,2],[3,4]]"),
    ("text[]", r#"ARRAY['a,b', 'NULL', '"', '']"#, r#"["a,b","NULL","\"",""]"#),
    ("int4range", "'[1,5)'", r#""[1,5)""#),
];

async fn values_arrive_right_whatever_the_servers_settings_and_mirror_unchanged(
    origin: Origin<'_>,
) {
    let list =
        |part: &dyn Fn(usize) -> String| Vec::from_iter((0..VALUES.len()).map(part)).join(",");
    let (columns, values) =
        (list(&|at| format!("c{at} {}", VALUES[at].0)), list(&|at| VALUES[at].1.to_owned()));
    let insert = format!("INSERT INTO t VALUES (DEFAULT, {values})");
    let odd = [
        "DateStyle = German",
        "TimeZone = 'Asia/Tokyo'",
        "IntervalStyle = sql_standard",
        "bytea_output = escape",
        "extra_float_digits = -3",
    ];
    let odd = String::from_iter(
        odd.map(|setting| format!("ALTER DATABASE {} SET {setting};", origin.name)),
    );
    let create = format!(
        "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN price AS numeric(5, 2);
        CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, {columns});
        CREATE TABLE mirror (LIKE t INCLUDING ALL); {insert}; {odd}"
    );
    origin.sql.run(&create).await;
    let row = |id: u64| {
        format!(r#"{{"id":{id},{}}}"#, list(&|at| format!(r#""c{at}":{}"#, VALUES[at].2)))
    };

    origin
        .faucet
        .run(origin.to_file("postgres", json!({"query": "TABLE t;"})))
        .await
        .assert_success();
    assert_eq!(origin.faucet.lines(OUT), [row(1)]);
    let mut changes = Vec::new();
    for id in 1..=2 {
        origin.catch_up(json!({})).await;
        changes.extend(origin.faucet.lines(OUT));
        assert!(
            changes[id - 1].contains(&format!(r#""after":{},"#, row(id as u64))),
            "{changes:?}"
        );
        origin.sql.run(&insert).await;
    }

    origin.faucet.write("changes.jsonl", changes.join("\n"));
    let sink =
        origin.source("postgres", json!({"table_name": "mirror", "column_mapping": "changes"}));
    let file = json!({"type": "file", "config": {"path": "changes.jsonl"}});
    origin.faucet.run(origin.pipeline(file, sink)).await.assert_success();
    let source = origin.sql.run("SELECT * FROM t WHERE id < 3 ORDER BY id").await;
    assert_eq!(origin.sql.run("SELECT * FROM mirror ORDER BY id").await, source);
}

async fn query_changes_nothing_and_says_what_is_wrong(origin: Origin<'_>) {
    origin.sql.run(r#"CREATE TABLE "T.1" AS SELECT generate_series(1, 3) AS id"#).await;
    for (query, cause) in [
        (r#"DELETE FROM "T.1" RETURNING id"#, "read-only transaction"),
        (r#"COMMIT; DELETE FROM "T.1""#, "multiple commands"),
        ("SELECT 1 AS id, 2 AS id", "two columns called \"id\""),
        ("SELECT 1 / (2 - n) FROM generate_series(1, 3) AS n", "division by zero"),
    ] {
        origin
            .faucet
            .run(origin.to_file("postgres", json!({"query": query})))
            .await
            .assert_exit(1, cause);
    }
    let checked =
        origin.doctor(origin.to_file("postgres", json!({"query": r#"TABLE "T.1""#}))).await;
    assert!(checked.assert_success().stdout.contains("the query gives id"));
    let table = ["--source-table", r#"public."T.1""#, "--dest-uri", "file://copy.jsonl"];
    origin
        .faucet
        .exec(&[&["ingest", "--source-uri", &origin.url], &table[..]].concat())
        .await
        .assert_success();
    assert_eq!(origin.faucet.ids("copy.jsonl"), [1, 2, 3]);
}

async fn login_checks_the_server_and_the_password(mut origin: Origin<'_>) {
    let (url, authority) = (origin.url.clone(), origin.server.certificates.ca.display());
    for (url, code, text) in [
        (format!("{url}?sslrootcert={authority}&channel_binding=require"), 0, ""),
        (format!("{url}?sslmode=disable&target_session_attrs=primary"), 0, ""),
        (format!("{url}?sslmode=require"), 1, "not signed by a trusted authority"),
        (url.replace("throwaway", "hunter2"), 1, "check the user name and password"),
    ] {
        origin.url = url;
        let run = origin.faucet.run(origin.to_file("postgres", json!({"query": "SELECT 1"}))).await;
        assert!(!run.assert_exit(code, text).stderr.contains("hunter2"));
    }
}
