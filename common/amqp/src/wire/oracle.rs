//! Holds the codec to amq-protocol, which is lapin's and shares no code with it.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, gen_frame, parse_frame};
use amq_protocol::protocol::basic::AMQPProperties;
use amq_protocol::protocol::{AMQPClass, basic, channel, confirm, connection, exchange, queue, tx};
use amq_protocol::types::{AMQPValue, DecimalValue, FieldTable, ShortString};
use faucet_core::record::{Header, Message, Table};
use proptest::prelude::*;

use super::*;

const FRAME_MAX: usize = 8192;

/// amq-protocol takes only UTF-8 for a name.
fn name() -> impl Strategy<Value = String> {
    prop_oneof![4 => "[a-zé€]{0,6}", 1 => "[a-z]{250,255}"]
}

fn short(text: &str) -> ShortString {
    text.into()
}

/// One value, as each codec has it.
fn value() -> impl Strategy<Value = (Header, AMQPValue)> {
    let bytes = || prop::collection::vec(any::<u8>(), 0..6);
    let scalar = prop_oneof![
        Just((Header::Null, AMQPValue::Void)),
        any::<bool>().prop_map(|flag| (Header::Bool(flag), AMQPValue::Boolean(flag))),
        any::<i8>().prop_map(|n| (Header::I8(n), AMQPValue::ShortShortInt(n))),
        any::<u8>().prop_map(|n| (Header::U8(n), AMQPValue::ShortShortUInt(n))),
        any::<i16>().prop_map(|n| (Header::I16(n), AMQPValue::ShortInt(n))),
        any::<u16>().prop_map(|n| (Header::U16(n), AMQPValue::ShortUInt(n))),
        any::<i32>().prop_map(|n| (Header::I32(n), AMQPValue::LongInt(n))),
        any::<u32>().prop_map(|n| (Header::U32(n), AMQPValue::LongUInt(n))),
        any::<i64>().prop_map(|n| (Header::I64(n), AMQPValue::LongLongInt(n))),
        any::<f32>().prop_map(|n| (Header::F32(n), AMQPValue::Float(n))),
        any::<f64>().prop_map(|n| (Header::F64(n), AMQPValue::Double(n))),
        any::<u64>().prop_map(|n| (Header::Timestamp(n), AMQPValue::Timestamp(n))),
        any::<(u8, u32)>().prop_map(|(scale, value)| {
            (
                Header::Decimal { scale, value },
                AMQPValue::DecimalValue(DecimalValue { scale, value }),
            )
        }),
        bytes().prop_map(|bytes| {
            (Header::String(Text(bytes.clone().into())), AMQPValue::LongString(bytes.into()))
        }),
        bytes().prop_map(|bytes| {
            (Header::Bytes(Text(bytes.clone().into())), AMQPValue::ByteArray(bytes.into()))
        }),
    ];
    scalar.prop_recursive(3, 8, 3, |inner| {
        let array = prop::collection::vec(inner.clone(), 0..4).prop_map(|items| {
            let (ours, theirs): (_, Vec<_>) = items.into_iter().unzip();
            (Header::Array(ours), AMQPValue::FieldArray(theirs.into()))
        });
        let table = table_of(inner)
            .prop_map(|(ours, theirs)| (Header::Table(ours), AMQPValue::FieldTable(theirs)));
        prop_oneof![array, table]
    })
}

/// Its keys are sorted and unique, since amq-protocol's table is a map.
fn table_of(
    value: impl Strategy<Value = (Header, AMQPValue)>,
) -> impl Strategy<Value = (Table, FieldTable)> {
    prop::collection::btree_map("[a-zé]{0,4}", value, 0..4).prop_map(|fields| {
        let (mut ours, mut theirs) = (Table::default(), FieldTable::default());
        for (key, (our_value, their_value)) in fields {
            theirs.insert(short(&key), their_value);
            ours.0.push((key.into(), our_value));
        }
        (ours, theirs)
    })
}

