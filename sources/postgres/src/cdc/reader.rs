//! A run of `postgres_cdc`: it takes the lock, makes what a first run needs, and reconnects.

use std::convert::Infallible;
use std::time::Duration;

use faucet_common_postgres::wire::Wire;
use faucet_common_postgres::{Address, Purpose};
use faucet_core::consume::Mode;
use faucet_core::{Error, Result, SourceContext};
use metrics::Gauge;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::catalog::{ANY_STANDBY, Publication, Server, Table};
use super::decoder::Gathered;
use super::progress::{History, Progress};
use super::slot::{self, Names, Slot, Standing, lsn_text};
use super::snapshot::Snapshot;
use super::{CdcConfig, stream};
use crate::endpoint;
use crate::page::Page;
use crate::task::{CLOSE_PATIENCE, Outlet, Presence, STANDBY_INTERVAL};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// How long the server gets to act on the last confirmation, before it is told in another way.
const FAREWELL: Duration = Duration::from_secs(2);

pub struct Reader {
    pub config: CdcConfig,
    pub context: SourceContext,
    pub names: Names,
    pub outlet: Outlet,
    pub presence: Presence,
    pub progress: Progress,
    pub gathered: Gathered,
    /// Where a static run ends, once that is known.
    pub end: Option<u64>,
    /// The engine has been told that no more rows come.
    pub has_ended: bool,
    /// A snapshot that is read to its end, and whose slot is still the pending one.
    unconfirmed: Option<Snapshot>,
    /// It has had the slot, which is then its to move when it closes.
    has_led: bool,
    /// Another replica has had the slot since this one did.
    was_shared: bool,
    retained: Gauge,
}

pub struct Session {
    pub wire: Wire,
    pub server: Server,
    /// The address of just this server.
    host: Address,
    pub is_streaming: bool,
}

impl Session {
    pub async fn open(config: &CdcConfig) -> Result<Self> {
        let (mut wire, host) =
            super::connect(&config.endpoint.address()?, Purpose::Replication).await?;
        let server = Server::ask(&mut wire).await?;
        server.ensure_logical()?;
        Ok(Self { wire, server, host, is_streaming: false })
    }
}

impl Reader {
    pub fn new(
        config: &CdcConfig,
        context: &SourceContext,
        outlet: Outlet,
        progress: Progress,
    ) -> Self {
        let names = Names::new(config, context.monitor.pipeline());
        Self {
            config: config.clone(),
            context: context.clone(),
            retained: context
                .monitor
                .gauge("faucet_source_retained_wal_bytes", Some(("slot", &names.slot))),
            names,
            outlet,
            presence: Presence::new(context),
            progress,
            gathered: Gathered::new(Page::new(context)),
            end: (config.mode == Mode::Streaming).then_some(u64::MAX),
            has_ended: false,
            unconfirmed: None,
            has_led: false,
            was_shared: false,
        }
    }

    pub async fn run(mut self, first: Session) -> Result<()> {
        let (closing, mut session) = (self.outlet.closing.clone(), Some(first));
        if let Some(Err(error)) = closing.run_until_cancelled(self.reconnect(&mut session)).await {
            return Err(error);
        }
        let lsn = self.progress.save().await?;
        let late = || Error::connection("it did not answer");
        if let Err(why) =
            timeout(CLOSE_PATIENCE, self.finish(session, lsn)).await.unwrap_or_else(|_| Err(late()))
        {
            tracing::warn!(
                "{}: cannot tell the server how far it got, so some rows may come again: {why}",
                self.name()
            );
        }
        Ok(())
    }

    fn name(&self) -> &str {
        self.context.monitor.name()
    }

    /// The caller keeps the connection, so that it can still use it once this is cancelled.
    async fn reconnect(&mut self, session: &mut Option<Session>) -> Result<Infallible> {
        loop {
            let Err(cause) = self.read(session).await;
            // A server that is shutting down waits until all is confirmed, or its reader has gone.
            if let Some(Session { mut wire, is_streaming, .. }) = session.take() {
                if is_streaming && cause.is_connection() {
                    let lsn = self.progress.save().await?;
                    let _may_be_gone =
                        timeout(FAREWELL, stream::confirm(&mut wire, lsn, false)).await;
                }
                wire.hang_up().await;
            }
            sleep(self.presence.lost(cause)?).await;
        }
    }

