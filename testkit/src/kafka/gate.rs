//! A fault proxy before the broker. It names itself in place of the broker, so that clients stay on it.

use std::borrow::Borrow;
use std::io;
use std::net::Ipv4Addr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::Kafka;
use crate::Proxy;

pub struct Gate {
    pub address: String,
    /// Clients connect through it, so it can cut, refuse and stall them.
    pub proxy: Proxy,
    _task: JoinSet<()>,
}

impl Gate {
    pub async fn start(kafka: &Kafka) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a free port");
        let proxy = Proxy::start(listener.local_addr().expect("it is bound").port()).await;
        let (broker, port) = (kafka.ports.plaintext, proxy.port);
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut sessions = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                sessions.spawn(relay(client, broker, port));
            }
        });
        Self { address: format!("127.0.0.1:{port}"), proxy, _task: task }
    }
}

impl Borrow<Proxy> for Gate {
    fn borrow(&self) -> &Proxy {
        &self.proxy
    }
}

async fn relay(mut client: TcpStream, broker_port: u16, own_port: u16) -> io::Result<()> {
    let mut broker = TcpStream::connect((Ipv4Addr::LOCALHOST, broker_port)).await?;
    client.set_nodelay(true)?;
    broker.set_nodelay(true)?;
    let ((mut requests, mut to_client), (mut replies, mut to_broker)) =
        (client.split(), broker.split());
    // In every reply that names a broker, its port comes straight after its host.
    let [named, own] = [broker_port, own_port]
        .map(|port| [&b"127.0.0.1"[..], &u32::from(port).to_be_bytes()].concat());
    let rename = async {
        loop {
            let length = replies.read_u32().await?;
            let mut frame = length.to_be_bytes().to_vec();
            frame.resize(4 + length as usize, 0);
            replies.read_exact(&mut frame[4..]).await?;
            if let Some(at) = frame.windows(named.len()).position(|window| window == named) {
                frame[at..][..own.len()].copy_from_slice(&own);
            }
            to_client.write_all(&frame).await?;
        }
    };
    tokio::select! {
        ended = tokio::io::copy(&mut requests, &mut to_broker) => ended.map(drop),
        ended = rename => ended,
    }
}
