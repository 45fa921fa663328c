//! Writes Arrow batches in the two formats of COPY.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, RecordBatch, StringArray};
use arrow::datatypes::*;
use bytes::BufMut;
use phaseline_values::convert::Reject;
use phaseline_values::number::write_decimal;
use phaseline_values::text::Texts;
use phaseline_values::{Failure, Misfit, calendar};
use serde_json::value::RawValue;
use tokio_postgres::types::{Kind, Type};
use uuid::Uuid;

use super::describe::base_type;
use super::numeric;
use super::types::{EPOCH_DAYS, EPOCH_MICROS, binary_field};

const MAX_NAME_BYTES: usize = 63;
const MAX_ARRAY_DIMENSIONS: usize = 6;

pub struct Encoder {
    schema: SchemaRef,
    forms: Vec<Form>,
    is_binary: bool,
    /// The size of the last batch's bytes, as a guess at the next.
    capacity: AtomicUsize,
}

/// What the server takes a column's text for.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Plain,
    /// With the most digits before the point, if that is known.
    Numeric(Option<i64>),
    Uuid,
    Jsonb,
    Name,
    OneByte,
    Array,
}

impl Encoder {
    pub fn new(schema: SchemaRef) -> Self {
        let bases: Vec<_> = schema.fields().iter().map(|field| base_type(field)).collect();
        let is_binary = bases.iter().all(|base| base.as_ref().is_some_and(|base| binary_field("", base, -1).is_some()));
        let forms = bases.into_iter().zip(schema.fields());
        let forms = forms.map(|(base, field)| base.map_or(Form::Plain, |base| Form::of(base, field))).collect();
        Self { schema, forms, is_binary, capacity: AtomicUsize::new(0) }
    }

    pub fn format(&self) -> &'static str {
        if self.is_binary { "binary" } else { "text" }
    }

    pub fn header(&self) -> &'static [u8] {
        if self.is_binary { b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0" } else { b"" }
    }

    pub fn trailer(&self) -> &'static [u8] {
        if self.is_binary { b"\xff\xff" } else { b"" }
    }

    pub fn encode(&self, batch: &RecordBatch, rows_before: u64) -> Result<Vec<u8>, Failure> {
        if !batch.columns().iter().map(Array::data_type).eq(self.schema.fields().iter().map(|field| field.data_type()))
        {
            return Err(Failure::internal("the rows to load do not have the table's types"));
        }
        let failure = |row, column: usize, misfit| {
            Reject { row, misfit }.failure(batch.column(column), self.schema.field(column), rows_before)
        };
        let mut out = Vec::with_capacity(self.capacity.load(Relaxed));
        if self.is_binary { self.binary(batch, &mut out, &failure) } else { self.text(batch, &mut out, &failure) }?;
        self.capacity.store(out.len() + out.len() / 8, Relaxed);
        Ok(out)
    }

    fn binary(&self, batch: &RecordBatch, out: &mut Vec<u8>, failure: &Placed) -> Result<(), Failure> {
        let columns =
            batch.columns().iter().zip(&self.forms).map(|(array, form)| (array.nulls(), Values::new(array, *form)));
        let (columns, mut scratch): (Vec<_>, _) = (columns.collect(), Vec::new());
        for row in 0..batch.num_rows() {
            out.extend_from_slice(&(columns.len() as u16).to_be_bytes());
            for (column, (nulls, values)) in columns.iter().enumerate() {
                if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                    out.extend_from_slice(&(-1_i32).to_be_bytes());
                } else {
                    values.write(row, out, &mut scratch).map_err(|misfit| failure(row, column, misfit))?;
                }
            }
        }
        Ok(())
    }

    fn text(&self, batch: &RecordBatch, out: &mut Vec<u8>, failure: &Placed) -> Result<(), Failure> {
        let columns = batch.columns().iter().map(|array| Texts::new(array)).collect::<Result<Vec<_>, _>>()?;
        let mut text = Vec::new();
        for row in 0..batch.num_rows() {
            for (column, (texts, form)) in columns.iter().zip(&self.forms).enumerate() {
                text.clear();
                match texts.write(row, &mut text) {
                    Ok(true) => form.write_text(&mut text, out),
                    Ok(false) => put(b"\\N", out),
                    Err(_) => Err(Misfit::OutOfRange),
                }
                .map_err(|misfit| failure(row, column, misfit))?;
                out.push(if column + 1 < columns.len() { b'\t' } else { b'\n' });
            }
        }
        Ok(())
    }
}

/// Makes the failure for a row and a column of the batch.
type Placed<'a> = dyn Fn(usize, usize, Misfit) -> Failure + 'a;

