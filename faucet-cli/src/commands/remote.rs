//! `status`, `tap`, `pause` and `resume`, which call the API of a running process.

use std::io::{self, Write};
use std::time::Duration;

use clap::Args;
use faucet_common_http::{Client, Method, StatusCode, encode};
use faucet_core::{Error, Result};
use indicatif::HumanCount;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::console;
use crate::runner::Signals;

/// A pause is answered once the pipeline has settled what it holds.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: usize = 64 << 20;

#[derive(Args)]
pub struct Process {
    /// Where the process listens, as HOST:PORT or a URL; its token is taken from FAUCET_TOKEN
    #[arg(long, env = "FAUCET_ADDRESS", hide_env_values = true, default_value = "127.0.0.1:9464")]
    address: String,
}

#[derive(Args)]
pub struct Status {
    /// Show only this pipeline
    pipeline: Option<String>,
    #[command(flatten)]
    process: Process,
    /// Print the API's own answer
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Tap {
    /// The pipeline's name
    pipeline: String,
    /// An input, an output, dlq, or a step such as transforms[0]; without it, after the last step
    #[arg(long, value_name = "NODE")]
    at: Option<String>,
    /// A jq condition on the record, with $meta
    #[arg(long = "where", value_name = "JQ")]
    condition: Option<String>,
    /// End after this many records
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print {node, position, body, meta} for each record, in place of its body
    #[arg(long)]
    meta: bool,
    #[command(flatten)]
    process: Process,
}

#[derive(Args)]
pub struct Change {
    /// The pipeline's name
    pipeline: String,
    #[command(flatten)]
    process: Process,
}

struct Api(Client);

impl Process {
    fn connect(&self) -> Result<Api> {
        let scheme = if self.address.contains("://") { "" } else { "http://" };
        let client = Client::new(&format!("{scheme}{}", self.address), &Default::default());
        let client = client.map_err(|problem| Error::config(format!("--address: {problem}")))?;
        match std::env::var("FAUCET_TOKEN").ok().filter(|token| !token.is_empty()) {
            Some(token) => client.with_bearer(&token),
            None => Ok(client),
        }
        .map(|client| Api(client.with_timeout(TIMEOUT)))
    }
}

impl Api {
    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T> {
        let Self(client) = self;
        let request = match &body {
            Some(body) => client.json_request(method, path, body)?,
            None => client.request(method, path)?,
        };
        let answer = client.send(request, MAX_ANSWER_BYTES).await.map_err(|error| {
            Error::fatal(format!(
                "{error}\n  `faucet run` serves its API only with --listen; give that as --address"
            ))
        })?;
        let (status, body) = (answer.status(), answer.body());
        let stranger = || {
            Error::fatal(format!(
                "{client} answered {status}, and not as faucet's API does; give the address of `faucet run --listen`"
            ))
        };
        if status.is_success() {
            return serde_json::from_slice(body).map_err(|_| stranger());
        }
        let refusal: Value = serde_json::from_slice(body).unwrap_or_default();
        let problem =
            refusal["error"].as_str().or(refusal["message"].as_str()).ok_or_else(stranger)?;
        let is_usage = status == StatusCode::BAD_REQUEST;
        Err(if is_usage {
            Error::config(one_line(problem))
        } else {
            Error::fatal(one_line(problem))
        })
    }
}

fn path_of(pipeline: &str) -> String {
    format!("/api/pipelines/{}", encode(pipeline))
}

/// An error may quote a record, which must not drive the terminal.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

impl Status {
    pub async fn execute(self) -> Result<()> {
        let api = self.process.connect()?;
        let path = self.pipeline.as_deref().map_or("/api/pipelines".to_owned(), path_of);
        let answer: Value = api.call(Method::GET, &path, None).await?;
        if self.json {
            return console::print(answer.to_string());
        }
        let pipelines = answer.as_array().map_or(std::slice::from_ref(&answer), Vec::as_slice);
        console::print(table(pipelines))?;
        let text = |value: &Value| one_line(value.as_str().unwrap_or_default());
        for own in pipelines.iter().filter(|own| own["last_error"].is_string()) {
            let when = if own["state"] == "failed" { "failed" } else { "failed earlier" };
            console::print(format!("{} {when}: {}", text(&own["name"]), text(&own["last_error"])))?;
        }
        let process: Value = api.call(Method::GET, "/api", None).await?;
        let invalid = process["invalid_files"].as_array().into_iter().flatten();
        let mut invalid =
            invalid.filter(|file| self.pipeline.is_none() || file["file"] == answer["file"]);
        invalid
            .try_for_each(|file| console::print(format!("not reloaded: {}", text(&file["error"]))))
    }
}

fn table(pipelines: &[Value]) -> String {
    const COLUMNS: [(&str, &str); 8] = [
        ("PIPELINE", "name"),
        ("STATE", "state"),
        ("RATE/S", "rate"),
        ("BACKLOG", "backlog"),
        ("READ", "read"),
        ("DELIVERED", "delivered"),
        ("DEAD", "dead_lettered"),
        ("RESTARTS", "restarts"),
    ];
    let cell = |value: &Value| match (value.as_str(), value.as_f64()) {
        (Some(text), _) => one_line(text),
        (_, Some(number)) if number.fract() > 0.0 && number < 10.0 => number.to_string(),
        (_, Some(number)) => HumanCount(number.round() as u64).to_string(),
        _ => "-".to_owned(),
    };
    let rows = pipelines.iter().map(|own| COLUMNS.map(|(_, key)| cell(&own[key])));
    let rows = Vec::from_iter([COLUMNS.map(|(title, _)| title.to_owned())].into_iter().chain(rows));
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; 8] = std::array::from_fn(width);
    let line = |row: &[String; 8]| {
        let padded =
            row.iter().zip(widths).enumerate().map(|(column, (text, width))| match column {
                0 | 1 => format!("{text:<width$}"),
                _ => format!("{text:>width$}"),
            });
        Vec::from_iter(padded).join("  ")
    };
    Vec::from_iter(rows.iter().map(line)).join("\n")
}

