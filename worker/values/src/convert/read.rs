//! Reads text as each target type, with nothing lost.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, LargeBinaryBuilder, downcast_integer};
use arrow::datatypes::*;
use jiff::tz::TimeZone;

use super::source::Source;
use super::{Converted, relaid};
use crate::calendar::{self, Moment, NANOS_PER_SECOND, SECONDS_PER_DAY, ticks_per_second};
use crate::column::{self, Spelling};
use crate::notation::foreign_boolean;
use crate::number::{Number, POWERS, read_float};
use crate::span::Span;
use crate::{Failure, Misfit, Result};

pub fn convert(array: &ArrayRef, target: &Field, zone: &TimeZone) -> Result<Converted> {
    let mut source = Source { array, rejects: Vec::new() };
    let to = target.data_type();
    macro_rules! integers {
        ($type:ty) => {
            source.primitives::<$type>(to, |text| narrow(Number::read(text)?.to_i128(0)?))
        };
    }
    let array = downcast_integer! {
        to => (integers),
        DataType::Boolean => {
            let values = source.values(boolean)?;
            Ok(Arc::new(BooleanArray::new(values.into(), array.logical_nulls())) as ArrayRef)
        }
        DataType::Float32 => source.primitives::<Float32Type>(to, read_float),
        DataType::Float64 => source.primitives::<Float64Type>(to, read_float),
        &DataType::Decimal32(p, s) => source.primitives::<Decimal32Type>(to, |text| narrow(decimal(text, p, s)?)),
        &DataType::Decimal64(p, s) => source.primitives::<Decimal64Type>(to, |text| narrow(decimal(text, p, s)?)),
        &DataType::Decimal128(p, s) => source.primitives::<Decimal128Type>(to, |text| decimal(text, p, s)),
        &DataType::Decimal256(p, s) => source.primitives::<Decimal256Type>(to, |text| {
            let value = Number::read(text)?.to_i256(s)?;
            Decimal256Type::is_valid_decimal_precision(value, p).then_some(value).ok_or(Misfit::OutOfRange)
        }),
        DataType::Date32 => source.primitives::<Date32Type>(to, |text| {
            date(text, zone).map(|days| days.clamp(i32::MIN.into(), i32::MAX.into()) as i32)
        }),
        DataType::Date64 => source.primitives::<Date64Type>(to, |text| {
            date(text, zone).map(|days| days.saturating_mul(SECONDS_PER_DAY * 1000))
        }),
        DataType::Time32(unit) | DataType::Time64(unit) | DataType::Timestamp(unit, _) | DataType::Duration(unit) => {
            times(&mut source, target, Clock::new(*unit, target), zone)
        }
        DataType::Interval(unit) => intervals(&mut source, *unit, to),
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => strings(&mut source, target),
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
            binaries(&mut source, to)
        }
        _ => {
            let (name, from, to) = (target.name(), array.data_type(), column::type_name(target));
            Err(Failure::data(format!("column {name:?}: {from} cannot be converted to {to}; cast it in a transform")))
        }
    }?;
    Ok(Converted { array, rejects: source.rejects })
}

#[inline]
fn narrow<N: TryFrom<i128>>(value: i128) -> Result<N, Misfit> {
    value.try_into().map_err(|_| Misfit::OutOfRange)
}

fn boolean(text: &[u8]) -> Result<bool, Misfit> {
    if text == b"true" || text == b"false" {
        return Ok(text == b"true");
    }
    let mut word = [0; 6];

    word.iter_mut().zip(text).for_each(|(lower, byte)| *lower = byte.to_ascii_lowercase());
    match &word[..text.len().min(word.len())] {
        b"true" | b"t" | b"1" | b"yes" | b"y" | b"on" => Ok(true),
        b"false" | b"f" | b"0" | b"no" | b"n" | b"off" => Ok(false),
        _ => foreign_boolean(text)
            .ok_or(Misfit::Unreadable("true or false, t or f, yes or no, y or n, on or off, 1 or 0")),
    }
}

#[inline]
fn decimal(text: &[u8], precision: u8, scale: i8) -> Result<i128, Misfit> {
    let value = Number::read(text)?.to_i128(scale)?;
    Decimal128Type::is_valid_decimal_precision(value, precision).then_some(value).ok_or(Misfit::OutOfRange)
}

