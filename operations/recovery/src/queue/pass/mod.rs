//! One pass over the messages that a queue has at the start, which leaves those that stay as they
//! were and in their order.
//!
//! AMQP cannot peek. A classic queue takes a message back to its place at no cost, so those that
//! stay are held until the end. A quorum queue counts that against a limit which AMQP does not tell.
//! So there they are copied to the tail, and a lap that has begun to do that is always completed.

mod gather;
mod in_hand;
mod lap;
mod outbox;
mod put_back;
mod reader;
mod sort;
mod start;
mod window;

use std::sync::Arc;
use std::time::Duration;

use faucet_common_amqp::Event;
use faucet_core::record::Origin;
use faucet_core::{Batch, Error, Result};
pub use outbox::News;
use tokio::sync::mpsc::{Receiver, UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, MissedTickBehavior, interval};

use self::in_hand::InHand;
use self::lap::Lap;
use self::outbox::Outbox;
use self::put_back::PutBack;
use self::reader::Reader;
use self::start::{Next, Start};
use self::window::Window;
use super::report::Tally;
use super::select::Selector;
use super::{Progress, Queue};

const TICK: Duration = Duration::from_millis(50);
/// How long a stop waits for the destination, and an abort for the queue.
pub const STOP_PATIENCE: Duration = Duration::from_secs(10);
const ABORT_PATIENCE: Duration = Duration::from_secs(3);

/// What becomes of the matches.
#[derive(Debug, Clone, Copy, Default)]
pub struct Purpose {
    /// They leave the queue once they are delivered.
    pub removes: bool,
    /// A part of them is of no use, so a stop abandons the engine's run.
    pub needs_all: bool,
    /// The most that are sent in a second.
    pub rate: Option<f64>,
}

pub struct Pass {
    /// The queue that it is in now.
    queue: Queue,
    /// Set while that is a `QUEUE.parked`.
    next: Option<Next>,
    origin: Arc<Origin>,
    purpose: Purpose,
    progress: Progress,
    reader: Reader,
    put_back: Option<PutBack>,
    selector: Selector,
    in_hand: InHand,
    outbox: Outbox,
    news: (UnboundedSender<News>, UnboundedReceiver<News>),
    window: Window,
    lap: Lap,
    /// The queue's depth at the start, unless the user may not ask.
    depth: Option<u64>,
    has_ttl: bool,
    is_tight: bool,
    /// It wants more matches.
    is_selecting: bool,
    read: u64,
    matched: u64,
    /// How many have entered `in_hand`, in all laps.
    handled: u64,
    stopped_at: Option<Instant>,
    aborted_at: Option<Instant>,
    /// It ends the pass once what is in hand is safe.
    failure: Option<Error>,
}

impl Pass {
    /// It takes nothing yet. The matches come in the batches.
    pub async fn open(
        queue: &Queue,
        selector: Selector,
        purpose: Purpose,
        progress: &Progress,
    ) -> Result<(Self, Receiver<Batch>)> {
        progress.count_by(if purpose.removes { Tally::Removing } else { Tally::Keeping });
        let many_stay = !purpose.removes || selector.is_choosy();
        let starting = start::first(queue, many_stay, selector.limit, progress);
        let (first, start, next) =
            progress.unless_aborted(starting).await.unwrap_or_else(|| Err(aborted()))?;
        let target = start.target(selector.limit);
        let Start { reader, put_back, depth, has_ttl, is_tight, .. } = start;
        let news = unbounded_channel();
        let page_rows = purpose.rate.map_or(1000, |rate| ((rate / 20.0) as usize).clamp(1, 1000));
        let (outbox, batches) = Outbox::new(page_rows, purpose.removes.then(|| news.0.clone()));
        let in_hand = InHand::new(put_back.is_some());
        let (broker, consumer_tag) = Default::default();
        let pass = Self {
            origin: Arc::new(Origin::Queue { queue: queue.name.clone(), broker, consumer_tag }),
            queue: first,
            next,
            purpose,
            progress: progress.clone(),
            lap: Lap::new(target, &reader, &in_hand),
            is_selecting: selector.limit != Some(0),
            reader,
            put_back,
            selector,
            in_hand,
            outbox,
            news,
            window: Window::new(),
            depth,
            has_ttl,
            is_tight,
            read: 0,
            matched: 0,
            handled: 0,
            stopped_at: None,
            aborted_at: None,
            failure: None,
        };
        Ok((pass, batches))
    }

