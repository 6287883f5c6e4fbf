//! Each step against its plain reference, byte for byte, so that digits and key order are held too.

use indexmap::IndexMap;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::reference::Node::{self, Array, Object, Scalar};
use super::step;

/// Few enough that paths hit and keys collide, each with its snake case.
const KEYS: [(&str, &str); 6] =
    [("a", "a"), ("b", "b"), ("a_b", "a_b"), ("aB", "a_b"), ("a__b", "a_b"), ("É\"\\x", "é_x")];

const SCALARS: [&str; 12] = [
    "9007199254740993",
    "12345678901234567890123",
    "1.10",
    "1e400",
    "-0",
    "7",
    "null",
    "true",
    r#""""#,
    r#""a\"},\\""#,
    r#""\n😀""#,
    r#""1.10""#,
];

fn key() -> impl Strategy<Value = String> {
    select(&KEYS[..]).prop_map(|(key, _)| key.to_owned())
}

fn object(value: impl Strategy<Value = Node>) -> impl Strategy<Value = Node> {
    vec((key(), value), 0..5)
        .prop_map(|fields| Object(IndexMap::<_, _>::from_iter(fields).into_iter().collect()))
}

fn record() -> impl Strategy<Value = Node> {
    let scalar = select(&SCALARS[..]).prop_map(|text| Scalar(text.to_owned()));
    object(scalar.prop_recursive(3, 24, 4, |inner| {
        prop_oneof![vec(inner.clone(), 0..4).prop_map(Array), object(inner)]
    }))
}

/// Its keys, and the path spelled dotted or as a pointer.
fn path() -> impl Strategy<Value = (Vec<String>, String)> {
    (vec(key(), 1..3), any::<bool>()).prop_map(|(keys, dotted)| {
        let text = if dotted { keys.join(".") } else { format!("/{}", keys.join("/")) };
        (keys, text)
    })
}

#[track_caller]
fn agrees(kind: &str, settings: Value, input: &Node, expected: Option<Node>) {
    let outputs = step(kind, settings).outputs(&input.to_string());
    assert_eq!(outputs.ok(), expected.map(|node| vec![node.to_string()]), "{kind}");
}

/// Whether the keys reach a value only through one that has other separators.
fn is_misnamed(node: &Node, keys: &[String], is_guess: bool) -> bool {
    let Some((key, rest)) = keys.split_first() else { return is_guess };
    match (node, node.get(key)) {
        (_, Some(inner)) => is_misnamed(inner, rest, is_guess),
        (Array(items), _) => items.iter().any(|item| is_misnamed(item, keys, is_guess)),
        (Object(fields), _) => {
            let snake = |key: &str| KEYS.iter().find(|(own, _)| *own == key).unwrap().1;
            fields
                .iter()
                .any(|(own, inner)| snake(own) == snake(key) && is_misnamed(inner, rest, true))
        }
        (Scalar(_), _) => false,
    }
}

