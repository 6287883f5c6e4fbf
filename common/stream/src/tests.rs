use bytes::{BufMut, Bytes, BytesMut};
use faucet_core::record::{Header, Message, Properties, Table, Text};
use proptest::prelude::*;

use crate::decode_anything;
use crate::message::{self, Encoder};
use crate::protocol::{Compression, Entries, Entry, Frame, Publishing, Reader, take_frame};

fn text() -> impl Strategy<Value = Text> {
    let known = ["x-exchange", "x-basic-type", "x-death", "/queues/a%20b", "60000", "007", ""];
    prop_oneof![
        "[a-zé]{1,8}".prop_map(Text::from),
        "(x-)?[a-z]{240,260}".prop_map(Text::from),
        prop::sample::select(known.to_vec()).prop_map(Text::from),
        prop::collection::vec(any::<u8>(), 1..4).prop_map(|bytes| Text(bytes.into())),
    ]
}

fn table(values: impl Strategy<Value = Header>) -> impl Strategy<Value = Table> {
    prop::collection::btree_map(text(), values, 0..5).prop_map(|map| Table(Vec::from_iter(map)))
}

fn header() -> impl Strategy<Value = Header> {
    let scalar = prop_oneof![
        Just(Header::Null),
        any::<bool>().prop_map(Header::Bool),
        any::<i8>().prop_map(Header::I8),
        any::<u8>().prop_map(Header::U8),
        any::<i16>().prop_map(Header::I16),
        any::<u16>().prop_map(Header::U16),
        any::<i32>().prop_map(Header::I32),
        (0..300u32).prop_map(Header::U32),
        (-300..300i64).prop_map(Header::I64),
        any::<u64>().prop_map(Header::U64),
        any::<f32>().prop_map(Header::F32),
        any::<f64>().prop_map(Header::F64),
        any::<(u8, u32)>().prop_map(|(scale, value)| Header::Decimal { scale, value }),
        text().prop_map(Header::String),
        text().prop_map(Header::Bytes),
        prop_oneof![0..1u64 << 33, Just(u64::MAX)].prop_map(Header::Timestamp),
    ];
    scalar.prop_recursive(3, 12, 4, |inner| {
        let array = prop::collection::vec(inner.clone(), 0..4).prop_map(Header::Array);
        prop_oneof![array, table(inner).prop_map(Header::Table)]
    })
}

fn any_message() -> impl Strategy<Value = Message> {
    let texts = prop::collection::vec(prop::option::of(text()), Properties::NAMES.len() + 2);
    let timestamp = prop::option::of(prop_oneof![0..1u64 << 33, Just(u64::MAX)]);
    let numbers = (prop::option::of(0..4u8), any::<Option<u8>>(), timestamp);
    (texts, numbers, table(header())).prop_map(|(mut texts, numbers, headers)| {
        let (exchange, routing_key) = (texts.pop().flatten(), texts.pop().flatten());
        let mut properties = Properties::default();
        for (name, text) in Properties::NAMES.iter().zip(texts) {
            let _numbers_follow = properties.set(name, text);
        }
        (properties.delivery_mode, properties.priority, properties.timestamp) = numbers;
        let headers = Some(headers).filter(|headers| !headers.0.is_empty());
        Message { exchange, routing_key, properties, headers, ..Message::default() }
    })
}

fn encoded(message: &Message, modern: bool, body: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    Encoder::new(modern).sections(message, &[], &mut out);
    message::write_body_header(body.len(), &mut out);
    [&out, body].concat()
}

/// Takes publish frames apart as the broker does: the ids, and the entries as a chunk holds them.
fn as_stored(frames: &[Bytes]) -> (Vec<u64>, Vec<u8>) {
    let (mut ids, mut data) = (Vec::new(), Vec::new());
    for frame in frames {
        let mut reader = Reader::new(Reader::new(frame).sized().unwrap());
        assert_eq!(reader.take(5).unwrap(), [0, 2, 0, 1, 7]);
        for _ in 0..reader.u32().unwrap() {
            ids.push(reader.u64().unwrap());
            let start = reader.rest();
            reader.take(if start[0] < 0x80 { 0 } else { 7 }).unwrap();
            reader.sized().unwrap();
            data.extend(&start[..start.len() - reader.rest().len()]);
        }
        assert!(reader.rest().is_empty());
    }
    (ids, data)
}

