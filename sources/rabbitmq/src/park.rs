//! Saves messages from a quorum queue's delivery limit.
//!
//! Each run that fails while holding a message spends one of its deliveries, and at the limit,
//! 20 by default, the broker drops it. So a failing run moves those near the limit aside.

use faucet_common_amqp::wire::{Incoming, Publish, Reply, Request};
use faucet_common_amqp::{Connection, Event, Failure, Queue, QueueType};
use faucet_core::record::{Header, Message, Table, Text};
use faucet_core::{Error, Record, Result};

const DELIVERIES_BEFORE_PARKING: i64 = 10;
/// The headers in which a quorum queue counts a message's earlier deliveries.
const COUNTERS: [&str; 2] = ["x-delivery-count", "x-acquired-count"];
/// The header that says where a parked message came from, and holds what was taken off it.
pub const PARKED_HEADER: &str = "x-faucet-parked";
const CHANNEL: u16 = 1;

pub fn is_at_risk(message: &Message) -> bool {
    let is_high = |name: &&str| {
        message
            .header(name)
            .and_then(Header::as_i64)
            .is_some_and(|earlier| earlier >= DELIVERIES_BEFORE_PARKING - 1)
    };
    message.redelivered && COUNTERS.iter().any(is_high)
}

pub fn parking_queue(queue: &str) -> String {
    format!("{queue}.parked")
}

/// Publishes the messages to the parking queue, and returns once all are confirmed.
pub async fn park(mut connection: Connection, queue: &str, records: &[Record]) -> Result<()> {
    let parked = parking_queue(queue);
    prepare(&mut connection, &parked).await?;
    let mut frames = bytes::BytesMut::new();
    for record in records {
        let message =
            labelled(record.view().message().ok().flatten().cloned().unwrap_or_default(), queue);
        let publish = Publish {
            channel: CHANNEL,
            exchange: b"",
            routing_key: parked.as_bytes(),
            mandatory: true,
            message: &message,
            body_bytes: record.payload().len(),
        };
        publish
            .encode(&mut frames, connection.frame_max())
            .map_err(|oversize| Error::fatal(oversize.to_string()))?;
        connection.publish(CHANNEL, &frames.split(), record.payload());
    }
    let mut unconfirmed: std::collections::BTreeSet<u64> = (1..=records.len() as u64).collect();
    while !unconfirmed.is_empty() {
        let Event::On(_, incoming) = connection.next().await? else { continue };
        match incoming {
            Incoming::Reply(Reply::Confirm { tag, multiple: true, accepted: true }) => {
                unconfirmed = unconfirmed.split_off(&(tag + 1))
            }
            Incoming::Reply(Reply::Confirm { tag, accepted: true, .. }) => {
                _ = unconfirmed.remove(&tag)
            }
            Incoming::Reply(Reply::Blocked(reason)) => {
                return Err(Error::fatal(format!("the broker blocks publishers ({reason})")));
            }
            Incoming::Reply(Reply::ChannelClosed(refusal)) => {
                return Err(Error::fatal(refusal.text));
            }
            Incoming::Reply(Reply::Confirm { .. }) | Incoming::Message { .. } => {
                return Err(Error::fatal("the broker did not accept them"));
            }
            Incoming::Reply(_) => {}
        }
    }
    connection.close().await;
    Ok(())
}

async fn prepare(connection: &mut Connection, name: &str) -> Result<()> {
    connection.open_channel(CHANNEL).await?;
    match connection.queue_depth(CHANNEL, name).await {
        Ok(_) => {}
        Err(Failure::Refused(refusal)) if refusal.is_missing() => {
            // Replicated like the queue that they come from, but with no limit. Before 4.0 there
            // is none by default, and no way to write "none".
            let no_limit = (connection.version() >= (4, 0))
                .then(|| ("x-delivery-limit".into(), Header::I64(-1)));
            connection.open_channel(CHANNEL).await?;
            connection
                .declare_queue(
                    CHANNEL,
                    Queue::durable(
                        name,
                        Some(QueueType::Quorum),
                        Table(no_limit.into_iter().collect()),
                    ),
                )
                .await?;
        }
        Err(failure) => return Err(failure.explain("use it", |_| None)),
    }
    connection.expect(CHANNEL, Request::SelectConfirms, "turn on publisher confirms").await
}

/// Moves into one header whatever would expire, reroute or disqualify the parked copy.
fn labelled(mut message: Message, queue: &str) -> Message {
    let properties = &mut message.properties;
    let texts = [
        ("queue", Some(Text::from(queue))),
        ("exchange", message.exchange.take()),
        ("routing_key", message.routing_key.take()),
        ("expiration", properties.expiration.take()),
        ("user_id", properties.user_id.take()),
    ];
    let mut label: Vec<_> = texts
        .into_iter()
        .filter_map(|(name, text)| Some((name.into(), Header::String(text?))))
        .collect();
    let headers = &mut message.headers.get_or_insert_default().0;
    label.extend(headers.extract_if(.., |(name, _)| {
        name == "CC" || COUNTERS.iter().any(|counter| name == *counter)
    }));
    message.set_header(PARKED_HEADER.into(), Header::Table(Table(label)));
    message
}
