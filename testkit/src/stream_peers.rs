//! Three stream clients that share no code with faucet's, as commands. Their arguments are
//! described in `testkit/peers`. Each is installed on first use.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::tools::{cache_dir, java, java_classes, maven_jars, python_with};
use crate::{Vhost, within_deadline};

const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers");
const PYTHON_PACKAGES: [&str; 2] = ["rstream==1.1.1", "cramjam==2.15.1"];
const JARS: [&str; 2] = ["com.rabbitmq:stream-client:1.13.2", "com.google.code.gson:gson:2.15.0"];

#[derive(Debug, Clone, Copy)]
pub enum StreamPeer {
    /// RabbitMQ's own Rust client.
    Official,
    /// RabbitMQ's own Java client.
    Java,
    /// The Python client.
    Rstream,
}

impl StreamPeer {
    /// The program and its first arguments.
    pub fn install(self) -> Result<Vec<OsString>> {
        fs::create_dir_all(cache_dir())?;
        match self {
            Self::Official => build_official(),
            Self::Java => build_java(),
            Self::Rstream => install_rstream(),
        }
    }

    /// The whole command line for `[command, stream, argument]` on a vhost.
    pub fn command(self, vhost: &Vhost, arguments: [&str; 3]) -> Result<Vec<OsString>> {
        let broker = [vhost.ports.stream.to_string().into(), vhost.name.clone().into()];
        Ok(self.install()?.into_iter().chain(broker).chain(arguments.map(Into::into)).collect())
    }

    /// Runs it, and returns the lines that it prints.
    pub async fn run(self, vhost: &Vhost, arguments: [&str; 3]) -> Vec<String> {
        let line = self.command(vhost, arguments).expect("the peer is installed");
        let mut command = tokio::process::Command::new(&line[0]);
        let output = command.args(&line[1..]).kill_on_drop(true).output();
        let output = within_deadline("the peer exits", output).await.expect("the peer runs");
        assert!(output.status.success(), "{self:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).lines().map(str::to_owned).collect()
    }
}

fn build_official() -> Result<Vec<OsString>> {
    let target = cache_dir().join("official-stream-peer");
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // Cargo describes the running crate in these. Build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(format!("{PEERS}/official")).args(["build", "--release", "--locked"]);
    succeed(cargo.arg("--target-dir").arg(&target))?;
    Ok(vec![target.join("release/official-stream-peer").into()])
}

fn build_java() -> Result<Vec<OsString>> {
    let jars = maven_jars(&JARS)?.join("*");
    let classes = java_classes(&Path::new(PEERS).join("StreamPeer.java"), &jars)?;
    let quick = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"];
    let mut line = vec![java()?.into()];
    line.extend(quick.map(Into::into));
    line.extend(["-cp".into(), env::join_paths([classes, jars])?, "StreamPeer".into()]);
    Ok(line)
}

fn install_rstream() -> Result<Vec<OsString>> {
    let python = python_with(&PYTHON_PACKAGES)?;
    Ok(vec![python.into(), format!("{PEERS}/rstream_peer.py").into()])
}

fn succeed(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed:\n{errors}");
    Ok(())
}
