//! The fate of every row between a write and its receipt. It has no socket and reads no clock, so
//! tests can drive it through any order of returns, confirms, timeouts and closes.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use faucet_common_amqp::wire::Refusal;
use faucet_core::{Error, ErrorKind, Outcome, Receipt, Reporter, RowError};

use crate::encoder::Encoded;
use crate::returns::Returned;
use crate::risk::{Experience, Outlook};

struct Row {
    encoded: Encoded,
    /// Set by a return, which is final only once the confirm has come.
    error: Option<Box<RowError>>,
    /// A return that may have been this row's, though it was put down to another.
    doubt: Option<Box<RowError>>,
    done: bool,
    reported: bool,
}

struct Group {
    rows: usize,
    /// `None` once it has timed out; the reporter is then the late one.
    deadline: Option<Instant>,
    reporter: Reporter,
    undone: usize,
    first: u64,
}

pub struct Tracker {
    timeout: Duration,
    experience: Experience,
    groups: VecDeque<Group>,
    /// The rows of all groups. Their ids count from `first_row`.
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

impl Tracker {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            experience: Experience::default(),
            groups: VecDeque::new(),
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

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn add(&mut self, rows: Vec<Result<Encoded, RowError>>, reporter: Reporter, now: Instant) {
        let first = self.first_row + self.rows.len() as u64;
        let mut group = Group {
            rows: rows.len(),
            deadline: Some(now + self.timeout),
            reporter,
            undone: 0,
            first,
        };
        for (row, id) in rows.into_iter().zip(first..) {
            self.rows.push_back(match row {
                Ok(encoded) => {
                    group.undone += 1;
                    self.waiting.push_back(id);
                    Row { encoded, error: None, doubt: None, done: false, reported: false }
                }
                Err(error) => Row {
                    encoded: Encoded::default(),
                    error: Some(error.into()),
                    doubt: None,
                    done: true,
                    reported: false,
                },
            });
        }
        self.groups.push_back(group);
    }

    /// The next row, if one may be published now.
    pub fn next_row(&mut self, now: Instant) -> Option<&Encoded> {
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
            self.alone = alone;
            self.published.push_back(self.waiting.pop_front());
            return Some(&self.rows[self.index(id)].encoded);
        }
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
                row.error.is_none() && returned.resembles(&row.encoded)
            });
        let first = |matches: fn(&Returned, &Encoded) -> bool| {
            alike.clone().find(|(_, index)| matches(&returned, &self.rows[*index].encoded))
        };
        let same = first(Returned::is_exactly).or_else(|| first(Returned::has_properties_of));
        let Some((place, index)) = same.or_else(|| alike.next()) else { return false };
        self.last_return = self.first_tag + place as u64;
        self.doubt_twins(index, &returned);
        self.rows[index].error = Some(returned.error.into());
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
            if row.error.is_some() || row.doubt.is_some() {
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
        let unconfirmed: Vec<u64> = self.published.drain(..).flatten().collect();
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
                (self.rows[index].error, self.rows[index].doubt) = (None, None);
                self.waiting.push_front(id);
            }
        }
        self.extend_deadlines(now);
        true
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.groups.iter().find_map(|group| group.deadline)
    }

    /// Reports the groups that are complete, and those whose time is up.
    pub fn report(&mut self, now: Instant) {
        while let Some(group) = self.groups.pop_front_if(|group| group.undone == 0) {
            group.reporter.report(outcome(self.rows.iter_mut().take(group.rows), None));
            self.rows.drain(..group.rows);
            self.first_row += group.rows as u64;
        }
        for group in &mut self.groups {
            if group.deadline.take_if(|deadline| *deadline <= now).is_none() {
                continue;
            }
            let timeout = RowError::new(
                ErrorKind::Timeout,
                format!(
                    "no confirm within publish_timeout_secs ({} s); the broker may still deliver it",
                    self.timeout.as_secs_f64()
                ),
            );
            let first = (group.first - self.first_row) as usize;
            let known = outcome(self.rows.range_mut(first..first + group.rows), Some(&timeout));
            let (late_reporter, late) = Receipt::pending();
            let late = (group.undone > 0).then_some(late);
            std::mem::replace(&mut group.reporter, late_reporter).report(Outcome { late, ..known });
        }
    }

    /// The connection is gone: every outcome known stands, and the rest are unconfirmed.
    pub fn abandon(&mut self, error: &Error) {
        for group in self.groups.drain(..) {
            let known = outcome(self.rows.iter_mut().take(group.rows), None);
            group.reporter.report(Outcome { error: Some(error.clone()), ..known });
            self.rows.drain(..group.rows);
        }
    }

    /// Rows that go one by one are slow but not stuck, so the rows behind them must not time out.
    fn extend_deadlines(&mut self, now: Instant) {
        let deadlines = self.groups.iter_mut().filter_map(|group| group.deadline.as_mut());
        deadlines.for_each(|deadline| *deadline = now + self.timeout);
    }

    fn index(&self, id: u64) -> usize {
        (id - self.first_row) as usize
    }

    fn finish(&mut self, id: u64, error: Option<RowError>) {
        let index = self.index(id);
        let row = &mut self.rows[index];
        row.done = true;
        row.error = row.error.take().or(row.doubt.take()).or(error.map(Box::new));
        let group = self.groups.partition_point(|group| group.first <= id) - 1;
        self.groups[group].undone -= 1;
    }
}

/// What is new about a group's rows. Those not done fail with `timeout`, or else are unconfirmed.
fn outcome<'a>(rows: impl Iterator<Item = &'a mut Row>, timeout: Option<&RowError>) -> Outcome {
    let mut outcome = Outcome::default();
    for (index, row) in rows.enumerate().filter(|(_, row)| !row.reported) {
        // A return needs no confirm to be true.
        row.reported = row.done || row.error.is_some();
        match (&row.error, timeout) {
            (Some(error), _) => outcome.failed.push((index, RowError::clone(error))),
            _ if row.done => {}
            (None, Some(timeout)) => outcome.failed.push((index, timeout.clone())),
            (None, None) => outcome.unconfirmed.push(index),
        }
    }
    outcome
}
