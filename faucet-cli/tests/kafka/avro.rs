//! Confluent's framing, against a registry that follows the published API.

use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use faucet_testkit::kafka::avro_python;
use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::{PythonPeer, free_port, http_get, rows};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::Bridge;

const FIRST_ID: usize = 300;
/// `app:p/w`
const LOGIN: &str = "Basic YXBwOnAvdw==";

/// Each subject with its schema, in the order of their ids.
type Subjects = Arc<Mutex<Vec<(String, Value)>>>;

async fn register(
    State(subjects): State<Subjects>,
    Path(subject): Path<String>,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> (StatusCode, Json<Value>) {
    if headers.get("authorization").is_none_or(|login| login != LOGIN) {
        return (StatusCode::UNAUTHORIZED, Json(json!({"error_code": 401})));
    }
    let mut subjects = subjects.lock().unwrap();
    match subjects.iter().position(|(known, _)| *known == subject) {
        Some(index) if subjects[index].1 != body["schema"] => {
            (StatusCode::CONFLICT, Json(json!({"error_code": 409})))
        }
        Some(index) => (StatusCode::OK, Json(json!({"id": FIRST_ID + index}))),
        None => {
            subjects.push((subject, body["schema"].clone()));
            (StatusCode::OK, Json(json!({"id": FIRST_ID + subjects.len() - 1})))
        }
    }
}

async fn registry() -> (u16, Subjects) {
    let subjects = Subjects::default();
    let schema = async |State(subjects): State<Subjects>, Path(id): Path<usize>| match subjects
        .lock()
        .unwrap()
        .get(id.wrapping_sub(FIRST_ID))
    {
        Some((_, schema)) => (StatusCode::OK, Json(json!({"schema": schema}))),
        None => (StatusCode::NOT_FOUND, Json(json!({"error_code": 40403}))),
    };
    let latest = async |State(subjects): State<Subjects>, Path(subject): Path<String>| {
        let subjects = subjects.lock().unwrap();
        let index = subjects.iter().rposition(|(known, _)| *known == subject).unwrap();
        Json(json!({"id": FIRST_ID + index, "schema": subjects[index].1}))
    };
    let routes = Router::new()
        .route("/subjects/{subject}/versions", post(register))
        .route("/subjects/{subject}/versions/latest", get(latest))
        .route("/schemas/ids/{id}", get(schema))
        .with_state(Arc::clone(&subjects));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(axum::serve(listener, routes).into_future());
    (port, subjects)
}

/// Decodes a framed key or value as a consumer would, with Apache's own library.
async fn decoded(bridge: &Bridge, port: u16, framed: &[u8]) -> Vec<u8> {
    const DECODE: &str = "import sys, json, avro.io, avro.schema; \
        schema = avro.schema.parse(json.loads(sys.argv[1])['schema']); \
        datum = avro.io.DatumReader(schema).read(avro.io.BinaryDecoder(sys.stdin.buffer)); \
        assert not sys.stdin.buffer.read(); \
        sys.stdout.buffer.write(datum.encode() if isinstance(datum, str) else datum)";
    let [0, a, b, c, d, datum @ ..] = framed else { panic!("not framed: {framed:?}") };
    let id = u32::from_be_bytes([*a, *b, *c, *d]);
    let (_, schema) = http_get(port, &format!("/schemas/ids/{id}")).await.unwrap();
    bridge.faucet.write("datum", datum);
    let input = std::fs::File::open(bridge.faucet.path("datum")).unwrap();
    let mut python = tokio::process::Command::new(avro_python().unwrap());
    let output = python.args(["-c", DECODE, &schema]).stdin(input).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[tokio::test]
async fn keys_and_bytes_decode_with_another_avro_library() {
    let (bridge, (port, subjects)) = (Bridge::new().await, registry().await);
    let bodies = [Vec::new(), b"\xff\0".to_vec(), vec![b'x'; 70_000]];
    let properties = BasicProperties::default().with_message_id("é-1".into());
    bridge.amqp.publish_with("", "q", bodies.iter().map(|body| (body, properties.clone()))).await;
    let sink = json!({
        "value_format": "avro_bytes",
        "key_format": "avro_string",
        "avro_length_prefix": true,
        "schema_registry_url": format!("http://app:p%2Fw@127.0.0.1:{port}/"),
    });
    bridge.faucet.run(bridge.to_kafka(json!({"mode": "static"}), sink)).await.assert_success();

    let records = bridge.kafka.read(&bridge.topic).await;
    assert_eq!(records.len(), bodies.len());
    for (record, body) in records.iter().zip(bodies) {
        assert!(decoded(&bridge, port, &record.value).await == body);
    }
    assert_eq!(decoded(&bridge, port, records[0].key.as_ref().unwrap()).await, "é-1".as_bytes());
    let subject = |side, schema| (format!("{}-{side}", bridge.topic), json!(schema));
    assert_eq!(
        *subjects.lock().unwrap(),
        [subject("key", "\"string\""), subject("value", "\"bytes\"")]
    );
}

#[tokio::test]
async fn confluent_reads_the_exact_body_from_an_imported_and_a_stored_connector() {
    let (mut bridge, (port, _)) = (Bridge::new().await, registry().await);
    bridge.faucet = bridge.faucet.env("SINK_PASSWORD", "app:p/w");
    let (brokers, url) = (&*bridge.kafka.address, format!("http://127.0.0.1:{port}"));
    let config = bridge.connector(json!({
        "name": "a",
        "value.converter": "io.confluent.connect.avro.AvroConverter",
        "value.converter.schema.registry.url": url,
        "value.converter.basic.auth.user.info": "app:p/w",
    }));
    let bodies = [br#"{"id": 0}"#.to_vec(), b"\xff\0".to_vec(), vec![b'x'; 70_000]];
    let carry = async |mut run: faucet_testkit::Running, total| {
        bridge.amqp.publish("q", &bodies).await;
        run.until("they arrive", async || bridge.kafka.read(&bridge.topic).await.len() == total)
            .await;
        run.terminate().await.assert_success();
    };
    bridge.faucet.write("c.json", config.to_string());
    let imported = bridge.faucet.exec(&["import", "connect", "c.json", "--brokers", brokers]).await;
    carry(bridge.faucet.start(&imported.assert_success().stdout), 3).await;

    // As version 0.1.0 stored it.
    let stored =
        json!({"v": 1, "nodes": {"connectors": {"a": {"config": config, "target": "running"}}}});
    std::fs::create_dir(bridge.faucet.path("state")).unwrap();
    bridge.faucet.write("state/connectors.json", stored.to_string());
    let listen = format!("127.0.0.1:{}", free_port());
    let serve = ["serve", "--brokers", brokers, "--state-dir", "state", "--listen", &listen];
    carry(bridge.faucet.spawn(&serve), 6).await;

    let arguments = [brokers, &url, &bridge.topic, "6"];
    let read = PythonPeer::Confluent.run(&bridge.faucet.path("."), &arguments).await;
    let hex = bodies.map(|body| String::from_iter(body.iter().map(|byte| format!("{byte:02x}"))));
    assert!(read == [hex.clone(), hex].concat(), "{:.200}", read.join(" "));
}

#[tokio::test]
async fn registry_that_refuses_stops_the_start() {
    let (bridge, (port, subjects)) = (Bridge::new().await, registry().await);
    subjects.lock().unwrap().push((format!("{}-value", bridge.topic), json!("\"long\"")));
    for (login, cause) in [("app:hunter2", "it refused the login"), ("app:p/w", "does not fit")] {
        let sink = json!({
            "value_format": "avro_bytes",
            "schema_registry_url": format!("http://127.0.0.1:{port}"),
            "schema_registry_user_info": login,
        });
        let run = bridge.faucet.run(bridge.file_to_kafka(&rows([1]), sink)).await;
        assert!(!run.assert_exit(1, cause).stderr.contains(login));
    }
}

#[cfg(feature = "avro")]
fn record_of(fields: Value) -> String {
    json!({"type": "record", "name": "Row", "fields": fields}).to_string()
}

#[tokio::test]
#[cfg(feature = "avro")]
async fn sinks_write_a_schema_that_they_register_or_the_latest_of_a_subject() {
    let (bridge, (port, subjects)) = (Bridge::new().await, registry().await);
    let url = format!("http://app:p%2Fw@127.0.0.1:{port}");
    let schema = record_of(json!([{"name": "id", "type": "long"}]));
    bridge.faucet.write("row.avsc", &schema);
    let own =
        json!({"value_format": {"avro": {"schema_registry_url": url, "schema_file": "row.avsc"}}});
    bridge.faucet.run(bridge.file_to_kafka(&[r#"{"id":3}"#.into()], own)).await.assert_success();
    assert_eq!(bridge.kafka.read(&bridge.topic).await[0].value, b"\0\0\0\x01\x2c\x06");
    assert_eq!(*subjects.lock().unwrap(), [(format!("{}-value", bridge.topic), json!(schema))]);

    let fields =
        json!([{"name": "id", "type": "long"}, {"name": "n", "type": "int", "default": 1}]);
    subjects.lock().unwrap().push(("rows/v2".into(), record_of(fields).into()));
    let source = json!({"mode": "static", "value_format": {"avro": {"schema_registry_url": url}}});
    let latest =
        json!({"value_format": {"avro": {"schema_registry_url": url, "subject": "rows/v2"}}});
    bridge.faucet.run(bridge.to_rabbitmq(source, latest)).await.assert_success();
    assert_eq!(bridge.amqp.take("q", 1).await[0].data, b"\0\0\0\x01\x2d\x06\x02");
}

#[tokio::test]
#[cfg(feature = "avro")]
async fn each_body_is_read_and_written_back_in_its_own_schema_once_the_registry_answers() {
    let (bridge, (port, subjects)) = (Bridge::new().await, registry().await);
    let (id, card) =
        (json!({"name": "id", "type": "long"}), json!({"name": "card", "type": "string"}));
    for fields in [json!([id, card]), json!([card, id])] {
        subjects.lock().unwrap().push(("s".into(), record_of(fields).into()));
    }
    let bodies: [&[u8]; 4] =
        [b"\0\0\0\x01\x2c\x02\x084111", b"\0\0\0\0\x09\x02", b"{}", b"\0\0\0\x01\x2d\x084111\x04"];
    bridge.amqp.publish("q", bodies).await;
    let proxy = faucet_testkit::Proxy::start(port).await;
    proxy.refuse();
    let format = json!({"avro": {"schema_registry_url": format!("http://app:hunter2@127.0.0.1:{}", proxy.port)}});
    let source = json!({"mode": "static", "value_format": format});
    let mut pipeline = crate::with_dlq(bridge.to_kafka(source, json!({})));
    pipeline["pipeline"]["transforms"] =
        json!([{"type": "redact", "config": {"fields": ["card"]}}]);
    let mut run = bridge.faucet.start(pipeline);
    run.until_logged("trying again").await;
    proxy.accept();
    run.wait().await.assert_success();

    let values: Vec<_> =
        bridge.kafka.read(&bridge.topic).await.into_iter().map(|own| own.value).collect();
    assert_eq!(values, [b"\0\0\0\x01\x2c\x02\x06***", b"\0\0\0\x01\x2d\x06***\x04"]);
    let letters = bridge.faucet.lines("dead.jsonl");
    assert!(
        letters[0].contains("schema 9 is not in the registry")
            && letters[1].contains("schema's id")
    );
    assert!(letters.len() == 2 && !letters.concat().contains("hunter2"));
}
