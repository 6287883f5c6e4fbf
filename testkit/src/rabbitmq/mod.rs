//! Throwaway RabbitMQ nodes, and an AMQP client that shares no code with faucet's.

mod admin;
mod client;
mod erlang;
mod node;
mod options;
mod rewriting;

pub use admin::Vhost;
pub use client::{Amqp, QueueKind, table};
pub use node::Node;
pub use options::{Options, Ports};
pub use rewriting::{refuse_passive_declares, rewrite_methods};

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Direction, Proxy, assert_ids, eventually, ids_of, rows};

    #[tokio::test]
    async fn a_queue_gives_back_what_was_published() {
        let amqp = Vhost::fresh().await.client().await;
        for kind in [QueueKind::Classic, QueueKind::Quorum] {
            let queue = kind.name();
            amqp.declare_queue(queue, kind).await;
            amqp.publish(queue, rows(1..=3500)).await;
            let first = amqp.take(queue, 1200).await;
            assert_ids(&ids_of(first.iter().map(|message| &message.data)), 1..=1200);
            let rest = amqp.drain(queue).await;
            assert!(rest.iter().all(|message| !message.redelivered));
            assert_ids(&ids_of(rest.iter().map(|message| &message.data)), 1201..=3500);
        }
    }

    #[tokio::test]
    async fn a_stream_is_read_from_its_start() {
        let amqp = Vhost::fresh().await.client().await;
        amqp.declare_queue("stream", QueueKind::Stream).await;
        amqp.publish("stream", rows(1..=2500)).await;
        let read = amqp.read_stream("stream", 2500).await;
        assert_ids(&ids_of(read.iter().map(|message| &message.data)), 1..=2500);
    }

    #[tokio::test]
    async fn the_proxy_cuts_at_the_exact_byte() {
        let vhost = Vhost::fresh().await;
        let proxy = Proxy::start(vhost.ports.amqp).await;
        let amqp = Amqp::connect(&vhost.url_at("amqp", proxy.port)).await;
        let before = proxy.bytes(Direction::ToServer);
        proxy.cut_after(Direction::ToServer, 3);
        amqp.connection.create_channel().await.expect_err("the connection is cut");
        eventually("it is closed", async || proxy.open_connections() == 0).await;
        assert_eq!(proxy.bytes(Direction::ToServer), before + 3);
    }
}
