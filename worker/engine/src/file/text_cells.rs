//! Shows a sheet's columns of only text cells as the text that they are, for a file that people will look at.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use phaseline_values::notation::{InDoubt, Notation, standardised};
use phaseline_values::offload::map_batches;
use phaseline_values::{BatchSource, BatchStream, View};

use crate::columns::{conform, to_inferred};

struct TextCells {
    source: Arc<dyn BatchSource>,
    /// By column.
    is_text: Vec<bool>,
}

pub(super) fn keeping_text_cells(source: Arc<dyn BatchSource>) -> Arc<dyn BatchSource> {
    let written = source.schema(View::Written);
    let notations = written.fields().iter().map(|field| Notation::of(field));
    let is_text: Vec<_> = notations.map(|notation| notation.is_some_and(|it| it.is_text_cells())).collect();
    if is_text.contains(&true) { Arc::new(TextCells { source, is_text }) } else { source }
}

fn with_text(schema: &Schema, is_text: &[bool]) -> SchemaRef {
    let fields = schema.fields().iter().zip(is_text).map(|(field, is_text)| match is_text {
        true => Arc::new(Field::new(field.name(), DataType::Utf8, true)),
        false => field.clone(),
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

impl BatchSource for TextCells {
    fn schema(&self, view: View) -> SchemaRef {
        with_text(&self.source.schema(view), &self.is_text)
    }

    fn read(&self, view: View) -> BatchStream {
        let is_text = self.is_text.clone();
        let batches = map_batches(self.source.read(View::Written), move |batch, _| {
            let batch = conform(&batch, &with_text(batch.schema_ref(), &is_text))?;
            if view == View::Spelled { standardised(&batch, InDoubt::Fail) } else { Ok(batch) }
        });
        if view == View::Typed { to_inferred(batches, self.schema(view)) } else { batches }
    }

    fn size(&self) -> Option<(u64, u64)> {
        self.source.size()
    }
}
