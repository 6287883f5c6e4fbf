//! How many rows a sink may have unconfirmed: enough to fill the way to a distant server.

use std::time::Duration;

use crate::Pace;

/// Twice the product of rate and round trip, within the bounds of a [`Pace`]. A server that is slow
/// and near does not widen it, since rows that only queue up raise no rate.
pub struct Window {
    rows: usize,
    least: usize,
    most: usize,
    round_trip: Duration,
}

impl Window {
    pub fn new(pace: &Pace) -> Self {
        let least = pace.max_in_flight.max(1);
        let most = least.max(pace.max_in_flight_far);
        Self { rows: least, least, most, round_trip: Duration::MAX }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// A write was confirmed after `took`. It had left with `in_flight` rows, its own among them.
    pub fn confirmed(&mut self, in_flight: usize, took: Duration) {
        self.round_trip = self.round_trip.min(took);
        let wanted = 2.0 * in_flight as f64 * self.round_trip.div_duration_f64(took);
        let faded = self.rows - self.rows / 64;
        self.rows = (wanted as usize).max(faded).clamp(self.least, self.most);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const GROUP: usize = 1000;
    const PACE: fn(usize) -> Pace =
        |far| Pace { max_in_flight: 4000, max_in_flight_far: far, ..Pace::default() };

    /// Keeps the window full towards a server that takes `rate` rows a second. Gives the widest
    /// window, and the share of that rate which was reached.
    fn drive(pace: &Pace, rate: u32, round_trip_ms: u64) -> (usize, f64) {
        let (mut window, mut sent, mut widest) = (Window::new(pace), VecDeque::new(), 0);
        let service = Duration::from_secs(GROUP as u64) / rate;
        let (mut now, mut last_done) = (Duration::ZERO, Duration::ZERO);
        for _ in 0..5000 {
            while (sent.len() + 1) * GROUP <= window.rows() {
                last_done = last_done.max(now + Duration::from_millis(round_trip_ms)) + service;
                sent.push_back((now, last_done, (sent.len() + 1) * GROUP));
            }
            let (left, done, in_flight) = sent.pop_front().unwrap();
            now = done;
            window.confirmed(in_flight, done - left);
            widest = widest.max(window.rows());
        }
        (widest, (5000 * service).div_duration_f64(now))
    }

    #[test]
    fn distant_server_is_kept_busy() {
        let (_, share) = drive(&PACE(65_536), 1_000_000, 40);
        assert!(share > 0.95, "{share}");
    }

    #[test]
    fn near_server_keeps_the_usual_window_however_slow_it_is() {
        assert_eq!(drive(&PACE(65_536), 1_000_000, 0).0, 4000);
        assert_eq!(drive(&PACE(65_536), 300, 0).0, 4000);
        assert_eq!(drive(&PACE(65_536), 300, 40).0, 4000);
    }

    #[test]
    fn window_stays_within_what_the_sink_allows() {
        assert_eq!(drive(&PACE(0), 1_000_000, 40).0, 4000);
        assert_eq!(drive(&PACE(10_000), 1_000_000, 40).0, 10_000);
    }
}
