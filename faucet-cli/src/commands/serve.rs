use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use faucet_admin::{Access, Admin};
use faucet_config::Loader;
use faucet_connect::{Cluster, Files, Load, Settings, Worker, translate};
use faucet_core::{Error, MemoryLimit, Registry, Result, Secret};
use serde_json::{Map, Value};
use tokio::net::TcpListener;

use super::import::KafkaCluster;
use crate::runner::{Signals, metrics_routes, serve_http};
use crate::settings::check_token;

/// A connector that stands for all, to check the command's own settings before any is posted.
const TRIAL: &str =
    "name=trial\nconnector.class=RabbitMQSourceConnector\nkafka.topic=t\nrabbitmq.queue=q";

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    cluster: KafkaCluster,
    /// Where the connectors are stored
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// The address of the API and the metrics. Any but loopback needs a token
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8083")]
    listen: SocketAddr,
    /// Require this bearer token of every request. The variable keeps it out of the process list
    #[arg(long, env = "FAUCET_SERVE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Part of a pipeline file that every connector starts from: a Kafka login, certificates, a DLQ
    #[arg(long, value_name = "FILE")]
    defaults: Option<PathBuf>,
    /// How much all connectors together may have read and not settled
    #[arg(long, env = "FAUCET_MAX_BUFFERED_BYTES", value_name = "BYTES")]
    max_buffered_bytes: Option<usize>,
}

impl Serve {
    pub async fn execute(self, registry: &Registry) -> Result<()> {
        let Self { cluster, state_dir, listen, token, defaults, max_buffered_bytes } = self;
        token.as_deref().map(check_token).transpose().map_err(Error::config)?;
        if token.is_none() && !listen.ip().is_loopback() {
            return Err(Error::config(format!(
                "whoever reaches {listen} could read your queues; set a token with FAUCET_SERVE_TOKEN, or listen on loopback"
            )));
        }
        let defaults: Option<Map<String, Value>> =
            defaults.map(|path| faucet_config::read(&path)).transpose()?;
        let (cluster, defaults) = (cluster.into(), Value::from(defaults.unwrap_or_default()));
        let load = loader(registry.clone(), defaults.clone());
        try_out(&cluster, &defaults, &load).map_err(Error::config)?;

        let mut signals = Signals::listen()?;
        let unusable =
            |error| Error::fatal(format!("cannot serve on {listen}: {error}; change --listen"));
        let listener = TcpListener::bind(listen).await.map_err(unusable)?;
        let address = listener.local_addr().map_err(unusable)?.to_string();
        let metrics = metrics_routes(|| true)?;
        crate::inherited::raise_file_limit();
        let (token, memory) = (token.map(Secret::new), max_buffered_bytes.map(MemoryLimit::new));
        let worker = Arc::new(Worker::start(&state_dir, cluster, load, memory)?);
        // Connect's own guard stands before these routes too, and judges the host's name.
        let access = Access { token: token.clone(), hosts: vec!["*".to_owned()] };
        let watching = Admin::start(Arc::clone(worker.supervisor()), access).watching_routes();
        let routes =
            faucet_connect::routes(Arc::clone(&worker), &address, token, metrics.merge(watching));
        tracing::info!("serving Kafka Connect's API on http://{address}");
        tokio::select! {
            never = serve_http(listener, routes) => match never {},
            () = signals.next() => {}
        }
        tracing::info!(
            "stopping: settling the rows in flight; signal again to leave them at their source"
        );
        tokio::select! {
            () = worker.supervisor().shut_down() => Ok(()),
            () = signals.again() => Err(Error::fatal("stopped at once; unsettled rows stay at their source")),
        }
    }
}

fn loader(registry: Registry, defaults: Value) -> Load {
    Box::new(move |mut own| {
        // A connector that tolerates errors drops failed rows only when there is no DLQ for them.
        if let (Some(_), Some(own)) = (defaults.pointer("/pipeline/dlq"), own.as_object_mut()) {
            own.remove("resilience");
        }
        let mut document = defaults.clone();
        overlay(&mut document, own);
        let loaded =
            Loader::new(&registry).value(&document).map_err(|problems| problems.to_string())?;
        if loaded.listen.is_some() {
            return Err("observability: metrics are served at the API's own address".to_owned());
        }
        let name = &loaded.pipeline.name;
        loaded.warnings.iter().for_each(|warning| tracing::warn!("connector {name:?}: {warning}"));
        Ok(loaded.pipeline)
    })
}

fn overlay(below: &mut Value, above: Value) {
    match (below, above) {
        (Value::Object(below), Value::Object(above)) => {
            for (key, value) in above {
                overlay(below.entry(key).or_insert(Value::Null), value);
            }
        }
        (below, above) => *below = above,
    }
}

/// The first key of `below` whose value `above` would replace.
fn overridden(below: &Value, above: &Value) -> Option<String> {
    below.as_object()?.iter().find_map(|(key, below)| match above.get(key)? {
        above if above.is_object() && below.is_object() => {
            Some(format!("{key}.{}", overridden(below, above)?))
        }
        above => (above != below).then(|| key.clone()),
    })
}

fn try_out(cluster: &Cluster, defaults: &Value, load: &Load) -> Result<(), String> {
    let translation = translate(&Settings::parse(TRIAL.as_bytes())?, cluster, Files::Refused);
    let document = translation.map_err(|problems| problems.join("\n"))?.document;
    if let Some(key) = overridden(defaults, &document) {
        return Err(format!(
            "--defaults: {key} would have no effect, since each connector sets it"
        ));
    }
    // It would go to whichever registry a posted connector names.
    if defaults.pointer("/pipeline/sink/config/schema_registry_user_info").is_some() {
        return Err(
            "--defaults: put the registry's login in its URL, in FAUCET_SCHEMA_REGISTRY_URL"
                .to_owned(),
        );
    }
    load(document).map(drop)
}
