//! mq-bridge, a peer that is written in Rust and installed from PyPI.

use std::ffi::OsString;

use anyhow::Result;
use faucet_testkit::tools;
use serde_json::Value;

use super::{Bench, Contender};

pub const DEFAULTS: &str = "mq-bridge";
pub const TUNED: &str = "mq-bridge, tuned";

const PACKAGE: &str = "mq-bridge==1.2.0";
/// Python only starts the route, and stops it on SIGTERM.
const PROGRAM: &str = "
import json, signal, sys
from mq_bridge import Route
signal.signal(signal.SIGTERM, signal.default_int_handler)
try:
    Route.from_config(json.loads(sys.argv[1])).run()
except KeyboardInterrupt:
    pass
";

/// Runs one route, `{input, output, …}`. Unless that has `exit_on_empty`, it runs until
/// [`Contender::run_until`] stops it.
pub fn contender(bench: &Bench, name: &str, route: &Value) -> Result<Contender> {
    let python = tools::python_with(&[PACKAGE])?.into_os_string();
    let arguments = ["-c", PROGRAM, &route.to_string()].map(OsString::from);
    Ok(bench.program(name, [python].into_iter().chain(arguments)))
}
