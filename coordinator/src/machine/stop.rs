//! Cancel, and every deadline.

use std::time::Duration;

use phaseline_proto::v1::{Effect, Error, ErrorKind, State};
use phaseline_spec::plan::Phase;

use super::status::{Stop, StopReason};
use super::{Failure, Job, Transition};
use crate::time::Time;

/// Workers stop their own queries. One that has not done so this much later is treated as lost.
const STOP_GRACE: Duration = Duration::from_secs(30);

impl Job {
    pub(super) fn stop_of(&self, step: usize) -> Option<Stop> {
        if self.plan.steps[step].phase == Phase::Finally { self.status.finally_stop } else { self.status.stop }
    }

    /// The step's worker must be told to stop. Settling is never stopped: the report has to be true.
    pub fn must_stop(&self, step: usize) -> bool {
        self.stop_of(step).is_some() && self.steps[step].settling().is_none()
    }

    /// When the step's task next needs an [`Event::Tick`](super::Event::Tick).
    pub fn task_deadline(&self, step: usize) -> Option<Time> {
        let job_deadline = self.status.deadline.filter(|_| self.stop_of(step).is_none());
        job_deadline.into_iter().chain(self.give_up_at(step)).min()
    }

    fn give_up_at(&self, step: usize) -> Option<Time> {
        if let Some(settling) = self.steps[step].settling() {
            return Some(settling.deadline);
        }
        let claim = self.steps[step].claim()?;
        let timeout = self.plan.steps[step].policy.timeout.map(|timeout| claim.at + timeout);
        timeout.into_iter().chain(self.stop_of(step).map(|stop| stop.at)).min().map(|time| time + STOP_GRACE)
    }
}

impl Transition<'_> {
    pub(super) fn cancel(&mut self, force: bool) {
        if self.job.status.ended.is_some() {
            return;
        }
        if self.job.status.outcome.is_none() {
            self.stop(StopReason::Cancelled, false);
        }
        if force && self.job.plan.steps.last().is_some_and(|step| step.phase == Phase::Finally) {
            self.stop(StopReason::Cancelled, true);
        }
    }

    pub(super) fn tick(&mut self, may_give_up: bool) {
        let (status, now) = (&self.job.status, self.moment.now);
        if status.ended.is_none() && status.deadline.is_some_and(|deadline| deadline <= now) {
            self.stop(StopReason::TimedOut, status.outcome.is_some());
        }
        for step in 0..self.job.steps.len() {
            if !may_give_up || self.job.give_up_at(step).is_none_or(|time| now < time) {
                continue;
            }
            if self.job.steps[step].settling().is_some() {
                let reason = format!("no worker could settle it within {:?}", self.moment.settle_timeout);
                self.give_up_settling(step, &reason);
            } else if let Some(claim) = self.job.steps[step].claim().cloned() {
                let timeout = Error::new(ErrorKind::Timeout, "timed out, and its worker did not stop it");
                let error = self.job.stop_of(step).is_none().then_some(timeout);
                self.attempt_failed(step, claim, Failure { error, transient: false, account: None }, Effect::Unknown);
            }
        }
    }

    /// Stops the five phases, or `finally`. Claimed steps end when their workers report.
    fn stop(&mut self, reason: StopReason, finally: bool) {
        if (if finally { self.job.status.finally_stop } else { self.job.status.stop }).is_some() {
            return;
        }
        let stop = Some(Stop { reason, at: self.moment.now });
        let status = self.status();
        *(if finally { &mut status.finally_stop } else { &mut status.stop }) = stop;
        let what = if finally { "`finally`" } else { "the job" };
        let how = if reason == StopReason::Cancelled { "was cancelled" } else { "timed out" };
        self.log(None, format!("{what} {how}"));
        self.touch_tasks();
        for step in 0..self.job.steps.len() {
            let status = &self.job.steps[step];
            if status.task.is_some() && status.claim().is_none() && self.job.must_stop(step) {
                self.end_stopped(step, reason);
            }
        }
    }

    pub(super) fn end_stopped(&mut self, step: usize, reason: StopReason) {
        match reason {
            StopReason::Cancelled => {
                self.end(step, State::Cancelled, None);
            }
            StopReason::TimedOut => {
                let message = match self.job.plan.steps[step].phase {
                    Phase::Finally => "`finally` ran out of time".into(),
                    _ => format!("the job passed its timeout of {:?}", self.job.plan.timeout),
                };
                // `continue_on_error` does not outlast the job.
                self.end(step, State::Failed, Some(Error::new(ErrorKind::Timeout, message))).blocked_by = Some(step);
            }
        }
    }
}
