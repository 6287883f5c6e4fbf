//! Takes a batch through the steps and deals the results to the outputs.

use std::sync::Arc;

use metrics::Counter;

use super::poison::Failure;
use super::run_state::{Claimed, RowClaim};
use crate::dead_letter::{Place, Stage};
use crate::{Error, ErrorKind, Monitor, Pipeline, Record, Result, RowError, Step, Transform};

#[derive(Clone)]
struct Built {
    node: String,
    kind: String,
    transform: Arc<dyn Transform>,
    records_in: Counter,
    records_out: Counter,
}

#[derive(Clone)]
struct Branch {
    output: String,
    when: Option<Built>,
    steps: Vec<Built>,
}

/// Everything between one input and the sinks.
pub struct Flow {
    input: String,
    steps: Vec<Built>,
    branches: Vec<Branch>,
}

/// What became of a batch.
#[derive(Default)]
pub struct Dealt {
    /// The legs for each output.
    pub outputs: Vec<Vec<Claimed>>,
    pub failures: Vec<Failure>,
    /// Failures that end the run, and whose rows stay at the source.
    pub fatal: Vec<Failure>,
    pub filtered: usize,
    /// A step has found its own settings to be wrong, so none of the above can be trusted.
    pub mistake: Option<Error>,
}

impl Dealt {
    pub fn new(outputs: usize) -> Self {
        Self { outputs: (0..outputs).map(|_| Vec::new()).collect(), ..Self::default() }
    }

    pub fn legs(&self) -> impl Iterator<Item = &Claimed> {
        let failed = self.failures.iter().chain(&self.fatal).map(|failure| &failure.leg);
        self.outputs.iter().flatten().chain(failed)
    }
}

impl Flow {
    /// One flow for each input.
    pub fn build(pipeline: &Pipeline) -> Result<Vec<Self>> {
        let built = |node: String, step: &Step| {
            let monitor = Monitor::new(&pipeline.name, &step.kind, &node);
            Ok(Built {
                kind: step.kind.clone(),
                transform: step.transform.build().map_err(|error| error.at(&node))?.into(),
                records_in: monitor.counter("faucet_transform_records_in_total", None),
                records_out: monitor.counter("faucet_transform_records_out_total", None),
                node,
            })
        };
        let chain = |owner: &str, steps: &[Step]| -> Result<Vec<Built>> {
            steps
                .iter()
                .enumerate()
                .map(|(index, step)| built(format!("{owner}transforms[{index}]"), step))
                .collect()
        };
        let shared = chain("", &pipeline.steps)?;
        let branches = pipeline.outputs.iter().map(|output| {
            let name = &output.name;
            let when =
                output.when.as_ref().map(|when| built(format!("{name}.when"), when)).transpose()?;
            Ok(Branch {
                output: name.clone(),
                when,
                steps: chain(&format!("{name}."), &output.steps)?,
            })
        });
        let branches = branches.collect::<Result<Vec<_>>>()?;
        let flows = pipeline.inputs.iter().map(|input| {
            let steps =
                [chain(&format!("{}.", input.name), &input.steps)?, shared.clone()].concat();
            Ok(Self { input: input.name.clone(), steps, branches: branches.clone() })
        });
        flows.collect()
    }

    pub fn deal(&self, legs: Vec<Claimed>, dealt: &mut Dealt) {
        let legs = self.apply(&self.steps, None, legs, dealt);
        for (output, legs) in self.route(legs, dealt).into_iter().enumerate() {
            self.deal_branch(output, legs, dealt);
        }
    }

    fn deal_branch(&self, output: usize, legs: Vec<Claimed>, dealt: &mut Dealt) {
        let branch = &self.branches[output];
        let mut legs = self.apply(&branch.steps, Some(&branch.output), legs, dealt);
        if !(self.steps.is_empty() && branch.steps.is_empty()) {
            number_parts(&mut legs);
        }
        match &mut dealt.outputs[output] {
            first if first.is_empty() => *first = legs,
            earlier => earlier.append(&mut legs),
        }
    }

    pub fn place(&self, stage: Stage, sink: Option<&str>, step: Option<usize>) -> Place {
        let branch = self.branches.iter().find(|branch| Some(&*branch.output) == sink);
        let steps = branch.map_or(&self.steps, |branch| &branch.steps);
        let passed = steps.iter().take(step.unwrap_or(0)).map(|step| step.kind.clone()).collect();
        Place { stage, source: self.input.clone(), sink: sink.map(str::to_owned), step, passed }
    }

