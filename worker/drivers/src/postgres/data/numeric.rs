//! The binary form of `numeric`: a header, then groups of four digits that line up with the point.

use arrow::datatypes::Field;
use bytes::BufMut;
use phaseline_values::number::{Number, POWERS, SMALL_DIGITS, read_non_finite};
use phaseline_values::{Misfit, column};

use super::types::VENDOR;

const POSITIVE: u16 = 0;
const NEGATIVE: u16 = 0x4000;
const NAN: u16 = 0xC000;
const INFINITY: u16 = 0xD000;
const NEGATIVE_INFINITY: u16 = 0xF000;

const MAX_WHOLE_DIGITS: i64 = 131_072;
const MAX_SCALE: i64 = 16_383;

pub struct Numeric<'a> {
    /// The first group counts units of 10,000 to this power.
    weight: i32,
    sign: u16,
    scale: usize,
    groups: &'a [[u8; 2]],
}

impl<'a> Numeric<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let ([_count, weight, sign, scale, groups @ ..], []) = bytes.as_chunks() else { return None };
        let (weight, scale) = (i16::from_be_bytes(*weight).into(), u16::from_be_bytes(*scale).into());
        Some(Self { weight, sign: u16::from_be_bytes(*sign), scale, groups })
    }

    /// The group that counts units of 10,000 to the power of `weight`.
    #[inline]
    fn group(&self, weight: i32) -> u16 {
        let index = usize::try_from(self.weight - weight).ok();
        index.and_then(|index| self.groups.get(index)).map_or(0, |group| u16::from_be_bytes(*group))
    }

    /// The value times ten to the power of `scale`, the scale of its column.
    #[inline]
    pub fn unscaled(&self, scale: usize) -> Result<i128, Misfit> {
        if !matches!(self.sign, POSITIVE | NEGATIVE) {
            return Err(Misfit::NotFinite);
        }
        let (last, odd_digits) = (-((scale / 4) as i32), scale % 4);
        let append =
            |value: i128, digits: usize, more: u16| value.checked_mul(POWERS[digits])?.checked_add(more.into());
        let value = (last..=self.weight).rev().try_fold(0, |value, weight| append(value, 4, self.group(weight)));
        let odd = self.group(last - 1) / POWERS[4 - odd_digits] as u16;
        let value = value.and_then(|value| append(value, odd_digits, odd)).ok_or(Misfit::OutOfRange)?;
        Ok(if self.sign == NEGATIVE { -value } else { value })
    }

    /// As the server writes it.
    pub fn write_text(&self, out: &mut Vec<u8>) {
        match self.sign {
            NAN => return out.extend_from_slice(b"NaN"),
            INFINITY => return out.extend_from_slice(b"Infinity"),
            NEGATIVE_INFINITY => return out.extend_from_slice(b"-Infinity"),
            NEGATIVE => out.push(b'-'),
            _ => {}
        }
        let digits = |weight| [1000, 100, 10, 1].map(|place| b'0' + (self.group(weight) / place % 10) as u8);
        let first = self.weight.max(0);
        out.extend_from_slice(itoa::Buffer::new().format(self.group(first)).as_bytes());
        out.extend((0..first).rev().flat_map(digits));
        if self.scale > 0 {
            out.push(b'.');
            out.extend((1..).flat_map(|place| digits(-place)).take(self.scale));
        }
    }
}

/// How many digits a `numeric(p,s)` column holds before the point.
pub fn whole_digits(field: &Field) -> Option<i64> {
    let digits = column::native_type(field, VENDOR)?.strip_prefix("numeric(")?.strip_suffix(')')?;
    let (precision, scale) = digits.split_once(',')?;
    Some(precision.parse::<i64>().ok()? - scale.parse::<i64>().ok()?)
}

/// Such a column holds NaN, but no infinity. The server's own refusal would not name the value.
#[inline]
pub fn check_range(text: &[u8], whole_digits: i64) -> Result<(), Misfit> {
    if text.len() as i64 <= whole_digits && text.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-')) {
        return Ok(());
    }
    match Number::read(text) {
        Ok(number) => {
            let excess = (number.digit_count() as i64 - number.scale() - whole_digits).max(0) as usize;
            if number.digits().take(excess).all(|digit| digit == 0) { Ok(()) } else { Err(Misfit::OutOfRange) }
        }
        Err(_) if read_non_finite(text).is_some_and(f64::is_nan) => Ok(()),
        Err(misfit) => Err(misfit),
    }
}

