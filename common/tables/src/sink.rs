//! The sink itself. It encodes each group while the one before it is being committed.

use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use faucet_core::policy::Retry;
use faucet_core::{
    Checkup, Ending, Monitor, Pace, Receipt, Record, Result, Sink, SinkContext, Upstream,
    async_trait, blocking,
};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::JoinSet;

use crate::config::Mapping;
use crate::fields::Fields;
use crate::layout::Layout;
use crate::rows::Rows;
use crate::session::Session;
use crate::{Database, Dialect, Table, TableConfig, turn};

/// How long an exclusive connection is kept with nothing to write.
const IDLE: Duration = Duration::from_secs(1);
/// Under load a commit costs as much as hundreds of rows, so they are this far apart.
const SPACING: Duration = Duration::from_millis(20);
/// How long closing waits for a write that the run has abandoned.
const CLOSE_PATIENCE: Duration = Duration::from_secs(5);

struct TableSink {
    encoder: Arc<Encoder>,
    batch_size: usize,
    /// The table as the last write found it.
    table: Arc<Table>,
    session: Arc<Mutex<Session>>,
    /// The commit under way, which must not outlive a run that has given up on it.
    loading: JoinSet<()>,
}

struct Encoder {
    mapping: Mapping,
    dialect: &'static Dialect,
    hashed_key_warning: Once,
}

/// A session, and for an exclusive database the turn that keeps other sinks' transactions out.
struct Held {
    session: OwnedMutexGuard<Session>,
    _turn: Option<OwnedMutexGuard<()>>,
}

async fn hold(session: &Arc<Mutex<Session>>) -> Held {
    let session = Arc::clone(session).lock_owned().await;
    let turn = match session.database.file() {
        Some(file) => Some(turn::of(file).lock_owned().await),
        None => None,
    };
    Held { session, _turn: turn }
}

impl TableConfig {
    /// Connects, and creates the table if its columns are known before any record is.
    pub async fn open(
        &self,
        dialect: &'static Dialect,
        database: impl Database,
        context: &SinkContext,
    ) -> Result<Box<dyn Sink>> {
        let mapping = self.mapping(&context.upstream)?;
        let fields = Fields::split(&[], &mapping);
        let session = self.session(dialect, database, &context.monitor, context.retry);
        let mut held = hold(&session).await;
        let opening = &mut held.session;
        opening.refresh().await?;
        if let Some(source) = opening.followed().await? {
            mapping.source.get_or_init(|| source);
        }
        opening.prepare(&fields).await?;
        if dialect.exclusive {
            tokio::spawn(release_when_idle(Arc::downgrade(&session)));
        }
        let table = Arc::clone(&opening.table);
        let encoder = Arc::new(Encoder { mapping, dialect, hashed_key_warning: Once::new() });
        let batch_size = self.batch_size.unwrap_or(dialect.batch_size);
        Ok(Box::new(TableSink { encoder, batch_size, table, session, loading: JoinSet::new() }))
    }

    /// Checks the connection, the table and its key, and changes nothing.
    pub async fn examine(
        &self,
        dialect: &'static Dialect,
        database: impl Database,
        upstream: &Upstream,
        checkup: &mut Checkup,
    ) -> Result<()> {
        let fields = Fields::split(&[], &self.mapping(upstream)?);
        let monitor = Monitor::new("doctor", dialect.name, "");
        let session = self.session(dialect, database, &monitor, Retry::default());
        let mut held = hold(&session).await;
        held.session.refresh().await?;
        checkup.pass(format!("connected to {}", dialect.name));
        checkup.note(held.session.rehearse(&fields).await);
        held.session.disconnect().await;
        Ok(())
    }

    fn session(
        &self,
        dialect: &'static Dialect,
        database: impl Database,
        monitor: &Monitor,
        retry: Retry,
    ) -> Arc<Mutex<Session>> {
        let (link, deadline) = (monitor.link(), retry.progress_deadline());
        let session = Session::new(self.clone(), dialect, Box::new(database), link, deadline);
        Arc::new(Mutex::new(session))
    }
}

impl Encoder {
    /// The rows, unless the session must look into the table first.
    fn encode(&self, records: &[Record], table: &Arc<Table>) -> Option<Rows> {
        let fields = Fields::split(records, &self.mapping);
        self.warn_of_hashed_key(&fields);
        let layout = Layout::new(&fields, table);
        let fits = (!table.exists || layout.key(&fields).is_some())
            && layout.missing_declared(&fields).is_none()
            && layout.missing_version(&fields).is_none()
            && layout.retype(&fields, table, self.dialect).is_none();
        fits.then(|| Rows::new(&fields, layout, table, self.dialect))
    }

    fn warn_of_hashed_key(&self, fields: &Fields) {
        if fields.has_hashed_id && self.mapping.key.iter().any(|key| key.as_str() == "msg_id") {
            self.hashed_key_warning.call_once(|| tracing::warn!(
                "a message has no message_id, so its key msg_id is a hash that a redelivery changes and an equal message can share; have producers set message_id, or use another key"
            ));
        }
    }
}

#[async_trait]
impl Sink for TableSink {
    fn pace(&self) -> Pace {
        let max_in_flight = self.batch_size.saturating_mul(2);
        Pace { group_rows: self.batch_size, max_in_flight, spacing: SPACING, ..Pace::default() }
    }

    async fn write(&mut self, records: Arc<[Record]>) -> Result<Receipt> {
        let (encoder, table) = (Arc::clone(&self.encoder), Arc::clone(&self.table));
        let group = Arc::clone(&records);
        // On one of the runtime's threads, this would hold up the commit that it is to overlap.
        let early = blocking(move || encoder.encode(&group, &table)).await;
        if let Some(mistake) = self.encoder.mapping.delete_when.as_ref().and_then(|it| it.mistake())
        {
            return Err(mistake.at("delete_when"));
        }
        let mut held = hold(&self.session).await;
        let session = &mut held.session;
        let encode = async {
            session.refresh().await?;
            match early.filter(|_| Arc::ptr_eq(&self.table, &session.table)) {
                Some(rows) => Ok(rows),
                None => session.plan(&Fields::split(&records, &self.encoder.mapping)).await,
            }
        };
        let rows = encode.await.map_err(|error| session.break_off(error))?;
        self.table = Arc::clone(&session.table);
        let (reporter, receipt) = Receipt::pending();
        while self.loading.try_join_next().is_some() {}
        self.loading.spawn(async move {
            reporter.report(held.session.load(rows).await);
            drop(held);
        });
        Ok(receipt)
    }

    async fn reconnect(&mut self) -> Result<()> {
        hold(&self.session).await.session.reconnect().await
    }

    async fn close(self: Box<Self>, _ending: Ending) -> Result<()> {
        if let Ok(mut session) = tokio::time::timeout(CLOSE_PATIENCE, self.session.lock()).await {
            session.disconnect().await;
        }
        Ok(())
    }
}

async fn release_when_idle(session: Weak<Mutex<Session>>) {
    loop {
        tokio::time::sleep(IDLE / 4).await;
        let Some(session) = session.upgrade() else { return };
        if let Ok(mut session) = session.try_lock_owned()
            && session.last_used.elapsed() >= IDLE
        {
            session.disconnect().await;
        }
    }
}
