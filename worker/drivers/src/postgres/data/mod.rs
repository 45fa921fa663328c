//! Rows between PostgreSQL and Arrow. Everything here runs inside the caller's session and transaction.

mod decode;
mod describe;
mod encode;
mod load;
mod numeric;
mod query;
mod receive;
#[cfg(test)]
mod tests;
mod types;

pub use decode::Decoder;
pub use describe::{column_types, describe, loaded_as};
pub use encode::write_array;
pub use load::load;
use phaseline_values::Failure;
pub use query::query;
pub use types::{VENDOR, binary_field, column_type, text_field};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Server(#[from] tokio_postgres::Error),
    /// After a failure of a value, a source or a sink, the session must be stopped or dropped.
    #[error(transparent)]
    Other(#[from] Failure),
}
