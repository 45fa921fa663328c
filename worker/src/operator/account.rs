//! The particulars of one step's attempt: how its statements went, what is committed, and its rejected rows.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use object_store::ObjectStoreExt;
use object_store::path::Path;
use phaseline_drivers::{Observer, Ran};
use phaseline_engine::{rejected_workbook, store_failure};
use phaseline_proto::v1::{self, Account, Success, Timing};
use phaseline_values::rejected::{Rejected, RejectedRows};
use phaseline_values::{Failure, Result};

use super::Operator;
use crate::attempt::Attempt;

/// How many statements keep their time, of a long script.
const FIRST: usize = 50;
const SLOWEST: usize = 25;
const LAST: usize = 25;
/// The step's transaction may be open all this while.
const WORKBOOK_PATIENCE: Duration = Duration::from_secs(60);

/// Observes one step, whereas the steps of a chain share their attempt.
pub struct Tally {
    attempt: Arc<Attempt>,
    pub rejected: Rejected,
    counts: Mutex<Counts>,
}

/// A statement's time, number and rows.
type ByTime = (Option<u64>, u32, Option<u64>);

#[derive(Default)]
struct Counts {
    /// With the first timings.
    account: Account,
    slowest: BinaryHeap<Reverse<ByTime>>,
    last: VecDeque<Timing>,
}

impl Tally {
    pub fn new(attempt: Arc<Attempt>) -> Self {
        Self { attempt, rejected: Rejected::default(), counts: Mutex::default() }
    }

    fn lock(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts afresh.
    pub fn take(&self) -> Account {
        let Counts { mut account, slowest, last } = std::mem::take(&mut *self.lock());
        let slowest = slowest.into_iter().map(|Reverse((micros, statement, rows))| Timing { statement, micros, rows });
        account.timings.extend(slowest.chain(last));
        account.timings.sort_by_key(|timing| timing.statement);
        account
    }
}

impl Observer for Tally {
    fn log(&self, text: String) {
        self.attempt.log(text);
    }

    fn add_rows(&self, rows: u64) {
        self.attempt.add_rows(rows);
    }

    fn statement_ran(&self, Ran { index, took, rows, succeeded }: Ran) {
        let Counts { account, slowest, last } = &mut *self.lock();
        let timing = Timing { statement: index as u32 + 1, micros: Some(took.as_micros() as u64), rows };
        if succeeded {
            account.finished = timing.statement;
        }
        if account.timings.len() < FIRST {
            return account.timings.push(timing);
        }
        last.push_back(timing);
        if last.len() > LAST {
            slowest.extend(last.pop_front().map(|timing| Reverse((timing.micros, timing.statement, timing.rows))));
        }
        if slowest.len() > SLOWEST {
            slowest.pop();
        }
    }

    fn statements_committed(&self, count: usize) {
        let account = &mut self.lock().account;
        (account.committed, account.more_may_stay) = (count as u32, false);
    }

    fn more_may_stay(&self) {
        self.lock().account.more_may_stay = true;
    }

    fn rows_committed(&self, count: u64) {
        self.lock().account.committed_rows = count;
    }
}

impl Operator<'_> {
    /// The coordinator derives the time and the rows of a sole statement from the step's.
    pub(super) fn account_for_success(&self, mut success: Success) -> Success {
        let timings = self.tally.take().timings;
        if timings.len() > 1 || !timings.is_empty() && success.row_errors > 0 {
            success.account.get_or_insert_default().timings = timings;
        }
        success
    }

    pub(super) async fn account_for_failure(&self, failure: v1::Failure) -> v1::Failure {
        self.store_rejected().await;
        v1::Failure { account: Some(self.tally.take().into()), ..failure }
    }

    /// Returns the path of the workbook, if rows were rejected and it could be stored.
    pub(super) async fn store_rejected(&self) -> Option<String> {
        let (rejected, attempt) = (self.tally.rejected.take()?, self.task.attempt);
        let storing = Box::pin(tokio::time::timeout(WORKBOOK_PATIENCE, self.store_workbook(rejected)));
        let late = || Failure::internal(format!("the dataset store took more than {WORKBOOK_PATIENCE:?}"));
        if let Err(failure) = attempt.unless_stopped(async { storing.await.map_err(|_| late())? }).await {
            attempt.say(format!("the workbook of rejected rows was not written: {failure}"));
            return None;
        }
        self.tally.lock().account.rejected_file.clone_from(&self.given.rejected_path);
        Some(self.given.rejected_path.clone())
    }

    async fn store_workbook(&self, mut rejected: RejectedRows) -> Result<()> {
        for row in &mut rejected.rows {
            for text in row.values.iter_mut().map(|(_, value)| value).chain([&mut row.reason]) {
                *text = self.task.attempt.masked(std::mem::take(text));
            }
        }
        let (workbook, path) = (rejected_workbook(rejected).await?, Path::from(self.given.rejected_path.as_str()));
        let stored = self.task.worker.settings.data.put(&path, workbook.into()).await;
        stored.map(drop).map_err(|error| store_failure("write to the dataset store", &error))
    }
}
