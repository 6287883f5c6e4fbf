//! Errors and request bodies, as every call has them.

use axum::Json;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};
use faucet_core::{Error, ErrorClass};
use serde::de::DeserializeOwned;
use serde_json::json;

pub type Reply<T> = Result<T, Refusal>;

/// It is sent as `{"error": "…"}`.
#[derive(Debug, Clone)]
pub struct Refusal {
    status: StatusCode,
    message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error.class {
            ErrorClass::Config => Self::bad_request(text_of(&error)),
            _ => Self::new(StatusCode::CONFLICT, text_of(&error)),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge =
            (self.status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, Json(json!({"error": self.message}))).into_response()
    }
}

pub fn text_of(error: &impl ToString) -> String {
    faucet_config::without_passwords(&error.to_string())
}

/// An empty body is an empty object.
pub fn parse<T: DeserializeOwned>(body: &Bytes) -> Reply<T> {
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body })
        .map_err(|error| Refusal::bad_request(format!("the request's body is wrong: {error}")))
}
