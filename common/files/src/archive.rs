//! `format: messages`: one broker message on each line, with nothing left out.

use std::borrow::Cow;

use faucet_core::outgoing::{Body, BodyShape};
use faucet_core::record::{Decoding, Message, Metadata, Position, Text};
use faucet_core::{Record, RowError, json};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

/// A stored format: add fields, never change one.
#[derive(Serialize, Deserialize)]
struct Line<M> {
    v: u32,
    body: Text,
    message: Option<M>,
}

/// How long the line of a message can be, given the limit on its body: JSON writes a control
/// character as six bytes.
pub fn longest_line(max_record_bytes: usize) -> usize {
    max_record_bytes.saturating_mul(6).saturating_add(4 << 20)
}

/// Appends a record's line, without the line break. The body is what a broker would be sent.
pub fn write(record: &Record, out: &mut Vec<u8>) -> Result<(), RowError> {
    let view = record.view();
    let Body { bytes, relabel } = Body::new(&view, BodyShape::default())?;
    let mut message = view.message()?.map(Cow::Borrowed);
    if let (Some(message), Some(relabel)) = (&mut message, relabel) {
        relabel.apply(message.to_mut());
    }
    let is_payload = std::ptr::eq(&*bytes, &**record.payload());
    let body = Text(if is_payload { record.payload().clone() } else { bytes.into_owned().into() });
    json::write(out, &Line { v: VERSION, body, message });
    Ok(())
}

pub fn read(line: &[u8], decoding: Decoding, position: Position) -> Result<Record, String> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u32,
    }
    let problem = match serde_json::from_slice::<Line<Message>>(line) {
        Ok(Line { v: VERSION, body, message }) => {
            let metadata = message.map_or(Metadata::None, Metadata::from);
            return Ok(Record::from_body(body.0, decoding, metadata, position));
        }
        _ => serde_json::from_slice(line),
    };
    Err(match problem {
        Ok(Versioned { v }) if v > VERSION => format!(
            "an archived message of version {v}, and this faucet reads {VERSION}; upgrade faucet"
        ),
        _ => "not an archived message; format: messages reads only what the file sink wrote in that format".into(),
    })
}

#[cfg(test)]
mod tests {
    use faucet_core::policy::Limits;
    use faucet_core::record::{Header, ValueFormat};

    use super::*;

    fn restore(line: &str) -> Result<Record, String> {
        read(
            line.as_bytes(),
            Decoding::new(ValueFormat::Auto, &Limits::default()),
            Position::row(1),
        )
    }

    #[test]
    fn version_1_opens_whole() {
        let stored = concat!(
            r#"{"v":1,"body":{"base64":"/wA="},"message":{"exchange":"x","routing_key":"eu","#,
            r#""properties":{"priority":2},"headers":[["n",{"i16":4}]]}}"#
        );
        let record = restore(stored).unwrap();
        assert_eq!(record.payload()[..], *b"\xff\0");
        assert_eq!(record.view().message().unwrap().unwrap().header("n"), Some(&Header::I16(4)));
        let mut written = Vec::new();
        write(&record, &mut written).unwrap();
        assert_eq!(str::from_utf8(&written).unwrap(), stored);
    }

    #[test]
    fn later_versions_and_other_json_are_refused() {
        assert!(restore(r#"{"v":2,"body":"x"}"#).unwrap_err().contains("upgrade faucet"));
        assert!(restore(r#"{"id":1}"#).unwrap_err().contains("not an archived message"));
    }

    #[test]
    fn body_that_a_step_made_loses_its_content_encoding() {
        let stored = r#"{"v":1,"body":"x","message":{"properties":{"content_encoding":"gzip"}}}"#;
        let mut written = Vec::new();
        write(&restore(stored).unwrap().with_json("1"), &mut written).unwrap();
        assert!(!str::from_utf8(&written).unwrap().contains("gzip"));
    }
}
