//! Where a step's rows go: into a dataset, counted, and for a preview or a check, sampled.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use object_store::path::Path;
use phaseline_drivers::Observer;
use phaseline_engine::DatasetWriter;
use phaseline_proto::v1::{self, Purpose, SampleRow, SampleValue, Success};
use phaseline_spec::plan::{self, OnRowError, Phase};
use phaseline_values::notation::{InDoubt, Notation, Stretch, standardised};
use phaseline_values::rejected::Rejected;
use phaseline_values::row_errors::{Policy, RowErrors};
use phaseline_values::text::Texts;
use phaseline_values::{BatchSink, BatchSource, Result, View, column};

use super::Operator;
use super::chain::Links;
use super::head::Rest;
use crate::task::Claimed;

const PREVIEW_ROWS: usize = 10;
const MOST_COLUMNS: usize = 60;
const LONGEST_VALUE: usize = 200;

/// Counts rows, and keeps the first few as text.
pub struct Sample {
    pub shown: v1::Sample,
    pub rows: u64,
    room: usize,
}

impl Sample {
    pub fn new(room: usize) -> Self {
        Self { shown: v1::Sample::default(), rows: 0, room }
    }

    /// Shows the values in the standard notation, if they came in another, and says which columns read two ways.
    async fn show_as_read(&mut self, source: &dyn BatchSource, notes: &mut Vec<String>) -> Result<()> {
        let written = source.schema(View::Written);
        let notations: Vec<_> = written.fields().iter().filter_map(|field| Notation::of(field)).collect();
        if notations.is_empty() {
            return Ok(());
        }
        notes.extend(notations.iter().filter_map(|notation| Some(notation.check().err()?.message)));
        self.shown.rows.clear();
        let mut batches = source.read(View::Written);
        while self.shown.rows.len() < self.room
            && let Some(batch) = batches.try_next().await?
        {
            self.take(&standardised(&batch, InDoubt::Leave)?)?;
        }
        Ok(())
    }

    fn take(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rows += batch.num_rows() as u64;
        let wanted = batch.num_rows().min(self.room - self.shown.rows.len());
        if wanted == 0 {
            return Ok(());
        }
        let columns = batch.columns().iter().take(MOST_COLUMNS).map(|array| Texts::new(array));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        for row in 0..wanted {
            let value = |texts: &Texts<'_>| {
                let mut bytes = Vec::new();
                Ok(SampleValue {
                    text: texts.write(row, &mut bytes)?.then(|| shortened(&String::from_utf8_lossy(&bytes))),
                })
            };
            self.shown.rows.push(SampleRow { values: columns.iter().map(value).collect::<Result<_>>()? });
        }
        Ok(())
    }
}

fn shortened(text: &str) -> String {
    let end = text.floor_char_boundary(LONGEST_VALUE);
    [&text[..end], if end < text.len() { "…" } else { "" }].concat()
}

#[tonic::async_trait]
impl BatchSink for Sample {
    async fn start(&mut self, schema: SchemaRef) -> Result<()> {
        *self = Self::new(self.room);
        self.shown.columns = schema.fields().iter().take(MOST_COLUMNS).map(|field| shortened(field.name())).collect();
        Ok(())
    }

    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.take(&batch)
    }
}

/// One dataset.
pub struct Output<'a> {
    task: &'a Claimed<'a>,
    rejected: &'a Rejected,
    path: String,
    writer: DatasetWriter,
    sample: Sample,
    /// Its rows are the step's progress.
    counted: bool,
    /// Where its rows go in a chain.
    links: Option<&'a Links>,
}

/// A step's dataset, and its `<name>_errors`.
pub struct Outputs<'a> {
    operator: &'a Operator<'a>,
    pub rows: Output<'a>,
    pub errors: Output<'a>,
}

impl Operator<'_> {
    /// A report that so far tells only of the rows that failed.
    pub(super) fn success_with(&self, errors: &RowErrors<'_>) -> Success {
        let why = errors.first().map(|first| self.task.attempt.presentable(first.message.clone())).unwrap_or_default();
        let first_row_error = shortened(why.lines().next().unwrap_or_default());
        Success { row_errors: errors.count(), first_row_error, ..Success::default() }
    }
}

impl<'a> Outputs<'a> {
    pub fn new(operator: &'a Operator<'a>) -> Self {
        let (task, rejected) = (operator.task, &operator.tally.rejected);
        let room = if task.assignment.purpose() == Purpose::Preview { PREVIEW_ROWS } else { 0 };
        let output = |path: String, counted| {
            let writer = DatasetWriter::new(task.worker.settings.data.clone(), Path::from(path.as_str()));
            Output {
                task,
                rejected,
                path,
                writer,
                sample: Sample::new(room),
                counted,
                links: counted.then_some(&operator.links),
            }
        };
        let path = &operator.given.dataset_path;
        Self { operator, rows: output(path.clone(), true), errors: output(format!("{path}-errors"), false) }
    }

