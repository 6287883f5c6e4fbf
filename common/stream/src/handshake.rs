//! Logs in, and learns what the broker can do.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use faucet_common_net::{Login, Server, Transport, broken};
use faucet_core::{Error, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::protocol::{Code, Frame, Malformed, Node, Reader, Request, take_frame};

/// Short, so that a silent link is given up long before a publish times out.
const HEARTBEAT_SECS: u32 = 10;
/// Entry sizes have 31 bits.
pub(crate) const LARGEST_FRAME: u32 = i32::MAX as u32;

/// What older brokers lack.
#[derive(Debug, Clone, Copy)]
pub enum Feature {
    Stats,
    SuperStreams,
    SingleActiveConsumer,
    SuperStreamCreation,
    HeaderSections,
    FilterValues,
    CertificateLogin,
}

impl Feature {
    fn name_and_version(self) -> (&'static str, (u32, u32)) {
        match self {
            Self::Stats => ("stream statistics", (3, 11)),
            Self::SuperStreams => ("super_stream", (3, 11)),
            Self::SingleActiveConsumer => ("single_active_consumer", (3, 11)),
            Self::SuperStreamCreation => ("creating a super stream", (3, 13)),
            Self::HeaderSections => ("a message header", (3, 13)),
            Self::FilterValues => ("a filter value", (3, 13)),
            // 3.10 offers this login on the stream port, and then crashes on it.
            Self::CertificateLogin => ("auth of type external", (3, 11)),
        }
    }

    fn is_in(self, version: &str) -> bool {
        let (major, minor) = self.name_and_version().1;
        is_at_least(version, &[major, minor])
    }

    fn require(self, server: &Server, version: &str) -> Result<()> {
        let (name, (major, minor)) = self.name_and_version();
        self.is_in(version).then_some(()).ok_or_else(|| {
            Error::fatal(format!(
                "{name} needs RabbitMQ {major}.{minor} or later, and {server} runs {version}"
            ))
        })
    }
}

/// The other end of a connection.
#[derive(Debug)]
pub struct Peer {
    /// The address that was dialled.
    pub server: Server,
    /// The address by which the node knows itself.
    pub node: Option<Node>,
    pub frame_max: usize,
    pub(crate) heartbeat: Duration,
    version: String,
}

impl Peer {
    pub fn has(&self, feature: Feature) -> bool {
        feature.is_in(&self.version)
    }

    pub fn require(&self, feature: Feature) -> Result<()> {
        feature.require(&self.server, &self.version)
    }
}

/// A connection that takes one request at a time.
pub(crate) struct Handshake<'a> {
    pub server: &'a Server,
    pub transport: Box<dyn Transport>,
    pub buffer: BytesMut,
}

