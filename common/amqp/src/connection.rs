//! One AMQP connection. It has no task of its own: bytes move, and heartbeats are kept, while its
//! owner waits on it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use faucet_common_net::{Server, Transport, broken};
use faucet_core::{Error, Result};
use tokio::io::AsyncWrite;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::io::{poll_read_buf, poll_write_buf};

use crate::renewal::Renewer;
use crate::wire::{
    Decoder, HEARTBEAT, Incoming, Malformed, Reason, Refusal, Reply, Request, put_body,
};

const READ_BUFFER: usize = 256 << 10;
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub enum Event {
    On(u16, Incoming),
    /// All that was sent has reached the socket.
    Flushed,
}

/// Why a request failed.
#[derive(Debug)]
pub enum Failure {
    /// The broker closed the channel. The connection still works.
    Refused(Refusal),
    Broken(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Broken(error)
    }
}

pub struct Connection {
    transport: Box<dyn Transport>,
    server: Server,
    decoder: Decoder,
    input: BytesMut,
    output: BytesMut,
    unflushed: bool,
    /// What came while [`Self::call`] waited for its answer.
    set_aside: VecDeque<(u16, Incoming)>,
    reading: bool,
    broken: bool,
    refused_for: Option<Reason>,
    caught_up: bool,
    heard_at: Instant,
    wrote_at: Instant,
    pub(crate) renewer: Option<Renewer>,
    pub(crate) heartbeat: Option<Duration>,
    pub(crate) channel_max: u16,
    pub(crate) frame_max: usize,
    pub(crate) version: (u32, u32),
}

impl Connection {
    pub(crate) fn new(transport: Box<dyn Transport>, server: Server) -> Self {
        let now = Instant::now();
        Self {
            transport,
            server,
            decoder: Decoder::default(),
            input: BytesMut::new(),
            output: BytesMut::new(),
            unflushed: false,
            set_aside: VecDeque::new(),
            reading: true,
            broken: false,
            refused_for: None,
            caught_up: true,
            heard_at: now,
            wrote_at: now,
            renewer: None,
            heartbeat: None,
            channel_max: 0,
            frame_max: usize::MAX,
            version: (0, 0),
        }
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    pub fn channel_max(&self) -> u16 {
        self.channel_max
    }

    pub fn frame_max(&self) -> usize {
        self.frame_max
    }

    /// RabbitMQ's major and minor version, or zeros if the broker did not say.
    pub fn version(&self) -> (u32, u32) {
        self.version
    }

    /// When a byte last came from the broker.
    pub fn heard_at(&self) -> Instant {
        self.heard_at
    }

    /// How many bytes are waiting for room in the socket.
    pub fn unsent(&self) -> usize {
        self.output.len()
    }

    /// Whether the last read took all that the socket had.
    pub fn is_caught_up(&self) -> bool {
        self.caught_up
    }

    /// While reading is off the broker is held back by TCP, and its silence proves nothing.
    pub fn set_reading(&mut self, reading: bool) {
        if !std::mem::replace(&mut self.reading, reading) {
            self.heard_at = Instant::now();
        }
    }

    pub fn send(&mut self, channel: u16, request: Request<'_>) -> Result<()> {
        request
            .encode(&mut self.output, channel, self.frame_max)
            .map_err(|oversize| Error::config(oversize.to_string()))
    }

    /// Sends a message: the frames that [`crate::wire::Publish`] wrote, then its body.
    pub fn publish(&mut self, channel: u16, head: &[u8], body: &[u8]) {
        self.send_frames(head);
        put_body(&mut self.output, channel, body, self.frame_max);
    }

    pub(crate) fn send_frames(&mut self, frames: &[u8]) {
        self.output.extend_from_slice(frames);
    }

    /// Waits for the next event. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Event> {
        loop {
            if let Some((channel, incoming)) = self.next_buffered()? {
                return Ok(Event::On(channel, incoming));
            }
            if self.exchange_bytes().await? {
                return Ok(Event::Flushed);
            }
        }
    }

