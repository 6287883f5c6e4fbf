use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use faucet_config::Loader;
use faucet_core::{
    Ack, Batch, Control, Ending, Error, Input, Registry, Result, Source, SourceConfig,
    SourceContext, SourceFacts, async_trait,
};
use serde_json::Value;

use super::PipelineFile;
use crate::rehearsal::{Seen, rehearse};
use crate::{console, runner};

/// A broker with no message for this long has shown all that it has.
const IDLE: Duration = Duration::from_secs(3);
/// A listener has nothing until someone sends to it.
const IDLE_LISTENER: Duration = Duration::from_secs(20);

#[derive(Args)]
pub struct Preview {
    #[command(flatten)]
    file: PipelineFile,
    /// How many rows to read
    #[arg(long, value_name = "N", default_value_t = 10)]
    limit: u64,
    /// Take messages from a queue and put them back, which marks them as redelivered
    #[arg(long)]
    requeue: bool,
}

impl Preview {
    pub async fn execute(self, registry: &Registry) -> Result<()> {
        let mut pipeline = self.file.load(Loader::new(registry).offline())?.pipeline;
        if !self.requeue && pipeline.inputs.iter().any(reads_queue) {
            return Err(Error::config(
                "AMQP cannot peek at a queue: a preview takes messages and puts them back, which \
                 marks them as redelivered and may move them to QUEUE.parked, where only faucet \
                 reads them; pass --requeue to look anyway",
            ));
        }
        for input in &mut pipeline.inputs {
            input.source = Arc::new(Peek(input.source.clone()));
        }
        pipeline.limit = Some(self.limit);
        let is_forked = pipeline.outputs.len() > 1;
        rehearse(&mut pipeline, move |seen| show(seen, is_forked));
        let control = Control::default();
        runner::stop_on_signals(&control)?;
        pipeline.run(&control).await?;
        let summary = control.summary();
        console::note(&format!(
            "preview: {} read, {} shown, {} filtered, {} failed; no sink was written, and every row is still at its source",
            summary.read, summary.delivered, summary.filtered, summary.dead_lettered
        ));
        Ok(())
    }
}

fn reads_queue(input: &Input) -> bool {
    input.source.facts().reads.iter().any(|uri| uri.starts_with("amqp:"))
}

fn show(seen: Seen<'_>, is_forked: bool) -> Result<()> {
    match seen {
        Seen::Record { output, json } if is_forked => {
            console::print(format!("{{\"output\":{},\"record\":{json}}}", Value::from(output)))
        }
        Seen::Record { json, .. } => console::print(json),
        Seen::Failure(failure) => {
            console::warning(&format!("{}: {}", failure.position, failure.error));
            Ok(())
        }
    }
}

/// A source that is never told of anything settled.
#[derive(Debug)]
struct Peek(Arc<dyn SourceConfig>);

#[async_trait]
impl SourceConfig for Peek {
    fn facts(&self) -> SourceFacts {
        self.0.facts()
    }

    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        // Going idle stops this source alone.
        let context = SourceContext { stop: context.stop.child_token(), ..context };
        let source = self.0.peek(context.clone()).await?;
        let facts = self.facts();
        let listens = facts.reads.iter().any(|uri| uri.starts_with("http"));
        let idle = facts.messages.then_some(if listens { IDLE_LISTENER } else { IDLE });
        Ok(Box::new(Peeking { source, context, idle }))
    }
}

struct Peeking {
    source: Box<dyn Source>,
    context: SourceContext,
    idle: Option<Duration>,
}

#[async_trait]
impl Source for Peeking {
    async fn read(&mut self) -> Result<Option<Batch>> {
        let mut read = self.source.read();
        let batch = tokio::select! {
            batch = &mut read => batch,
            () = tokio::time::sleep(self.idle.unwrap_or_default()), if self.idle.is_some() => {
                self.context.stop.cancel();
                read.await
            }
        };
        Ok(batch?.map(|mut batch| {
            batch
                .rows
                .iter_mut()
                .filter_map(|row| row.as_mut().err())
                .for_each(|row| row.fatal = false);
            Batch { ack: Ack::None, ..batch }
        }))
    }

    /// After a failure a source may set messages aside, so it is never told of one.
    async fn close(self: Box<Self>, _: Ending) -> Result<()> {
        self.source.close(Ending::Stopped).await
    }
}
