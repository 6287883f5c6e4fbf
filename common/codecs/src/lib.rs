//! The body formats that the core does not link to, and the schema registry's client.

#[cfg(feature = "avro")]
mod avro;
#[cfg(feature = "protobuf")]
mod protobuf;
#[cfg(feature = "registry")]
mod registry;
#[cfg(any(feature = "avro", feature = "protobuf"))]
mod scalar;
#[cfg(all(test, feature = "avro", feature = "protobuf"))]
mod tests;

use faucet_core::codec::{self, Codec, Extensions, SchemaSpec};
#[cfg(feature = "registry")]
pub use registry::Registry;

/// Lets every pipeline of this process read and write these formats. The command calls it; a
/// program that uses the crates does so before it checks or runs a pipeline.
pub fn install() {
    codec::install(Extensions { load, amqp10_body: faucet_common_stream::message::body });
}

fn load(spec: &SchemaSpec) -> Result<Box<dyn Codec>, String> {
    match spec {
        #[cfg(feature = "protobuf")]
        SchemaSpec::Protobuf(schema) => Ok(Box::new(protobuf::Protobuf::load(schema)?)),
        #[cfg(not(feature = "protobuf"))]
        SchemaSpec::Protobuf(_) => Err(absent("protobuf")),
        #[cfg(feature = "avro")]
        SchemaSpec::Avro(schema) => avro::load(schema),
        #[cfg(not(feature = "avro"))]
        SchemaSpec::Avro(_) => Err(absent("avro")),
    }
}

#[cfg(not(all(feature = "avro", feature = "protobuf")))]
fn absent(name: &str) -> String {
    format!("the format {name} is not in this build; build faucet with --features {name}")
}
