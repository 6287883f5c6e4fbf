//! The steps that give a record another shape.

use serde_json::json;

use super::{assert_says, fault, step};

#[test]
fn flatten_keeps_arrays_and_empty_objects() {
    assert_eq!(
        step("flatten", json!({"separator": "\""}))
            .on(r#"{"a":{"b":{"c":1.10},"e":{ },"l":[{"g":1}]},"z":0}"#),
        r#"{"a\"b\"c":1.10,"a\"e":{ },"a\"l":[{"g":1}],"z":0}"#
    );
}

#[test]
fn keys_that_would_collide_are_a_row_error() {
    let flatten = step("flatten", json!({}));
    assert_says(&flatten.error(r#"{"a":{"b":1},"a_\u005fb":2}"#), "both be \"a__b\"");
    let snake = step("keys_case", json!({"mode": "snake"}));
    assert_says(&snake.error(r#"{"l":[{"userId":1,"user_id":2}]}"#), "both be \"user_id\"");
    let explode = step("explode", json!({"path": "l", "prefix": ""}));
    assert_says(&explode.error(r#"{"id":1,"l":[{"n":2},{"id":3}]}"#), "both be \"id\"");
}

#[test]
fn keys_case_spells_each_convention() {
    for (mode, key) in [
        ("snake", "order_id_größe"),
        ("camel", "orderIdGröße"),
        ("pascal", "OrderIdGröße"),
        ("kebab", "order-id-größe"),
        ("screaming_snake", "ORDER_ID_GRÖSSE"),
        ("dot", "order.id.größe"),
    ] {
        let respelled =
            step("keys_case", json!({"mode": mode})).on(r#"[{"_orderID (Größe)":"aB"}]"#);
        assert_eq!(respelled, format!(r#"[{{"{key}":"aB"}}]"#));
    }
    let whole = "{\"$\":1,\"名前\":2,\"cafe\u{301}s\":3,\"क्रम\":4}";
    assert_eq!(step("keys_case", json!({"mode": "snake"})).on(whole), whole);
}

#[test]
fn explode_merges_objects_and_puts_other_items_in_place() {
    let input = r#"{"id":1.10,"o":{"l":[{"n":1,"m":{"k":2}},3,[4],{}],"z":0},"y":1}"#;
    assert_eq!(
        step("explode", json!({"path": "o.l"})).outputs(input).unwrap(),
        [
            r#"{"id":1.10,"o":{"z":0,"l_n":1,"l_m":{"k":2}},"y":1}"#,
            r#"{"id":1.10,"o":{"l":3,"z":0},"y":1}"#,
            r#"{"id":1.10,"o":{"l":[4],"z":0},"y":1}"#,
            r#"{"id":1.10,"o":{"z":0},"y":1}"#,
        ]
    );
    assert_eq!(step("explode", json!({"path": "$"})).on(r#"[{"a":1}, 2]"#), "{\"a\":1}\n2");
}

#[test]
fn explode_keeps_a_record_with_no_items_unless_told_otherwise() {
    let explode =
        |on_missing: &str| step("explode", json!({"path": "l", "on_missing": on_missing}));
    for input in ["{}", r#"{"l":[]}"#, r#"{"l":{"a":1}}"#, r#"{"l":"text"}"#] {
        assert_eq!(step("explode", json!({"path": "l"})).on(input), input);
        assert_eq!(explode("drop").on(input), "");
        assert_says(&explode("error").error(input), "not an array");
    }
}

#[test]
fn explode_refuses_to_multiply_a_record_past_the_limit() {
    let input = json!({"text": "x".repeat(1 << 20), "l": vec![0; 300]}).to_string();
    assert_says(&step("explode", json!({"path": "l"})).error(&input), "past 256 MiB");
}

/// Quadratic work on these would not finish.
#[test]
fn wide_objects_and_long_arrays_are_handled() {
    const COUNT: usize = 100_000;
    let fields: Vec<_> = (0..COUNT).map(|n| format!(r#""Key{n}":{{"v":{n}}}"#)).collect();
    let wide = format!("{{{}}}", fields.join(","));
    assert!(step("flatten", json!({})).on(&wide).ends_with(r#""Key99999__v":99999}"#));
    assert!(
        step("keys_case", json!({"mode": "snake"}))
            .on(&wide)
            .ends_with(r#""key99999":{"v":99999}}"#)
    );
    assert_eq!(
        step("redact", json!({"fields": ["$.*.v"]})).on(&wide).matches("***").count(),
        COUNT
    );
    assert_eq!(step("jq", json!({"program": "del(.[])"})).on(&wide), "{}");
    let indexing = "reduce keys[] as $key ({}; .all[$key] = 1) | .all | length";
    assert_eq!(step("jq", json!({"program": indexing})).on(&wide), "100000");
    let long = json!({"l": vec![json!({"v": 1}); COUNT]}).to_string();
    assert_eq!(
        step("explode", json!({"path": "l"})).outputs(&long).unwrap(),
        vec![r#"{"l_v":1}"#; COUNT]
    );
}

#[test]
fn project_gives_every_record_every_column() {
    let fields = json!({
        "id": {"path": "order.id", "type": "int"},
        "id_text": {"path": "order.id"},
        "sku": {"path": "$.order.items[*].sku"},
        "n": {"type": "int", "default": "1"},
        "row": {"path": "@row", "type": "string"},
    });
    let project = step("project", json!({"fields": fields}));
    assert_eq!(
        project
            .on(r#"{"n":"","order":{"id":"9007199254740993","items":[{"sku":"a"},{"sku":"b"}]}}"#),
        r#"{"id":9007199254740993,"id_text":"9007199254740993","sku":"a","n":1,"row":"1"}"#
    );
    assert_eq!(project.on("{}"), r#"{"id":null,"id_text":null,"sku":null,"n":1,"row":"1"}"#);
    assert_eq!(project.error(r#"{"n":"many"}"#), "\"n\" is not a number");
    let unfit = json!({"fields": {"n": {"type": "int", "default": "none"}}});
    assert_says(&fault("project", unfit), "fields.n.default");
}
