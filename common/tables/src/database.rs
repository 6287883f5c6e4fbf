//! What a database must provide.

use faucet_core::{Error, Link, Result, async_trait};

use crate::{Run, Table, TableName};

/// The ways in which the databases differ.
pub struct Dialect {
    pub name: &'static str,
    /// The most rows in a transaction, unless the user says otherwise.
    pub batch_size: usize,
    /// It has a `NUMERIC` type that holds any number exactly.
    pub has_exact_numbers: bool,
    /// Names that differ only in the case of ASCII letters are the same name.
    pub ignores_case: bool,
    pub max_name_bytes: usize,
    /// Names that no column may have.
    pub reserved_columns: &'static [&'static str],
    /// Its text and JSON types can hold the character NUL.
    pub holds_nul: bool,
    /// The brackets around the text form of a list.
    pub list_brackets: [u8; 2],
    /// Appends the text form of binary data.
    pub write_bytes: fn(&[u8], &mut Vec<u8>),
    /// A connection locks everyone else out, so it is given up while there is nothing to write,
    /// and the sinks of one file take turns.
    pub exclusive: bool,
}

#[async_trait]
pub trait Database: Send + Sync + 'static {
    /// A connection that breaks while idle takes `link` down.
    async fn connect(&self, link: &Link) -> Result<Box<dyn Connection>>;

    /// For an exclusive database, its file, in the spelling that every sink gives it.
    fn file(&self) -> Option<std::path::PathBuf> {
        None
    }
}

#[async_trait]
pub trait Connection: Send {
    async fn describe(&mut self, name: &TableName) -> Result<Table, Fault>;

    /// Runs statements that are separated by semicolons.
    async fn execute(&mut self, sql: &str) -> Result<(), Fault>;

    /// Begins a transaction with statements that create or change `table`.
    async fn begin_change(&mut self, table: &Table, statements: &str) -> Result<(), Fault>;

    async fn roll_back(&mut self) -> Result<(), Fault> {
        self.execute("ROLLBACK").await
    }

    async fn commit(&mut self) -> Result<(), Fault> {
        self.execute("COMMIT").await
    }

    /// Runs a query whose result is one `BIGINT`.
    async fn count(&mut self, sql: &str) -> Result<usize, Fault>;

    /// Adds rows, within a transaction that the caller commits. Returns how many were added.
    async fn copy(&mut self, target: Target<'_>, run: Run) -> Result<usize, Fault>;

    /// Fails if the last refusal, of a row with values for `columns`, was the table's own fault.
    async fn rule_out_table(&mut self, _: &Table, _columns: &[String]) -> Result<(), Fault> {
        Ok(())
    }

    async fn close(self: Box<Self>) {}
}

#[derive(Debug, Clone, Copy)]
pub enum Target<'a> {
    Table(&'a TableName),
    /// The temporary table [`crate::STAGING`].
    Staging,
}

#[derive(Debug)]
pub enum Fault {
    /// Some row is at fault, for this reason. The others could be written without it.
    Refused(String),
    /// The database cut a statement short. One with fewer rows may finish.
    TimedOut(Error),
    Failed(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Where no row is being written, a refusal ends the run.
impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(reason) => Self::fatal(reason),
            Fault::TimedOut(error) | Fault::Failed(error) => error,
        }
    }
}