    /// The next event among the bytes already read.
    pub fn next_buffered(&mut self) -> Result<Option<(u16, Incoming)>> {
        let next = match self.set_aside.pop_front() {
            None => self.decode()?,
            next => next,
        };
        next.map(|(channel, incoming)| {
            self.hand_over(channel, incoming).map(|incoming| (channel, incoming))
        })
        .transpose()
    }

    /// Sends a request and waits for its answer. Other events wait for [`Self::next`].
    pub async fn call(&mut self, channel: u16, request: Request<'_>) -> Result<Reply, Failure> {
        self.send(channel, request)?;
        self.set_reading(true);
        self.refused_for = None;
        let answer = async {
            loop {
                let Some((from, incoming)) = self.receive().await? else { continue };
                let ends_the_wait = match &incoming {
                    Incoming::Reply(Reply::ConnectionClosed(_)) => true,
                    Incoming::Reply(reply) => {
                        from == channel
                            && (request.is_answered_by(reply)
                                || matches!(reply, Reply::ChannelClosed(_)))
                    }
                    Incoming::Message { .. } => false,
                };
                if !ends_the_wait {
                    self.set_aside.push_back((from, incoming));
                    continue;
                }
                match self.hand_over(from, incoming)? {
                    Incoming::Reply(Reply::ChannelClosed(refusal)) => {
                        return Err(Failure::Refused(refusal));
                    }
                    Incoming::Reply(reply) => return Ok(reply),
                    Incoming::Message { .. } => {}
                }
            }
        };
        let answer = timeout(CALL_TIMEOUT, answer).await;
        let answer = answer.unwrap_or_else(|_| Err(self.silent(CALL_TIMEOUT).into()));
        self.broken |= matches!(answer, Err(Failure::Broken(_)));
        answer
    }

    /// Whether a failed call lost the connection, and not just its channel.
    pub fn is_broken(&self) -> bool {
        self.broken
    }

    /// Why the broker closed a channel or the connection, if it has since the last call began.
    pub fn refused_for(&self) -> Option<Reason> {
        self.refused_for
    }

    /// Says goodbye. A blocked broker never answers, so the wait is short.
    pub async fn close(mut self) {
        let _best_effort = timeout(CLOSE_TIMEOUT, self.call(0, Request::CloseConnection)).await;
    }

    /// The error for a broker that has said nothing for this long.
    pub fn silent(&self, time: Duration) -> Error {
        Error::connection(format!(
            "lost the connection to {}: no answer for {} s",
            self.server,
            time.as_secs()
        ))
    }

    /// The next frame if one is buffered; else it moves some bytes and gives `None`.
    pub(crate) async fn receive(&mut self) -> Result<Option<(u16, Incoming)>> {
        let next = self.decode()?;
        if next.is_none() {
            self.exchange_bytes().await?;
        }
        Ok(next)
    }

    fn decode(&mut self) -> Result<Option<(u16, Incoming)>> {
        loop {
            let next = self.decoder.decode(&mut self.input).map_err(|Malformed(cause)| {
                Error::fatal(format!(
                    "cannot read what {} sent: {cause}; check the port, and whether it needs TLS",
                    self.server
                ))
            });
            match (&mut self.renewer, &next) {
                (Some(renewer), Ok(Some((0, Incoming::Reply(Reply::SECRET_UPDATED))))) => {
                    renewer.accepted()
                }
                _ => return next,
            }
        }
    }

