//! Gathers rows into batches of spelled columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullBufferBuilder, RecordBatch, StringArray};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use phaseline_values::{BATCH_BYTES, BATCH_ROWS, Failure, Result};

use super::header::Header;
use super::row::{Field, Quoting, Row, looks_like_value};
use super::{Place, counted};
use crate::relay::Lines;

/// How much of a faulty row its failure repeats.
const SHOWN_BYTES: usize = 16 << 10;
const LONGEST_FOOTER_ROWS: usize = 20;

pub(super) struct Batch {
    pub header: Header,
    /// The file quotes every field, so quotes do not keep one from being NULL.
    pub quotes_all: bool,
    schema: SchemaRef,
    columns: Vec<Column>,
    numbers: Vec<u64>,
    faults: Vec<Fault>,
    bytes: usize,
    is_first: bool,
}

struct Fault {
    index: usize,
    what: String,
    /// The row's text, if it does not fit the columns.
    written: Option<String>,
    /// It holds too little to be a row of the table.
    may_be_footer: bool,
}

impl Batch {
    pub fn new(header: Header, schema: SchemaRef, quotes_all: bool) -> Self {
        let columns = header.names.iter().map(|_| Column::with_capacity(0, 0)).collect();
        Self { header, quotes_all, schema, columns, numbers: Vec::new(), faults: Vec::new(), bytes: 0, is_first: true }
    }

    pub fn is_empty(&self) -> bool {
        self.numbers.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.numbers.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    #[inline]
    pub fn push(&mut self, row: &Row, place: &Place, null_values: &[String]) {
        let misfit = self.header.misfit(row, place);
        if misfit.is_some() || row.fault.is_some() {
            self.note_fault(row, misfit, place);
        }
        let fields = row.fields.get(self.header.margin..).unwrap_or_default();
        if fields.len() >= self.columns.len() && !self.header.spaced {
            for (column, field) in self.columns.iter_mut().zip(fields) {
                column.push(field, row.text, null_values, self.quotes_all);
            }
        } else {
            for (index, column) in self.columns.iter_mut().enumerate() {
                let mut field = fields.get(index).cloned().unwrap_or(Field { range: 0..0, quoting: Quoting::Bare });
                if self.header.spaced && index > 0 && field.quoting == Quoting::Bare {
                    field.range.start += row.text[field.range.clone()].iter().take_while(|&&byte| byte == b' ').count();
                }
                column.push(&field, row.text, null_values, self.quotes_all);
            }
        }
        self.numbers.push(row.number);
        self.bytes += row.span.len() + self.columns.len() * size_of::<i32>();
    }

    #[cold]
    fn note_fault(&mut self, row: &Row, misfit: Option<String>, place: &Place) {
        let written = (misfit.is_some() || !place.is_sheet()).then(|| row.shown(SHOWN_BYTES).into_owned());
        let what = match row.fault {
            Some(fault) => fault.to_owned(),
            None if self.is_first && self.is_empty() => {
                format!("{}; {}", misfit.unwrap_or_default(), place.start_advice())
            }
            None => misfit.unwrap_or_default(),
        };
        self.bytes += what.len() + written.as_ref().map_or(0, String::len);
        let mut filled = row.fields.iter().filter(|field| !field.is_blank(row.text));
        let may_be_footer = written.is_some()
            && filled.next().is_some_and(|first| !looks_like_value(&first.trimmed(row.text)))
            && filled.count() < self.columns.len().div_ceil(2);
        self.faults.push(Fault { index: self.numbers.len(), what, written, may_be_footer });
    }

    /// At the end of the file: misshapen rows with nothing after them may be a footer, beyond the `skipped` rows of it.
    pub fn suspect_footer(&mut self, skipped: u64) {
        let last_rows = self.faults.iter_mut().rev().zip((0..self.numbers.len()).rev());
        let footer: Vec<_> =
            last_rows.take_while(|(fault, index)| fault.index == *index && fault.may_be_footer).collect();
        let is_most_of_the_file = self.is_first && footer.len() > 3 * (self.numbers.len() - footer.len());
        if is_most_of_the_file || footer.len() > LONGEST_FOOTER_ROWS {
            return;
        }
        let rows = footer.len() as u64 + skipped;
        for (fault, _) in footer {
            fault.what +=
                &format!("; if the file ends with a footer of {}, set `skip_footer: {rows}`", counted(rows, "row"));
        }
    }

    pub fn take(&mut self, place: &Place) -> Result<Lines> {
        let columns: Result<_, ArrowError> = self.columns.iter_mut().map(Column::take).collect();
        let batch = columns.and_then(|columns| RecordBatch::try_new(self.schema.clone(), columns));
        let batch = batch.map_err(|error| Failure::internal(error.to_string()))?;
        let numbers = std::mem::replace(&mut self.numbers, Vec::with_capacity(batch.num_rows()));
        let faulty = self.faults.drain(..).map(|Fault { index, what, written, .. }| {
            let written = written.map(|text| format!(". The row reads: {text}")).unwrap_or_default();
            (index as u32, place.fault(numbers[index], what + &written))
        });
        let faulty = faulty.collect();
        (self.bytes, self.is_first) = (0, false);
        Ok(Lines { batch, numbers, faulty })
    }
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

    #[inline(always)]
    fn push(&mut self, field: &Field, text: &[u8], null_values: &[String], quotes_all: bool) {
        let is_listed = || null_values.iter().any(|null| null.as_bytes() == &text[field.range.clone()]);
        let is_null = match field.quoting {
            Quoting::Bare => field.range.is_empty() || is_listed(),
            _ => quotes_all && is_listed(),
        };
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
