//! Work that may outlast a request, such as a replay. A call starts it, and others ask how it goes.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use faucet_core::{Control, Error, Pipeline, Result, Summary};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::guard::Trusted;
use crate::reply::{Refusal, Reply, text_of};
use crate::{Admin, Shared, lock};

const MOST_TASKS: usize = 8;
/// How long a result waits for its caller. It may hold records.
const KEPT_FOR: Duration = Duration::from_secs(60);
const LONGEST_POLL: Duration = Duration::from_millis(500);

thread_local!(static CURRENT: OnceCell<Arc<Task>> = const { OnceCell::new() });

#[derive(Default)]
pub struct Tasks {
    known: Mutex<(u64, BTreeMap<u64, Arc<Task>>)>,
    /// The tasks of a pipeline take turns, since each may go through the same queue.
    turns: Mutex<HashMap<String, Arc<Mutex<()>>>>,
}

#[derive(Default)]
struct Task {
    stop: CancellationToken,
    read: Mutex<Option<Box<dyn Fn() -> u64 + Send>>>,
    outcome: watch::Sender<Option<Result<Arc<RawValue>>>>,
}

#[derive(Serialize)]
pub struct Progress {
    state: &'static str,
    /// The rows that it has read so far.
    read: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Arc<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

pub type Started = Reply<(StatusCode, Json<Value>)>;

/// Gives the task that this thread does the means to show its progress, and to stop.
pub fn attach(
    read: impl Fn() -> u64 + Send + 'static,
    stop: impl FnOnce() + Send + 'static,
) -> Result<()> {
    let task = CURRENT.with(|task| task.get().cloned()).expect("only a task's own thread calls it");
    if task.stop.is_cancelled() {
        return Err(Error::fatal("it was stopped"));
    }
    *lock(&task.read) = Some(Box::new(read));
    tokio::spawn(async move {
        task.stop.cancelled().await;
        stop();
    });
    Ok(())
}

/// The same for a run of the engine.
pub fn follow(control: &Control) -> Result<()> {
    let (read, stop) = (control.clone(), control.clone());
    attach(move || read.summary().read, move || stop.stop())
}

/// Runs a pipeline as part of this thread's task.
pub async fn run(pipeline: Pipeline) -> Result<Summary> {
    let control = Control::default();
    follow(&control)?;
    pipeline.run(&control).await.map(|()| control.summary())
}

pub fn start<T: Serialize, F: Future<Output = Result<T>>>(
    admin: &Arc<Admin>,
    pipeline: &str,
    work: impl FnOnce() -> F + Send + 'static,
) -> Started {
    let task = Arc::<Task>::default();
    let id = {
        let (last_id, known) = &mut *lock(&admin.tasks.known);
        if known.values().filter(|task| task.outcome.borrow().is_none()).count() >= MOST_TASKS {
            let problem = format!("{MOST_TASKS} tasks are under way already; wait for one to end");
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, problem));
        }
        *last_id += 1;
        known.insert(*last_id, Arc::clone(&task));
        *last_id
    };
    let turn = Arc::clone(lock(&admin.tasks.turns).entry(pipeline.to_owned()).or_default());
    let own = Arc::clone(&task);
    #[expect(clippy::await_holding_lock, reason = "the task has this thread to itself")]
    let (stop, done) = admin.supervisor.aside(pipeline, move || async move {
        CURRENT.with(|current| drop(current.set(own)));
        let _turn = turn.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(to_raw_value(&work().await?).expect("a result is JSON").into())
    });
    let admin = Arc::clone(admin);
    tokio::spawn(async move {
        let stopping = async {
            stop.cancelled().await;
            task.stop.cancel();
            std::future::pending().await
        };
        let outcome = tokio::select! { outcome = done => outcome, never = stopping => never };
        task.outcome
            .send_replace(Some(outcome.unwrap_or_else(|_| Err(Error::fatal("it crashed")))));
        tokio::time::sleep(KEPT_FOR).await;
        lock(&admin.tasks.known).1.remove(&id);
    });
    Ok((StatusCode::ACCEPTED, Json(json!({"id": id}))))
}

pub async fn read(admin: Shared, _: Trusted, Path(id): Path<u64>) -> Reply<Json<Progress>> {
    let task = find(&admin, id)?;
    let mut outcome = task.outcome.subscribe();
    let _may_go_on =
        tokio::time::timeout(LONGEST_POLL, outcome.wait_for(Option::is_some)).await.is_ok();
    let read = lock(&task.read).as_ref().map_or(0, |read| read());
    let (state, result, error) = match outcome.borrow().clone() {
        None => ("running", None, None),
        Some(Ok(result)) if task.stop.is_cancelled() => ("stopped", Some(result), None),
        Some(Ok(result)) => ("done", Some(result), None),
        Some(Err(error)) => ("failed", None, Some(text_of(&error))),
    };
    Ok(Json(Progress { state, read, result, error }))
}

pub async fn stop(admin: Shared, _: Trusted, Path(id): Path<u64>) -> Reply<StatusCode> {
    find(&admin, id)?.stop.cancel();
    Ok(StatusCode::NO_CONTENT)
}

fn find(admin: &Admin, id: u64) -> Reply<Arc<Task>> {
    let unknown =
        || Refusal::new(StatusCode::NOT_FOUND, "there is no such task, or it ended long ago");
    lock(&admin.tasks.known).1.get(&id).cloned().ok_or_else(unknown)
}
