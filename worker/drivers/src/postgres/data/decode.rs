//! Gathers the server's rows into Arrow batches.

use std::mem::{replace, take};
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use jiff::tz::TimeZone;
use phaseline_values::{BATCH_BYTES, BATCH_ROWS, Failure, Misfit, calendar, convert};
use tokio_postgres::types::Type;

use super::Error;
use super::numeric::Numeric;
use super::types::{EPOCH_DAYS, EPOCH_MICROS, binary_field};

const MALFORMED: Misfit = Misfit::Unreadable("the type's binary form from the server");

pub struct Decoder {
    schema: SchemaRef,
    columns: Vec<Builder>,
    scratch: Vec<u8>,
    /// The rows in earlier batches, and the rows and bytes in this one.
    rows_before: u64,
    rows: usize,
    bytes: usize,
}

impl Decoder {
    /// `sent_as` holds the type whose binary form each column arrives in. That of `text` serves for any column.
    pub fn new<'t>(schema: SchemaRef, sent_as: impl Iterator<Item = &'t Type>) -> Self {
        let columns =
            schema.fields().iter().zip(sent_as).map(|(field, sent_as)| Builder::new(field, sent_as)).collect();
        Self { schema, columns, scratch: Vec::new(), rows_before: 0, rows: 0, bytes: 0 }
    }

    pub fn rows(&self) -> u64 {
        self.rows_before + self.rows as u64
    }

    /// Makes room for so many `rows`, sent as so many `bytes`, that follow `rows_before` others.
    pub fn expect(&mut self, rows_before: u64, rows: usize, bytes: usize) {
        let is_variable = |column: &&Builder| matches!(column.values, Values::Bytes(..));
        let share = bytes / self.columns.iter().filter(is_variable).count().max(2);
        self.columns.iter_mut().for_each(|column| column.make_room(rows, share));
        self.rows_before = rows_before;
    }

    /// Reads at most `rows` rows from the front of `values` into a batch. `None` if they are cut short.
    pub fn fill(&mut self, rows: usize, values: &mut &[u8]) -> Result<Option<RecordBatch>, Failure> {
        let mut rest = *values;
        while self.rows < rows && self.bytes < BATCH_BYTES {
            self.rows += 1;
            for index in 0..self.columns.len() {
                let Some(bytes) = next_value(&mut rest) else { return Ok(None) };
                self.push_value(index, bytes)?;
            }
        }
        *values = rest;
        self.take()
    }

    #[inline(always)]
    fn push_value(&mut self, index: usize, bytes: Option<&[u8]>) -> Result<(), Failure> {
        self.scratch.clear();
        if let Err(misfit) = self.columns[index].push(self.rows - 1, bytes, &mut self.scratch) {
            return Err(misfit.at(self.rows(), self.schema.field(index), &self.scratch));
        }
        self.bytes += size_of::<i32>() + bytes.map_or(0, <[u8]>::len).max(self.scratch.len());
        Ok(())
    }

    /// Adds the row whose columns `value` gives, and returns the batch if that fills it.
    #[inline]
    pub fn push<'r>(
        &mut self,
        value: impl Fn(usize) -> Result<Option<&'r [u8]>, Error>,
    ) -> Result<Option<RecordBatch>, Error> {
        self.rows += 1;
        for index in 0..self.columns.len() {
            self.push_value(index, value(index)?)?;
        }
        Ok(if self.rows < BATCH_ROWS && self.bytes < BATCH_BYTES { None } else { self.take()? })
    }

    /// The rows since the last batch, if there are any.
    pub fn take(&mut self) -> Result<Option<RecordBatch>, Failure> {
        if self.rows == 0 {
            return Ok(None);
        }
        let sent =
            self.as_sent().map_err(|error| Failure::data(format!("the server's rows cannot be read: {error}")))?;
        // Zoned times always come with an offset, so the zone plays no part.
        let batch = convert::batch_to_schema(&sent, &self.schema, &TimeZone::UTC, self.rows_before)?;
        (self.rows_before, self.rows, self.bytes) = (self.rows(), 0, 0);
        Ok(Some(batch))
    }

    fn as_sent(&mut self) -> Result<RecordBatch, ArrowError> {
        let arrays = self.columns.iter_mut().map(|column| column.finish(self.rows)).collect::<Result<Vec<_>, _>>()?;
        let fields: Vec<_> = arrays.iter().map(|array| Field::new("", array.data_type().clone(), true)).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)
    }
}

