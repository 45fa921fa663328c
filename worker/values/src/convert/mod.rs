//! Converts values exactly, or fails naming row, column and value.
//!
//! A value is converted by reading its exact text as the target type, so each rule exists once, whatever the source.
//! The commonest pairs of types first try a shortcut that needs no text.

mod read;
mod shortcut;
mod source;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use jiff::tz::TimeZone;

use crate::column::{self, Spelling};
use crate::notation::for_target;
use crate::offload::map_batches;
use crate::text::Texts;
use crate::{BatchStream, Failure, Misfit, Result};

/// Gives each column the type of the field at its position in `target`. Times without a zone that need one take `zone`.
pub fn to_schema(batches: BatchStream, target: SchemaRef, zone: TimeZone) -> BatchStream {
    map_batches(batches, move |batch, rows_before| batch_to_schema(&batch, &target, &zone, rows_before))
}

/// As [`to_schema`], for the batch that follows `rows_before` rows.
pub fn batch_to_schema(
    batch: &RecordBatch,
    target: &SchemaRef,
    zone: &TimeZone,
    rows_before: u64,
) -> Result<RecordBatch> {
    let (converted, failed) = with_misfits(batch, target, zone, rows_before)?;
    failed.into_values().next().map_or(Ok(converted), Err)
}

/// As [`batch_to_schema`], with the first fault in each row that does not fit. Those rows hold no meaningful values.
pub fn with_misfits(
    batch: &RecordBatch,
    target: &SchemaRef,
    zone: &TimeZone,
    rows_before: u64,
) -> Result<(RecordBatch, BTreeMap<u32, Failure>)> {
    let fields = target.fields();
    if batch.num_columns() != fields.len() {
        return Err(Failure::internal(format!("{} columns cannot become {}", batch.num_columns(), fields.len())));
    }
    let sources = batch.columns().iter().zip(batch.schema_ref().fields());
    let converted =
        sources.zip(fields).map(|((array, source), field)| to_field(&for_target(array, source, field)?, field, zone));
    let converted = converted.collect::<Result<Vec<_>>>()?;

    let mut failed = BTreeMap::new();
    for ((column, source), field) in converted.iter().zip(batch.columns()).zip(fields) {
        for reject in &column.rejects {
            failed.entry(reject.row as u32).or_insert_with(|| reject.failure(source, field, rows_before));
        }
    }

    // NOT NULL is for the database to enforce: a trigger may yet fill the column.
    let columns: Vec<_> = converted.into_iter().map(|column| column.array).collect();
    let schema = if fields.iter().zip(&columns).all(|(field, array)| field.is_nullable() || array.null_count() == 0) {
        target.clone()
    } else {
        Arc::new(Schema::new(fields.iter().map(|field| Field::clone(field).with_nullable(true)).collect::<Vec<_>>()))
    };
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    let batch = RecordBatch::try_new_with_options(schema, columns, &options);
    Ok((batch.map_err(|error| Failure::internal(error.to_string()))?, failed))
}

pub struct Converted {
    /// The rows in `rejects` hold no meaningful value.
    pub array: ArrayRef,
    /// In row order.
    pub rejects: Vec<Reject>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reject {
    /// From 0, within the array.
    pub row: usize,
    pub misfit: Misfit,
}

impl Reject {
    /// `source` is the array that was converted, and follows `rows_before` rows.
    pub fn failure(&self, source: &dyn Array, target: &Field, rows_before: u64) -> Failure {
        let (row, mut value) = (rows_before + self.row as u64 + 1, Vec::new());
        match Texts::new(source).and_then(|texts| texts.write(self.row, &mut value)) {
            Ok(_) => self.misfit.at(row, target, &value),
            Err(failure) => Failure::data(format!("row {row}, column {:?}: {failure}", target.name())),
        }
    }
}

/// Converts one column, and lists the values that do not fit. It fails only if no value of that type could.
pub fn to_field(array: &ArrayRef, target: &Field, zone: &TimeZone) -> Result<Converted> {
    let (from, to) = (array.data_type(), target.data_type());
    let wants_number = to.is_numeric() || column::spelling(target) == Some(Spelling::Decimal);
    let is_limited =
        column::max_chars(target).or(column::max_bytes(target)).is_some() || column::max_fraction(target).is_some();
    let whole = |array| Ok(Converted { array, rejects: Vec::new() });
    if from == to && !is_limited && !(to.is_string() && wants_number) {
        return whole(array.clone());
    }
    if array.logical_null_count() == array.len() {
        return whole(new_null_array(to, array.len()));
    }
    match (from, to) {
        (DataType::Dictionary(_, values), _) => to_field(&relaid(array, values)?, target, zone),
        (DataType::Boolean, _) if wants_number => to_field(&relaid(array, &DataType::Int8)?, target, zone),
        (_, DataType::Dictionary(_, values)) => {
            let plain = to_field(array, &target.clone().with_data_type(DataType::clone(values)), zone)?;
            Ok(Converted { array: relaid(&plain.array, to)?, ..plain })
        }
        _ => match shortcut::convert(array, target) {
            Some(array) => whole(array),
            None => read::convert(array, target, zone),
        },
    }
}

/// The same values in another layout. Arrow's casts round and cut, so they serve for nothing else.
fn relaid(array: &dyn Array, layout: &DataType) -> Result<ArrayRef> {
    let strict = arrow::compute::CastOptions { safe: false, ..Default::default() };
    arrow::compute::cast_with_options(array, layout, &strict).map_err(|error| Failure::data(error.to_string()))
}
