//! The picture of a job: a column for each phase, with the steps that matter most.

use phaseline_proto::v1::{Job, State};

use super::step::Shown;

const STEPS_IN_A_COLUMN: usize = 5;

pub struct Column<'a> {
    pub name: &'a str,
    pub look: &'static str,
    /// In the job's order.
    pub steps: Vec<&'a Shown<'a>>,
    pub succeeded: usize,
    pub total: usize,
    /// The page of the list of steps on which it starts.
    pub page: usize,
}

pub fn columns<'a>(job: &'a Job, all: &'a [Shown<'a>]) -> Vec<Column<'a>> {
    let columns = job.phases.iter().zip(all.chunk_by(|_, next| !next.opens_phase)).map(|(phase, own)| {
        let mut steps: Vec<_> = own.iter().collect();
        let urgency = |shown: &Shown| (!shown.is_cause, !shown.failed_itself(), shown.step.state() != State::Running);
        let focus = own.iter().min_by_key(|shown| urgency(shown)).map_or(0, |shown| shown.position);
        steps.sort_by_key(|shown| (urgency(shown), shown.position.abs_diff(focus)));
        steps.truncate(STEPS_IN_A_COLUMN);
        steps.sort_by_key(|shown| shown.position);
        let is_blocked = phase.state() == State::Failed && !own.iter().any(Shown::failed_itself);
        Column {
            name: &phase.name,
            look: if is_blocked { "blocked" } else { phase.state().name() },
            succeeded: own.iter().filter(|shown| shown.step.state() == State::Succeeded).count(),
            total: own.len(),
            page: own[0].position / super::STEPS_ON_A_PAGE + 1,
            steps,
        }
    });
    columns.collect()
}
