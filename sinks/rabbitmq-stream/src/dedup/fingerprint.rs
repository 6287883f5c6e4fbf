//! Tells whether a run has the settings of the one before it. This is a stored format.
//!
//! Version 1 is `1:` and, in 16 hexadecimal digits, the hash of this JSON with no white space:
//!
//! ```text
//! [[[TYPE, SOURCE]…], [[TYPE, STEP]…], MAX_RECORD_BYTES, SINK, [PARTITION…]]
//! ```
//!
//! Each config has the keys that the user wrote, sorted. The maps inside it keep their order, which
//! decides that of a record's fields.

use faucet_core::Recipe;
use serde_json::{Value, json};

/// The sink's keys that decide only how its messages travel.
pub const TRANSPORT: [&str; 9] = [
    "url",
    "auth",
    "tls",
    "load_balancer",
    "create",
    "max_in_flight",
    "publish_timeout_secs",
    "sub_entry_size",
    "deduplicate",
];

pub fn of(recipe: &Recipe, partitions: &[String]) -> String {
    let typed = |nodes: &[(String, Value)]| -> Value {
        nodes.iter().map(|(kind, config)| json!([kind, sorted(config, &[])])).collect()
    };
    let (sources, steps) = (typed(&recipe.sources), typed(&recipe.steps));
    let sink = sorted(&recipe.sink, &TRANSPORT);
    let text = json!([sources, steps, recipe.max_record_bytes, sink, partitions]).to_string();
    format!("1:{:016x}", super::hash(text.as_bytes()))
}

pub fn sorted(config: &Value, without: &[&str]) -> Value {
    let mut config = config.clone();
    if let Value::Object(keys) = &mut config {
        keys.retain(|key, _| !without.contains(&key.as_str()));
        keys.sort_keys();
    }
    config
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fingerprint(step: Value, sink: Value) -> String {
        let sources = vec![("file".to_owned(), json!({"path": "in.jsonl"}))];
        let steps = vec![("set".to_owned(), step)];
        of(&Recipe { sources, steps, sink, max_record_bytes: 1000 }, &["s-0".to_owned()])
    }

    #[test]
    fn version_1_never_changes() {
        let step = || json!({"values": {"b": 1.5, "a": "é"}});
        let pinned = "1:3dff8ceea66b58c5";
        assert_eq!(fingerprint(step(), json!({"producer_name": "p", "stream": "s"})), pinned);
        let respelled = json!({"stream": "s", "sub_entry_size": 9, "producer_name": "p"});
        assert_eq!(fingerprint(step(), respelled.clone()), pinned);
        assert_ne!(fingerprint(json!({"values": {"a": "é", "b": 1.5}}), respelled), pinned);
        assert_ne!(fingerprint(step(), json!({"producer_name": "p", "stream": "t"})), pinned);
    }
}
