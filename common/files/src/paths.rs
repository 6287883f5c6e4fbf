//! Which files a source's `path` means, and whether a sink would write to one of them.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};

use crate::invalid;

/// The path that means standard input or output.
pub const STANDARD: &str = "-";

const SCHEME: &str = "file://";

/// What the path of an object starts with.
pub const S3: &str = "s3://";

/// As in a shell, `*` matches neither a slash nor the dot of a hidden file.
const AS_A_SHELL: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// What tells one file from another, under whatever names.
pub fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

pub fn is_object(path: &str) -> bool {
    path.starts_with(S3)
}

/// Whether `path` is a pattern. The name of a file that exists never is.
pub fn is_glob(path: &str) -> bool {
    path.contains(['*', '?', '[']) && !Path::new(path).exists()
}

/// The files that `path` means, sorted.
pub fn expand(path: &str) -> io::Result<Vec<PathBuf>> {
    if !is_glob(path) {
        return Ok(vec![path.into()]);
    }
    let (root, pattern) = split_glob(Path::new(path));
    let mut files = matches(&root, &pattern)?;
    files.retain(|file| !file.is_dir());
    files.sort();
    Ok(files)
}

/// The test that a glob makes of a name, for names that are not on disk.
pub fn matcher(glob: &str) -> io::Result<impl Fn(&str) -> bool + use<>> {
    let pattern = Pattern::new(&with_extension_in_any_case(glob))
        .map_err(|error| invalid(format!("it is not a valid pattern ({})", error.msg)))?;
    Ok(move |name: &str| pattern.matches_with(name, AS_A_SHELL))
}

/// The directories that exist as they are spelled, and the rest.
fn split_glob(path: &Path) -> (PathBuf, PathBuf) {
    let is_literal = |part: &&Path| part.to_str().is_some_and(|part| !is_glob(part));
    let root = path.ancestors().skip(1).find(is_literal).unwrap_or(Path::new(""));
    let pattern = path.strip_prefix(root).unwrap_or(path).to_string_lossy();
    (root.into(), with_extension_in_any_case(&pattern).into())
}

/// `*.csv` becomes `*.[cC][sS][vV]`.
fn with_extension_in_any_case(pattern: &str) -> String {
    let literal = pattern.rfind(['/', '*', '?', ']']).map_or(0, |at| at + 1);
    let name = pattern.rfind('/').map_or(0, |at| at + 1);
    let mut dots = pattern.match_indices('.').map(|(at, _)| at);
    // An unclosed bracket stays as it is, to be reported.
    let dot = dots.find(|at| *at >= literal && *at > name && !pattern[literal..].contains('['));
    let (stem, extension) = pattern.split_at(dot.unwrap_or(pattern.len()));
    let either = |own: char| match own.is_ascii_alphabetic() {
        true => format!("[{}{}]", own.to_ascii_lowercase(), own.to_ascii_uppercase()),
        false => own.to_string(),
    };
    stem.to_owned() + &extension.chars().map(either).collect::<String>()
}

fn under(root: &Path, pattern: &Path) -> String {
    let root = PathBuf::from(Pattern::escape(&root.to_string_lossy()));
    root.join(pattern).to_string_lossy().into_owned()
}

fn matches(root: &Path, pattern: &Path) -> io::Result<Vec<PathBuf>> {
    glob::glob_with(&under(root, pattern), AS_A_SHELL)
        .map_err(|error| invalid(format!("it is no file, nor a valid pattern ({})", error.msg)))?
        .map(|found| found.map_err(io::Error::from))
        .collect()
}

/// The absolute name that `path` has or would have, with symbolic links followed, dangling ones too.
pub fn resolve(path: &Path) -> PathBuf {
    fn follow(mut resolved: PathBuf, path: &Path, links_left: &mut u8) -> PathBuf {
        for part in path.components() {
            if part == Component::ParentDir {
                resolved.pop();
                continue;
            }
            resolved.push(part);
            if let (Ok(target), 1..) = (resolved.read_link(), *links_left) {
                *links_left -= 1;
                resolved.pop();
                resolved = follow(resolved, &target, links_left);
            }
        }
        resolved.components().collect()
    }
    follow(std::env::current_dir().unwrap_or_default(), path, &mut 40)
}

