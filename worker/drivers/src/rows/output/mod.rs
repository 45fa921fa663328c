//! Turns what rows gave into the step's output, its row errors and its counts.

mod dataset;
mod own;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, SchemaRef};
use phaseline_spec::plan::{Access, PerRow, RowConnection, RowWork};
use phaseline_values::row_errors::RowErrors;
use phaseline_values::{BATCH_BYTES, BATCH_ROWS, BatchSink, Failure, Result};
use tokio_util::sync::CancellationToken;

use self::dataset::Dataset;
use self::own::Own;
use super::columns::{self, Layout, Piece, Results, internal};
use super::input::Rows;
use super::round::{Done, Found, Given};
use crate::stop::unless_stopped;
use crate::{Attempt, Observer};

/// This many failed rows each get a line in the log.
const LOGGED: u64 = 10;

pub struct Output<'a, 'e> {
    plan: &'a PerRow,
    input: SchemaRef,
    dataset: Option<Dataset<'a>>,
    errors: &'a mut RowErrors<'e>,
    own: Vec<Own>,
    results: Results,
    /// Some row has succeeded.
    any_done: bool,
    observer: Arc<dyn Observer>,
    stop: CancellationToken,
    rows: u64,
    changed: u64,
}

/// Output rows that take their results from one batch.
#[derive(Default)]
struct Picked {
    /// For each, its input row and its row in the result.
    inputs: Vec<u32>,
    results: Vec<Option<u32>>,
    result: Option<RecordBatch>,
    /// The result's rows before this one are used up.
    next: usize,
}

impl<'a, 'e> Output<'a, 'e> {
    pub fn new(
        plan: &'a PerRow,
        input: SchemaRef,
        sink: Option<&'a mut dyn BatchSink>,
        errors: &'a mut RowErrors<'e>,
        attempt: &Attempt,
    ) -> Self {
        let (own, dataset, results) = (Own::of(plan, errors.keeps()), sink.map(Dataset::new), Results::default());
        let (observer, stop) = (attempt.observer.clone(), attempt.stop.clone());
        Self { plan, input, dataset, errors, own, results, any_done: false, observer, stop, rows: 0, changed: 0 }
    }

    pub fn fails_on_error(&self) -> bool {
        self.errors.fails()
    }

    /// No row has shown what the result's columns are.
    pub fn lacks_columns(&self) -> bool {
        self.dataset.is_some() && self.plan.replace_dataset && !self.any_done
    }

    pub fn expect(&mut self, columns: &SchemaRef) -> Result<()> {
        let empty = RecordBatch::new_empty(columns.clone());
        self.results.add(&columns::distinct(columns).into_iter().zip(empty.columns().to_vec()).collect::<Vec<_>>())?;
        Ok(())
    }

    pub async fn take(&mut self, rows: &Rows, given: Given) -> Result<()> {
        let stop = self.stop.clone();
        unless_stopped(&stop, async {
            self.count(rows, &given).await?;
            if self.dataset.is_some() {
                self.write(rows, given).await?;
            }
            Ok(())
        })
        .await
    }

    /// Returns the number of rows changed.
    pub async fn finish(mut self, took: Duration) -> Result<u64> {
        self.errors.finish(self.rows)?;
        self.open().await?;
        if let Some(dataset) = &mut self.dataset {
            dataset.flush().await?;
        }
        let (Self { rows, changed, .. }, failed, milliseconds) = (&self, self.errors.count(), took.as_millis());
        self.observer.log(format!("input rows: {rows}, failed: {failed}, rows changed: {changed}, {milliseconds} ms"));
        Ok(self.changed)
    }

    async fn count(&mut self, rows: &Rows, given: &Given) -> Result<()> {
        let changed = given.rows.iter().flatten().map(|done| done.changed).sum();
        self.any_done |= given.rows.iter().any(Result::is_ok);
        if matches!(self.plan.access, Access::Autocommit | Access::EachRow) {
            let done = given.rows.iter().take_while(|outcome| outcome.is_ok()).count();
            self.observer.rows_committed(self.rows + done as u64);
        }
        self.rows += given.rows.len() as u64;
        self.changed += changed;
        if self.dataset.is_none() {
            self.observer.add_rows(changed);
        }
        let numbered = (given.first as u32..).zip(&given.rows);
        let failed: Vec<_> =
            numbered.filter_map(|(row, outcome)| Some((row, outcome.as_ref().err()?.clone()))).collect();
        for (_, failure) in failed.iter().filter(|_| !self.errors.fails() && self.errors.count() < LOGGED) {
            self.observer.log(failure.message.clone());
        }
        self.errors.reject(&rows.batch, &failed).await
    }

