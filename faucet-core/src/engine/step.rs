//! Drives one stateful step. To the stage before it, it is a destination. To the stage behind it,
//! it is a source, whose acknowledgements settle the claims that it was given.

use std::sync::Arc;

use metrics::Counter;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep_until};

use super::feed::Inbox;
use super::run_state::RunState;
use super::stage::{Rows, Stage};
use crate::claim::Claimed;
use crate::{Ack, Claim, Error, Result, Results, StatefulTransform};

pub struct StepRunner {
    pub ledger: u16,
    pub kind: String,
    pub run: Arc<RunState>,
    pub counters: [Counter; 2],
}

enum Event {
    Records(Vec<Claimed>),
    Settled(Vec<u128>),
    Deadline,
    Flush,
}

impl StepRunner {
    pub async fn run_all(
        &self,
        step: &mut dyn StatefulTransform,
        mut inbox: Inbox,
        mut stage: Stage,
    ) -> Result<()> {
        let ((watcher, mut settled), mut flush) = (unbounded_channel(), self.run.flush.subscribe());
        let mut held = 0;
        while inbox.open {
            let deadline = step.deadline();
            let event = stage.during(async {
                tokio::select! {
                    biased;
                    Some(tokens) = settled.recv() => Event::Settled(tokens),
                    () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => Event::Deadline,
                    records = inbox.next() => if inbox.open { Event::Records(records) } else { Event::Flush },
                    Ok(()) = flush.changed() => Event::Flush,
                }
            });
            let (event, mut results) = (event.await, Results::default());
            let work = match event {
                Event::Records(records) => {
                    self.counters[0].increment(records.len() as u64);
                    held += records.len();
                    let claimed = |Claimed { record, claim }| (record, Claim::new(claim));
                    step.apply(records.into_iter().map(claimed).collect(), &mut results)
                }
                Event::Settled(tokens) => step.settled(tokens, &mut results),
                Event::Deadline => step.expire(&mut results),
                Event::Flush => step.flush(&mut results),
            };
            stage.during(work).await?;
            held -= self.filter(&results);
            held -= results.claims.iter().flat_map(|(claim, _)| claim.rows()).count();
            self.hand_on(results, &watcher, &mut stage).await;
        }
        stage.drain().await;
        // What lies behind it can now end, and that settles the last of the watched records.
        drop((stage, watcher));
        loop {
            let tokens = tokio::select! {
                biased;
                tokens = settled.recv() => tokens,
                () = self.run.failed.cancelled() => None,
            };
            let (Some(tokens), mut results) = (tokens, Results::default()) else { break };
            step.settled(tokens, &mut results).await?;
            held -= self.filter(&results);
        }
        match held {
            0 => Ok(()),
            _ => Err(Error::fatal(format!("it kept {held} records; they stay at their source"))),
        }
    }

    /// Gives how many of the records that came in this settled.
    fn filter(&self, results: &Results) -> usize {
        let claims = Vec::from_iter(results.filtered.iter().flat_map(Claim::rows));
        self.run.counts().filtered.add(results.filtered.len());
        self.run.settle(&claims);
        claims.len()
    }

    async fn hand_on(
        &self,
        Results { rows, mut claims, .. }: Results,
        watcher: &UnboundedSender<Vec<u128>>,
        stage: &mut Stage,
    ) {
        self.counters[1].increment(rows.iter().filter(|row| row.is_ok()).count() as u64);
        let mut rows = rows.into_iter().map(|row| {
            row.map_err(|mut rejected| {
                rejected.error = rejected.error.clone().at(&self.kind);
                rejected
            })
        });
        // Dead letters name the input, so each input's rows go as a batch of their own.
        while let Some(input) = claims.first().map(|(claim, _)| claim.first.input) {
            let count = claims.iter().take_while(|(claim, _)| claim.first.input == input).count();
            let own: Vec<_> = claims.drain(..count).collect();
            let (run, watcher) = (Arc::downgrade(&self.run), watcher.clone());
            let ack = Ack::rows(move |rows| {
                let Some(run) = run.upgrade() else { return };
                let own = &own[rows];
                run.settle(&Vec::from_iter(own.iter().flat_map(|(claim, _)| claim.rows())));
                let tokens = Vec::from_iter(own.iter().filter_map(|(_, token)| *token));
                if !tokens.is_empty() {
                    let _run_has_ended = watcher.send(tokens);
                }
            });
            let row = self.run.ledgers[usize::from(self.ledger)].admit(count, ack, None);
            stage
                .push(Rows::batch(rows.by_ref().take(count).collect(), self.ledger, input, row))
                .await;
        }
    }
}
