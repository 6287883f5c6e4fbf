//! `cargo xtask dist`.

mod libraries;
mod verify;

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use faucet_testkit::process::Scratch;
use verify::Way;

use crate::cargo::{self, Run};
use crate::needs;

/// Each file that the binary prints, so that it is true to that build, and the arguments for it.
const PRINTED: [(&str, &[&str]); 5] = [
    ("share/man/man1/faucet.1", &["man"]),
    ("share/bash-completion/completions/faucet", &["completions", "bash"]),
    ("share/fish/vendor_completions.d/faucet.fish", &["completions", "fish"]),
    ("share/zsh/site-functions/_faucet", &["completions", "zsh"]),
    ("share/faucet/schemas/pipeline.schema.json", &["schema"]),
];

/// The licence, the README and what it links to.
const COPIED: [&str; 6] = ["LICENSE", "README.md", "CHANGELOG.md", "deploy", "docs", "examples"];
const DOCUMENTS: &str = "share/doc/faucet";
const BINARY: &str = "bin/faucet";

#[derive(Args)]
pub struct Options {
    /// Build nothing, and pack this binary as the tarball with the default features.
    #[arg(long, value_name = "PATH")]
    faucet: Option<PathBuf>,
    /// Build nothing, and pack this binary as the tarball with every connector.
    #[arg(long, value_name = "PATH")]
    faucet_full: Option<PathBuf>,
    /// Install faucet outside the checkout in these ways, or else in all, and run it.
    #[arg(long, value_name = "WAY", num_args = 0.., value_delimiter = ',')]
    verify: Option<Vec<Way>>,
}

pub async fn run(options: Options) -> Result<()> {
    let pack = || options.pack();
    match options.verify.as_deref() {
        None => pack().map(drop),
        Some([]) => verify::run(Way::value_variants(), pack).await,
        Some(ways) => verify::run(ways, pack).await,
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Edition {
    Default,
    Full,
}

impl Options {
    fn pack(&self) -> Result<Vec<(Edition, PathBuf)>> {
        let builds = self.faucet.is_none() && self.faucet_full.is_none();
        let mut tarballs = Vec::new();
        for (edition, given) in
            [(Edition::Default, &self.faucet), (Edition::Full, &self.faucet_full)]
        {
            let can_pack = edition == Edition::Default || OS == "linux";
            ensure!(can_pack || given.is_none(), "only Linux can pack DuckDB's library");
            let binary = match given {
                Some(binary) => path::absolute(binary)?,
                None if builds && can_pack => build(edition)?,
                None => continue,
            };
            tarballs.push((edition, pack(edition, &binary)?));
        }
        Ok(tarballs)
    }
}

fn build(edition: Edition) -> Result<PathBuf> {
    let mut build = cargo::command("build");
    build.args(["--release", "--locked", "--package", "faucet-cli"]);
    if edition == Edition::Full {
        build.args(["--features", "full"]).envs(needs::libraries()?);
    }
    cargo::binary(&mut build, "faucet")
}

/// Makes a tarball of one directory, laid out like `/usr/local`, and prints its path.
fn pack(edition: Edition, faucet: &Path) -> Result<PathBuf> {
    let print = |arguments: &[&str]| Command::new(faucet).args(arguments).stdout_text();
    let is_whole = !print(&["list"])?.contains("Not in this build");
    ensure!(is_whole || edition == Edition::Default, "{} lacks a connector", faucet.display());
    let infix = if edition == Edition::Full { "-full-" } else { "-" };
    let name = format!("{}-{ARCH}-{OS}", print(&["--version"])?.trim().replace(' ', infix));
    let stage = Scratch::new("dist");
    let top = stage.join(&name);
    copy(faucet, &top.join(BINARY))?;
    libraries::pack(&top)?;
    for (file, arguments) in PRINTED {
        fs::write(with_parent(&top.join(file))?, print(arguments)?)?;
    }
    for file in COPIED {
        copy(&cargo::root().join(file), &top.join(DOCUMENTS).join(file))?;
    }

    let tarball = cargo::target_dir()?.join("dist").join(format!("{name}.tar.gz"));
    // Unpacked by root, the files must not belong to whoever has the packer's user id.
    let owner = match OS {
        "linux" => ["--owner=0", "--group=0"],
        _ => ["--uid=0", "--gid=0"],
    };
    let mut tar = Command::new("tar");
    tar.current_dir(stage.path()).args(owner).arg("--numeric-owner");
    tar.arg("-czf").arg(with_parent(&tarball)?).arg(name).run()?;
    println!("{}", tarball.display());
    Ok(tarball)
}

/// Of a directory it takes only what git tracks, and so nothing that running an example left.
fn copy(from: &Path, to: &Path) -> Result<()> {
    if from.is_dir() {
        let files = Command::new("git").current_dir(from).args(["ls-files", "-z"]).stdout_text()?;
        let mut files = files.split_terminator('\0');
        return files.try_for_each(|file| copy(&from.join(file), &to.join(file)));
    }
    fs::copy(from, with_parent(to)?).with_context(|| format!("cannot pack {}", from.display()))?;
    Ok(())
}

fn with_parent(path: &Path) -> Result<&Path> {
    path.parent().map(fs::create_dir_all).transpose()?;
    Ok(path)
}
