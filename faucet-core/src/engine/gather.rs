//! Lets a group grow while rows pour in, for a sink whose every write is costly.

use std::time::Duration;

use tokio::time::Instant;

/// After a group this large, more rows are likely to be just behind it.
const POURING_ROWS: usize = 128;
/// With no new row for this long, the source is idle or waits for its acknowledgements.
const LULL: Duration = Duration::from_millis(6);
/// How long nothing waits after a wait that was in vain.
const REST: Duration = Duration::from_millis(200);

pub struct Gathering {
    spacing: Duration,
    /// Set while the last group was large.
    last_group: Option<Instant>,
    last_rows: Instant,
    rest_until: Instant,
}

impl Gathering {
    pub fn new(spacing: Duration, now: Instant) -> Self {
        Self { spacing, last_group: None, last_rows: now, rest_until: now }
    }

    pub fn rows_came(&mut self, now: Instant) {
        self.last_rows = now;
    }

    /// When a partial group has waited long enough, if it is to wait at all.
    pub fn until(&self) -> Option<Instant> {
        Some((self.last_group? + self.spacing).min(self.last_rows + LULL))
    }

    pub fn group_left(&mut self, rows: usize, now: Instant) {
        if self.last_group.is_some() && now >= self.last_rows + LULL {
            self.rest_until = now + REST;
        }
        self.last_group = (rows >= POURING_ROWS && now >= self.rest_until).then_some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPACING: Duration = Duration::from_millis(20);

    #[test]
    fn only_rows_that_keep_pouring_in_are_gathered() {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        let mut gathering = Gathering::new(SPACING, start);
        gathering.group_left(POURING_ROWS - 1, at(0));
        assert_eq!(gathering.until(), None);

        gathering.group_left(POURING_ROWS, at(0));
        gathering.rows_came(at(18));
        assert_eq!(gathering.until(), Some(at(0) + SPACING));

        gathering.group_left(POURING_ROWS, at(20));
        gathering.rows_came(at(21));
        assert_eq!(gathering.until(), Some(at(21) + LULL));

        // A small prefetch would otherwise cost a lull for every group.
        gathering.group_left(POURING_ROWS, at(21) + LULL);
        assert_eq!(gathering.until(), None);
        gathering.group_left(POURING_ROWS, at(21) + LULL + REST);
        assert!(gathering.until().is_some());
    }
}
