//! Reads one source into the stage behind it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::run_state::RunState;
use super::schemas;
use super::stage::{Rows, Stage};
use crate::tap::TapPoint;
use crate::{
    Ack, Batch, ErrorKind, Monitor, Record, Rejected, Result, Row, RowError, Source, SourceFacts,
};

pub struct Reader {
    pub index: u16,
    pub run: Arc<RunState>,
    pub monitor: Monitor,
    pub facts: SourceFacts,
    pub stage: Stage,
    pub tap: TapPoint,
}

impl Reader {
    pub async fn read_all(mut self, source: &mut dyn Source) {
        if let Err(error) = self.read_batches(source).await {
            self.run.fail(error.at(self.run.pipeline.inputs[usize::from(self.index)].title()));
        }
        self.stage.drain().await;
    }

    async fn read_batches(&mut self, source: &mut dyn Source) -> Result<()> {
        while !self.stage.is_abandoned()
            && let Some(mut batch) = self.stage.during(source.read()).await?
        {
            self.stage.during(self.run.until_resumed()).await;
            let wanted = self.run.take_rows(batch.rows.len());
            let cut_short = wanted < batch.rows.len();
            // Rows past the limit are never acknowledged, so they stay at the source.
            batch.rows.truncate(wanted);
            if wanted > 0 || !cut_short {
                self.stage.during(schemas::fetch(&mut batch.rows, &self.run)).await?;
                self.admit(batch).await;
            }
            if cut_short {
                break;
            }
            // A source that is always ready must not keep this thread from the other tasks.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    async fn admit(&mut self, Batch { mut rows, ack, dropped }: Batch) {
        self.run.counts().read.add(rows.len() + dropped as usize);
        self.stage.poison.count_skipped(dropped as usize);
        let SourceFacts { consumes, rereadable, repeatable, .. } = self.facts;
        let is_kept = consumes && !matches!(ack, Ack::None);
        let may_leave = is_kept || rereadable || repeatable;
        self.stage.may_leave_rows(may_leave);
        self.run.has_only_copy.fetch_or(!may_leave, Relaxed);
        let bytes = self.measure(&mut rows);
        self.tap.offer(rows.iter().map(record_of));
        let share = self.stage.during(self.run.make_room(rows.len(), bytes)).await;
        let row = self.run.ledgers[usize::from(self.index)].admit(rows.len(), ack, share);
        if !rows.is_empty() {
            self.stage.push(Rows::batch(rows, self.index, self.index, row)).await;
        }
    }

    /// Counts the rows under their queues, refuses those that are too large, and gives their size.
    fn measure(&self, rows: &mut [Row]) -> usize {
        let limit = self.run.limits.max_record_bytes;
        let same_origin = |a: &Row, b: &Row| {
            Arc::ptr_eq(&record_of(a).position.origin, &record_of(b).position.origin)
        };
        let size = |row: &mut Row| {
            let size = record_of(row).payload().len();
            if size > limit
                && let Ok(record) = row
            {
                let message =
                    format!("the record is {size} bytes, over limits.max_record_bytes ({limit})");
                *row =
                    Err(Rejected::new(record.clone(), RowError::new(ErrorKind::TooLarge, message)));
            }
            size
        };
        let count_run = |run: &mut [Row]| {
            let bytes: usize = run.iter_mut().map(size).sum();
            let metrics =
                self.monitor.queue(record_of(&run[0]).position.origin.queue().unwrap_or_default());
            metrics.records.increment(run.len() as u64);
            metrics.bytes.increment(bytes as u64);
            bytes
        };
        rows.chunk_by_mut(same_origin).map(count_run).sum()
    }
}

fn record_of(row: &Row) -> &Record {
    row.as_ref().unwrap_or_else(|rejected| &rejected.record)
}
