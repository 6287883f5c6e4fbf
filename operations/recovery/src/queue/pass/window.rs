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
    /// When the last epoch and this one began, and how many were settled by then.
    marks: [(Instant, u64); 2],
    /// The messages and bytes since the last round began.
    seen: (u64, u64),
    usual_bytes: u64,
}

impl Window {
    pub fn new() -> Self {
        Self { marks: [(Instant::now(), 0); 2], seen: (0, 0), usual_bytes: 1 }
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
        if self.marks[1].0.elapsed() >= EPOCH {
            self.marks = [self.marks[1], (Instant::now(), settled)];
        }
        let (since, before) = self.marks[0];
        // The first few messages say little of the pace.
        let seconds = since.elapsed().as_secs_f64().max(0.25);
        let by_pace = (2.0 * settled.saturating_sub(before) as f64 / seconds) as u64;
        let by_pace = by_pace.clamp(SMALLEST, LARGEST);
        by_pace.min(MOST_BYTES as u64 / self.usual_bytes()).max(2)
    }
}
