//! Users' databases: scripts, tables, stopping and receipts, written once above a small driver trait.

mod driver;
mod gather;
mod inspect;
mod mysql;
mod oracle;
mod pipeline;
mod places;
mod pool;
mod postgres;
mod receipts;
mod rows;
mod run;
mod script;
mod spans;
mod spool;
mod sqlite;
mod statement;
mod stepwise;
mod stop;
mod tables;
mod tds;
mod temporary;
mod url;

use std::sync::Arc;

pub use self::spans::with_few_spans;
use std::time::Duration;

use phaseline_spec::plan::{Access, TableName, WriteTable};
use phaseline_spec::sql::{Bindings, Script};
use phaseline_values::row_errors::RowErrors;
use phaseline_values::{BatchSink, BatchSource, Effect, Failure, Result};
use tokio_util::sync::CancellationToken;

use crate::driver::Mark;
use crate::pool::Pool;
pub use crate::rows::{ConnectionUrls, RowStep, ScriptSource};
use crate::run::Run;

/// A worker's connections to users' databases, pooled by URL.
pub struct Databases {
    pool: Pool,
}

#[derive(Debug, Clone, Copy)]
pub struct Options {
    /// SQL may name this machine's files (SQLite's ATTACH, VACUUM INTO). False on a cluster.
    pub local_files: bool,
    /// Idle connections kept for each URL.
    pub idle_connections: usize,
}

/// Names one attempt of one step, in receipts and in the database's locks.
#[derive(Debug, Clone)]
pub struct AttemptKey {
    /// Tells apart the installations that share a database.
    pub installation: String,
    pub project: String,
    /// A UUIDv7 in text, so ids sort by age.
    pub job: String,
    pub step: String,
    /// Grows when a step is deliberately run again.
    pub generation: u32,
    /// Random: a UUID in text.
    pub token: String,
}

/// Takes what a running step has to say. Calls must not block.
pub trait Observer: Send + Sync {
    /// A notice or warning from the database, or a statement's outcome.
    fn log(&self, text: String);
    /// More rows were written or changed.
    fn add_rows(&self, rows: u64);
    /// A statement of a script has ended. Scripts for each row do not call it.
    fn statement_ran(&self, _ran: Ran) {}
    /// No transaction is open after the first `count` statements of an autocommit script.
    fn statements_committed(&self, _count: usize) {}
    /// Work since the last [`Observer::statements_committed`] may be beyond a rollback.
    fn more_may_stay(&self) {}
    /// The first `count` rows of the input are committed, or rejected.
    fn rows_committed(&self, _count: u64) {}
}

#[derive(Debug, Clone, Copy)]
pub struct Ran {
    /// From 0.
    pub index: usize,
    /// From sending it to its last row. For one that was sent in a group, from the answer before it.
    pub took: Duration,
    /// Returned or changed, if the database gave a count.
    pub rows: Option<u64>,
    pub succeeded: bool,
}

#[derive(Clone)]
pub struct Attempt {
    pub key: AttemptKey,
    /// Once cancelled, the running statement is stopped on the server and the call fails as `Stopped`.
    pub stop: CancellationToken,
    pub observer: Arc<dyn Observer>,
    /// The job's, for times without a zone.
    pub zone: jiff::tz::TimeZone,
}

