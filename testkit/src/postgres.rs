//! A throwaway Postgres server, read through `psql`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::Result;
use nix::sys::signal::Signal;
use nix::unistd::{Uid, User};
use tokio::sync::OnceCell;

use crate::process::{Daemon, Scratch};
use crate::sql::SqlClient;
use crate::{Certificates, eventually, free_port, tools};

const OLDEST: &str = "postgresql=15";
const NEWEST: &str = "postgresql=18";
/// Where Debian's packages keep each version's programs.
const SYSTEM_VERSIONS: &str = "/usr/lib/postgresql";
const REPLICATION: &str = "wal_level = logical\nmax_replication_slots = 100\nmax_wal_senders = 30\nhot_standby_feedback = on\n";

/// The directory of `initdb`: `FAUCET_POSTGRES_BIN`, else the system's, else conda-forge's.
pub fn programs() -> Result<PathBuf> {
    let versions = fs::read_dir(SYSTEM_VERSIONS).into_iter().flatten().flatten();
    let system = versions.map(|version| version.path().join("bin"));
    let system = system.filter(|directory| directory.join("initdb").is_file()).max();
    let chosen = std::env::var_os("FAUCET_POSTGRES_BIN").map(PathBuf::from).or(system);
    chosen.map_or_else(|| Ok(tools::public_conda_prefix(OLDEST)?.join("bin")), Ok)
}

/// The same for the newest version that faucet is tested on, which is conda-forge's.
pub fn newest_programs() -> Result<PathBuf> {
    Ok(tools::public_conda_prefix(NEWEST)?.join("bin"))
}

/// It listens on loopback, offers TLS, and asks for [`Self::PASSWORD`].
pub struct Postgres {
    pub port: u16,
    pub certificates: Certificates,
    pub programs: PathBuf,
    /// Postgres refuses to run as root.
    owner: Option<User>,
    server: Mutex<Option<Daemon>>,
    directory: Scratch,
}

impl Postgres {
    pub const USER: &str = "postgres";
    pub const PASSWORD: &str = "throwaway-secret";

    /// A test that restarts a server starts its own.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Postgres> = OnceCell::const_new();
        SHARED.get_or_init(Self::start).await
    }

    pub async fn shared_newest() -> &'static Self {
        static SHARED: OnceCell<Postgres> = OnceCell::const_new();
        SHARED.get_or_init(Self::start_newest).await
    }

    pub async fn start() -> Self {
        Self::start_from(programs().expect("Postgres is installed")).await
    }

    pub async fn start_newest() -> Self {
        Self::start_from(newest_programs().expect("Postgres is installed")).await
    }

    pub async fn start_from(programs: PathBuf) -> Self {
        let postgres = Self::new(programs);
        postgres.initialize();
        postgres.boot().await;
        postgres
    }

    /// A standby that follows this server, and that can synchronise its slots.
    pub async fn start_standby(&self) -> Self {
        let standby = Self::new(self.programs.clone());
        let flags = "--pgdata=data --no-sync --checkpoint=fast --write-recovery-conf --create-slot --slot=standby";
        standby
            .set_up("pg_basebackup", flags.split(' ').chain(["--dbname", &self.url("postgres")]));
        standby.boot().await;
        standby
    }

    fn new(programs: PathBuf) -> Self {
        let directory = Scratch::new("postgres");
        let nobody = || User::from_name("nobody").ok().flatten().expect("a user called nobody");
        Self {
            port: free_port(),
            certificates: Certificates::generate(directory.path()),
            programs,
            owner: Uid::effective().is_root().then(nobody),
            server: Mutex::default(),
            directory,
        }
    }

    /// Runs the program that makes the data directory.
    fn set_up<'a>(&self, program: &str, arguments: impl Iterator<Item = &'a str>) {
        let key = &self.certificates.server_key;
        fs::set_permissions(key, Permissions::from_mode(0o600)).expect("our own file");
        for path in [self.directory.path(), key] {
            chown(path, self.owner.as_ref().map(|user| user.uid.as_raw()), None).expect("chown");
        }
        let mut command = Command::new(self.programs.join(program));
        let output = self.as_owner(&mut command).args(arguments).output().expect("it starts");
        assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    }

    fn initialize(&self) {
        fs::write(self.directory.join("password"), Self::PASSWORD).expect("a new file");
        let flags = "--pgdata=data --no-sync --encoding=UTF8 --locale=C --auth=scram-sha-256 --pwfile=password";
        self.set_up("initdb", flags.split(' ').chain(["--username", Self::USER]));
        // Here, and not on the command line, so that ALTER SYSTEM can change them.
        let path = self.directory.join("data/postgresql.conf");
        let settings = fs::read_to_string(&path).expect("initdb wrote it") + REPLICATION;
        fs::write(path, settings).expect("our own file");
    }

    fn as_owner<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        if let Some(user) = &self.owner {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command.current_dir(self.directory.path())
    }

    /// Starts the server after [`Self::stop`], on the same port and data.
    pub async fn boot(&self) {
        let file = |name: &str, path: &Path| format!("--{name}={}", path.display());
        let log = self.directory.join("log");
        let mut server = Daemon::spawn(self.programs.join("postgres"), &log, |command| {
            self.as_owner(command)
                .args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &self.port.to_string()])
                .args(["--ssl=on", "--dynamic_shared_memory_type=mmap", "--timezone=UTC"])
                .arg(file("ssl_cert_file", &self.certificates.server_cert))
                .arg(file("ssl_key_file", &self.certificates.server_key))
        });
        server.listening_on(self.port).await;
        *self.server.lock().expect("no holder panics") = Some(server);
        let client = self.client("postgres");
        eventually("Postgres has recovered", async || client.try_run("SELECT").await.is_ok()).await;
    }

    /// Ends every connection and shuts down cleanly.
    pub async fn stop(&self) {
        self.end(Signal::SIGINT).await;
    }

    /// Stops at once, as a crash does. The next start recovers from the log.
    pub async fn crash(&self) {
        self.end(Signal::SIGQUIT).await;
    }

    async fn end(&self, signal: Signal) {
        let server = self.server.lock().expect("no holder panics").take();
        server.expect("it is running").stop(signal).await;
    }

    /// Creates an empty database, and returns its name.
    pub async fn database(&self) -> String {
        let name = format!("test_{:x}", fastrand::u64(..));
        self.client("postgres").run(&format!("CREATE DATABASE {name}")).await;
        name
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://{}:{}@127.0.0.1:{}/{database}", Self::USER, Self::PASSWORD, self.port)
    }

    pub fn client(&self, database: &str) -> SqlClient {
        let flags = ["--no-psqlrc", "--quiet", "--tuples-only", "--no-align"];
        let url = self.url(database) + "?sslmode=disable&client_encoding=UTF8";
        let arguments = flags.into_iter().chain(["--set=ON_ERROR_STOP=1", &url]);
        SqlClient::new(self.programs.join("psql"), arguments)
    }
}