/// Days since 1970, or an infinity.
#[inline]
fn date(text: &[u8], zone: &TimeZone) -> Result<i64, Misfit> {
    let days = match Moment::read(text, calendar::NOT_A_DATE) {
        Ok(Moment { days, time: None, .. }) => days,
        Ok(moment) => match moment.resolve(false, zone)? {
            (seconds, 0) if seconds % SECONDS_PER_DAY == 0 => seconds / SECONDS_PER_DAY,
            _ => return Err(Misfit::TimeOfDay),
        },
        Err(misfit) => return calendar::read_infinity(text).ok_or(misfit),
    };
    calendar::is_finite_date(days).then_some(days).ok_or(Misfit::OutOfRange)
}

/// How finely a target counts time.
#[derive(Clone, Copy)]
struct Clock {
    unit: TimeUnit,
    /// The nanoseconds in one tick, and in the smallest step that the target keeps.
    tick: i64,
    step: i64,
}

impl Clock {
    fn new(unit: TimeUnit, target: &Field) -> Self {
        let digits = column::second_digits(target, unit);
        Self { unit, tick: NANOS_PER_SECOND / ticks_per_second(unit), step: POWERS[9 - digits as usize] as i64 }
    }

    #[inline]
    fn ticks(self, seconds: i128, nanos: i64) -> Result<i64, Misfit> {
        let fraction = match nanos {
            0 => 0,
            _ if nanos % self.step == 0 => nanos / self.tick,
            _ => return Err(Misfit::Rounded),
        };
        narrow(seconds * i128::from(ticks_per_second(self.unit)) + i128::from(fraction))
    }

    #[inline]
    fn timestamp(self, text: &[u8], in_utc: bool, zone: &TimeZone) -> Result<i64, Misfit> {
        let (seconds, nanos) = match Moment::read(text, calendar::NOT_A_TIMESTAMP) {
            Ok(moment) => moment.resolve(in_utc, zone)?,
            Err(misfit) => return calendar::read_infinity(text).ok_or(misfit),
        };
        let ticks = self.ticks(seconds.into(), nanos)?;
        calendar::is_finite_timestamp(ticks, self.unit).then_some(ticks).ok_or(Misfit::OutOfRange)
    }

    fn duration(self, text: &[u8]) -> Result<i64, Misfit> {
        let Span { months: 0, days: 0, nanos } = Span::read(text)? else {
            return Err(Misfit::Unreadable("a duration in hours, minutes and seconds, since days and months vary"));
        };
        self.ticks(nanos / i128::from(NANOS_PER_SECOND), (nanos % i128::from(NANOS_PER_SECOND)) as i64)
    }
}

fn times(source: &mut Source, target: &Field, clock: Clock, zone: &TimeZone) -> Result<ArrayRef> {
    let time = |text: &[u8]| clock.ticks(0, calendar::read_time(text)?);
    let (wide, to) = (&DataType::Int64, target.data_type());
    let ticks = match to {
        DataType::Timestamp(_, own_zone) => {
            source.primitives::<Int64Type>(wide, |text| clock.timestamp(text, own_zone.is_some(), zone))
        }
        DataType::Duration(_) => source.primitives::<Int64Type>(wide, |text| clock.duration(text)),
        DataType::Time32(_) => source.primitives::<Int32Type>(&DataType::Int32, |text| narrow(time(text)?.into())),
        _ => source.primitives::<Int64Type>(wide, time),
    }?;
    relaid(&ticks, to)
}

fn intervals(source: &mut Source, unit: IntervalUnit, to: &DataType) -> Result<ArrayRef> {
    match unit {
        IntervalUnit::YearMonth => source.primitives::<IntervalYearMonthType>(to, |text| match Span::read(text)? {
            Span { months, days: 0, nanos: 0 } => narrow(months),
            _ => Err(Misfit::Rounded),
        }),
        IntervalUnit::DayTime => source.primitives::<IntervalDayTimeType>(to, |text| match Span::read(text)? {
            Span { months: 0, days, nanos } if nanos % 1_000_000 == 0 => {
                Ok(IntervalDayTime::new(narrow(days)?, narrow(nanos / 1_000_000)?))
            }
            _ => Err(Misfit::Rounded),
        }),
        IntervalUnit::MonthDayNano => source.primitives::<IntervalMonthDayNanoType>(to, |text| {
            let span = Span::read(text)?;
            Ok(IntervalMonthDayNano::new(narrow(span.months)?, narrow(span.days)?, narrow(span.nanos)?))
        }),
    }
}

