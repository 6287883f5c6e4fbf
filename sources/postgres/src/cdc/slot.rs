//! The replication slot, and the rule that a lost one is never made again unasked.
//!
//! That a slot exists would not show that the snapshot was delivered. So a first run's slot has
//! another name, and is copied to its own after the snapshot's last acknowledgement. It outlasts a
//! crash, so that a row which was sent and then deleted still gets its delete. The next attempt
//! takes its snapshot from a temporary slot.

use faucet_common_postgres::wire::{Wire, literal};
use faucet_common_tables::quote;
use faucet_core::{Check, Error, Result};
use siphasher::sip::SipHasher13;

use super::CdcConfig;
use super::catalog::{Publication, Server, WAL_END, lost_publication};

pub const BEGIN_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
const MAX_NAME_BYTES: usize = 63;
const PENDING_SUFFIX: &str = "_snapshot";
const MAX_SLOT_BYTES: usize = MAX_NAME_BYTES - PENDING_SUFFIX.len();

#[derive(Clone)]
pub struct Names {
    pub slot: String,
    /// The slot's name until the snapshot is delivered.
    pub pending: String,
    pub publication: String,
}

fn is_allowed(letter: char) -> bool {
    matches!(letter, 'a'..='z' | '0'..='9' | '_')
}

impl Names {
    /// Servers store these, so they must never change.
    pub fn new(config: &CdcConfig, pipeline: &str) -> Self {
        let letters = pipeline.to_ascii_lowercase().replace(|letter| !is_allowed(letter), "_");
        let mut usual = format!("faucet_{letters}");
        if usual.len() > MAX_SLOT_BYTES || !pipeline.is_ascii() {
            let suffix = format!("_{:08x}", SipHasher13::new().hash(pipeline.as_bytes()) as u32);
            usual.truncate(MAX_SLOT_BYTES - suffix.len());
            usual += &suffix;
        }
        let slot = config.slot.clone().unwrap_or_else(|| usual.clone());
        let publication = config.publication.clone().unwrap_or(usual);
        Self { pending: format!("{slot}{PENDING_SUFFIX}"), slot, publication }
    }

    pub fn check(config: &CdcConfig, check: &mut Check) {
        let fits = |name: &str, most| (1..=most).contains(&name.len());
        if config
            .slot
            .as_ref()
            .is_some_and(|name| !fits(name, MAX_SLOT_BYTES) || !name.chars().all(is_allowed))
        {
            check.error("slot", format!("it takes 1 to {MAX_SLOT_BYTES} of a-z, 0-9 and _"));
        }
        if config.publication.as_ref().is_some_and(|name| !fits(name, MAX_NAME_BYTES)) {
            check.error("publication", format!("it takes 1 to {MAX_NAME_BYTES} bytes"));
        }
    }

    /// The line in the publication's comment that says that the slot was made. A stored format.
    fn note(&self) -> String {
        format!("faucet reads this through the slot {}.", self.slot)
    }

    pub fn lost_slot(&self) -> Error {
        Error::fatal(format!(
            "replication slot {:?} is gone, and with it the changes that were not read; to start again, give slot a new name, or drop publication {:?} and remove any state",
            self.slot, self.publication
        ))
    }
}

pub struct Slot {
    pub confirmed: u64,
    pub retained_bytes: u64,
    /// The process that is reading it.
    pub reader: Option<u32>,
}

impl Slot {
    /// Fails if it exists and cannot be used.
    pub async fn find(wire: &mut Wire, name: &str) -> Result<Option<Self>> {
        let question = format!(
            "SELECT plugin = 'pgoutput' AND database = current_database(), wal_status,
                coalesce(confirmed_flush_lsn - '0/0', 0),
                greatest({WAL_END} - (restart_lsn - '0/0'), 0), active_pid
            FROM pg_replication_slots WHERE slot_name = {}",
            literal(name)
        );
        let Some(row) = wire.query(&question).await?.pop() else { return Ok(None) };
        if !row.flag(0) {
            return Err(Error::fatal(format!(
                "replication slot {name:?} is another database's, or not for pgoutput; give slot another name"
            )));
        }
        if row.text(1) == "lost" {
            return Err(Error::fatal(format!(
                "replication slot {name:?} has lost its WAL, as it does past max_slot_wal_keep_size, and with it the changes that were not read; to start again, drop the slot and the publication, and remove any state"
            )));
        }
        Ok(Some(Self {
            confirmed: row.number(2)?,
            retained_bytes: row.number(3)?,
            reader: row.number(4).ok(),
        }))
    }

    /// Waits for the transactions under way, and gives the place from which it has every change.
    /// With `snapshot`, it also begins a transaction that sees the tables as they were there.
    pub async fn create(
        wire: &mut Wire,
        name: &str,
        snapshot: bool,
        server: &Server,
    ) -> Result<u64> {
        if snapshot {
            wire.query(BEGIN_SNAPSHOT).await?;
        }
        let command = format!(
            "CREATE_REPLICATION_SLOT {} LOGICAL pgoutput (SNAPSHOT '{}'{})",
            quote(name),
            if snapshot { "use" } else { "nothing" },
            if server.has_failover_slots() { ", FAILOVER true" } else { "" }
        );
        let rows = wire.long_query(&command).await.map_err(without_room)?;
        parse_lsn(rows.first().map_or("", |row| row.text(1)))
    }

