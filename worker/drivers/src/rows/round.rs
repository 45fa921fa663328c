//! One trip to the database for some rows, and what each of them gave.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use phaseline_values::{Failure, FailureKind, Result};

use super::Step;
use super::program::Window;
use crate::pipeline::{Answer, Answers, Call, Pipeline, Template};
use crate::run::Run;
use crate::spool::Spool;
use crate::stop::Lease;

/// What consecutive rows of the batch at hand gave.
pub struct Given {
    pub first: usize,
    pub rows: Vec<Result<Done>>,
    pub results: Spool,
}

#[derive(Default)]
pub struct Done {
    pub changed: u64,
    /// Each statement's, if the step asks for them.
    pub counts: Vec<u64>,
    pub result: Option<Found>,
}

/// A row's last result set.
pub struct Found {
    /// The rows of its earlier result sets, which come first in [`Given::results`].
    pub skipped: u64,
    pub rows: u64,
    pub columns: SchemaRef,
}

impl Given {
    pub fn one(row: usize, outcome: Result<Done>) -> Self {
        Self { first: row, rows: vec![outcome], results: Spool::default() }
    }
}

/// Whom a call serves.
#[derive(Clone, Copy)]
pub enum Role {
    /// Its failure is the step's.
    Own,
    /// The row's statement of this index.
    Statement(usize),
    /// It commits the row's statements, or the one of this index. Its failure is the row's.
    Commit(Option<usize>),
}

#[derive(Default)]
pub struct Round {
    calls: Vec<Call>,
    /// For each call, with its row in the batch.
    pub roles: Vec<(usize, Role)>,
    /// As [`Pipeline::alone`].
    pub alone: Range<usize>,
}

impl Round {
    pub fn push(&mut self, row: usize, role: Role, template: &Arc<Template>) {
        self.calls.push(Call { template: template.clone(), row });
        self.roles.push((row, role));
    }

    /// Completes the rows of `window`, which starts at `first`, with their statements' answers.
    pub fn given(&self, step: &Step<'_, '_>, first: usize, window: Window, answers: Answers) -> Given {
        let mut rows: Vec<_> =
            window.iter().map(|it| it.as_ref().map(|_| Done::default()).map_err(Clone::clone)).collect();
        for (&(row, role), Answer { executed, changed, columns }) in self.roles.iter().zip(answers.each) {
            let Role::Statement(index) = role else { continue };
            let (Some(Ok(done)), Some(Ok(program))) = (rows.get_mut(row - first), window.get(row - first)) else {
                break;
            };
            let statement = &program.statements[index];
            let counts_changes = statement.writes && (!executed.had_result || statement.returns_changes);
            done.changed += changed.unwrap_or(if counts_changes { executed.rows } else { 0 });
            done.counts.extend(step.plan.statement_results.then_some(executed.rows));
            if let Some(columns) = columns {
                let skipped = done.result.as_ref().map_or(0, |earlier| earlier.skipped + earlier.rows);
                done.result = Some(Found { skipped, rows: executed.rows, columns });
            }
        }
        Given { first, rows, results: answers.results }
    }
}

impl Run {
    pub(super) async fn send_round(&mut self, round: &Round, stepwise: bool) -> Result<Answers> {
        loop {
            let (zone, stop) = (self.attempt.zone.clone(), self.attempt.stop.clone());
            let pipeline = Pipeline { calls: round.calls.clone(), stepwise, alone: round.alone.clone(), zone, stop };
            let Lease { session, stopper } = &mut self.lease;
            match stopper.watch(session.pipeline(pipeline)).await {
                Ok(answers) => return Ok(answers),
                Err(failure) => self.reconnect(failure).await?,
            }
        }
    }

    /// Ends the row's own transaction, if it is still open.
    pub(super) async fn roll_back_row(&mut self) -> Result<()> {
        if self.lease.session.in_transaction() {
            let mut round = Round::default();
            round.push(0, Role::Own, &Template::own("ROLLBACK"));
            return self.send_round(&round, false).await?.refusal.map_or(Ok(()), Err);
        }
        Ok(())
    }

    /// Ends `window` with the row of the refused call, as failed. An error if the failure is the step's.
    pub(super) fn fail_row(
        &self,
        step: &Step<'_, '_>,
        (first, window): (usize, &mut Window),
        (row, role): (usize, Role),
        refusal: Failure,
    ) -> Result<()> {
        let offset = refusal.place.as_ref().and_then(|place| place.offset);
        let mut failure = match role {
            Role::Own => return Err(Failure { place: None, ..refusal }),
            Role::Statement(index) | Role::Commit(Some(index)) => refusal.at(index, offset),
            Role::Commit(None) => Failure { place: None, ..refusal },
        };
        let facts = self.database.facts();
        if (facts.needs_autocommit)(&failure) {
            failure.message.push_str("\nThe row runs in a transaction: use `transaction: none` for this script.");
        }
        window.truncate(row - first + 1);
        let failure = step.programs.blame(window[row - first].as_deref().ok(), step.rows.number(row), failure);
        let is_about_row = matches!(failure.kind, FailureKind::Sql | FailureKind::Data);
        if !is_about_row || failure.transient || self.lease.stopper.interrupted() || (facts.is_server_fault)(&failure) {
            return Err(failure);
        }
        window[row - first] = Err(failure);
        Ok(())
    }
}