/// What a source with this `path` reads, for [`faucet_core::SourceFacts::reads`].
pub fn uri(path: &str) -> String {
    if is_object(path) {
        return path.to_owned();
    }
    let path = Path::new(if path == STANDARD { "/dev/stdin" } else { path });
    format!("{SCHEME}{}", std::path::absolute(path).as_deref().unwrap_or(path).display())
}

/// Whether the source with this [`uri`] reads `output`, or would once that exists.
pub fn feeds(output: &Path, uri: &str) -> bool {
    if let Some(object) = output.to_str().filter(|output| is_object(output)) {
        return object == uri || matcher(uri).is_ok_and(|matches| matches(object));
    }
    let Some(input) = uri.strip_prefix(SCHEME) else { return false };
    let files = expand(input).unwrap_or_default();
    if let Ok(written) = output.metadata() {
        // A terminal, a socket or /dev/null does not give back what is written to it.
        let echoes = written.is_file() || written.file_type().is_fifo();
        let is_same = |read: Metadata| identity(&read) == identity(&written);
        return echoes && files.iter().any(|file| file.metadata().is_ok_and(is_same));
    }
    let output = resolve(output);
    files.iter().any(|file| resolve(file) == output)
        || (is_glob(input) && would_match(input, &output))
}

fn would_match(glob: &str, output: &Path) -> bool {
    let (root, pattern) = split_glob(Path::new(glob));
    let fits = |root: &Path, pattern: &Path| {
        Pattern::new(&under(&resolve(root), pattern))
            .is_ok_and(|pattern| pattern.matches_path_with(output, AS_A_SHELL))
    };
    // A directory that the pattern matches may be a link to the output's.
    let directories = pattern.parent().and_then(|parent| matches(&root, parent).ok());
    let name = Path::new(pattern.file_name().unwrap_or_default());
    fits(&root, &pattern) || directories.iter().flatten().any(|directory| fits(directory, name))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn glob_is_sorted_and_a_name_with_brackets_is_literal() {
        let root = tempfile::Builder::new().prefix("[in]").tempdir().unwrap();
        let at = |name: &str| root.path().join(name);
        for name in ["b.csv", "a[1].csv", "a1.csv", ".hidden.csv"] {
            fs::write(at(name), "").unwrap();
        }
        let found = |path: &str| expand(at(path).to_str().unwrap()).unwrap();
        assert_eq!(found("*.csv"), [at("a1.csv"), at("a[1].csv"), at("b.csv")]);
        assert_eq!(found("a[1].csv"), [at("a[1].csv")]);
    }

    #[test]
    fn extension_matches_in_any_case_and_the_rest_exactly() {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join(name);
        for name in ["B.CSV", "a.csv", "b.Csv.GZ"] {
            fs::write(at(name), "").unwrap();
        }
        let found = |path: &str| expand(at(path).to_str().unwrap()).unwrap();
        assert_eq!(found("*.csv"), [at("B.CSV"), at("a.csv")]);
        assert_eq!(found("*.csv.gz"), [at("b.Csv.GZ")]);
        assert_eq!(found("b*.csv*"), [] as [PathBuf; 0]);
        assert!(feeds(&at("new.CSV"), &uri(at("*.csv").to_str().unwrap())));
        assert!(!feeds(&at("New.csv"), &uri(at("n*.csv").to_str().unwrap())));
    }

    #[test]
    fn output_is_recognised_under_any_name() {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join(name);
        fs::create_dir_all(at("in")).unwrap();
        fs::create_dir_all(at("links")).unwrap();
        fs::write(at("in/a.jsonl"), "").unwrap();
        fs::hard_link(at("in/a.jsonl"), at("hard")).unwrap();
        symlink("in/new.jsonl", at("dangling")).unwrap();
        symlink("../in", at("links/one")).unwrap();
        let fed = |output: &str, input: &str| feeds(&at(output), &uri(at(input).to_str().unwrap()));
        assert!(fed("hard", "in/a.jsonl"));
        assert!(fed("links/one/a.jsonl", "in/*.jsonl"));
        assert!(fed("dangling", "in/*.jsonl"));
        assert!(fed("in/new.jsonl", "links/*/*.jsonl"));
        assert!(fed("in/../in/deep/new.jsonl", "in/**/*.jsonl"));
        assert!(!fed("in/new.csv", "in/*.jsonl"));
        assert!(!fed("in/deep/new.jsonl", "in/*.jsonl"));
        assert!(!feeds(Path::new("/dev/null"), &uri("/dev/null")));
    }
}
