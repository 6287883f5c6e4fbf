//! A small client for RabbitMQ's stream protocol.
//!
//! [`protocol`] and [`message`] turn bytes into values and back, and know no sockets.
//! A [`Connection`] carries them to one node, and a [`Cluster`] finds the right node.

pub mod message;
pub mod protocol;

mod cluster;
mod commands;
mod connection;
mod examine;
mod handshake;
mod settings;
#[cfg(test)]
mod tests;

pub use cluster::Cluster;
pub use commands::{Extent, RequestError};
pub use connection::{Connection, Event, Events};
pub use examine::Usage;
pub use handshake::{Feature, Peer};
pub use settings::{Create, Creation, Endpoint, MAX_NAME_BYTES, name_problem};

/// Takes any bytes through every decoder, as a frame, as a chunk's entries and as a message.
/// The fuzzer and the tests share it: nothing in it may panic.
#[doc(hidden)]
pub fn decode_anything(input: &[u8]) {
    let bytes = bytes::Bytes::copy_from_slice(input);
    let read_message = |entry: &bytes::Bytes| {
        let _ =
            (message::body(entry), message::lone_body_start(entry), message::filter_value(entry));
        if let Ok(decoded) = message::decode(entry) {
            let mut again = Vec::new();
            message::Encoder::new(true).sections(&decoded.message, &[], &mut again);
            message::write_body_header(0, &mut again);
            message::decode(&again.into()).expect("what was encoded decodes");
        }
    };
    let read_entries = |data: bytes::Bytes| {
        for entry in protocol::Entries::new(data).map_while(Result::ok) {
            match entry {
                protocol::Entry::Message(entry) => read_message(&entry),
                protocol::Entry::Batch(batch) => {
                    batch.unpack(1 << 20).iter().flatten().for_each(read_message);
                }
            }
        }
    };
    match protocol::Frame::parse(bytes.clone()) {
        Ok(protocol::Frame::Deliver { chunk, .. }) => read_entries(chunk.data),
        Ok(protocol::Frame::Response { body, .. }) => {
            let _ = protocol::Reader::new(&body).pairs();
            let _ = protocol::Reader::new(&body).placement();
        }
        _ => {}
    }
    read_entries(bytes.clone());
    read_message(&bytes);
}
