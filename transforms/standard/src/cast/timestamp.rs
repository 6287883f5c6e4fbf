//! Dates and times as people and programs write them.

use std::fmt::Write;
use std::sync::LazyLock;

use faucet_core::iso_8601::is_leap_second;
use faucet_core::json::{Decimal, Json, Kind};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use regex::{Captures, Regex};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DateOrder {
    /// `31/01/2024`
    Dmy,
    /// `01/31/2024`
    Mdy,
    /// `24/01/31`
    Ymd,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EpochUnit {
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
    /// A spreadsheet's serial date, such as 45322.5: days from 1899-12-30, read to the millisecond.
    SpreadsheetDays,
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// Three numbers or month names, then perhaps a time and an offset.
static WRITTEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?xi-u) ^
        (?: (?:mon|tue|wed|thu|fri|sat|sun) [a-z]* \.? ,? \s+ )?
        (\d{1,4}|[a-z]{3,9}) (?:st|nd|rd|th)? [-/.,\s]{1,2}
        (\d{1,2}|[a-z]{3,9}) (?:st|nd|rd|th)? [-/.,\s]{1,2}
        (\d{1,4})
        (?: (?: t | ,?\s+ (?:at\s+)? )
            (?<hour>\d{1,2}) : (?<minute>\d\d) (?: : (?<second>\d\d) (?: [.,] (?<fraction>\d{1,9}) )? )?
            \s* (?: (?<half>[ap]) \.? m \.? )?
            \s* (?<utc>z|utc|gmt)? (?: (?<sign>[-+]) (?<hours>\d{1,2}) (?: :? (?<minutes>[0-5]\d) )? )?
        )? $";
    Regex::new(pattern).expect("it is valid")
});

pub struct Calendar {
    pub order: Option<DateOrder>,
    pub unit: Option<EpochUnit>,
    /// For times that name no offset.
    pub zone: TimeZone,
}

impl Calendar {
    /// The time as RFC 3339, in the offset it was written in.
    pub fn read(&self, text: &str) -> Result<String, String> {
        let is_number = Json::parse(text.as_bytes()).is_ok_and(|json| json.kind() == Kind::Number);
        let unit = self.unit.or_else(|| unit_by_length(text)).filter(|_| is_number);
        let counted = unit.map(|unit| counted(text, unit).ok_or_else(unreadable)).transpose()?;
        let (time, offset) = match counted.or_else(|| iso_8601(text)) {
            Some(read) if !is_number || unit.is_some() || text.len() == "20240131".len() => read,
            _ if is_number => {
                return Err("is a number; set epoch_unit to what it counts, such as seconds or spreadsheet_days".into());
            }
            _ => self.written(text)?,
        };
        match (offset, self.zone.to_ambiguous_timestamp(time).offset()) {
            (Some(offset), _) | (None, AmbiguousOffset::Unambiguous { offset }) => {
                rfc3339(time, offset)
            }
            _ => Err(format!(
                "is {text:?}, which a clock change in this timezone skips or repeats; \
                 it needs its own offset"
            )),
        }
    }

    fn written(&self, text: &str) -> Result<(DateTime, Option<Offset>), String> {
        // Some systems put a no-break space before "PM".
        let spaced = text.replace(['\u{a0}', '\u{202f}'], " ");
        let parts = WRITTEN.captures(&spaced).ok_or_else(unreadable)?;
        let date = self.date([&parts[1], &parts[2], &parts[3]], text)?;
        let (time, offset) = clock(&parts).zip(offset(&parts)).ok_or_else(unreadable)?;
        Ok((date.to_datetime(time), offset))
    }

    fn date(&self, [a, b, c]: [&str; 3], text: &str) -> Result<Date, String> {
        let in_order = |order| match order {
            DateOrder::Dmy => date_of(c, b, a),
            DateOrder::Mdy => date_of(c, a, b),
            DateOrder::Ymd => date_of(a, b, c),
        };
        let is_name = |part: &str| part.starts_with(char::is_alphabetic);
        let ambiguous = || {
            format!("is {text:?}, which can be read two ways; set date_order to dmy, mdy or ymd")
        };
        let order = match self.order {
            _ if is_name(a) => DateOrder::Mdy,
            _ if a.len() == 4 => DateOrder::Ymd,
            _ if is_name(b) && c.len() == 4 => DateOrder::Dmy,
            Some(DateOrder::Mdy) if is_name(b) => DateOrder::Dmy,
            Some(order) => {
                return in_order(order).ok_or_else(|| "is not a date in this date_order".into());
            }
            None if c.len() < 4 => return Err(ambiguous()),
            None => match (in_order(DateOrder::Dmy), in_order(DateOrder::Mdy)) {
                (Some(one), Some(other)) if one != other => return Err(ambiguous()),
                (Some(_), _) => DateOrder::Dmy,
                (None, _) => DateOrder::Mdy,
            },
        };
        in_order(order).ok_or_else(unreadable)
    }
}

fn unreadable() -> String {
    "is not a date or time such as 2024-01-31 or 2024-01-31T09:30:00Z".to_owned()
}

