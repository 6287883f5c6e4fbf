use faucet_core::Record;
use faucet_core::policy::Limits;
use faucet_core::record::{Decoding, Metadata, Position, ValueFormat};
use serde_json::{Value, json};

use super::{assert_says, fault, step};

/// Those of the values, separated by spaces, that pass.
#[track_caller]
fn kept(op: &str, bound: Value, values: &str) -> String {
    let filter = step("filter", json!({"path": "a", "op": op, "value": bound}));
    let record = |value: &str| match value {
        "missing" => "{}".to_owned(),
        value => format!(r#"{{"a":{value}}}"#),
    };
    let passes = |value: &&str| !filter.on(&record(value)).is_empty();
    values.split(' ').filter(passes).collect::<Vec<_>>().join(" ")
}

#[test]
fn numbers_are_compared_by_exact_value() {
    let exact = |digits: &str| json!({"$number": digits});
    let ones = r#"1 1.0 10e-1 0.1E+1 "1" true 1.0000000000000000001 -1"#;
    assert_eq!(kept("eq", json!(1), ones), "1 1.0 10e-1 0.1E+1");
    assert_eq!(kept("eq", json!(0), "-0 0.0 0e9 1e-400"), "-0 0.0 0e9");
    assert_eq!(
        kept("gt", json!(9_007_199_254_740_992_u64), "9007199254740992 9007199254740993 1e400"),
        "9007199254740993 1e400"
    );
    let near = "12345678901234567890122 12345678901234567890123 12345678901234567890124 -1e400";
    assert_eq!(
        kept("lt", exact("12345678901234567890123"), near),
        "12345678901234567890122 -1e400"
    );
}

#[test]
fn missing_value_passes_only_the_negative_tests() {
    let values = "missing null 1 2";
    assert_eq!(kept("ne", json!(1), values), "missing null 2");
    assert_eq!(kept("not_in", json!([1, null]), values), "missing 2");
    assert_eq!(kept("in", json!([2, "1"]), values), "2");
    assert_eq!(kept("eq", json!(null), values), "null");
    assert_eq!(kept("le", json!(1), values), "1");
    assert_eq!(kept("exists", json!(true), values), "1 2");
    assert_eq!(kept("exists", json!(false), values), "missing null");
    assert_eq!(kept("matches", json!("^[2n]"), values), "2");
}

#[test]
fn equality_looks_through_escapes_and_key_order() {
    assert_eq!(kept("eq", json!("é\n"), r#""\u00e9\u000a" "é\n" "é""#), r#""\u00e9\u000a" "é\n""#);
    let objects = r#"{"y":[1.0],"x":"a"} {"x":"a"}"#;
    assert_eq!(kept("eq", json!({"x": "a", "y": [1]}), objects), r#"{"y":[1.0],"x":"a"}"#);
    assert_eq!(kept("ge", json!("2024-02"), r#""2024-01-31" "2024-02-01""#), r#""2024-02-01""#);
}

#[test]
fn ordering_text_against_a_number_is_an_error_and_not_a_silent_no() {
    let filter = step("filter", json!({"path": "a", "op": "gt", "value": 10}));
    assert_eq!(
        filter.error(r#"{"a":"15"}"#),
        "\"a\" is text, where a number is needed; cast it first"
    );
}

#[test]
fn value_must_suit_the_op() {
    let with = |op: &str, value| fault("filter", json!({"path": "a", "op": op, "value": value}));
    assert_says(&fault("filter", json!({"path": "a", "op": "eq"})), "value: this op needs a value");
    assert_says(&with("in", json!("a")), "need a list");
    assert_says(&with("gt", json!([1])), "a number or text");
    assert_says(&with("exists", json!("x")), "takes no value");
    assert_says(&with("matches", json!("(")), "regular expression: unclosed group");
}

fn is_one(path: &str) -> Value {
    json!({"path": path, "op": "eq", "value": 1})
}

#[test]
fn conditions_nest() {
    let inner = json!({"all": [is_one("b"), {"not": is_one("c")}]});
    let filter = step("filter", json!({"not": {"any": [is_one("a"), inner]}}));
    for bits in 0..8 {
        let (a, b, c) = (bits & 1, bits >> 1 & 1, bits >> 2);
        let passes = !filter.on(&json!({"a": a, "b": b, "c": c}).to_string()).is_empty();
        assert_eq!(passes, a == 0 && (b == 0 || c == 1), "{a} {b} {c}");
    }
}

#[test]
fn earlier_condition_guards_a_later_one() {
    let filter =
        step("filter", json!({"all": [is_one("a"), {"path": "n", "op": "gt", "value": 1}]}));
    assert_eq!(filter.on(r#"{"a":2,"n":"text"}"#), "");
    assert_says(&filter.error(r#"{"a":1,"n":"text"}"#), "cast it first");
}

#[test]
fn not_turns_around_the_test_but_neither_an_error_nor_on_missing() {
    let not = |on_missing: Value| {
        step(
            "filter",
            json!({"not": {"path": "a", "op": "eq", "value": 1, "on_missing": on_missing}}),
        )
    };
    assert_eq!(not(Value::Null).on("{}"), "{}");
    assert_eq!(not("passthrough".into()).on("{}"), "{}");
    assert_eq!(not("drop".into()).on("{}"), "");
    assert_says(&not("error".into()).error("{}"), "is missing");
    let decoding = Decoding::new(ValueFormat::Auto, &Limits::default());
    let body = Record::from_body("{\"a\":".into(), decoding, Metadata::None, Position::row(1));
    assert_says(&not(Value::Null).records(&body).unwrap_err().message, "not valid JSON");
}

#[test]
fn near_miss_is_a_mistake_until_a_record_has_the_path_in_whichever_order_they_come() {
    let (near, right) = (r#"{"order_id":1}"#, r#"{"orderId":2}"#);
    for order in [[near, right], [right, near]] {
        let filter = step("filter", json!({"any": [{"not": is_one("orderId")}]}));
        assert_eq!(filter.on(order[0]), order[0]);
        let mistake = filter.0.mistake().map(|error| error.to_string());
        assert_eq!(
            mistake.is_some_and(|own| own.contains("did you mean \"order_id\"")),
            order[0] == near
        );
        assert_eq!(filter.on(order[1]), order[1]);
        assert!(filter.0.mistake().is_none());
    }
}

#[test]
fn wildcard_path_refuses_text_that_may_hold_its_field() {
    for path in ["$.a[*].sku", "$..sku", "$.*[0].sku"] {
        let filter = step("filter", is_one(path));
        assert_says(&filter.error(r#"{"a":"[{\"sku\":1}]"}"#), "json_parse");
        assert_says(&filter.error(r#"{"a":["{\"sku\":1}"]}"#), "json_parse");
        assert_eq!(filter.on(r#"{"a":["{\"other\":1}"]}"#), "");
    }
}

#[test]
fn faulty_condition_is_refused_with_its_place() {
    let fault = |settings| fault("filter", settings);
    assert_says(&fault(json!({"not": {"all": []}})), "not.all: name at least one");
    assert_says(
        &fault(json!({"any": [is_one("a"), {"path": "b"}]})),
        "any[1]: the key \"op\" is missing",
    );
    assert_says(&fault(json!({"path": "a", "not": is_one("a")})), "just one of all, any and not");
    assert_says(
        &fault(json!({"all": [{"path": "a", "op": "in", "value": 1}]})),
        "all[0].value: in",
    );
}
