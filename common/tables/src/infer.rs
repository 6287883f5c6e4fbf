//! Chooses a column type that holds every value seen of a field.

use faucet_core::json::{Decimal, Json, Kind};

use crate::{Dialect, time};

pub const TEXT: &str = "TEXT";
pub const JSON: &str = "JSON";
pub const BIGINT: &str = "BIGINT";
const TIMESTAMP: &str = "TIMESTAMP WITH TIME ZONE";
pub const DOUBLE: &str = "DOUBLE PRECISION";

/// The digits of the widest `DECIMAL`, where there is no type for any number.
const MAX_PRECISION: i64 = 38;

/// What a field's values have been.
#[derive(Debug, Clone, Copy, Default)]
pub struct Shape {
    /// A step made them timestamps, and none so far is anything else.
    timestamps: bool,
    booleans: bool,
    numbers: bool,
    strings: bool,
    nested: bool,
    /// A number is written with a point or an exponent.
    fractions: bool,
    past_bigint: bool,
    past_double: bool,
    whole_digits: i64,
    scale: i64,
}

impl Shape {
    pub fn new(timestamps: bool) -> Self {
        Self { timestamps, ..Self::default() }
    }

    #[inline]
    pub fn add(&mut self, value: Json<'_>) {
        if self.timestamps && value.kind() != Kind::Null {
            self.timestamps = value.as_str().is_some_and(|text| time::is_timestamp(&text));
        }
        match value.kind() {
            Kind::Null => {}
            Kind::Bool => self.booleans = true,
            Kind::String => self.strings = true,
            Kind::Array | Kind::Object => self.nested = true,
            Kind::Number => self.add_number(value.bytes()),
        }
    }

    fn add_number(&mut self, text: &[u8]) {
        self.numbers = true;
        if text.len() <= 15 && is_short_integer(text) {
            let digits = text.len() - usize::from(text.starts_with(b"-"));
            self.whole_digits = self.whole_digits.max(digits as i64);
            return;
        }
        let number = Decimal::new(text);
        self.fractions |= text.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E'));
        self.past_bigint |= number.as_integer().is_none_or(|whole| i64::try_from(whole).is_err());
        self.past_double |= !number.survives_double();
        self.whole_digits = self.whole_digits.max(number.whole_digits());
        self.scale = self.scale.max(number.scale());
    }

    /// `None` if every value was null, and no step says more.
    pub fn column_type(&self, dialect: &Dialect) -> Option<String> {
        let name = match (self.booleans, self.numbers, self.strings) {
            _ if self.timestamps => TIMESTAMP,
            _ if self.nested => JSON,
            (false, false, false) => return None,
            (true, false, false) => "BOOLEAN",
            (false, true, false) => return self.number_type(dialect).or(Some(TEXT.to_owned())),
            _ => TEXT,
        };
        Some(name.to_owned())
    }

    /// The type for its numbers alone, if one holds them all.
    pub fn number_type(&self, dialect: &Dialect) -> Option<String> {
        let spare_digits = MAX_PRECISION - self.whole_digits - self.scale;
        Some(if !self.fractions && !self.past_bigint {
            BIGINT.to_owned()
        } else if dialect.has_exact_numbers {
            "NUMERIC".to_owned()
        } else if !self.fractions && spare_digits >= 0 {
            "HUGEINT".to_owned()
        } else if !self.past_double {
            DOUBLE.to_owned()
        } else if spare_digits >= 0 {
            // Later values may be longer on either side of the point.
            format!("DECIMAL({MAX_PRECISION},{})", self.scale + spare_digits / 2)
        } else {
            return None;
        })
    }
}

/// Whether a JSON number is plainly written and small enough for `BIGINT`, as most are.
#[inline]
pub fn is_short_integer(text: &[u8]) -> bool {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    digits.len() <= 18 && digits.iter().all(u8::is_ascii_digit)
}
