//! HTTP servers and a client that share no code with faucet's.

mod endpoint;
mod nginx;

use std::net::Ipv4Addr;

pub use endpoint::{Endpoint, Reply};
pub use nginx::{Nginx, nginx, wrk};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::{id_of, within_deadline};

/// A request or a response.
#[derive(Debug, Clone)]
pub struct Message {
    /// Such as `POST /events HTTP/1.1`.
    pub line: String,
    /// The names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Message {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// A request's path and query.
    pub fn target(&self) -> &str {
        self.line.split(' ').nth(1).unwrap_or_default()
    }

    pub fn status(&self) -> u16 {
        self.target().parse().expect("it is a response")
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The `id` in its body.
    pub fn id(&self) -> u64 {
        id_of(&self.body)
    }
}

/// One connection on loopback.
pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub async fn open(port: u16) -> Option<Self> {
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.ok().map(Self::new)
    }

    fn new(socket: TcpStream) -> Self {
        let _ = socket.set_nodelay(true);
        Self(BufReader::new(socket))
    }

    /// `None`, here and below, if the connection has ended.
    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) -> Option<()> {
        self.0.write_all(bytes.as_ref()).await.ok()
    }

    /// The next message, whose body must have a stated length.
    pub async fn read(&mut self) -> Option<Message> {
        let (line, mut headers) = (self.line().await?, Vec::new());
        while let Some((name, value)) = self.line().await?.split_once(':') {
            headers.push((name.to_lowercase(), value.trim().to_owned()));
        }
        let mut message = Message { line, headers, body: Vec::new() };
        message.body = vec![0; message.header("content-length").unwrap_or("0").parse().ok()?];
        self.0.read_exact(&mut message.body).await.ok()?;
        Some(message)
    }

    async fn line(&mut self) -> Option<String> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line).await.ok()?;
        Some(String::from_utf8_lossy(line.strip_suffix(b"\r\n")?).into_owned())
    }

    /// Posts to `/`, and reads the response.
    pub async fn post(
        &mut self,
        headers: &[(&str, &str)],
        body: impl AsRef<[u8]>,
    ) -> Option<Message> {
        let request = encode("POST / HTTP/1.1\r\nHost: localhost", headers, body.as_ref());
        self.write(request).await?;
        within_deadline("the server replies", self.read()).await
    }
}

/// Posts to `/` on a new connection.
pub async fn post(port: u16, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Message {
    let mut connection = Connection::open(port).await.expect("the server listens");
    connection.post(headers, body).await.expect("the server replies")
}

/// The status and JSON of the answer to a call such as `"GET /api"`, or `None` if nothing answers.
/// A null `body` is none.
pub async fn json_call(
    port: u16,
    call: &str,
    headers: &[(&str, &str)],
    body: &Value,
) -> Option<(u16, Value)> {
    let (own, mut headers) = (format!("127.0.0.1:{port}"), headers.to_vec());
    if !headers.iter().any(|(name, _)| *name == "Host") {
        headers.push(("Host", &own));
    }
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let mut connection = Connection::open(port).await?;
    connection.write(encode(&format!("{call} HTTP/1.1"), &headers, body.as_bytes())).await?;
    let answer = within_deadline("the server replies", connection.read()).await?;
    Some((answer.status(), serde_json::from_slice(&answer.body).unwrap_or_default()))
}

fn encode(line: &str, headers: &[(impl AsRef<str>, impl AsRef<str>)], body: &[u8]) -> Vec<u8> {
    let mut head = format!("{line}\r\nContent-Length: {}\r\n", body.len());
    for (name, value) in headers {
        head += &format!("{}: {}\r\n", name.as_ref(), value.as_ref());
    }
    [head.as_bytes(), b"\r\n", body].concat()
}
