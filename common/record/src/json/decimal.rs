//! What the digits of a JSON number say, with no rounding on the way.

use std::cmp::Ordering;
use std::fmt::LowerExp;
use std::iter::repeat_n;
use std::str::FromStr;

/// The value `0.DIGITS` times ten to the power of `point`.
#[derive(Debug, Clone, Copy)]
pub struct Decimal<'a> {
    text: &'a [u8],
    /// From the first digit that is not zero to the last, with any decimal point between them.
    span: &'a [u8],
    point: i128,
}

impl<'a> Decimal<'a> {
    /// `text` is a valid JSON number.
    pub fn new(text: &'a [u8]) -> Self {
        let unsigned = text.strip_prefix(b"-").unwrap_or(text);
        let (mantissa, exponent) = match unsigned.iter().position(|byte| byte | 0x20 == b'e') {
            Some(at) => (&unsigned[..at], exponent(&unsigned[at + 1..])),
            None => (unsigned, 0),
        };
        let significant = |byte: &u8| *byte > b'0';
        let (Some(first), Some(last)) =
            (mantissa.iter().position(significant), mantissa.iter().rposition(significant))
        else {
            return Self { text, span: b"", point: 0 };
        };
        let dot = mantissa.iter().position(|byte| *byte == b'.').unwrap_or(mantissa.len());
        let point = exponent.saturating_add(dot as i128 - first as i128 + i128::from(first > dot));
        Self { text, span: &mantissa[first..=last], point }
    }

    fn digits(self) -> impl Iterator<Item = u8> {
        self.span.iter().copied().filter(|byte| *byte != b'.')
    }

    fn digit_count(self) -> i64 {
        self.digits().count() as i64
    }

    /// The digits before the decimal point; negative for the zeros that follow it.
    pub fn whole_digits(self) -> i64 {
        // Far beyond any type's range, and safe to add to.
        self.point.clamp(-1 << 40, 1 << 40) as i64
    }

    /// The places that it needs after the decimal point; negative for the zeros before it.
    pub fn scale(self) -> i64 {
        self.digit_count() - self.whole_digits()
    }

    pub fn is_zero(self) -> bool {
        self.span.is_empty()
    }

    fn sign(self) -> i8 {
        if self.is_zero() {
            0
        } else if self.text.starts_with(b"-") {
            -1
        } else {
            1
        }
    }

    pub fn compare(self, other: Self) -> Ordering {
        let size = self.point.cmp(&other.point).then_with(|| self.digits().cmp(other.digits()));
        self.sign().cmp(&other.sign()).then(if self.sign() < 0 { size.reverse() } else { size })
    }

    /// Appends a spelling that all equal numbers share.
    pub fn write_canonical(self, out: &mut Vec<u8>) {
        out.push(if self.sign() < 0 { b'-' } else { b'+' });
        out.extend(self.digits());
        out.push(b'e');
        super::write(out, &self.point);
    }