/// The value at the front of `rest`, which follows its length. The outer `None` is for bytes that end too soon.
#[inline(always)]
fn next_value<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let (length, after) = rest.split_first_chunk()?;
    *rest = after;
    match usize::try_from(i32::from_be_bytes(*length)) {
        Ok(length) => rest.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

/// A column's values so far. Arrow's own builders cost several times as much for each value.
struct Builder {
    data_type: DataType,
    values: Values,
    /// Which rows are NULL. They hold a zero, or no bytes.
    nulls: Vec<u32>,
}

enum Values {
    Bool(Vec<bool>),
    Int2(Vec<i16>),
    /// Also the bits of a float.
    Int4(Vec<i32>),
    /// Also the bits of a float, and a time of day.
    Int8(Vec<i64>),
    /// With its scale.
    Decimal(Vec<i128>, usize),
    Date(Vec<i32>),
    Timestamp(Vec<i64>),
    /// With where each ends. Text is checked as UTF-8 a batch at a time.
    Bytes(Vec<u8>, Vec<i32>, TextForm),
}

#[derive(Clone, Copy)]
enum TextForm {
    Plain,
    Numeric,
    Uuid,
    Jsonb,
}

impl Builder {
    fn new(field: &Field, sent_as: &Type) -> Self {
        let bytes = |form| Values::Bytes(Vec::new(), vec![0], form);
        let values = match *sent_as {
            Type::BOOL => Values::Bool(Vec::new()),
            Type::INT2 => Values::Int2(Vec::new()),
            Type::INT4 | Type::FLOAT4 => Values::Int4(Vec::new()),
            Type::INT8 | Type::FLOAT8 | Type::TIME => Values::Int8(Vec::new()),
            Type::NUMERIC if let &DataType::Decimal128(_, scale) = field.data_type() => {
                Values::Decimal(Vec::new(), scale as usize)
            }
            Type::DATE => Values::Date(Vec::new()),
            Type::TIMESTAMP | Type::TIMESTAMPTZ => Values::Timestamp(Vec::new()),
            Type::NUMERIC => bytes(TextForm::Numeric),
            Type::UUID => bytes(TextForm::Uuid),
            Type::JSONB => bytes(TextForm::Jsonb),
            _ => bytes(TextForm::Plain),
        };
        let data_type = match values {
            Values::Bytes(..) if *sent_as != Type::BYTEA => DataType::Utf8,
            Values::Decimal(..) | Values::Timestamp(_) => field.data_type().clone(),
            _ => binary_field("", sent_as, -1).map_or(DataType::Null, |sent| sent.data_type().clone()),
        };
        Self { data_type, values, nulls: Vec::new() }
    }

    fn make_room(&mut self, rows: usize, bytes: usize) {
        match &mut self.values {
            Values::Bool(values) => values.reserve(rows),
            Values::Int2(values) => values.reserve(rows),
            Values::Int4(values) | Values::Date(values) => values.reserve(rows),
            Values::Int8(values) | Values::Timestamp(values) => values.reserve(rows),
            Values::Decimal(values, _) => values.reserve(rows),
            Values::Bytes(values, ends, _) => {
                values.reserve(bytes);
                ends.reserve(rows);
            }
        }
    }

    /// `scratch` comes empty. After an error it shows the value.
    #[inline(always)]
    fn push(&mut self, row: usize, bytes: Option<&[u8]>, scratch: &mut Vec<u8>) -> Result<(), Misfit> {
        if bytes.is_none() {
            self.nulls.push(row as u32);
        }
        match &mut self.values {
            Values::Bool(values) => values.push(fixed(bytes)? != [0]),
            Values::Int2(values) => values.push(i16::from_be_bytes(fixed(bytes)?)),
            Values::Int4(values) => values.push(i32::from_be_bytes(fixed(bytes)?)),
            Values::Int8(values) => values.push(i64::from_be_bytes(fixed(bytes)?)),
            Values::Decimal(values, scale) => values.push(bytes.map_or(Ok(0), |it| decimal(it, *scale, scratch))?),
            Values::Date(values) => values.push(match i32::from_be_bytes(fixed(bytes)?) {
                i32::MIN => i32::MIN,
                days => days.saturating_add(EPOCH_DAYS),
            }),
            Values::Timestamp(values) => values.push(timestamp(fixed(bytes)?, scratch)?),
            Values::Bytes(values, ends, form) => {
                if let Some(bytes) = bytes {
                    values.extend_from_slice(form.text(bytes, scratch)?);
                }
                ends.push(values.len().try_into().map_err(|_| Misfit::TooManyBytes(values.len()))?);
            }
        }
        Ok(())
    }

    fn finish(&mut self, rows: usize) -> Result<ArrayRef, ArrowError> {
        let nulls = (!self.nulls.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(rows);
            valid.append_n(rows, true);
            self.nulls.drain(..).for_each(|row| valid.set_bit(row as usize, false));
            NullBuffer::new(valid.finish())
        });
        let values = match &mut self.values {
            Values::Bool(values) => return Ok(Arc::new(BooleanArray::new(take(values).into(), nulls))),
            Values::Int2(values) => Buffer::from_vec(take(values)),
            Values::Int4(values) | Values::Date(values) => Buffer::from_vec(take(values)),
            Values::Int8(values) | Values::Timestamp(values) => Buffer::from_vec(take(values)),
            Values::Decimal(values, _) => Buffer::from_vec(take(values)),
            Values::Bytes(values, ends, _) => {
                let (ends, values) = (OffsetBuffer::new(replace(ends, vec![0]).into()), take(values).into());
                return Ok(match self.data_type {
                    DataType::Utf8 => Arc::new(StringArray::try_new(ends, values, nulls)?),
                    _ => Arc::new(BinaryArray::try_new(ends, values, nulls)?),
                });
            }
        };
        Ok(make_array(ArrayData::builder(self.data_type.clone()).len(rows).add_buffer(values).nulls(nulls).build()?))
    }
}

