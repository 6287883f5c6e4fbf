//! Keys in another case, and the steps that must miss no spelling of a path.

use faucet_core::Record;
use faucet_core::codec::Compression;
use faucet_core::outgoing::{BodyFormat, MessageShape};
use faucet_core::policy::Limits;
use faucet_core::record::{Decoding, Message, Position, ValueFormat};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use super::{assert_says, step};

#[test]
fn path_to_an_existing_value_takes_the_one_variant_of_its_name() {
    let input = r#"{"ID":"1","User":{" Mail":"a"},"L":[1]}"#;
    let cases = [
        ("cast", json!({"fields": {"id": "int"}}), r#"{"ID":1,"User":{" Mail":"a"},"L":[1]}"#),
        ("select", json!({"fields": ["user.mail"]}), r#"{"User":{" Mail":"a"}}"#),
        ("project", json!({"fields": {"id": {}}}), r#"{"id":"1"}"#),
        ("drop", json!({"fields": ["$..mail", "l"]}), r#"{"ID":"1","User":{}}"#),
        ("explode", json!({"path": "l"}), r#"{"ID":"1","User":{" Mail":"a"},"L":1}"#),
        (
            "rename_field",
            json!({"fields": {"ID": "id", "user.mail": "user.to"}}),
            r#"{"id":"1","User":{"to":"a"},"L":[1]}"#,
        ),
        (
            "set",
            json!({"values": {"id": "{{ user.mail }}"}}),
            r#"{"ID":"1","User":{" Mail":"a"},"L":[1],"id":"a"}"#,
        ),
    ];
    for (kind, config, expected) in cases {
        assert_eq!(step(kind, config).on(input), expected, "{kind}");
    }
    let cast = step("cast", json!({"fields": {"a.id": "int"}}));
    assert_eq!(cast.on(r#"{"A.ID":"1"}"#), r#"{"A.ID":1}"#);
    assert_eq!(cast.on(r#"{"a":{"ID":"1","id":"2"}}"#), r#"{"a":{"ID":"1","id":2}}"#);
    assert_eq!(cast.on(r#"{"a":{"ID":"1","Id":"2"}}"#), r#"{"a":{"ID":"1","Id":"2"}}"#);
}

#[test]
fn masking_refuses_text_that_holds_json() {
    for path in ["a.card", "$..card"] {
        let redact = step("redact", json!({"fields": [path]}));
        assert_says(&redact.error(r#""{\"a\":{\"card\":1}}""#), "text that holds JSON");
        assert_eq!(redact.on(r#""[INFO] hello""#), r#""[INFO] hello""#);
    }
    let redact = step("redact", json!({"fields": ["a.card"]}));
    assert_says(&redact.error(r#"{"A":["{\"card\":1}"]}"#), "json_parse");
}

#[test]
fn jq_sees_an_unreadable_body_only_through_data_or_metadata() {
    let decoding = Decoding::new(ValueFormat::Auto, &Limits::default());
    let text =
        Record::from_body("hi".into(), decoding, Message::default().into(), Position::row(1));
    let runs = |program: &str| step("jq", json!({"program": program})).records(&text).is_ok();
    for program in [".", "{text: .data}", ".data | {n: length} | .n", "select($meta.row > 0.5)"] {
        assert!(runs(program), "{program}");
    }
    for program in ["del(.card)", "select(.data and .a)", "{id}", "del(.. | .card?)", ". | .a"] {
        assert!(!runs(program), "{program}");
    }
}

const SECRET: &str = "4111111111111111";

/// A value that has the secret wherever `user.card` reaches, spelled in one of many ways.
fn holder() -> impl Strategy<Value = Value> {
    let cards = select(vec![vec!["card"], vec!["Card"], vec![" CARD"], vec!["Card", "card "]]);
    let user = (cards, 0..4).prop_map(|(keys, shape)| {
        let user: Value = keys.into_iter().map(|key| (key, SECRET)).chain([("n", "1")]).collect();
        match shape {
            0 => json!([user, 1, [user]]),
            1 => user.to_string().into(),
            _ => user,
        }
    });
    let flat = select(vec!["user.card", "User.Card", "other"]);
    (user, select(vec!["user", "USER"]), flat, 0..5).prop_map(|(user, key, flat, shape)| {
        let record = json!({key: user, flat: if flat == "other" { "x" } else { SECRET }});
        match shape {
            0 => record.to_string().into(),
            1 => json!([record]),
            _ => record,
        }
    })
}

proptest! {
    #![proptest_config(faucet_testkit::seeded(1500))]

    #[test]
    fn no_body_leaves_a_hiding_step_with_the_value_in_it(
        value in holder(),
        kind in select(vec!["redact", "hash", "drop"]),
        format in select(vec![BodyFormat::Json, BodyFormat::Msgpack]),
        compression in select(vec![Compression::None, Compression::Gzip, Compression::Zstd]),
        damage in vec(0..12u8, 0..3),
        include_metadata in any::<bool>(),
    ) {
        let shape = MessageShape { value_format: Some(format), ..Default::default() };
        let source = Record::from_json(value.to_string(), Position::row(1));
        let view = source.view();
        let body = shape.body(&view, Some(compression)).unwrap();
        let (mut message, mut body) = (shape.message(&view, &body).unwrap(), body.bytes.into_owned());
        for damage in &damage {
            let labels = &mut message.properties;
            match damage {
                0 => labels.content_type = None,
                1 => labels.content_type = Some("text/plain; charset=utf-16".into()),
                2 => labels.content_type = Some("application/msgpack".into()),
                3 => labels.content_encoding = None,
                4 => labels.content_encoding = Some("bzip2, latin1".into()),
                5 => body.truncate(body.len() - 1),
                6 => body.extend(body.clone()),
                _ => {}
            }
        }
        let decoding = Decoding::new(ValueFormat::Auto, &Limits::default());
        let mut record = Record::from_body(body.into(), decoding, message.into(), Position::row(1));
        if include_metadata {
            record = record.view().with_metadata_fields(&[]).unwrap();
        }
        let is_sound = damage.iter().all(|damage| *damage > 6) && !value.to_string().contains('\\');
        match step(kind, json!({"fields": ["user.card"]})).records(&record) {
            Err(error) => prop_assert!(!is_sound && !error.message.contains(SECRET), "{}", error),
            // Every value holds the secret, so a record that leaves must have been changed.
            Ok(left) => {
                let text = String::from_utf8_lossy(left[0].payload());
                prop_assert!(left[0].payload() != record.payload() && !text.contains(SECRET), "{}", text);
            }
        }
    }
}
