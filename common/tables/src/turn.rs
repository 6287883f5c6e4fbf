//! The sinks of one database file take turns, and those of different files do not wait for each other.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

type Turn = Arc<tokio::sync::Mutex<()>>;

pub fn of(file: PathBuf) -> Turn {
    static TURNS: Mutex<BTreeMap<PathBuf, Turn>> = Mutex::new(BTreeMap::new());
    let mut turns = TURNS.lock().expect("no holder panics");
    turns.retain(|_, turn| Arc::strong_count(turn) > 1);
    Arc::clone(turns.entry(file).or_default())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_turn_keeps_out_only_the_sinks_of_its_own_file() {
        let take = |file: &str| super::of(file.into()).try_lock_owned().ok();
        let held = take("/one").unwrap();
        assert!(take("/other").is_some() && take("/one").is_none());
        drop(held);
        assert!(take("/one").is_some());
    }
}
