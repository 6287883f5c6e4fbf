//! Where a stream is read from, and how that is kept: in `pipeline.state` or on the broker.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::time::Duration;

use faucet_common_stream::protocol::{OffsetSpec, Request};
use faucet_common_stream::{Connection, Events, Extent};
use faucet_core::consume::Mode;
use faucet_core::record::RecordId;
use faucet_core::{Error, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::cursor::Cursor;
use crate::{StartFrom, StreamSourceConfig};

/// The broker forgets a stored offset once retention passes it, which would hide the gap. So a
/// copy is stored under the name with this suffix, raised by [`COPY_BASE`] to where retention
/// never comes. It holds the next offset, so it can also say "nothing is read yet".
pub const COPY_SUFFIX: &str = ".faucet-v1";
const COPY_BASE: u64 = 1 << 62;

/// The place between two offsets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub next: u64,
    /// When the offset before was written. It tells the stream from a later one of its name.
    pub written_ms: Option<i64>,
}

/// This source's part of the state file, by stream. A stored format: add fields, never change one.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Positions {
    pub streams: BTreeMap<String, Saved>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Saved {
    #[serde(flatten)]
    pub mark: Mark,
    /// The input in record ids. It stands for this stream, read on from the offset `since`.
    pub input: NonZeroU64,
    pub since: u64,
    /// The stream's end at the last start. It identifies the stream before any row is settled.
    pub witness: Option<Mark>,
}

/// How far one stream's rows are settled.
pub struct Progress {
    pub stream: String,
    pub input: NonZeroU64,
    pub witness: Option<Mark>,
    pub settled: watch::Sender<Mark>,
    pub state: Option<watch::Sender<Positions>>,
}

impl Progress {
    pub fn settle(&self, mark: Mark) {
        self.settled.send_replace(mark);
        let Some(state) = &self.state else { return };
        state.send_modify(|positions| {
            positions.streams.get_mut(&self.stream).expect("it was saved at the start").mark = mark;
        });
    }
}

/// A position kept on the broker. As with other clients, it is the last offset processed.
pub struct Bookmark {
    name: String,
    copy: String,
    stream: String,
}

impl Bookmark {
    pub fn new(config: &StreamSourceConfig, stream: &str) -> Option<Self> {
        let name = config.consumer_name.clone()?;
        Some(Self { copy: format!("{name}{COPY_SUFFIX}"), name, stream: stream.to_owned() })
    }

    /// The next offset to read.
    pub async fn load(&self, connection: &Connection) -> Result<Option<u64>> {
        if let Some(last) = connection.stored_offset(&self.name, &self.stream).await? {
            return Ok(Some(last.wrapping_add(1)));
        }
        let copy = connection.stored_offset(&self.copy, &self.stream).await?;
        Ok(copy.and_then(|copy| copy.checked_sub(COPY_BASE)))
    }

    /// The broker does not answer this.
    pub fn store(&self, connection: &Connection, next: u64) {
        let stream = &self.stream;
        let entries =
            [(&self.copy, next.checked_add(COPY_BASE)), (&self.name, next.checked_sub(1))];
        for (name, offset) in entries {
            offset
                .inspect(|&offset| connection.send(&Request::StoreOffset { name, stream, offset }));
        }
    }

    /// Stores it until it reads back, unless the stored position is further on.
    pub async fn advance(&self, connection: &Connection, next: u64) -> Result<()> {
        for pause in [0, 0, 10, 50, 200, 500, 1000, 2000] {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            if self.load(connection).await? >= Some(next) {
                return Ok(());
            }
            self.store(connection, next);
        }
        Err(Error::connection(format!(
            "the broker does not store the position of {:?} in stream {:?}; its log says why",
            self.name, self.stream
        )))
    }
}

/// A connection to a stream's leader, before it subscribes.
pub struct Survey<'a> {
    pub connection: &'a Connection,
    pub events: &'a mut Events,
    pub stream: &'a str,
}

enum Before {
    Written(i64),
    Removed,
    NotWritten,
}

