//! Carries a result from the thread that makes it to the caller's sink.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use phaseline_values::{BatchSink, Failure, Result};
use tokio::sync::mpsc;

pub(crate) enum Piece {
    Columns(SchemaRef),
    Rows(RecordBatch),
    /// Rows of a file that people read by line.
    Lines(Lines),
    /// Ends a sheet, and names its columns of only text cells.
    TextCells(Vec<String>),
}

pub(crate) struct Lines {
    pub batch: RecordBatch,
    /// Where each row starts, from 1: a line of text or a sheet's row.
    pub numbers: Vec<u64>,
    /// Rows that could not be read, in order: each is in `batch` as far as it fits, and its failure names its place.
    pub faulty: Vec<(u32, Failure)>,
}

impl Lines {
    /// Rows that are known only by their count.
    pub fn unnumbered(batch: RecordBatch) -> Self {
        Self { batch, numbers: Vec::new(), faulty: Vec::new() }
    }

    /// Where `row` starts, if `before` rows of its file came before these.
    pub fn number(&self, row: usize, before: u64) -> u64 {
        self.numbers.get(row).copied().unwrap_or(before + row as u64 + 1)
    }
}

/// Each call fails once nobody waits for the rows.
pub(crate) struct RowSender(mpsc::Sender<Piece>);

pub(crate) struct RowReceiver(mpsc::Receiver<Piece>);

pub(crate) fn relay() -> (RowSender, RowReceiver) {
    let (sender, receiver) = mpsc::channel(2);
    (RowSender(sender), RowReceiver(receiver))
}

impl RowSender {
    pub async fn send(&self, piece: Piece) -> Result<()> {
        self.0.send(piece).await.map_err(|_| Failure::stopped())
    }

    pub fn blocking_send(&self, piece: Piece) -> Result<()> {
        self.0.blocking_send(piece).map_err(|_| Failure::stopped())
    }

    pub fn check_wanted(&self) -> Result<()> {
        if self.0.is_closed() { Err(Failure::stopped()) } else { Ok(()) }
    }
}

impl RowReceiver {
    /// Ends when the sender is dropped, which does not say that its work succeeded.
    pub async fn next(&mut self) -> Option<Piece> {
        self.0.recv().await
    }

    /// Ends as [`next`](Self::next) does.
    pub async fn forward(mut self, sink: &mut dyn BatchSink) -> Result<()> {
        while let Some(piece) = self.0.recv().await {
            match piece {
                Piece::Columns(schema) => sink.start(schema).await?,
                Piece::Rows(batch) => sink.write(batch).await?,
                Piece::Lines(_) | Piece::TextCells(_) => {
                    return Err(Failure::internal("a file's lines were sent as a query's rows"));
                }
            }
        }
        Ok(())
    }
}
