//! From records to the text of cells, with no database.

use std::sync::Arc;

use faucet_core::Record;
use faucet_core::json::Json;
use faucet_core::record::{Message, Origin, Position};

use crate::column_type::ColumnType;
use crate::config::{ColumnMapping, Mapping};
use crate::fields::Fields;
use crate::layout::Layout;
use crate::{Column, Dialect, Table, cell, message};

const DIALECT: Dialect = Dialect {
    name: "Test",
    batch_size: 100,
    has_exact_numbers: false,
    ignores_case: true,
    max_name_bytes: 8,
    reserved_columns: &["xmin"],
    holds_nul: false,
    list_brackets: *b"[]",
    write_bytes: |bytes, out| out.extend_from_slice(bytes),
    exclusive: false,
};

fn cell(type_name: &str, value: &str) -> Option<String> {
    let (mut out, value) = (Vec::new(), Json::parse(value.as_bytes()).unwrap());
    cell::write(value, &ColumnType::parse(type_name), &DIALECT, &mut out).ok()?;
    Some(String::from_utf8(out).unwrap())
}

/// The columns that `records` add to a table that has the user's `existing` text columns.
fn added(existing: &[&str], records: &[&str]) -> Vec<String> {
    let record = |text: &&str| Record::from_json((*text).to_owned(), Position::row(1));
    let mapping = Mapping {
        columns: ColumnMapping::AutoMap,
        key: Vec::new(),
        key_names: Default::default(),
        source: Default::default(),
        version: None,
        delete_when: None,
        keeps_versions: false,
        dead_letters: false,
        unknown_fields: None,
        timestamps: Vec::new(),
    };
    let fields = Fields::split(&records.iter().map(record).collect::<Vec<_>>(), &mapping);
    let column = |name: &&str| Column::new((*name).to_owned(), "text".to_owned(), false, None);
    let table = Table { columns: existing.iter().map(column).collect(), ..Table::default() };
    let new = Layout::new(&fields, &table).extend(&fields, &table, &DIALECT);
    new.iter().map(|column| format!("{} {}", column.name, column.type_name)).collect()
}

