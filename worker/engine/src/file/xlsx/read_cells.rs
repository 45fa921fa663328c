//! Spells the value of a cell, in standard notation.

use std::fmt::Write;

use calamine::{DataRef, ExcelDateTime};
use jiff::civil::{Date, date};
use jiff::{SignedDuration, Span};

const DAY_MILLIS: i64 = 86_400_000;

/// What a column's dates show, which a whole number of days or a fraction of one does not tell.
#[derive(Clone, Copy, Default)]
pub(super) struct Shown {
    date: bool,
    time: bool,
}

impl Shown {
    /// Adds what a number format such as `yyyy-mm-dd hh:mm` shows.
    pub fn add(&mut self, format: &str) {
        // Every other piece is a literal, a colour or a locale.
        let codes: String = format.split(['"', '[', ']']).step_by(2).collect::<String>().to_ascii_lowercase();
        self.date |= codes.contains(['d', 'y']);
        self.time |= codes.contains(['h', 's']);
    }
}

/// Appends the value to `out`. Fails with what is wrong, having written what the cell holds.
pub(super) fn spell(value: &DataRef, shown: Shown, is_1904: bool, out: &mut String) -> Result<(), &'static str> {
    match value {
        DataRef::Empty => {}
        DataRef::SharedString(text) => out.push_str(text),
        DataRef::String(text) | DataRef::DurationIso(text) => out.push_str(text),
        DataRef::DateTimeIso(text) => out.push_str(&text.replacen('T', " ", 1)),
        DataRef::Bool(value) => put(out, value),
        DataRef::Int(value) => put(out, value),
        DataRef::Float(value) => number(*value, out),
        DataRef::DateTime(serial) => {
            if moment(serial, shown, is_1904, out).is_none() {
                number(serial.as_f64(), out);
                return Err("is formatted as a date, but is no day of the calendar");
            }
        }
        DataRef::Error(error) => {
            put(out, error);
            return Err("is an error");
        }
    }
    Ok(())
}

fn put(out: &mut String, value: impl std::fmt::Display) {
    // Writing to a `String` cannot fail.
    let _ = write!(out, "{value}");
}

/// A spreadsheet shows 15 digits, and what a sum leaves beyond them is noise.
fn number(value: f64, out: &mut String) {
    let start = out.len();
    let write = |value: f64, out: &mut String| match value.abs() {
        0.0 => out.push('0'),
        1e-20..1e21 => put(out, value),
        _ => put(out, format_args!("{value:e}")),
    };
    write(value, out);
    if out.len() - start > 16 && value.fract() != 0.0 {
        out.truncate(start);
        put(out, format_args!("{value:.14e}"));
        let rounded = out[start..].parse().unwrap_or(value);
        out.truncate(start);
        write(rounded, out);
    }
}

fn moment(serial: &ExcelDateTime, shown: Shown, is_1904: bool, out: &mut String) -> Option<()> {
    let days = Some(serial.as_f64()).filter(|days| days.abs() < 1e7)?;
    let millis = (days * DAY_MILLIS as f64).round() as i64;
    let (day, of_day) = (millis.div_euclid(DAY_MILLIS), millis.rem_euclid(DAY_MILLIS));
    // Day 0 has no date in the 1900 system, and a time that passes midnight stays a time.
    let is_time = (day == 0 && !(is_1904 && shown.date)) || (day < 61 && shown.time && !shown.date);
    if serial.is_duration() || is_time {
        if day == 0 && !serial.is_duration() && shown.date && !shown.time && of_day == 0 {
            return None;
        }
        clock(SignedDuration::from_millis(millis), out);
        return Some(());
    }
    // The 1900 system counts a 29 February 1900 that never was.
    let epoch: Date = match day {
        _ if is_1904 => date(1904, 1, 1),
        60 => return None,
        1..60 => date(1899, 12, 31),
        _ => date(1899, 12, 30),
    };
    put(out, epoch.checked_add(Span::new().try_days(day).ok()?).ok().filter(|date| date.year() > 0)?);
    if of_day != 0 || shown.time {
        out.push(' ');
        clock(SignedDuration::from_millis(of_day), out);
    }
    Some(())
}

fn clock(time: SignedDuration, out: &mut String) {
    let (sign, time) = (if time.is_negative() { "-" } else { "" }, time.abs());
    put(out, format_args!("{sign}{:02}:{:02}:{:02}", time.as_hours(), time.as_mins() % 60, time.as_secs() % 60));
    if time.subsec_millis() != 0 {
        put(out, format_args!(".{:03}", time.subsec_millis()));
    }
}