fn delivery(data: &[u8], records: usize) -> Vec<u8> {
    let mut frame = vec![0, 8, 0, 1, 0, 0x50, 0, 0, 0];
    frame.put_u32(records as u32);
    [1_700_000_000_000, 1, 40].into_iter().for_each(|number| frame.put_u64(number));
    frame.put_u32(crc32fast::hash(data));
    frame.put_u32(data.len() as u32);
    frame.put_u64(0);
    [&frame, data].concat()
}

proptest! {
    #![proptest_config(faucet_testkit::seeded(300))]

    #[test]
    fn any_message_reads_back_as_it_was(sent in any_message(), modern: bool, size in 0..600usize) {
        let entry = Bytes::from(encoded(&sent, modern, &vec![7; size]));
        let mut read = message::decode(&entry).unwrap().message;
        read.headers.iter_mut().for_each(|headers| headers.0.sort_by(|a, b| a.0.cmp(&b.0)));
        prop_assert_eq!(read, sent);
        prop_assert_eq!(message::body(&entry).unwrap(), vec![7; size]);
        let mut lone = Vec::new();
        message::write_body_header(size, &mut lone);
        let start = lone.len();
        lone.resize(start + size, 7);
        prop_assert_eq!(message::lone_body_start(&lone), Some(start));
        prop_assert_eq!(message::lone_body_start(&[&lone[..], &lone].concat()), None);
    }

    #[test]
    fn filter_value_is_found_among_any_sections(mut sent in any_message(), modern: bool, value in ".{0,300}") {
        prop_assert!(message::filter_value(&encoded(&sent, modern, b"body")).is_none());
        sent.set_header(message::FILTER_HEADER.into(), Header::String(value.as_str().into()));
        let entry = encoded(&sent, modern, b"body");
        prop_assert_eq!(message::filter_value(&entry), Some(value.as_bytes()));
    }

    #[test]
    fn frames_fit_their_limit_and_hold_every_message(
        messages in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..=487), 0..20),
        sub_entry_size in 1..6u16,
        codec in prop::sample::select(Compression::ALL.to_vec()),
    ) {
        let mut publishing = Publishing::new(7, 512, sub_entry_size, codec);
        prop_assert_eq!(publishing.largest_message(), 487);
        messages.iter().zip(1..).for_each(|(message, id)| publishing.push(id, &[], message));
        let (frames, entries) = publishing.finish();
        prop_assert!(frames.iter().all(|frame| frame.len() <= 512));
        let (ids, data) = as_stored(&frames);
        let last_ids = entries.iter().scan(0, |id, (_, count)| {
            *id += u64::from(*count);
            Some(*id)
        });
        prop_assert_eq!(&ids, &last_ids.collect::<Vec<_>>());
        prop_assert_eq!(ids, entries.iter().map(|(id, _)| *id).collect::<Vec<_>>());

        let frame = Frame::parse(delivery(&data, messages.len()).into());
        let Ok(Frame::Deliver { chunk, .. }) = frame else { panic!("{frame:?}") };
        let read = Entries::new(chunk.data).flat_map(|entry| match entry.unwrap() {
            Entry::Message(message) => vec![message],
            Entry::Batch(batch) => batch.unpack(512).unwrap(),
        });
        prop_assert_eq!(read.collect::<Vec<_>>(), messages);
    }

    #[test]
    fn damaged_message_never_panics(
        sent in any_message(),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut entry = encoded(&sent, true, b"body");
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut entry) = byte);
        decode_anything(&entry);
    }

    #[test]
    fn frames_are_found_however_the_bytes_arrive(
        frames in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..9), 0..6),
        step in 1..9usize,
    ) {
        let sized = |frame: &Vec<u8>| [&(frame.len() as u32).to_be_bytes()[..], frame].concat();
        let wire: Vec<u8> = frames.iter().flat_map(sized).collect();
        let (mut buffer, mut found) = (BytesMut::new(), Vec::new());
        for piece in wire.chunks(step) {
            buffer.extend_from_slice(piece);
            found.extend(std::iter::from_fn(|| take_frame(&mut buffer, 9).unwrap()));
        }
        prop_assert_eq!(found, frames);
    }
}

