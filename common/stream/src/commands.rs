//! The requests that connectors make, with refusals put in words.

use std::time::Duration;

use faucet_core::{Error, Result};
use tokio::time::{Instant, sleep};

use crate::connection::REQUEST_TIMEOUT;
use crate::protocol::{Chunk, Code, Malformed, Node, OffsetSpec, Reader, Request};
use crate::{Connection, Create, Event, Events, Feature};

const POLL: Duration = Duration::from_millis(50);
/// How long a new or moving stream may be without a leader before that is a failure.
const ELECTION: Duration = Duration::from_secs(5);
/// The subscription through which single chunks are looked at.
const PROBE: u8 = u8::MAX;

/// A request that failed.
#[derive(Debug)]
pub enum RequestError {
    /// The stream does not exist, or is not this user's to use. Other streams may be fine.
    Stream(String),
    /// The broker takes no new publisher while it has an alarm.
    Alarm(Error),
    Other(Error),
}

impl From<Error> for RequestError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<RequestError> for Error {
    fn from(refusal: RequestError) -> Self {
        match refusal {
            RequestError::Stream(message) => Self::fatal(message),
            RequestError::Alarm(error) | RequestError::Other(error) => error,
        }
    }
}

/// The offsets that a stream holds.
#[derive(Debug, Clone, Copy, Default)]
pub struct Extent {
    pub first: u64,
    /// The offset after the last message, or `first` if there is none.
    pub end: u64,
    /// When the last message was written.
    pub written_ms: Option<i64>,
}

