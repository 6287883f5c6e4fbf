//! What ties a record in flight to the source rows that it came from.

use crate::Record;

/// A record on its way to one sink or stateful step.
pub struct Claimed {
    pub record: Record,
    pub claim: RowClaim,
}

/// A share in one row of one ledger. The row is acknowledged when its last claim is settled.
#[derive(Debug, Clone, Copy)]
pub struct RowClaim {
    /// Each input has a ledger, and after those each stateful step.
    pub ledger: u16,
    /// The input that read the row.
    pub input: u16,
    /// Failed attempts so far.
    pub attempts: u32,
    /// What the record weighs where it is going: its decoded size, if it is read there.
    pub bytes: u32,
    pub row: u64,
}

impl Claimed {
    /// The record weighs as much as its payload.
    #[inline]
    pub fn new(record: Record, claim: RowClaim) -> Self {
        let bytes = record.payload().len().try_into().unwrap_or(u32::MAX);
        Self { record, claim: RowClaim { bytes, ..claim } }
    }
}

/// The source rows that a record in a stateful step stands for. They are acknowledged only after
/// the step has handed the claim back, so one that is dropped leaves them at their source.
#[derive(Debug)]
#[must_use]
pub struct Claim {
    pub(crate) first: RowClaim,
    merged: Vec<RowClaim>,
}

impl Claim {
    pub(crate) fn new(first: RowClaim) -> Self {
        Self { first, merged: Vec::new() }
    }

    /// Makes it stand for the rows of `other` too.
    pub fn merge(&mut self, other: Self) {
        self.merged.extend(other.rows());
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = RowClaim> {
        [self.first].into_iter().chain(self.merged.iter().copied())
    }
}