fn sha256(value: &Node) -> Node {
    let text = match serde_json::from_str::<String>(&value.to_string()) {
        Ok(text) => text,
        Err(_) if value.to_string() == "null" => return value.clone(),
        Err(_) => value.to_string(),
    };
    Node::text(&Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

/// `units` thousandths, spelled with the point moved `shift` places and an exponent to make up.
fn spelled(units: i128, shift: usize) -> String {
    let digits = format!("{:0>width$}", units.abs(), width = shift + 1);
    let (whole, fraction) = digits.split_at(digits.len() - shift);
    format!("{}{whole}.{fraction}0e{}", if units < 0 { "-" } else { "" }, shift as i32 - 3)
}

proptest! {
    #![proptest_config(faucet_testkit::seeded(400))]

    #[test]
    fn steps_at_a_path_change_only_that_value(input in record(), (keys, text) in path()) {
        let fields = || json!({"fields": [text]});
        let encoded = |value: &Node| match value {
            Scalar(_) => value.clone(),
            _ => Node::text(&value.to_string()),
        };
        let as_text = |value: &Node| match value {
            Scalar(text) if !text.starts_with(['"', 'n']) => Node::text(text),
            _ => value.clone(),
        };
        let hide = |change: &dyn Fn(&Node) -> Option<Node>| {
            input.hide(&keys, &change).filter(|_| !is_misnamed(&input, &keys, false))
        };
        agrees("drop", fields(), &input, hide(&|_| None));
        agrees("redact", fields(), &input, hide(&|_| Some(Node::text("***"))));
        agrees("hash", fields(), &input, hide(&|old| Some(sha256(old))));
        agrees("json_encode", fields(), &input, input.update(&keys, &|old| Some(encoded(old))));
        let packed = input.update(&keys, &|old| Some(Node::text(&old.to_string()))).unwrap();
        agrees("json_parse", fields(), &packed, Some(input.clone()));
        let cast = json!({"fields": {&text: "string"}, "on_error": "skip"});
        agrees("cast", cast, &input, input.update(&keys, &|old| Some(as_text(old))));
        agrees("set", json!({"values": {&text: "{{ $ }}"}}), &input, input.set(&keys, &input));
    }

    #[test]
    fn reshaping_steps_keep_every_value(input in record(), one in key(), other in key()) {
        agrees("flatten", json!({}), &input, input.flatten());
        let snake = |key: &str| KEYS.iter().find(|(own, _)| *own == key).unwrap().1.to_owned();
        agrees("keys_case", json!({"mode": "snake"}), &input, input.rename(true, &snake));
        let renamed = input.rename(false, &|key| if key == one { &other } else { key }.to_owned());
        agrees("rename_field", json!({"fields": {&one: other}}), &input, renamed);
        let exploded = input.explode(&one).map(|all| all.iter().map(Node::to_string).collect());
        prop_assert_eq!(step("explode", json!({"path": one})).outputs(&input.to_string()).ok(), exploded);

        prop_assume!(one != other);
        let field = |key: &String| Some((key.clone(), input.get(key)?.clone()));
        let selected = Object([&one, &other].into_iter().filter_map(field).collect());
        agrees("select", json!({"fields": [one, other]}), &input, Some(selected));
        let column = |key: &String| field(key).unwrap_or((key.clone(), Scalar("null".to_owned())));
        let projected = Object(vec![column(&one), column(&other)]);
        agrees("project", json!({"fields": {&one: {}, &other: {}}}), &input, Some(projected));
    }

    #[test]
    fn filter_orders_numbers_as_integers_do(
        bound in prop_oneof![-20..20i128, -(1i128 << 100)..1 << 100],
        gap in -2..3i128,
        shifts in (0..40usize, 0..40usize),
    ) {
        let input = Object(vec![("a".to_owned(), Scalar(spelled(bound + gap, shifts.0)))]).to_string();
        let value = json!({"$number": spelled(bound, shifts.1)});
        let ops = [("eq", gap == 0), ("ne", gap != 0), ("gt", gap > 0), ("ge", gap >= 0), ("lt", gap < 0), ("le", gap <= 0)];
        for (op, holds) in ops {
            let filter = step("filter", json!({"path": "a", "op": op, "value": value}));
            prop_assert_eq!(filter.on(&input), if holds { &input } else { "" });
        }
    }

    #[test]
    fn cast_gives_json_or_an_error_for_any_text(text in "[-+0-9.,:/ eETZ$(€)a−]{0,14}") {
        for kind in ["int", "float", "bool", "timestamp"] {
            let cast = step("cast", json!({"fields": {"a": kind}}));
            if let Ok(once) = cast.outputs(&json!({"a": text}).to_string()) {
                prop_assert_eq!(&cast.on(&once[0]), &once[0]);
            }
        }
    }
}

#[test]
fn jq_keeps_the_digits_and_order_of_what_it_does_not_target() {
    let config = faucet_testkit::seeded(256);
    let jq = step("jq", json!({"program": "del(.a), (.b = [.]), with_entries(.), walk(.)"}));
    let run = proptest::test_runner::TestRunner::new(config).run(&record(), |input| {
        let without = input.update(&["a".to_owned()], &|_| None).unwrap();
        let with = input.set(&["b".to_owned()], &Array(vec![input.clone()])).unwrap();
        prop_assert_eq!(jq.on(&input.to_string()), format!("{without}\n{with}\n{input}\n{input}"));
        Ok(())
    });
    run.unwrap();
}
