//! Writes rows as they were spelled, quoting only what would not read back the same.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use futures::{StreamExt, stream};
use phaseline_values::text::Texts;
use phaseline_values::{BatchSource, Failure, Result, View};

use super::charset::Charset;
use super::{USUAL_DELIMITERS, is_blank};
use crate::file::{Chunk, Chunks, WriteOptions, in_column, is_number};
use phaseline_values::offload::map_batches;

/// From here on, a search for each byte that needs quotes is quicker than a look at each byte of the value.
const LONG_VALUE_BYTES: usize = 256;

struct Style {
    delimiter: u8,
    charset: Charset,
    /// By column: what takes the place of the point in its numbers, if anything does.
    points: Vec<Option<u8>>,
}

pub(in crate::file) fn encode(source: &dyn BatchSource, options: &WriteOptions) -> Result<Chunks> {
    let (spelled, typed) = (source.schema(View::Spelled), source.schema(View::Typed));
    let point = match options.decimal_separator {
        '.' => None,
        ',' => Some(b','),
        other => return Err(Failure::data(format!("`decimal_separator` is {other:?}; it must be a point or a comma"))),
    };
    let fields = spelled.fields().iter().zip(typed.fields());
    let style = Style {
        delimiter: options.delimiter,
        charset: Charset::named(options.encoding.as_deref())?,
        points: fields.map(|(spelled, typed)| point.filter(|_| is_number(spelled, typed))).collect(),
    };
    let start = Chunk { bytes: style.start(options.header.then_some(&spelled))?, rows: 0 };
    let rows = map_batches(source.read(View::Spelled), move |batch, before| style.rows(&batch, before));
    Ok(stream::iter([Ok(start)]).chain(rows).boxed())
}

impl Style {
    /// In a lone column, a reader could take any of the usual delimiters for the file's.
    fn no_lines(&self, capacity: usize) -> Lines {
        Lines::new(self.delimiter, if self.points.len() == 1 { USUAL_DELIMITERS } else { &[] }, capacity)
    }

    fn start(&self, header: Option<&Schema>) -> Result<Vec<u8>> {
        let mut line = self.no_lines(0);
        for field in header.iter().flat_map(|schema| schema.fields()) {
            let start = line.bytes.len();
            // A space here would make a reader take the spaces in rows for layout.
            line.bytes.extend_from_slice(field.name().trim_start_matches(' ').as_bytes());
            self.charset
                .check(&line.bytes[start..])
                .map_err(|why| Failure::data(format!("the header, column {}: {why}", field.name())))?;
            line.quote_if_needed(start);
            line.bytes.push(self.delimiter);
        }
        line.end_line();
        let mark = if self.charset.has_mark { "\u{feff}" } else { "" };
        self.charset.encode([mark.as_bytes(), &line.bytes].concat()).ok_or_else(|| self.unencodable())
    }

    fn rows(&self, batch: &RecordBatch, before: u64) -> Result<Chunk> {
        let bytes = match self.charset.encode(self.lines(batch, before, |_| Ok(()))?) {
            Some(bytes) => bytes,
            // Once more, slowly, to find the value.
            None => self.lines(batch, before, |value| self.charset.check(value)).and(Err(self.unencodable()))?,
        };
        Ok(Chunk { bytes, rows: batch.num_rows() })
    }

    fn lines(&self, batch: &RecordBatch, before: u64, check: impl Fn(&[u8]) -> Result<()>) -> Result<Vec<u8>> {
        let columns = batch.columns().iter().enumerate();
        let columns =
            columns.map(|(index, column)| Texts::new(column).map_err(|failure| in_column(batch, index, failure)));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let mut lines = self.no_lines(batch.num_rows() * columns.len() * 12);
        for row in 0..batch.num_rows() {
            for (index, (column, point)) in columns.iter().zip(&self.points).enumerate() {
                let start = lines.bytes.len();
                let placed = |failure| in_column(batch, index, failure).in_row(before + row as u64 + 1);
                if column.write(row, &mut lines.bytes).map_err(placed)? {
                    let value = &mut lines.bytes[start..];
                    check(value).map_err(placed)?;
                    if let Some(point) = *point {
                        value.iter_mut().filter(|byte| **byte == b'.').for_each(|byte| *byte = point);
                    }
                    lines.quote_if_needed(start);
                }
                lines.bytes.push(self.delimiter);
            }
            lines.end_line();
        }
        Ok(lines.bytes)
    }

    fn unencodable(&self) -> Failure {
        Failure::data(format!("the file cannot be written in {}; set `encoding` to utf-8", self.charset.label))
    }
}

struct Lines {
    bytes: Vec<u8>,
    special: Vec<u8>,
    /// Whether a byte is in `special`.
    needs_quotes: [bool; 256],
    unquoted: Vec<u8>,
}

impl Lines {
    fn new(delimiter: u8, also_quoted: &[u8], capacity: usize) -> Self {
        let special = [&[delimiter, b'"', b'\n', b'\r'], also_quoted].concat();
        let mut needs_quotes = [false; 256];
        for &byte in &special {
            needs_quotes[usize::from(byte)] = true;
        }
        Self { bytes: Vec::with_capacity(capacity), special, needs_quotes, unquoted: Vec::new() }
    }

    /// Quotes the value that runs from `start` to the end.
    #[inline]
    fn quote_if_needed(&mut self, start: usize) {
        let value = &self.bytes[start..];
        let has_special = match value.len() {
            ..LONG_VALUE_BYTES => value.iter().any(|&byte| self.needs_quotes[usize::from(byte)]),
            _ => self.special.iter().any(|&byte| memchr::memchr(byte, value).is_some()),
        };
        if !has_special && !is_blank(value) {
            return;
        }
        self.unquoted.clear();
        self.unquoted.extend_from_slice(value);
        self.bytes.truncate(start);
        let mut from = 0;
        for to in memchr::memchr_iter(b'"', &self.unquoted).chain([self.unquoted.len()]) {
            self.bytes.push(b'"');
            self.bytes.extend_from_slice(&self.unquoted[from..to]);
            self.bytes.push(b'"');
            from = to + 1;
        }
    }

    /// Turns the delimiter after the last field into a line end.
    fn end_line(&mut self) {
        if let Some(last) = self.bytes.last_mut() {
            *last = b'\n';
        }
    }
}
