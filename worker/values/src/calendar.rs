//! Dates and times as ISO text, over a wider range of years than `jiff` has.
//!
//! The least and greatest integer of a date or timestamp type stand for `-infinity` and `infinity`. Finite values stay
//! thousands of years clear of them, so that arithmetic on an infinity fails instead of giving a date.

use arrow::datatypes::TimeUnit;
use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use crate::Misfit;
use crate::number::{POWERS, write_integer};

/// The zone that timestamps with an offset travel in.
pub const UTC: &str = "UTC";
pub const SECONDS_PER_DAY: i64 = 86_400;
pub const NANOS_PER_SECOND: i64 = 1_000_000_000;
/// The calendar repeats itself every 400 years.
const DAYS_PER_ERA: i64 = 146_097;
/// From 1 March of the year 0 to 1970.
const DAYS_TO_EPOCH: i64 = 719_468;
/// The end of the year 5,874,897.
const MAX_DAYS: u64 = 2_145_042_905;
/// The end of the year 262,142.
const MAX_SECONDS: u64 = 8_210_266_876_799;

pub(crate) const NOT_A_DATE: Misfit =
    Misfit::Unreadable("a date as YYYY-MM-DD, such as 2027-01-31, or in a file's `date_format`");
pub const NOT_A_TIMESTAMP: Misfit =
    Misfit::Unreadable("YYYY-MM-DD HH:MM:SS, such as 2027-01-31 14:30:00, with or without an offset such as +01:00");
const NOT_A_TIME: Misfit = Misfit::Unreadable("a time of day as HH:MM:SS, such as 14:30:00");

#[inline]
pub fn fraction_digits(unit: TimeUnit) -> u32 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

#[inline]
pub(crate) fn ticks_per_second(unit: TimeUnit) -> i64 {
    POWERS[fraction_digits(unit) as usize] as i64
}

/// Whether `days` since 1970 is an ordinary date.
#[inline]
pub fn is_finite_date(days: i64) -> bool {
    days.unsigned_abs() <= MAX_DAYS
}

/// Whether `ticks` since 1970 is an ordinary timestamp.
#[inline]
pub fn is_finite_timestamp(ticks: i64, unit: TimeUnit) -> bool {
    ticks.unsigned_abs() <= MAX_SECONDS.saturating_mul(ticks_per_second(unit) as u64).min(i64::MAX as u64 - 1)
}

/// A date or a timestamp as it was written.
#[derive(Debug, Clone, Copy)]
pub struct Moment {
    pub days: i64,
    /// Nanoseconds since midnight.
    pub time: Option<i64>,
    /// Seconds east of UTC.
    pub offset: Option<i64>,
}

impl Moment {
    /// `unreadable` is the error for text of another form.
    #[inline]
    pub fn read(text: &[u8], unreadable: Misfit) -> Result<Self, Misfit> {
        let (text, before_christ) = text.strip_suffix(b" BC").map_or((text, false), |text| (text, true));
        let mut scanner = Scanner { rest: text, is_exact: true };
        let moment = scanner.moment(before_christ);
        scanner.finish(moment, unreadable)
    }

    /// Seconds since 1970 and nanoseconds: in UTC if `in_utc`, else on the clocks of `zone`.
    #[inline]
    pub fn resolve(self, in_utc: bool, zone: &TimeZone) -> Result<(i64, i64), Misfit> {
        let time = self.time.unwrap_or(0);
        let written = self.days * SECONDS_PER_DAY + time / NANOS_PER_SECOND;
        let seconds = match (self.offset, in_utc) {
            (None, false) => written,
            (None, true) => written - offset_of_clock(zone, written)?,
            (Some(offset), true) => written - offset,
            (Some(offset), false) => written - offset + offset_at(zone, written - offset),
        };
        Ok((seconds, time % NANOS_PER_SECOND))
    }
}

/// `i64::MAX` for infinity and `i64::MIN` for its opposite.
pub(crate) fn read_infinity(text: &[u8]) -> Option<i64> {
    let spellings: [(&[u8], _); 3] = [(b"infinity", i64::MAX), (b"+infinity", i64::MAX), (b"-infinity", i64::MIN)];
    spellings.into_iter().find(|(spelling, _)| text.eq_ignore_ascii_case(spelling)).map(|(_, value)| value)
}

/// Nanoseconds since midnight, up to and including 24:00.
pub fn read_time(text: &[u8]) -> Result<i64, Misfit> {
    let mut scanner = Scanner { rest: text, is_exact: true };
    let time = scanner.time();
    scanner.finish(time, NOT_A_TIME)
}

