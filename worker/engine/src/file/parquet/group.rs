//! Encodes one row group, its columns side by side.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, FieldRef};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnPath, SchemaDescriptor};
use phaseline_values::offload::share_out;
use phaseline_values::{Failure, Result};

const GROUP_ROWS: usize = 128 << 10;
const GROUP_BYTES: usize = 16 << 20;
/// Snappy looks back only 64 KiB, so larger pages pack no better.
const PAGE_BYTES: usize = 256 << 10;

pub(super) struct Group {
    columns: Vec<Column>,
    rows: usize,
}

struct Column {
    field: FieldRef,
    /// A nested column has several.
    leaves: Vec<ArrowColumnWriter>,
}

pub(super) fn failure(error: ParquetError) -> Failure {
    Failure::data(error.to_string())
}

impl Group {
    /// Its `first` batch decides which columns get a dictionary, and is yet to be written.
    pub fn new(layout: &SchemaDescriptor, first: &RecordBatch) -> Result<Self> {
        let mut properties =
            WriterProperties::builder().set_compression(Compression::SNAPPY).set_data_page_size_limit(PAGE_BYTES);
        for (field, array) in first.schema_ref().fields().iter().zip(first.columns()) {
            if hardly_repeats(array) {
                properties = properties.set_column_dictionary_enabled(ColumnPath::from(field.name().as_str()), false);
            }
        }
        // Column writers take their properties from a file, so one that goes nowhere lends them these.
        let writers =
            SerializedFileWriter::new(std::io::sink(), layout.root_schema_ptr(), Arc::new(properties.build()))
                .and_then(|file| ArrowRowGroupWriterFactory::try_new(&file, first.schema()))
                .and_then(|factory| factory.create_column_writers(0));
        let fields = first.schema_ref().fields().iter();
        let mut columns: Vec<_> = fields.map(|field| Column { field: field.clone(), leaves: Vec::new() }).collect();
        for (leaf, writer) in writers.map_err(failure)?.into_iter().enumerate() {
            columns[layout.get_column_root_idx(leaf)].leaves.push(writer);
        }
        Ok(Self { columns, rows: 0 })
    }

    pub fn has_room_for(&self, batch: &RecordBatch) -> bool {
        let leaves = self.columns.iter().flat_map(|column| &column.leaves);
        self.rows + batch.num_rows() <= GROUP_ROWS
            && leaves.map(ArrowColumnWriter::get_estimated_total_bytes).sum::<usize>() < GROUP_BYTES
    }

    pub async fn write(self, batch: &RecordBatch) -> Result<Self> {
        let parts = self.columns.into_iter().zip(batch.columns().iter().cloned()).collect();
        let columns = share_out(parts, |(mut column, array): (Column, ArrayRef)| {
            let values = compute_leaves(&column.field, &array).map_err(failure)?;
            column.leaves.iter_mut().zip(&values).try_for_each(|(leaf, values)| leaf.write(values)).map_err(failure)?;
            Ok(column)
        });
        Ok(Self { columns: columns.await?, rows: self.rows + batch.num_rows() })
    }

    pub async fn close(self) -> Result<Vec<ArrowColumnChunk>> {
        let leaves = self.columns.into_iter().flat_map(|column| column.leaves).collect();
        share_out(leaves, |leaf: ArrowColumnWriter| leaf.close().map_err(failure)).await
    }
}

/// Whether a row group like this sample would have a new value in every other row, or more. A dictionary of those
/// costs more time than all the rest of the encoding, and makes the file larger.
fn hardly_repeats(sample: &ArrayRef) -> bool {
    let present = |row: &usize| sample.is_valid(*row);
    let rows = (0..sample.len()).filter(present);
    let mut prints: Vec<_> = match (sample.data_type(), sample.data_type().primitive_width()) {
        (DataType::Utf8, _) => rows.map(|row| fingerprint(sample.as_string::<i32>().value(row).as_bytes())).collect(),
        (DataType::Binary, _) => rows.map(|row| fingerprint(sample.as_binary::<i32>().value(row))).collect(),
        (_, Some(width)) => {
            let data = sample.to_data();
            rows.map(|row| fingerprint(&data.buffers()[0][(data.offset() + row) * width..][..width])).collect()
        }
        _ => return false,
    };
    let count = prints.len();
    prints.sort_unstable();
    prints.dedup();
    // Among `count` draws from `kinds` values, about `count² / (2 × kinds)` are repeats.
    count - prints.len() < count * count / GROUP_ROWS
}

/// Values that collide only keep their dictionary.
fn fingerprint(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let last = rest.iter().fold(1, |word, &byte| word << 8 | u64::from(byte));
    let mix = |print: u64, word: u64| (print.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    words.iter().copied().map(u64::from_le_bytes).fold(mix(0, last), mix)
}
