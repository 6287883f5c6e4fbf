//! Drives `Confirms` against a model broker that answers in any order the real one may.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::BytesMut;
use faucet_common_amqp::wire::{Publish, Route};
use faucet_core::Receipt;
use faucet_core::record::{Header, Message};
use proptest::prelude::*;

use super::*;
use crate::CHANNEL;
use crate::risk::Risks;

const FRAME_MAX: usize = 4096;
const SIZE_LIMIT: usize = 3072;

/// Few kinds, so that equal rows are common. Key 0 and tenant 0 have no route; key 1 is a full queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Kind {
    key: u8,
    tenant: u8,
    size: usize,
}

impl Kind {
    fn error(self) -> Option<ErrorKind> {
        match self {
            Self { size, .. } if size > SIZE_LIMIT => Some(ErrorKind::TooLarge),
            Self { key: 0, .. } | Self { tenant: 0, .. } => Some(ErrorKind::Unroutable),
            Self { key: 1, .. } => Some(ErrorKind::Nacked),
            _ => None,
        }
    }

    fn encoded(self, stamped: bool) -> Encoded {
        let (mut message, mut out) = (Message::default(), BytesMut::new());
        if stamped {
            message.set_header("timestamp_in_ms".into(), Header::I64(1));
        }
        message.set_header("tenant".into(), Header::U8(self.tenant));

        let publish = Publish {
            channel: CHANNEL,
            exchange: b"x",
            routing_key: &[self.key],
            mandatory: true,
            message: &message,
            body_bytes: self.size,
        };
        publish.encode(&mut out, FRAME_MAX).unwrap();
        Encoded {
            head: out.freeze(),
            body: vec![b'x'; self.size].into(),
            risks: Risks::of(self.size, None, &message),
        }
    }

    fn returned(self, stamped: bool) -> Returned {
        let route = Route {
            consumer: Default::default(),
            tag: 0,
            redelivered: false,
            exchange: "x".into(),
            routing_key: faucet_core::record::Text(vec![self.key].into()),
        };
        let Encoded { head, body, .. } = self.encoded(stamped);
        Returned::new(&route, head.slice_ref(Publish::parts(&head).1), body)
    }
}

#[derive(Default)]
struct Broker {
    unread: VecDeque<Kind>,
    /// The size of each dry run that is still to be answered.
    dry_runs: VecDeque<usize>,
    last_tag: u64,
    /// Whether each unconfirmed publish was accepted.
    unconfirmed: BTreeMap<u64, bool>,
    queued: Vec<Kind>,
}

impl Broker {
    fn too_large(size: usize) -> Refusal {
        Refusal::new(
            406,
            format!("message size {size} is larger than configured max size {SIZE_LIMIT}"),
        )
    }

    fn answer_dry_run(&mut self, confirms: &mut Confirms, now: Instant) {
        match self.dry_runs.pop_front() {
            Some(size) if size > SIZE_LIMIT => {
                self.dry_runs.clear();
                assert!(confirms.dry_run_refused(&Self::too_large(size), now));
            }
            Some(_) => confirms.dry_run_accepted(now),
            None => confirms.dry_runs.may_open = true,
        }
    }

    fn read_one(&mut self, confirms: &mut Confirms, stamped: bool, now: Instant) {
        let Some(kind) = self.unread.pop_front() else { return };
        match kind.error() {
            Some(ErrorKind::TooLarge) => {
                assert!(confirms.channel_closed(&Self::too_large(kind.size), now));
                return *self =
                    Self { queued: std::mem::take(&mut self.queued), ..Self::default() };
            }
            Some(ErrorKind::Unroutable) => assert!(confirms.returned(kind.returned(stamped))),
            Some(_) => {}
            None => self.queued.push(kind),
        }
        self.last_tag += 1;
        self.unconfirmed.insert(self.last_tag, kind.error() != Some(ErrorKind::Nacked));
    }

    fn confirm_some(&mut self, confirms: &mut Confirms, choice: usize, now: Instant) {
        let Some((&tag, &accepted)) =
            self.unconfirmed.iter().nth(choice % self.unconfirmed.len().max(1))
        else {
            return;
        };
        let multiple = choice.is_multiple_of(2)
            && self.unconfirmed.range(..tag).all(|(_, earlier)| *earlier == accepted);
        self.unconfirmed.retain(|other, _| if multiple { *other > tag } else { *other != tag });
        confirms.confirmed(tag, multiple, accepted, now);
    }
}

/// Each row's last word, following the late receipt for those that timed out.
fn errors(mut receipt: Receipt, rows: usize) -> Vec<Option<ErrorKind>> {
    let Poll::Ready(Ok(outcome)) =
        Pin::new(&mut receipt).poll(&mut Context::from_waker(Waker::noop()))
    else {
        panic!("a group was never reported")
    };
    let statuses = outcome.statuses(rows);
    let late = outcome.into_late().map(|late| errors(late, rows));
    let last = |(row, status): (usize, RowStatus)| match status {
        RowStatus::Delivered => None,
        RowStatus::Failed(RowError { kind: ErrorKind::Timeout, .. }) => late.as_ref().unwrap()[row],
        RowStatus::Failed(error) => Some(error.kind),
        RowStatus::Unconfirmed => panic!("nothing broke the connection"),
    };
    statuses.into_iter().enumerate().map(last).collect()
}

