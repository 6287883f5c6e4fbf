//! The open source: its tasks, and the batches that they make.

use std::sync::Arc;

use faucet_core::{Ack, Batch, Ending, Error, Result, Source, SourceContext, async_trait};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::shared::Shared;
use crate::subscription::Subscription;
use crate::task::{Notice, Task};
use crate::{AckMode, RabbitmqSource};

pub struct OpenSource {
    shared: Arc<Shared>,
    /// Tasks start at the first read, so that a run that fails to open spends no delivery.
    unstarted: Vec<Task>,
    running: JoinSet<Result<()>>,
    notifiers: Vec<mpsc::UnboundedSender<Notice>>,
    batches: mpsc::UnboundedReceiver<(Batch, usize)>,
}

impl OpenSource {
    pub async fn connect(
        config: &RabbitmqSource,
        context: SourceContext,
        is_peeking: bool,
    ) -> Result<Self> {
        let shared = Arc::new(Shared::new(config, context, is_peeking));
        let (names, mut members) = (config.queue_names(), 0..);
        let ((sender, batches), mut unstarted) = (mpsc::unbounded_channel(), Vec::new());
        for (index, queues) in config.assignments().into_iter().enumerate() {
            let subscribe = |((queue, channel), member): ((usize, u16), usize)| {
                Subscription::new(&names[queue], queue, member, channel, &shared)
            };
            let channels = (1..=u16::MAX).cycle();
            let subscriptions = queues.into_iter().zip(channels).zip(&mut members).map(subscribe);
            unstarted.push(
                Task::connect(&shared, index, subscriptions.collect(), sender.clone()).await?,
            );
        }
        let notifiers = unstarted.iter().map(|task| task.notifier.clone()).collect();
        Ok(Self { shared, unstarted, running: JoinSet::new(), notifiers, batches })
    }

    fn start(&mut self) {
        for task in self.unstarted.drain(..) {
            self.running.spawn(task.run());
        }
    }
}

#[async_trait]
impl Source for OpenSource {
    async fn read(&mut self) -> Result<Option<Batch>> {
        self.start();
        let Some((mut batch, bytes)) = self.batches.recv().await else {
            return self.shared.failure.get().cloned().map_or(Ok(None), Err);
        };
        self.shared.backlog_bytes.send_modify(|backlog| *backlog -= bytes);
        if self.shared.config.ack_mode == AckMode::Auto
            && !self.shared.settings.is_peeking
            && let Ack::Rows(mut acknowledge) = std::mem::replace(&mut batch.ack, Ack::None)
            && !batch.rows.is_empty()
        {
            acknowledge(0..batch.rows.len());
        }
        Ok(Some(batch))
    }

    async fn close(mut self: Box<Self>, _: Ending) -> Result<()> {
        self.shared.done.cancel();
        self.start();
        let Self { shared, mut running, notifiers, batches, .. } = *self;
        drop(batches);
        shared.backlog_bytes.send_replace(0);
        notifiers.iter().for_each(|task| drop(task.send(Notice::Close)));
        let mut result = Ok(());
        while let Some(ended) = running.join_next().await {
            let crashed = |panic| Err(Error::fatal(format!("a consumer crashed: {panic}")));
            result = result.and(ended.unwrap_or_else(crashed));
        }
        result
    }
}
