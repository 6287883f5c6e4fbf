//! TLS, logins and server URLs shared by network connectors.

mod login;
mod server;
mod tls;
mod transport;

pub use login::{Auth, Login, OAuth2};
pub use server::{Scheme, Server, Urls};
pub use tls::{ServerName, ServerTls, Tls};
pub use transport::{Transport, broken};
