//! Excel workbooks.

mod read;
mod read_cells;
mod read_package;
mod rejected;
mod write;
mod write_cells;

pub(super) use read::read;
pub use rejected::rejected_workbook;
pub(super) use write::encode;
