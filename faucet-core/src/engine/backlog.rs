//! The rows that wait to be written to one sink, and which of them go next.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::gather::Gathering;
use super::order::BusyKeys;
use super::window::Window;
use crate::claim::{Claimed, RowClaim};
use crate::{Pace, Record};

/// A group is cut here, so that large records overlap too.
const GROUP_BYTES: usize = 8 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// A row's claim, and its place in the order in which the rows first came.
#[derive(Debug, Clone, Copy)]
pub struct Slot {
    pub claim: RowClaim,
    pub turn: u64,
}

pub struct Group {
    pub records: Arc<[Record]>,
    pub slots: Vec<Slot>,
    pub bytes: usize,
    pub resent: usize,
    /// How many rows were unconfirmed as it left, its own among them.
    pub in_flight: usize,
    /// If none of these rows is accepted, a nack counts as a failed attempt.
    pub last_chance: bool,
}

impl Group {
    /// A group of the rows whose flag is `wanted`.
    pub fn part(&self, flags: &[bool], wanted: bool) -> Self {
        let rows = || (0..flags.len()).filter(|row| flags[*row] == wanted);
        let slots = Vec::from_iter(rows().map(|row| self.slots[row]));
        let bytes = slots.iter().map(|slot| slot.claim.bytes as usize).sum();
        Self {
            records: rows().map(|row| self.records[row].clone()).collect(),
            slots,
            bytes,
            ..*self
        }
    }

    /// One of its rows, with `failed_attempts` more on its count.
    pub fn row(&self, index: usize, failed_attempts: u32) -> Claimed {
        let claim = self.slots[index].claim;
        Claimed {
            record: self.records[index].clone(),
            claim: RowClaim { attempts: claim.attempts + failed_attempts, ..claim },
        }
    }
}

/// The destination is full. Nacked rows are offered again in groups that grow while they are
/// accepted, so that a full queue is not flooded and a draining one is soon refilled.
struct Pressure {
    rows: usize,
    pause: Duration,
    resume_at: Instant,
    patient_until: Instant,
    expired: bool,
    /// The turn from which rows are offered. It moves on while the first rows stay refused, since
    /// those behind them may be for another queue.
    from: u64,
}

pub struct Backlog {
    pace: Pace,
    pub window: Window,
    /// The batches as they came, none of them empty, and how many rows they hold.
    fresh: VecDeque<std::vec::IntoIter<Claimed>>,
    fresh_rows: usize,
    fresh_bytes: usize,
    gathering: Gathering,
    next_turn: u64,
    /// Rows to send again, ahead of any fresh one and in their first order.
    again: BTreeMap<u64, Claimed>,
    /// Rows that wait out a backoff.
    delayed: BTreeMap<(Instant, u64), Claimed>,
    pressure: Option<Pressure>,
    busy: BusyKeys,
}

