//! A message's properties, and the frames that publish one.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use faucet_core::record::{Header, Message, Table, Text};

use super::frame::{HEADER, METHOD, PREFIX, put_frame};
use super::table::{fields, put_table};
use super::{Malformed, Oversize, long_string, put_short_string, short_string};

const BASIC: u16 = 60;
const PUBLISH: u16 = 40;

/// The header under which a header table that cannot be decoded is kept, as bytes.
pub const UNREADABLE_HEADERS: &str = "x-faucet-unreadable-headers";

/// Decodes what follows the body size in a header frame. The second value says why the header
/// table could not be decoded, in which case it is kept under [`UNREADABLE_HEADERS`].
pub fn decode_properties(mut input: Bytes) -> Result<(Message, Option<Malformed>), Malformed> {
    let input = &mut input;
    let flags = input.try_get_u16()?;
    let mut present = (0..16).rev().map(|bit| flags >> bit & 1 == 1);
    let mut has = || present.next() == Some(true);
    let mut message = Message::default();
    let properties = &mut message.properties;
    properties.content_type = has().then(|| short_string(input)).transpose()?;
    properties.content_encoding = has().then(|| short_string(input)).transpose()?;
    let headers = has().then(|| long_string(input)).transpose()?;
    properties.delivery_mode = has().then(|| input.try_get_u8()).transpose()?;
    properties.priority = has().then(|| input.try_get_u8()).transpose()?;
    for text in [
        &mut properties.correlation_id,
        &mut properties.reply_to,
        &mut properties.expiration,
        &mut properties.message_id,
    ] {
        *text = has().then(|| short_string(input)).transpose()?;
    }
    properties.timestamp = has().then(|| input.try_get_u64()).transpose()?;
    for text in [
        &mut properties.kind,
        &mut properties.user_id,
        &mut properties.app_id,
        &mut properties.cluster_id,
    ] {
        *text = has().then(|| short_string(input)).transpose()?;
    }
    let mut unreadable = None;
    message.headers = headers.map(|encoded| {
        fields(encoded.clone(), 0).unwrap_or_else(|cause| {
            unreadable = Some(cause);
            Table(vec![(Text::from_static(UNREADABLE_HEADERS), Header::Bytes(Text(encoded)))])
        })
    });
    Ok((message, unreadable))
}

enum Field<'a> {
    Text(&'static str, &'a Text),
    Headers(&'a Table),
    Byte(u8),
    Timestamp(u64),
}

pub(super) fn put_properties(out: &mut BytesMut, message: &Message) -> Result<(), Oversize> {
    fn text<'a>(name: &'static str, value: &'a Option<Text>) -> Option<Field<'a>> {
        value.as_ref().map(|value| Field::Text(name, value))
    }
    let properties = &message.properties;
    let fields = [
        text("content_type", &properties.content_type),
        text("content_encoding", &properties.content_encoding),
        message.headers.as_ref().map(Field::Headers),
        properties.delivery_mode.map(Field::Byte),
        properties.priority.map(Field::Byte),
        text("correlation_id", &properties.correlation_id),
        text("reply_to", &properties.reply_to),
        text("expiration", &properties.expiration),
        text("message_id", &properties.message_id),
        properties.timestamp.map(Field::Timestamp),
        text("type", &properties.kind),
        text("user_id", &properties.user_id),
        text("app_id", &properties.app_id),
        text("cluster_id", &properties.cluster_id),
    ];
    out.put_u16(fields.iter().fold(0, |flags, field| flags << 1 | u16::from(field.is_some())) << 2);
    for field in fields.into_iter().flatten() {
        match field {
            Field::Text(name, value) => put_short_string(out, name, value)?,
            Field::Headers(table) => put_table(out, table)?,
            Field::Byte(byte) => out.put_u8(byte),
            Field::Timestamp(seconds) => out.put_u64(seconds),
        }
    }
    Ok(())
}

/// One message to publish. The exchange and key in `message` are not used.
#[derive(Clone, Copy)]
pub struct Publish<'a> {
    pub channel: u16,
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub mandatory: bool,
    pub message: &'a Message,
    pub body_bytes: usize,
}

impl Publish<'_> {
    /// Appends both of the frames that go before the body, or neither.
    pub fn encode(&self, out: &mut BytesMut, frame_max: usize) -> Result<(), Oversize> {
        let start = out.len();
        self.put_frames(out, frame_max).inspect_err(|_| out.truncate(start))
    }

    fn put_frames(&self, out: &mut BytesMut, frame_max: usize) -> Result<(), Oversize> {
        put_frame(out, (METHOD, self.channel), frame_max, |out| {
            [BASIC, PUBLISH, 0].into_iter().for_each(|word| out.put_u16(word));
            put_short_string(out, Oversize::EXCHANGE, self.exchange)?;
            put_short_string(out, Oversize::ROUTING_KEY, self.routing_key)?;
            out.put_u8(self.mandatory.into());
            Ok(())
        })?;
        put_frame(out, (HEADER, self.channel), frame_max, |out| {
            [BASIC, 0].into_iter().for_each(|word| out.put_u16(word));
            out.put_u64(self.body_bytes as u64);
            put_properties(out, self.message)
        })
    }

    /// The exchange and the routing key in what [`Self::encode`] wrote.
    pub fn route(frames: &[u8]) -> (&[u8], &[u8]) {
        fn short_string(bytes: &[u8]) -> (&[u8], &[u8]) {
            bytes[1..].split_at(bytes[0].into())
        }
        const CLASS_METHOD_AND_TICKET: usize = 6;
        let (exchange, rest) = short_string(&frames[PREFIX + CLASS_METHOD_AND_TICKET..]);
        (exchange, short_string(rest).0)
    }

    /// Splits what [`Self::encode`] wrote into its method frame and its encoded properties.
    pub fn parts(frames: &[u8]) -> (&[u8], &[u8]) {
        const CLASS_WEIGHT_AND_SIZE: usize = 12;
        let (method, header) = frames.split_at(PREFIX + (&frames[3..]).get_u32() as usize + 1);
        (method, &header[PREFIX + CLASS_WEIGHT_AND_SIZE..header.len() - 1])
    }
}
