//! Tells each batch of a dataset the notation of the file that it came from.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::StreamExt;
use phaseline_values::BatchStream;
use phaseline_values::notation::{Notation, Stretch, marked};

use crate::columns::conform;

/// Stands for all the stretches: a column has one of its notations, and one that is in doubt if any is.
pub(super) fn overall(schema: &SchemaRef, stretches: &[Stretch]) -> SchemaRef {
    if stretches.is_empty() {
        return schema.clone();
    }
    let mut notations: BTreeMap<String, Notation> = BTreeMap::new();
    for (name, notation) in stretches.iter().flat_map(|stretch| &stretch.notations) {
        if notations.get(name).is_none_or(|known| known.check().is_ok() && notation.check().is_err()) {
            notations.insert(name.clone(), notation.clone());
        }
    }
    marked(schema, &notations)
}

/// No batch has rows of two files.
pub(super) fn mark(batches: BatchStream, stretches: Arc<[Stretch]>) -> BatchStream {
    if stretches.is_empty() {
        return batches;
    }
    let (mut current, mut rows_into_it) = (0, 0);
    let marking = batches.map(move |batch| {
        let batch = batch?;
        while current + 1 < stretches.len() && rows_into_it >= stretches[current].rows {
            rows_into_it -= stretches[current].rows;
            current += 1;
        }
        rows_into_it += batch.num_rows() as u64;
        conform(&batch, &marked(batch.schema_ref(), &stretches[current].notations))
    });
    marking.boxed()
}
