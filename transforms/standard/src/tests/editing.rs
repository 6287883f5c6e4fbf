//! The steps that change values at paths.

use faucet_core::json::MAX_DEPTH;
use serde_json::json;

use super::{assert_says, check, config, fault, nested, step};

#[test]
fn every_occurrence_of_a_repeated_or_escaped_key_is_caught() {
    let input = r#"{"pw":"a","u":{"pw":"b"},"p\u0077":"c","u":{"pw":"d","n":1.10}}"#;
    let fields = json!({"fields": ["pw", "u.pw"]});
    assert_eq!(step("drop", fields.clone()).on(input), r#"{"u":{},"u":{"n":1.10}}"#);
    assert_eq!(
        step("redact", fields.clone()).on(input),
        r#"{"pw":"***","u":{"pw":"***"},"p\u0077":"***","u":{"pw":"***","n":1.10}}"#
    );
    let hashed = step("hash", fields).on(input);
    assert!(["\"a\"", "\"b\"", "\"c\"", "\"d\""].iter().all(|plain| !hashed.contains(plain)));
}

#[test]
fn wildcard_takes_every_match() {
    let input = r#"{"pw":1,"pw":2,"l":[{"pw":{"pw":3}},{"id":4},{"pw":5}]}"#;
    assert_eq!(
        step("redact", json!({"fields": ["$..pw"], "mask": null})).on(input),
        r#"{"pw":null,"pw":null,"l":[{"pw":null},{"id":4},{"pw":null}]}"#
    );
    assert_eq!(
        step("drop", json!({"fields": ["$.l[?@.pw]"]})).on(input),
        r#"{"pw":1,"pw":2,"l":[{"id":4}]}"#
    );
}

#[test]
fn name_that_meets_an_array_hides_the_value_in_each_item() {
    let input = r#"{"users":[{"email":"a","n":1},7,[{"email":"b"}]],"users":{"email":"c"}}"#;
    let fields = || json!({"fields": ["users.email"]});
    assert_eq!(step("drop", fields()).on(input), r#"{"users":[{"n":1},7,[{}]],"users":{}}"#);
    assert_eq!(
        step("redact", fields()).on(input),
        r#"{"users":[{"email":"***","n":1},7,[{"email":"***"}]],"users":{"email":"***"}}"#
    );
    let drop = |path| step("drop", json!({"fields": [path]}));
    assert_eq!(drop("email").on(r#"[{"email":1}]"#), "[{}]");
    assert_eq!(drop("/l/0").on(r#"{"l":[[1,2],[3,4]]}"#), r#"{"l":[[3,4]]}"#);
}

#[test]
fn item_that_several_paths_reach_is_hashed_once() {
    let hashed =
        r#"{"l":[{"a":"ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"}]}"#;
    for fields in [json!(["l.a"]), json!(["l.a", "l[0].a", "$..a"])] {
        assert_eq!(step("hash", json!({"fields": fields})).on(r#"{"l":[{"a":"abc"}]}"#), hashed);
    }
}

#[test]
fn what_a_wildcard_cannot_see_is_refused_and_not_leaked() {
    let redact = step("redact", json!({"fields": ["$..pw"]}));
    assert_says(&redact.error(r#"{"u":{"pw":"secret"},"u":1}"#), "repeated");
    assert_says(&redact.error(r#"{"\ud800":{"pw":"secret"}}"#), "not Unicode");
    assert_says(&fault("redact", json!({"fields": ["users[*].pw"]})), "\"$.users[*].pw\"");
}

#[test]
fn drop_takes_a_key_spelled_like_the_path_and_the_nested_field() {
    let drop = step("drop", json!({"fields": ["user.email", "@timestamp", "@version"]}));
    assert_eq!(
        drop.on(r#"{"user.email":1,"user":{"email":2},"@timestamp":3,"@version":4}"#),
        r#"{"user":{}}"#
    );
    assert_eq!(drop.on(r#"{"user":{"email":2}}"#), r#"{"user":{}}"#);
    assert_eq!(check("redact", json!({"fields": ["@header.token"]})).warnings.len(), 1);
    assert_eq!(check("rename_field", json!({"fields": {"at": "@timestamp"}})).warnings.len(), 1);
}

#[test]
fn set_reads_the_record_as_it_entered_and_makes_missing_objects() {
    let values = json!({"a": "{{ b }}", "b": "{{ a }}", "n.x": "<{{ a }}>", "$['p q'].r": {"$number": "1.10"}, "l[0]": true});
    assert_eq!(
        step("set", json!({"values": values})).on(r#"{"a":1e400,"n":null,"b":[2],"l":[0,1]}"#),
        r#"{"a":[2],"n":{"x":"<1e400>"},"b":1e400,"l":[true,1],"p q":{"r":1.10}}"#
    );
    let nesting = step("set", json!({"values": {"a": {"b": 1}, "a.c": 2}}));
    assert_eq!(nesting.on("{}"), r#"{"a":{"b":1,"c":2}}"#);
}

#[test]
fn set_overwrites_nothing_to_make_room() {
    let set = |path: &str| step("set", json!({"values": {path: 1}}));
    assert_says(&set("a.b").error(r#"{"a":"text"}"#), "\"a.b\": the path meets text");
    assert_says(&set("a[2]").error(r#"{"a":[0]}"#), "array item that does not exist");
    assert_says(&set("a").error("[1]"), "an array, where an object is needed");
    assert_says(&step("set", json!({"values": {"a": "{{ b }}"}})).error("{}"), "has no \"b\"");
}

#[test]
fn select_keeps_the_order_of_its_list_and_the_nesting() {
    let select = step("select", json!({"fields": ["z", "u.id", "gone", "$.l[*].k", "@row"]}));
    assert_eq!(
        select.on(r#"{"l":[{"k":1,"x":2},{"k":3}],"u":{"id":1.10,"pw":0},"z":null}"#),
        r#"{"z":null,"u":{"id":1.10},"l":[{"k":1},{"k":3}],"@row":1}"#
    );
    assert_says(&select.error(r#"[{"pw":0}]"#), "the record is an array");
}

#[test]
fn rename_swaps_in_place_and_moves_between_objects() {
    let rename = step(
        "rename_field",
        json!({"fields": {"a": "b", "b": "a", "u.x": "u.y", "u.id": "id", "c.d": "e"}}),
    );
    assert_eq!(
        rename.on(r#"{"a":1,"c.d":0,"u":{"x":3,"id":4,"z":5},"b":2}"#),
        r#"{"b":1,"e":0,"u":{"y":3,"z":5},"a":2,"id":4}"#
    );
}

#[test]
fn rename_overwrites_nothing() {
    let rename = step("rename_field", json!({"fields": {"a": "c", "b": "c", "a.x": "d"}}));
    assert_eq!(rename.on(r#"{"b":1}"#), r#"{"c":1}"#);
    assert_says(&rename.error(r#"{"a":1,"c":null}"#), "\"a\" cannot become \"c\"");
    assert_says(&rename.error(r#"{"a":1,"b":2}"#), "\"b\" cannot become \"c\"");
    assert_says(&rename.error(r#"{"a":{"x":1}}"#), "within another");
}

#[test]
fn hash_gives_the_published_digests_of_salt_then_value() {
    let digest = |settings| step("hash", settings).on(r#"{"a":"b\u0063"}"#);
    assert_eq!(
        digest(json!({"fields": ["a"], "salt": "a"})),
        r#"{"a":"ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"}"#
    );
    assert_eq!(
        digest(json!({"fields": ["a"], "salt": "a", "encoding": "base64", "into": "h"})),
        r#"{"a":"b\u0063","h":"ungWv48Bz+pBQUDeXa4iI7ADYaOWF3qctBD/YfIAFa0="}"#
    );
    assert_eq!(
        step("hash", json!({"fields": ["a", "n"], "algorithm": "blake3"}))
            .on(r#"{"a":"","n":null}"#),
        r#"{"a":"af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262","n":null}"#
    );
}

#[test]
fn hash_ignores_white_space_and_hides_its_salt() {
    let settings = json!({"fields": ["a"], "salt": "pepper"});
    assert!(!format!("{:?}", config("hash", &settings)).contains("pepper"));
    let hash = step("hash", settings);
    assert_eq!(hash.on(r#"{"a": [1, 2]}"#), hash.on(r#"{"a":[1,2]}"#));
}

#[test]
fn json_parse_undoes_json_encode() {
    let fields = || json!({"fields": ["a", "n"]});
    let input = r#"{"a":{"z":1.10,"t":"\"\n"},"n":1}"#;
    let encoded = step("json_encode", fields()).on(input);
    assert_eq!(encoded, r#"{"a":"{\"z\":1.10,\"t\":\"\\\"\\n\"}","n":1}"#);
    assert_eq!(step("json_parse", fields()).on(&encoded), input);
    assert_eq!(
        step("json_parse", fields()).on(r#"{"a":"[\n1\n]","n":""}"#),
        r#"{"a":[1],"n":null}"#
    );
}

#[test]
fn json_parse_handles_bad_text_as_told_without_quoting_it() {
    let parse = |on_error| step("json_parse", json!({"fields": ["a"], "on_error": on_error}));
    let input = r#"{"a":"hunter2"}"#;
    assert_eq!(
        step("json_parse", json!({"fields": ["a"]})).error(input),
        "\"a\" is not valid JSON: expected value at column 1"
    );
    assert_eq!(parse(json!("keep")).on(input), input);
    assert_eq!(parse(json!("null")).on(input), r#"{"a":null}"#);
    assert_eq!(parse(json!(null)).on(input), r#"{"a":null}"#);
}

#[test]
fn no_step_nests_past_the_limit() {
    let parse = step("json_parse", json!({"fields": ["a"]}));
    let holding = |depth| json!({"a": nested(depth)}).to_string();
    let deepest = parse.on(&holding(MAX_DEPTH - 1));
    let errors = [
        parse.error(&holding(MAX_DEPTH)),
        parse.error(&holding(1_000_000)),
        step("set", json!({"values": {"b.c": "{{ a }}"}})).error(&deepest),
        step("rename_field", json!({"fields": {"a": "b.c"}})).error(&deepest),
        step("project", json!({"fields": {"all": {"path": "$"}}})).error(&deepest),
    ];
    errors.iter().for_each(|error| assert_says(error, "nested more than 512 levels"));
    assert_eq!(step("keys_case", json!({"mode": "snake"})).on(&deepest), deepest);
    assert_eq!(step("redact", json!({"fields": ["$..pw"]})).on(&deepest), deepest);
}

#[test]
fn settings_that_cannot_work_are_refused() {
    assert_says(&fault("drop", json!({"fields": []})), "at least one");
    assert_says(&fault("drop", json!({"fields": ["$"]})), "whole record");
    assert_says(&fault("set", json!({"values": {"@queue": "q"}})), "read-only");
    assert_says(&fault("set", json!({"values": {"@priority": "high"}})), "whole number");
    assert_says(&fault("set", json!({"values": {"$.a[": 1}})), "not a valid JSONPath");
    assert_says(&fault("hash", json!({"fields": ["a", "b"], "into": "c"})), "exactly one");
    assert_says(&fault("hash", json!({"fields": ["a"], "salt": ""})), "salt: it is empty");
    assert_says(&fault("rename_field", json!({"fields": {"$..a": "b"}})), "not one field");
}
