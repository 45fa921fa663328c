//! SQL for each row of a dataset.

mod columns;
mod commits;
mod connections;
mod input;
mod journal;
mod output;
mod program;
mod round;
mod savepoints;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::StreamExt;
use phaseline_spec::plan::{Access, PerRow, RowWork};
use phaseline_spec::sql::{Bindings, Dialect, Script};
use phaseline_values::notation::{InDoubt, standardised};
use phaseline_values::row_errors::RowErrors;
use phaseline_values::{BatchSink, BatchSource, BatchStream, Failure, Result, View};
use tokio_util::sync::CancellationToken;

use self::input::Rows;
pub use self::journal::Journal;
use self::output::Output;
use self::program::Programs;
pub use self::program::unreadable;
use self::savepoints::Pace;
use crate::run::Run;
use crate::spans::{in_span, span};
use crate::stop::unless_stopped;
use crate::temporary::Temporary;
use crate::{Attempt, Work};

pub struct RowStep<'a, 'e> {
    pub plan: &'a PerRow,
    pub bindings: &'a Bindings<'a>,
    pub input: &'a dyn BatchSource,
    /// `None` if the step makes no dataset.
    pub output: Option<&'a mut dyn BatchSink>,
    /// The caller has neither started it nor finishes it.
    pub errors: &'a mut RowErrors<'e>,
    /// For `scripts_from`.
    pub scripts: &'a dyn ScriptSource,
    /// What `@pipelinedata()` stands for, by table name.
    pub temporary: &'a [(String, Arc<dyn BatchSource>)],
    /// Takes what the step's report should say.
    pub notes: &'a mut Vec<String>,
}

/// The inner error is that row's; the outer one is the step's.
#[async_trait]
pub trait ScriptSource: Send + Sync {
    async fn script(&self, name: &str, dialect: Dialect) -> Result<Result<Script, String>>;
}

/// The inner error is that row's; the outer one is the step's.
#[async_trait]
pub trait ConnectionUrls: Send + Sync {
    async fn url(&self, name: &str) -> Result<Result<String, String>>;
}

/// A step under way: what it has yet to read, what each row runs, and where the outcomes go.
struct Step<'a, 'e> {
    plan: &'a PerRow,
    temporary: &'a Temporary,
    notes: &'a mut Vec<String>,
    batches: BatchStream,
    /// The batch at hand.
    rows: Rows,
    programs: Programs<'a>,
    output: Output<'a, 'e>,
    stop: CancellationToken,
    started: Instant,
}

/// What one connection keeps from row to row.
#[derive(Default)]
pub struct RowState {
    is_set_up: bool,
    /// The script's opening `SET TRANSACTION`s, which ran once for all rows.
    hoisted: Vec<String>,
    pace: Pace,
}

impl<'a, 'e> Step<'a, 'e> {
    /// Fails before any row runs if the script names a column that the input lacks.
    async fn start(step: RowStep<'a, 'e>, attempt: &Attempt) -> Result<Self> {
        let RowStep { plan, bindings, input, output, errors, scripts, temporary, notes } = step;
        let (written, stop) = (input.schema(View::Spelled), attempt.stop.clone());
        let mut rows = Rows::new(RecordBatch::new_empty(written.clone()), input.schema(View::Typed));
        let wants_results = output.is_some() && (plan.replace_dataset || plan.ignore_empty_result);
        let programs = Programs::new(plan, bindings, scripts, wants_results, &mut rows)?;
        unless_stopped(&stop, errors.start(&written)).await?;
        let output = Output::new(plan, written, output, errors, attempt);
        // A column that reads two ways fails only if a script uses it.
        let batches = input.read(View::Written).map(|batch| standardised(&batch?, InDoubt::Leave)).fuse().boxed();
        Ok(Self { plan, temporary, notes, batches, rows, programs, output, stop, started: Instant::now() })
    }

    /// Moves on to the next batch, and returns its rows. Batches are put together until they have `fewest`.
    async fn next_batch(&mut self, fewest: usize) -> Result<Option<Range<usize>>> {
        let Some(batch) = unless_stopped(&self.stop, input::gather(&mut self.batches, fewest)).await? else {
            return Ok(None);
        };
        self.rows.advance(batch);
        self.programs.forget();
        Ok(Some(0..self.rows.batch.num_rows()))
    }

    /// Returns the number of rows changed.
    async fn finish(self) -> Result<u64> {
        let note = |name| format!("no row has a value at {name:?}, so it was NULL for all; check its spelling");
        self.notes.extend(self.rows.empty_paths().map(note));
        unless_stopped(&self.stop, self.output.finish(self.started.elapsed())).await
    }

    fn runs_files(&self) -> bool {
        matches!(self.plan.work, RowWork::Files(_))
    }
}

impl Work {
    /// Returns the number of rows changed. The caller then commits, as after a script.
    pub async fn for_each_row(&mut self, step: RowStep<'_, '_>) -> Result<u64> {
        let mut run = self.take()?;
        let span = span(run.database.facts(), "BATCH", 0);
        let result = in_span(span, Box::pin(run.for_each_row(step))).await;
        self.conclude(run, result).await
    }
}

impl Run {
    async fn for_each_row(&mut self, step: RowStep<'_, '_>) -> Result<u64> {
        let mut step = Step::start(step, &self.attempt).await?;
        if self.access == Access::EachRow && !self.claim_journal().await? {
            return Ok(0);
        }
        while let Some(rows) = step.next_batch(self.rows.pace.gathers()).await? {
            self.run_rows(&mut step, rows).await?;
        }
        if step.output.lacks_columns()
            && let Some(query) = step.programs.last_query(&mut step.rows, self.database.facts().dialect)
        {
            self.set_up(&mut step, None).await?;
            if let Ok(Some(columns)) = self.examine(&query).await? {
                step.output.expect(&columns)?;
            }
        }
        if self.lease.stopper.interrupted() {
            return Err(Failure::stopped());
        }
        self.drop_temporary().await;
        step.finish().await
    }

    async fn run_rows(&mut self, step: &mut Step<'_, '_>, mut rows: Range<usize>) -> Result<()> {
        while !rows.is_empty() {
            rows.start += match self.access {
                Access::Read | Access::Transaction => self.rows_in_transaction(step, rows.clone()).await?,
                Access::Autocommit => self.rows_that_commit(step, rows.clone()).await?,
                Access::EachRow => self.rows_in_journal(step, rows.clone()).await?,
            };
        }
        Ok(())
    }

    /// Does, once, what comes before the first row.
    async fn set_up(&mut self, step: &mut Step<'_, '_>, first: Option<&program::Program>) -> Result<()> {
        if std::mem::replace(&mut self.rows.is_set_up, true) {
            return Ok(());
        }
        if let Some(program) = first.filter(|_| self.lease.session.in_transaction() && !step.runs_files()) {
            self.hoist(program).await?;
        }
        self.load_temporary(step.temporary).await
    }

    /// As [`Run::provide_for`], for the statements of some rows.
    async fn provide_for_rows(&mut self, window: &program::Window) -> Result<()> {
        let functions_write = self.database.facts().functions_write && self.carries_receipt();
        for alike in window.chunk_by(|one, next| matches!((one, next), (Ok(one), Ok(next)) if Arc::ptr_eq(one, next))) {
            let statements = || alike[0].iter().flat_map(|program| &program.statements);
            for statement in statements().filter(|statement| statement.writes || functions_write) {
                self.foresee(&statement.template.text).await?;
            }
            for statement in statements() {
                self.provide_for(&statement.template.sql()).await?;
            }
        }
        Ok(())
    }
}