/// One attempt's use of one database. A failed call has rolled back what it could, and its `effect` tells the rest.
/// Dropping it abandons the transaction.
pub struct Work {
    /// Taken for each call, and put back only if that succeeds, so nothing can follow a failed or dropped call.
    run: Option<Run>,
    no_receipt: Option<String>,
    effect: Effect,
    temporary: Vec<(String, Arc<dyn BatchSource>)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableWritten {
    pub rows: u64,
    pub created: bool,
    /// What the user should know about the table that was created, or the columns that were added.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Commit {
    Done,
    /// Another attempt had committed this step, so this one was rolled back. Holds that attempt's report.
    AlreadyDone(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Settlement {
    /// The step took effect. Holds the report in its receipt.
    Committed(String),
    /// The attempt did not finish the step, and can commit nothing more.
    Void {
        /// With `Access::EachRow`: this attempt or an earlier one has committed rows, after which the next resumes.
        rows_committed: bool,
    },
    /// The database cannot prove what happened. Holds the reason.
    InDoubt(String),
}

impl Databases {
    pub fn new(options: Options) -> Self {
        Self { pool: Pool::new(options) }
    }

    /// Connects, and makes sure of the receipt table if the work needs it. Runs none of the user's SQL.
    pub async fn open(&self, url: &str, access: Access, attempt: Attempt) -> Result<Work> {
        let run = Run::open(self.pool.database(url)?, access, attempt).await?;
        Ok(Work { no_receipt: run.no_receipt.clone(), effect: Effect::None, run: Some(run), temporary: Vec::new() })
    }

    /// Ends the attempt's session, if it still has one, and waits until it is gone.
    pub async fn end_session(&self, url: &str, key: &AttemptKey) -> Result<()> {
        self.pool.database(url)?.end_session(Mark::of(&key.token)).await
    }

    /// Ends the attempt's session, then lets the receipt table decide. An error means: try again.
    pub async fn settle(&self, url: &str, key: &AttemptKey) -> Result<Settlement> {
        receipts::settle(&*self.pool.database(url)?, key).await
    }

    /// Deletes an installation's real receipts of jobs whose id sorts before `oldest_job`. Voids and fences stay.
    pub async fn prune_receipts(&self, url: &str, installation: &str, oldest_job: &str) -> Result<u64> {
        receipts::prune(&*self.pool.database(url)?, installation, oldest_job).await
    }
}

impl Work {
    /// Why this `Access::Transaction` or `Access::EachRow` work will carry no receipt, such as a missing right.
    pub fn no_receipt(&self) -> Option<&str> {
        self.no_receipt.as_deref()
    }

    /// Gives the next script its `@pipelinedata()` tables, by name. They are dropped however the work ends.
    pub fn provide(&mut self, temporary: Vec<(String, Arc<dyn BatchSource>)>) {
        self.temporary = temporary;
    }

    /// Returns the number of rows changed. Result sets go to `sink`, or are read and dropped.
    pub async fn run_script(
        &mut self,
        script: &Script,
        bindings: &Bindings<'_>,
        sink: Option<&mut dyn BatchSink>,
    ) -> Result<u64> {
        let mut run = self.take()?;
        let result = run.script(script, bindings, &std::mem::take(&mut self.temporary), sink).await;
        self.conclude(run, result).await
    }

    pub async fn read_table(&mut self, table: &TableName, sink: &mut dyn BatchSink) -> Result<()> {
        let mut run = self.take()?;
        let result = run.read_table(table, sink).await;
        self.conclude(run, result).await
    }

    pub async fn write_table(
        &mut self,
        target: &WriteTable,
        source: &dyn BatchSource,
        bindings: &Bindings<'_>,
        errors: &mut RowErrors<'_>,
    ) -> Result<TableWritten> {
        let mut run = self.take()?;
        let result = run.write_table(target, source, bindings, errors).await;
        self.conclude(run, result).await
    }

    /// What a failure outside the database would leave behind now: `Partial` once autocommit work has written.
    pub fn effect_so_far(&self) -> Effect {
        self.effect
    }

    /// Writes the receipt with `report` in it, if the work carries one, and commits.
    pub async fn commit(mut self, report: &str) -> Result<Commit> {
        self.take()?.commit(report).await
    }

    fn take(&mut self) -> Result<Run> {
        let ended =
            || Failure { effect: self.effect, ..Failure::internal("this work has already failed or been given up") };
        let run = self.run.take().ok_or_else(ended)?;
        if matches!(run.access, Access::Autocommit | Access::EachRow) {
            // Stays so if the call is dropped midway.
            self.effect = Effect::Unknown;
        }
        Ok(run)
    }

    async fn conclude<T>(&mut self, run: Run, result: Result<T>) -> Result<T> {
        match result {
            Ok(value) => {
                self.effect = run.effect;
                self.run = Some(run);
                Ok(value)
            }
            Err(failure) => {
                let failure = run.fail(failure).await;
                self.effect = failure.effect;
                Err(failure)
            }
        }
    }
}