fn properties() -> impl Strategy<Value = (Message, AMQPProperties)> {
    type Setter = fn(AMQPProperties, ShortString) -> AMQPProperties;
    const TEXTS: [(&str, Setter); 10] = [
        ("content_type", AMQPProperties::with_content_type),
        ("content_encoding", AMQPProperties::with_content_encoding),
        ("correlation_id", AMQPProperties::with_correlation_id),
        ("reply_to", AMQPProperties::with_reply_to),
        ("expiration", AMQPProperties::with_expiration),
        ("message_id", AMQPProperties::with_message_id),
        ("type", AMQPProperties::with_type),
        ("user_id", AMQPProperties::with_user_id),
        ("app_id", AMQPProperties::with_app_id),
        ("cluster_id", AMQPProperties::with_cluster_id),
    ];
    let texts = prop::collection::vec(prop::option::of(name()), TEXTS.len());
    let numbers = any::<(Option<u8>, Option<u8>, Option<u64>)>();
    (texts, numbers, prop::option::of(table_of(value()))).prop_map(|(texts, numbers, headers)| {
        let (mut ours, mut theirs) = (Message::default(), AMQPProperties::default());
        for ((name, set), text) in TEXTS.into_iter().zip(texts) {
            theirs = text.as_deref().map(short).into_iter().fold(theirs, set);
            ours.properties.set(name, text.map(Text::from)).unwrap();
        }
        let own = &mut ours.properties;
        (own.delivery_mode, own.priority, own.timestamp) = numbers;
        theirs = numbers.0.into_iter().fold(theirs, AMQPProperties::with_delivery_mode);
        theirs = numbers.1.into_iter().fold(theirs, AMQPProperties::with_priority);
        theirs = numbers.2.into_iter().fold(theirs, AMQPProperties::with_timestamp);
        let (our_headers, their_headers) = headers.unzip();
        ours.headers = our_headers;
        (ours, their_headers.into_iter().fold(theirs, AMQPProperties::with_headers))
    })
}

fn written(frames: &[AMQPFrame]) -> BytesMut {
    let write = |out: Vec<u8>, frame| gen_frame(frame)(out.into()).unwrap().into_inner().0;
    BytesMut::from(&frames.iter().fold(Vec::new(), write)[..])
}

fn parsed(mut bytes: &[u8]) -> Vec<AMQPFrame> {
    let mut frames = Vec::new();
    while !bytes.is_empty() {
        let (rest, frame) = parse_frame(bytes).unwrap();
        frames.push(frame);
        bytes = rest;
    }
    frames
}

/// A method of a class, as in `method!(Basic basic Ack { … })`.
macro_rules! method {
    ($class:ident $module:ident $name:ident { $($field:tt)* }) => {
        AMQPClass::$class($module::AMQPMethod::$name($module::$name { $($field)* }))
    };
}

fn content(method: AMQPClass, properties: AMQPProperties, body: &[u8]) -> Vec<AMQPFrame> {
    let header = AMQPContentHeader { class_id: 60, body_size: body.len() as u64, properties };
    let pieces = body.chunks(FRAME_MAX - 8).map(|piece| AMQPFrame::Body(3, piece.to_vec()));
    [AMQPFrame::Method(3, method), AMQPFrame::Header(3, header)].into_iter().chain(pieces).collect()
}

fn body() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![0..3usize, FRAME_MAX - 9..FRAME_MAX - 6, 0..3 * FRAME_MAX]
        .prop_map(|size| (0..size).map(|at| at as u8).collect())
}

