//! Ages, dates and times as people type them.

use std::time::{Duration, SystemTime};

use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

/// Where people think in days, a bare number must not be taken for seconds.
pub fn with_unit(text: &str) -> Result<Duration, String> {
    if !text.contains(char::is_alphabetic) {
        return Err("give it with a unit, such as 30d or 12h".into());
    }
    phaseline_spec::parse_duration(text).map_err(|_| "write it like 30s, 10m, 12h or 30d, up to 3650d".into())
}

/// The first and last instants that a text stands for. They differ for a date, and for a time that the clocks repeat.
pub fn extent(text: &str, zone: &TimeZone) -> Option<(Timestamp, Timestamp)> {
    let pieces = Pieces::parse(text.trim()).ok()?;
    let zone = match pieces.to_numeric_offset() {
        Some(offset) => TimeZone::fixed(offset),
        None => pieces.to_time_zone().ok()?.unwrap_or_else(|| zone.clone()),
    };
    let Some(time) = pieces.time() else {
        let start = |date: jiff::civil::Date| zone.to_timestamp(date.at(0, 0, 0, 0)).ok();
        let next_day = start(pieces.date().tomorrow().ok()?)?;
        return Some((start(pieces.date())?, next_day.checked_sub(SignedDuration::from_secs(1)).ok()?));
    };
    let instants = zone.to_ambiguous_timestamp(pieces.date().to_datetime(time));
    Some((instants.earlier().ok()?, instants.later().ok()?))
}

/// An age, or a date or time in this machine's zone, as one end of a range.
pub fn moment(text: &str, is_end: bool) -> Result<prost_types::Timestamp, &'static str> {
    let is_date = text.trim().len() <= "2027-03-01".len();
    match extent(text, &TimeZone::system()) {
        // A date's extent ends where its last second starts.
        Some((_, last)) if is_end => {
            Ok(prost_types::Timestamp { seconds: last.as_second() + i64::from(is_date), ..stamp(last) })
        }
        Some((first, _)) => Ok(stamp(first)),
        None => with_unit(text)
            .map(|age| (SystemTime::now() - age).into())
            .map_err(|_| "write an age such as 2h or 7d, a date such as 2027-03-01, or \"2027-03-01 06:30\""),
    }
}

pub fn stamp(time: Timestamp) -> prost_types::Timestamp {
    prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_number_is_no_age() {
        assert!(moment("7d", false).is_ok());
        assert!(moment("7", false).is_err() && moment("2027", true).is_err());
    }

    #[test]
    fn the_ends_of_a_range_are_read_in_the_zone() {
        let cases = [
            ("2027-03-28", Some("2027-03-27T23:00:00Z 2027-03-28T21:59:59Z")),
            (" 2027-01-05 06:00", Some("2027-01-05T05:00:00Z 2027-01-05T05:00:00Z")),
            ("2027-10-31T02:30", Some("2027-10-31T00:30:00Z 2027-10-31T01:30:00Z")),
            ("2027-01-05T06:00Z", Some("2027-01-05T06:00:00Z 2027-01-05T06:00:00Z")),
            ("2027-02-30", None),
            ("yesterday", None),
        ];
        for (text, expected) in cases {
            let found = extent(text, &TimeZone::get("Europe/Berlin").unwrap());
            assert_eq!(found.map(|(first, last)| format!("{first} {last}")).as_deref(), expected, "{text}");
        }
    }
}
