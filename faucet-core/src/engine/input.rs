//! Reads one source and feeds the outputs.

use std::ops::Range;
use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc};

use super::flow::{Dealt, Flow};
use super::poison::{Failure, PoisonHandler};
use super::run_state::{Claimed, RowClaim, RunState};
use super::schemas;
use crate::dead_letter::Stage;
use crate::{Batch, ErrorKind, Monitor, Record, Rejected, Result, Row, RowError, Source};

/// However small the memory budget, a batch that the steps did not enlarge stays whole.
const SMALLEST_YIELD: usize = 4 * Batch::TARGET_BYTES;

/// The way in to one output. A batch takes a slot, which the output gives back on taking it in.
#[derive(Clone)]
pub struct Feed {
    pub sender: mpsc::UnboundedSender<Vec<Claimed>>,
    pub slots: Arc<Semaphore>,
}

pub struct Reader {
    pub index: u16,
    pub run: Arc<RunState>,
    pub monitor: Monitor,
    pub flow: Flow,
    pub outputs: Vec<Feed>,
    pub disposal: PoisonHandler,
    /// How many rows go through the steps at once. It starts at 1 and follows what they make.
    pub slice_rows: usize,
}

impl Reader {
    pub async fn read_all(mut self, source: &mut dyn Source) -> Result<()> {
        while let Some(mut batch) = source.read().await? {
            let wanted = self.run.take_rows(batch.rows.len());
            let cut_short = wanted < batch.rows.len();
            // Rows past the limit are never acknowledged, so they stay at the source.
            batch.rows.truncate(wanted);
            if wanted > 0 || !cut_short {
                schemas::fetch(&mut batch.rows, &self.run).await?;
                self.dispatch(batch).await;
            }
            if cut_short {
                break;
            }
            // A source that is always ready must not keep this thread from the other tasks.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Steps can multiply a batch many times over, so it goes through them in slices, and what
    /// they made is handed on early if it grows large.
    async fn dispatch(&mut self, Batch { rows, ack, dropped }: Batch) {
        let bytes = self.count(&rows, dropped as usize);
        let share = self.run.make_room(rows.len(), bytes).await;
        let (count, most) =
            (rows.len(), (self.run.limits.max_buffered_bytes / 4).max(SMALLEST_YIELD));
        let first = self.run.inputs[self.index as usize].admit(count, ack, share);
        let (mut rows, end) = (rows.into_iter().zip(first..), first + count as u64);
        let mut next = first;
        while next < end {
            let (from, mut dealt, mut made) = (next, Dealt::new(self.outputs.len()), 0);
            while next < end && made < most {
                let slice = self.slice_rows.min((end - next) as usize);
                self.deal(rows.by_ref().take(slice), &mut dealt);
                if let Some(error) = dealt.mistake.take() {
                    // None of these rows is handed on, so none is settled.
                    return self.run.fail(error);
                }
                next += slice as u64;
                made =
                    dealt.legs().map(|leg| leg.record.payload().len() + size_of::<Claimed>()).sum();
                let fitting = most.saturating_mul((next - from) as usize) / made.max(1);
                self.slice_rows = fitting.clamp(1, self.slice_rows.saturating_mul(8));
            }
            self.hand_on(from..next, dealt).await;
        }
    }

    async fn hand_on(&mut self, rows: Range<u64>, dealt: Dealt) {
        let mut owed = vec![0; (rows.end - rows.start) as usize];
        for leg in dealt.legs() {
            owed[(leg.claim.row - rows.start) as usize] += 1;
        }
        self.run.inputs[self.index as usize].owe(rows.start, &owed);
        self.run.counts().filtered.add(dealt.filtered);
        for failure in &dealt.fatal {
            self.disposal.leave(failure, "on_decode_error is fail");
        }
        self.disposal.dispose(dealt.failures);
        self.feed(dealt.outputs).await;
    }

    fn deal(&self, rows: impl Iterator<Item = (Row, u64)>, dealt: &mut Dealt) {
        let mut legs = Vec::with_capacity(rows.size_hint().0);
        let limit = self.run.limits.max_record_bytes;
        for (row, id) in rows {
            let claim = RowClaim { input: self.index, attempts: 0, row: id };
            match row {
                Ok(record) if record.payload().len() <= limit => {
                    legs.push(Claimed { record, claim })
                }
                Ok(record) => self.refuse(*too_large(record, limit), claim, dealt),
                Err(rejected) => self.refuse(*rejected, claim, dealt),
            }
        }
        self.flow.deal(legs, dealt);
    }

    #[cold]
    fn refuse(&self, rejected: Rejected, claim: RowClaim, dealt: &mut Dealt) {
        let Rejected { record, error, fatal } = rejected;
        let place = self.flow.place(Stage::Source, None, None);
        let failure = Failure { leg: Claimed { record, claim }, error, place };
        if fatal { &mut dealt.fatal } else { &mut dealt.failures }.push(failure);
    }

    /// Hands every output its legs before waiting on any, so that a slow one delays only reading.
    async fn feed(&self, outputs: Vec<Vec<Claimed>>) {
        let mut fed = Vec::new();
        for (output, legs) in self.outputs.iter().zip(outputs).filter(|(_, legs)| !legs.is_empty())
        {
            // An output that has ended has failed the run, and its legs stay unsettled.
            if output.sender.send(legs).is_ok() {
                fed.push(output);
            }
        }
        for output in fed {
            if let Ok(slot) = output.slots.acquire().await {
                slot.forget();
            }
        }
    }

    /// Counts the rows as read, and returns their size.
    fn count(&self, rows: &[Row], dropped: usize) -> usize {
        self.run.counts().read.add(rows.len() + dropped);
        self.disposal.count_skipped(dropped);
        let same_origin = |a: &Row, b: &Row| {
            Arc::ptr_eq(&record_of(a).position.origin, &record_of(b).position.origin)
        };
        let count_run = |run: &[Row]| {
            let bytes: usize = run.iter().map(|row| record_of(row).payload().len()).sum();
            let metrics =
                self.monitor.queue(record_of(&run[0]).position.origin.queue().unwrap_or_default());
            metrics.records.increment(run.len() as u64);
            metrics.bytes.increment(bytes as u64);
            bytes
        };
        rows.chunk_by(same_origin).map(count_run).sum()
    }
}

#[cold]
fn too_large(record: Record, limit: usize) -> Box<Rejected> {
    let size = record.payload().len();
    let message = format!("the record is {size} bytes, over limits.max_record_bytes ({limit})");
    Rejected::new(record, RowError::new(ErrorKind::TooLarge, message))
}

fn record_of(row: &Row) -> &Record {
    row.as_ref().unwrap_or_else(|rejected| &rejected.record)
}
