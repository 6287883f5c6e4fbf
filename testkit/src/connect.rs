//! One script of REST calls, for a Kafka Connect worker and for `faucet serve`.

use std::fs;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::{eventually, tools, within_deadline};

/// Its first lines describe it.
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/connect_calls.txt");
const CONNECT: &str = "  connect ";
const FAUCET: &str = "  faucet  ";
/// Fields whose text is the server's own. The values of all others are compared.
const FREE_TEXT: [&str; 7] =
    ["message", "trace", "version", "commit", "worker_id", "kafka_cluster_id", "class"];

/// A line of the script, with the answers under it.
pub struct Step {
    pub call: String,
    pub connect: Option<String>,
    pub faucet: Option<String>,
}

pub fn script() -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for line in fs::read_to_string(SCRIPT).expect("the script").lines() {
        match (line.strip_prefix(CONNECT), line.strip_prefix(FAUCET), steps.last_mut()) {
            (Some(answer), _, Some(step)) => step.connect = Some(answer.to_owned()),
            (_, Some(answer), Some(step)) => step.faucet = Some(answer.to_owned()),
            _ => steps.push(Step { call: line.to_owned(), connect: None, faucet: None }),
        }
    }
    steps
}

pub fn save(steps: &[Step]) {
    let mut text = String::new();
    for step in steps {
        text += &format!("{}\n", step.call);
        for (server, answer) in [(CONNECT, &step.connect), (FAUCET, &step.faucet)] {
            text.extend(answer.iter().map(|answer| format!("{server}{answer}\n")));
        }
    }
    fs::write(SCRIPT, text).expect("the script is writable");
}

/// Calls a server on loopback, with the settings of the two connectors that the script needs.
pub struct Caller {
    pub port: u16,
    pub works: Value,
    pub fails: Value,
}

struct Answer {
    status: String,
    location: Option<String>,
    body: String,
}

impl Caller {
    /// Does what a line says. For a call it returns the status, the location and the body's shape.
    pub async fn perform(&self, line: &str) -> Option<String> {
        let fields = |settings: &Value| settings.to_string().trim_matches(['{', '}']).to_owned();
        let line = line
            .replace("$WORKS", &fields(&self.works))
            .replace("$FAILS", &fields(&self.fails))
            .replace("$CLASS", self.works["connector.class"].as_str().expect("a class"));
        let mut words = line.splitn(3, ' ');
        match (words.next()?, words.next()?, words.next()) {
            ("#", ..) => {}
            ("WAIT", name, state) => self.wait(name, state.expect("a state")).await,
            ("DROP", name, _) => {
                self.call("DELETE", &format!("/connectors/{name}"), None).await;
            }
            (method, path, body) => {
                return Some(self.describe(self.call(method, path, body).await));
            }
        }
        None
    }

    async fn wait(&self, name: &str, state: &str) {
        eventually(&format!("{name} is {state}"), async || {
            let answer = self.call("GET", &format!("/connectors/{name}/status"), None).await;
            let status: Value = serde_json::from_str(&answer.body).unwrap_or_default();
            let (connector, task) = (&status["connector"]["state"], &status["tasks"][0]["state"]);
            match state {
                "FAILED" => task == state,
                "RUNNING" => connector == state && task == state,
                _ => connector == state && (task == state || task.is_null()),
            }
        })
        .await;
    }

    async fn call(&self, method: &str, path: &str, body: Option<&str>) -> Answer {
        let (method, kind) = match method.trim_end_matches(')').split_once('(') {
            Some((method, kind)) => (method, Some(kind)),
            None => (method, body.map(|_| "application/json")),
        };
        let mut curl = Command::new(tools::program("curl", "curl").expect("curl"));
        curl.args(["--silent", "--include", "--noproxy", "*", "--request", method]);
        curl.arg(format!("http://127.0.0.1:{}{path}", self.port));
        if let Some(kind) = kind {
            curl.args(["--header", &format!("Content-Type: {kind}")]);
        }
        curl.args(body.iter().flat_map(|body| ["--data-raw", body]));
        let output = within_deadline("the server answers", curl.kill_on_drop(true).output()).await;
        let text = String::from_utf8_lossy(&output.expect("curl runs").stdout).into_owned();
        let (head, body) = text.split_once("\r\n\r\n").expect("an HTTP answer");
        let mut headers = head.lines().filter_map(|line| line.split_once(": "));
        let location = headers.find(|(name, _)| name.eq_ignore_ascii_case("location"));
        Answer {
            status: head.split(' ').nth(1).expect("a status").to_owned(),
            location: location
                .map(|(_, url)| url.replace(&format!("127.0.0.1:{}", self.port), "…")),
            body: body.to_owned(),
        }
    }

    fn describe(&self, Answer { status, location, body }: Answer) -> String {
        let body = (!body.is_empty()).then(|| match serde_json::from_str(&body) {
            Ok(body) => self.shape("", body).to_string(),
            Err(_) => "not JSON".to_owned(),
        });
        Vec::from_iter([Some(status), location, body].into_iter().flatten()).join(" ")
    }

    /// The value with its keys sorted, and without what two kinds of connector cannot share.
    fn shape(&self, key: &str, value: Value) -> Value {
        match value {
            Value::String(_) if FREE_TEXT.contains(&key) => json!("…"),
            Value::Object(fields)
                if (key == "config" || fields.contains_key("connector.class"))
                    && fields.values().all(Value::is_string) =>
            {
                json!({"…": "…"})
            }
            // The descriptions of a connector's keys.
            Value::Array(items)
                if key == "configs" || items.iter().any(|it| it["importance"].is_string()) =>
            {
                json!(["…"])
            }
            Value::Object(mut fields) => {
                fields.sort_keys();
                fields
                    .into_iter()
                    .map(|(key, value)| (key.clone(), self.shape(&key, value)))
                    .collect()
            }
            Value::Array(items) => {
                let own = &self.works["connector.class"];
                let is_shared = |item: &Value| item.get("class").is_none_or(|class| class == own);
                items.into_iter().filter(is_shared).map(|item| self.shape("", item)).collect()
            }
            other => other,
        }
    }
}
