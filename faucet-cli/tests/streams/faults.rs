//! Logins, TLS, clusters and outages.

use faucet_testkit::rabbitmq::Options;
use faucet_testkit::{Direction, Node, Running, assert_ids, free_port, json_lines, rows};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use crate::start::start_ready;
use crate::{Lab, SCHEME, file, first_sightings, merged, paced, pipeline, with_dlq, with_state};

#[tokio::test]
async fn tls_is_verified_and_a_certificate_logs_in() {
    let (lab, certificates) = (Lab::new().await, &Node::shared().await.certificates);
    let trusting =
        json!({"url": lab.vhost.stream_tls_url(), "tls": {"ca_cert_path": certificates.ca}});
    lab.write(trusting.clone(), 1..=5000).await;
    let client = json!({"client_cert_path": certificates.client_cert, "client_key_path": certificates.client_key});
    let external = merged(trusting.clone(), json!({"auth": {"type": "external"}, "tls": client}));
    assert_ids(&lab.ids(external).await, 1..=5000);
    for ca in [json!(certificates.untrusted_ca), Value::Null] {
        let source = lab.stream(merged(trusting.clone(), json!({"tls": {"ca_cert_path": ca}})));
        lab.run(&pipeline(source, file("out.jsonl")))
            .await
            .assert_exit(1, "not signed by a trusted");
    }
}

#[tokio::test]
async fn failure_to_start_names_its_cause() {
    let (lab, node) = (Lab::new().await, Node::shared().await);
    lab.write(json!({}), 1..=1).await;
    node.add_user("streamless", "hunter2").await;
    node.set_permissions("streamless", &lab.vhost.name, ["^$"; 3]).await;
    let login = |password| json!({"type": "plain", "config": {"username": "streamless", "password": password}});
    let at = |port| json!({"url": lab.vhost.url_at(SCHEME, port)});
    let cases = [
        (json!({"stream": "absent"}), "stream \"absent\" on vhost"),
        (json!({"auth": login("hunter3")}), "refused the login of user \"streamless\""),
        (json!({"auth": login("hunter2")}), "permission for stream \"s\""),
        (
            json!({"auth": login("hunter2"), "stream": "new", "create": true}),
            "configure permission",
        ),
        (json!({"url": lab.vhost.stream_url() + "-absent"}), "refused vhost"),
        (at(lab.vhost.ports.amqp), "that is an AMQP port"),
        (at(lab.vhost.ports.stream_tls), "TLS"),
        (at(free_port()), "cannot reach"),
    ];
    let mut runs = Vec::new();
    for (config, cause) in cases {
        runs.push((
            lab.start(&pipeline(lab.stream(config.clone()), file(&crate::unique("out", "jsonl")))),
            cause,
        ));
        runs.push((lab.start(&pipeline(lab.input(rows([1])), lab.stream(config))), cause));
    }
    for (run, cause) in runs {
        assert!(!run.wait().await.assert_exit(1, cause).stderr.contains("hunter"));
    }
    let urls = [lab.vhost.url_at(SCHEME, free_port()), lab.vhost.stream_url()];
    assert_ids(&lab.ids(json!({"url": urls})).await, [1]);
}

/// A writer that takes rows as the test feeds them, and a reader that follows it into `out.jsonl`.
struct Flow<'a> {
    lab: &'a Lab,
    writer: Running,
    reader: Running,
    fed: u64,
}

impl<'a> Flow<'a> {
    async fn start(lab: &'a Lab, sink: Value, source: Value) -> Self {
        let stdin = json!({"type": "stdin", "config": {}});
        let (writer, _) = start_ready(lab, with_dlq(pipeline(stdin, sink))).await;
        let (reader, _) = start_ready(lab, pipeline(source, file("out.jsonl"))).await;
        Self { lab, writer, reader, fed: 0 }
    }

    async fn feed(&mut self) {
        self.writer.feed(json_lines(rows(self.fed + 1..=self.fed + 500))).await;
        self.fed += 500;
    }

    async fn pass_rows(&mut self) {
        self.feed().await;
        self.lab.until_written(&mut self.reader, "out.jsonl", self.fed).await;
    }

    async fn finish(self) {
        assert_eq!(self.writer.wait().await.assert_success().summary()["dead_lettered"], 0);
        self.reader.terminate().await.assert_success();
        assert_ids(&first_sightings(self.lab.faucet.ids("out.jsonl")), 1..=self.fed);
    }
}

