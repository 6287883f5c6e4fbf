//! Joins a pass to the engine: its matches are a pipeline's source, and what the sink refuses goes
//! to a DLQ that only tells the pass.

use std::fmt;
use std::sync::{Arc, Mutex};

use faucet_core::dead_letter::Envelope;
use faucet_core::{
    Batch, DeadLetters, Ending, Error, ErrorKind, Pipeline, Receipt, Record, Result, Sink,
    SinkConfig, SinkContext, Source, SourceConfig, SourceContext, SourceFacts, async_trait,
};
use tokio::sync::mpsc::{Receiver, UnboundedSender};
use tokio::sync::oneshot;

use super::Progress;
use super::pass::{News, Pass, Purpose};
use crate::lock;

pub async fn run(
    (pass, batches): (Pass, Receiver<Batch>),
    purpose: Purpose,
    sink: Arc<dyn SinkConfig>,
    progress: &Progress,
) -> Result<()> {
    let (opened, is_open) = oneshot::channel();
    let feed = Feed { purpose, ends: Mutex::new(Some((opened, batches))) };
    let refusals = Refusals { news: pass.news(), progress: progress.clone() };
    let mut pipeline = Pipeline::linear("queue", feed, refusals.clone());
    pipeline.outputs[0].sink = sink;
    let (connector, sink) = ("dlq".to_owned(), Arc::new(refusals));
    pipeline.dlq = Some(DeadLetters { connector, sink, max_failures_total: None });
    (pipeline.quiet, pipeline.limits.records_per_second) = (true, purpose.rate);
    let sending = async move {
        // Dropping it at the end tells the pass, also if the source was never opened.
        let pipeline = pipeline;
        pipeline.run(progress.engine()).await
    };
    // No message is taken unless the destination is there.
    let passing = async move { if is_open.await.is_ok() { pass.run().await } else { Ok(()) } };
    let (passed, sent) = tokio::join!(tokio::spawn(passing), sending);
    passed.map_err(|error| Error::fatal(error.to_string()))?.and(sent)
}

struct Feed {
    purpose: Purpose,
    ends: Mutex<Option<(oneshot::Sender<()>, Receiver<Batch>)>>,
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Feed")
    }
}

#[async_trait]
impl SourceConfig for Feed {
    fn facts(&self) -> SourceFacts {
        let (consumes, repeatable) = (self.purpose.removes, !self.purpose.removes);
        SourceFacts { consumes, repeatable, messages: true, ..SourceFacts::default() }
    }

    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        let ends = lock(&self.ends).take();
        let (opened, batches) = ends.ok_or_else(|| Error::fatal("a pass is made only once"))?;
        let _ = opened.send(());
        Ok(Box::new(Matches { batches, context, needs_all: self.purpose.needs_all }))
    }
}

struct Matches {
    batches: Receiver<Batch>,
    context: SourceContext,
    needs_all: bool,
}

#[async_trait]
impl Source for Matches {
    async fn read(&mut self) -> Result<Option<Batch>> {
        Ok(self.context.stop.run_until_cancelled(self.batches.recv()).await.flatten())
    }

    /// After a mere stop, a sink would keep the part that it has.
    async fn close(self: Box<Self>, ending: Ending) -> Result<()> {
        match ending {
            Ending::Stopped if self.needs_all => Err(Error::fatal("stopped before the end")),
            _ => Ok(()),
        }
    }
}

#[derive(Clone)]
struct Refusals {
    news: UnboundedSender<News>,
    progress: Progress,
}

impl fmt::Debug for Refusals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Refusals")
    }
}

#[async_trait]
impl SinkConfig for Refusals {
    async fn open(&self, _: SinkContext) -> Result<Box<dyn Sink>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Sink for Refusals {
    async fn write(&mut self, letters: Arc<[Record]>) -> Result<Receipt> {
        for letter in letters.iter() {
            let Envelope { error, position, .. } =
                Envelope::parse(letter.payload()).map_err(Error::fatal)?;
            let reason = match error.kind {
                ErrorKind::Unroutable => {
                    "their queue is gone or did not take them; restore it, or use --to"
                }
                ErrorKind::Nacked => "their queue is full; make room in it, and run this again",
                _ => &error.message,
            };
            self.progress.update(|report| {
                report.refused += 1;
                report.add_reason(reason);
            });
            // A pass that is over no longer listens.
            let _ = self.news.send(News::Refused(position.at - 1));
            // Each further group would be waited for as long.
            if matches!(error.kind, ErrorKind::Nacked | ErrorKind::Timeout) {
                let _ = self.news.send(News::Full);
            }
        }
        Ok(Receipt::delivered())
    }
}

/// A sink for a dry run, which keeps nothing.
#[cfg(feature = "source-file")]
#[derive(Debug)]
pub struct Nowhere;

#[cfg(feature = "source-file")]
#[async_trait]
impl SinkConfig for Nowhere {
    async fn open(&self, _: SinkContext) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Self))
    }
}

#[cfg(feature = "source-file")]
#[async_trait]
impl Sink for Nowhere {
    async fn write(&mut self, _: Arc<[Record]>) -> Result<Receipt> {
        Ok(Receipt::delivered())
    }
}
