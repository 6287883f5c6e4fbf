//! The checker: how often each id has been seen at one destination, and in what order.

use std::io::{self, BufRead};
use std::ops::Range;

/// What every record starts with.
pub const MARKER: &[u8] = br#"{"id":"#;

/// The numbered record, without its newline.
pub fn row(id: u64) -> String {
    format!(r#"{{"id":{id},"text":"row {id}"}}"#)
}

/// The id of a record that is exactly as [`row`] made it.
fn id_of(row: &[u8]) -> Option<usize> {
    let inner = row.strip_prefix(MARKER)?.strip_suffix(br#""}"#)?;
    const MIDDLE: &[u8] = br#","text":"row "#;
    let (id, rest) = inner.split_at(inner.len().checked_sub(MIDDLE.len())? / 2);
    (rest.strip_prefix(MIDDLE)? == id).then(|| str::from_utf8(id).ok()?.parse().ok())?
}

#[derive(Default)]
pub struct Tally {
    sightings: Vec<u16>,
    /// Records that were altered or torn, or were never sent.
    pub damaged: u64,
    highest: usize,
    /// Each id that first came after a higher one, with the highest before it.
    pub late: Vec<(usize, usize)>,
}

impl Tally {
    /// Says that the ids below `sent` have been sent.
    pub fn expect(&mut self, sent: u64) {
        self.sightings.resize(sent as usize, 0);
    }

    pub fn add(&mut self, row: &[u8]) {
        let Some(id) = id_of(row).filter(|id| *id < self.sightings.len()) else {
            self.damaged += 1;
            return;
        };
        if self.sightings[id] == 0 && id < self.highest {
            self.late.push((id, self.highest));
        }
        self.highest = self.highest.max(id);
        self.sightings[id] = self.sightings[id].saturating_add(1);
    }

    pub fn add_lines(&mut self, mut input: impl BufRead) -> io::Result<()> {
        let mut line = Vec::new();
        while input.read_until(b'\n', &mut line)? > 0 {
            self.add(line.strip_suffix(b"\n").unwrap_or_default());
            line.clear();
        }
        Ok(())
    }

    /// Adds the records that lie among other bytes. One that is damaged shows up as lost.
    pub fn add_embedded(&mut self, mut input: impl BufRead) -> io::Result<()> {
        let mut piece = Vec::new();
        while input.read_until(b'}', &mut piece)? > 0 {
            if let Some(start) = piece.iter().rposition(|byte| *byte == b'{')
                && piece[start..].starts_with(MARKER)
            {
                self.add(&piece[start..]);
            }
            piece.clear();
        }
        Ok(())
    }

    pub fn lost(&self) -> Vec<usize> {
        (0..self.sightings.len()).filter(|id| self.sightings[*id] == 0).collect()
    }

    pub fn duplicates(&self, ids: Range<u64>) -> u64 {
        let counts = &self.sightings[ids.start as usize..ids.end as usize];
        counts.iter().map(|count| u64::from(count.saturating_sub(1))).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_repeated_torn_and_foreign_rows_are_told_apart() {
        let mut tally = Tally::default();
        tally.expect(4);
        let torn = format!(r#"{{"id":1,"te{}"#, row(1));
        let altered = r#"{"id":3,"text":"row 2"}"#.to_owned();
        let lines = [row(0), row(2), row(2), torn, altered, row(4), String::new()];
        tally.add_lines(lines.join("\n").as_bytes()).unwrap();
        assert_eq!((tally.lost(), tally.duplicates(0..4), tally.damaged), (vec![1, 3], 1, 3));
    }

    #[test]
    fn only_a_first_arrival_can_be_out_of_order() {
        let mut tally = Tally::default();
        tally.expect(6);
        [0, 1, 0, 1, 4, 2, 2, 5].into_iter().for_each(|id| tally.add(row(id).as_bytes()));
        assert_eq!((tally.lost(), tally.late), (vec![3], vec![(2, 4)]));
    }

    #[test]
    fn rows_are_found_among_other_bytes() {
        let mut tally = Tally::default();
        tally.expect(3);
        tally.add_embedded(format!("\0}}{{\x01{}{{}}{}{{", row(0), row(2)).as_bytes()).unwrap();
        assert_eq!((tally.lost(), tally.duplicates(0..3), tally.damaged), (vec![1], 0, 0));
    }
}
