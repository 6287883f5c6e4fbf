use std::path::PathBuf;

use clap::Args;
use faucet_config::{Loader, Problem, Problems};
use faucet_core::{Registry, Result};
use serde_json::json;

use super::PipelineFiles;
use crate::console;

#[derive(Args)]
pub struct Validate {
    #[command(flatten)]
    files: PipelineFiles,
    /// Print {valid, errors, warnings} on stdout
    #[arg(long)]
    json: bool,
    /// The file of the process's own settings, which is no pipeline even if it lies among them
    #[arg(long, env = "FAUCET_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Validate {
    pub fn execute(self, registry: &Registry) -> Result<()> {
        let (mut valid, mut errors) = (Vec::<(PathBuf, Vec<Problem>)>::new(), Vec::new());
        if let Some(file) = self.files.single() {
            match file.load(Loader::new(registry)) {
                Ok(loaded) => valid.push((file.file, loaded.warnings)),
                Err(problems) => errors = problems.0,
            }
        } else {
            let mut files = self.files.many(self.config.as_deref(), registry);
            let reading = files.load();
            errors = files.problems(&reading).0;
            let named = reading
                .definitions
                .iter()
                .filter_map(|own| Some((own.file.clone()?, own.warnings())));
            valid.extend(named);
        }
        if let Some(path) = &self.config {
            errors.extend(
                faucet_config::read::<crate::settings::Layer>(path)
                    .err()
                    .into_iter()
                    .flat_map(|own| own.0),
            );
        }
        if self.json {
            let warnings = Vec::from_iter(valid.iter().flat_map(|(_, warnings)| warnings));
            let report =
                json!({"valid": errors.is_empty(), "errors": errors, "warnings": warnings});
            console::print(report.to_string())?;
        } else {
            for (file, warnings) in &valid {
                warnings.iter().for_each(|warning| console::warning(&warning.to_string()));
                console::print(format!("{} is valid", file.display()))?;
            }
        }
        if errors.is_empty() { Ok(()) } else { Err(Problems(errors).into()) }
    }
}
