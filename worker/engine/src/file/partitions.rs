//! The columns that a glob's folders give by their names, as in `year=2027/`.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{Schema, SchemaRef};
use percent_encoding::percent_decode_str;
use phaseline_values::column::{Spelling, spelled};
use phaseline_values::{Failure, Result};

use super::union::folded;

/// How the programs that write such folders spell NULL.
const NO_VALUE: [&str; 3] = ["", "__HIVE_DEFAULT_PARTITION__", "NULL"];

pub(super) struct Partitions {
    /// The file's own columns, then those of its folders.
    pub schema: SchemaRef,
    pub values: Vec<Option<String>>,
}

impl Partitions {
    /// `path` starts where the pattern's first wildcard does. A column of the file itself wins over a folder's.
    pub fn of(path: &str, own: &Schema) -> Self {
        let (mut fields, mut values) = (own.fields().to_vec(), Vec::new());
        let decoded = |text: &str| percent_decode_str(text).decode_utf8().map_or_else(|_| text.into(), String::from);
        let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
        for (name, value) in folders.filter_map(|folder| folder.split_once('=')) {
            let name = decoded(name);
            if !name.is_empty() && !fields.iter().any(|field| folded(field.name()) == folded(&name)) {
                fields.push(spelled(&name, Spelling::Any).into());
                values.push((!NO_VALUE.contains(&value)).then(|| decoded(value)));
            }
        }
        Self { schema: Arc::new(Schema::new_with_metadata(fields, own.metadata().clone())), values }
    }

    pub fn added_to(&self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.values.is_empty() {
            return Ok(batch);
        }
        let repeated = |value: &Option<String>| -> ArrayRef {
            Arc::new(repeat_n(value.as_deref(), batch.num_rows()).collect::<StringArray>())
        };
        let columns = batch.columns().iter().cloned().chain(self.values.iter().map(repeated)).collect();
        RecordBatch::try_new(self.schema.clone(), columns).map_err(|error| Failure::internal(error.to_string()))
    }
}