#[tokio::test]
async fn rows_survive_a_silent_link_an_alarm_and_a_restart() {
    let node = Node::start_with(Options::default().set("stream.heartbeat", 2)).await;
    let lab = Lab::on(node.vhost().await);
    let (proxy, sink) = lab.proxied(json!({"create": true})).await;
    let mut flow = Flow::start(&lab, sink, lab.stream(json!({"consumer_name": "c"}))).await;
    flow.pass_rows().await;

    proxy.stall(Direction::Both);
    flow.feed().await;
    flow.writer.until_logged("has not answered").await;
    proxy.resume();
    flow.pass_rows().await;

    node.raise_memory_alarm().await;
    flow.feed().await;
    flow.feed().await;
    node.clear_memory_alarm().await;
    flow.pass_rows().await;

    node.stop().await;
    flow.feed().await;
    node.boot().await;
    flow.pass_rows().await;
    flow.finish().await;
}

#[tokio::test]
async fn late_confirm_cancels_the_resubmit_of_rows_that_timed_out() {
    let lab = Lab::new().await;
    let (proxy, sink) = lab.proxied(json!({"create": true, "publish_timeout_secs": 0.2})).await;
    let poison = json!({"resilience": {"poison": {"max_row_attempts": 2}}});
    let stdin = json!({"type": "stdin", "config": {}});
    let (mut run, port) = start_ready(&lab, merged(with_dlq(pipeline(stdin, sink)), poison)).await;
    proxy.stall(Direction::ToClient);
    run.feed(json_lines(rows(1..=10))).await;
    let timeouts = async || {
        faucet_testkit::metric(port, "faucet_sink_errors_total", &[("kind", "timeout")]).await
    };
    run.until("the rows time out", async || timeouts().await > Some(0.0)).await;
    proxy.resume();
    assert_eq!(run.wait().await.assert_success().summary()["delivered"], 10);
    assert_ids(&lab.ids(json!({})).await, 1..=10);
}

/// Hands connections to the ports in turn, for as long as the test runs.
async fn balancer(ports: Vec<u16>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let own = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        for port in ports.into_iter().cycle() {
            let (mut client, _) = listener.accept().await.unwrap();
            tokio::spawn(async move {
                let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
                tokio::io::copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
    own
}

#[tokio::test]
async fn leader_is_followed_directly_and_through_a_balancer() {
    let nodes = Node::cluster(3, Options::default()).await;
    let lab = Lab::on(nodes[0].vhost().await);
    // A stream is led by the node on which it is created.
    lab.write(json!({}), 0..=0).await;
    lab.write(json!({"stream": "once"}), 0..=0).await;
    let url = |port| lab.vhost.url_at(SCHEME, port);
    let direct = json!({"url": url(nodes[1].ports.stream)});
    assert_ids(&lab.ids(direct.clone()).await, [0]);

    // From here the leader advertises an address at which nothing listens.
    let nowhere = format!("application:set_env(rabbitmq_stream, advertised_port, {})", free_port());
    nodes[0].eval(&nowhere).await;
    let unreachable = pipeline(lab.stream(direct), file("none.jsonl"));
    lab.run(&unreachable).await.assert_exit(1, "set load_balancer");

    let port = balancer(nodes.iter().rev().map(|node| node.ports.stream).collect()).await;
    let balanced =
        |config| lab.stream(merged(json!({"url": url(port), "load_balancer": true}), config));
    let source = balanced(json!({"consumer_name": "c", "start_from": "end"}));
    let mut flow = Flow::start(&lab, balanced(json!({})), source).await;
    flow.pass_rows().await;
    let once = balanced(json!({"stream": "once", "deduplicate": true, "producer_name": "p"}));
    let load = paced(with_state(pipeline(lab.input(rows(1..=10_000)), once)), 2000);
    let (mut load, metrics) = start_ready(&lab, load).await;
    let begun = async || {
        faucet_testkit::metric(metrics, "faucet_sink_records_total", &[]).await > Some(0.0)
    };
    load.until("it has begun", begun).await;

    flow.feed().await;
    nodes[0].kill();
    flow.pass_rows().await;
    flow.finish().await;
    load.wait().await.assert_success();
    let survivors = [url(nodes[0].ports.stream), url(nodes[2].ports.stream)];
    assert_ids(&lab.ids(json!({"url": survivors, "stream": "once"})).await, 0..=10_000);
}

#[tokio::test]
async fn max_in_flight_bounds_what_is_sent_unconfirmed() {
    let lab = Lab::new().await;
    let (proxy, sink) = lab.proxied(json!({"create": true, "max_in_flight": 10})).await;
    let mut run = lab.start(&pipeline(json!({"type": "stdin", "config": {}}), sink));
    run.feed(json_lines(rows(1..=1))).await;
    run.until("the first row is in", async || lab.ids(json!({"create": true})).await == [1]).await;
    proxy.stall(Direction::ToClient);
    run.feed(json_lines(rows(2..=100))).await;
    run.until("more are in", async || lab.ids(json!({})).await.len() > 1).await;
    run.kill().await;
    let ids = lab.ids(json!({})).await;
    assert_ids(&ids, 1..=ids.len().min(11) as u64);
}
