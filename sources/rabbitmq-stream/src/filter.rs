//! Picks messages by their filter value.
//!
//! The broker is not asked to. It would leave out whole chunks, and a jump in offsets is the only
//! sign that retention has removed messages unread.

use faucet_common_stream::message;
use faucet_core::record::Metadata;
use faucet_core::{ErrorKind, Path, Record, Template};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::rows::Page;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    /// The filter values to read.
    #[schemars(length(min = 1))]
    pub values: Vec<String>,
    /// Also read the messages that have no filter value.
    #[serde(default)]
    pub match_unfiltered: bool,
    /// Where a message holds its value, if not in the header `x-stream-filter-value`. The broker
    /// does not deliver the value that a stream client gave it on publishing.
    pub path: Option<Path>,
}

pub struct Sieve {
    filter: Filter,
    value: Option<Template>,
    has_warned: bool,
}

impl Sieve {
    pub fn new(filter: &Filter) -> Self {
        Self {
            value: filter.path.clone().map(Into::into),
            filter: filter.clone(),
            has_warned: false,
        }
    }

    /// Takes out the rows that are not wanted. The position passes each with the row before it.
    pub fn sift(&mut self, page: &mut Page) {
        let mut marks_after = page.marks.split_off(1).into_iter();
        page.rows.retain(|row| {
            let is_wanted = self.wants(row.as_ref().unwrap_or_else(|rejected| &rejected.record));
            if !is_wanted {
                page.marks.pop();
            }
            page.marks.extend(marks_after.next());
            is_wanted
        });
    }

    /// A message that cannot be read is wanted, so that it fails as a row.
    fn wants(&mut self, record: &Record) -> bool {
        let is_listed = |value: &[u8]| self.filter.values.iter().any(|own| own.as_bytes() == value);
        let listed = match (&self.value, record.metadata()) {
            (Some(template), _) => match template.render(&record.view(), ErrorKind::Route) {
                Ok(value) => Some(is_listed(value.as_bytes())),
                Err(error) if error.kind == ErrorKind::Route => None,
                Err(_) => return true,
            },
            (None, Metadata::Encoded(entry, _)) => message::filter_value(entry).map(is_listed),
            (None, _) => return true,
        };
        if listed.is_none()
            && !self.filter.match_unfiltered
            && !std::mem::replace(&mut self.has_warned, true)
        {
            tracing::warn!(
                "{} has no filter value, so it and all like it are passed over; to read them, set filter.path or filter.match_unfiltered",
                record.position
            );
        }
        listed.unwrap_or(self.filter.match_unfiltered)
    }
}
