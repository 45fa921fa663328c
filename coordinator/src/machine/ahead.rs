//! Running ahead: a claim can let its worker go on through the next few steps before it reports any of them.
//!
//! Only steps with a receipt in one database qualify. If the worker is lost unheard, settling then finds how far it got.
//!
//! The ingest of a streamed chain moves its claim in the same way, but starts no later step until that is stored. Lost
//! before, it is a plain read, which is neither found committed nor left in doubt.

use std::time::Duration;

use phaseline_proto::v1::{Error, ErrorKind, Guarantee, State, Success};
use phaseline_spec::plan::{Action, Execution, Phase, RetryOn};

use super::{Claim, Job, Refused, Task, Transition};

const MOST_STEPS_AHEAD: usize = 15;

/// A step that a worker finished and did not report by itself.
#[derive(Debug, Clone)]
pub struct Passed {
    pub success: Success,
    pub took: Duration,
}

impl Job {
    /// How many later steps the claim of the attempt that has just begun may move through.
    pub(super) fn steps_ahead(&self, step: usize) -> Option<usize> {
        self.quick_steps_after(step).or_else(|| self.steps_to_stream_into(step))
    }

    /// Only the very first attempt streams, so that a retry or a rerun keeps its dataset.
    fn steps_to_stream_into(&self, step: usize) -> Option<usize> {
        let is_first = self.plan.steps[step].phase == Phase::Ingest && self.steps[step].attempts == 1;
        let chain = is_first.then(|| self.plan.chain())??;
        let followers = &self.steps[step + 1..=*chain.end()];
        followers.iter().all(|status| status.state == State::Queued && status.attempts == 0).then_some(followers.len())
    }

    /// Those that are sure to come next, each alone, if all before them succeed.
    fn quick_steps_after(&self, step: usize) -> Option<usize> {
        let connection = self.connection_for_running_ahead(step)?;
        let follows = |&next: &usize| {
            let opens_phase = self.plan.steps[next].phase != self.plan.steps[next - 1].phase;
            self.steps[next].state == State::Queued
                && self.steps[next].task.is_none()
                && self.connection_for_running_ahead(next) == Some(connection)
                && self.after(next).max().map_or(opens_phase, |last| last == next - 1)
        };
        let ahead = (step + 1..self.steps.len()).take(MOST_STEPS_AHEAD).take_while(follows).count();
        let is_clear =
            || self.steps[..step].iter().all(|status| status.state.has_ended() && status.blocked_by.is_none());
        (ahead > 0 && is_clear()).then_some(ahead)
    }

    /// A step that may never have started is counted as lost with its worker, so it must be one that is retried.
    fn connection_for_running_ahead(&self, step: usize) -> Option<&str> {
        let planned = &self.plan.steps[step];
        let (Action::Sql(sql), policy) = (&planned.action, &planned.policy) else { return None };
        let is_plain = !sql.makes_dataset && planned.reads.is_empty() && sql.script.is_short();
        let is_retried = policy.retries > 0 && policy.retry_on.iter().any(|class| *class != RetryOn::Timeout);
        let always_runs = planned.phase != Phase::Finally && policy.execution != Execution::Disabled;
        let doubt_stops_job = !policy.idempotent && !policy.continue_on_error;
        (is_plain && is_retried && always_runs && doubt_stops_job && self.guarantee(step) == Guarantee::ExactlyOnce)
            .then_some(&sql.connection)
    }
}

impl Transition<'_> {
    /// The worker has finished the `passed` steps, is on the next, and goes no further unasked.
    pub(super) fn catch_up(&mut self, token: &str, passed: Vec<Passed>) -> Result<(), Refused> {
        let (mut step, mut claim) = self.held(token)?;
        let Some(ahead) = claim.ahead.take() else { return Ok(()) };
        for Passed { success, took } in passed.into_iter().take(ahead) {
            claim.at = self.moment.now.min(claim.at + took);
            self.succeed(step, success);
            if let Some(target) = self.job.streaming_to(step) {
                claim.target = Some(target.clone()).filter(|target| !target.is_empty());
            }
            self.step(step).finished_at = Some(claim.at);
            step += 1;
            self.begin_attempt(step, self.job.steps[step - 1].worker.clone(), claim.at);
            self.give_task(step, Task::default());
        }
        self.step(step).task.get_or_insert_default().claim = Some(claim);
        Ok(())
    }

    /// The lost attempt had committed `step`, so it may have gone on to the next. That one is lost with the worker,
    /// even if what gave the attempt up was the timeout of `step`.
    pub(super) fn settle_next(&mut self, step: usize, attempt: Claim) {
        let Some(ahead @ 1..) = attempt.ahead else { return };
        self.begin_attempt(step + 1, self.job.steps[step].worker.clone(), self.moment.now);
        self.start_settling(step + 1, Claim { ahead: Some(ahead - 1), ..attempt }, self.worker_lost(step));
    }

    /// What follows a step in doubt is in doubt too, if its worker was free to go on.
    pub(super) fn doubt_steps_ahead(&mut self, step: usize, attempt: &Claim) {
        let first = self.job.plan.steps[step].name.clone();
        for next in (step + 1..).take(attempt.ahead.unwrap_or(0)) {
            let message =
                format!("if {first} took effect, its worker may have gone on to this step before it was lost");
            let hint = format!("check {first} first");
            self.fail(next, Error { hint, ..Error::new(ErrorKind::InDoubt, message) });
        }
    }
}
