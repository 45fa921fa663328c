//! A closer look at one step: its SQL, its statements and its rejected rows.

use std::collections::BTreeSet;

use futures::stream::BoxStream;
use phaseline_proto::v1::{Chunk, Role, State, StatementReport, StepDetail, StepRef, Timing};
use phaseline_spec::plan::{Action, PerRow, RowWork};
use phaseline_spec::sql::Script;
use tonic::Status;

use super::committed::committed;
use super::permits::check_reach;
use super::{Call, Service};
use crate::machine::{Job, StepStatus};

/// A longer script lists its first statements, its last, and those that its worker kept the time of.
const MOST_STATEMENTS: u32 = 100;
const FIRST_STATEMENTS: u32 = 50;

impl Service {
    /// SQL can hold values, so it is for those who may see the job's rows, or who can read it in its flow.
    pub(super) async fn step_detail(&self, call: Call<StepRef>) -> Result<StepDetail, Status> {
        let record = self.load(&call.caller, &call.message.job_id, Role::Viewer).await?.record;
        let mut detail = detail(&record.job, position(&record.job, &call.message.step)?);
        let (caller, submission) = (&call.caller, &record.submission);
        if !detail.sql.is_empty()
            && let Err(denied) = check_reach(&*self.project(&record.project).await?, submission, &caller.person)
            && (submission.origin.flow.is_none() || self.check_flow_of(caller, &record, Role::Viewer).await.is_err())
        {
            detail.sql.clear();
            detail.statements.iter_mut().for_each(|statement| statement.summary.clear());
            detail.withheld = format!("the SQL is not shown: {}", denied.message());
        }
        Ok(detail)
    }

    pub(super) async fn rejected_rows(
        &self,
        call: Call<StepRef>,
    ) -> Result<BoxStream<'static, Result<Chunk, Status>>, Status> {
        let job = self.load_with_rows(&call.caller, &call.message.job_id).await?.job;
        let step = position(&job, &call.message.step)?;
        let none = || Status::not_found(format!("{} has no file of rejected rows", job.plan.steps[step].name));
        self.download(job.steps[step].rejected_file().ok_or_else(none)?).await
    }
}

fn position(job: &Job, name: &str) -> Result<usize, Status> {
    job.position(name).map_err(Status::not_found)
}

fn detail(job: &Job, step: usize) -> StepDetail {
    let (action, status) = (&job.plan.steps[step].action, &job.steps[step]);
    let mut detail = StepDetail { committed: committed(job, step), ..StepDetail::default() };
    let Some(script) = action.scripts().into_iter().next() else {
        if let Action::PerRow(PerRow { work: RowWork::Files(files), .. }) = action {
            detail.file.clone_from(&files.folder);
        }
        return detail;
    };
    let listing = script.listing(status.error.as_ref().map_or(0, |error| error.line));
    (detail.sql, detail.first_line, detail.total_lines) = (listing.text, listing.first_line, listing.total_lines);
    detail.file.clone_from(&script.origin.file);
    if is_condition(action) {
        // The plan holds it in parentheses, of which the second has a line of its own.
        if let Some(written) = detail.sql.strip_prefix('(').and_then(|sql| sql.strip_suffix("\n)")) {
            (detail.sql, detail.total_lines) = (written.into(), detail.total_lines - 1);
        }
        return detail;
    }
    detail.total_statements = script.statements.len() as u32;
    if job.streams_into(step).is_none() {
        detail.statements = statements(action, script, status);
    }
    detail
}

fn is_condition(action: &Action) -> bool {
    match action {
        Action::Inspect(action) => is_condition(action),
        action => matches!(action, Action::WriteTable(_)),
    }
}

/// Only those whose fate is known.
fn statements(action: &Action, script: &Script, status: &StepStatus) -> Vec<StatementReport> {
    let total = script.statements.len() as u32;
    let derived = sole_timing(action, script, status);
    let timings = status.account().map_or(&[][..], |account| &account.timings);
    let timing = |number| timings.iter().chain(&derived).find(|timing| timing.statement == number);
    let is_running = status.claim().is_some() && status.settling().is_none();
    let failed = status.error.as_ref().filter(|_| !is_running).map_or(0, |error| error.statement);
    let state = |number| match (action, status.account()) {
        _ if number == failed => Some(State::Failed),
        _ if status.never_ran() => Some(State::Skipped),
        (Action::Inspect(_), _) => None,
        _ if status.state == State::Succeeded => Some(State::Succeeded),
        // Each row goes through the statements anew, and a lost worker says nothing.
        (Action::PerRow(_), _) | (_, None) => None,
        (_, Some(account)) if number <= account.finished => Some(State::Succeeded),
        _ if timing(number).is_none() => Some(State::Skipped),
        _ if status.state == State::Cancelled => Some(State::Cancelled),
        _ => Some(State::Failed),
    };
    let first = if total <= MOST_STATEMENTS { total } else { FIRST_STATEMENTS };
    let numbers: BTreeSet<u32> =
        (1..=first).chain(timings.iter().map(|timing| timing.statement)).chain([failed, total]).collect();
    let report = |number: u32| {
        let index = number.checked_sub(1)? as usize;
        Some(StatementReport {
            number,
            line: script.statements.get(index)?.line,
            summary: script.summary(index),
            micros: timing(number).and_then(|timing| timing.micros).unwrap_or(0),
            rows: timing(number).and_then(|timing| timing.rows),
            state: state(number)?.into(),
        })
    };
    numbers.into_iter().filter_map(report).collect()
}

/// A script of one statement has the time and the rows of its attempt.
fn sole_timing(action: &Action, script: &Script, status: &StepStatus) -> Option<Timing> {
    let is_per_row = matches!(action, Action::PerRow(_));
    let success = status.success.as_ref().filter(|_| script.statements.len() == 1)?;
    // An account has the timing itself, or is from a receipt that was found at some later time. A step for each row
    // sends no timings, and may have an account only for its rejected rows.
    if success.account.is_some() && !(is_per_row && status.workers_lost == 0) {
        return None;
    }
    let attempt = status.latest_attempt()?;
    let (summary, has_dataset) =
        (script.summary(0).to_uppercase(), !success.dataset.is_empty() || success.is_streamed());
    let changes = ["INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE"].iter().any(|verb| summary.starts_with(verb));
    // The dataset of a step for each row also holds rows that the statement did not return.
    let is_counted = if has_dataset { !is_per_row } else { changes || success.rows > 0 };
    let micros = attempt.finished_at.map(|end| end.since(attempt.started_at).as_micros() as u64);
    Some(Timing { statement: 1, micros, rows: is_counted.then_some(success.rows) })
}
