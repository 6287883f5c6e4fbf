//! Opens a [`Wire`]: the socket, TLS and the password, by the same settings as any connection.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::BytesMut;
use faucet_common_net::{Server, Transport, broken};
use faucet_core::{Error, Result};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{self, ScramSha256};
use postgres_protocol::message::frontend;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};
use tokio_rustls::TlsConnector;

use crate::dial::ROLE;
use crate::errors;
use crate::url::{Address, Host, Role};
use crate::wire::{Frame, Reader, Wire, malformed, unsendable};

/// What the server asks for, by the protocol's numbers.
const ACCEPTED: u32 = 0;
const PASSWORD: u32 = 3;
const MD5: u32 = 5;
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Queries,
    /// It takes the commands of logical replication too.
    Replication,
}

impl Address {
    /// Also gives the address of just the host that answered.
    pub async fn open(&self, purpose: Purpose) -> Result<(Wire, Self)> {
        self.first_host(|host, role, tls| self.open_at(host, role, tls, purpose)).await
    }

    async fn open_at(
        &self,
        host: Host,
        role: Role,
        tls: ClientConfig,
        purpose: Purpose,
    ) -> Result<(Wire, Self)> {
        let (server, config) = (self.server_at(&host), self.config_at(&host)?);
        let socket = socket(&host, &config).await;
        let socket = socket.map_err(|error| errors::unreachable(&server, &error))?;
        let (stream, certificate) = secure(socket, &server, &config, tls).await?;
        let mut wire = Wire::new(stream, server);
        log_in(&mut wire, &config, purpose, certificate).await?;
        if role != Role::Any {
            let found = wire.query_one(ROLE).await?;
            role.check(&wire.server, found.flag(0), found.flag(1))?;
        }
        Ok((wire, self.only(host)))
    }
}

async fn socket(host: &Host, config: &Config) -> io::Result<Box<dyn Transport>> {
    let socket = match host.ip {
        Some(ip) => TcpStream::connect((ip, host.port)).await?,
        None if host.name.starts_with('/') => {
            let path = Path::new(&host.name).join(format!(".s.PGSQL.{}", host.port));
            return Ok(Box::new(UnixStream::connect(path).await?));
        }
        None => TcpStream::connect((&*host.name, host.port)).await?,
    };
    socket.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    SockRef::from(&socket).set_tcp_user_timeout(config.get_tcp_user_timeout().copied())?;
    if config.get_keepalives() {
        let mut probes = TcpKeepalive::new().with_time(config.get_keepalives_idle());
        if let Some(interval) = config.get_keepalives_interval() {
            probes = probes.with_interval(interval);
        }
        if let Some(retries) = config.get_keepalives_retries() {
            probes = probes.with_retries(retries);
        }
        SockRef::from(&socket).set_tcp_keepalive(&probes)?;
    }
    Ok(Box::new(socket))
}

/// Also gives the hash of the server's certificate, to which SCRAM can bind.
async fn secure(
    mut socket: Box<dyn Transport>,
    server: &Server,
    config: &Config,
    tls: ClientConfig,
) -> Result<(Box<dyn Transport>, Option<Vec<u8>>)> {
    let failed = |error: io::Error| broken(server, &error);
    if config.get_ssl_mode() == SslMode::Disable {
        return Ok((socket, None));
    }
    if config.get_ssl_negotiation() != SslNegotiation::Direct {
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        socket.write_all(&request).await.map_err(failed)?;
        match (socket.read_u8().await.map_err(failed)?, config.get_ssl_mode()) {
            (b'S', _) => {}
            (b'N', SslMode::Prefer) => return Ok((socket, None)),
            (b'N', _) => return Err(errors::no_tls(server)),
            // A server that cannot start a process says so at once.
            (Frame::ERROR, _) => return Err(errors::closed(server)),
            _ => return Err(malformed()),
        }
    }
    let name = ServerName::try_from(server.host.clone()).map_err(|_| {
        Error::config(format!("{:?} is not a host name that TLS can verify", server.host))
    })?;
    let stream = TlsConnector::from(Arc::new(tls)).connect(name, socket).await.map_err(failed)?;
    let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
    let certificate = chain.first().and_then(|own| crate::tls::end_point(own));
    Ok((Box::new(stream), certificate))
}

