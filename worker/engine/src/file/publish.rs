//! Writes rows to a file that stays unseen until it is committed.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use futures::TryStreamExt;
use phaseline_values::column::{Spelling, spelling};
use phaseline_values::{BatchSource, Failure, Result};

use super::output::Output;
use super::text_cells::keeping_text_cells;
use super::{File, Format, WriteOptions, compression, csv, json, parquet, xlsx};

/// A stretch of a file's bytes, and how many rows went into making it.
pub(super) struct Chunk {
    pub bytes: Vec<u8>,
    pub rows: usize,
}

pub(super) type Chunks = futures::stream::BoxStream<'static, Result<Chunk>>;

pub(super) fn in_column(batch: &RecordBatch, index: usize, failure: Failure) -> Failure {
    Failure { message: format!("column {}: {}", batch.schema_ref().field(index).name(), failure.message), ..failure }
}

/// Also true of numbers that arrived as text, even if no type holds them all.
pub(super) fn is_number(spelled: &Field, typed: &Field) -> bool {
    typed.data_type().is_numeric() || matches!(spelling(spelled), Some(Spelling::Decimal | Spelling::Number))
}

pub(super) fn refuse_repeated_names(schema: &Schema, file: &str, format: &str) -> Result<()> {
    let mut names = HashSet::new();
    schema.fields().iter().map(|field| field.name()).find(|name| !names.insert(*name)).map_or(Ok(()), |name| {
        Err(Failure::data(format!("cannot write {file} as {format}: two columns are named {name}; rename one with AS")))
    })
}

/// A whole, durable file that readers cannot see yet. Dropping it removes it.
pub struct StagedFile {
    output: Output,
    rows: u64,
}

impl StagedFile {
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Puts the file in place, in one step.
    pub async fn commit(self) -> Result<()> {
        self.commit_as(object_store::PutMode::Overwrite).await
    }

    /// The same, under a condition that a store checks.
    pub async fn commit_as(self, mode: object_store::PutMode) -> Result<()> {
        self.output.commit(mode).await
    }
}

pub async fn stage_file(file: File, options: WriteOptions, source: Arc<dyn BatchSource>) -> Result<StagedFile> {
    let source = if matches!(options.format, Format::Csv | Format::Xlsx) { keeping_text_cells(source) } else { source };
    let mut chunks = match options.format {
        Format::Csv => csv::encode(source.as_ref(), &options)?,
        Format::Xlsx => xlsx::encode(source.as_ref(), &options, &file.name)?,
        Format::Json | Format::JsonLines => json::encode(source.as_ref(), options.format, &file.name)?,
        Format::Parquet => parquet::encode(source.as_ref(), &file.name)?,
    };
    if let Some(compression) = options.compression {
        chunks = compression::packed(chunks, compression)?;
    }
    let mut output = Output::create(file).await?;
    let mut rows = 0;
    while let Some(chunk) = chunks.try_next().await? {
        rows += chunk.rows as u64;
        output.write(chunk.bytes).await?;
    }
    output.seal().await?;
    Ok(StagedFile { output, rows })
}