    async fn read(&mut self, session: &mut Option<Session>) -> Result<Infallible> {
        let session = match session {
            Some(first) => first,
            None => session.insert(Session::open(&self.config).await?),
        };
        let (mut control, _) = super::connect(&session.host, Purpose::Queries).await?;
        let tables = Table::find_all(&mut control, &self.config.tables).await?;
        if self.end.is_none() {
            self.end = Some(mark_end(&mut control, &session.server).await?);
        }
        let standing = self.take_turn(&mut session.wire, &tables).await?;
        let can_note = !session.server.is_standby
            && standing.publication.as_ref().is_none_or(|publication| publication.is_own);
        if standing.any_slot().is_none() && !can_note && self.context.state.is_none() {
            return Err(Error::fatal(slot::unnoted(&self.names)));
        }
        let (confirmed, is_pending) =
            self.establish(session, &mut control, &tables, &standing).await?;
        slot::leave_note(&mut control, &self.names, &session.server).await?;
        if session.server.waits_for_any_standby {
            tracing::warn!("{}: {ANY_STANDBY}", self.name());
        }
        self.presence.up();

        let (control, names, retained) =
            (Mutex::new(control), self.names.clone(), self.retained.clone());
        let work = async {
            if is_pending {
                let first = standing.pending.is_none().then_some(confirmed);
                self.deliver_snapshot(session, &tables, first, &control).await?;
            }
            stream::run(self, session, &tables, &control).await
        };
        tokio::select! {
            ended = work => ended,
            ended = watch(&control, &names, &tables, &retained) => ended,
        }
    }

    /// Waits until no other replica reads the slot.
    async fn take_turn(&mut self, wire: &mut Wire, tables: &[Table]) -> Result<Standing> {
        let Names { slot, publication, .. } = &self.names;
        let mut stands_by = false;
        loop {
            let has_lock = endpoint::try_lock(wire, &format!("faucet slot {slot}")).await?;
            // A reader that does not hold the lock is no replica, and what it takes is lost.
            self.was_shared |= !has_lock;
            if has_lock {
                let standing =
                    Standing::find(wire, &self.names, self.progress.knows_slot()).await?;
                if standing.any_slot().is_none_or(|slot| slot.reader.is_none()) {
                    return Ok(standing);
                }
            }
            if !std::mem::replace(&mut stands_by, true) {
                // Another pipeline of the same name is no replica, and would be waited for in vain.
                if Publication::find(wire, publication).await?.is_some() {
                    Publication::ensure_covers(wire, publication, tables).await?;
                }
                tracing::info!("{}: another process reads slot {slot:?}; standing by", self.name());
            }
            self.presence.up();
            self.presence.works();
            sleep(STANDBY_INTERVAL).await;
        }
    }

    /// Makes the publication and then the slot, on a first run. Gives the slot's place, and whether
    /// it is still the pending one.
    async fn establish(
        &mut self,
        Session { wire, server, .. }: &mut Session,
        control: &mut Wire,
        tables: &[Table],
        standing: &Standing,
    ) -> Result<(u64, bool)> {
        let (names, name) = (&self.names, self.context.monitor.name());
        let takes_snapshot = self.config.snapshot && standing.slot.is_none();
        for table in tables.iter().filter(|_| takes_snapshot) {
            table.touch(control).await?;
        }
        match &standing.publication {
            Some(Publication { left_out, .. }) if !left_out.is_empty() => {
                tracing::warn!(
                    "{name}: publication {:?} has no {}",
                    names.publication,
                    left_out.join(" or ")
                );
            }
            Some(_) => {}
            None => {
                for table in tables {
                    table.ensure_identity(control, server).await?;
                }
                let creation = Publication::creation(&names.publication, tables, server);
                control.query(&creation).await.map_err(|failure| match &*failure.code {
                    "42501" | "25006" => Error::fatal(format!(
                        "{}, or have the tables' owner run {creation}",
                        failure.error
                    )),
                    _ => failure.error,
                })?;
                tracing::info!("{name}: created publication {:?}", names.publication);
            }
        }
        Publication::ensure_covers(control, &names.publication, tables).await?;
        let history = History::ask(wire, names).await?;
        let confirmed = match standing.any_slot() {
            Some(slot) => slot.confirmed,
            None => {
                tracing::info!(
                    "{name}: creating slot {:?}, which waits for the transactions under way",
                    names.slot
                );
                let slot = if takes_snapshot { &names.pending } else { &names.slot };
                Slot::create(wire, slot, takes_snapshot, server).await?
            }
        };
        let wal_end = Server::ask(control).await?.wal_end;
        if !self.progress.resume(history, confirmed, wal_end, self.was_shared).await? {
            self.gathered.clear();
            self.unconfirmed = None;
        }
        if standing.pending.is_some() && !takes_snapshot {
            Slot::promote(wire, &self.names, server).await?;
        }
        (self.has_led, self.was_shared) = (true, false);
        self.unconfirmed.take_if(|_| !takes_snapshot);
        Ok((confirmed, takes_snapshot))
    }

