//! Numbers as text: reading their digits exactly, and writing them.

use std::str::FromStr;

use arrow::datatypes::i256;

use crate::Misfit;

const NOT_A_NUMBER: Misfit = Misfit::Unreadable("a number such as 12 or -1234.50");

/// Ten to the power of each index.
pub const POWERS: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// This many digits always fit an `i64`.
pub const SMALL_DIGITS: usize = 18;
const MAX_DIGITS: i64 = 76;

/// A number as it was written: `-12.50e3`.
#[derive(Debug, Clone, Copy)]
pub struct Number<'a> {
    pub negative: bool,
    pub whole: &'a [u8],
    pub fraction: &'a [u8],
    pub exponent: Option<i32>,
    /// All the digits as one integer, if there are at most [`SMALL_DIGITS`].
    small: i64,
}

impl<'a> Number<'a> {
    #[inline(always)]
    pub fn read(text: &'a [u8]) -> Result<Self, Misfit> {
        let (negative, unsigned) = split_sign(text);
        let mut small = 0;
        let (whole, rest) = split_digits(unsigned, &mut small);
        let (fraction, rest) = match rest {
            [b'.', rest @ ..] => split_digits(rest, &mut small),
            _ => (&rest[..0], rest),
        };
        let exponent = match rest {
            _ if whole.is_empty() && fraction.is_empty() => {
                return Err(read_non_finite(text).map_or(NOT_A_NUMBER, |_| Misfit::NotFinite));
            }
            [] => None,
            [b'e' | b'E', exponent @ ..] => Some(parsed(exponent)?),
            _ => return Err(NOT_A_NUMBER),
        };
        Ok(Self { negative, whole, fraction, exponent, small })
    }

    /// The value of each digit, from the first.
    pub fn digits(&self) -> impl DoubleEndedIterator<Item = u8> + Clone + use<'a> {
        self.whole.iter().chain(self.fraction).map(|digit| digit - b'0')
    }

    pub fn digit_count(&self) -> usize {
        self.whole.len() + self.fraction.len()
    }

    /// How many digits follow the point once the exponent is applied. Negative if zeros must be added instead.
    pub fn scale(&self) -> i64 {
        self.fraction.len() as i64 - i64::from(self.exponent.unwrap_or(0))
    }

    /// How many digits precede the point, without leading zeros. Negative for `0.01`; `None` for zero.
    pub fn magnitude(&self) -> Option<i64> {
        let zeros = self.digits().position(|digit| digit != 0)?;
        Some((self.digit_count() - zeros) as i64 - self.scale())
    }

    /// The number times ten to the power of `scale`, which must be whole.
    #[inline]
    pub fn to_i128(&self, scale: i8) -> Result<i128, Misfit> {
        match usize::try_from(i64::from(scale) - self.scale()) {
            Ok(shift) if shift <= SMALL_DIGITS && self.digit_count() <= SMALL_DIGITS => {
                let small = if self.negative { -self.small } else { self.small };
                Ok(i128::from(small) * i128::from(POWERS[shift] as i64))
            }
            _ => self.to_i256(scale)?.to_i128().ok_or(Misfit::OutOfRange),
        }
    }

    /// As [`Self::to_i128`], for up to 76 digits.
    pub fn to_i256(&self, scale: i8) -> Result<i256, Misfit> {
        match self.truncated(scale)? {
            (value, true) => Ok(value),
            (_, false) => Err(Misfit::Rounded),
        }
    }

    /// The digits down to `scale`, and whether the others are all zero.
    fn truncated(&self, scale: i8) -> Result<(i256, bool), Misfit> {
        let Some(magnitude) = self.magnitude() else { return Ok((i256::ZERO, true)) };
        let mut wanted = magnitude + i64::from(scale);
        if wanted > MAX_DIGITS {
            return Err(Misfit::OutOfRange);
        }
        let mut digits = self.significant();
        let mut value = i256::ZERO;
        while wanted > 0 {
            let count = SMALL_DIGITS.min(wanted as usize);
            let group = (0..count).fold(0, |group, _| group * 10 + i64::from(digits.next().unwrap_or(0)));
            value = value.wrapping_mul(i256::from_i128(POWERS[count])).wrapping_add(i256::from(group));
            wanted -= count as i64;
        }
        Ok((if self.negative { value.wrapping_neg() } else { value }, digits.all(|digit| digit == 0)))
    }

    fn significant(&self) -> impl Iterator<Item = u8> + use<'a> {
        self.digits().skip_while(|&digit| digit == 0)
    }

    fn equals(&self, other: &Number) -> bool {
        let (mut left, mut right) = (self.significant(), other.significant());
        let count = self.digit_count().max(other.digit_count());
        self.magnitude() == other.magnitude()
            && (0..count).all(|_| left.next().unwrap_or(0) == right.next().unwrap_or(0))
    }

    fn is_within_half_a_hundredth_of(&self, other: &Number) -> bool {
        let (Ok((left, _)), Ok((right, _))) = (self.truncated(3), other.truncated(3)) else { return false };
        left.wrapping_sub(right).wrapping_abs() < i256::from(5)
    }

    /// Whether `text`, which is this number, comes back from a double as the same number.
    pub(crate) fn survives_a_double(&self, text: &[u8]) -> bool {
        (self.exponent.is_none() && self.digit_count() <= f64::DIGITS as usize)
            || parsed::<f64>(text).is_ok_and(|float| comes_back(float, |back| self.equals(back)))
    }
}

