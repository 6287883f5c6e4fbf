use faucet_core::json::MAX_DEPTH;
use serde_json::{Value, json};

use super::{Step, assert_says, config, fault, nested, step};

#[track_caller]
fn jq(program: &str) -> Step {
    step("jq", json!({"program": program}))
}

#[test]
fn program_gives_any_number_of_records() {
    let items = jq(".id as $id | .l[] | select(. > 1) | {$id, n: .}");
    assert_eq!(items.on(r#"{"id":7,"l":[1,2,3]}"#), "{\"id\":7,\"n\":2}\n{\"id\":7,\"n\":3}");
    assert_eq!(items.outputs(r#"{"l":[]}"#), Ok(Vec::new()));
}

#[test]
fn numbers_keep_their_digits() {
    let numbers = "9007199254740993,12345678901234567890123,1.10,1e400,-0,1E+2,-0.0";
    assert_eq!(jq("[.[], 2.50]").on(&format!("[{numbers}]")), format!("[{numbers},2.50]"));
    assert_eq!(jq("[. + 1, 4 / 2, 1 / 4]").on("9007199254740992"), "[9007199254740993,2,0.25]");
    assert_eq!(jq("map(tonumber)").on(r#"["1.10","007"," 2 "]"#), "[1.10,7,2]");
}

#[test]
fn del_keeps_the_order_of_the_other_keys() {
    let input = r#"{"a":1,"b":{"x":1,"y":2,"z":3},"c":[0,1,2,3,4],"d":4}"#;
    assert_eq!(
        jq("del(.a, .b.x, .c[0], .c[-1], .c[2:3], .c[9], .c[-9], .no.such)").on(input),
        r#"{"b":{"y":2,"z":3},"c":[1,3],"d":4}"#
    );
    assert_eq!(jq(r#"delpaths([["a"], ["b"]])"#).on(input), r#"{"c":[0,1,2,3,4],"d":4}"#);
    assert_eq!(jq("del(.. | nulls)").on(r#"{"a":null,"b":[null,1],"c":2}"#), r#"{"b":[1],"c":2}"#);
}

#[test]
fn assignment_makes_missing_objects_and_keeps_the_order() {
    let input = r#"{"a":1,"k":"key","c":3,"d":4}"#;
    assert_eq!(
        jq(r#".x.y[.k] = .a | .n.m += 1 | setpath(["p", "q"]; 2) | (.a, .no.such) |= empty"#)
            .on(input),
        r#"{"k":"key","c":3,"d":4,"x":{"y":{"key":1}},"n":{"m":1},"p":{"q":2},"no":null}"#
    );
    assert_eq!(
        jq("map(.a |= select(. > 1))").on(&format!("[{input}]")),
        r#"[{"k":"key","c":3,"d":4}]"#
    );
    assert_eq!(jq(".[0] = 2 | .[1][].a.b = 3").on("[1,[{}]]"), r#"[2,[{"a":{"b":3}}]]"#);
}

#[test]
fn functions_that_jaq_lacks_work_as_in_jq() {
    let row = r#"[1.10,"a\"\t\\",null,"",true]"#;
    assert_eq!(jq("@csv").on(row), json!("1.10,\"a\"\"\t\\\",,\"\",true").to_string());
    assert_eq!(jq("@tsv").on(row), json!("1.10\ta\"\\t\\\\\t\t\ttrue").to_string());
    assert_eq!(
        jq("INDEX(.k) | keys | map(IN(\"1\", \"3\"))").on(r#"[{"k":1},{"k":2}]"#),
        "[true,false]"
    );
}

/// `jq --run-tests` checks the same file against jq itself.
#[test]
fn programs_give_what_jq_gives() {
    let values = |texts: &[&str]| -> Vec<Value> {
        texts.iter().map(|text| serde_json::from_str(text).unwrap()).collect()
    };
    let cases = include_str!("jq.test").split("\n\n").filter(|case| !case.starts_with('#'));
    for case in cases {
        let lines: Vec<&str> = case.lines().collect();
        let outputs = jq(lines[0]).outputs(lines[1]).unwrap_or_else(|why| panic!("{case}\n{why}"));
        let outputs: Vec<&str> = outputs.iter().map(String::as_str).collect();
        assert_eq!(values(&outputs), values(&lines[2..]), "{case}");
    }
}

#[test]
fn pattern_that_backtracks_without_end_is_a_row_error() {
    let input = json!("a".repeat(60)).to_string();
    assert_says(&jq(r#"test("^(a|a)*\\1(?=b)")"#).error(&input), "backtrack");
}

#[test]
fn result_that_is_not_json_is_a_row_error() {
    assert_says(&jq("{a: nan}").error("1"), "NaN or infinity");
    assert_says(&jq(". + 1").error("1e400"), "NaN or infinity");
    assert_says(&jq("{(.): 1}").error("1"), "key that is not text");
    assert_says(&jq("@base64d").error("\"/w==\""), "not UTF-8");
    assert_says(&jq("fromjson").error("\"[NaN]\""), "not valid JSON");
    assert_says(&jq("tonumber").error("\"Infinity\""), "not valid JSON");
    assert_says(&jq(".").error(r#""\ud800""#), "not valid Unicode");
}

#[test]
fn very_deep_json_is_refused() {
    let deepest = nested(MAX_DEPTH);
    assert_eq!(jq("tojson | fromjson").on(&deepest), deepest);
    assert_says(&jq("[.]").error(&deepest), "nested more than");
    assert_says(&jq("fromjson").error(&json!(nested(1_000_000)).to_string()), "nested more than");
    assert_says(&jq("reduce range(100000) as $n (0; [.])").error("1"), "nested more than");
}

#[test]
fn runaway_program_is_one_row_error() {
    assert_says(&jq("try (def f: 1 + f; f) catch 0").error("1"), "recurses too deeply");
    assert_says(&jq("last(range(1e18))").error("1"), "does not finish");
    assert_says(&jq("repeat(.)").error("{}"), "256 MiB");
}

#[test]
fn program_cannot_reach_or_end_the_process() {
    assert_says(&jq("halt").error("1"), "called halt");
    assert_says(&jq("halt_error(3)").error("1"), "called halt");
    for program in ["env", "$ENV.HOME", "input", "[inputs]"] {
        assert_says(&fault("jq", json!({"program": program})), "is not defined;");
    }
    for program in ["include \"a\"; .", "import \"a\" as $a; $a"] {
        assert_says(&fault("jq", json!({"program": program})), "cannot import");
    }
}

#[test]
fn faulty_program_is_refused_with_its_place() {
    let fault = |program: &str| fault("jq", json!({"program": program}));
    assert_says(&fault(".a |\n  selct(.b)"), "program: selct at line 2, column 3 of the program");
    assert_says(&fault("{a: 1"), "expected closing brace at the end");
    assert_says(&fault("now(1)"), "now at line 1");
}

#[test]
fn errors_quote_no_value_from_the_record() {
    let input = r#"{"pw":"hunter2","pin":1234}"#;
    assert_eq!(jq(". + 1").error(input), "cannot calculate an object + 1");
    assert_eq!(jq(".pin.code").error(input), "cannot index a number with \"code\"");
    assert_eq!(jq(".pw[]").error(input), "cannot use text as iterable (array or object)");
    for program in [".pw | tonumber", ".pw | fromdate", ".pw | strptime(\"%F\")", ".pw | mktime"] {
        let error = jq(program).error(input);
        assert!(!error.contains("hunter2"), "{error}");
    }
    assert_eq!(jq("error(\"no total\")").error(input), "no total");
}

#[test]
fn program_that_reads_the_clock_is_not_repeatable() {
    let is_repeatable = |program: &str| config("jq", &json!({"program": program})).is_repeatable();
    assert!(is_repeatable("{now: .now, meta: $meta}"));
    assert!(!is_repeatable(".at = \"\\(now | todate)\""));
}

#[test]
fn fields_that_a_program_does_not_name_pass_through_as_if_it_had_read_them() {
    let inputs = [
        r#"{"x":1.10,"y":"a b","a":1,"z":-0,"b":{"c":2},"w":null}"#,
        r#"{ "x": [1, {"k": "a b"}], "\u0061": 2, "y": "\u00e9", "z" : 1 }"#,
        r#"{"x":1, "y":2}"#,
        "{}",
        "[1]",
    ];
    for program in [
        "del(.a)",
        "del(.a) | .a = 5 | .new = .b",
        ".a |= empty | .b.c += 1",
        "select(has(\"a\")) | ., {a}",
        "if .a then del(.b.c) else .x = 0 end",
        ".a = 1, {(0): []}",
    ] {
        // A definition keeps the fields that a program names from being known.
        let whole = jq(&format!("def f: .; {program}"));
        for input in inputs {
            assert_eq!(jq(program).outputs(input), whole.outputs(input), "{program} on {input}");
        }
    }
}

#[test]
fn operation_that_makes_a_vast_value_of_a_small_record_is_a_row_error() {
    for program in [
        r#""x" * .n"#,
        r#"try (.n * "x") catch 0"#,
        ".s *= .n",
        r#". as {("x" * .n): $a} | $a"#,
        r#""x" * 20000000 | explode"#,
        r#""x" * 20000000 | indices("x")"#,
        r#""x" * 6000000 | split("x")"#,
        r#"("x" * 6000000) / "x""#,
        r#""x" * 100000 | [match("x" + "()" * 20; "g")]"#,
    ] {
        assert_says(&jq(program).error(r#"{"n":5000000000,"s":"x"}"#), "more than 256 MiB");
    }
    assert_says(&jq("reduce range(64) as $n (2; . * .)").error("1"), "300,000 digits");
    assert_eq!(
        jq(".s *= (2, 3) | .n /= 2").on(r#"{"n":4,"s":"x"}"#),
        "{\"n\":2,\"s\":\"xx\"}\n{\"n\":2,\"s\":\"xxx\"}"
    );
}

#[test]
fn record_too_large_to_parse_is_a_row_error_unless_the_program_leaves_its_bulk_alone() {
    let input = format!(r#"{{"id":1,"v":[{}{{}}]}}"#, "{},".repeat(1_100_000));
    assert_says(&jq(".v | length").error(&input), "more than 256 MiB");
    assert_eq!(jq("{id}").on(&input), r#"{"id":1}"#);
}

#[test]
fn constant_keys_act_as_computed_ones_however_many_there_are() {
    let many: Vec<_> = (0..40).map(|n| format!("K(k{n}): .K(a).K(k{n})")).collect();
    let key = regex::Regex::new(r"(\.?)K\((\w+)\)").unwrap();
    for program in [
        "{K(x): (1, 2), K(a): .K(a).K(b), K(x): (3, 4)}",
        "[path(.K(a).K(b))], del(.K(a).K(b)), (.K(a).K(k1) |= 5), (.K(n).K(m) += 1)",
        "try .K(a).K(b).K(c) catch .",
        &format!("{{{}}}", many.join(", ")),
    ] {
        let computed = key.replace_all(program, |own: &regex::Captures<'_>| match &own[1] {
            "" => format!("(\"\" + \"{}\")", &own[2]),
            _ => format!(".[\"\" + \"{}\"]", &own[2]),
        });
        for input in [r#"{"a":{"b":1,"k1":2,"k39":3}}"#, "null", "[1]"] {
            let constant = jq(&key.replace_all(program, "$1$2")).outputs(input);
            assert_eq!(constant, jq(&computed).outputs(input), "{program} on {input}");
        }
    }
}
