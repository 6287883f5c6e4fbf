//! Drives the real `faucet` binary, as a user would.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStdin, Command};

use crate::{DEADLINE, eventually, ids_of, within_deadline};

/// The binary, with an empty working directory: `Faucet::new(env!("CARGO_BIN_EXE_faucet"))`.
pub struct Faucet {
    binary: PathBuf,
    directory: TempDir,
    environment: Vec<(OsString, OsString)>,
    search_path: Vec<PathBuf>,
}

impl Faucet {
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        let binary = binary.into();
        let search_path = Vec::from_iter(binary.parent().map(Path::to_owned));
        Self { binary, directory: temporary(), environment: Vec::new(), search_path }
    }

    #[must_use]
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name.into(), value.as_ref().into()));
        self
    }

    /// Lets [`Self::shell`] find this program, and those beside it, by name.
    #[must_use]
    pub fn with_program(mut self, program: impl AsRef<Path>) -> Self {
        self.search_path.extend(program.as_ref().parent().map(Path::to_owned));
        self
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Writes a file, and the directories above it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().expect("it is in a directory")).expect("a directory");
        fs::write(path, contents).expect("a writable file");
    }

    /// Copies in all that a directory holds.
    pub fn copy(&self, directory: impl AsRef<Path>) {
        let mut cp = std::process::Command::new("cp");
        let status = cp.arg("-R").arg(directory.as_ref().join(".")).arg(self.path("")).status();
        assert!(status.expect("cp runs").success(), "cannot copy {:?}", directory.as_ref());
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// The complete lines of a file, which may be growing, or absent so far.
    pub fn lines(&self, name: &str) -> Vec<String> {
        let bytes = fs::read(self.path(name)).unwrap_or_default();
        let complete = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        str::from_utf8(&bytes[..complete]).expect("UTF-8").lines().map(str::to_owned).collect()
    }

    pub fn json_lines(&self, name: &str) -> Vec<Value> {
        let parse = |line: &String| serde_json::from_str(line).expect("a line of JSON");
        self.lines(name).iter().map(parse).collect()
    }

    /// The ids in a JSON Lines file of rows or of DLQ envelopes.
    pub fn ids(&self, name: &str) -> Vec<u64> {
        ids_of(self.lines(name))
    }

    /// Runs a pipeline, given as YAML text or a `json!` value, to its end.
    pub async fn run(&self, pipeline: impl ToString) -> Finished {
        self.start(pipeline).wait().await
    }

    /// Writes `pipeline.yaml` and starts `faucet run pipeline.yaml --output json`.
    pub fn start(&self, pipeline: impl ToString) -> Running {
        // A run that was started a moment ago may be reading the file.
        self.write("pipeline.new", pipeline.to_string());
        fs::rename(self.path("pipeline.new"), self.path("pipeline.yaml")).expect("a rename");
        self.spawn(&["run", "pipeline.yaml", "--output", "json"])
    }

    /// Runs any command to its end, with nothing on its standard input.
    pub async fn exec(&self, arguments: &[&str]) -> Finished {
        self.spawn(arguments).wait().await
    }

    pub fn spawn(&self, arguments: &[&str]) -> Running {
        self.launch(Command::new(&self.binary).args(arguments))
    }

    /// Starts a script in which `faucet` is the binary. It ends at the first command that fails.
    pub fn shell(&self, script: &str) -> Running {
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = self.search_path.iter().cloned().chain(env::split_paths(&inherited));
        let path = env::join_paths(path).expect("no directory has a colon in its name");
        self.launch(Command::new("/bin/sh").args(["-ec", script]).env("PATH", path))
    }

    fn launch(&self, command: &mut Command) -> Running {
        let output = temporary();
        let file = |name| File::create(output.path().join(name)).expect("a new file");
        let child = command
            .current_dir(self.directory.path())
            .env_remove("FAUCET_LOG")
            .envs(self.environment.iter().cloned())
            .stdin(Stdio::piped())
            .stdout(file("stdout"))
            .stderr(file("stderr"))
            .kill_on_drop(true)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {}: {error}", self.binary.display()));
        Running { child, output }
    }
}

