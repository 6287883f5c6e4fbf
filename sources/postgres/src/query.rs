//! The source `postgres`: the rows of one query.

use faucet_common_postgres::Purpose;
use faucet_common_postgres::wire::{Frame, Wire};
use faucet_core::{
    Ack, Batch, Check, Checkup, Error, Record, Result, Source, SourceConfig, SourceContext,
    SourceFacts, async_trait,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::endpoint::{self, Endpoint};
use crate::page::{Entry, Page};
use crate::types::{Column, Types};
use crate::values;

/// Reads the rows of a query once, as they come, each as an object of its columns.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct QueryConfig {
    #[serde(flatten)]
    pub endpoint: Endpoint,
    /// One statement that gives rows. It runs in a read-only transaction.
    pub query: String,
}

impl QueryConfig {
    async fn prepare(&self) -> Result<(Wire, Vec<Column>)> {
        let (mut wire, _) =
            endpoint::connect(&self.endpoint.address()?, Purpose::Queries, &[]).await?;
        // It also keeps the tables as they are, from the description to the rows.
        wire.query("BEGIN READ ONLY").await?;
        let described = wire.describe(&self.query).await?;
        if described.is_empty() {
            return Err(Error::fatal("the query gives no columns; write a SELECT"));
        }
        for (at, (name, _)) in described.iter().enumerate() {
            if described[..at].iter().any(|(earlier, _)| earlier == name) {
                return Err(Error::fatal(format!(
                    "the query has two columns called {name:?}; rename one with AS"
                )));
            }
        }
        let columns = Types::default().columns(&mut wire, described).await?;
        Ok((wire, columns))
    }
}

#[async_trait]
impl SourceConfig for QueryConfig {
    fn check(&self, check: &mut Check) {
        self.endpoint.check(check);
        if self.query.trim().is_empty() {
            check.error("query", "it is empty; write a SELECT");
        }
    }

    fn facts(&self) -> SourceFacts {
        SourceFacts { repeatable: true, ..SourceFacts::default() }
    }

    async fn examine(&self, checkup: &mut Checkup) -> Result<()> {
        let (mut wire, columns) = self.prepare().await?;
        checkup.pass(format!("connected to {}", wire.server));
        // Rights are checked only once a query is planned. Not every statement can be explained.
        if let Err(failure) = wire.query(&format!("EXPLAIN {}", self.query)).await
            && failure.code != "42601"
        {
            return Err(failure.into());
        }
        let names = Vec::from_iter(columns.iter().map(|column| &*column.name));
        checkup.pass(format!("the query gives {}", names.join(", ")));
        wire.hang_up().await;
        Ok(())
    }

    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        let (mut wire, columns) = self.prepare().await?;
        wire.send(&self.query).await?;
        context.monitor.link().up();
        let page = Page::new(&context);
        Ok(Box::new(QuerySource { wire, columns, page, context, count: 0, is_done: false }))
    }
}

struct QuerySource {
    wire: Wire,
    columns: Vec<Column>,
    page: Page,
    context: SourceContext,
    count: u64,
    is_done: bool,
}

impl QuerySource {
    async fn fill_page(&mut self) -> Result<()> {
        let mut places = Vec::new();
        while !self.is_done && !self.page.is_full() {
            match self.wire.buffered()? {
                Some(frame) if frame.tag == Frame::DATA_ROW => {
                    frame.values(&mut places)?;
                    let texts = places.drain(..).map(|place| Some(&frame.body[place?]));
                    values::write_object(self.columns.iter().zip(texts), &mut self.page.text);
                    self.count += 1;
                    let (body_end, number) = (self.page.text.len(), self.count);
                    self.page.push(Entry {
                        body_end,
                        label_end: body_end,
                        number,
                        id: None,
                        order_key: None,
                    });
                }
                Some(frame) => self.is_done = frame.tag == Frame::READY,
                None if self.page.is_empty() => self.wire.fill().await?,
                None => break,
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Source for QuerySource {
    async fn read(&mut self) -> Result<Option<Batch>> {
        let stop = self.context.stop.clone();
        if let Some(Err(error)) = stop.run_until_cancelled(self.fill_page()).await {
            // A second query need not give the same rows, or in the same order.
            return Err(Error::fatal(format!(
                "the query failed after {} rows: {error}",
                self.count
            )));
        }
        let rows = self.page.take(|body, _, position| Record::from_json(body, position));
        Ok((!rows.is_empty()).then(|| Batch::new(rows, Ack::None)))
    }

    async fn close(mut self: Box<Self>, _: faucet_core::Ending) -> Result<()> {
        self.wire.hang_up().await;
        Ok(())
    }
}
