//! The docs' Rust that no example or other test holds, so that it is compiled.

use faucet_core::{Control, Pipeline};
use faucet_sink_rabbitmq::RabbitmqSink;
use faucet_source_file::FileSourceConfig;

#[expect(dead_code, reason = "it would connect to the default broker")]
async fn as_a_library() -> Result<(), Box<dyn std::error::Error>> {
    faucet_common_codecs::install();
    let sink = RabbitmqSink { routing_key: Some("orders".parse()?), ..RabbitmqSink::default() };
    let pipeline = Pipeline::linear("orders", FileSourceConfig::new("orders.jsonl"), sink);
    let control = Control::default();
    pipeline.run(&control).await?;
    println!("{} delivered", control.summary().delivered);
    Ok(())
}
