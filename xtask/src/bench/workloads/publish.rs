//! W1: a file into a queue, against the broker's limit.

use anyhow::Result;
use faucet_testkit::{QueueKind, check_ids};
use serde_json::json;

use super::queues::{KINDS, Queues};
use crate::bench::{Bench, Contender, FAUCET, PEER, Shape};

#[derive(Clone, Copy)]
struct Job {
    title: &'static str,
    rows: u64,
    shape: Shape,
    route: Route,
    tls: bool,
    /// The library, not the CLI, is the subject.
    library: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Fixed,
    ByRegion,
    /// By region, with no binding for the rare one.
    ByCommonRegion,
}

fn job(title: &'static str) -> Job {
    Job {
        title,
        rows: 200_000,
        shape: Shape::default(),
        route: Route::Fixed,
        tls: false,
        library: false,
    }
}

pub async fn plain(bench: &Bench) -> Result<()> {
    job("W1 file to queue").run(bench).await
}

pub async fn routed(bench: &Bench) -> Result<()> {
    let shape = Shape { nested: true, ..Shape::default() };
    Job { route: Route::ByRegion, shape, ..job("W1 routed by field") }.run(bench).await
}

pub async fn library(bench: &Bench) -> Result<()> {
    Job { route: Route::ByRegion, library: true, ..job("W1 through the library") }.run(bench).await
}

pub async fn unroutable(bench: &Bench) -> Result<()> {
    Job { route: Route::ByCommonRegion, ..job("W1 10% unroutable") }.run(bench).await
}

pub async fn tls(bench: &Bench) -> Result<()> {
    Job { tls: true, ..job("W1 over TLS") }.run(bench).await
}

pub async fn small(bench: &Bench) -> Result<()> {
    Job { shape: Shape::of_size(50), ..job("W1 50 B rows") }.run(bench).await
}

pub async fn large(bench: &Bench) -> Result<()> {
    Job { shape: Shape::of_size(1 << 20), rows: 500, ..job("W1 1 MiB rows") }.run(bench).await
}

impl Job {
    async fn run(mut self, bench: &Bench) -> Result<()> {
        // `--rows` may be meant for small rows: a run moves 4 GiB at most.
        self.rows = bench.rows(self.rows).min((4 << 30) / self.shape.bytes as u64);
        for kind in KINDS {
            self.run_on(bench, kind).await?;
        }
        Ok(())
    }

    async fn run_on(self, bench: &Bench, kind: QueueKind) -> Result<()> {
        let queues = Queues::new(bench, kind).await;
        queues.amqp.declare_exchange("orders", "direct").await;
        let contenders = self.contenders(bench, &queues).await?;
        let (routed, returned): (Vec<u64>, Vec<u64>) =
            (1..=self.rows).partition(|id| self.route != Route::ByCommonRegion || id % 10 != 0);
        let title = format!("{}, {}", self.title, kind.name());
        let turn = async |contender: &Contender| {
            bench.remove("dead.jsonl")?;
            queues.renew("out").await;
            let rare = (self.route == Route::ByRegion).then_some(Shape::RARE_REGION);
            for region in Shape::REGIONS.into_iter().chain(rare) {
                queues.amqp.bind("out", "orders", region).await;
            }
            let sample = contender.run().await?;
            queues.check("out", routed.iter().copied()).await?;
            if !returned.is_empty() && [FAUCET, PEER].contains(&contender.name.as_str()) {
                let mut dead = bench.ids("dead.jsonl")?;
                dead.sort_unstable();
                check_ids(&dead, returned.iter().copied())?;
            }
            Ok(sample)
        };
        bench.compare(&title, self.rows, &contenders, turn).await
    }

    async fn contenders(self, bench: &Bench, queues: &Queues<'_>) -> Result<Vec<Contender>> {
        let (input, vhost) = (bench.input(self.shape, self.rows)?, &queues.vhost);
        let (mut config, mut flags) = match self.route {
            Route::Fixed => (json!({"routing_key": "out"}), vec!["--key", "out"]),
            _ => (
                json!({"exchange": "orders", "routing_key_field": "region"}),
                vec!["--exchange", "orders"],
            ),
        };
        let ca = bench.node().await.certificates.ca.to_string_lossy();
        let (url, port) = if self.tls {
            (vhost.tls_url(), vhost.ports.amqps)
        } else {
            (vhost.url(), vhost.ports.amqp)
        };
        config["url"] = url.as_str().into();
        if self.tls {
            config["tls"] = json!({"enabled": true, "ca_cert_path": ca});
            flags.extend(["--ca", &ca]);
        }
        let mut pipeline = json!({
            "source": {"type": "file", "config": {"path": input}},
            "sink": {"type": "rabbitmq", "config": config},
        });
        if self.route == Route::ByCommonRegion {
            let file = json!({"path": "dead.jsonl", "if_exists": "append"});
            pipeline["dlq"] = json!({"sink": {"type": "file", "config": file}});
        }
        let mut contenders = bench.pipelines(&pipeline)?;
        if self.library {
            let command =
                ["env".into(), format!("AMQP_URL={url}").into(), bench.library()?, input.clone()];
            contenders.insert(0, bench.program("faucet's library", command));
        }
        contenders.push(queues.publisher(port, &input, &flags));
        Ok(contenders)
    }
}
