//! Each pipeline's counts over the last minutes, from which its rates come.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use faucet_supervisor::recorder::Values;
use faucet_supervisor::{Definition, Job, State};
use serde::Serialize;

use crate::graph::Graph;
use crate::lock;

pub const INTERVAL: Duration = Duration::from_secs(1);
const SAMPLES: usize = 300;
/// A rate is the mean over this many intervals.
const SMOOTHING: usize = 3;
/// Any other source leaves its lag at 0, which would pass for an empty backlog.
const MEASURE_LAG: [&str; 3] = ["rabbitmq", "rabbitmq_stream", "kafka"];

#[derive(Default)]
pub struct History(Mutex<HashMap<String, Track>>);

#[derive(Default)]
struct Track {
    samples: VecDeque<Sample>,
    /// The latest counts of each edge of the graph that `drawn` has.
    edges: VecDeque<(Instant, Vec<u64>)>,
    drawn: Option<(Arc<Definition>, Arc<Graph>)>,
}

struct Sample {
    at: Instant,
    /// Rows read, delivered and dead-lettered.
    counts: [u64; 3],
    backlog: Option<u64>,
}

/// Records a second.
#[derive(Default, Serialize)]
pub struct Rates {
    pub read: f64,
    pub delivered: f64,
    pub dead_lettered: f64,
}

#[derive(Serialize)]
pub struct Point {
    pub seconds_ago: f64,
    #[serde(flatten)]
    pub rates: Rates,
    pub backlog: Option<u64>,
}

/// The records that wait at its sources, if a broker has lately said.
pub fn backlog(job: &Job, state: State) -> Option<u64> {
    let definition =
        job.definition().filter(|_| matches!(state, State::Running | State::Stalled))?;
    let inputs = definition.loaded.pipeline.inputs.iter();
    let (brokers, values) =
        (inputs.filter(|input| MEASURE_LAG.contains(&&*input.connector)), Values::of(job.name()));
    let lags =
        brokers.filter_map(|input| values.level("faucet_source_lag_records", Some(&input.name)));
    lags.map(|lag| lag as u64).reduce(|a, b| a + b)
}

impl History {
    pub fn note(&self, jobs: &[Arc<Job>]) {
        let mut tracks = lock(&self.0);
        let mut old = std::mem::take(&mut *tracks);
        for job in jobs {
            let (name, mut track) = old
                .remove_entry(job.name())
                .unwrap_or_else(|| (job.name().to_owned(), Track::default()));
            track.note(job);
            tracks.insert(name, track);
        }
    }

    /// Its present rates, or those of each of the last so many seconds, oldest first.
    pub fn points(&self, name: &str, most: usize) -> Vec<Point> {
        let tracks = lock(&self.0);
        let Some(Track { samples, .. }) = tracks.get(name) else { return Vec::new() };
        let point = |index: usize| {
            let (then, now) = (&samples[index.saturating_sub(SMOOTHING)], &samples[index]);
            let [read, delivered, dead_lettered] =
                [0, 1, 2].map(|at| rate((then.at, then.counts[at]), (now.at, now.counts[at])));
            let seconds_ago = tenths(now.at.elapsed().as_secs_f64());
            Point {
                seconds_ago,
                rates: Rates { read, delivered, dead_lettered },
                backlog: now.backlog,
            }
        };
        (samples.len().saturating_sub(most).max(1)..samples.len()).map(point).collect()
    }

    /// Its graph, and the rate on each edge.
    pub fn graph(&self, job: &Job) -> (Arc<Graph>, Vec<f64>) {
        let mut tracks = lock(&self.0);
        let track = tracks.entry(job.name().to_owned()).or_default();
        let graph = track.graph(job);
        let span = track.edges.front().zip(track.edges.back());
        let on_edge = |edge: usize| {
            span.map_or(0.0, |(then, now)| rate((then.0, then.1[edge]), (now.0, now.1[edge])))
        };
        let rates = (0..graph.edges.len()).map(on_edge).collect();
        (graph, rates)
    }
}

impl Track {
    fn note(&mut self, job: &Job) {
        let (at, status, values) = (Instant::now(), job.status(), Values::of(job.name()));
        let counts = [status.totals.read, status.totals.delivered, status.totals.dead_lettered];
        self.samples.push_back(Sample { at, counts, backlog: backlog(job, status.state) });
        let edges = self.graph(job).edges.iter().map(|edge| edge.count(&values)).collect();
        self.edges.push_back((at, edges));
        self.samples.drain(..self.samples.len().saturating_sub(SAMPLES));
        self.edges.drain(..self.edges.len().saturating_sub(SMOOTHING + 1));
    }

    fn graph(&mut self, job: &Job) -> Arc<Graph> {
        let definition = job.definition();
        if self.drawn.as_ref().map(|(own, _)| Arc::as_ptr(own))
            != definition.as_ref().map(Arc::as_ptr)
        {
            self.edges.clear();
            self.drawn = definition.map(|own| (Arc::clone(&own), Arc::new(Graph::of(&own.loaded))));
        }
        self.drawn.as_ref().map(|(_, graph)| Arc::clone(graph)).unwrap_or_default()
    }
}

fn rate(then: (Instant, u64), now: (Instant, u64)) -> f64 {
    let seconds = (now.0 - then.0).as_secs_f64();
    if seconds > 0.0 { tenths(now.1.saturating_sub(then.1) as f64 / seconds) } else { 0.0 }
}

fn tenths(number: f64) -> f64 {
    (number * 10.0).round() / 10.0
}
