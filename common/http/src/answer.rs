//! What an answer's status says of the request, or of the whole endpoint.

use std::time::{Duration, SystemTime};

use faucet_core::Monitor;
use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use metrics::Counter;
use schemars::JsonSchema;
use serde::Deserialize;

const LONGEST_PAUSE: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Meaning {
    /// The row is delivered.
    Delivered,
    /// The endpoint is paused, and no attempt is spent.
    Outage,
    /// The row is sent again. It fails only while other rows succeed.
    Retry,
    /// The run stops, and the row stays at its source.
    Fatal,
    /// The row fails.
    Rejected,
}

impl Meaning {
    /// With a fixed URL, a 404 cannot be the row's fault.
    pub fn of(status: StatusCode, is_url_fixed: bool) -> Self {
        match status.as_u16() {
            200..=299 => Self::Delivered,
            408 | 425 | 429 | 502..=504 => Self::Outage,
            409 | 500.. => Self::Retry,
            ..=399 | 401 | 403 | 405 | 410 => Self::Fatal,
            404 if is_url_fixed => Self::Fatal,
            _ => Self::Rejected,
        }
    }
}

/// Counts a node's answers by the class of their status.
pub struct StatusCounters([Counter; 4]);

impl StatusCounters {
    pub fn new(monitor: &Monitor) -> Self {
        let counter =
            |class| monitor.counter("faucet_http_responses_total", Some(("status", class)));
        Self(["2xx", "3xx", "4xx", "5xx"].map(counter))
    }

    pub fn count(&self, status: StatusCode) {
        self.0[usize::from(status.as_u16() / 100).clamp(2, 5) - 2].increment(1);
    }
}

/// The wait that `Retry-After` asks for, in seconds or as a date, up to five minutes.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let wait = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds.min(1e9)).ok()?,
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok()?,
    };
    (!wait.is_zero()).then(|| wait.min(LONGEST_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_capped() {
        let wait = |text: &str| {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, text.try_into().unwrap())]);
            retry_after(&headers).map(|wait| wait.as_secs())
        };
        assert_eq!(wait("7"), Some(7));
        assert_eq!(wait("99999999999999999999999"), Some(300));
        assert_eq!(wait("Fri, 01 Jan 2100 00:00:00 GMT"), Some(300));
        for useless in ["0", "-1", "soon", "Sun, 06 Nov 1994 08:49:37 GMT"] {
            assert_eq!(wait(useless), None, "{useless}");
        }
    }
}
