//! The names and sizes of parts.

use std::fs;
use std::process::Command;

use faucet_testkit::{assert_ids, free_port, json_lines, metric, rows, tools};
use serde_json::json;

use super::{Rig, on_disk_and_in_s3, peak_mib, pipeline, size, until_delivered, with_metrics};
use crate::with_dlq;

on_disk_and_in_s3!(
    values_stay_in_their_folder_or_fail_their_row,
    many_values_cost_bounded_memory_and_descriptors,
    part_is_completed_by_time_while_the_run_goes_on,
);

async fn values_stay_in_their_folder_or_fail_their_row(rig: Rig) {
    let values = [
        "eu",
        "..",
        "../../up",
        "/",
        "a b\0\n%",
        "_é",
        "",
        &"x".repeat(256),
        &"/".repeat(100),
        " ..",
        "\u{a0}.",
    ];
    let row = |(value, id)| json!({"id": id, "k": value, "at": "2026-03-02T00:30:00+01:00"});
    let input =
        rig.input(values.iter().zip(1..).map(row).chain([json!({"id": 12, "k": "no time"})]));
    let sink = rig.file("out/{{ k }}/{date}/{hour}.parquet", json!({"time_field": "at"}));
    rig.faucet.run(with_dlq(pipeline(input, sink), "dead.jsonl")).await.assert_success();

    assert_ids(&rig.faucet.ids("dead.jsonl"), [7, 8, 9, 12]);
    assert_ids(&rig.ids("out/*/2026-03-01/23-*.parquet").await, [10, 3, 2, 4, 6, 11, 5, 1]);
    let folder =
        |file: std::path::PathBuf| file.ancestors().nth(2).unwrap().file_name().unwrap().to_owned();
    let folders = Vec::from_iter(rig.files("**/*.parquet").into_iter().map(folder));
    assert_eq!(
        folders,
        ["%20..", "%2E.", "%2E.%2F..%2Fup", "%2F", "%5Fé", "%C2%A0.", "a b%00%0A%25", "eu"]
    );
}

