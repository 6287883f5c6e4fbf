//! `cargo xtask lint`.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use faucet_testkit::tools;

use crate::cargo::{self, Run};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Check {
    Rustfmt,
    Clippy,
    /// Licences, banned crates and sources, as deny.toml says.
    Dependencies,
    /// Known vulnerabilities, if the advisory database can be fetched.
    Advisories,
    /// shellcheck and ruff.
    Scripts,
    /// The console's files with Biome, and their JSDoc types with tsc.
    Console,
    /// Whether schemas/ and docs/reference/ are current.
    Drift,
    /// Whether each feature of faucet-cli compiles alone. It is slow, and runs only when named.
    Features,
}

/// Runs every check, also after one has failed.
pub fn run(chosen: &[Check], features: &[String]) -> Result<()> {
    ensure!(
        features.is_empty() || chosen.contains(&Check::Features),
        "--only goes with the check `features`"
    );
    let mut usual = Check::value_variants().to_vec();
    usual.retain(|check| *check != Check::Features);
    let mut failed = Vec::new();
    for check in if chosen.is_empty() { &usual } else { chosen } {
        eprintln!("== {check:?}");
        if let Err(error) = check.run(features) {
            eprintln!("{error:#}");
            failed.push(check);
        }
    }
    ensure!(failed.is_empty(), "these checks failed: {failed:?}");
    Ok(())
}

impl Check {
    fn run(self, features: &[String]) -> Result<()> {
        match self {
            Self::Rustfmt => cargo::command("fmt").args(["--all", "--check"]).run(),
            Self::Clippy => cargo::on_everything("clippy")?
                .args(["--all-targets", "--", "--deny", "warnings"])
                .run(),
            Self::Dependencies => deny()?.args(["check", "bans", "licenses", "sources"]).run(),
            Self::Advisories => advisories(),
            Self::Scripts => {
                scripts(&["sh", "bash"], "sh", "shellcheck", &[])?;
                scripts(&["python", "python3"], "py", "ruff", &["check", "--no-cache"])
            }
            Self::Console => console(),
            Self::Drift => crate::generate(true),
            Self::Features => crate::features::check(features),
        }
    }
}

fn tool(name: &str, package: &str) -> Result<Command> {
    let mut command = Command::new(tools::program(name, package)?);
    command.current_dir(cargo::root());
    Ok(command)
}

fn console() -> Result<()> {
    let programs = tools::npm_programs(&["@biomejs/biome@2.6.9", "typescript@7.0.2"])?;
    let run = |name: &str, arguments: &[&str]| {
        let directory = cargo::root().join("operations/admin/console");
        Command::new(programs.join(name)).args(arguments).current_dir(directory).run()
    };
    run("biome", &["ci", "--error-on-warnings"]).and(run("tsc", &[]))
}

fn deny() -> Result<Command> {
    tool("cargo-deny", "cargo-deny=0.19.0")
}

fn advisories() -> Result<()> {
    let fetched = deny()?.args(["fetch", "db"]).output()?;
    if fetched.status.success() {
        return deny()?.args(["check", "advisories"]).run();
    }
    eprint!("{}", String::from_utf8_lossy(&fetched.stderr));
    eprintln!("warning: advisories were NOT checked: their database could not be fetched");
    Ok(())
}

/// Lints the files that have the extension, or that name one of the interpreters after `#!`.
fn scripts(interpreters: &[&str], extension: &str, linter: &str, flags: &[&str]) -> Result<()> {
    let mut scripts = files(cargo::root())?;
    scripts.retain(|path| {
        path.extension().is_some_and(|found| found == extension)
            || interpreter(path).is_some_and(|found| interpreters.contains(&found.as_str()))
    });
    if scripts.is_empty() { Ok(()) } else { tool(linter, linter)?.args(flags).args(scripts).run() }
}

fn interpreter(path: &Path) -> Option<String> {
    let mut start = Vec::new();
    File::open(path).ok()?.take(64).read_to_end(&mut start).ok()?;
    let start = String::from_utf8_lossy(&start);
    let line = start.lines().next()?.strip_prefix("#!")?;
    line.rsplit(['/', ' ']).next().map(str::to_owned)
}

fn files(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if !entry.file_type()?.is_dir() {
            found.push(entry.path());
        } else if entry.file_name() != "target" && entry.file_name() != ".git" {
            found.extend(files(&entry.path())?);
        }
    }
    Ok(found)
}
