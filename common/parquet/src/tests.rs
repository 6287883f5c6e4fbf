//! Rows through columns, row groups and a file, and back.

use std::io::BufRead;

use bytes::Bytes;
use faucet_common_files::Compression;
use faucet_core::json::Json;

use crate::{Columns, JsonLines};

/// Packs each group by itself. Gives the file's rows, and why the others failed.
fn through(columns: &mut Columns, groups: &[&[&str]]) -> (Vec<String>, Vec<String>) {
    let (mut packed, mut failed) = (Vec::new(), Vec::new());
    for group in groups {
        let mut cells = Vec::new();
        let split = |row: &&str| {
            columns.split(Json::parse(row.as_bytes()).unwrap(), &mut cells, None).err()
        };
        failed.extend(group.iter().filter_map(split).map(|error| error.message));
        columns.end_group();
        packed.push(columns.packer(Compression::Zstd).unwrap().pack(&cells));
    }
    let mut file = Vec::new();
    columns.packer(Compression::Zstd).unwrap().join(&mut packed.into_iter(), &mut file).unwrap();
    (JsonLines::new(Bytes::from(file)).unwrap().lines().map(Result::unwrap).collect(), failed)
}

#[test]
fn every_type_gives_its_values_back() {
    let rows = [
        r#"{"b":true,"i":-9223372036854775808,"d":1.5,"n":123456789012345678901234567890,"t":"é\n\u0000","j":{"a":[1.10]},"at":"9999-12-31T23:59:59.999999Z"}"#,
        r#"{"b":null,"i":7,"d":null,"n":0,"t":"","j":"text","at":"1969-12-31T00:00:00.5Z"}"#,
    ];
    let (read, failed) = through(&mut Columns::new(vec!["at".into()]), &[&rows]);
    assert_eq!((read, failed), (rows.map(String::from).into(), vec![]));
}

#[test]
fn earlier_row_groups_gain_a_new_column_and_widen_with_an_old_one() {
    let groups: &[&[&str]] = &[&[r#"{"a":1,"b":null}"#], &[r#"{"a":2.5}"#, r#"{"b":"x","a":""}"#]];
    let (read, _) = through(&mut Columns::default(), groups);
    assert_eq!(read, [r#"{"a":1.0,"b":null}"#, r#"{"a":2.5,"b":null}"#, r#"{"a":null,"b":"x"}"#]);
}

#[test]
fn row_that_does_not_fit_fails_alone_and_changes_no_column() {
    let later = [
        r#"{"new":1,"a":1.5,"b":"x"}"#,
        r#"{"a":1,"a":2}"#,
        r#"{"half":"\ud800"}"#,
        r#"{"b":"t","a":"3"}"#,
    ];
    let (read, failed) =
        through(&mut Columns::default(), &[&["{}", r#"{"a":1,"b":true}"#], &later]);
    assert_eq!(read, [r#"{"a":1,"b":true}"#, r#"{"a":3,"b":true}"#]);
    let causes = ["no value", "its BOOLEAN column", "twice", "surrogate"];
    assert_eq!(failed.len(), causes.len());
    failed.iter().zip(causes).for_each(|(text, cause)| assert!(text.contains(cause), "{text}"));
}

#[test]
fn stored_types_hold_for_the_next_writer() {
    let mut first = Columns::default();
    through(&mut first, &[&[r#"{"a":1,"b":0.5}"#]]);
    let stored = first.agree(None).unwrap().unwrap();
    let mut second = Columns::default();
    assert_eq!(second.agree(Some(&stored)).unwrap(), None);
    let (read, failed) = through(&mut second, &[&[r#"{"a":1.5}"#, r#"{"b":2}"#]]);
    assert_eq!(read, [r#"{"a":null,"b":2.0}"#]);
    assert!(failed[0].contains("it would be rounded"), "{failed:?}");
    assert!(second.agree(Some(b"{")).unwrap_err().to_string().contains("damaged"));
}
