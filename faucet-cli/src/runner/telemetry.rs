//! `/metrics`, `/healthz` and `/readyz`.

use std::net::SocketAddr;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use faucet_core::{Error, Result};
use faucet_supervisor::recorder;
use metrics::{describe_counter, describe_gauge, describe_histogram, gauge};
use tokio::net::TcpListener;

const COUNTERS: &[(&str, &str)] = &[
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
    ("pipeline_restarts_total", "Runs started after one that failed."),
    ("reconnects_total", "Connections made again after a loss."),
];

const GAUGES: &[(&str, &str)] = &[
    ("pipeline_state", "1 for the state that a supervised pipeline is in."),
    ("invalid_files", "Pipeline files that the last reload could not use."),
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
    serve_at(address, metrics_routes(is_ready)?).await
}

pub(super) async fn serve_at(address: &str, routes: Router) -> Result<()> {
    let (listener, bound) = bind(address, "metrics", "observability.prometheus.listen").await?;
    tracing::info!("serving metrics on http://{bound}/metrics");
    tokio::spawn(super::serve_http(listener, routes));
    Ok(())
}

pub(super) async fn bind(
    address: &str,
    what: &str,
    setting: &str,
) -> Result<(TcpListener, SocketAddr)> {
    let bound =
        TcpListener::bind(address).await.and_then(|own| own.local_addr().map(|at| (own, at)));
    bound.map_err(|error| {
        Error::fatal(format!("cannot serve {what} on {address}: {error}; change {setting}"))
    })
}

/// The same routes, for a command that has its own server.
pub fn metrics_routes(
    is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
) -> Result<Router> {
    install_recorder()?;
    let metrics = move || async move {
        ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], recorder::render())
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

fn install_recorder() -> Result<()> {
    recorder::install()?;
    for (name, help) in COUNTERS.iter().copied() {
        describe_counter!(format!("faucet_{name}"), help);
    }
    for (name, help) in GAUGES.iter().copied() {
        describe_gauge!(format!("faucet_{name}"), help);
    }
    describe_histogram!(
        "faucet_sink_write_duration_seconds",
        "The time from a write to its confirm."
    );
    gauge!("faucet_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    Ok(())
}
