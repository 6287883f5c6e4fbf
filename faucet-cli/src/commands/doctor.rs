use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use faucet_config::{Loaded, Loader};
use faucet_core::state::StateFile;
use faucet_core::{
    Checkup, Error, Health, Registry, Result, SinkConfig, SourceConfig, Step, Upstream,
};
use serde_json::json;
use tokio::task::JoinHandle;

use super::PipelineFile;
use crate::console;

/// For one connector's checks. Its own timeouts come first, and say more.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct Doctor {
    #[command(flatten)]
    file: PipelineFile,
    /// Print each check as an object with node, health and message
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub async fn execute(self, registry: &Registry) -> Result<()> {
        let loaded = self.file.load(Loader::new(registry))?;
        let (mut checks, mut failures) = (0, 0);
        for (node, examination) in examine(&loaded) {
            let crashed = |_| Error::fatal(format!("{node}: its checks crashed"));
            for (health, message) in examination.await.map_err(crashed)?.results {
                checks += 1;
                failures += usize::from(health == Health::Failed);
                console::print(self.line(&node, health, &message))?;
            }
        }
        match failures {
            0 => Ok(()),
            _ => Err(Error::fatal(format!("{failures} of {checks} checks failed"))),
        }
    }

    fn line(&self, node: &str, health: Health, message: &str) -> String {
        if self.json {
            return json!({"node": node, "health": health, "message": message}).to_string();
        }
        let label = match health {
            Health::Ok => "ok",
            Health::Warning => "warning",
            Health::Failed => "FAILED",
        };
        format!("{label:<8} {node}: {message}")
    }
}

/// Starts all the checks at once, so that several silent servers cost one timeout.
fn examine(loaded: &Loaded) -> Vec<(String, JoinHandle<Checkup>)> {
    let pipeline = &loaded.pipeline;
    let warnings = loaded.warnings.iter().map(ToString::to_string).collect();
    let mut parts = vec![("config".to_owned(), Part::Config(warnings))];
    for input in &pipeline.inputs {
        parts.push((input.title(), Part::Source(Arc::clone(&input.source))));
    }
    parts.extend(pipeline.stateful_steps().map(|(name, step)| (name, Part::Step(step.clone()))));
    for (title, sink, upstream) in pipeline.sinks() {
        parts.push((title, Part::Sink(Arc::clone(sink), upstream)));
    }
    if let Some(directory) = &pipeline.state {
        parts
            .push(("state".to_owned(), Part::State(StateFile::examine(directory, &pipeline.name))));
    }
    let start = |part: Part| tokio::spawn(part.examine(pipeline.name.clone()));
    parts.into_iter().map(|(node, part)| (node, start(part))).collect()
}

enum Part {
    Config(Vec<String>),
    Source(Arc<dyn SourceConfig>),
    Step(Step),
    Sink(Arc<dyn SinkConfig>, Upstream),
    State(Result<String>),
}

impl Part {
    async fn examine(self, pipeline: String) -> Checkup {
        let mut checkup = Checkup { pipeline, ..Checkup::default() };
        match tokio::time::timeout(PATIENCE, self.check(&mut checkup)).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => checkup.fail(error),
            Err(_) => checkup.fail(format!(
                "no answer within {} s; check the server and the network",
                PATIENCE.as_secs()
            )),
        }
        checkup
    }

    async fn check(self, checkup: &mut Checkup) -> Result<()> {
        match self {
            Self::Config(warnings) => {
                checkup.pass("the file is valid");
                warnings.into_iter().for_each(|warning| checkup.warn(warning));
            }
            Self::Source(source) => source.examine(checkup).await?,
            Self::Step(step) => {
                if let Some(config) = step.transform.stateful() {
                    config.examine(checkup).await?;
                }
            }
            Self::Sink(sink, upstream) => sink.examine(&upstream, checkup).await?,
            Self::State(result) => checkup.note(result),
        }
        Ok(())
    }
}
