//! `jq`: runs a program on each record.

mod assignment;
mod builtins;
mod constants;
mod dialect;
mod memory;
mod meter;
mod paths;
mod program;
mod reads;
mod regex;
mod value;

use bytes::Bytes;
use faucet_core::json::Composer;
use faucet_core::record::{Header, Properties, Table, View};
use faucet_core::{Check, Record, RowError, Transform};
use jaq_core::{Ctx, Exn, Vars};
use jaq_json::Val;
use meter::{Meter, Metered};
pub use paths::JqPath;
use program::Program;
use schemars::JsonSchema;
use serde::Deserialize;
use value::Unparsed;

use crate::edit::metadata::{ADDRESS, READ_ONLY};
use crate::{failed, limits};

/// Runs a jq program on each record. Each of its outputs is a record; none means filtered.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct JqConfig {
    /// The program. `$meta` holds the record's metadata, as in `$meta.routing_key` or
    /// `$meta.headers.tenant`.
    pub program: String,
}

impl JqConfig {
    /// The paths to keys that the program spells out, each after the shorter ones that it begins with.
    pub fn paths(&self) -> Vec<JqPath> {
        let parsed = jaq_core::load::parse(&self.program, |parser| parser.term());
        parsed.map(|mut term| paths::spelt_paths(&mut term)).unwrap_or_default()
    }

    fn step(&self, check: &mut Check) -> Option<Program> {
        Program::compile(&self.program).map_err(|fault| check.error("program", fault)).ok()
    }
}

transform_config!(
    JqConfig,
    fn is_repeatable(&self) -> bool {
        Program::compile(&self.program).is_ok_and(|program| !program.uses_time)
    }
);

impl Transform for Program {
    fn apply(&self, record: &Record, out: &mut Vec<Record>) -> Result<(), RowError> {
        meter::guarded(|| self.run(record, out))
    }
}

impl Program {
    fn run(&self, record: &Record, out: &mut Vec<Record>) -> Result<(), RowError> {
        let view = record.view();
        // A body that could not be read would only seem to lack any field but `data`.
        let only_data =
            self.fields.as_ref().is_some_and(|own| own.iter().all(|name| name == "data"));
        let payload = if only_data { view.json() } else { view.fields() };
        let payload = Bytes::copy_from_slice(payload?.bytes());
        let mut unparsed = Unparsed::default();
        let input = unparsed.read(&payload, self.fields.as_deref())?;
        let meta = self.uses_meta.then(|| metadata(&view)).transpose()?;
        let meter = Meter::new(self, payload.len());
        let context = Ctx::<Metered>::new(&meter, Vars::new(meta));
        let (is_input, mut bytes) = (value::recognizer(&input), 0);
        for (earlier, output) in self.filter.id.run((context, input)).enumerate() {
            let output = output.map_err(|exception| self.row_error(exception))?;
            let text = if is_input(&output) { None } else { Some(text_of(output, &unparsed)?) };
            bytes += text.as_ref().map_or(0, Vec::len);
            limits::check_output(earlier + 1, bytes)?;
            let changed = text.filter(|text| *text != payload);
            out.push(changed.map_or_else(|| record.clone(), |text| view.with_json(text)));
        }
        Ok(())
    }

    fn row_error(&self, exception: Exn<'_, Val>) -> RowError {
        match exception.get_err() {
            Ok(error) => failed(self.explain(error)),
            Err(_) => failed("the program called halt; use empty to leave a record out"),
        }
    }
}

fn text_of(output: Val, unparsed: &Unparsed<'_>) -> Result<Vec<u8>, RowError> {
    let mut text = Vec::with_capacity(256);
    unparsed.write(&output, &mut text).inspect_err(|_| value::dispose(output))?;
    Ok(text)
}

/// Every `@name` that has a value, and `headers` in any case.
fn metadata(view: &View<'_>) -> Result<Val, RowError> {
    let mut text = Vec::new();
    let mut object = Composer::object(&mut text);
    for name in READ_ONLY.iter().chain(&ADDRESS).chain(Properties::NAMES) {
        // An outbox row's columns are of more use than its number.
        let columns = view.message()?.filter(|_| *name == "row").and_then(|own| own.row.as_ref());
        if let Some(columns) = columns {
            columns.write_json(object.field(name));
        } else if let Some(value) = view.metadata(name)? {
            value.write_json(object.field(name));
        }
    }
    let headers = view.metadata("headers")?.unwrap_or(Header::Table(Table::default()));
    headers.write_json(object.field("headers"));
    object.end();
    value::read(&text.into())
}