fn strings(source: &mut Source, target: &Field) -> Result<ArrayRef> {
    let (max_chars, max_fraction) = (column::max_chars(target), column::max_fraction(target));
    let (max_bytes, wants_number) = (column::max_bytes(target), column::spelling(target) == Some(Spelling::Decimal));
    let check = |text: &[u8]| {
        if wants_number {
            return check_number(text.trim_ascii(), max_fraction);
        }
        if max_bytes.is_some_and(|limit| text.len() > limit as usize) {
            return Err(Misfit::TooManyBytes(text.len()));
        }
        max_chars.map_or(Ok(()), |limit| check_length(text, limit as usize))?;
        max_fraction.map_or(Ok(()), |limit| check_fractions(text, limit as usize))
    };
    if source.array.data_type().is_string() {
        if wants_number || max_chars.or(max_bytes).is_some() || max_fraction.is_some() {
            source.each(|_, text| check(text))?;
        }
        return relaid(source.array, target.data_type());
    }
    let texts = gather(source, |text, out| check(text).map(|()| out.extend_from_slice(text)))?;
    relaid(&relaid(&texts, &DataType::LargeUtf8)?, target.data_type())
}

fn check_number(text: &[u8], max_scale: Option<i32>) -> Result<(), Misfit> {
    let number = match Number::read(text) {
        Err(Misfit::NotFinite) => return Ok(()),
        number => number?,
    };
    let excess = max_scale.map_or(0, |limit| (number.scale() - i64::from(limit)).max(0) as usize);
    if number.digits().rev().take(excess).all(|digit| digit == 0) { Ok(()) } else { Err(Misfit::Rounded) }
}

fn check_length(text: &[u8], limit: usize) -> Result<(), Misfit> {
    if text.len() <= limit {
        return Ok(());
    }
    let chars = String::from_utf8_lossy(text).chars().count();
    if chars <= limit { Ok(()) } else { Err(Misfit::TooLong(chars)) }
}

fn check_fractions(text: &[u8], limit: usize) -> Result<(), Misfit> {
    let fractions = text.split(|&byte| byte == b'.').skip(1);
    let mut excess = fractions.flat_map(|rest| rest.iter().take_while(|byte| byte.is_ascii_digit()).skip(limit));
    if excess.all(|&digit| digit == b'0') { Ok(()) } else { Err(Misfit::Rounded) }
}

fn binaries(source: &mut Source, to: &DataType) -> Result<ArrayRef> {
    let bytes = gather(source, |text, out| {
        match text.trim_ascii().strip_prefix(b"\\x") {
            Some(digits) => {
                out.resize(digits.len() / 2, 0);
                hex::decode_to_slice(digits, out).map_err(|_| Misfit::Unreadable("pairs of hex digits after \\x"))?;
            }
            None => out.extend_from_slice(text),
        }
        match to {
            &DataType::FixedSizeBinary(size) if size as usize != out.len() => {
                Err(Misfit::Unreadable("exactly that many bytes"))
            }
            _ => Ok(()),
        }
    })?;
    relaid(&relaid(&bytes, &DataType::Binary)?, to)
}

/// Collects what `write` puts into an empty buffer for each value.
fn gather(source: &mut Source, write: impl Fn(&[u8], &mut Vec<u8>) -> Result<(), Misfit>) -> Result<ArrayRef> {
    let rows = source.array.len();
    let (mut builder, mut value, mut done) = (LargeBinaryBuilder::with_capacity(rows, 16 * rows), Vec::new(), 0);
    source.each(|row, text| {
        value.clear();
        write(text, &mut value)?;
        if row > done {
            builder.append_nulls(row - done);
        }
        builder.append_value(&value);
        done = row + 1;
        Ok(())
    })?;
    if rows > done {
        builder.append_nulls(rows - done);
    }
    Ok(Arc::new(builder.finish()))
}
