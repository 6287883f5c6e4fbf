//! What the server says of itself, of the tables and of their publication.

use faucet_common_postgres::wire::{TextRow, Wire, literal};
use faucet_common_tables::{TableName, quote};
use faucet_core::{Error, Result};

const OLDEST_VERSION: u32 = 15;
/// From this version a publication can have stored generated columns.
const PUBLISHES_GENERATED: u32 = 18;
/// From this version a slot can follow a failover.
const FAILS_OVER: u32 = 17;

/// How far the WAL goes, also on a standby.
pub const WAL_END: &str = "(CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
    ELSE pg_current_wal_insert_lsn() END - '0/0')";

pub const ANY_STANDBY: &str =
    "synchronous_standby_names has *, so commits could wait for faucet; name the standbys";

/// Whether the index `pg_index` is the one by which changes to `pg_class` name their rows. One that
/// is deferrable is not, since two rows may share its value in the midst of a transaction.
const IS_KEY: &str = "indrelid = pg_class.oid AND indimmediate
    AND CASE relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END";

pub struct Server {
    pub version: u32,
    pub is_standby: bool,
    pub database: String,
    /// The id of this connection's process.
    pub process: u32,
    pub wal_end: u64,
    pub waits_for_any_standby: bool,
    wal_level: String,
}

impl Server {
    pub async fn ask(wire: &mut Wire) -> Result<Self> {
        let question = format!(
            "SELECT current_setting('server_version_num')::int / 10000, pg_is_in_recovery(),
                current_database(), pg_backend_pid(), {WAL_END}, current_setting('wal_level'),
                current_setting('synchronous_standby_names') LIKE '%*%'"
        );
        let row = wire.query_one(&question).await?;
        let server = Self {
            version: row.number(0)?,
            is_standby: row.flag(1),
            database: row.text(2).to_owned(),
            process: row.number(3)?,
            wal_end: row.number(4)?,
            wal_level: row.text(5).to_owned(),
            waits_for_any_standby: row.flag(6),
        };
        match server.version {
            OLDEST_VERSION.. => Ok(server),
            old => Err(Error::fatal(format!(
                "it needs Postgres {OLDEST_VERSION} or newer, and this is {old}"
            ))),
        }
    }

    pub fn ensure_logical(&self) -> Result<()> {
        match &*self.wal_level {
            "logical" => Ok(()),
            other => Err(Error::fatal(format!(
                "wal_level is {other}; run ALTER SYSTEM SET wal_level = logical, and restart Postgres"
            ))),
        }
    }

    pub fn has_failover_slots(&self) -> bool {
        self.version >= FAILS_OVER && !self.is_standby
    }

    /// The condition for a column of `pg_attribute` that changes can have.
    fn is_publishable(&self) -> &'static str {
        if self.version >= PUBLISHES_GENERATED {
            "attgenerated <> 'v'"
        } else {
            "attgenerated = ''"
        }
    }
}

#[derive(Clone)]
pub struct Table {
    pub id: u32,
    pub schema: String,
    pub name: String,
    is_partitioned: bool,
}

impl Table {
    pub async fn find_all(wire: &mut Wire, names: &[TableName]) -> Result<Vec<Self>> {
        let mut tables: Vec<Self> = Vec::new();
        for name in names {
            let question = format!(
                "SELECT pg_class.oid, nspname, relname, relkind, relpersistence FROM pg_class
                JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE pg_class.oid = to_regclass({})",
                literal(&name.to_string())
            );
            let missing = || Error::fatal(format!("table {name} does not exist; correct tables"));
            let row = wire.query(&question).await?.pop().ok_or_else(missing)?;
            if !matches!((row.text(3), row.text(4)), ("r" | "p", "p")) {
                return Err(Error::fatal(format!(
                    "{name} is a view or an unlogged table, so its changes are not in the WAL; name a plain table"
                )));
            }
            let (id, is_partitioned) = (row.number(0)?, row.text(3) == "p");
            if tables.iter().all(|table| table.id != id) {
                tables.push(Self {
                    id,
                    schema: row.text(1).to_owned(),
                    name: row.text(2).to_owned(),
                    is_partitioned,
                });
            }
        }
        Ok(tables)
    }

