//! Tells the user what each source, step and sink connected to as it opened.

use std::cell::RefCell;
use std::fmt::Display;

use crate::Result;

/// The most names that one log line lists.
const LISTED: usize = 8;

tokio::task_local! {
    static SERVERS: RefCell<Vec<String>>;
}

/// Names a server in the first log line of the node that this task is opening. At any other time it
/// does nothing, so a client calls it for every connection. `server` must hold no secret.
pub fn note_connection(server: impl Display) {
    let _ = SERVERS.try_with(|servers| {
        let (mut servers, server) = (servers.borrow_mut(), server.to_string());
        if !servers.contains(&server) {
            servers.push(server);
        }
    });
}

/// Opens a node, and logs its servers and what `uses` says: a verb, and the queues or files.
pub(crate) async fn log_opening<T>(
    title: &str,
    opening: impl Future<Output = Option<Result<T>>>,
    uses: impl FnOnce() -> (&'static str, Vec<String>),
) -> Option<Result<T>> {
    let noting = async { (opening.await, SERVERS.with(RefCell::take)) };
    let (opened, servers) = SERVERS.scope(RefCell::default(), noting).await;
    if let Some(Ok(_)) = opened {
        let clauses = [("connected to", servers), uses()];
        let clauses =
            Vec::from_iter(clauses.iter().filter_map(|(verb, names)| clause(verb, names)));
        if !clauses.is_empty() {
            tracing::info!("{title}: {}", clauses.join("; "));
        }
    }
    opened
}

fn clause(verb: &str, names: &[String]) -> Option<String> {
    match names.len() {
        0 => None,
        1..=LISTED => Some(format!("{verb} {}", names.join(", "))),
        all => Some(format!("{verb} {} and {} more", names[..LISTED].join(", "), all - LISTED)),
    }
}
