//! Which settings make an archive, and when its parts are complete.

use std::time::Duration;

use faucet_common_files::{Format, paths};
use faucet_core::policy::Limits;
use faucet_core::{Check, Upstream};

use super::path::{Ids, PathTemplate, is_template};
use crate::names::PART;
use crate::{FileSinkConfig, IfExists};

const USUAL_AGE: Duration = Duration::from_secs(60);
/// Behind a source whose senders may be waiting for their answers.
const AWAITED_AGE: Duration = Duration::from_secs(5);
/// A third of RabbitMQ's default `consumer_timeout`.
const OLDEST_IN_A_WINDOW: Duration = Duration::from_secs(600);
/// Half of the window that a queue is asked for: one half fills while the other is published.
pub const QUEUE_ROWS: usize = 10_000;
/// Each unacknowledged row costs its source about 30 bytes.
const MOST_HELD_ROWS: usize = 4_000_000;

/// The bounds at which a part, or all of them, are complete.
pub struct Bounds {
    pub rows: u64,
    pub bytes: u64,
    pub age: Option<Duration>,
    /// The most rows in all open parts.
    pub held_rows: usize,
    /// After this long with no row, the source may be waiting for its acknowledgements.
    pub lull: Option<Duration>,
}

impl Bounds {
    pub const NONE: Self =
        Self { rows: u64::MAX, bytes: u64::MAX, age: None, held_rows: usize::MAX, lull: None };

    pub fn new(config: &FileSinkConfig, upstream: &Upstream, limits: &Limits) -> Self {
        let sources = || upstream.sources.iter();
        // Under a rate limit a queue's window is two seconds' worth.
        let paced = limits.records_per_second.map_or(usize::MAX, |rate| rate as usize);
        let window =
            sources().filter_map(|source| source.window).min().filter(|rows| *rows < usize::MAX);
        let half = |rows: usize| match rows <= u16::MAX.into() {
            true => rows.div_ceil(2).min(QUEUE_ROWS).min(paced.max(1)),
            false => rows.div_ceil(2).min(MOST_HELD_ROWS),
        };
        let has_unknown_window =
            sources().any(|source| source.late || (source.consumes && source.window.is_none()));
        let usual_age = if has_unknown_window { AWAITED_AGE } else { USUAL_AGE };
        let age = config.max_seconds_per_file.map_or(usual_age, |age| age.0);
        let lull = window.map(|_| Duration::from_secs(5));
        let lull = has_unknown_window.then_some(Duration::from_secs(1)).or(lull);
        let closing = if config.format == Format::Json { 3 } else { 0 };
        Self {
            rows: config.max_records_per_file.unwrap_or(u64::MAX),
            bytes: config.max_bytes_per_file.unwrap_or(u64::MAX).saturating_sub(closing),
            age: Some(if window.is_some() { age.min(OLDEST_IN_A_WINDOW) } else { age }),
            held_rows: window.map_or(MOST_HELD_ROWS, half),
            lull,
        }
    }
}

impl FileSinkConfig {
    /// Whether each file is written once, whole, and its rows are acknowledged only then.
    pub(crate) fn is_archive(&self) -> bool {
        is_template(&self.path)
            || paths::is_object(&self.path)
            || self.max_seconds_per_file.is_some()
            || self.format.of(self.path.as_ref()) == Ok(Format::Parquet)
    }

    /// Whether an archive is one file under the very name of `path`, which the run replaces.
    pub(crate) fn is_single_file(&self, upstream: &Upstream) -> bool {
        let replaces = match self.if_exists {
            _ if upstream.is_late() || upstream.lets_go() => false,
            None => !upstream.is_only_copy(),
            Some(choice) => choice != IfExists::Append,
        };
        replaces && !self.asks_for_parts()
    }

    /// Whether all rows go to one file on disk, under the very name of `path`.
    pub fn is_plain_file(&self) -> bool {
        !self.is_archive() && !self.asks_for_parts()
    }

    fn asks_for_parts(&self) -> bool {
        is_template(&self.path)
            || self.path.contains(PART)
            || self.rolls()
            || self.max_seconds_per_file.is_some()
    }

    pub(crate) fn template(&self) -> Result<PathTemplate, String> {
        PathTemplate::new(&self.path, self.time_field.clone())
    }

    /// The name of a file that this archive could write.
    pub(crate) fn example(&self, upstream: &Upstream) -> String {
        match self.template() {
            Ok(template) if !self.is_single_file(upstream) => {
                Ids::default().name(&template.example())
            }
            _ => self.path.clone(),
        }
    }

    pub(crate) fn check_archive(&self, format: Format, upstream: &Upstream, check: &mut Check) {
        if upstream.is_dlq {
            return check.error("path", "a DLQ is one file on disk, or numbered parts, so that it can be replayed; it takes no template, s3:// or max_seconds_per_file");
        }
        if let Err(problem) = self.template() {
            check.error("path", problem);
        }
        if self.path.ends_with('/') {
            check.error("path", "this is a directory; add the file's name");
        }
        if let Some(age) = self.max_seconds_per_file {
            check.positive("max_seconds_per_file", age);
        }
        if !self.is_single_file(upstream) {
            self.check_cell_order(format, check);
        }
        let may_replace = self.if_exists.is_some_and(|choice| choice != IfExists::Append);
        if may_replace && !upstream.is_late() && !self.is_single_file(upstream) {
            check.error(
                "if_exists",
                "this run adds parts under new names, and replaces nothing; remove this key",
            );
        }
    }
}
