//! `faucet queue`'s inspect, search and move, for a queue on a pipeline's broker.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::Path;
use faucet_core::{Error, Pipeline, Result, parse_config};
use faucet_recovery::queue::{Destination, Progress, Queue, Report, Selection, Transfer};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::guard::Trusted;
use crate::reply::{Refusal, Reply, parse};
use crate::shown::Shown;
use crate::tasks::{self, Started};
use crate::{Admin, Shared, lock};

const MOST_MATCHES: u64 = 100;
/// A search ends once its answer has this size.
const MOST_BYTES: usize = 4 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Request {
    queue: String,
    /// The node whose broker and login to use. Without it, the first that has one.
    node: Option<String>,
    #[serde(rename = "where")]
    condition: Option<String>,
    limit: Option<u64>,
    restart_ttl: bool,
    by: Option<String>,
    to: Option<String>,
    edit: Option<String>,
    /// Only an explicit `false` moves anything.
    dry_run: Option<bool>,
}

#[derive(Serialize)]
struct Found {
    messages: Vec<Shown>,
    #[serde(flatten)]
    report: Report,
}

#[derive(Deserialize)]
struct Match<'a> {
    #[serde(borrow)]
    body: &'a RawValue,
    #[serde(borrow)]
    meta: &'a RawValue,
}

pub async fn inspect(admin: Shared, _: Trusted, Path(name): Path<String>, body: Bytes) -> Started {
    let (queue, selection, Request { by, .. }) = read(&admin, &name, &body)?;
    tasks::start(&admin, &name, async move || {
        queue.inspect(&selection, by.as_deref(), &progress()?).await
    })
}

pub async fn search(admin: Shared, _: Trusted, Path(name): Path<String>, body: Bytes) -> Started {
    let (queue, mut selection, _) = read(&admin, &name, &body)?;
    selection.limit = Some(selection.limit.map_or(MOST_MATCHES, |limit| limit.min(MOST_MATCHES)));
    tasks::start(&admin, &name, async move || {
        let (messages, mut bytes) = (Arc::<Mutex<Vec<Shown>>>::default(), 0);
        let own = Arc::clone(&messages);
        let gather = move |lines: &[u8]| {
            for line in lines.split_inclusive(|byte| *byte == b'\n') {
                let Match { body, meta } = serde_json::from_slice(line)
                    .map_err(|error| Error::fatal(error.to_string()))?;
                let shown = Shown::new(None, body.get().as_bytes(), meta.get().as_bytes());
                bytes += shown.bytes();
                lock(&own).push(shown);
            }
            Ok(if bytes < MOST_BYTES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        };
        let report = queue.search_into(&selection, gather, &progress()?).await?;
        Ok(Found { messages: std::mem::take(&mut lock(&messages)), report })
    })
}

pub async fn transfer(admin: Shared, _: Trusted, Path(name): Path<String>, body: Bytes) -> Started {
    let (queue, selection, Request { to, edit, dry_run, .. }) = read(&admin, &name, &body)?;
    let to = to.filter(|to| !to.is_empty());
    let to = to.ok_or_else(|| Refusal::bad_request("to: name the queue to move them to"))?;
    let whole = Transfer::new(Destination::Queue { name: to.clone(), broker: None });
    let transfer = Transfer { selection, edit, dry_run: dry_run != Some(false), ..whole };
    tasks::start(&admin, &name, async move || {
        let report = queue.transfer(&transfer, &progress()?).await?;
        if !transfer.dry_run {
            tracing::info!("moved {} messages from {queue} to {to:?}", report.delivered);
        }
        Ok(report)
    })
}

fn read(admin: &Admin, pipeline: &str, body: &Bytes) -> Reply<(Queue, Selection, Request)> {
    let request: Request = parse(body)?;
    if request.queue.is_empty() {
        return Err(Refusal::bad_request("queue: name the queue"));
    }
    let queue = locate(&admin.definition(pipeline)?.loaded.pipeline, &request)?;
    Ok((queue, Selection { condition: request.condition.clone(), limit: request.limit }, request))
}

/// A caller cannot name a broker, so the pipeline's login goes to no other.
fn locate(pipeline: &Pipeline, request: &Request) -> Result<Queue> {
    let written = &pipeline.written;
    let inputs =
        pipeline.inputs.iter().map(|own| (&*own.name, &own.connector, written.of(&own.source)));
    let outputs =
        pipeline.outputs.iter().map(|own| (&*own.name, &own.connector, written.of(&own.sink)));
    let dlq = pipeline.dlq.iter().map(|own| ("dlq", &own.connector, written.of(&own.sink)));
    // An input that shares its name with an output is `inputs.NAME`, and the name alone is the output.
    let nodes: Vec<_> = match request.node.as_deref() {
        None => inputs.chain(outputs).chain(dlq).collect(),
        Some(id) => {
            let inputs =
                inputs.filter(|own| own.0 == id || Some(own.0) == id.strip_prefix("inputs."));
            outputs.chain(dlq).filter(|own| own.0 == id).chain(inputs).collect()
        }
    };
    let settings = nodes.into_iter().find_map(|(_, kind, own)| own.filter(|_| kind == "rabbitmq"));
    let settings = settings
        .ok_or_else(|| Error::config("node: the pipeline has no such node of type rabbitmq"))?;
    let connection =
        parse_config(&settings.whole).map_err(|finding| Error::config(finding.message))?;
    Ok(Queue { restart_ttl: request.restart_ttl, ..Queue::new(connection, &request.queue) })
}

fn progress() -> Result<Progress> {
    let progress = Progress::default();
    let (read, stop) = (progress.clone(), progress.clone());
    tasks::attach(move || read.report().read, move || stop.stop())?;
    Ok(progress)
}
