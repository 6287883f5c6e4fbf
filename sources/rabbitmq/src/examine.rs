//! What `doctor` checks of the source, and what a preview checks before it takes a message.

use faucet_common_amqp::{Connection, Examiner, Failure, QueueType};
use faucet_core::{Checkup, Error, Result};

use crate::survey::Channel;
use crate::{RabbitmqSource, parking};

impl RabbitmqSource {
    pub(crate) async fn examine_queues(&self, checkup: &mut Checkup) -> Result<()> {
        let mut broker = Examiner::connect(&self.connection, checkup).await?;
        let names = self.queue_names();
        for name in &names {
            let exists = match self.declaration(name) {
                Some(queue) => broker.declared_queue(queue, checkup).await?,
                None => {
                    let cure = "create it, or set declare_queue to declare it";
                    broker.queue(name, cure, checkup).await?
                }
            };
            if exists {
                broker.may_consume(name, checkup).await?;
            }
        }
        broker.bindings(&self.bindings, None, checkup).await?;
        broker.close().await;
        for name in &names {
            match self.check_parking(name, false).await? {
                Some(Ok(())) => checkup.pass(format!("messages of quorum queue {name:?} can be parked")),
                Some(Err(cause)) => checkup.warn(format!(
                    "messages of quorum queue {name:?} cannot be parked: {cause}; a failed run will stay up to protect them, and one that is killed again and again while its sink is down loses them; {}",
                    rights(name)
                )),
                None => {}
            }
        }
        Ok(())
    }

    /// Each look at a quorum queue spends a delivery of what it shows.
    pub(crate) async fn ensure_harmless_to_peek(&self) -> Result<()> {
        for name in &self.queue_names() {
            if let Some(Err(cause)) = self.check_parking(name, true).await? {
                return Err(Error::fatal(format!(
                    "looking at quorum queue {name:?} would use up its messages' deliveries, and they cannot be parked: {cause}; {}",
                    rights(name)
                )));
            }
        }
        Ok(())
    }

    /// From 4.3 on, a message that is put back, as all are after a look, spends no delivery.
    pub(crate) fn is_return_free(&self, broker: &Connection, is_peeking: bool) -> bool {
        self.delivery_limit == Some(-1) || (is_peeking && broker.version() >= (4, 3))
    }

    /// Whether the queue's messages could be parked, or `None` if there would be no need.
    async fn check_parking(&self, name: &str, is_peeking: bool) -> Result<Option<Result<()>>> {
        let mut connection = self.connection.dialer("parking")?.connect().await?;
        let is_quorum = match Channel::closed(&mut connection, 1).kind(name).await {
            Ok(kind) => kind == Some(QueueType::Quorum),
            Err(Failure::Refused(refusal)) => {
                refusal.is_missing() && self.queue_type == Some(QueueType::Quorum)
            }
            Err(Failure::Broken(error)) => return Err(error),
        };
        if is_quorum && !self.is_return_free(&connection, is_peeking) {
            return Ok(Some(parking::check(connection, name).await));
        }
        connection.close().await;
        Ok(None)
    }
}

/// What parking needs, as advice.
pub fn rights(queue: &str) -> String {
    format!(
        "parking needs a broker with no alarm, and the rights to configure and read \"{queue}.parked\" and to write to amq.default"
    )
}
