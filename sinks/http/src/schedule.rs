//! Which row is sent next, and whether a row that keeps failing is to blame. It knows no sockets
//! and no clocks, so tests can drive it through any interleaving.
//!
//! A 500 may be the row's fault or the endpoint's, and only other rows can tell which. A row is
//! blamed when it fails again although another has succeeded since its first attempt, and no newer
//! row has failed since. If order lets no other row go, one of those behind it is sent early, as a
//! witness. Should the first row then succeed after all, its witness is sent again after it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};

use faucet_core::policy::Retry;
use tokio::time::Instant;

/// A witness may change the order, so a row gets this many more attempts before one is sent.
const EXTRA_ATTEMPTS: u32 = 3;
/// This many of the rows that join a lone failing row cut its backoff short, to be its witnesses.
const PROMPT_WITNESSES: usize = 4;

pub struct Row<T> {
    pub item: T,
    /// Its place in the order in which rows came.
    pub turn: u64,
    /// Rows with the same key go one at a time.
    key: Option<u64>,
    /// How many requests had succeeded when it was first sent, and when it was last sent.
    sent_after: Option<(u64, u64)>,
    /// Answers that may be its own fault.
    failures: u32,
    /// Those of them that came while other rows succeeded.
    strikes: u32,
    /// Outages that it met although others succeeded in between.
    lone_outages: u32,
    is_witness: bool,
    pub is_retry: bool,
}

/// The rows behind the one of their key that is being sent.
struct Line<T> {
    rows: BTreeMap<u64, Row<T>>,
    /// Witnesses that succeeded. They are settled once the rows before them have failed for good.
    accepted: BTreeMap<u64, Row<T>>,
    /// Counts the witnesses so far, so that each is further back than the last.
    witnesses: u32,
    /// The first row, while its witness is out, and when it is due.
    suspect: Option<(Instant, Row<T>)>,
}

pub enum Verdict {
    Delivered,
    /// It has failed for good.
    Rejected,
    /// The row or the endpoint may be at fault.
    Failed,
    Outage,
}

/// How a row ended.
pub enum End {
    /// As its own verdict said.
    Judged(u64),
    /// It was sent earlier, as a witness.
    Delivered(u64),
    /// It failed this many times, while others succeeded.
    Blamed(u64, u32),
}

pub struct Schedule<T> {
    retry: Retry,
    max_attempts: u32,
    ready: BTreeMap<u64, Row<T>>,
    delayed: BTreeMap<(Instant, u64), Row<T>>,
    lines: HashMap<u64, Line<T>>,
    in_flight: usize,
    successes: u64,
    /// A row has failed that was first sent after the last success.
    is_ailing: bool,
    pub ended: VecDeque<End>,
}

impl<T> Schedule<T> {
    pub fn new(retry: Retry, max_attempts: u32) -> Self {
        Self {
            retry,
            max_attempts,
            ready: BTreeMap::new(),
            delayed: BTreeMap::new(),
            lines: HashMap::new(),
            in_flight: 0,
            successes: 0,
            is_ailing: false,
            ended: VecDeque::new(),
        }
    }

    pub fn add(&mut self, item: T, turn: u64, key: Option<u64>) {
        let (failures, strikes, lone_outages, is_witness, is_retry) = Default::default();
        let sent_after = None;
        let row = Row {
            item,
            turn,
            key,
            sent_after,
            failures,
            strikes,
            lone_outages,
            is_witness,
            is_retry,
        };
        match key.map(|key| self.lines.entry(key)) {
            Some(Entry::Occupied(mut line)) => {
                if self.delayed.len() == 1 && line.get().rows.len() < PROMPT_WITNESSES {
                    let most = self.max_attempts + EXTRA_ATTEMPTS;
                    let is_lone = |it: &Row<T>| it.key == key && it.failures >= most;
                    let lone = self.delayed.extract_if(.., |_, it| is_lone(it));
                    self.ready.extend(lone.map(|((_, turn), row)| (turn, row)));
                }
                line.get_mut().rows.insert(turn, row)
            }
            Some(Entry::Vacant(line)) => {
                let (rows, accepted) = Default::default();
                line.insert(Line { rows, accepted, witnesses: 0, suspect: None });
                self.ready.insert(turn, row)
            }
            None => self.ready.insert(turn, row),
        };
    }

