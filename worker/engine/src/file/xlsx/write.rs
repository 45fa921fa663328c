//! Writes rows as a sheet for people to read. The rows wait in a temporary file, not in memory.

use std::fs;
use std::io::{self, BufWriter, Read, Seek};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::tz::TimeZone;
use phaseline_values::{BATCH_BYTES, BatchSource, Failure, Result, View};
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};

use super::write_cells::{Cell, Cells, number_format};
use crate::columns::{conform, plain_type, retyped};
use crate::file::{Chunk, Chunks, MAX_COLUMNS, WriteOptions, in_column};
use crate::storage::disk_failure;
use phaseline_values::offload::offload;

const MAX_ROWS: u64 = 1 << 20;
/// In characters.
const WIDTHS: std::ops::RangeInclusive<usize> = 6..=60;
/// Below this much XML, by a generous estimate, the file does without ZIP64, which some programs cannot read.
const PLAIN_ZIP_BYTES: usize = 3 << 30;

pub(in crate::file) fn encode(source: &dyn BatchSource, options: &WriteOptions, name: &str) -> Result<Chunks> {
    let schema = retyped(&source.schema(View::Typed), plain_type);
    if schema.fields().len() > MAX_COLUMNS {
        return Err(too_large(name, MAX_COLUMNS as u64, "columns"));
    }
    if source.size().is_some_and(|(rows, _)| rows + u64::from(options.header) > MAX_ROWS) {
        return Err(too_many_rows(name));
    }
    let (mut batches, options, name) = (source.read(View::Typed), options.clone(), name.to_owned());
    let saved = async move {
        let (columns, action) = (schema.clone(), writing(&name));
        let mut book = offload(move || Book::new(&columns, options, name)).await?;
        while let Some(batch) = batches.try_next().await? {
            let schema = schema.clone();
            book = offload(move || book.write(&conform(&batch, &schema)?).map(|()| book)).await?;
        }
        let rows = book.rows as usize;
        let file = offload(move || book.save()).await?;
        Ok(stream::iter([Ok(Chunk { bytes: Vec::new(), rows })]).chain(chunks_of(file, action)))
    };
    Ok(stream::once(saved).try_flatten().boxed())
}

fn chunks_of(file: fs::File, action: String) -> Chunks {
    let chunks = stream::try_unfold((file, action), |(file, action)| {
        offload(move || {
            let mut bytes = Vec::new();
            (&file).take(BATCH_BYTES as u64).read_to_end(&mut bytes).map_err(|error| disk_failure(&action, &error))?;
            Ok((!bytes.is_empty()).then_some((Chunk { bytes, rows: 0 }, (file, action))))
        })
    });
    chunks.boxed()
}

struct Book {
    name: String,
    workbook: Workbook,
    sheet: Worksheet,
    columns: Vec<Column>,
    /// Keeps a text from becoming a formula when someone edits its cell.
    literal: Format,
    zone: TimeZone,
    header_rows: u32,
    rows: u32,
    xml_bytes: usize,
}

struct Column {
    format: Format,
    format_with_millis: Format,
    format_length: usize,
    width: usize,
}

