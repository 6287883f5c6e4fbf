//! Taps. A caller opens one and asks it again and again for what has passed. All the work is done
//! in those calls, so a caller that is slow or gone costs the pipeline nothing.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::StatusCode;
use faucet_core::{Record, Tap, Transform, TransformConfig, blocking};
use faucet_supervisor::Job;
use faucet_transforms::JqConfig;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::graph::{Graph, Node, Role};
use crate::guard::Trusted;
use crate::reply::{Refusal, Reply, parse};
use crate::shown::Shown;
use crate::{Shared, lock};

const MOST_TAPS: usize = 16;
const ABANDONED_AFTER: Duration = Duration::from_secs(30);
/// The least and the most time from one sample to the next.
const SPACING: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(5)];
/// A tap rests this many times as long as it worked, which bounds its share of a core.
const REST: u32 = 100;
/// Records a second, and how many may come at once after a quiet time.
const SHOWN: (f64, f64) = (20.0, 200.0);
/// The same for those that a condition is tried on.
const TRIED: (f64, f64) = (2000.0, 5000.0);

#[derive(Default)]
pub struct Sessions {
    open: Mutex<HashMap<u64, Session>>,
    last_id: AtomicU64,
}

struct Session {
    sampler: Arc<Mutex<Sampler>>,
    job: Weak<Job>,
    /// When its next sample may be taken.
    due: Instant,
}

struct Sampler {
    tap: Tap,
    nodes: Vec<String>,
    condition: Option<Box<dyn Transform>>,
    taken: Allowance,
    shown: Allowance,
}

/// A token bucket.
struct Allowance {
    rate: (f64, f64),
    left: f64,
    at: Instant,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    at: Option<String>,
    #[serde(rename = "where")]
    condition: Option<String>,
}

#[derive(Serialize)]
pub struct Sample {
    records: Vec<Tapped>,
}

#[derive(Serialize)]
struct Tapped {
    node: String,
    #[serde(flatten)]
    record: Shown,
}

pub async fn open(
    admin: Shared,
    _: Trusted,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<(StatusCode, Json<Value>)> {
    let (Request { at, condition }, job) = (parse(&body)?, admin.job(&name)?);
    let graph = Graph::of(&admin.definition(&name)?.loaded);
    let nodes = choose(&graph, at.as_deref())?;
    let condition = condition.as_deref().map(compile).transpose()?;
    let mut sampler = Sampler {
        tap: job.taps().open(nodes.iter().filter_map(|node| node.tap())),
        nodes: nodes.iter().map(|node| node.id.clone()).collect(),
        taken: Allowance::new(if condition.is_some() { TRIED } else { SHOWN }),
        shown: Allowance::new(SHOWN),
        condition,
    };
    sampler.sample();
    let mut open = lock(&admin.taps.open);
    if open.len() >= MOST_TAPS {
        let problem = format!("{MOST_TAPS} taps are open already; close one");
        return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, problem));
    }
    let id = admin.taps.last_id.fetch_add(1, Relaxed) + 1;
    let opened = json!({"id": id, "nodes": sampler.nodes});
    let (sampler, job) = (Arc::new(Mutex::new(sampler)), Arc::downgrade(&job));
    open.insert(id, Session { sampler, job, due: Instant::now() + SPACING[0] });
    Ok((StatusCode::CREATED, Json(opened)))
}

pub async fn read(admin: Shared, _: Trusted, Path(id): Path<u64>) -> Reply<Json<Sample>> {
    let found = lock(&admin.taps.open).get(&id).map(|own| (Arc::clone(&own.sampler), own.due));
    let (sampler, due) = found.ok_or_else(|| {
        let problem = "the tap is closed: its pipeline was removed, or nobody read it for a while";
        Refusal::new(StatusCode::NOT_FOUND, problem)
    })?;
    tokio::time::sleep_until(due.into()).await;
    let (records, took) = blocking(move || {
        let started = Instant::now();
        (lock(&sampler).sample(), started.elapsed())
    })
    .await;
    if let Some(session) = lock(&admin.taps.open).get_mut(&id) {
        session.due = Instant::now() + (took * REST).clamp(SPACING[0], SPACING[1]);
    }
    Ok(Json(Sample { records }))
}

pub async fn close(admin: Shared, _: Trusted, Path(id): Path<u64>) -> StatusCode {
    lock(&admin.taps.open).remove(&id);
    StatusCode::NO_CONTENT
}

/// The node of that name, or else every output.
fn choose<'g>(graph: &'g Graph, at: Option<&str>) -> Reply<Vec<&'g Node>> {
    let nodes = || graph.nodes.iter().filter(|node| node.role != Role::Junction);
    let Some(at) = at else { return Ok(nodes().filter(|node| node.role == Role::Sink).collect()) };
    let of_type = Vec::from_iter(nodes().filter(|node| node.role == Role::Step && node.kind == at));
    match nodes().find(|node| node.id == at) {
        Some(node) => Ok(vec![node]),
        None if of_type.len() == 1 => Ok(of_type),
        None => {
            let known = Vec::from_iter(nodes().map(|node| format!("{} ({})", node.id, node.kind)));
            let known = known.join(", ");
            Err(Refusal::bad_request(format!("there is no node {at:?}; the nodes are {known}")))
        }
    }
}

fn compile(condition: &str) -> Reply<Box<dyn Transform>> {
    let build = |program| JqConfig { program }.build();
    // By itself first, so that an error points into what the user wrote.
    let built = build(condition.to_owned()).and_then(|_| build(format!("select({condition}\n)")));
    built.map_err(|error| Refusal::bad_request(error.to_string().replacen("program:", "where:", 1)))
}

impl Sessions {
    pub fn close_abandoned(&self) {
        let is_used =
            |own: &Session| own.due.elapsed() < ABANDONED_AFTER && own.job.strong_count() > 0;
        lock(&self.open).retain(|_, session| is_used(session));
    }
}

impl Sampler {
    fn sample(&mut self) -> Vec<Tapped> {
        let Self { tap, nodes, condition, taken, shown } = self;
        let (records, started) = (tap.take(|count| taken.spend(count)), Instant::now());
        let matches = |record: &Record| {
            let mut results = Vec::new();
            // A record that cannot be judged is no match.
            (condition.as_ref())
                .is_none_or(|test| test.apply(record, &mut results).is_ok() && !results.is_empty())
        };
        let show = |(node, record): &(usize, Record)| Tapped {
            node: nodes[*node].clone(),
            record: Shown::of(record),
        };
        let in_time = records.iter().take_while(|_| started.elapsed() < Duration::from_secs(1));
        let sample = in_time.filter(|(_, record)| matches(record)).take(shown.spend(0)).map(show);
        let sample = Vec::from_iter(sample);
        shown.spend(sample.len());
        sample
    }
}

impl Allowance {
    fn new(rate: (f64, f64)) -> Self {
        Self { rate, left: rate.1, at: Instant::now() }
    }

    /// Gives what is left.
    fn spend(&mut self, count: usize) -> usize {
        let (per_second, most) = self.rate;
        let earned =
            std::mem::replace(&mut self.at, Instant::now()).elapsed().as_secs_f64() * per_second;
        self.left = (self.left - count as f64 + earned).min(most);
        self.left as usize
    }
}
