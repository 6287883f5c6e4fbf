use faucet_core::record::{Header, Message, Properties, Table};
use proptest::prelude::*;

use super::frame::{METHOD, put_frame};
use super::*;

const FRAME_MAX: usize = 4096;

fn text() -> impl Strategy<Value = Text> {
    prop::collection::vec(any::<u8>(), 0..6).prop_map(|bytes| Text(bytes.into()))
}

fn headers() -> impl Strategy<Value = Table> {
    let scalar = prop_oneof![
        Just(Header::Null),
        any::<bool>().prop_map(Header::Bool),
        any::<(i8, u8)>().prop_map(|(a, b)| Header::Array(vec![Header::I8(a), Header::U8(b)])),
        any::<(i16, u16)>().prop_map(|(a, b)| Header::Array(vec![Header::I16(a), Header::U16(b)])),
        any::<(i32, u32)>().prop_map(|(a, b)| Header::Array(vec![Header::I32(a), Header::U32(b)])),
        any::<(f32, f64)>().prop_map(|(a, b)| Header::Array(vec![Header::F32(a), Header::F64(b)])),
        any::<i64>().prop_map(Header::I64),
        any::<u64>().prop_map(Header::Timestamp),
        any::<(u8, u32)>().prop_map(|(scale, value)| Header::Decimal { scale, value }),
        text().prop_map(Header::String),
        text().prop_map(Header::Bytes),
    ];
    let table = |value| prop::collection::vec((text(), value), 0..4).prop_map(Table);
    table(
        scalar.prop_recursive(3, 12, 3, move |inner| table(inner).prop_map(Header::Table)).boxed(),
    )
}

fn message() -> impl Strategy<Value = Message> {
    let values = prop::collection::vec(prop::option::of(any::<u8>()), Properties::NAMES.len());
    (values, prop::option::of(headers())).prop_map(|(values, headers)| {
        let mut message = Message { headers, ..Message::default() };
        for (name, value) in
            Properties::NAMES.iter().zip(values).filter(|(name, _)| **name != "subject")
        {
            message.properties.set(name, value.map(|value| value.to_string().into())).unwrap();
        }
        message
    })
}

/// The frames with which a broker would return this message.
fn returned(message: &Message, body: &[u8]) -> BytesMut {
    let mut published = BytesMut::new();
    let publish = Publish {
        channel: 3,
        exchange: b"x",
        routing_key: b"k",
        mandatory: true,
        message,
        body_bytes: body.len(),
    };
    publish.encode(&mut published, FRAME_MAX).unwrap();
    let mut frames = BytesMut::from(HEARTBEAT);
    put_frame(&mut frames, (METHOD, 3), FRAME_MAX, |out| {
        out.put_slice(b"\0\x3c\0\x32\x01\x38\x08NO_ROUTE\x01x\x01k");
        Ok(())
    })
    .unwrap();
    frames.put_slice(&published[Publish::parts(&published).0.len()..]);
    put_body(&mut frames, 3, body, FRAME_MAX);
    frames
}

proptest! {
    #![proptest_config(faucet_testkit::seeded(256))]

    #[test]
    fn message_survives_the_wire_however_reads_split_it(message in message(), size in 0..3 * FRAME_MAX, read in 1..FRAME_MAX) {
        let body: Vec<u8> = (0..size).map(|at| at as u8).collect();
        let (mut decoder, mut input, mut seen) = (Decoder::default(), BytesMut::new(), Vec::new());
        for piece in returned(&message, &body).chunks(read) {
            input.put_slice(piece);
            seen.extend(decoder.decode(&mut input).unwrap());
        }
        let [(3, Incoming::Message { route, properties, body: got })] = &seen[..] else { panic!("{seen:?}") };
        prop_assert_eq!((&route.routing_key[..], &got[..]), (&b"k"[..], &body[..]));
        prop_assert_eq!(decode_properties(properties.clone()), Ok((message, None)));
    }

    #[test]
    fn no_damage_makes_a_decoder_panic(message in message(), edits: Vec<(prop::sample::Index, u8)>, start: prop::sample::Index) {
        let mut input = returned(&message, b"body");
        for (at, byte) in edits {
            let at = at.index(input.len());
            input[at] = byte;
            decode_anything(&input);
            decode_anything(&input[start.index(input.len())..]);
        }
    }

    #[test]
    fn damaged_frames_never_give_a_message_of_another_length(message in message(), at: prop::sample::Index, byte: u8) {
        let mut input = returned(&message, b"body");
        let at = at.index(input.len());
        input[at] = byte;
        if let Ok(Some((_, Incoming::Message { properties, body, .. }))) = Decoder::default().decode(&mut input) {
            let _may_fail = decode_properties(properties);
            prop_assert!(body.len() == 4 || body.is_empty());
        }
    }
}

#[test]
fn headers_nested_too_deep_are_kept_as_bytes() {
    let mut message = Message::default();
    message.properties.message_id = Some("kept".into());
    message.set_header(
        "deep".into(),
        (0..40).fold(Header::Null, |inner, _| Header::Array(vec![inner])),
    );
    let mut encoded = BytesMut::new();
    content::put_properties(&mut encoded, &message).unwrap();
    let (decoded, cause) = decode_properties(encoded.freeze()).unwrap();
    assert_eq!(
        (&decoded.properties, cause),
        (&message.properties, Some(Malformed("they nest more than 32 levels deep")))
    );
    assert!(matches!(decoded.header(UNREADABLE_HEADERS), Some(Header::Bytes(_))));
}

#[test]
fn oversize_publish_writes_nothing() {
    let mut message = Message::default();
    message.set_header("big".into(), Header::String("x".repeat(FRAME_MAX).into()));
    let publish = Publish {
        channel: 1,
        exchange: b"",
        routing_key: b"k",
        mandatory: true,
        message: &message,
        body_bytes: 0,
    };
    let mut out = BytesMut::from("before");
    assert!(matches!(publish.encode(&mut out, FRAME_MAX), Err(Oversize::Frame { .. })));
    let long_key = Publish { routing_key: &[b'k'; 256], ..publish };
    assert_eq!(
        long_key.encode(&mut out, FRAME_MAX),
        Err(Oversize::Name { what: "routing key", bytes: 256 })
    );
    assert_eq!(out, "before");
}