struct Scanner<'a> {
    rest: &'a [u8],
    /// False once a digit finer than a nanosecond was passed over.
    is_exact: bool,
}

// Inlined throughout, it lives in registers.
impl Scanner<'_> {
    #[inline(always)]
    fn finish<T>(self, value: Option<T>, unreadable: Misfit) -> Result<T, Misfit> {
        let value = value.filter(|_| self.rest.is_empty()).ok_or(unreadable)?;
        if self.is_exact { Ok(value) } else { Err(Misfit::Rounded) }
    }

    #[inline(always)]
    fn skip(&mut self, byte: u8) -> bool {
        let found = self.rest.first() == Some(&byte);
        if found {
            self.rest = &self.rest[1..];
        }
        found
    }

    #[inline(always)]
    fn digit(&mut self) -> Option<i64> {
        let [digit @ b'0'..=b'9', rest @ ..] = self.rest else { return None };
        self.rest = rest;
        Some(i64::from(digit - b'0'))
    }

    #[inline(always)]
    fn pair(&mut self, max: i64) -> Option<i64> {
        let [tens @ b'0'..=b'9', units @ b'0'..=b'9', rest @ ..] = self.rest else { return None };
        self.rest = rest;
        Some(i64::from((tens - b'0') * 10 + (units - b'0'))).filter(|&value| value <= max)
    }

    #[inline(always)]
    fn pair_after(&mut self, separator: u8, max: i64) -> Option<i64> {
        if self.skip(separator) { self.pair(max) } else { None }
    }

    #[inline(always)]
    fn moment(&mut self, before_christ: bool) -> Option<Moment> {
        let days = self.date(before_christ)?;
        if !(self.skip(b' ') || self.skip(b'T') || self.skip(b't')) {
            return Some(Moment { days, time: None, offset: None });
        }
        let time = Some(self.time()?);
        let offset = if self.rest.is_empty() { None } else { Some(self.offset()?) };
        Some(Moment { days, time, offset })
    }

    #[inline(always)]
    fn date(&mut self, before_christ: bool) -> Option<i64> {
        let mut year = self.pair(99)? * 100 + self.pair(99)?;
        while let Some(digit) = self.digit() {
            year = Some(year * 10 + digit).filter(|year| (10_000..10_000_000).contains(year))?;
        }
        let (month, day) = (self.pair_after(b'-', 12)?, self.pair_after(b'-', 31)?);
        if year == 0 || month == 0 || day == 0 {
            return None;
        }
        let year = if before_christ { 1 - year } else { year };
        let days = days_from_civil(year, month, day);
        // A day that the month lacks would spill into the next month.
        (day <= 28 || civil_from_days(days).2 == day).then_some(days)
    }

    #[inline(always)]
    fn time(&mut self) -> Option<i64> {
        let mut hours = self.digit()?;
        if let Some(digit) = self.digit() {
            hours = hours * 10 + digit;
        }
        let mut nanos = (hours * 60 + self.pair_after(b':', 59)?) * 60 * NANOS_PER_SECOND;
        if self.skip(b':') {
            nanos += self.pair(59)? * NANOS_PER_SECOND;
            if self.skip(b'.') {
                let mut place = NANOS_PER_SECOND / 10;
                nanos += self.digit()? * place;
                while let Some(digit) = self.digit() {
                    place /= 10;
                    nanos += digit * place;
                    self.is_exact &= place > 0 || digit == 0;
                }
            }
        }
        (nanos <= SECONDS_PER_DAY * NANOS_PER_SECOND).then_some(nanos)
    }

    #[inline(always)]
    fn offset(&mut self) -> Option<i64> {
        self.skip(b' ');
        if matches!(self.rest, b"Z" | b"z" | b"UTC") {
            self.rest = &[];
            return Some(0);
        }
        let sign = if self.skip(b'-') { -1 } else { self.skip(b'+').then_some(1)? };
        let mut seconds = self.pair(23)? * 3600;
        for unit in [60, 1] {
            if !self.rest.is_empty() {
                self.skip(b':');
                seconds += self.pair(59)? * unit;
            }
        }
        Some(sign * seconds)
    }
}

