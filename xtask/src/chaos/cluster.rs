//! The brokers, and what their own internals say of a queue or a stream.

use std::cell::Cell;
use std::path::Path;

use faucet_testkit::rabbitmq::Options;
use faucet_testkit::{Amqp, Node, QueueKind, Vhost, eventually};
use serde_json::Value;

/// A quorum queue or a stream, with a replica on every node.
#[derive(Clone, Copy)]
pub struct Queue {
    pub name: &'static str,
    pub kind: QueueKind,
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    pub vhost: Vhost,
    down: Cell<Option<usize>>,
}

impl Cluster {
    pub async fn start(size: usize) -> Self {
        let nodes = Node::cluster(size, Options::default()).await;
        Self { vhost: nodes[0].vhost().await, nodes, down: Cell::new(None) }
    }

    pub fn live_node(&self) -> &Node {
        &self.nodes[usize::from(self.down.get() == Some(0))]
    }

    pub fn kill(&self, node: usize) {
        self.nodes[node].kill();
        self.down.set(Some(node));
    }

    /// Boots the node that was killed, if one was.
    pub async fn mend(&self) {
        if let Some(node) = self.down.take() {
            self.nodes[node].boot().await;
        }
    }

    pub async fn declare(&self, queue: Queue) {
        self.client().await.declare_queue(queue.name, queue.kind).await;
    }

    /// Deletes it, and the queues in which faucet has parked its messages.
    pub async fn delete(&self, queue: Queue) {
        let delete = "[rabbit_amqqueue:delete(P, false, false, <<\"chaos\">>) || P <- Parking]";
        self.live_node().eval(&format!("{}, {delete}", self.parking(queue))).await;
        self.client().await.delete_queue(queue.name).await;
    }

    /// Sets the one policy, on `queue` and on those in which its messages are parked.
    pub async fn set_policy(&self, queue: Queue, definition: &Value) {
        let pattern = format!(r"^{}($|\.)", queue.name);
        self.live_node().set_queue_policy(&self.vhost.name, &pattern, definition).await;
    }

    /// Has new channels look for a consumer timeout ten times a second, and not once a minute.
    pub async fn check_timeouts_often(&self) {
        for node in &self.nodes {
            node.eval("application:set_env(rabbit, channel_tick_interval, 100)").await;
        }
    }

    /// How many consumers the brokers have timed out.
    pub fn consumer_timeouts(&self) -> usize {
        let logs = self.nodes.iter().map(Node::log);
        logs.map(|log| log.matches("has timed out waiting for").count()).sum()
    }

    async fn client(&self) -> Amqp {
        Amqp::connect(&self.vhost.url_at("amqp", self.live_node().ports.amqp)).await
    }

    /// A quorum queue's messages, parked and unacknowledged ones too. `None` while it has no leader.
    pub async fn messages(&self, queue: Queue) -> Option<u64> {
        self.count(queue, "query_messages_total").await
    }

    /// Those of them that consumers hold.
    pub async fn unacknowledged(&self, queue: Queue) -> Option<u64> {
        self.count(queue, "query_messages_checked_out").await
    }

    async fn count(&self, queue: Queue, query: &str) -> Option<u64> {
        // Two passes, so that a message which moves from one queue to another is not missed.
        let program = format!(
            "Count = fun() -> {parking}, lists:sum([begin \
               {{Each, _}} = amqqueue:get_pid(P), \
               {{ok, N, _}} = ra:consistent_query({{Each, node()}}, {{rabbit_fifo, {query}, []}}), \
               N end || P <- [Q | Parking]]) end, \
             max(Count(), Count())",
            parking = self.parking(queue),
        );
        self.ask(queue, &program).await.parse().ok()
    }

    /// Erlang that binds `Parking` to the queues whose names start with `QUEUE.parked`.
    fn parking(&self, queue: Queue) -> String {
        format!(
            r#"Parking = [P || P <- rabbit_amqqueue:list(<<"{}">>),
                 string:prefix(element(4, amqqueue:get_name(P)), "{}.parked") =/= nomatch]"#,
            self.vhost.name, queue.name
        )
    }

    /// The index of the leader's node, once there is one.
    pub async fn leader(&self, queue: Queue) -> usize {
        let mut found = None;
        eventually("there is a leader", async || {
            let answer = self.ask(queue, "Leader").await;
            found = self.nodes.iter().position(|node| answer.trim_matches('\'') == node.name);
            found.is_some()
        })
        .await;
        found.expect("it was waited for")
    }

    /// Hands the lead to another node. A replica that trails is passed over, so it may take tries.
    pub async fn move_leader(&self, queue: Queue) {
        let before = self.leader(queue).await;
        let next = &self.nodes[(before + 1) % self.nodes.len()].name;
        let request = match queue.kind {
            QueueKind::Stream => format!(
                "rabbit_stream_coordinator:restart_stream(Q, #{{preferred_leader_node => '{next}'}})"
            ),
            _ => format!("ra:transfer_leadership({{Name, Leader}}, {{Name, '{next}'}})"),
        };
        eventually("the leader has moved", async || {
            self.ask(queue, &request).await;
            self.leader(queue).await != before
        })
        .await;
    }

    /// Makes `link` point to the directory in which a stream's leader keeps its segments.
    pub async fn link_segments(&self, stream: Queue, link: &Path) {
        let directory = "erpc:call(Leader, osiris_log, directory, [Name])";
        let request = format!("file:make_symlink({directory}, \"{}\")", link.display());
        eventually("the segments are found", async || self.ask(stream, &request).await == "ok")
            .await;
    }

    /// Evaluates Erlang in which the queue `Q`, its internal `Name` and its `Leader` node are bound.
    async fn ask(&self, queue: Queue, expressions: &str) -> String {
        let resource =
            format!(r#"rabbit_misc:r(<<"{}">>, queue, <<"{}">>)"#, self.vhost.name, queue.name);
        let bindings = match queue.kind {
            QueueKind::Stream => {
                "#{name := Name} = amqqueue:get_type_state(Q), \
                 {ok, Writer} = rabbit_stream_coordinator:writer_pid(Name), Leader = node(Writer)"
            }
            _ => {
                "{Name, _} = amqqueue:get_pid(Q), Member = {Name, node()}, \
                 {ok, _, {_, Leader}} = ra:members(Member)"
            }
        };
        let program = format!(
            "try {{ok, Q}} = rabbit_amqqueue:lookup({resource}), {bindings}, {expressions} \
             catch _:_ -> unavailable end"
        );
        self.live_node().eval(&program).await
    }
}
