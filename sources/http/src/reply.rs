//! Why a request is not answered 200.

use bytes::Bytes;
use faucet_common_http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER};
use faucet_common_http::{HeaderValue, Response, StatusCode};
use faucet_core::{ErrorKind, RowError};
use http_body_util::Full;

pub struct Refusal {
    pub status: StatusCode,
    pub reason: String,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self { status, reason: reason.into() }
    }

    /// The same request may succeed later.
    pub fn for_now(reason: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("{reason}; send it again later"))
    }

    pub fn stopping() -> Self {
        Self::for_now("the pipeline is stopping")
    }

    pub fn full() -> Self {
        Self::for_now("too many records are waiting")
    }

    /// A destination's own words may tell of what lies behind it, so the sender gets only the kind.
    pub fn of_row(error: &RowError) -> Self {
        use ErrorKind as Kind;
        let (kind, status) = (error.kind, StatusCode::UNPROCESSABLE_ENTITY);
        match kind {
            Kind::Nacked | Kind::Timeout => Self::for_now("the destination did not take it"),
            Kind::Decode => Self::new(StatusCode::BAD_REQUEST, error.to_string()),
            Kind::TooLarge => Self::new(StatusCode::PAYLOAD_TOO_LARGE, error.to_string()),
            Kind::Rejected | Kind::Unroutable => {
                Self::new(status, format!("the destination refused it ({kind})"))
            }
            _ => Self::new(status, error.to_string()),
        }
    }

    pub fn into_response(self) -> Response<Full<Bytes>> {
        let mut response = Response::new(Full::new(Bytes::from(self.reason + "\n")));
        *response.status_mut() = self.status;
        let mut set =
            |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
        set(CONTENT_TYPE, "text/plain; charset=utf-8");
        match self.status {
            StatusCode::SERVICE_UNAVAILABLE => set(RETRY_AFTER, "1"),
            StatusCode::METHOD_NOT_ALLOWED => set(ALLOW, "POST, PUT, PATCH"),
            _ => None,
        };
        response
    }
}