/// Each of these lengths spans the years 2001 to 2286 in just one unit.
fn unit_by_length(number: &str) -> Option<EpochUnit> {
    match number.bytes().take_while(u8::is_ascii_digit).count() {
        10 => Some(EpochUnit::Seconds),
        13 => Some(EpochUnit::Milliseconds),
        16 => Some(EpochUnit::Microseconds),
        19 => Some(EpochUnit::Nanoseconds),
        _ => None,
    }
}

fn counted(number: &str, unit: EpochUnit) -> Option<(DateTime, Option<Offset>)> {
    let places = match unit {
        EpochUnit::Seconds => 9,
        EpochUnit::Milliseconds => 6,
        EpochUnit::Microseconds => 3,
        EpochUnit::Nanoseconds => 0,
        EpochUnit::SpreadsheetDays => return Some((spreadsheet_time(number)?, None)),
    };
    let instant =
        Timestamp::from_nanosecond(Decimal::new(number.as_bytes()).as_integer_times(places)?);
    Some((Offset::UTC.to_datetime(instant.ok()?), Some(Offset::UTC)))
}

fn spreadsheet_time(number: &str) -> Option<DateTime> {
    const DAYS_TO_1970: f64 = 25_569.0;
    // Spreadsheets disagree on the days before March 1900.
    let days = number.parse::<f64>().ok().filter(|days| *days >= 61.0)?;
    let milliseconds = ((days - DAYS_TO_1970) * 86_400_000.0).round() as i64;
    Some(Offset::UTC.to_datetime(Timestamp::from_millisecond(milliseconds).ok()?))
}

fn iso_8601(text: &str) -> Option<(DateTime, Option<Offset>)> {
    let pieces = Pieces::parse(text).ok()?;
    let (time, offset) = (pieces.time().unwrap_or(Time::MIN), pieces.to_numeric_offset());
    // "[Asia/Tokyo]" is no offset.
    let is_altered =
        is_leap_second(text) || (offset.is_none() && pieces.time_zone_annotation().is_some());
    (!is_altered).then(|| (pieces.date().to_datetime(time), offset))
}

fn date_of(year: &str, month: &str, day: &str) -> Option<Date> {
    let year = match (year.len(), year.parse().ok()?) {
        (4, year) => year,
        // The centuries that POSIX gives to years of two digits.
        (2, year @ ..69) => 2000 + year,
        (2, year) => 1900 + year,
        _ => return None,
    };
    let by_name = || {
        let name = month.to_ascii_lowercase();
        (1..).zip(MONTHS).find(|(_, own)| own.starts_with(&name)).map(|(number, _)| number)
    };
    Date::new(year, month.parse().ok().or_else(by_name)?, day.parse().ok()?).ok()
}

fn number(parts: &Captures<'_>, name: &str) -> i8 {
    parts.name(name).and_then(|digits| digits.as_str().parse().ok()).unwrap_or(0)
}

fn clock(parts: &Captures<'_>) -> Option<Time> {
    let hour = match (number(parts, "hour"), parts.name("half").map(|half| half.as_str())) {
        (hour, None) => hour,
        (hour @ 1..=12, Some("a" | "A")) => hour % 12,
        (hour @ 1..=12, Some(_)) => hour % 12 + 12,
        _ => return None,
    };
    let fraction = parts.name("fraction").map_or("", |digits| digits.as_str());
    let nanoseconds = format!("{fraction:0<9}").parse().ok()?;
    Time::new(hour, number(parts, "minute"), number(parts, "second"), nanoseconds).ok()
}

/// `None` for an impossible offset, and `Some(None)` where none is written.
fn offset(parts: &Captures<'_>) -> Option<Option<Offset>> {
    let Some(sign) = parts.name("sign") else {
        return Some(parts.name("utc").map(|_| Offset::UTC));
    };
    let seconds =
        3600 * i32::from(number(parts, "hours")) + 60 * i32::from(number(parts, "minutes"));
    Offset::from_seconds(if sign.as_str() == "-" { -seconds } else { seconds }).ok().map(Some)
}

fn rfc3339(time: DateTime, offset: Offset) -> Result<String, String> {
    let minutes = offset.seconds().abs() / 60;
    if time.year() < 0 || minutes >= 24 * 60 || offset.seconds() % 60 != 0 {
        return Err("is a time that RFC 3339 cannot express".to_owned());
    }
    let nanoseconds = time.subsec_nanosecond();
    let digits = [(0, 1_000_000_000), (3, 1_000_000), (6, 1000)]
        .into_iter()
        .find_map(|(digits, unit)| (nanoseconds % unit == 0).then_some(digits))
        .unwrap_or(9);
    let sign = if offset.is_negative() { '-' } else { '+' };
    let mut text = String::with_capacity(35);
    match minutes {
        0 => write!(text, "{time:.digits$}Z"),
        _ => write!(text, "{time:.digits$}{sign}{:02}:{:02}", minutes / 60, minutes % 60),
    }
    .expect("a string takes any text");
    Ok(text)
}
