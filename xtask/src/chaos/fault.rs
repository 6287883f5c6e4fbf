//! The single faults, and the seeded schedule of them.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use faucet_testkit::Direction;
use tokio::time::sleep;

use super::trial::Trial;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// `kill -9`, and a restart.
    Kill,
    /// SIGTERM, and a restart.
    Terminate,
    Cut,
    /// A cut, after which connections are refused for a while.
    Outage,
    Stall,
    /// A stall that ends in a cut, so what was sent meanwhile never arrives.
    BlackHole,
    MoveLeader,
    Alarm,
    /// The node stays down until the burst is through.
    KillNode,
}

#[derive(Debug, Clone, Copy)]
pub struct Strike {
    pub fault: Fault,
    /// The part of its burst that is delivered first.
    pub after: f64,
    /// Chooses its target and its length.
    pub seed: u64,
}

/// Endless shuffled decks of 14. A node is slow to boot, so only every other deck kills one.
pub fn schedule(seed: u64) -> impl Iterator<Item = Strike> {
    use Fault::*;
    let mut rng = Rng::with_seed(seed);
    [KillNode, Kill].into_iter().cycle().flat_map(move |last| {
        let mut deck = [
            Kill, Kill, Kill, Terminate, Cut, Cut, Outage, Stall, BlackHole, BlackHole, MoveLeader,
            MoveLeader, Alarm, last,
        ];
        rng.shuffle(&mut deck);
        deck.map(|fault| Strike { fault, after: 0.05 + rng.f64() * 0.55, seed: rng.u64(..) })
    })
}

impl Fault {
    /// Whether it can make faucet lose track of rows in flight. The others must repeat nothing.
    pub fn may_repeat(self) -> bool {
        !matches!(self, Self::Terminate | Self::Stall | Self::Alarm)
    }
}

impl Strike {
    pub async fn land(self, trial: &mut Trial<'_>) -> Result<()> {
        let (mut rng, pipeline) = (Rng::with_seed(self.seed), &trial.pipeline);
        let (cluster, link) =
            (pipeline.cluster, &pipeline.links[rng.usize(..pipeline.links.len())]);
        let target = rng.usize(..pipeline.queues.len());
        let direction = [Direction::ToServer, Direction::ToClient, Direction::Both][rng.usize(..3)];
        let a_while = sleep(Duration::from_millis(rng.u64(200..800)));
        match self.fault {
            Fault::Kill => return trial.kill_and_restart().await,
            Fault::Terminate => return trial.terminate_and_restart().await,
            Fault::Cut => link.cut(),
            Fault::Outage => {
                link.refuse();
                link.cut();
                a_while.await;
            }
            Fault::Stall => {
                link.stall(direction);
                a_while.await;
            }
            Fault::BlackHole => {
                link.stall(direction);
                a_while.await;
                link.cut();
            }
            Fault::MoveLeader => cluster.move_leader(pipeline.queues[target]).await,
            Fault::Alarm => {
                cluster.live_node().raise_memory_alarm().await;
                a_while.await;
                cluster.live_node().clear_memory_alarm().await;
            }
            // Either the node that faucet is connected to, or the one that leads.
            Fault::KillNode => {
                match pipeline.links[target].server_in_use().filter(|_| rng.bool()) {
                    Some(node) => cluster.kill(node),
                    None => cluster.kill(cluster.leader(pipeline.queues[target]).await),
                }
            }
        }
        link.mend();
        Ok(())
    }
}