async fn log_in(
    wire: &mut Wire,
    config: &Config,
    purpose: Purpose,
    certificate: Option<Vec<u8>>,
) -> Result<()> {
    let user = config.get_user().map(str::to_owned).or_else(|| whoami::username().ok());
    let user = user.ok_or_else(|| Error::fatal("connection_url needs a user name"))?;
    let parameters = [
        ("client_encoding", Some("UTF8")),
        ("user", Some(&*user)),
        ("database", config.get_dbname()),
        ("options", config.get_options()),
        ("application_name", config.get_application_name()),
        ("replication", (purpose == Purpose::Replication).then_some("database")),
    ];
    let parameters = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
    frontend::startup_message(parameters, &mut wire.output).map_err(unsendable)?;
    authenticate(wire, config, &user, certificate).await?;
    while exchange(wire).await?.tag != Frame::READY {}
    Ok(())
}

async fn authenticate(
    wire: &mut Wire,
    config: &Config,
    user: &str,
    certificate: Option<Vec<u8>>,
) -> Result<()> {
    let server = wire.server.clone();
    let cannot = |why: &dyn std::fmt::Display| errors::cannot_log_in(&server, why);
    let password = || config.get_password().ok_or_else(|| errors::no_password(&server));
    let (method, data) = request(wire).await?;
    let offers = |name: &str| data.split(|byte| *byte == 0).any(|own| own == name.as_bytes());
    let certificate =
        certificate.filter(|_| config.get_channel_binding() != ChannelBinding::Disable);
    let binds = method == SASL && offers(sasl::SCRAM_SHA_256_PLUS) && certificate.is_some();
    if !binds && config.get_channel_binding() == ChannelBinding::Require {
        return Err(cannot(&"server did not use channel binding"));
    }
    match method {
        ACCEPTED => return Ok(()),
        PASSWORD => {
            frontend::password_message(password()?, &mut wire.output).map_err(unsendable)?
        }
        MD5 => {
            let hash =
                md5_hash(user.as_bytes(), password()?, Reader::new(&data).u32()?.to_be_bytes());
            frontend::password_message(hash.as_bytes(), &mut wire.output).map_err(unsendable)?;
        }
        SASL if binds || offers(sasl::SCRAM_SHA_256) => {
            let (mechanism, binding) = match certificate {
                Some(hash) if binds => {
                    (sasl::SCRAM_SHA_256_PLUS, sasl::ChannelBinding::tls_server_end_point(hash))
                }
                Some(_) => (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unrequested()),
                None => (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unsupported()),
            };
            let mut scram = ScramSha256::new(password()?, binding);
            frontend::sasl_initial_response(mechanism, scram.message(), &mut wire.output)
                .map_err(unsendable)?;
            scram.update(&expect(wire, SASL_CONTINUE).await?).map_err(|why| cannot(&why))?;
            frontend::sasl_response(scram.message(), &mut wire.output).map_err(unsendable)?;
            scram.finish(&expect(wire, SASL_FINAL).await?).map_err(|why| cannot(&why))?;
        }
        _ => return Err(cannot(&"unsupported authentication method")),
    }
    expect(wire, ACCEPTED).await.map(drop)
}

async fn expect(wire: &mut Wire, wanted: u32) -> Result<Vec<u8>> {
    let (method, data) = request(wire).await?;
    if method == wanted { Ok(data) } else { Err(malformed()) }
}

async fn request(wire: &mut Wire) -> Result<(u32, Vec<u8>)> {
    let frame = exchange(wire).await?;
    let mut body = Reader::new(&frame.body);
    if frame.tag == b'R' { Ok((body.u32()?, body.rest().to_vec())) } else { Err(malformed()) }
}

/// Sends what is due, and gives the next message.
async fn exchange(wire: &mut Wire) -> Result<Frame> {
    wire.flush().await?;
    loop {
        match wire.any_buffered()? {
            Some(frame) if frame.tag == Frame::ERROR => {
                return Err(errors::refused_login(
                    &wire.server,
                    &frame.field(b'C'),
                    &frame.field(b'M'),
                ));
            }
            Some(frame) => return Ok(frame),
            None => wire.fill().await?,
        }
    }
}
