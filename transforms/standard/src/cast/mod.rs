//! `cast`: reads values as numbers, booleans, text or timestamps, and never rounds or guesses.

mod number;
mod timestamp;

use faucet_core::json::{self, Decimal, Json, Kind};
use faucet_core::{Check, Path, Timestamps};
use indexmap::IndexMap;
use jiff::tz::TimeZone;
pub use number::DecimalSeparator;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use timestamp::Calendar;
pub use timestamp::{DateOrder, EpochUnit};

use crate::edit::parse_paths;
use crate::named_or_null;
use crate::replace::{Convert, Converted, Replace};

/// Converts values to another type. It reads the usual spellings of numbers, booleans and dates,
/// and never rounds one or guesses at an ambiguous one.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct CastConfig {
    /// Path → type. A missing field stays missing and null stays null. Blank text, as an empty
    /// CSV cell is, becomes null for every type but `string`.
    pub fields: IndexMap<String, CastType>,
    /// What to do with a value that cannot be read as its type.
    #[serde(default, deserialize_with = "named_or_null")]
    #[schemars(with = "Option<CastOnError>")]
    pub on_error: CastOnError,
    #[serde(flatten)]
    pub spelling: Spelling,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CastType {
    /// A whole number of any size. One with a fraction is an error.
    Int,
    /// A number, with every digit that was written.
    Float,
    /// From true or false, yes or no, on or off, t or f, y or n, 1 or 0, in any case.
    Bool,
    /// A number or boolean as it is written.
    String,
    /// RFC 3339 text, such as `2024-01-31T09:30:00Z`.
    Timestamp,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CastOnError {
    /// A row error.
    #[default]
    Error,
    /// Replace the value with null.
    Null,
    /// Leave the value as it is.
    Skip,
}

// The keys that settle ambiguous spellings. `cast` and `project` flatten it into their config.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct Spelling {
    /// Which of `.` and `,` starts a fraction; the other may group thousands. While unset,
    /// `1,234` is an error.
    pub decimal_separator: Option<DecimalSeparator>,
    /// The order of day, month and year. While unset, `01/02/2024` is an error.
    pub date_order: Option<DateOrder>,
    /// The time zone of times that name none, such as `Europe/Berlin`. While unset, UTC.
    pub timezone: Option<String>,
    /// What a number that stands for a time counts. While unset, 10 digits are seconds, 13 milliseconds,
    /// 16 microseconds and 19 nanoseconds.
    pub epoch_unit: Option<EpochUnit>,
}

impl Spelling {
    /// Warns of keys that none of `types` would use.
    pub(crate) fn reader(&self, types: &[CastType], check: &mut Check) -> Option<Reader> {
        let numbers = types.contains(&CastType::Int) || types.contains(&CastType::Float);
        let times = types.contains(&CastType::Timestamp);
        for (key, is_idle, needed) in [
            ("decimal_separator", self.decimal_separator.is_some() && !numbers, "int or float"),
            ("date_order", self.date_order.is_some() && !times, "timestamp"),
            ("timezone", self.timezone.is_some() && !times, "timestamp"),
            ("epoch_unit", self.epoch_unit.is_some() && !times, "timestamp"),
        ] {
            if is_idle {
                check.warn(key, format!("has no effect, as no field has the type {needed}"));
            }
        }
        let zone = self.timezone.as_deref().map_or(Ok(TimeZone::UTC), |name| {
            let cure = "use a name such as Europe/Berlin, and see that tzdata is installed";
            let unknown = format!("{name:?} is not a known time zone; {cure}");
            TimeZone::get(name).map_err(|_| check.error("timezone", unknown))
        });
        let calendar = Calendar { order: self.date_order, unit: self.epoch_unit, zone: zone.ok()? };
        Some(Reader { separator: self.decimal_separator, calendar })
    }
}

/// Reads values by one [`Spelling`].
pub(crate) struct Reader {
    separator: Option<DecimalSeparator>,
    calendar: Calendar,
}

impl Reader {
    /// The value as JSON of the given type, or what is wrong, worded to follow the field's name.
    /// Only an ambiguous value is quoted, since any other might be a secret in the wrong column.
    pub fn read(&self, value: Json<'_>, target: CastType) -> Result<Vec<u8>, String> {
        let kind = value.kind();
        if kind == Kind::Null || (kind, target) == (Kind::String, CastType::String) {
            return Ok(value.bytes().to_vec());
        }
        let text = value.scalar_text().ok_or_else(|| match kind {
            Kind::String => "is not valid Unicode".to_owned(),
            _ => {
                format!("is {}, which cannot be cast; json_encode makes it text", kind.described())
            }
        })?;
        let text = text.trim();
        let number = || match kind {
            Kind::Number => Ok(value.bytes().to_vec()),
            Kind::Bool => Ok(vec![b'0' + u8::from(text == "true")]),
            _ => number::read(text, self.separator, target == CastType::Int),
        };
        match target {
            _ if text.is_empty() => Ok(Json::NULL.bytes().to_vec()),
            CastType::Int => Decimal::new(&number()?)
                .integer_text()
                .ok_or_else(|| "is not a whole number; use the type float".to_owned()),
            CastType::Float => number().map(with_point),
            CastType::Bool => boolean(text).map(|word| word.as_bytes().to_vec()),
            CastType::String => Ok(quoted(text)),
            CastType::Timestamp => self.calendar.read(text).map(|time| quoted(&time)),
        }
    }
}

/// Readers that infer a column's type tell a float by its point.
fn with_point(mut number: Vec<u8>) -> Vec<u8> {
    if !number.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E')) {
        number.extend_from_slice(b".0");
    }
    number
}

fn quoted(text: &str) -> Vec<u8> {
    let mut out = Vec::new();
    json::write_str(&mut out, text);
    out
}

fn boolean(text: &str) -> Result<&'static str, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" | "1.0" => Ok("true"),
        "false" | "f" | "no" | "n" | "off" | "0" | "0.0" => Ok("false"),
        _ => Err("is not a boolean such as true, no or 1".to_owned()),
    }
}

struct Cast {
    types: Vec<CastType>,
    reader: Reader,
    on_error: CastOnError,
}

impl CastConfig {
    fn step(&self, check: &mut Check) -> Option<Replace<Cast>> {
        let types: Vec<_> = self.fields.values().copied().collect();
        let reader = self.spelling.reader(&types, check);
        let paths = parse_paths(self.fields.keys(), "fields", check)?;
        let cast = Cast { types, reader: reader?, on_error: self.on_error };
        Some(Replace::new(&paths, None, cast, check))
    }
}

transform_config!(
    CastConfig,
    fn trace(&self, timestamps: &mut Timestamps) {
        for (path, kind) in &self.fields {
            let Ok(path) = path.parse::<Path>() else { continue };
            match kind {
                CastType::Timestamp => timestamps.insert(&path),
                _ => timestamps.remove(&path),
            }
        }
    }
);

impl Convert for Cast {
    fn convert(&self, field: usize, value: Json<'_>) -> Converted<'_> {
        match (self.reader.read(value, self.types[field]), self.on_error) {
            (Ok(cast), _) => Ok(Some(cast.into())),
            (Err(fault), CastOnError::Error) => Err(fault),
            (Err(_), CastOnError::Null) => Ok(Some(Json::NULL.bytes().into())),
            (Err(_), CastOnError::Skip) => Ok(None),
        }
    }
}
