//! The checks of `faucet doctor`.

use faucet_common_postgres::Purpose;
use faucet_common_postgres::wire::Wire;
use faucet_core::{Checkup, Error, Result};

use super::CdcConfig;
use super::catalog::{ANY_STANDBY, Publication, Server, Table};
use super::slot::{self, Names, Standing};

const LIMITS: &str = "SELECT current_setting('max_replication_slots')::int - count(*),
    current_setting('max_slot_wal_keep_size') = '-1' FROM pg_replication_slots";

pub async fn examine(config: &CdcConfig, checkup: &mut Checkup) -> Result<()> {
    let names = Names::new(config, &checkup.pipeline);
    let (mut wire, host) = super::connect(&config.endpoint.address()?, Purpose::Queries).await?;
    let server = Server::ask(&mut wire).await?;
    checkup.pass(format!("connected to Postgres {} at {}", server.version, wire.server));
    checkup.note(server.ensure_logical().map(|()| "wal_level is logical".to_owned()));
    match host.open(Purpose::Replication).await {
        Ok((mut replication, _)) => {
            checkup.pass("the user may replicate");
            replication.hang_up().await;
        }
        Err(error) => checkup.fail(error),
    }
    let tables = Table::find_all(&mut wire, &config.tables).await?;
    let standing = Standing::find(&mut wire, &names, false).await?;
    let takes_snapshot = config.snapshot && standing.slot.is_none();
    let left_out = standing.publication.as_ref().map_or(&[][..], |own| &own.left_out);
    for table in &tables {
        if !(left_out.contains(&"updates") && left_out.contains(&"deletes")) {
            let identity = table.ensure_identity(&mut wire, &server).await;
            checkup.note(identity.map(|()| format!("table {table} has a replica identity")));
        }
        if takes_snapshot {
            checkup
                .note(table.touch(&mut wire).await.map(|()| format!("table {table} can be read")));
        }
    }
    let name = &names.publication;
    match &standing.publication {
        None => checkup.note(may_publish(&mut wire, name, &tables, &server).await),
        Some(publication) => {
            let covers = Publication::ensure_covers(&mut wire, name, &tables).await;
            checkup.note(covers.map(|()| format!("publication {name:?} has the tables")));
            if !left_out.is_empty() {
                checkup.warn(format!("publication {name:?} has no {}", left_out.join(" or ")));
            }
            if !publication.is_own && !standing.is_noted(&names) {
                checkup.warn(slot::unnoted(&names));
            }
        }
    }
    let limits = wire.query_one(LIMITS).await?;
    // The pending slot is copied before it is dropped.
    let needed = i32::from(standing.any_slot().is_none()) + i32::from(takes_snapshot);
    match standing.any_slot() {
        _ if limits.number::<i32>(0)? < needed => {
            checkup.fail(format!(
                "it needs {needed} free replication slots; raise max_replication_slots"
            ));
        }
        Some(slot) => checkup.pass(format!(
            "slot {:?} holds {} MiB of WAL",
            names.slot,
            slot.retained_bytes >> 20
        )),
        None => checkup.pass(format!("slot {:?} will be created", names.slot)),
    }
    if limits.flag(1) {
        checkup.warn("while faucet is stopped, its slot holds WAL until the disk is full; set max_slot_wal_keep_size");
    }
    if server.waits_for_any_standby {
        checkup.warn(ANY_STANDBY);
    }
    wire.hang_up().await;
    Ok(())
}

async fn may_publish(
    wire: &mut Wire,
    name: &str,
    tables: &[Table],
    server: &Server,
) -> Result<String> {
    let ids = Vec::from_iter(tables.iter().map(|table| table.id.to_string())).join(",");
    let question = format!(
        "SELECT has_database_privilege(current_database(), 'CREATE') AND NOT EXISTS (
            SELECT FROM pg_class WHERE oid = ANY ('{{{ids}}}') AND NOT pg_has_role(relowner, 'USAGE'))"
    );
    match wire.query_one(&question).await?.flag(0) && !server.is_standby {
        true => Ok(format!("publication {name:?} will be created")),
        false => Err(Error::fatal(format!(
            "this user cannot create publication {name:?} here; have the tables' owner run {}",
            Publication::creation(name, tables, server)
        ))),
    }
}
