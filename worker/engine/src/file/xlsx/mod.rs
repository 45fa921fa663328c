//! Excel workbooks.

mod read;
mod read_cells;
mod read_package;
mod write;
mod write_cells;

pub(super) use read::read;
pub(super) use write::encode;