    /// `first` is the place of the snapshot that the connection is in, unless an earlier one was cut short.
    async fn deliver_snapshot(
        &mut self,
        Session { wire, server, host, .. }: &mut Session,
        tables: &[Table],
        first: Option<u64>,
        control: &Mutex<Wire>,
    ) -> Result<()> {
        let Self { config, context, names, outlet, .. } = &*self;
        if self.unconfirmed.is_none() {
            let next = match first {
                Some(lsn) => lsn,
                None => Slot::begin_snapshot(wire, server).await?,
            };
            let mut snapshot = Snapshot::new(config, context, server, next);
            if first.is_none() {
                tracing::warn!("{}: the snapshot was cut short, and starts again", self.name());
                let (mut other, _) = super::connect(host, Purpose::Queries).await?;
                snapshot.send_removals(&mut other, config, names, tables, control, outlet).await?;
                other.hang_up().await;
            }
            snapshot.send(wire, server, tables, Some(&names.publication), outlet).await?;
            self.unconfirmed = Some(snapshot);
        }
        self.confirm_snapshot(wire, server).await
    }

    /// Waits for the snapshot's last acknowledgement, and gives the slot its place and its name.
    async fn confirm_snapshot(&mut self, wire: &mut Wire, server: &Server) -> Result<()> {
        let Some(snapshot) = &self.unconfirmed else { return Ok(()) };
        snapshot.settled().await;
        self.progress.start_at(snapshot.next).await?;
        Slot::advance(wire, &self.names.pending, snapshot.next).await?;
        Slot::promote(wire, &self.names, server).await?;
        self.unconfirmed = None;
        tracing::info!("{}: the snapshot is delivered", self.name());
        Ok(())
    }

    /// Leaves the slot at `lsn`, and free.
    async fn finish(&mut self, session: Option<Session>, lsn: u64) -> Result<()> {
        let promotes = self.unconfirmed.as_ref().is_some_and(Snapshot::is_settled);
        let mut own = None;
        if let Some(mut session) = session.filter(|session| session.is_streaming) {
            // If this fails, the slot is moved below.
            let _may_be_gone =
                timeout(FAREWELL, stream::confirm(&mut session.wire, lsn, false)).await;
            session.wire.hang_up().await;
            // A socket that is closed with bytes unread may take what was last sent with it.
            own = Some(session);
        }
        if !self.has_led {
            return Ok(());
        }
        let Session { mut wire, server, .. } = Session::open(&self.config).await?;
        if !self.progress.is_in(&History::ask(&mut wire, &self.names).await?) {
            wire.hang_up().await;
            return Err(Error::connection("another server has taken over from the one it read"));
        }
        if promotes && Slot::find(&mut wire, &self.names.pending).await?.is_some() {
            self.confirm_snapshot(&mut wire, &server).await?;
        }
        let (process, since) =
            (own.as_ref().map(|own| own.server.process), tokio::time::Instant::now());
        while let Some(slot) = Slot::find(&mut wire, &self.names.slot).await? {
            if slot.reader.is_some() && slot.reader == process {
                own.take_if(|_| since.elapsed() > FAREWELL);
                sleep(Duration::from_millis(5)).await;
                continue;
            }
            if slot.reader.is_none() {
                Slot::advance(&mut wire, &self.names.slot, lsn).await?;
            }
            break;
        }
        wire.hang_up().await;
        Ok(())
    }
}

/// The place before which all that is committed now lies. The server tells only of WAL that is on
/// its disk, so if some is not, a commit is written behind it.
async fn mark_end(control: &mut Wire, server: &Server) -> Result<u64> {
    if !server.is_standby {
        let flush = format!(
            "SELECT pg_current_xact_id() WHERE pg_current_wal_flush_lsn() < '{}'",
            lsn_text(server.wal_end)
        );
        control.query(&flush).await?;
    }
    Ok(server.wal_end)
}

/// Measures the slot, and fails when the publication is no longer whole. It also fails when the
/// server starts to shut down, which a replication connection is not told.
async fn watch(
    control: &Mutex<Wire>,
    names: &Names,
    tables: &[Table],
    retained: &Gauge,
) -> Result<Infallible> {
    loop {
        {
            let wire = &mut *control.lock().await;
            let standing = Standing::find(wire, names, true).await?;
            retained.set(standing.any_slot().map_or(0, |slot| slot.retained_bytes) as f64);
            Publication::ensure_covers_unless_locked(wire, &names.publication, tables).await?;
        }
        sleep(WATCH_INTERVAL).await;
    }
}
