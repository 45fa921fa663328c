//! A job's report, as clients see it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use phaseline_proto::v1::{self, ErrorKind, State};
use phaseline_spec::plan::{Action, Purpose};

use super::committed::left_behind;
use crate::caps;
use crate::machine::{Job, JobStatus, outline};
use crate::record::{Origin, Record};
use crate::store::Summary;

pub fn purpose(purpose: Purpose) -> v1::Purpose {
    match purpose {
        Purpose::Run => v1::Purpose::Run,
        Purpose::Validate => v1::Purpose::Validate,
        Purpose::Preview => v1::Purpose::Preview,
    }
}

pub fn listed(job: &Summary) -> v1::Job {
    summary(&job.id, &job.name, &job.pool, job.revision, &job.status, &job.origin)
}

/// The report without its phases.
fn summary(id: &str, name: &str, pool: &str, revision: i64, status: &JobStatus, origin: &Origin) -> v1::Job {
    v1::Job {
        id: id.into(),
        name: name.into(),
        pool: pool.into(),
        state: status.state().into(),
        revision: revision as u64,
        created_at: Some(status.created_at.into()),
        started_at: status.started_at.map(Into::into),
        finished_at: status.ended.map(|(_, at)| at.into()),
        submitted_by: origin.by.name.clone(),
        flow: origin.flow.as_ref().map(|flow| v1::FlowRef { id: flow.id, name: flow.name.clone() }),
        flow_version: origin.flow.as_ref().map_or(0, |flow| flow.version),
        scheduled_for: origin.scheduled_for.map(Into::into),
        cause: status.cause.clone(),
        idle_micros: status.idle_micros,
        ..v1::Job::default()
    }
}

/// `progress` holds the rows so far of running steps.
pub fn report(record: &Record, progress: &HashMap<usize, u64>) -> v1::Job {
    let job = &record.job;
    let mut report =
        summary(&record.id, &job.plan.name, &job.plan.pool, record.revision, &job.status, &record.submission.origin);
    report.set_purpose(purpose(job.plan.purpose));
    report.trace_id = record.submission.traceparent.as_deref().and_then(sampled_trace).unwrap_or_default().into();
    let mut start = 0;
    for planned in job.plan.steps.chunk_by(|a, b| a.phase == b.phase) {
        let steps = start..start + planned.len();
        start = steps.end;
        report.phases.push(v1::Phase {
            name: planned[0].phase.name().into(),
            state: phase_state(job, steps.clone()).into(),
            steps: steps.map(|step| step_report(record, step, progress)).collect(),
        });
    }
    report.warnings = all_warnings(job, true);
    report.outputs = outputs(job).into_keys().map(Into::into).collect();
    report
}

/// A trace that was not sampled is nowhere to be found.
fn sampled_trace(traceparent: &str) -> Option<&str> {
    let mut fields = traceparent.split('-');
    let (trace, flags) = (fields.nth(1)?, u8::from_str_radix(fields.nth(1)?, 16).ok()?);
    (flags & 1 == 1).then_some(trace)
}

const WITHHELD: &str = "the message is withheld, as it may quote rows";

fn may_quote_rows(error: &v1::Error) -> bool {
    !matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Upstream)
}

pub fn may_show_rows(step: &v1::Step) -> bool {
    let has_problem = step.history.iter().any(|attempt| !attempt.problem.is_empty());
    let quotes = |error: &v1::Error| may_quote_rows(error) || error.source.is_some();
    has_problem || !step.samples.is_empty() || step.row_errors > 0 || step.error.as_ref().is_some_and(quotes)
}

/// Leaves states, counts, times, and the kind, code and line of each error.
pub fn withhold_rows(report: &mut v1::Job, job: &Job, why: &str) {
    for (position, step) in report.phases.iter_mut().flat_map(|phase| &mut phase.steps).enumerate() {
        step.history = history(job, position, false);
        step.samples.clear();
        let Some(error) = &mut step.error else { continue };
        error.source = None;
        if may_quote_rows(error) {
            (error.message, error.hint) = (WITHHELD.into(), String::new());
        }
    }
    report.warnings = all_warnings(job, false);
    report.warnings.push(format!("rows and messages are not shown: {why}"));
}

fn all_warnings(job: &Job, with_rows: bool) -> Vec<String> {
    let of_steps = (0..job.steps.len()).flat_map(|step| warnings(job, step, with_rows));
    job.plan.warnings.iter().cloned().chain(of_steps).collect()
}

/// Where each output lies in the dataset store, by its path in the job file. Of two, the later write counts.
pub fn outputs(job: &Job) -> BTreeMap<&str, &str> {
    let written = job.plan.steps.iter().zip(&job.steps).filter_map(|(planned, status)| match &planned.action {
        Action::WriteFile(file) => {
            Some((status.finished_at, file.path.as_str(), status.success.as_ref()?.file.as_str()))
        }
        _ => None,
    });
    let mut written: Vec<_> = written.filter(|(_, _, stored)| !stored.is_empty()).collect();
    written.sort_by_key(|(at, _, _)| *at);
    written.into_iter().map(|(_, path, stored)| (path, stored)).collect()
}

