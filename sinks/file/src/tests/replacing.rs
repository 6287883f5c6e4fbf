//! Putting a new file in the old one's place.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use super::Output;

#[test]
fn old_file_stays_until_the_run_ends_well() {
    let output = Output::new("o.jsonl", json!({})).holding("0\n");
    let mut writer = output.open().unwrap();
    writer.write(&["1"]);
    assert_eq!(output.text(), "0\n");
    writer.0.abandon(&mut writer.1);
    assert_eq!(output.files(), ["o.jsonl: 0\n"]);
    output.run(&["2"]);
    assert_eq!(output.files(), ["o.jsonl: 2\n"]);
}

#[test]
fn link_and_permissions_outlast_the_file() {
    let output = Output::new("o.jsonl", json!({}));
    fs::write(output.at("real"), "0\n").unwrap();
    fs::set_permissions(output.at("real"), Permissions::from_mode(0o640)).unwrap();
    symlink("real", output.path()).unwrap();
    output.run(&["1"]);
    assert_eq!(output.files(), ["o.jsonl: 1\n", "real: 1\n"]);
    assert_eq!(output.path().metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn shorter_run_leaves_no_stale_parts() {
    let output = Output::new("o.json", json!({"max_records_per_file": 2}));
    fs::write(output.at("o-2024.json"), "other").unwrap();
    output.run(&["1", "2", "3", "4", "5"]);
    output.run(&["6", "7", "8"]);
    assert_eq!(
        output.files(),
        ["o-00001.json: [\n6,\n7\n]\n", "o-00002.json: [\n8\n]\n", "o-2024.json: other"]
    );
}

#[test]
fn another_writer_s_rows_are_never_replaced() {
    let output = Output::new("o.jsonl", json!({}));
    let writer = output.open().unwrap();
    output.assert_refused("another sink or run is replacing it");
    fs::write(output.path(), "0\n").unwrap();
    assert!(writer.finish().unwrap_err().to_string().contains("something else wrote to it"));
    assert_eq!(output.files(), ["o.jsonl: 0\n"]);
}

#[test]
fn error_refuses_an_existing_file_or_part() {
    for settings in
        [json!({"if_exists": "error"}), json!({"if_exists": "error", "max_records_per_file": 1})]
    {
        let output = Output::new("o.jsonl", settings);
        output.run(&["1"]);
        output.assert_refused("it exists");
    }
}

#[test]
fn numbered_files_of_others_are_neither_deleted_nor_continued() {
    for if_exists in ["replace", "append"] {
        let settings = json!({"max_records_per_file": 1, "if_exists": if_exists});
        let output = Output::new("o.jsonl", settings);
        fs::write(output.at("o-20240131.jsonl"), "0\n").unwrap();
        output.run(&["1"]);
        assert_eq!(output.files(), ["o-00001.jsonl: 1\n", "o-20240131.jsonl: 0\n"]);
    }
}

#[test]
fn stale_parts_end_at_the_first_gap() {
    let output = Output::new("o.jsonl", json!({"max_records_per_file": 1}));
    fs::write(output.at("o-90210.jsonl"), "0\n").unwrap();
    output.run(&["1", "2", "3"]);
    output.run(&["4"]);
    assert_eq!(output.files(), ["o-00001.jsonl: 4\n", "o-90210.jsonl: 0\n"]);
}

#[test]
fn failed_run_keeps_the_rows_of_a_pipe_and_overwrites_nothing() {
    let output = Output::piped("o.json", json!({"if_exists": "replace"}));
    for rows in [&[][..], &["1"], &["2"], &[], &["3"]] {
        output.fail_after(rows);
    }
    assert_eq!(
        output.files(),
        ["failed-1-o.json: [\n2\n]\n", "failed-2-o.json: [\n3\n]\n", "o.json: [\n1\n]\n"]
    );
}

#[test]
fn failed_run_keeps_every_part_from_a_pipe() {
    let output =
        Output::piped("o.jsonl", json!({"max_records_per_file": 1, "if_exists": "replace"}));
    output.run(&["0"]);
    output.fail_after(&["1", "2"]);
    assert_eq!(
        output.files(),
        ["failed-1-o-00001.jsonl: 1\n", "failed-1-o-00002.jsonl: 2\n", "o-00001.jsonl: 0\n"]
    );
}

#[test]
fn rows_of_a_pipe_are_kept_when_another_writer_took_the_place() {
    let output = Output::piped("o.jsonl", json!({"if_exists": "replace"}));
    let mut writer = output.open().unwrap();
    writer.write(&["1"]);
    fs::write(output.path(), "0\n").unwrap();
    writer.finish().unwrap_err();
    assert_eq!(output.files(), ["failed-1-o.jsonl: 1\n", "o.jsonl: 0\n"]);
}

#[test]
fn rows_of_a_source_that_says_nothing_are_never_replaced_unasked() {
    let (lines, array) = (Output::piped("o.jsonl", json!({})), Output::piped("o.json", json!({})));
    lines.fail_after(&["1"]);
    lines.run(&["2"]);
    assert_eq!(lines.files(), ["o.jsonl: 1\n2\n"]);
    array.run(&["1"]);
    array.assert_refused("set if_exists: replace");
    assert_eq!(array.files(), ["o.json: [\n1\n]\n"]);
}
