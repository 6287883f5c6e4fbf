//! A front for the broker on loopback, which adds what the mock lacks: TLS, SASL, a limit on the
//! size of a batch, and faults. It names itself in place of the broker, so that clients stay on it.

use std::collections::HashSet;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::Kafka;
use super::sasl::Login;
use crate::{Certificates, Proxy};

const PRODUCE: i16 = 0;
const METADATA: i16 = 3;
const FIND_COORDINATOR: i16 = 10;
const SASL_HANDSHAKE: i16 = 17;
const API_VERSIONS: i16 = 18;
const SASL_AUTHENTICATE: i16 = 36;

const UNKNOWN_TOPIC: i16 = 3;
const MESSAGE_TOO_LARGE: i16 = 10;
const UNSUPPORTED_VERSION: i16 = 35;
const OUT_OF_ORDER_SEQUENCE_NUMBER: i16 = 45;
const SASL_AUTHENTICATION_FAILED: i16 = 58;

#[derive(Clone, Default)]
pub struct Rules {
    pub tls: Option<Certificates>,
    /// The password that every user must log in with, by PLAIN or SCRAM.
    pub password: Option<&'static str>,
    /// A topic's `max.message.bytes`.
    pub max_batch_bytes: Option<usize>,
}

pub struct Gate {
    pub address: String,
    /// Clients connect through it, so it can cut, refuse and stall them.
    pub proxy: Proxy,
    produce_error: watch::Sender<i16>,
    _task: JoinSet<()>,
}

/// One client's connection. It takes a request at a time, as a broker does.
#[derive(Clone)]
struct Session {
    rules: Rules,
    broker: String,
    port: u16,
    produce_error: watch::Receiver<i16>,
    login: Option<Login>,
    /// The producers and partitions that have a gap in their sequence numbers.
    gaps: HashSet<Vec<u8>>,
}

impl Gate {
    /// A topic that does not exist, although the broker creates any that is asked for.
    pub const ABSENT: &str = "absent";

    pub async fn start(kafka: &Kafka, rules: Rules) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a free port");
        let proxy = Proxy::start(listener.local_addr().expect("it is bound").port()).await;
        let (produce_error, errors) = watch::channel(0);
        let tls = rules.tls.as_ref().map(acceptor);
        let (broker, port) = (kafka.address.clone(), proxy.port);
        let session = Session {
            rules,
            broker,
            port,
            produce_error: errors,
            login: None,
            gaps: HashSet::new(),
        };
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut sessions = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let (session, tls) = (session.clone(), tls.clone());
                sessions.spawn(async move {
                    socket.set_nodelay(true)?;
                    match tls {
                        Some(tls) => session.serve(tls.accept(socket).await?).await,
                        None => session.serve(socket).await,
                    }
                });
            }
        });
        Self { address: format!("127.0.0.1:{port}"), proxy, produce_error, _task: task }
    }

    /// Answers every write with this error code of Kafka's, or with 0 lets them through again.
    pub fn refuse_writes(&self, code: i16) {
        self.produce_error.send_replace(code);
    }
}

impl std::borrow::Borrow<Proxy> for Gate {
    fn borrow(&self) -> &Proxy {
        &self.proxy
    }
}

fn acceptor(certificates: &Certificates) -> TlsAcceptor {
    let chain =
        vec![CertificateDer::from_pem_file(&certificates.server_cert).expect("a certificate")];
    let key = PrivateKeyDer::from_pem_file(&certificates.server_key).expect("a key");
    #[expect(deprecated, reason = "this build has just one provider")]
    let config = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key);
    Arc::new(config.expect("the key is the certificate's")).into()
}

impl Session {
    async fn serve(mut self, mut client: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let mut broker = TcpStream::connect(&self.broker).await?;
        broker.set_nodelay(true)?;
        loop {
            let request = read_frame(&mut client).await?;
            let mut body = &request[..];
            let (api, version, correlation) =
                (short(&mut body), short(&mut body), take(&mut body, 4));
            text(&mut body);
            let admitted = self.rules.password.is_none() || matches!(self.login, Some(Login::Done));
            let own = match api {
                // The client then asks in version 0, whose answer is easy to edit.
                API_VERSIONS if version > 0 => {
                    Some([&UNSUPPORTED_VERSION.to_be_bytes()[..], &[0; 4]].concat())
                }
                API_VERSIONS => None,
                SASL_HANDSHAKE | SASL_AUTHENTICATE => Some(self.log_in(api, body)),
                _ if !admitted => return Ok(()),
                PRODUCE => self.refusal(body),
                _ => None,
            };
            let reply = match own {
                Some(own) => [correlation, &own].concat(),
                None => {
                    write_frame(&mut broker, &request).await?;
                    self.edited(api, read_frame(&mut broker).await?)
                }
            };
            write_frame(&mut client, &reply).await?;
        }
    }

