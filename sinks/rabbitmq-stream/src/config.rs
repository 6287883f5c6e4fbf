use faucet_common_stream::protocol::Compression;
use faucet_common_stream::{Create, Creation, Endpoint, MAX_NAME_BYTES, Usage, name_problem};
use faucet_core::codec;
use faucet_core::outgoing::MessageShape;
use faucet_core::policy::Seconds;
use faucet_core::{
    Check, Checkup, Path, Result, Sink, SinkConfig, SinkContext, Template, Upstream, async_trait,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::dedup;
use crate::sink::StreamSink;

/// Writes to RabbitMQ streams or a super stream over the native stream protocol.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct StreamSinkConfig {
    #[serde(flatten)]
    pub endpoint: Endpoint,
    /// The stream to write to. With a template each row names its own, and a row whose stream
    /// does not exist fails alone.
    pub stream: Option<Template>,
    /// Or the super stream to write to.
    pub super_stream: Option<String>,
    /// For a super stream, the path or template whose text picks the partition, as it does in
    /// RabbitMQ's own clients.
    pub partition_key: Option<Template>,
    /// Create streams that do not exist: `true`, or how.
    pub create: Option<Creation>,
    #[serde(flatten)]
    pub shape: MessageShape,
    /// Fields to send as application properties too, each as JSON text. A missing one is `null`.
    #[serde(default)]
    pub header_fields: Vec<Path>,
    /// Add the application properties `faucet_time` (the batch's, in milliseconds since 1970) and
    /// `faucet_diff` (1), for readers of change streams.
    #[serde(default)]
    pub batch_headers: bool,
    /// Fields by which the rows of each batch are put in ascending order.
    #[serde(default)]
    pub sort_by: Vec<Path>,
    /// The most unconfirmed rows. Unless it is set, the window is 4096, or up to 16384 with
    /// sub-entries or `sort_by`, and grows up to 65536 for a distant broker.
    #[schemars(range(min = 1))]
    pub max_in_flight: Option<usize>,
    /// How long a group of rows may wait for its confirms.
    #[serde(default = "default_publish_timeout")]
    pub publish_timeout_secs: Seconds,
    /// Pack up to this many messages into each entry. It is much faster, but not every client
    /// can read such entries.
    #[serde(default = "one")]
    #[schemars(range(min = 1))]
    pub sub_entry_size: u16,
    /// How those entries are compressed. Without sub-entries, `gzip` or `zstd` compresses each body
    /// and sets its `content_encoding`.
    #[serde(default)]
    pub compression: Compression,
    /// Write each row exactly once, through crashes and lost connections. It needs
    /// `producer_name`, `pipeline.state` and one source that can be read again.
    #[serde(default)]
    pub deduplicate: bool,
    /// With `deduplicate`, the start of the names under which the broker remembers what it has.
    pub producer_name: Option<String>,
}

fn default_publish_timeout() -> Seconds {
    Seconds::new(60)
}

fn one() -> u16 {
    1
}

impl StreamSinkConfig {
    pub(crate) fn body_compression(&self) -> Option<codec::Compression> {
        match (self.sub_entry_size, self.compression) {
            (1, Compression::Gzip) => Some(codec::Compression::Gzip),
            (1, Compression::Zstd) => Some(codec::Compression::Zstd),
            _ => None,
        }
    }

    pub(crate) fn creation(&self) -> Option<Create> {
        self.create.as_ref()?.wanted()
    }

    pub(crate) fn fixed_stream(&self) -> Option<&str> {
        self.stream.as_ref()?.as_fixed()
    }

    /// `partition_key`, in which text without braces is a path.
    pub(crate) fn key(&self) -> Result<Option<Template>, String> {
        let Some(key) = &self.partition_key else { return Ok(None) };
        key.as_fixed()
            .map_or(Ok(key.clone()), |path| path.parse::<Path>().map(Into::into))
            .map(Some)
    }

    pub(crate) fn would_feed(&self, stream: &str, upstream: &Upstream) -> bool {
        upstream.reads_any(&self.endpoint.uris(stream))
    }

    fn check_destination(&self, upstream: &Upstream, check: &mut Check) {
        let (stream, super_stream) = (self.stream.as_ref(), self.super_stream.as_deref());
        let fixed = stream.map(Template::as_fixed);
        Creation::check_target(self.create.as_ref(), fixed, super_stream, check);
        match (self.key(), super_stream) {
            (Err(problem), _) => check.error("partition_key", problem),
            (Ok(None), Some(_)) => check.error("super_stream", "it needs partition_key"),
            (Ok(Some(_)), None) => check.error("partition_key", "it needs super_stream"),
            _ => {}
        }
        for (key, name) in [("stream", self.fixed_stream()), ("super_stream", super_stream)] {
            if name.is_some_and(|name| self.would_feed(name, upstream)) {
                check.error(key, "the pipeline reads it too, and would feed its own input");
            }
        }
    }

    fn check_deduplication(&self, upstream: &Upstream, check: &mut Check) {
        let longest = MAX_NAME_BYTES - dedup::SUFFIX_BYTES;
        match (&self.producer_name, self.deduplicate) {
            (None, false) => return,
            (Some(_), false) => return check.error("producer_name", "it needs deduplicate: true"),
            (None, true) => check.error("deduplicate", "it needs producer_name"),
            (Some(name), true) => {
                name_problem(name, longest)
                    .inspect(|problem| check.error("producer_name", problem));
            }
        }
        let rereadable = upstream.sources.iter().all(|source| source.rereadable);
        let obstacles = [
            (upstream.is_dlq, "dead letters differ from run to run"),
            (!upstream.has_state, "it needs pipeline.state, to know a replay from new data"),
            (upstream.sources.len() > 1, "several inputs interleave differently on a replay"),
            (!rereadable, "the source cannot give the same rows again, as a file or stream can"),
            (!self.sort_by.is_empty(), "sort_by orders rows differently on a replay"),
            (
                upstream.has_unrepeatable_step,
                "a step uses time or chance, so a replay would differ",
            ),
        ];
        for (_, obstacle) in obstacles.into_iter().filter(|(applies, _)| *applies) {
            check.error("deduplicate", obstacle);
        }
    }
}

#[async_trait]
impl SinkConfig for StreamSinkConfig {
    fn check(&self, upstream: &Upstream, check: &mut Check) {
        self.endpoint.check(check);
        self.shape.check(check);
        self.check_destination(upstream, check);
        // Late rows come with no state, and so go out under no producer name.
        if !upstream.is_late() {
            self.check_deduplication(upstream, check);
        }
        if self.body_compression().is_some() {
            self.shape.check_compression(check);
        } else if self.compression != Compression::None && self.sub_entry_size == 1 {
            check.error("compression", "lz4 and snappy need a sub_entry_size above 1");
        }
        check.positive("publish_timeout_secs", self.publish_timeout_secs);
    }

    fn needs_ids(&self) -> bool {
        self.deduplicate
    }

    async fn examine(&self, _: &Upstream, checkup: &mut Checkup) -> Result<()> {
        self.shape.examine(checkup).await;
        let usage = Usage {
            stream: self.fixed_stream(),
            super_stream: self.super_stream.as_deref(),
            creates: self.creation().is_some(),
            writes: true,
        };
        usage.examine(&self.endpoint, checkup).await
    }

    async fn open(&self, context: SinkContext) -> Result<Box<dyn Sink>> {
        self.shape.prepare().await?;
        Ok(Box::new(StreamSink::open(self, context).await?))
    }
}
