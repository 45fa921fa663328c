//! Rows that share the step's transaction.
//!
//! A savepoint covers a window of rows. When one fails, the window is rolled back and the rows before it run again.

use std::ops::Range;
use std::time::{Duration, Instant};

use phaseline_spec::sql::StatementKind;
use phaseline_values::{Failure, Result};

use super::Step;
use super::program::{Program, refuse_breaker};
use super::round::{Role, Round};
use crate::pipeline::Template;
use crate::run::Run;

const FEWEST_ROWS: usize = 8;
const MOST_ROWS: usize = 8192;
const MOST_JOINED_ROWS: usize = 65536;
/// A window of joined rows leaps to the size that would take this long, so that progress still shows.
const JOINED_TIME: Duration = Duration::from_secs(1);

/// The size of the next window. Where rows fail it settles at a fraction of their distance, so few run twice.
pub struct Pace {
    rows: usize,
    any_failed: bool,
}

impl Default for Pace {
    fn default() -> Self {
        Self { rows: 128, any_failed: false }
    }
}

impl Pace {
    fn adapt(&mut self, failed: bool, joined: bool, took: Duration) {
        self.any_failed |= failed;
        self.rows = match self.rows {
            rows if failed => (rows / 2).clamp(FEWEST_ROWS, MOST_ROWS),
            rows if !joined || self.any_failed => (rows + rows / 8).min(MOST_ROWS),
            rows => ((rows as f64 * JOINED_TIME.div_duration_f64(took)) as usize)
                .clamp(rows.min(MOST_ROWS), MOST_JOINED_ROWS),
        };
    }

    /// How many rows it is worth gathering from several batches.
    pub fn gathers(&self) -> usize {
        if self.rows > MOST_ROWS { self.rows } else { 0 }
    }
}

impl Run {
    /// Runs the first few of `rows`, and returns how many.
    pub(super) async fn rows_in_transaction(&mut self, step: &mut Step<'_, '_>, rows: Range<usize>) -> Result<usize> {
        let (first, dialect) = (rows.start, self.database.facts().dialect);
        let rows = first..rows.end.min(first + self.rows.pace.rows);
        let mut window = step.programs.window(&mut step.rows, rows, dialect, refuse_breaker).await?;
        if let Ok(program) = &window[0] {
            self.set_up(step, Some(program)).await?;
        }
        self.provide_for_rows(&window).await?;
        // Releasing a savepoint also undoes a script's SET TRANSACTION READ ONLY.
        let savepoints = self.database.facts().savepoints.as_ref();
        if savepoints.is_none() && !step.output.fails_on_error() {
            return Err(Failure::sql(
                "this database has no savepoints, so one transaction cannot go on after a failed row; \
                 use `transaction: row` (a script that only reads also needs `query_type: write`), or `on_row_error: fail`",
            ));
        }
        let guard = savepoints.filter(|_| !step.output.fails_on_error() || step.runs_files());
        let (nothing, mut undone) = (Template::own(""), None);
        loop {
            let mut round = Round::default();
            if let Some(guard) = guard {
                round.push(first, Role::Own, &Template::own(if undone.is_some() { guard.undo } else { guard.set }));
            }
            let start = round.roles.len();
            for (row, program) in (first..).zip(window.iter().flatten()) {
                for (index, template) in program.statements.iter().map(|it| &it.template).enumerate() {
                    let has_run =
                        template.kind == StatementKind::SetTransaction && self.rows.hoisted.contains(&template.text);
                    round.push(row, Role::Statement(index), if has_run { &nothing } else { template });
                }
            }
            if window[0].as_ref().is_ok_and(|program| program.is_alone()) {
                round.alone = start..round.roles.len();
            }
            if let Some(release) = guard.and_then(|guard| guard.release) {
                round.push(first, Role::Own, &Template::own(release));
            }
            self.check()?;
            let started = Instant::now();
            let mut answers = self.send_round(&round, false).await?;
            let Some(refusal) = answers.refusal.take() else {
                self.rows.pace.adapt(undone.is_some(), answers.joined, started.elapsed());
                let (count, given) = (window.len(), round.given(step, first, window, answers));
                return step.output.take(&step.rows, given).await.map(|()| count);
            };
            self.fail_row(step, (first, &mut window), round.roles[answers.each.len()], refusal)?;
            undone = window.last().and_then(|last| last.as_ref().err()).cloned();
            // SQLite's ON CONFLICT ROLLBACK takes the whole transaction with it, and what lasts must not run again.
            let cannot_undo = !self.lease.session.in_transaction() || self.started.beforehand;
            if let Some(failure) = undone.take_if(|_| step.output.fails_on_error() || cannot_undo) {
                return Err(failure);
            }
        }
    }

    /// The transaction is the same for all rows, and can only be set before its first query.
    pub(super) async fn hoist(&mut self, program: &Program) -> Result<()> {
        let templates = program.statements.iter().map(|it| &it.template).enumerate();
        let opening = templates.take_while(|(_, it)| it.sql().is(&["SET", "RESET"]));
        for (index, template) in opening.filter(|(_, it)| it.kind == StatementKind::SetTransaction) {
            self.statement(&template.sql(), None).await.map_err(|failure| failure.at(index, None))?;
            self.rows.hoisted.push(template.text.clone());
        }
        Ok(())
    }
}
