//! Decides which messages a command takes. What it cannot decide is not taken.

use faucet_core::json::{Json, Kind};
use faucet_core::record::{Decoded, Message};
use faucet_core::{Check, Error, Record, Result, Transform, TransformConfig};
use faucet_transforms::JqConfig;

use super::Selection;
use super::names::Unseen;

/// A jq program that one of the command's options gave.
pub struct Program {
    option: &'static str,
    step: Box<dyn Transform>,
    outputs: Vec<Record>,
}

impl Program {
    pub fn new(option: &'static str, text: &str) -> Result<Self> {
        let (config, mut check) = (JqConfig { program: text.to_owned() }, Check::default());
        config.check(&mut check);
        match check.errors.first() {
            Some(fault) => Err(Error::config(format!("{option}: {}", fault.message))),
            None => Ok(Self { option, step: config.build()?, outputs: Vec::new() }),
        }
    }

    pub fn run(&mut self, record: &Record) -> Result<&[Record], String> {
        self.outputs.clear();
        match self.step.apply(record, &mut self.outputs) {
            Ok(()) => Ok(&self.outputs),
            Err(error) => Err(format!("{} failed: {}", self.option, error.message)),
        }
    }

    /// The record as an edit leaves it.
    pub fn edit(&mut self, record: &Record) -> Result<Record, String> {
        match self.run(record)? {
            [edited] if edited.payload() == "null" => Err("--edit gave null".to_owned()),
            [edited] => refuse_ruin(record, edited).map(|()| edited.clone()),
            [] => Err("--edit gave no result; pick messages with --where".to_owned()),
            _ => Err("--edit gave several results for one message".to_owned()),
        }
    }
}

pub enum Verdict {
    /// It matches, and this is what to send.
    Take(Record),
    /// It matches, but has nowhere to go.
    Stuck(&'static str),
    Other,
    Unjudged(String),
}

type Objection = Box<dyn Fn(&Message) -> Option<&'static str> + Send>;

#[derive(Default)]
pub struct Selector {
    condition: Option<Program>,
    unseen: Unseen,
    edit: Option<Program>,
    /// The edit is only tried, and matches are handed on as they are.
    tries_edit: bool,
    objection: Option<Objection>,
    pub limit: Option<u64>,
}

impl Selector {
    pub fn new(selection: &Selection) -> Result<Self> {
        let mut selector = Self { limit: selection.limit, ..Self::default() };
        if let Some(text) = &selection.condition {
            selector.condition = Some(Program::new("--where", text)?);
            selector.unseen = Unseen::of(text)?;
        }
        Ok(selector)
    }

    pub fn editing(self, edit: Option<&str>, only_tries: bool) -> Result<Self> {
        let edit = edit.map(|text| Program::new("--edit", text)).transpose()?;
        Ok(Self { edit, tries_edit: only_tries, ..self })
    }

    /// `objection` says why a match has nowhere to go.
    pub fn unless(
        self,
        objection: impl Fn(&Message) -> Option<&'static str> + Send + 'static,
    ) -> Self {
        Self { objection: Some(Box::new(objection)), ..self }
    }

    /// Whether it may pass over messages in the usual course of things.
    pub fn is_choosy(&self) -> bool {
        self.condition.is_some() || self.edit.is_some()
    }

    pub fn unseen_paths(&self) -> impl Iterator<Item = String> {
        self.unseen.paths()
    }

    pub fn judge(&mut self, record: &Record) -> Verdict {
        self.try_judge(record).unwrap_or_else(Verdict::Unjudged)
    }

    fn try_judge(&mut self, record: &Record) -> Result<Verdict, String> {
        let view = record.view();
        self.unseen.check(&view)?;
        if let Some(condition) = &mut self.condition
            && !holds(condition.run(record)?)?
        {
            return Ok(Verdict::Other);
        }
        if let Some(objection) = &self.objection
            && let Some(reason) = view.message().ok().flatten().and_then(objection)
        {
            return Ok(Verdict::Stuck(reason));
        }
        let edited = self.edit.as_mut().map(|edit| edit.edit(record)).transpose()?;
        Ok(Verdict::Take(edited.filter(|_| !self.tries_edit).unwrap_or_else(|| record.clone())))
    }
}

/// A move keeps no original, and `.a == 1` for `.a = 1` would leave only `false` of each body.
fn refuse_ruin(record: &Record, edited: &Record) -> Result<(), String> {
    if edited.body_format().is_some() {
        return Ok(());
    }
    let kind = |record: &Record| record.view().json().map(Json::kind).ok();
    let is_whole = |kind| matches!(kind, Kind::Object | Kind::Array);
    match (record.view().decoded(), kind(edited)) {
        (Ok(Decoded::Bytes(_)), _) => Err("--edit cannot change a binary body".to_owned()),
        (Ok(Decoded::Text(_)), Some(Kind::String)) => Ok(()),
        (_, Some(after)) if !is_whole(after) && kind(record).is_some_and(is_whole) => Err(format!(
            "--edit gave {} in place of the whole body; change a field with = or |=",
            after.described()
        )),
        _ => Ok(()),
    }
}

/// Unlike jq it takes nothing but `true` for true, since `.a = 1` for `.a == 1` gives an object.
fn holds(outputs: &[Record]) -> Result<bool, String> {
    outputs.iter().try_fold(false, |any, output| match &output.payload()[..] {
        b"true" => Ok(true),
        b"false" | b"null" => Ok(any),
        _ => {
            let view = output.view();
            let kind = view.json().map_or("a value", |value: Json<'_>| value.kind().described());
            Err(format!("--where gave {kind}, not true or false; compare with =="))
        }
    })
}
