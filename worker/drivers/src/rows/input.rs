//! One batch of a step's input, and the values that its rows give to a script.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use phaseline_values::notation::Notation;
use phaseline_values::path::Path;
use phaseline_values::text::Texts;
use phaseline_values::{BATCH_BYTES, BatchStream, Failure, Result};

use crate::pipeline::Parameter;

pub struct Rows {
    /// As it was written.
    pub batch: RecordBatch,
    typed: SchemaRef,
    /// The rows in earlier batches.
    pub before: u64,
    columns: HashMap<String, Arc<Parameter>>,
    /// The fields inside columns that have been read, each with whether it has had a value.
    paths: BTreeMap<String, bool>,
}

impl Rows {
    pub fn new(batch: RecordBatch, typed: SchemaRef) -> Self {
        Self { batch, typed, before: 0, columns: HashMap::new(), paths: BTreeMap::new() }
    }

    pub fn advance(&mut self, batch: RecordBatch) {
        self.before += self.batch.num_rows() as u64;
        self.batch = batch;
        self.columns.clear();
    }

    /// As messages count it: from 1, in the whole input.
    pub fn number(&self, row: usize) -> u64 {
        self.before + row as u64 + 1
    }

    pub fn column(&mut self, name: &str) -> Result<Arc<Parameter>> {
        if let Some(column) = self.columns.get(name) {
            return Ok(column.clone());
        }
        let path = Path::resolve(name, &self.typed).map_err(|why| Failure::data(format!("in the input, {why}")))?;
        let (values, field) = (path.array(&self.batch)?, path.field());
        let written = self.batch.schema_ref().field_with_name(field.name()).ok();
        written.and_then(Notation::of).map_or(Ok(()), |notation| notation.check())?;
        if written.is_none() && !values.is_empty() {
            *self.paths.entry(name.to_owned()).or_default() |= values.null_count() < values.len();
        }
        let respelled = is_respelled(&values, field.data_type());
        let column = Arc::new(Parameter { values, field, respelled, rows_before: self.before });
        self.columns.insert(name.to_owned(), column.clone());
        Ok(column)
    }

    /// The fields, such as `order.id`, that no row has had.
    pub fn empty_paths(&self) -> impl Iterator<Item = &String> {
        self.paths.iter().filter(|(_, has_value)| !**has_value).map(|(name, _)| name)
    }

    /// A value that names something, so NULL will not do.
    pub fn text(&mut self, name: &str, row: usize) -> Result<Result<String, String>> {
        let (column, mut text) = (self.column(name)?, Vec::new());
        Ok(match Texts::new(&column.values)?.write(row, &mut text)? {
            true => Ok(String::from_utf8_lossy(&text).into_owned()),
            false => Err(format!("the column {name:?} is NULL")),
        })
    }
}

/// The next of `batches`, with those after it until there are `fewest` rows or many bytes.
pub async fn gather(batches: &mut BatchStream, fewest: usize) -> Result<Option<RecordBatch>> {
    let Some(first) = batches.try_next().await? else { return Ok(None) };
    let (mut rows, mut bytes, mut all) = (first.num_rows(), first.get_array_memory_size(), vec![first]);
    while rows < fewest && bytes < BATCH_BYTES {
        match batches.next().await {
            Some(Ok(batch)) => {
                (rows, bytes) = (rows + batch.num_rows(), bytes + batch.get_array_memory_size());
                all.push(batch);
            }
            // It waits its turn behind the rows before it.
            Some(failed) => {
                *batches = stream::iter([failed]).boxed();
                break;
            }
            None => break,
        }
    }
    concat_batches(all[0].schema_ref(), &all).map(Some).map_err(super::columns::internal)
}

fn is_respelled(values: &ArrayRef, typed: &DataType) -> bool {
    let Some(texts) = values.as_string_opt::<i32>().filter(|_| values.data_type() != typed) else { return false };
    let is_plain = |text: &str| match typed {
        DataType::Boolean => ["true", "false"].contains(&text),
        DataType::Date32 => text.len() == "2000-01-01".len(),
        exact if exact.is_integer() || exact.is_decimal() => {
            let digits = text.strip_prefix('-').unwrap_or(text);
            let is_negative_zero = digits.len() < text.len() && digits.bytes().all(|byte| b"0.".contains(&byte));
            !digits.starts_with('.') && !is_negative_zero && digits.bytes().all(|it| it.is_ascii_digit() || it == b'.')
        }
        _ => false,
    };
    !texts.iter().flatten().all(is_plain)
}
