//! A server that answers as a test tells it to, and keeps what it was sent.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{Connection, Message, encode};
use crate::free_port;

#[derive(Default)]
pub struct Reply {
    /// With 0 it hangs up instead.
    status: u16,
    headers: Vec<(&'static str, String)>,
    body: String,
    gate: Option<watch::Receiver<bool>>,
    closes: bool,
}

impl Reply {
    pub fn new(status: u16) -> Self {
        Self { status, ..Self::default() }
    }

    pub fn hang_up() -> Self {
        Self::default()
    }

    /// It keeps the connection open, and says nothing.
    pub fn never() -> Self {
        Self::hang_up().once(&watch::Sender::new(false))
    }

    #[must_use]
    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    #[must_use]
    pub fn body(self, body: impl ToString) -> Self {
        Self { body: body.to_string(), ..self }
    }

    /// It waits until `gate` is true.
    #[must_use]
    pub fn once(self, gate: &watch::Sender<bool>) -> Self {
        Self { gate: Some(gate.subscribe()), ..self }
    }

    /// It then closes the connection with no warning.
    #[must_use]
    pub fn and_close(self) -> Self {
        Self { closes: true, ..self }
    }
}

type Script = Box<dyn FnMut(&Message) -> Reply + Send>;

struct State {
    script: Script,
    /// Each request as it came, with the status of its reply.
    requests: Vec<(Message, u16)>,
}

/// It stops when it is dropped.
pub struct Endpoint {
    pub port: u16,
    state: Arc<Mutex<State>>,
    _task: JoinSet<()>,
}

impl Endpoint {
    pub async fn start(script: impl FnMut(&Message) -> Reply + Send + 'static) -> Self {
        Self::start_on(free_port(), script).await
    }

    pub async fn start_on(
        port: u16,
        script: impl FnMut(&Message) -> Reply + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.expect("a free port");
        let state = Arc::new(Mutex::new(State { script: Box::new(script), requests: Vec::new() }));
        let (own, mut task) = (Arc::clone(&state), JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                connections.spawn(converse(Connection::new(socket), Arc::clone(&own)));
            }
        });
        Self { port, state, _task: task }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// Changes how it answers from now on.
    pub fn answer(&self, script: impl FnMut(&Message) -> Reply + Send + 'static) {
        self.state.lock().expect("no script panics").script = Box::new(script);
    }

    pub fn requests(&self) -> Vec<Message> {
        self.with_status(|_| true)
    }

    /// The requests that it answers with 2xx.
    pub fn accepted(&self) -> Vec<Message> {
        self.with_status(|status| status / 100 == 2)
    }

    pub fn accepted_ids(&self) -> Vec<u64> {
        self.accepted().iter().map(Message::id).collect()
    }

    fn with_status(&self, is_wanted: fn(u16) -> bool) -> Vec<Message> {
        let state = self.state.lock().expect("no script panics");
        let wanted = state.requests.iter().filter(|(_, status)| is_wanted(*status));
        wanted.map(|(request, _)| request.clone()).collect()
    }
}

async fn converse(mut connection: Connection, state: Arc<Mutex<State>>) -> Option<()> {
    loop {
        let request = connection.read().await?;
        let reply = {
            let mut state = state.lock().ok()?;
            let reply = (state.script)(&request);
            state.requests.push((request, reply.status));
            reply
        };
        if let Some(mut gate) = reply.gate
            && gate.wait_for(|is_open| *is_open).await.is_err()
        {
            return connection.read().await.map(drop);
        }
        let line = format!("HTTP/1.1 {} Scripted", (reply.status != 0).then_some(reply.status)?);
        connection.write(encode(&line, &reply.headers, reply.body.as_bytes())).await?;
        (!reply.closes).then_some(())?;
    }
}
