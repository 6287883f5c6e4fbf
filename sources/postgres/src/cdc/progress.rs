//! How far the changes are read, settled and saved. The slot is told only of what is saved.

use std::num::NonZeroU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use faucet_common_postgres::wire::Wire;
use faucet_core::record::RecordId;
use faucet_core::state::State;
use faucet_core::{Ack, Error, Result, SourceContext};
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::slot::{Names, lsn_text};

const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// A place among the changes. A stored format: add fields, never change one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// Every transaction that ends at or before it lies behind.
    pub lsn: u64,
    /// The last record's transaction, which may not be over, and its number there.
    pub commit: u64,
    pub index: u64,
    /// The records that lie behind, counted for this `input`. They give a [`RecordId`].
    pub rows: u64,
    pub input: NonZeroU64,
}

impl Cursor {
    pub fn new(lsn: u64) -> Self {
        Self { lsn, commit: 0, index: 0, rows: 0, input: RecordId::new_input() }
    }
}

/// Whose WAL a cursor is in. A stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub slot: String,
    pub system: String,
    pub timeline: String,
}

impl History {
    /// `wire` is a replication connection.
    pub async fn ask(wire: &mut Wire, names: &Names) -> Result<Self> {
        let identity = wire.query_one("IDENTIFY_SYSTEM").await?;
        let (system, timeline) = (identity.text(0).to_owned(), identity.text(1).to_owned());
        Ok(Self { slot: names.slot.clone(), system, timeline })
    }
}

#[derive(Serialize, Deserialize)]
struct Saved {
    history: History,
    cursor: Cursor,
}

pub struct Progress {
    state: Option<State>,
    /// `None` until a slot is known to have been made.
    history: Option<History>,
    pub read: Cursor,
    settled: Arc<Mutex<Cursor>>,
    saved: Cursor,
    saving: Option<JoinHandle<Result<Cursor>>>,
    next_save: Instant,
}

impl Progress {
    pub fn load(context: &SourceContext, names: &Names) -> Result<Self> {
        let saved = context.state.as_ref().map(State::load::<Saved>).transpose()?.flatten();
        let saved = saved.filter(|saved| saved.history.slot == names.slot);
        let cursor = saved.as_ref().map_or(Cursor::new(0), |saved| saved.cursor);
        Ok(Self {
            state: context.state.clone(),
            history: saved.map(|saved| saved.history),
            read: cursor,
            settled: Arc::new(Mutex::new(cursor)),
            saved: cursor,
            saving: None,
            next_save: Instant::now(),
        })
    }

    pub fn knows_slot(&self) -> bool {
        self.history.is_some()
    }

    /// After a failover or a restore, the same LSN may hold other changes.
    pub fn is_in(&self, history: &History) -> bool {
        self.history.as_ref() == Some(history)
    }

    /// Chooses where to go on, given the slot's place. Returns whether that is where reading stopped.
    /// `was_shared` says that another replica is known to have read from the slot meanwhile.
    pub async fn resume(
        &mut self,
        history: History,
        confirmed: u64,
        wal_end: u64,
        was_shared: bool,
    ) -> Result<bool> {
        let is_same_server = self.history.as_ref().is_some_and(|own| own.system == history.system);
        // The server would start at the slot's place without a word.
        if is_same_server && confirmed > self.read.lsn && !was_shared {
            return Err(Error::fatal(format!(
                "replication slot {:?} is at {}, and this pipeline has read only to {}: something else has read or moved it, or made it again; to go on without the changes between, remove any state and run again",
                history.slot,
                lsn_text(confirmed),
                lsn_text(self.read.lsn)
            )));
        }
        if self.is_in(&history) && (confirmed..=wal_end).contains(&self.read.lsn) {
            return Ok(true);
        }
        self.history = Some(history);
        self.start_at(confirmed).await.map(|()| false)
    }

    /// Starts a new input. Rows of the old one that are still out no longer count.
    pub async fn start_at(&mut self, lsn: u64) -> Result<()> {
        self.read = Cursor::new(lsn);
        *self.settled.lock().expect("no holder panics") = self.read;
        self.save().await.map(drop)
    }

    /// For a batch whose rows end at these places.
    pub fn ack(&self, marks: Vec<Cursor>) -> Ack {
        let settled = Arc::clone(&self.settled);
        Ack::checkpoint(move |rows| {
            let mut settled = settled.lock().expect("no holder panics");
            if let Some(mark) = marks[..rows].last().filter(|mark| mark.input == settled.input) {
                *settled = *mark;
            }
        })
    }

    /// With no row out, all that was read is settled: commits and keepalives too. Otherwise the
    /// WAL would pile up while only other tables change.
    fn settled(&self) -> Cursor {
        let settled = *self.settled.lock().expect("no holder panics");
        if settled.rows == self.read.rows { self.read } else { settled }
    }

    /// The LSN that the slot may be told. It does not wait for the disk.
    pub async fn confirmable(&mut self) -> Result<u64> {
        if self.state.is_none() {
            self.saved = self.settled();
        } else if self.saving.as_ref().is_none_or(JoinHandle::is_finished) {
            self.finish_saving().await?;
            if Instant::now() >= self.next_save {
                self.start_saving();
            }
        }
        Ok(self.saved.lsn)
    }

    /// The same once all that is settled is saved.
    pub async fn save(&mut self) -> Result<u64> {
        self.finish_saving().await?;
        self.start_saving();
        self.finish_saving().await.map(|()| self.saved.lsn)
    }

    fn start_saving(&mut self) {
        let cursor = self.settled();
        match self.state.clone().zip(self.history.clone()) {
            Some((state, history)) if cursor != self.saved => {
                let save =
                    async move { state.save(Saved { history, cursor }).await.map(|()| cursor) };
                self.saving = Some(tokio::spawn(save));
                self.next_save = Instant::now() + SAVE_INTERVAL;
            }
            _ => self.saved = cursor,
        }
    }

    async fn finish_saving(&mut self) -> Result<()> {
        let Some(saving) = &mut self.saving else { return Ok(()) };
        let saved = saving.await;
        self.saving = None;
        self.saved =
            saved.map_err(|panic| Error::fatal(format!("saving its place crashed: {panic}")))??;
        Ok(())
    }
}
