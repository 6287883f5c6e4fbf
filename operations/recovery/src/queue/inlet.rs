//! An inlet is a fanout exchange that leads to one queue alone, and lasts as long as a command.
//! Through it a message keeps any routing key and `CC`. Through the default exchange, a key that
//! names another queue would put a copy there.

use faucet_common_amqp::wire::{Publish, Request};
use faucet_common_amqp::{Connection, Failure};
use faucet_core::record::{Message, Table};
use faucet_core::{Error, Result};
use faucet_source_rabbitmq::Survey;
use twox_hash::XxHash64;

const PREFIX: &str = "faucet.inlet.";
/// Each function here opens it, and leaves it closed.
const CHANNEL: u16 = 2;

/// The same on every run, so that the next one removes what a killed one left.
pub fn name(from: &str, to: &str) -> String {
    format!("{PREFIX}{:016x}", XxHash64::oneshot(from.len() as u64, [from, to].concat().as_bytes()))
}

pub fn is_one(exchange: &[u8]) -> bool {
    exchange.starts_with(PREFIX.as_bytes())
}

/// Whether the default exchange would change the message's keys, or copy it elsewhere.
pub fn is_needed(message: &Message, queue: &str) -> bool {
    message.routing_key.as_ref().is_some_and(|key| key != queue) || message.header("CC").is_some()
}

/// Makes it, and says whether the user may make and use it.
pub async fn open(connection: &mut Connection, name: &str, queue: &str) -> Result<bool> {
    let arguments = &Table::default();
    connection.open_channel(CHANNEL).await?;
    let made = async {
        let (kind, auto_delete, internal) = ("fanout", true, false);
        let declare = Request::DefineExchange { name, kind, auto_delete, internal, arguments };
        connection.call(CHANNEL, declare).await?;
        connection.call(CHANNEL, Request::SelectTransactions).await?;
        publish_blank(connection, CHANNEL, name)?;
        connection.call(CHANNEL, Request::Rollback).await?;
        let bind = Request::Bind { queue, exchange: name, routing_key: "", arguments };
        connection.call(CHANNEL, bind).await?;
        connection.call(CHANNEL, Request::CloseChannel).await
    };
    match made.await {
        Ok(_) => Ok(true),
        Err(Failure::Refused(_)) => Ok(false),
        Err(Failure::Broken(error)) => Err(error),
    }
}

/// Removes those that exist. One that stays behind does no harm, so a failure is no error.
pub async fn remove(connection: &mut Connection, names: &[String]) {
    let mut channel = Survey::closed(connection, CHANNEL);
    for name in names {
        if channel.call(Request::DeleteExchange { name }).await.is_err() {
            return;
        }
    }
    if !names.is_empty() {
        let _best_effort = channel.call(Request::CloseChannel).await;
    }
}

/// On a channel whose transaction is then rolled back, it asks whether the user may publish.
pub fn publish_blank(connection: &mut Connection, channel: u16, exchange: &str) -> Result<()> {
    let (mut head, message) = (bytes::BytesMut::new(), &Message::default());
    let (exchange, routing_key) = (exchange.as_bytes(), &[][..]);
    Publish { channel, exchange, routing_key, mandatory: false, message, body_bytes: 0 }
        .encode(&mut head, connection.frame_max())
        .map_err(|oversize| Error::fatal(oversize.to_string()))?;
    connection.publish(channel, &head, &[]);
    Ok(())
}

/// The one `user_id` that the broker takes from this connection.
pub fn login(connection: &Connection) -> Option<String> {
    connection.server().user.as_ref().map(|(name, _)| name.clone())
}
