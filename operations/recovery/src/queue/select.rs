//! Decides which messages a command takes. What it cannot decide is not taken.

use faucet_core::json::Json;
use faucet_core::record::{Message, View};
use faucet_core::{Check, Error, Path, Record, Result, Transform, TransformConfig};
use faucet_transforms::{JqConfig, suggest};

use super::Selection;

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
            [edited] => Ok(edited.clone()),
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
    /// The fields that the condition names, and that no message has had yet.
    unseen: Vec<Path>,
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
            let mut fields = JqConfig { program: text.clone() }.fields().unwrap_or_default();
            fields.sort();
            fields.dedup();
            selector.unseen = fields.iter().map(|name| Path::field(name)).collect();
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

    pub fn unseen_fields(&self) -> impl Iterator<Item = &str> {
        self.unseen.iter().map(Path::as_str)
    }

    pub fn judge(&mut self, record: &Record) -> Verdict {
        self.try_judge(record).unwrap_or_else(Verdict::Unjudged)
    }

    fn try_judge(&mut self, record: &Record) -> Result<Verdict, String> {
        let view = record.view();
        self.check_names(&view)?;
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

    /// To jq a mistyped field is null, so `.tennant != "a"` would take everything.
    fn check_names(&mut self, view: &View<'_>) -> Result<(), String> {
        if self.unseen.is_empty() {
            return Ok(());
        }
        let Ok(body) = view.json() else { return Ok(()) };
        self.unseen.retain(|field| body.get(field.as_str()).is_none());
        for field in &self.unseen {
            if let Some(meant) = suggest(field, view) {
                let meant = match meant.strip_prefix('@') {
                    Some(name) => format!("$meta.{name}"),
                    None => format!(".{meant}"),
                };
                return Err(format!(
                    "--where names .{}, which no message has had; did you mean {meant}?",
                    field.as_str()
                ));
            }
        }
        Ok(())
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