    /// Makes the datasets and the rejected rows durable, and adds them to the report.
    pub async fn finish(mut self, mut success: Success) -> Result<Success> {
        let step = self.operator.step;
        success = self.rows.finish_links(success).await?;
        if let Some(path) = self.operator.store_rejected().await {
            success.account.get_or_insert_default().rejected_file = path;
        }
        if success.is_streamed() {
            return Ok(success);
        }
        // Later steps would only repeat what is said of a column where it comes in.
        if step.phase == Phase::Ingest {
            let attempt = self.rows.task.attempt;
            success.notes.extend(attempt.unless_stopped(self.rows.writer.remarks()).await?);
        }
        if let Some((path, rows)) = self.rows.finish(&step.name, &mut success).await? {
            (success.dataset, success.rows) = (path, rows);
        }
        if let Some((path, _)) = self.errors.finish(&format!("{}_errors", step.name), &mut success).await? {
            success.errors_dataset = path;
        }
        Ok(success)
    }
}

impl Output<'_> {
    /// As the place for rows that are routed.
    pub fn under(&mut self, rules: plan::RowErrors) -> RowErrors<'_> {
        let rejected = self.rejected;
        let policy = match rules.on_error {
            OnRowError::Fail => Policy::Fail,
            OnRowError::Discard => Policy::Discard,
            OnRowError::Route => Policy::Route(self),
            OnRowError::Keep => Policy::Keep,
        };
        RowErrors::new(policy, rules.most).shown_to(rejected)
    }

    /// A publish gets no further unless the steps before it have succeeded, and its receipt will hold their reports.
    async fn finish_links(&mut self, mut success: Success) -> Result<Success> {
        match self.links {
            Some(Links { head: Some(head), .. }) => match head.lock().await.finish()? {
                Rest::Store(batches) => self.task.attempt.unless_stopped(self.store(batches)).await?,
                Rest::Streamed { rows } => success = success.streamed(rows),
            },
            Some(Links { output: Some(outlet), .. }) => success = success.streamed(outlet.lock().await.rows),
            Some(Links { input: Some(input), .. }) => {
                success.chain = Some(v1::Chain { earlier: input.reports()?, ..v1::Chain::default() }.into());
            }
            _ => {}
        }
        Ok(success)
    }

    async fn store(&mut self, batches: impl IntoIterator<Item = RecordBatch>) -> Result<()> {
        for batch in batches {
            if self.counted {
                self.task.attempt.add_rows(batch.num_rows() as u64);
            }
            self.sample.take(&batch)?;
            self.writer.write(batch).await?;
        }
        Ok(())
    }

    /// Its path and its number of rows, if it was started.
    async fn finish(mut self, name: &str, success: &mut Success) -> Result<Option<(String, u64)>> {
        let Some(rows) = self.task.attempt.unless_stopped(self.writer.finish()).await? else { return Ok(None) };
        if self.sample.room > 0 {
            // The types of text columns are only known now.
            let source = self.task.open_dataset(&self.path).await?;
            let schema = source.schema(View::Typed);
            self.task.attempt.unless_stopped(self.sample.show_as_read(&*source, &mut success.notes)).await?;
            let types =
                schema.fields().iter().take(MOST_COLUMNS).map(|field| column::type_name(field).to_string()).collect();
            let mut shown = v1::Sample { dataset: name.into(), types, total_rows: rows, ..self.sample.shown };
            for text in shown.rows.iter_mut().flat_map(|row| &mut row.values).flat_map(|value| &mut value.text) {
                *text = self.task.attempt.presentable(std::mem::take(text));
            }
            success.samples.push(shown);
        }
        Ok(Some((self.path, rows)))
    }
}

#[tonic::async_trait]
impl BatchSink for Output<'_> {
    async fn start(&mut self, schema: SchemaRef) -> Result<()> {
        match self.links {
            Some(Links { head: Some(head), .. }) => head.lock().await.start(schema.clone()),
            Some(Links { output: Some(outlet), .. }) => return outlet.lock().await.start(schema).await,
            _ => {}
        }
        self.sample.start(schema.clone()).await?;
        self.writer.start(schema).await
    }

    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        match self.links {
            Some(Links { head: Some(head), .. }) => self.store(head.lock().await.write(batch).await?).await,
            Some(Links { output: Some(outlet), .. }) => outlet.lock().await.write(batch).await,
            _ => self.store([batch]).await,
        }
    }

    fn set_notations(&mut self, stretches: Vec<Stretch>) {
        if let Some(head) = self.links.and_then(|links| links.head.as_ref()) {
            head.try_lock().expect("only the ingest uses it while it runs").set_notations(&stretches);
        }
        self.writer.set_notations(stretches);
    }
}
