//! The connections to stream leaders, and the publishers on them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use faucet_common_stream::protocol::Node;
use faucet_common_stream::{Cluster, Connection, Create, Event, Events, RequestError};
use faucet_core::{Error, Link, Result};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::confirms::Confirms;
use crate::dedup::Names;
use crate::route::Destination;

/// A publisher's id is one byte. Lane `n` is publisher `n % 256` on connection `n / 256`.
const PUBLISHERS: usize = 256;

/// One publisher.
pub struct Lane {
    pub index: usize,
    pub publisher: u8,
    pub connection: Connection,
    /// Its producer name, or nothing if it does not deduplicate.
    pub name: String,
    pub last_id: u64,
    /// The highest id that the broker had when the lane opened, where that was asked.
    pub stored_id: u64,
}

/// What the sink shares with the tasks that hear the broker.
#[derive(Default)]
pub struct Shared {
    pub confirms: Confirms,
    /// For each connection, the stream of each publisher.
    streams: Vec<Vec<String>>,
}

/// Everything that one reconnect replaces.
pub struct Lanes {
    cluster: Arc<Cluster>,
    link: Link,
    connections: Vec<(Connection, AbortOnDropHandle<()>)>,
    pub open: HashMap<Destination, Lane>,
    pub shared: Arc<Mutex<Shared>>,
}

pub fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().expect("no holder panics")
}

impl Lanes {
    pub async fn connect(cluster: &Arc<Cluster>, link: &Link) -> Result<Self> {
        let first = cluster.any_node().await?;
        let (cluster, link) = (Arc::clone(cluster), link.clone());
        let (connections, open, shared) = Default::default();
        let mut lanes = Self { cluster, link, connections, open, shared };
        lanes.add(first);
        Ok(lanes)
    }

    /// The connection for questions that any node can answer.
    pub fn any(&self) -> &Connection {
        &self.connections[0].0
    }

    /// Opens the lane to a destination, unless it is open.
    pub async fn ensure(
        &mut self,
        destination: &Destination,
        create: Option<&Create>,
        names: Option<&Names>,
    ) -> Result<&mut Lane, RequestError> {
        if !self.open.contains_key(destination) {
            let lane = self.declare(destination, create, names).await?;
            self.open.insert(destination.clone(), lane);
        }
        Ok(self.open.get_mut(destination).expect("it is open"))
    }

    async fn declare(
        &mut self,
        Destination { stream, input }: &Destination,
        create: Option<&Create>,
        names: Option<&Names>,
    ) -> Result<Lane, RequestError> {
        let leader = self.any().leader(stream, create).await?;
        let slot = self.connection_to(&leader).await?;
        let connection = self.connections[slot].0.clone();
        let named = names.zip(*input);
        let name = named.map(|(names, input)| names.name(input, connection.peer().frame_max));
        let name = name.unwrap_or_default();
        // Entered first, so that news of the stream that follows the response is not missed.
        let publisher = {
            let streams = &mut lock(&self.shared).streams[slot];
            streams.push(stream.clone());
            (streams.len() - 1) as u8
        };
        if let Err(refusal) = connection.declare_publisher(publisher, &name, stream).await {
            lock(&self.shared).streams[slot].pop();
            return Err(refusal);
        }
        let index = slot * PUBLISHERS + usize::from(publisher);
        Ok(Lane { index, publisher, connection, name, last_id: 0, stored_id: 0 })
    }

    /// The slot of a connection to the node that has room for a publisher.
    async fn connection_to(&mut self, node: &Node) -> Result<usize> {
        let fits = |slot: &usize| {
            self.connections[*slot].0.reaches(node)
                && lock(&self.shared).streams[*slot].len() < PUBLISHERS
        };
        if let Some(slot) = (0..self.connections.len()).find(fits) {
            return Ok(slot);
        }
        let opened = self.cluster.node(node, self.any()).await?;
        Ok(self.add(opened))
    }

    fn add(&mut self, (connection, events): (Connection, Events)) -> usize {
        let slot = self.connections.len();
        lock(&self.shared).streams.push(Vec::new());
        let task = tokio::spawn(listen(events, slot, Arc::clone(&self.shared), self.link.clone()));
        self.connections.push((connection, AbortOnDropHandle::new(task)));
        slot
    }

    /// The tasks that listen end first, so that this does not count as a lost connection.
    pub async fn close(&mut self) {
        let mut closing = JoinSet::new();
        for (connection, listener) in self.connections.drain(..) {
            listener.abort();
            let _aborted = listener.await;
            closing.spawn(async move { connection.close().await });
        }
        self.open.clear();
        closing.join_all().await;
    }
}

impl Lane {
    /// Learns the highest id stored. What an earlier connection sent may still be arriving, so it
    /// asks until the answer stays the same.
    pub async fn find_stored_id(&mut self, stream: &str) -> Result<(), RequestError> {
        loop {
            let stored = self.connection.sequence(&self.name, stream).await?;
            if std::mem::replace(&mut self.stored_id, stored) == stored {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

async fn listen(mut events: Events, slot: usize, shared: Arc<Mutex<Shared>>, link: Link) {
    let first_lane = slot * PUBLISHERS;
    loop {
        let event = events.next().await;
        let Shared { confirms, streams } = &mut *lock(&shared);
        let stream = match event {
            Ok(Event::Confirmed { publisher, ids }) => {
                confirms.confirm(first_lane + usize::from(publisher), &ids);
                link.progress();
                continue;
            }
            Ok(Event::StreamUnavailable { stream }) => stream,
            Ok(Event::Rejected { publisher }) => {
                streams[slot].get(usize::from(publisher)).cloned().unwrap_or_default()
            }
            Ok(_) => continue,
            Err(cause) => {
                link.down();
                return confirms.lose(first_lane..first_lane + PUBLISHERS, &cause);
            }
        };
        link.down();
        let own = streams[slot].iter().zip(first_lane..).filter(|(name, _)| **name == stream);
        let cause = Error::connection(format!("stream {stream:?} lost its leader or was deleted"));
        confirms.lose(own.map(|(_, lane)| lane), &cause);
    }
}
