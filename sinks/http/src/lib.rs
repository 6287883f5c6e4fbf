//! Sends each record in an HTTP request.
//!
//! One task (`sender`) makes the requests (`encoder`), in the order that the `schedule` gives, and
//! reports on each write as its rows end (`receipts`).

mod config;
mod encoder;
mod receipts;
mod schedule;
mod sender;

use std::sync::Arc;

pub use config::{HttpMethod, HttpSink};
use faucet_common_http::IoThread;
use faucet_core::{
    Check, Checkup, Descriptor, Pace, Receipt, Record, Reporter, Result, Sink, SinkConfig,
    SinkContext, Upstream, async_trait,
};
use sender::Sender;
use tokio::sync::mpsc;

pub const DESCRIPTORS: &[Descriptor<dyn SinkConfig>] = &[Descriptor::sink::<HttpSink>(
    "http",
    "url: \"${env:WEBHOOK_URL:-http://127.0.0.1:8000/events}\"\n",
)];

const GROUP_ROWS: usize = 256;
/// The rows of a slow key gather here, and hold up other keys only once it is full.
const KEYED_WINDOW: usize = 16_384;

#[async_trait]
impl SinkConfig for HttpSink {
    fn check(&self, _: &Upstream, check: &mut Check) {
        self.check_keys(check);
    }

    fn needs_ids(&self) -> bool {
        true
    }

    /// Enough for each request, and for a witness behind a row that keeps failing.
    fn holds(&self, _: &Upstream) -> usize {
        let paced = self.requests_per_second.map_or(usize::MAX, |rate| rate.ceil() as usize);
        self.concurrency.max(2).min(paced)
    }

    async fn examine(&self, _: &Upstream, checkup: &mut Checkup) -> Result<()> {
        self.shape().examine(checkup).await;
        self.endpoint.caller()?.examine(checkup).await;
        Ok(())
    }

    /// It does not connect, since an endpoint that is down at the start is an outage like any other.
    async fn open(&self, context: SinkContext) -> Result<Box<dyn Sink>> {
        self.shape().prepare().await?;
        let caller = self.endpoint.caller()?;
        caller.prepare().await?;
        let (writes, inbox) = mpsc::unbounded_channel();
        let sender = Sender::new(self, caller, &context)?;
        let least = if self.order_key.is_some() { KEYED_WINDOW } else { 4 * GROUP_ROWS };
        let pace = Pace {
            group_rows: GROUP_ROWS,
            max_in_flight: least.max(2 * self.concurrency),
            may_reorder: self.concurrency > 1 && self.order_key.is_none(),
            ..Pace::default()
        };
        Ok(Box::new(OpenSink {
            pace,
            writes,
            _thread: IoThread::spawn(
                sender.run(inbox, async move { context.may_leave.cancelled().await }),
            )?,
        }))
    }
}

struct OpenSink {
    pace: Pace,
    writes: mpsc::UnboundedSender<(Arc<[Record]>, Reporter)>,
    _thread: IoThread,
}

#[async_trait]
impl Sink for OpenSink {
    fn pace(&self) -> Pace {
        self.pace
    }

    async fn write(&mut self, records: Arc<[Record]>) -> Result<Receipt> {
        let (reporter, receipt) = Receipt::pending();
        // If the sender has crashed, the receipt says so.
        let _ = self.writes.send((records, reporter));
        Ok(receipt)
    }
}
