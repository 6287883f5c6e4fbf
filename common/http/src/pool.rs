//! The connections to one server, and a request's exchange on one of them.

use std::error::Error as _;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use faucet_common_net::{Server, Tls, broken};
use faucet_core::{Error, Result};
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio_util::task::AbortOnDropHandle;

/// A firewall may forget a connection that is idle for longer, and tell neither side.
const LONGEST_IDLE: Duration = Duration::from_secs(30);
/// The system's authorities are slow to read, but a renewed certificate must be picked up.
const TLS_LIFETIME: Duration = Duration::from_secs(30);
const BUFFER_BYTES: usize = 128 << 10;

pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    _task: AbortOnDropHandle<hyper::Result<()>>,
}

pub struct Pool {
    pub server: Server,
    tls: Tls,
    tls_config: Mutex<Option<(Arc<ClientConfig>, Instant)>>,
    /// The most recently used is last.
    idle: Mutex<Vec<(Connection, Instant)>>,
}

impl Pool {
    pub fn new(server: Server, tls: Tls) -> Self {
        Self { server, tls, tls_config: Mutex::default(), idle: Mutex::default() }
    }

    pub async fn connect(&self) -> Result<Connection> {
        let config = self.server.tls.then(|| self.tls_config()).transpose()?;
        let transport = TokioIo::new(self.server.connect_with(config, &self.server.host).await?);
        let handshake = Builder::new().max_buf_size(BUFFER_BYTES).handshake(transport);
        let (sender, connection) = handshake.await.map_err(|error| self.failed(&error))?;
        Ok(Connection { sender, _task: AbortOnDropHandle::new(tokio::spawn(connection)) })
    }

    fn tls_config(&self) -> Result<Arc<ClientConfig>> {
        let mut kept = self.tls_config.lock().expect("no holder panics");
        if let Some((config, _)) = kept.as_ref().filter(|(_, read)| read.elapsed() < TLS_LIFETIME) {
            return Ok(Arc::clone(config));
        }
        let config = Arc::new(self.tls.client_config()?);
        *kept = Some((Arc::clone(&config), Instant::now()));
        Ok(config)
    }

    pub fn put_back(&self, connection: Connection) {
        self.idle.lock().expect("no holder panics").push((connection, Instant::now()));
    }

    fn take(&self) -> Option<Connection> {
        let mut idle = self.idle.lock().expect("no holder panics");
        let (connection, since) = idle.pop()?;
        if since.elapsed() < LONGEST_IDLE {
            return Some(connection);
        }
        idle.clear();
        None
    }

    async fn exchange(&self, request: Request<Bytes>) -> Result<(Response<Incoming>, Connection)> {
        let request = request.map(Full::new);
        // A server may close a kept connection just as it is used. That is no outage.
        if let Some(mut kept) = self.take()
            && kept.sender.ready().await.is_ok()
            && let Ok(response) = kept.sender.send_request(request.clone()).await
        {
            return Ok((response, kept));
        }
        // Boxed, so that the usual request does not carry the state of a TLS handshake.
        let mut fresh = Box::pin(self.connect()).await?;
        let response = fresh.sender.send_request(request).await;
        Ok((response.map_err(|error| self.failed(&error))?, fresh))
    }

    pub fn failed(&self, error: &hyper::Error) -> Error {
        let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
        match causes.find_map(|cause| cause.downcast_ref::<std::io::Error>()) {
            Some(cause) => broken(&self.server, cause),
            None => Error::connection(format!(
                "{} gave no whole HTTP answer; if it has never worked, check the port, and whether it needs https",
                self.server
            )),
        }
    }
}

/// Gives an answer's head, and the connection on which its body follows.
pub struct Exchange(pub Arc<Pool>);

impl tower::Service<Request<Bytes>> for Exchange {
    type Response = (Response<Incoming>, Connection);
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Bytes>) -> Self::Future {
        let pool = Arc::clone(&self.0);
        Box::pin(async move { pool.exchange(request).await })
    }
}
