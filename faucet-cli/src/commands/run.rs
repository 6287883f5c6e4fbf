use std::path::PathBuf;

use clap::Args;
use faucet_config::Loader;
use faucet_core::{Error, Registry, Result};

use super::PipelineFiles;
use crate::console::Logging;
use crate::runner::{self, Report};
use crate::settings::{Layer, Settings};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    files: PipelineFiles,
    /// Finish after reading this many rows
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// The form of the summary
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    output: Report,
    #[command(flatten)]
    flags: Layer,
    /// A YAML file of the process's own settings, which variables and flags override
    #[arg(long, env = "FAUCET_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Run {
    pub fn settings(&self, logging: &Logging) -> Result<Settings> {
        Settings::gather(self.config.as_deref(), &self.flags, logging)
    }

    pub async fn execute(self, registry: &Registry, settings: Settings) -> Result<()> {
        let Some(file) = self.files.single().filter(|_| !settings.watch) else {
            if self.limit.is_some() {
                return Err(Error::config(
                    "--limit goes only with one pipeline file, and without --watch; remove it",
                ));
            }
            let files = self.files.many(self.config.as_deref(), registry);
            return runner::run_many(files, settings, self.output).await;
        };
        let mut loaded = file.load(Loader::new(registry))?;
        loaded.pipeline.limit = self.limit;
        let own = &mut loaded.pipeline.limits.max_buffered_bytes;
        *own = settings.max_buffered_bytes.map_or(*own, |most| most.min(*own));
        match settings.listen {
            None => runner::run(&loaded, self.output).await.map(drop),
            Some(_) => runner::run_one(loaded, file.file, settings, self.output).await,
        }
    }
}