#[test]
fn value_that_fits_is_written_as_its_column_reads_it() {
    for (type_name, value, text) in [
        ("integer", "1.50e1", "15"),
        ("BIGINT", r#""-42""#, "-42"),
        ("UBIGINT", "18446744073709551615", "18446744073709551615"),
        ("numeric(5,2)", "123.450", "123.45"),
        ("numeric(2,-2)", "1200", "1200"),
        ("numeric(2,2)", "0", "0"),
        ("real", "0.1", "0.1"),
        ("boolean", r#""TRUE""#, "t"),
        ("character varying(2)", r#""é\n""#, "é\n"),
        ("text", r#"{"a":1.10}"#, r#"{"a":1.10}"#),
        ("json", r#"{"a":"\\u0000","a":2}"#, r#"{"a":"\\u0000","a":2}"#),
        ("DOUBLE", "21.399999999999999", "21.399999999999999"),
        ("real", "21.399999618530273", "21.399999618530273"),
        ("real", "21.399999999999999", "21.399999999999999"),
        ("TIMESTAMP", r#""9999-12-31T23:59:59.9999999""#, "9999-12-31T23:59:59.999999"),
        ("TIMESTAMP_NS", r#""2025-03-01T10:00:00.1234567""#, "2025-03-01T10:00:00.1234567"),
        ("TIME", r#""10:00:00.123456789""#, "10:00:00.123456"),
        ("date", r#""2025-03-01T00:00:00Z""#, "2025-03-01"),
        ("TIMESTAMP", r#""2025-03-01 01:00:00.5+02:00""#, "2025-02-28T23:00:00.5"),
        ("timestamp(3) with time zone", r#""2025-03-01""#, "2025-03-01T00:00:00Z"),
        ("interval", r#""-P1Y2DT1.5S""#, "-12 months -2 days -1500000 microseconds"),
        ("VARCHAR[]", r#"["a\"",null,1]"#, r#"["a\"",NULL,"1"]"#),
        (r#"STRUCT("a,b" DECIMAL(3,1)[], c DATE)"#, r#"{"a,b":[1]}"#, r#"{"a,b":["1"],"c":NULL}"#),
    ] {
        assert_eq!(cell(type_name, value).as_deref(), Some(text), "{value} as {type_name}");
    }
}

#[test]
fn value_that_would_change_is_refused() {
    for (type_name, values) in [
        ("INTEGER", &["1.5", "2147483648", "true", r#""""#, r#""007""#, "1e99999"][..]),
        ("BIGINT", &["9223372036854775808", "0.5"]),
        ("UTINYINT", &["-1"]),
        ("DECIMAL(5,2)", &["1.234", "1000", "1e-400"]),
        ("numeric(2,-2)", &["1250"]),
        ("DOUBLE", &["9007199254740993", "0.12345678901234567890", "1e999", "1e-999"]),
        ("DOUBLE", &["1500000000000001000"]),
        ("real", &["16777217", "1e39", "123456000000"]),
        ("boolean", &["2", r#""maybe""#]),
        ("character varying(2)", &[r#""ab ""#]),
        ("text", &[r#""\u0000""#, r#""\ud800""#]),
        ("json", &[r#"[{"a":"\ud800"}]"#, r#"{"a":"\u0000"}"#]),
        ("jsonb", &[r#"[{"a":1,"\u0061":2}]"#, r#"{"\u0000":1}"#]),
        ("date", &[r#""2025-03-01T10:00:00""#, r#""01/03/2025""#, "20250301"]),
        ("date", &[r#""2025-02-28T19:00:00-05:00""#, r#""2025-03-01T00:00:00+02:00""#]),
        ("TIME", &[r#""10:00:00+02""#, r#""2025-03-01T10:00""#, r#""23:59:60""#]),
        ("TIMESTAMP", &[r#""2016-12-31T23:59:60Z""#]),
        ("TIMESTAMP_S", &[r#""2025-03-01T10:00:00.5""#]),
        ("interval", &[r#""1.3 years""#]),
        ("INTEGER[]", &["[1.5]", "1"]),
        ("STRUCT(a INTEGER)", &[r#"{"a":1,"b":2}"#, r#"{"a":1,"a":2}"#]),
        ("VARCHAR[][]", &[r#"[["']"]]"#, r#"[["\"]\""]]"#]),
        ("money", &["1.005"]),
    ] {
        for value in values {
            assert_eq!(cell(type_name, value), None, "{value} as {type_name}");
        }
    }
}

#[test]
fn new_column_holds_every_value_seen() {
    for (values, type_name) in [
        (&["1", "null"][..], "BIGINT"),
        (&["1", "2.5"], "DOUBLE PRECISION"),
        (&["1", "9223372036854775808"], "HUGEINT"),
        (&["9007199254740993", "0.5"], "DECIMAL(38,11)"),
        (&["1500000000000001000", "0.5"], "DECIMAL(38,10)"),
        (&["1e999"], "TEXT"),
        (&["true", "false"], "BOOLEAN"),
        (&["1", r#""a""#], "TEXT"),
        (&["1", "[]"], "JSON"),
    ] {
        let records: Vec<String> = values.iter().map(|it| format!(r#"{{"a":{it}}}"#)).collect();
        let records: Vec<&str> = records.iter().map(String::as_str).collect();
        assert_eq!(added(&[], &records), [format!("a {type_name}")]);
        for value in values.iter().filter(|value| **value != "null") {
            assert!(cell(type_name, value).is_some(), "{value} as {type_name}");
        }
    }
}

#[test]
fn name_that_the_database_cannot_have_is_numbered() {
    let record = r#"{"id":"","ID":"","":"","xmin":"","abcdeéfg1":"","abcdeéfg2":""}"#;
    let names = ["id", "ID_1", "_1", "xmin_1", "abcde_1", "abcde_2"];
    assert_eq!(added(&[], &[record]), names.map(|name| format!("{name} TEXT")));
}

#[test]
fn users_column_takes_another_case_unless_one_row_has_both() {
    assert_eq!(added(&["id"], &[r#"{"ID":1}"#, r#"{"id":1}"#]), [""; 0]);
    assert_eq!(added(&["id"], &[r#"{"ID":1,"id":1}"#]), ["ID_1 BIGINT"]);
}

#[test]
fn row_with_too_many_fields_uses_up_no_columns() {
    let fields: Vec<String> = (0..1601).map(|at| format!(r#""f{at}":1"#)).collect();
    assert_eq!(added(&[], &[&format!("{{{}}}", fields.join(",")), r#"{"a":1}"#]), ["a BIGINT"]);
}

#[test]
fn id_is_the_producers_else_made_from_the_position() {
    let id = |origin: Origin, message: &Message| {
        let record = Record::from_json(r#"{"id":1}"#, Position::new(&Arc::new(origin), 1));
        let mut out = Vec::new();
        message::write_id(&record, message, &mut out);
        serde_json::from_slice::<String>(&out).unwrap()
    };
    let queue = || serde_json::from_str::<Origin>(r#"{"queue":"my_queue"}"#).unwrap();
    let mut message = Message { routing_key: Some("my_queue".into()), ..Message::default() };
    assert_eq!(id(queue(), &message), "BLwtIBfHzuoHEupQHR8U");
    assert_eq!(id(Origin::Stream { stream: "events".into() }, &message), "events:1");
    message.properties.message_id = Some("order-7".into());
    assert_eq!(id(queue(), &message), "order-7");
}