    /// Its digits with no point or exponent. `None` if it has a fraction, or needs more than a
    /// thousand zeros.
    pub fn integer_text(self) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        (-1000..=0).contains(&self.scale()).then(|| self.write_plain(&mut text))?;
        Some(text)
    }

    /// The value times ten to the power of `places`, if that is a whole number in range.
    pub fn as_integer_times(self, places: u8) -> Option<i128> {
        Self { point: self.point.saturating_add(places.into()), ..self }.as_integer()
    }

    pub fn as_integer(self) -> Option<i128> {
        let zeros = u32::try_from(-self.scale()).ok()?;
        let sign = i128::from(self.sign());
        let push = |sum: i128, digit: u8| {
            sum.checked_mul(10)?.checked_add(sign * i128::from(digit - b'0'))
        };
        self.digits().try_fold(0, push)?.checked_mul(10i128.checked_pow(zeros)?)
    }

    /// Whether a 64-bit float prints as this same number, at its shortest or to as many digits as
    /// this has, and equals it if it is written as an integer.
    pub fn survives_double(self) -> bool {
        (self.digit_count() <= 15 && (-300..=15).contains(&self.point)) || self.survives::<f64>()
    }

    pub fn survives_real(self) -> bool {
        (self.digit_count() <= 6 && (-36..=6).contains(&self.point))
            || self.survives::<f32>()
            || self.is_double_of_real()
    }

    /// Whether it is a long spelling of a double, such as 21.4, that a 32-bit float prints alike.
    fn is_double_of_real(self) -> bool {
        let Some((double, real)) = self.parse::<f64>().zip(self.parse::<f32>()) else {
            return false;
        };
        !self.is_integer_text() && self.survives::<f64>() && double.to_string() == real.to_string()
    }

    fn is_integer_text(self) -> bool {
        self.text.iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9'))
    }

    fn parse<F: FromStr>(self) -> Option<F> {
        str::from_utf8(self.text).ok()?.parse().ok()
    }

    fn survives<F: FromStr + LowerExp + Into<f64> + Copy>(self) -> bool {
        // No float has more digits than this.
        let places = self.digit_count().clamp(1, 800) as usize - 1;
        let is_same = |printed: String| {
            let printed = Decimal::new(printed.as_bytes());
            printed.point == self.point && printed.digits().eq(self.digits())
        };
        self.parse::<F>().filter(|float| (*float).into().is_finite()).is_some_and(|float| {
            (is_same(format!("{float:e}")) || is_same(format!("{float:.places$e}")))
                && (!self.is_integer_text() || is_same(format!("{:.0}", float.into())))
        })
    }

    /// Appends it with no exponent. The caller has seen that its scale and size are bounded.
    pub fn write_plain(self, out: &mut Vec<u8>) {
        let zeros = |count: i64| repeat_n(b'0', count.max(0) as usize);
        if self.sign() < 0 {
            out.push(b'-');
        }
        let mut digits = self.digits();
        out.extend(zeros((self.point <= 0).into()));
        out.extend(digits.by_ref().take(self.point.max(0) as usize).chain(zeros(-self.scale())));
        if self.scale() > 0 {
            out.push(b'.');
            out.extend(zeros(-self.whole_digits()).chain(digits));
        }
    }
}

fn exponent(text: &[u8]) -> i128 {
    let push = |sum: i128, digit: &u8| sum.saturating_mul(10).saturating_add((digit - b'0').into());
    let size = text.iter().filter(|byte| byte.is_ascii_digit()).fold(0, push);
    if text.starts_with(b"-") { -size } else { size }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(text: &str) -> String {
        let mut out = Vec::new();
        Decimal::new(text.as_bytes()).write_plain(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn float_survives_unless_it_is_spelled_as_an_integer_that_it_is_not() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let any = f64::from_bits(random.u64(1..f64::MAX.to_bits()));
            for float in [any, -any, f64::from(random.i32(..)) / 100.0] {
                for text in [format!("{float}"), format!("{float:E}")] {
                    let rounded_integer = float.abs() > 1e15 && text != format!("{float:.0}");
                    let survives = text.contains(['.', 'E']) || !rounded_integer;
                    assert_eq!(Decimal::new(text.as_bytes()).survives_double(), survives, "{text}");
                    assert_eq!(plain(&text), float.to_string());
                }
            }
        }
    }

    #[test]
    fn float_survives_however_many_of_its_digits_are_printed() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let (float, places) =
                (f64::from_bits(random.u64(1..f64::MAX.to_bits())), random.usize(16..40));
            let text = format!("{float:.places$e}");
            assert!(Decimal::new(text.as_bytes()).survives_double(), "{text}");
        }
        assert!(!Decimal::new(b"21.400000000000000001").survives_double());
    }

    #[test]
    fn integers_are_exact_to_the_ends_of_their_range() {
        let integer = |text: &str| Decimal::new(text.as_bytes()).as_integer();
        assert_eq!(integer(&i128::MIN.to_string()), Some(i128::MIN));
        assert_eq!(integer(&(i128::MAX as u128 + 1).to_string()), None);
        assert_eq!(["1.50e1", "-0.0", "0e999", "1200"].map(integer), [15, 0, 0, 1200].map(Some));
        assert_eq!(["1.5", "1e-1", "1e99999999999999999999"].map(integer), [None; 3]);
    }
}
