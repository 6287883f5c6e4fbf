//! The names of the files that a sink writes: one, or numbered parts.

use std::io;
use std::path::{Path, PathBuf};

use faucet_common_files::{Compression, paths};
use faucet_common_objects::directory_of;

pub const STDOUT: &str = "/dev/stdout";
pub const STDERR: &str = "/dev/stderr";

/// Stands for the number in a rolling file's name.
pub const PART: &str = "{part}";

/// A number above this may as well be a date or an id in the name of somebody else's file.
const LAST_PADDED: u64 = 99_999;

/// Whether it is standard output, a pipe or a device.
pub fn is_stream(path: &Path) -> bool {
    [paths::STANDARD, STDOUT, STDERR].iter().any(|name| path == *name)
        || ["/dev/fd", "/proc/self/fd"].iter().any(|directory| path.starts_with(directory))
        || path.metadata().is_ok_and(|kind| !kind.is_file() && !kind.is_dir())
}

#[derive(Clone)]
pub struct Names {
    path: PathBuf,
    /// What goes before and after the number, if the file rolls.
    around: Option<(String, String)>,
}

impl Names {
    pub fn new(path: &Path, rolls: bool) -> Self {
        Self { path: path.into(), around: rolls.then(|| around_number(path)) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn rolls(&self) -> bool {
        self.around.is_some()
    }

    /// Parts count from 1. A file that does not roll is its own first part.
    pub fn part(&self, number: u64) -> PathBuf {
        match &self.around {
            Some((before, after)) => {
                self.path.with_file_name(format!("{before}{number:05}{after}"))
            }
            None => self.path.clone(),
        }
    }

    /// The numbers of the parts that exist, in order. A long number is a part only after another.
    pub fn existing(&self) -> io::Result<Vec<u64>> {
        let Some((before, after)) = &self.around else {
            return Ok(self.path.exists().then_some(1).into_iter().collect());
        };
        let number_of = |name: &str| {
            let digits = name.strip_prefix(before.as_str())?.strip_suffix(after.as_str())?;
            digits
                .parse()
                .ok()
                .filter(|number: &u64| *number > 0 && format!("{number:05}") == digits)
        };
        let mut numbers = Vec::new();
        for entry in directory_of(&self.path).read_dir()? {
            numbers.extend(entry?.file_name().to_str().and_then(number_of));
        }
        numbers.sort_unstable();
        let mut last = 0;
        numbers.retain(|&number| {
            let is_part = number <= LAST_PADDED || number == last + 1;
            if is_part {
                last = number;
            }
            is_part
        });
        Ok(numbers)
    }

    /// The parts that exist, and those that a run would make first.
    pub fn touched(&self) -> Vec<PathBuf> {
        let existing = self.existing().unwrap_or_default();
        let next = existing.last().map(|last| last + 1);
        existing.into_iter().chain([1]).chain(next).map(|number| self.part(number)).collect()
    }
}

fn around_number(path: &Path) -> (String, String) {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if let Some((before, after)) = name.split_once(PART) {
        return (before.into(), after.into());
    }
    let extensions = if Compression::Auto.of(path) == Compression::None { 1 } else { 2 };
    let dots = name.rmatch_indices('.').map(|(at, _)| at).filter(|at| *at > 0);
    let (stem, after) = name.split_at(dots.take(extensions).last().unwrap_or(name.len()));
    (format!("{stem}-"), after.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn number_goes_before_the_extensions_or_where_it_is_asked_for() {
        let second = |path| Names::new(Path::new(path), true).part(2);
        assert_eq!(second("a/out.v1.jsonl.gz"), Path::new("a/out.v1-00002.jsonl.gz"));
        assert_eq!(second("out"), Path::new("out-00002"));
        assert_eq!(second("{part}_out.csv"), Path::new("00002_out.csv"));
    }

    #[test]
    fn long_number_is_a_part_only_after_another() {
        let directory = tempfile::tempdir().unwrap();
        let names = Names::new(&directory.path().join("o.jsonl"), true);
        for number in [7, 99_999, 100_000, 100_001, 100_003, 20_240_130, 20_240_131] {
            std::fs::write(names.part(number), "").unwrap();
        }
        assert_eq!(names.existing().unwrap(), [7, 99_999, 100_000, 100_001]);
    }
}
