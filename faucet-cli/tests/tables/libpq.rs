//! The parameters of a Postgres URL.

use std::net::{Ipv4Addr, TcpListener};

use faucet_testkit::postgres::Postgres;
use faucet_testkit::{assert_ids, rows};
use serde_json::{Value, json};

use crate::db::Db;

fn with(db: &Db, query: &str) -> Value {
    json!({"connection_url": format!("{}?{query}", db.uri)})
}

#[tokio::test]
async fn usual_parameters_are_taken() {
    let db = Db::postgres().await;
    db.sql.run("CREATE TABLE t (id INT, text TEXT, app TEXT DEFAULT current_setting('application_name'))").await;
    let query = "target_session_attrs=prefer-standby&gssencmode=disable&client_encoding=UTF8\
        &channel_binding=require&keepalives_count=3&sslsni=0&fallback_application_name=my%20app";
    db.load(with(&db, query), [json!({"id": 1, "text": "é"})]).await;
    assert_eq!(db.sql.run("SELECT * FROM t").await, ["1|é|my app"]);
}

#[tokio::test]
async fn parameter_that_cannot_be_honoured_is_refused() {
    let db = Db::postgres().await;
    for (query, cause) in [
        ("gssencmode=require", "faucet has no GSSAPI"),
        ("client_encoding=LATIN1", "faucet sends UTF8"),
        ("target_session_attrs=standby", "takes no rows"),
        ("channel_binding=require&sslmode=disable", "needs TLS"),
        ("sslcrl=revoked.pem", "sslcrl is not supported"),
        ("sslmod=require", r#"unknown parameter "sslmod""#),
    ] {
        db.try_load(with(&db, query), rows([1])).await.assert_exit(2, cause);
    }
}

#[tokio::test]
async fn password_may_come_from_a_passfile() {
    let (db, port) = (Db::postgres().await, Postgres::shared().await.port);
    let password = Postgres::PASSWORD;
    db.faucet
        .write("pgpass", format!("*:*:*:other:wrong\n127.0.0.1:{port}:*:postgres:{password}\n"));
    let url = db.uri.replace(&format!(":{password}"), "") + "?passfile=pgpass";
    db.load(json!({"connection_url": url}), rows([1])).await;
    assert_ids(&db.sql.ids("SELECT id FROM t").await, [1]);
}

#[tokio::test]
async fn hosts_that_are_silent_or_standbys_are_passed_over() {
    let (db, primary) = (Db::postgres().await, Postgres::shared().await);
    let (name, standby) = (db.uri.rsplit('/').next().unwrap(), Postgres::start().await);
    let become_standby = format!(
        "CREATE DATABASE {name}; COPY (SELECT WHERE false) TO PROGRAM 'touch standby.signal'"
    );
    standby.client("postgres").run(&become_standby).await;
    standby.stop().await;
    standby.boot().await;
    let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let at = |ports: &[u16], role: &str| {
        let hosts = Vec::from_iter(ports.iter().map(|port| format!("127.0.0.1:{port}"))).join(",");
        let url = db.uri.replace(&format!("127.0.0.1:{}", primary.port), &hosts);
        json!({"connection_url": format!("{url}?connect_timeout=3&target_session_attrs={role}")})
    };
    let all = [silent.local_addr().unwrap().port(), standby.port, primary.port];
    db.load(at(&all, "read-write"), rows([1])).await;
    db.load(at(&all[1..], "primary"), rows([2])).await;
    assert_ids(&db.sql.ids("SELECT id FROM t").await, 1..=2);
    let run = db.try_load(at(&[standby.port], "primary"), rows([3])).await;
    run.assert_exit(1, "is a standby, which target_session_attrs rules out");
}
