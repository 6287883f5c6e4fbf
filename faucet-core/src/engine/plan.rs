//! Cuts a pipeline at its stateful steps into segments of pure ones.

use std::sync::Arc;

use super::segment::{Branch, Condition, Location, PureStep, Segment};
use crate::{Monitor, Pipeline, Result, StatefulConfig, Step, Taps};

pub struct Plan<'p> {
    /// The segment behind each input, and then behind each stateful step.
    pub segments: Vec<Segment>,
    /// Destinations are numbered: first the outputs, and then these.
    pub stateful: Vec<StatefulStep<'p>>,
}

pub struct StatefulStep<'p> {
    pub kind: &'p str,
    pub config: &'p dyn StatefulConfig,
    pub location: Location,
    pub monitor: Monitor,
}

#[derive(Clone)]
enum Built {
    Pure(Arc<PureStep>),
    /// Its index in [`Plan::stateful`].
    Stateful(usize),
}

struct Builder<'p> {
    pipeline: &'p Pipeline,
    taps: Taps,
    stateful: Vec<StatefulStep<'p>>,
    behind_stateful: Vec<Segment>,
}

impl<'p> Plan<'p> {
    pub fn new(pipeline: &'p Pipeline, taps: &Taps) -> Result<Self> {
        let mut builder = Builder {
            pipeline,
            taps: taps.clone(),
            stateful: Vec::new(),
            behind_stateful: Vec::new(),
        };
        let mut branches = Vec::new();
        for (index, output) in pipeline.outputs.iter().enumerate() {
            let when = match &output.when {
                None if output.is_else => Condition::Else,
                None => Condition::Always,
                Some(step) => {
                    let monitor = builder.monitor(step, &format!("{}.when", output.name));
                    Condition::Passes(PureStep::build(step, Location::When(index), &monitor, taps)?)
                }
            };
            let owner = format!("{}.", output.name);
            let steps = builder.build(&owner, &output.steps, |at| Location::Output(index, at))?;
            let sink = [Branch { when: Condition::Always, steps: Vec::new(), to: index }];
            let Segment { steps, branches: next } = builder.cut(&steps, Segment::before(&sink));
            branches.push(Branch { when, steps, to: next[0].to });
        }
        let shared = builder.build("", &pipeline.steps, Location::Shared)?;
        let shared = builder.cut(&shared, Segment::before(&branches));
        let mut segments = Vec::new();
        for input in &pipeline.inputs {
            let own = builder.build(&format!("{}.", input.name), &input.steps, Location::Input)?;
            segments.push(builder.cut(&own, shared.clone()));
        }
        segments.append(&mut builder.behind_stateful);
        Ok(Self { segments, stateful: builder.stateful })
    }
}

impl<'p> Builder<'p> {
    fn monitor(&self, step: &Step, node: &str) -> Monitor {
        Monitor::new(&self.pipeline.name, &step.kind, node)
    }

    fn build(
        &mut self,
        owner: &str,
        steps: &'p [Step],
        locate: impl Fn(usize) -> Location,
    ) -> Result<Vec<Built>> {
        let build = |(index, step): (usize, &'p Step)| {
            let monitor = self.monitor(step, &format!("{owner}transforms[{index}]"));
            let (kind, location) = (&*step.kind, locate(index));
            let Some(config) = step.transform.stateful() else {
                return PureStep::build(step, location, &monitor, &self.taps).map(Built::Pure);
            };
            self.stateful.push(StatefulStep { kind, config, location, monitor });
            self.behind_stateful.push(Segment::before(&[]));
            Ok(Built::Stateful(self.stateful.len() - 1))
        };
        steps.iter().enumerate().map(build).collect()
    }

    /// Puts steps in front of a segment, and gives the segment that starts with the first of them.
    fn cut(&mut self, steps: &[Built], mut rest: Segment) -> Segment {
        for step in steps.iter().rev() {
            match step {
                Built::Pure(step) => rest.steps.insert(0, Arc::clone(step)),
                Built::Stateful(index) => {
                    let to = self.pipeline.outputs.len() + index;
                    let only = [Branch { when: Condition::Always, steps: Vec::new(), to }];
                    self.behind_stateful[*index] =
                        std::mem::replace(&mut rest, Segment::before(&only));
                }
            }
        }
        rest
    }
}
