//! How every Postgres source connects.

use faucet_common_net::Tls;
use faucet_common_postgres::wire::{Wire, literal};
use faucet_common_postgres::{Address, Purpose};
use faucet_core::{Check, Error, Result, Secret};
use schemars::JsonSchema;
use serde::Deserialize;

pub type Settings = &'static [(&'static str, &'static str)];

/// Values are read from their text, which must not depend on the server's or the user's defaults.
const SPELLING: Settings = &[
    ("DateStyle", "ISO"),
    ("TimeZone", "UTC"),
    ("IntervalStyle", "iso_8601"),
    ("bytea_output", "hex"),
    ("extra_float_digits", "3"),
];

/// For a source that must see every row, and that holds a lock for as long as it reads.
pub const READER: Settings = &[
    // A row that a policy hides is then an error.
    ("row_security", "off"),
    // A serializable reader could make the application's own transactions fail.
    ("default_transaction_isolation", "read committed"),
    // The server lets go of a vanished client's lock within a minute.
    ("tcp_keepalives_idle", "30"),
    ("tcp_keepalives_interval", "10"),
    ("tcp_keepalives_count", "3"),
];

// Sources flatten it into their config.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct Endpoint {
    /// `postgres://user:password@host:5432/database`, with libpq's usual parameters, such as
    /// `sslmode` and `sslrootcert`. With no password in it, `PGPASSWORD` is used.
    pub connection_url: Secret,
    /// Requires TLS and verifies the server, as `sslmode=require` does here. With neither, TLS is
    /// used unverified if the server offers it.
    #[serde(default)]
    pub tls: Tls,
}

impl Endpoint {
    pub(crate) fn check(&self, check: &mut Check) {
        match Address::parse(self.connection_url.expose(), &self.tls) {
            Ok(address) => address.tls.check(address.tls.enabled, check),
            Err(problem) => check.error("connection_url", problem),
        }
    }

    /// With a password from a file read anew.
    pub(crate) fn address(&self) -> Result<Address> {
        Address::parse(self.connection_url.current().expose(), &self.tls).map_err(Error::config)
    }
}

/// Also gives the address of the host that answered. A setting that the server lacks is skipped.
pub async fn connect(
    address: &Address,
    purpose: Purpose,
    settings: &[Settings],
) -> Result<(Wire, Address)> {
    let (mut wire, host) = address.open(purpose).await?;
    let pairs = SPELLING.iter().chain(settings.iter().copied().flatten());
    let pairs = Vec::from_iter(pairs.map(|(name, value)| format!("('{name}', '{value}')")));
    let pin = format!(
        "SELECT set_config(name, value, false) FROM (VALUES {}) AS pinned (name, value)
        WHERE current_setting(name, true) IS NOT NULL",
        pairs.join(", ")
    );
    wire.query(&pin).await?;
    Ok((wire, host))
}

/// Takes the lock of this name in this database, for as long as the connection lasts, unless
/// another has it.
pub async fn try_lock(wire: &mut Wire, name: &str) -> Result<bool> {
    let key = format!(
        "('x' || left(encode(sha256(convert_to({}, 'UTF8')), 'hex'), 16))::bit(64)::bigint",
        literal(name)
    );
    Ok(wire.query_one(&format!("SELECT pg_try_advisory_lock({key})")).await?.flag(0))
}
