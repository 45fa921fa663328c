//! Gathers a file's records into batches of spelled columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullBufferBuilder, RecordBatch, StringArray};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use phaseline_values::column::{Spelling, spelled};
use phaseline_values::{BATCH_BYTES, BATCH_ROWS, Failure, Result};

use super::header::Header;
use super::records::Records;
use super::split::{Field, Quoting};
use crate::file::ReadOptions;
use crate::file::input::Input;
use crate::relay::{Piece, RowSender};

/// Returns remarks for the step's log.
pub(in crate::file) fn read(input: Input, options: &ReadOptions, rows: &RowSender) -> Result<Vec<String>> {
    let options = &options.layout;
    let mut remarks = Vec::new();
    let mut records = Records::open(input, options.delimiter.unwrap_or(b','), rows)?;
    let mut has_record = records.advance()?;
    let header = Header::read(&records, has_record, options, &mut remarks)?;
    if has_record && options.header {
        header.fit(&mut records)?;
        has_record = records.advance()?;
    }
    let fields: Vec<_> = header.names.iter().map(|name| spelled(name, Spelling::Any)).collect();
    let schema = Arc::new(Schema::new(fields));
    rows.blocking_send(Piece::Columns(schema.clone()))?;

    let mut columns: Vec<_> = header.names.iter().map(|_| Column::with_capacity(0, 0)).collect();
    while has_record {
        let (mut count, mut bytes) = (0, 0);
        while has_record && count < BATCH_ROWS && bytes < BATCH_BYTES {
            header.fit(&mut records)?;
            for (column, field) in columns.iter_mut().zip(&records.fields) {
                column.push(field, &records.text, &options.null_values);
            }
            count += 1;
            bytes += records.record_bytes();
            has_record = records.advance()?;
        }
        let batch = take_batch(&schema, &mut columns).map_err(|error| Failure::internal(error.to_string()))?;
        rows.blocking_send(Piece::Rows(batch))?;
    }
    if records.empty_rows > 0 {
        let plural = if records.empty_rows == 1 { "" } else { "s" };
        remarks.push(format!("{}: skipped {} empty row{plural}", records.file_name(), records.empty_rows));
    }
    Ok(remarks)
}

fn take_batch(schema: &SchemaRef, columns: &mut [Column]) -> Result<RecordBatch, ArrowError> {
    RecordBatch::try_new(schema.clone(), columns.iter_mut().map(Column::take).collect::<Result<_, _>>()?)
}

struct Column {
    values: Vec<u8>,
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl Column {
    fn with_capacity(rows: usize, bytes: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Self { values: Vec::with_capacity(bytes), offsets, nulls: NullBufferBuilder::new(rows) }
    }

    #[inline]
    fn push(&mut self, field: &Field, text: &[u8], null_values: &[String]) {
        let is_null = field.quoting == Quoting::Bare
            && (field.range.is_empty() || null_values.iter().any(|null| null.as_bytes() == &text[field.range.clone()]));
        if !is_null {
            field.copy(text, &mut self.values);
        }
        self.nulls.append(!is_null);
        // The limits on a batch and a row keep this far below `i32::MAX`.
        self.offsets.push(self.values.len() as i32);
    }

    /// Leaves room for a next batch that is much like this one.
    fn take(&mut self) -> Result<ArrayRef, ArrowError> {
        let bytes = self.values.len().min(BATCH_BYTES);
        let next = Self::with_capacity(self.offsets.len(), bytes + bytes / 8 + 64);
        let Self { values, offsets, mut nulls } = std::mem::replace(self, next);
        Ok(Arc::new(StringArray::try_new(OffsetBuffer::new(offsets.into()), Buffer::from_vec(values), nulls.finish())?))
    }
}
