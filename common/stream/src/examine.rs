//! The checks of `faucet doctor`. None of them moves a message or creates anything.

use faucet_core::{Checkup, Result};

use crate::{Cluster, Connection, Endpoint, Feature, RequestError};

/// The name under which an offset is asked for, and never stored.
const NAME: &str = "faucet-doctor";

/// What a source or sink means to use.
pub struct Usage<'a> {
    /// Unset also when each row names its own.
    pub stream: Option<&'a str>,
    pub super_stream: Option<&'a str>,
    pub creates: bool,
    pub writes: bool,
}

impl Usage<'_> {
    pub async fn examine(&self, endpoint: &Endpoint, checkup: &mut Checkup) -> Result<()> {
        let cluster = Cluster::new(endpoint, "doctor")?;
        let (connection, _events) = cluster.any_node().await?;
        let server = &connection.peer().server;
        checkup.pass(format!("logged in to {server}, vhost {:?}", server.vhost));
        for stream in self.streams(&connection, checkup).await? {
            match connection.leader(&stream, None).await {
                Err(RequestError::Stream(_))
                    if self.creates && connection.lacks(&stream).await? =>
                {
                    checkup.pass(format!("stream {stream:?} will be created"));
                }
                Err(refusal) => checkup.note(Err(refusal.into())),
                Ok(_) => self.examine_leader(&cluster, &stream, checkup).await?,
            }
        }
        connection.close().await;
        Ok(())
    }

    async fn streams(&self, connection: &Connection, checkup: &mut Checkup) -> Result<Vec<String>> {
        let Some(name) = self.super_stream else {
            if self.stream.is_none() {
                checkup.warn("not checked: the stream, since each row names its own");
            }
            return Ok(Vec::from_iter(self.stream.map(str::to_owned)));
        };
        if self.creates && connection.find_partitions(name).await?.is_none() {
            connection.peer().require(Feature::SuperStreamCreation)?;
            checkup.pass(format!("super stream {name:?} will be created"));
            return Ok(Vec::new());
        }
        connection.partitions(name, None).await
    }

    async fn examine_leader(
        &self,
        cluster: &Cluster,
        stream: &str,
        checkup: &mut Checkup,
    ) -> Result<()> {
        let (leader, _events) = cluster.leader(stream, None).await?;
        let (verb, allowed) = match self.writes {
            true => ("write to", leader.declare_publisher(0, "", stream).await),
            false => {
                ("read", leader.stored_offset(NAME, stream).await.map(drop).map_err(Into::into))
            }
        };
        match allowed {
            Ok(()) => checkup.pass(format!("stream {stream:?} exists, and the user may {verb} it")),
            Err(RequestError::Alarm(error)) => checkup.warn(error.to_string()),
            Err(refusal) => checkup.note(Err(refusal.into())),
        }
        leader.close().await;
        Ok(())
    }
}
