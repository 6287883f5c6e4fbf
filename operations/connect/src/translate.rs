//! Turns a connector's settings into a pipeline document.

use std::path::Path;

use faucet_core::Secret;
use indexmap::{IndexMap, IndexSet};
use serde_json::{Map, Value, json};

use crate::keys::Keys;
use crate::{CLASS, Settings};

const MAX_TASKS: u32 = 1000;
const MAX_NAME_BYTES: usize = 255;

/// What a Connect worker knows, and a connector's settings therefore do not.
#[derive(Debug, Clone)]
pub struct Cluster {
    pub brokers: String,
    pub schema_registry_url: Option<Secret>,
    /// See the Kafka sink's key of this name.
    pub avro_length_prefix: bool,
}

/// Whether settings may name files: the operator's own may, and posted ones may not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Files {
    Allowed,
    Refused,
}

pub struct Translation {
    /// Its text is plain: `${…}` means nothing in it.
    pub document: Value,
    /// The queues of each task.
    pub tasks: Vec<Vec<String>>,
    /// Keys that have no effect, or need something done.
    pub notes: Vec<String>,
}

/// Each error starts with the key that it concerns.
pub fn translate(
    settings: &Settings,
    cluster: &Cluster,
    files: Files,
) -> Result<Translation, Vec<String>> {
    let mut keys = Keys::new(settings);
    let name = keys.required("name");
    if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) || [".", ".."].contains(&name)
    {
        keys.error("name", format!("expected at most {MAX_NAME_BYTES} bytes, with no control characters and not just dots"));
    }
    if !keys.has("connector.class") {
        keys.error("connector.class", "it is required");
    }
    if keys.choice("connector.class", &[(CLASS, ())]).is_none() {
        // Another connector's keys are not worth a line each.
        return Err(keys.errors);
    }
    let queues = keys.text("rabbitmq.queue").unwrap_or_default().split(',').map(str::trim);
    let queues: IndexSet<&str> = queues.filter(|queue| !queue.is_empty()).collect();
    if queues.is_empty() {
        keys.error("rabbitmq.queue", "it is required");
    }
    let mut source = connection(&mut keys, files);
    let tasks = consumers(&mut keys, &queues, &mut source);
    let mut sink = topics(&mut keys, &queues, cluster);
    converters(&mut keys, cluster, &mut sink);
    let mut document = json!({
        "version": 1,
        "name": name,
        "pipeline": {
            "source": {"type": "rabbitmq", "config": source},
            "sink": {"type": "kafka", "config": sink},
        },
    });
    if keys.choice("errors.tolerance", &[("none", false), ("all", true)]) == Some(true) {
        document["resilience"] = json!({"poison": {"action": "drop"}});
    }
    keys.finish();
    match keys.errors.is_empty() {
        true => Ok(Translation { document, tasks, notes: keys.notes }),
        false => Err(keys.errors),
    }
}

fn set(config: &mut Map<String, Value>, key: &str, value: Option<impl Into<Value>>) {
    config.extend(value.map(|value| (key.to_owned(), value.into())));
}

/// The defaults are the connector's own.
fn connection(keys: &mut Keys<'_>, files: Files) -> Map<String, Value> {
    let mut config = Map::new();
    set(&mut config, "host", keys.text("rabbitmq.host").or(Some("localhost")));
    set(&mut config, "port", keys.number("rabbitmq.port", 1..=65535).or(Some(5672)));
    set(&mut config, "vhost", keys.text("rabbitmq.virtual.host"));
    let login = json!({
        "username": keys.text("rabbitmq.username").unwrap_or("guest"),
        "password": keys.text("rabbitmq.password").unwrap_or("guest"),
    });
    set(&mut config, "auth", Some(json!({"type": "plain", "config": login})));
    set(&mut config, "tls", tls(keys, files));
    set(
        &mut config,
        "heartbeat_secs",
        keys.number("rabbitmq.requested.heartbeat.seconds", 0..=65535),
    );
    let timeout = keys.number("rabbitmq.connection.timeout.ms", 1..=u32::MAX);
    set(&mut config, "connect_timeout_secs", timeout.map(|millis| millis.div_ceil(1000)));
    config
}

