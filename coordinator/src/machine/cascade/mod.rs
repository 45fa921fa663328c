//! Which steps start, which fail because another did, and when the job ends.

mod chain;

use std::ops::Range;
use std::time::Duration;

use phaseline_proto::v1::{Error, ErrorKind, State};
use phaseline_spec::plan::{Execution, Phase, When};

use super::{Task, Transition};

/// `finally` gets the job's timeout afresh, and at least this.
const LEAST_FINALLY_TIME: Duration = Duration::from_secs(3600);

impl Transition<'_> {
    pub(super) fn advance(&mut self) {
        if self.job.status.ended.is_some() {
            return;
        }
        self.follow_chain();
        let plan = self.job.plan.clone();
        let (mut start, mut blocker) = (0, None);
        for steps in plan.steps.chunk_by(|a, b| a.phase == b.phase) {
            let phase = start..start + steps.len();
            if steps[0].phase == Phase::Finally && self.job.status.outcome.is_none() {
                let (outcome, now) = (self.outcome_of(0..start), self.moment.now);
                let status = self.status();
                status.outcome = Some(outcome);
                status.deadline = Some(now + plan.timeout.max(LEAST_FINALLY_TIME));
            }
            self.decide_phase(phase.clone(), blocker);
            let statuses = &self.job.steps[phase.clone()];
            if !statuses.iter().all(|status| status.state.has_ended()) {
                return;
            }
            blocker = blocker.or_else(|| statuses.iter().find_map(|status| status.blocked_by));
            start = phase.end;
        }
        let outcome = self.outcome_of(0..start);
        self.status().ended = Some((outcome, self.moment.now));
        if outcome == State::Failed {
            self.status().cause = self.job.cause();
        }
    }

    /// A cancel that came too late to stop any step leaves the job succeeded.
    fn outcome_of(&self, steps: Range<usize>) -> State {
        let steps = &self.job.steps[steps];
        if steps.iter().any(|status| self.job.is_failed_by(status)) {
            State::Failed
        } else if steps.iter().any(|status| status.state == State::Cancelled) {
            State::Cancelled
        } else {
            State::Succeeded
        }
    }

    /// `blocker` failed an earlier phase.
    fn decide_phase(&mut self, phase: Range<usize>, blocker: Option<usize>) {
        let mut ended: Vec<usize> = phase.filter(|&step| self.decide(step, blocker)).collect();
        if ended.is_empty() {
            return;
        }
        // `needs` may point forwards, so one step's end can decide an earlier one.
        let waiters = self.job.waiters();
        while let Some(step) = ended.pop() {
            ended.extend(waiters[step].iter().filter(|&&waiter| self.decide(waiter, blocker)));
        }
    }

    /// Starts or ends a waiting step, if those before it have ended. Returns whether it ended the step.
    fn decide(&mut self, step: usize, blocker: Option<usize>) -> bool {
        let (planned, steps) = (&self.job.plan.steps[step], &self.job.steps);
        let waiting = steps[step].state == State::Queued && steps[step].task.is_none();
        if !waiting || !self.job.after(step).all(|before| steps[before].state.has_ended()) {
            return false;
        }
        let blocker = match planned.phase {
            Phase::Finally => None,
            _ => blocker.or_else(|| self.job.after(step).find_map(|before| steps[before].blocked_by)),
        };
        let succeeded = self.job.status.outcome == Some(State::Succeeded);
        let wanted = match planned.policy.when {
            When::Always => true,
            When::Success => succeeded,
            When::Failure => !succeeded,
        };
        if !wanted || planned.policy.execution == Execution::Disabled {
            // The failure passes through a skipped step to those that wait on it.
            self.end(step, State::Skipped, None).blocked_by = blocker;
        } else if let Some(cause) = blocker {
            let error = self.upstream(cause);
            self.end(step, State::Failed, Some(error)).blocked_by = blocker;
        } else if let Some(stop) = self.job.stop_of(step) {
            self.end_stopped(step, stop.reason);
        } else if let Some(error) = self.missing_input(step) {
            self.fail(step, error);
        } else {
            self.give_task(step, Task::default());
        }
        self.job.steps[step].state.has_ended()
    }

    fn upstream(&self, cause: usize) -> Error {
        Error::new(ErrorKind::Upstream, format!("not run: {} failed", self.job.plan.steps[cause].name))
    }

    fn missing_input(&self, step: usize) -> Option<Error> {
        let missing = self.job.plan.steps[step].reads.iter().find(|read| self.job.dataset(read).is_none())?;
        let maker = self.job.dataset_maker(missing);
        if self.job.steps[maker].state == State::Failed {
            return Some(self.upstream(maker));
        }
        let name = &self.job.plan.steps[maker].name;
        let message = if self.job.steps[maker].dataset_dropped {
            format!("the dataset of {name} is not kept; rerun from {name} or an earlier step")
        } else {
            format!("{name} made no dataset to read; end its script with a query, or name another `input`")
        };
        Some(Error::new(ErrorKind::Data, message))
    }
}
