//! Steps on broker messages, whose bodies must survive byte for byte unless a step changes them.

use faucet_core::Record;
use faucet_core::policy::Limits;
use faucet_core::record::{Decoding, Header, Message, Position, Table, ValueFormat};
use serde_json::{Value, json};

use super::step;

const BODY: &[u8] = b"{\n  \"id\": 1.10, \"ok\": true\n}\n";

fn delivery(body: &'static [u8]) -> Record {
    let mut message = Message { routing_key: Some("eu".into()), ..Message::default() };
    message.properties.reply_to = Some("replies".into());
    let nested = Table(vec![("token".into(), Header::U8(1)), ("user".into(), Header::U8(2))]);
    message.headers = Some(Table(vec![
        ("token".into(), Header::String("a".into())),
        ("tenant".into(), Header::I16(4)),
        ("token".into(), Header::String("b".into())),
        ("auth".into(), Header::Table(nested)),
    ]));
    let decoding = Decoding::new(ValueFormat::Auto, &Limits::default());
    Record::from_body(body.into(), decoding, message.into(), Position::row(1))
}

/// The metadata after a step that must leave the body as it arrived.
#[track_caller]
fn message_after(kind: &str, settings: Value, body: &'static [u8]) -> Message {
    let [record] = &step(kind, settings).records(&delivery(body)).unwrap()[..] else { panic!() };
    assert_eq!((&record.payload()[..], record.body_format()), (body, Some(ValueFormat::Auto)));
    record.view().message().unwrap().unwrap().clone()
}

fn headers(message: &Message) -> String {
    String::from_utf8(message.get("headers").unwrap().to_json()).unwrap()
}

#[test]
fn step_that_changes_nothing_passes_the_message_as_it_arrived() {
    let absent = || json!({"fields": ["absent", "@headers.absent", "$..absent"]});
    let steps = [
        ("drop", absent()),
        ("redact", absent()),
        ("hash", absent()),
        ("json_encode", json!({"fields": ["id"]})),
        ("json_parse", json!({"fields": ["id"]})),
        ("select", json!({"fields": ["id", "ok"]})),
        ("set", json!({"values": {"ok": true}})),
        ("cast", json!({"fields": {"id": "float", "ok": "bool"}})),
        ("rename_field", json!({"fields": {"absent": "id"}})),
        ("flatten", json!({})),
        ("keys_case", json!({"mode": "snake"})),
        ("explode", json!({"path": "absent"})),
        ("filter", json!({"path": "@routing_key", "op": "eq", "value": "eu"})),
        ("project", json!({"fields": {"id": {}, "ok": {}}})),
        ("jq", json!({"program": "select(.ok)"})),
        ("validate", json!({"schema": {"required": ["id"]}})),
    ];
    assert_eq!(steps.len(), crate::DESCRIPTORS.len());
    for (kind, settings) in steps {
        let message = message_after(kind, settings, BODY);
        assert_eq!(Some(&message), delivery(BODY).view().message().unwrap(), "{kind}");
    }
}

#[test]
fn set_edits_metadata_and_keeps_wire_types() {
    let values = json!({
        "@headers.was": "{{ @headers.tenant }}", "@headers.token": 7, "@message_id": "{{ id }}",
        "@properties.priority": 3, "@reply_to": null, "@routing_key": "to.{{ @routing_key }}",
    });
    let message = message_after("set", json!({"values": values}), BODY);
    assert_eq!(message.header("was"), Some(&Header::I16(4)));
    assert_eq!(
        headers(&message),
        r#"{"token":7,"tenant":4,"token":7,"auth":{"token":1,"user":2},"was":4}"#
    );
    assert_eq!(message.properties.message_id, Some("1.10".into()));
    assert_eq!((message.properties.priority, message.properties.reply_to), (Some(3), None));
    assert_eq!(message.routing_key, Some("to.eu".into()));
}

#[test]
fn drop_and_redact_reach_every_header_of_a_binary_message() {
    let fields = || json!({"fields": ["@headers.token", "@headers.auth.token", "@reply_to"]});
    let dropped = message_after("drop", fields(), b"\xff\0");
    assert_eq!(headers(&dropped), r#"{"tenant":4,"auth":{"user":2}}"#);
    assert_eq!(dropped.properties.reply_to, None);
    assert_eq!(
        headers(&message_after("redact", fields(), b"\xff\0")),
        r#"{"token":"***","tenant":4,"token":"***","auth":{"token":"***","user":2}}"#
    );
    assert_eq!(message_after("drop", json!({"fields": ["@headers"]}), BODY).headers, None);
}

#[test]
fn rename_moves_a_header() {
    let settings = json!({"fields": {"@headers.tenant": "@headers.customer"}});
    let message = message_after("rename_field", settings, BODY);
    assert_eq!(
        (message.header("tenant"), message.header("customer")),
        (None, Some(&Header::I16(4)))
    );
}

#[test]
fn changed_payload_keeps_its_metadata_and_jq_sees_it() {
    let program = "[.data, $meta.routing_key, $meta.headers.tenant, $meta.position]";
    let records = step("jq", json!({"program": program})).records(&delivery(b"hi")).unwrap();
    assert_eq!(records[0].payload(), r#"["hi","eu",4,"row 1"]"#);
    assert_eq!(records[0].view().message(), delivery(b"hi").view().message());
}
