//! Which routing keys a message can take through the default exchange, where a key that names a
//! queue would put a copy in it.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, Once};

use faucet_common_amqp::{ConnectionConfig, Failure};
use faucet_core::Result;
use faucet_core::record::{Header, Message, Text};

use super::{Progress, headers};
use crate::lock;

const CHANNEL: u16 = 1;
/// Keys come from messages, so what is remembered of them needs a bound.
const MOST_KEYS: usize = 100_000;

pub struct QueueNames {
    connection: ConnectionConfig,
    is_taken: Mutex<HashMap<Text, bool>>,
    progress: Progress,
    warned_of_secret: Once,
    warned_of_taken: Once,
}

impl QueueNames {
    pub fn new(connection: ConnectionConfig, progress: Progress) -> Self {
        let (warned_of_secret, warned_of_taken) = (Once::new(), Once::new());
        Self { connection, is_taken: Mutex::default(), progress, warned_of_secret, warned_of_taken }
    }

    /// Takes from each message's keys those that name any queue but its destination.
    pub async fn leave_out(&self, routes: Vec<(&mut Vec<Text>, &Text)>) -> Result<()> {
        let mut others = HashSet::new();
        for (keys, queue) in &routes {
            others.extend(keys.iter().filter(|key| key != queue).cloned());
        }
        let taken = self.among(others).await?;
        for (keys, queue) in routes {
            for key in keys.extract_if(.., |key| *key != *queue && taken.contains(key)) {
                self.warned_of_taken.call_once(|| self.progress.warn(format!(
                    "a message that had the key {key:?} goes without it, since a queue of that name could get a copy; should it die again, it is kept only if its dead-letter exchange routes the key {queue:?} or its queue sets x-dead-letter-routing-key"
                )));
            }
        }
        Ok(())
    }

    /// Those of `keys` that name a queue. One that the user may not look up is taken to name none:
    /// that risks a copy, while a message that goes without its key can be lost.
    async fn among(&self, mut keys: HashSet<Text>) -> Result<HashSet<Text>> {
        let unknown: Vec<Text> = {
            let mut known = lock(&self.is_taken);
            if known.len() > MOST_KEYS {
                known.clear();
            }
            keys.iter().filter(|key| !known.contains_key(*key)).cloned().collect()
        };
        if !unknown.is_empty() {
            self.look_up(unknown).await?;
        }
        let known = lock(&self.is_taken);
        keys.retain(|key| known.get(key) != Some(&false));
        Ok(keys)
    }

    /// It connects each time, since nothing would send heartbeats in between.
    async fn look_up(&self, keys: Vec<Text>) -> Result<()> {
        let mut connection = self.connection.dialer("recovery")?.connect().await?;
        connection.open_channel(CHANNEL).await?;
        for key in keys {
            let is_taken = match key.as_str().filter(|name| !name.is_empty()) {
                None => false,
                Some(name) => match connection.queue_depth(CHANNEL, name).await {
                    Ok(_) => true,
                    Err(Failure::Broken(error)) => return Err(error),
                    Err(failure) if failure.is_forbidden() => {
                        self.warned_of_secret.call_once(|| self.progress.warn(format!(
                            "the broker does not tell this user whether the key {name:?} names a queue; messages keep such keys, so a queue of that name would get a copy"
                        )));
                        connection.open_channel(CHANNEL).await?;
                        false
                    }
                    Err(Failure::Refused(refusal)) => {
                        connection.open_channel(CHANNEL).await?;
                        !refusal.is_missing()
                    }
                },
            };
            lock(&self.is_taken).insert(key, is_taken);
        }
        connection.close().await;
        Ok(())
    }
}

/// Gives the routing key, and sets the headers that hold the other keys and the queue's name.
pub fn spread_keys(message: &mut Message, keys: &[Text], queue: Text) -> Text {
    headers::remove(message, &["CC", "BCC"]);
    let Some((first, others)) = keys.split_first() else { return queue };
    if !others.is_empty() {
        let others = others.iter().cloned().map(Header::String).collect();
        message.set_header("CC".into(), Header::Array(others));
    }
    if !keys.contains(&queue) {
        message.set_header("BCC".into(), Header::Array(vec![Header::String(queue)]));
    }
    first.clone()
}
