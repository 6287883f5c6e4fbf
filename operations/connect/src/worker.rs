//! The connectors of one process: what is stored of each, and its run.
//!
//! They are kept in `connectors.json` in the state directory, a versioned state file whose node
//! `connectors` maps each name to `{"config": {…}, "target": "running" | "paused" | "stopped",
//! "dormant": false}`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use faucet_core::state::{State, StateFile};
use faucet_core::{Error, MemoryLimit, Pipeline};
use faucet_supervisor::{Definition, Job, Restart, State as JobState, Supervisor};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::{Cluster, Files, Settings, Translation, translate};

/// Makes a pipeline of a document, with no interpolation, or says what is wrong with it.
pub type Load = Box<dyn Fn(Value) -> Result<Pipeline, String> + Send + Sync>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Target {
    Running,
    Paused,
    Stopped,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Connector {
    pub config: Settings,
    pub target: Target,
    /// It has not run since it was made or stopped, so it shows no tasks.
    #[serde(default)]
    pub dormant: bool,
    /// The queues of each task.
    #[serde(skip)]
    pub tasks: Vec<Vec<String>>,
    #[serde(skip)]
    job: Option<Arc<Job>>,
}

/// Why a request changed nothing.
pub(crate) enum Refusal {
    Invalid(String),
    Exists(String),
    Unknown(String),
    Unsaved(Error),
}

type Connectors = BTreeMap<String, Connector>;

pub struct Worker {
    cluster: Cluster,
    load: Load,
    store: State,
    connectors: Mutex<Connectors>,
    supervisor: Arc<Supervisor>,
}

impl Connector {
    /// Connect's word for its state, and the cause of a failure. It is paused only once it has
    /// let go of its queues.
    pub fn state(&self) -> (&'static str, Option<String>) {
        let is_wanted = self.target == Target::Running;
        let status =
            self.job.as_ref().filter(|job| is_wanted || job.has_run()).map(|job| job.status());
        let cause = status.as_ref().and_then(|status| status.last_failure.as_ref());
        match (status.as_ref().map(|status| status.state), self.target) {
            (Some(JobState::Running | JobState::Stalled), _) => ("RUNNING", None),
            (Some(JobState::Stopping), _) if !is_wanted => ("RUNNING", None),
            (Some(JobState::Failed), _) => ("FAILED", cause.map(|cause| cause.error.to_string())),
            (Some(_), _) | (_, Target::Running) => ("UNASSIGNED", None),
            (_, Target::Paused) => ("PAUSED", None),
            (_, Target::Stopped) => ("STOPPED", None),
        }
    }
}

impl Worker {
    /// Locks the directory, and starts the connectors that are stored in it.
    pub fn start(
        directory: &Path,
        cluster: Cluster,
        load: Load,
        memory: Option<MemoryLimit>,
    ) -> faucet_core::Result<Self> {
        let store = StateFile::open(directory, "connectors")?.node("connectors".to_owned());
        let mut connectors: Connectors = store.load()?.unwrap_or_default();
        let supervisor = Supervisor::new("connector", Restart::AfterOutage, memory);
        let mut worker = Self { cluster, load, store, connectors: Mutex::default(), supervisor };
        connectors.values_mut().for_each(|connector| worker.apply(connector));
        *worker.connectors.get_mut() = connectors;
        Ok(worker)
    }

    pub fn supervisor(&self) -> &Arc<Supervisor> {
        &self.supervisor
    }

    pub(crate) async fn all(&self) -> Vec<Connector> {
        self.connectors.lock().await.values().cloned().collect()
    }

    pub(crate) async fn get(&self, name: &str) -> Result<Connector, Refusal> {
        find(&mut *self.connectors.lock().await, name).cloned()
    }

    /// Returns the connector, and whether it is new. Only a new one takes the `target`.
    pub(crate) async fn put(
        &self,
        mut config: Settings,
        target: Target,
        replace: bool,
    ) -> Result<(Connector, bool), Refusal> {
        let name = config.name().to_owned();
        let mut connectors = self.connectors.lock().await;
        let old = connectors.get(&name).cloned();
        config.unmask(old.as_ref().map(|old| &old.config)).map_err(Refusal::Invalid)?;
        let (_, translation) = self.build(&config).map_err(Refusal::Invalid)?;
        if old.is_some() && !replace {
            return Err(Refusal::Exists(name));
        }
        translation.notes.iter().for_each(|note| tracing::warn!("connector {name:?}: {note}"));
        let is_new = old.is_none();
        let connector = match old {
            // Tools that apply their files again and again must not cause a restart each time.
            Some(old) if old.config == config && old.state().1.is_none() => {
                return Ok((old, false));
            }
            Some(old) => Connector { config, ..old },
            None => Connector { config, target, dormant: true, tasks: Vec::new(), job: None },
        };
        Ok((self.change(&mut connectors, connector).await?, is_new))
    }

    pub(crate) async fn set_target(&self, name: &str, target: Target) -> Result<(), Refusal> {
        let mut connectors = self.connectors.lock().await;
        let old = find(&mut connectors, name)?.clone();
        if old.target != target {
            self.change(&mut connectors, Connector { target, ..old }).await?;
        }
        Ok(())
    }

    /// Returns the connector, and whether it restarts.
    pub(crate) async fn restart(
        &self,
        name: &str,
        only_if_failed: bool,
    ) -> Result<(Connector, bool), Refusal> {
        let mut connectors = self.connectors.lock().await;
        let connector = find(&mut connectors, name)?;
        let restarts = !only_if_failed || connector.state().1.is_some();
        if restarts {
            self.apply(connector);
        }
        Ok((connector.clone(), restarts))
    }

    /// Returns once the connector has let go of its queues.
    pub(crate) async fn delete(&self, name: &str) -> Result<(), Refusal> {
        let mut connectors = self.connectors.lock().await;
        let job = find(&mut connectors, name)?.job.clone();
        let mut rest = connectors.clone();
        rest.remove(name);
        self.store.save(&rest).await.map_err(Refusal::Unsaved)?;
        *connectors = rest;
        job.iter().for_each(|job| job.remove());
        drop(connectors);
        self.supervisor
            .until(|| self.supervisor.job(name).is_none_or(|job| !job.is_removed()))
            .await;
        Ok(())
    }

    /// Stores the connector first, so that nothing runs that a restart would forget.
    async fn change(
        &self,
        connectors: &mut Connectors,
        mut connector: Connector,
    ) -> Result<Connector, Refusal> {
        let name = connector.config.name().to_owned();
        connector.dormant = match connector.target {
            Target::Running => false,
            Target::Paused => connector.dormant,
            Target::Stopped => true,
        };
        let mut changed = connectors.clone();
        changed.insert(name.clone(), connector.clone());
        self.store.save(&changed).await.map_err(Refusal::Unsaved)?;
        self.apply(&mut connector);
        connectors.insert(name, connector.clone());
        Ok(connector)
    }

    /// Stops the connector's run, and starts another if it is meant to run.
    fn apply(&self, connector: &mut Connector) {
        let pipeline = self.build(&connector.config).map(|(pipeline, translation)| {
            connector.tasks = translation.tasks;
            Definition::new(pipeline.into(), None)
        });
        if connector.target == Target::Running {
            connector.job = Some(self.supervisor.start(connector.config.name(), pipeline));
        } else {
            connector.job.iter().for_each(|job| job.stop());
        }
    }

    fn build(&self, config: &Settings) -> Result<(Pipeline, Translation), String> {
        let translation =
            translate(config, &self.cluster, Files::Refused).map_err(|errors| errors.join("\n"))?;
        Ok(((self.load)(translation.document.clone())?, translation))
    }
}

fn find<'a>(connectors: &'a mut Connectors, name: &str) -> Result<&'a mut Connector, Refusal> {
    connectors.get_mut(name).ok_or_else(|| Refusal::Unknown(name.to_owned()))
}