impl Connection {
    /// Reads a response that starts with its code.
    async fn ask<T>(
        &self,
        request: Request<'_>,
        read: impl FnOnce(&mut Reader<'_>) -> Result<T, Malformed>,
    ) -> Result<Result<T, Code>> {
        let body = self.call(&request).await?;
        let mut reader = Reader::new(&body);
        let answer = reader.code().and_then(|code| match code {
            Code::OK => read(&mut reader).map(Ok),
            refused => Ok(Err(refused)),
        });
        answer.map_err(|cause| self.malformed(cause))
    }

    async fn order(&self, request: Request<'_>) -> Result<Result<(), Code>> {
        self.ask(request, |_| Ok(())).await
    }

    fn refusal(&self, code: Code, permission: &str, stream: &str) -> RequestError {
        let server = &self.peer().server;
        let named = format!("stream {stream:?} on vhost {:?}", server.vhost);
        match code {
            Code::NO_STREAM => RequestError::Stream(format!(
                "{named} does not exist; create it, or set `create` to have faucet do so"
            )),
            Code::ACCESS_REFUSED => RequestError::Stream(format!(
                "the user lacks the {permission} permission for {named}"
            )),
            Code::UNAVAILABLE | Code::INTERNAL_ERROR => RequestError::Other(Error::connection(
                format!("{named} is not available; look for a node that is down"),
            )),
            Code(code) => RequestError::Stream(format!(
                "{server} refused a request about {named} (code {code}); its log says why"
            )),
        }
    }

    /// The node that leads a stream, which is created first if need be and `create` says how.
    pub async fn leader(
        &self,
        stream: &str,
        mut create: Option<&Create>,
    ) -> Result<Node, RequestError> {
        let deadline = Instant::now() + ELECTION;
        loop {
            match (self.placement(stream).await?, create) {
                (Ok(node), _) => return Ok(node),
                (Err(Code::NO_STREAM), Some(how)) => {
                    self.create(stream, Request::Create { stream, arguments: &how.arguments() })
                        .await?;
                    create = None;
                }
                (Err(Code::UNAVAILABLE), _) if Instant::now() < deadline => sleep(POLL).await,
                (Err(code), _) => return Err(self.refusal(code, "read or write", stream)),
            }
        }
    }

    /// Whether the broker says that there is no such stream. A refusal to say is not that.
    pub(crate) async fn lacks(&self, stream: &str) -> Result<bool> {
        Ok(matches!(self.placement(stream).await?, Err(Code::NO_STREAM)))
    }

    async fn placement(&self, stream: &str) -> Result<Result<Node, Code>> {
        let body = self.call(&Request::Metadata { stream }).await?;
        Reader::new(&body).placement().map_err(|cause| self.malformed(cause))
    }

    async fn create(&self, name: &str, request: Request<'_>) -> Result<(), RequestError> {
        match self.order(request).await? {
            Ok(()) | Err(Code::STREAM_EXISTS) => Ok(()),
            Err(Code::PRECONDITION_FAILED) => Err(RequestError::Stream(format!(
                "cannot create stream {name:?}: a queue has that name, it starts with \"amq.\", or the broker refuses a setting in `create`"
            ))),
            Err(code) => Err(self.refusal(code, "configure", name)),
        }
    }

    /// A super stream's partitions, in the order by which keys are routed.
    pub async fn partitions(&self, name: &str, create: Option<&Create>) -> Result<Vec<String>> {
        let list = || self.find_partitions(name);
        let mut found = list().await?;
        if let (None, Some(how)) = (&found, create) {
            self.peer().require(Feature::SuperStreamCreation)?;
            let (partitions, arguments) = (how.partitions.unwrap_or(3), &how.arguments());
            self.create(name, Request::CreateSuperStream { name, partitions, arguments }).await?;
            // Another process may be creating it, and binding one partition after another.
            let deadline = Instant::now() + ELECTION;
            found = list().await?;
            while found.as_ref().map_or(0, Vec::len) < partitions.into()
                && Instant::now() < deadline
            {
                sleep(POLL).await;
                found = list().await?;
            }
        }
        found.ok_or_else(|| {
            Error::fatal(format!(
                "super stream {name:?} does not exist on vhost {:?}; create it, or set `create` to have faucet do so",
                self.peer().server.vhost
            ))
        })
    }

    /// `None` if there is no such super stream.
    pub(crate) async fn find_partitions(&self, name: &str) -> Result<Option<Vec<String>>> {
        self.peer().require(Feature::SuperStreams)?;
        let request = Request::Partitions { super_stream: name };
        match self.ask(request, |reader| reader.array(Reader::string)).await? {
            // From RabbitMQ 4.2.9 on.
            Err(Code::ACCESS_REFUSED) => Err(Error::fatal(format!(
                "the user may not list the partitions of super stream {name:?} on vhost {:?}; grant the read or write permission for the exchange {name:?} and for each partition",
                self.peer().server.vhost
            ))),
            partitions => Ok(partitions.ok().filter(|partitions| !partitions.is_empty())),
        }
    }

    /// With a name, the broker drops each message whose id is not above all before it.
    pub async fn declare_publisher(
        &self,
        publisher: u8,
        name: &str,
        stream: &str,
    ) -> Result<(), RequestError> {
        let declared = self.order(Request::DeclarePublisher { publisher, name, stream }).await?;
        declared.map_err(|code| match code {
            Code::PRECONDITION_FAILED => RequestError::Alarm(Error::connection(format!(
                "{} takes no publisher now; look for a disk or memory alarm",
                self.peer().server
            ))),
            code => self.refusal(code, "write", stream),
        })
    }

    /// The highest id stored under a producer's name, or 0.
    pub async fn sequence(&self, name: &str, stream: &str) -> Result<u64, RequestError> {
        let answer =
            self.ask(Request::QuerySequence { name, stream }, |reader| reader.u64()).await?;
        answer.map_err(|code| self.refusal(code, "read", stream))
    }

    pub async fn stored_offset(&self, name: &str, stream: &str) -> Result<Option<u64>> {
        match self.ask(Request::QueryOffset { name, stream }, |reader| reader.u64()).await? {
            Ok(offset) => Ok(Some(offset)),
            Err(Code::NO_OFFSET) => Ok(None),
            Err(code) => Err(self.refusal(code, "read", stream).into()),
        }
    }

    /// One of a stream's statistics, if the broker has it and it has a value yet.
    pub async fn statistic(&self, stream: &str, name: &str) -> Result<Option<u64>> {
        if !self.peer().has(Feature::Stats) {
            return Ok(None);
        }
        let read = |reader: &mut Reader<'_>| reader.array(|pair| Ok((pair.string()?, pair.i64()?)));
        let all = self.ask(Request::Stats { stream }, read).await?;
        let all = all.map_err(|code| self.refusal(code, "read", stream))?;
        Ok(all.into_iter().find(|(key, _)| key == name).and_then(|(_, n)| n.try_into().ok()))
    }

    /// Subscribes with credit for one chunk. Tracking chunks are delivered too, so that a jump in
    /// offsets always means that something was removed.
    pub async fn subscribe(
        &self,
        subscription: u8,
        stream: &str,
        from: OffsetSpec,
        properties: &[(&str, String)],
    ) -> Result<()> {
        let properties = &[&[("chunk_selector", "all".to_owned())], properties].concat();
        self.attach(stream, Request::Subscribe { subscription, stream, from, properties }).await
    }

    async fn attach(&self, stream: &str, request: Request<'_>) -> Result<()> {
        self.order(request).await?.map_err(|code| self.refusal(code, "read", stream).into())
    }

    /// The chunk at a place in the stream, if there is one. No other subscription may be open.
    pub async fn peek(
        &self,
        events: &mut Events,
        stream: &str,
        from: OffsetSpec,
    ) -> Result<Option<Chunk>> {
        self.subscribe(PROBE, stream, from, &[]).await?;
        self.end_probe(events, stream).await
    }

    /// The broker sends what it has before it answers the next request.
    async fn end_probe(&self, events: &mut Events, stream: &str) -> Result<Option<Chunk>> {
        let ended = self.order(Request::Unsubscribe { subscription: PROBE }).await?;
        ended.map_err(|_| self.refusal(Code::UNAVAILABLE, "read", stream))?;
        Ok(std::iter::from_fn(|| events.ready()).find_map(|event| match event {
            Event::Chunk { chunk, .. } => Some(chunk),
            _ => None,
        }))
    }

    /// Finds a stream's ends by looking, since its statistics give only the ids of chunks.
    pub async fn extent(&self, events: &mut Events, stream: &str) -> Result<Extent> {
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        while Instant::now() < deadline {
            let Some(first) = self.peek(events, stream, OffsetSpec::First).await? else {
                // After a restart nothing is readable until the replicas have answered.
                if self.statistic(stream, "last_chunk_id").await?.is_none() {
                    return Ok(Extent::default());
                }
                sleep(POLL).await;
                continue;
            };
            // Without tracking chunks, which `subscribe` would ask for.
            let (subscription, from) = (PROBE, OffsetSpec::First);
            let messages = Request::Subscribe { subscription, stream, from, properties: &[] };
            let first = match first {
                Chunk { has_messages: true, first, .. } => first,
                Chunk { first, .. } => {
                    self.attach(stream, messages).await?;
                    if self.end_probe(events, stream).await?.is_none() {
                        return Ok(Extent { first, end: first, written_ms: None });
                    }
                    first
                }
            };
            // The last chunk may be on its way to the replicas still, so this one is waited for.
            self.subscribe(PROBE, stream, OffsetSpec::Last, &[]).await?;
            let last = tokio::time::timeout_at(deadline, events.next()).await;
            self.end_probe(events, stream).await?;
            if let Ok(Ok(Event::Chunk { chunk, .. })) = last {
                return Ok(Extent { first, end: chunk.end, written_ms: Some(chunk.written_ms) });
            }
        }
        Err(self.refusal(Code::UNAVAILABLE, "read", stream).into())
    }
}