#[test]
fn cut_flipped_or_miscounted_chunk_is_an_error() {
    let data = b"\0\0\0\x02hi";
    let parses = |frame: &[u8]| Frame::parse(frame.to_vec().into()).is_ok();
    let mut whole = delivery(data, 1);
    assert!(parses(&whole));
    assert!(!parses(&delivery(data, 2)));
    assert!((0..whole.len()).all(|length| !parses(&whole[..length])));
    *whole.last_mut().unwrap() ^= 1;
    assert!(!parses(&whole));
}

#[test]
fn batch_that_expands_past_the_limit_is_refused() {
    for codec in &Compression::ALL[1..] {
        let mut publishing = Publishing::new(7, 1 << 20, 2, *codec);
        publishing.push(1, &[], &[0; 5000]);
        let mut entries = Entries::new(as_stored(&publishing.finish().0).1.into());
        let Some(Ok(Entry::Batch(batch))) = entries.next() else { panic!("no batch") };
        assert!(batch.unpack(5003).unwrap_err().0.contains("max_record_bytes"));
        assert_eq!(batch.unpack(5004).unwrap(), [vec![0; 5000]]);
    }
}

#[test]
fn every_kind_of_body_is_read() {
    let body = |entry: &'static [u8]| message::body(&entry.into()).ok();
    let read = |entry, expected: &str| assert_eq!(body(entry).unwrap(), expected);
    read(b"\0\x53\x75\xa0\x01a\0\x53\x75\xb0\0\0\0\x01b", "ab");
    read(b"\0\xa3\x10amqp:data:binary\xa0\x01a", "a");
    read(b"\0\x80\0\0\0\0\0\0\0\x77\xa1\x02hi", "hi");
    read(b"\0\x53\x77\xc1\x06\x02\xa1\x01n\x54\x07", r#"{"n":7}"#);
    read(b"\0\x53\x76\xc0\x02\x01\x41\0\x53\x76\xc0\x02\x01\x40", "[true,null]");
    read(
        b"\0\x53\x77\xe0\x0c\x02\xc1\x04\x02\x50\x01\x41\x04\x02\x50\x02\x42",
        r#"[{"1":true},{"2":false}]"#,
    );
    read(b"\0\x53\x70\x45", "");
    assert_eq!(body(b"plain text"), None);
    assert_eq!(body(b"\0\x53\x75\xa0\x05a"), None);
}

#[test]
fn ids_of_any_type_become_text() {
    let uuid =
        [&b"\0\x53\x73\xc0\x18\x06\x98"[..], &[0xab; 16], b"\x40\x40\x40\x40\x53\x2a"].concat();
    let properties = message::decode(&uuid.into()).unwrap().message.properties;
    assert_eq!(properties.message_id, Some("urn:uuid:abababab-abab-abab-abab-abababababab".into()));
    assert_eq!(properties.correlation_id, Some("42".into()));
}

#[test]
fn endless_nesting_and_vast_counts_are_errors() {
    let mut nested = b"\0\x53\x77".to_vec();
    for level in (0..100_000).rev() {
        nested.put_u8(0xd0);
        nested.put_u32(level * 9 + 5);
        nested.put_u32(1);
    }
    nested.put_u8(0x40);
    let nulls = b"\0\x53\x77\xf0\0\0\0\x05\xff\xff\xff\xff\x40".to_vec();
    for (entry, cause) in [(nested, "nest too deep"), (nulls, "longer than its size")] {
        assert!(message::body(&entry.into()).err().unwrap().message.contains(cause));
    }
}
