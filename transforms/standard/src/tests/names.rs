//! Keys in another case, and the steps that must miss no spelling of a path.

use faucet_core::Record;
use faucet_core::codec::Compression;
use faucet_core::json::Json;
use faucet_core::outgoing::{BodyFormat, MessageShape};
use faucet_core::policy::Limits;
use faucet_core::record::{Decoding, Header, Message, Position, ValueFormat};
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
fn masking_takes_every_spelling_once() {
    for (path, input, expected) in [
        ("card", r#"{"card":1,"Card":1,"cards":1}"#, r#"{"card":0,"Card":0,"cards":1}"#),
        (
            "a.user.ssn",
            r#"{"a":{"user.ssn":1},"A.user":{"ssn":1}}"#,
            r#"{"a":{"user.ssn":0},"A.user":{"ssn":0}}"#,
        ),
        ("$.user.ssn", r#"{"user.ssn":1,"user.id":1}"#, r#"{"user.ssn":0,"user.id":1}"#),
        ("a.l[0]", r#"{"a":{"l[0]":1,"l":[1,1]}}"#, r#"{"a":{"l[0]":0,"l":[0,1]}}"#),
        (
            "$.l[?@.t == 'a,]'].n",
            r#"{"l":[],"L":[{"t":"a,]","N":1},{"n":1}]}"#,
            r#"{"l":[],"L":[{"t":"a,]","N":0},{"n":1}]}"#,
        ),
        (
            "$.l[?@.t == $.t].n",
            r#"{"t":1,"l":[{"t":1,"n":1},{"n":1}]}"#,
            r#"{"t":1,"l":[{"t":1,"n":0},{"n":1}]}"#,
        ),
        ("$..['a', 'b'][-1]", r#"{"a":[1,1],"B":[1],"b":[1]}"#, r#"{"a":[1,0],"B":[0],"b":[0]}"#),
    ] {
        assert_eq!(step("redact", json!({"fields": [path], "mask": 0})).on(input), expected);
    }
    let hash = |fields: Value| step("hash", json!({"fields": fields})).on(r#"{"a":1,"A":1}"#);
    assert_eq!(hash(json!(["a", "A", "$..a"])), hash(json!(["a"])));
}

#[test]
fn masking_refuses_a_value_that_may_hide_its_field() {
    let redact = |path: &str| step("redact", json!({"fields": [path]}));
    let any = r#"{"a":{"type_url":"t/I","value":"CgQ0MTEx"}}"#;
    for (input, cause) in [
        (r#"{"a":["{\"card\":1}"]}"#, "json_parse"),
        (r#"{"a":["{\"C\\u0061rd\" : 1}"]}"#, "json_parse"),
        (r#"{"a":{"$bin":"eyJjYXJkIjoxfQ=="}}"#, "binary"),
        (r#"{"a":{"$ext":[1,"gaRjYXJkAQ=="]}}"#, "binary"),
        (any, "Protobuf Any"),
    ] {
        for path in ["a.card", "$..card", "$.*.card"] {
            assert_says(&redact(path).error(input), cause);
        }
        assert_eq!(step("drop", json!({"fields": ["$..card", "a"]})).on(input), "{}");
    }
    assert_says(&redact("$.a[*].card").error(r#"{"a":["{\"card\":1}"]}"#), "json_parse");
    let harmless = r#"{"a":"{\"paid by\":\"card\"}","b":{"$bin":"/wA="}}"#;
    assert_eq!(redact("$..card").on(harmless), harmless);
    assert_eq!(redact("a.value").on(any), r#"{"a":{"type_url":"t/I","value":"***"}}"#);
}

#[test]
fn masking_refuses_a_record_that_has_its_name_with_other_separators() {
    let input = r#"{"card_number":1,"id":2}"#;
    let drop = |fields: Value| step("drop", json!({"fields": fields}));
    for path in ["cardNumber", "$..cardNumber"] {
        assert_says(&drop(json!([path])).error(input), r#"did you mean its key "card_number""#);
    }
    assert_eq!(drop(json!(["cardNumber", "card_number", "_id"])).on(input), r#"{"id":2}"#);
}

#[test]
fn filter_refuses_a_record_that_only_seems_to_lack_its_path() {
    let filter = step("filter", json!({"path": "a.status", "op": "eq", "value": "paid"}));
    assert_eq!(filter.outputs(r#"{"a":{"status":"paid"}}"#).unwrap().len(), 1);
    assert_says(&filter.error(r#""{\"a\":{\"status\":\"paid\"}}""#), "json_parse");
    assert_says(&filter.error(r#"{"a":"{\"status\":\"paid\"}"}"#), "json_parse");
    assert_says(&filter.error(r#"{"a":{"Status":"paid","STATUS":"paid"}}"#), "several names");
    assert_eq!(filter.on(r#"{"a":"text"}"#), "");
}

#[test]
fn edited_body_loses_celery_s_echo_under_any_number_of_prefixes() {
    let mut message = Message::default();
    for name in ["argsrepr", "rabbitmq.kwargsrepr", "rabbitmq.rabbitmq.argsrepr", "my.argsrepr"] {
        message.set_header(name.into(), Header::Null);
    }
    let decoding = Decoding::new(ValueFormat::Auto, &Limits::default());
    let task = Record::from_body("[1]".into(), decoding, message.into(), Position::row(1));
    let left = step("redact", json!({"fields": ["[0]"]})).records(&task).unwrap();
    assert_eq!(headers_of(&left[0]), r#"{"my.argsrepr":null}"#);
}

fn headers_of(record: &Record) -> String {
    String::from_utf8(record.view().metadata("headers").unwrap().unwrap().to_json()).unwrap()
}

#[test]
fn jq_sees_an_unreadable_body_only_through_data_or_metadata() {
    let decoding = Decoding::new(ValueFormat::Auto, &Limits::default());
    let text =
        Record::from_body("hi".into(), decoding, Message::default().into(), Position::row(1));
    let runs = |program: &str| step("jq", json!({"program": program})).records(&text).is_ok();
    for program in [
        ".",
        "{text: .data}",
        ".data | {n: length} | .n",
        "select($meta.row > 0.5)",
        ".data |= ascii_upcase",
        "select(.data != \"\") | {data, $meta}",
        ".data as $d | {$d}",
    ] {
        assert!(runs(program), "{program}");
    }
    for program in [
        "del(.card)",
        "select(.data and .a)",
        "{id}",
        "del(.. | .card?)",
        ". | .a",
        "select(.data | length > 0) | del(.card)",
        r#"select(.data != "") | select(.status == "paid")"#,
        r#"select($meta.row == 1 and has("status"))"#,
        ". as $all | .data | $all.a",
        "if .data then . end | .a",
        "def select(f): .a; select(.data)",
        "(.data, .) | .a?",
        "[.][0].a",
    ] {
        assert!(!runs(program), "{program}");
    }
}

const SECRET: &str = "4111111111111111";

/// A value that has the secret wherever `a.user.card` reaches, spelled in one of many ways.
fn holder() -> impl Strategy<Value = Value> {
    let cards = select(vec![
        vec!["card"],
        vec!["Card"],
        vec![" CARD"],
        vec!["Card", "card "],
        vec!["card", "Card"],
    ]);
    let user = (cards, 0..4).prop_map(|(keys, shape)| {
        let user: Value = keys.into_iter().map(|key| (key, SECRET)).chain([("n", "1")]).collect();
        match shape {
            0 => json!([user, 1, [user]]),
            1 => user.to_string().into(),
            _ => user,
        }
    });
    let flat = select(vec!["user.card", "User.Card", "other"]);
    let keys = select(vec![vec!["user"], vec!["USER"], vec!["user", "User"]]);
    (user, keys, flat, 0..6).prop_map(|(user, keys, flat, shape)| {
        let mut inner = json!({flat: if flat == "other" { "x" } else { SECRET }});
        keys.into_iter().for_each(|key| inner[key] = user.clone());
        let record = match shape {
            2 => json!({"a": {}, "A": inner}),
            3 => json!({"a": inner, "a.user": user, "A.User.Card": SECRET}),
            _ => json!({"a": inner}),
        };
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
    fn no_header_leaves_a_hiding_step_with_the_value_in_it(
        value in holder().prop_filter("headers are a table", Value::is_object),
        kind in select(vec!["redact", "hash", "drop"]),
        include_metadata in any::<bool>(),
    ) {
        let mut value = value;
        (value["token"], value["Token"]) = (SECRET.into(), SECRET.into());
        let text = value.to_string();
        let Header::Table(headers) = Header::from_json(Json::trusted(text.as_bytes())) else { unreachable!() };
        let message = Message { headers: Some(headers), ..Message::default() };
        let mut record = Record::from_json("{}", Position::row(1)).with_metadata(message);
        if include_metadata {
            record = record.view().with_metadata_fields(&["headers"]).unwrap();
        }
        match step(kind, json!({"fields": ["@headers.a.user.card", "@headers.token"]})).records(&record) {
            Err(error) => prop_assert!(text.contains('\\') && !error.message.contains(SECRET), "{}", error),
            Ok(left) => {
                let whole = headers_of(&left[0]) + &String::from_utf8_lossy(left[0].payload());
                prop_assert!(!whole.contains(SECRET), "{}", whole);
            }
        }
    }

    #[test]
    fn no_body_leaves_a_hiding_step_with_the_value_in_it(
        value in holder(),
        path in select(vec!["a.user.card", "$.a.user.card", "/a/user/card", "$..a.user.card", "$..['a','b'].user.card"]),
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
        match step(kind, json!({"fields": [path]})).records(&record) {
            Err(error) => prop_assert!(!is_sound && !error.message.contains(SECRET), "{}", error),
            // Every value holds the secret, so a record that leaves must have been changed.
            Ok(left) => {
                let text = String::from_utf8_lossy(left[0].payload());
                prop_assert!(left[0].payload() != record.payload() && !text.contains(SECRET), "{}", text);
            }
        }
    }
}
