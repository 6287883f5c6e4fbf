//! Replicas of the Kubernetes pipeline, competing on one queue.

use std::collections::BTreeSet;

use faucet_testkit::{
    Amqp, Direction, Proxy, QueueKind, Running, Vhost, assert_ids, assert_ids_at_least_once,
    eventually, free_port, http_get, metric, rows,
};

use crate::{deployed, faucet};

struct Replica {
    run: Running,
    port: u16,
}

impl Replica {
    async fn start(faucet: &faucet_testkit::Faucet, sink_url: &str) -> Self {
        let (file, port) = (deployed("kubernetes/pipeline.yaml"), free_port());
        let mut run = faucet.spawn(&[
            "run",
            file.to_str().unwrap(),
            "--watch",
            &format!("--listen=127.0.0.1:{port}"),
            &format!("--set=pipeline.sink.config.url={sink_url}"),
        ]);
        let is_ready = async || matches!(http_get(port, "/readyz").await, Some((200, _)));
        run.until("it is ready", is_ready).await;
        Self { run, port }
    }

    async fn has(&self, name: &str) -> bool {
        metric(self.port, name, &[]).await > Some(0.0)
    }
}

struct Producer<'a> {
    amqp: &'a Amqp,
    published: u64,
}

impl Producer<'_> {
    /// Keeps the rows coming until a metric of the replica is above 0.
    async fn publish_until(&mut self, replica: &Replica, name: &str) {
        eventually(&format!("{name} rises"), async || {
            self.amqp.publish("orders", rows(self.published + 1..=self.published + 500)).await;
            self.published += 500;
            replica.has(name).await
        })
        .await;
    }

    /// Adds to `ids` until it has as many different ones as were published.
    async fn collect(&self, ids: &mut Vec<u64>) {
        eventually("every row has arrived", async || {
            ids.extend(self.amqp.drain_ids("out").await);
            ids.iter().collect::<BTreeSet<_>>().len() as u64 >= self.published
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn three_replicas_lose_nothing_while_one_is_killed_and_another_joins() {
    const DELIVERED: &str = "faucet_sink_records_total";
    let vhost = Vhost::fresh().await;
    let amqp = vhost.client().await;
    for queue in ["orders", "orders.dead", "out"] {
        amqp.declare_queue(queue, QueueKind::Quorum).await;
    }
    amqp.declare_exchange("billing", "fanout").await;
    amqp.bind("out", "billing", "").await;
    let faucet = faucet().env("AMQP_URL", vhost.url());
    let proxy = Proxy::start(vhost.ports.amqp).await;
    let first = Replica::start(&faucet, &vhost.url()).await;
    let second = Replica::start(&faucet, &vhost.url()).await;
    let doomed = Replica::start(&faucet, &vhost.url_at("amqp", proxy.port)).await;

    let (mut producer, mut ids) = (Producer { amqp: &amqp, published: 0 }, Vec::new());
    for replica in [&first, &second, &doomed] {
        producer.publish_until(replica, DELIVERED).await;
    }
    producer.collect(&mut ids).await;
    ids.sort_unstable();
    assert_ids(&ids, 1..=producer.published);

    // It dies at the worst moment: with rows taken, and published to where they will never arrive.
    eventually("it is idle", async || !doomed.has("faucet_records_in_flight").await).await;
    proxy.stall(Direction::ToServer);
    producer.publish_until(&doomed, "faucet_records_in_flight").await;
    assert_eq!(doomed.run.kill().await.code, None);
    proxy.cut();

    let joiner = Replica::start(&faucet, &vhost.url()).await;
    producer.publish_until(&joiner, DELIVERED).await;
    producer.collect(&mut ids).await;

    let mut redelivered = false;
    for replica in [first, second, joiner] {
        redelivered |= replica.has("faucet_source_redelivered_total").await;
        replica.run.terminate().await.assert_success();
    }
    assert!(redelivered, "no replica took over the rows of the one that was killed");
    assert_ids_at_least_once(&ids, 1..=producer.published);
    assert_ids(&amqp.drain_ids("orders").await, []);
    assert_ids(&amqp.drain_ids("orders.dead").await, []);
}