fn tls(keys: &mut Keys<'_>, files: Files) -> Option<Value> {
    if keys.choice("rabbitmq.security.protocol", &[("PLAINTEXT", false), ("SSL", true)])
        != Some(true)
    {
        keys.pass_over(
            "rabbitmq.https.ssl.",
            "it has no effect unless rabbitmq.security.protocol is SSL",
        );
        return None;
    }
    keys.choice("rabbitmq.https.ssl.protocol", &[("TLS", ()), ("TLSv1.2", ()), ("TLSv1.3", ())]);
    let mut tls = json!({"enabled": true});
    if let Some(path) = pem_store(keys, "truststore", files) {
        tls["ca_cert_path"] = path.into();
    }
    if let Some(path) = pem_store(keys, "keystore", files) {
        tls["client_cert_path"] = path.clone().into();
        tls["client_key_path"] = path.into();
    }
    Some(tls)
}

/// The PEM file that stands for one of Java's stores.
fn pem_store(keys: &mut Keys<'_>, store: &str, files: Files) -> Option<String> {
    let key = format!("rabbitmq.https.ssl.{store}.location");
    let path = Path::new(keys.text(&key)?);
    if files == Files::Refused {
        keys.error(&key, "a posted connector cannot name a file; remove it, and set pipeline.source.config.tls in the file given to `faucet serve --defaults`");
        return None;
    }
    let is_pem = match keys.text(&format!("rabbitmq.https.ssl.{store}.type")) {
        Some(kind) => kind.eq_ignore_ascii_case("pem"),
        None => path.extension().is_some_and(|extension| extension == "pem" || extension == "crt"),
    };
    if is_pem {
        return Some(path.display().to_string());
    }
    let pem = path.with_extension("pem").display().to_string();
    keys.note(&key, format!("faucet reads PEM, so convert this store to {pem:?}, with `keytool -importkeystore -deststoretype PKCS12` and then `openssl pkcs12 -nodes`"));
    Some(pem)
}

/// Returns the queues of each task.
fn consumers(
    keys: &mut Keys<'_>,
    queues: &IndexSet<&str>,
    config: &mut Map<String, Value>,
) -> Vec<Vec<String>> {
    let most = keys.number("tasks.max", 1..=MAX_TASKS).unwrap_or(1) as usize;
    let modes = [("dedicated", "dedicated"), ("shared", "shared")];
    let mode = keys.choice("rabbitmq.queue.consumer.mode", &modes).unwrap_or("dedicated");
    let shared = mode == "shared";
    let tasks = if shared { most } else { most.min(queues.len()).max(1) };
    let mut per_task = keys.number("rabbitmq.max.queue.per.task", 1..=u32::MAX);
    let needed = queues.len().div_ceil(per_task.unwrap_or(10) as usize);
    if shared && per_task.take().is_some() {
        keys.note("rabbitmq.max.queue.per.task", "it has no effect in shared mode");
    } else if !shared && tasks < needed {
        keys.error(
            "tasks.max",
            format!(
                "{} queues need {needed} tasks; raise it, or rabbitmq.max.queue.per.task",
                queues.len()
            ),
        );
    }
    let tolerances = [("fail-fast", "fail_fast"), ("skip-and-continue", "skip_and_continue")];
    let prefetch = keys.number("rabbitmq.prefetch.count", 0..=65535);
    if prefetch == Some(0) {
        keys.note(
            "rabbitmq.prefetch.count",
            "0 (unlimited) becomes faucet's automatic, bounded prefetch",
        );
    }
    set(config, "queues", Some(Vec::from_iter(queues.iter().copied())));
    set(config, "consumer_mode", Some(mode));
    set(config, "tasks", Some(tasks));
    set(config, "max_queues_per_task", per_task);
    set(config, "on_queue_failure", keys.choice("rabbitmq.queue.failure.tolerance", &tolerances));
    set(config, "prefetch", prefetch.filter(|count| *count > 0));
    let queues_of = |task: usize| {
        let (first, step) = if shared { (0, 1) } else { (task, tasks) };
        queues.iter().skip(first).step_by(step).map(|queue| (*queue).to_owned()).collect()
    };
    (0..tasks).map(queues_of).collect()
}

