//! The compound faults, their names, and which pipeline gets each.

use std::fmt;

use anyhow::{Context, Result};
use fastrand::Rng;

use super::pipeline::{IN_QUEUE, Kind};

const DELIVERY_LIMITS: [u32; 3] = [2, 5, 20];

/// What keeps the sink from doing its work.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outage {
    /// It opens, but takes no record.
    Down,
    Alarm,
    /// It is slow from the start.
    Slow,
    /// It turns slow once the window has grown.
    Slowing,
}

/// A way for the source to lose its channel, which spends a delivery of all that it holds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Interruption {
    /// The run gives up, and a supervisor starts another.
    Fail,
    Kill,
    Cut,
    Timeout,
}

/// Every compound fault: each interruption alone, each pair, and each with an alarm.
const FAULTS: &[(&str, Outage, &[Interruption])] = {
    use Interruption::*;
    use Outage::*;
    &[
        ("fail", Down, &[Fail]),
        ("kill", Down, &[Kill]),
        ("cut", Down, &[Cut]),
        ("timeout", Down, &[Timeout]),
        ("fail+kill", Down, &[Fail, Kill]),
        ("fail+cut", Down, &[Fail, Cut]),
        ("fail+timeout", Down, &[Fail, Timeout]),
        ("kill+cut", Down, &[Kill, Cut]),
        ("kill+timeout", Down, &[Kill, Timeout]),
        ("cut+timeout", Down, &[Cut, Timeout]),
        ("alarm+fail", Alarm, &[Fail]),
        ("alarm+kill", Alarm, &[Kill]),
        ("alarm+cut", Alarm, &[Cut]),
        ("alarm+timeout", Alarm, &[Timeout]),
        ("slow", Slow, &[]),
        ("slowing", Slowing, &[]),
    ]
};

#[derive(Debug, Clone, Copy)]
pub struct Compound {
    name: &'static str,
    pub outage: Outage,
    pub interruptions: &'static [Interruption],
    pub delivery_limit: u32,
}

impl Compound {
    /// How often the source is interrupted: enough to use up the limit of the queue, or that of
    /// the queue in which a message is parked on its third arrival.
    pub fn rounds(&self) -> u32 {
        match (self.outage, self.interruptions) {
            // Killed again and again with nowhere to write, a process can save nothing.
            (Outage::Alarm, [Interruption::Kill]) => 1,
            _ => self.delivery_limit + 5,
        }
    }

    fn suits(&self, kind: Kind) -> bool {
        match kind {
            // A file has no link to break. With no room in it, every run fails.
            Kind::QueueToFile => self.interruptions == [Interruption::Fail],
            _ => kind.source().is_some_and(|source| source.name == IN_QUEUE.name),
        }
    }
}

impl fmt::Display for Compound {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}@{}", self.name, self.delivery_limit)
    }
}

/// The faults that `--compound` names.
pub fn select(words: &[String]) -> Result<Vec<Compound>> {
    let mut selected = Vec::new();
    for word in words.iter().filter(|word| *word != "none") {
        let (wanted, limits) = match word.split_once('@') {
            None => (word.as_str(), DELIVERY_LIMITS.to_vec()),
            Some((name, limit)) => {
                let limit = limit.parse().ok().filter(|limit| *limit >= 2);
                (name, vec![limit.with_context(|| format!("{word} needs a limit of 2 or more"))?])
            }
        };
        let mut named =
            FAULTS.iter().filter(|(name, ..)| [name, "all"].contains(&wanted)).peekable();
        named.peek().with_context(|| {
            let names: Vec<_> = FAULTS.iter().map(|(name, ..)| *name).collect();
            format!("{wanted} is not a compound fault; use all, none, {}", names.join(", "))
        })?;
        for &(name, outage, interruptions) in named {
            let at = |&delivery_limit| Compound { name, outage, interruptions, delivery_limit };
            selected.extend(limits.iter().map(at));
        }
    }
    Ok(selected)
}

/// Deals the faults to the pipelines in turn. One that suits none of them is left out.
pub fn schedule(compounds: Vec<Compound>, kinds: &[Kind], seed: u64) -> Vec<(Compound, Kind)> {
    let mut kinds = kinds.to_vec();
    Rng::with_seed(seed).shuffle(&mut kinds);
    let deal = |compound: Compound| {
        let kind = kinds.remove(kinds.iter().position(|kind| compound.suits(*kind))?);
        kinds.push(kind);
        Some((compound, kind))
    };
    compounds.into_iter().filter_map(deal).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(list: &str) -> Result<Vec<String>> {
        let words: Vec<String> = list.split(',').map(str::to_owned).collect();
        Ok(select(&words)?.iter().map(Compound::to_string).collect())
    }

    #[test]
    fn fault_with_no_limit_runs_at_each_and_a_misspelt_one_is_refused() {
        assert_eq!(
            names("kill+cut@7,slow").unwrap(),
            ["kill+cut@7", "slow@2", "slow@5", "slow@20"]
        );
        assert_eq!(names("all@2").unwrap().len(), FAULTS.len());
        assert!(names("none").unwrap().is_empty());
        assert!(names("kil").is_err() && names("kill@1").is_err());
    }
}
