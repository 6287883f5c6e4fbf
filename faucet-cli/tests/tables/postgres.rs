//! What only Postgres has.

use faucet_testkit::postgres::Postgres;
use faucet_testkit::{assert_ids, free_port, rows};
use serde_json::json;

use crate::db::Db;

/// A table that notes how each row's connection was made.
const WITNESS: &str = "CREATE FUNCTION encrypted() RETURNS boolean LANGUAGE sql
    AS 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()';
    CREATE TABLE t (id INT, text TEXT, tls BOOLEAN DEFAULT encrypted(),
        sync TEXT DEFAULT current_setting('synchronous_commit'))";

#[tokio::test]
async fn tls_is_used_unless_it_is_turned_off() {
    let (db, ca) = (Db::postgres().await, &Postgres::shared().await.certificates.ca);
    db.sql.run(WITNESS).await;
    let url = |query: &str| json!({"connection_url": format!("{}?{query}", db.uri)});
    let verified = format!("sslmode=verify-full&sslrootcert={}", ca.display());
    let ways =
        [url(&verified), json!({"tls": {"ca_cert_path": ca}}), url(""), url("sslmode=disable")];
    for (settings, id) in ways.into_iter().zip(1..) {
        db.load(settings, rows([id])).await;
    }
    assert_eq!(db.sql.run("SELECT id, tls FROM t ORDER BY 1").await, ["1|t", "2|t", "3|t", "4|f"]);
}

#[tokio::test]
async fn failure_to_connect_names_its_cause_and_no_password() {
    let (db, server) = (Db::postgres().await, Postgres::shared().await);
    let stranger = server.certificates.untrusted_ca.display();
    for (url, cause) in [
        (format!("{}?sslmode=require", db.uri), "not signed by a trusted authority"),
        (format!("{}?sslrootcert={stranger}", db.uri), "not signed by a trusted authority"),
        (format!("{}?sslrootcert=absent.pem", db.uri), "cannot read absent.pem"),
        (db.uri.replace(Postgres::PASSWORD, "throwaway-wrong"), "check the user name and password"),
        (server.url("absent"), "does not exist"),
        (db.uri.replace(&server.port.to_string(), &free_port().to_string()), "cannot reach"),
    ] {
        let run = db.try_load(json!({"connection_url": url}), rows([1])).await;
        assert!(!run.assert_exit(1, cause).stderr.contains("throwaway"), "{}", run.stderr);
    }
}

#[tokio::test]
async fn commits_are_synchronous_whatever_the_default() {
    let db = Db::postgres().await;
    db.sql.run(WITNESS).await;
    let url = format!("{}?options=-c%20synchronous_commit%3Doff", db.uri);
    db.load(json!({"connection_url": url}), rows([1])).await;
    assert_eq!(db.sql.run("SELECT sync FROM t").await, ["on"]);
}

#[tokio::test]
async fn what_postgres_would_cut_or_drop_goes_to_the_dlq() {
    let db = Db::postgres().await;
    let table = "CREATE DOMAIN cents AS numeric(9,2); CREATE TYPE mood AS ENUM ('fine');
        CREATE TABLE t (id INT UNIQUE DEFERRABLE INITIALLY DEFERRED, doc JSONB, code VARCHAR(2),
            costs cents[], mood mood, cash MONEY, note TEXT)";
    db.sql.run(table).await;
    let lines = [
        r#"{"id":1,"doc":{"a":[1.10]},"code":"éé","costs":[1.25],"mood":"fine"}"#,
        r#"{"id":1}"#,
        r#"{"id":2,"doc":{"a":1,"a":2}}"#,
        r#"{"id":3,"doc":"\u0000"}"#,
        r#"{"id":4,"code":"ab "}"#,
        r#"{"id":5,"costs":[1.255]}"#,
        r#"{"id":6,"mood":"other"}"#,
        r#"{"id":7,"cash":1.005}"#,
        r#"{"id":8,"note":"\u0000"}"#,
    ];
    db.load(json!({}), lines).await;
    assert_eq!(db.sql.run("SELECT * FROM t").await, [r#"1|{"a": [1.10]}|éé|{1.25}|fine||"#]);
    assert_ids(&db.dead_ids(), 1..=8);
    let too_long = json!({"table_name": "t".repeat(64)});
    db.try_load(too_long, rows([1])).await.assert_exit(2, "over the 63 bytes");
}

#[tokio::test]
async fn user_who_may_only_insert_can_append() {
    let db = Db::postgres().await;
    let user = format!("writer_{}", free_port());
    let setup = format!(
        "CREATE SCHEMA shop; CREATE TABLE shop.t (id INT, text TEXT);
        CREATE USER {user} PASSWORD '{}';
        GRANT USAGE ON SCHEMA shop TO {user}; GRANT INSERT ON shop.t TO {user}",
        Postgres::PASSWORD
    );
    db.sql.run(&setup).await;
    let url = db.uri.replace("//postgres:", &format!("//{user}:"));
    let mut settings = json!({"connection_url": url, "table_name": "shop.t"});
    db.load(settings.clone(), rows([1])).await;
    db.load(settings.clone(), [r#"{"id":2,"new":1}"#, r#"{"id":3}"#]).await;
    settings["unknown_fields"] = "add".into();
    let run = db.try_load(settings, [r#"{"id":4,"new":1}"#, r#"{"id":5}"#]).await;
    run.assert_exit(0, r#"cannot add a column for "new""#);
    assert_ids(&db.sql.ids("SELECT id FROM shop.t").await, [1, 3, 5]);
    assert_ids(&db.dead_ids(), [2, 4]);
}
