//! What a source's tasks have in common.

use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use faucet_core::consume::Mode;
use faucet_core::record::Decoding;
use faucet_core::{Error, SourceContext};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::RabbitmqSource;
use crate::machine::{ConsumerGroup, HORIZON, Quota, Settings, Sizing, Thresholds};

/// How many messages all consumers take together before the sink has confirmed any.
const FIRST_WINDOW: usize = 8;

pub struct Shared {
    pub config: RabbitmqSource,
    pub context: SourceContext,
    pub settings: Settings,
    /// Names the broker in each record's origin.
    pub broker: String,
    pub decoding: Decoding,
    /// Cancelled when no more messages are wanted.
    pub done: CancellationToken,
    pub failure: OnceLock<Error>,
    /// The size of the batches that the engine has not yet read.
    pub backlog_bytes: watch::Sender<usize>,
    group: Mutex<ConsumerGroup>,
}

impl Shared {
    pub fn new(config: &RabbitmqSource, context: SourceContext, is_peeking: bool) -> Self {
        let consumers = config.assignments().iter().map(Vec::len).sum();
        let count = config.bounds.count(context.limit);
        let idle_timeout =
            config.bounds.idle_timeout().or(is_peeking.then_some(Duration::from_secs(1)));
        // A bounded run ends by the depths, so it asks for them often.
        let (shortest, each) =
            if idle_timeout.is_some() || count.is_some() { (50, 1) } else { (1000, 10) };
        let quota = Quota::new(count, config.queue_names().len());
        Self {
            config: config.clone(),
            settings: Settings {
                sizing: sizing(config, &context, consumers, is_peeking),
                thresholds: Thresholds::new(config.delivery_limit),
                probe_interval: Duration::from_millis(shortest.max(each * consumers as u64)),
                is_static: config.bounds.mode == Mode::Static,
                is_peeking,
                is_auto_delete: config.auto_delete,
            },
            broker: config.connection.identities().join("\n"),
            decoding: Decoding::new(config.reading.value_format, &context.limits),
            done: context.stop.child_token(),
            context,
            failure: OnceLock::new(),
            backlog_bytes: watch::Sender::new(0),
            group: Mutex::new(ConsumerGroup::new(quota, consumers, idle_timeout, Instant::now())),
        }
    }

    /// The source's name, for the log.
    pub fn name(&self) -> &str {
        self.context.monitor.name()
    }

    pub fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.done.cancel();
    }

    /// Lends out the group, and keeps its end in step with `done`.
    pub fn with_group<T>(&self, work: impl FnOnce(&mut ConsumerGroup, Instant) -> T) -> T {
        let mut group: MutexGuard<'_, ConsumerGroup> = self.group.lock().expect("no holder panics");
        if self.done.is_cancelled() {
            group.stop();
        }
        let result = work(&mut group, Instant::now());
        if group.is_done() {
            self.done.cancel();
        }
        result
    }

    pub fn batch_rows(&self) -> usize {
        self.context.batch_rows(self.config.batch_size)
    }

    /// Past this the tasks stop reading, for when messages turn out far larger than a window assumed.
    pub fn most_backlog_bytes(&self) -> usize {
        self.context.limits.max_buffered_bytes / 2
    }
}

fn sizing(
    config: &RabbitmqSource,
    context: &SourceContext,
    consumers: usize,
    is_peeking: bool,
) -> Sizing {
    // Enough for several batches to overlap, but no more than a rate limit passes in the horizon.
    let least = 2 * context.held_rows;
    let overlapping = least.max(8 * context.batch_rows(config.batch_size.max(1000)));
    let paced = context.limits.records_per_second.map(|rate| rate * HORIZON.as_secs_f64());
    let largest = overlapping.min(paced.map_or(usize::MAX, |rows| rows as usize / consumers));
    let largest = largest.clamp(1, u16::MAX.into());
    // Of a count it starts with only a fair share.
    let share = config.bounds.count(context.limit).map(|count| count.div_ceil(consumers as u64));
    let share = share.unwrap_or(u64::MAX).clamp(1, u16::MAX.into()) as usize;
    let fixed = if is_peeking { Some(share) } else { config.prefetch.map(usize::from) };
    Sizing {
        first: fixed.unwrap_or((FIRST_WINDOW / consumers).max(least).clamp(1, largest)).min(share),
        least: least.max(1),
        largest,
        memory: context.limits.max_buffered_bytes / 2 / consumers,
        is_fixed: fixed.is_some(),
    }
}
