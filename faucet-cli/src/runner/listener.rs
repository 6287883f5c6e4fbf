//! Serves HTTP within bounds, so that no client can use up the pipeline's file descriptors.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

const MOST_CONNECTIONS: usize = 64;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// For a whole request and its answer, which may wait for a connector to stop.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

struct Client {
    task: JoinHandle<()>,
    has_asked: Arc<AtomicBool>,
}

/// A connection carries one request. When there are too many, the oldest silent one makes way:
/// refusing the newest would let idle clients fail the health checks.
pub async fn serve_http(mut listener: TcpListener, routes: Router) -> Infallible {
    let mut clients = VecDeque::<Client>::new();
    loop {
        let (socket, _) = Listener::accept(&mut listener).await;
        clients.retain(|client| !client.task.is_finished());
        if clients.len() >= MOST_CONNECTIONS {
            let silent = clients.iter().position(|client| !client.has_asked.load(Relaxed));
            let Client { task, .. } = clients.remove(silent.unwrap_or(0)).expect("there are some");
            task.abort();
            let _closed = task.await;
        }
        clients.push_back(Client::serve(socket, routes.clone()));
    }
}

impl Client {
    fn serve(socket: TcpStream, routes: Router) -> Self {
        let has_asked = Arc::<AtomicBool>::default();
        let (asked, routes) = (Arc::clone(&has_asked), TowerToHyperService::new(routes));
        let service = service_fn(move |request| {
            asked.store(true, Relaxed);
            routes.call(request)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .keep_alive(false)
            .serve_connection(TokioIo::new(socket), service);
        let task = tokio::spawn(async move {
            let _client_s_affair = tokio::time::timeout(REQUEST_TIMEOUT, connection).await;
        });
        Self { task, has_asked }
    }
}
