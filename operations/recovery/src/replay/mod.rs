//! Sends dead letters through their pipeline again.

mod letter;

use std::sync::{Arc, Mutex};

use faucet_core::dead_letter::Envelope;
use faucet_core::record::Position;
use faucet_core::{Error, ErrorKind, Pipeline, Record, Result, Summary};
use indexmap::IndexMap;

use crate::run::{Ends, Holds, Resume, Sorter, is_wrapper};
use crate::{Look, Store, lock, printable};

/// Reasons hold names from the letters, so their number needs a bound.
const MOST_REASONS: usize = 20;

/// Which letters to send, and from where.
#[derive(Debug, Clone, Default)]
pub struct Choice {
    /// With none, all.
    pub kinds: Vec<ErrorKind>,
    /// Through all the present steps, in place of from where each failed.
    pub from_start: bool,
}

/// One pass over one store.
pub struct Replay(Arc<Mutex<Triage>>);

impl Replay {
    pub fn new(pipeline: &Pipeline, choice: &Choice) -> Self {
        let (pipeline, choice) = (pipeline.clone(), choice.clone());
        Self(Arc::new(Mutex::new(Triage { pipeline, choice, sent: 0, stay: IndexMap::new() })))
    }

    /// Counts what would be sent and what would stay.
    pub async fn rehearse(&self, store: &Store, look: Look) -> Result<()> {
        store.look(self.0.clone(), look).await
    }

    /// Has `run` run the replay's pipeline, and takes what that delivered out of the store.
    pub async fn send(
        &self,
        store: &Store,
        run: impl AsyncFnOnce(Pipeline) -> Result<Summary>,
    ) -> Result<Summary> {
        let pipeline = |ends: Ends| {
            let mut pipeline = lock(&self.0).pipeline.clone();
            ends.attach(&mut pipeline, self.0.clone(), Holds::Letters);
            pipeline
        };
        match store {
            Store::File(file) => {
                let opened = file.open()?;
                let ran = run(pipeline(opened.ends())).await;
                // What a failed run did deliver is retired too.
                let committed = if self.sent() > 0 { opened.commit() } else { Ok(()) };
                opened.close();
                match (ran, committed) {
                    (Err(first), Err(second)) => Err(Error::fatal(format!("{first}\n{second}"))),
                    (ran, committed) => committed.and(ran),
                }
            }
            #[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
            Store::Queue(queue) => {
                queue.known_depth().await?;
                run(pipeline(queue.ends())).await
            }
        }
    }

    pub fn sent(&self) -> u64 {
        lock(&self.0).sent
    }

    /// How many letters stay untried.
    pub fn kept(&self) -> u64 {
        lock(&self.0).stay.values().map(|(count, _)| count).sum()
    }

    /// Why they stay, with a count for each reason.
    pub fn reasons(&self) -> Vec<String> {
        let line = |(reason, (count, first)): (&String, &(u64, Position))| {
            printable(&format!("{count} (first at {first}): {reason}"))
        };
        lock(&self.0).stay.iter().map(line).collect()
    }
}

/// Decides which letters are sent, and counts why the others stay.
struct Triage {
    pipeline: Pipeline,
    choice: Choice,
    sent: u64,
    /// For each reason, how many stay and where the first is.
    stay: IndexMap<String, (u64, Position)>,
}

impl Triage {
    fn take(&self, stored: &Record) -> Result<(Record, Resume), String> {
        let letter = Envelope::parse(stored.payload()).map_err(|problem| {
            // The details differ from line to line, and `dlq inspect` shows them.
            problem.split(':').next().unwrap_or_default().to_owned()
        })?;
        // The engine keeps one in a file if the queue refuses what it holds as too large.
        if is_wrapper(&letter) {
            return self.take(&letter.into_original(&self.pipeline.limits));
        }
        let Choice { kinds, from_start } = &self.choice;
        if !kinds.is_empty() && !kinds.contains(&letter.error.kind) {
            return Err("of another kind".to_owned());
        }
        if letter.pipeline != self.pipeline.name {
            return Err(format!(
                "from pipeline {:?}; if this is that pipeline, pass --set name={}",
                letter.pipeline, letter.pipeline
            ));
        }
        let resume = match from_start {
            true => letter::restart(&letter, &self.pipeline)?,
            false => Resume::at_failure(&letter, &self.pipeline)?,
        };
        Ok((letter::revive(letter, &resume, &self.pipeline)?, resume))
    }
}

impl Sorter for Triage {
    fn sort(&mut self, stored: &Record) -> Option<(Record, Resume)> {
        let mut reason = match self.take(stored) {
            Ok(taken) => {
                self.sent += 1;
                return Some(taken);
            }
            Err(reason) => reason,
        };
        if self.stay.len() >= MOST_REASONS && !self.stay.contains_key(&reason) {
            reason = "for other reasons".to_owned();
        }
        self.stay.entry(reason).or_insert_with(|| (0, stored.position.clone())).0 += 1;
        None
    }
}