impl TextForm {
    #[inline]
    fn text<'a>(self, bytes: &'a [u8], scratch: &'a mut Vec<u8>) -> Result<&'a [u8], Misfit> {
        match self {
            Self::Plain => return Ok(bytes),
            // The text follows a version number.
            Self::Jsonb => return bytes.strip_prefix(&[1]).ok_or(MALFORMED),
            Self::Numeric => Numeric::new(bytes).ok_or(MALFORMED)?.write_text(scratch),
            Self::Uuid => {
                scratch.resize(uuid::fmt::Hyphenated::LENGTH, 0);
                uuid::Uuid::from_slice(bytes).map_err(|_| MALFORMED)?.hyphenated().encode_lower(scratch);
            }
        }
        Ok(scratch)
    }
}

/// Zeros for NULL.
#[inline]
fn fixed<const N: usize>(bytes: Option<&[u8]>) -> Result<[u8; N], Misfit> {
    bytes.map_or(Ok([0; N]), |bytes| bytes.try_into().map_err(|_| MALFORMED))
}

#[inline]
fn decimal(bytes: &[u8], scale: usize, shown: &mut Vec<u8>) -> Result<i128, Misfit> {
    let numeric = Numeric::new(bytes).ok_or(MALFORMED)?;
    numeric.unscaled(scale).inspect_err(|_| numeric.write_text(shown))
}

#[inline]
fn timestamp(bytes: [u8; 8], shown: &mut Vec<u8>) -> Result<i64, Misfit> {
    let sent = i64::from_be_bytes(bytes);
    match sent.saturating_add(EPOCH_MICROS) {
        _ if sent == i64::MIN || sent == i64::MAX => Ok(sent),
        micros if calendar::is_finite_timestamp(micros, TimeUnit::Microsecond) => Ok(micros),
        _ => {
            shown.extend_from_slice(b"a time after the year 262142");
            Err(Misfit::OutOfRange)
        }
    }
}
