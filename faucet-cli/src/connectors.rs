//! The one list of what is compiled in.

use faucet_core::Registry;

/// Adds a crate's descriptors if its feature is on, and else notes the feature that its types need.
macro_rules! connectors {
    ($known:expr, $absent:expr; $($feature:literal => $krate:ident $types:expr,)*) => {$(
        #[cfg(feature = $feature)]
        $known.extend_from_slice($krate::DESCRIPTORS);
        #[cfg(not(feature = $feature))]
        $absent.extend($types.map(|name| (name, $feature)));
    )*};
}

/// The sources, sinks and transforms of this build. It also installs its body formats.
pub fn registry() -> Registry {
    faucet_common_codecs::install();
    let mut registry = Registry::default();
    registry.transforms.extend_from_slice(faucet_transforms::DESCRIPTORS);
    registry.transforms.extend_from_slice(faucet_transforms_stateful::DESCRIPTORS);
    registry.transforms.sort_by_key(|descriptor| descriptor.name);
    connectors! { registry.sources, registry.absent_sources;
        "source-file" => faucet_source_file ["file", "csv", "jsonl", "stdin"],
        "source-generate" => faucet_source_generate ["generate"],
        "source-http" => faucet_source_http ["http"],
        "source-kafka" => faucet_source_kafka ["kafka"],
        "source-postgres" => faucet_source_postgres ["postgres", "postgres_outbox", "postgres_cdc"],
        "source-rabbitmq" => faucet_source_rabbitmq ["rabbitmq"],
        "source-rabbitmq-stream" => faucet_source_rabbitmq_stream ["rabbitmq_stream"],
    }
    connectors! { registry.sinks, registry.absent_sinks;
        "sink-http" => faucet_sink_http ["http"],
        "sink-kafka" => faucet_sink_kafka ["kafka"],
        "sink-rabbitmq" => faucet_sink_rabbitmq ["rabbitmq"],
        "sink-rabbitmq-stream" => faucet_sink_rabbitmq_stream ["rabbitmq_stream"],
        "sink-file" => faucet_sink_file ["file", "csv", "jsonl", "stdout"],
        "sink-duckdb" => faucet_sink_duckdb ["duckdb"],
        "sink-postgres" => faucet_sink_postgres ["postgres"],
    }
    registry
}
