//! Logs in and agrees on a connection's limits.

use std::time::Duration;

use faucet_common_net::Server;
use faucet_core::json::Json;
use faucet_core::record::{Header, Table};
use faucet_core::{Error, Result};

use crate::wire::{Incoming, PROTOCOL_HEADER, Refusal, Reply, Request};
use crate::{Connection, ConnectionConfig};

/// What is used when the broker sets no limit of its own.
const DEFAULT_FRAME_MAX: u32 = 128 << 10;
const SMALLEST_FRAME_MAX: u32 = 4096;

pub async fn open(
    server: &Server,
    config: &ConnectionConfig,
    refusal_may_pass: bool,
) -> Result<Connection> {
    let mut connection = Connection::new(server.connect(&config.tls).await?, server.clone());
    let login = config.auth.login(server);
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
    let mechanism = login.mechanism();
    if !mechanisms.split(|byte| *byte == b' ').any(|offered| offered == mechanism.as_bytes()) {
        return Err(Error::fatal(format!(
            "{server} does not offer the {mechanism} login, only {mechanisms}; change auth, or the broker's auth_mechanisms"
        )));
    }
    if let Some(Header::String(version)) = properties.get("version") {
        let version = version.to_string();
        let part = |index| version.split('.').nth(index).and_then(|part| part.parse().ok());
        connection.version = (part(0).unwrap_or(0), part(1).unwrap_or(0));
    }
    let (properties, response) = (client_properties(config), login.response());
    connection.send(
        0,
        Request::StartOk { properties: &properties, mechanism, response: response.expose() },
    )?;

    let Reply::Tune { channel_max, frame_max, heartbeat } =
        reply(&mut connection, &refused).await?
    else {
        return Err(out_of_turn(server));
    };
    let channel_max = if channel_max == 0 { u16::MAX } else { channel_max };
    let frame_max =
        if frame_max == 0 { DEFAULT_FRAME_MAX } else { frame_max.max(SMALLEST_FRAME_MAX) };
    let heartbeat = config.heartbeat_secs.unwrap_or(heartbeat);
    connection.send(0, Request::TuneOk { channel_max, frame_max, heartbeat })?;
    connection.channel_max = channel_max;
    connection.frame_max = frame_max as usize;
    connection.heartbeat = (heartbeat > 0).then(|| Duration::from_secs(heartbeat.into()));

    connection.send(0, Request::OpenConnection { vhost: &server.vhost })?;
    reply(&mut connection, &refused).await?;
    Ok(connection)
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
            Refusal::NOT_ALLOWED if !refusal.text.contains("limit") => Error::fatal(format!(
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
