//! Decides which stream each row goes to.

use std::borrow::Cow;
use std::num::NonZeroU64;

use faucet_common_stream::{MAX_NAME_BYTES, name_problem};
use faucet_core::record::View;
use faucet_core::{ErrorKind, Record, RowError, Template};
use indexmap::IndexMap;

/// The seed with which RabbitMQ's clients hash a partition key.
const SEED: u32 = 104_729;

pub enum Router {
    Streams(Template),
    Partitions { key: Template, partitions: Vec<String> },
}

/// What one publisher carries: a stream's rows or, when deduplicating, those of one input.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Destination {
    pub stream: String,
    pub input: Option<NonZeroU64>,
}

impl Router {
    /// The streams that are known before any row. A template has none.
    pub fn fixed_streams(&self) -> Vec<String> {
        match self {
            Self::Streams(template) => Vec::from_iter(template.as_fixed().map(str::to_owned)),
            Self::Partitions { partitions, .. } => partitions.clone(),
        }
    }

    /// The indexes of each destination's rows, in the given order.
    pub fn route(
        &self,
        records: &[Record],
        order: Vec<usize>,
        by_input: bool,
        failed: &mut Vec<(usize, RowError)>,
    ) -> IndexMap<Destination, Vec<usize>> {
        let input_of =
            |row: usize| records[row].position.id.filter(|_| by_input).map(|id| id.input);
        let mut routed = IndexMap::<_, Vec<usize>>::new();
        if let Self::Streams(template) = self
            && let Some(stream) = template.as_fixed()
        {
            for rows in order.chunk_by(|a, b| input_of(*a) == input_of(*b)) {
                let destination =
                    Destination { stream: stream.to_owned(), input: input_of(rows[0]) };
                routed.entry(destination).or_default().extend(rows);
            }
            return routed;
        }
        for row in order {
            match self.stream(&records[row].view()) {
                Ok(stream) => {
                    let destination = Destination { stream: stream.into(), input: input_of(row) };
                    routed.entry(destination).or_default().push(row);
                }
                Err(error) => failed.push((row, error)),
            }
        }
        routed
    }

    fn stream<'a>(&'a self, view: &'a View<'_>) -> Result<Cow<'a, str>, RowError> {
        match self {
            Self::Streams(template) => {
                let name = template.render(view, ErrorKind::Route)?;
                let unfit = |problem| RowError::new(ErrorKind::Route, format!("stream: {problem}"));
                name_problem(&name, MAX_NAME_BYTES).map(unfit).map_or(Ok(name), Err)
            }
            Self::Partitions { key, partitions } => {
                let key = key.render(view, ErrorKind::Route)?;
                let hash = murmur3::murmur3_32_of_slice(key.as_bytes(), SEED);
                Ok(partitions[hash as usize % partitions.len()].as_str().into())
            }
        }
    }
}
