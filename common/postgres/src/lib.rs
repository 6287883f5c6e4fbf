//! Connects to Postgres as libpq does, and sorts its errors.

mod dial;
pub mod errors;
mod password_file;
mod tls;
mod url;

pub use dial::{Connected, Driver};
pub use url::Address;
