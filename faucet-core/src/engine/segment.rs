//! A run of pure steps, and the routing behind it. It has no I/O, so any thread may run it.

use std::sync::Arc;

use metrics::Counter;

use crate::claim::{Claimed, RowClaim};
use crate::dead_letter::{Place, Stage};
use crate::record::{Drafter, Editor};
use crate::tap::TapPoint;
use crate::{
    Error, ErrorKind, Monitor, Pipeline, Record, Result, RowError, Step, TapAt, Taps, Transform,
};

/// Where a row can fail before it reaches a sink. The numbers are indexes of outputs and steps.
#[derive(Debug, Clone, Copy)]
pub enum Location {
    Source,
    Input(usize),
    Shared(usize),
    /// No output took it.
    Routing,
    When(usize),
    Output(usize, usize),
}

impl Location {
    /// How a dead letter says it, for a row that this input read.
    pub fn place(self, pipeline: &Pipeline, input: usize) -> Place {
        let input = &pipeline.inputs[input];
        let own = input.steps.len();
        let (stage, output, step) = match self {
            Self::Source => (Stage::Source, None, None),
            Self::Input(step) => (Stage::Transform, None, Some(step)),
            Self::Shared(step) => (Stage::Transform, None, Some(own + step)),
            Self::Routing => (Stage::Transform, None, Some(own + pipeline.steps.len())),
            Self::When(output) => (Stage::Transform, Some(&pipeline.outputs[output]), None),
            Self::Output(output, step) => {
                (Stage::Transform, Some(&pipeline.outputs[output]), Some(step))
            }
        };
        let steps = match output {
            Some(output) => output.steps.iter().chain(&[]),
            None => input.steps.iter().chain(&pipeline.steps[..]),
        };
        let passed = steps.take(step.unwrap_or(0)).map(|step| step.kind.clone()).collect();
        let sink = output.map(|output| output.name.clone());
        Place { stage, source: input.name.clone(), sink, step, passed }
    }
}

pub struct PureStep {
    node: String,
    kind: String,
    location: Location,
    transform: Box<dyn Transform>,
    counters: [Counter; 2],
    tap: TapPoint,
}

#[derive(Clone)]
pub enum Condition {
    Always,
    Passes(Arc<PureStep>),
    Else,
}

#[derive(Clone)]
pub struct Branch {
    pub when: Condition,
    pub steps: Vec<Arc<PureStep>>,
    /// The number of the sink or stateful step that it leads to.
    pub to: usize,
}

#[derive(Clone)]
pub struct Segment {
    pub steps: Vec<Arc<PureStep>>,
    pub branches: Vec<Branch>,
}

/// What became of a run of rows.
#[derive(Default)]
pub struct Routed {
    /// The records for each branch.
    pub branches: Vec<Vec<Claimed>>,
    pub failed: Vec<(Claimed, RowError, Location)>,
    pub filtered: usize,
    /// For each row, how many claims on it there now are.
    pub claims: Vec<u32>,
    /// The weight of all the records.
    pub bytes: usize,
}

/// How many records went into a step, and how many came out.
type Tally = [u64; 2];

/// Takes rows through a segment, one at a time, so that it can stop after any.
pub struct Pass<'s> {
    segment: &'s Segment,
    /// For each branch, whether its destination decodes bodies.
    decodes: &'s [bool],
    pub routed: Routed,
    /// Those of the shared steps, and then for each branch those of its `when` and its steps.
    tallies: Vec<Tally>,
    /// For each step, in the same order, the editors of the unbroken run that starts with it.
    editors: Vec<Vec<&'s dyn Editor>>,
    drafter: Drafter,
    current: Vec<Record>,
    branching: Vec<Record>,
    next: Vec<Record>,
    results: Vec<Record>,
}

impl PureStep {
    pub fn build(
        step: &Step,
        location: Location,
        monitor: &Monitor,
        taps: &Taps,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            node: monitor.name().to_owned(),
            kind: step.kind.clone(),
            location,
            transform: step.transform.build().map_err(|error| error.at(monitor.name()))?,
            counters: monitor.step_counters(),
            tap: taps.point(TapAt::Step(monitor.name().to_owned())),
        }))
    }

    /// `results` must be empty, and is so again after an error.
    #[inline]
    fn apply(&self, record: &Record, results: &mut Vec<Record>) -> Result<(), RowError> {
        let applied = self.transform.apply(record, results);
        applied.and_then(|()| number_parts(record, results)).map_err(|error| {
            results.clear();
            error.at(&self.kind)
        })
    }
}

