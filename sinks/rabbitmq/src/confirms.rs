//! Every row between its write and its confirm. It has no socket and reads no clock, so tests can
//! drive it through any order of returns, confirms, timeouts and closes.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use faucet_common_amqp::wire::Refusal;
use faucet_core::{ErrorKind, Reporter, RowError, RowStatus, Tracker};
use tokio::time::Instant;

use crate::dry_run::DryRuns;
use crate::encoder::Encoded;
use crate::returns::Returned;
use crate::risk::{Experience, Outlook};

#[derive(Default)]
struct Row {
    encoded: Encoded,
    /// It has failed, and its confirm is still to come.
    returned: bool,
    /// A return that may have been this row's, though it was put down to another.
    doubt: Option<Box<RowError>>,
    done: bool,
    /// Its dry run was refused, so it gets no other.
    tried: bool,
}

pub struct Confirms {
    pub tracker: Tracker,
    pub dry_runs: DryRuns,
    timeout: Duration,
    experience: Experience,
    /// From the oldest row that is not done. Their ids, which are the tracker's, count from `first_row`.
    rows: VecDeque<Row>,
    first_row: u64,
    /// The ids of rows not yet published on this channel, in order.
    waiting: VecDeque<u64>,
    /// The row behind each sequence number from `first_tag`; `None` once it is confirmed.
    published: VecDeque<Option<u64>>,
    first_tag: u64,
    last_return: u64,
    /// The one row in `published` must stay alone.
    alone: bool,
    /// Rows with a lower id go alone, because one of them closed the channel.
    suspects_end: u64,
}

impl Confirms {
    pub fn new(timeout: Duration, dry_runs: bool) -> Self {
        Self {
            tracker: Tracker::default(),
            dry_runs: DryRuns::new(dry_runs),
            timeout,
            experience: Experience::default(),
            rows: VecDeque::new(),
            first_row: 0,
            waiting: VecDeque::new(),
            published: VecDeque::new(),
            first_tag: 1,
            last_return: 0,
            alone: false,
            suspects_end: 0,
        }
    }

    pub fn add(&mut self, rows: Vec<Result<Encoded, RowError>>, reporter: Reporter, now: Instant) {
        let first = self.tracker.open_for(reporter, rows.len(), Some(now + self.timeout));
        for (row, id) in rows.into_iter().zip(first..) {
            match row {
                Ok(encoded) => {
                    self.rows.push_back(Row { encoded, ..Row::default() });
                    self.waiting.push_back(id);
                }
                Err(error) => {
                    self.rows.push_back(Row::default());
                    self.finish(id, Some(error));
                }
            }
        }
    }

    /// The next row, if one may be published now.
    pub fn next_row(&mut self, now: Instant) -> Option<&Encoded> {
        if self.dry_runs.is_under_way() {
            return None;
        }
        loop {
            let id = *self.waiting.front()?;
            let alone = match self.experience.outlook(&self.rows[self.index(id)].encoded.risks, now)
            {
                Outlook::Doomed(error) => {
                    self.waiting.pop_front();
                    self.finish(id, Some(error));
                    continue;
                }
                Outlook::Unproven => true,
                Outlook::Proven => id < self.suspects_end,
            };
            if (alone || self.alone) && !self.published.is_empty() {
                return None;
            }
            if alone && id >= self.suspects_end && self.begin_dry_runs(id, now) {
                return None;
            }
            self.alone = alone;
            self.published.push_back(self.waiting.pop_front());
            return Some(&self.rows[self.index(id)].encoded);
        }
    }

    /// Nothing is in flight meanwhile, since a user at their limit of channels loses the connection.
    fn begin_dry_runs(&mut self, next: u64, now: Instant) -> bool {
        if self.dry_runs.may_open && !self.rows[self.index(next)].tried {
            let waiting = self.waiting.iter().filter_map(|id| {
                let row = &self.rows[(id - self.first_row) as usize];
                (!row.tried).then_some((*id, &row.encoded))
            });
            self.dry_runs.plan(waiting, &self.experience, now);
        }
        self.dry_runs.is_under_way()
    }

    pub fn dry_run_accepted(&mut self, now: Instant) {
        if let Some(dry_run) = self.dry_runs.accepted() {
            self.experience.accept(&dry_run.risks);
            self.extend_deadlines(now);
        }
    }

    /// Says whether the refusal is of some rows only.
    pub fn dry_run_refused(&mut self, refusal: &Refusal, now: Instant) -> bool {
        let Some(dry_run) = self.dry_runs.refused() else { return true };
        let index = self.index(dry_run.row);
        self.rows[index].tried = true;
        self.extend_deadlines(now);
        self.experience.refuse(&dry_run.risks, refusal, now).is_some()
    }

