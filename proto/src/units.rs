//! Durations and counts as people read them, in the command and in the console.

use std::fmt::Display;

use jiff::Timestamp;

/// Microseconds; until now if it has not ended.
pub fn elapsed(start: Option<Timestamp>, end: Option<Timestamp>) -> Option<u64> {
    Some(end.unwrap_or_else(Timestamp::now).duration_since(start?).as_micros().max(0) as u64)
}

pub fn duration(micros: u64) -> String {
    match micros / 1000 {
        millis @ ..1000 => format!("{millis} ms"),
        millis @ ..60_000 => format!("{}.{} s", millis / 1000, millis % 1000 / 100),
        millis @ ..3_600_000 => format!("{}m {:02}s", millis / 60_000, millis / 1000 % 60),
        millis => format!("{}h {:02}m", millis / 3_600_000, millis / 60_000 % 60),
    }
}

/// A whole number, with its thousands set apart.
pub fn count(number: impl Display) -> String {
    let digits = number.to_string();
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
}