impl Book {
    fn new(schema: &Schema, options: WriteOptions, name: String) -> Result<Self> {
        let mut workbook = Workbook::new();
        let sheet = first_sheet(&mut workbook, schema, &options).map_err(|error| unwritable(&name, error))?;
        let columns = schema.fields().iter().map(|field| {
            let format = number_format(field.data_type());
            Column {
                format_with_millis: Format::new().set_num_format(format!("{format}.000")),
                format_length: format.len(),
                format: Format::new().set_num_format(format),
                width: if options.header { field.name().chars().count() } else { 0 },
            }
        });
        let (columns, literal, header_rows) =
            (columns.collect(), Format::new().set_quote_prefix(), options.header.into());
        Ok(Self { name, workbook, sheet, columns, literal, zone: options.zone, header_rows, rows: 0, xml_bytes: 0 })
    }

    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if u64::from(self.header_rows + self.rows) + batch.num_rows() as u64 > MAX_ROWS {
            return Err(too_many_rows(&self.name));
        }
        let zone = self.zone.clone();
        let columns = batch.columns().iter().enumerate();
        let columns =
            columns.map(|(index, column)| Cells::new(column, &zone).map_err(|why| in_column(batch, index, why)));
        let (columns, mut buffer) = (columns.collect::<Result<Vec<_>>>()?, Vec::new());
        for row in 0..batch.num_rows() {
            for (index, cells) in columns.iter().enumerate() {
                let written = cells.get(row, &mut buffer).and_then(|cell| self.put(index, &cell));
                written.map_err(|failure| in_column(batch, index, failure).in_row(u64::from(self.rows) + 1))?;
            }
            self.rows += 1;
        }
        Ok(())
    }

    fn put(&mut self, index: usize, cell: &Cell) -> Result<()> {
        let (sheet, column) = (&mut self.sheet, &mut self.columns[index]);
        let (row, at) = (self.header_rows + self.rows, index as u16);
        let (outcome, width) = match *cell {
            Cell::Empty => return Ok(()),
            Cell::Text(text) if text.starts_with(['=', '+', '-', '@']) => {
                (sheet.write_string_with_format(row, at, text, &self.literal), text.chars().count())
            }
            Cell::Text(text) => (sheet.write_string(row, at, text), text.chars().count()),
            Cell::Boolean(value) => (sheet.write_boolean(row, at, value), "FALSE".len()),
            Cell::Number(number, length) => (sheet.write_number_with_format(row, at, number, &column.format), length),
            Cell::Moment(days, false) => {
                (sheet.write_number_with_format(row, at, days, &column.format), column.format_length)
            }
            Cell::Moment(days, true) => {
                (sheet.write_number_with_format(row, at, days, &column.format_with_millis), column.format_length + 4)
            }
        };
        column.width = column.width.max(width);
        self.xml_bytes += 80 + 7 * width;
        outcome.map(drop).map_err(|error| unwritable(&self.name, error))
    }

    fn save(mut self) -> Result<fs::File> {
        for (index, column) in (0..).zip(&self.columns) {
            let width = column.width.clamp(*WIDTHS.start(), *WIDTHS.end()) + 2;
            self.sheet.set_column_width(index, width as f64).map_err(|error| unwritable(&self.name, error))?;
        }
        self.workbook.push_worksheet(self.sheet);
        self.workbook.use_zip_large_file(self.xml_bytes > PLAIN_ZIP_BYTES);
        let on_disk = |error: io::Error| disk_failure(&writing(&self.name), &error);
        let mut file = BufWriter::new(tempfile::tempfile().map_err(on_disk)?);
        self.workbook.save_to_writer(&mut file).map_err(|error| unwritable(&self.name, error))?;
        file.rewind().map_err(on_disk)?;
        Ok(file.into_parts().0)
    }
}

fn first_sheet(workbook: &mut Workbook, schema: &Schema, options: &WriteOptions) -> Result<Worksheet, XlsxError> {
    let mut sheet = workbook.new_worksheet_with_constant_memory()?;
    sheet.set_name(options.sheet.as_deref().unwrap_or("Sheet1"))?;
    if options.header {
        let bold = Format::new().set_bold();
        sheet.write_row_with_format(0, 0, schema.fields().iter().map(|field| field.name()), &bold)?;
        sheet.set_freeze_panes(1, 0)?;
    }
    Ok(sheet)
}

fn writing(name: &str) -> String {
    format!("write the file {name}")
}

fn too_many_rows(name: &str) -> Failure {
    too_large(name, MAX_ROWS, "rows, with its header")
}

fn too_large(name: &str, limit: u64, what: &str) -> Failure {
    Failure::data(format!("cannot write {name}: a sheet holds at most {limit} {what}; publish CSV or Parquet instead"))
}

fn unwritable(name: &str, error: XlsxError) -> Failure {
    match error {
        XlsxError::IoError(error) | XlsxError::TempFileError(_, error) => disk_failure(&writing(name), &error),
        XlsxError::MaxStringLengthExceeded => Failure::data(format!(
            "a cell of {name} holds at most 32767 characters; shorten the value, or publish CSV or Parquet instead"
        )),
        other => Failure::data(format!("cannot write {name} as xlsx: {other}")),
    }
}
