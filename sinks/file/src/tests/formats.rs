//! What each format writes, and what it refuses.

use faucet_core::Record;
use faucet_core::policy::Limits;
use faucet_core::record::{Decoding, Metadata, Position, ValueFormat};
use proptest::prelude::*;
use serde_json::json;

use super::Output;

fn write_bodies(name: &str, bodies: &[&'static [u8]]) -> (String, Vec<usize>) {
    let decoding = Decoding::new(ValueFormat::Auto, &Limits::default());
    let record = |body: &&'static [u8]| {
        Record::from_body((*body).into(), decoding, Metadata::None, Position::row(1))
    };
    let output = Output::draining(name, json!({}));
    let failed =
        output.open().unwrap().write_records(&bodies.iter().map(record).collect::<Vec<_>>());
    (output.text(), failed)
}

#[test]
fn any_body_is_one_line_of_json() {
    let (text, _) = write_bodies("out.jsonl", &[b"{\n\"a\": 1.10}\n", b"a\nb", b"\xff\0", b""]);
    assert_eq!(text, "{\"a\":1.10}\n\"a\\nb\"\n\"/wA=\"\n\"\"\n");
}

#[test]
fn lines_refuse_what_would_not_come_back_as_one() {
    let bodies: [&[u8]; 5] = [b"plain", b"a\nb", b"\xff", br#"{"data":"x"}"#, br#"{"a":1}"#];
    assert_eq!(write_bodies("out.txt", &bodies), ("plain\nx\n{\"a\":1}\n".into(), vec![1, 2]));
}

#[test]
fn body_that_cannot_be_read_makes_no_csv_row_or_column() {
    let bodies: [&[u8]; 4] = [br#"{"data":NaN}"#, br#"{"id":1,"data":2}"#, b"<a/>", b"\xff"];
    assert_eq!(write_bodies("out.csv", &bodies), ("id,data\n1,2\n".into(), vec![0, 2, 3]));
}

#[test]
fn csv_has_the_first_good_record_s_columns() {
    let output = Output::new("out.csv", json!({}));
    let rows = [
        "7",
        r#"{"x":1,"x":2}"#,
        r#"{"a":1.10,"b":{"c":"d"}}"#,
        r#"{"b":true,"a":null}"#,
        r#"{"c":1}"#,
        "{}",
    ];
    assert_eq!(output.run(&rows), [0, 1, 4]);
    assert_eq!(output.text(), "a,b\n1.10,\"{\"\"c\"\":\"\"d\"\"}\"\n,true\n\"\",\n");
}

#[test]
fn formulas_are_escaped_and_numbers_are_not() {
    let written = |cell: &str, escape: bool| {
        let output = Output::new(
            "out.csv",
            json!({"csv": {"escape_formulas": escape, "has_headers": false}}),
        );
        output.run(&[&json!({"a": cell}).to_string()]);
        output.text().trim_end().trim_matches('"').to_owned()
    };
    for formula in ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "-1e", "-inf"] {
        assert_eq!(written(formula, true), format!("'{formula}"));
        assert_eq!(written(formula, false), formula);
    }
    for harmless in ["-5", "+1.5", "-1,5", "-1.5E-7", "-", "a=b"] {
        assert_eq!(written(harmless, true), harmless);
    }
}

#[test]
fn json_array_and_compressed_files_are_valid_with_no_rows() {
    let output = Output::new("out.json.gz", json!({}));
    output.run(&[]);
    assert_eq!(output.text(), "[]\n");
    output.run(&["1", "{}"]);
    assert_eq!(output.text(), "[\n1,\n{}\n]\n");
    for output in
        [Output::new("out.jsonl.zst", json!({})), Output::draining("out.csv.gz", json!({}))]
    {
        output.run(&[]);
        assert_eq!(output.text(), "");
    }
}

#[test]
fn character_that_the_encoding_lacks_fails_its_row() {
    let rows = [r#"{"日":"é"}"#, r#"{"a":"é"}"#];
    let output = Output::new("out.csv", json!({"encoding": "windows-1252"}));
    assert_eq!(output.run(&rows), [0]);
    assert_eq!(std::fs::read(output.path()).unwrap(), b"a\n\xe9\n");
    let output = Output::new("out.csv", json!({"encoding": "utf-16le"}));
    output.run(&rows[..1]);
    assert_eq!(output.text(), "日\né\n");
}

#[test]
fn settings_that_could_lose_or_garble_rows_are_refused() {
    for (name, settings, cause) in [
        ("out.jsonl", json!({"if_exists": "replace"}), "if_exists: replace would lose"),
        ("out.json", json!({}), "format: this run appends"),
        ("out.csv", json!({"encoding": "utf-16le"}), "encoding: this run appends"),
        ("out.csv", json!({"csv": {"has_headers": false}}), "set csv.columns"),
        ("out.messages", json!({}), "format: messages is for"),
        ("out.jsonl", json!({"csv": {"delimiter": ";"}}), "csv: these settings"),
        ("out-{part}.jsonl", json!({}), "needs max_records_per_file"),
    ] {
        Output::draining(name, settings).assert_refused(cause);
    }
}

proptest! {
    #![proptest_config(faucet_testkit::seeded(60))]

    #[test]
    fn the_csv_crate_reads_every_cell_back(
        table in prop::collection::vec(prop::array::uniform2("[aé,;\"' =\r\n]{0,5}"), 1..20),
    ) {
        let output = Output::new("out.csv", json!({"csv": {"escape_formulas": false}}));
        let rows: Vec<_> = table.iter().map(|[a, b]| json!({"a": a, "b": b}).to_string()).collect();
        output.run(&rows.iter().map(String::as_str).collect::<Vec<_>>());
        let read = csv::Reader::from_path(output.path()).unwrap().into_deserialize();
        prop_assert_eq!(read.collect::<Result<Vec<[String; 2]>, _>>().unwrap(), table);
    }
}
