//! Numbers with decimal commas, groups of digits and other signs.

use serde::{Deserialize, Serialize};

use super::clues::*;

/// With this many digits, a number after a plus or in spaced groups may be a phone's.
const DIALLED_DIGITS: usize = 7;
const SPACED_PHONE_DIGITS: usize = 9;
/// A spreadsheet keeps this many when it shows a long number with an exponent.
const SHORTENED_DECIMALS: usize = 5;

/// Only `1.234` and `1,234` depend on it. Any other number shows its own separators.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NumberStyle {
    pub point_groups: bool,
    pub comma_groups: bool,
    /// A separator of groups besides the usual ones.
    pub other: Option<char>,
}

/// The clues of a number such as `-12.50`, without rewriting it.
#[inline(always)]
pub fn standard_clues(text: &[u8]) -> Option<Clues> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let whole = unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let number = NUMBER | PLAIN_NUMBER | if unsigned.len() < text.len() { MEASURED } else { 0 };
    match unsigned.split_at(whole) {
        ([] | [b'0', _, ..], _) => None,
        ([b'0'] | [_, _, _], []) if unsigned.len() == text.len() => Some(number),
        (_, []) => Some(number | NO_ITEM),
        ([first, ..], [b'.', fraction @ ..]) if !fraction.is_empty() && fraction.iter().all(u8::is_ascii_digit) => {
            Some(
                number
                    | MEASURED
                    | if fraction.len() == 3 && whole <= 3 && *first != b'0' { LONE_POINT } else { POINT | FRACTION },
            )
        }
        _ => None,
    }
}

impl NumberStyle {
    /// Appends the standard form of `text`, if that is a number.
    pub fn rewrite(self, text: &str, out: &mut String) -> Option<Clues> {
        let in_brackets = || text.strip_prefix('(')?.strip_suffix(')');
        let as_in_accounts = text.strip_suffix('-').or_else(in_brackets).map(str::trim);
        let unsigned = as_in_accounts.or_else(|| text.strip_prefix(['-', '\u{2212}', '+'])).unwrap_or(text);
        let has_plus = text.starts_with('+');
        let is_negative = unsigned.len() < text.len() && !has_plus;
        if !unsigned.starts_with(|first: char| first.is_ascii_digit() || matches!(first, '.' | ',')) {
            return None;
        }
        let (mantissa, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
        if !exponent.is_empty() && !is_digits(exponent[1..].strip_prefix(['+', '-']).unwrap_or(&exponent[1..])) {
            return None;
        }
        let (whole, fraction, mut clues) = self.split(mantissa, !exponent.is_empty())?;
        let separator = self.group_separator(whole)?;

        out.extend(is_negative.then_some('-'));
        let start = out.len();
        out.extend(whole.chars().filter(char::is_ascii_digit));
        let digits = out.len() - start;
        out.extend(whole.is_empty().then_some('0'));
        out.extend(fraction.into_iter().flat_map(|fraction| [".", fraction]).chain([exponent]));

        let is_address = match separator {
            _ if is_negative || fraction.is_some() => false,
            _ if has_plus && digits >= DIALLED_DIGITS && separator != Some(',') => true,
            Some('.') => whole.split('.').count() == 4 && whole.split('.').all(|part| part.parse::<u8>().is_ok()),
            Some(' ') => digits >= SPACED_PHONE_DIGITS,
            _ => false,
        };
        let is_measured = !is_address && (is_negative || fraction.is_some() || separator.is_some());
        let is_code = digits > 1 && whole.starts_with('0');
        // The standard notation takes `.5`, so it is left alone.
        let is_odd = out != text && !(whole.is_empty() && mantissa.starts_with('.') && text.is_ascii() && !has_plus);
        let groups = if clues & LONE_COMMA != 0 { mantissa } else { whole };
        let is_even = !is_negative && groups.split([',', ' ']).all(|group| group.len() == 3 && is_first_group(group));
        let is_grouped = separator.is_some() && !is_address;
        let is_shortened = matches!(exponent.as_bytes(), [b'E', b'+', b'1', b'1'..=b'9'])
            && digits == 1
            && fraction.is_none_or(|fraction| fraction.len() <= SHORTENED_DECIMALS);
        for (holds, clue) in [
            (is_address, ADDRESS),
            (is_measured, MEASURED),
            ((is_measured || !has_plus) && as_in_accounts.is_none(), PLAIN_NUMBER),
            (fraction.is_some() && clues & (POINT | COMMA) != 0, FRACTION),
            (fraction.is_some() && is_grouped, GROUPS_AND_FRACTION),
            (is_grouped && is_even, EVEN_GROUPS),
            ((is_grouped || clues & LONE_COMMA != 0) && !is_even, UNEVEN_GROUPS),
            (is_negative || separator.is_none() && digits != 3 && clues & LONE_COMMA == 0 && whole != "0", NO_ITEM),
            (is_shortened, SHORTENED),
            (is_odd, ODD_NUMBER),
        ] {
            clues |= if holds { clue } else { 0 };
        }
        Some(if is_code { TEXT | clues & ODD_NUMBER } else { NUMBER | clues })
    }

    /// The whole part, the digits after the decimal separator, and what they show about it.
    fn split(self, mantissa: &str, has_exponent: bool) -> Option<(&str, Option<&str>, Clues)> {
        let Some(at) = mantissa.rfind(['.', ',']) else { return Some((mantissa, None, 0)) };
        let (whole, mark, fraction) = (&mantissa[..at], char::from(mantissa.as_bytes()[at]), &mantissa[at + 1..]);
        let (as_decimal, as_group, lone, groups) = match mark {
            '.' => (POINT, COMMA, LONE_POINT, self.point_groups),
            _ => (COMMA, POINT, LONE_COMMA, self.comma_groups),
        };
        let is_lone = fraction.len() == 3 && is_first_group(whole) && !has_exponent;
        match is_digits(fraction) {
            false => None,
            _ if whole.contains(mark) => Some((mantissa, None, as_group)),
            _ if is_lone && groups => Some((mantissa, None, lone)),
            _ => Some((whole, Some(fraction), if is_lone { lone } else { as_decimal })),
        }
    }

    /// `None` unless the digits come in threes or, as in India, in pairs before a last three.
    fn group_separator(self, whole: &str) -> Option<Option<char>> {
        let alike = |separator| match separator {
            '\u{a0}' | '\u{2007}' | '\u{2009}' | '\u{202f}' => ' ',
            '\u{2019}' => '\'',
            other => other,
        };
        let Some(separator) = whole.chars().find(|it| !it.is_ascii_digit()).map(alike) else { return Some(None) };
        let mut groups = whole.split(|it| alike(it) == separator);
        let (first, last) = (groups.next()?, groups.next_back()?);
        let have = |count| groups.clone().all(|group| group.len() == count && is_digits(group));
        let is_known = matches!(separator, '.' | ',' | ' ' | '\'') || self.other == Some(separator);
        let is_grouped = have(3) || separator == ',' && first.len() <= 2 && have(2);
        (is_known && is_grouped && is_first_group(first) && last.len() == 3 && is_digits(last))
            .then_some(Some(separator))
    }
}

fn is_first_group(text: &str) -> bool {
    text.len() <= 3 && is_digits(text) && !text.starts_with('0')
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