impl Backlog {
    pub fn new(pace: Pace) -> Self {
        Self {
            pace,
            window: Window::new(&pace),
            fresh: VecDeque::new(),
            fresh_rows: 0,
            fresh_bytes: 0,
            gathering: Gathering::new(pace.spacing, Instant::now()),
            next_turn: 0,
            again: BTreeMap::new(),
            delayed: BTreeMap::new(),
            pressure: None,
            busy: BusyKeys::new(pace.may_reorder),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.again.is_empty() && self.delayed.is_empty()
    }

    /// Whether it holds a row that waits for the sink, and not for the end of a backoff.
    pub fn waits_for_sink(&self) -> bool {
        !self.fresh.is_empty() || !self.again.is_empty()
    }

    /// Whether the destination has nacked rows that are still to be accepted.
    pub fn is_under_pressure(&self) -> bool {
        self.pressure.is_some()
    }

    pub fn wants_more(&self) -> bool {
        self.fresh_rows < self.pace.group_rows.max(1) && self.fresh_bytes < GROUP_BYTES
    }

    pub fn add(&mut self, rows: Vec<Claimed>, now: Instant) {
        if !rows.is_empty() {
            self.fresh_rows += rows.len();
            self.fresh_bytes += rows.iter().map(|row| row.claim.bytes as usize).sum::<usize>();
            self.fresh.push_back(rows.into_iter());
            self.gathering.rows_came(now);
        }
    }

    /// Notes that a group has its outcome, before any of its rows is put back.
    pub fn landed(&mut self, group: &Group) {
        self.busy.release(&group.records);
    }

    pub fn resend(&mut self, turn: u64, row: Claimed) {
        self.busy.enter(&row.record);
        self.again.insert(turn, row);
    }

    pub fn resend_at(&mut self, due: Instant, turn: u64, row: Claimed) {
        self.busy.enter(&row.record);
        self.delayed.insert((due, turn), row);
    }

    /// Notes how many rows of a group the destination accepted, and the turns of those it nacked.
    pub fn note(&mut self, accepted: usize, nacked: &[u64], now: Instant) {
        let patient_until = now + self.pace.patience;
        if !nacked.is_empty() {
            self.pressure.get_or_insert(Pressure {
                rows: 1,
                pause: SHORTEST_PAUSE,
                resume_at: now,
                patient_until,
                expired: false,
                from: 0,
            });
        }
        let Some(pressure) = &mut self.pressure else { return };
        if accepted > 0 {
            (pressure.patient_until, pressure.expired) = (patient_until, false);
            pressure.pause = (pressure.pause / 2).max(SHORTEST_PAUSE);
        }
        let Some(last_nacked) = nacked.last() else {
            pressure.rows = pressure.rows.saturating_mul(2);
            return;
        };
        // Few at a time: where a row also goes to a queue with room, each retry is a duplicate there.
        pressure.rows = accepted + 1;
        pressure.resume_at = now + pressure.pause;
        if pressure.from > 0 || pressure.pause == LONGEST_PAUSE {
            pressure.from = last_nacked + 1;
        }
        if accepted == 0 {
            pressure.pause = (pressure.pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// When time alone will next make a row ready.
    pub fn next_due(&self, now: Instant) -> Option<Instant> {
        let delayed = self.delayed.first_key_value().map(|((due, _), _)| *due);
        let resume = self.pressure.as_ref().map(|pressure| pressure.resume_at);
        [delayed, resume, self.gathered_at()].into_iter().flatten().filter(|due| *due > now).min()
    }

    fn gathered_at(&self) -> Option<Instant> {
        let is_partial = self.fresh_rows > 0 && self.wants_more() && self.again.is_empty();
        self.gathering.until().filter(|_| is_partial)
    }

    /// The next group of at most `most` rows, if one is ready and fits the window.
    pub fn take(&mut self, most: usize, in_flight: usize, now: Instant) -> Option<Group> {
        while let Some(entry) = self.delayed.first_entry().filter(|entry| entry.key().0 <= now) {
            let ((_, turn), row) = entry.remove_entry();
            self.again.insert(turn, row);
        }
        if self.again.is_empty() && in_flight == 0 {
            self.pressure = None;
        }
        let mut last_chance = false;
        let is_gathering = self.gathered_at().is_some_and(|at| now < at);
        let first = self.fresh.front().and_then(|rows| rows.as_slice().first());
        let is_held_back = first.is_some_and(|row| self.busy.holds_back(&row.record));
        let ready = match &mut self.pressure {
            None if is_gathering => 0,
            None if is_held_back => self.again.len(),
            None => self.again.len() + self.fresh_rows,
            Some(pressure) if in_flight > 0 || now < pressure.resume_at => 0,
            Some(pressure) => {
                pressure.expired |= now >= pressure.patient_until;
                last_chance = pressure.expired;
                self.again.len().min(if pressure.expired { usize::MAX } else { pressure.rows })
            }
        };
        let window = self.window.rows();
        let group_rows = if self.pace.group_rows == 0 { window } else { self.pace.group_rows };
        let rows = ready.min(most).min(window).min(group_rows);
        if rows == 0 || in_flight + rows > window {
            return None;
        }
        self.gathering.group_left(rows, now);
        Some(self.fill(rows, in_flight, last_chance))
    }

    /// The rows are counted first, so that each record moves once, into its last place.
    fn fill(&mut self, most: usize, in_flight: usize, last_chance: bool) -> Group {
        let (mut again, mut bytes) = (Vec::new(), 0);
        while again.len() < most
            && bytes < GROUP_BYTES
            && let Some((turn, row)) = self.next_again()
        {
            bytes += row.claim.bytes as usize;
            again.push((turn, row));
        }
        let fits = |row: &&Claimed| {
            bytes += row.claim.bytes as usize;
            bytes - (row.claim.bytes as usize) < GROUP_BYTES && self.busy.admit(&row.record)
        };
        let fresh = self.fresh.iter().flat_map(|rows| rows.as_slice());
        let resent = again.len();
        let rows = resent + fresh.take(most - resent).take_while(fits).count();
        let (mut again, mut slots) = (again.into_iter(), Vec::with_capacity(rows));
        let next = |_| {
            let (turn, Claimed { record, claim }) =
                again.next().unwrap_or_else(|| self.next_fresh());
            slots.push(Slot { claim, turn });
            record
        };
        let records = (0..rows).map(next).collect();
        let bytes = slots.iter().map(|slot| slot.claim.bytes as usize).sum();
        Group { records, slots, bytes, resent, in_flight: in_flight + rows, last_chance }
    }

    fn next_again(&mut self) -> Option<(u64, Claimed)> {
        let from = self
            .pressure
            .as_ref()
            .filter(|pressure| !pressure.expired)
            .map_or(0, |pressure| pressure.from);
        let (&turn, _) = self.again.range(from..).next().or(self.again.first_key_value())?;
        self.again.remove_entry(&turn)
    }

    #[inline]
    fn next_fresh(&mut self) -> (u64, Claimed) {
        let row = self.fresh.front_mut().and_then(Iterator::next).expect("it was counted");
        self.fresh.pop_front_if(|rows| rows.len() == 0);
        self.fresh_rows -= 1;
        self.fresh_bytes -= row.claim.bytes as usize;
        self.next_turn += 1;
        (self.next_turn, row)
    }
}