fn phase_state(job: &Job, steps: Range<usize>) -> State {
    let (positions, steps) = (steps.clone(), &job.steps[steps]);
    let any = |state| positions.clone().any(|step| step_state(job, step) == state);
    if any(State::Running) || any(State::Queued) {
        if steps.iter().any(|step| step.started_at.is_some()) { State::Running } else { State::Queued }
    } else if steps.iter().any(|step| job.is_failed_by(step)) {
        State::Failed
    } else if any(State::Cancelled) {
        State::Cancelled
    } else if any(State::Succeeded) || any(State::Failed) {
        State::Succeeded
    } else {
        State::Skipped
    }
}

fn step_state(job: &Job, step: usize) -> State {
    job.streams_into(step).map_or(job.steps[step].state, |_| State::Running)
}

fn step_report(record: &Record, step: usize, progress: &HashMap<usize, u64>) -> v1::Step {
    let job = &record.job;
    let with_id =
        |error: v1::Error| v1::Error { hint: error.hint.replace("rerun ID", &format!("rerun {}", record.id)), ..error };
    let (planned, status, state) = (&job.plan.steps[step], &job.steps[step], step_state(job, step));
    let claimed = job.streams_into(step).unwrap_or(step);
    let so_far = progress.get(&claimed).copied().filter(|_| job.steps[claimed].claim().is_some());
    v1::Step {
        name: planned.name.clone(),
        state: state.into(),
        attempts: status.attempts,
        error: status.error.clone().map(with_id),
        rows: so_far.or(status.success.as_ref().map(|success| success.rows)).unwrap_or(0),
        row_errors: status.success.as_ref().map_or(0, |success| success.row_errors),
        samples: status.success.as_ref().map(|success| success.samples.clone()).unwrap_or_default(),
        started_at: status.started_at.map(Into::into),
        finished_at: status.finished_at.filter(|_| claimed == step).map(Into::into),
        worker: status.worker.clone(),
        guarantee: job.guarantee(step).into(),
        partly_committed: status.partly_committed,
        notes: status.success.as_ref().map(|success| success.notes.clone()).unwrap_or_default(),
        after: planned.after.iter().map(|&before| job.plan.steps[before].name.clone()).collect(),
        history: history(job, step, true),
        has_rejected_rows: status.rejected_file().is_some(),
        connection: caps::connection(planned).into(),
        committed: left_behind(job, step),
        resumes: job.resumes(step),
    }
}

fn history(job: &Job, step: usize, with_rows: bool) -> Vec<v1::AttemptReport> {
    let problem = |error: v1::Error| if with_rows || !may_quote_rows(&error) { error.message } else { outline(&error) };
    let attempts = job.steps[step].all_attempts().map(|attempt| v1::AttemptReport {
        number: attempt.number,
        worker: attempt.worker,
        started_at: Some(attempt.started_at.into()),
        finished_at: attempt.finished_at.map(Into::into),
        state: attempt.state.into(),
        problem: attempt.error.map(problem).unwrap_or_default(),
    });
    let mut attempts: Vec<_> = attempts.collect();
    if let Some(latest) = attempts.last_mut().filter(|_| job.streams_into(step).is_some()) {
        (latest.state, latest.finished_at) = (State::Running.into(), None);
    }
    attempts
}

fn warnings(job: &Job, step: usize, with_rows: bool) -> impl Iterator<Item = String> {
    let shown = |message: &str| if with_rows { message } else { WITHHELD }.to_owned();
    let (name, status) = (&job.plan.steps[step].name, &job.steps[step]);
    let no_receipt = status.no_receipt.as_ref().map(|reason| format!("{name} ran without a receipt: {reason}"));
    let unblocking = status.error.as_ref().filter(|_| !job.is_failed_by(status));
    let outcome = match (status.state, unblocking) {
        (State::Failed, Some(error)) => Some(format!("{name} failed, and the job went on: {}", shown(&error.message))),
        (State::Skipped, Some(error)) if error.kind() != ErrorKind::Upstream => {
            Some(format!("{name} failed, and a forced rerun passed over it: {}", shown(&error.message)))
        }
        (State::Cancelled, _) if status.partly_committed => {
            Some(format!("{name} was cancelled, and may have left changes"))
        }
        _ => None,
    };
    let row_errors =
        status.success.as_ref().and_then(|success| match (success.row_errors, shown(&success.first_row_error)) {
            (0, _) => None,
            (1, why) => Some(format!("1 row failed in {name}: {why}")),
            (count, why) => Some(format!("{count} rows failed in {name}; the first: {why}")),
        });
    no_receipt.into_iter().chain(outcome).chain(row_errors)
}
