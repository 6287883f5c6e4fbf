//! The checks of `faucet doctor`, which create no topic and register no schema.

use faucet_common_kafka::Lookup;
use faucet_core::{Checkup, Error, Result, Secret};
use indexmap::IndexSet;

use crate::KafkaSinkConfig;
use crate::producer::Producer;

pub async fn examine(mut config: KafkaSinkConfig, checkup: &mut Checkup) -> Result<()> {
    let settings = &mut config.connection.extra_client_config;
    settings.insert("allow.auto.create.topics".to_owned(), Secret::new("false"));
    let producer = Producer::start(&config, None)?;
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
            Lookup::Unusable(problem) => checkup.fail(Error::fatal(problem)),
        }
    }
    Ok(())
}
