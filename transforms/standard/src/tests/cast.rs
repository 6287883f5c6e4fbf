use serde_json::{Value, json};

use super::{assert_says, check, fault, step};

/// The cast value without its quotes, or the error.
#[track_caller]
fn cast(kind: &str, keys: &Value, value: impl Into<Value>) -> Result<String, String> {
    let mut settings = keys.clone();
    settings["fields"] = json!({"a": kind});
    let output = step("cast", settings).outputs(&json!({"a": value.into()}).to_string())?.remove(0);
    Ok(output[r#"{"a":"#.len()..output.len() - 1].trim_matches('"').to_owned())
}

/// Each spelling, separated by `|`, gives `expected`.
#[track_caller]
fn reads(kind: &str, keys: Value, spellings: &str, expected: &str) {
    for text in spellings.split('|') {
        assert_eq!(cast(kind, &keys, text).as_deref(), Ok(expected), "{text}");
    }
}

#[track_caller]
fn refuses(kind: &str, keys: Value, spellings: &str, saying: &str) {
    for text in spellings.split('|') {
        assert_says(&cast(kind, &keys, text).expect_err(text), saying);
    }
}

#[test]
fn usual_spellings_of_numbers_are_read() {
    let grouped = "1234567| +1234567 |001234567|1,234,567|1.234.567|1 234 567|1\u{a0}234\u{a0}567";
    reads("int", json!({}), grouped, "1234567");
    reads("int", json!({}), "1'234'567|12,34,567|1234567.00|1.234567E+06|$1,234,567", "1234567");
    reads("float", json!({}), "1234.50|1,234.50|1.234,50|1234,50|1 234,50 €|$ 1,234.50", "1234.50");
    reads("float", json!({}), "-0.5|-.5|−0,5|(0.5)|0.5-|-$0.5|$-0.5|($0.5)|$(0.5)", "-0.5");
    reads("float", json!({}), "0,125|0.125", "0.125");
    reads("float", json!({}), "3.141", "3.141");
    reads("float", json!({}), "7|7.", "7.0");
}

#[test]
fn digits_are_neither_rounded_nor_cut() {
    reads("int", json!({}), "12345678901234567890123", "12345678901234567890123");
    reads("float", json!({}), "0.12345678901234567890123", "0.12345678901234567890123");
    reads("float", json!({}), "1e400", "1e400");
    refuses("int", json!({}), "1.5|1e-1|9007199254740992.5|1e999999999", "not a whole number");
    let to_text = step("cast", json!({"fields": {"a": "string", "b": "int"}}));
    assert_eq!(to_text.on(r#"{"a":1.10,"b":2.000}"#), r#"{"a":"1.10","b":2}"#);
}

#[test]
fn ambiguous_number_names_the_key_that_settles_it() {
    refuses("float", json!({}), "1,234|-12,345|1.234 €|-€12.345|$1.234", "set decimal_separator");
    refuses("int", json!({}), "1,234|1.234|1.000", "set decimal_separator");
    let (point, comma) =
        (|| json!({"decimal_separator": "."}), || json!({"decimal_separator": ","}));
    reads("int", point(), "1,234", "1234");
    reads("float", point(), "$1.234", "1.234");
    reads("float", comma(), "1.234 €", "1234.0");
    reads("float", json!({}), "0.125 €", "0.125");
    reads("float", comma(), "1,234", "1.234");
    reads("float", comma(), "1.234", "1234.0");
    refuses("float", point(), "1,5", "decimal_separator");
    refuses("float", comma(), "1.5", "decimal_separator");
    assert_eq!(cast("float", &comma(), 1.234).unwrap(), "1.234");
}

#[test]
fn text_that_is_no_number_is_refused_and_not_quoted() {
    let junk = "hunter2|NaN|inf|-|.|--1|1-2|0x10|1,2,3|1.2.3|12 34|1,234 567.8|1e|e5|$|1 2e3|true";
    for text in junk.split('|') {
        assert_eq!(cast("float", &json!({}), text).unwrap_err(), "\"a\" is not a number", "{text}");
    }
    refuses("float", json!({}), "12%", "percentage");
}

#[test]
fn usual_spellings_of_booleans_are_read() {
    reads("bool", json!({}), "true|TRUE| Yes|y|T|on|1", "true");
    reads("bool", json!({}), "false|False|NO|n|f|Off|0", "false");
    refuses("bool", json!({}), "2|maybe", "not a boolean");
    assert_eq!(cast("bool", &json!({}), 1).unwrap(), "true");
    assert_eq!(cast("int", &json!({}), true).unwrap(), "1");
}

#[test]
fn blank_cell_is_null_unless_it_stays_text() {
    for kind in ["int", "float", "bool", "timestamp"] {
        reads(kind, json!({}), "|  ", "null");
        assert_eq!(cast(kind, &json!({}), Value::Null).unwrap(), "null");
    }
    reads("string", json!({}), " ", " ");
}

#[test]
fn on_error_nulls_or_skips() {
    reads("int", json!({"on_error": null}), "n/a", "null");
    reads("int", json!({"on_error": "null"}), "n/a", "null");
    reads("int", json!({"on_error": "skip"}), "n/a", "n/a");
}

#[test]
fn usual_spellings_of_dates_are_read() {
    let dates = "2024-01-31|2024/1/31|20240131|31/01/2024|1/31/2024|31.01.2024|31-Jan-2024|\
        31 January 2024|Jan 31, 2024|Wednesday, January 31st, 2024|2024.01.31|1706659200";
    reads("timestamp", json!({}), dates, "2024-01-31T00:00:00Z");
    let times = "2024-01-31T21:30:00Z|2024-01-31 21:30|2024-01-31t21:30:00+00:00|20240131T213000Z|\
        1/31/2024 9:30 PM|Jan 31, 2024 at 9:30\u{202f}p.m.|Wed, 31 Jan 2024 21:30:00 GMT|\
        2024-01-31 21:30:00 UTC|1706736600000|1706736600000000|1706736600000000000";
    reads("timestamp", json!({}), times, "2024-01-31T21:30:00Z");
    reads("timestamp", json!({}), "02/02/2024 12:00 am", "2024-02-02T00:00:00Z");
}

#[test]
fn offset_and_fraction_survive() {
    let spellings = "2024-01-31T21:30:00.12-03:30|31/01/2024 21:30:00,120 -0330";
    reads("timestamp", json!({}), spellings, "2024-01-31T21:30:00.120-03:30");
    reads("timestamp", json!({}), "1706736600.000000001", "2024-01-31T21:30:00.000000001Z");
}

#[test]
fn ambiguous_date_names_the_key_that_settles_it() {
    refuses(
        "timestamp",
        json!({}),
        "01/02/2024|1.2.2024 10:00|31/01/24|31-Jan-24",
        "set date_order",
    );
    reads(
        "timestamp",
        json!({"date_order": "dmy"}),
        "01/02/2024|1.2.24|1-Feb-24|2024-02-01",
        "2024-02-01T00:00:00Z",
    );
    reads("timestamp", json!({"date_order": "mdy"}), "01/02/2024|2-Jan-24", "2024-01-02T00:00:00Z");
    refuses("timestamp", json!({"date_order": "mdy"}), "31/01/2024", "date_order");
    let serial = json!({"epoch_unit": "spreadsheet_days"});
    reads("timestamp", serial, "45322.3958333333", "2024-01-31T09:30:00Z");
    refuses("timestamp", json!({}), "45322|0|170673660000", "set epoch_unit");
    reads("timestamp", json!({"epoch_unit": "milliseconds"}), "-1500", "1969-12-31T23:59:58.500Z");
}

#[test]
fn impossible_time_is_never_mended() {
    let impossible = "2023-02-29|13/13/2024|2024-01-31 24:00|2016-12-31T23:59:60Z|20161231T235960Z|1/31/2024 13:00 PM|\
        2024-01-31T00:00:00.1234567891Z|2024-01-31 10:00 EST|2024-01-31T10:00[Asia/Tokyo]|soon";
    refuses("timestamp", json!({}), impossible, "not a date");
}

#[test]
fn time_without_an_offset_is_read_in_the_timezone() {
    let berlin = || json!({"timezone": "Europe/Berlin"});
    reads("timestamp", berlin(), "2024-07-01 12:00", "2024-07-01T12:00:00+02:00");
    reads("timestamp", berlin(), "2024-07-01 12:00Z", "2024-07-01T12:00:00Z");
    refuses("timestamp", berlin(), "2024-03-31 02:30|2024-10-27 02:30", "clock change");
    let settings = json!({"fields": {"a": "timestamp"}, "timezone": "Mars/Olympus"});
    assert_says(&fault("cast", settings), "not a known time zone");
}

#[test]
fn key_with_no_effect_is_warned_of() {
    let warnings = check("cast", json!({"fields": {"a": "int"}, "date_order": "dmy"})).warnings;
    assert_eq!(warnings[0].key, "date_order");
}
