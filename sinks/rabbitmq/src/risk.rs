//! What about a row could make the broker close the channel.
//!
//! A closed channel takes with it the confirms of rows that were already queued, and resending
//! those would duplicate them. So a row with a trait that the broker has not yet accepted is
//! published alone: if the channel closes, it is the guilty one and no other is in doubt. Where
//! many rows would go alone, a `dry_run` asks about them all at once.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use faucet_common_amqp::wire::{Reason, Refusal};
use faucet_core::record::{Header, Message, Text};
use faucet_core::{ErrorKind, RowError};
use tokio::time::Instant;

/// Sizes are proven in steps of this, since a size limit is nearly always a multiple of it.
pub const SIZE_STEP: usize = 512;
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
    pub body_bytes: usize,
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

    /// The names that the broker checks in a dry run too.
    pub fn checked_names(&self) -> impl Iterator<Item = &Name> {
        self.names.iter().filter(|name| matches!(name, Name::Exchange(_) | Name::User(_)))
    }

    pub fn of_dry_run(&self, body_bytes: usize) -> Self {
        Self { body_bytes, names: self.checked_names().cloned().collect() }
    }

    pub fn user(&self) -> Option<&Text> {
        self.names
            .iter()
            .find_map(|name| if let Name::User(user) = name { Some(user) } else { None })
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
        if risks.body_bytes <= self.fitting_bytes()
            && risks.names.iter().all(|name| self.accepts(name))
        {
            Outlook::Proven
        } else {
            Outlook::Unproven
        }
    }

    /// The largest body that is known to fit.
    pub fn fitting_bytes(&self) -> usize {
        self.size_limit.unwrap_or(self.proven_bytes.max(SIZE_STEP))
    }

    pub fn accepts(&self, name: &Name) -> bool {
        self.accepted.contains(name)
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

    /// Learns from the refusal of a dry run, or of a row that was alone. Gives its error, or `None`
    /// if the refusal is of the sink's fixed exchange, and so of every row.
    pub fn refuse(&mut self, risks: &Risks, refusal: &Refusal, now: Instant) -> Option<RowError> {
        let named = |wanted: fn(&Name) -> bool| risks.names.iter().find(|name| wanted(name));
        let rejected =
            RowError::new(ErrorKind::Rejected, format!("the broker refused it: {refusal}"));
        let (guilty, error) = match refusal.reason {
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
            Reason::TooLarge(limit) => {
                self.size_limit = Some(limit);
                (None, too_large(risks.body_bytes, limit))
            }
            Reason::UserId => (named(|name| matches!(name, Name::User(_))), rejected),
            Reason::DirectReplyTo => (named(|name| *name == Name::DirectReplyTo), rejected),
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
        || (refusal.code == Refusal::FORBIDDEN && refusal.reason != Reason::TopicPermission)
}

fn too_large(bytes: usize, limit: usize) -> RowError {
    RowError::new(
        ErrorKind::TooLarge,
        format!("the body is {bytes} bytes, over the broker's max_message_size of {limit}"),
    )
}
