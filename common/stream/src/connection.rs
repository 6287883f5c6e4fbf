//! One connection to one node: a task that reads and writes, and handles on it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use faucet_common_http::{BrokerLogin, Renewal};
use faucet_common_net::{Server, Tls, broken};
use faucet_core::{Error, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::handshake::{Handshake, LARGEST_FRAME, Peer};
use crate::protocol::{Chunk, Code, Frame, Malformed, Request, take_frame};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// Credit counts chunks of any size, so it cannot bound memory. Past this, reading pauses.
const HELD_CHUNK_BYTES: usize = 8 << 20;

/// What the broker says unasked.
#[derive(Debug)]
pub enum Event {
    Confirmed {
        publisher: u8,
        ids: Vec<u64>,
    },
    /// The broker no longer knows the publisher.
    Rejected {
        publisher: u8,
    },
    /// Dropping `room` lets the connection read on.
    Chunk {
        subscription: u8,
        chunk: Chunk,
        room: OwnedSemaphorePermit,
    },
    /// The stream was deleted or its leader went. Its publishers and subscriptions are gone.
    StreamUnavailable {
        stream: String,
    },
    ConsumerUpdate {
        correlation: u32,
        active: bool,
    },
}

/// A connection's events, in order.
pub struct Events {
    receiver: mpsc::UnboundedReceiver<Event>,
    shared: Arc<Shared>,
}

impl Events {
    /// The next event or, after the last, what ended the connection.
    pub async fn next(&mut self) -> Result<Event> {
        self.receiver.recv().await.ok_or_else(|| self.shared.cause())
    }

    pub fn ready(&mut self) -> Option<Event> {
        self.receiver.try_recv().ok()
    }

    /// Discards all events from now on, so that requests are not held up behind them.
    pub fn ignore(&mut self) {
        self.receiver.close();
        while self.ready().is_some() {}
    }
}

/// The connection ends when its last handle is dropped.
#[derive(Clone)]
pub struct Connection {
    shared: Arc<Shared>,
    outbox: mpsc::UnboundedSender<Bytes>,
    _task: Arc<AbortOnDropHandle<()>>,
}

type Waiting = HashMap<u32, oneshot::Sender<Bytes>>;

struct Shared {
    peer: Peer,
    correlation: AtomicU32,
    /// The requests that await a response, or what ended the connection.
    waiting: Mutex<Result<Waiting>>,
}

impl Connection {
    pub(crate) async fn open(
        server: &Server,
        tls: &Tls,
        login: &BrokerLogin,
        refusal_may_pass: bool,
        name: &str,
    ) -> Result<(Self, Events)> {
        let (login, renewal) = login.current(server).await?;
        let greet = async {
            let transport = server.connect(tls).await?;
            let mut handshake = Handshake { server, transport, buffer: BytesMut::new() };
            Ok((handshake.run(&login, refusal_may_pass, name).await?, handshake))
        };
        let silent = |_| Err(silent(server, CONNECT_TIMEOUT));
        let (peer, Handshake { transport, buffer, .. }) =
            timeout(CONNECT_TIMEOUT, greet).await.unwrap_or_else(silent)?;

        let waiting = Mutex::new(Ok(Waiting::new()));
        let shared = Arc::new(Shared { peer, correlation: AtomicU32::new(1), waiting });
        let (outbox, frames) = mpsc::unbounded_channel();
        let (events, receiver) = mpsc::unbounded_channel();
        let (own, logins) = (Arc::clone(&shared), outbox.clone());
        let task = tokio::spawn(async move {
            let (input, output) = tokio::io::split(transport);
            let Err(cause) = tokio::select! {
                ended = own.read(input, buffer, &events) => ended,
                ended = own.write(output, frames) => ended,
                ended = stay_logged_in(renewal, logins) => ended,
            };
            *own.waiting() = Err(cause);
        });
        let events = Events { receiver, shared: Arc::clone(&shared) };
        Ok((Self { shared, outbox, _task: Arc::new(AbortOnDropHandle::new(task)) }, events))
    }

    pub fn peer(&self) -> &Peer {
        &self.shared.peer
    }

    /// Queues a whole frame. If the connection has ended, its [`Events`] say so.
    pub fn send_frame(&self, frame: Bytes) {
        let _ = self.outbox.send(frame);
    }

    /// Queues a command that has no response.
    pub fn send(&self, command: &Request<'_>) {
        self.send_frame(command.encode(0));
    }

    /// Sends a request, and returns its response from after the correlation id.
    pub(crate) async fn call(&self, request: &Request<'_>) -> Result<Bytes> {
        let correlation = self.shared.correlation.fetch_add(1, Relaxed);
        let (sender, response) = oneshot::channel();
        self.shared.waiting().as_mut().map_err(|cause| cause.clone())?.insert(correlation, sender);
        self.send_frame(request.encode(correlation));
        match timeout(REQUEST_TIMEOUT, response).await {
            Ok(response) => response.map_err(|_| self.shared.cause()),
            Err(_) => Err(silent(&self.peer().server, REQUEST_TIMEOUT)),
        }
    }

    /// Says goodbye, without waiting long for a broker that is not reading.
    pub async fn close(&self) {
        let _ = timeout(CLOSE_TIMEOUT, self.call(&Request::Close)).await;
    }

    pub(crate) fn malformed(&self, cause: Malformed) -> Error {
        self.shared.malformed(cause)
    }
}

/// Logs in again with each new token. A broker that refuses one closes the connection, so no
/// response is awaited.
async fn stay_logged_in(
    renewal: Option<Renewal>,
    outbox: mpsc::UnboundedSender<Bytes>,
) -> Result<Infallible> {
    let Some(mut renewal) = renewal else { return std::future::pending().await };
    loop {
        renewal.renew().await?;
        let login = renewal.login();
        let (mechanism, secret) = (login.mechanism(), login.response());
        let response = secret.expose().as_bytes();
        let _ = outbox.send(Request::SaslAuthenticate { mechanism, response }.encode(0));
    }
}

fn silent(server: &Server, time: Duration) -> Error {
    Error::connection(format!(
        "{server} has not answered for {} s; look for a network fault or a broker alarm",
        time.as_secs()
    ))
}

impl Shared {
    fn waiting(&self) -> MutexGuard<'_, Result<Waiting>> {
        self.waiting.lock().expect("no holder panics")
    }

    fn cause(&self) -> Error {
        let closed = || Error::connection(format!("closed the connection to {}", self.peer.server));
        self.waiting().as_ref().err().cloned().unwrap_or_else(closed)
    }

    /// The damage may have been done on the way, so a new connection is worth trying.
    fn malformed(&self, Malformed(cause): Malformed) -> Error {
        Error::connection(format!("{} sent a malformed frame: {cause}", self.peer.server))
    }

    async fn read(
        &self,
        mut input: impl AsyncRead + Unpin,
        mut buffer: BytesMut,
        events: &mpsc::UnboundedSender<Event>,
    ) -> Result<Infallible> {
        let server = &self.peer.server;
        let room = Arc::new(Semaphore::new(HELD_CHUNK_BYTES));
        let patience = self.peer.heartbeat * 5 / 2;
        loop {
            let malformed = |cause| self.malformed(cause);
            while let Some(frame) =
                take_frame(&mut buffer, LARGEST_FRAME as usize).map_err(malformed)?
            {
                let frame = Frame::parse(frame).map_err(malformed)?;
                if let Some(event) = self.handle(frame, &room).await? {
                    // Whoever has stopped listening wants only responses.
                    let _ = events.send(event);
                }
            }
            match timeout(patience, input.read_buf(&mut buffer)).await {
                Ok(Ok(1..)) => {}
                Ok(Ok(0)) => return Err(broken(server, &std::io::ErrorKind::UnexpectedEof.into())),
                Ok(Err(error)) => return Err(broken(server, &error)),
                Err(_) => return Err(silent(server, patience)),
            }
        }
    }

    async fn handle(&self, frame: Frame, room: &Arc<Semaphore>) -> Result<Option<Event>> {
        Ok(Some(match frame {
            Frame::Confirm { publisher, ids } => Event::Confirmed { publisher, ids },
            Frame::PublishError { publisher } => Event::Rejected { publisher },
            Frame::Deliver { subscription, chunk } => {
                let size = chunk.data.len().min(HELD_CHUNK_BYTES) as u32;
                let room = Arc::clone(room).acquire_many_owned(size).await;
                Event::Chunk { subscription, chunk, room: room.expect("it is never closed") }
            }
            Frame::StreamUnavailable { stream } => Event::StreamUnavailable { stream },
            Frame::ConsumerUpdate { correlation, active } => {
                Event::ConsumerUpdate { correlation, active }
            }
            Frame::Response { correlation, body } => {
                let caller = self.waiting().as_mut().ok().and_then(|all| all.remove(&correlation));
                caller.map(|caller| caller.send(body));
                return Ok(None);
            }
            Frame::Close { code: Code(code), reason } => {
                return Err(Error::connection(format!(
                    "{} closed the connection: {reason} (code {code})",
                    self.peer.server
                )));
            }
            Frame::Tune { .. } | Frame::Nothing => return Ok(None),
        }))
    }

    async fn write(
        &self,
        mut output: impl AsyncWrite + Unpin,
        mut frames: mpsc::UnboundedReceiver<Bytes>,
    ) -> Result<Infallible> {
        let failed = |error| broken(&self.peer.server, &error);
        loop {
            let frame = match timeout(self.peer.heartbeat / 2, frames.recv()).await {
                Ok(frame) => frame.ok_or_else(|| self.cause())?,
                Err(_) => Request::Heartbeat.encode(0),
            };
            output.write_all(&frame).await.map_err(failed)?;
            if frames.is_empty() {
                output.flush().await.map_err(failed)?;
            }
        }
    }
}
