//! Brings the columns of files and queries into the form that the rest of a job expects.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Field, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::tz::TimeZone;
use phaseline_values::notation::{InDoubt, standardised};
use phaseline_values::{BatchStream, Failure, Result, convert};

use phaseline_values::offload::map_batches;

/// A cast that fails where Arrow's default would give NULL.
pub(crate) fn strict_cast() -> CastOptions<'static> {
    CastOptions { safe: false, ..CastOptions::default() }
}

/// The usual layout for the values of a type that Arrow can hold in several ways.
pub(crate) fn plain_type(data_type: &DataType) -> DataType {
    match *data_type {
        DataType::Dictionary(_, ref values) => plain_type(values),
        DataType::RunEndEncoded(_, ref values) => plain_type(values.data_type()),
        DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
        DataType::Float16 => DataType::Float32,
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale)
        | DataType::Decimal256(precision, scale) => {
            decimal_type(precision.saturating_add(scale.min(0).unsigned_abs()), scale.max(0))
        }
        _ => data_type.clone(),
    }
}

/// The narrowest decimal type with that many digits, or the widest there is.
pub(crate) fn decimal_type(precision: u8, scale: i8) -> DataType {
    if precision <= DECIMAL128_MAX_PRECISION {
        DataType::Decimal128(precision, scale)
    } else {
        DataType::Decimal256(precision.min(DECIMAL256_MAX_PRECISION), scale)
    }
}

pub(crate) fn retyped(schema: &Schema, new_type: impl Fn(&DataType) -> DataType) -> SchemaRef {
    let fields = schema
        .fields()
        .iter()
        .map(|field| Field::clone(field).with_data_type(new_type(field.data_type())).with_nullable(true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// Gives a batch the names and layouts of `schema`, by position.
pub(crate) fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| {
        if column.data_type() == field.data_type() {
            return Ok(column.clone());
        }
        if column.logical_null_count() == column.len() {
            return Ok(new_null_array(field.data_type(), column.len()));
        }
        cast_with_options(column, field.data_type(), &strict_cast())
            .map_err(|error| Failure::data(format!("column {}: {error}", field.name())))
    });
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_>>()?, &options)
        .map_err(|error| Failure::internal(format!("rows do not match their columns: {error}")))
}

/// Converts spelled columns to the types that were inferred for them, a few batches at once.
pub(crate) fn to_inferred(spelled: BatchStream, typed: SchemaRef) -> BatchStream {
    map_batches(spelled, move |batch, _| {
        convert::batch_to_schema(&standardised(&batch, InDoubt::Fail)?, &typed, &TimeZone::UTC, 0)
    })
}

pub(crate) fn flatten(groups: impl futures::Stream<Item = Result<Vec<RecordBatch>>> + Send + 'static) -> BatchStream {
    let batches = groups.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten();
    // An error ends the stream, so that no reader can skip past missing rows.
    batches
        .scan(false, |failed, batch| std::future::ready((!std::mem::replace(failed, batch.is_err())).then_some(batch)))
        .boxed()
}

/// Leaves the first of each name alone and numbers its repeats: `id`, `id_2`.
pub(crate) fn distinct_names<'n>(names: impl Iterator<Item = &'n str> + Clone) -> Vec<String> {
    let mut taken: HashSet<String> = names.clone().map(str::to_owned).collect();
    let mut counts: HashMap<&str, usize> = HashMap::new();
    let distinct = names.map(|name| {
        let count = counts.entry(name).or_default();
        loop {
            *count += 1;
            if *count == 1 {
                return name.to_owned();
            }
            let numbered = format!("{name}_{count}");
            if taken.insert(numbered.clone()) {
                return numbered;
            }
        }
    });
    distinct.collect()
}
