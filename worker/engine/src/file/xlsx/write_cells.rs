//! Decides what each value becomes in a sheet. What a cell cannot hold exactly becomes text.

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use phaseline_values::text::Texts;
use phaseline_values::{Failure, Result};

const MAX_DIGITS: usize = 15;
/// No id or amount has this many.
const FLOAT_DECIMALS: usize = 10;
const MAX_SHOWN_DECIMALS: i8 = 30;
const MILLIS_PER_DAY: i64 = 86_400_000;
const SERIAL_OF_1970: i64 = 25_569;
/// From 1 March 1900, before which spreadsheets disagree, to the end of 9999.
const SERIALS: std::ops::RangeInclusive<i64> = 61..=2_958_465;

pub(super) enum Cell<'t> {
    Empty,
    Text(&'t str),
    Boolean(bool),
    /// With the length of its text.
    Number(f64, usize),
    /// Days since 1900, and whether it has a fraction of a second.
    Moment(f64, bool),
}

/// The number format for a column. That of a time goes on with `.000` where needed.
pub(super) fn number_format(data_type: &DataType) -> String {
    match *data_type {
        DataType::Decimal128(_, scale @ 1..) | DataType::Decimal256(_, scale @ 1..) => {
            if scale > MAX_SHOWN_DECIMALS {
                "General".into()
            } else {
                format!("0.{}", "0".repeat(scale as usize))
            }
        }
        _ if data_type.is_integer() || data_type.is_decimal() => "0".into(),
        DataType::Date32 | DataType::Date64 => "yyyy-mm-dd".into(),
        DataType::Time32(_) | DataType::Time64(_) => "hh:mm:ss".into(),
        DataType::Timestamp(..) => "yyyy-mm-dd hh:mm:ss".into(),
        _ => "General".into(),
    }
}

pub(super) struct Cells<'a> {
    texts: Texts<'a>,
    kind: Kind<'a>,
}

enum Kind<'a> {
    Text,
    Boolean(&'a BooleanArray),
    Exact,
    /// A cell is a double, and so holds any finite one.
    Float,
    Days(Int64Array),
    Time(Int64Array, TimeUnit),
    Timestamp(Int64Array, TimeUnit, Option<&'a TimeZone>),
}

impl<'a> Cells<'a> {
    pub fn new(column: &'a ArrayRef, zone: &'a TimeZone) -> Result<Self> {
        let ticks = || match cast(column, &DataType::Int64) {
            Ok(ticks) => Ok(ticks.as_primitive().clone()),
            Err(error) => Err(Failure::internal(error.to_string())),
        };
        let kind = match column.data_type() {
            DataType::Boolean => Kind::Boolean(column.as_boolean()),
            DataType::Date32 => Kind::Days(ticks()?),
            DataType::Date64 => Kind::Timestamp(ticks()?, TimeUnit::Millisecond, None),
            DataType::Time32(unit) | DataType::Time64(unit) => Kind::Time(ticks()?, *unit),
            DataType::Timestamp(unit, its_zone) => Kind::Timestamp(ticks()?, *unit, its_zone.as_ref().map(|_| zone)),
            number if number.is_floating() => Kind::Float,
            number if number.is_numeric() => Kind::Exact,
            _ => Kind::Text,
        };
        Ok(Self { texts: Texts::new(column)?, kind })
    }

    pub fn get<'t>(&self, row: usize, buffer: &'t mut Vec<u8>) -> Result<Cell<'t>> {
        buffer.clear();
        if !self.texts.write(row, buffer)? {
            return Ok(Cell::Empty);
        }
        let text = str::from_utf8(buffer).map_err(|error| Failure::internal(error.to_string()))?;
        let typed = match &self.kind {
            Kind::Text => None,
            Kind::Boolean(values) => Some(Cell::Boolean(values.value(row))),
            Kind::Exact if significant_digits(text) > MAX_DIGITS && !was_a_float(text) => None,
            Kind::Exact | Kind::Float => {
                let number = text.parse().ok().filter(|&number: &f64| number.is_normal() || number == 0.0);
                number.map(|number| Cell::Number(number, text.len()))
            }
            Kind::Days(days) => dated(days.value(row) * MILLIS_PER_DAY),
            Kind::Time(ticks, unit) => {
                whole_millis(ticks.value(row), *unit).filter(|&millis| millis < MILLIS_PER_DAY).map(moment)
            }
            Kind::Timestamp(ticks, unit, zone) => whole_millis(ticks.value(row), *unit)
                .and_then(|millis| zone.map_or(Some(millis), |zone| on_the_clock(millis, zone)))
                .and_then(dated),
        };
        Ok(typed.unwrap_or(Cell::Text(text)))
    }
}

fn significant_digits(number: &str) -> usize {
    let number = if number.contains('.') { number.trim_end_matches('0') } else { number };
    number.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count()
}

/// Whether a decimal is the shortest digits of a double, which a cell then holds exactly.
fn was_a_float(number: &str) -> bool {
    number.split_once('.').is_some_and(|(_, fraction)| fraction.len() >= FLOAT_DECIMALS)
        && number.parse::<f64>().is_ok_and(|float| float.to_string() == number.trim_end_matches('0'))
}

fn whole_millis(ticks: i64, unit: TimeUnit) -> Option<i64> {
    let per_milli = match unit {
        TimeUnit::Second => return ticks.checked_mul(1000),
        TimeUnit::Millisecond => 1,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1_000_000,
    };
    (ticks % per_milli == 0).then_some(ticks / per_milli)
}

/// `None` in the hour that the zone's clocks show twice, where the time alone would not say which instant it is.
fn on_the_clock(millis: i64, zone: &TimeZone) -> Option<i64> {
    let Ok(instant) = Timestamp::from_millisecond(millis) else { return (*zone == TimeZone::UTC).then_some(millis) };
    let offset = zone.to_offset(instant);
    let is_repeated = zone.to_ambiguous_timestamp(offset.to_datetime(instant)).is_ambiguous();
    (!is_repeated).then(|| millis + i64::from(offset.seconds()) * 1000)
}

fn dated(millis_since_1970: i64) -> Option<Cell<'static>> {
    let millis = millis_since_1970.checked_add(SERIAL_OF_1970 * MILLIS_PER_DAY)?;
    SERIALS.contains(&millis.div_euclid(MILLIS_PER_DAY)).then(|| moment(millis))
}

fn moment(millis: i64) -> Cell<'static> {
    Cell::Moment(millis as f64 / MILLIS_PER_DAY as f64, millis % 1000 != 0)
}
