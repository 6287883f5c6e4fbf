//! A pipeline with its sinks taken out, for `preview` and `test`.

use std::fmt;
use std::sync::Arc;

use faucet_core::dead_letter::Envelope;
use faucet_core::{
    DeadLetters, Error, ErrorKind, Outcome, Pipeline, Receipt, Record, Result, RowError, Sink,
    SinkConfig, SinkContext, async_trait,
};

/// What would have reached a sink.
pub enum Seen<'a> {
    /// A record as JSON text.
    Record {
        output: &'a str,
        json: String,
    },
    Failure(Box<Envelope>),
}

/// Sends to `watch` all that the outputs and the DLQ would get. A failed row is always shown, and
/// no position is kept.
pub fn rehearse(
    pipeline: &mut Pipeline,
    watch: impl Fn(Seen<'_>) -> Result<()> + Send + Sync + 'static,
) {
    let watch: Watch = Arc::new(watch);
    for output in &mut pipeline.outputs {
        output.sink = Arc::new(Tap { output: Some(output.name.clone()), watch: watch.clone() });
    }
    let sink = Arc::new(Tap { output: None, watch });
    pipeline.dlq =
        Some(DeadLetters { connector: "dlq".to_owned(), sink, max_failures_total: None });
    pipeline.quiet = true;
    pipeline.resilience.poison = None;
    pipeline.limits.records_per_second = None;
    pipeline.state = None;
}

type Watch = Arc<dyn Fn(Seen<'_>) -> Result<()> + Send + Sync>;

#[derive(Clone)]
struct Tap {
    /// `None` for the DLQ.
    output: Option<String>,
    watch: Watch,
}

impl fmt::Debug for Tap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tap").field(&self.output).finish()
    }
}

#[async_trait]
impl SinkConfig for Tap {
    async fn open(&self, _: SinkContext) -> Result<Box<dyn Sink>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Sink for Tap {
    async fn write(&mut self, records: Arc<[Record]>) -> Result<Receipt> {
        let mut failed = Vec::new();
        for (index, record) in records.iter().enumerate() {
            let seen = match &self.output {
                Some(output) => json_text(record).map(|json| Seen::Record { output, json }),
                None => Ok(Seen::Failure(
                    Envelope::parse(record.payload()).map_err(Error::fatal)?.into(),
                )),
            };
            match seen {
                Ok(seen) => (self.watch)(seen)?,
                Err(error) => failed.push((index, error)),
            }
        }
        Ok(Receipt::ready(Outcome::failing(failed)))
    }
}

fn json_text(record: &Record) -> Result<String, RowError> {
    let mut json = Vec::new();
    record.view().decoded()?.write_json(&mut json);
    String::from_utf8(json).map_err(|error| RowError::new(ErrorKind::Decode, error.to_string()))
}
