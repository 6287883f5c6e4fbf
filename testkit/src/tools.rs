//! Finds the programs that tests need, and installs them from conda-forge when it can.

use std::env;
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::Uid;

const RABBITMQ: &str = "rabbitmq-server=4.2.5";
/// Where Debian's and Fedora's packages keep the scripts that do not switch user.
const SYSTEM_RABBITMQ: &str = "/usr/lib/rabbitmq/bin";
const PUBLIC_CACHE: &str = "/var/cache/faucet";

/// Where installed programs are kept: `FAUCET_TOOLS_DIR`, or `faucet` in the user's cache.
pub fn cache_dir() -> PathBuf {
    env::var_os("FAUCET_TOOLS_DIR").map(PathBuf::from).unwrap_or_else(|| {
        let home = || env::home_dir().unwrap_or_else(env::temp_dir).join(".cache");
        env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("faucet")
    })
}

/// The prefix (holding `bin`, `lib`…) of a conda-forge package, `name` or `name=version`. It is
/// installed on first use, once however many processes ask.
pub fn conda_prefix(package: &str) -> Result<PathBuf> {
    conda_prefix_in(cache_dir(), package)
}

/// The same for a server that runs as another user, who cannot look into root's home.
pub fn public_conda_prefix(package: &str) -> Result<PathBuf> {
    let is_hidden = Uid::effective().is_root() && env::var_os("FAUCET_TOOLS_DIR").is_none();
    conda_prefix_in(if is_hidden { PUBLIC_CACHE.into() } else { cache_dir() }, package)
}

fn conda_prefix_in(cache: PathBuf, package: &str) -> Result<PathBuf> {
    install_in(cache, package, |prefix| {
        let micromamba = on_path("micromamba").context("micromamba is not on the PATH")?;
        quietly(
            Command::new(micromamba)
                .args(["create", "--yes", "--quiet", "--override-channels"])
                .args(["--channel", "conda-forge", package, "--prefix"])
                .arg(prefix),
        )
    })
}

/// A program that conda-forge lacks: from the `PATH`, or else from the first of Debian's `packages`
/// that exists. That is only unpacked in the cache, which needs no root and starts no service.
pub fn debian_program(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let unpack = |prefix: &Path| {
        let work = tempfile::tempdir()?;
        fs::create_dir_all(work.path().join("lists/partial"))?;
        let apt = |arguments: &[&str]| {
            let option = |key, part| format!("-o{key}={}", work.path().join(part).display());
            let private = [option("Dir::State::Lists", "lists"), option("Dir::Cache", "")];
            quietly(Command::new("apt-get").current_dir(&work).args(private).args(arguments))
        };
        apt(&["update"])?;
        let found = packages.iter().any(|package| apt(&["download", package]).is_ok());
        ensure!(found, "apt-get could download none of {packages:?}");
        let mut files = fs::read_dir(&work)?.flatten().map(|entry| entry.path());
        let archive = files.find(|path| path.extension().is_some_and(|found| found == "deb"));
        let archive = archive.context("apt-get downloaded nothing")?;
        quietly(Command::new("dpkg-deb").arg("--extract").arg(archive).arg(prefix))
    };
    let unpacked = || {
        let prefix = install_once(name, unpack)?;
        let places = ["usr/bin", "usr/sbin"].map(|directory| prefix.join(directory).join(name));
        places.into_iter().find(|path| path.is_file()).context("the package lacks the program")
    };
    on_path(name).map_or_else(unpacked, Ok)
}

/// The interpreter of a virtual environment that has these packages, each `name==version`.
pub fn python_with(packages: &[&str]) -> Result<PathBuf> {
    let venv = install_once(&packages.join("-").replace("==", "-"), |venv| {
        quietly(Command::new("python3").args(["-m", "venv"]).arg(venv))?;
        quietly(Command::new(venv.join("bin/python")).args(["-m", "pip", "install"]).args(packages))
    });
    Ok(venv?.join("bin/python"))
}

/// The directory of the programs of these npm packages, each `name@version`.
pub fn npm_programs(packages: &[&str]) -> Result<PathBuf> {
    let prefix = install_once(&format!("npm-{}", packages.join("-").replace('/', "-")), |prefix| {
        let npm = on_path("npm").context("npm is not on the PATH; install Node.js")?;
        fs::create_dir_all(prefix)?;
        let mut install = Command::new(npm);
        install.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"]);
        quietly(install.arg(prefix).args(packages))
    });
    Ok(prefix?.join("node_modules/.bin"))
}

