//! Logs in and agrees on a connection's limits.

use std::time::Duration;

use bytes::BytesMut;
use faucet_common_http::BrokerLogin;
use faucet_common_net::{Login, Server};
use faucet_core::json::Json;
use faucet_core::record::{Header, Table};
use faucet_core::{Error, Result};

use crate::config::Target;
use crate::renewal::Renewer;
use crate::wire::{Incoming, PROTOCOL_HEADER, Reason, Refusal, Reply, Request, put_fields};
use crate::{Connection, ConnectionConfig};

/// What is used when the broker sets no limit of its own.
const DEFAULT_FRAME_MAX: u32 = 128 << 10;
pub const SMALLEST_FRAME_MAX: u32 = 4096;

/// A SASL mechanism.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mechanism {
    Plain,
    /// A user name and password, as a field table.
    AmqPlain,
    External,
}

impl Mechanism {
    pub const ALL: [Self; 3] = [Self::Plain, Self::AmqPlain, Self::External];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::AmqPlain => "AMQPLAIN",
            Self::External => "EXTERNAL",
        }
    }

    fn response(self, login: &Login) -> BytesMut {
        let (
            Self::AmqPlain,
            Login::Plain { username, password }
            | Login::Token { client_id: username, token: password },
        ) = (self, login)
        else {
            return login.response().expose().into();
        };
        let fields = [("LOGIN", username.as_str()), ("PASSWORD", password.expose())];
        let fields = fields.map(|(name, text)| (name.into(), Header::String(text.into())));
        let mut response = BytesMut::new();
        put_fields(&mut response, &Table(fields.into())).expect("the names are short");
        response
    }
}

pub async fn open(
    target: &Target,
    config: &ConnectionConfig,
    login: &BrokerLogin,
    refusal_may_pass: bool,
) -> Result<Connection> {
    let Target { server, query, .. } = target;
    let (login, renewal) = login.current(server).await?;
    let mut connection = Connection::new(server.connect(&target.tls).await?, server.clone());
    let refused = login.refused(server, refusal_may_pass);
    connection.send_frames(PROTOCOL_HEADER);
    let greeting = reply(&mut connection, &refused).await.map_err(|error| {
        match error.is_connection() && !server.tls {
            true => Error::connection(format!(
                "{error}, before any greeting; if it has never worked, check that this port speaks AMQP without TLS"
            )),
            false => error,
        }
    })?;
    let Reply::Start { properties, mechanisms } = greeting else { return Err(out_of_turn(server)) };
    let is_offered = |own: &&Mechanism| {
        mechanisms.split(|byte| *byte == b' ').any(|offered| offered == own.name().as_bytes())
    };
    let Some(&mechanism) = target.mechanisms.iter().find(is_offered) else {
        let wanted: Vec<_> = target.mechanisms.iter().map(|own| own.name()).collect();
        return Err(Error::fatal(format!(
            "{server} does not offer the {} login, only {mechanisms}; change auth, or the broker's auth_mechanisms",
            wanted.join(" or ")
        )));
    };
    let login = if mechanism == Mechanism::External { Login::External } else { login };
    let refused = login.refused(server, refusal_may_pass);
    if let Some(Header::String(version)) = properties.get("version") {
        let version = version.to_string();
        let part = |index| version.split('.').nth(index).and_then(|part| part.parse().ok());
        connection.version = (part(0).unwrap_or(0), part(1).unwrap_or(0));
    }
    let (properties, response) = (client_properties(config), mechanism.response(&login));
    connection.send(
        0,
        Request::StartOk {
            properties: &properties,
            mechanism: mechanism.name(),
            response: &response,
        },
    )?;

    let Reply::Tune { channel_max, frame_max, heartbeat } =
        reply(&mut connection, &refused).await?
    else {
        return Err(out_of_turn(server));
    };
    let channel_max = lower_limit(channel_max, query.channel_max).unwrap_or(u16::MAX);
    let frame_max = lower_limit(frame_max, query.frame_max)
        .map_or(DEFAULT_FRAME_MAX, |bytes| bytes.max(SMALLEST_FRAME_MAX));
    let heartbeat = target.heartbeat.unwrap_or(heartbeat);
    connection.send(0, Request::TuneOk { channel_max, frame_max, heartbeat })?;
    connection.channel_max = channel_max;
    connection.frame_max = frame_max as usize;
    connection.heartbeat = (heartbeat > 0).then(|| Duration::from_secs(heartbeat.into()));

    connection.send(0, Request::OpenConnection { vhost: &server.vhost })?;
    reply(&mut connection, &refused).await?;
    connection.renewer = renewal.map(Renewer::start);
    Ok(connection)
}

/// A limit of 0 is none.
fn lower_limit<T: Ord + Default>(brokers: T, ours: T) -> Option<T> {
    [brokers, ours].into_iter().filter(|limit| *limit != T::default()).min()
}

/// `refused` is the error for a login that the broker does not accept.
async fn reply(connection: &mut Connection, refused: &Error) -> Result<Reply> {
    loop {
        let refusal = match connection.receive().await? {
            Some((_, Incoming::Reply(Reply::ConnectionClosed(refusal)))) => refusal,
            Some((_, Incoming::Reply(reply))) => return Ok(reply),
            _ => continue,
        };
        let server = connection.server();
        return Err(match refusal.code {
            Refusal::FORBIDDEN => refused.clone(),
            Refusal::NOT_ALLOWED if refusal.reason != Reason::Limit => Error::fatal(format!(
                "{server} refused vhost {:?} ({refusal}); check that it exists and that the user has permissions on it",
                server.vhost
            )),
            _ => Error::connection(format!("{server} refused the connection: {refusal}")),
        });
    }
}

fn out_of_turn(server: &Server) -> Error {
    Error::fatal(format!(
        "{server} does not follow the AMQP 0-9-1 handshake; check the host and port"
    ))
}

fn client_properties(config: &ConnectionConfig) -> Table {
    const CAPABILITIES: &[u8] = br#"{"publisher_confirms":true,"basic.nack":true,"consumer_cancel_notify":true,"connection.blocked":true,"authentication_failure_close":true}"#;
    let text = |text: &str| Header::String(text.into());
    Table(vec![
        ("product".into(), text("faucet")),
        ("version".into(), text(env!("CARGO_PKG_VERSION"))),
        ("platform".into(), text("Rust")),
        ("connection_name".into(), text(config.connection_name.as_deref().unwrap_or_default())),
        ("capabilities".into(), Header::from_json(Json::trusted(CAPABILITIES))),
    ])
}
