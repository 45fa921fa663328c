//! When a cron pattern fires in a time zone.

mod pattern;
#[cfg(test)]
mod tests;

use std::iter::successors;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use tonic::Status;

use crate::time::Time;

const LONGEST_PATTERN: usize = 1000;
const SECOND: i64 = 1_000_000;

pub struct Calendar {
    cron: Cron,
    zone: TimeZone,
}

impl Calendar {
    pub fn new(pattern: &str, zone: &str) -> Result<Self, Status> {
        if pattern.len() > LONGEST_PATTERN {
            return Err(Status::invalid_argument(format!("a cron pattern is up to {LONGEST_PATTERN} bytes")));
        }
        // As in cron itself, `30 2,14 * * *` names times of day, which a change of the clocks must not drop or repeat.
        let parser = CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser.parse(pattern).ok();
        match (pattern::fault(&parser, pattern, cron.is_some()), cron) {
            (None, Some(cron)) => Ok(Self { cron, zone: self::zone(zone)? }),
            (fault, _) => Err(Status::invalid_argument(format!(
                "the cron pattern {}; write minute, hour, day, month and weekday, such as `30 2 * * MON-FRI`, or six \
                 fields with seconds first",
                fault.as_deref().unwrap_or("cannot be read")
            ))),
        }
    }

    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or_default()
    }

    /// The ticks later than `time`, in order.
    pub fn after(&self, time: Time) -> impl Iterator<Item = Time> {
        successors(self.next(time), |tick| self.next(*tick))
    }

    pub fn next(&self, time: Time) -> Option<Time> {
        self.cron.find_next_occurrence(&self.whole_second(time)?, false).ok().map(instant)
    }

    /// The ticks no later than `time`, latest first.
    pub fn back_from(&self, time: Time) -> impl Iterator<Item = Time> {
        let before =
            |time: Time| self.cron.find_previous_occurrence(&self.whole_second(time)?, false).ok().map(instant);
        successors(before(Time(time.0.saturating_add(SECOND))), move |tick| before(*tick))
    }

    fn whole_second(&self, time: Time) -> Option<ZonedDateTime> {
        Some(Timestamp::from_second(time.0.div_euclid(SECOND)).ok()?.to_zoned_datetime(self.zone.clone()))
    }

    /// For messages.
    pub fn local(&self, tick: Time) -> String {
        self.whole_second(tick).map(|time| time.strftime("%F %T %:z").to_string()).unwrap_or_default()
    }
}

pub fn zone(name: &str) -> Result<TimeZone, Status> {
    TimeZone::get(name).ok().filter(|zone| zone.iana_name().is_some()).ok_or_else(|| {
        let name = shown(name);
        Status::invalid_argument(format!(
            "`{name}` is not a time zone; give an IANA name, such as Europe/Berlin or UTC"
        ))
    })
}

fn instant(time: ZonedDateTime) -> Time {
    Time(time.timestamp().as_second() * SECOND)
}

fn shown(text: &str) -> String {
    text.chars().take(200).map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect()
}
