//! Dates and times in ISO 8601, checked against what a column keeps of them.

use std::io::Write;

use faucet_core::iso_8601::is_leap_second;
use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use jiff::{SignedDuration, Span};

use crate::cell::Misfit;

const TOO_PRECISE: Misfit = "it has more places of a second than the column keeps";

pub fn write_date(text: &str, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let moment = in_utc(text)?;
    let written = Pieces::parse(text).ok().and_then(|pieces| pieces.time()).unwrap_or_default();
    if [written, moment.time()] != [Time::midnight(); 2] {
        return Err("its time of day or its offset would be lost");
    }
    write(out, moment.date())
}

pub fn write_timestamp(
    text: &str,
    digits: u32,
    zoned: bool,
    out: &mut Vec<u8>,
) -> Result<(), Misfit> {
    let moment = in_utc(text)?;
    let kept = kept_places(moment.subsec_nanosecond(), digits)?;
    let moment = moment.with().subsec_nanosecond(kept).build().expect("it is no larger");
    write(out, format_args!("{moment}{}", if zoned { "Z" } else { "" }))
}

pub fn write_time(text: &str, digits: u32, out: &mut Vec<u8>) -> Result<(), Misfit> {
    // The parser would skip a date or an offset, and read a leap second as the one before.
    let plain = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b':' | b'.'));
    let time = text.parse::<Time>().ok().filter(|_| plain && !is_leap_second(text));
    let time = time.ok_or("it is not a time of day such as 13:45:00")?;
    let kept = kept_places(time.subsec_nanosecond(), digits)?;
    write(out, time.with().subsec_nanosecond(kept).build().expect("it is no larger"))
}

/// Appends `1 months 2 days 3 microseconds`, the three numbers that both databases keep.
pub fn write_interval(text: &str, digits: u32, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let span: Span = text.parse().map_err(|_| "it is not a duration such as PT90S or 2 days 3h")?;
    let months = i32::from(span.get_years()) * 12 + span.get_months();
    let days = span.get_weeks() * 7 + span.get_days();
    let clock = SignedDuration::try_from(span.years(0).months(0).weeks(0).days(0));
    let clock = clock.map_err(|_| "it is too long")?;
    kept_places(clock.subsec_nanos(), digits)?;
    write(out, format_args!("{months} months {days} days {} microseconds", clock.as_micros()))
}

pub fn is_timestamp(text: &str) -> bool {
    in_utc(text).is_ok()
}

/// A time with no offset is taken to be in UTC already.
fn in_utc(text: &str) -> Result<DateTime, Misfit> {
    const NOT_ISO: Misfit = "it is not an ISO 8601 date or time such as 2025-03-01T13:45:00Z";
    let pieces = Pieces::parse(text).map_err(|_| NOT_ISO)?;
    if is_leap_second(text) {
        return Err("the column has no leap seconds");
    }
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    match pieces.to_numeric_offset() {
        Some(offset) if offset != Offset::UTC => {
            Ok(Offset::UTC.to_datetime(offset.to_timestamp(local).map_err(|_| NOT_ISO)?))
        }
        None if pieces.time_zone_annotation().is_some() => Err("it names a zone but no offset"),
        _ => Ok(local),
    }
}

/// Cuts what is finer than a microsecond, unless the column keeps it: .NET and Go write such
/// digits, and the usual types have no room for them. Rounding could move a time to the next day.
fn kept_places(nanoseconds: i32, digits: u32) -> Result<i32, Misfit> {
    let kept = if digits <= 6 { nanoseconds / 1000 * 1000 } else { nanoseconds };
    let step = 10i32.pow(9 - digits.min(9));
    if kept % step == 0 { Ok(kept) } else { Err(TOO_PRECISE) }
}

fn write(out: &mut Vec<u8>, value: impl std::fmt::Display) -> Result<(), Misfit> {
    write!(out, "{value}").expect("memory takes any write");
    Ok(())
}