    /// Marks the row that came back. Says whether there is one.
    pub fn returned(&mut self, returned: Returned) -> bool {
        let after_last = (self.last_return + 1).saturating_sub(self.first_tag) as usize;
        let places =
            (after_last..self.published.len()).chain(0..after_last.min(self.published.len()));
        let mut alike = places
            .filter_map(|place| Some((place, self.index(self.published[place]?))))
            .filter(|(_, index)| {
                let row = &self.rows[*index];
                !row.returned && returned.resembles(&row.encoded)
            });
        let first = |matches: fn(&Returned, &Encoded) -> bool| {
            alike.clone().find(|(_, index)| matches(&returned, &self.rows[*index].encoded))
        };
        let same = first(Returned::is_exactly).or_else(|| first(Returned::has_properties_of));
        let Some((place, index)) = same.or_else(|| alike.next()) else { return false };
        self.last_return = self.first_tag + place as u64;
        self.doubt_twins(index, &returned);
        self.rows[index].returned = true;
        // A return needs no confirm to be true.
        self.tracker.settle(self.first_row + index as u64, RowStatus::Failed(returned.error));
        true
    }

    /// When a proven route is gone, the return may be that of any row in flight that differs in
    /// `BCC` alone. They all fail, which may repeat a row but cannot lose one.
    fn doubt_twins(&mut self, index: usize, returned: &Returned) {
        let Some(route) = self.rows[index].encoded.risks.blind_route().cloned() else { return };
        for id in self.published.iter().flatten() {
            let index = self.index(*id);
            let Row { encoded, doubt, .. } = &mut self.rows[index];
            if doubt.is_none()
                && encoded.risks.blind_route() != Some(&route)
                && returned.resembles(encoded)
                && returned.has_properties_of(encoded)
            {
                *doubt = Some(returned.error.clone().into());
            }
        }
    }

    pub fn confirmed(&mut self, tag: u64, multiple: bool, accepted: bool, now: Instant) {
        let Some(last) = tag.checked_sub(self.first_tag) else { return };
        let end = self.published.len().min((last as usize).saturating_add(1));
        for place in if multiple { 0 } else { last as usize }..end {
            let Some(id) = self.published[place].take() else { continue };
            let row = &self.rows[self.index(id)];
            if self.alone {
                self.experience.accept(&row.encoded.risks);
            }
            if row.returned || row.doubt.is_some() {
                self.experience.distrust_route(&row.encoded.risks);
            }
            if self.alone {
                self.extend_deadlines(now);
            }
            let nacked = || {
                RowError::new(
                    ErrorKind::Nacked,
                    "the broker refused it (nack); its queue is full or unavailable",
                )
            };
            self.finish(id, (!accepted).then(nacked));
        }
        while self.published.pop_front_if(|id| id.is_none()).is_some() {
            self.first_tag += 1;
        }
    }

    /// The broker closed the channel. Fails the guilty row if it is known, and queues the other
    /// unconfirmed rows for the next channel. Says whether the refusal is a single row's.
    pub fn channel_closed(&mut self, refusal: &Refusal, now: Instant) -> bool {
        let published = std::mem::take(&mut self.published).into_iter().flatten();
        let (returned, unconfirmed): (Vec<u64>, Vec<u64>) =
            published.partition(|id| self.rows[self.index(*id)].returned);
        returned.into_iter().for_each(|id| self.finish(id, None));
        (self.first_tag, self.last_return) = (1, 0);
        if let [id] = unconfirmed[..] {
            let Some(error) =
                self.experience.refuse(&self.rows[self.index(id)].encoded.risks, refusal, now)
            else {
                return false;
            };
            self.finish(id, Some(error));
            self.suspects_end = 0;
        } else {
            self.suspects_end = unconfirmed.last().map_or(0, |id| id + 1);
            for id in unconfirmed.into_iter().rev() {
                let index = self.index(id);
                self.rows[index].doubt = None;
                self.waiting.push_front(id);
            }
        }
        self.extend_deadlines(now);
        true
    }

    /// Rows that go one by one are slow but not stuck, so the rows behind them must not time out.
    fn extend_deadlines(&mut self, now: Instant) {
        self.tracker.postpone(now + self.timeout);
    }

    fn index(&self, id: u64) -> usize {
        (id - self.first_row) as usize
    }

    fn finish(&mut self, id: u64, error: Option<RowError>) {
        let index = self.index(id);
        let row = &mut self.rows[index];
        row.done = true;
        let error = row.doubt.take().map(|doubt| *doubt).or(error);
        self.tracker.settle(id, error.map_or(RowStatus::Delivered, RowStatus::Failed));
        while self.rows.pop_front_if(|row| row.done).is_some() {
            self.first_row += 1;
        }
    }
}
