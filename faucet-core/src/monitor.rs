//! The metrics and the connection state of one source, step or sink.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use metrics::{Counter, Gauge, Histogram, Label, counter, gauge, histogram};
use tokio::sync::watch;

use crate::Error;

#[derive(Clone)]
pub struct Monitor(Arc<Node>);

struct Node {
    name: String,
    labels: Vec<Label>,
    links: watch::Sender<Vec<LinkState>>,
    queues: Mutex<BTreeMap<String, QueueMetrics>>,
    progressed: AtomicBool,
    stalled: AtomicBool,
    obstacle: Mutex<Option<Error>>,
    /// For a source, the steps and outputs that its rows go through.
    downstream: OnceLock<Vec<Monitor>>,
    discarded: AtomicU64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LinkState {
    Opening,
    Up,
    Blocked,
    Down,
}

/// The metrics of one queue, stream or topic of a source.
#[derive(Clone)]
pub struct QueueMetrics {
    pub(crate) records: Counter,
    pub(crate) bytes: Counter,
    pub redelivered: Counter,
    /// 1 while it is being consumed. It starts so.
    pub up: Gauge,
    /// Records waiting at the source.
    pub lag: Gauge,
}

impl Monitor {
    pub fn new(pipeline: &str, connector: &str, node: &str) -> Self {
        let labels = [("pipeline", pipeline), ("connector", connector), ("node", node)];
        Self(Arc::new(Node {
            name: node.to_owned(),
            labels: labels.map(|(key, value)| Label::new(key, value.to_owned())).into(),
            links: watch::Sender::default(),
            queues: Mutex::default(),
            progressed: AtomicBool::default(),
            stalled: AtomicBool::default(),
            obstacle: Mutex::default(),
            downstream: OnceLock::new(),
            discarded: AtomicU64::default(),
        }))
    }

    /// The node's name in the pipeline file.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The name of the node's pipeline.
    pub fn pipeline(&self) -> &str {
        self.0.labels[0].value()
    }

    /// Adds a connection, not yet up. Keep the one link across reconnects.
    pub fn link(&self) -> Link {
        let mut index = 0;
        self.update(|links| {
            index = links.len();
            links.push(LinkState::Opening);
        });
        Link {
            monitor: self.clone(),
            index,
            reconnects: self.counter("faucet_reconnects_total", None),
        }
    }

    /// Call it for each queue on opening, so that its counters exist from the start.
    pub fn queue(&self, name: &str) -> QueueMetrics {
        let mut queues = self.0.queues.lock().expect("no holder panics");
        if let Some(metrics) = queues.get(name) {
            return metrics.clone();
        }
        let label = (!name.is_empty()).then_some(("queue", name));
        let metrics = QueueMetrics {
            records: self.counter("faucet_source_records_total", label),
            bytes: self.counter("faucet_source_bytes_total", label),
            redelivered: self.counter("faucet_source_redelivered_total", label),
            up: self.gauge("faucet_source_up", label),
            lag: self.gauge("faucet_source_lag_records", label),
        };
        metrics.up.set(1);
        queues.insert(name.to_owned(), metrics.clone());
        metrics
    }

    /// Says that a sink has got further with a write that is not finished, so it is not stuck.
    #[inline]
    pub fn progress(&self) {
        self.0.progressed.store(true, Relaxed);
    }

    /// Whether there was progress since the last call.
    pub(crate) fn take_progress(&self) -> bool {
        self.0.progressed.swap(false, Relaxed)
    }

    /// Says what a sink that retries by itself is waiting out. The engine names it if that lasts.
    pub fn set_obstacle(&self, obstacle: Option<Error>) {
        *self.0.obstacle.lock().expect("no holder panics") = obstacle;
    }

    pub(crate) fn obstacle(&self) -> Option<Error> {
        self.0.obstacle.lock().expect("no holder panics").clone()
    }

    /// For a source: whether a step or output is down, blocked or stuck, so that new rows would wait.
    pub fn is_held_up(&self) -> bool {
        self.0.downstream.get().is_some_and(|nodes| !nodes.iter().all(Self::is_ready))
    }

