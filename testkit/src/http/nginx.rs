//! nginx, as one process with its own port and directory.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::process::{Daemon, Scratch};
use crate::{free_port, tools};

pub fn nginx() -> Result<PathBuf> {
    tools::debian_program("nginx", &["nginx"])
}

/// The load generator.
pub fn wrk() -> Result<PathBuf> {
    tools::program("wrk", "wrk")
}

/// It stops when it is dropped.
pub struct Nginx {
    pub port: u16,
    _daemon: Daemon,
    directory: Scratch,
}

impl Nginx {
    /// `server` is the inside of a `server` block; with `ssl_certificate` in it, it speaks TLS. It
    /// logs each request in `format`.
    pub async fn start(server: &str, format: &str) -> Self {
        let (directory, port) = (Scratch::new("nginx"), free_port());
        let tls = if server.contains("ssl_certificate") { "ssl" } else { "" };
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = temporary.map(|name| format!("{name}_temp_path {name};")).concat();
        let config = format!(
            "daemon off; master_process off; pid pid; error_log stderr;
            events {{ worker_connections 2048; }}
            http {{
                {temporary}
                log_format own escape=none '{format}';
                access_log access.log own buffer=64k flush=20ms;
                server {{ listen 127.0.0.1:{port} {tls}; {server} }}
            }}"
        );
        fs::write(directory.join("nginx.conf"), config).expect("a new file");
        let program = nginx().expect("nginx is installed");
        let mut daemon = Daemon::spawn(program, &directory.join("log"), |command| {
            command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(directory.path())
        });
        daemon.listening_on(port).await;
        Self { port, _daemon: daemon, directory }
    }

    /// Its log trails the requests by a moment.
    pub fn log_file(&self) -> PathBuf {
        self.directory.join("access.log")
    }

    pub fn log(&self) -> Vec<String> {
        fs::read_to_string(self.log_file()).expect("a log").lines().map(str::to_owned).collect()
    }
}