    fn apply(
        &self,
        steps: &[Built],
        sink: Option<&str>,
        mut legs: Vec<Claimed>,
        dealt: &mut Dealt,
    ) -> Vec<Claimed> {
        let mut results = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            step.records_in.increment(legs.len() as u64);
            let mut passed = Vec::with_capacity(legs.len());
            for leg in legs {
                match step.apply(&leg.record, &mut results) {
                    Ok(()) if results.is_empty() => dealt.filtered += 1,
                    Ok(()) => passed.extend(
                        results.drain(..).map(|record| Claimed { record, claim: leg.claim }),
                    ),
                    Err(error) => dealt.failures.push(Failure {
                        leg,
                        error,
                        place: self.place(Stage::Transform, sink, Some(index)),
                    }),
                }
            }
            step.report_mistake(dealt);
            step.records_out.increment(passed.len() as u64);
            legs = passed;
        }
        legs
    }

    fn route(&self, legs: Vec<Claimed>, dealt: &mut Dealt) -> Vec<Vec<Claimed>> {
        if let [Branch { when: None, .. }] = self.branches.as_slice() {
            return vec![legs];
        }
        let mut routed: Vec<Vec<Claimed>> = self.branches.iter().map(|_| Vec::new()).collect();
        let (total, mut passed) = (legs.len() as u64, Vec::new());
        for leg in legs {
            let copy = |record: &Record, claim: RowClaim| Claimed { record: record.clone(), claim };
            let mut taken = false;
            for (branch, routed) in self.branches.iter().zip(&mut routed) {
                match branch.when.as_ref().map(|when| when.apply(&leg.record, &mut passed)) {
                    Some(Ok(())) if passed.is_empty() => continue,
                    None | Some(Ok(())) => routed.push(copy(&leg.record, leg.claim)),
                    Some(Err(error)) => {
                        let place = self.place(Stage::Transform, Some(&branch.output), None);
                        dealt.failures.push(Failure {
                            leg: copy(&leg.record, leg.claim),
                            error,
                            place,
                        });
                    }
                }
                passed.clear();
                taken = true;
            }
            if !taken {
                let error = RowError::new(ErrorKind::Route, "it matches the `when` of no output");
                dealt.failures.push(Failure {
                    leg,
                    error,
                    place: self.place(Stage::Transform, None, Some(self.steps.len())),
                });
            }
        }
        for (when, routed) in self
            .branches
            .iter()
            .zip(&routed)
            .filter_map(|(branch, routed)| Some((branch.when.as_ref()?, routed)))
        {
            when.report_mistake(dealt);
            when.records_in.increment(total);
            when.records_out.increment(routed.len() as u64);
        }
        routed
    }
}

/// Gives each of the records that one row became an id of its own.
fn number_parts(legs: &mut [Claimed]) {
    for parts in legs.chunk_by_mut(|a, b| a.claim.row == b.claim.row) {
        for (leg, index) in parts.iter_mut().zip(0..).skip(1) {
            let id = &mut leg.record.position.id;
            *id = id.and_then(|id| id.part(index));
        }
    }
}

/// Notes in each of a step's results which part of `record` it is.
#[inline]
fn divide(record: &Record, results: &mut [Record]) -> Result<(), RowError> {
    if results.len() > 1 {
        let parts = record.position.part.divide(results.len()).ok_or_else(|| {
            let message = "the numbers of parts that the steps make of one row multiply past 2^32";
            RowError::new(ErrorKind::TooLarge, message)
        })?;
        results.iter_mut().zip(parts).for_each(|(result, part)| result.position.part = part);
    }
    Ok(())
}

impl Built {
    fn report_mistake(&self, dealt: &mut Dealt) {
        if dealt.mistake.is_none() {
            dealt.mistake = self.transform.mistake().map(|error| error.at(&self.node));
        }
    }

    #[inline]
    fn apply(&self, record: &Record, results: &mut Vec<Record>) -> Result<(), RowError> {
        let applied = self.transform.apply(record, results);
        applied.and_then(|()| divide(record, results)).map_err(|error| {
            results.clear();
            error.at(&self.kind)
        })
    }
}
