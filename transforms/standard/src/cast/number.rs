//! Numbers as people and spreadsheets write them.

use faucet_core::json::{Json, Kind};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum DecimalSeparator {
    /// `1,234.5`
    #[serde(rename = ".")]
    Point,
    /// `1.234,5`
    #[serde(rename = ",")]
    Comma,
}

const CURRENCIES: [char; 9] = ['$', '€', '£', '¥', '₹', '₩', '₽', '₺', '₪'];
const MINUSES: [char; 2] = ['-', '\u{2212}'];
const GROUP_MARKS: [char; 9] = [',', '.', ' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’', '_'];

/// The JSON number that `text` spells, with all its digits. With `whole`, an integer is expected.
pub fn read(
    text: &str,
    separator: Option<DecimalSeparator>,
    whole: bool,
) -> Result<Vec<u8>, String> {
    let is_plain = || Json::parse(text.as_bytes()).is_ok_and(|json| json.kind() == Kind::Number);
    let point_is_sure = !whole && separator != Some(DecimalSeparator::Comma);
    if (point_is_sure || !text.contains('.')) && is_plain() {
        return Ok(text.as_bytes().to_vec());
    }
    let (negative, unsigned) = without_sign(text);
    let (mantissa, exponent) =
        unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let spelled = |point| plain(negative, mantissa, exponent, point);
    // A lone point is a decimal point, as in JSON, except in an integer or a price: 1.000 €.
    let is_fraction = !whole && !mantissa.contains(',') && !text.contains(CURRENCIES);
    match (separator, spelled('.'), spelled(',')) {
        (Some(DecimalSeparator::Point), Some(number), _)
        | (Some(DecimalSeparator::Comma), _, Some(number))
        | (None, Some(number), None)
        | (None, None, Some(number)) => Ok(number),
        (None, Some(a), Some(b)) if a == b || is_fraction => Ok(a),
        (None, Some(_), Some(_)) => Err(format!(
            "is {text:?}, whose mark may start a fraction or group thousands; \
             set decimal_separator to \".\" or \",\""
        )),
        (_, None, None) if text.ends_with('%') => {
            Err("is a percentage; take the sign off with jq, and divide if you mean to".to_owned())
        }
        (_, None, None) => Err("is not a number".to_owned()),
        (Some(_), ..) => Err("is not a number with this decimal_separator".to_owned()),
    }
}

/// Takes off the sign, in any of its places, and one currency symbol.
fn without_sign(text: &str) -> (bool, &str) {
    fn bare(text: &str) -> &str {
        text.strip_prefix(CURRENCIES).or(text.strip_suffix(CURRENCIES)).unwrap_or(text).trim()
    }
    fn negated(text: &str) -> Option<&str> {
        let bracketed = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        bracketed.or(text.strip_prefix(MINUSES)).or(text.strip_suffix(MINUSES))
    }
    match negated(text).map(bare).or_else(|| negated(bare(text))) {
        Some(rest) => (true, rest.trim()),
        None => (false, bare(text.strip_prefix('+').unwrap_or(text))),
    }
}

/// The JSON number, if the text is one when `point` starts the fraction.
fn plain(negative: bool, mantissa: &str, exponent: &str, point: char) -> Option<Vec<u8>> {
    let (integer, fraction) = mantissa.split_once(point).unwrap_or((mantissa, ""));
    let integer = ungrouped(integer, exponent.is_empty())?;
    if (integer.is_empty() && fraction.is_empty()) || !is_digits(fraction) {
        return None;
    }
    let integer = Some(integer.trim_start_matches('0')).filter(|rest| !rest.is_empty());
    let sign = if negative { "-" } else { "" };
    let point = if fraction.is_empty() { "" } else { "." };
    let number = [sign, integer.unwrap_or("0"), point, fraction, exponent].concat().into_bytes();
    Json::parse(&number).is_ok().then_some(number)
}

/// The digits of `1,234,567`, or of the Indian `12,34,567`.
fn ungrouped(text: &str, may_group: bool) -> Option<String> {
    let Some(mark) = text.chars().find(|own| !own.is_ascii_digit()) else {
        return Some(text.to_owned());
    };
    let groups: Vec<_> = text.split(mark).collect();
    let [first, middle @ .., last] = groups.as_slice() else { return None };
    let all_of = |size: usize| {
        (1..=size).contains(&first.len()) && middle.iter().all(|group| group.len() == size)
    };
    let is_grouped = may_group
        && GROUP_MARKS.contains(&mark)
        && !first.starts_with('0')
        && last.len() == 3
        && (all_of(3) || (mark == ',' && all_of(2)));
    Some(groups.concat()).filter(|digits| is_grouped && is_digits(digits))
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}
