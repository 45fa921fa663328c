//! Reads a file twice: once for its columns, since any row may add one, and once for its rows.

use std::sync::Arc;

use arrow::array::{ArrayBuilder, ArrayRef, RecordBatch, RecordBatchOptions, StringBuilder};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use phaseline_values::column::{Content, Spelling, content, spelled, spelling};
use phaseline_values::{BATCH_BYTES, BATCH_ROWS, Failure, Result, json};

use super::columns::Columns;
use super::rows::{Row, Rows};
use super::syntax::on_one_line;
use super::text::Text;
use crate::columns::{conform, retyped};
use crate::file::decoding::Decoding;
use crate::file::input::Input;
use crate::file::table::usable_names;
use crate::file::{Format, ReadOptions};
use crate::relay::{Lines, Piece, RowSender};

/// Returns remarks for the step's log. A caller that wants only the columns drops its receiver once it has them.
pub(in crate::file) fn read(input: Input, options: &ReadOptions, rows: &RowSender) -> Result<Vec<String>> {
    let (name, passes) = (input.name.clone(), Passes { options, rows });
    let (input, mut columns, wrapper) = passes.survey(input.rereadable(rows)?)?;
    let (fields, mut remarks) = (columns.fields(), columns.remarks(&name));
    let keys: Vec<_> = fields.iter().map(|field| field.name().clone()).collect();
    let named = fields.iter().zip(usable_names(&keys, &name, &mut remarks));
    let schema = match (&fields[..], columns.first_fault.take()) {
        ([_, ..], _) => Schema::new(named.map(|(field, name)| field.clone().with_name(name)).collect::<Vec<_>>()),
        ([], Some(fault)) => return Err(fault),
        ([], None) if columns.objects > 0 => {
            return Err(Failure::data(format!("the objects of {name} have no keys, so its columns are unknown")));
        }
        ([], None) => {
            let names = options.schema.iter().map(|(name, _)| spelled(name, Spelling::Any));
            Schema::new(names.collect::<Vec<_>>())
        }
    };

    match &wrapper {
        Some(key) => remarks.push(format!("{name}: the rows are the objects in {key:?}")),
        None if passes.may_be_wrapped() => remarks.extend(columns.lone_row_remark(&name)),
        None => {}
    }

    let mut batch = Batch::new(Arc::new(schema), options.has_decimal_comma());
    rows.blocking_send(Piece::Columns(batch.schema.clone()))?;
    let (_, found) = passes.run(input, wrapper.is_some(), |row| {
        batch.push(&row, &mut columns)?;
        if batch.numbers.len() < BATCH_ROWS && batch.bytes < BATCH_BYTES { Ok(()) } else { batch.send(rows) }
    })?;
    if columns.fields() != fields || found != wrapper {
        return Err(changed(&name));
    }
    batch.send(rows).map(|()| remarks)
}

struct Passes<'a> {
    options: &'a ReadOptions,
    rows: &'a RowSender,
}

impl Passes<'_> {
    fn may_be_wrapped(&self) -> bool {
        self.options.format == Format::Json && self.options.rows_in.is_none()
    }

    /// The columns, and the key that wraps the rows if one does. A line of JSON Lines is always a row.
    fn survey(&self, mut input: Input) -> Result<(Input, Columns, Option<String>)> {
        let mut as_wrapped = self.may_be_wrapped();
        loop {
            let mut columns = Columns::default();
            let wrapper;
            (input, wrapper) = self.run(input, as_wrapped, |row| columns.take_in(&row).map(drop))?;
            if wrapper.is_some() || !std::mem::take(&mut as_wrapped) {
                return Ok((input, columns, wrapper));
            }
        }
    }

    fn run(
        &self,
        input: Input,
        as_wrapped: bool,
        visit: impl FnMut(Row) -> Result<()>,
    ) -> Result<(Input, Option<String>)> {
        let decoding = Decoding::new(input.rewound()?, self.options.encoding.as_deref())?;
        let mut rows = Rows::new(Text::new(decoding, self.rows), visit);
        let wrapper = if as_wrapped {
            rows.wrapped()?
        } else if let Some(path) = &self.options.rows_in {
            rows.within(path).map(|()| None)?
        } else {
            rows.all(self.options.format == Format::JsonLines).map(|()| None)?
        };
        Ok((rows.text.decoding.input, wrapper))
    }
}

fn changed(name: &str) -> Failure {
    Failure::data(format!("{name} changed while it was being read; run the job once the file is complete"))
}

struct Batch {
    schema: SchemaRef,
    /// With each column, whether it keeps its values as JSON.
    columns: Vec<(StringBuilder, bool)>,
    has_decimal_comma: bool,
    numbers: Vec<u64>,
    faulty: Vec<(u32, Failure)>,
    bytes: usize,
    buffer: Vec<u8>,
}

impl Batch {
    fn new(schema: SchemaRef, has_decimal_comma: bool) -> Self {
        let columns = schema.fields().iter();
        let columns = columns.map(|field| (StringBuilder::with_capacity(0, 0), content(field) == Some(Content::Json)));
        Self {
            columns: columns.collect(),
            has_decimal_comma,
            schema,
            numbers: Vec::new(),
            faulty: Vec::new(),
            bytes: 0,
            buffer: Vec::new(),
        }
    }

    fn push(&mut self, row: &Row, columns: &mut Columns) -> Result<()> {
        match columns.take_in(row)? {
            Ok(positions) => {
                for (&position, (_, value)) in positions.iter().zip(row.members()).filter(|(_, (_, it))| *it != "null")
                {
                    match self.columns.get_mut(position).ok_or_else(|| row.failure(changed("the file")))? {
                        (values, true) => values.append_value(on_one_line(value, &mut self.buffer)),
                        // A number reads one way only, so among strings it takes the notation that the job states for them.
                        (values, false)
                            if self.has_decimal_comma
                                && !value.starts_with('"')
                                && spelling(self.schema.field(position)).is_none() =>
                        {
                            values.append_value(value.replace('.', ","));
                        }
                        (values, false) => values.append_value(json::unquoted(value).map_err(|why| row.failure(why))?),
                    }
                }
            }
            Err(fault) => self.faulty.push((self.numbers.len() as u32, fault)),
        }
        self.numbers.push(row.line());
        // A missing value takes room too.
        self.bytes += row.text.len() + size_of::<i32>() * self.columns.len();
        for (values, _) in self.columns.iter_mut().filter(|(values, _)| values.len() < self.numbers.len()) {
            values.append_null();
        }
        Ok(())
    }

    fn send(&mut self, rows: &RowSender) -> Result<()> {
        if self.numbers.is_empty() {
            return Ok(());
        }
        self.bytes = 0;
        let (numbers, faulty) = (std::mem::take(&mut self.numbers), std::mem::take(&mut self.faulty));
        let texts = self.columns.iter_mut().map(|(values, _)| Arc::new(values.finish()) as ArrayRef).collect();
        let as_text = retyped(&self.schema, |_| DataType::Utf8);
        let texts = RecordBatch::try_new_with_options(
            as_text,
            texts,
            &RecordBatchOptions::new().with_row_count(Some(numbers.len())),
        );
        let batch = conform(&texts.map_err(|error| Failure::internal(error.to_string()))?, &self.schema)?;
        rows.blocking_send(Piece::Lines(Lines { batch, numbers, faulty }))
    }
}
