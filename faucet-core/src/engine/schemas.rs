//! Fetches the schemas that a batch names from their registry, since a step cannot wait.

use super::run_state::RunState;
use crate::codec::Codec;
use crate::{Rejected, Result, Row};

/// Waits out an outage of the registry. A body that its schema cannot read becomes a failed row.
pub async fn fetch(rows: &mut [Row], run: &RunState) -> Result<()> {
    for row in rows {
        let Ok(record) = row else { continue };
        let Some(schema) = record.schema().filter(|schema| schema.registry().is_some()) else {
            continue;
        };
        let id = record.view().schema_id();
        if let (Ok(codec), Some(id)) = (schema.codec(), id) {
            fetch_one(codec, id, run).await?;
        }
        let unreadable = record.view().decoded().err();
        if let Some(error) = unreadable {
            *row = Err(Rejected::new(record.clone(), error));
        }
    }
    Ok(())
}

async fn fetch_one(mut codec: &dyn Codec, id: u32, run: &RunState) -> Result<()> {
    let Err(cause) = codec.fetch(id).await else { return Ok(()) };
    let mut outage = run.resilience.retry.outage();
    let fetching =
        outage.reconnect("value_format", cause.clone(), &mut codec, |codec| codec.fetch(id));
    run.control.0.stop.run_until_cancelled(fetching).await.unwrap_or(Err(cause))
}
