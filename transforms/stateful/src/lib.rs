//! The steps that wait or keep state: `batch`, `dedupe` and `lookup`.

mod batch;
mod dedupe;
mod key;
mod lookup;

pub use batch::BatchConfig;
pub use dedupe::DedupeConfig;
use faucet_core::{Descriptor, ErrorKind, RowError, TransformConfig};
pub use key::Key;
#[cfg(feature = "postgres")]
pub use lookup::PostgresTable;
pub use lookup::{FileTable, HttpTable, LookupConfig, LookupSource, OnMissing};

pub const DESCRIPTORS: &[Descriptor<dyn TransformConfig>] = &[
    Descriptor::transform::<BatchConfig>("batch", "count: 100"),
    Descriptor::transform::<DedupeConfig>("dedupe", "key: id"),
    Descriptor::transform::<LookupConfig>(
        "lookup",
        "key: customer_id\ninto: customer\nfrom: {type: file, config: {path: customers.csv, key: id}}",
    ),
];

fn failed(message: impl Into<String>) -> RowError {
    RowError::new(ErrorKind::Transform, message)
}
