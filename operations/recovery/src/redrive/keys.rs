//! Which routing keys a message can take through the default exchange, where a key that names a
//! queue would put a copy in it.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, Once};

use faucet_common_amqp::{ConnectionConfig, Failure};
use faucet_core::Result;
use faucet_core::record::Text;

use crate::lock;

const CHANNEL: u16 = 1;
/// Keys come from messages, so what is remembered of them needs a bound.
const MOST_KEYS: usize = 100_000;

pub struct QueueNames {
    connection: ConnectionConfig,
    is_taken: Mutex<HashMap<Text, bool>>,
    warning: Once,
}

impl QueueNames {
    pub fn new(connection: ConnectionConfig) -> Self {
        Self { connection, is_taken: Mutex::default(), warning: Once::new() }
    }

    /// Those of `keys` that name a queue. One that the user may not look up is taken to name none:
    /// that risks a copy, while a message that goes without its key can be lost.
    pub async fn among(&self, mut keys: HashSet<Text>) -> Result<HashSet<Text>> {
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
                        self.warning.call_once(|| tracing::warn!(
                            "the broker does not tell this user whether the key {name:?} names a queue; messages keep such keys, so a queue of that name would get a copy"
                        ));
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