proptest! {
    #![proptest_config(faucet_testkit::seeded(256))]

    #[test]
    fn publish_is_read_alike((message, properties) in properties(), exchange in name(), key in name(), mandatory: bool, body in body()) {
        let mut out = BytesMut::new();
        let (routing_key, body_bytes) = (key.as_bytes(), body.len());
        let publish = Publish { channel: 3, exchange: exchange.as_bytes(), routing_key, mandatory, message: &message, body_bytes };
        publish.encode(&mut out, FRAME_MAX).unwrap();
        put_body(&mut out, 3, &body, FRAME_MAX);
        let method = method!(Basic basic Publish { exchange: short(&exchange), routing_key: short(&key), mandatory, immediate: false });
        prop_assert_eq!(parsed(&out), content(method, properties, &body));
    }

    #[test]
    fn delivery_and_return_are_read_alike((message, properties) in properties(), exchange in name(), key in name(), tag in 1..u64::MAX, redelivered: bool, body in body()) {
        let deliver = method!(Basic basic Deliver { consumer_tag: short("c"), delivery_tag: tag, redelivered, exchange: short(&exchange), routing_key: short(&key) });
        let back = method!(Basic basic Return { reply_code: 312, reply_text: short("NO_ROUTE"), exchange: short(&exchange), routing_key: short(&key) });
        let got = method!(Basic basic GetOk { delivery_tag: tag, redelivered, exchange: short(&exchange), routing_key: short(&key), message_count: 7 });
        for (method, tag, redelivered) in [(deliver, tag, redelivered), (got, tag, redelivered), (back, 0, false)] {
            let mut input = written(&content(method, properties.clone(), &body));
            let decoded = Decoder::default().decode(&mut input).unwrap();
            let Some((3, Incoming::Message { route, properties, body: got })) = decoded else { panic!("{decoded:?}") };
            prop_assert_eq!((route.tag, route.redelivered, &got[..]), (tag, redelivered, &body[..]));
            prop_assert_eq!((&route.exchange[..], &route.routing_key[..]), (exchange.as_bytes(), key.as_bytes()));
            prop_assert_eq!(decode_properties(properties), Ok((message.clone(), None)));
            prop_assert!(input.is_empty());
        }
    }

    #[test]
    fn requests_are_read_alike([a, b, c] in [name(), name(), name()], (table, fields) in table_of(value()), [x, y, z] in any::<[bool; 3]>(), small: u16, medium: u32, large: u64) {
        let cases = [
            (Request::StartOk { properties: &table, mechanism: &a, response: b.as_bytes() },
             method!(Connection connection StartOk { client_properties: fields.clone(), mechanism: short(&a), response: b.as_str().into(), locale: short("en_US") })),
            (Request::TuneOk { channel_max: small, frame_max: medium, heartbeat: !small },
             method!(Connection connection TuneOk { channel_max: small, frame_max: medium, heartbeat: !small })),
            (Request::OpenConnection { vhost: &a }, method!(Connection connection Open { virtual_host: short(&a) })),
            (Request::CloseConnection, method!(Connection connection Close { reply_code: 200, ..Default::default() })),
            (Request::UpdateSecret { secret: &a }, method!(Connection connection UpdateSecret { new_secret: a.as_bytes().into(), reason: short("renewal") })),
            (Request::CloseConnectionOk, method!(Connection connection CloseOk {})),
            (Request::OpenChannel, method!(Channel channel Open {})),
            (Request::CloseChannel, method!(Channel channel Close { reply_code: 200, ..Default::default() })),
            (Request::CloseChannelOk, method!(Channel channel CloseOk {})),
            (Request::DeclareExchange { name: &a, kind: x.then_some(&b) },
             method!(Exchange exchange Declare { exchange: short(&a), kind: short(if x { &b } else { "direct" }), passive: !x, durable: true, ..Default::default() })),
            (Request::DefineExchange { name: &a, kind: &b, auto_delete: x, internal: y, arguments: &table },
             method!(Exchange exchange Declare { exchange: short(&a), kind: short(&b), durable: true, auto_delete: x, internal: y, arguments: fields.clone(), ..Default::default() })),
            (Request::DeleteExchange { name: &a }, method!(Exchange exchange Delete { exchange: short(&a), ..Default::default() })),
            (Request::BindExchange { destination: &a, source: &b, routing_key: &c, arguments: &table },
             method!(Exchange exchange Bind { destination: short(&a), source: short(&b), routing_key: short(&c), nowait: false, arguments: fields.clone() })),
            (Request::Get { queue: &a }, method!(Basic basic Get { queue: short(&a), no_ack: false })),
            (Request::InspectQueue { name: &a }, method!(Queue queue Declare { queue: short(&a), passive: true, ..Default::default() })),
            (Request::DeclareQueue { name: &a, durable: x, exclusive: y, auto_delete: z, arguments: &table },
             method!(Queue queue Declare { queue: short(&a), durable: x, exclusive: y, auto_delete: z, arguments: fields.clone(), ..Default::default() })),
            (Request::Bind { queue: &a, exchange: &b, routing_key: &c, arguments: &table },
             method!(Queue queue Bind { queue: short(&a), exchange: short(&b), routing_key: short(&c), nowait: false, arguments: fields.clone() })),
            (Request::Qos { prefetch: small }, method!(Basic basic Qos { prefetch_count: small, global: false })),
            (Request::Consume { queue: &a, tag: &b, arguments: &table },
             method!(Basic basic Consume { queue: short(&a), consumer_tag: short(&b), arguments: fields.clone(), ..Default::default() })),
            (Request::Cancel { tag: &a }, method!(Basic basic Cancel { consumer_tag: short(&a), nowait: false })),
            (Request::Ack { tag: large, multiple: x }, method!(Basic basic Ack { delivery_tag: large, multiple: x })),
            (Request::Reject { tag: large, requeue: x }, method!(Basic basic Reject { delivery_tag: large, requeue: x })),
            (Request::SelectConfirms, method!(Confirm confirm Select { nowait: false })),
            (Request::SelectTransactions, method!(Tx tx Select {})),
            (Request::Rollback, method!(Tx tx Rollback {})),
        ];
        for (request, method) in cases {
            let (mut out, channel) = (BytesMut::new(), channel_of(&method));
            request.encode(&mut out, channel, FRAME_MAX).unwrap();
            prop_assert_eq!(parsed(&out), [AMQPFrame::Method(channel, method)]);
        }
    }

    #[test]
    fn replies_are_read_alike(a in name(), (table, fields) in table_of(value()), multiple: bool, small: u16, medium: u32, tag: u64) {
        let refusal = Refusal::new(small, a.clone());
        let cases = [
            (method!(Connection connection Start { server_properties: fields, mechanisms: a.as_str().into(), ..Default::default() }),
             Reply::Start { properties: table, mechanisms: a.clone().into() }),
            (method!(Connection connection Tune { channel_max: small, frame_max: medium, heartbeat: !small }),
             Reply::Tune { channel_max: small, frame_max: medium, heartbeat: !small }),
            (method!(Connection connection Close { reply_code: small, reply_text: short(&a), ..Default::default() }), Reply::ConnectionClosed(refusal.clone())),
            (method!(Connection connection Blocked { reason: short(&a) }), Reply::Blocked(a.clone().into())),
            (method!(Connection connection Unblocked {}), Reply::Unblocked),
            (method!(Channel channel Close { reply_code: small, reply_text: short(&a), ..Default::default() }), Reply::ChannelClosed(refusal)),
            (method!(Channel channel CloseOk {}), Reply::CHANNEL_CLOSED),
            (method!(Queue queue DeclareOk { queue: short(&a), message_count: medium, consumer_count: !medium }), Reply::Queue { ready: medium, consumers: !medium }),
            (method!(Basic basic Cancel { consumer_tag: short(&a), nowait: true }), Reply::ConsumerLost),
            (method!(Basic basic GetEmpty {}), Reply::EMPTY),
            (method!(Basic basic CancelOk { consumer_tag: short(&a) }), Reply::Cancelled),
            (method!(Basic basic Ack { delivery_tag: tag, multiple }), Reply::Confirm { tag, multiple, accepted: true }),
            (method!(Basic basic Nack { delivery_tag: tag, multiple, requeue: !multiple }), Reply::Confirm { tag, multiple, accepted: false }),
        ];
        for (method, reply) in cases {
            let channel = channel_of(&method);
            let mut input = written(&[AMQPFrame::Heartbeat, AMQPFrame::Method(channel, method)]);
            prop_assert_eq!(Decoder::default().decode(&mut input), Ok(Some((channel, Incoming::Reply(reply)))));
        }
    }
}

fn channel_of(method: &AMQPClass) -> u16 {
    if matches!(method, AMQPClass::Connection(_)) { 0 } else { 3 }
}
