//! A stream's limit: a socket that publishes a file's lines, confirmed, and does nothing else.
//! It parses no JSON, sends no properties and only counts the confirms.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use faucet_common_stream::protocol::Request;

const FRAME_BYTES: usize = 128 << 10;
/// The fastest of 2,048, 4,096 and 32,768.
const WINDOW_ROWS: u64 = 4096;
const CONFIRM: [u8; 2] = [0, 3];

#[derive(clap::Args)]
pub struct PublishStream {
    port: u16,
    vhost: String,
    stream: String,
    file: PathBuf,
}

impl PublishStream {
    pub fn run(self) -> Result<()> {
        let mut socket = self.connect()?;
        let mut lines = BufReader::with_capacity(1 << 20, File::open(&self.file)?);
        let (mut frame, mut line, mut sent, mut confirmed) = (Vec::new(), Vec::new(), 0u64, 0);
        loop {
            let first = sent;
            frame.clear();
            frame.extend([0, 0, 0, 0, 0, 2, 0, 1, 0, 0, 0, 0, 0]);
            while frame.len() < FRAME_BYTES && lines.read_until(b'\n', &mut line)? > 0 {
                let body = line.trim_ascii_end();
                sent += 1;
                frame.extend(sent.to_be_bytes());
                frame.extend((body.len() as u32 + 8).to_be_bytes());
                frame.extend([0x00, 0x53, 0x75, 0xb0]);
                frame.extend((body.len() as u32).to_be_bytes());
                frame.extend_from_slice(body);
                line.clear();
            }
            let window = if sent == first { 0 } else { WINDOW_ROWS };
            if sent > first {
                let size = frame.len() as u32 - 4;
                frame[..4].copy_from_slice(&size.to_be_bytes());
                frame[9..13].copy_from_slice(&((sent - first) as u32).to_be_bytes());
                socket.get_mut().write_all(&frame)?;
            }
            while sent - confirmed > window {
                let reply = receive(&mut socket)?;
                ensure!(reply.starts_with(&CONFIRM), "the broker refused a message");
                confirmed += u64::from(u32::from_be_bytes(reply[5..9].try_into()?));
            }
            if sent == first {
                return Ok(());
            }
        }
    }

    fn connect(&self) -> Result<BufReader<TcpStream>> {
        let mut socket = BufReader::new(TcpStream::connect(("127.0.0.1", self.port))?);
        socket.get_ref().set_nodelay(true)?;
        let requests_and_replies = [
            (Request::PeerProperties(&[]), 1),
            (Request::SaslHandshake, 1),
            (Request::SaslAuthenticate { mechanism: "PLAIN", response: b"\0guest\0guest" }, 2),
            (Request::Tune { frame_max: 1 << 20, heartbeat: 0 }, 0),
            (Request::Open { vhost: &self.vhost }, 1),
            (Request::DeclarePublisher { publisher: 0, name: "", stream: &self.stream }, 1),
        ];
        for (request, replies) in requests_and_replies {
            socket.get_mut().write_all(&request.encode(0))?;
            (0..replies).try_for_each(|_| receive(&mut socket).map(drop))?;
        }
        Ok(socket)
    }
}

fn receive(socket: &mut impl Read) -> Result<Vec<u8>> {
    let mut size = [0; 4];
    socket.read_exact(&mut size)?;
    let mut frame = vec![0; u32::from_be_bytes(size) as usize];
    socket.read_exact(&mut frame)?;
    Ok(frame)
}