    /// When there will next be a row to send, as far as time alone decides.
    pub fn next_due(&self, now: Instant) -> Option<Instant> {
        let delayed = || self.delayed.first_key_value().map(|((due, _), _)| *due);
        if self.ready.is_empty() { delayed() } else { Some(now) }
    }

    /// The oldest row that may be sent. It must come back through [`Self::judge`].
    pub fn take(&mut self, now: Instant) -> Option<Row<T>> {
        while let Some(entry) = self.delayed.first_entry().filter(|entry| entry.key().0 <= now) {
            let ((_, turn), row) = entry.remove_entry();
            self.ready.insert(turn, row);
        }
        let (_, mut row) = self.ready.pop_first()?;
        row.is_retry = row.sent_after.is_some();
        let first = row.sent_after.map_or(self.successes, |(first, _)| first);
        row.sent_after = Some((first, self.successes));
        self.in_flight += 1;
        Some(row)
    }

    pub fn judge(&mut self, mut row: Row<T>, verdict: Verdict, now: Instant) {
        self.in_flight -= 1;
        let (first, last) = row.sent_after.expect("it was taken");
        match verdict {
            Verdict::Delivered => self.count_success(),
            Verdict::Failed | Verdict::Outage => self.is_ailing |= first == self.successes,
            Verdict::Rejected => {}
        }
        if std::mem::take(&mut row.is_witness) {
            return self.hear_witness(row, verdict, now);
        }
        match verdict {
            Verdict::Delivered | Verdict::Rejected => {
                self.ended.push_back(End::Judged(row.turn));
                self.move_up(row.key, matches!(verdict, Verdict::Delivered));
            }
            // A row that alone brings the endpoint down must not do so after every pause.
            Verdict::Outage if first < self.successes && row.is_retry => {
                row.lone_outages += u32::from(!self.is_ailing);
                self.delay(now + self.retry.delay(row.lone_outages), row);
            }
            Verdict::Outage => self.delay(now, row),
            Verdict::Failed => {
                let is_strike = first < last && !self.is_ailing;
                (row.failures, row.strikes) =
                    (row.failures + 1, row.strikes + u32::from(is_strike));
                self.fail(row, is_strike, now);
            }
        }
    }

    fn fail(&mut self, row: Row<T>, is_strike: bool, now: Instant) {
        let most = self.max_attempts;
        if is_strike && row.failures >= most && row.strikes + 1 >= most {
            self.ended.push_back(End::Blamed(row.turn, row.failures));
            return self.move_up(row.key, false);
        }
        let due = now + self.retry.delay(if is_strike { row.strikes + 1 } else { row.failures });
        let is_alone = self.ready.is_empty() && self.in_flight == 0;
        let needs_witness = is_alone && !is_strike && row.failures >= most + EXTRA_ATTEMPTS;
        let line = row.key.filter(|_| needs_witness).and_then(|key| self.lines.get_mut(&key));
        let Some(line) = line.filter(|line| !line.rows.is_empty()) else {
            return self.delay(due, row);
        };
        // It goes at once, so that an endpoint that recovers meets the first row first.
        let back = (1 << (line.witnesses % (line.rows.len().ilog2() + 2))) - 1;
        let turn = *line.rows.keys().take(back + 1).next_back().expect("there are some");
        let witness = line.rows.remove(&turn).expect("it was found");
        (line.witnesses, line.suspect) = (line.witnesses + 1, Some((due, row)));
        self.ready.insert(turn, Row { is_witness: true, ..witness });
    }

