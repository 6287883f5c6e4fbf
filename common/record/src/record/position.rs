//! Where a record came from.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Position {
    /// Sources make one for each batch, so that threads do not contend for its count.
    pub origin: Arc<Origin>,
    /// The line, delivery tag, offset or row number, as the origin counts.
    pub at: u64,
    /// Set by sources that can give the same row again. It is never stored.
    pub id: Option<RecordId>,
    /// When a stream or topic stored the row. It tells the row from one at the same offset of an
    /// earlier stream of that name.
    pub written_ms: Option<NonZeroU64>,
    pub part: Part,
    /// Set by sources whose rows of one key must not overtake each other. It is never stored.
    pub order_key: Option<OrderKey>,
}

/// The hash of a key. Rows that share it by chance only wait longer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct OrderKey(NonZeroU32);

impl OrderKey {
    /// For a row that concerns several keys: it keeps its place among all that have one.
    pub const ALL: Self = Self(NonZeroU32::MAX);

    #[inline]
    pub fn of(key: impl std::hash::Hash) -> Self {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(key);
        Self(NonZeroU32::MIN.saturating_add(hash as u32 >> 1))
    }
}

/// Tells apart the records that one row became, by the same numbers on every run and replay.
///
/// A part's number is a mixed-radix numeral with a digit for each step that divided it. So it does
/// not depend on what became of the other parts, and the first part keeps the row's own 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub number: u32,
    /// The product of the counts of those divisions.
    of: u32,
}

impl Part {
    pub const WHOLE: Self = Self { number: 0, of: 1 };

    /// The `count` parts of this one, unless they cannot be numbered.
    pub fn divide(self, count: usize) -> Option<impl Iterator<Item = Self>> {
        let count = u32::try_from(count).ok()?;
        let of = self.of.checked_mul(count).filter(|_| self.number < self.of)?;
        Some((0..count).map(move |index| Self { number: self.number + index * self.of, of }))
    }
}

/// Two records of one pipeline have the same id only if one is a replay of the other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RecordId {
    /// Stands for one input's contents. A source changes it whenever they may have changed.
    pub input: NonZeroU64,
    /// Rises with each record of that input, from 1.
    pub sequence: u64,
}

impl RecordId {
    /// How many of the records that one row becomes can be told apart.
    const PARTS: u64 = 1 << 20;

    /// An input unlike any before it.
    pub fn new_input() -> NonZeroU64 {
        NonZeroU64::MIN.saturating_add(RandomState::new().hash_one(SystemTime::now()))
    }

    /// `row` must rise with each row of the input. Past 2^43 there is no id.
    #[inline]
    pub fn new(input: NonZeroU64, row: u64) -> Option<Self> {
        (row < 1 << 43).then(|| Self { input, sequence: row * Self::PARTS + 1 })
    }

    /// The id of one of the records that this row became.
    pub fn part(self, index: u64) -> Option<Self> {
        (index < Self::PARTS).then(|| Self { sequence: self.sequence + index, ..self })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Origin {
    File {
        file: String,
    },
    Queue {
        queue: String,
        /// Names the broker and vhost, so that a sink can tell when it would feed this queue.
        #[serde(skip)]
        broker: String,
        #[serde(skip)]
        consumer_tag: String,
    },
    Stream {
        stream: String,
    },
    Topic {
        topic: String,
        partition: i32,
    },
    /// A source with nothing to point at, such as a generator.
    Other {},
}

impl Origin {
    /// The queue, stream or topic.
    pub fn queue(&self) -> Option<&str> {
        match self {
            Self::Queue { queue: name, .. }
            | Self::Stream { stream: name }
            | Self::Topic { topic: name, .. } => Some(name),
            Self::File { .. } | Self::Other {} => None,
        }
    }

    /// What [`Position::at`] counts.
    pub fn unit(&self) -> &'static str {
        match self {
            Self::File { .. } => "line",
            Self::Queue { .. } => "delivery_tag",
            Self::Stream { .. } | Self::Topic { .. } => "offset",
            Self::Other {} => "row",
        }
    }
}

impl Position {
    #[inline]
    pub fn new(origin: &Arc<Origin>, at: u64) -> Self {
        let origin = Arc::clone(origin);
        Self { origin, at, id: None, written_ms: None, part: Part::WHOLE, order_key: None }
    }

    /// A row number with no origin.
    pub fn row(at: u64) -> Self {
        Self::new(&Arc::new(Origin::Other {}), at)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = self.at;
        match &*self.origin {
            Origin::File { file } => write!(f, "{file}:{at}"),
            Origin::Queue { queue, .. } => write!(f, "queue {queue:?}, delivery {at}"),
            Origin::Stream { stream } => write!(f, "stream {stream:?}, offset {at}"),
            Origin::Topic { topic, partition } => {
                write!(f, "topic {topic:?}, partition {partition}, offset {at}")
            }
            Origin::Other {} => write!(f, "row {at}"),
        }
    }
}

/// The origin's fields, and `at` under the name of its unit: `{"file": "a.jsonl", "line": 7}`.
impl Serialize for Position {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serde_json::to_value(&self.origin).map_err(serde::ser::Error::custom)?;
        fields[self.origin.unit()] = self.at.into();
        if let Some(ms) = self.written_ms {
            fields["written_ms"] = ms.get().into();
        }
        if self.part != Part::WHOLE {
            fields["part"] = serde_json::to_value(self.part).map_err(serde::ser::Error::custom)?;
        }
        fields.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Position {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = serde_json::Value::deserialize(deserializer)?;
        let origin = Origin::deserialize(&fields).map_err(serde::de::Error::custom)?;
        let at = fields[origin.unit()]
            .as_u64()
            .ok_or_else(|| serde::de::Error::missing_field(origin.unit()))?;
        let written_ms = fields["written_ms"].as_u64().and_then(NonZeroU64::new);
        let part = Option::deserialize(&fields["part"]).map_err(serde::de::Error::custom)?;
        let part = part.unwrap_or(Part::WHOLE);
        Ok(Self { written_ms, part, ..Self::new(&Arc::new(origin), at) })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn parts_of_uneven_divisions_have_numbers_of_their_own() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut parts = vec![Part::WHOLE];
            for _ in 0..4 {
                let divide = |part: &Part| part.divide(random.usize(1..6)).unwrap();
                parts = parts.iter().flat_map(divide).collect();
            }
            assert_eq!(parts[0].number, 0);
            let numbers: HashSet<u32> = parts.iter().map(|part| part.number).collect();
            assert_eq!(numbers.len(), parts.len());
        }
        assert!(Part { number: 0, of: 1 << 16 }.divide(1 << 16).is_none());
    }
}
