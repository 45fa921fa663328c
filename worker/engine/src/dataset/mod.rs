//! Datasets between tasks: Arrow IPC parts and a manifest in the object store.

mod manifest;
mod notations;
mod reader;
mod writer;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use phaseline_values::{Failure, Result};
pub use reader::open_dataset;
pub use writer::DatasetWriter;

/// One whole IPC stream, in about `size` bytes.
fn encode(schema: &Schema, batches: &[RecordBatch], size: usize) -> Result<Vec<u8>> {
    let write = || {
        let mut writer = StreamWriter::try_new(Vec::with_capacity(size), schema)?;
        batches.iter().try_for_each(|batch| writer.write(batch))?;
        writer.into_inner()
    };
    write().map_err(|error| Failure::internal(format!("cannot encode a dataset: {error}")))
}

fn decode(mut stream: Buffer) -> Result<(SchemaRef, Vec<RecordBatch>), ArrowError> {
    let mut decoder = StreamDecoder::new();
    let mut batches = Vec::new();
    while let Some(batch) = decoder.decode(&mut stream)? {
        batches.push(batch);
    }
    decoder.finish()?;
    Ok((decoder.schema().ok_or_else(|| ArrowError::IpcError("no schema".into()))?, batches))
}
