//! Kills, stops, a full disk, an outage, and keys that are missing or wrong.

use std::net::TcpListener;

use faucet_testkit::s3::Bucket;
use faucet_testkit::{
    Direction, Proxy, QueueKind, assert_ids, assert_ids_at_least_once, free_port, metric, rows,
};
use serde_json::json;

use super::{Queue, Rig, on_disk_and_in_s3, pipeline, until_delivered, with_metrics};
use crate::in_shell;

on_disk_and_in_s3!(replicas_that_are_killed_and_stopped_leave_each_acknowledged_id_in_a_whole_file);

async fn replicas_that_are_killed_and_stopped_leave_each_acknowledged_id_in_a_whole_file(rig: Rig) {
    const PARTS: &str = "out/*/*.parquet";
    let queue = Queue::holding(rows(1..=4000)).await;
    let sink = rig.file("out/{date}/o.parquet", json!({"max_records_per_file": 70}));
    let mut replica = pipeline(queue.source(json!({"prefetch": 300})), sink);
    replica["limits"] = json!({"records_per_second": 500});
    let ports = [free_port(), free_port()];
    let [mut killed, mut stopped] = ports.map(|port| {
        rig.faucet.write(&format!("{port}.yaml"), with_metrics(replica.clone(), port).to_string());
        rig.faucet.spawn(&["run", &format!("{port}.yaml"), "--output", "json"])
    });
    let read_all_the_while = async {
        loop {
            for file in rig.files(PARTS) {
                assert!(
                    std::fs::read(&file).unwrap()[4..].ends_with(b"PAR1"),
                    "{file:?} is not whole"
                );
            }
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    let interrupt = async {
        until_delivered(&mut stopped, ports[1], 200).await;
        until_delivered(&mut killed, ports[0], 200).await;
        killed.kill().await;
        stopped.terminate().await.assert_success().summary()
    };
    let summary = tokio::select! { () = read_all_the_while => unreachable!(), summary = interrupt => summary };
    assert_eq!(summary["read"], summary["delivered"]);

    let archived = rig.ids(PARTS).await;
    assert_eq!(rig.pyarrow("rows", PARTS).await.len(), archived.len());
    assert_ids_at_least_once(&[archived, queue.rest().await].concat(), 1..=4000);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn rows_of_a_killed_open_part_are_archived_in_order_on_their_last_delivery() {
    let (rig, queue, port) = (Rig::on_disk(), Queue::holding(Vec::new()).await, free_port());
    queue.amqp.delete_queue("in").await;
    queue.amqp.declare_queue_with("in", QueueKind::Quorum, json!({"x-delivery-limit": 2})).await;
    queue.amqp.publish("in", rows(1..=500)).await;
    let archiving = |source| pipeline(queue.source(source), rig.file("o.parquet", json!({})));
    for _ in 0..2 {
        let mut run = rig.faucet.start(with_metrics(archiving(json!({})), port));
        let read = async || metric(port, "faucet_source_records_total", &[]).await > Some(0.0);
        run.until("rows are read", read).await;
        run.kill().await;
    }
    rig.faucet.run(archiving(json!({"mode": "static"}))).await.assert_success();
    assert_ids(&rig.ids("o-*.parquet").await, 1..=500);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn full_disk_leaves_no_broken_file_and_loses_nothing() {
    let (rig, mut all) = (Rig::on_disk(), rows(1..=300));
    all[250] = json!({"id": 251, "text": "x".repeat(600_000)}).to_string();
    let queue = Queue::holding(all).await;
    let sink = rig.file("out/{date}/o.jsonl", json!({"max_records_per_file": 100}));
    let draining = pipeline(queue.source(json!({"mode": "static"})), sink);
    rig.faucet.write("pipeline.yaml", draining.to_string());
    // A limit on file size fails a write half-way, as a full disk does.
    let limited = in_shell(&rig.faucet, "trap '' XFSZ && ulimit -f 500 && \"$0\" run").await;
    limited.assert_exit(1, "file too large; make room");
    assert_ids(&rig.ids("out/*/*.jsonl").await, 1..=200);
    assert_eq!(rig.files("out/.*.draft"), [] as [std::path::PathBuf; 0]);

    rig.faucet.run(draining).await.assert_success();
    assert_ids(&rig.ids("out/*/*.jsonl").await, 1..=300);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn outage_is_waited_out_and_nothing_is_acknowledged_during_it() {
    let (rig, queue, port) = (Rig::in_s3().await, Queue::holding(rows(1..=100)).await, free_port());
    let proxy = Proxy::start(rig.bucket.as_ref().unwrap().port).await;
    let mut sink = rig.file("o.jsonl.gz", json!({"max_records_per_file": 100}));
    sink["config"]["s3"] = Bucket::settings(proxy.port);
    let mut archiving = with_metrics(pipeline(queue.source(json!({})), sink), port);
    let mut run = rig.faucet.start(&archiving);
    until_delivered(&mut run, port, 100).await;

    // The server stores this part, and its answer is lost.
    proxy.cut_after(Direction::ToClient, 1);
    queue.amqp.publish("in", rows(101..=200)).await;
    until_delivered(&mut run, port, 200).await;
    proxy.refuse();
    proxy.cut();
    queue.amqp.publish("in", rows(201..=300)).await;
    run.until_logged("trying again").await;
    assert_eq!(metric(port, "faucet_connection_up", &[("node", "sink")]).await, Some(0.0));
    proxy.accept();
    until_delivered(&mut run, port, 300).await;
    run.terminate().await.assert_success();
    assert_ids(&rig.ids("o-*.jsonl.gz").await, 1..=300);

    archiving["resilience"] = json!({"retry": {"give_up_after_secs": 1}});
    let mut run = rig.faucet.start(&archiving);
    run.until("it consumes", async || queue.amqp.consumers("in").await > 0).await;
    proxy.refuse();
    proxy.cut();
    queue.amqp.publish("in", rows(301..=400)).await;
    run.wait().await.assert_exit(1, "gave up");
    assert_ids(&queue.rest().await, 301..=400);
}

#[tokio::test]
async fn with_no_keys_no_request_is_made() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut faucet = crate::faucet().env("AWS_ACCESS_KEY_ID", "").env("AWS_SECRET_ACCESS_KEY", "");
    for variable in [
        "AWS_ENDPOINT_URL",
        "AWS_ENDPOINT_URL_S3",
        "AWS_ENDPOINT_URL_STS",
        "AWS_METADATA_ENDPOINT",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    ] {
        faucet = faucet.env(variable, &url);
    }
    faucet.write("in.jsonl", "1\n");
    for (from, to) in [("in.jsonl", "s3://bucket/o.parquet"), ("s3://bucket/*.jsonl", "o.jsonl")] {
        faucet.run(crate::copy(from, to)).await.assert_exit(2, "there are no keys for S3");
        let checkup = faucet.exec(&["doctor"]).await;
        assert!(checkup.assert_exit(1, "").stdout.contains("there are no keys for S3"));
    }
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[tokio::test]
async fn wrong_key_or_bucket_shows_before_any_row_is_read() {
    let rig = Rig::in_s3().await;
    let good = pipeline(rig.input(rows([1])), rig.file("o.jsonl", json!({})));
    for (key, value, cause) in [
        ("/s3/secret_access_key", "hunter2", "SignatureDoesNotMatch"),
        ("/path", "s3://no-such-bucket/o.jsonl", "create the bucket"),
    ] {
        let mut wrong = good.clone();
        *wrong["pipeline"]["sink"]["config"].pointer_mut(key).unwrap() = value.into();
        let failed = rig.faucet.run(wrong).await;
        assert_eq!(failed.assert_exit(1, cause).summary()["read"], 0);
        assert!(!failed.stderr.contains("hunter2"));
    }
    rig.faucet.write("pipeline.yaml", good.to_string());
    rig.faucet.exec(&["doctor"]).await.assert_success();
    assert_ids(&rig.ids("o*").await, []);
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused() {
    let faucet = crate::faucet();
    for (config, cause) in [
        (json!({"path": "{date}/o.jsonl", "if_exists": "replace"}), "replaces nothing"),
        (json!({"path": "o.jsonl", "time_field": "at"}), "path has neither"),
        (json!({"path": "o.jsonl", "s3": {}}), "starts with s3://"),
        (json!({"path": "s3://{{ a }}/o.jsonl"}), "the bucket's name"),
        (json!({"path": "{date}/o.csv", "csv": {"has_headers": false}}), "set csv.columns"),
        (json!({"path": "o.parquet.gz"}), "compressed inside"),
        (json!({"path": "-", "format": "parquet"}), "needs a file"),
        (json!({"path": "o.jsonl", "max_seconds_per_file": 0}), "more than 0"),
        (json!({"path": "in/{date}.jsonl"}), "feed its own input"),
    ] {
        let sink = json!({"type": "file", "config": config});
        faucet.write("pipeline.yaml", pipeline(crate::file("in/*.jsonl"), sink).to_string());
        faucet.exec(&["validate"]).await.assert_exit(2, cause);
    }
}