    /// The way to tell it what the destination refuses.
    pub fn news(&self) -> UnboundedSender<News> {
        self.news.0.clone()
    }

    pub async fn run(mut self) -> Result<()> {
        let Err(error) = self.go_through_all().await else {
            for path in self.selector.unseen_paths().filter(|_| self.read > 0) {
                let warning = format!("--where names {path}, which no message that was read has");
                self.progress.warn(warning);
            }
            start::close(self.reader, self.put_back).await;
            return Ok(());
        };
        // Before the batches end, so that the engine does not take that for their true end.
        self.progress.engine().abort();
        Err(match self.put_back.is_some() && self.stayed() > 0 {
            true => Error::fatal(format!(
                "{error}; nothing is lost, but the messages that were read may now be behind the others in {}, and some may be there twice",
                self.queue
            )),
            false => error,
        })
    }

    async fn go_through_all(&mut self) -> Result<()> {
        loop {
            let result = self.go_round().await;
            self.count();
            result?;
            self.finish().await?;
            let Some(next) = self.next.take().filter(|_| self.is_selecting) else { return Ok(()) };
            self.enter(next).await?;
        }
    }

    async fn enter(&mut self, Next { queue, depth, many_stay }: Next) -> Result<()> {
        let (limit, progress) = (self.selector.limit, &self.progress);
        let starting = start::start(&queue, many_stay, limit, progress);
        let mut start =
            progress.unless_aborted(starting).await.unwrap_or_else(|| Err(aborted()))?;
        start.depth = start.depth.min(depth);
        self.in_hand.change_queue(start.put_back.is_some());
        self.lap = Lap::new(start.target(limit), &start.reader, &self.in_hand);
        (self.queue, self.depth) = (queue, start.depth);
        (self.has_ttl, self.is_tight) = (start.has_ttl, start.is_tight);
        let reader = std::mem::replace(&mut self.reader, start.reader);
        start::close(reader, std::mem::replace(&mut self.put_back, start.put_back)).await;
        Ok(())
    }

    async fn go_round(&mut self) -> Result<()> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut has_ticked = false;
        loop {
            self.take_in()?;
            self.heed_signals()?;
            if self.advance(has_ticked).await? {
                return self.failure.take().map_or(Ok(()), Err);
            }
            self.count();
            self.reader.set_reading(self.has_memory() || self.is_refused());
            has_ticked = false;
            let confirms = async {
                match &mut self.put_back {
                    Some(put_back) => put_back.connection.next().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                event = self.reader.connection.next() => if let Event::On(channel, incoming) = event? {
                    self.receive(channel, incoming)?;
                },
                event = confirms => if let (Event::On(_, incoming), Some(put_back)) = (event?, &mut self.put_back) {
                    put_back.receive(incoming, &mut self.in_hand)?;
                },
                Some(news) = self.news.1.recv() => self.hear(news),
                () = self.outbox.hand_over() => {}
                _ = ticks.tick() => has_ticked = true,
            }
        }
    }

