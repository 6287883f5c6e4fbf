//! Reaches a cluster's nodes: any of them, or the one that leads a stream.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use faucet_common_http::BrokerLogin;
use faucet_common_net::Server;
use faucet_core::{Error, Result};

use crate::protocol::Node;
use crate::{Connection, Create, Endpoint, Events};

/// With seven nodes behind a balancer that picks at random, one search in 500 needs more.
const REDIALS: usize = 40;

pub struct Cluster {
    endpoint: Endpoint,
    login: BrokerLogin,
    has_logged_in: AtomicBool,
    /// How connections are shown on the broker.
    name: String,
}

impl Cluster {
    pub fn new(endpoint: &Endpoint, node_name: &str) -> Result<Self> {
        endpoint.servers().map_err(Error::config)?;
        Ok(Self {
            endpoint: endpoint.clone(),
            login: BrokerLogin::new(&endpoint.auth)?,
            has_logged_in: false.into(),
            name: format!("{} {node_name}", faucet_core::client_name()),
        })
    }

    /// A URL that was valid at the start may be in a file that is half written.
    fn servers(&self) -> Result<Vec<Server>> {
        self.endpoint.current_servers().map_err(Error::connection)
    }

    async fn dial(&self, server: &Server) -> Result<(Connection, Events)> {
        let Endpoint { url, auth, tls, .. } = &self.endpoint;
        let refusal_may_pass = self.has_logged_in.load(Relaxed) && auth.can_rotate(url.as_ref());
        let opened =
            Connection::open(server, tls, &self.login, refusal_may_pass, &self.name).await?;
        self.has_logged_in.store(true, Relaxed);
        Ok(opened)
    }

    /// Connects to the first URL that answers.
    pub async fn any_node(&self) -> Result<(Connection, Events)> {
        // A balancer may still send some connections to a node that is down.
        let rounds = if self.endpoint.load_balancer { 3 } else { 1 };
        let (servers, mut causes) = (self.servers()?, Vec::new());
        for server in servers.iter().cycle().take(rounds * servers.len()) {
            match self.dial(server).await {
                Err(error) if error.is_connection() => causes.push(error.to_string()),
                answered => return answered,
            }
        }
        causes.truncate(servers.len());
        Err(Error::connection(causes.join("; and ")))
    }

    /// Connects to one node: through the URLs if one of them leads there, else by the address
    /// that it advertises. `known` is a connection that is open already.
    pub async fn node(&self, node: &Node, known: &Connection) -> Result<(Connection, Events)> {
        let (servers, is_there, known) =
            (self.servers()?, known.reaches(node), &known.peer().server);
        // The login in its URL may have changed since it was opened.
        let known = servers.iter().find(|url| url.identity() == known.identity()).unwrap_or(known);
        if is_there && !self.endpoint.load_balancer {
            return self.dial(known).await;
        }
        let urls: Vec<_> = match self.endpoint.load_balancer {
            true => servers.iter().cycle().take(REDIALS).collect(),
            false => servers.iter().filter(|url| url.identity() != known.identity()).collect(),
        };
        for server in urls {
            match self.dial(server).await {
                Ok(opened) if opened.0.reaches(node) => return Ok(opened),
                Ok((other, _)) => other.close().await,
                Err(error) if error.is_connection() => {}
                Err(error) => return Err(error),
            }
        }
        let advertised = Server { host: node.host.clone(), port: node.port, ..known.clone() };
        if self.endpoint.load_balancer {
            return Err(Error::connection(format!(
                "{REDIALS} connections through {known} missed the stream's leader, {advertised}; check that the balancer reaches every node"
            )));
        }
        self.dial(&advertised).await.map_err(|error| {
            error.at("the stream's leader is on another node (behind a balancer or proxy, set load_balancer)")
        })
    }

    /// Connects to the node that leads a stream.
    pub async fn leader(
        &self,
        stream: &str,
        create: Option<&Create>,
    ) -> Result<(Connection, Events)> {
        let (first, events) = self.any_node().await?;
        let leader = match first.leader(stream, create).await {
            Ok(node) if first.reaches(&node) => return Ok((first, events)),
            Ok(node) => self.node(&node, &first).await,
            Err(refusal) => Err(refusal.into()),
        };
        first.close().await;
        leader
    }
}

impl Connection {
    pub fn reaches(&self, node: &Node) -> bool {
        self.peer().node.as_ref() == Some(node)
    }
}
