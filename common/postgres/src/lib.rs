//! Connects to Postgres as libpq does, and sorts its errors.

mod dial;
pub mod errors;
mod login;
mod password_file;
mod tls;
mod url;
pub mod wire;

pub use dial::{Connected, Driver};
pub use login::Purpose;
pub use url::Address;
