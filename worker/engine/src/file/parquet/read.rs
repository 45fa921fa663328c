//! Reads a Parquet file page by page.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit, TimestampMicrosecondType};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaDataOptions, ParquetMetaDataReader, RowGroupMetaData};
use phaseline_values::{BATCH_BYTES, BATCH_ROWS, Failure, Result};

use super::annotated::{Annotations, without_intervals};
use super::pages::Pages;
use super::thrift;
use crate::columns::{conform, plain_type, retyped};
use crate::file::content::{Content, read_failure};
use crate::file::input::{Input, reading};
use crate::file::{MAX_COLUMNS, MAX_ROW_BYTES};
use crate::relay::{Piece, RowSender};

const MAX_FOOTER_BYTES: usize = 128 << 20;
/// A dataset cannot hold much more.
const MAX_NESTING: usize = 50;

pub(in crate::file) fn read(input: Input, rows: &RowSender) -> Result<()> {
    let name = input.name.clone();
    let content = input.into_content(rows)?;
    let size = content.size().map_err(|error| read_failure(&reading(&name), error))?;
    let file = ParquetFile { name, pages: Pages::new(content.clone(), size), rows };
    let footer = file.footer(&content, size)?;
    let (metadata, annotations) = load_metadata(&footer).map_err(|error| file.unreadable(error))?;
    if metadata.schema().fields().len() > MAX_COLUMNS {
        return Err(file.past_limit(format!("it has more than {MAX_COLUMNS} columns")));
    }
    let metadata = file.with_views(&file.fit_legacy_timestamps(metadata)?)?;
    let no_rows = annotations.decode(RecordBatch::new_empty(metadata.schema().clone()));
    let schema = retyped(no_rows.map_err(|error| file.unreadable(error))?.schema_ref(), plain_type);
    rows.blocking_send(Piece::Columns(schema.clone()))?;
    file.each_batch(&metadata, &ProjectionMask::all(), |batch| {
        let batch = annotations.decode(batch).map_err(|error| file.unreadable(error))?;
        slices(&batch).try_for_each(|slice| rows.blocking_send(Piece::Rows(conform(&slice, &schema)?)))
    })
}

fn load_metadata(footer: &[u8]) -> parquet::errors::Result<(ArrowReaderMetadata, Annotations)> {
    let mut metadata = ParquetMetaDataReader::decode_metadata(footer)?;
    let annotations = Annotations::of(metadata.file_metadata().schema_descr());
    if let Some(layout) = without_intervals(metadata.file_metadata().schema_descr())? {
        let options = ParquetMetaDataOptions::new().with_schema(Arc::new(layout));
        metadata = ParquetMetaDataReader::decode_metadata_with_options(footer, Some(&options))?;
    }
    Ok((ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new())?, annotations))
}

struct ParquetFile<'r> {
    name: String,
    pages: Pages,
    rows: &'r RowSender,
}

