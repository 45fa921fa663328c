//! The two ends of a stream of rows. Every operator reads from sources and writes to a sink.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::stream::BoxStream;

use crate::Result;
use crate::notation::Stretch;

/// A producer ends a batch at this many rows or about this many bytes, whichever comes first.
pub const BATCH_ROWS: usize = 8192;
pub const BATCH_BYTES: usize = 4 << 20;

pub type BatchStream = BoxStream<'static, Result<RecordBatch>>;

/// How to read the columns that arrived as text (see [`crate::column::Spelling`]).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum View {
    /// Exactly as they were written, for a target whose own types decide. Each batch's fields have their
    /// [notation](crate::notation), which [`convert`](crate::convert) obeys.
    Written,
    /// As they were written, unless that was in another notation than the standard one: for a text file.
    Spelled,
    /// As the type that all their values fit with nothing lost.
    Typed,
}

#[async_trait]
pub trait BatchSink: Send {
    /// Opens a result. A second call drops what was written, since only a script's last result counts.
    async fn start(&mut self, schema: SchemaRef) -> Result<()>;

    /// Waits while the reader is behind.
    async fn write(&mut self, batch: RecordBatch) -> Result<()>;

    /// Follows the last row, and only if some column was not in the standard notation. A sink that takes an ingest's
    /// rows must heed it.
    fn set_notations(&mut self, _stretches: Vec<Stretch>) {}
}

pub trait BatchSource: Send + Sync {
    fn schema(&self, view: View) -> SchemaRef;

    /// The rows in order, from the first. An error ends the stream.
    fn read(&self, view: View) -> BatchStream;

    /// How many rows there are and roughly how many bytes, if that is known before they are read.
    fn size(&self) -> Option<(u64, u64)>;
}
