//! JSON and JSON Lines, in which a row is an object. `rows` finds the objects; the rest does not mind how they lie.

mod columns;
mod read;
mod rows;
mod syntax;
mod text;
mod write;

pub(super) use read::read;
pub(super) use write::encode;
