//! The `faucet` command as a library, so that another crate can add its own connectors:
//!
//! ```text
//! let mut registry = faucet_cli::registry();
//! registry.sinks.push(Descriptor::sink::<MySink>("mine", ""));
//! faucet_cli::main(registry)
//! ```

pub mod runner;

mod commands;
mod connectors;
mod console;
mod inherited;
mod rehearsal;
mod settings;

use std::process::ExitCode;

use clap::Parser;
pub use connectors::registry;
use faucet_core::{Error, ErrorClass, Registry};

/// Moves records to and from RabbitMQ without losing one.
#[derive(Parser)]
#[command(name = "faucet", version)]
#[command(after_help = "Exit codes: 0 finished, 1 the run failed, 2 bad usage or config.")]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    logging: console::Logging,
}

/// Runs the command that the process's arguments name, with the types in `registry`.
pub fn main(registry: Registry) -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return console::usage(&error),
    };
    let settings = cli.command.settings(&cli.logging);
    settings.as_ref().map_or(&cli.logging, |settings| &settings.logging).start();
    let result = settings.and_then(|settings| execute(cli.command, &registry, settings));
    let Err(error) = result else { return ExitCode::SUCCESS };
    console::error(&error.to_string());
    ExitCode::from(if error.class == ErrorClass::Config { 2 } else { 1 })
}

fn execute(
    command: commands::Command,
    registry: &Registry,
    settings: settings::Settings,
) -> faucet_core::Result<()> {
    let runtime = tokio::runtime::Runtime::new()
        .map_err(|error| Error::fatal(format!("cannot start its threads: {error}")))?;
    let result = runtime.block_on(command.execute(registry, settings));
    // Dropping the runtime would wait for a thread that is blocked on stdin or a full pipe.
    runtime.shutdown_background();
    result
}
