//! AMQP 0-9-1 as bytes, in RabbitMQ's dialect. Nothing here does I/O.

mod content;
mod frame;
mod method;
#[cfg(test)]
mod oracle;
mod refusal;
mod table;
#[cfg(test)]
mod tests;

use std::fmt;

use bytes::{Buf, BufMut, Bytes, BytesMut};
pub use content::{Publish, UNREADABLE_HEADERS, decode_properties};
use faucet_core::record::Text;
pub use frame::{Decoder, Incoming};
pub(crate) use frame::{HEARTBEAT, PROTOCOL_HEADER, put_body};
pub use method::{Reply, Request, Route};
pub use refusal::{Reason, Refusal};
pub(crate) use table::put_fields;

/// Takes any bytes through every decoder, as frames, as a method and as a message's properties.
/// The fuzzer and the tests share it: nothing in it may panic.
#[doc(hidden)]
pub fn decode_anything(input: &[u8]) {
    let read_properties = |encoded: Bytes| {
        let encode = |message| {
            let mut out = BytesMut::new();
            content::put_properties(&mut out, &message).expect("what was decoded fits");
            out.freeze()
        };
        let Ok((message, _)) = decode_properties(encoded) else { return };
        let once = encode(message);
        let (again, unreadable) =
            decode_properties(once.clone()).expect("what was encoded decodes");
        assert!(unreadable.is_none() && encode(again) == once, "a second relay changes nothing");
    };
    let (mut decoder, mut frames) = (Decoder::default(), BytesMut::from(input));
    while let Ok(Some((_, incoming))) = decoder.decode(&mut frames) {
        if let Incoming::Message { properties, .. } = incoming {
            read_properties(properties);
        }
    }
    let _ = Reply::decode(Bytes::copy_from_slice(input));
    read_properties(Bytes::copy_from_slice(input));
}

/// The broker sent bytes that are not AMQP.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Malformed(pub &'static str);

impl From<bytes::TryGetError> for Malformed {
    fn from(_: bytes::TryGetError) -> Self {
        Self("a frame ends early")
    }
}

/// Something that AMQP has no room for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Oversize {
    Name { what: &'static str, bytes: usize },
    Frame { bytes: usize, frame_max: usize },
}

impl Oversize {
    const EXCHANGE: &str = "exchange name";
    const ROUTING_KEY: &str = "routing key";

    /// It is about where a message goes, not about the message.
    pub fn is_in_route(&self) -> bool {
        matches!(self, Self::Name { what: Self::EXCHANGE | Self::ROUTING_KEY, .. })
    }
}

impl fmt::Display for Oversize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name { what, bytes } => {
                write!(f, "the {what} is {bytes} bytes, over AMQP's limit of 255")
            }
            Self::Frame { bytes, frame_max } => {
                write!(
                    f,
                    "the headers and properties take {bytes} bytes, over the broker's frame_max of {frame_max}"
                )
            }
        }
    }
}

fn take(input: &mut Bytes, length: usize) -> Result<Bytes, Malformed> {
    if length > input.len() {
        return Err(Malformed("a frame ends early"));
    }
    Ok(input.split_to(length))
}

fn short_string(input: &mut Bytes) -> Result<Text, Malformed> {
    let length = input.try_get_u8()?;
    take(input, length.into()).map(Text)
}

fn long_string(input: &mut Bytes) -> Result<Bytes, Malformed> {
    let length = input.try_get_u32()?;
    take(input, length as usize)
}

fn put_short_string(out: &mut BytesMut, what: &'static str, text: &[u8]) -> Result<(), Oversize> {
    out.put_u8(text.len().try_into().map_err(|_| Oversize::Name { what, bytes: text.len() })?);
    out.put_slice(text);
    Ok(())
}

/// Writes a 32-bit length, then what `fill` writes. Returns that length.
fn put_sized(
    out: &mut BytesMut,
    fill: impl FnOnce(&mut BytesMut) -> Result<(), Oversize>,
) -> Result<usize, Oversize> {
    out.put_u32(0);
    let start = out.len();
    fill(out)?;
    let length = out.len() - start;
    // A length that overflows is far past frame_max, so its frame is never sent.
    out[start - 4..start].copy_from_slice(&(length as u32).to_be_bytes());
    Ok(length)
}

fn put_long_string(out: &mut BytesMut, text: &[u8]) {
    out.put_u32(text.len() as u32);
    out.put_slice(text);
}
