//! A message as people and scripts see it.

use faucet_core::Record;
use faucet_core::json::{self, Composer, Json, Kind};
use faucet_core::record::{Decoded, Properties, Table};
use similar::TextDiff;

use crate::printable;

const MOST_DIFF_LINES: usize = 40;

/// Appends `{body, meta}`. It leaves out what differs from one delivery to the next.
pub fn write_match(record: &Record, out: &mut Vec<u8>) {
    let view = record.view();
    let mut line = Composer::object(out);
    let is_base64 = write_body(record, line.field("body"));
    let mut meta = Composer::object(line.field("meta"));
    json::write_str(meta.field("queue"), record.position.origin.queue().unwrap_or_default());
    if let Ok(Some(message)) = view.message() {
        for name in ["exchange", "routing_key"].iter().chain(Properties::NAMES) {
            if let Some(value) = message.get(name) {
                value.write_json(meta.field(name));
            }
        }
        message.headers.as_ref().unwrap_or(&Table::default()).write_json(meta.field("headers"));
    }
    if is_base64 {
        json::write_str(meta.field("body_encoding"), "base64");
    }
    meta.end();
    line.end();
}

/// Appends the decoded body as one JSON value, and says whether that is base64.
fn write_body(record: &Record, out: &mut Vec<u8>) -> bool {
    match record.view().decoded() {
        Ok(decoded) => {
            decoded.write_json(out);
            matches!(decoded, Decoded::Bytes(_))
        }
        Err(_) => {
            json::write_base64(out, record.payload());
            true
        }
    }
}

/// The start of the body, fit for one line of a terminal.
pub fn excerpt(record: &Record) -> String {
    let mut body = Vec::new();
    write_body(record, &mut body);
    printable(&String::from_utf8_lossy(&body))
}

/// How the bodies differ, with a field on each line.
pub fn diff(before: &Record, after: &Record) -> String {
    let [before, after] = [before, after].map(|record| {
        let mut text = String::new();
        if let Ok(body) = record.view().json() {
            indent(body, 0, &mut text);
        }
        text + "\n"
    });
    let diff = TextDiff::from_lines(&before, &after);
    let diff = diff.unified_diff().context_radius(2).to_string();
    let mut lines: Vec<_> = diff.lines().take(MOST_DIFF_LINES + 1).map(printable).collect();
    if lines.len() > MOST_DIFF_LINES {
        lines[MOST_DIFF_LINES] = "…".to_owned();
    }
    lines.join("\n")
}

/// It writes no commas, so that adding a field does not change the line before it.
fn indent(value: Json<'_>, depth: usize, out: &mut String) {
    let (open, close, items): (_, _, Vec<_>) = match value.kind() {
        Kind::Object => ('{', '}', value.members().map(|(key, item)| (Some(key), item)).collect()),
        Kind::Array => ('[', ']', value.elements().map(|item| (None, item)).collect()),
        _ => return out.push_str(&value.to_string()),
    };
    out.push(open);
    for (key, item) in items {
        out.push('\n');
        out.push_str(&"  ".repeat(depth + 1));
        out.extend(key.map(|key| format!("{key}: ")));
        indent(item, depth + 1, out);
    }
    out.push('\n');
    out.push_str(&"  ".repeat(depth));
    out.push(close);
}
