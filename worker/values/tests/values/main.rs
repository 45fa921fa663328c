//! Inference, conversion and text, through the crate's public interface.

mod convert;
mod infer;
mod offload;
mod path;
mod round_trip;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use jiff::tz::TimeZone;
use phaseline_values::Result;
use phaseline_values::text::Texts;

fn field(data_type: DataType) -> Field {
    Field::new("c", data_type, true)
}

fn strings(values: &[&str]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

fn texts(array: &dyn Array) -> Vec<Option<String>> {
    let texts = Texts::new(array).unwrap();
    let text = |row| {
        let mut out = Vec::new();
        texts.write(row, &mut out).unwrap().then(|| String::from_utf8(out).unwrap())
    };
    (0..array.len()).map(text).collect()
}

/// Converts with Berlin as the job's zone.
fn converted(array: ArrayRef, target: Field) -> Result<ArrayRef> {
    let batch = RecordBatch::try_from_iter([("c", array)]).unwrap();
    let (schema, zone) = (Arc::new(Schema::new(vec![target])), TimeZone::get("Europe/Berlin").unwrap());
    Ok(phaseline_values::convert::batch_to_schema(&batch, &schema, &zone, 0)?.column(0).clone())
}