    async fn write(&mut self, rows: &Rows, Given { first, rows: outcomes, mut results }: Given) -> Result<()> {
        // A wide input row may be repeated many times.
        let width = rows.batch.get_array_memory_size() / rows.batch.num_rows().max(1);
        let (most, mut picked) = ((BATCH_BYTES / width.max(1)).clamp(1, BATCH_ROWS), Picked::default());
        let from = (rows, first, &outcomes[..]);
        for (row, outcome) in (first as u32..).zip(&outcomes) {
            let found = outcome.as_ref().ok().and_then(|done| done.result.as_ref());
            let stays = match found {
                Some(Found { rows: 0, .. }) => !self.plan.ignore_empty_result,
                Some(_) => !self.plan.replace_dataset,
                None => outcome.is_ok() || self.errors.keeps(),
            };
            if let Some(Found { skipped, rows: count, columns }) = found.filter(|_| self.plan.replace_dataset) {
                for index in 0..skipped + count {
                    if picked.result.as_ref().is_none_or(|batch| picked.next == batch.num_rows()) {
                        self.emit(from, &mut picked).await?;
                        let batch = results.pop().await?.ok_or_else(|| Failure::internal("a result has lost rows"))?;
                        (picked.result, picked.next) = (Some(batch), 0);
                    } else if picked.inputs.len() >= most {
                        self.emit(from, &mut picked).await?;
                    }
                    if index >= *skipped {
                        picked.inputs.push(row);
                        picked.results.push(Some(picked.next as u32));
                    }
                    picked.next += 1;
                }
                if *count == 0 && picked.result.as_ref().is_none_or(|batch| batch.schema_ref() != columns) {
                    self.expect(columns)?;
                }
            }
            if stays {
                picked.inputs.push(row);
                picked.results.push(None);
            }
        }
        self.emit(from, &mut picked).await?;
        if self.columns_are_final() { self.open().await } else { Ok(()) }
    }

    async fn emit(
        &mut self,
        (rows, first, outcomes): (&Rows, usize, &[Result<Done>]),
        picked: &mut Picked,
    ) -> Result<()> {
        let (Some(dataset), false) = (&mut self.dataset, picked.inputs.is_empty()) else { return Ok(()) };
        let inputs = UInt32Array::from(std::mem::take(&mut picked.inputs));
        let found = UInt32Array::from(std::mem::take(&mut picked.results));
        let pick = |batch: &RecordBatch, rows| {
            batch.columns().iter().map(|it| take(it, rows, None)).collect::<Result<Vec<_>, _>>()
        };

        let mut arrays = pick(&rows.batch, &inputs).map_err(internal)?;
        let outcomes = inputs.values().iter().map(|&row| &outcomes[row as usize - first]);
        arrays.extend(self.own.iter().map(|own| own.array(outcomes.clone())));
        arrays.push(Arc::new(found.iter().map(|row| Some(row.is_some())).collect::<BooleanArray>()));
        if let Some(result) = picked.result.as_ref().filter(|_| found.iter().any(|row| row.is_some())) {
            let fields = columns::distinct(result.schema_ref());
            let columns: Vec<_> = fields.into_iter().zip(pick(result, &found).map_err(internal)?).collect();
            let (places, start) = (self.results.add(&columns)?, arrays.len());
            arrays.resize(start + self.results.len(), new_null_array(&DataType::Utf8, inputs.len()));
            for (place, (_, array)) in places.into_iter().zip(columns) {
                if !dataset.has_room(place) {
                    let name = self.results.name(place);
                    return Err(Failure::data(format!("a result has the column {name:?}, which earlier rows' lacked")));
                }
                arrays[start + place] = array;
            }
        }
        let nameless = |array: ArrayRef| (Field::new("", array.data_type().clone(), true), array);
        dataset.push(Piece(columns::batch(arrays.into_iter().map(nameless).collect(), inputs.len())?)).await
    }

    /// Until then the output is held back, so that results with other columns or types can still join it.
    fn columns_are_final(&self) -> bool {
        let RowWork::Script(scripts) = &self.plan.work else { return true };
        let varies = matches!(self.plan.connection, RowConnection::FromColumn(_))
            || scripts.values().any(|script| !script.dynamic_columns().is_empty());
        let is_known = if varies { self.results.len() == 0 } else { self.results.types_are_known() };
        !self.plan.replace_dataset || self.any_done && self.plan.raw_sql.is_empty() && is_known
    }

    async fn open(&mut self) -> Result<()> {
        let Some(dataset) = self.dataset.as_mut().filter(|dataset| !dataset.is_open()) else { return Ok(()) };
        let own: Vec<_> = self.own.iter().map(|own| own.field()).collect();
        let keeps_input = !self.plan.ignore_empty_result || self.errors.keeps() || !self.plan.raw_sql.is_empty();
        dataset.open(Layout::new(&self.input, &self.results, &own, keeps_input)).await
    }
}
