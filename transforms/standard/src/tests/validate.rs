use faucet_core::ErrorKind;
use serde_json::json;

use super::*;

#[test]
fn record_that_fits_goes_on_byte_for_byte() {
    let number = json!({"type": "number", "minimum": 1});
    let step = step("validate", json!({"schema": {"additionalProperties": number}}));
    let row = r#"{"b": 1.10, "a":123456789012345678901234567890,"c":1e999}"#;
    assert_eq!(step.on(row), row);
    assert_says(&step.error(r#"{"c":-1e999}"#), "/c: the value is less than the minimum of 1");
}

#[test]
fn error_is_invalid_and_has_the_pointer() {
    let item = json!({"required": ["a/b"], "properties": {"n": {"maximum": 9007199254740992u64}}});
    let step = step("validate", json!({"schema": {"type": "array", "items": item}}));
    assert_eq!(step.error("{}"), r#"the record is not of type "array""#);
    assert_eq!(step.error("[{}]"), r#"/0/a~1b: "a/b" is a required property"#);
    assert_says(&step.error(r#"[{"a/b":1,"n":9007199254740993}]"#), "/0/n: the value is greater");
    let record = Record::from_json("{}", Position::row(1));
    assert_eq!(step.records(&record).unwrap_err().kind, ErrorKind::Invalid);
}

#[test]
fn no_message_holds_a_value_of_the_record() {
    let draft7 = "http://json-schema.org/draft-07/schema#";
    let of_items = [
        json!({"type": "number"}),
        json!({"enum": [1, 2]}),
        json!({"const": 1}),
        json!({"pattern": "^x"}),
        json!({"format": "email"}),
        json!({"maxLength": 1}),
        json!({"not": {}}),
        json!({"anyOf": [{"type": "null"}, {"maxLength": 1}]}),
        json!({"oneOf": [{}, {}]}),
        json!(false),
    ];
    let of_arrays = [
        json!({"uniqueItems": true}),
        json!({"unevaluatedItems": false}),
        json!({"maxItems": 1}),
        json!({"contains": {"type": "null"}}),
        json!({"$schema": draft7, "items": [{}], "additionalItems": false}),
        json!({"$schema": draft7, "items": {"contentMediaType": "application/json"}}),
    ];
    for schema in of_items.map(|item| json!({"items": item})).into_iter().chain(of_arrays) {
        let message = step("validate", json!({"schema": schema})).error(r#"["hunter","hunter"]"#);
        assert!(!message.contains("hunter"), "{schema}: {message}");
    }
}

#[test]
fn cents_are_multiples_of_a_cent() {
    let step = step("validate", json!({"schema": {"multipleOf": 0.01}}));
    for cents in 0..3000 {
        let amount = format!("{}.{:02}", cents / 100, cents % 100);
        assert_eq!(step.on(&amount), amount);
    }
    assert_says(&step.error("1.005"), "not a multiple");
}

#[test]
fn deepest_record_is_checked_by_a_schema_that_refers_to_itself() {
    let schema = json!({"anyOf": [{"type": "null"}, {"type": "array", "items": {"$ref": "#"}}]});
    let step = step("validate", json!({"schema": schema}));
    assert_eq!(step.on(&nested(512)), nested(512));
    assert_says(&step.error(&nested(512).replace("[]", "[1]")), "anyOf");
}

#[test]
fn schema_that_cannot_be_used_is_refused_with_the_reason() {
    let fault = |config| fault("validate", config);
    assert_says(&fault(json!({})), "needs schema or schema_file");
    assert_says(&fault(json!({"schema": {}, "schema_file": "a"})), "keep one");
    assert_says(&fault(json!({"schema": {"type": "text"}})), "not a valid JSON Schema: at /type");
    assert_says(&fault(json!({"schema_file": "absent.json"})), "cannot read absent.json");
    assert_says(&fault(json!({"schema_file": "Cargo.toml"})), "schema_file: it is not");
}

#[test]
fn reference_to_a_server_is_refused_and_never_fetched() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let url = format!("http://{}/order.json", server.local_addr().unwrap());
    assert_says(&fault("validate", json!({"schema": {"$ref": url}})), "in the schema itself");
    assert_eq!(server.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}
