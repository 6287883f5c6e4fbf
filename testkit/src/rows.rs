//! Numbered JSON rows, and the comparison of their ids.

use std::collections::BTreeSet;

use serde_json::Value;

/// `{"id":7,"text":"row 7"}` for each id.
pub fn rows(ids: impl IntoIterator<Item = u64>) -> Vec<String> {
    ids.into_iter().map(|id| format!(r#"{{"id":{id},"text":"row {id}"}}"#)).collect()
}

/// The rows as the text of a JSON Lines file.
pub fn json_lines(rows: impl IntoIterator<Item = impl ToString>) -> String {
    rows.into_iter().map(|row| row.to_string() + "\n").collect()
}

/// The `id` of a JSON object, of a DLQ envelope's `payload`, or of a change's `after`. It may be
/// text, as in CSV.
pub fn id_of(json: impl AsRef<[u8]>) -> u64 {
    let found = serde_json::from_slice::<Value>(json.as_ref()).ok().and_then(|row| {
        let id = row.get("id").or(row.pointer("/payload/id")).or(row.pointer("/after/id"))?;
        id.as_u64().or_else(|| id.as_str()?.parse().ok())
    });
    found.unwrap_or_else(|| panic!("no id in {:.300}", String::from_utf8_lossy(json.as_ref())))
}

pub fn ids_of(rows: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u64> {
    rows.into_iter().map(id_of).collect()
}

/// Asserts that `actual` is exactly `expected`, in order. A failure stays short at any length.
#[track_caller]
pub fn assert_ids(actual: &[u64], expected: impl IntoIterator<Item = u64>) {
    if let Err(difference) = check_ids(actual, expected) {
        panic!("{difference}");
    }
}

/// [`assert_ids`] with an error in place of the panic.
pub fn check_ids(actual: &[u64], expected: impl IntoIterator<Item = u64>) -> anyhow::Result<()> {
    let expected: Vec<u64> = expected.into_iter().collect();
    let at = actual.iter().zip(&expected).take_while(|(a, b)| a == b).count();
    let from_there = |ids: &[u64]| ids[at..].iter().take(8).copied().collect::<Vec<_>>();
    anyhow::ensure!(
        actual == expected,
        "at index {at} the ids are {:?}, not {:?}; {}",
        from_there(actual),
        from_there(&expected),
        difference(actual, &expected),
    );
    Ok(())
}

/// Asserts that `actual` has every expected id and no other, in any order and however often.
#[track_caller]
pub fn assert_ids_at_least_once(actual: &[u64], expected: impl IntoIterator<Item = u64>) {
    let expected: Vec<u64> = expected.into_iter().collect();
    assert!(set(actual) == set(&expected), "{}", difference(actual, &expected));
}

fn set(ids: &[u64]) -> BTreeSet<u64> {
    ids.iter().copied().collect()
}

fn difference(actual: &[u64], expected: &[u64]) -> String {
    let (got, wanted) = (set(actual), set(expected));
    let sample =
        |ids: BTreeSet<u64>| format!("{} {:?}", ids.len(), ids.iter().take(8).collect::<Vec<_>>());
    format!(
        "got {} ids for {}: missing {}, unexpected {}, repeated {}",
        actual.len(),
        expected.len(),
        sample(&wanted - &got),
        sample(&got - &wanted),
        actual.len() - got.len(),
    )
}
