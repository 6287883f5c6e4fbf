//! Tables that were written with no quoting, or with backslash escapes.

use serde_json::{Value, json};

use super::{Input, Pass};

fn tsv(csv: Value, text: &str) -> Pass {
    Input::new("in.tsv", json!({"csv": csv})).write(text).read(None)
}

/// Each row's cells in the columns `a` and `b`.
fn cells(pass: &Pass) -> Value {
    assert_eq!(pass.problem(), "");
    let row = |text: &String| serde_json::from_str::<Value>(text).unwrap();
    pass.texts().iter().map(row).map(|row| json!([row["a"], row["b"]])).collect()
}

#[test]
fn stray_quotes_never_join_rows_unseen() {
    for rows in [
        [["1", "\"Rolling in"], ["2", "x"], ["3", "size 12\""]],
        [["\"Rolling in", "1"], ["x", "2"], ["size 12\"", "3"]],
        [["\"Rolling in", "1"], ["2", "x"], ["3", "size 12\""]],
        [["1", "\"Rolling in"], ["2", "12\" single"], ["3", "x"]],
        [["1", "\"Rolling in"], ["2", "x"], ["3", "y"]],
    ] {
        for (delimiter, end) in [("\t", "\n"), ("\t", "\r\n"), ("\t", "\n\n"), ("|", "\r")] {
            let lines = rows.map(|row| row.join(delimiter) + end).concat();
            let text = format!("a{delimiter}b{end}{lines}");
            let read = |settings| Input::new("in.csv", settings).write(&text).read(None);
            let problem = read(json!({})).problem();
            assert!(problem.contains("joins") && problem.contains("csv.quote: none"), "{problem}");
            assert_eq!(cells(&read(json!({"csv": {"quote": "none"}}))), json!(rows));
        }
    }
}

#[test]
fn cells_of_several_lines_are_read_as_spreadsheets_save_them() {
    let text = "a\tb\r\n1\t\"one\ntwo\"\r\n\"x\n\n\"\"y\"\"\"\t\"p\nq\tr\ns\nt\"\r\n";
    let expected = json!([["1", "one\ntwo"], ["x\n\n\"y\"", "p\nq\tr\ns\nt"]]);
    assert_eq!(cells(&tsv(json!({}), text)), expected);
    let address = "a,b\n1,\"1 Main St\nSalem, OR\"\n";
    let pass = Input::new("in.csv", json!({})).write(address).read(None);
    assert_eq!(cells(&pass), json!([["1", "1 Main St\nSalem, OR"]]));
}

#[test]
fn quote_that_is_named_is_trusted() {
    let pass = tsv(json!({"quote": "\""}), "a\tb\n1\t\"x\n2\ty\"\n");
    assert_eq!(cells(&pass), json!([["1", "x\n2\ty"]]));
}

#[test]
fn backslash_escapes_give_what_the_database_held() {
    let expected = json!([[null, "\\N"], ["\"é\tb\r\nc", "C:\\"], ["", null]]);
    let postgres = "a\tb\n\\N\t\\\\N\n\"é\\tb\\r\\nc\tC:\\\\\n\t\\N\n";
    let mysql = "a\tb\n\\N\t\\\\N\n\"é\\\tb\r\\\nc\tC:\\\\\n\t\\N\n";
    for text in [postgres, mysql, &postgres.replace('\n', "\r\n")] {
        assert_eq!(cells(&tsv(json!({"backslash_escapes": true}), text)), expected, "{text:?}");
    }
    let enclosed = "a,b\n\\N,\"\\\\N\"\n\"\\\"é\tb\r\nc\",\"C:\\\\\"\r\n\"\",\\N\n";
    let settings = json!({"backslash_escapes": true, "quote": "\"", "delimiter": ","});
    assert_eq!(cells(&tsv(settings, enclosed)), expected);
}

#[test]
fn backslash_is_text_by_default_and_an_unknown_escape_fails_its_row() {
    let text = "a\tb\n\\N\tC:\\Users\n1\t2\n";
    assert_eq!(cells(&tsv(json!({}), text)), json!([["\\N", "C:\\Users"], ["1", "2"]]));
    let pass = tsv(json!({"backslash_escapes": true}), text);
    assert!(pass.problem().contains("in.tsv:2: a backslash"), "{}", pass.problem());
    assert_eq!(pass.texts()[1], r#"{"a":"1","b":"2"}"#);
    let old_mac = tsv(json!({"backslash_escapes": true}), "a\tb\r1\t2\r");
    assert!(old_mac.problem().contains("lone CR"), "{}", old_mac.problem());
}
