//! What faucet's tests and benchmarks share: throwaway servers, an independent AMQP client, a
//! fault proxy, a runner for the real binary, and the conformance suite.
//!
//! The helpers panic when something goes wrong, so a missing server fails a test.

pub mod browser;
pub mod conformance;
pub mod connect;
pub mod duckdb;
pub mod http;
pub mod kafka;
pub mod memory;
pub mod postgres;
pub mod process;
pub mod prometheus;
pub mod rabbitmq;
pub mod s3;
pub mod sql;
pub mod tools;

mod certificates;
mod guide;
mod proxy;
mod python;
mod rows;
mod runner;
mod stream_peers;
mod wait;

pub use certificates::Certificates;
pub use guide::Guide;
pub use http::json_call;
pub use lapin;
pub use process::free_port;
pub use proxy::{Direction, Proxy};
pub use python::PythonPeer;
pub use rabbitmq::{Amqp, Node, QueueKind, Vhost};
pub use rows::{assert_ids, assert_ids_at_least_once, check_ids, id_of, ids_of, json_lines, rows};
pub use runner::{Faucet, Finished, Running, http_get, metric};
pub use stream_peers::StreamPeer;
pub use wait::{DEADLINE, eventually, within_deadline};

/// A file or directory among those that faucet 0.1.0 wrote.
pub fn released(name: &str) -> std::path::PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../faucet-cli/tests/released/0.1.0", name].iter().collect()
}

/// Makes a property test draw the same cases on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
