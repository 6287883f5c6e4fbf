//! How many messages a pass may have in hand: about as many as it settles in two seconds, so that
//! a slow destination does not meet the broker's consumer timeout, and a kill repeats few.

use std::time::Duration;

use tokio::time::Instant;

const SMALLEST: u64 = 16;
pub const LARGEST: u64 = 8000;
/// Past this many bytes in hand, reading pauses.
pub const MOST_BYTES: usize = 32 << 20;
const EPOCH: Duration = Duration::from_secs(1);

pub struct Window {
    epoch: Instant,
    /// How many were settled at the start of the last epoch, and of this one.
    marks: (u64, u64),
    /// The messages and bytes since the last round began.
    seen: (u64, u64),
    usual_bytes: u64,
}

impl Window {
    pub fn new() -> Self {
        Self { epoch: Instant::now(), marks: (0, 0), seen: (0, 0), usual_bytes: 1 }
    }

    pub fn saw(&mut self, bytes: usize) {
        self.seen = (self.seen.0 + 1, self.seen.1 + bytes as u64);
    }

    pub fn begin_round(&mut self) {
        self.usual_bytes = self.usual_bytes();
        self.seen = (0, 0);
    }

    fn usual_bytes(&self) -> u64 {
        self.seen.1.checked_div(self.seen.0).unwrap_or(self.usual_bytes).max(1)
    }

    /// `settled` counts all that have been let go of so far.
    pub fn size(&mut self, settled: u64) -> u64 {
        if self.epoch.elapsed() >= EPOCH {
            (self.epoch, self.marks) = (Instant::now(), (self.marks.1, settled));
        }
        let by_pace = (2 * settled.saturating_sub(self.marks.0)).clamp(SMALLEST, LARGEST);
        by_pace.min(MOST_BYTES as u64 / self.usual_bytes()).max(2)
    }
}
