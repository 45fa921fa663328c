//! Tells metrics, the log and traces what a commit did. An error's message can quote values, so only its class is told.

mod backlog;
mod metrics;

use std::time::{Duration, SystemTime};

use phaseline_proto::WORKER_LOST;
use phaseline_proto::trace::{self, PastSpan};
use phaseline_proto::v1::{ErrorKind, State};
use phaseline_spec::plan::Purpose;
use tracing::Level;

pub use self::metrics::{Metrics, registry};
use crate::Context;
use crate::machine::{JobStatus, News, StepStatus, Turn};
use crate::record::Record;
use crate::time::Time;

macro_rules! job_line {
    ($level:expr, $record:expr, $($rest:tt)*) => {
        tracing::event!(
            $level,
            job_id = $record.id,
            job = $record.job.plan.name,
            project = $record.project,
            trace_id = $record.submission.traceparent.as_deref().and_then(trace::trace_id),
            $($rest)*
        )
    };
}

impl Record {
    /// The parent of all that the job's present run does.
    pub fn traceparent(&self) -> Option<String> {
        let submit = self.submission.traceparent.as_deref()?;
        Some(trace::through(submit, self.span_id(self.job.status.reruns)))
    }

    /// Every coordinator comes to the same one. The low half of a job's id is random, and its top bit is always set.
    fn span_id(&self, reruns: u32) -> u64 {
        uuid::Uuid::try_parse(&self.id).unwrap_or_default().as_u64_pair().1 ^ u64::from(reruns)
    }
}

/// Call once, after the commit.
pub fn tell(context: &Context, record: &Record, news: Vec<News>) {
    // A validation or a preview that fails is an answer, not an incident. `run` shows its own report.
    let is_watched = record.job.plan.purpose == Purpose::Run && context.settings.role.local().is_none();
    for news in news {
        if is_watched {
            context.metrics.count(&news);
            log(record, &news);
        }
        match news {
            News::JobEnded(status) => trace_job(record, &status),
            News::Step(step, Turn::AttemptLost, status) => trace_loss(record, step, &status, context.clock.now()),
            _ => {}
        }
    }
}

fn log(record: &Record, news: &News) {
    match news {
        News::JobAccepted => job_line!(Level::DEBUG, record, "job accepted"),
        News::JobEnded(status) => match status.state() {
            State::Succeeded => job_line!(Level::DEBUG, record, "job succeeded"),
            State::Cancelled => job_line!(Level::INFO, record, "job cancelled"),
            _ => {
                let step = cause(record).map(|step| &record.job.plan.steps[step].name);
                job_line!(Level::WARN, record, step, error_kind = error_type(record), "job failed");
            }
        },
        News::Step(step, turn, status) => log_step(record, &record.job.plan.steps[*step].name, *turn, status),
    }
}

fn log_step(record: &Record, step: &str, turn: Turn, status: &StepStatus) {
    let error = status.error.as_ref();
    macro_rules! step_line {
        ($level:expr, $message:literal) => {
            job_line!(
                $level,
                record,
                step,
                attempt = status.attempts,
                worker = Some(&status.worker).filter(|worker| !worker.is_empty()),
                error_kind = error.map(|error| error.kind().name()),
                error_code = error.map(|error| &error.code).filter(|code| !code.is_empty()),
                statement = error.map(|error| error.statement).filter(|number| *number > 0),
                $message
            )
        };
    }
    match (turn, error.map(|error| error.kind())) {
        (Turn::AttemptLost, _) => step_line!(Level::WARN, "attempt lost with its worker"),
        (Turn::Retried, _) => step_line!(Level::WARN, "attempt failed, and the step will be tried again"),
        (Turn::Ended, Some(ErrorKind::InDoubt)) => step_line!(Level::ERROR, "step in doubt: check what it committed"),
        // The steps that a failure brings down can be thousands.
        (Turn::Ended, _) if status.state == State::Failed && status.started_at.is_some() => {
            step_line!(Level::WARN, "step failed");
        }
        (Turn::Ended, _) => {}
    }
}

fn cause(record: &Record) -> Option<usize> {
    record.job.steps.iter().find_map(|status| status.blocked_by)
}

fn error_type(record: &Record) -> &'static str {
    let error = cause(record).and_then(|step| record.job.steps[step].error.as_ref());
    error.map_or("_OTHER", |error| error.kind().name())
}

fn system_time(time: Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + time.since(Time(0))
}

/// Of the run that has ended, with its time in the queue.
fn duration(status: &JobStatus) -> Duration {
    status.ended.map_or(Duration::ZERO, |(_, end)| end.since(status.rerun_at.unwrap_or(status.created_at)))
}

fn trace_job(record: &Record, status: &JobStatus) {
    let (Some(submit), Some((state, end))) = (&record.submission.traceparent, status.ended) else { return };
    let (plan, flow) = (&record.job.plan, &record.submission.origin.flow);
    let mut attributes = vec![
        ("phaseline.job.id", record.id.clone()),
        ("phaseline.job.name", plan.name.clone()),
        ("phaseline.job.state", state.name().into()),
        ("phaseline.project", record.project.clone()),
        ("phaseline.pool", plan.pool.clone()),
    ];
    attributes.extend(flow.as_ref().map(|flow| ("phaseline.flow.name", flow.name.clone())));
    let span = PastSpan {
        name: format!("{} {}", if status.reruns == 0 { "job" } else { "rerun" }, plan.name),
        id: Some(record.span_id(status.reruns)),
        start: system_time(end - duration(status)),
        end: system_time(end),
        attributes,
        error_type: (state == State::Failed).then(|| error_type(record)),
    };
    span.record(submit);
}

/// A worker that dies takes its open spans with it.
fn trace_loss(record: &Record, step: usize, status: &StepStatus, now: Time) {
    let Some(job) = record.traceparent() else { return };
    let span = PastSpan {
        name: format!("lost {}", record.job.plan.steps[step].name),
        id: None,
        start: system_time(status.settling().map_or(now, |settling| settling.attempt.at)),
        end: system_time(now),
        attributes: vec![("phaseline.job.id", record.id.clone()), ("phaseline.worker", status.worker.clone())],
        error_type: Some(WORKER_LOST),
    };
    span.record(&job);
}