/// Writes the number that `text` spells, keeping its scale.
pub fn encode(text: &[u8], out: &mut Vec<u8>) -> Result<(), Misfit> {
    let number = match Number::read(text) {
        Ok(number) => number,
        Err(misfit) => {
            let sign = match read_non_finite(text).ok_or(misfit)? {
                f64::INFINITY => INFINITY,
                f64::NEG_INFINITY => NEGATIVE_INFINITY,
                _ => NAN,
            };
            write_header([0, 0, sign, 0], out);
            return Ok(());
        }
    };
    let whole = number.digit_count() as i64 - number.scale();
    if whole > MAX_WHOLE_DIGITS || number.scale() > MAX_SCALE {
        return Err(Misfit::OutOfRange);
    }
    let mut filled = (-whole).rem_euclid(4) as usize;
    let count = (filled + number.digit_count()).div_ceil(4);
    let (weight, sign) = ((whole - 1).div_euclid(4), if number.negative { NEGATIVE } else { POSITIVE });
    write_header([count as u16, weight as u16, sign, number.scale().max(0) as u16], out);

    // The server drops the groups of zeros at either end.
    let mut group = 0;
    number.digits().for_each(|digit| {
        (group, filled) = (group * 10 + u16::from(digit), filled + 1);
        if filled == 4 {
            out.put_u16(group);
            (group, filled) = (0, 0);
        }
    });
    if filled > 0 {
        out.put_u16(group * POWERS[4 - filled] as u16);
    }
    Ok(())
}

/// Writes `unscaled` after its length, with no detour through text. False, with nothing written, if it is too long.
#[inline]
pub fn put_small(unscaled: i128, scale: i8, out: &mut Vec<u8>) -> bool {
    let (Ok(magnitude), Ok(scale)) = (u64::try_from(unscaled.unsigned_abs()), u16::try_from(scale)) else {
        return false;
    };
    let padding = scale.wrapping_neg() % 4;
    let Some(padded) = magnitude.checked_mul(POWERS[usize::from(padding)] as u64) else { return false };
    let count = padded.checked_ilog10().map_or(1, |log| log as u16 / 4 + 1);
    let weight = (count - 1).wrapping_sub((scale + padding) / 4);
    out.extend_from_slice(&u32::from(8 + 2 * count).to_be_bytes());
    write_header([count, weight, if unscaled < 0 { NEGATIVE } else { POSITIVE }, scale], out);
    let group = |digits: usize| ((padded / POWERS[digits] as u64 % 10_000) as u16).to_be_bytes();
    let groups = [group(16), group(12), group(8), group(4), group(0)];
    groups[groups.len() - usize::from(count)..].iter().for_each(|group| out.extend_from_slice(group));
    true
}

/// As [`put_small`], for a text that plainly has at most so many `whole_digits`.
#[inline]
pub fn put_short(text: &str, whole_digits: Option<i64>, out: &mut Vec<u8>) -> bool {
    let Ok(number @ Number { exponent: None, .. }) = Number::read(text.as_bytes()) else { return false };
    let Ok(scale) = i8::try_from(number.fraction.len()) else { return false };
    whole_digits.is_none_or(|most| number.whole.len() as i64 <= most)
        && number.digit_count() <= SMALL_DIGITS
        && number.to_i128(scale).is_ok_and(|unscaled| put_small(unscaled, scale, out))
}

#[inline]
fn write_header(words: [u16; 4], out: &mut Vec<u8>) {
    out.extend_from_slice(words.map(u16::to_be_bytes).as_flattened());
}

#[cfg(test)]
mod tests {
    use phaseline_values::number::write_decimal;

    use super::*;

    #[test]
    fn a_small_decimal_is_the_number_that_its_text_would_be() {
        let (mut random, mut small, mut shorts) = (fastrand::Rng::with_seed(7), 0, 0);
        for _ in 0..20_000 {
            let (unscaled, scale) = (random.i128(..) >> random.u32(60..128), random.i8(0..=38));
            let (mut direct, mut text, mut by_text) = (Vec::new(), Vec::new(), Vec::new());
            if !put_small(unscaled, scale, &mut direct) {
                assert!(direct.is_empty());
                continue;
            }
            write_decimal(arrow::datatypes::i256::from_i128(unscaled), scale, &mut text);
            encode(&text, &mut by_text).unwrap();
            let (length, direct) = direct.split_first_chunk().unwrap();
            assert_eq!(u32::from_be_bytes(*length) as usize, direct.len());
            let read = |bytes| Numeric::new(bytes).map(|it| (it.unscaled(it.scale).unwrap(), it.scale));
            assert_eq!([read(direct), read(&by_text)], [Some((unscaled, scale as usize)); 2]);
            small += 1;

            let (mut short, most) = (Vec::new(), random.i64(-2..20));
            if put_short(str::from_utf8(&text).unwrap(), Some(most), &mut short) {
                assert!(check_range(&text, most).is_ok());
                assert_eq!(short[4..], *direct);
                shorts += 1;
            } else {
                assert!(short.is_empty());
            }
        }
        assert!(small > 10_000 && shorts > 1_000);
    }
}
