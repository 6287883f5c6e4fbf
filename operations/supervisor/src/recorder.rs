//! The process's metrics, kept by pipeline, so that one pipeline's can be read or removed.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use faucet_core::{Error, Owner, Result};
use metrics::{
    Counter, Gauge, Histogram, Key, KeyName, Level, Metadata, Recorder, SharedString, Unit,
};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};

use crate::lock;

const BUCKETS: [f64; 16] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
    60.0,
];

/// By the label `pipeline`. The process's own are under the empty name.
static PIPELINES: Mutex<BTreeMap<String, Arc<Series>>> = Mutex::new(BTreeMap::new());
static HELP: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

type Cells = Mutex<HashMap<Key, Arc<AtomicU64>>>;

struct Series {
    counters: Cells,
    /// Each holds the bits of an `f64`.
    gauges: Cells,
    /// It keeps the histograms, and gets a copy of the rest to render.
    exporter: PrometheusRecorder,
}

struct ByPipeline;

/// Call it once, before any pipeline starts: a metric made earlier is not recorded.
pub fn install() -> Result<()> {
    metrics::set_global_recorder(ByPipeline)
        .map_err(|error| Error::fatal(format!("cannot record metrics: {error}")))?;
    // Samples pile up until they are sorted into buckets, and there may be no scrape to do it.
    tokio::spawn(async {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            all().iter().for_each(|series| series.exporter.handle().run_upkeep());
        }
    });
    Ok(())
}

/// Prometheus's text format, which wants all the lines of a metric together.
pub fn render() -> String {
    let mut metrics = BTreeMap::<String, String>::new();
    for series in all() {
        let text = series.render();
        for (head, lines) in text.split("\n\n").filter_map(|metric| metric.split_once('\n')) {
            metrics.entry(head.to_owned()).or_default().extend([lines, "\n"]);
        }
    }
    let (mut page, help) = (String::new(), lock(&HELP));
    for (head, lines) in &metrics {
        if let Some((name, help)) = head.split(' ').nth(2).and_then(|name| help.get_key_value(name))
        {
            page.extend(["# HELP ", name, " ", help, "\n"]);
        }
        page.extend([head, "\n", lines, "\n"]);
    }
    page
}

pub(crate) fn forget(pipeline: &str) {
    lock(&PIPELINES).remove(pipeline);
}

/// One pipeline's counters and gauges.
pub struct Values(Option<Arc<Series>>);

impl Values {
    pub fn of(pipeline: &str) -> Self {
        Self(lock(&PIPELINES).get(pipeline).cloned())
    }

    /// The sum of a counter's series on one node.
    pub fn count(&self, metric: &str, node: &str) -> u64 {
        let cells = self.0.iter().flat_map(|series| read(&series.counters, metric, Some(node)));
        cells.sum()
    }

    /// The sum of a gauge's series, on one node or on all, if it has any.
    pub fn level(&self, metric: &str, node: Option<&str>) -> Option<f64> {
        let cells = self.0.iter().flat_map(|series| read(&series.gauges, metric, node));
        cells.map(f64::from_bits).reduce(|a, b| a + b)
    }
}

fn read(cells: &Cells, metric: &str, node: Option<&str>) -> Vec<u64> {
    let fits = |key: &Key| key.name() == metric && (node.is_none() || label(key, "node") == node);
    lock(cells).iter().filter(|(key, _)| fits(key)).map(|(_, cell)| cell.load(Relaxed)).collect()
}

fn label<'k>(key: &'k Key, name: &str) -> Option<&'k str> {
    key.labels().find(|label| label.key() == name).map(metrics::Label::value)
}

fn all() -> Vec<Arc<Series>> {
    lock(&PIPELINES).values().cloned().collect()
}

impl Series {
    /// Where a metric belongs, if anywhere. A thread that outlives its run must not bring back the
    /// series of a pipeline that is gone.
    fn of(key: &Key) -> Option<Arc<Self>> {
        let (pipeline, mut all) = (label(key, "pipeline").unwrap_or_default(), lock(&PIPELINES));
        match Owner::current() {
            Some(owner) => all.get(pipeline).filter(|_| !owner.is_aside).cloned(),
            None => Some(Arc::clone(all.entry(pipeline.to_owned()).or_insert_with(Self::new))),
        }
    }

    fn new() -> Arc<Self> {
        let exporter = PrometheusBuilder::new().set_buckets(&BUCKETS).expect("there are buckets");
        let (counters, gauges) = Default::default();
        Arc::new(Self { counters, gauges, exporter: exporter.build_recorder() })
    }

    fn render(&self) -> String {
        let origin = Metadata::new(module_path!(), Level::INFO, None);
        for (key, cell) in lock(&self.counters).iter() {
            self.exporter.register_counter(key, &origin).absolute(cell.load(Relaxed));
        }
        for (key, cell) in lock(&self.gauges).iter() {
            self.exporter.register_gauge(key, &origin).set(f64::from_bits(cell.load(Relaxed)));
        }
        self.exporter.handle().render()
    }
}

fn cell(cells: &Cells, key: &Key) -> Arc<AtomicU64> {
    Arc::clone(lock(cells).entry(key.clone()).or_default())
}

fn describe(key: &KeyName, help: &SharedString) {
    lock(&HELP).insert(key.as_str().to_owned(), help.to_string());
}

impl Recorder for ByPipeline {
    fn describe_counter(&self, key: KeyName, _: Option<Unit>, help: SharedString) {
        describe(&key, &help);
    }

    fn describe_gauge(&self, key: KeyName, _: Option<Unit>, help: SharedString) {
        describe(&key, &help);
    }

    fn describe_histogram(&self, key: KeyName, _: Option<Unit>, help: SharedString) {
        describe(&key, &help);
    }

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Series::of(key)
            .map_or_else(Counter::noop, |own| Counter::from_arc(cell(&own.counters, key)))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Series::of(key).map_or_else(Gauge::noop, |own| Gauge::from_arc(cell(&own.gauges, key)))
    }

    fn register_histogram(&self, key: &Key, origin: &Metadata<'_>) -> Histogram {
        Series::of(key)
            .map_or_else(Histogram::noop, |own| own.exporter.register_histogram(key, origin))
    }
}
