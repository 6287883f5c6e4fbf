//! `/metrics`, `/healthz` and `/readyz`.

use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use faucet_core::{Error, Result};
use metrics::{describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;

const BUCKETS: [f64; 16] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
    60.0,
];

const COUNTERS: [(&str, &str); 13] = [
    ("source_records_total", "Records read."),
    ("source_bytes_total", "Payload bytes read."),
    ("source_redelivered_total", "Messages that the broker had delivered before."),
    ("transform_records_in_total", "Records that entered a step."),
    ("transform_records_out_total", "Records that left a step."),
    ("sink_records_total", "Rows that the sink confirmed."),
    ("sink_bytes_total", "Payload bytes that the sink confirmed."),
    ("sink_errors_total", "Failed attempts to write a row, by kind."),
    ("sink_dlq_records_total", "Rows sent to the DLQ, by kind."),
    ("resilience_retries_total", "Rows sent again."),
    ("resilience_poison_rows_total", "Rows that failed for good, by the action taken."),
    ("http_responses_total", "HTTP answers given or got, by the class of their status."),
    ("reconnects_total", "Connections made again after a loss."),
];

const GAUGES: [(&str, &str); 9] = [
    ("connector_running", "1 while a connector of `faucet serve` runs."),
    ("connector_failed", "1 while a connector of `faucet serve` has failed."),
    ("records_in_flight", "Rows read and not yet settled."),
    ("connection_up", "1 while every connection of the node is up."),
    ("connection_blocked", "1 while the broker blocks a connection of the node."),
    ("source_up", "1 while the queue is being consumed."),
    ("source_lag_records", "Records waiting at the source."),
    ("last_delivery_timestamp_seconds", "The Unix time of the sink's last confirm."),
    ("build_info", "Always 1; the version is a label."),
];

/// Binds `address` and serves in the background. Call it once, before any pipeline starts: a
/// metric made earlier is not recorded.
pub async fn serve_metrics(
    address: &str,
    is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
) -> Result<()> {
    let listener = TcpListener::bind(address).await.map_err(|error| {
        Error::fatal(format!(
            "cannot serve metrics on {address}: {error}; change observability.prometheus.listen"
        ))
    })?;
    let routes = metrics_routes(is_ready)?;
    if let Ok(bound) = listener.local_addr() {
        tracing::info!("serving metrics on http://{bound}/metrics");
    }
    tokio::spawn(super::serve_http(listener, routes));
    Ok(())
}

/// The same routes, for a command that has its own server.
pub fn metrics_routes(
    is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
) -> Result<Router> {
    let recorder = install_recorder()?;
    let metrics = move || async move {
        ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], recorder.render())
    };
    let ready = move || async move {
        if is_ready() {
            (StatusCode::OK, "ready\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
        }
    };
    Ok(Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready)))
}

fn install_recorder() -> Result<PrometheusHandle> {
    let recorder = PrometheusBuilder::new()
        .set_buckets(&BUCKETS)
        .and_then(PrometheusBuilder::install_recorder)
        .map_err(|error| Error::fatal(format!("cannot record metrics: {error}")))?;
    for (name, help) in COUNTERS {
        describe_counter!(format!("faucet_{name}"), help);
    }
    for (name, help) in GAUGES {
        describe_gauge!(format!("faucet_{name}"), help);
    }
    describe_histogram!(
        "faucet_sink_write_duration_seconds",
        "The time from a write to its confirm."
    );
    gauge!("faucet_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    // Samples pile up until they are sorted into buckets, and there may be no scrape to do it.
    let upkeep = recorder.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(recorder)
}
