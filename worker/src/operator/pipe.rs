//! Carries rows from one step of a chain to the next, and after them the word that the steps so far have succeeded.

use std::sync::{Arc, Mutex, OnceLock};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use futures::{StreamExt, stream};
use jiff::tz::TimeZone;
use phaseline_proto::v1::Success;
use phaseline_values::{BatchSink, BatchSource, BatchStream, Failure, Result, View, column, convert};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

const BATCHES_IN_FLIGHT: usize = 3;

enum Piece {
    Rows(RecordBatch),
    /// The reports of the steps before the reader.
    End(Vec<Success>),
}

/// What a reader does with [`View::Typed`].
#[derive(Clone, Copy, PartialEq)]
pub enum Typing {
    /// Nothing that depends on the types of spelled columns.
    Ignored,
    /// It goes by the columns' types, which for spelled ones only the last row settles.
    FromColumns,
    /// It also looks at the values or their number, or acts on them in a way that no rollback undoes.
    FromWhole,
}

impl Typing {
    pub fn needs_whole(self, schema: &Schema) -> bool {
        let is_spelled = schema.fields().iter().any(|field| column::spelling(field).is_some());
        self == Self::FromWhole || self == Self::FromColumns && is_spelled
    }
}

/// Dropping it before its [`end`](Self::end) fails the reader.
pub struct Outlet {
    pieces: mpsc::Sender<Piece>,
    columns: Option<oneshot::Sender<SchemaRef>>,
    pub rows: u64,
}

/// The other end, until the columns are known.
pub struct Inlet {
    pieces: mpsc::Receiver<Piece>,
    columns: oneshot::Receiver<SchemaRef>,
}

pub fn pipe() -> (Outlet, Inlet) {
    let ((sender, pieces), (announce, columns)) = (mpsc::channel(BATCHES_IN_FLIGHT), oneshot::channel());
    (Outlet { pieces: sender, columns: Some(announce), rows: 0 }, Inlet { pieces, columns })
}

impl Outlet {
    pub async fn end(&mut self, reports: Vec<Success>) {
        drop(self.pieces.send(Piece::End(reports)).await);
    }
}

#[tonic::async_trait]
impl BatchSink for Outlet {
    async fn start(&mut self, schema: SchemaRef) -> Result<()> {
        let columns = self.columns.take().ok_or_else(|| Failure::internal("a stream cannot start twice"))?;
        drop(columns.send(schema));
        Ok(())
    }

    /// A reader that has failed does not stop the writer, whose own failure would come first.
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() > 0 {
            self.rows += batch.num_rows() as u64;
            drop(self.pieces.send(Piece::Rows(batch)).await);
        }
        Ok(())
    }
}

impl Inlet {
    /// `stop` is the reader's. `reading` is told when the reader asks for its first rows.
    pub async fn open(
        self,
        typing: Typing,
        stop: CancellationToken,
        reading: Option<oneshot::Sender<()>>,
    ) -> Result<Arc<Arriving>> {
        let schema = self.columns.await.map_err(|_| Failure::stopped())?;
        let reports = Arc::default();
        let reader = Reader { pieces: self.pieces, reading, reports: Arc::clone(&reports), stop: stop.clone() };
        Ok(Arc::new(Arriving { schema, typing, stop, reports, reader: Mutex::new(Some(reader)) }))
    }
}

/// Rows that can be read once, as they come. A reader that asks what only all of them can tell is stopped.
pub struct Arriving {
    schema: SchemaRef,
    typing: Typing,
    stop: CancellationToken,
    reports: Arc<OnceLock<Vec<Success>>>,
    reader: Mutex<Option<Reader>>,
}

struct Reader {
    pieces: mpsc::Receiver<Piece>,
    reading: Option<oneshot::Sender<()>>,
    reports: Arc<OnceLock<Vec<Success>>>,
    stop: CancellationToken,
}

impl Arriving {
    /// Those of the steps before. Fails unless they have succeeded and every row has been read.
    pub fn reports(&self) -> Result<Vec<Success>> {
        self.reports.get().cloned().ok_or_else(|| Failure::internal("a step ended before its input did"))
    }
}

impl BatchSource for Arriving {
    fn schema(&self, view: View) -> SchemaRef {
        if view == View::Typed && self.typing.needs_whole(&self.schema) {
            self.stop.cancel();
        }
        self.schema.clone()
    }

    fn read(&self, view: View) -> BatchStream {
        let Some(reader) = self.reader.lock().expect("no holder panics").take() else {
            return stream::iter([Err(Failure::internal("a stream cannot be read twice"))]).boxed();
        };
        let batches = stream::try_unfold((reader, self.schema(view)), |(mut reader, schema)| async move {
            let Some(batch) = reader.next().await? else { return Ok(None) };
            Ok(Some((with_schema(&batch, &schema)?, (reader, schema))))
        });
        batches.fuse().boxed()
    }

    fn size(&self) -> Option<(u64, u64)> {
        None
    }
}

impl Reader {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        if self.stop.is_cancelled() {
            return Err(Failure::stopped());
        }
        if let Some(reading) = self.reading.take() {
            let _ = reading.send(());
        }
        match self.stop.run_until_cancelled(self.pieces.recv()).await.flatten().ok_or_else(Failure::stopped)? {
            Piece::Rows(batch) => Ok(Some(batch)),
            Piece::End(reports) => {
                self.reports.get_or_init(|| reports);
                Ok(None)
            }
        }
    }
}

/// A writer's batches need not carry its columns' marks, and one with only NULLs in a column need not have its type.
fn with_schema(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options)
        .or_else(|_| convert::batch_to_schema(batch, schema, &TimeZone::UTC, 0))
}
