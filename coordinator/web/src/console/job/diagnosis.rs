//! What the person on call needs first: what failed, why, what was committed, and what to do.

use phaseline_proto::v1::{Error, ErrorKind, Guarantee, Job, Purpose, State, StepDetail};
use tonic::Status;

use super::step::{self, Shown};
use crate::console::show::Line;
use crate::console::viewer::Viewer;

const LINES_SHOWN: usize = 13;
/// Of a list of steps in a sentence.
pub const NAMES_SHOWN: usize = 4;

pub struct Diagnosis<'a> {
    pub cause: &'a Shown<'a>,
    pub error: &'a Error,
    pub detail: StepDetail,
    /// Around the line that failed.
    pub lines: Vec<Line>,
    /// The steps that wrote and succeeded.
    pub committed: Vec<&'a Shown<'a>>,
    pub also_failed: Vec<&'a Shown<'a>>,
    pub risky: Vec<&'a Shown<'a>>,
    pub blocked: Vec<&'a Shown<'a>>,
}

impl<'a> Diagnosis<'a> {
    pub async fn of(viewer: &Viewer, job: &Job, steps: &'a [Shown<'a>]) -> Result<Option<Self>, Status> {
        let cause = steps.iter().find(|shown| shown.is_cause).or_else(|| {
            // While `finally` runs, or after a cancel, the job names no cause.
            let has_failed = |name| job.phases.iter().any(|phase| phase.name == name && phase.state() == State::Failed);
            steps.iter().find(|shown| shown.failed_itself() && has_failed(shown.phase))
        });
        let Some((cause, error)) = cause.and_then(|cause| Some((cause, cause.step.error.as_ref()?))) else {
            return Ok(None);
        };
        let detail = step::detail(viewer, job, cause.step).await?;
        let those = |test: &dyn Fn(&Shown) -> bool| steps.iter().filter(|shown| test(shown)).collect::<Vec<_>>();
        Ok(Some(Self {
            lines: around_mark(step::listing(cause.step, &detail)),
            committed: those(&|shown| job.purpose() == Purpose::Run && has_written(shown)),
            also_failed: those(&|shown| shown.failed_itself() && shown.position != cause.position),
            risky: those(&|shown| shown.is_risky()),
            blocked: those(&|shown| shown.is_blocked() && !shown.is_risky()),
            cause,
            error,
            detail,
        }))
    }

    pub fn what_happened(&self) -> &'static str {
        match self.error.kind() {
            ErrorKind::InDoubt => "is in doubt",
            ErrorKind::Timeout => "timed out",
            _ => "failed",
        }
    }

    pub fn place(&self) -> String {
        match (self.error.statement, self.detail.total_statements, self.error.line) {
            (_, _, 0) => String::new(),
            (statement @ 1.., total @ 2.., line) => format!(" at statement {statement} of {total}, line {line}"),
            (_, _, line) => format!(" at line {line}"),
        }
    }

    /// For an error that brings no hint of its own.
    pub fn advice(&self, job: &Job) -> &'static str {
        match self.error.kind() {
            _ if job.purpose() != Purpose::Run => "Mend the job, and try it again.",
            ErrorKind::Sql => "Mend the data or the database, and rerun. A change to the SQL needs a new job.",
            ErrorKind::Data | ErrorKind::Check => {
                "Mend the data at its source, and rerun from the step that reads it. A file that was sent with the job \
                 needs a new job."
            }
            ErrorKind::Connection => "Check that the database can be reached, and rerun.",
            ErrorKind::Timeout => {
                "Look for locks or load on the database, and rerun. A longer timeout needs a new job."
            }
            ErrorKind::InDoubt => "Look in the database to see whether the step took effect.",
            _ => "Read the log below, and rerun.",
        }
    }
}

fn has_written(shown: &Shown) -> bool {
    let writes = shown.step.guarantee() != Guarantee::Repeatable || shown.phase == "publish";
    writes && shown.step.state() == State::Succeeded
}

fn around_mark(lines: Vec<Line>) -> Vec<Line> {
    let marked = lines.iter().position(|line| line.is_marked).unwrap_or(0);
    let first = marked.saturating_sub(LINES_SHOWN / 2).min(lines.len().saturating_sub(LINES_SHOWN));
    lines.into_iter().skip(first).take(LINES_SHOWN).collect()
}
