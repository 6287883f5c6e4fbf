//! Sorts failures into a row's fault, those that may pass, and those that will not.

use std::error::Error as _;
use std::io;

use faucet_common_net::{Server, broken};
use faucet_common_tables::Fault;
use faucet_core::Error;
use tokio_postgres::error::SqlState;

pub fn on_connecting(server: &Server, error: &tokio_postgres::Error) -> Error {
    if let Some(refusal) = error.as_db_error() {
        return refused_login(server, refusal.code().code(), refusal.message());
    }
    let Some(cause) = error.source() else { return lost(server, error) };
    match (cause.downcast_ref::<io::Error>(), &*cause.to_string()) {
        (Some(io), _) if io.kind() == io::ErrorKind::InvalidData => broken(server, io),
        (Some(io), _) => unreachable(server, io),
        (None, "password missing") => no_password(server),
        (None, "server does not support TLS") => no_tls(server),
        (None, why) => cannot_log_in(server, &why),
    }
}

pub(crate) fn refused_login(server: &Server, code: &str, message: &str) -> Error {
    let cure = match code {
        "28P01" => "; check the user name and password",
        "28000" => "; check the user name, sslmode and the server's pg_hba.conf",
        "3D000" => "; create it, or name another in the URL",
        "42501" => "; the user needs CONNECT on the database, and REPLICATION to read its changes",
        _ => "",
    };
    let message = format!("{server} refused the connection: {message}{cure}");
    if may_pass(code) { Error::connection(message) } else { Error::fatal(message) }
}

pub(crate) fn unreachable(server: &Server, error: &io::Error) -> Error {
    let why = faucet_core::cause(error);
    Error::connection(format!(
        "cannot reach {server}: {why}; check the address, and that Postgres is running"
    ))
}

pub(crate) fn no_password(server: &Server) -> Error {
    Error::fatal(format!(
        "{server} wants a password; put it in the URL, or in the variable PGPASSWORD"
    ))
}

pub(crate) fn no_tls(server: &Server) -> Error {
    Error::fatal(format!(
        "{server} does not offer TLS; turn ssl on there, or do not require it here"
    ))
}

pub(crate) fn cannot_log_in(server: &Server, why: &dyn std::fmt::Display) -> Error {
    Error::fatal(format!("cannot log in to {server}: {why}"))
}

/// A statement's refusal that is no row's fault.
pub(crate) fn refused(server: &Server, code: &str, message: &str, hint: Option<&str>) -> Error {
    let hint = hint.map(|hint| format!(" ({hint})")).unwrap_or_default();
    let cure = if code == "42501" { "; grant this user that right" } else { "" };
    let message = format!("{server} says: {message}{hint}{cure}");
    if may_pass(code) { Error::connection(message) } else { Error::fatal(message) }
}

pub fn fault(server: &Server, error: &tokio_postgres::Error) -> Fault {
    let Some(refusal) = error.as_db_error() else { return lost(server, error).into() };
    let (code, message) = (refusal.code().code(), refusal.message());
    let is_one_of = |prefixes: &[&str]| prefixes.iter().any(|prefix| code.starts_with(prefix));
    if *refusal.code() == SqlState::SEQUENCE_GENERATOR_LIMIT_EXCEEDED {
        let cure = "widen the column and its sequence, as to bigint";
        return Error::fatal(format!("{server} says: {message}; {cure}")).into();
    }
    // Bad data, a constraint, a value too large to store or index.
    let is_bad_row = is_one_of(&["21", "22", "23", "27", "44", "54", "428C9"]);
    // PL/pgSQL's RAISE can give any code. Other languages give class 38.
    let is_raised = refusal.routine() == Some("exec_stmt_raise") && !may_pass(code);
    if is_bad_row || is_raised || is_one_of(&["38", "45", "P0"]) {
        return Fault::Refused(format!("the table refused the row: {message}"));
    }
    let error = refused(server, code, message, refusal.hint());
    if *refusal.code() == SqlState::QUERY_CANCELED {
        Fault::TimedOut(error)
    } else if is_one_of(&["42P01", "42703"]) {
        // A table or column that was dropped meanwhile is looked for again after the reconnect.
        Error::connection(error.to_string()).into()
    } else {
        error.into()
    }
}

/// A restart or failover, a deadlock, a timeout, or a server that is out of room.
fn may_pass(code: &str) -> bool {
    let classes = ["08", "25006", "25P03", "40", "53", "55P03", "57", "58"];
    classes.iter().any(|class| code.starts_with(class))
}

fn lost(server: &Server, error: &tokio_postgres::Error) -> Error {
    match error.source().and_then(|cause| cause.downcast_ref()) {
        Some(io) => broken(server, io),
        None => closed(server),
    }
}

pub fn closed(server: &Server) -> Error {
    Error::connection(format!("lost the connection to {server}"))
}
