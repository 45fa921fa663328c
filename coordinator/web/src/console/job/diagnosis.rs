//! What the person on call needs first: what failed or was cancelled, why, what was committed, and what to do.

use phaseline_proto::WORKER_LOST;
use phaseline_proto::v1::{Error, ErrorKind, Guarantee, Job, Purpose, State, StepDetail};
use tonic::Status;

use super::step::{self, Shown};
use crate::console::show::Line;
use crate::console::viewer::Viewer;

const LINES_SHOWN: usize = 13;
/// Of a list of steps in a sentence.
pub const NAMES_SHOWN: usize = 4;

type Steps<'a> = Vec<&'a Shown<'a>>;

pub struct Diagnosis<'a> {
    pub cause: &'a Shown<'a>,
    /// `None` if the step was cancelled.
    pub error: Option<&'a Error>,
    pub detail: StepDetail,
    /// Around the line that failed.
    pub lines: Vec<Line>,
    /// The page of the flow's script, if that is what needs mending.
    pub script: Option<String>,
    /// The steps that could write, and succeeded.
    pub succeeded: Steps<'a>,
    /// The other steps that did not succeed, and may have left changes all the same.
    pub left_changes: Steps<'a>,
    /// The steps that can write, and are at work.
    pub running: Steps<'a>,
    pub also_failed: Steps<'a>,
    pub risky: Steps<'a>,
    pub blocked: Steps<'a>,
}

impl<'a> Diagnosis<'a> {
    pub async fn of(viewer: &Viewer, job: &Job, steps: &'a [Shown<'a>]) -> Result<Option<Self>, Status> {
        let Some(cause) = cause(job, steps) else { return Ok(None) };
        let (error, detail) = (cause.step.error.as_ref(), step::detail(viewer, job, cause.step).await?);
        let those = |test: &dyn Fn(&Shown) -> bool| steps.iter().filter(|shown| test(shown)).collect::<Vec<_>>();
        let writers = |state| those(&|it| job.purpose() == Purpose::Run && can_write(it) && it.step.state() == state);
        Ok(Some(Self {
            lines: around_mark(step::listing(cause.step, &detail)),
            script: error.filter(|error| error.kind() == ErrorKind::Sql).and_then(|_| script_page(job, cause)),
            succeeded: writers(State::Succeeded),
            left_changes: those(&|shown| !shown.step.committed.is_empty() && shown.position != cause.position),
            running: writers(State::Running),
            also_failed: those(&|shown| shown.failed_itself() && shown.position != cause.position),
            risky: those(&|shown| shown.may_repeat_work()),
            blocked: those(&|shown| shown.is_blocked() && shown.step.committed.is_empty()),
            cause,
            error,
            detail,
        }))
    }

    pub fn what_happened(&self) -> &'static str {
        match self.error.map(Error::kind) {
            None if self.cause.step.started_at.is_none() => "was cancelled before it started",
            None => "was cancelled",
            Some(ErrorKind::InDoubt) => "is in doubt",
            Some(ErrorKind::Timeout) => "timed out",
            Some(_) => "failed",
        }
    }

    pub fn place(&self) -> String {
        let (statement, line) = self.error.map_or((0, 0), |error| (error.statement, error.line));
        match (statement, self.detail.total_statements, line) {
            (_, _, 0) => String::new(),
            (1.., total @ 2.., _) => format!(" at statement {statement} of {total}, line {line}"),
            _ => format!(" at line {line}"),
        }
    }

    pub fn others_left_nothing(&self) -> bool {
        self.succeeded.is_empty() && self.left_changes.is_empty() && self.running.is_empty()
    }

    /// The error's own hint, if it has one.
    pub fn advice(&self, job: &Job) -> &str {
        let Some(error) = self.error else { return "A rerun goes on with the steps that were cancelled." };
        match error.kind() {
            _ if self.script.is_some() => {
                "Edit the script, and run the flow again. A rerun repeats this job's old SQL, so it helps only if the \
                 fault was in the data or the database."
            }
            _ if !error.hint.is_empty() => &error.hint,
            _ if job.purpose() != Purpose::Run => "Mend the job, and try it again.",
            ErrorKind::InDoubt => "Look in the database to see whether the step took effect.",
            _ if error.code == WORKER_LOST => "See in the worker's log whether it was killed or cut off, and rerun.",
            ErrorKind::Sql => "Mend the data or the database, and rerun. A change to the SQL needs a new job.",
            ErrorKind::Data | ErrorKind::Check => {
                "Mend the data at its source, and rerun from the step that reads it. A file that was sent with the job \
                 needs a new job."
            }
            ErrorKind::Connection => "Check that the database can be reached, and rerun.",
            ErrorKind::Timeout => {
                "Look for locks or load on the database, and rerun. A longer timeout needs a new job."
            }
            _ => "Read the log below, and rerun.",
        }
    }
}

fn cause<'a>(job: &Job, steps: &'a [Shown<'a>]) -> Option<&'a Shown<'a>> {
    // While `finally` runs, or after a cancel, the job names no cause.
    let has_failed = |name| job.phases.iter().any(|phase| phase.name == name && phase.state() == State::Failed);
    let failed = || steps.iter().find(|shown| shown.failed_itself() && has_failed(shown.phase));
    let cancelled = || {
        let cancelled = steps.iter().filter(|shown| shown.step.state() == State::Cancelled);
        cancelled.min_by_key(|shown| (shown.step.started_at.is_none(), shown.step.committed.is_empty()))
    };
    steps.iter().find(|shown| shown.is_cause).or_else(failed).or_else(cancelled)
}

fn script_page(job: &Job, shown: &Shown) -> Option<String> {
    let script: i64 = shown.step.name.strip_prefix("script_")?.parse().ok()?;
    Some(format!("/flows/{}/scripts/{script}", job.flow.as_ref()?.id))
}

fn can_write(shown: &Shown) -> bool {
    shown.step.guarantee() != Guarantee::Repeatable || shown.phase == "publish"
}

fn around_mark(lines: Vec<Line>) -> Vec<Line> {
    let marked = lines.iter().position(|line| line.is_marked).unwrap_or(0);
    let first = marked.saturating_sub(LINES_SHOWN / 2).min(lines.len().saturating_sub(LINES_SHOWN));
    lines.into_iter().skip(first).take(LINES_SHOWN).collect()
}
