//! Writes typed rows as Parquet that other tools read the same way.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema, TimeUnit};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use jiff::tz::TimeZone;
use parquet::arrow::ArrowWriter;
use parquet::file::writer::SerializedFileWriter;
use phaseline_values::column::{Spelling, is_untyped, spelled};
use phaseline_values::offload::{compute, map_batches};
use phaseline_values::{BATCH_ROWS, BatchSource, Failure, Result, View, convert};

use super::group::{Group, failure};
use crate::columns::{conform, flatten, plain_type, retyped};
use crate::file::{Chunk, Chunks, refuse_repeated_names};

const BLOCK_BYTES: usize = 1 << 20;

pub(in crate::file) fn encode(source: &dyn BatchSource, name: &str) -> Result<Chunks> {
    let typed = source.schema(View::Typed);
    refuse_repeated_names(&typed, name, "Parquet")?;
    // Whoever reads the file should find a column with no values as free of a type as it was here.
    let fields = typed
        .fields()
        .iter()
        .map(|field| if is_untyped(field) { Arc::new(spelled(field.name(), Spelling::Any)) } else { field.clone() });
    let with_text = retyped(&Schema::new(fields.collect::<Vec<_>>()), text_if_lacking);
    let schema = retyped(&with_text, stored_type);
    let file =
        ArrowWriter::try_new(Blocks::default(), schema.clone(), None).and_then(ArrowWriter::into_serialized_writer);
    let encoder = Encoder { file: file.map_err(|error| unwritable(name, error))?.0, group: None };
    let batches = flatten(map_batches(source.read(View::Typed), move |batch, before| {
        let batch = conform(&convert::batch_to_schema(&batch, &with_text, &TimeZone::UTC, before)?, &schema)?;
        let starts = (0..batch.num_rows()).step_by(BATCH_ROWS);
        Ok(starts.map(|start| batch.slice(start, BATCH_ROWS.min(batch.num_rows() - start))).collect())
    }));

    // Each turn encodes one batch while it fetches the next.
    let name: Arc<str> = name.into();
    let chunks = stream::try_unfold(Some((encoder, batches, None)), move |state| {
        let name = name.clone();
        async move {
            let Some((encoder, mut batches, batch)) = state else { return Ok(None) };
            let named = |failure| unwritable(&name, failure);
            let rows = batch.as_ref().map_or(0, RecordBatch::num_rows);
            let (mut encoder, next) = tokio::try_join!(encoder.write(batch).map_err(named), batches.try_next())?;
            let (Blocks(blocks), state) = match next {
                Some(_) => (std::mem::take(encoder.file.inner_mut()), Some((encoder, batches, next))),
                None => (encoder.finish().await.map_err(named)?, None),
            };
            let blocks = blocks.into_iter().map(|bytes| Chunk { bytes, rows: 0 });
            let chunks = blocks.chain([Chunk { bytes: Vec::new(), rows }]);
            Result::<_>::Ok(Some((stream::iter(chunks).map(Ok), state)))
        }
    });
    Ok(chunks.try_flatten().boxed())
}

/// Parquet's own interval has no sign and nothing below a millisecond, and it has no duration.
fn text_if_lacking(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Interval(_) | DataType::Duration(_) => DataType::Utf8,
        other => other.clone(),
    }
}

/// Other tools would see bare integers for units that Parquet lacks.
fn stored_type(data_type: &DataType) -> DataType {
    match plain_type(data_type) {
        DataType::Timestamp(TimeUnit::Second, zone) => DataType::Timestamp(TimeUnit::Millisecond, zone),
        DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
        DataType::Date64 => DataType::Date32,
        other => other,
    }
}

/// Bytes in blocks of one size, which the allocator can use again. For each whole row group it would take new memory.
#[derive(Default)]
struct Blocks(Vec<Vec<u8>>);

impl io::Write for Blocks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let unfilled = self.0.pop_if(|block| block.len() < BLOCK_BYTES);
        let mut block = unfilled.unwrap_or_else(|| Vec::with_capacity(BLOCK_BYTES));
        let count = bytes.len().min(BLOCK_BYTES - block.len());
        block.extend_from_slice(&bytes[..count]);
        self.0.push(block);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Encoder {
    /// Holds the bytes of the row groups that are complete, until they are taken.
    file: SerializedFileWriter<Blocks>,
    group: Option<Group>,
}

impl Encoder {
    async fn write(mut self, batch: Option<RecordBatch>) -> Result<Self> {
        let Some(batch) = batch else { return Ok(self) };
        if self.group.as_ref().is_some_and(|group| !group.has_room_for(&batch)) {
            self = self.end_group().await?;
        }
        let group = match self.group {
            Some(group) => group,
            None => {
                let (layout, first) = (self.file.schema_descr().clone(), batch.clone());
                compute(move || Group::new(&layout, &first)).await?
            }
        };
        Ok(Self { group: Some(group.write(&batch).await?), file: self.file })
    }

    async fn end_group(mut self) -> Result<Self> {
        let Some(group) = self.group.take() else { return Ok(self) };
        let chunks = group.close().await?;
        let append = move || {
            let mut group = self.file.next_row_group()?;
            chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
            group.close().map(|_| self)
        };
        compute(move || append().map_err(failure)).await
    }

    async fn finish(self) -> Result<Blocks> {
        let file = self.end_group().await?.file;
        compute(move || file.into_inner().map_err(failure)).await
    }
}

fn unwritable(name: &str, reason: impl Display) -> Failure {
    Failure::data(format!("cannot write {name} as Parquet: {reason}"))
}
