use proptest::prelude::*;
use serde::de::IgnoredAny;
use serde_json::json;

use super::*;
use crate::seeded;

fn any_value() -> impl Strategy<Value = Value> {
    let text = || {
        prop::collection::vec(
            prop::sample::select(&['a', '"', '\\', '\n', 'é', '}', ',', ' ', '😀'][..]),
            0..12,
        )
        .prop_map(String::from_iter)
    };
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    scalar.prop_recursive(4, 40, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn scanning_finds_what_serde_json_wrote(value in any_value()) {
        let pretty = serde_json::to_vec_pretty(&value).unwrap();
        let json = Json::parse(&pretty).unwrap();
        prop_assert_eq!(&json.outline(), &value);
        prop_assert_eq!(json.one_line(), serde_json::to_vec(&value).unwrap());
        for (name, field) in value.as_object().into_iter().flatten() {
            prop_assert_eq!(&json.get(name).unwrap().outline(), field);
        }
    }

    #[test]
    fn damaged_text_gets_the_verdict_of_serde_json(
        value in any_value(),
        at in any::<prop::sample::Index>(),
        byte in prop::sample::select(&b"{}[],:\"\\u0-+.eE \n\x01\x0c\xff"[..]),
        insert in any::<bool>(),
    ) {
        let mut text = serde_json::to_vec(&value).unwrap();
        let at = at.index(text.len());
        if insert { text.insert(at, byte) } else { text[at] = byte }
        let valid = str::from_utf8(&text).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
        prop_assert_eq!(Json::parse_line(&text), Json::parse(&text).map(Json::one_line));
        prop_assert_eq!(Json::parse(&text).is_ok(), valid, "{}", String::from_utf8_lossy(&text));
    }
}

#[test]
fn nesting_is_refused_one_level_past_the_limit() {
    let nested = |depth| ["[".repeat(depth), "]".repeat(depth)].concat();
    assert!(Json::parse(nested(MAX_DEPTH).as_bytes()).is_ok());
    assert_eq!(Json::parse(nested(MAX_DEPTH + 1).as_bytes()), Err(Invalid::TooDeep));
    assert_eq!(Json::parse(nested(1_000_000).as_bytes()), Err(Invalid::TooDeep));
}

#[test]
fn keys_match_however_they_are_escaped_and_the_last_counts() {
    let json = Json::parse(br#"{"id":1,"\u0069d":2,"\n":3}"#).unwrap();
    assert_eq!(json.get("id").unwrap().bytes(), b"2");
    assert_eq!(json.get("\\n"), None);
}

#[test]
fn literal_keeps_exact_numbers() {
    let literal = Literal::from(&json!({"price": [{"$number": "1.10"}], "n": 2}));
    assert_eq!(literal.json().to_string(), r#"{"price":[1.10],"n":2}"#);
}
