//! Catches a mistyped name in a condition. To jq it is null, so `.tennant != "a"` would take everything.

use faucet_core::json::Json;
use faucet_core::record::{Properties, View};
use faucet_core::{Error, Result};
use faucet_transforms::{JqConfig, is_near};

const META: &str = "$meta";
/// What `$meta` has for a message, besides its properties.
const DELIVERY: [&str; 8] = [
    "queue",
    "exchange",
    "routing_key",
    "redelivered",
    "headers",
    "position",
    "delivery_tag",
    "consumer_tag",
];

/// A run of names, as in `.customer.id`.
#[derive(PartialEq)]
struct Chain {
    /// It follows `$meta.headers`.
    in_headers: bool,
    names: Vec<String>,
}

/// The paths that a condition spells out, and that no message has had yet.
#[derive(Default)]
pub struct Unseen(Vec<Chain>);

impl Unseen {
    /// It fails for a name that `$meta` never has.
    pub fn of(condition: &str) -> Result<Self> {
        // Only of these is it certain that they are looked for in the body itself.
        let fields = JqConfig { program: condition.to_owned() }.fields().unwrap_or_default();
        let own = |field: &String| Chain { in_headers: false, names: vec![field.clone()] };
        let (mut chains, outside_strings) =
            (Vec::from_iter(fields.iter().map(own)), without_strings(condition));
        let is_apart = |letter: char| !letter.is_ascii_alphanumeric() && !"_.$".contains(letter);
        for word in outside_strings.split(is_apart) {
            let parts: Vec<_> = word.trim_end_matches('.').split('.').collect();
            let (in_headers, names) = match &parts[..] {
                [META, "headers", names @ ..] => (true, names),
                [META, name, ..] => {
                    check_meta(name)?;
                    continue;
                }
                ["", names @ ..]
                    if names.first().is_some_and(|first| fields.iter().any(|own| own == first)) =>
                {
                    (false, names)
                }
                _ => continue,
            };
            chains.push(Chain {
                in_headers,
                names: names.iter().map(|name| (*name).to_owned()).collect(),
            });
        }
        let mut unseen = Vec::new();
        for chain in chains {
            if !chain.names.is_empty() && !unseen.contains(&chain) {
                unseen.push(chain);
            }
        }
        Ok(Self(unseen))
    }

    pub fn paths(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|chain| chain.spelt(&chain.names))
    }

    /// Fails if the message has a near miss of one of them.
    pub fn check(&mut self, view: &View<'_>) -> Result<(), String> {
        let mut mistake = None;
        self.0.retain(|chain| {
            let Err(meant) = chain.look_in(view) else { return false };
            if let Some(meant) = meant {
                let path = chain.spelt(&chain.names);
                mistake.get_or_insert(format!(
                    "--where names {path}, which no message has had; did you mean {meant}?"
                ));
            }
            true
        });
        mistake.map_or(Ok(()), Err)
    }
}

impl Chain {
    fn spelt(&self, names: &[String]) -> String {
        format!("{}.{}", if self.in_headers { "$meta.headers" } else { "" }, names.join("."))
    }

    /// If the message lacks it, the error is what may have been meant.
    fn look_in(&self, view: &View<'_>) -> Result<(), Option<String>> {
        let message = view.message().ok().flatten().ok_or(None)?;
        let mut headers = Vec::new();
        let mut value = if self.in_headers {
            message.headers.as_ref().ok_or(None)?.write_json(&mut headers);
            Json::trusted(&headers)
        } else {
            view.json().map_err(|_| None)?
        };
        for (depth, name) in self.names.iter().enumerate() {
            if let Some(inner) = value.get(name) {
                value = inner;
                continue;
            }
            let near =
                value.members().filter_map(|(key, _)| key.as_str()).find(|key| is_near(key, name));
            let near =
                near.map(|key| self.spelt(&[&self.names[..depth], &[key.into_owned()]].concat()));
            let is_meta = depth == 0 && !self.in_headers && message.get(name).is_some();
            return Err(near.or_else(|| is_meta.then(|| format!("{META}.{name}"))));
        }
        Ok(())
    }
}

fn check_meta(name: &str) -> Result<()> {
    let mut known = DELIVERY.iter().chain(Properties::NAMES);
    if known.clone().any(|own| *own == name) {
        return Ok(());
    }
    let cure = match known.find(|own| is_near(own, name)) {
        Some(meant) => format!("did you mean {META}.{meant}?"),
        None => format!("for a header, write {META}.headers.{name}"),
    };
    Err(Error::config(format!("--where: no message has {META}.{name}; {cure}")))
}

/// The program with an empty string in the place of each.
fn without_strings(program: &str) -> String {
    let (mut is_inside, mut is_escaped) = (false, false);
    let is_kept = |letter: &char| {
        let is_quote = *letter == '"' && !is_escaped;
        is_escaped = is_inside && !is_escaped && *letter == '\\';
        is_inside ^= is_quote;
        is_quote || !is_inside
    };
    program.chars().filter(is_kept).collect()
}