/// Years start in March here, which puts the leap day last.
#[inline(always)]
fn days_from_civil(year: i64, month: i64, day: i64) -> i64 {
    let (year, month) = if month <= 2 { (year - 1, month + 9) } else { (year, month - 3) };
    let (era, year) = (year.div_euclid(400), year.rem_euclid(400));
    era * DAYS_PER_ERA + year * 365 + year / 4 - year / 100 + (153 * month + 2) / 5 + day - 1 - DAYS_TO_EPOCH
}

fn civil_from_days(days: i64) -> (i64, i64, i64) {
    let days = days + DAYS_TO_EPOCH;
    let (era, day) = (days.div_euclid(DAYS_PER_ERA), days.rem_euclid(DAYS_PER_ERA));
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (year * 365 + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    let day = day - (153 * month + 2) / 5 + 1;
    if month < 10 { (era * 400 + year, month + 3, day) } else { (era * 400 + year + 1, month - 9, day) }
}

/// An instant that `jiff` can hold, at which every zone has the same offset as at `seconds`.
fn alike_instant(seconds: i64) -> Timestamp {
    const ERA: i64 = DAYS_PER_ERA * SECONDS_PER_DAY;
    let seconds = if seconds > 10 * ERA { 9 * ERA + seconds % ERA } else { seconds.max(-10 * ERA) };
    Timestamp::from_second(seconds).expect("within 4,000 years of 1970")
}

pub(crate) fn offset_at(zone: &TimeZone, seconds: i64) -> i64 {
    zone.to_offset(alike_instant(seconds)).seconds().into()
}

fn offset_of_clock(zone: &TimeZone, seconds: i64) -> Result<i64, Misfit> {
    match zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(alike_instant(seconds))).offset() {
        AmbiguousOffset::Unambiguous { offset } => Ok(offset.seconds().into()),
        AmbiguousOffset::Gap { .. } => Err(Misfit::SkippedTime),
        AmbiguousOffset::Fold { .. } => Err(Misfit::RepeatedTime),
    }
}

/// The zone of an Arrow timestamp: an offset or a name.
pub fn read_zone(name: &str) -> Option<TimeZone> {
    let mut scanner = Scanner { rest: name.as_bytes(), is_exact: true };
    match scanner.offset().filter(|_| scanner.rest.is_empty()) {
        Some(seconds) => Offset::from_seconds(seconds as i32).ok().map(TimeZone::fixed),
        None => TimeZone::get(name).ok(),
    }
}

impl Moment {
    pub fn write(self, out: &mut Vec<u8>) {
        let (year, month, day) = civil_from_days(self.days);
        let shown_year = if year > 0 { year } else { 1 - year };
        if shown_year > 9999 {
            write_integer(shown_year / 10_000, out);
        }
        out.extend_from_slice(&pair(shown_year / 100 % 100));
        out.extend_from_slice(&pair(shown_year % 100));
        write_pair_after(b'-', month, out);
        write_pair_after(b'-', day, out);
        if let Some(time) = self.time {
            out.push(b' ');
            write_time(time, out);
        }
        if let Some(offset) = self.offset {
            let seconds = offset.abs();
            write_pair_after(if offset < 0 { b'-' } else { b'+' }, seconds / 3600, out);
            write_pair_after(b':', seconds / 60 % 60, out);
            if seconds % 60 != 0 {
                write_pair_after(b':', seconds % 60, out);
            }
        }
        if year <= 0 {
            out.extend_from_slice(b" BC");
        }
    }
}

pub(crate) fn write_time(nanos: i64, out: &mut Vec<u8>) {
    let seconds = nanos / NANOS_PER_SECOND;
    out.extend_from_slice(&pair(seconds / 3600));
    write_pair_after(b':', seconds / 60 % 60, out);
    write_pair_after(b':', seconds % 60, out);
    write_fraction(nanos % NANOS_PER_SECOND, out);
}

/// The point and the digits after it, if there are any.
pub(crate) fn write_fraction(mut nanos: i64, out: &mut Vec<u8>) {
    if nanos > 0 {
        out.push(b'.');
    }
    while nanos > 0 {
        out.push(b'0' + (nanos * 10 / NANOS_PER_SECOND) as u8);
        nanos = nanos * 10 % NANOS_PER_SECOND;
    }
}

fn pair(value: i64) -> [u8; 2] {
    [b'0' + value as u8 / 10, b'0' + value as u8 % 10]
}

fn write_pair_after(separator: u8, value: i64, out: &mut Vec<u8>) {
    let [tens, units] = pair(value);
    out.extend_from_slice(&[separator, tens, units]);
}
