//! The JSON form of the scalars that every schema language has, and why a value does not fit.

use std::fmt::{self, Display};
use std::path::Path;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use faucet_core::json::{self, Json, Kind};

/// Says where a value is and what is wrong with it, but never what it is.
#[derive(Debug)]
pub struct Unfit {
    place: String,
    problem: String,
}

impl Unfit {
    pub fn new(problem: impl Into<String>) -> Self {
        Self { place: String::new(), problem: problem.into() }
    }

    pub fn needing(needed: impl Display, value: Json<'_>) -> Self {
        Self::new(format!("is {}, where the schema needs {needed}", value.kind().described()))
    }

    #[must_use]
    pub fn within(mut self, field: impl Display) -> Self {
        self.place = format!(".{field}{}", self.place);
        self
    }
}

impl Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place.strip_prefix('.') {
            Some(place) => write!(f, "{place:?} {}", self.problem),
            None => write!(f, "the record {}", self.problem),
        }
    }
}

pub fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    std::fs::read(path)
        .map_err(|error| format!("cannot read {}: {}", path.display(), faucet_core::cause(&error)))
}

pub fn boolean(value: Json<'_>) -> Option<bool> {
    (value.kind() == Kind::Bool).then(|| value.bytes() == b"true")
}

/// A whole number in range, also one that a step has left as `7.0`.
pub fn integer<T: FromStr>(value: Json<'_>) -> Option<T> {
    let digits = str::from_utf8(value.bytes()).ok()?;
    match digits.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => {
            whole.parse().ok()
        }
        _ => digits.parse().ok(),
    }
}

/// A number in range, or the name of a value that JSON has no number for.
pub fn float<T: FromStr + Copy + Into<f64>>(value: Json<'_>) -> Option<T> {
    let text = value.scalar_text()?;
    let float: T = text.parse().ok()?;
    match value.kind() {
        Kind::Number => float.into().is_finite(),
        _ => ["NaN", "Infinity", "-Infinity"].contains(&&*text),
    }
    .then_some(float)
}

pub fn write_float(float: impl Into<f64> + Copy + serde::Serialize, out: &mut Vec<u8>) {
    match float.into() {
        f64::INFINITY => json::write_str(out, "Infinity"),
        f64::NEG_INFINITY => json::write_str(out, "-Infinity"),
        double if double.is_nan() => json::write_str(out, "NaN"),
        _ => json::write(out, &float),
    }
}

pub fn bytes(value: Json<'_>) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(&*value.as_str()?).ok()
}
