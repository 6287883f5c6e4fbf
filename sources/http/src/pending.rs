//! Gathers requests into batches, and answers each request when its last row is settled.
//!
//! It runs on the connections' thread, behind all of them that are ready. So a batch holds every
//! request that came together, and one word from the engine answers many.

use std::collections::BTreeMap;
use std::ops::Range;

use faucet_core::{Ack, Batch, Row, RowError, SourceContext};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::budget::Share;
use crate::reply::Refusal;

const BATCH_ROWS: usize = 1024;

pub type Submission = (Vec<Row>, Waiter);
/// Rows that are settled or, with an error, refused.
type News = (Range<u64>, Option<RowError>);

/// A request whose rows are not all settled. Dropping it answers 503.
pub struct Waiter {
    reply: oneshot::Sender<Result<(), Refusal>>,
    rows: u64,
    unsettled: u64,
    /// The first of its rows that failed, and why.
    failed: Option<(u64, RowError)>,
    _share: Share,
}

impl Waiter {
    pub fn new(reply: oneshot::Sender<Result<(), Refusal>>, rows: usize, share: Share) -> Self {
        Self { reply, rows: rows as u64, unsettled: rows as u64, failed: None, _share: share }
    }

    fn answer(self) {
        let refusal = self.failed.map(|(row, error)| {
            let mut refusal = Refusal::of_row(&error);
            if self.rows > 1 {
                refusal.reason = format!("record {}: {}", row + 1, refusal.reason);
            }
            refusal
        });
        let _client_is_gone = self.reply.send(refusal.map_or(Ok(()), Err));
    }
}

pub struct Pending {
    /// By the number after that of their last row.
    waiters: BTreeMap<u64, Waiter>,
    next_row: u64,
    batch_rows: usize,
}

impl Pending {
    pub fn new(context: &SourceContext) -> Self {
        Self { waiters: BTreeMap::new(), next_row: 0, batch_rows: context.batch_rows(BATCH_ROWS) }
    }

    pub async fn run(
        mut self,
        mut submissions: mpsc::UnboundedReceiver<Submission>,
        outbox: mpsc::Sender<Batch>,
        closing: CancellationToken,
    ) {
        let (engine, mut news) = mpsc::unbounded_channel();
        loop {
            let ready = async { (outbox.reserve().await, submissions.recv().await) };
            tokio::select! {
                biased;
                Some(news) = news.recv() => self.hear(news),
                () = closing.cancelled() => break,
                (Ok(room), Some(first)) = ready => {
                    let others = std::iter::from_fn(|| submissions.try_recv().ok());
                    let batch = self.gather([first].into_iter().chain(others), &engine);
                    if !batch.rows.is_empty() {
                        room.send(batch);
                    }
                }
            }
        }
        // The engine's last word came before the close.
        while let Ok(news) = news.try_recv() {
            self.hear(news);
        }
    }

    fn gather(
        &mut self,
        submissions: impl Iterator<Item = Submission>,
        engine: &mpsc::UnboundedSender<News>,
    ) -> Batch {
        let (first, engine) = (self.next_row, engine.clone());
        let (mut batch, mut bytes) = (Vec::new(), 0);
        // A request that was told to try again is not taken as well.
        for (rows, waiter) in submissions.filter(|(_, waiter)| !waiter.reply.is_closed()) {
            bytes += rows.iter().flatten().map(|record| record.payload().len()).sum::<usize>();
            self.next_row += waiter.rows;
            self.waiters.insert(self.next_row, waiter);
            batch.extend(rows);
            if batch.len() >= self.batch_rows || bytes >= Batch::TARGET_BYTES {
                break;
            }
        }
        let tell = move |rows: Range<usize>, error: Option<&RowError>| {
            let rows = first + rows.start as u64..first + rows.end as u64;
            let _source_is_closed = engine.send((rows, error.cloned()));
        };
        Batch::new(batch, Ack::Answers(Box::new(tell)))
    }

    fn hear(&mut self, (mut rows, mut error): News) {
        while !rows.is_empty()
            && let Some((&end, waiter)) = self.waiters.range_mut(rows.start + 1..).next()
        {
            if let Some(error) = error.take() {
                let row = rows.start - (end - waiter.rows);
                // A 4xx would tell the sender not to send again a row that may still pass.
                waiter.failed.take_if(|(_, first)| error.kind.may_pass() && !first.kind.may_pass());
                waiter.failed.get_or_insert((row, error));
                return;
            }
            let count = end.min(rows.end) - rows.start;
            (waiter.unsettled, rows.start) = (waiter.unsettled - count, rows.start + count);
            if waiter.unsettled == 0
                && let Some(waiter) = self.waiters.remove(&end)
            {
                waiter.answer();
            }
        }
    }
}