enum Values<'a> {
    Bool(&'a BooleanArray),
    Int2(&'a [i16]),
    Int4(&'a [i32]),
    Int8(&'a [i64]),
    Float4(&'a [f32]),
    Float8(&'a [f64]),
    Decimal(&'a [i128], i8),
    WideDecimal(&'a [i256], i8),
    Date(&'a [i32]),
    Timestamp(&'a [i64]),
    Bytes(&'a BinaryArray),
    /// With nothing in it to refuse or rewrite.
    PlainText(&'a StringArray),
    Text(&'a StringArray, Form),
}

impl<'a> Values<'a> {
    /// `array` has one of the types of [`binary_field`].
    fn new(array: &'a ArrayRef, form: Form) -> Self {
        match *array.data_type() {
            DataType::Boolean => Self::Bool(array.as_boolean()),
            DataType::Int16 => Self::Int2(array.as_primitive::<Int16Type>().values()),
            DataType::Int32 => Self::Int4(array.as_primitive::<Int32Type>().values()),
            DataType::Int64 => Self::Int8(array.as_primitive::<Int64Type>().values()),
            DataType::Float32 => Self::Float4(array.as_primitive::<Float32Type>().values()),
            DataType::Float64 => Self::Float8(array.as_primitive::<Float64Type>().values()),
            DataType::Decimal128(_, scale) => Self::Decimal(array.as_primitive::<Decimal128Type>().values(), scale),
            DataType::Decimal256(_, scale) => Self::WideDecimal(array.as_primitive::<Decimal256Type>().values(), scale),
            DataType::Date32 => Self::Date(array.as_primitive::<Date32Type>().values()),
            DataType::Time64(_) => Self::Int8(array.as_primitive::<Time64MicrosecondType>().values()),
            DataType::Timestamp(..) => Self::Timestamp(array.as_primitive::<TimestampMicrosecondType>().values()),
            DataType::Binary => Self::Bytes(array.as_binary()),
            _ if form == Form::Plain && !has_nul(array.as_string()) => Self::PlainText(array.as_string()),
            _ => Self::Text(array.as_string(), form),
        }
    }

    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>, scratch: &mut Vec<u8>) -> Result<(), Misfit> {
        let mut decimal = |value, scale, out: &mut Vec<u8>| {
            scratch.clear();
            write_decimal(value, scale, scratch);
            put_sized_by(out, |out| numeric::encode(scratch, out))
        };
        match *self {
            Self::Bool(values) => put_sized(&[values.value(row).into()], out),
            Self::Int2(values) => put_sized(&values[row].to_be_bytes(), out),
            Self::Int4(values) => put_sized(&values[row].to_be_bytes(), out),
            Self::Int8(values) => put_sized(&values[row].to_be_bytes(), out),
            Self::Float4(values) => put_sized(&values[row].to_be_bytes(), out),
            Self::Float8(values) => put_sized(&values[row].to_be_bytes(), out),
            Self::Decimal(values, scale) if numeric::put_small(values[row], scale, out) => Ok(()),
            Self::Decimal(values, scale) => decimal(i256::from_i128(values[row]), scale, out),
            Self::WideDecimal(values, scale) => decimal(values[row], scale, out),
            Self::Date(values) => match values[row] {
                days @ (i32::MIN | i32::MAX) => put_sized(&days.to_be_bytes(), out),
                days if calendar::is_finite_date(days.into()) => put_sized(&(days - EPOCH_DAYS).to_be_bytes(), out),
                _ => Err(Misfit::OutOfRange),
            },
            Self::Timestamp(values) => match values[row] {
                micros @ (i64::MIN | i64::MAX) => put_sized(&micros.to_be_bytes(), out),
                micros if calendar::is_finite_timestamp(micros, TimeUnit::Microsecond) => {
                    put_sized(&(micros - EPOCH_MICROS).to_be_bytes(), out)
                }
                _ => Err(Misfit::OutOfRange),
            },
            Self::Bytes(values) => put_sized(values.value(row), out),
            Self::PlainText(values) => put_sized(values.value(row).as_bytes(), out),
            Self::Text(values, Form::Numeric(most)) if numeric::put_short(values.value(row), most, out) => Ok(()),
            Self::Text(values, form) => form.write_binary(values.value(row).as_bytes(), out),
        }
    }
}

impl Form {
    fn of(base: Type, field: &Field) -> Self {
        match base {
            Type::NUMERIC => Self::Numeric(numeric::whole_digits(field).filter(|_| field.data_type().is_string())),
            Type::UUID => Self::Uuid,
            Type::JSONB => Self::Jsonb,
            Type::NAME => Self::Name,
            Type::CHAR => Self::OneByte,
            // Arrays in the items of these may be items themselves.
            Type::JSON_ARRAY | Type::JSONB_ARRAY => Self::Plain,
            _ if matches!(base.kind(), Kind::Array(_)) => Self::Array,
            _ => Self::Plain,
        }
    }

    /// Refuses what the server would cut, or could not place.
    #[inline]
    fn check(self, text: &[u8]) -> Result<(), Misfit> {
        match self {
            _ if memchr::memchr(0, text).is_some() => Err(Misfit::Unreadable("no NUL character; only bytea holds one")),
            Self::Numeric(Some(most)) => numeric::check_range(text.trim_ascii(), most),
            Self::Name if text.len() > MAX_NAME_BYTES => Err(Misfit::Unreadable("at most 63 bytes")),
            Self::OneByte if !matches!(text, [] | [_] | [b'\\', b'0'..=b'3', b'0'..=b'7', b'0'..=b'7']) => {
                Err(Misfit::Unreadable("one byte"))
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn write_binary(self, text: &[u8], out: &mut Vec<u8>) -> Result<(), Misfit> {
        self.check(text)?;
        match self {
            Self::Numeric(_) => put_sized_by(out, |out| numeric::encode(text.trim_ascii(), out)),
            Self::Uuid => put_sized(read_uuid(text)?.as_bytes(), out),
            // The text follows a version number.
            Self::Jsonb => put_sized_by(out, |out| put(&[1], out).and(put(text, out))),
            _ => put_sized(text, out),
        }
    }

    fn write_text(self, text: &mut Vec<u8>, out: &mut Vec<u8>) -> Result<(), Misfit> {
        self.check(text)?;
        if self == Self::Uuid {
            return put(read_uuid(text)?.simple().encode_lower(&mut Uuid::encode_buffer()).as_bytes(), out);
        }
        if self == Self::Array
            && text.starts_with(b"[")
            && let Ok(items) = serde_json::from_slice::<Vec<&RawValue>>(text)
        {
            let mut literal = Vec::with_capacity(text.len());
            write_array(&items, 1, &mut literal)?;
            *text = literal;
        }
        let is_special = |byte: &u8| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r');
        // With no early exit, this is done many bytes at a time.
        if !text.iter().fold(false, |found, byte| found | is_special(byte)) {
            return put(text, out);
        }
        for &byte in &*text {
            match byte {
                b'\\' => out.extend_from_slice(b"\\\\"),
                b'\t' => out.extend_from_slice(b"\\t"),
                b'\n' => out.extend_from_slice(b"\\n"),
                b'\r' => out.extend_from_slice(b"\\r"),
                _ => out.push(byte),
            }
        }
        Ok(())
    }
}

/// Rewrites a JSON array, which is how a list arrives, as an array literal.
pub fn write_array(items: &[&RawValue], dimension: usize, out: &mut Vec<u8>) -> Result<(), Misfit> {
    const NOT_AN_ARRAY: Misfit = Misfit::Unreadable("an array of at most six dimensions");
    out.push(b'{');
    for (index, item) in items.iter().map(|item| item.get()).enumerate() {
        if index > 0 {
            out.push(b',');
        }
        if item == "null" {
            out.extend_from_slice(b"NULL");
        } else if item.starts_with('[') {
            let inner = serde_json::from_str::<Vec<_>>(item).ok().filter(|_| dimension < MAX_ARRAY_DIMENSIONS);
            write_array(&inner.ok_or(NOT_AN_ARRAY)?, dimension + 1, out)?;
        } else {
            let string: Option<String> =
                item.starts_with('"').then(|| serde_json::from_str(item)).transpose().map_err(|_| NOT_AN_ARRAY)?;
            out.push(b'"');
            for byte in string.as_deref().unwrap_or(item).bytes() {
                out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\').into_iter().chain([byte]));
            }
            out.push(b'"');
        }
    }
    put(b"}", out)
}

fn has_nul(texts: &StringArray) -> bool {
    let offsets = texts.value_offsets();
    memchr::memchr(0, &texts.value_data()[offsets[0] as usize..offsets[texts.len()] as usize]).is_some()
}

/// Also takes sixteen bytes, which is how Parquet stores one.
fn read_uuid(text: &[u8]) -> Result<Uuid, Misfit> {
    let text = text.trim_ascii();
    Uuid::try_parse_ascii(text.strip_prefix(b"\\x").unwrap_or(text))
        .map_err(|_| Misfit::Unreadable("a UUID such as 123e4567-e89b-12d3-a456-426614174000"))
}

#[inline]
fn put(bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Misfit> {
    out.extend_from_slice(bytes);
    Ok(())
}

#[inline(always)]
fn put_sized(bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Misfit> {
    out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
    put(bytes, out)
}

/// Puts the length of what `write` adds before it.
#[inline]
fn put_sized_by(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<(), Misfit>) -> Result<(), Misfit> {
    out.put_u32(0);
    let start = out.len();
    write(out)?;
    let length = (out.len() - start) as u32;
    out[start - size_of::<u32>()..start].copy_from_slice(&length.to_be_bytes());
    Ok(())
}