    pub(crate) fn set_downstream(&self, nodes: Vec<Self>) {
        self.0.downstream.get_or_init(|| nodes);
    }

    pub(crate) fn set_stalled(&self, stalled: bool) {
        self.0.stalled.store(stalled, Relaxed);
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.0.stalled.load(Relaxed)
    }

    /// Says that a sink has taken back rows that it had confirmed, and that their source still has.
    pub fn discard(&self, rows: usize) {
        self.0.discarded.fetch_add(rows as u64, Relaxed);
    }

    pub(crate) fn discarded(&self) -> u64 {
        self.0.discarded.load(Relaxed)
    }

    /// Those of the records that go into a step, and that come out.
    pub(crate) fn step_counters(&self) -> [Counter; 2] {
        ["faucet_transform_records_in_total", "faucet_transform_records_out_total"]
            .map(|name| self.counter(name, None))
    }

    pub(crate) fn queue_names(&self) -> Vec<String> {
        self.0.queues.lock().expect("no holder panics").keys().cloned().collect()
    }

    /// A counter with this node's labels, and perhaps one more.
    pub fn counter(&self, name: &'static str, extra: Option<(&'static str, &str)>) -> Counter {
        counter!(name, self.labels(extra))
    }

    /// A gauge with this node's labels, and perhaps one more.
    pub fn gauge(&self, name: &'static str, extra: Option<(&'static str, &str)>) -> Gauge {
        gauge!(name, self.labels(extra))
    }

    pub(crate) fn histogram(&self, name: &'static str) -> Histogram {
        histogram!(name, self.labels(None))
    }

    pub(crate) fn links(&self) -> watch::Receiver<Vec<LinkState>> {
        self.0.links.subscribe()
    }

    /// The run is over, in a process that may go on.
    pub(crate) fn retire(&self) {
        self.update(|links| links.fill(LinkState::Down));
        self.0.queues.lock().expect("no holder panics").values().for_each(|queue| queue.up.set(0));
    }

    pub(crate) fn is_ready(&self) -> bool {
        !self.is_stalled() && self.0.links.borrow().iter().all(|state| *state == LinkState::Up)
    }

    fn labels(&self, extra: Option<(&'static str, &str)>) -> Vec<Label> {
        let extra = extra.map(|(key, value)| Label::new(key, value.to_owned()));
        self.0.labels.iter().cloned().chain(extra).collect()
    }

    fn update(&self, change: impl FnOnce(&mut Vec<LinkState>)) {
        self.0.links.send_modify(|links| {
            change(links);
            let up = links.iter().all(|state| matches!(state, LinkState::Up | LinkState::Blocked));
            self.gauge("faucet_connection_up", None).set(u8::from(up));
            self.gauge("faucet_connection_blocked", None)
                .set(u8::from(links.contains(&LinkState::Blocked)));
        });
    }
}

/// One connection's state. It feeds the connection metrics and `/readyz`.
#[derive(Clone)]
pub struct Link {
    monitor: Monitor,
    index: usize,
    reconnects: Counter,
}

impl Link {
    /// Connected, or unblocked.
    pub fn up(&self) {
        let node = self.monitor.name();
        match self.enter(LinkState::Up) {
            LinkState::Down => {
                self.reconnects.increment(1);
                tracing::info!("{node}: reconnected");
            }
            LinkState::Blocked => tracing::info!("{node}: the broker unblocked the connection"),
            LinkState::Opening | LinkState::Up => {}
        }
    }

    pub fn blocked(&self, reason: &str) {
        if self.enter(LinkState::Blocked) != LinkState::Blocked {
            tracing::warn!(
                "{}: the broker blocked the connection ({reason}); waiting for it to clear",
                self.monitor.name()
            );
        }
    }

    /// See [`Monitor::progress`].
    #[inline]
    pub fn progress(&self) {
        self.monitor.progress();
    }

    pub fn down(&self) {
        self.enter(LinkState::Down);
    }

    fn enter(&self, mut state: LinkState) -> LinkState {
        self.monitor.update(|links| std::mem::swap(&mut links[self.index], &mut state));
        state
    }
}