impl Segment {
    pub fn before(branches: &[Branch]) -> Self {
        Self { steps: Vec::new(), branches: branches.to_vec() }
    }

    pub fn has_steps(&self) -> bool {
        self.all_steps().next().is_some()
    }

    /// What a step has found to be wrong with its own settings.
    pub fn mistake(&self) -> Option<Error> {
        self.all_steps().find_map(|step| Some(step.transform.mistake()?.at(&step.node)))
    }

    fn editors(&self) -> Vec<Vec<&dyn Editor>> {
        // A run of editors writes only its last result, so a step that is tapped goes by itself.
        let all =
            self.all_steps().map(|step| step.transform.editor().filter(|_| !step.tap.is_wanted()));
        let all = Vec::from_iter(all);
        (0..all.len()).map(|first| all[first..].iter().map_while(|own| *own).collect()).collect()
    }

    fn all_steps(&self) -> impl Iterator<Item = &Arc<PureStep>> {
        let own =
            self.branches.iter().flat_map(|branch| branch.test().into_iter().chain(&branch.steps));
        self.steps.iter().chain(own)
    }
}

impl Branch {
    fn test(&self) -> Option<&Arc<PureStep>> {
        if let Condition::Passes(step) = &self.when { Some(step) } else { None }
    }
}

impl<'s> Pass<'s> {
    pub fn new(segment: &'s Segment, decodes: &'s [bool], rows: usize) -> Self {
        let room = if segment.branches.len() == 1 { rows } else { 0 };
        let branches = segment.branches.iter().map(|_| Vec::with_capacity(room)).collect();
        Self {
            segment,
            decodes,
            routed: Routed { branches, claims: Vec::with_capacity(rows), ..Routed::default() },
            tallies: vec![Tally::default(); segment.all_steps().count()],
            editors: segment.editors(),
            drafter: Drafter::default(),
            current: Vec::new(),
            branching: Vec::new(),
            next: Vec::new(),
            results: Vec::new(),
        }
    }

    /// Takes a row that failed before it came here.
    pub fn refuse(&mut self, record: Record, claim: RowClaim, error: RowError, at: Location) {
        self.routed.claims.push(0);
        self.routed.fail(record, claim, error, at);
    }

    #[inline]
    pub fn take(&mut self, record: Record, claim: RowClaim) {
        self.routed.claims.push(0);
        let segment = self.segment;
        let only = match &segment.branches[..] {
            [only] if only.test().is_none() => Some(only),
            _ => None,
        };
        if self.tallies.is_empty() && only.is_some() {
            return self.routed.pass(0, record, claim, self.decodes[0]);
        }
        let mut current = std::mem::take(&mut self.current);
        current.push(record);
        self.apply(&segment.steps, 0, &mut current, claim);
        match only {
            Some(only) => self.follow(0, only, segment.steps.len(), &mut current, claim),
            None => current.drain(..).for_each(|record| self.route(record, claim)),
        }
        self.current = current;
    }

    pub fn finish(self) -> Routed {
        for (step, tally) in self.segment.all_steps().zip(self.tallies) {
            step.counters.iter().zip(tally).for_each(|(counter, count)| counter.increment(count));
        }
        self.routed
    }

    /// Replaces `records` with what the steps make of them. `tally` is the index of the first's.
    #[inline]
    fn apply(
        &mut self,
        mut steps: &[Arc<PureStep>],
        mut tally: usize,
        records: &mut Vec<Record>,
        claim: RowClaim,
    ) {
        while !steps.is_empty() {
            let editors = &self.editors[tally][..self.editors[tally].len().min(steps.len())];
            let run;
            (run, steps) = steps.split_at(editors.len().max(1));
            // The records before the first undecided one are done. It and the rest go step by step.
            let mut undecided = if editors.is_empty() { records.len() } else { 0 };
            if undecided == 0 {
                records.retain_mut(|record| {
                    let passed = (undecided == 0).then(|| self.drafter.run(record, editors));
                    let Some(Ok(passed)) = passed else {
                        undecided += 1;
                        return true;
                    };
                    for (step, [taken, given]) in
                        self.tallies[tally..][..run.len()].iter_mut().enumerate()
                    {
                        *taken += u64::from(step <= passed);
                        *given += u64::from(step < passed);
                    }
                    self.routed.filtered += usize::from(passed < run.len());
                    passed == run.len()
                });
            }
            if undecided == records.len() {
                self.apply_each(run, tally, records, claim);
            } else if undecided > 0 {
                let mut rest = records.split_off(records.len() - undecided);
                self.apply_each(run, tally, &mut rest, claim);
                records.append(&mut rest);
            }
            tally += run.len();
        }
    }

