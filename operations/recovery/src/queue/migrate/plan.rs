//! What a migration declares: each queue as its new type can have it, and the routes that lead to it.

use std::collections::{BTreeSet, HashSet};

use faucet_core::record::{Header, Table};

use crate::queue::management::{Binding, Exchange, ListedQueue};
use crate::queue::{Kind, headers, inlet};

const LACKING_IN_QUORUM: [&str; 4] =
    ["x-max-priority", "x-queue-mode", "x-queue-version", "x-queue-master-locator"];
const LACKING_IN_CLASSIC: [&str; 9] = [
    "x-delivery-limit",
    "x-dead-letter-strategy",
    "x-quorum-initial-group-size",
    "x-quorum-target-group-size",
    "x-max-in-memory-length",
    "x-max-in-memory-bytes",
    "x-delayed-retry-type",
    "x-delayed-retry-min",
    "x-delayed-retry-max",
];

pub struct Declaration {
    pub kind: Kind,
    pub arguments: Table,
    /// How it differs from the old queue.
    pub changes: Vec<String>,
    /// The queues that its dead letters may go to.
    pub dead_letter_queues: Vec<String>,
}

/// The new queue, or why there can be none.
pub fn declaration(old: &ListedQueue, kind: Option<Kind>) -> Result<Declaration, &'static str> {
    let was = match old.kind.as_deref() {
        _ if old.exclusive => return Err("it is exclusive to one connection"),
        _ if old.auto_delete => return Err("it is auto-delete, so reading it would delete it"),
        None | Some("classic") => Kind::Classic,
        Some("quorum") => Kind::Quorum,
        Some(_) => return Err("it is neither a classic nor a quorum queue"),
    };
    let (kind, mut arguments, mut changes) = (kind.unwrap_or(was), Table::default(), Vec::new());
    let lacking: &[&str] =
        if kind == Kind::Quorum { &LACKING_IN_QUORUM } else { &LACKING_IN_CLASSIC };
    for (name, value) in old.arguments.0.iter().cloned() {
        if kind != was && lacking.iter().any(|own| name == **own) {
            changes.push(format!("{name} is left out, since {kind} queues lack it"));
        } else if kind == Kind::Quorum
            && name == *"x-overflow"
            && value == Header::String("reject-publish-dlx".into())
        {
            changes.push(
                "x-overflow becomes reject-publish, since quorum queues lack reject-publish-dlx"
                    .to_owned(),
            );
            arguments.set(name, Header::String("reject-publish".into()));
        } else {
            arguments.set(name, value);
        }
    }
    arguments.set("x-queue-type".into(), Header::String(kind.to_string().into()));
    if !old.durable {
        changes.push("it becomes durable".to_owned());
    }
    if let Some(policy) = old.policy.as_ref().filter(|policy| !policy.is_empty()) {
        changes.push(format!("the policy {policy:?} is not copied; set it on the new broker"));
    }
    Ok(Declaration { kind, arguments, changes, dead_letter_queues: Vec::new() })
}

/// The queues that are bound to the dead-letter exchange in its arguments, under a key that may fit.
pub fn dead_letter_queues(
    old: &ListedQueue,
    exchanges: &[Exchange],
    bindings: &[Binding],
) -> Vec<String> {
    let named = |key| headers::text(&old.arguments, key).map(|name| name.to_string());
    let Some(exchange) = named("x-dead-letter-exchange") else { return Vec::new() };
    let key = named("x-dead-letter-routing-key");
    if exchange.is_empty() {
        return key.into_iter().collect();
    }
    let is_direct = exchanges.iter().any(|own| own.name == exchange && own.kind == "direct");
    let key = key.filter(|_| is_direct);
    let fits = |binding: &&Binding| {
        binding.source == exchange
            && binding.destination_type == "queue"
            && key.as_ref().is_none_or(|key| *key == binding.routing_key)
    };
    bindings.iter().filter(fits).map(|binding| binding.destination.clone()).collect()
}

pub struct Routes {
    pub exchanges: Vec<Exchange>,
    pub bindings: Vec<Binding>,
}

/// The bindings of these queues, and the exchanges that their messages come through or go to.
pub fn routes(
    queues: &[&ListedQueue],
    mut exchanges: Vec<Exchange>,
    mut bindings: Vec<Binding>,
) -> Routes {
    let named = |table: &Table, key| headers::text(table, key).map(|name| name.to_string());
    let names: HashSet<_> = queues.iter().map(|queue| queue.name.as_str()).collect();
    bindings
        .retain(|binding| !binding.source.is_empty() && !inlet::is_one(binding.source.as_bytes()));
    let dead_letters = queues.iter().flat_map(|queue| {
        [
            named(&queue.arguments, "x-dead-letter-exchange"),
            named(&queue.effective_policy_definition, "dead-letter-exchange"),
        ]
    });
    let mut needed: BTreeSet<String> = dead_letters.flatten().collect();
    let is_needed =
        |binding: &Binding, needed: &BTreeSet<String>| match binding.destination_type.as_str() {
            "queue" => names.contains(binding.destination.as_str()),
            _ => needed.contains(&binding.destination),
        };
    loop {
        let sources =
            bindings.iter().filter(|own| is_needed(own, &needed)).map(|own| own.source.clone());
        let alternates = exchanges.iter().filter_map(|exchange| {
            let alternate = named(&exchange.arguments, "alternate-exchange")?;
            (needed.contains(&exchange.name) || needed.contains(&alternate))
                .then(|| [exchange.name.clone(), alternate])
        });
        let more: Vec<_> =
            sources.chain(alternates.flatten()).filter(|name| !needed.contains(name)).collect();
        if more.is_empty() {
            break;
        }
        needed.extend(more);
    }
    // The broker has its own.
    exchanges.retain(|own| {
        needed.contains(&own.name) && !own.name.is_empty() && !own.name.starts_with("amq.")
    });
    bindings.retain(|binding| is_needed(binding, &needed));
    Routes { exchanges, bindings }
}
