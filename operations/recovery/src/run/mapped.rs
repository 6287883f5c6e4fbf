//! A sink that changes its records on their way in.

use std::fmt;
use std::sync::Arc;

use faucet_core::{
    Ending, Pace, Receipt, Record, Result, Sink, SinkConfig, SinkContext, async_trait,
};

/// Makes one record of each of a write's records.
#[async_trait]
pub trait Map: Send + Sync + 'static {
    async fn map(&self, records: &[Record]) -> Result<Arc<[Record]>>;
}

#[async_trait]
impl<F: Fn(&Record) -> Result<Record> + Send + Sync + 'static> Map for F {
    async fn map(&self, records: &[Record]) -> Result<Arc<[Record]>> {
        records.iter().map(self).collect()
    }
}

/// A sink, as its settings or once open.
pub struct Mapped<S = Arc<dyn SinkConfig>> {
    sink: S,
    map: Arc<dyn Map>,
}

impl Mapped {
    pub fn new(sink: Arc<dyn SinkConfig>, map: impl Map) -> Self {
        Self { sink, map: Arc::new(map) }
    }
}

impl fmt::Debug for Mapped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sink.fmt(f)
    }
}

#[async_trait]
impl SinkConfig for Mapped {
    async fn open(&self, context: SinkContext) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Mapped { sink: self.sink.open(context).await?, map: Arc::clone(&self.map) }))
    }
}

#[async_trait]
impl Sink for Mapped<Box<dyn Sink>> {
    fn pace(&self) -> Pace {
        self.sink.pace()
    }

    async fn write(&mut self, records: Arc<[Record]>) -> Result<Receipt> {
        let mapped = self.map.map(&records).await?;
        self.sink.write(mapped).await
    }

    async fn flush(&mut self) -> Result<()> {
        self.sink.flush().await
    }

    async fn reconnect(&mut self) -> Result<()> {
        self.sink.reconnect().await
    }

    async fn close(self: Box<Self>, ending: Ending) -> Result<()> {
        self.sink.close(ending).await
    }
}
