//! All that the command prints: data on stdout; logs, progress and reports on stderr.

mod stderr;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};

use clap::{Args, ValueEnum};
use faucet_config::without_passwords;
use faucet_core::{Error, Owner, Result};
use indicatif::ProgressBar;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// The target of the summary and of the last error, which no log level hides.
pub const REPORT: &str = "faucet::report";

static JSON: AtomicBool = AtomicBool::new(false);
static PROGRESS: OnceLock<ProgressBar> = OnceLock::new();
static COLOUR: LazyLock<bool> = LazyLock::new(|| {
    is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty())
});

#[derive(Args, Clone, Default, Serialize, Deserialize)]
#[command(next_help_heading = "Logging")]
pub struct Logging {
    /// error, warn, info (the default), debug, trace or off; or by module, as in warn,faucet_core=debug
    #[arg(long, global = true, env = "FAUCET_LOG", value_name = "LEVEL", value_parser = |text: &str| levels(text).map(|_| text.to_owned()))]
    #[serde(skip_serializing_if = "Option::is_none")]
    log_level: Option<String>,
    /// How logs, errors and the summary are written; as text unless set
    #[arg(long, global = true, env = "FAUCET_LOG_FORMAT", value_name = "FORMAT")]
    #[serde(skip_serializing_if = "Option::is_none")]
    log_format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Text,
    Json,
}

fn levels(text: &str) -> Result<Targets, String> {
    let text = if text.is_empty() { "info" } else { text };
    // A mistyped level would pass for a module's name, and silence all the rest.
    let is_clear = |part: &str| part.contains('=') || part.parse::<LevelFilter>().is_ok();
    let targets = text.parse().ok().filter(|_| text.split(',').all(is_clear));
    targets.ok_or_else(|| "expected error, warn, info, debug, trace or off".to_owned())
}

impl Logging {
    fn levels(&self) -> Result<Targets, String> {
        levels(self.log_level.as_deref().unwrap_or_default())
    }

    pub fn check(&self) -> Result<(), String> {
        self.levels().map(drop).map_err(|problem| format!("log_level: {problem}"))
    }

    pub fn start(&self) {
        JSON.store(self.log_format == Some(Format::Json), Relaxed);
        let lines = tracing_subscriber::fmt::layer().with_writer(|| LogLine).with_target(false);
        let lines = match logs_json() {
            false => lines.with_ansi(*COLOUR).boxed(),
            true => lines.json().flatten_event(true).boxed(),
        };
        let levels = self.levels().unwrap_or_default().with_target(REPORT, LevelFilter::INFO);
        // A program that embeds the command may have its own subscriber, which then stays.
        let _ = tracing_subscriber::registry().with(lines).with(levels).try_init();
    }
}

/// Takes one whole line of the log, and adds the pipeline that this thread works for.
struct LogLine;

impl Write for LogLine {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(Owner { pipeline, .. }) = Owner::current() else { return Stderr.write(bytes) };
        let (line, name) = (String::from_utf8_lossy(bytes), serde_json::json!(&*pipeline));
        let line = match line.trim_end().strip_suffix('}').filter(|_| logs_json()) {
            Some(open) => format!("{open},\"pipeline\":{name}}}\n"),
            None => format!("{} pipeline={name}\n", line.trim_end()),
        };
        Stderr.write(line.as_bytes()).map(|_| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes above the progress line.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let write = || stderr::write(bytes);
        PROGRESS.get().map_or_else(write, |progress| progress.suspend(write));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn is_terminal() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub fn logs_json() -> bool {
    JSON.load(Relaxed)
}

/// The line that shows progress, if a person is watching.
pub fn progress() -> Option<&'static ProgressBar> {
    (is_terminal() && !logs_json()).then(|| PROGRESS.get_or_init(ProgressBar::new_spinner))
}

/// Writes to stdout, and ends the line. A reader that has seen enough, as `head` does, is no error.
pub fn print(text: impl AsRef<str>) -> Result<()> {
    let text = text.as_ref();
    match writeln!(io::stdout().lock(), "{}", text.strip_suffix('\n').unwrap_or(text)) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::fatal(format!("cannot write to stdout: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes a line to stderr as it is.
pub fn print_aside(text: &str) {
    let _ = Stderr.write_all(format!("{text}\n").as_bytes());
}

/// Tells the user something on stderr, whatever the log level.
pub fn note(text: &str) {
    if logs_json() { tracing::info!(target: REPORT, "{text}") } else { print_aside(text) }
}

pub fn warning(text: &str) {
    if logs_json() {
        tracing::warn!(target: REPORT, "{text}")
    } else {
        labelled("warning", 33, text)
    }
}

/// Reports each line of `text` as one error, and an indented line as part of the one above.
pub fn error(text: &str) {
    // A URL that was typed in the place of a file or a queue is quoted like any name.
    let text = &without_passwords(text);
    if logs_json() {
        tracing::error!(target: REPORT, "{text}")
    } else {
        labelled("error", 31, text)
    }
    stderr::flush();
}

/// Prints help, or what is wrong with the arguments, which it quotes.
pub fn usage(error: &clap::Error) -> ExitCode {
    let plain = error.to_string();
    let masked = without_passwords(&plain);
    if !error.use_stderr() || masked == plain {
        error.exit()
    }
    print_aside(masked.trim_end());
    ExitCode::from(2)
}

fn labelled(label: &str, colour: u8, text: &str) {
    let label =
        if *COLOUR { format!("\x1b[1;{colour}m{label}:\x1b[0m") } else { format!("{label}:") };
    for line in text.lines() {
        print_aside(&if line.starts_with(' ') {
            line.to_owned()
        } else {
            format!("{label} {line}")
        });
    }
}
