//! Copies of the records that pass a node, for whoever is watching.
//!
//! The engine never waits for a tap. A tap takes records only while it has room, and its reader
//! decides how much room to give, and how often.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::Record;

/// A tap is full once its records weigh this much.
const MOST_BYTES: usize = 4 << 20;

/// A place in a pipeline, by the node's name in metrics.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum TapAt {
    /// The rows as an input read them.
    Source(String),
    /// The results of a step.
    Step(String),
    /// The records on their way into an output, or into `dlq`.
    Sink(String),
}

/// The places of one pipeline. Runs that share it keep its taps open from one to the next.
#[derive(Clone, Default)]
pub struct Taps(Arc<Mutex<HashMap<TapAt, TapPoint>>>);

#[derive(Clone, Default)]
pub(crate) struct TapPoint(Arc<Point>);

#[derive(Default)]
struct Point {
    /// Whether a tap may have room. While it is false, this is all that the engine reads.
    is_wanted: AtomicBool,
    /// Each with the index that this place has in that tap.
    taps: Mutex<Vec<(usize, Arc<Mutex<Sample>>)>>,
}

#[derive(Default)]
struct Sample {
    records: Vec<(usize, Record)>,
    bytes: usize,
    room: usize,
}

/// It closes when it is dropped.
pub struct Tap {
    points: Vec<TapPoint>,
    sample: Arc<Mutex<Sample>>,
}

impl Taps {
    /// A tap on all of these places. It has no room until the first [`Tap::take`].
    pub fn open(&self, places: impl IntoIterator<Item = TapAt>) -> Tap {
        let points = Vec::from_iter(places.into_iter().map(|at| self.point(at)));
        let sample = Arc::<Mutex<Sample>>::default();
        for (index, point) in points.iter().enumerate() {
            lock(&point.0.taps).push((index, Arc::clone(&sample)));
        }
        Tap { points, sample }
    }

    pub(crate) fn point(&self, at: TapAt) -> TapPoint {
        lock(&self.0).entry(at).or_default().clone()
    }
}

impl Tap {
    /// The records since the last call, each with the index of its place. `room` is told how many
    /// they are, and says how many may come before the next call.
    pub fn take(&self, room: impl FnOnce(usize) -> usize) -> Vec<(usize, Record)> {
        let mut sample = lock(&self.sample);
        let records = std::mem::take(&mut sample.records);
        (sample.bytes, sample.room) = (0, room(records.len()));
        drop(sample);
        for point in &self.points {
            // The lock keeps an offer that found the tap full from clearing the flag after this.
            let _taps = lock(&point.0.taps);
            point.0.is_wanted.store(true, Relaxed);
        }
        records
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        for point in &self.points {
            lock(&point.0.taps).retain(|(_, sample)| !Arc::ptr_eq(sample, &self.sample));
        }
    }
}

impl TapPoint {
    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.0.is_wanted.load(Relaxed)
    }

    #[inline]
    pub fn offer<'a>(&self, records: impl Iterator<Item = &'a Record> + Clone) {
        if self.is_wanted() {
            self.copy(records);
        }
    }

    #[cold]
    fn copy<'a>(&self, records: impl Iterator<Item = &'a Record> + Clone) {
        let (taps, mut is_wanted) = (lock(&self.0.taps), false);
        for (index, sample) in taps.iter() {
            let (mut sample, mut records) = (lock(sample), records.clone());
            while sample.has_room()
                && let Some(record) = records.next()
            {
                sample.bytes += record.payload().len();
                sample.records.push((*index, record.clone()));
            }
            is_wanted |= sample.has_room();
        }
        self.0.is_wanted.store(is_wanted, Relaxed);
    }
}

impl Sample {
    fn has_room(&self) -> bool {
        self.records.len() < self.room && self.bytes < MOST_BYTES
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().expect("no holder panics")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Position;

    #[test]
    fn a_full_or_closed_tap_is_offered_nothing_more() {
        let (taps, at) = (Taps::default(), TapAt::Sink("out".to_owned()));
        let records = [1, 2, 3].map(|row| Record::from_json("{}", Position::row(row)));
        let (point, tap) = (taps.point(at.clone()), taps.open([at]));
        assert!(!point.is_wanted() && tap.take(|_| 2).is_empty());
        point.offer(records.iter());
        assert!(!point.is_wanted());
        let rows = Vec::from_iter(tap.take(|_| 9).iter().map(|(_, record)| record.position.at));
        assert_eq!(rows, [1, 2]);
        drop(tap);
        point.offer(records.iter());
        assert!(!point.is_wanted());
    }
}
