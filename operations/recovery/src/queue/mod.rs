//! `faucet queue` and `faucet redrive`: looks into a RabbitMQ queue, and copies, moves or deletes
//! the messages that a condition picks.
//!
//! Every command is one `pass` over the queue, which keeps it whole, and hands the picked messages
//! to a reader or to an ordinary pipeline. Each runs on a task of its own: dropping its future stops
//! it as [`Progress::stop`] does, and the queue is still left in order.

mod feed;
mod headers;
mod inlet;
mod inspect;
mod keys;
mod management;
mod migrate;
mod mover;
mod names;
mod pass;
mod redrive;
mod render;
mod report;
mod select;
mod survey;
mod transfer;

use std::fmt;
use std::ops::ControlFlow;

use faucet_common_amqp::ConnectionConfig;
use faucet_core::{Check, Error, Record, Result, blocking, parse_config};
pub use inspect::{Count, Inspection, Origin};
pub use migrate::{Migrated, Migration, MigrationReport};
pub use report::{Progress, Reason, Report, Sample};
use serde::{Deserialize, Serialize};
use serde_json::json;
pub use transfer::{Destination, Transfer};

use self::pass::{Pass, Purpose, STOP_PATIENCE};
use self::select::Selector;

/// A queue on a broker.
#[derive(Debug, Clone)]
pub struct Queue {
    pub connection: ConnectionConfig,
    pub name: String,
    /// The broker's management API, which tells of the policies that AMQP does not.
    pub management_url: Option<faucet_core::Secret>,
    /// Go through a quorum queue that has a TTL, though that starts each message's anew.
    pub restart_ttl: bool,
}

/// Which messages a command is for. By default, all.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    /// A jq condition on the decoded body, with `$meta`.
    #[serde(rename = "where")]
    pub condition: Option<String>,
    /// The most matches to take.
    pub limit: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Classic,
    Quorum,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Classic { "classic" } else { "quorum" })
    }
}

/// The connection that a URL means. `option` names it in an error, which never quotes it.
pub fn connection(option: &str, url: &str) -> Result<ConnectionConfig> {
    let refuse = |problem: &str| Error::config(format!("{option}: {problem}"));
    let connection: ConnectionConfig =
        parse_config(&json!({"url": url})).map_err(|problem| refuse(&problem.message))?;
    let mut check = Check::default();
    connection.check(&mut check);
    check.errors.first().map_or(Ok(connection), |problem| Err(refuse(&problem.message)))
}

impl Queue {
    pub fn new(connection: ConnectionConfig, name: impl Into<String>) -> Self {
        Self { connection, name: name.into(), management_url: None, restart_ttl: false }
    }

    /// Gives the matches to `write` as JSON Lines, some at a time, until it breaks. It may block.
    pub async fn search_into(
        &self,
        selection: &Selection,
        mut write: impl FnMut(&[u8]) -> Result<ControlFlow<()>> + Send + 'static,
        progress: &Progress,
    ) -> Result<Report> {
        let print = move |lines: &mut Vec<u8>, records: &[Record]| {
            lines.clear();
            for record in records {
                render::write_match(record, lines);
                lines.push(b'\n');
            }
            write(lines)
        };
        self.look(Selector::new(selection)?, Vec::new(), print, progress).await?;
        Ok(progress.report())
    }

    /// Shows the matches to `visit`, on a thread that may block, and leaves them all in the queue.
    async fn look<T: Send + 'static>(
        &self,
        selector: Selector,
        mut state: T,
        mut visit: impl FnMut(&mut T, &[Record]) -> Result<ControlFlow<()>> + Send + 'static,
        progress: &Progress,
    ) -> Result<T> {
        let (queue, own) = (self.clone(), progress.clone());
        let work = async move {
            let (pass, mut batches) =
                Pass::open(&queue, selector, Purpose::default(), &own).await?;
            let reading = blocking(move || -> Result<T> {
                while let Some(batch) = batches.blocking_recv() {
                    let records: Vec<_> = batch.rows.into_iter().flatten().collect();
                    if visit(&mut state, &records)?.is_break() {
                        break;
                    }
                }
                Ok(state)
            });
            let (passed, read) =
                tokio::join!(pass.run(), own.unless_overdue(STOP_PATIENCE, reading));
            passed?;
            read.unwrap_or_else(|| Err(Error::fatal("stopped before all matches were written")))
        };
        progress.detach(work).await
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queue {:?}", self.name)
    }
}
