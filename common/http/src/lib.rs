//! The HTTP client and server that all of faucet shares.
//!
//! [`Client`] talks to one server. A [`Caller`] is a client with the settings that a pipeline file
//! gives it, and [`Tokens`] is one that asks an OAuth 2 issuer. [`Server`] takes connections.

mod answer;
mod auth;
mod caller;
mod client;
mod oauth2;
mod pool;
mod server;
mod template;
mod thread;
mod webhooks;

pub use answer::{Meaning, StatusCounters, retry_after};
pub use auth::{HttpAuth, basic};
pub use caller::{Answer, Caller, EndpointConfig};
pub use client::{Chunks, Client, encode};
pub use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, header};
pub use oauth2::{BrokerLogin, Renewal, Token, Tokens};
pub use server::{Activity, Server};
pub use template::UrlTemplate;
pub use thread::IoThread;
pub use webhooks::WebhookKey;