    fn hear_witness(&mut self, row: Row<T>, verdict: Verdict, now: Instant) {
        let line = row.key.and_then(|key| self.lines.get_mut(&key)).expect("it has a line");
        let (mut due, suspect) = line.suspect.take().expect("it has a suspect");
        match verdict {
            Verdict::Delivered => {
                (due, line.witnesses) = (now, 0);
                line.accepted.insert(row.turn, row);
            }
            // A refusal may be only because it came early, as a change does before its creation.
            Verdict::Rejected | Verdict::Failed | Verdict::Outage => {
                line.rows.insert(row.turn, row);
            }
        }
        self.delay(due, suspect);
    }

    fn count_success(&mut self) {
        self.successes += 1;
        // Rows that waited out the endpoint's fault need not finish their long backoff.
        if std::mem::take(&mut self.is_ailing) {
            let most = self.max_attempts.max(EXTRA_ATTEMPTS);
            let waited = self.delayed.extract_if(.., |_, row| row.failures > most);
            self.ready.extend(waited.map(|((_, turn), row)| (turn, row)));
        }
    }

    fn delay(&mut self, due: Instant, row: Row<T>) {
        self.delayed.insert((due, row.turn), row);
    }

    /// The first row of a key has ended, and the next takes its place.
    fn move_up(&mut self, key: Option<u64>, was_delivered: bool) {
        let Some(Entry::Occupied(mut entry)) = key.map(|key| self.lines.entry(key)) else { return };
        let line = entry.get_mut();
        if was_delivered && !line.accepted.is_empty() {
            line.rows.append(&mut line.accepted);
        }
        let next = line.rows.pop_first();
        let is_before_next = |turn: &u64| next.as_ref().is_none_or(|(next, _)| turn < next);
        while let Some(witness) = line.accepted.first_entry().filter(|it| is_before_next(it.key()))
        {
            self.ended.push_back(End::Delivered(witness.remove().turn));
        }
        match next {
            Some((turn, row)) => drop(self.ready.insert(turn, row)),
            None => drop(entry.remove()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    struct Run {
        /// The turns that the endpoint accepted, in its order.
        accepted: Vec<u64>,
        blamed: BTreeSet<u64>,
    }

    /// Row `n` has `keys[n]`. Requests are answered in a random order, a millisecond apart.
    fn run(
        keys: &[Option<u64>],
        concurrency: usize,
        seed: u64,
        mut answer: impl FnMut(u64, Duration) -> Verdict,
    ) -> Run {
        let mut schedule = Schedule::new(Retry { jitter: false, ..Retry::default() }, 3);
        (0..).zip(keys).for_each(|(turn, key)| schedule.add((), turn, *key));
        let (start, mut random) = (Instant::now(), fastrand::Rng::with_seed(seed));
        let (mut now, mut out, mut ended) = (start, Vec::<Row<()>>::new(), BTreeSet::new());
        let mut run = Run { accepted: Vec::new(), blamed: BTreeSet::new() };
        while ended.len() < keys.len() {
            assert!(now - start < Duration::from_secs(86_400), "it never ends");
            while out.len() < concurrency
                && let Some(row) = schedule.take(now)
            {
                assert!(row.key.is_none() || out.iter().all(|other| other.key != row.key));
                out.push(row);
            }
            if out.is_empty() {
                now = schedule.next_due(now).expect("a row is waiting");
                continue;
            }
            now += Duration::from_millis(1);
            let row = out.swap_remove(random.usize(..out.len()));
            let verdict = answer(row.turn, now - start);
            run.accepted.extend(matches!(verdict, Verdict::Delivered).then_some(row.turn));
            schedule.judge(row, verdict, now);
            for end in schedule.ended.drain(..) {
                let (End::Judged(turn) | End::Delivered(turn) | End::Blamed(turn, _)) = end;
                assert!(ended.insert(turn), "a row ends once");
                run.blamed.extend(matches!(end, End::Blamed(..)).then_some(turn));
            }
        }
        assert!(schedule.lines.is_empty());
        run
    }

    fn keys() -> impl Strategy<Value = Vec<Option<u64>>> {
        // Each key ends in good rows, since a row is blamed only if another can be tried.
        let with = |keys: u64| {
            let tail = move |head: Vec<u64>| head.into_iter().chain((0..40).map(move |n| n % keys));
            prop::collection::vec(0..keys, 8..30)
                .prop_map(move |head| tail(head).map(Some).collect())
        };
        prop_oneof![with(1), with(4), Just(vec![None; 40])]
    }

    fn is_in_order(turns: &[u64], keys: &[Option<u64>]) -> bool {
        let of = |key| turns.iter().filter(move |turn| keys[**turn as usize] == Some(key));
        (0..4).all(|key| of(key).is_sorted())
    }

    proptest! {
        #![proptest_config(faucet_testkit::seeded(300))]

        #[test]
        fn only_rows_that_always_fail_are_blamed(
            keys in keys(),
            poison in prop::collection::btree_set(0..8u64, 1..5),
            seed in any::<u64>(),
        ) {
            let answer = |turn, _| if poison.contains(&turn) { Verdict::Failed } else { Verdict::Delivered };
            let Run { mut accepted, blamed } = run(&keys, 4, seed, answer);
            prop_assert_eq!(&blamed, &poison);
            // The last arrival of each row counts, since a witness may be sent again.
            let mut seen = BTreeSet::new();
            accepted.reverse();
            accepted.retain(|turn| seen.insert(*turn));
            accepted.reverse();
            prop_assert!(is_in_order(&accepted, &keys));
            prop_assert_eq!(accepted.len() + poison.len(), keys.len());
        }

        #[test]
        fn endpoint_that_fails_every_row_gets_none_blamed_and_keeps_the_order(
            keys in keys(),
            from_ms in 0..10u64,
            seconds in 1..200u64,
            is_outage in any::<bool>(),
            seed in any::<u64>(),
        ) {
            let down = Duration::from_millis(from_ms)..Duration::from_millis(seconds * 1000 + 137);
            let down = if is_outage { down.start..Duration::from_millis(seconds) } else { down };
            let answer = |_, time| match down.contains(&time) {
                false => Verdict::Delivered,
                true if is_outage => Verdict::Outage,
                true => Verdict::Failed,
            };
            let Run { accepted, blamed } = run(&keys, 4, seed, answer);
            prop_assert_eq!(blamed, BTreeSet::new());
            prop_assert_eq!(accepted.len(), keys.len());
            prop_assert!(is_in_order(&accepted, &keys));
        }
    }

    #[test]
    fn witness_that_is_refused_for_coming_early_is_sent_again_in_its_turn() {
        let mut attempts = 0;
        let answer = |turn, _| {
            attempts += u32::from(turn == 0);
            match (attempts > 12, turn) {
                (true, _) => Verdict::Delivered,
                (false, 0) => Verdict::Failed,
                (false, _) => Verdict::Rejected,
            }
        };
        assert_eq!(run(&[Some(0); 4], 1, 1, answer).accepted, [0, 1, 2, 3]);
    }

    #[test]
    fn row_that_joins_a_lone_failing_one_does_not_wait_out_its_backoff() {
        let (mut schedule, mut now) = (Schedule::new(Retry::default(), 3), Instant::now());
        schedule.add((), 0, Some(0));
        for _ in 0..10 {
            now = schedule.next_due(now).unwrap();
            let row = schedule.take(now).unwrap();
            schedule.judge(row, Verdict::Failed, now);
        }
        assert!(schedule.take(now).is_none());
        schedule.add((), 1, Some(0));
        let first = schedule.take(now).unwrap();
        assert_eq!(first.turn, 0);
        schedule.judge(first, Verdict::Failed, now);
        assert_eq!(schedule.take(now).unwrap().turn, 1);
    }

    #[test]
    fn witness_is_sent_again_after_a_row_that_succeeds_late() {
        let mut attempts = 0;
        let answer = |turn, _| {
            attempts += u32::from(turn == 0);
            if turn == 0 && attempts <= 6 { Verdict::Failed } else { Verdict::Delivered }
        };
        assert_eq!(run(&[Some(0); 3], 1, 1, answer).accepted, [1, 0, 1, 2]);
    }
}
