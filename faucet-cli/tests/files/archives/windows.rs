//! Parts against what their sources can hold unacknowledged.

use faucet_testkit::{Node, QueueKind, Vhost, assert_ids, free_port, metric, rows};
use serde_json::json;

use super::{
    Queue, Rig, on_disk_and_in_s3, peak_mib, pipeline, size, until_delivered, with_metrics,
};

on_disk_and_in_s3!(
    small_prefetch_does_not_deadlock,
    trickle_meets_no_consumer_timeout,
    part_from_a_stream_is_far_larger_than_the_memory_for_rows,
);

async fn small_prefetch_does_not_deadlock(rig: Rig) {
    // Waiting for the source to fall silent each time would pass the deadline.
    let queue = Queue::holding(rows(1..=90)).await;
    let sink =
        rig.file("o.parquet", json!({"max_records_per_file": 1000, "max_seconds_per_file": 3600}));
    let source = queue.source(json!({"prefetch": 3, "mode": "static"}));
    rig.faucet.run(pipeline(source, sink)).await.assert_success();
    assert_ids(&rig.ids("o-*.parquet").await, 1..=90);
}

async fn trickle_meets_no_consumer_timeout(rig: Rig) {
    let (queue, port) = (Queue::holding(Vec::new()).await, free_port());
    // The broker now looks ten times a second.
    Node::shared().await.set_consumer_timeout(1_800_000).await;
    queue.amqp.delete_queue("in").await;
    queue
        .amqp
        .declare_queue_with("in", QueueKind::Quorum, json!({"x-consumer-timeout": 20_000}))
        .await;
    let sink = rig.file("o.jsonl", json!({"max_seconds_per_file": 3600}));
    let mut run = rig.faucet.start(with_metrics(pipeline(queue.source(json!({})), sink), port));
    queue.amqp.publish("in", rows([1])).await;
    until_delivered(&mut run, port, 1).await;
    assert_eq!(metric(port, "faucet_source_redelivered_total", &[]).await, Some(0.0));
    run.terminate().await.assert_success();
    assert_ids(&rig.ids("o-*.jsonl").await, [1]);
    assert_ids(&queue.rest().await, []);
}

async fn part_from_a_stream_is_far_larger_than_the_memory_for_rows(rig: Rig) {
    let mebibytes = size("FAUCET_TEST_PART_MIB", 10);
    let row_bytes = size("FAUCET_TEST_ROW_BYTES", 1024);
    let (vhost, port, in_a_part) =
        (Vhost::fresh().await, free_port(), (mebibytes << 20) / row_bytes);
    vhost.client().await.declare_queue("in", QueueKind::Stream).await;
    let row = |id: u64| {
        format!("{:x<1$}\"}}", format!("{{\"id\":{id},\"text\":\""), row_bytes as usize - 3)
    };
    let stream =
        json!({"type": "rabbitmq_stream", "config": {"url": vhost.stream_url(), "stream": "in"}});
    let input = rig.input((1..=in_a_part + 100).map(row));
    rig.faucet.run(pipeline(input, stream.clone())).await.assert_success();

    let bounds = json!({"max_bytes_per_file": mebibytes << 20, "max_seconds_per_file": 3600});
    let mut archiving = with_metrics(pipeline(stream, rig.file("o.jsonl", bounds)), port);
    archiving["pipeline"]["source"]["config"]["consumer_name"] = "archive".into();
    archiving["limits"] = json!({"max_buffered_bytes": mebibytes << 19});
    let mut run = rig.faucet.start(archiving);
    until_delivered(&mut run, port, in_a_part).await;
    let all = Some((in_a_part + 100) as f64);
    run.until("all is read", async || {
        metric(port, "faucet_source_records_total", &[]).await == all
    })
    .await;
    println!("peak memory: {} MiB", peak_mib(&run));
    assert!(peak_mib(&run) < 256);
    run.terminate().await.assert_success();
    assert_ids(&rig.ids("o-*.jsonl").await, 1..=in_a_part + 100);
    let sizes = rig.files("o-*.jsonl").into_iter().map(|file| file.metadata().unwrap().len());
    assert_eq!(Vec::from_iter(sizes), [in_a_part * row_bytes, 100 * row_bytes]);
}