/// A directory with the jars of these Maven artifacts, each `group:artifact:version`, and of all
/// that they need to run. It is named after the first.
pub fn maven_jars(artifacts: &[&str]) -> Result<PathBuf> {
    let mut dependencies = String::new();
    for artifact in artifacts {
        let [group, name, version] = artifact.split(':').collect::<Vec<_>>()[..] else {
            bail!("{artifact} is not group:artifact:version");
        };
        dependencies += &format!(
            "<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version></dependency>"
        );
    }
    let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(artifacts);
    let first = artifacts.first().context("no artifacts")?.replace(':', "-");
    install_once(&format!("{first}-{digest:x}"), |jars| {
        let maven = on_path("mvn").context("mvn is not on the PATH; install Maven")?;
        fs::create_dir_all(jars)?;
        let project = format!(
            "<project><modelVersion>4.0.0</modelVersion><groupId>faucet</groupId><artifactId>jars</artifactId>\
             <version>0</version><dependencies>{dependencies}</dependencies></project>"
        );
        fs::write(jars.join("pom.xml"), project)?;
        quietly(Command::new(maven).current_dir(jars).args([
            "--batch-mode",
            "--quiet",
            "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies",
            "-DincludeScope=runtime",
            "-DoutputDirectory=.",
        ]))
    })
}

/// The launcher of a JDK, which can run a source file.
pub fn java() -> Result<PathBuf> {
    on_path("java").context("java is not on the PATH; install a JDK, 17 or newer")
}

/// A directory with the classes of one Java source file, which is compiled again when it changes.
pub fn java_classes(source: &Path, class_path: &Path) -> Result<PathBuf> {
    let inputs = (fs::read(source)?, class_path);
    let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(inputs);
    let name = source.file_stem().context("no file name")?.display();
    install_once(&format!("{name}-{digest:x}"), |classes| {
        let mut javac = Command::new(on_path("javac").context("javac is not on the PATH")?);
        quietly(javac.arg("-cp").arg(class_path).arg("-d").args([classes, source]))
    })
}

/// A directory in the cache, which `install` makes unless an earlier call has.
fn install_once(package: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    install_in(cache_dir(), package, install)
}

fn install_in(
    cache: PathBuf,
    package: &str,
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let name = package.replace('=', "-");
    let prefix = cache.join(&name);
    let complete = prefix.join(".complete");
    if complete.exists() {
        return Ok(prefix);
    }
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    if !complete.exists() {
        eprintln!("installing {package} in {}", prefix.display());
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        install(&prefix).with_context(|| format!("cannot install {package}"))?;
        File::create(complete)?;
    }
    Ok(prefix)
}

fn quietly(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    // Maven reports on its standard output.
    let errors = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed:\n{errors}");
    Ok(())
}

/// A program from the `PATH`, or else from the conda-forge package that has it.
pub fn program(name: &str, package: &str) -> Result<PathBuf> {
    on_path(name).map_or_else(|| Ok(conda_prefix(package)?.join("bin").join(name)), Ok)
}

pub fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(name)).find(|path| path.is_file())
}

/// A RabbitMQ installation.
#[derive(Debug, Clone)]
pub struct RabbitMq {
    /// Holds `rabbitmq-server` and `rabbitmqctl`.
    pub sbin: PathBuf,
    /// Holds `erl`, `epmd` and `erl_call`.
    pub erlang: PathBuf,
}

/// The RabbitMQ in `FAUCET_RABBITMQ_SBIN`, else conda-forge's, else the system's.
pub fn rabbitmq() -> Result<RabbitMq> {
    if let Some(sbin) = env::var_os("FAUCET_RABBITMQ_SBIN") {
        return RabbitMq::new(sbin.into(), on_path("erl"));
    }
    match conda_prefix(RABBITMQ) {
        Ok(prefix) => RabbitMq::new(prefix.join("lib/rabbitmq/sbin"), Some(prefix.join("bin/erl"))),
        Err(_) if Path::new(SYSTEM_RABBITMQ).is_dir() => {
            RabbitMq::new(SYSTEM_RABBITMQ.into(), on_path("erl"))
        }
        Err(error) => bail!(
            "no RabbitMQ to start ({error:#}); install micromamba or your system's \
             rabbitmq-server package, or set FAUCET_RABBITMQ_SBIN"
        ),
    }
}

impl RabbitMq {
    fn new(sbin: PathBuf, erl: Option<PathBuf>) -> Result<Self> {
        ensure!(sbin.join("rabbitmq-server").is_file(), "no rabbitmq-server in {}", sbin.display());
        let erl = erl.context("RabbitMQ needs Erlang, and erl is not on the PATH")?;
        let mut erlang = erl.canonicalize()?;
        erlang.pop();
        Ok(Self { sbin, erlang })
    }
}
