//! What becomes of rows that fail: `on_row_error` and `max_row_errors`, for every kind of step.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::rejected::Rejected;
use crate::{BatchSink, Failure, Result, notation};

/// The column that says why a row failed.
pub const ERROR_COLUMN: &str = "SQLError";

pub enum Policy<'a> {
    Fail,
    Discard,
    /// To this dataset, with the row's columns and [`ERROR_COLUMN`].
    Route(&'a mut dyn BatchSink),
    /// In the output, which the caller gives an [`ERROR_COLUMN`].
    Keep,
}

pub struct RowErrors<'a> {
    policy: Policy<'a>,
    most: Option<u64>,
    count: u64,
    first: Option<Failure>,
    rejected: Option<&'a Rejected>,
}

impl<'a> RowErrors<'a> {
    pub fn new(policy: Policy<'a>, most: Option<u64>) -> Self {
        Self { policy, most, count: 0, first: None, rejected: None }
    }

    /// Also shows `rejected` the rows that fail, unless the first of them ends the step.
    #[must_use]
    pub fn shown_to(self, rejected: &'a Rejected) -> Self {
        Self { rejected: (!self.fails()).then_some(rejected), ..self }
    }

    /// A row that fails ends the step.
    pub fn fails(&self) -> bool {
        matches!(self.policy, Policy::Fail)
    }

    pub fn keeps(&self) -> bool {
        matches!(self.policy, Policy::Keep)
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// Why the first row failed, of those that did not end the step.
    pub fn first(&self) -> Option<&Failure> {
        self.first.as_ref()
    }

    /// Opens the errors dataset, which exists even if no row fails.
    pub async fn start(&mut self, input: &SchemaRef) -> Result<()> {
        let Policy::Route(sink) = &mut self.policy else { return Ok(()) };
        sink.start(with_error_column(&notation::as_text(input))).await
    }

    /// Takes the rows of `input` that failed, in order. Fails if the step must; each failure should name its row.
    pub async fn reject(&mut self, input: &RecordBatch, failed: &[(u32, Failure)]) -> Result<()> {
        if let Some(rejected) = self.rejected.filter(|_| !failed.is_empty()) {
            rejected.add(input, failed);
        }
        for (_, failure) in failed {
            self.count += 1;
            if self.fails() {
                return Err(failure.clone());
            }
            if let Some(most) = self.most.filter(|most| self.count > *most) {
                let message = format!("more rows failed than max_row_errors allows ({most}); the last: {failure}");
                return Err(Failure { message, ..failure.clone() });
            }
            self.first.get_or_insert_with(|| failure.clone());
        }
        let (Policy::Route(sink), false) = (&mut self.policy, failed.is_empty()) else { return Ok(()) };
        let rows = UInt32Array::from_iter_values(failed.iter().map(|(row, _)| *row));
        let rows = take_record_batch(input, &rows).map_err(|error| Failure::internal(error.to_string()))?;
        let reasons = StringArray::from_iter_values(failed.iter().map(|(_, failure)| &failure.message));
        sink.write(with_reasons(&rows, reasons)?).await
    }

    /// Fails if every one of the input's `rows` was discarded.
    pub fn finish(&self, rows: u64) -> Result<()> {
        match &self.first {
            Some(first) if matches!(self.policy, Policy::Discard) && self.count == rows => Err(Failure {
                message: format!("every row failed and would be discarded; the first: {first}"),
                ..first.clone()
            }),
            _ => Ok(()),
        }
    }
}

/// `schema` with [`ERROR_COLUMN`] at its end.
pub fn with_error_column(schema: &Schema) -> SchemaRef {
    let kept = schema.fields().iter().filter(|field| is_kept(field)).cloned();
    Arc::new(Schema::new(kept.chain([Field::new(ERROR_COLUMN, DataType::Utf8, true).into()]).collect::<Vec<_>>()))
}

/// `rows` with `reasons` as their [`ERROR_COLUMN`].
pub fn with_reasons(rows: &RecordBatch, reasons: StringArray) -> Result<RecordBatch> {
    let kept = rows.schema_ref().fields().iter().zip(rows.columns()).filter(|(field, _)| is_kept(field));
    let columns = kept.map(|(_, column)| column.clone()).chain([Arc::new(reasons) as ArrayRef]).collect();
    RecordBatch::try_new(with_error_column(rows.schema_ref()), columns)
        .map_err(|error| Failure::internal(error.to_string()))
}

/// An input may be an errors dataset itself, whose old reason gives way to the new one.
fn is_kept(field: &Field) -> bool {
    !field.name().eq_ignore_ascii_case(ERROR_COLUMN)
}