    /// Deals with all that has come and needs no waiting.
    fn take_in(&mut self) -> Result<()> {
        while let Some((channel, incoming)) = self.reader.connection.next_buffered()? {
            self.receive(channel, incoming)?;
        }
        if let Some(put_back) = &mut self.put_back {
            while let Some((_, incoming)) = put_back.connection.next_buffered()? {
                put_back.receive(incoming, &mut self.in_hand)?;
            }
        }
        while let Ok(news) = self.news.1.try_recv() {
            self.hear(news);
        }
        Ok(())
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Delivered(numbers) => {
                numbers.into_iter().for_each(|own| self.in_hand.delivered(own))
            }
            News::Dropped(numbers) => numbers.into_iter().for_each(|own| self.in_hand.stays(own)),
            News::Refused(number) => self.in_hand.stays(number),
            News::Full => self.abandon_matches(),
        }
    }

    fn abandon_matches(&mut self) {
        self.is_selecting = false;
        self.outbox.abandon();
    }

    fn heed_signals(&mut self) -> Result<()> {
        if self.progress.is_stopped() {
            let stopped_at = *self.stopped_at.get_or_insert_with(Instant::now);
            // What a round still brings is sent on, so that a plain move leaves nothing to put back.
            self.is_selecting &= self.purpose.removes && self.reader.open_round().is_some();
            if self.purpose.needs_all || stopped_at.elapsed() > STOP_PATIENCE {
                self.progress.engine().abort();
                self.abandon_matches();
            }
        }
        if self.progress.is_aborted() {
            self.failure.get_or_insert_with(aborted);
            if self.aborted_at.get_or_insert_with(Instant::now).elapsed() > ABORT_PATIENCE {
                return Err(aborted());
            }
        }
        if self.failure.is_some() {
            self.progress.engine().abort();
        }
        if self.failure.is_some() || self.outbox.is_deserted() {
            self.abandon_matches();
        }
        Ok(())
    }

    /// Sends all that is due, and says whether the pass is over.
    async fn advance(&mut self, has_ticked: bool) -> Result<bool> {
        if self.reader.is_full() {
            if self.depth == Some(0) {
                self.lap.target += self.reader.ready().await?;
                self.depth = Some(self.lap.target);
                self.progress.update(|report| report.total += self.lap.target);
            }
            self.reader.end_round()?;
        } else if has_ticked && self.put_back.as_ref().is_none_or(PutBack::is_idle) {
            let was_open = self.reader.open_round().is_some();
            self.failure = self.reader.end_round_if_dry().await?.or(self.failure.take());
            if was_open {
                self.take_in()?;
            }
        }
        let window = self.window.size(self.handled - self.backlog());
        // Few and large, since a quorum queue is slow to take many.
        let at_least = if has_ticked { 1 } else { window as usize / 8 };
        let acks = self.in_hand.let_go(self.reader.open_round(), at_least);
        self.reader.acknowledge(&acks)?;
        let is_round_open = self.reader.open_round().is_some();
        if !is_round_open {
            self.change_phase()?;
            self.replay(window)?;
            self.begin_round(window)?;
        }
        if !self.awaits_returns()
            && let Some(put_back) = &mut self.put_back
        {
            put_back.publish(&mut self.in_hand, |record| self.lap.watch.copied(record)).await?;
        }
        if self.reader.open_round().is_some() {
            return Ok(false);
        }
        let has_more = self.has_more();
        if !self.is_selecting || !(has_more || self.lap.refreshes || self.next.is_some()) {
            self.outbox.close_if_empty();
        }
        if has_more || self.backlog() > 0 {
            return Ok(false);
        }
        if !self.lap.refreshes || !self.is_selecting {
            return Ok(true);
        }
        self.lap = Lap::new(self.lap.seen, &self.reader, &self.in_hand);
        self.reader.is_dry = false;
        Ok(false)
    }

    fn count(&self) {
        self.progress.update(|report| (report.read, report.matched) = (self.read, self.matched));
    }

    async fn finish(&mut self) -> Result<()> {
        self.reader.release(self.put_back.is_some()).await?;
        let (queue, progress) = (&self.queue, &self.progress);
        let Some(put_back) = self.put_back.as_ref().filter(|_| self.in_hand.stayed > 0) else {
            return Ok(());
        };
        if put_back.expiring > 0 || (self.has_ttl && !queue.restart_ttl) {
            progress.warn(format!(
                "the messages that stay in quorum {queue} were published again, which restarted the TTL of those that have one"
            ));
        }
        let expected = self.stayed() - self.lap.taken_again;
        if self.is_exhausted()
            && let Some((ready, _)) = self.reader.depth().await?
            && ready > expected
        {
            self.progress.warn(format!(
                "{} arrived in quorum {} meanwhile, and may now be ahead of older messages",
                ready - expected,
                self.queue
            ));
        }
        Ok(())
    }
}

fn aborted() -> Error {
    Error::fatal("stopped at once")
}