async fn many_values_cost_bounded_memory_and_descriptors(rig: Rig) {
    let values = size("FAUCET_TEST_VALUES", if rig.bucket.is_some() { 150 } else { 2000 });
    // More than stays in memory, with each value's rows far apart.
    let (port, text) = (free_port(), "x".repeat((6 << 20) / values as usize));
    let row = |id| format!(r#"{{"id":{id},"k":{},"text":"{text}"}}"#, id % values);
    let sink = rig.file(
        "out/{{ k }}.jsonl.zst",
        json!({"max_records_per_file": 4, "max_seconds_per_file": 3600}),
    );
    let mut run = rig.faucet.start(with_metrics(pipeline(crate::file("-"), sink), port));
    run.feed(json_lines((0..3 * values).map(row))).await;
    let all = Some(3.0 * values as f64);
    run.until("all is read", async || {
        metric(port, "faucet_source_records_total", &[]).await == all
    })
    .await;
    assert!(fs::read_dir(format!("/proc/{}/fd", run.pid())).unwrap().count() < 40);
    run.feed(json_lines((3 * values..4 * values).map(row))).await;
    until_delivered(&mut run, port, 4 * values).await;
    println!("peak memory: {} MiB", peak_mib(&run));
    assert!(peak_mib(&run) < 256);
    run.wait().await.assert_success();

    rig.fetch().await;
    assert_eq!(rig.files("out/*.zst").len() as u64, values);
    let lines = rig
        .files("out/*.zst")
        .into_iter()
        .map(|file| zstd::decode_all(fs::File::open(file).unwrap()).unwrap());
    let mut parts = Vec::from_iter(
        lines.map(|text| faucet_testkit::ids_of(str::from_utf8(&text).unwrap().lines())),
    );
    parts.sort();
    assert_ids(
        &parts.concat(),
        (0..values).flat_map(|first| (0..4).map(move |turn| first + turn * values)),
    );
}

async fn part_is_completed_by_time_while_the_run_goes_on(rig: Rig) {
    let (port, sink) = (free_port(), rig.file("o.json", json!({"max_seconds_per_file": 0.1})));
    let mut run = rig.faucet.start(with_metrics(pipeline(crate::file("-"), sink), port));
    for id in 1..=2 {
        run.feed(json_lines(rows([id]))).await;
        until_delivered(&mut run, port, id).await;
    }
    assert_eq!(metric(port, "faucet_sink_files_total", &[]).await, Some(2.0));
    run.kill().await;
    assert_ids(&rig.ids("o-*.json").await, 1..=2);
    assert_eq!(rig.files("o-*.json").len(), 2);
}

#[tokio::test]
async fn numbered_part_appears_when_complete_and_no_number_is_used_twice() {
    let rig = Rig::on_disk();
    let rolling =
        pipeline(crate::file("-"), rig.file("out/o.jsonl", json!({"max_records_per_file": 2})));
    let (port, names) = (free_port(), || {
        Vec::from_iter(rig.files("out/o*").iter().map(|file| file.file_name().unwrap().to_owned()))
    });
    let mut run = rig.faucet.start(with_metrics(rolling.clone(), port));
    run.feed(json_lines(rows(1..=3))).await;
    until_delivered(&mut run, port, 3).await;
    run.kill().await;
    assert_eq!(names(), ["o-00001.jsonl"]);
    fs::remove_file(rig.faucet.path("out/o-00001.jsonl")).unwrap();

    let mut run = rig.faucet.start(rolling);
    run.feed(json_lines(rows([4]))).await;
    run.wait().await.assert_success();
    assert_eq!(names(), ["o-00002.jsonl", "o-00003.jsonl"]);
    assert_ids(&rig.ids("out/o*.jsonl").await, 3..=4);
    assert_eq!(rig.faucet.path("out").read_dir().unwrap().count(), 2);
}

#[tokio::test]
async fn finished_file_is_as_small_as_the_commands_make_it_at_any_rate() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut order = |id| {
        let (user, cents) = (random.u32(..100_000), random.u32(..100_000));
        json!({"id": id, "region": "eu", "email": format!("user{user}@example.com"), "cents": cents})
    };
    for (count, rate) in [(50, json!(50)), (20_000, json!(null))] {
        let rig = Rig::on_disk();
        let input = rig.input((1..=count).map(&mut order));
        let mut outputs = json!({});
        for extension in ["gz", "zst"] {
            for (name, config) in [
                ("archive", json!({"max_seconds_per_file": 60})),
                ("numbered", json!({"max_records_per_file": count, "if_exists": "append"})),
                ("appended", json!({"if_exists": "append"})),
                ("replaced", json!({})),
            ] {
                outputs[format!("{name}_{extension}")] =
                    rig.file(&format!("{name}.jsonl.{extension}"), config);
            }
        }
        let copies = json!({"pipeline": {"source": input, "outputs": outputs}, "limits": {"records_per_second": rate}});
        rig.faucet.run(copies).await.assert_success();
        for (extension, command) in [("gz", "gzip"), ("zst", "zstd")] {
            let run = |flag: &str, file| {
                let input = fs::File::open(file).unwrap();
                Command::new(tools::program(command, command).unwrap())
                    .arg(flag)
                    .stdin(input)
                    .output()
                    .unwrap()
                    .stdout
            };
            let (best, files) = (
                run("-c", rig.faucet.path("in.jsonl")).len() as u64,
                rig.files(&format!("*.{extension}")),
            );
            assert_eq!(files.len(), 4);
            for file in files {
                let size = file.metadata().unwrap().len();
                assert!(
                    size <= best + best / 10,
                    "{file:?} has {size} bytes, and {command} makes {best}"
                );
                assert!(run("-dc", file) == rig.faucet.read("in.jsonl").as_bytes());
            }
        }
    }
}

#[tokio::test]
async fn time_of_digits_alone_is_a_count_or_a_date_as_text_too() {
    let rig = Rig::on_disk();
    let times = ["1772323200", "1772323200000.5", "20260301", "20260301001500"];
    let times = times.iter().flat_map(|time| [time.to_string(), format!("\"{time}\"")]);
    let input = rig.input(times.zip(1..).map(|(at, id)| format!(r#"{{"id":{id},"at":{at}}}"#)));
    let sink = rig.file("{date}/{hour}.jsonl", json!({"time_field": "at"}));
    rig.faucet.run(pipeline(input, sink)).await.assert_success();
    assert_ids(&rig.ids("2026-03-01/00-*.jsonl").await, 1..=8);
}

#[tokio::test]
async fn word_in_braces_that_stands_for_nothing_gets_a_warning() {
    let faucet = crate::faucet();
    for (path, is_warned) in
        [("{date}/{year}.jsonl", true), ("{date}/{{year}}-{part}.jsonl", false)]
    {
        faucet.write("pipeline.yaml", crate::copy("-", path).to_string());
        let checked = faucet.exec(&["validate"]).await;
        let text = format!("{}{}", checked.assert_success().stdout, checked.stderr);
        assert_eq!(text.contains("{year} is kept as it is"), is_warned, "{text}");
    }
}
