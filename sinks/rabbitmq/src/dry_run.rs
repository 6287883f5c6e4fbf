//! Asks the broker about many risks in one round trip, where each would cost a row sent alone.
//!
//! A dry run is a blank message with a row's exchange, key, user and perhaps size, published on a
//! second channel in a transaction that is rolled back. The broker checks it as it would the row,
//! and no queue gets it. A refusal closes only that channel, where no confirm is at stake.

use std::collections::{HashSet, VecDeque};

use bytes::{Bytes, BytesMut};
use faucet_common_amqp::wire::Publish;
use faucet_core::record::{Header, Message};
use tokio::time::Instant;

use crate::encoder::Encoded;
use crate::risk::{Experience, Outlook, Risks, SIZE_STEP};

pub const DRY_RUN_CHANNEL: u16 = 2;
/// With fewer rows than this to send alone, that is about as quick.
const FEWEST: usize = 4;
const MOST: usize = 1024;

pub struct DryRun {
    /// The id of the row that it stands for.
    pub row: u64,
    pub head: Bytes,
    pub risks: Risks,
}

/// One round of dry runs at a time, each on a channel that is opened for it.
pub struct DryRuns {
    /// False while the channel cannot be opened: the last one is still closing, or none is allowed.
    pub may_open: bool,
    unanswered: VecDeque<DryRun>,
    is_sent: bool,
    accepted: usize,
    /// How many names the next round asks about. A refusal wastes all that were sent after it.
    most: usize,
}

impl DryRuns {
    pub fn new(may_open: bool) -> Self {
        Self { may_open, unanswered: VecDeque::new(), is_sent: true, accepted: 0, most: MOST }
    }

    pub fn is_under_way(&self) -> bool {
        !self.unanswered.is_empty()
    }

    /// Begins a round for the `waiting` rows, if it would help the first of them and is worth it.
    pub fn plan<'a>(
        &mut self,
        waiting: impl Iterator<Item = (u64, &'a Encoded)>,
        experience: &Experience,
        now: Instant,
    ) {
        let (mut names, mut named) = (HashSet::new(), Vec::new());
        let (mut fitting, mut largest, mut sizes) = (experience.fitting_bytes(), None, 0);
        for (id, row) in waiting {
            if matches!(experience.outlook(&row.risks, now), Outlook::Unproven) {
                if row.risks.body_bytes > fitting {
                    fitting = row.risks.body_bytes.next_multiple_of(SIZE_STEP);
                    (largest, sizes) = (Some((id, row, row.risks.body_bytes)), sizes + 1);
                }
                let known = names.len();
                names.extend(row.risks.checked_names().filter(|name| !experience.accepts(name)));
                named.extend((names.len() > known).then_some((id, row, 0)));
            }
            if sizes + named.len() == 0 || named.len() == self.most {
                break;
            }
        }
        if sizes + named.len() >= FEWEST {
            // The size goes first, so that refused names do not have it sent again and again.
            self.unanswered.extend(largest.into_iter().chain(named).map(DryRun::of));
            (self.may_open, self.is_sent, self.accepted, self.most) = (false, false, 0, MOST);
        }
    }

    /// A round that has been planned, once.
    pub fn take_unsent(&mut self) -> Option<&VecDeque<DryRun>> {
        (!std::mem::replace(&mut self.is_sent, true)).then_some(&self.unanswered)
    }

    pub fn accepted(&mut self) -> Option<DryRun> {
        self.accepted += 1;
        self.unanswered.pop_front()
    }

    /// The broker has closed the channel over the oldest, and dropped the others.
    pub fn refused(&mut self) -> Option<DryRun> {
        (self.may_open, self.most) = (true, (2 * self.accepted).clamp(FEWEST, MOST));
        std::mem::take(&mut self.unanswered).pop_front()
    }
}

impl DryRun {
    fn of((row, encoded, body_bytes): (u64, &Encoded, usize)) -> Self {
        let (exchange, key) = Publish::route(&encoded.head);
        let mut message = Message::default();
        message.properties.user_id = encoded.risks.user().cloned();
        // Routing is not rolled back, and two things happen in it: this kind of exchange keeps a
        // copy, and on older brokers the default exchange hands over a direct reply.
        message.set_header("x-recent-history-no-store".into(), Header::Bool(true));
        let routing_key = if exchange.is_empty() { &[] } else { key };
        let (channel, message, mut head) = (DRY_RUN_CHANNEL, &message, BytesMut::new());
        Publish { channel, exchange, routing_key, mandatory: false, message, body_bytes }
            .encode(&mut head, usize::MAX)
            .expect("its names fitted in the row");
        Self { row, head: head.freeze(), risks: encoded.risks.of_dry_run(body_bytes) }
    }
}
