//! Calls to a JSON API on loopback, by a client that shares no code with faucet's.

use std::net::Ipv4Addr;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::within_deadline;

/// The status and JSON of the answer to a call such as `"GET /api"`, or `None` if nothing answers.
/// A null `body` is none.
pub async fn json_call(
    port: u16,
    call: &str,
    headers: &[(&str, &str)],
    body: &Value,
) -> Option<(u16, Value)> {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let mut request = format!("{call} HTTP/1.1\r\nContent-Length: {}\r\n", body.len());
    if !headers.iter().any(|(name, _)| *name == "Host") {
        request += &format!("Host: 127.0.0.1:{port}\r\n");
    }
    request.extend(headers.iter().flat_map(|(name, value)| [name, ": ", value, "\r\n"]));
    request.extend(["\r\n", &body]);
    let exchange = async {
        let mut socket =
            BufReader::new(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.ok()?);
        socket.write_all(request.as_bytes()).await.ok()?;
        let mut head = String::new();
        while socket.read_line(&mut head).await.ok()? > "\r\n".len() {}
        let head = head.to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length:"));
        let mut body = vec![0; length.map_or(Some(0), |length| length.trim().parse().ok())?];
        socket.read_exact(&mut body).await.ok()?;
        Some((
            head.split(' ').nth(1)?.parse().ok()?,
            serde_json::from_slice(&body).unwrap_or_default(),
        ))
    };
    within_deadline("the server replies", exchange).await
}