    #[inline]
    fn apply_each(
        &mut self,
        steps: &[Arc<PureStep>],
        tally: usize,
        records: &mut Vec<Record>,
        claim: RowClaim,
    ) {
        for (step, [taken, given]) in steps.iter().zip(&mut self.tallies[tally..]) {
            *taken += records.len() as u64;
            for record in records.drain(..) {
                match step.apply(&record, &mut self.results) {
                    Ok(()) if self.results.is_empty() => self.routed.filtered += 1,
                    Ok(()) if self.next.is_empty() => {
                        std::mem::swap(&mut self.next, &mut self.results)
                    }
                    Ok(()) => self.next.append(&mut self.results),
                    Err(error) => self.routed.fail(record, claim, error, step.location),
                }
            }
            std::mem::swap(records, &mut self.next);
            *given += records.len() as u64;
            step.tap.offer(records.iter());
        }
    }

    #[inline]
    fn follow(
        &mut self,
        index: usize,
        branch: &Branch,
        tally: usize,
        records: &mut Vec<Record>,
        claim: RowClaim,
    ) {
        self.apply(&branch.steps, tally, records, claim);
        for record in records.drain(..) {
            self.routed.pass(index, record, claim, self.decodes[index]);
        }
    }

    /// Gives a record to each branch that wants it, and to those with `else` if none does.
    fn route(&mut self, record: Record, claim: RowClaim) {
        let (segment, mut copy) = (self.segment, std::mem::take(&mut self.branching));
        let mut is_taken = false;
        for is_last_resort in [false, true] {
            let mut tally = segment.steps.len();
            for (index, branch) in segment.branches.iter().enumerate() {
                let wants = match &branch.when {
                    Condition::Always => Ok(!is_last_resort),
                    Condition::Else => Ok(is_last_resort),
                    Condition::Passes(_) if is_last_resort => Ok(false),
                    Condition::Passes(test) => self.test(test, tally, &record),
                };
                tally += usize::from(branch.test().is_some());
                is_taken |= !matches!(wants, Ok(false));
                match wants {
                    Ok(false) => {}
                    Ok(true) => {
                        copy.push(record.clone());
                        self.follow(index, branch, tally, &mut copy, claim);
                    }
                    Err((error, at)) => self.routed.fail(record.clone(), claim, error, at),
                }
                tally += branch.steps.len();
            }
            if is_taken {
                self.branching = copy;
                return;
            }
        }
        let problem = "it matches the `when` of no output; give one output `when: else`";
        self.routed.fail(
            record,
            claim,
            RowError::new(ErrorKind::Route, problem),
            Location::Routing,
        );
    }

    fn test(
        &mut self,
        test: &PureStep,
        tally: usize,
        record: &Record,
    ) -> Result<bool, (RowError, Location)> {
        self.tallies[tally][0] += 1;
        test.apply(record, &mut self.results).map_err(|error| (error, test.location))?;
        let passes = self.results.drain(..).next().is_some();
        self.tallies[tally][1] += u64::from(passes);
        Ok(passes)
    }
}

impl Routed {
    #[inline]
    fn pass(&mut self, branch: usize, record: Record, claim: RowClaim, decodes: bool) {
        let mut claimed = Claimed::new(record, claim);
        if decodes && claimed.record.is_compressed() {
            let expanded = claimed.record.view().expanded().map_or(0, |bytes| bytes.len());
            claimed.claim.bytes = claimed.claim.bytes.max(expanded as u32);
        }
        self.count(&claimed);
        self.branches[branch].push(claimed);
    }

    #[cold]
    fn fail(&mut self, record: Record, claim: RowClaim, error: RowError, at: Location) {
        let claimed = Claimed::new(record, claim);
        self.count(&claimed);
        self.failed.push((claimed, error, at));
    }

    #[inline]
    fn count(&mut self, claimed: &Claimed) {
        self.bytes += claimed.claim.bytes as usize + size_of::<Claimed>();
        *self.claims.last_mut().expect("a row is being taken") += 1;
    }
}

/// Notes in each of a step's results which part of `record` it is.
#[inline]
fn number_parts(record: &Record, results: &mut [Record]) -> Result<(), RowError> {
    if results.len() > 1 {
        let parts = record.position.part.divide(results.len()).ok_or_else(|| {
            let message = "the numbers of parts that the steps make of one row multiply past 2^32";
            RowError::new(ErrorKind::TooLarge, message)
        })?;
        results.iter_mut().zip(parts).for_each(|(result, part)| result.position.part = part);
    }
    Ok(())
}
