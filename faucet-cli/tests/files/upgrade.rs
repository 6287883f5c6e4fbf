//! The examples of faucet 0.1.0, and the state and output that its file pipelines left.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use faucet_testkit::{assert_ids, ids_of, released};
use serde_json::Value;

use crate::faucet;

fn matches(directory: &Path, pattern: &str) -> Vec<PathBuf> {
    let directory = glob::Pattern::escape(directory.to_str().unwrap());
    glob::glob(&format!("{directory}/{pattern}")).unwrap().map(Result::unwrap).collect()
}

/// The name and expanded text of each file in a directory.
fn contents(directory: &Path) -> Vec<(String, String)> {
    let read = |path: PathBuf| {
        let (file, mut text) = (fs::File::open(&path).unwrap(), String::new());
        let mut reader: Box<dyn Read> = match path.extension().and_then(|found| found.to_str()) {
            Some("gz") => Box::new(flate2::read::MultiGzDecoder::new(file)),
            Some("zst") => Box::new(zstd::Decoder::new(file).unwrap()),
            _ => Box::new(file),
        };
        reader.read_to_string(&mut text).unwrap();
        (path.file_name().unwrap().to_str().unwrap().to_owned(), text)
    };
    matches(directory, "*").into_iter().map(read).collect()
}

#[tokio::test]
async fn examples_give_the_same_output() {
    // A dead letter has its time, and may gain fields.
    let lasting = |(name, text): (String, String)| match &*name {
        "dead.jsonl" => {
            let letter: Value = text.parse().unwrap();
            (name, format!("{} {} {}", letter["error"]["kind"], letter["position"], letter["body"]))
        }
        _ => (name, text),
    };
    let results = matches(&released("results"), "*/*");
    assert_eq!(results.len(), 8);
    for result in results {
        let example = result.strip_prefix(released("results")).unwrap().with_extension("yaml");
        let faucet = faucet();
        faucet.copy(released("examples").join(example.parent().unwrap()));
        let run = faucet.exec(&["run", example.file_name().unwrap().to_str().unwrap()]).await;
        let printed = fs::read_to_string(result.join("stdout")).unwrap_or_default();
        assert_eq!(run.assert_success().stdout, printed, "{example:?}");
        let [now, then] = [faucet.path("out"), result.join("out")]
            .map(|out| Vec::from_iter(contents(&out).into_iter().map(lasting)));
        assert_eq!(now, then, "{example:?}");
    }
}

#[tokio::test]
async fn run_goes_on_from_its_bookmarks_and_parts() {
    for name in ["one-file", "one-zstd", "gzip-parts", "csv-parts"] {
        let (faucet, pipeline) = (faucet(), format!("{name}.yaml"));
        faucet.copy(released("resume"));
        let before = contents(&faucet.path(name));
        faucet.exec(&["run", &pipeline]).await.assert_exit(0, ": 0 read");
        assert_eq!(contents(&faucet.path(name)), before);

        faucet.write("in/b.jsonl", faucet.read("in/b.jsonl") + "{\"id\":6}\n");
        faucet.write("in/c.jsonl", "{\"id\":7}\n");
        faucet.write("in.csv", faucet.read("in.csv") + "6;\n7;\n");
        faucet.exec(&["run", &pipeline]).await.assert_success();
        let after = contents(&faucet.path(name));
        for ((old_name, old), (new_name, new)) in before.iter().zip(&after) {
            assert!(old_name == new_name && new.starts_with(old), "{before:?} became {after:?}");
        }
        if name == "csv-parts" {
            let rows = after.iter().map(|(_, text)| text.strip_prefix("id,note\n").unwrap());
            assert_eq!(String::from_iter(rows), "1,\"two\nlines\"\n2,\n3,\n4,\n5,\n6,\n7,\n");
        } else {
            assert_ids(&ids_of(after.iter().flat_map(|(_, text)| text.lines())), 1..=7);
        }
    }
}
