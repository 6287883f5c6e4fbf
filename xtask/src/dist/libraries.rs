//! Packs libduckdb beside a binary that links to it.

use std::env::consts::OS;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use faucet_testkit::tools;

use super::{BINARY, DOCUMENTS, copy};
use crate::cargo::Run;

const DIRECTORY: &str = "lib/faucet";
const DUCKDB: &str = "libduckdb.so";

/// Copies libduckdb and the libraries that came with it into `top`, and has the binary there look
/// for them relative to itself. OpenSSL stays the system's, which knows where its authorities are.
pub fn pack(top: &Path) -> Result<()> {
    let binary = top.join(BINARY);
    let Some(duckdb) = duckdb(&binary)? else { return Ok(()) };
    let home = duckdb.parent().unwrap_or(&duckdb);
    // Beside the system's C library, everything is the system's.
    let own = linked(&duckdb)?.into_iter().filter(|_| !home.join("libc.so.6").exists());
    for library in own.filter(|library| library.starts_with(home)).chain([duckdb.clone()]) {
        copy(&library, &top.join(DIRECTORY).join(library.strip_prefix(home)?))?;
    }
    pack_licences(home, top)?;
    let mut patchelf = Command::new(tools::program("patchelf", "patchelf")?);
    patchelf.args(["--set-rpath", &format!("$ORIGIN/../{DIRECTORY}")]).arg(binary).run()
}

/// Those of the conda environment that `home` is in, if it is in one.
fn pack_licences(home: &Path, top: &Path) -> Result<()> {
    let mut licences = vec![(home.with_file_name("share/licenses"), "gcc".to_owned())];
    for entry in fs::read_dir(home.with_file_name("conda-meta")).into_iter().flatten().flatten() {
        let package = serde_json::from_slice(&fs::read(entry.path())?);
        let package: serde_json::Value = package.unwrap_or_default();
        if let (Some(name @ ("libduckdb" | "icu")), Some(unpacked)) =
            (package["name"].as_str(), package["extracted_package_dir"].as_str())
        {
            licences.push((Path::new(unpacked).join("info/licenses"), name.to_owned()));
        }
    }
    let packed = top.join(DOCUMENTS).join("licenses");
    fs::create_dir_all(&packed)?;
    for (from, name) in licences.into_iter().filter(|(from, _)| from.is_dir()) {
        Command::new("cp").arg("-RL").arg(from).arg(packed.join(name)).run()?;
    }
    Ok(())
}

/// Fails if the binary under `prefix` would not load the libraries that were packed with it.
pub fn verify(prefix: &Path) -> Result<()> {
    let Ok(packed) = fs::read_dir(prefix.join(DIRECTORY)) else { return Ok(()) };
    let loaded = Vec::from_iter(linked(&prefix.join(BINARY))?.iter().flat_map(fs::canonicalize));
    for library in packed {
        let library = library?.path().canonicalize()?;
        ensure!(loaded.contains(&library), "faucet does not load {}", library.display());
    }
    Ok(())
}

fn duckdb(binary: &Path) -> Result<Option<PathBuf>> {
    let libraries = if OS == "linux" { linked(binary)? } else { Vec::new() };
    Ok(libraries.into_iter().find(|library| library.ends_with(DUCKDB)))
}

/// Where the loader finds each library that a file needs, with no help from the environment.
fn linked(file: &Path) -> Result<Vec<PathBuf>> {
    // It fails on a static binary, and then lists nothing.
    let listing = Command::new("ldd").arg(file).env_remove("LD_LIBRARY_PATH").output()?.stdout;
    let listing = String::from_utf8(listing)?;
    ensure!(!listing.contains("not found"), "{} lacks a library:\n{listing}", file.display());
    let path = |line: &str| Some(line.split_once(" => ")?.1.rsplit_once(" (")?.0.into());
    Ok(listing.lines().filter_map(path).collect())
}
