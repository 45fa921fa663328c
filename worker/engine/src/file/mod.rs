//! Users' files, in and out. A format turns bytes into rows or back; `input` and `output` know where the bytes live.

mod compression;
mod content;
mod csv;
mod decoding;
mod ingest;
mod input;
mod json;
mod options;
mod output;
mod parquet;
mod partitions;
mod publish;
mod table;
mod text_cells;
mod union;
mod xlsx;

use std::path::PathBuf;
use std::sync::Arc;

pub use ingest::read_files;
use object_store::ObjectStore;
use object_store::path::Path;
pub use options::{Compression, Format, Layout, ReadOptions, WriteOptions};
use publish::{Chunk, Chunks, in_column, is_number, refuse_repeated_names};
pub use publish::{StagedFile, stage_file};
pub use xlsx::rejected_workbook;

/// The most columns that a file may have: as many as a spreadsheet.
const MAX_COLUMNS: usize = 16_384;
const MAX_ROW_BYTES: usize = 64 << 20;

/// A user's file.
#[derive(Debug, Clone)]
pub struct File {
    /// As the job names it, for messages.
    pub name: String,
    pub location: Location,
}

#[derive(Debug, Clone)]
pub enum Location {
    Local(PathBuf),
    Stored(Arc<dyn ObjectStore>, Path),
}
