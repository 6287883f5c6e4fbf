//! What about a row could make the broker close the channel.
//!
//! A closed channel takes with it the confirms of rows that were already queued, and resending
//! those would duplicate them. So a row with a trait that the broker has not yet accepted is
//! published alone: if the channel closes, it is the guilty one and no other is in doubt.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use faucet_common_amqp::wire::Refusal;
use faucet_core::record::{Header, Message, Text};
use faucet_core::{ErrorKind, RowError};
use tokio::time::Instant;

/// Sizes are proven in steps of this, since a size limit is nearly always a multiple of it.
const SIZE_STEP: usize = 512;
/// How long rows fail for a refused name before the broker is asked again.
const REFUSAL_LASTS: Duration = Duration::from_secs(1);
/// Names come from records, so what is remembered of them needs a bound.
const MOST_NAMES: usize = 100_000;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Name {
    Exchange(String),
    User(Text),
    DirectReplyTo,
    /// The broker takes `BCC` off a return, so a row that might come back has to go alone.
    BlindRoute {
        exchange: String,
        key: Vec<u8>,
        copies: Vec<u8>,
    },
}

#[derive(Debug, Clone, Default)]
pub struct Risks {
    body_bytes: usize,
    names: Vec<Name>,
}

impl Risks {
    /// `exchange` is given when it came from a template.
    pub fn of(body_bytes: usize, exchange: Option<&str>, message: &Message) -> Self {
        let properties = &message.properties;
        let exchange = exchange.map(|name| Name::Exchange(name.to_owned()));
        let user = properties.user_id.as_ref().map(|user| Name::User(user.to_string().into()));
        let reply_to = properties
            .reply_to
            .as_ref()
            .filter(|queue| *queue == "amq.rabbitmq.reply-to")
            .map(|_| Name::DirectReplyTo);
        Self { body_bytes, names: [exchange, user, reply_to].into_iter().flatten().collect() }
    }

    /// For a row that may differ from another in its `BCC` alone.
    pub fn add_blind_route(&mut self, exchange: &str, key: &[u8], copies: &Header) {
        let (exchange, key, copies) = (exchange.to_owned(), key.to_vec(), copies.to_json());
        self.names.push(Name::BlindRoute { exchange, key, copies });
    }

    pub fn blind_route(&self) -> Option<&Name> {
        self.names.iter().find(|name| matches!(name, Name::BlindRoute { .. }))
    }
}

pub enum Outlook {
    Proven,
    Unproven,
    Doomed(RowError),
}

/// What the broker has accepted and refused on this connection.
#[derive(Default)]
pub struct Experience {
    proven_bytes: usize,
    size_limit: Option<usize>,
    accepted: HashSet<Name>,
    refused: HashMap<Name, (Instant, RowError)>,
}

impl Experience {
    pub fn outlook(&self, risks: &Risks, now: Instant) -> Outlook {
        if let Some(limit) = self.size_limit.filter(|limit| risks.body_bytes > *limit) {
            return Outlook::Doomed(too_large(risks.body_bytes, limit));
        }
        let mut refusals = risks.names.iter().filter_map(|name| self.refused.get(name));
        if let Some((_, error)) = refusals.find(|(until, _)| now < *until) {
            return Outlook::Doomed(error.clone());
        }
        let fits = risks.body_bytes <= self.size_limit.unwrap_or(self.proven_bytes.max(SIZE_STEP));
        if fits && risks.names.iter().all(|name| self.accepted.contains(name)) {
            Outlook::Proven
        } else {
            Outlook::Unproven
        }
    }

    pub fn accept(&mut self, risks: &Risks) {
        self.proven_bytes = self.proven_bytes.max(risks.body_bytes.next_multiple_of(SIZE_STEP));
        if self.accepted.len() > MOST_NAMES {
            self.accepted.clear();
        }
        self.accepted.extend(risks.names.iter().cloned());
    }

    /// Learns from a row that was returned.
    pub fn distrust_route(&mut self, risks: &Risks) {
        if let Some(route) = risks.blind_route() {
            self.accepted.remove(route);
        }
    }

    /// Learns from the refusal of a row that was alone. Gives its error, or `None` if the refusal
    /// is of the sink's fixed exchange, and so of every row.
    pub fn refuse(&mut self, risks: &Risks, refusal: &Refusal, now: Instant) -> Option<RowError> {
        let named = |wanted: fn(&Name) -> bool| risks.names.iter().find(|name| wanted(name));
        let rejected =
            RowError::new(ErrorKind::Rejected, format!("the broker refused it: {refusal}"));
        let (guilty, error) = match refusal.code {
            _ if is_about_the_exchange(refusal) => {
                let name @ Name::Exchange(exchange) =
                    named(|name| matches!(name, Name::Exchange(_)))?
                else {
                    return None;
                };
                let missing = RowError::new(
                    ErrorKind::Route,
                    format!("exchange {exchange:?} does not exist"),
                );
                (Some(name), if refusal.code == Refusal::NOT_FOUND { missing } else { rejected })
            }
            // "message size 20 is larger than configured max size 10"
            _ if refusal.text.starts_with("message size") => {
                self.size_limit =
                    refusal.text.rsplit(' ').next().and_then(|limit| limit.parse().ok());
                (None, self.size_limit.map_or(rejected, |limit| too_large(risks.body_bytes, limit)))
            }
            _ if refusal.text.contains("user_id") => {
                (named(|name| matches!(name, Name::User(_))), rejected)
            }
            _ if refusal.text.contains("fast reply") => {
                (named(|name| *name == Name::DirectReplyTo), rejected)
            }
            _ => (None, rejected),
        };
        if let Some(name) = guilty {
            if self.refused.len() > MOST_NAMES {
                self.refused.clear();
            }
            self.accepted.remove(name);
            self.refused.insert(name.clone(), (now + REFUSAL_LASTS, error.clone()));
        }
        Some(error)
    }
}

/// A topic permission depends on the row's key; any other 403 or 404 is about the exchange.
pub fn is_about_the_exchange(refusal: &Refusal) -> bool {
    refusal.code == Refusal::NOT_FOUND
        || (refusal.code == Refusal::FORBIDDEN && !refusal.is_topic_permission())
}

fn too_large(bytes: usize, limit: usize) -> RowError {
    RowError::new(
        ErrorKind::TooLarge,
        format!("the body is {bytes} bytes, over the broker's max_message_size of {limit}"),
    )
}
