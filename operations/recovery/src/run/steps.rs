//! Wraps a pipeline's steps, so that each record passes only those that it has yet to pass.

use std::sync::Arc;

use faucet_core::{
    Check, Error, ErrorKind, Pipeline, Record, Result, RowError, Step, Timestamps, Transform,
    TransformConfig,
};

use super::resume::{Gate, Marks, Point, Way};
use super::stateful;

pub fn wrap(pipeline: &mut Pipeline, marks: &Arc<Marks>) {
    let limits = pipeline.limits;
    let resumed = |step: Option<&Step>, output, point| {
        let gate = Gate { marks: Arc::clone(marks), output, point };
        let inner = step.map(|step| Arc::clone(&step.transform));
        let kind = step.map_or("replay", |step| &step.kind).to_owned();
        let transform: Arc<dyn TransformConfig> = match inner {
            Some(inner) if inner.stateful().is_some() => {
                Arc::new(stateful::Resumed { inner, gate, limits })
            }
            inner => Arc::new(Resumed { inner, gate }),
        };
        Step { kind, transform }
    };
    let wrap_all = |steps: &mut [Step], output, point: fn(usize) -> Point| {
        for (index, step) in steps.iter_mut().enumerate() {
            *step = resumed(Some(step), output, point(index));
        }
    };
    for input in &mut pipeline.inputs {
        wrap_all(&mut input.steps, None, Point::Input);
    }
    wrap_all(&mut pipeline.steps, None, Point::Shared);
    let when = |when: &Step| Arc::clone(&when.transform);
    let whens: Vec<_> = pipeline.outputs.iter().map(|out| out.when.as_ref().map(when)).collect();
    let elses: Vec<_> = pipeline.outputs.iter().map(|output| output.is_else).collect();
    for (index, output) in pipeline.outputs.iter_mut().enumerate() {
        wrap_all(&mut output.steps, Some(index), Point::Output);
        if whens.len() > 1 {
            // Even an output with no steps must filter what another is owed.
            output.steps.push(resumed(None, Some(index), Point::Sink));
        }
        if whens.len() > 1 || output.when.is_some() {
            let kind = output.when.as_ref().map_or("replay", |when| &when.kind).to_owned();
            let routing = Routing {
                whens: whens.clone(),
                elses: elses.clone(),
                marks: Arc::clone(marks),
                output: index,
            };
            output.when = Some(Step { kind, transform: Arc::new(routing) });
        }
    }
}

fn build(step: &Option<Arc<dyn TransformConfig>>) -> Result<Option<Box<dyn Transform>>> {
    step.as_ref().map(|step| step.build()).transpose()
}

/// A step, as its settings or once built. With no step inside it changes nothing.
#[derive(Debug)]
struct Resumed<T> {
    inner: Option<T>,
    gate: Gate,
}

impl TransformConfig for Resumed<Arc<dyn TransformConfig>> {
    fn check(&self, check: &mut Check) {
        self.inner.iter().for_each(|step| step.check(check));
    }

    fn trace(&self, timestamps: &mut Timestamps) {
        self.inner.iter().for_each(|step| step.trace(timestamps));
    }

    fn build(&self) -> Result<Box<dyn Transform>> {
        Ok(Box::new(Resumed { inner: build(&self.inner)?, gate: self.gate.clone() }))
    }
}

impl Transform for Resumed<Box<dyn Transform>> {
    fn apply(&self, record: &Record, out: &mut Vec<Record>) -> Result<(), RowError> {
        match (self.gate.way(record), &self.inner) {
            (Way::Filter, _) => {}
            (Way::Through(_), Some(step)) => {
                let first = out.len();
                step.apply(record, out)?;
                // A step may have made its results from nothing.
                out[first..].iter_mut().for_each(|made| made.position.id = record.position.id);
            }
            _ => out.push(record.clone()),
        }
        Ok(())
    }

    fn mistake(&self) -> Option<Error> {
        self.inner.as_ref()?.mistake()
    }
}

/// The `when` of one output, which knows those of the others.
#[derive(Debug)]
struct Routing<T> {
    whens: Vec<Option<T>>,
    elses: Vec<bool>,
    marks: Arc<Marks>,
    output: usize,
}

impl TransformConfig for Routing<Arc<dyn TransformConfig>> {
    fn check(&self, check: &mut Check) {
        self.whens[self.output].iter().for_each(|when| when.check(check));
    }

    fn build(&self) -> Result<Box<dyn Transform>> {
        let whens = self.whens.iter().map(build).collect::<Result<_>>()?;
        Ok(Box::new(Routing {
            whens,
            elses: self.elses.clone(),
            marks: Arc::clone(&self.marks),
            output: self.output,
        }))
    }
}

impl Routing<Box<dyn Transform>> {
    fn matches(&self, output: usize, record: &Record) -> Result<bool, RowError> {
        let Some(when) = &self.whens[output] else {
            let mut others = (0..self.whens.len()).filter(|other| !self.elses[*other]);
            return Ok(
                !self.elses[output] || others.all(|other| self.matches(other, record) == Ok(false))
            );
        };
        let mut passed = Vec::new();
        when.apply(record, &mut passed).map(|()| !passed.is_empty())
    }

    fn takes(&self, record: &Record) -> Result<bool, RowError> {
        let resume = self.marks.of(record);
        match resume.and_then(|resume| Some((resume.output?, resume.point))) {
            Some((owed, point)) if point > Point::When => Ok(owed == self.output),
            // A letter that starts over must not vanish because the steps now send it elsewhere.
            Some((owed, point)) if point < Point::When => match owed == self.output {
                true if !self.matches(owed, record)? => Err(RowError::new(
                    ErrorKind::Route,
                    "it no longer matches the `when` of the output that lacks it",
                )),
                is_owed => Ok(is_owed),
            },
            // The other outputs have had it. If only they match, the first of them takes it to
            // filter it, since a record that none takes has failed.
            Some((owed, _)) if owed != self.output => {
                let matches = |output: &usize| self.matches(*output, record).unwrap_or(true);
                Ok(!matches(&owed) && (0..self.whens.len()).find(matches) == Some(self.output))
            }
            _ => self.matches(self.output, record),
        }
    }
}

impl Transform for Routing<Box<dyn Transform>> {
    fn apply(&self, record: &Record, out: &mut Vec<Record>) -> Result<(), RowError> {
        out.extend(self.takes(record)?.then(|| record.clone()));
        Ok(())
    }

    fn mistake(&self) -> Option<Error> {
        self.whens[self.output].as_ref()?.mistake()
    }
}
