//! Serves HTTP/1.1 within bounds on connections, buffers and time.

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use faucet_common_net::{ServerTls, Transport};
use faucet_core::{Error, Result, cause};
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{copy, sink};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::task::{AbortHandle, Id, JoinSet};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::Service;

/// For a TLS handshake, for a request's headers, and between two requests.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// What one connection buffers, and so the most that a request's headers may take.
const BUFFER_BYTES: usize = 32 << 10;
/// A connection that has had this long to send a whole request may have to make way.
const GRACE: Duration = Duration::from_millis(250);
const LINGER: Duration = Duration::from_secs(2);
const LAST_ANSWERS: Duration = Duration::from_secs(1);
const BACKLOG: u32 = 4096;

pub struct Server {
    listener: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
}

/// What a service tells the server of one connection.
#[derive(Clone)]
pub struct Activity {
    /// Since when the client has owed a whole request. `None` while it waits for an answer.
    idle_since: Arc<Mutex<Option<Instant>>>,
    is_crowded: Arc<AtomicBool>,
}

impl Activity {
    /// Keeps the connection from making way for another while `work` runs.
    pub async fn busy<T>(&self, work: impl Future<Output = T>) -> T {
        *self.idle_since.lock().expect("no holder panics") = None;
        let result = work.await;
        *self.idle_since.lock().expect("no holder panics") = Some(Instant::now());
        result
    }

    /// Whether other clients wait for a place, so that an answer should close its connection.
    pub fn is_crowded(&self) -> bool {
        self.is_crowded.load(Relaxed)
    }

    fn idle_since(&self) -> Option<Instant> {
        *self.idle_since.lock().expect("no holder panics")
    }
}

impl Server {
    pub async fn bind(address: &str, tls: Option<&ServerTls>) -> Result<Self> {
        let tls = tls.map(ServerTls::server_config).transpose()?;
        let listen = async {
            let found = lookup_host(address).await?.min_by_key(|found| found.is_ipv6());
            let found = found.ok_or(std::io::ErrorKind::AddrNotAvailable)?;
            let socket = if found.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(found)?;
            socket.listen(BACKLOG)?.into_std()
        };
        let listener = listen.await.map_err(|error: std::io::Error| {
            Error::fatal(format!("cannot listen on {address}: {}; change listen", cause(&error)))
        })?;
        Ok(Self { listener, tls: tls.map(|config| Arc::new(config).into()) })
    }

    /// Such as `http://127.0.0.1:8080`, with the port that it got.
    pub fn url(&self) -> String {
        let address = self.listener.local_addr().map(|address| address.to_string());
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", address.unwrap_or_default())
    }

    /// Gives each connection a service of its own, until `closing`. It then sends the answers that
    /// are ready. With `most` connections open, the one that has been idle longest makes way.
    pub async fn serve<S, B>(
        self,
        most: usize,
        closing: CancellationToken,
        service: impl Fn(Activity) -> S,
    ) -> std::io::Result<()>
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send>,
        S: Clone + Send + 'static,
        B: Body<Data: Send, Error: Into<tower::BoxError>> + Send + 'static,
    {
        let (listener, mut clients) = (TcpListener::from_std(self.listener)?, Clients::default());
        let accept = async {
            loop {
                let Ok((socket, _)) = listener.accept().await else {
                    // The process may be out of descriptors for a moment.
                    sleep(GRACE).await;
                    continue;
                };
                clients.make_room(most).await;
                let activity = Activity {
                    idle_since: Arc::new(Mutex::new(Some(Instant::now()))),
                    is_crowded: Arc::clone(&clients.is_crowded),
                };
                let (tls, service) = (self.tls.clone(), service(activity.clone()));
                let task =
                    clients.tasks.spawn(converse(socket, tls, service, closing.child_token()));
                clients.open.insert(task.id(), (task, activity));
            }
        };
        closing.run_until_cancelled(accept).await;
        drop(listener);
        let _too_slow =
            timeout(LAST_ANSWERS, async { while clients.tasks.join_next().await.is_some() {} })
                .await;
        Ok(())
    }
}

#[derive(Default)]
struct Clients {
    tasks: JoinSet<Option<()>>,
    open: HashMap<Id, (AbortHandle, Activity)>,
    is_crowded: Arc<AtomicBool>,
}

impl Clients {
    async fn make_room(&mut self, most: usize) {
        let mut ended = self.tasks.try_join_next_with_id();
        loop {
            while let Some(task) = ended {
                self.open.remove(&task.map_or_else(|error| error.id(), |(id, _)| id));
                ended = self.tasks.try_join_next_with_id();
            }
            self.is_crowded.store(self.open.len() >= most, Relaxed);
            if self.open.len() < most {
                return;
            }
            let idle = self.open.values().filter_map(|(task, it)| Some((it.idle_since()?, task)));
            let longest = idle.min_by_key(|(since, _)| *since);
            if let Some((_, task)) = longest.filter(|(since, _)| since.elapsed() >= GRACE) {
                task.abort();
            }
            ended = timeout(GRACE / 4, self.tasks.join_next_with_id()).await.ok().flatten();
        }
    }
}

async fn converse<S, B>(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    service: S,
    closing: CancellationToken,
) -> Option<()>
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send>,
    S: Clone + Send + 'static,
    B: Body<Data: Send, Error: Into<tower::BoxError>> + Send + 'static,
{
    socket.set_nodelay(true).ok()?;
    let transport: Box<dyn Transport> = match tls {
        Some(tls) => {
            Box::new(Box::pin(timeout(HEADER_TIMEOUT, tls.accept(socket))).await.ok()?.ok()?)
        }
        None => Box::new(socket),
    };
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(BUFFER_BYTES)
        .half_close(true)
        .serve_connection(TokioIo::new(transport), TowerToHyperService::new(service));
    if closing.run_until_cancelled(&mut connection).await.is_none() {
        let mut connection = pin!(connection);
        connection.as_mut().graceful_shutdown();
        return connection.await.ok();
    }
    // Closing on a client that is still sending would reset the connection, and lose the answer.
    let mut transport = connection.into_parts().io.into_inner();
    timeout(LINGER, copy(&mut transport, &mut sink())).await.ok()?.ok().map(drop)
}
