//! Files as people really save them.

use faucet_core::ErrorKind;
use serde_json::{Value, json};

use super::{Input, Pass, utf16};

const CLEAN: [&str; 2] = [r#"{"id":"1","name":"Zoë"}"#, r#"{"id":"2","name":"a, \"b\"\nc"}"#];
const TABLE: &str = "id,name\n1,Zoë\n2,\"a, \"\"b\"\"\nc\"\n";

fn read(name: &str, settings: Value, text: impl AsRef<[u8]>) -> Pass {
    Input::new(name, settings).write(text).read(None)
}

fn csv(text: impl AsRef<[u8]>) -> Pass {
    read("in.csv", json!({}), text)
}

/// The table with another delimiter and line break.
fn table(delimiter: &str, end: &str) -> String {
    let rows = [["id", "name"], ["1", "Zoë"], ["2", "\"a, \"\"b\"\"\nc\""]];
    rows.map(|row| row.join(delimiter) + end).concat()
}

#[test]
fn exports_give_the_clean_records() {
    let marked = format!("\u{feff}{TABLE}");
    let exports = [
        TABLE.trim_end().into(),
        table(",", "\r\n").into_bytes(),
        table(",", "\r").into(),
        table(";", "\n").into(),
        table("\t", "\n").into(),
        table("|", "\n").into(),
        table(", ", "\n").into(),
        table(",", ",\n").into(),
        table(",", "\n,\n\n  \n").into(),
        format!("\n,\n{TABLE}").into(),
        format!("sep=:\r\n{}", table(":", "\r\n")).into(),
        TABLE.replacen("id,name", "id ,name ", 1).into(),
        TABLE.replacen("id,name", "\u{feff}\"id\",\"name\"", 1).into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
    ];
    for export in exports {
        let pass = read("EXPORT.CSV", json!({}), &export);
        assert_eq!(pass.texts(), CLEAN, "{}: {}", export.escape_ascii(), pass.problem());
    }
}

#[test]
fn message_names_the_setting_that_cures_the_file() {
    let latin = TABLE.chars().map(|letter| letter as u8).collect::<Vec<_>>();
    let skip = |rows: u64| json!({"csv": {"skip_rows": rows}});
    let cases = [
        ("in.csv", format!("Sales\nMarch\n\n{TABLE}").into_bytes(), "csv.skip_rows: 3", skip(3)),
        ("in.csv", format!("Sales,\n,\n{TABLE}").into(), "csv.skip_rows: 2", skip(2)),
        ("in.csv", format!("Sales\n{}", table(";", "\n")).into(), "csv.skip_rows: 1", skip(1)),
        ("in.csv", latin, "set encoding", json!({"encoding": "latin-1"})),
        (
            "in.csv",
            utf16(TABLE, u16::to_le_bytes),
            "encoding: utf-16le",
            json!({"encoding": "utf-16le"}),
        ),
        (
            "in.tsv",
            table(";", "\n").into(),
            "csv.delimiter: \";\"",
            json!({"csv": {"delimiter": ";"}}),
        ),
        ("in.dat", TABLE.into(), "set format", json!({"format": "csv"})),
    ];
    for (name, text, advice, cure) in cases {
        let problem = read(name, json!({}), &text).problem();
        assert!(problem.contains(advice), "{advice:?} is not in {problem:?}");
        assert_eq!(read(name, cure, &text).texts(), CLEAN, "{advice}");
    }
}

#[test]
fn title_is_told_from_a_table_with_decimal_commas() {
    for (title, lines) in [("Sales, Jan 2024\n", 1), ("Sales,Jan\nNorth\n\n", 3), ("Sales\n", 1)] {
        let text = format!("{title}id;price\n1;2,5\n2;3,5");
        let (pass, advice) = (csv(&text), format!("csv.skip_rows: {lines},"));
        assert!(pass.rows.is_empty() && pass.problem().contains(&advice), "{}", pass.problem());
        assert_eq!(
            read("in.csv", json!({"csv": {"skip_rows": lines}}), &text).texts(),
            [r#"{"id":"1","price":"2,5"}"#, r#"{"id":"2","price":"3,5"}"#]
        );
    }
    assert_eq!(csv("a,b\nx;y,z\n").texts(), [r#"{"a":"x;y","b":"z"}"#]);
    let named = read("in.csv", json!({"csv": {"delimiter": ","}}), "a,b\nx;y\n");
    assert_eq!(named.texts(), ["!x;y"]);
}

#[test]
fn doubtful_header_stops_before_any_record() {
    for (text, cause) in [
        ("a,b,a\n1,2,3\n", "more than one column is named \"a\""),
        ("name;price, net\nx;1,5\n", "set csv.delimiter"),
        ("\"a,b\n1,2\n", "never closed"),
        ("PK\x03\x04", "workbook"),
    ] {
        let pass = csv(text);
        assert!(pass.rows.is_empty() && pass.problem().contains(cause), "{}", pass.problem());
    }
}

#[test]
fn bad_csv_rows_fail_alone_with_their_bytes() {
    let pass = csv(b"a,b\n1\n1,2,3\n\"1\"x,2\n\xe9,2\n5\" disk,\"\"\n\"open,2\n3,4\n");
    let good = r#"{"a":"5\" disk","b":""}"#;
    assert_eq!(
        pass.texts(),
        ["!1", "!1,2,3", r#"!\"1\"x,2"#, r"!\xe9,2", good, r#"!\"open,2\n3,4\n"#]
    );
    assert_eq!(pass.lines(), [2, 3, 4, 5, 6, 7]);
    assert!(pass.problem().contains("in.csv:2: the row has 1 cell and the first has 2"));
}

#[test]
fn cell_under_no_name_is_not_dropped() {
    assert_eq!(csv("a,b,\n1,2,\n1,2,3\n").texts(), [r#"{"a":"1","b":"2"}"#, "!1,2,3"]);
}

#[test]
fn table_without_a_header_has_numbered_columns() {
    let pass = read("in.csv", json!({"csv": {"has_headers": false, "quote": "'"}}), "007,'a,b'\n");
    assert_eq!(pass.texts(), [r#"{"column_0":"007","column_1":"a,b"}"#]);
}

#[test]
fn json_lines_keep_their_text_and_a_bad_line_fails_alone() {
    let deep = "[".repeat(100_000);
    let text = format!("\u{feff}{{\"n\": 1.10}}\r\n \r\n{{\"n\":\r\n{deep}\n\u{feff}2\r3");
    let pass = read("in.jsonl", json!({}), text);
    assert_eq!(pass.texts(), [r#"{"n": 1.10}"#, r#"!{\"n\":"#, &format!("!{deep}"), "2", "3"]);
    assert_eq!(pass.lines(), [1, 3, 4, 5, 6]);
}

#[test]
fn json_written_by_hand_is_told_what_it_has_wrong() {
    for (name, text, cause) in [
        ("in.jsonl", r#"{"a":1,}"#, "a trailing comma"),
        ("in.json", "[{\n \"a\": [1,\n ]\n}]", "a trailing comma"),
        ("in.jsonl", "// exported today", "a comment"),
        ("in.json", "{\n # the id\n \"a\": 1}", "a comment"),
        ("in.jsonl", "{'a': 1}", "a single quote"),
    ] {
        let problem = read(name, json!({}), text).problem();
        assert!(problem.contains(cause), "{cause:?} is not in {problem:?}");
    }
}

#[test]
fn json_file_is_an_array_or_values_in_a_row() {
    let json = |text: &str| read("in.json", json!({}), text);
    let pass = json("[\n {\"a\":\n 1.10},\n {\"a\": NaN},\n \"]\" ]\n");
    assert_eq!(pass.texts(), [r#"{"a":1.10}"#, r#"!{\"a\": NaN}"#, r#""]""#]);
    assert_eq!(pass.lines(), [2, 4, 5]);
    assert_eq!(json("{\n\"a\":1}\n{\"a\":2}").texts(), [r#"{"a":1}"#, r#"{"a":2}"#]);
    for (text, cause) in
        [("[1,2", "no closing ]"), ("[1,]", "comma follows"), ("[1]\n[2]", "format: jsonl")]
    {
        let pass = json(text);
        assert_eq!(pass.texts(), ["1"]);
        assert!(pass.problem().contains(cause), "{}", pass.problem());
    }
    assert!(json("// orders\n[1]").rows.is_empty());
}

#[test]
fn lines_are_text() {
    assert_eq!(read("in.txt", json!({}), b" a \r\n\n{}\n\xff\n").texts(), [" a ", "{}", r"!\xff"]);
}

#[test]
fn row_over_the_limit_leaves_a_note_and_none_of_its_bytes() {
    let mut input = Input::new("in.jsonl", json!({}));
    input.limits.max_record_bytes = 100;
    let pass = input.write(format!("1\n{}\n3\n", "7".repeat(1 << 20))).read(None);
    let rejected = pass.rows[1].as_ref().unwrap_err();
    assert_eq!(rejected.error.kind, ErrorKind::TooLarge);
    assert!(rejected.record.payload().starts_with(b"<1048576 bytes at "));
    assert!(rejected.record.view().json().is_err());
    assert_eq!(input.read(Some(pass.bookmarks[1])).texts(), ["3"]);
}

#[test]
fn unclosed_quote_never_makes_the_rest_of_a_file_one_skipped_row() {
    let mut input = Input::new("in.csv", json!({}));
    input.limits.max_record_bytes = 100;
    let pass = input.write(format!("a,b\n1,2\n3,\"4\n{}", "5,6\n".repeat(99))).read(None);
    assert_eq!(pass.lines(), [2]);
    assert!(pass.problem().contains("in.csv:3: a quote or bracket on this line is never closed"));
}

#[test]
fn malformed_utf16_is_an_error_at_its_line() {
    let text = [utf16("\u{feff}1\n2\n\"", u16::to_le_bytes), vec![0, 0xd8, b'"', 0]].concat();
    let pass = read("in.jsonl", json!({}), text);
    assert_eq!(pass.texts(), ["1", "2"]);
    assert!(pass.problem().contains("in.jsonl:3: the bytes here are not UTF-16LE"));
}

#[test]
fn compressed_file_cut_or_damaged_anywhere_never_ends_cleanly() {
    for name in ["in.jsonl.gz", "in.jsonl.zst"] {
        let input = Input::new(name, json!({}));
        let whole = std::fs::read(&input.write("11\n22\n33\n").path).unwrap();
        for size in 0..whole.len() {
            std::fs::write(&input.path, &whole[..size]).unwrap();
            let pass = input.read(None);
            assert!(pass.problem().contains("cut short"), "{name} at {size}: {}", pass.problem());
            assert!(pass.texts().iter().all(|row| row.len() == 2));
        }
        let mut damaged = whole.clone();
        damaged[whole.len() - 6] ^= 1;
        std::fs::write(&input.path, damaged).unwrap();
        assert!(input.read(None).problem().contains("damaged"), "{name}");
    }
}
