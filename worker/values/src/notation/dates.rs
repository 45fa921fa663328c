//! Dates in other orders and with months' names, and times on a twelve-hour clock.

use std::fmt::Write;

use jiff::fmt::strtime::BrokenDownTime;
use serde::{Deserialize, Serialize};

use super::clues::*;
use crate::calendar::{self, Moment, NOT_A_DATE};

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
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DateStyle {
    /// The job's `date_format`, as strftime. It is tried first.
    pub format: Option<String>,
    /// If it is known, a date in the other order is no date.
    pub month_first: Option<bool>,
}

impl DateStyle {
    /// Writes the standard form of `text` to the empty `out`, if that is a date, a timestamp or a time.
    pub fn rewrite(&self, text: &str, out: &mut String) -> Option<Clues> {
        let is_moment = |text: &str| Moment::read(text.as_bytes(), NOT_A_DATE).is_ok();
        if self.format.as_ref().is_some_and(|format| as_stated(format, text, out).is_some() && is_moment(out)) {
            return Some(DATE | if out == text { 0 } else { ODD_DATE });
        }
        out.clear();
        if is_moment(text) {
            out.push_str(text);
            return Some(DATE);
        }
        if matches!(text.as_bytes(), [_, b':', ..] | [_, _, b':', ..]) {
            Cursor(text).time(out).filter(|()| calendar::read_time(out.as_bytes()).is_ok())?;
            // Without AM or PM, the standard notation reads it as it is.
            return Some(TIME | if text.ends_with(|last: char| last.is_ascii_digit()) { 0 } else { ODD_DATE });
        }
        let mut cursor = Cursor(text);
        let (date, clues) = self.date(&mut cursor)?;
        write_date(date, out);
        cursor.time_after_date(out)?;
        is_moment(out).then_some(DATE | ODD_DATE | clues)
    }