    /// Its own rows or its partitions', and not those of tables that inherit from it.
    pub fn rows(&self) -> String {
        format!("{}{self}", if self.is_partitioned { "" } else { "ONLY " })
    }

    /// Fails unless every row may be read, and locks the table against changes to its form.
    pub async fn touch(&self, wire: &mut Wire) -> Result<()> {
        wire.long_query(&format!("SELECT FROM {} LIMIT 0", self.rows())).await?;
        Ok(())
    }

    /// The condition for it and its partitions in `pg_class`.
    pub fn family(&self) -> String {
        format!(
            "pg_class.oid IN (SELECT relid FROM pg_partition_tree({0}) UNION SELECT {0})",
            self.id
        )
    }

    /// Fails if publishing its updates would make the application's own `UPDATE` fail.
    pub async fn ensure_identity(&self, wire: &mut Wire, server: &Server) -> Result<()> {
        let (family, is_publishable) = (self.family(), server.is_publishable());
        // A new partition gets its parent's primary key, but not its REPLICA IDENTITY.
        let keyless = format!(
            "SELECT pg_class.oid::regclass, relkind FROM pg_class WHERE {family}
            AND (relreplident <> 'f' OR relkind = 'p') AND NOT EXISTS (SELECT FROM pg_index
                WHERE {IS_KEY} AND relreplident <> 'n' AND indisvalid
                    AND (indisprimary OR relkind <> 'p'))"
        );
        if let Some(row) = wire.query(&keyless).await?.first() {
            let name = row.text(0);
            let other = match row.text(1) {
                "p" => ", and the default REPLICA IDENTITY, as a new partition inherits no other"
                    .into(),
                _ => format!(", or run ALTER TABLE {name} REPLICA IDENTITY FULL"),
            };
            return Err(Error::fatal(format!(
                "table {name} has no replica identity, so publishing it would make every UPDATE and DELETE on it fail; give it a primary key that is not deferrable{other}"
            )));
        }
        let takes_all = server.version >= PUBLISHES_GENERATED;
        let generated = format!(
            "SELECT attname FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
            WHERE {family} AND NOT attisdropped AND NOT ({is_publishable}) AND CASE relreplident
                WHEN 'f' THEN {takes_all}
                ELSE EXISTS (SELECT FROM pg_index WHERE {IS_KEY} AND attnum = ANY (indkey)) END"
        );
        match wire.query(&generated).await?.first() {
            None => Ok(()),
            Some(row) => Err(Error::fatal(format!(
                "the replica identity of table {self} has the generated column {:?}, which this Postgres cannot publish; use REPLICA IDENTITY USING INDEX on other columns",
                row.text(0)
            ))),
        }
    }

    /// The columns that its changes have, with their types, and the condition for its rows. With no
    /// publication, they are those of the one that faucet would create.
    pub async fn published(
        &self,
        wire: &mut Wire,
        server: &Server,
        publication: Option<&str>,
    ) -> Result<(Vec<(String, u32)>, String)> {
        let list = match publication {
            None => "(SELECT NULL::name[] AS attnames, NULL AS rowfilter)".to_owned(),
            Some(name) => format!(
                "(SELECT * FROM pg_publication_tables WHERE (pubname, schemaname, tablename) = ({}, {}, {}))",
                literal(name),
                literal(&self.schema),
                literal(&self.name)
            ),
        };
        let question = format!(
            "SELECT attname, atttypid, coalesce(rowfilter, 'true') FROM pg_attribute, {list} AS list
            WHERE attrelid = {} AND attnum > 0 AND NOT attisdropped AND {}
                AND (attnames IS NULL OR attname = ANY (attnames)) ORDER BY attnum",
            self.id,
            server.is_publishable()
        );
        let rows = wire.query(&question).await?;
        let none = || Error::fatal(format!("table {self} has no published column"));
        let condition = rows.first().ok_or_else(none)?.text(2).to_owned();
        let columns = rows.iter().map(|row| Ok((row.text(0).to_owned(), row.number(1)?)));
        Ok((columns.collect::<Result<_>>()?, condition))
    }
}

impl std::fmt::Display for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", quote(&self.schema), quote(&self.name))
    }
}

