//! Catches a mistyped name in a condition. To jq it is null, so `.tennant != "a"` would take everything.

use faucet_core::json::Json;
use faucet_core::record::{Properties, View};
use faucet_core::{Error, Result};
use faucet_transforms::{JqConfig, JqPath, is_near};

const META: &str = "$meta";
const HEADERS: &str = "headers";
/// What `$meta` has for a message, besides its properties.
const DELIVERY: [&str; 8] = [
    "queue",
    "exchange",
    "routing_key",
    "redelivered",
    HEADERS,
    "position",
    "delivery_tag",
    "consumer_tag",
];

type Step = Option<String>;

/// The paths into the body or the headers that a condition spells out. Each ends in a key.
#[derive(Default)]
pub struct Unseen {
    named: Vec<JqPath>,
    /// Those that no message has had yet.
    unseen: Vec<JqPath>,
}

impl Unseen {
    /// It fails for a name that `$meta` never has.
    pub fn of(condition: &str) -> Result<Self> {
        let named = JqConfig { program: condition.to_owned() }.paths();
        let mut unseen = Vec::new();
        for path in &named {
            match (path.in_meta, &path.steps[..]) {
                (true, [Some(name)]) => check_meta(name)?,
                (true, [first, ..]) if first.as_deref() != Some(HEADERS) => {}
                _ => unseen.push(path.clone()),
            }
        }
        Ok(Self { named, unseen })
    }

    /// Each only as far as its first missing key.
    pub fn paths(&self) -> impl Iterator<Item = String> {
        let is_first = |path: &&JqPath| {
            !self.unseen.iter().any(|own| {
                own != *path && own.in_meta == path.in_meta && path.steps.starts_with(&own.steps)
            })
        };
        self.unseen.iter().filter(is_first).map(spelt)
    }

    /// Fails if the message has a near miss of one of them.
    pub fn check(&mut self, view: &View<'_>) -> Result<(), String> {
        let mut mistake = None;
        self.unseen.retain(|path| {
            let mut near = Vec::new();
            if look_up(path, view, &mut near) {
                return false;
            }
            // One who writes both, as in `.tenant_id // .tenantId`, means both.
            if let Some(meant) = near.iter().find(|own| !self.named.contains(own)) {
                mistake.get_or_insert_with(|| {
                    format!(
                        "--where names {}, which no message has had; did you mean {}?",
                        spelt(path),
                        spelt(meant)
                    )
                });
            }
            true
        });
        mistake.map_or(Ok(()), Err)
    }
}

/// Whether the message has the path. If not, `near` gets what may have been meant.
fn look_up(path: &JqPath, view: &View<'_>, near: &mut Vec<JqPath>) -> bool {
    let Ok(Some(message)) = view.message() else { return false };
    let Some((Some(name), parents)) = path.steps.split_last() else { return true };
    let (mut headers, mut values) = (Vec::new(), Vec::new());
    if !path.in_meta {
        view.json().into_iter().for_each(|body| descend(body, parents, &mut values));
    } else if let Some(table) = &message.headers {
        table.write_json(&mut headers);
        descend(Json::trusted(&headers), &parents[1..], &mut values);
    }
    if values.iter().any(|value| value.get(name).is_some()) {
        return true;
    }
    let mut suggest = |in_meta, parents: &[Step], key: &str| {
        near.push(JqPath { in_meta, steps: [parents, &[Some(key.to_owned())]].concat() });
    };
    let keys = values.iter().flat_map(|value| value.members()).filter_map(|(key, _)| key.as_str());
    keys.filter(|key| is_near(key, name) || key.strip_prefix("x-") == Some(name))
        .for_each(|key| suggest(path.in_meta, parents, &key));
    // The name may be right, and its place wrong.
    match (path.in_meta, parents) {
        (false, []) if message.header(name).is_some() => {
            suggest(true, &[Some(HEADERS.to_owned())], name);
        }
        (true, [_]) if view.json().is_ok_and(|body| body.get(name).is_some()) => {
            suggest(false, &[], name);
        }
        (false, []) | (true, [_]) if message.get(name).is_some() => suggest(true, &[], name),
        _ => {}
    }
    false
}

fn descend<'j>(value: Json<'j>, steps: &[Step], found: &mut Vec<Json<'j>>) {
    match steps.split_first() {
        None => found.push(value),
        Some((Some(key), rest)) => {
            value.get(key).into_iter().for_each(|inner| descend(inner, rest, found));
        }
        Some((None, rest)) => {
            let all = value.elements().chain(value.members().map(|(_, inner)| inner));
            all.for_each(|inner| descend(inner, rest, found));
        }
    }
}

/// As jq takes it.
fn spelt(path: &JqPath) -> String {
    let is_word = |key: &str| {
        key.starts_with(|first: char| !first.is_ascii_digit())
            && key.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
    };
    let step = |step: &Step| match step {
        None => "[]".to_owned(),
        Some(key) if is_word(key) => format!(".{key}"),
        Some(key) => format!("[{key:?}]"),
    };
    let steps: String = path.steps.iter().map(step).collect();
    match path.in_meta {
        true => format!("{META}{steps}"),
        false => format!(".{}", steps.trim_start_matches('.')),
    }
}

fn check_meta(name: &str) -> Result<()> {
    let mut known = DELIVERY.iter().chain(Properties::NAMES);
    if known.clone().any(|own| *own == name) {
        return Ok(());
    }
    let in_meta = |keys: &[&str]| {
        let steps = keys.iter().map(|key| Some((*key).to_owned())).collect();
        spelt(&JqPath { in_meta: true, steps })
    };
    let cure = match known.find(|own| is_near(own, name)) {
        Some(meant) => format!("did you mean {}?", in_meta(&[meant])),
        None => format!("for a header, write {}", in_meta(&[HEADERS, name])),
    };
    Err(Error::config(format!("--where: no message has {}; {cure}", in_meta(&[name]))))
}