    /// The year, the month and the day.
    fn date(&self, cursor: &mut Cursor) -> Option<([u32; 3], Clues)> {
        use Part::{Digits, Month};
        if cursor.name(&WEEKDAYS).is_some() {
            cursor.separator()?;
        }
        let (first, one, second, two, third) =
            (cursor.part()?, cursor.separator()?, cursor.part()?, cursor.separator()?, cursor.part()?);
        match (first, second, third) {
            (Digits(year, 4), Month(month), Digits(day, ..=2)) => Some(([year, month, day], 0)),
            (Digits(day, ..=2), Month(month), Digits(year, count))
            | (Month(month), Digits(day, ..=2), Digits(year, count)) => match count {
                2 => Some(([2000 + year, month, day], SHORT_YEAR)),
                _ => (count == 4).then_some(([year, month, day], 0)),
            },
            (Digits(first, a), Digits(second, b @ ..=2), Digits(third, c)) if one == two && one != ' ' => {
                // Versions have dots too, but no zeros in front: `6.1.7601`, `2027.1.3`, `1.2.10`.
                let is_padded = a >= 2 && b == 2 && c >= 2;
                match (a, c) {
                    (4, ..=2) if one != '.' || is_padded => Some(([first, second, third], 0)),
                    (..=2, 4) if one == '.' => {
                        (is_padded || (1800..2200).contains(&third)).then_some(([third, second, first], 0))
                    }
                    (..=2, 4) => self.ordered(first, second, third),
                    (..=2, 2) if one == '/' || is_padded => {
                        let readings = [[third, second, first], [third, first, second], [first, second, third]];
                        let [year, month, day] = readings.into_iter().find(|it| it[1] <= 12 && it[2] <= 31)?;
                        Some(([2000 + year, month, day], SHORT_YEAR))
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn ordered(&self, first: u32, second: u32, year: u32) -> Option<([u32; 3], Clues)> {
        let clue = match (first, second) {
            (13.., _) => DAY_FIRST,
            (_, 13..) => MONTH_FIRST,
            _ if first == second => 0,
            _ => EITHER_FIRST,
        };
        let month_first = self.month_first.unwrap_or(clue == MONTH_FIRST);
        Some((if month_first { [year, first, second] } else { [year, second, first] }, clue))
    }
}

/// A time or an offset may follow, though the format has none.
fn as_stated(format: &str, text: &str, out: &mut String) -> Option<()> {
    let (parsed, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
    // `%Y` would take `27` for a year, and `%Y%m%d` a shorter number for a date.
    let date =
        parsed.to_date().ok().filter(|date| date.year() >= 1000 || text.contains(&format!("{:04}", date.year())))?;
    // Many an order number has the digits of a date. The year 9999 stands for "no end".
    let is_plausible = matches!(date.year(), 1800..2200 | 9999);
    if text.bytes().all(|byte| byte.is_ascii_digit()) && (!is_plausible || parsed.to_string(format).ok()? != text) {
        return None;
    }
    write_date([u32::try_from(date.year()).ok()?, date.month() as u32, date.day() as u32], out);
    let mut rest = Cursor(text.get(length..)?);
    if parsed.hour().is_none() {
        return rest.time_after_date(out);
    }
    let time = parsed.to_time().ok()?;
    match parsed.second() {
        Some(_) => write!(out, " {time}").ok()?,
        None => write!(out, " {:02}:{:02}", time.hour(), time.minute()).ok()?,
    }
    match parsed.offset() {
        Some(offset) => write!(out, "{offset}").ok().filter(|()| rest.0.is_empty()),
        None => rest.offset(out),
    }
}

fn write_date([year, month, day]: [u32; 3], out: &mut String) {
    write_pair(year / 100, out);
    write_pair(year % 100, out);
    for part in [month, day] {
        out.push('-');
        write_pair(part, out);
    }
}

fn write_pair(value: u32, out: &mut String) {
    out.extend([value / 10, value % 10].map(|digit| char::from(b'0' + digit as u8)));
}

#[derive(Clone, Copy)]
enum Part {
    /// Their value, and how many there are.
    Digits(u32, usize),
    Month(u32),
}

/// The text that is still to be read.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn take(&mut self, is_wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.0.split_at(self.0.find(|it| !is_wanted(it)).unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }

    fn skip(&mut self, words: &[&str]) -> bool {
        let found = words.iter().find(|word| self.0.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word)));
        self.0 = &self.0[found.map_or(0, |word| word.len())..];
        found.is_some()
    }

    fn digits(&mut self) -> &'a str {
        self.take(|it| it.is_ascii_digit())
    }

    fn blanks(&mut self) -> bool {
        !self.take(char::is_whitespace).is_empty()
    }

    /// Which of `names` comes next, from 1: whole, or cut to three letters or, as in `Sept`, four.
    fn name(&mut self, names: &[&str]) -> Option<u32> {
        let mut ahead = Self(self.0);
        let word = ahead.take(|it| it.is_ascii_alphabetic());
        let is_meant = |name: &&str| {
            (word.len() == 3 || word.len() == name.len() || word.eq_ignore_ascii_case("sept"))
                && name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        let position = names.iter().position(is_meant)?;
        *self = ahead;
        Some(position as u32 + 1)
    }

    fn part(&mut self) -> Option<Part> {
        match self.digits() {
            "" => self.name(&MONTHS).map(Part::Month),
            digits if digits.len() <= 4 => {
                self.skip(&["st", "nd", "rd", "th"]);
                Some(Part::Digits(digits.parse().ok()?, digits.len()))
            }
            _ => None,
        }
    }

    /// A space stands for blanks and commas.
    fn separator(&mut self) -> Option<char> {
        let mark = self.0.chars().next().filter(|mark| matches!(mark, '/' | '.' | '-'));
        self.0 = &self.0[usize::from(mark.is_some())..];
        let is_spaced = self.skip(&[","]) | self.blanks();
        mark.or(is_spaced.then_some(' '))
    }

    fn time_after_date(&mut self, out: &mut String) -> Option<()> {
        if self.0.is_empty() {
            return Some(());
        }
        (self.skip(&[",", "T", " at"]) | self.blanks()).then(|| out.push(' '))?;
        self.time(out)
    }

    /// Keeps as many digits as were written. The caller checks their ranges.
    fn time(&mut self, out: &mut String) -> Option<()> {
        let hour: u32 = Some(self.digits()).filter(|digits| digits.len() <= 2)?.parse().ok()?;
        let clock = self.take(|it| it.is_ascii_digit() || matches!(it, ':' | '.' | ','));
        self.blanks();
        let is_afternoon = self.skip(&["pm", "p.m."]);
        let is_twelve_hour = is_afternoon || self.skip(&["am", "a.m."]);
        if is_twelve_hour && hour > 12 {
            return None;
        }
        write_pair(if is_twelve_hour { hour % 12 + 12 * u32::from(is_afternoon) } else { hour }, out);
        let clock = if clock.is_empty() && is_twelve_hour { ":00" } else { clock };
        out.extend(clock.chars().map(|it| if it == ',' { '.' } else { it }));
        self.offset(out)
    }

    fn offset(&mut self, out: &mut String) -> Option<()> {
        self.blanks();
        let is_named = self.skip(&["UTC", "GMT", "Z"]);
        match self.0.as_bytes() {
            [] => out.extend(is_named.then_some('Z')),
            [b'+' | b'-', _] | [b'+' | b'-', _, b':', ..] => out.extend([&self.0[..1], "0", &self.0[1..]]),
            [b'+' | b'-', ..] => out.push_str(self.0),
            _ => return None,
        }
        Some(())
    }
}