    /// Begins a transaction that sees the tables as they are at the LSN which it gives.
    pub async fn begin_snapshot(wire: &mut Wire, server: &Server) -> Result<u64> {
        let name = format!("faucet_temporary_{}", server.process);
        wire.query(BEGIN_SNAPSHOT).await?;
        let command =
            format!("CREATE_REPLICATION_SLOT {name} TEMPORARY LOGICAL pgoutput (SNAPSHOT 'use')");
        let rows = wire.long_query(&command).await.map_err(without_room)?;
        wire.query(&format!("DROP_REPLICATION_SLOT {name}")).await?;
        parse_lsn(rows.first().map_or("", |row| row.text(1)))
    }

    /// Moves a slot that nobody reads, and that is not past `lsn`.
    pub async fn advance(wire: &mut Wire, name: &str, lsn: u64) -> Result<()> {
        let advance = format!(
            "SELECT pg_replication_slot_advance(slot_name, '{0}') FROM pg_replication_slots
            WHERE slot_name = {1} AND confirmed_flush_lsn < '{0}'",
            lsn_text(lsn),
            literal(name)
        );
        wire.long_query(&advance).await?;
        Ok(())
    }

    /// Gives the pending slot its own name. It may be repeated after a crash at any point.
    pub async fn promote(wire: &mut Wire, names: &Names, server: &Server) -> Result<()> {
        let (pending, slot) = (literal(&names.pending), literal(&names.slot));
        if Self::find(wire, &names.slot).await?.is_none() {
            let copy = format!("SELECT pg_copy_logical_replication_slot({pending}, {slot})");
            wire.query(&copy).await.map_err(without_room)?;
        }
        // A copy does not get this.
        if server.has_failover_slots() {
            wire.query(&format!("ALTER_REPLICATION_SLOT {} (FAILOVER true)", quote(&names.slot)))
                .await?;
        }
        wire.query(&format!("DROP_REPLICATION_SLOT {} WAIT", quote(&names.pending))).await?;
        Ok(())
    }
}

/// A server with no free slot does not mend by itself.
fn without_room(failure: faucet_common_postgres::wire::Failure) -> Error {
    if failure.code == "53400" { Error::fatal(failure.error.to_string()) } else { failure.error }
}

pub fn lsn_text(lsn: u64) -> String {
    format!("{:X}/{:X}", lsn >> 32, lsn as u32)
}

fn parse_lsn(text: &str) -> Result<u64> {
    let half = |digits| u64::from_str_radix(digits, 16).ok();
    let lsn = text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
    lsn.ok_or_else(faucet_common_postgres::wire::malformed)
}

/// What earlier runs have left on the server.
pub struct Standing {
    pub slot: Option<Slot>,
    pub pending: Option<Slot>,
    pub publication: Option<Publication>,
}

impl Standing {
    /// Fails if a slot or a publication has been lost. `was_made` says that the caller knows of a slot.
    pub async fn find(wire: &mut Wire, names: &Names, was_made: bool) -> Result<Self> {
        // In this order, a slot that is being renamed is seen under one name at least.
        let publication = Publication::find(wire, &names.publication).await?;
        let pending = Slot::find(wire, &names.pending).await?;
        let standing = Self { slot: Slot::find(wire, &names.slot).await?, pending, publication };
        match standing.any_slot() {
            None if was_made || standing.is_noted(names) => Err(names.lost_slot()),
            Some(_) if standing.publication.is_none() => Err(lost_publication(&names.publication)),
            _ => Ok(standing),
        }
    }

    pub fn any_slot(&self) -> Option<&Slot> {
        self.slot.as_ref().or(self.pending.as_ref())
    }

    pub fn is_noted(&self, names: &Names) -> bool {
        self.publication.as_ref().is_some_and(|own| own.comment.contains(&names.note()))
    }
}

/// Notes on the publication that the slot was made, if this user can.
pub async fn leave_note(wire: &mut Wire, names: &Names, server: &Server) -> Result<()> {
    let publication = Publication::find(wire, &names.publication).await?;
    let Publication { comment, is_own, .. } =
        publication.ok_or_else(|| lost_publication(&names.publication))?;
    if comment.contains(&names.note()) || !is_own || server.is_standby {
        return Ok(());
    }
    let comment = literal(format!("{comment}\n{}", names.note()).trim_start());
    wire.query(&format!("COMMENT ON PUBLICATION {} IS {comment}", quote(&names.publication)))
        .await?;
    Ok(())
}

pub fn unnoted(names: &Names) -> String {
    format!(
        "this user cannot comment on publication {:?}, so only pipeline.state can tell a lost slot from a first run, and faucet makes no slot without it; set state, or make the user its owner",
        names.publication
    )
}
