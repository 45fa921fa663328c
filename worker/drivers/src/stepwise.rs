//! A pipeline for a database that takes one statement at a time.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use jiff::tz::TimeZone;
use phaseline_values::{BATCH_BYTES, BatchSink, Failure, FailureKind, Result};

use crate::driver::{Executed, Session};
use crate::pipeline::{Answer, Answers, Call, Pipeline};
use crate::spool::Spool;

#[async_trait]
pub trait Calls: Session {
    /// Binds the call's row, and runs it. There is a `sink` if its result is wanted.
    async fn call(&mut self, call: &Call, zone: &TimeZone, sink: Option<&mut dyn BatchSink>) -> Result<Executed>;

    /// Runs the first few of `calls` in less time than one by one would take, if it can.
    async fn call_together(&mut self, _calls: &[Call], _zone: &TimeZone) -> Result<Option<Answers>> {
        Ok(None)
    }
}

/// One call's last result set.
#[derive(Default)]
struct Last {
    columns: Option<SchemaRef>,
    batches: Spool,
    rows: u64,
}

#[async_trait]
impl BatchSink for Last {
    async fn start(&mut self, schema: SchemaRef) -> Result<()> {
        *self = Self { columns: Some(schema), ..Self::default() };
        Ok(())
    }

    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.rows += batch.num_rows() as u64;
        self.batches.push(batch).await
    }
}

/// Like results that follow each other, which travel better as one batch.
#[derive(Default)]
struct Alike {
    template: usize,
    batches: Vec<RecordBatch>,
    bytes: usize,
}

impl Alike {
    async fn push(&mut self, template: usize, batch: RecordBatch, results: &mut Spool) -> Result<()> {
        let differs = self.batches.first().is_some_and(|first| first.schema_ref() != batch.schema_ref());
        if differs || template != self.template || self.bytes >= BATCH_BYTES {
            self.flush(results).await?;
        }
        self.template = template;
        self.bytes += batch.get_array_memory_size();
        self.batches.push(batch);
        Ok(())
    }

    async fn flush(&mut self, results: &mut Spool) -> Result<()> {
        let batches = std::mem::take(self).batches;
        let Some(first) = batches.first() else { return Ok(()) };
        let joined = concat_batches(first.schema_ref(), &batches);
        results.push(joined.map_err(|error| Failure::internal(error.to_string()))?).await
    }
}

pub async fn one_by_one(session: &mut impl Calls, pipeline: Pipeline) -> Result<Answers> {
    let (mut answers, mut alike) = (Answers::default(), Alike::default());
    while let (None, calls @ [call, ..]) = (&answers.refusal, &pipeline.calls[answers.each.len()..]) {
        if !pipeline.stop.is_cancelled()
            && let Some(mut more) = session.call_together(calls, &pipeline.zone).await?
        {
            alike.flush(&mut answers.results).await?;
            while let Some(batch) = more.results.pop().await? {
                answers.results.push(batch).await?;
            }
            answers.each.append(&mut more.each);
            answers.refusal = more.refusal;
            continue;
        }
        let mut last = Last::default();
        // An interrupted statement can return as if it had finished.
        let outcome = match pipeline.stop.is_cancelled() {
            true => Err(Failure::stopped()),
            false => session.call(call, &pipeline.zone, call.template.wants_result.then_some(&mut last as _)).await,
        };
        let mut executed = match outcome {
            Ok(executed) => executed,
            Err(failure) if matches!(failure.kind, FailureKind::Sql | FailureKind::Data | FailureKind::Stopped) => {
                answers.refusal = Some(failure);
                break;
            }
            Err(failure) => return Err(failure),
        };
        if last.columns.is_some() {
            executed = Executed { rows: last.rows, had_result: true };
        }
        while let Some(batch) = last.batches.pop().await? {
            alike.push(call.template_id(), batch, &mut answers.results).await?;
        }
        answers.each.push(Answer { executed, changed: session.last_changed(), columns: last.columns });
    }
    alike.flush(&mut answers.results).await?;
    Ok(answers)
}