    /// Answers a close only now, as the owner learns of it: a frame sent on a channel after that
    /// answer would cost the whole connection.
    fn hand_over(&mut self, channel: u16, incoming: Incoming) -> Result<Incoming> {
        match &incoming {
            Incoming::Reply(Reply::ChannelClosed(refusal) | Reply::ConnectionClosed(refusal))
                if self.renewer.as_ref().is_some_and(Renewer::has_lapsed) =>
            {
                return Err(Error::connection(format!(
                    "the OAuth 2 token expired before {} took the next: {refusal}",
                    self.server
                )));
            }
            Incoming::Reply(Reply::ChannelClosed(refusal)) => {
                self.refused_for = Some(refusal.reason);
                self.send(channel, Request::CloseChannelOk)?
            }
            Incoming::Reply(Reply::ConnectionClosed(refusal)) => {
                self.refused_for = Some(refusal.reason);
                self.send(0, Request::CloseConnectionOk)?;
                let _best_effort =
                    self.poll_write(&mut Context::from_waker(std::task::Waker::noop()));
                let message = format!("{} closed the connection: {refusal}", self.server);
                let may_pass = match refusal.code {
                    Refusal::INTERNAL_ERROR => refusal.reason != Reason::Deprecated,
                    // A closed channel counts against the user's limit for a moment longer.
                    Refusal::NOT_ALLOWED => refusal.reason == Reason::Limit,
                    code => code == Refusal::FORCED,
                };
                return Err(if may_pass {
                    Error::connection(message)
                } else {
                    Error::fatal(message)
                });
            }
            _ => {}
        }
        Ok(incoming)
    }

    /// Waits until some bytes are read or all are written, and says whether it was the latter.
    async fn exchange_bytes(&mut self) -> Result<bool> {
        loop {
            // The broker may leave one and a half timeouts between beats, so two mean it is gone.
            let timers = self
                .heartbeat
                .map(|timeout| (self.wrote_at + timeout / 2, self.heard_at + timeout * 2));
            let due = timers.map(|(beat, dead)| if self.reading { beat.min(dead) } else { beat });
            let mut alarm = pin!(due.map(sleep_until));
            let moved = poll_fn(|context| match self.poll_io(context) {
                Poll::Pending => alarm
                    .as_mut()
                    .as_pin_mut()
                    .map_or(Poll::Pending, |alarm| alarm.poll(context).map(|()| None)),
                moved => moved.map(Some),
            });
            if let Some(moved) = moved.await {
                return moved;
            }
            let now = Instant::now();
            if timers.is_some_and(|(_, dead)| self.reading && now >= dead) {
                return Err(self.silent(now - self.heard_at));
            }
            if self.output.is_empty() {
                self.send_frames(HEARTBEAT);
            }
            self.wrote_at = now;
        }
    }

    fn poll_io(&mut self, context: &mut Context<'_>) -> Poll<Result<bool>> {
        while let Some(renewer) = &mut self.renewer
            && let Poll::Ready(token) = renewer.poll_next(context)
        {
            self.send(0, Request::UpdateSecret { secret: token?.expose() })?;
        }
        self.poll_socket(context).map_err(|error| broken(&self.server, &error))
    }

    fn poll_socket(&mut self, context: &mut Context<'_>) -> Poll<io::Result<bool>> {
        let written = self.poll_write(context);
        if let Poll::Ready(Ok(())) = written {
            return Poll::Ready(Ok(true));
        }
        // After a failed write, what the broker said before it hung up is still worth reading.
        match (self.poll_read(context), written) {
            (Poll::Pending, Poll::Ready(Err(error))) => Poll::Ready(Err(error)),
            (read, _) => read.map_ok(|()| false),
        }
    }

    /// Ready when the last of the output has gone; pending also when there is none.
    fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            if ready!(poll_write_buf(Pin::new(&mut self.transport), context, &mut self.output))?
                == 0
            {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            (self.unflushed, self.wrote_at) = (true, Instant::now());
        }
        if !self.unflushed {
            return Poll::Pending;
        }
        ready!(Pin::new(&mut self.transport).poll_flush(context))?;
        self.unflushed = false;
        Poll::Ready(Ok(()))
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.reading {
            return Poll::Pending;
        }
        if self.input.capacity() - self.input.len() < READ_BUFFER / 8 {
            self.input.reserve(READ_BUFFER);
        }
        if ready!(poll_read_buf(Pin::new(&mut self.transport), context, &mut self.input))? == 0 {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        }
        self.heard_at = Instant::now();
        self.caught_up = self.input.len() < self.input.capacity();
        Poll::Ready(Ok(()))
    }
}
