//! Drives one stateful step. To the stage before it, it is a destination. To the stage behind it,
//! it is a source, whose acknowledgements settle the claims that it was given.

use std::ops::Range;
use std::sync::Arc;

use metrics::Counter;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep_until};

use super::feed::Inbox;
use super::run_state::RunState;
use super::stage::{Rows, Stage};
use crate::claim::Claimed;
use crate::tap::TapPoint;
use crate::{Ack, Claim, Error, Result, Results, RowError, StatefulTransform};

pub struct StepRunner {
    pub ledger: u16,
    pub kind: String,
    pub run: Arc<RunState>,
    pub counters: [Counter; 2],
    pub tap: TapPoint,
}

enum Event {
    Records(Vec<Claimed>),
    Settled(Vec<u128>),
    Refused(u128, RowError),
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
                    Some(event) = settled.recv() => event,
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
                Event::Refused(token, _) => step.refused(token, &mut results),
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
            let event = tokio::select! {
                biased;
                event = settled.recv() => event,
                () = self.run.failed.cancelled() => None,
            };
            let mut results = Results::default();
            match event {
                Some(Event::Settled(tokens)) => step.settled(tokens, &mut results).await?,
                Some(Event::Refused(token, error)) => {
                    step.refused(token, &mut results).await?;
                    held -= self.refuse(step, &mut results, &error).await?;
                }
                _ => break,
            }
            held -= self.filter(&results);
        }
        match held {
            0 => Ok(()),
            _ if self.run.is_leaving() => Ok(()),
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

    /// Nothing can go on any more, so what the step passes in place of a refused record is refused
    /// too. Gives how many of the records that came in this settled.
    async fn refuse(
        &self,
        step: &mut dyn StatefulTransform,
        results: &mut Results,
        error: &RowError,
    ) -> Result<usize> {
        let mut count = 0;
        while let Some((claim, token)) = results.claims.pop() {
            for claim in claim.rows().filter(|claim| self.run.can_refuse(*claim)) {
                self.run.refuse(claim, error);
                self.run.settle(&[claim]);
                count += 1;
            }
            if let Some(token) = token {
                step.refused(token, results).await?;
            }
        }
        self.run.counts().dropped.add(count);
        Ok(count)
    }

    async fn hand_on(
        &self,
        Results { rows, mut claims, .. }: Results,
        watcher: &UnboundedSender<Event>,
        stage: &mut Stage,
    ) {
        self.counters[1].increment(rows.iter().filter(|row| row.is_ok()).count() as u64);
        self.tap.offer(rows.iter().flatten());
        let mut rows = rows.into_iter().map(|row| {
            row.map_err(|mut rejected| {
                rejected.error = rejected.error.clone().at(&self.kind);
                rejected
            })
        });
        // Dead letters name the input, so each input's rows go as a batch of their own.
        while let Some(input) = claims.first().map(|(claim, _)| claim.first.input) {
            let count = claims.iter().take_while(|(claim, _)| claim.first.input == input).count();
            let mut own: Vec<_> = claims.drain(..count).collect();
            let can_refuse =
                own.iter().flat_map(|(claim, _)| claim.rows()).all(|it| self.run.can_refuse(it));
            let (run, watcher) = (Arc::downgrade(&self.run), watcher.clone());
            let mut answer = move |rows: Range<usize>, error: Option<&RowError>| {
                let Some(run) = run.upgrade() else { return };
                if let Some(error) = error {
                    let (claim, token) = &mut own[rows.start];
                    if let Some(token) = token.take() {
                        let _run_has_ended = watcher.send(Event::Refused(token, error.clone()));
                    }
                    return claim.rows().for_each(|claim| run.refuse(claim, error));
                }
                let own = &own[rows];
                run.settle(&Vec::from_iter(own.iter().flat_map(|(claim, _)| claim.rows())));
                let tokens = Vec::from_iter(own.iter().filter_map(|(_, token)| *token));
                if !tokens.is_empty() {
                    let _run_has_ended = watcher.send(Event::Settled(tokens));
                }
            };
            let ack = match can_refuse {
                true => Ack::Answers(Box::new(answer)),
                false => Ack::rows(move |rows| answer(rows, None)),
            };
            let row = self.run.ledgers[usize::from(self.ledger)].admit(count, ack, None);
            stage
                .push(Rows::batch(rows.by_ref().take(count).collect(), self.ledger, input, row))
                .await;
        }
    }
}
