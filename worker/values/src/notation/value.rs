//! Finds the clues of one value.

use super::Stated;
use super::clues::*;
use super::numbers::{NumberStyle, standard_clues};
use crate::calendar::{Moment, NOT_A_DATE};

/// No number or date that people write is longer.
const LONGEST_BYTES: usize = 128;

/// For the values that most files are made of: plain numbers, plain dates and words.
#[inline(always)]
pub fn quick_clues(text: &[u8]) -> Option<Clues> {
    match text {
        [_, _, _, b'0'..=b'9', b'-', _, _, b'-', _, b'0'..=b'9']
        | [_, _, _, b'0'..=b'9', b'-', _, _, b'-', _, _, _, _, _, b':', _, _, b':', _, b'0'..=b'9'] => Some(DATE),
        [_, _, _, _, b'-', _, _, b'-', ..] => is_moment(text).then_some(DATE),
        [b'0', _, ..] if text.iter().all(u8::is_ascii_digit) => Some(TEXT),
        [b'0'..=b'9' | b'-', ..] => standard_clues(text),

        [b'a'..=b'z' | b'A'..=b'Z', ..] if !starts_with_a_name(text) => Some(TEXT),
        _ => None,
    }
}

/// Kept apart, so that the loop over the other values stays small.
#[inline(never)]
fn is_moment(text: &[u8]) -> bool {
    Moment::read(text, NOT_A_DATE).is_ok()
}

/// That of a month or a weekday, in a text no shorter than `May 1 27`.
#[inline]
fn starts_with_a_name(text: &[u8]) -> bool {
    const STARTS: [&[u8; 3]; 19] = [
        b"jan", b"feb", b"mar", b"apr", b"may", b"jun", b"jul", b"aug", b"sep", b"oct", b"nov", b"dec", b"mon", b"tue",
        b"wed", b"thu", b"fri", b"sat", b"sun",
    ];
    let word = |&[a, b, c]: &[u8; 3]| u32::from_le_bytes([a, b, c, 0]) | 0x20_20_20;
    // With no early exit, there is no branch to guess wrong.
    let is_listed = |start| STARTS.iter().fold(false, |found, name| found | (word(name) == word(start)));
    text.first_chunk().is_some_and(is_listed) && text.len() >= 8
}

pub fn clues_of(text: &str, stated: &Stated, scratch: &mut String) -> Clues {
    let bare = text.trim();
    if bare.len() > LONGEST_BYTES {
        return standard_clues(bare.as_bytes()).unwrap_or(TEXT);
    }
    let if_padded = |odd| if bare.len() < text.len() { odd } else { 0 };
    let style = stated.numbers.unwrap_or(NumberStyle { point_groups: false, comma_groups: false, other: None });
    scratch.clear();
    let number = style.rewrite(bare, scratch).map(|clues| match stated.numbers {
        Some(NumberStyle { other: Some(_), .. }) if clues & ADDRESS != 0 && !bare.starts_with('+') => clues | MEASURED,
        _ => clues,
    });
    let number = number.map(|clues| clues | if_padded(ODD_NUMBER));
    scratch.clear();
    let may_be_date = number.is_none() || stated.dates.format.is_some();
    let date =
        may_be_date.then(|| stated.dates.rewrite(bare, scratch)).flatten().map(|clues| clues | if_padded(ODD_DATE));
    let is_dotted = matches!(bare.as_bytes(), [_, b'.', ..] | [_, _, b'.', ..]);
    let date = date.map(|clues| if is_dotted { clues | DOTTED_DATE } else { clues });
    match (number, date) {
        (Some(number), Some(date)) => (number | date) & !TEXT | number & date & TEXT,
        _ => number.or(date).unwrap_or(TEXT),
    }
}
