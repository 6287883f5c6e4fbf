//! Where a dead message came from, why and when, as the broker or a framework noted it.

use faucet_core::record::{Header, Message, Text};
use faucet_source_rabbitmq::PARKED_HEADER;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::queue::headers::{array, deaths, string, table, text};

#[derive(Default)]
pub struct Death {
    pub queue: Option<String>,
    pub reason: Option<String>,
    /// What a framework says went wrong.
    pub error: Option<String>,
    pub time: Option<Timestamp>,
    pub routing_key: Option<Text>,
}

/// A framework's note comes first, since it moves a message only after any retries through `x-death`.
pub fn of(message: &Message) -> Death {
    let mut death = [mass_transit, nservicebus, spring, parked, broker]
        .iter()
        .find_map(|read: &fn(&Message) -> Option<Death>| read(message))
        .unwrap_or_default();
    let arrival = || Timestamp::from_millisecond(message.header("timestamp_in_ms")?.as_i64()?).ok();
    death.time = death.time.or_else(arrival).or_else(|| stamp(message.properties.timestamp?));
    death
}

fn header(message: &Message, name: &str) -> Option<String> {
    message.header(name).and_then(string).map(|text| text.to_string())
}

/// It should be seconds, but many producers give milliseconds.
fn stamp(number: u64) -> Option<Timestamp> {
    Timestamp::from_second((if number < 1 << 35 { number } else { number / 1000 }).try_into().ok()?)
        .ok()
}

fn broker(message: &Message) -> Option<Death> {
    let last = table(deaths(message).first()?)?;
    let field = |name| text(last, name).map(|text| text.to_string());
    let time = match last.get("time") {
        Some(Header::Timestamp(seconds)) => stamp(*seconds),
        other => other.and_then(|time| stamp(time.as_i64()?.try_into().ok()?)),
    };
    let routing_key = array(last.get("routing-keys")).first().and_then(string);
    Some(Death { queue: field("queue"), reason: field("reason"), error: None, time, routing_key })
}

fn parked(message: &Message) -> Option<Death> {
    let label = table(message.header(PARKED_HEADER)?)?;
    Some(Death {
        queue: text(label, "queue").map(|queue| queue.to_string()),
        reason: Some("parked".to_owned()),
        routing_key: text(label, "routing_key"),
        ..Death::default()
    })
}

/// Its `RepublishMessageRecoverer` notes the route, and not the queue.
fn spring(message: &Message) -> Option<Death> {
    let trace = header(message, "x-exception-stacktrace");
    let error = header(message, "x-exception-message");
    if trace.is_none() && error.is_none() {
        return None;
    }
    let cause = trace.as_deref().and_then(|trace| {
        let cause = trace.rsplit("Caused by: ").next()?;
        cause.split([':', '\n', '\r']).next().map(short_type)
    });
    let routing_key = message.header("x-original-routingKey").and_then(string);
    let key = routing_key.as_ref().map(Text::to_string);
    let route = match header(message, "x-original-exchange").filter(|name| !name.is_empty()) {
        Some(exchange) => Some(format!("{exchange}/{}", key.unwrap_or_default())),
        None => key,
    };
    let queue = route.or_else(|| broker(message)?.queue);
    Some(Death {
        queue,
        reason: cause.or(Some("exception".to_owned())),
        error,
        time: None,
        routing_key,
    })
}

fn mass_transit(message: &Message) -> Option<Death> {
    let fault = header(message, "MT-Fault-ExceptionType").as_deref().map(short_type);
    let reason = fault.or_else(|| header(message, "MT-Reason"))?;
    let address = header(message, "MT-Fault-InputAddress");
    let queue =
        address.as_deref().and_then(|address| address.split('?').next()?.rsplit('/').next());
    Some(Death {
        queue: queue.map(str::to_owned),
        reason: Some(reason),
        error: header(message, "MT-Fault-Message"),
        time: header(message, "MT-Fault-Timestamp").and_then(|time| time.parse().ok()),
        routing_key: None,
    })
}

fn nservicebus(message: &Message) -> Option<Death> {
    let queue = header(message, "NServiceBus.FailedQ")?;
    // As in 2024-01-02 03:04:05:123456 Z.
    let time = header(message, "NServiceBus.TimeOfFailure")
        .and_then(|time| Offset::UTC.to_timestamp(time.get(..19)?.parse::<DateTime>().ok()?).ok());
    let fault =
        header(message, "NServiceBus.ExceptionInfo.ExceptionType").as_deref().map(short_type);
    Some(Death {
        queue: Some(queue),
        reason: fault.or(Some("exception".to_owned())),
        error: header(message, "NServiceBus.ExceptionInfo.Message"),
        time,
        routing_key: None,
    })
}

/// A class's name without its package.
fn short_type(name: &str) -> String {
    name.trim().rsplit('.').next().unwrap_or_default().to_owned()
}
