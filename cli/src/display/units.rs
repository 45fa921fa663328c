//! Times and counts, for people.

use jiff::tz::TimeZone;
use phaseline_proto::instant;
use prost_types::Timestamp;

pub fn local_time(stamp: Option<Timestamp>, format: &str) -> String {
    time_in(&TimeZone::system(), stamp, format)
}

pub fn time_in(zone: &TimeZone, stamp: Option<Timestamp>, format: &str) -> String {
    instant(stamp).map(|time| time.to_zoned_datetime(zone.clone()).strftime(format).to_string()).unwrap_or_default()
}

/// Until now, if it has not ended; empty if it has not started.
pub fn span(start: Option<Timestamp>, end: Option<Timestamp>) -> String {
    let Some(start) = instant(start) else { return String::new() };
    match instant(end).unwrap_or_else(jiff::Timestamp::now).duration_since(start).as_millis().max(0) {
        millis @ ..1000 => format!("{millis} ms"),
        millis @ ..60_000 => format!("{}.{} s", millis / 1000, millis % 1000 / 100),
        millis @ ..3_600_000 => format!("{}m {:02}s", millis / 60_000, millis / 1000 % 60),
        millis => format!("{}h {:02}m", millis / 3_600_000, millis / 60_000 % 60),
    }
}

pub fn rows(count: u64) -> String {
    let digits = count.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{} {}", groups.join(","), if count == 1 { "row " } else { "rows" })
}