fn kind() -> impl Strategy<Value = Kind> {
    let sizes = &[0, 3, 3, 3, 700, 1200, 1700, 2200, SIZE_LIMIT, SIZE_LIMIT + 1];
    let size = prop::sample::select(&sizes[..]);
    (0..4u8, 0..4u8, size).prop_map(|(key, tenant, size)| Kind { key, tenant, size })
}

proptest! {
    #![proptest_config(faucet_testkit::seeded(256))]

    #[test]
    fn each_row_gets_its_own_outcome_and_none_is_queued_twice(
        groups in prop::collection::vec(prop::collection::vec(kind(), 1..12), 1..5),
        schedule in prop::collection::vec(any::<u16>(), 0..200),
        stamped: bool,
        growing: bool,
    ) {
        let mut groups = groups;
        if growing {
            groups.iter_mut().for_each(|group| group.sort_by_key(|kind| kind.size));
        }
        let timeout = Duration::from_secs(1);
        let (mut confirms, mut broker, mut now) = (Confirms::new(timeout, true), Broker::default(), Instant::now());
        let (mut unwritten, mut receipts) = (groups.iter(), Vec::new());
        let kinds = groups.concat();
        // The drawn schedule first, then a fair one that lets everything finish.
        for step in schedule.into_iter().map(usize::from).chain(0..1000) {
            match step % 8 {
                0 => receipts.extend(unwritten.next().map(|group| {
                    let encoded = |kind: &Kind| Ok(kind.encoded(false));
                    let (reporter, receipt) = Receipt::pending();
                    confirms.add(group.iter().map(encoded).collect(), reporter, now);
                    (receipt, group.len())
                })),
                1 => now += timeout / 2,
                2 => broker.answer_dry_run(&mut confirms, now),
                3..5 => broker.read_one(&mut confirms, stamped, now),
                _ => broker.confirm_some(&mut confirms, step / 8, now),
            }
            while let Some(row) = confirms.next_row(now) {
                broker.unread.extend(kinds.iter().find(|kind| kind.encoded(false).head == row.head));
            }
            let round = confirms.dry_runs.take_unsent().into_iter().flatten();
            broker.dry_runs.extend(round.map(|dry_run| dry_run.risks.body_bytes));
            confirms.tracker.expire(now, timeout);
        }
        let reported: Vec<_> = receipts.into_iter().flat_map(|(receipt, rows)| errors(receipt, rows)).collect();
        prop_assert_eq!(reported, kinds.iter().map(|kind| kind.error()).collect::<Vec<_>>());
        prop_assert_eq!(broker.queued, kinds.into_iter().filter(|kind| kind.error().is_none()).collect::<Vec<_>>());
    }
}

/// The errors of two rows of which the broker routes the first, and returns the second as `back`.
fn second_returned(rows: [&Message; 2], back: &Message) -> Vec<Option<ErrorKind>> {
    let encoded = |message| {
        let (exchange, routing_key, mut head) = (b"x", b"k", BytesMut::new());
        Publish {
            channel: CHANNEL,
            exchange,
            routing_key,
            mandatory: true,
            message,
            body_bytes: 0,
        }
        .encode(&mut head, FRAME_MAX)
        .unwrap();
        Encoded { head: head.freeze(), ..Encoded::default() }
    };
    let (mut confirms, now) = (Confirms::new(Duration::from_secs(1), false), Instant::now());
    let (reporter, receipt) = Receipt::pending();
    confirms.add(rows.map(encoded).map(Ok).into(), reporter, now);
    while confirms.next_row(now).is_some() {}
    let route = Route {
        consumer: Default::default(),
        tag: 0,
        redelivered: false,
        exchange: "x".into(),
        routing_key: "k".into(),
    };
    let properties = Publish::parts(&encoded(back).head).1.to_vec();
    assert!(confirms.returned(Returned::new(&route, properties.into(), Default::default())));
    confirms.confirmed(2, true, true, now);
    errors(receipt, 2)
}

#[test]
fn return_is_put_down_to_the_row_that_it_matches_best() {
    let plain = Message::default();
    let (mut replying, mut labelled) = (plain.clone(), plain.clone());
    replying.properties.reply_to = Some("answers".into());
    labelled.set_header("tenant".into(), Header::U8(1));
    let mut stamped = replying.clone();
    stamped.properties.timestamp = Some(1);
    stamped.set_header("timestamp_in_ms".into(), Header::I64(1000));
    for (second, back) in [(&replying, &replying), (&labelled, &labelled), (&replying, &stamped)] {
        assert_eq!(second_returned([&plain, second], back), [None, Some(ErrorKind::Unroutable)]);
    }
}
