//! What the drivers and the engine share: streams of rows, exact conversion between types, and failures.

pub mod calendar;
pub mod column;
pub mod convert;
mod failure;
pub mod infer;
pub mod json;
mod misfit;
pub mod notation;
pub mod number;
pub mod offload;
pub mod path;
pub mod rejected;
pub mod row_errors;
mod span;
mod stream;
pub mod text;

pub use failure::{Effect, Failure, FailureKind, Result, SqlPlace};
pub use misfit::Misfit;
pub use stream::{BATCH_BYTES, BATCH_ROWS, BatchSink, BatchSource, BatchStream, View};