impl ParquetFile<'_> {
    fn footer(&self, content: &Content, size: u64) -> Result<Bytes> {
        let before = |end: u64, length: usize| {
            let start = end.checked_sub(length as u64).ok_or_else(|| self.unreadable("it is too short"))?;
            content.range(start..end).map_err(|error: io::Error| read_failure(&reading(&self.name), error))
        };
        let tail = FooterTail::try_from(&before(size, FOOTER_SIZE)?[..]).map_err(|error| self.unreadable(error))?;
        if tail.is_encrypted_footer() {
            return Err(Failure::data(format!("cannot read {}: it is encrypted; decrypt it first", self.name)));
        }
        if tail.metadata_length() > MAX_FOOTER_BYTES {
            return Err(self.past_limit(format!("its footer is over {} MiB", MAX_FOOTER_BYTES >> 20)));
        }
        let footer = before(size - FOOTER_SIZE as u64, tail.metadata_length())?;
        if thrift::schema_depth(&footer).map_err(|error| self.unreadable(error))? > MAX_NESTING {
            return Err(self.past_limit(format!("a column is nested more than {MAX_NESTING} levels deep")));
        }
        Ok(footer)
    }

    fn each_batch(
        &self,
        metadata: &ArrowReaderMetadata,
        columns: &ProjectionMask,
        mut visit: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        for (index, group) in metadata.metadata().row_groups().iter().enumerate() {
            if group.num_rows() == 0 {
                continue;
            }
            let row_bytes = row_bytes(group);
            if row_bytes > MAX_ROW_BYTES {
                return Err(self.past_limit(format!("its rows are over {} MiB each", MAX_ROW_BYTES >> 20)));
            }
            self.pages.turn_to(group).map_err(|error| self.unreadable(error))?;
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(self.pages.clone(), metadata.clone())
                .with_projection(columns.clone())
                .with_row_groups(vec![index])
                .with_batch_size((BATCH_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS));
            for batch in reader.build().map_err(|error| self.unreadable(error))? {
                self.rows.check_wanted()?;
                visit(batch.map_err(|error| self.unreadable(error))?)?;
            }
        }
        Ok(())
    }

    /// INT96 timestamps are read as nanoseconds, which wrap outside the years 1677 to 2262. A column with such a
    /// date, like the 9999-12-31 of many warehouses, is read as microseconds.
    fn fit_legacy_timestamps(&self, metadata: ArrowReaderMetadata) -> Result<ArrowReaderMetadata> {
        let layout = metadata.metadata().file_metadata().schema_descr_ptr();
        let (mut fitted, mut coarse, mut roots) = (fields(&metadata), fields(&metadata), Vec::new());
        for leaf in (0..layout.num_columns()).filter(|&leaf| layout.column(leaf).physical_type() == Type::INT96) {
            let root = layout.get_column_root_idx(leaf);
            if let DataType::Timestamp(TimeUnit::Nanosecond, zone) = coarse[root].data_type().clone() {
                coarse[root].set_data_type(DataType::Timestamp(TimeUnit::Microsecond, zone));
                roots.push(root);
            }
        }
        if roots.is_empty() {
            return Ok(metadata);
        }
        let columns = ProjectionMask::roots(&layout, roots.iter().copied());
        self.each_batch(&self.read_as(&metadata, coarse.clone())?, &columns, |batch| {
            for (column, &root) in batch.columns().iter().zip(&roots) {
                let micros = column.as_primitive::<TimestampMicrosecondType>();
                if micros.iter().flatten().any(|micros| micros.unsigned_abs() >= i64::MAX.unsigned_abs() / 1000) {
                    fitted[root] = coarse[root].clone();
                }
            }
            Ok(())
        })?;
        self.read_as(&metadata, fitted)
    }

    /// A long value that a dictionary repeats takes no room in a view, so the batch can be cut before it is copied.
    fn with_views(&self, metadata: &ArrowReaderMetadata) -> Result<ArrowReaderMetadata> {
        let mut fields = fields(metadata);
        for field in &mut fields {
            match field.data_type() {
                DataType::Utf8 | DataType::LargeUtf8 => field.set_data_type(DataType::Utf8View),
                DataType::Binary | DataType::LargeBinary => field.set_data_type(DataType::BinaryView),
                _ => {}
            }
        }
        self.read_as(metadata, fields)
    }

    fn read_as(&self, metadata: &ArrowReaderMetadata, fields: Vec<Field>) -> Result<ArrowReaderMetadata> {
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
        ArrowReaderMetadata::try_new(metadata.metadata().clone(), options).map_err(|error| self.unreadable(error))
    }

    fn unreadable(&self, reason: impl Display) -> Failure {
        self.pages.failure().unwrap_or_else(|| {
            let name = &self.name;
            Failure::data(format!("cannot read {name} as Parquet: {reason}; check that it is a whole Parquet file"))
        })
    }

    fn past_limit(&self, what: String) -> Failure {
        Failure::data(format!("cannot read {}: {what}, which is the limit", self.name))
    }
}

fn fields(metadata: &ArrowReaderMetadata) -> Vec<Field> {
    metadata.schema().fields().iter().map(|field| Field::clone(field)).collect()
}

/// What a row of the group takes in memory, on average.
fn row_bytes(group: &RowGroupMetaData) -> usize {
    let sizes = group.columns().iter().map(|column| {
        let fixed = column.num_values().saturating_mul(column.column_descr().type_length().max(8).into());
        column.unencoded_byte_array_data_bytes().unwrap_or(0).max(column.uncompressed_size()).max(fixed)
    });
    usize::try_from(sizes.fold(0, i64::saturating_add) / group.num_rows().max(1)).unwrap_or(usize::MAX)
}

/// The batch in pieces whose texts and bytes come to about the usual size.
fn slices(batch: &RecordBatch) -> impl Iterator<Item = RecordBatch> {
    let views = batch.columns().iter().filter_map(|column| {
        column
            .as_string_view_opt()
            .map(|texts| texts.views())
            .or(column.as_binary_view_opt().map(|bytes| bytes.views()))
    });
    // A view starts with its value's length.
    let bytes: usize = views.flat_map(|views| views.iter()).map(|&view| view as u32 as usize).sum();
    let rows = batch.num_rows();
    let step = (rows / (bytes / BATCH_BYTES).max(1)).max(1);
    (0..rows).step_by(step).map(move |start| batch.slice(start, step.min(rows - start)))
}
