//! One channel's unacknowledged deliveries, and the fewest frames that acknowledge them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use faucet_common_amqp::wire::Request;
use faucet_core::Record;

/// How many answers at once are sure to reach a quorum queue before their channel closes. Past
/// 32 the channel holds them back until the queue catches up, and drops them if it is closed.
pub const SAFE_BURST: usize = 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Ack,
    Reject,
}

#[derive(Default)]
pub struct Held {
    unacked: usize,
    /// Tags that are settled and not yet answered.
    settled: VecDeque<(Range<u64>, Verdict)>,
    settled_count: usize,
    /// Every tag up to this one is answered.
    floor: u64,
    /// The runs of answered tags above the floor: the first of each, and the one after its last.
    answered: BTreeMap<u64, u64>,
    /// Unsettled messages that are near a quorum queue's delivery limit, by tag.
    pub at_risk: BTreeMap<u64, Record>,
}

impl Held {
    /// Deliveries that the broker has not had an answer to.
    pub fn unacked(&self) -> usize {
        self.unacked
    }

    /// Of those, how many are settled and could be answered.
    pub fn settled(&self) -> usize {
        self.settled_count
    }

    pub fn receive(&mut self) {
        self.unacked += 1;
    }

    pub fn settle(&mut self, tags: Range<u64>, verdict: Verdict) {
        self.settled_count += (tags.end - tags.start) as usize;
        self.at_risk.extract_if(tags.clone(), |_, _| true).for_each(drop);
        match self.settled.back_mut() {
            Some((last, same)) if last.end == tags.start && *same == verdict => last.end = tags.end,
            _ => self.settled.push_back((tags, verdict)),
        }
    }

    /// Answers all that is settled, for a channel about to close, in as few frames as it can: a
    /// few unsettled deliveries are put back first, so that one ack covers the rest.
    pub fn answer_last(mut self, mut send: impl FnMut(Request<'static>)) {
        let Some(end) = self.settled.iter().map(|(tags, _)| tags.end).max() else { return };
        let mut spoken_for = self.answered.clone();
        spoken_for.extend(self.settled.iter().map(|(tags, _)| (tags.start, tags.end)));
        let is_unsettled =
            |tag: &u64| spoken_for.range(..=tag).next_back().is_none_or(|(_, end)| end <= tag);
        let unsettled: Vec<u64> = (self.floor + 1..end).filter(is_unsettled).collect();
        if unsettled.len() >= SAFE_BURST
            || self.settled.iter().any(|(_, verdict)| *verdict == Verdict::Reject)
        {
            return self.answer(self.settled_count, send);
        }
        unsettled.into_iter().for_each(|tag| send(Request::Reject { tag, requeue: true }));
        send(Request::Ack { tag: end - 1, multiple: true });
    }

    /// Answers the first `count` settled deliveries.
    pub fn answer(&mut self, mut count: usize, mut send: impl FnMut(Request<'static>)) {
        (self.unacked, self.settled_count) = (self.unacked - count, self.settled_count - count);
        while count > 0
            && let Some((run, verdict)) = self.settled.pop_front()
        {
            let tags = run.start..run.end.min(run.start + count as u64);
            if tags.end < run.end {
                self.settled.push_front((tags.end..run.end, verdict));
            }
            count -= (tags.end - tags.start) as usize;
            match verdict {
                // A cumulative ack would also take any unsettled delivery below it.
                Verdict::Ack if tags.start == self.floor + 1 => {
                    send(Request::Ack { tag: tags.end - 1, multiple: true })
                }
                Verdict::Ack => {
                    tags.clone().for_each(|tag| send(Request::Ack { tag, multiple: false }))
                }
                Verdict::Reject => {
                    tags.clone().for_each(|tag| send(Request::Reject { tag, requeue: false }))
                }
            }
            self.answered.insert(tags.start, tags.end);
            while let Some(end) = self.answered.remove(&(self.floor + 1)) {
                self.floor = end - 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(faucet_testkit::seeded(256))]

        #[test]
        fn each_settled_tag_is_answered_once_and_no_other(
            order in Just((0..12u64).collect::<Vec<_>>()).prop_shuffle(),
            steps in prop::collection::vec((any::<bool>(), 0..8usize), 12),
        ) {
            let mut held = Held::default();
            let (mut at_broker, mut acked, mut rejected) = ((1..=36).collect::<BTreeSet<u64>>(), BTreeSet::new(), BTreeSet::new());
            at_broker.iter().for_each(|_| held.receive());
            for (run, (reject, count)) in order.into_iter().zip(steps) {
                let tags = 3 * run + 1..3 * run + 4;
                if reject { &mut rejected } else { &mut acked }.extend(tags.clone());
                held.settle(tags, if reject { Verdict::Reject } else { Verdict::Ack });
                held.answer(count.min(held.settled()), |request| {
                    let (tag, taken, allowed) = match request {
                        Request::Ack { tag, multiple: true } => (tag, at_broker.range(..=tag).copied().collect(), &acked),
                        Request::Ack { tag, .. } => (tag, vec![tag], &acked),
                        Request::Reject { tag, requeue: false } => (tag, vec![tag], &rejected),
                        _ => panic!("not an answer"),
                    };
                    assert!(at_broker.contains(&tag), "the broker closes the channel over an unknown tag");
                    assert!(taken.iter().all(|tag| allowed.contains(tag) && at_broker.remove(tag)));
                });
                prop_assert_eq!(held.unacked(), at_broker.len());
            }
        }
    }

    #[test]
    fn last_answer_puts_back_the_unsettled_and_covers_the_rest() {
        let mut held = Held::default();
        (1..=9).for_each(|_| held.receive());
        held.settle(3..4, Verdict::Ack);
        held.answer(1, drop);
        [6..8, 1..2, 4..5].into_iter().for_each(|tags| held.settle(tags, Verdict::Ack));
        let mut sent = Vec::new();
        held.answer_last(|request| match request {
            Request::Reject { tag, requeue: true } => sent.push(format!("requeue {tag}")),
            Request::Ack { tag, multiple: true } => sent.push(format!("ack up to {tag}")),
            _ => panic!("more frames than needed"),
        });
        assert_eq!(sent, ["requeue 2", "requeue 5", "ack up to 7"]);
    }
}
