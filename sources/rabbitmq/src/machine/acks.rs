//! One channel's unacknowledged deliveries, and the fewest frames that answer them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use faucet_common_amqp::wire::Request;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Disposition {
    Ack,
    Reject,
}

#[derive(Default)]
pub struct Acks {
    /// The highest tag so far.
    last: u64,
    unacked: usize,
    /// Tags that are settled and not yet answered.
    settled: VecDeque<(Range<u64>, Disposition)>,
    settled_count: usize,
    /// Every tag up to this one is answered.
    floor: u64,
    /// The runs of answered tags above the floor: the first of each, and the one after its last.
    answered: BTreeMap<u64, u64>,
    /// The placeholder's delivery. It is answered apart, since it is in no window.
    apart: Option<(u64, Option<Disposition>)>,
}

impl Acks {
    pub fn last_tag(&self) -> u64 {
        self.last
    }

    /// Deliveries that the broker has not had an answer to, less the placeholder's.
    pub fn unacked(&self) -> usize {
        self.unacked
    }

    /// Of those, how many are settled and could be answered.
    pub fn settled(&self) -> usize {
        self.settled_count
    }

    pub fn has_apart(&self) -> bool {
        self.apart.is_some()
    }

    #[inline]
    pub fn receive(&mut self, tag: u64, is_apart: bool) {
        self.last = tag;
        match is_apart {
            true => self.apart = Some((tag, None)),
            false => self.unacked += 1,
        }
    }

    pub fn settle(&mut self, tags: Range<u64>, disposition: Disposition) {
        if let Some((tag, _)) = self.apart.filter(|(tag, _)| tags.contains(tag)) {
            self.apart = Some((tag, Some(disposition)));
            self.settle(tags.start..tag, disposition);
            return self.settle(tag + 1..tags.end, disposition);
        }
        self.settled_count += tags.clone().count();
        match self.settled.back_mut() {
            _ if tags.is_empty() => {}
            Some((last, same)) if last.end == tags.start && *same == disposition => {
                last.end = tags.end
            }
            _ => self.settled.push_back((tags, disposition)),
        }
    }

    /// Answers the first `count` settled deliveries.
    pub fn answer(&mut self, mut count: usize, mut send: impl FnMut(Request<'static>)) {
        (self.unacked, self.settled_count) = (self.unacked - count, self.settled_count - count);
        while count > 0
            && let Some((run, disposition)) = self.settled.pop_front()
        {
            let tags = run.start..run.end.min(run.start + count as u64);
            if tags.end < run.end {
                self.settled.push_front((tags.end..run.end, disposition));
            }
            count -= tags.clone().count();
            self.answer_run(tags, disposition, &mut send);
        }
    }

    /// Answers the placeholder's delivery, if it is settled.
    pub fn answer_apart(&mut self, mut send: impl FnMut(Request<'static>)) {
        if let Some((tag, Some(disposition))) =
            self.apart.take_if(|(_, disposition)| disposition.is_some())
        {
            self.answer_run(tag..tag + 1, disposition, &mut send);
        }
    }

    /// Answers every delivery, for a channel about to close: what is unsettled is put back, in order.
    pub fn answer_all(mut self, mut send: impl FnMut(Request<'static>)) {
        let mut runs = Vec::from(std::mem::take(&mut self.settled));
        runs.extend(self.apart.and_then(|(tag, disposition)| Some((tag..tag + 1, disposition?))));
        runs.sort_by_key(|(tags, _)| tags.start);
        for (tags, disposition) in runs {
            self.requeue_below(tags.start, &mut send);
            self.answer_run(tags, disposition, &mut send);
        }
        self.requeue_below(self.last + 1, &mut send);
    }

    fn requeue_below(&mut self, end: u64, send: &mut impl FnMut(Request<'static>)) {
        while self.floor + 1 < end {
            // The broker closes the channel over a tag that was answered before.
            let gap_end = self.answered.keys().next().map_or(end, |next| end.min(*next));
            send(Request::Requeue { tag: gap_end - 1 });
            self.mark_answered(self.floor + 1..gap_end);
        }
    }

    fn answer_run(
        &mut self,
        tags: Range<u64>,
        disposition: Disposition,
        send: &mut impl FnMut(Request<'static>),
    ) {
        match disposition {
            // A cumulative ack would also take any unsettled delivery below it.
            Disposition::Ack if tags.start == self.floor + 1 => {
                send(Request::Ack { tag: tags.end - 1, multiple: true })
            }
            Disposition::Ack => {
                tags.clone().for_each(|tag| send(Request::Ack { tag, multiple: false }))
            }
            Disposition::Reject => {
                tags.clone().for_each(|tag| send(Request::Reject { tag, requeue: false }))
            }
        }
        self.mark_answered(tags);
    }

    fn mark_answered(&mut self, tags: Range<u64>) {
        self.answered.insert(tags.start, tags.end);
        while let Some(end) = self.answered.remove(&(self.floor + 1)) {
            self.floor = end - 1;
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
            let mut acks = Acks::default();
            let (mut at_broker, mut acked, mut rejected) = ((1..=36).collect::<BTreeSet<u64>>(), BTreeSet::new(), BTreeSet::new());
            at_broker.iter().for_each(|tag| acks.receive(*tag, false));
            for (run, (reject, count)) in order.into_iter().zip(steps) {
                let tags = 3 * run + 1..3 * run + 4;
                if reject { &mut rejected } else { &mut acked }.extend(tags.clone());
                acks.settle(tags, if reject { Disposition::Reject } else { Disposition::Ack });
                acks.answer(count.min(acks.settled()), |request| {
                    let (tag, taken, allowed) = match request {
                        Request::Ack { tag, multiple: true } => (tag, at_broker.range(..=tag).copied().collect(), &acked),
                        Request::Ack { tag, .. } => (tag, vec![tag], &acked),
                        Request::Reject { tag, requeue: false } => (tag, vec![tag], &rejected),
                        _ => panic!("not an answer"),
                    };
                    assert!(at_broker.contains(&tag), "the broker closes the channel over an unknown tag");
                    assert!(taken.iter().all(|tag| allowed.contains(tag) && at_broker.remove(tag)));
                });
                prop_assert_eq!(acks.unacked(), at_broker.len());
            }
        }
    }

    #[test]
    fn closing_channel_acknowledges_the_settled_and_puts_back_the_rest_in_order() {
        let mut acks = Acks::default();
        (1..=9).for_each(|tag| acks.receive(tag, tag == 7));
        acks.settle(3..4, Disposition::Ack);
        acks.answer(1, drop);
        [6..8, 1..2].into_iter().for_each(|tags| acks.settle(tags, Disposition::Ack));
        let mut sent = Vec::new();
        acks.answer_all(|request| match request {
            Request::Requeue { tag } => sent.push(format!("requeue {tag}")),
            Request::Ack { tag, multiple: true } => sent.push(format!("ack {tag}")),
            _ => panic!("each frame covers all below it"),
        });
        assert_eq!(sent, ["ack 1", "requeue 2", "requeue 5", "ack 6", "ack 7", "requeue 9"]);
    }
}