fn temporary() -> TempDir {
    TempDir::with_prefix("faucet-test-").expect("a temporary directory")
}

/// A process that is killed on drop. Its standard input stays open until it is waited for.
pub struct Running {
    child: Child,
    output: TempDir,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id().unwrap_or_else(|| panic!("faucet has exited:\n{}", self.stderr()))
    }

    pub fn stdout(&self) -> String {
        self.printed("stdout")
    }

    pub fn stderr(&self) -> String {
        self.printed("stderr")
    }

    fn printed(&self, name: &str) -> String {
        let bytes = fs::read(self.output.path().join(name)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Writes to its standard input.
    pub async fn feed(&mut self, input: impl AsRef<[u8]>) {
        let pipe: &mut ChildStdin = self.child.stdin.as_mut().expect("it is piped");
        let written = within_deadline("faucet reads", pipe.write_all(input.as_ref())).await;
        written.expect("faucet is reading");
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().expect("it is our child").is_some()
    }

    /// Like [`eventually`], but it fails at once if the process exits first.
    pub async fn until(&mut self, what: &str, mut holds: impl AsyncFnMut() -> bool) {
        eventually(what, async || {
            let (exited, held) = (self.has_exited(), holds().await);
            assert!(held || !exited, "faucet exited before {what}");
            held
        })
        .await;
    }

    pub async fn until_logged(&mut self, text: &str) {
        let log = self.output.path().join("stderr");
        let logged = async || fs::read_to_string(&log).is_ok_and(|log| log.contains(text));
        self.until(&format!("it logs {text:?}"), logged).await;
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).expect("it is our child");
    }

    /// Sends SIGTERM and waits.
    pub async fn terminate(self) -> Finished {
        self.signal(Signal::SIGTERM);
        self.wait().await
    }

    /// Ends it as `kill -9` does, unless it has exited.
    pub async fn kill(mut self) -> Finished {
        let _ = self.child.start_kill();
        self.wait().await
    }

    /// Closes its standard input and waits until it exits.
    pub async fn wait(mut self) -> Finished {
        let status = tokio::time::timeout(DEADLINE, self.child.wait()).await;
        let status = status.expect("faucet exits in time").expect("it is our child");
        Finished { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("faucet's log:\n{}", self.stderr());
        }
    }
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn assert_success(&self) -> &Self {
        self.assert_exit(0, "")
    }

    /// Asserts the exit code, and that standard error contains `text`.
    #[track_caller]
    pub fn assert_exit(&self, code: i32, text: &str) -> &Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        assert!(self.stderr.contains(text), "{text:?} is not in:\n{}", self.stderr);
        self
    }

    /// What `--output json` printed: `summary()["delivered"]`.
    #[track_caller]
    pub fn summary(&self) -> Value {
        let lines = self.stderr.lines().rev().chain(self.stdout.lines().rev());
        let mut objects = lines.filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let summary = objects.find(|object| object.get("dead_lettered").is_some());
        summary.unwrap_or_else(|| panic!("no summary in:\n{}", self.stderr))
    }
}

/// The status and body of a GET on loopback, or `None` if nothing answers there.
pub async fn http_get(port: u16, path: &str) -> Option<(u16, String)> {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.ok()?;
    let request = format!("GET {path} HTTP/1.0\r\nHost: 127.0.0.1:{port}\r\n\r\n");
    socket.write_all(request.as_bytes()).await.ok()?;
    let mut reply = String::new();
    within_deadline("the server replies", socket.read_to_string(&mut reply)).await.ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
}

/// The sum of the series called `name` that have all the `labels`, or `None` if there are none.
pub async fn metric(port: u16, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
    let (_, page) = http_get(port, "/metrics").await?;
    page.lines()
        .filter(|line| line.split(['{', ' ']).next() == Some(name))
        .filter(|line| labels.iter().all(|(key, value)| line.contains(&format!("{key}={value:?}"))))
        .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
        .reduce(|sum, value| sum + value)
}
