//! Loads rows by COPY: in binary if every column's binary form is written here, and otherwise as text.

use std::pin::pin;

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::{SinkExt, TryStreamExt};
use phaseline_values::offload::map_batches;
use phaseline_values::{BatchStream, Failure};
use postgres_protocol::escape::escape_identifier;
use tokio_postgres::Client;

use super::Error;
use super::encode::Encoder;

/// Copies rows into `table`. `columns` are fields from [`describe`](super::describe), and the batches have exactly
/// that schema. An error, or dropping the future, aborts the copy. A server's error has the row and column in `where_`.
///
/// Drop the connection after a server's error: if the copy was refused at its start, tokio-postgres is a reply behind.
pub async fn load(client: &Client, table: &str, columns: SchemaRef, batches: BatchStream) -> Result<u64, Error> {
    if columns.fields().is_empty() {
        return Err(Failure::data(format!("the rows for {table} have no columns")).into());
    }
    let names: Vec<_> = columns.fields().iter().map(|field| escape_identifier(field.name())).collect();
    let encoder = Encoder::new(columns);
    let (header, trailer) = (encoder.header(), encoder.trailer());
    let copy = format!("COPY {table} ({}) FROM STDIN (FORMAT {})", names.join(", "), encoder.format());
    let mut sink = pin!(client.copy_in(&copy).await?);
    let mut encoded = map_batches(batches, move |batch, rows_before| encoder.encode(&batch, rows_before));
    sink.feed(Bytes::from_static(header)).await?;
    while let Some(bytes) = encoded.try_next().await? {
        sink.feed(bytes.into()).await?;
    }
    sink.feed(Bytes::from_static(trailer)).await?;
    Ok(sink.finish().await?)
}
