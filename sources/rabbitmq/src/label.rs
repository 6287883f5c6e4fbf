//! The header that a parked message carries, from which it is restored as it came.

use faucet_core::record::{Header, Message, Table, Text};

/// The header that says where a parked message came from, and holds what was taken off it.
pub const PARKED_HEADER: &str = "x-faucet-parked";
/// How many of a message's deliveries count towards its quorum queue's limit.
pub const DELIVERY_COUNT: &str = "x-delivery-count";
/// Headers that would reroute a parked copy, or that the parking queue sets anew.
const SET_ASIDE: [&str; 4] = ["CC", DELIVERY_COUNT, "x-acquired-count", PARKED_HEADER];

/// What the consumer that parked a message noted for itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stamp {
    /// A random number that stands for that consumer.
    pub consumer: i64,
    pub id: u64,
    pub lap: u64,
}

/// Moves into one header whatever would expire, reroute, reorder or disqualify the parked copy.
pub fn put_on(mut message: Message, queue: &str, stamp: Stamp) -> Message {
    let properties = &mut message.properties;
    let text = |text: Option<Text>| text.map(Header::String);
    let fields = [
        ("queue", text(Some(queue.into()))),
        ("exchange", text(message.exchange.take())),
        ("routing_key", text(message.routing_key.take())),
        ("expiration", text(properties.expiration.take())),
        ("user_id", text(properties.user_id.take())),
        ("priority", properties.priority.take().map(Header::U8)),
        ("redelivered", Some(Header::Bool(message.redelivered))),
        ("consumer", Some(Header::I64(stamp.consumer))),
        ("id", Some(Header::I64(stamp.id.cast_signed()))),
        ("lap", Some(Header::I64(stamp.lap.cast_signed()))),
    ];
    let mut label: Vec<_> =
        fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect();
    let headers = &mut message.headers.get_or_insert_default().0;
    label.extend(headers.extract_if(.., |(name, _)| is_set_aside(name)));
    message.set_header(PARKED_HEADER.into(), Header::Table(Table(label)));
    message
}

/// Undoes [`put_on`]. A label may lack any field but the first five, and a message may have none.
pub fn take_off(message: &mut Message) -> Stamp {
    let Some(Header::Table(label)) = message.header(PARKED_HEADER).cloned() else {
        return Stamp::default();
    };
    let text = |name| match label.get(name) {
        Some(Header::String(text)) => Some(text.clone()),
        _ => None,
    };
    let number = |name| label.get(name).and_then(Header::as_i64);
    (message.exchange, message.routing_key) = (text("exchange"), text("routing_key"));
    message.redelivered = label.get("redelivered") != Some(&Header::Bool(false));
    let properties = &mut message.properties;
    (properties.expiration, properties.user_id) = (text("expiration"), text("user_id"));
    properties.priority = number("priority").map(|priority| priority as u8).or(properties.priority);
    let own = message.headers.take().unwrap_or_default().0.into_iter();
    let kept = label.0.iter().filter(|(name, _)| is_set_aside(name)).cloned();
    let headers: Vec<_> = own.filter(|(name, _)| !is_set_aside(name)).chain(kept).collect();
    message.headers = (!headers.is_empty()).then_some(Table(headers));
    let [consumer, id, lap] = ["consumer", "id", "lap"].map(|name| number(name).unwrap_or(0));
    Stamp { consumer, id: id.cast_unsigned(), lap: lap.cast_unsigned() }
}

fn is_set_aside(name: &Text) -> bool {
    SET_ASIDE.iter().any(|aside| name == *aside)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parked_message_comes_back_as_it_came() {
        let mut message = Message {
            exchange: Some("events".into()),
            routing_key: Some("paid".into()),
            redelivered: true,
            ..Message::default()
        };
        message.properties.expiration = Some("100".into());
        message.properties.user_id = Some("billing".into());
        message.properties.priority = Some(9);
        message.set_header("tenant".into(), Header::I16(4));
        message.set_header("CC".into(), Header::Array(vec![Header::String("audit".into())]));
        message.set_header(DELIVERY_COUNT.into(), Header::I64(2));
        let stamp = Stamp { consumer: -5, id: 7, lap: 3 };

        let mut parked = put_on(message.clone(), "orders", stamp);
        assert_eq!((&parked.properties, parked.header("CC")), (&Default::default(), None));
        parked.set_header(DELIVERY_COUNT.into(), Header::I64(1));
        assert_eq!(take_off(&mut parked), stamp);
        assert_eq!(parked, message);
    }
}
