//! A run of steps in one pass against the same steps one by one.

use faucet_core::Record;
use faucet_core::policy::Limits;
use faucet_core::record::{Decoding, Drafter, Header, Message, Metadata, Position, ValueFormat};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use super::{Step, config, nested, step};

const NAMES: [&str; 5] = ["a", "b", "c", "a_b", "é"];
/// Keys that one of the names may mean, or that change what a missing name means.
const ODD_KEYS: [&str; 14] = [
    "A",
    " b",
    "aB",
    "É",
    r"\u0061",
    r"a\u005fb",
    "a.b",
    "A.c",
    "/a",
    "$.b",
    "a[0]",
    "$bin",
    "type_url",
    "",
];
const SCALARS: [&str; 9] =
    ["1", "1.10", "null", "true", r#""x""#, r#""2""#, r#""/w==""#, r#""{\"b\": 1}""#, r#""\n""#];

fn object(value: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    let key = prop_oneof![12 => select(&NAMES[..]), 1 => select(&ODD_KEYS[..])];
    let space = select(vec!["", "", " "]);
    (vec((key, value), 0..5), space, 0..8).prop_map(|(mut fields, space, repeats)| {
        let mut seen = std::collections::HashSet::new();
        fields.retain(|(key, _)| seen.insert(*key) || repeats == 0);
        let fields = fields.iter().map(|(key, value)| format!("\"{key}\":{space}{value}"));
        format!("{{{space}{}}}", fields.collect::<Vec<_>>().join(&format!(",{space}")))
    })
}

fn payload() -> impl Strategy<Value = String> {
    object(select(&SCALARS[..]).prop_map(str::to_owned).prop_recursive(2, 12, 3, |inner| {
        let array = vec(inner.clone(), 0..3).prop_map(|items| format!("[{}]", items.join(",")));
        prop_oneof![1 => array, 6 => object(inner)]
    }))
}

fn path() -> impl Strategy<Value = String> {
    let name = prop_oneof![12 => select(&NAMES[..]), 1 => select(vec!["A", "aB", "a.b", "0"])];
    (vec(name, 1..3), 0..5).prop_map(|(names, style)| match style {
        0 => format!("/{}", names.join("/")),
        1 => format!("$.{}", names.join(".")),
        2 => names.join("."),
        _ => names[0].to_owned(),
    })
}

fn settings() -> impl Strategy<Value = (&'static str, Value)> {
    (0..14, path(), path(), path(), path()).prop_map(|(choice, a, b, c, d)| match choice {
        0 => ("filter", json!({"path": a, "op": "ne", "value": 1})),
        1 => {
            let small = json!({"path": b, "op": "lt", "value": 2, "on_missing": "passthrough"});
            ("filter", json!({"any": [{"path": a, "op": "exists"}, {"not": small}]}))
        }
        2 => ("drop", json!({"fields": [a]})),
        3 => ("drop", json!({"fields": [a, b]})),
        4 => ("set", json!({"values": {a: 1}})),
        5 => ("set", json!({"values": {a: {"b": null}, b: null}})),
        6 => ("set", json!({"values": {a: "x", b: format!("{{{{ {c} }}}}")}})),
        7 => ("redact", json!({"fields": [a], "mask": "x"})),
        8 => ("hash", json!({"fields": [a, b]})),
        9 => ("cast", json!({"fields": {a: "string", b: "int"}})),
        10 => (if c < d { "json_parse" } else { "json_encode" }, json!({"fields": [a]})),
        11 => ("rename_field", json!({"fields": {a: b}})),
        12 => ("rename_field", json!({"fields": {a: b, c: d}})),
        _ => ("select", json!({"fields": [a, b]})),
    })
}

/// How many steps the record passes, and what the last makes of it.
fn one_by_one(steps: &[Step], mut record: Record) -> Result<(usize, Option<String>), String> {
    for (passed, step) in steps.iter().enumerate() {
        match step.records(&record).map_err(|error| error.message)?.pop() {
            Some(next) => record = next,
            None => return Ok((passed, None)),
        }
    }
    Ok((steps.len(), Some(format!("{record:?}"))))
}

fn in_one_pass(steps: &[Step], mut record: Record) -> Option<(usize, Option<String>)> {
    let editors: Vec<_> = steps.iter().map(|step| step.0.editor().unwrap()).collect();
    let passed = Drafter::default().run(&mut record, &editors).ok()?;
    Some((passed, (passed == steps.len()).then(|| format!("{record:?}"))))
}

#[test]
fn one_pass_gives_what_the_steps_give_one_by_one() {
    let (decided, all) = (std::cell::Cell::new(0), std::cell::Cell::new(0));
    let cases = (vec(settings(), 1..5), vec((payload(), any::<bool>()), 8));
    let mut runner = proptest::test_runner::TestRunner::new(faucet_testkit::seeded(5000));
    let run = runner.run(&cases, |(settings, payloads)| {
        let built = settings.iter().filter_map(|(kind, own)| config(kind, own).build().ok());
        let steps: Vec<_> = built.filter(|step| step.editor().is_some()).map(Step).collect();
        for (payload, is_body) in payloads {
            let decoding = Decoding::new(ValueFormat::Auto, &Limits::default());
            let record = match is_body {
                true => {
                    Record::from_body(payload.into(), decoding, Metadata::None, Position::row(1))
                }
                false => Record::from_json(payload, Position::row(1)),
            };
            let expected = one_by_one(&steps, record.clone());
            all.set(all.get() + 1);
            if let Some(got) = in_one_pass(&steps, record) {
                decided.set(decided.get() + 1);
                prop_assert_eq!(Ok(got), expected);
            }
        }
        Ok(())
    });
    run.unwrap();
    assert!(decided.get() > all.get() / 3, "only {decided:?} of {all:?} took one pass");
}

#[test]
fn near_miss_is_left_to_the_filter_itself() {
    let decides = |path: &str| {
        let filter = step("filter", json!({"path": path, "op": "exists"}));
        let mut message = Message::default();
        message.set_header("tenant".into(), Header::Null);
        let record = Record::from_json(r#"{"user":{"email":1},"a.status":2}"#, Position::row(1));
        in_one_pass(&[filter], record.with_metadata(message)).is_some()
    };
    assert!(["error", "user.phone"].into_iter().all(decides));
    assert!(!["usre.email", "user.emial", "b.status", "tenant"].into_iter().any(decides));
}

#[test]
fn plain_nested_record_takes_one_pass_and_one_that_would_nest_too_deeply_does_not() {
    let steps = [
        step("filter", json!({"path": "user.age", "op": "gt", "value": 17})),
        step("rename_field", json!({"fields": {"user.firstName": "user.first_name"}})),
        step("drop", json!({"fields": ["note"]})),
        step("set", json!({"values": {"copy.of": "{{ l }}"}})),
    ];
    let record = |list: &str| {
        let text = format!(r#"{{"user":{{"firstName":"A","age":18}},"note":1,"l":{list}}}"#);
        Record::from_json(text, Position::row(1))
    };
    assert_eq!(
        in_one_pass(&steps, record("[1, 2]")),
        Some(one_by_one(&steps, record("[1, 2]")).unwrap())
    );
    assert_eq!(in_one_pass(&steps, record(&nested(faucet_core::json::MAX_DEPTH - 1))), None);
}
