//! Wraps a stateful step, so that it gets only the records that have yet to pass it.

use std::sync::Arc;

use faucet_core::policy::Limits;
use faucet_core::record::RecordId;
use faucet_core::{
    Check, Claim, Record, Result, Results, StatefulConfig, StatefulTransform, StepContext,
    Timestamps, TransformConfig, async_trait,
};
use tokio::time::Instant;

use super::resume::{Gate, Way};

#[derive(Debug)]
pub struct Resumed {
    pub inner: Arc<dyn TransformConfig>,
    pub gate: Gate,
    /// The pipeline's own, which the replay has lifted.
    pub limits: Limits,
}

impl Resumed {
    fn config(&self) -> &dyn StatefulConfig {
        self.inner.stateful().expect("only a stateful step is wrapped so")
    }
}

impl TransformConfig for Resumed {
    fn check(&self, check: &mut Check) {
        self.inner.check(check);
    }

    fn trace(&self, timestamps: &mut Timestamps) {
        self.inner.trace(timestamps);
    }

    fn stateful(&self) -> Option<&dyn StatefulConfig> {
        Some(self)
    }
}

#[async_trait]
impl StatefulConfig for Resumed {
    fn holds(&self) -> usize {
        self.config().holds()
    }

    async fn open(&self, context: StepContext) -> Result<Box<dyn StatefulTransform>> {
        let context = StepContext { limits: self.limits, ..context };
        let (step, filters_repeats) =
            (self.config().open(context).await?, self.config().filters_repeats());
        Ok(Box::new(Open {
            step,
            filters_repeats,
            gate: self.gate.clone(),
            way: Way::Around,
            mark: None,
        }))
    }
}

struct Open {
    step: Box<dyn StatefulTransform>,
    filters_repeats: bool,
    gate: Gate,
    /// That of the latest records. All that the step holds came that way.
    way: Way,
    mark: Option<RecordId>,
}

impl Open {
    fn way(&self, record: &Record) -> Way {
        match self.gate.way(record) {
            // A row has a letter for each output that missed it, and those are no repeats.
            Way::Through(Some(_)) if self.filters_repeats => Way::Around,
            way => way,
        }
    }

    /// Marks what the step has made from nothing.
    fn mark(&self, results: &mut Results) {
        for record in results.records_mut().filter(|record| record.position.id.is_none()) {
            record.position.id = self.mark;
        }
    }
}

#[async_trait]
impl StatefulTransform for Open {
    async fn apply(&mut self, records: Vec<(Record, Claim)>, results: &mut Results) -> Result<()> {
        let mut records = records.into_iter().peekable();
        while let Some((record, claim)) = records.next() {
            let way = self.way(&record);
            if way == Way::Filter {
                results.filter(claim);
                continue;
            }
            // That keeps the order, and keeps what different outputs are owed apart.
            if way != self.way && self.way != Way::Around {
                self.flush(results).await?;
            }
            self.way = way;
            if way == Way::Around {
                results.pass(record, claim);
                continue;
            }
            self.mark = record.position.id;
            let mut run = vec![(record, claim)];
            run.extend(std::iter::from_fn(|| records.next_if(|(next, _)| self.way(next) == way)));
            self.step.apply(run, results).await?;
            self.mark(results);
        }
        Ok(())
    }

    fn deadline(&self) -> Option<Instant> {
        self.step.deadline()
    }

    async fn expire(&mut self, results: &mut Results) -> Result<()> {
        self.step.expire(results).await.map(|()| self.mark(results))
    }

    async fn flush(&mut self, results: &mut Results) -> Result<()> {
        self.step.flush(results).await.map(|()| self.mark(results))
    }

    async fn settled(&mut self, tokens: Vec<u128>, results: &mut Results) -> Result<()> {
        self.step.settled(tokens, results).await.map(|()| self.mark(results))
    }

    async fn close(self: Box<Self>) -> Result<()> {
        self.step.close().await
    }
}
