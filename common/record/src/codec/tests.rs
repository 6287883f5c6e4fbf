use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::Record;
use crate::json::Json;
use crate::outgoing::{Body, BodyShape};
use crate::record::{Decoding, Message, Position};

const TYPES: [&str; 6] = [
    "",
    "text/plain",
    "application/json; charset=utf-16",
    "application/json;charset=latin1",
    "application/x-msgpack",
    "a/b+json; charset=\"",
];
const ENCODINGS: [&str; 7] = ["", "gzip", "deflate", "zstd", "bzip2", "gzip, zstd:shift_jis", "br"];

fn delivery(body: Vec<u8>, content_type: &str, encoding: &str) -> Record {
    let mut message = Message::default();
    message.properties.content_type = Some(content_type.into());
    message.properties.content_encoding = Some(encoding.into());
    let decoding = Decoding { format: ValueFormat::Auto, max_bytes: 1 << 16 };
    Record::from_body(body.into(), decoding, message.into(), Position::row(1))
}

/// Values in the form that the MessagePack decoder gives them.
fn value() -> impl Strategy<Value = String> {
    let text = |text: String| serde_json::to_string(&text).unwrap();
    let finite = any::<f64>().prop_filter("JSON has it", |float| float.is_finite());
    let spelled =
        [r#"{"$bin":"/wA="}"#, r#"{"$ext":[-1,"AAAAAQ=="]}"#, r#"{"$float":"NaN"}"#, "null"];
    let scalar = prop_oneof![
        any::<i64>().prop_map(|n| n.to_string()),
        any::<u64>().prop_map(|n| n.to_string()),
        finite.prop_map(|float| serde_json::to_string(&float).unwrap()),
        ".{0,40}".prop_map(text),
        select(spelled.to_vec()).prop_map(str::to_owned),
    ];
    let key = || select(&["a", "é", "$ref", "$key:7", "$key:null", "$key:\"$bin\""][..]);
    scalar.prop_recursive(3, 24, 5, move |inner| {
        let field =
            (key(), inner.clone()).prop_map(move |(key, own)| text(key.into()) + ":" + &own);
        prop_oneof![
            vec(inner, 0..20).prop_map(|items| format!("[{}]", items.join(","))),
            vec(field, 0..5).prop_map(|fields| format!("{{{}}}", fields.join(","))),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn msgpack_gives_back_every_value(value in value()) {
        let packed = msgpack::encode(Json::trusted(value.as_bytes())).unwrap();
        prop_assert_eq!(msgpack::decode(&packed, 1 << 20).unwrap(), value.as_bytes());
        prop_assert!(msgpack::decode(&packed[..packed.len() - 1], 1 << 20).is_err());
    }

    #[test]
    fn any_bytes_under_any_labels_give_json_or_a_reason(
        body in prop_oneof![any::<Vec<u8>>(), vec(select(&b"\x81\x91\xa1\xc4\xd4\x01\0{}[]\""[..]), 0..8)],
        content_type in select(&TYPES[..]),
        encoding in select(&ENCODINGS[..]),
    ) {
        let record = delivery(body, content_type, encoding);
        match record.view().fields() {
            Ok(json) => prop_assert_eq!(Json::parse_line(json.bytes()).unwrap(), json.bytes()),
            Err(error) => prop_assert!(error.message.starts_with("the body"), "{}", error),
        }
    }

    #[test]
    fn edited_body_reads_back_under_its_own_labels(
        text in ".{0,20}",
        content_type in select(&TYPES[..5]),
        encoding in select(&ENCODINGS[..]),
    ) {
        let empty: &[u8] = match content_type {
            "application/x-msgpack" => b"\x90",
            _ if content_type.ends_with("16") => b"[\0]\0",
            _ => b"[]",
        };
        let unpacked = delivery(Vec::new(), content_type, encoding);
        let view = unpacked.view();
        let compress = |plain: Vec<u8>, own: Compression| own.compress(&plain, Marks::default());
        let body = Labels::of(view.message().unwrap()).compressions().fold(empty.to_vec(), compress);
        let new = serde_json::json!([text]);
        let edited = delivery(body, content_type, encoding).with_json(new.to_string());
        let view = edited.view();
        let written = Body::new(&view, BodyShape::default()).unwrap().bytes.into_owned();
        let again = delivery(written, content_type, encoding);
        let read = serde_json::from_slice::<serde_json::Value>(again.view().fields().unwrap().bytes());
        prop_assert_eq!(read.unwrap(), new);
    }
}

#[test]
fn msgpack_refuses_what_it_would_change_or_hide() {
    for value in ["18446744073709551616", "1e999", r#""\ud83d""#] {
        assert!(msgpack::encode(Json::trusted(value.as_bytes())).is_err(), "{value}");
    }
    for body in [
        &b"\x81\xc4\x01a\x01"[..],
        b"\x81\x81\x01\x01\x01",
        b"\x81\x90\x01",
        b"\x01\x02",
        b"\xdd\xff\xff\xff\xff",
        &[0x91; 100_000],
    ] {
        assert_eq!(msgpack::decode(body, 1 << 20).unwrap_err().kind, ErrorKind::Decode);
    }
}

#[test]
fn charset_counts_even_where_the_bytes_would_pass_for_utf_8() {
    let record = delivery("[\"é\"]".into(), "application/json; charset=latin1", "");
    assert_eq!(record.view().fields().unwrap().to_string(), "[\"Ã©\"]");
}

#[test]
fn stored_format_names_a_schema_without_its_login() {
    let url = "https://app:p@ss@registry:8081/x";
    let config = serde_json::json!({"avro": {"schema_registry_url": url}});
    let format: ValueFormat = serde_json::from_value(config).unwrap();
    let stored = stored_format::serialize(&format, serde_json::value::Serializer).unwrap();
    assert_eq!(stored, "avro:registry:8081/x");
    assert_eq!(stored_format::deserialize::<_, PackedFormat>(stored).unwrap(), format.into());
}
