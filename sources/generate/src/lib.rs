//! The source `generate`: made-up records, for trying a pipeline and for load tests.

mod field;

use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use faucet_core::json::{self, Composer, Json};
use faucet_core::record::Position;
use faucet_core::{
    Ack, Batch, Check, Checkup, Descriptor, Record, Result, Source, SourceConfig, SourceContext,
    SourceFacts, async_trait,
};
pub use field::Field;
use field::Maker;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::Instant;

pub const DESCRIPTORS: &[Descriptor<dyn SourceConfig>] = &[Descriptor::source::<Generate>(
    "generate",
    "count: 10
fields:
  id: {increment: 1}
  region: {choice: [eu, us, asia]}
  amount: {range: [1, 500]}
  at: now
",
)];

const BATCH_ROWS: usize = 4096;

/// Makes up records, for trying a pipeline and for load tests.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct Generate {
    /// How many records to make. With none, it goes on until it is stopped.
    pub count: Option<u64>,
    /// Records a second. With none, as many as the pipeline takes.
    #[schemars(range(min = 0.001), example = 100)]
    pub rate: Option<f64>,
    /// Makes every choice, range and UUID the same on each run.
    #[schemars(example = 1)]
    pub seed: Option<u64>,
    /// The fields of a record, in order. With none, it has an `id` that counts from 1.
    #[serde(default)]
    pub fields: IndexMap<String, Field>,
}

#[async_trait]
impl SourceConfig for Generate {
    fn check(&self, check: &mut Check) {
        if self.rate.is_some_and(|rate| rate.is_nan() || rate < 0.001) {
            check.error("rate", "expected at least 0.001 records a second");
        }
        for (name, field) in &self.fields {
            if let Err(problem) = Maker::new(field) {
                check.error(&format!("fields.{name}"), problem);
            }
        }
    }

    fn facts(&self) -> SourceFacts {
        SourceFacts { repeatable: true, ..SourceFacts::default() }
    }

    async fn examine(&self, checkup: &mut Checkup) -> Result<()> {
        checkup.pass("it depends on nothing");
        Ok(())
    }

    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        let default = IndexMap::from([("id".to_owned(), Field::Increment(1))]);
        let fields = if self.fields.is_empty() { &default } else { &self.fields };
        let field = |(name, field): (&String, &Field)| {
            let mut key = Vec::new();
            json::write_str(&mut key, name);
            Ok((key, Maker::new(field).map_err(faucet_core::Error::config)?))
        };
        Ok(Box::new(Generator {
            fields: fields.iter().map(field).collect::<Result<_>>()?,
            rng: self.seed.map_or_else(Rng::new, Rng::with_seed),
            made: 0,
            count: self.count.into_iter().chain(context.limit).min().unwrap_or(u64::MAX),
            rate: self.rate,
            next_due: Instant::now(),
            last_size: 0,
            context,
        }))
    }
}

struct Generator {
    /// Each key as JSON text.
    fields: Vec<(Vec<u8>, Maker)>,
    rng: Rng,
    made: u64,
    count: u64,
    rate: Option<f64>,
    next_due: Instant,
    last_size: usize,
    context: SourceContext,
}

#[async_trait]
impl Source for Generator {
    async fn read(&mut self) -> Result<Option<Batch>> {
        if self.made == self.count || self.context.stop.is_cancelled() {
            return Ok(None);
        }
        let most = (self.count - self.made).min(self.context.batch_rows(BATCH_ROWS) as u64);
        let Some(rate) = self.rate else { return Ok(Some(self.make(most))) };
        let turn = tokio::time::sleep_until(self.next_due);
        if self.context.stop.run_until_cancelled(turn).await.is_none() {
            return Ok(None);
        }
        // Rows missed during a stall are not made up for in a burst.
        self.next_due = self.next_due.max(Instant::now() - Duration::from_millis(100));
        let due = 1 + (self.next_due.elapsed().as_secs_f64() * rate) as u64;
        let batch = self.make(due.min(most));
        self.next_due += Duration::from_secs_f64(batch.rows.len() as f64 / rate);
        Ok(Some(batch))
    }
}

impl Generator {
    /// Writes the rows into one buffer, which their records share.
    fn make(&mut self, most: u64) -> Batch {
        let now = format!("\"{:.3}\"", jiff::Timestamp::now());
        let mut text = Vec::with_capacity(self.last_size + self.last_size / 16);
        let mut spans = Vec::with_capacity(most as usize);
        for row in self.made..self.made + most {
            let start = text.len();
            let mut object = Composer::object(&mut text);
            for (key, maker) in &self.fields {
                maker.write(object.raw_field(Json::trusted(key)), row, &now, &mut self.rng);
            }
            object.end();
            spans.push(start..text.len());
            if text.len() >= Batch::TARGET_BYTES {
                break;
            }
        }
        self.last_size = text.len();
        let (text, origin) = (Bytes::from(text), Position::row(0).origin);
        let record =
            |(span, at)| Ok(Record::from_json(text.slice(span), Position::new(&origin, at)));
        let rows: Vec<_> = spans.into_iter().zip(self.made + 1..).map(record).collect();
        self.made += rows.len() as u64;
        Batch::new(rows, Ack::None)
    }
}
