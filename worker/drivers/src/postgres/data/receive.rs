//! Takes a result off the socket in runs of rows, which other threads turn into batches.

use std::io::ErrorKind;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Buf;
use futures::{TryStreamExt, stream};
use phaseline_values::offload::{in_order, offload_if_heavy};
use phaseline_values::{BATCH_BYTES, BATCH_ROWS, BatchSink, Failure, Result};
use postgres_protocol::message::backend::{DATA_ROW_TAG, Message};
use tokio_postgres::types::Type;

use super::decode::Decoder;
use crate::driver::Executed;
use crate::postgres::errors::Report;
use crate::postgres::pipeline::exchange::{self, Column, Exchange, malformed};

/// The room for one read, once a result has proved to be large.
const READ_BYTES: usize = 256 << 10;
/// A dozen runs and batches are on their way at once, so they are only as large as it takes to keep the cost of each
/// column small.
const RUN_BYTES_PER_COLUMN: usize = 48 << 10;
/// A row's tag, length and number of values.
const ROW_HEADER: usize = 7;

/// The result that a statement should have.
pub struct Expected {
    pub columns: Vec<Column>,
    pub schema: SchemaRef,
    /// See [`Decoder::new`].
    pub sent_as: Vec<Type>,
}

/// Reads the answer to one statement. `refused` puts the server's error into words.
pub struct Receiver<'a> {
    exchange: &'a mut Exchange,
    expected: Arc<Expected>,
    refused: &'a (dyn Fn(Report) -> Failure + Sync),
    executed: Executed,
    /// The size of the last run, as a guess at the next.
    capacity: usize,
}

/// Rows as they were sent, less their headers: each value follows its length, which is -1 for NULL.
struct Run {
    values: Vec<u8>,
    /// Where the rows that are left start in `values`.
    start: usize,
    rows: usize,
    rows_before: u64,
    full_bytes: usize,
}

impl<'a> Receiver<'a> {
    pub fn new(
        exchange: &'a mut Exchange,
        expected: Expected,
        refused: &'a (dyn Fn(Report) -> Failure + Sync),
    ) -> Self {
        Self { exchange, expected: Arc::new(expected), refused, executed: Executed::default(), capacity: 0 }
    }

    /// After a failure of the sink or of a value, the server may still be sending.
    pub async fn deliver(mut self, sink: &mut dyn BatchSink) -> Result<Executed> {
        if !self.has_result().await? {
            return Ok(self.executed);
        }
        let expected = self.expected.clone();
        sink.start(expected.schema.clone()).await?;
        let decodings = stream::try_unfold(&mut self, |this| async move {
            Ok(this.next_run().await?.map(|run| (run.decode(this.expected.clone()), this)))
        });
        let mut decoded = in_order(decodings);
        while let Some((batch, mut rest)) = decoded.try_next().await? {
            sink.write(batch).await?;
            while let Some(run) = rest {
                let batch;
                (batch, rest) = run.decode(expected.clone()).await?;
                sink.write(batch).await?;
            }
        }
        drop(decoded);
        Ok(self.executed)
    }

    async fn has_result(&mut self) -> Result<bool> {
        while let Some(message) = self.next_message().await? {
            match message {
                Message::RowDescription(body) if exchange::columns(&body)? == self.expected.columns => {
                    self.executed = Executed { rows: 0, had_result: true };
                    return Ok(true);
                }
                Message::RowDescription(_) => {
                    return Err(Failure::sql("the statement's columns changed as it began").transient());
                }
                Message::CommandComplete(body) => {
                    let count = body.tag().map_err(malformed)?.rsplit(' ').next();
                    self.executed.rows += count.and_then(|count| count.parse().ok()).unwrap_or(0);
                }
                Message::CopyInResponse(_) | Message::CopyOutResponse(_) => {
                    return Err(Failure::sql("COPY gives no dataset; use SELECT"));
                }
                _ => {}
            }
        }
        Ok(false)
    }

    async fn next_message(&mut self) -> Result<Option<Message>> {
        match self.exchange.next().await? {
            Some(Message::ErrorResponse(error)) => {
                while self.exchange.next().await?.is_some() {}
                Err((self.refused)(Report::read(error.fields()).map_err(malformed)?))
            }
            message => Ok(message),
        }
    }

    async fn next_run(&mut self) -> Result<Option<Run>> {
        let values = Vec::with_capacity(self.capacity + self.capacity / 8);
        let full_bytes = (self.expected.columns.len() * RUN_BYTES_PER_COLUMN).clamp(READ_BYTES, BATCH_BYTES);
        let mut run = Run { values, start: 0, rows: 0, rows_before: self.executed.rows, full_bytes };
        while self.take_arrived(&mut run) {
            match self.next_message().await? {
                Some(Message::DataRow(row)) => run.push(row.buffer()),
                Some(_) => {}
                None => break,
            }
        }
        self.executed.rows += run.rows as u64;
        self.capacity = run.values.len().min(BATCH_BYTES);
        Ok((run.rows > 0).then_some(run))
    }

    /// Takes the whole rows at the front of the inbox, without making a message of each. Whether `run` has room left.
    fn take_arrived(&mut self, run: &mut Run) -> bool {
        let inbox = &mut self.exchange.inbox;
        let mut rest = &inbox[..];
        while run.has_room()
            && let &[DATA_ROW_TAG, a, b, c, d, ..] = rest
            && let Some(values) = rest.get(ROW_HEADER..=u32::from_be_bytes([a, b, c, d]) as usize)
        {
            run.push(values);
            rest = &rest[ROW_HEADER + values.len()..];
        }
        inbox.advance(inbox.len() - rest.len());
        if run.has_room() && run.rows_before > 0 && inbox.len() < READ_BYTES {
            inbox.reserve(READ_BYTES);
        }
        run.has_room()
    }
}

impl Run {
    fn has_room(&self) -> bool {
        self.rows < BATCH_ROWS && self.values.len() < self.full_bytes
    }

    #[inline]
    fn push(&mut self, values: &[u8]) {
        self.values.extend_from_slice(values);
        self.rows += 1;
    }

    /// A batch, and the rows that did not fit in it: a short `numeric` can be a long text.
    fn decode(mut self, expected: Arc<Expected>) -> impl Future<Output = Result<(RecordBatch, Option<Self>)>> + Send {
        offload_if_heavy(self.values.len(), move || {
            let mut rest = &self.values[self.start..];
            let mut decoder = Decoder::new(expected.schema.clone(), expected.sent_as.iter());
            decoder.expect(self.rows_before, self.rows, rest.len());
            let batch = decoder.fill(self.rows, &mut rest)?.ok_or_else(|| malformed(ErrorKind::InvalidData.into()))?;
            self.start = self.values.len() - rest.len();
            (self.rows, self.rows_before) = (self.rows - batch.num_rows(), decoder.rows());
            Ok((batch, (self.rows > 0).then_some(self)))
        })
    }
}
