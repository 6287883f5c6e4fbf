//! `lookup`: adds to each record the row that has its key.

mod cache;
mod file;
mod http;
#[cfg(feature = "postgres")]
mod postgres;
mod term;

use bytes::Bytes;
use faucet_core::json::Json;
use faucet_core::record::View;
use faucet_core::{
    Check, Checkup, Claim, Path, Record, Result, Results, RowError, Seconds, StatefulConfig,
    StatefulTransform, StepContext, Timestamps, TransformConfig, async_trait,
};
use faucet_transforms::Target;
pub use file::FileTable;
pub use http::HttpTable;
#[cfg(feature = "postgres")]
pub use postgres::PostgresTable;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use term::Term;

use crate::{Key, failed};

/// Adds to each record the row of a file, table or HTTP service that has the record's key.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct LookupConfig {
    /// What to look for: a path such as `customer_id`, or a template such as `{{ region }}-{{ id }}`.
    pub key: Key,
    /// Where the row goes in the record. It replaces what is there.
    pub into: Path,
    /// Where the rows are.
    pub from: LookupSource,
    /// How long a row from a server is used before it is asked for again. A file is read once.
    #[serde(default = "a_minute")]
    pub cache_secs: Seconds,
    /// What to do when no row has the key, or the record has no key.
    #[serde(default, deserialize_with = "faucet_transforms::named_or_null")]
    pub on_missing: OnMissing,
}

fn a_minute() -> Seconds {
    Seconds::new(60)
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "config", rename_all = "snake_case")]
pub enum LookupSource {
    /// A file in any format that the file source reads. It is held in memory.
    File(FileTable),
    /// The JSON that a GET of `url` gives, in which `{{ key }}` is the key. A 404 is no row.
    Http(HttpTable),
    /// A Postgres table or view. It needs the cargo feature `sink-postgres`, which is a default.
    #[cfg(feature = "postgres")]
    Postgres(PostgresTable),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnMissing {
    /// A row error.
    #[default]
    Error,
    /// Put null in the row's place.
    Null,
}

/// What a table has for one key: a row as JSON on one line, or none.
type Answer = Result<Option<Bytes>, RowError>;

#[async_trait]
trait Table: Send {
    /// What it looks for, given a record and its key.
    fn term(&self, key: Term, _view: &View<'_>) -> Result<Term, RowError> {
        Ok(key)
    }

    /// An answer for each term, in order. It waits out an outage, and an error ends the run.
    async fn find(&mut self, terms: &[&Term]) -> Result<Vec<Answer>>;
}

impl TransformConfig for LookupConfig {
    fn check(&self, check: &mut Check) {
        Target::new(&self.into, "into", check);
        let mut own = Check::default();
        match &self.from {
            LookupSource::File(file) => file.check(&mut own),
            LookupSource::Http(service) => service.check(&mut own),
            #[cfg(feature = "postgres")]
            LookupSource::Postgres(table) => table.check(&mut own),
        }
        let key = |key: &str| format!("from.config.{key}");
        own.errors.into_iter().for_each(|it| check.error(&key(&it.key), it.message));
        own.warnings.into_iter().for_each(|it| check.warn(&key(&it.key), it.message));
    }

    fn is_repeatable(&self) -> bool {
        self.file().is_some_and(std::path::Path::is_file)
    }

    fn file(&self) -> Option<&std::path::Path> {
        match &self.from {
            LookupSource::File(lookup) => Some(lookup.path.as_ref()),
            LookupSource::Http(_) => None,
            #[cfg(feature = "postgres")]
            LookupSource::Postgres(_) => None,
        }
    }

    fn trace(&self, timestamps: &mut Timestamps) {
        timestamps.remove(&self.into);
    }

    fn stateful(&self) -> Option<&dyn StatefulConfig> {
        Some(self)
    }
}

#[async_trait]
impl StatefulConfig for LookupConfig {
    fn remembers(&self) -> bool {
        false
    }

    fn connects(&self) -> bool {
        !matches!(self.from, LookupSource::File(_))
    }

    async fn examine(&self, checkup: &mut Checkup) -> Result<()> {
        match &self.from {
            LookupSource::File(file) => file.examine(checkup).await,
            LookupSource::Http(service) => service.examine(checkup).await,
            #[cfg(feature = "postgres")]
            LookupSource::Postgres(table) => table.examine(checkup).await,
        }
    }

    async fn open(&self, context: StepContext) -> Result<Box<dyn StatefulTransform>> {
        let (table, name): (Box<dyn Table>, _) = match &self.from {
            LookupSource::File(file) => {
                (Box::new(file.load(context.limits).await?), file.path.clone())
            }
            LookupSource::Http(service) => {
                let service = service.open(&context).await?;
                let name = service.caller.server().to_string();
                (Box::new(cache::Cached::new(service, self.cache_secs.0)), name)
            }
            #[cfg(feature = "postgres")]
            LookupSource::Postgres(table) => {
                let cached = cache::Cached::new(table.open(&context).await?, self.cache_secs.0);
                (Box::new(cached), format!("table {}", table.table_name))
            }
        };
        Ok(Box::new(Lookup {
            key: self.key.clone(),
            target: Target::new(&self.into, "into", &mut Check::default()),
            on_missing: self.on_missing,
            name,
            table,
        }))
    }
}

struct Lookup {
    key: Key,
    target: Target,
    on_missing: OnMissing,
    /// How errors name the table.
    name: String,
    table: Box<dyn Table>,
}

#[async_trait]
impl StatefulTransform for Lookup {
    async fn apply(&mut self, records: Vec<(Record, Claim)>, results: &mut Results) -> Result<()> {
        let (records, claims): (Vec<_>, Vec<_>) = records.into_iter().unzip();
        let views = Vec::from_iter(records.iter().map(Record::view));
        let terms = Vec::from_iter(views.iter().map(|view| {
            Term::of(&self.key, view)?.map(|key| self.table.term(key, view)).transpose()
        }));
        let wanted = Vec::from_iter(terms.iter().flatten().flatten());
        let mut answers = self.table.find(&wanted).await?.into_iter();
        for ((view, term), claim) in views.into_iter().zip(terms).zip(claims) {
            let joined = term.and_then(|term| match term {
                Some(_) => {
                    self.join(&view, answers.next().expect("each term has an answer")?, true)
                }
                None => self.join(&view, None, false),
            });
            match joined {
                Ok(record) => results.pass(record, claim),
                Err(error) => results.fail(view.record().clone(), claim, error),
            }
        }
        Ok(())
    }
}

impl Lookup {
    fn join(&self, view: &View<'_>, row: Option<Bytes>, has_key: bool) -> Result<Record, RowError> {
        let Self { key, name, .. } = self;
        match (row, self.on_missing) {
            (Some(row), _) => self.target.put(view, Json::trusted(&row)),
            (None, OnMissing::Null) => self.target.put(view, Json::NULL),
            (None, OnMissing::Error) => Err(failed(match has_key {
                true => format!("{name} has no row for this {key}; add one, or set on_missing"),
                false => format!("the record has no key: {key} is missing or null"),
            })),
        }
    }
}
