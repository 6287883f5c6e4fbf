//! Keeps the rows that a server gave, and asks it for each other key once.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use faucet_core::record::View;
use faucet_core::{Result, RowError, async_trait};
use hashlink::LinkedHashMap;
use tokio::time::Instant;

use super::{Answer, Table, Term};

const MOST_BYTES: usize = 64 << 20;
/// About what an entry takes besides its key and row.
const ENTRY_BYTES: usize = 128;

/// That a key has no row is never kept, since the row may be about to be written.
pub struct Cached<T> {
    table: T,
    lifetime: Duration,
    /// The oldest first, each with the time at which it expires.
    rows: LinkedHashMap<String, (Bytes, Instant)>,
    bytes: usize,
}

impl<T> Cached<T> {
    pub fn new(table: T, lifetime: Duration) -> Self {
        Self { table, lifetime, rows: LinkedHashMap::new(), bytes: 0 }
    }

    fn evict(&mut self, now: Instant) {
        while let Some((key, (row, expiry))) = self.rows.front()
            && (*expiry <= now || self.bytes > MOST_BYTES)
        {
            self.bytes -= weight(key, row);
            self.rows.pop_front();
        }
    }
}

fn weight(key: &str, row: &[u8]) -> usize {
    key.len() + row.len() + ENTRY_BYTES
}

#[async_trait]
impl<T: Table> Table for Cached<T> {
    fn term(&self, key: Term, view: &View<'_>) -> Result<Term, RowError> {
        self.table.term(key, view)
    }

    async fn find(&mut self, terms: &[&Term]) -> Result<Vec<Answer>> {
        let now = Instant::now();
        self.evict(now);
        let (mut unknown, mut places) = (Vec::new(), HashMap::new());
        for term in terms.iter().filter(|term| !self.rows.contains_key(&term.text)) {
            places.entry(&term.text).or_insert_with(|| {
                unknown.push(*term);
                unknown.len() - 1
            });
        }
        let fetched =
            if unknown.is_empty() { Vec::new() } else { self.table.find(&unknown).await? };
        let answer = |term: &&Term| match self.rows.get(&term.text) {
            Some((row, _)) => Ok(Some(row.clone())),
            None => fetched[places[&term.text]].clone(),
        };
        let answers = terms.iter().map(answer).collect();
        for (term, answer) in unknown.into_iter().zip(fetched) {
            if let Ok(Some(row)) = answer {
                self.bytes += weight(&term.text, &row);
                self.rows.insert(term.text.clone(), (row, now + self.lifetime));
            }
        }
        self.evict(now);
        Ok(answers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Has this row for every key but `none`, and notes what it is asked.
    struct Asked(Bytes, Vec<String>);

    #[async_trait]
    impl Table for Asked {
        async fn find(&mut self, terms: &[&Term]) -> Result<Vec<Answer>> {
            self.1.extend(terms.iter().map(|term| term.text.clone()));
            Ok(terms.iter().map(|term| Ok((term.text != "none").then(|| self.0.clone()))).collect())
        }
    }

    /// The keys that had to be asked for.
    async fn find(cached: &mut Cached<Asked>, keys: &[&str]) -> Vec<String> {
        let term = |key: &&str| Term { text: (*key).to_owned(), is_number: false };
        let terms = Vec::from_iter(keys.iter().map(term));
        let answers = cached.find(&Vec::from_iter(&terms)).await.unwrap();
        let found = answers.into_iter().map(|answer| answer.unwrap().is_some());
        assert!(found.eq(keys.iter().map(|key| *key != "none")));
        std::mem::take(&mut cached.table.1)
    }

    #[tokio::test(start_paused = true)]
    async fn row_is_kept_for_its_time_and_a_miss_is_not_kept() {
        let mut cached = Cached::new(Asked("{}".into(), Vec::new()), Duration::from_secs(60));
        assert_eq!(find(&mut cached, &["a", "none", "a", "none"]).await, ["a", "none"]);
        tokio::time::advance(Duration::from_secs(59)).await;
        assert_eq!(find(&mut cached, &["none", "a", "b"]).await, ["none", "b"]);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(find(&mut cached, &["a", "b"]).await, ["a"]);
    }

    #[tokio::test]
    async fn full_cache_drops_its_oldest_rows() {
        let row = vec![0; MOST_BYTES / 3].into();
        let mut cached = Cached::new(Asked(row, Vec::new()), Duration::from_secs(3600));
        find(&mut cached, &["a", "b", "c", "d"]).await;
        assert_eq!(find(&mut cached, &["a", "b", "c", "d"]).await, ["a", "b"]);
    }
}