fn topics(keys: &mut Keys<'_>, queues: &IndexSet<&str>, cluster: &Cluster) -> Map<String, Value> {
    const MAP: &str = "rabbitmq.queue.topic.map";
    let fallback = keys.text("kafka.topic");
    let map: IndexMap<String, String> = keys.text(MAP).map_or_else(IndexMap::new, |text| {
        serde_json::from_str(text).unwrap_or_else(|_| {
            keys.error(MAP, r#"expected a JSON object, such as {"queue": "topic"}"#);
            IndexMap::new()
        })
    });
    if fallback.is_none() && queues.iter().any(|queue| !map.contains_key(*queue)) {
        keys.error("kafka.topic", format!("it is required, unless {MAP} has every queue"));
    }
    for queue in map.keys().filter(|queue| !queues.contains(queue.as_str())) {
        keys.note(MAP, format!("queue {queue:.100?} is not in rabbitmq.queue, so it is not read"));
    }
    // The sink would take `{{ … }}` for a template.
    let is_legal = |topic: &str| {
        topic.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    let named = fallback.map(|topic| ("kafka.topic", topic)).into_iter();
    for (key, topic) in named.chain(map.values().map(|topic| (MAP, topic.as_str()))) {
        if topic.is_empty() || !is_legal(topic) {
            keys.error(key, format!("{topic:.100?} is not a topic name, which has only letters, digits, dots, dashes and underscores"));
        }
    }
    let mut config = Map::new();
    set(&mut config, "brokers", Some(&*cluster.brokers));
    set(&mut config, "topic", fallback);
    set(&mut config, "topic_map", (!map.is_empty()).then(|| json!(map)));
    config
}

/// How one of the two converters reaches its registry.
struct Registry<'a> {
    url: Option<&'a str>,
    user_info: Option<&'a str>,
}

fn converters(keys: &mut Keys<'_>, cluster: &Cluster, config: &mut Map<String, Value>) {
    let given = cluster.schema_registry_url.as_ref().map(Secret::expose);
    let key = converter(keys, "key", None);
    let value = converter(keys, "value", given);
    keys.choice(
        "header.converter",
        &[("org.apache.kafka.connect.storage.SimpleHeaderConverter", ())],
    );
    set(config, "key_format", key.as_ref().map(|_| "avro_string"));
    set(config, "value_format", value.as_ref().map(|_| "avro_bytes"));
    set(
        config,
        "avro_length_prefix",
        (value.is_some() && cluster.avro_length_prefix).then_some(true),
    );
    let url_of = |registry: &Registry<'_>| registry.url.or(given).map(str::to_owned);
    if key.as_ref().zip(value.as_ref()).is_some_and(|(key, value)| url_of(key) != url_of(value)) {
        keys.error(
            "key.converter.schema.registry.url",
            "keys and values must use the same registry",
        );
    }
    let side = if value.is_some() { "value" } else { "key" };
    let Some(registry) = value.or(key) else { return };
    if url_of(&registry).is_none() {
        keys.error(
            &format!("{side}.converter"),
            format!("Avro needs {side}.converter.schema.registry.url, or --schema-registry-url"),
        );
    }
    set(config, "schema_registry_url", url_of(&registry));
    set(config, "schema_registry_user_info", registry.user_info);
}

/// Reads one converter's keys, and gives its registry if it is Avro. With no converter named, a
/// value is Avro when there is a registry.
fn converter<'a>(keys: &mut Keys<'a>, side: &str, given: Option<&str>) -> Option<Registry<'a>> {
    const STRATEGY: &str = "io.confluent.kafka.serializers.subject.TopicNameStrategy";
    let classes = [
        ("io.confluent.connect.avro.AvroConverter", true),
        ("org.apache.kafka.connect.converters.ByteArrayConverter", false),
        ("org.apache.kafka.connect.storage.StringConverter", false),
    ];
    let prefix = format!("{side}.converter");
    let own = |key: &str| format!("{prefix}.{key}");
    let named = keys.choice(&prefix, &classes);
    for strategy in
        ["key.subject.name.strategy", "value.subject.name.strategy", "subject.name.strategy"]
    {
        keys.choice(&own(strategy), &[(STRATEGY, ())]);
    }
    let has_registry =
        given.is_some() || (side == "value" && keys.has(&own("schema.registry.url")));
    if !named.unwrap_or(has_registry) {
        for unused in ["schema.registry.", "basic.auth."] {
            keys.pass_over(&own(unused), "it has no effect, since this converter is not Avro");
        }
        return None;
    }
    keys.choice(&own("auto.register.schemas"), &[("true", ())]);
    keys.choice(&own("basic.auth.credentials.source"), &[("USER_INFO", ()), ("URL", ())]);
    let older = keys.text(&own("schema.registry.basic.auth.user.info"));
    let user_info = keys.text(&own("basic.auth.user.info")).or(older);
    Some(Registry { url: keys.text(&own("schema.registry.url")), user_info })
}

#[cfg(test)]
mod tests;
