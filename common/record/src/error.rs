//! What can go wrong: with one row ([`RowError`]) or with the run ([`Error`]).

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure that is no single row's fault. Its text says what failed and what to do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub class: ErrorClass,
    message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorClass {
    /// The settings are wrong. The command exits 2.
    Config,
    /// The connection is gone, and a new one may work.
    Connection,
    /// Trying again would not help. The command exits 1.
    Fatal,
}

impl Error {
    pub fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorClass::Config, message)
    }

    pub fn connection(message: impl Into<String>) -> Self {
        Self::new(ErrorClass::Connection, message)
    }

    pub fn fatal(message: impl Into<String>) -> Self {
        Self::new(ErrorClass::Fatal, message)
    }

    fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        Self { class, message: message.into() }
    }

    /// Puts the place of the failure, such as `sink "orders"`, before its text.
    #[must_use]
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self::new(self.class, format!("{place}: {}", self.message))
    }

    pub fn is_connection(&self) -> bool {
        self.class == ErrorClass::Connection
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// An I/O error in words, without its number.
pub fn cause(error: &std::io::Error) -> String {
    let text = error.to_string();
    text.split_once(" (os error").map_or(text.clone(), |(words, _)| words.to_lowercase())
}

/// Why one row failed. The rows around it go on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowError {
    pub kind: ErrorKind,
    pub message: String,
}

impl RowError {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// Puts the part that failed, such as `header "tenant"`, before its text.
    #[must_use]
    pub fn at(self, part: impl fmt::Display) -> Self {
        Self::new(self.kind, format!("{part}: {}", self.message))
    }
}

impl fmt::Display for RowError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.message, self.kind)
    }
}

impl std::error::Error for RowError {}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The broker returned the message: no queue is bound to its key.
    Unroutable,
    /// The destination refused it for now, as a full queue does.
    Nacked,
    /// No confirm came in time. The destination may still get the row.
    Timeout,
    /// The bytes are not in the stated format.
    Decode,
    /// The row has no destination, or names one that does not exist.
    Route,
    /// A step failed on it.
    Transform,
    /// It is over a size limit.
    TooLarge,
    /// It cannot be put in the sink's format.
    Encode,
    /// The destination refused it for good: a bad property, a broken constraint.
    Rejected,
    /// It does not fit the schema of a `validate` step.
    Invalid,
}

impl ErrorKind {
    pub const ALL: [Self; 10] = [
        Self::Unroutable,
        Self::Nacked,
        Self::Timeout,
        Self::Decode,
        Self::Route,
        Self::Transform,
        Self::TooLarge,
        Self::Encode,
        Self::Rejected,
        Self::Invalid,
    ];

    /// Whether sending the same row again could succeed.
    pub fn may_pass(self) -> bool {
        matches!(self, Self::Unroutable | Self::Nacked | Self::Timeout)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Unroutable => "unroutable",
            Self::Nacked => "nacked",
            Self::Timeout => "timeout",
            Self::Decode => "decode",
            Self::Route => "route",
            Self::Transform => "transform",
            Self::TooLarge => "too_large",
            Self::Encode => "encode",
            Self::Rejected => "rejected",
            Self::Invalid => "invalid",
        }
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
