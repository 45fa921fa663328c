//! Files, datasets and the built-in SQL engine.
//!
//! Dropping a future stops its work and leaves no partial file. Heavy work runs off the caller's threads.

mod columns;
mod dataset;
mod file;
mod intake;
mod relay;
mod schema;
mod sql;
mod storage;

pub use dataset::{DatasetWriter, open_dataset};
pub use file::{
    Compression, File, Format, Layout, Location, ReadOptions, StagedFile, WriteOptions, read_files, rejected_workbook,
    stage_file,
};
pub use intake::Intake;
pub use schema::apply_schema;
pub use sql::Engine;
pub use storage::{disk_failure, store_failure};