/// The columns of a table's replica identity index, or else of its primary key.
pub async fn key_of(wire: &mut Wire, table: u32) -> Result<Vec<String>> {
    let question = format!(
        "SELECT attname FROM pg_class JOIN pg_index ON {IS_KEY} JOIN pg_attribute ON attrelid = indrelid
        WHERE indrelid = {table} AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])"
    );
    Ok(wire.query(&question).await?.iter().map(|row| row.text(0).to_owned()).collect())
}

pub struct Publication {
    pub comment: String,
    pub is_own: bool,
    /// The kinds of change that it does not have.
    pub left_out: Vec<&'static str>,
}

impl Publication {
    pub async fn find(wire: &mut Wire, name: &str) -> Result<Option<Self>> {
        let question = format!(
            "SELECT pubinsert, pubupdate, pubdelete, pubtruncate, pg_has_role(pubowner, 'USAGE'),
                obj_description(oid, 'pg_publication') FROM pg_publication WHERE pubname = {}",
            literal(name)
        );
        Ok(wire.query(&question).await?.pop().map(|row| {
            let kinds = ["inserts", "updates", "deletes", "truncates"].into_iter().enumerate();
            let left_out = kinds.filter(|(at, _)| !row.flag(*at)).map(|(_, kind)| kind).collect();
            Self { comment: row.text(5).to_owned(), is_own: row.flag(4), left_out }
        }))
    }

    pub fn creation(name: &str, tables: &[Table], server: &Server) -> String {
        let list = Vec::from_iter(tables.iter().map(Table::rows)).join(", ");
        let generated = ", publish_generated_columns = stored";
        format!(
            "CREATE PUBLICATION {} {} {list} WITH (publish_via_partition_root = true{})",
            quote(name),
            if tables.is_empty() { "" } else { "FOR TABLE" },
            if server.version >= PUBLISHES_GENERATED { generated } else { "" }
        )
    }

    /// Fails if the changes to one of the tables would be skipped.
    pub async fn ensure_covers(wire: &mut Wire, name: &str, tables: &[Table]) -> Result<()> {
        let members = wire.query(&Self::members(name)).await?;
        Self::ensure_among(wire, name, tables, &members).await
    }

    /// The list of its tables waits for a lock on each, which a migration may hold for hours.
    pub async fn ensure_covers_unless_locked(
        wire: &mut Wire,
        name: &str,
        tables: &[Table],
    ) -> Result<()> {
        let question = format!("SET LOCAL lock_timeout = '20ms'; {}", Self::members(name));
        match wire.query(&question).await {
            Err(failure) if failure.code == "55P03" => Ok(()),
            members => Self::ensure_among(wire, name, tables, &members?).await,
        }
    }

    fn members(name: &str) -> String {
        format!(
            "SELECT relid, pubupdate OR pubdelete FROM pg_publication
            LEFT JOIN pg_get_publication_tables(pubname::text) ON true WHERE pubname = {}",
            literal(name)
        )
    }

    async fn ensure_among(
        wire: &mut Wire,
        name: &str,
        tables: &[Table],
        members: &[TextRow],
    ) -> Result<()> {
        let needs_identity = members.first().ok_or_else(|| lost_publication(name))?.flag(1);
        let is_there = |table: &Table| members.iter().any(|row| row.number(0) == Ok(table.id));
        let Some(table) = tables.iter().find(|table| !is_there(table)) else { return Ok(()) };
        // Otherwise the statement below would break the application's own writes.
        if needs_identity {
            let server = Server::ask(wire).await?;
            table.ensure_identity(wire, &server).await?;
        }
        Err(Error::fatal(format!(
            "publication {name:?} lacks table {table}, so its changes are skipped; to get those from now on, with no snapshot, run ALTER PUBLICATION {} ADD TABLE {}{}",
            quote(name),
            table.rows(),
            if table.is_partitioned { ", and set its publish_via_partition_root" } else { "" }
        )))
    }
}

pub fn lost_publication(name: &str) -> Error {
    Error::fatal(format!(
        "publication {name:?} is gone, or was for a time, and the changes since then cannot be read; to start again, drop the slot and the publication, and remove any state"
    ))
}
