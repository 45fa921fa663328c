//! Times and counts, for people.

use jiff::tz::TimeZone;
use phaseline_proto::{instant, units};
use prost_types::Timestamp;

pub fn local_time(stamp: Option<Timestamp>, format: &str) -> String {
    time_in(&TimeZone::system(), stamp, format)
}

pub fn time_in(zone: &TimeZone, stamp: Option<Timestamp>, format: &str) -> String {
    instant(stamp).map(|time| time.to_zoned_datetime(zone.clone()).strftime(format).to_string()).unwrap_or_default()
}

/// Until now, if it has not ended; empty if it has not started.
pub fn span(start: Option<Timestamp>, end: Option<Timestamp>) -> String {
    units::elapsed(instant(start), instant(end)).map(units::duration).unwrap_or_default()
}

pub fn rows(count: u64) -> String {
    format!("{} {}", units::count(count), if count == 1 { "row " } else { "rows" })
}