impl Handshake<'_> {
    pub async fn run(&mut self, login: &Login, refusal_may_pass: bool, name: &str) -> Result<Peer> {
        let server = self.server;
        let own = [
            ("product", "faucet".to_owned()),
            ("version", env!("CARGO_PKG_VERSION").to_owned()),
            ("connection_name", name.chars().take(255).collect()),
        ];
        let (_, body) = self.call(Request::PeerProperties(&own)).await?;
        let version = find(&self.pairs(&body)?, "version").unwrap_or_default();
        if matches!(login, Login::External) {
            Feature::CertificateLogin.require(server, &version)?;
        }
        self.log_in(login, refusal_may_pass).await?;

        let Frame::Tune { frame_max, heartbeat } = self.receive().await? else {
            return Err(self.stranger());
        };
        let lower = |theirs: u32, ours: u32| if theirs == 0 { ours } else { theirs.min(ours) };
        let (frame_max, heartbeat) =
            (lower(frame_max, LARGEST_FRAME), lower(heartbeat, HEARTBEAT_SECS));
        self.send(Request::Tune { frame_max, heartbeat }).await?;

        let (Code::OK, body) = self.call(Request::Open { vhost: &server.vhost }).await? else {
            return Err(refused_vhost(server, &version));
        };
        let advertised = if body.is_empty() { Vec::new() } else { self.pairs(&body)? };
        let port = find(&advertised, "advertised_port").and_then(|port| port.parse().ok());
        let node = find(&advertised, "advertised_host").zip(port);
        Ok(Peer {
            server: server.clone(),
            node: node.map(|(host, port)| Node { host, port }),
            frame_max: frame_max as usize,
            heartbeat: Duration::from_secs(heartbeat.into()),
            version,
        })
    }

    async fn log_in(&mut self, login: &Login, refusal_may_pass: bool) -> Result<()> {
        let (server, mechanism) = (self.server, login.mechanism());
        let (_, body) = self.call(Request::SaslHandshake).await?;
        let offered = Reader::new(&body).array(Reader::string).map_err(|_| self.stranger())?;
        if !offered.iter().any(|offered| offered == mechanism) {
            return Err(Error::fatal(format!(
                "{server} offers no {mechanism} login, only {}; change auth, or the broker's auth_mechanisms",
                offered.join(", ")
            )));
        }
        let secret = login.response();
        let response = secret.expose().as_bytes();
        match self.call(Request::SaslAuthenticate { mechanism, response }).await?.0 {
            Code::OK => Ok(()),
            Code::LOOPBACK_ONLY => Err(Error::fatal(format!(
                "{server} lets this user connect only from the broker's own host; use another user"
            ))),
            _ => Err(login.refused(server, refusal_may_pass)),
        }
    }

    async fn call(&mut self, request: Request<'_>) -> Result<(Code, Bytes)> {
        self.send(request).await?;
        let Frame::Response { body, .. } = self.receive().await? else {
            return Err(self.stranger());
        };
        let code = Reader::new(&body).code().map_err(|_| self.stranger())?;
        Ok((code, body.slice(2..)))
    }

    async fn send(&mut self, request: Request<'_>) -> Result<()> {
        let failed = |error| broken(self.server, &error);
        self.transport.write_all(&request.encode(0)).await.map_err(failed)?;
        self.transport.flush().await.map_err(failed)
    }

    async fn receive(&mut self) -> Result<Frame> {
        loop {
            let frame = take_frame(&mut self.buffer, 1 << 20);
            match frame.and_then(|frame| frame.map(Frame::parse).transpose()) {
                Err(Malformed(_)) => return Err(self.stranger()),
                Ok(Some(Frame::Nothing)) => {}
                Ok(Some(frame)) => return Ok(frame),
                Ok(None) => match self.transport.read_buf(&mut self.buffer).await {
                    Ok(1..) => {}
                    Ok(0) => return Err(self.hung_up()),
                    Err(error) => return Err(broken(self.server, &error)),
                },
            }
        }
    }

    fn pairs(&self, body: &[u8]) -> Result<Vec<(String, String)>> {
        Reader::new(body).pairs().map_err(|_| self.stranger())
    }

    fn hung_up(&self) -> Error {
        Error::connection(format!(
            "{} closed the connection during the login; check that this is the stream port, and whether it needs TLS",
            self.server
        ))
    }

    fn stranger(&self) -> Error {
        let server = self.server;
        let hint = match &self.buffer[..] {
            [b'A', b'M', b'Q', b'P', ..] => "that is an AMQP port, and streams use 5552",
            [0x15, 0x03, ..] => "it speaks TLS, so use rabbitmq-stream+tls://",
            _ => "check the port, and that the rabbitmq_stream plugin is enabled",
        };
        Error::fatal(format!("{server} does not answer in the stream protocol; {hint}"))
    }
}

/// A version that cannot be read, such as a development build's, is taken to be new.
fn is_at_least(version: &str, oldest: &[u32]) -> bool {
    let numbers: Vec<u32> =
        version.split(['.', '-', '+']).map_while(|number| number.parse().ok()).collect();
    numbers.len() < 2 || *numbers >= *oldest
}

/// Newer brokers give the same answer for causes that pass, so it cannot end a run that is under way.
fn refused_vhost(server: &Server, version: &str) -> Error {
    let message = format!(
        "{server} refused vhost {:?}; check that it exists and that the user has permissions on it",
        server.vhost
    );
    match is_at_least(version, &[4, 2, 7]) {
        true => Error::connection(format!(
            "{message}, that it is running, and that no connection limit is reached"
        )),
        false => Error::fatal(message),
    }
}

fn find(pairs: &[(String, String)], name: &str) -> Option<String> {
    pairs.iter().find(|(key, _)| key == name).map(|(_, value)| value.clone())
}
