//! The verdict on each pipeline, and the totals.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::pipeline::{Kind, Pipeline};
use super::tally::Tally;

/// A fault that has struck.
pub struct Hit {
    pub fault: String,
    /// The burst that it fell in.
    pub ids: Range<u64>,
    pub in_flight: u64,
    /// The most duplicates that it may cause at one destination.
    pub allowed: u64,
    /// The most records that it may put out of order.
    pub allowed_late: usize,
}

pub struct Outcome {
    kind: Kind,
    records: u64,
    hits: Vec<Hit>,
    tallies: Vec<Tally>,
    /// The ids missing from any destination, once for each.
    lost: Vec<usize>,
    /// The ids that were overtaken where order is promised, each with the id that overtook it.
    late: Vec<(usize, usize)>,
    /// At the destination that has most.
    duplicates: u64,
    dead_letters: Vec<String>,
    took: Duration,
}

impl Outcome {
    pub fn new(pipeline: &mut Pipeline, hits: Vec<Hit>, took: Duration) -> Self {
        let (kind, records, dead_letters) = (pipeline.kind, pipeline.sent, pipeline.dead_letters());
        let ordered = pipeline.destinations.iter().filter(|(place, _)| place.keeps_order());
        let late = ordered.flat_map(|(_, tally)| tally.late.clone()).collect();
        let tallies: Vec<Tally> = pipeline.destinations.drain(..).map(|(_, tally)| tally).collect();
        let lost = tallies.iter().flat_map(Tally::lost).collect();
        let duplicates = most_duplicates(&tallies, &(0..records));
        Self { kind, records, hits, tallies, lost, late, duplicates, dead_letters, took }
    }

    pub fn lost(&self) -> usize {
        self.lost.len()
    }

    fn allowed(&self) -> u64 {
        self.hits.iter().map(|hit| hit.allowed).sum()
    }

    /// The fault in whose burst a record was.
    fn cause(&self, id: usize) -> &str {
        let hit = self.hits.iter().find(|hit| hit.ids.contains(&(id as u64)));
        hit.map_or("no fault", |hit| &hit.fault)
    }

    pub fn verdict(&self) -> Result<()> {
        let Self { kind, lost, duplicates, .. } = self;
        if let Some(letter) = self.dead_letters.first() {
            bail!("{kind} dead-lettered {} records, first {letter}", self.dead_letters.len());
        }
        if let Some(&first) = lost.first() {
            let cause = self.cause(first);
            bail!("{kind} lost {} records, first id {first}, in a burst with {cause}", lost.len());
        }
        let damaged: u64 = self.tallies.iter().map(|tally| tally.damaged).sum();
        ensure!(damaged == 0, "{kind} wrote {damaged} records that were never sent");
        let allowed_late = self.hits.iter().map(|hit| hit.allowed_late).sum();
        if let Some(&(id, before)) = self.late.first().filter(|_| self.late.len() > allowed_late) {
            let (count, cause) = (self.late.len(), self.cause(id));
            bail!(
                "{kind} put {count} records out of order, first id {id} after {before}, in a burst with {cause}"
            );
        }
        let allowed = self.allowed();
        ensure!(*duplicates <= allowed, "{kind} made {duplicates} duplicates, over {allowed}");
        Ok(())
    }

    /// In the order of [`Report::COLUMNS`].
    fn figures(&self) -> [u64; 8] {
        let counts = [self.hits.len(), self.lost(), self.dead_letters.len(), self.late.len()];
        let [faults, lost, dead, late] = counts.map(|count| count as u64);
        let seconds = self.took.as_secs();
        [self.records, faults, lost, dead, late, self.duplicates, self.allowed(), seconds]
    }
}

fn most_duplicates(tallies: &[Tally], ids: &Range<u64>) -> u64 {
    tallies.iter().map(|tally| tally.duplicates(ids.clone())).max().unwrap_or(0)
}

pub struct Report {
    totals: [u64; 8],
    by_fault: BTreeMap<String, [u64; 4]>,
    pub failures: Vec<String>,
}

impl Report {
    const COLUMNS: [&str; 8] =
        ["records", "faults", "lost", "dead", "late", "duplicates", "allowed", "seconds"];

    pub fn start(heading: &str) -> Self {
        print_row(heading, &Self::COLUMNS);
        Self { totals: [0; 8], by_fault: BTreeMap::new(), failures: Vec::new() }
    }

    pub fn add(&mut self, outcome: Outcome) {
        self.add_row(&outcome.kind.to_string(), &outcome);
        for hit in &outcome.hits {
            let duplicates = most_duplicates(&outcome.tallies, &hit.ids);
            let figures = [1, hit.in_flight, duplicates, hit.allowed];
            add_to(self.by_fault.entry(hit.fault.clone()).or_default(), figures);
        }
        self.failures.extend(outcome.verdict().err().map(|failure| failure.to_string()));
    }

    pub fn add_row(&mut self, name: &str, outcome: &Outcome) {
        print_row(name, &outcome.figures());
        add_to(&mut self.totals, outcome.figures());
    }

    /// Prints the totals, and returns what failed.
    pub fn finish(self) -> Vec<String> {
        print_row("total", &self.totals);
        if !self.by_fault.is_empty() {
            println!();
            print_row("fault", &["count", "in flight", "duplicates", "allowed"]);
            self.by_fault.iter().for_each(|(fault, figures)| print_row(fault, figures));
        }
        self.failures
    }
}

fn add_to<const N: usize>(totals: &mut [u64; N], figures: [u64; N]) {
    totals.iter_mut().zip(figures).for_each(|(total, figure)| *total += figure);
}

pub fn print_row(name: &str, cells: &[impl std::fmt::Display]) {
    println!("{name:<38}{}", cells.iter().map(|cell| format!("{cell:>11}")).collect::<String>());
}