#[inline]
fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

#[inline]
fn split_digits<'a>(text: &'a [u8], value: &mut i64) -> (&'a [u8], &'a [u8]) {
    let mut count = 0;
    while let Some(digit @ b'0'..=b'9') = text.get(count) {
        *value = value.wrapping_mul(10).wrapping_add(i64::from(digit - b'0'));
        count += 1;
    }
    text.split_at(count)
}

fn parsed<T: FromStr>(text: &[u8]) -> Result<T, Misfit> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(NOT_A_NUMBER)
}

/// NaN or an infinity, in any of their usual spellings.
pub fn read_non_finite(text: &[u8]) -> Option<f64> {
    text.last().filter(|last| last.is_ascii_alphabetic()).and_then(|_| parsed(text).ok())
}

pub trait Float: Copy + FromStr + Into<f64> + serde::Serialize {
    /// This many decimal digits always survive.
    const DIGITS: u32;

    /// Rounded once, if neither number has more than [`Self::DIGITS`] digits besides the divisor's leading 1.
    fn quotient(dividend: i64, divisor: i64) -> Self;
}

impl Float for f32 {
    const DIGITS: u32 = f32::DIGITS;

    fn quotient(dividend: i64, divisor: i64) -> Self {
        dividend as Self / divisor as Self
    }
}

impl Float for f64 {
    const DIGITS: u32 = f64::DIGITS;

    fn quotient(dividend: i64, divisor: i64) -> Self {
        dividend as Self / divisor as Self
    }
}

/// The nearest float. A float is approximate by nature, but an id or an amount must not change: a number written
/// without an exponent is refused if it would come back different in its units or hundredths.
pub(crate) fn read_float<F: Float>(text: &[u8]) -> Result<F, Misfit> {
    let Ok(number) = Number::read(text) else { return read_non_finite(text).ok_or(NOT_A_NUMBER).and(parsed(text)) };
    if number.exponent.is_none() && number.digit_count() <= F::DIGITS as usize {
        // The sign is on the divisor, for the sake of -0.
        let divisor = POWERS[number.fraction.len()] as i64;
        return Ok(F::quotient(number.small, if number.negative { -divisor } else { divisor }));
    }
    let float: F = parsed(text)?;
    let wide: f64 = float.into();
    if wide.is_infinite() || (wide == 0.0 && number.magnitude().is_some()) {
        return Err(Misfit::OutOfRange);
    }
    let is_safe = number.exponent.is_some()
        || number.whole.len() + number.fraction.len().min(2) <= F::DIGITS as usize
        || comes_back(float, |back| number.equals(back) || number.is_within_half_a_hundredth_of(back));
    if is_safe { Ok(float) } else { Err(Misfit::Rounded) }
}

fn comes_back(float: impl Float, is_same: impl Fn(&Number) -> bool) -> bool {
    let mut digits = std::io::Cursor::new([0; 32]);
    serde_json::to_writer(&mut digits, &float).is_ok()
        && Number::read(&digits.get_ref()[..digits.position() as usize]).is_ok_and(|back| is_same(&back))
}

/// The shortest digits that read back as `float`.
pub(crate) fn write_float(float: impl Float, out: &mut Vec<u8>) {
    match float.into() {
        f64::INFINITY => out.extend_from_slice(b"Infinity"),
        f64::NEG_INFINITY => out.extend_from_slice(b"-Infinity"),
        wide if wide.is_nan() => out.extend_from_slice(b"NaN"),
        _ => serde_json::to_writer(out, &float).expect("a vector takes any bytes"),
    }
}

#[inline]
pub(crate) fn write_integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Writes `unscaled` with `scale` digits after the point.
pub fn write_decimal(unscaled: i256, scale: i8, out: &mut Vec<u8>) {
    let (mut buffer, long);
    let text = match unscaled.to_i128() {
        Some(value) => {
            buffer = itoa::Buffer::new();
            if let Ok(small) = i64::try_from(value) { buffer.format(small) } else { buffer.format(value) }
        }
        None => {
            long = unscaled.to_string();
            &long
        }
    };
    let (negative, digits) = split_sign(text.as_bytes());
    if negative {
        out.push(b'-');
    }
    let places = usize::from(scale.unsigned_abs());
    if scale <= 0 {
        out.extend_from_slice(digits);
        out.resize(out.len() + if digits == b"0" { 0 } else { places }, b'0');
        return;
    }
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    out.push(b'.');
    out.resize(out.len() + places - fraction.len(), b'0');
    out.extend_from_slice(fraction);
}

#[cfg(test)]
mod tests {
    use super::read_float;

    #[test]
    fn floats_are_those_of_the_standard_library() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..50_000 {
            let mut text: String = (0..random.usize(1..18)).map(|_| random.digit(10)).collect();
            text.insert(random.usize(..=text.len()), '.');
            text.insert_str(0, random.choice(["", "-", "+"]).unwrap());
            if let Ok(double) = read_float::<f64>(text.as_bytes()) {
                assert_eq!(double.to_bits(), text.parse::<f64>().unwrap().to_bits(), "{text}");
            }
            match read_float::<f32>(text.as_bytes()) {
                Ok(single) => assert_eq!(single.to_bits(), text.parse::<f32>().unwrap().to_bits(), "{text}"),
                Err(_) => assert!(text.len() > 7, "{text}"),
            }
        }
    }
}
