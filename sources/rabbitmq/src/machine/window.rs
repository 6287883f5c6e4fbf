//! How many messages a consumer should hold: as many as the sink confirms in a few seconds.

use std::time::Duration;

/// How much of the sink's work a window holds, unless one write takes longer.
pub const HORIZON: Duration = Duration::from_secs(2);
/// Up to this size a window is guessed from the first few confirms. Beyond it each message must be
/// earned by a confirm, since a sink's early speed may only be its buffer filling.
pub const CAUTIOUS: usize = 256;
const BOLDEST_GUESS: f64 = 16.0;
/// What a held message costs besides its body.
const MESSAGE_OVERHEAD: usize = 1024;

/// The bounds on one consumer's window.
#[derive(Debug, Clone, Copy)]
pub struct Sizing {
    /// The window until the sink has confirmed something.
    pub first: usize,
    /// Steps that hold rows back confirm nothing until they have enough.
    pub least: usize,
    pub largest: usize,
    /// Its share of the memory budget, in bytes.
    pub memory: usize,
    /// It stays at `first`.
    pub is_fixed: bool,
}

/// A measure of the sink. Its clock runs only while the sink has rows to work on.
#[derive(Default)]
pub struct Window {
    /// Confirmed rows, each of which fades over the horizon.
    confirmed: f64,
    observed: Duration,
    /// The recent average size of a body.
    message_bytes: Option<usize>,
}

impl Window {
    #[inline]
    pub fn delivered(&mut self, bytes: usize) {
        self.message_bytes =
            Some(self.message_bytes.map_or(bytes, |mean| (mean * 63 + bytes) / 64));
    }

    pub fn waited(&mut self, time: Duration, horizon: Duration) {
        self.confirmed *= (-time.div_duration_f64(horizon)).exp();
        self.observed += time;
    }

    pub fn confirmed(&mut self, rows: usize, sizing: &Sizing) {
        // The ceiling lets a fast sink's past fade soon after it slows.
        self.confirmed = (self.confirmed + rows as f64).min(2.0 * sizing.largest as f64);
    }

    /// The most that memory and the settings allow.
    pub fn ceiling(&self, sizing: &Sizing) -> usize {
        let fitting = sizing.memory / (self.message_bytes.unwrap_or(0) + MESSAGE_OVERHEAD);
        fitting.max(sizing.first).min(sizing.largest)
    }

    pub fn target(&self, sizing: &Sizing, horizon: Duration) -> usize {
        if sizing.is_fixed || self.confirmed == 0.0 {
            return sizing.first;
        }
        let guess = horizon.div_duration_f64(self.observed).clamp(1.0, BOLDEST_GUESS);
        let rows = (self.confirmed * guess).min(self.confirmed.max(CAUTIOUS as f64));
        (rows as usize).max(sizing.least).min(self.ceiling(sizing))
    }

    /// Whether the sink has been watched for long enough to be called slow.
    pub fn is_settled(&self, horizon: Duration) -> bool {
        self.observed >= horizon
    }
}