impl Survey<'_> {
    /// Decides where to start and, in static mode, where to stop.
    pub async fn start(
        &mut self,
        config: &StreamSourceConfig,
        saved: Option<Saved>,
    ) -> Result<(Cursor, Saved)> {
        let stream = self.stream;
        let extent = self.connection.extent(self.events, stream).await?;
        let mut comparisons = Vec::new();
        for mark in saved.into_iter().flat_map(|saved| [Some(saved.mark), saved.witness]).flatten()
        {
            comparisons.extend(self.is_same_stream(mark).await?);
        }
        let replaced = comparisons.contains(&false);
        let resumed = match Bookmark::new(config, stream) {
            Some(bookmark) => bookmark.load(self.connection).await?,
            None if replaced => {
                tracing::warn!(
                    "stream {stream:?} is not the one whose position was saved, so it is read from its start"
                );
                Some(extent.first)
            }
            None => saved.map(|saved| saved.mark.next),
        };
        let mut cursor = Cursor::new(stream, config.on_gap);
        cursor.until = (config.bounds.mode == Mode::Static).then_some(extent.end);
        cursor.known_end = extent.end;
        cursor.not_before_ms = config.start_from_timestamp_ms.filter(|_| resumed.is_none());
        cursor.next = match resumed {
            Some(next) => next,
            None => self.first_wanted(config, extent).await?,
        };
        cursor.skip_to(extent.first)?;

        let next = cursor.next;
        let written_ms = match self.before(next).await? {
            Before::Written(ms) => Some(ms),
            Before::Removed => None,
            Before::NotWritten => {
                tracing::warn!("stream {stream:?} has not reached offset {next} yet");
                None
            }
        };
        let fresh = || (RecordId::new_input(), next);
        // Ids are used again only for a stream that is proven to be the same.
        let proven = !replaced && !comparisons.is_empty();
        let same_input = saved.filter(|saved| proven && resumed >= Some(saved.since));
        let (input, since) = same_input.map_or_else(fresh, |saved| (saved.input, saved.since));
        let witness = extent.written_ms.map(|ms| Mark { next: extent.end, written_ms: Some(ms) });
        Ok((cursor, Saved { mark: Mark { next, written_ms }, input, since, witness }))
    }

    /// After a reconnect, makes sure that the stream is still the one that was being read.
    /// Returns its end.
    pub async fn recognise(&mut self, mark: Mark) -> Result<u64> {
        let extent = self.connection.extent(self.events, self.stream).await?;
        match self.is_same_stream(mark).await? {
            None | Some(true) => Ok(extent.end),
            Some(false) => Err(Error::fatal(format!(
                "stream {:?} no longer holds what was read from it: it was created anew, or lost its end; run again to read it from its start",
                self.stream
            ))),
        }
    }

    async fn first_wanted(&mut self, config: &StreamSourceConfig, extent: Extent) -> Result<u64> {
        if let Some(ms) = config.start_from_timestamp_ms {
            let chunk = self.connection.peek(self.events, self.stream, OffsetSpec::Timestamp(ms));
            return Ok(chunk.await?.map_or(extent.end, |chunk| chunk.first));
        }
        let end = if config.start_from == StartFrom::End { extent.end } else { extent.first };
        Ok(config.start_from_offset.unwrap_or(end))
    }

    /// Whether this is the stream in which the mark was made, if that can still be told.
    async fn is_same_stream(&mut self, mark: Mark) -> Result<Option<bool>> {
        let Some(expected) = mark.written_ms else { return Ok(None) };
        Ok(match self.before(mark.next).await? {
            Before::Written(ms) => Some(ms == expected),
            Before::Removed => None,
            Before::NotWritten => Some(false),
        })
    }

    /// What became of the offset before `next`.
    async fn before(&mut self, next: u64) -> Result<Before> {
        let Some(last) = next.checked_sub(1) else { return Ok(Before::Removed) };
        Ok(match self.connection.peek(self.events, self.stream, OffsetSpec::Offset(last)).await? {
            Some(chunk) if chunk.first > last => Before::Removed,
            Some(chunk) if chunk.end > last => Before::Written(chunk.written_ms),
            _ => Before::NotWritten,
        })
    }
}
