//! A row's values as parameters: each travels as its exact text, and is declared with its column's type.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, TimeUnit};
use jiff::tz::TimeZone;
use phaseline_values::number::Number;
use phaseline_values::text::Texts;
use phaseline_values::{Failure, Misfit, Result, calendar, column, convert};
use tiberius::ColumnData;

use super::types::{MOST_BYTES, MOST_SECOND_DIGITS, VENDOR, column_type};
use crate::pipeline::{Parameter, TSQL_PLACEHOLDER};

/// A call of `sp_executesql`, itself with parameters, so that no name of tiberius's can clash with the script's.
pub struct Bound {
    pub call: String,
    pub values: Vec<ColumnData<'static>>,
}

fn text(text: impl Into<Cow<'static, str>>) -> ColumnData<'static> {
    ColumnData::String(Some(text.into()))
}

impl Bound {
    pub fn new(batch: String, parameters: &[Arc<Parameter>], row: usize, zone: &TimeZone) -> Result<Self> {
        let (mut call, mut values, mut types) = ("EXEC sp_executesql @P1,@P2".to_owned(), Vec::new(), Vec::new());
        for parameter in parameters {
            let (declared, value) = bound(parameter, row, zone)?;
            types.push(declared);
            call += &if value.is_some() { format!(",@P{}", values.len() + 3) } else { ",NULL".into() };
            values.extend(value);
        }
        values.splice(0..0, [text(batch), text(declarations(types))]);
        Ok(Self { call, values })
    }
}

fn declarations(types: impl IntoIterator<Item = String>) -> String {
    let each = types.into_iter().zip(1..).map(|(declared, number)| format!("{TSQL_PLACEHOLDER}{number} {declared}"));
    each.collect::<Vec<_>>().join(",")
}

/// Declares the placeholders of a batch that is only parsed. `None` if it has none.
pub fn stand_ins(batch: &str) -> Option<String> {
    let count = batch.matches(TSQL_PLACEHOLDER).count();
    (count > 0).then(|| declarations(vec!["int".to_owned(); count]))
}

/// A batch that is only described, with a NULL of its type for each placeholder.
pub fn with_nulls(batch: &str, parameters: &[Arc<Parameter>]) -> String {
    let mut pieces = batch.split(TSQL_PLACEHOLDER);
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.enumerate().fold(start, |text, (index, piece)| {
        let known = parameters.get(index).and_then(|parameter| column_type(&parameter.field, false).ok());
        let rest = piece.trim_start_matches(|it: char| it.is_ascii_digit());
        text + &known.map_or("NULL".into(), |known| format!("CAST(NULL AS {known})")) + rest
    })
}

/// The type to declare, and the value unless it is NULL.
fn bound(parameter: &Parameter, row: usize, zone: &TimeZone) -> Result<(String, Option<ColumnData<'static>>)> {
    let (field, mut array) = (&parameter.field, parameter.values.slice(row, 1));
    let native = column::native_type(field, VENDOR).unwrap_or_default();
    // The server knows fewer spellings of these than a file may use.
    let is_number = field.data_type().is_numeric() && parameter.respelled;
    if is_number || field.data_type().is_temporal() && !native.starts_with("datetimeoffset") {
        // An old date's offset can have seconds, which `datetimeoffset` lacks.
        let target = match field.data_type() {
            DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(calendar::UTC.into())),
            other => other.clone(),
        };
        let converted = convert::to_field(&array, &field.clone().with_data_type(target), zone)?;
        if converted.rejects.is_empty() {
            array = converted.array;
        }
    }
    let mut written = Vec::new();
    if !Texts::new(&array)?.write(0, &mut written)? {
        return Ok((declared(parameter, "0").unwrap_or_else(|_| "nvarchar(4000)".into()), None));
    }
    let mut written = String::from_utf8(written).map_err(|error| Failure::internal(error.to_string()))?;
    let declared = declared(parameter, &written).map_err(|it| parameter.misfit(row, it, field, written.as_bytes()))?;
    if declared.starts_with("varbinary") {
        let bytes = hex::decode(&written["\\x".len()..]).map_err(|error| Failure::internal(error.to_string()))?;
        return Ok((declared, Some(ColumnData::Binary(Some(bytes.into())))));
    }
    // Only this form means the same to `datetime` under every DATEFORMAT.
    if declared == "datetime" {
        written = written.replacen(' ', "T", 1);
    }
    Ok((declared, Some(text(written))))
}

fn declared(Parameter { field, respelled, .. }: &Parameter, written: &str) -> Result<String, Misfit> {
    let sized = |name: &str, most| match written.len() <= MOST_BYTES / 2 {
        true => format!("{name}({most})"),
        false => format!("{name}(max)"),
    };
    let name = match field.data_type() {
        DataType::Boolean if !respelled => "bit",
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::UInt8 | DataType::UInt16 => "int",
        DataType::Int64 | DataType::UInt32 => "bigint",
        DataType::Float16 | DataType::Float32 => "real",
        DataType::Float64 => "float",
        exact if exact.is_numeric() => return decimal(written),
        bytes if bytes.is_binary() => return Ok(sized("varbinary", MOST_BYTES)),
        DataType::Date32 | DataType::Date64 => "date",
        DataType::Time32(_) | DataType::Time64(_) => timed("time", written)?,
        DataType::Timestamp(TimeUnit::Microsecond, None) if is_datetime(field, written) => "datetime",
        DataType::Timestamp(_, None) => timed("datetime2", written)?,
        DataType::Timestamp(_, Some(_)) => timed("datetimeoffset", written)?,
        _ => return Ok(sized("nvarchar", MOST_BYTES / 2)),
    };
    Ok(name.into())
}

fn fraction(written: &str) -> &str {
    let after = written.split_once('.').unwrap_or_default().1;
    after.split(|it: char| !it.is_ascii_digit()).next().unwrap_or_default()
}

/// As a `datetime2`, its `.003` would not equal the 300th of a second that it was read from.
fn is_datetime(field: &Field, written: &str) -> bool {
    let is_tick = matches!(fraction(written).as_bytes(), [] | [_] | [_, _] | [_, _, b'3' | b'7']);
    column::native_type(field, VENDOR) == Some("datetime") && is_tick
}

fn timed(name: &'static str, written: &str) -> Result<&'static str, Misfit> {
    if fraction(written).len() > MOST_SECOND_DIGITS as usize { Err(Misfit::Rounded) } else { Ok(name) }
}

/// No wider than a literal would be, since arithmetic past 38 digits drops those after the point.
fn decimal(written: &str) -> Result<String, Misfit> {
    let number = Number::read(written.trim().as_bytes())?;
    let scale = number.scale().max(0);
    match (number.magnitude().unwrap_or(0).max(0) + scale).max(1) {
        precision if precision > DECIMAL128_MAX_PRECISION.into() => Err(Misfit::OutOfRange),
        precision => Ok(format!("decimal({precision},{scale})")),
    }
}
