//! The messages that are taken and not yet let go of, in the queue's order.

use std::collections::{HashMap, VecDeque};

use faucet_core::Record;

use super::reader::Receipt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    /// It waits for its destination's answer.
    Sent,
    /// It stays, and its copy is yet to be published.
    Due,
    /// Its copy waits for a confirm.
    Copied,
    /// It may be acknowledged.
    Done,
    /// It stays unacknowledged until its channel closes.
    Held,
}

struct Entry {
    receipt: Receipt,
    state: State,
    /// It is out of its turn, so its acknowledgement must stand for no other.
    is_early: bool,
    /// Kept for as long as a copy may be needed.
    original: Option<Record>,
    bytes: usize,
}

#[derive(Default)]
pub struct InHand {
    /// What stays is published to the queue's tail. Otherwise it is held.
    rotates: bool,
    entries: VecDeque<Entry>,
    /// The number of the first entry.
    first: u64,
    /// No entry before this number is due for a copy.
    next_copy: u64,
    held: HashMap<u16, u64>,
    /// Of the bodies that are still in memory.
    pub bytes: usize,
    /// How many have been found to stay.
    pub stayed: u64,
}

impl InHand {
    pub fn new(rotates: bool) -> Self {
        Self { rotates, ..Self::default() }
    }

    /// It must be empty. The numbers go on, since news of the old ones may still come.
    pub fn change_queue(&mut self, rotates: bool) {
        *self = Self { first: self.first, ..Self::new(rotates) };
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn held_on(&self, channel: u16) -> u64 {
        self.held.get(&channel).copied().unwrap_or(0)
    }

    /// Adds a message whose fate is open, and gives its number.
    pub fn add(&mut self, receipt: Receipt, record: Record, is_early: bool) -> u64 {
        let bytes = record.payload().len();
        self.bytes += bytes;
        let original = self.rotates.then_some(record);
        self.entries.push_back(Entry { receipt, state: State::Sent, is_early, original, bytes });
        self.first + self.entries.len() as u64 - 1
    }

    /// It stays, unless its fate is already settled.
    pub fn stays(&mut self, number: u64) {
        let state = if self.rotates { State::Due } else { State::Held };
        self.stayed += u64::from(self.change(number, State::Sent, state));
    }

    /// Its destination has it, unless its fate is already settled.
    pub fn delivered(&mut self, number: u64) {
        self.change(number, State::Sent, State::Done);
    }

    /// The next message to copy to the tail. It waits for the fate of all before it. That keeps the
    /// order, and if a kill makes a full queue drop its head, what is dropped is safe elsewhere.
    pub fn next_to_copy(&mut self) -> Option<(u64, Record)> {
        self.next_copy = self.next_copy.max(self.first);
        loop {
            let entry = self.entries.get_mut((self.next_copy - self.first) as usize)?;
            if entry.state == State::Sent {
                return None;
            }
            self.next_copy += 1;
            if entry.state == State::Due {
                entry.state = State::Copied;
                return Some((self.next_copy - 1, entry.original.clone()?));
            }
        }
    }

    pub fn copy_confirmed(&mut self, number: u64) {
        self.change(number, State::Copied, State::Done);
    }

    pub fn copy_refused(&mut self, number: u64) {
        self.change(number, State::Copied, State::Due);
        self.next_copy = self.next_copy.min(number);
    }

    pub fn cannot_copy(&mut self, number: u64) {
        self.change(number, State::Copied, State::Held);
    }

    fn change(&mut self, number: u64, from: State, to: State) -> bool {
        let index = number.checked_sub(self.first);
        let entry = index.and_then(|index| self.entries.get_mut(index as usize));
        let Some(entry) = entry.filter(|entry| entry.state == from) else { return false };
        entry.state = to;
        if matches!(to, State::Done | State::Held) {
            entry.original = None;
            self.bytes -= entry.bytes;
        }
        true
    }

    /// Lets go of the settled messages at the front, if they are all or `at_least` that many. It
    /// gives their acknowledgements: a channel, a tag, and whether that stands for lower tags too.
    pub fn let_go(&mut self, open_round: Option<u64>, at_least: usize) -> Vec<(u16, u64, bool)> {
        let is_settled = |entry: &&Entry| match entry.state {
            State::Held => true,
            state => state == State::Done && Some(entry.receipt.round) != open_round,
        };
        let count = self.entries.iter().take_while(is_settled).count();
        let mut acks: Vec<(u16, u64, bool)> = Vec::new();
        if count < at_least.min(self.entries.len()) {
            return acks;
        }
        self.first += count as u64;
        for Entry { receipt, state, is_early, .. } in self.entries.drain(..count) {
            let Receipt { channel, tag, .. } = receipt;
            if state == State::Held {
                *self.held.entry(channel).or_default() += 1;
                continue;
            }
            let multiple = !is_early && !self.held.contains_key(&channel);
            match acks.last_mut() {
                Some((own, last, true)) if multiple && *own == channel => *last = tag,
                _ => acks.push((channel, tag, multiple)),
            }
        }
        acks
    }
}
