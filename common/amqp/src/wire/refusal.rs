//! Why the broker closed a channel or a connection. Its words are read here and nowhere else.

use std::fmt;

use bytes::{Buf, Bytes};
use faucet_core::record::Header;

use super::{Malformed, short_string};
use crate::QueueType;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub code: u16,
    pub reason: Reason,
    text: String,
}

/// What a reply code alone does not tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// There is no such thing. A queue whose node is down is also "not found", but it will be back.
    Missing,
    /// The user may not use this routing key.
    TopicPermission,
    /// The user may not use this queue or exchange.
    Permission,
    ExclusiveConsumer,
    /// The queue belongs to another connection.
    Locked,
    /// It exists with other settings.
    Inequivalent,
    /// A body is over the broker's `max_message_size`, which is this.
    TooLarge(usize),
    UserId,
    DirectReplyTo,
    /// A consumer's argument does not suit the queue, which is of this type.
    ArgumentFor(QueueType),
    /// The broker's `consumer_max_per_channel`.
    ConsumerLimit,
    /// A limit on connections or channels.
    Limit,
    /// The broker has given up queues of this kind.
    Deprecated,
    Other,
}

impl Refusal {
    pub const FORCED: u16 = 320;
    pub const FORBIDDEN: u16 = 403;
    pub const NOT_FOUND: u16 = 404;
    pub const LOCKED: u16 = 405;
    pub const PRECONDITION_FAILED: u16 = 406;
    pub const NOT_ALLOWED: u16 = 530;
    pub const INTERNAL_ERROR: u16 = 541;

    pub fn new(code: u16, text: String) -> Self {
        Self { code, reason: Reason::of(code, &text), text }
    }

    pub fn is_missing(&self) -> bool {
        self.reason == Reason::Missing
    }

    /// The setting in which a declaration differs from what exists, and its value there. The value
    /// is null if the setting is unset, or if long names have cut the text short.
    pub fn difference(&self) -> Option<(&str, Header)> {
        let (name, rest) = self.text.strip_prefix("inequivalent arg '")?.split_once('\'')?;
        let value = || {
            let current = rest.rsplit_once("but current is ")?.1.strip_suffix('\'')?;
            let (value, kind) = match current.strip_prefix("the value '") {
                Some(typed) => typed.rsplit_once("' of type '")?,
                None => (current.strip_prefix('\'')?, ""),
            };
            let plain = || value.parse().map(Header::I64).or(value.parse().map(Header::Bool)).ok();
            Some(plain().filter(|_| kind != "longstr").unwrap_or(Header::String(value.into())))
        };
        Some((name, value().unwrap_or(Header::Null)))
    }

    pub(super) fn decode(input: &mut Bytes) -> Result<Self, Malformed> {
        let (code, text) = (input.try_get_u16()?, short_string(input)?.to_string());
        // The text starts with the code's name, as in "NOT_FOUND - no queue 'q'".
        let text = text.split_once(" - ").map_or(&*text, |(_, reason)| reason);
        Ok(Self::new(code, text.split_whitespace().collect::<Vec<_>>().join(" ")))
    }
}

impl Reason {
    fn of(code: u16, text: &str) -> Self {
        let says = |words| text.contains(words);
        match code {
            Refusal::NOT_FOUND if text.starts_with("no ") => Self::Missing,
            Refusal::FORBIDDEN if says("access to topic") => Self::TopicPermission,
            Refusal::FORBIDDEN if says("for user") => Self::Permission,
            Refusal::FORBIDDEN if says("exclusive") => Self::ExclusiveConsumer,
            Refusal::LOCKED => Self::Locked,
            // "message size 20 is larger than configured max size 10"
            _ if text.starts_with("message size") => {
                let limit = text.rsplit(' ').next().and_then(|limit| limit.parse().ok());
                limit.map_or(Self::Other, Self::TooLarge)
            }
            Refusal::PRECONDITION_FAILED => {
                let reasons = [
                    ("type rabbit_classic_queue", Self::ArgumentFor(QueueType::Classic)),
                    ("type rabbit_quorum_queue", Self::ArgumentFor(QueueType::Quorum)),
                    ("invalid_stream_offset_arg", Self::ArgumentFor(QueueType::Stream)),
                    ("inequivalent", Self::Inequivalent),
                    ("user_id", Self::UserId),
                    ("fast reply", Self::DirectReplyTo),
                ];
                let found = reasons.into_iter().find(|(words, _)| says(words));
                found.map_or(Self::Other, |(_, reason)| reason)
            }
            Refusal::NOT_ALLOWED if says("consumers per channel") => Self::ConsumerLimit,
            Refusal::NOT_ALLOWED if says("limit") => Self::Limit,
            Refusal::INTERNAL_ERROR if says("is deprecated") => Self::Deprecated,
            _ => Self::Other,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
