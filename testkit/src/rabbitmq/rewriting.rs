//! A proxy that rewrites AMQP methods, to make a broker act as a newer one does.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};

const METHOD: u8 = 1;
const FRAME_END: u8 = 0xCE;

/// Gives the methods to send in the place of one. Each starts with its class and number.
pub trait Rewrite: Fn(Vec<u8>) -> Vec<Vec<u8>> + Send + Sync + 'static {}

impl<F: Fn(Vec<u8>) -> Vec<Vec<u8>> + Send + Sync + 'static> Rewrite for F {}

/// Gives the proxy's port. It runs for as long as the test's runtime does.
pub async fn rewrite_methods(port: u16, to_broker: impl Rewrite, to_client: impl Rewrite) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a loopback port");
    let own_port = listener.local_addr().expect("it is bound").port();
    let rewrites = Arc::new((to_broker, to_client));
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let rewrites = Arc::clone(&rewrites);
            tokio::spawn(async move {
                let mut broker = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
                client.set_nodelay(true).and(broker.set_nodelay(true))?;
                broker.write_u64(client.read_u64().await?).await?;
                let (client, broker) = (client.into_split(), broker.into_split());
                tokio::try_join!(
                    pump(client.0, broker.1, &rewrites.0),
                    pump(broker.0, client.1, &rewrites.1)
                )
            });
        }
    });
    own_port
}

/// A proxy through which a user without the right to configure is refused a passive declare, as by
/// RabbitMQ 4.2.6. It makes the declare an active one, which any broker refuses in the same words.
pub async fn refuse_passive_declares(port: u16, spared: &'static str) -> u16 {
    let activate = move |mut method: Vec<u8>| {
        if let [0, class @ (40 | 50), 0, 10, _, _, length, ..] = method[..]
            && let mut flags = 7 + usize::from(length)
            && (spared.is_empty() || method[7..flags] != *spared.as_bytes())
        {
            if class == 40 {
                method.splice(flags..=flags + usize::from(method[flags]), *b"\x06direct");
                flags += 7;
            }
            method[flags] &= !1;
        }
        vec![method]
    };
    rewrite_methods(port, activate, |method| vec![method]).await
}

async fn pump(
    from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    rewrite: &impl Rewrite,
) -> io::Result<()> {
    let mut from = BufReader::new(from);
    loop {
        let mut head = [0; 3];
        from.read_exact(&mut head).await?;
        let mut payload = vec![0; from.read_u32().await? as usize];
        from.read_exact(&mut payload).await?;
        from.read_u8().await?;
        for payload in if head[0] == METHOD { rewrite(payload) } else { vec![payload] } {
            let size = (payload.len() as u32).to_be_bytes();
            to.write_all(&[&head[..], &size, &payload, &[FRAME_END]].concat()).await?;
        }
    }
}
