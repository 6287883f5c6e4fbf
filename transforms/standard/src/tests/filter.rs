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
