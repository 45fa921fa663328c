//! Loads the data: in one stream if any row error fails the step, and else batch by batch, less the rows that fail.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::tz::TimeZone;
use phaseline_values::offload::map_batches;
use phaseline_values::row_errors::{RowErrors, with_reasons};
use phaseline_values::{BatchSource, BatchStream, Failure, Result, View, convert};

use super::sieve::Sieve;
use crate::driver::Table;
use crate::run::Run;
use crate::spool::Spool;
use crate::stop::{Lease, stoppable, unless_stopped};

/// The rows of a batch that have failed, by their position in it.
pub type Failed = BTreeMap<u32, Failure>;

#[derive(Clone, Copy, Default)]
pub struct Loaded {
    pub read: u64,
    pub written: u64,
}

/// How the data's batches become the table's.
#[derive(Clone)]
pub struct Loading {
    /// One for each of the data's columns. With a key, one more follows, for the row's number.
    pub columns: SchemaRef,
    /// The positions of the columns that must not be NULL.
    pub key: Vec<usize>,
}

fn internal(error: ArrowError) -> Failure {
    Failure::internal(error.to_string())
}

impl Loading {
    pub fn plain(columns: SchemaRef) -> Self {
        Self { columns, key: Vec::new() }
    }

    /// The batch that follows `before` rows, in the table's types. Its failed rows hold no meaningful values.
    fn convert(&self, batch: &RecordBatch, before: u64, zone: &TimeZone) -> Result<(RecordBatch, Failed)> {
        let batch = if self.key.is_empty() { batch } else { &numbered(batch, before)? };
        let (converted, mut failed) = convert::with_misfits(batch, &self.columns, zone, before)?;
        for &position in &self.key {
            let (values, name) = (converted.column(position), self.columns.field(position).name());
            for row in (0..values.len()).filter(|&row| values.is_null(row)) {
                let null = || Failure::data(format!("the key column {name:?} is NULL"));
                failed.entry(row as u32).or_insert_with(|| null().in_row(before + row as u64 + 1));
            }
        }
        Ok((converted, failed))
    }
}

fn numbered(batch: &RecordBatch, before: u64) -> Result<RecordBatch> {
    let (mut fields, mut columns) = (batch.schema_ref().fields().to_vec(), batch.columns().to_vec());
    fields.push(Arc::new(Field::new("", DataType::Int64, false)));
    columns.push(Arc::new(Int64Array::from_iter_values((before as i64 + 1..).take(batch.num_rows()))));
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).map_err(internal)
}

impl Run {
    /// Converts and loads all the batches, or fails.
    pub async fn load(&mut self, table: &Table, columns: SchemaRef, batches: BatchStream) -> Result<u64> {
        let batches = convert::to_schema(batches, columns.clone(), self.attempt.zone.clone());
        self.load_converted(table, columns, batches).await
    }

    async fn load_converted(&mut self, table: &Table, columns: SchemaRef, batches: BatchStream) -> Result<u64> {
        let batches = stoppable(batches, self.attempt.stop.clone());
        let Lease { session, stopper } = &mut self.lease;
        stopper.watch(session.load(table, columns, batches)).await
    }

    /// Where more rows may fail later, `held` takes each batch with the reasons so far, in place of `errors`.
    pub(super) async fn load_rows(
        &mut self,
        table: &Table,
        loading: &Loading,
        source: &dyn BatchSource,
        errors: &mut RowErrors<'_>,
        mut held: Option<&mut Spool>,
    ) -> Result<Loaded> {
        let (observer, zone) = (self.attempt.observer.clone(), self.attempt.zone.clone());
        let batches = source.read(View::Written).inspect_ok(move |batch| observer.add_rows(batch.num_rows() as u64));
        if errors.fails() {
            let (columns, loading) = (loading.columns.clone(), loading.clone());
            let converted = map_batches(batches.boxed(), move |batch, before| {
                let (converted, failed) = loading.convert(&batch, before, &zone)?;
                failed.into_values().next().map_or(Ok(converted), Err)
            });
            let rows = self.load_converted(table, columns, converted).await?;
            return Ok(Loaded { read: rows, written: rows });
        }
        let (converting, mut loaded) = (loading.clone(), Loaded::default());
        let mut batches =
            map_batches(batches.boxed(), move |batch, before| Ok((converting.convert(&batch, before, &zone)?, batch)));
        while let Some(((converted, mut failed), batch)) =
            unless_stopped(&self.attempt.stop, batches.try_next()).await?
        {
            loaded.written += self.load_sifted(table, &loading.columns, converted, loaded.read, &mut failed).await?;
            loaded.read += batch.num_rows() as u64;
            match &mut held {
                Some(held) => {
                    let reasons = (0..batch.num_rows() as u32).map(|row| failed.get(&row).map(|it| &it.message));
                    held.push(with_reasons(&batch, reasons.collect())?).await?;
                }
                None => self.give_up_rows(errors, &batch, failed).await?,
            }
        }
        Ok(loaded)
    }

    pub(super) async fn give_up_rows(
        &mut self,
        errors: &mut RowErrors<'_>,
        batch: &RecordBatch,
        failed: Failed,
    ) -> Result<()> {
        unless_stopped(&self.attempt.stop, errors.reject(batch, &Vec::from_iter(failed))).await
    }

    /// Loads the rows of `batch` that have not `failed`, and adds to those the ones that the database refuses.
    async fn load_sifted(
        &mut self,
        table: &Table,
        columns: &SchemaRef,
        mut batch: RecordBatch,
        before: u64,
        failed: &mut Failed,
    ) -> Result<u64> {
        let rows = UInt32Array::from_iter_values((0..batch.num_rows() as u32).filter(|row| !failed.contains_key(row)));
        if !failed.is_empty() {
            batch = take_record_batch(&batch, &rows).map_err(internal)?;
        }
        let in_data = |index: usize| before + u64::from(rows.value(index)) + 1;
        let (mut sieve, mut written) = (Sieve::new(0..rows.len()), 0);
        while let Some(piece) = sieve.piece() {
            self.start_trial().await?;
            let batches = stream::iter([Ok(batch.slice(piece.start, piece.len()))]).boxed();
            let outcome = self.load_converted(table, columns.clone(), batches).await;
            match self.keep_or_undo(outcome).await {
                Ok(Ok(count)) => written += count,
                Ok(Err(failure)) => {
                    if let Some(index) = sieve.refused(piece, &failure) {
                        failed.insert(rows.value(index), failure.in_row(in_data(index)));
                    }
                }
                Err(failure) => {
                    let named = failure.row().and_then(|row| piece.clone().nth((row as usize).checked_sub(1)?));
                    return Err(if let Some(index) = named { failure.in_row(in_data(index)) } else { failure });
                }
            }
        }
        Ok(written)
    }
}
