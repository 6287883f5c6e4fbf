//! The state of the process and of each pipeline; pause and resume.

use std::time::Duration;

use axum::Json;
use axum::extract::Path;
use faucet_supervisor::recorder::Values;
use faucet_supervisor::{Failure, Invalid, Job, State};
use serde_json::{Value, json};

use crate::graph::Node;
use crate::guard::{Token, Trusted};
use crate::history::backlog;
use crate::reply::{Reply, text_of};
use crate::{Admin, Shared};

/// How long a call waits for a change to take effect. A run has 25 seconds to settle, and 4 to close.
const PATIENCE: Duration = Duration::from_secs(35);
/// How many seconds of its rate the list gives for each pipeline.
const TREND: usize = 60;
const HIDDEN: &str =
    "the cause may quote a record, so only the log and callers with the token get it";

pub async fn process(admin: Shared, token: Token) -> Json<Value> {
    let invalid = |Invalid { file, problems }: &Invalid| json!({"file": file.display().to_string(), "error": text_of(problems)});
    let memory = admin.supervisor.memory();
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "token": token,
        "buffered_bytes": memory.map(|memory| memory.used()),
        "max_buffered_bytes": memory.map(|memory| memory.bytes()),
        "invalid_files": Value::from_iter(admin.supervisor.invalid().iter().map(invalid)),
    }))
}

pub async fn list(admin: Shared, token: Token) -> Json<Value> {
    Json(admin.supervisor.jobs().iter().map(|job| summary(&admin, job, token)).collect())
}

pub async fn one(admin: Shared, token: Token, Path(name): Path<String>) -> Reply<Json<Value>> {
    let job = admin.job(&name)?;
    let (mut pipeline, values) = (summary(&admin, &job, token), Values::of(&name));
    let ((graph, rates), has_run) = (admin.history.graph(&job), job.has_run());
    let node = |node: &Node| {
        let level = |metric| values.level(metric, Some(&node.name)).filter(|_| has_run);
        let connection =
            level("faucet_connection_up").map(|up| match level("faucet_connection_blocked") {
                Some(blocked) if blocked > 0.0 => "blocked",
                _ if up > 0.0 => "up",
                _ => "down",
            });
        let mut node = json!(node);
        node["connection"] = json!(connection);
        node
    };
    let edges = graph.edges.iter().zip(rates).map(|(edge, rate)| {
        let mut shown = json!(edge);
        (shown["count"], shown["rate"]) = (edge.count(&values).into(), rate.into());
        shown
    });
    pipeline["nodes"] = graph.nodes.iter().map(node).collect();
    pipeline["edges"] = edges.collect();
    pipeline["history"] = json!(admin.history.points(&name, usize::MAX));
    Ok(Json(pipeline))
}

pub async fn pause(admin: Shared, _: Trusted, Path(name): Path<String>) -> Reply<Json<Value>> {
    let job = admin.job(&name)?;
    job.pause();
    Ok(once(&admin, &job, |state| matches!(state, State::Paused | State::Finished)).await)
}

pub async fn resume(admin: Shared, _: Trusted, Path(name): Path<String>) -> Reply<Json<Value>> {
    let job = admin.job(&name)?;
    job.resume();
    let has_begun = |state| !matches!(state, State::Paused | State::Stopping | State::Starting);
    Ok(once(&admin, &job, has_begun).await)
}

/// The pipeline once its state fits, or as it is after a while.
async fn once(admin: &Admin, job: &Job, fits: impl Fn(State) -> bool) -> Json<Value> {
    let changed = admin.supervisor.until(|| fits(job.status().state) || job.is_removed());
    let _the_state_says_so = tokio::time::timeout(PATIENCE, changed).await;
    Json(summary(admin, job, Token::Accepted))
}

fn summary(admin: &Admin, job: &Job, token: Token) -> Value {
    let (name, status) = (job.name(), job.status());
    let file = job.definition().and_then(|definition| definition.file.clone());
    let invalid =
        admin.supervisor.invalid().into_iter().find(|own| Some(&own.file) == file.as_ref());
    let cause = |failure: &Failure| match failure.may_quote_record && token != Token::Accepted {
        true => HIDDEN.to_owned(),
        false => text_of(&failure.error),
    };
    let (points, totals) = (admin.history.points(name, TREND), status.totals);
    let in_flight =
        Values::of(name).level("faucet_records_in_flight", None).filter(|_| job.has_run());
    json!({
        "name": name,
        "state": status.state,
        "read": totals.read,
        "delivered": totals.delivered,
        "filtered": totals.filtered,
        "dead_lettered": totals.dead_lettered,
        "dropped": totals.dropped,
        "retried": totals.retried,
        "in_flight": in_flight.unwrap_or_default() as u64,
        "backlog": backlog(job, status.state),
        "rate": points.last().map_or(0.0, |point| point.rates.delivered),
        "trend": Value::from_iter(points.iter().map(|point| point.rates.delivered)),
        "restarts": status.restarts,
        "last_error": status.last_failure.as_ref().map(cause),
        "last_error_ts_ms": status.last_failure.as_ref().map(|failure| failure.at_ms),
        "file": file.as_ref().map(|file| file.display().to_string()),
        "reload_error": invalid.map(|invalid| text_of(&invalid.problems)),
    })
}
