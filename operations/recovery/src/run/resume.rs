//! Where a stored row joins its pipeline again.

use std::num::NonZeroU64;
use std::sync::{Arc, Mutex};

use faucet_core::dead_letter::{Envelope, Place, Stage};
use faucet_core::record::RecordId;
use faucet_core::{ErrorKind, Pipeline, Record, Step};
use indexmap::IndexSet;

use crate::lock;

/// The points on a record's way through a pipeline, in order. A number is a step's index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub enum Point {
    #[default]
    Source,
    Input(usize),
    Shared(usize),
    /// As `When`, for a row that the other outputs may not have had.
    Routing,
    When,
    Output(usize),
    Sink,
}

/// Inputs and outputs are given by their index.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Resume {
    pub input: usize,
    /// The one output that lacks the row. With none, they all do.
    pub output: Option<usize>,
    /// The first point that the row has yet to pass.
    pub point: Point,
    /// The types of the steps that have made the row what it is, if its letter says.
    pub history: Option<Vec<String>>,
    /// How many of the pipeline's present steps lie before `point`.
    pub skipped: usize,
}

impl Resume {
    /// Before the first step.
    pub fn at_start(letter: &Envelope, pipeline: &Pipeline) -> Result<Self, String> {
        let place = &letter.place;
        let absent = |role: &str, name: &str| format!("the pipeline has no {role} named {name:?}");
        let input = pipeline.inputs.iter().position(|input| input.name == place.source);
        let input = input.ok_or_else(|| absent("input", &place.source))?;
        let output = place.sink.as_ref().or(letter.only_for.as_ref()).map(|name| {
            let output = pipeline.outputs.iter().position(|output| output.name == *name);
            output.ok_or_else(|| absent("output", name))
        });
        let point = if place.stage == Stage::Source { Point::Source } else { Point::Input(0) };
        Ok(Self {
            input,
            output: output.transpose()?,
            point,
            history: Some(Vec::new()),
            skipped: 0,
        })
    }

    /// Where the row failed, or why this pipeline has no such place.
    pub fn at_failure(letter: &Envelope, pipeline: &Pipeline) -> Result<Self, String> {
        let (place, Self { input, output, .. }) =
            (&letter.place, Self::at_start(letter, pipeline)?);
        let point = match (output.filter(|_| place.sink.is_some()), place.stage, place.step) {
            (None, Stage::Source, _) => Point::Source,
            (None, Stage::Transform, Some(step)) => {
                let own = &pipeline.inputs[input].steps;
                ensure_unmoved(step, place, own.iter().chain(&pipeline.steps))?;
                step.checked_sub(own.len()).map_or(Point::Input(step), Point::Shared)
            }
            (None, ..) => return Err("it does not say where it failed".to_owned()),
            (Some(_), Stage::Sink, _) => Point::Sink,
            (Some(output), _, Some(step)) => {
                ensure_unmoved(step, place, pipeline.outputs[output].steps.iter())?;
                Point::Output(step)
            }
            (Some(_), _, None) if letter.error.kind == ErrorKind::Route => Point::Routing,
            (Some(_), _, None) => Point::When,
        };
        let skipped = pipeline.steps_before(place).len();
        Ok(Self { input, output, point, history: letter.history.clone(), skipped })
    }

    /// Corrects the letter of a row that failed again, which the engine took to be a new one.
    pub fn amend(&self, letter: &mut Envelope, pipeline: &Pipeline) {
        let since = pipeline.steps_before(&letter.place).into_iter().skip(self.skipped);
        letter.history = self.history.clone().map(|old| old.into_iter().chain(since).collect());
        let owed = self.output.filter(|_| letter.place.sink.is_none());
        letter.only_for = owed.map(|output| pipeline.outputs[output].name.clone());
    }
}

/// The steps before `step` must still be those that the row has passed. Otherwise it would pass
/// one twice, or miss one.
fn ensure_unmoved<'a>(
    step: usize,
    place: &Place,
    steps: impl Iterator<Item = &'a Step>,
) -> Result<(), String> {
    let before: Vec<_> = steps.take(step).map(|step| step.kind.as_str()).collect();
    if before.len() == step && (place.passed.is_empty() || place.passed == before) {
        return Ok(());
    }
    Err(format!(
        "the steps that it had passed, {:?}, are now {before:?}; restore them, or edit its step and passed",
        place.passed
    ))
}

/// Lets a record carry its [`Resume`] in its id, which is never stored: the rows that resume at
/// one place count as one input.
#[derive(Debug)]
pub struct Marks {
    first_input: NonZeroU64,
    places: Mutex<IndexSet<Arc<Resume>>>,
}

impl Marks {
    pub fn new() -> Self {
        // The upper half of the range is left for the places.
        let first_input = NonZeroU64::MIN.saturating_add(RecordId::new_input().get() / 2);
        Self { first_input, places: Mutex::default() }
    }

    /// `row` must rise with each call.
    pub fn mark(&self, record: &mut Record, resume: Resume, row: u64) {
        let (index, _) = lock(&self.places).insert_full(resume.into());
        record.position.id = RecordId::new(self.first_input.saturating_add(index as u64), row);
    }

    pub fn of(&self, record: &Record) -> Option<Arc<Resume>> {
        let index = record.position.id?.input.get().checked_sub(self.first_input.get())?;
        lock(&self.places).get_index(index.try_into().ok()?).cloned()
    }
}

/// Stands in front of one step.
#[derive(Debug, Clone)]
pub struct Gate {
    pub marks: Arc<Marks>,
    /// The output whose step it is.
    pub output: Option<usize>,
    pub point: Point,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// The record is for another output.
    Filter,
    /// It has passed the step before.
    Around,
    /// It is for this output alone, or for all.
    Through(Option<usize>),
}

impl Gate {
    pub fn way(&self, record: &Record) -> Way {
        let Some(resume) = self.marks.of(record) else { return Way::Through(None) };
        match (resume.output, self.output) {
            (Some(owed), Some(own)) if owed != own => Way::Filter,
            _ if resume.point > self.point => Way::Around,
            (owed, own) => Way::Through(owed.filter(|_| own.is_none())),
        }
    }
}