#[derive(Deserialize)]
struct Opened {
    id: u64,
    nodes: Vec<String>,
}

#[derive(Deserialize)]
struct Sample {
    records: Vec<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Tapped<'a> {
    #[serde(borrow)]
    body: &'a RawValue,
}

impl Tap {
    pub async fn execute(self) -> Result<()> {
        let (api, request) =
            (self.process.connect()?, json!({"at": self.at, "where": self.condition}));
        let path = format!("{}/taps", path_of(&self.pipeline));
        let Opened { id, nodes } = api.call(Method::POST, &path, Some(request)).await?;
        let (path, mut signals) = (format!("/api/taps/{id}"), Signals::listen()?);
        console::note(&format!(
            "tapping {} at {}; this is a sample",
            self.pipeline,
            nodes.join(", ")
        ));
        let result = tokio::select! {
            result = self.print(&api, &path) => result,
            () = signals.next() => Ok(()),
        };
        // One that is left open closes by itself.
        let closing = api.call::<Value>(Method::DELETE, &path, None);
        let _closed = tokio::time::timeout(Duration::from_secs(1), closing).await;
        result
    }

    async fn print(&self, api: &Api, path: &str) -> Result<()> {
        let mut left = self.limit.unwrap_or(usize::MAX);
        while left > 0 {
            let Sample { records } = api.call(Method::GET, path, None).await?;
            for record in records.iter().take(left) {
                let body = serde_json::from_str(record.get()).ok().filter(|_| !self.meta);
                let line = body.map_or(record.get(), |Tapped { body }| body.get());
                match writeln!(io::stdout(), "{line}") {
                    Ok(()) => left -= 1,
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                    Err(error) => {
                        return Err(Error::fatal(format!("cannot write to stdout: {error}")));
                    }
                }
            }
        }
        Ok(())
    }
}

impl Change {
    /// `action` is `pause` or `resume`.
    pub async fn execute(self, action: &str) -> Result<()> {
        let path = format!("{}/{action}", path_of(&self.pipeline));
        let pipeline: Value = self.process.connect()?.call(Method::POST, &path, None).await?;
        let (name, state) = (&self.pipeline, pipeline["state"].as_str().unwrap_or_default());
        match (state, pipeline["last_error"].as_str()) {
            ("failed", Some(cause)) => {
                Err(Error::fatal(format!("{name} has failed: {}", one_line(cause))))
            }
            ("stopping" | "starting", _) => Err(Error::fatal(format!(
                "{name} is still {state}; the {action} holds, and `faucet status` shows when it is done"
            ))),
            _ => console::print(format!("{name} is {state}")),
        }
    }
}