    fn log_in(&mut self, api: i16, mut body: &[u8]) -> Vec<u8> {
        if api == SASL_HANDSHAKE {
            self.login = Some(Login::new(text(&mut body)));
            return vec![0; 6];
        }
        let password = self.rules.password.unwrap_or_default();
        let answer = self.login.as_mut().and_then(|login| login.step(&body[4..], password));
        let code = if answer.is_some() { 0 } else { SASL_AUTHENTICATION_FAILED };
        let answer = answer.unwrap_or_default();
        [
            &code.to_be_bytes()[..],
            &[0xff; 2],
            &(answer.len() as u32).to_be_bytes(),
            answer.as_bytes(),
        ]
        .concat()
    }

    /// The answer to a write, in version 7, if it is refused. librdkafka sends one batch in each.
    fn refusal(&mut self, mut body: &[u8]) -> Option<Vec<u8>> {
        text(&mut body);
        take(&mut body, 6);
        let topics = body;
        take(&mut body, 4);
        text(&mut body);
        take(&mut body, 8);
        let (place, batch) = (&topics[..topics.len() - body.len()], &body[4..]);
        let producer_and_epoch = &batch[43..53];
        let sequence = [place, producer_and_epoch].concat();
        let code = match *self.produce_error.borrow() {
            0 if self.rules.max_batch_bytes.is_some_and(|most| batch.len() > most) => {
                self.gaps.insert(sequence);
                MESSAGE_TOO_LARGE
            }
            0 if self.gaps.contains(&sequence) => OUT_OF_ORDER_SEQUENCE_NUMBER,
            0 => return None,
            code => code,
        };
        Some([place, &code.to_be_bytes(), &[0xff; 24], &[0; 4]].concat())
    }

    fn edited(&self, api: i16, mut reply: Vec<u8>) -> Vec<u8> {
        if api == API_VERSIONS {
            let own = [[PRODUCE, 0, 7], [SASL_HANDSHAKE, 0, 1], [SASL_AUTHENTICATE, 0, 0]];
            let own = own.map(|entry| entry.map(i16::to_be_bytes).concat());
            let kept =
                reply[10..].chunks(6).filter(|entry| own.iter().all(|own| own[..2] != entry[..2]));
            let entries: Vec<&[u8]> = kept.chain(own.iter().map(Vec::as_slice)).collect();
            return [&reply[..6], &(entries.len() as u32).to_be_bytes(), &entries.concat()]
                .concat();
        }
        let absent = Gate::ABSENT.as_bytes();
        if api == METADATA
            && let Some(at) = reply.windows(absent.len()).position(|window| window == absent)
        {
            // Before a topic's name come its error and its length, which newer versions put in one byte.
            let error = at - if usize::from(reply[at - 1]) == absent.len() { 4 } else { 3 };
            reply[error..][..2].copy_from_slice(&UNKNOWN_TOPIC.to_be_bytes());
        }
        let (host, port) = self.broker.rsplit_once(':').expect("host:port");
        let named = [host.as_bytes(), &port.parse::<u32>().expect("a port").to_be_bytes()].concat();
        if [METADATA, FIND_COORDINATOR].contains(&api)
            && let Some(at) = reply.windows(named.len()).position(|window| window == named)
        {
            reply[at + host.len()..][..4].copy_from_slice(&u32::from(self.port).to_be_bytes());
        }
        reply
    }
}

fn take<'a>(bytes: &mut &'a [u8], count: usize) -> &'a [u8] {
    bytes.split_off(..count).expect("a whole request")
}

fn short(bytes: &mut &[u8]) -> i16 {
    i16::from_be_bytes(take(bytes, 2).try_into().expect("two bytes"))
}

fn text<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let length = short(bytes).try_into().unwrap_or(0);
    take(bytes, length)
}

async fn read_frame(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = socket.read_u32().await?;
    // A TLS greeting on a plaintext port reads as a huge length.
    if length > 64 << 20 {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut frame = vec![0; length as usize];
    socket.read_exact(&mut frame).await.map(|_| frame)
}

async fn write_frame(socket: &mut (impl AsyncWrite + Unpin), frame: &[u8]) -> io::Result<()> {
    socket.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await?;
    socket.flush().await
}
