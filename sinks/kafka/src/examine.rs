//! The checks of `faucet doctor`, which create no topic and register no schema.

use faucet_common_kafka::{Connection, Lookup, Role};
use faucet_core::{Checkup, Error, Result, Secret};
use indexmap::IndexSet;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;

use crate::KafkaSinkConfig;
use crate::batching::Batching;
use crate::producer::Producer;

const MAY_CREATE: &str = "allow.auto.create.topics";

pub async fn examine(config: KafkaSinkConfig, checkup: &mut Checkup) -> Result<()> {
    let mut harmless = config.clone();
    harmless.connection.extra_client_config.insert(MAY_CREATE.to_owned(), Secret::new("false"));
    let producer = Producer::start(&harmless, Batching::default())?;
    let examined = examine_cluster(&config, &producer, checkup).await;
    producer.close().await;
    examined?;
    if let Some(schema) = config.schema() {
        schema.examine(checkup).await;
    }
    if let Some(registry) = config.registry().map_err(Error::config)? {
        checkup.note(registry.reach(config.connection.connect_timeout_secs.0).await);
    }
    Ok(())
}

async fn examine_cluster(
    config: &KafkaSinkConfig,
    producer: &Producer,
    checkup: &mut Checkup,
) -> Result<()> {
    producer.reach(config.fixed_topics().next()).await?;
    checkup.pass(format!("connected to {}", config.connection.brokers.addresses().join(",")));
    for topic in config.fixed_topics().collect::<IndexSet<_>>() {
        match producer.look_up(topic).await? {
            Lookup::Partitions(ids) => {
                checkup.pass(format!("topic {topic:?} has {} partitions", ids.len()))
            }
            Lookup::Missing(problem) => match would_create(&config.connection, topic).await {
                Some(true) => checkup.pass(format!("topic {topic:?} will be created on first use")),
                Some(false) => checkup.fail(problem),
                None => checkup.warn(format!(
                    "{problem}, unless the cluster has auto.create.topics.enable, which it does not tell this user"
                )),
            },
            Lookup::Denied(problem) => checkup.fail(problem),
        }
    }
    Ok(())
}

/// Whether a run would get `topic` created by asking for it, if the cluster tells.
async fn would_create(connection: &Connection, topic: &str) -> Option<bool> {
    let mut settings = connection.client_config(&Role { fixed: Vec::new(), defaults: &[] }).ok()?;
    if settings.get(MAY_CREATE) == Some("false") {
        return Some(false);
    }
    let admin: AdminClient<DefaultClientContext> =
        settings.set(MAY_CREATE, "false").create().ok()?;
    let timeout = connection.connect_timeout_secs.0;
    let options = || AdminOptions::new().request_timeout(Some(timeout));
    // -1 stands for the cluster's default, which a topic that it creates gets too.
    let trial = NewTopic::new(topic, -1, TopicReplication::Fixed(-1));
    if admin.create_topics([&trial], &options().validate_only(true)).await.ok()?.pop()?.is_err() {
        return Some(false);
    }
    let broker = ResourceSpecifier::Broker(
        admin.inner().fetch_metadata(Some(topic), timeout).ok()?.brokers().first()?.id(),
    );
    let config = admin.describe_configs([&broker], &options()).await.ok()?.pop()?.ok()?;
    config.get("auto.create.topics.enable")?.value.as_ref()?.parse().ok()
}
