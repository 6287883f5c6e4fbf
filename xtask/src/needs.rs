//! What the full build and its tests need from outside Rust.

use std::ffi::OsString;

use anyhow::Result;
use faucet_testkit::{PythonPeer, StreamPeer, duckdb, postgres, prometheus, tools};

pub type Environment = Vec<(&'static str, OsString)>;

/// Installs the servers and clients that tests start, so that no test waits for a download.
pub fn programs() -> Result<()> {
    tools::rabbitmq()?;
    faucet_testkit::browser::programs()?;
    postgres::programs()?;
    postgres::newest_programs()?;
    duckdb::program()?;
    tools::java()?;
    faucet_testkit::kafka::jars()?;
    faucet_testkit::kafka::kcat()?;
    faucet_testkit::kafka::avro_python()?;
    tools::program("curl", "curl")?;
    faucet_testkit::http::nginx()?;
    prometheus::server()?;
    prometheus::promtool()?;
    StreamPeer::Official.install()?;
    StreamPeer::Java.install()?;
    StreamPeer::Rstream.install()?;
    faucet_testkit::s3::program()?;
    tools::program("zstd", "zstd")?;
    PythonPeer::Arrow.install()?;
    PythonPeer::Codecs.install()?;
    PythonPeer::Confluent.install()?;
    PythonPeer::Webhooks.install()?;
    Ok(())
}

/// Installs the libraries that optional connectors link to, and returns the environment in which
/// those connectors build and run.
pub fn libraries() -> Result<Environment> {
    Ok(vec![("DUCKDB_LIB_DIR", duckdb::library_dir()?.into())])
}
