//! The job's state machine: a pure function from a job, an event and the time to the next job and its effects.
//!
//! The cascade, retries, timeouts, settling and cancel are decided here and nowhere else.

mod ahead;
mod attempt;
mod cascade;
mod history;
mod news;
mod rerun;
mod status;
mod stop;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub use ahead::Passed;
pub use history::{Attempt, outline};
pub use news::{News, Turn};
use phaseline_proto::v1::{self, Account, Effect, Error, Settled, State, Success};
use serde::{Deserialize, Serialize};
pub use status::{Claim, Job, JobStatus, Settling, StepStatus, Task};

use crate::time::Time;

#[derive(Debug, Clone)]
#[allow(clippy::large_enum_variant, reason = "it is boxed whole where it waits")]
pub enum Event {
    Claim {
        step: usize,
        serial: u32,
        by: Claimant,
    },
    /// `passed`, here and below, are the steps that the worker ran ahead through. It goes no further unasked.
    CatchUp {
        token: String,
        passed: Vec<Passed>,
    },
    WaiveReceipt {
        token: String,
        passed: Vec<Passed>,
        reason: String,
    },
    /// `next` claims a task that the report makes ready, which then needs no message.
    Report {
        token: String,
        passed: Vec<Passed>,
        outcome: Outcome,
        next: Option<Claimant>,
    },
    LeaseExpired {
        token: String,
    },
    /// A deadline may have passed. Attempts and settling are given up only if workers have had time to be heard.
    Tick {
        may_give_up: bool,
    },
    Cancel {
        force: bool,
    },
    Rerun {
        from: Option<String>,
        force: bool,
        key: String,
    },
}

#[derive(Debug, Clone)]
pub struct Claimant {
    pub token: String,
    pub worker: String,
    /// The database that each connection points at now.
    pub targets: Arc<BTreeMap<String, String>>,
}

#[derive(Debug, Clone)]
pub enum Outcome {
    Success(Success),
    Failure(Failure, Effect),
    Settled(Settled),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// `None` if the attempt stopped because it was told to.
    pub error: Option<Error>,
    pub transient: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<Box<Account>>,
}

impl From<v1::Failure> for Failure {
    fn from(v1::Failure { error, transient, account, .. }: v1::Failure) -> Self {
        Self { error, transient, account }
    }
}

/// What must be stored with the job's next state.
#[derive(Debug, Default)]
pub struct Effects {
    pub job_changed: bool,
    pub changed_steps: BTreeSet<usize>,
    /// Lines for the job's log, each with its step.
    pub log: Vec<(Option<usize>, String)>,
    pub news: Vec<News>,
    /// Each changed step as it was, until the event is over.
    marks: Vec<(usize, news::Mark)>,
}

/// The event changed nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refused {
    /// It comes from an attempt that does not hold the task, or names a task that is gone.
    Stale,
    /// A person asked for something that cannot be done, for this reason.
    Impossible(String),
}

/// The time, and the limits that are not the job's own.
#[derive(Debug, Clone, Copy)]
pub struct Moment {
    pub now: Time,
    /// How long to try to find out what became of a lost attempt.
    pub settle_timeout: Duration,
}

impl Job {
    /// Readies the first steps of a new job.
    pub fn start(&mut self, moment: Moment) -> Effects {
        let mut transition = Transition { job: self, moment, effects: Effects::default() };
        transition.effects.job_changed = true;
        transition.advance();
        transition.finish(false, None)
    }

    pub fn apply(&mut self, event: Event, moment: Moment) -> Result<Effects, Refused> {
        let (was_open, reruns) = (self.status.ended.is_none(), self.status.reruns);
        let mut transition = Transition { job: self, moment, effects: Effects::default() };
        match event {
            Event::Claim { step, serial, by } => transition.claim(step, serial, by)?,
            Event::CatchUp { token, passed } => transition.catch_up(&token, passed)?,
            Event::WaiveReceipt { token, passed, reason } => {
                transition.catch_up(&token, passed)?;
                transition.waive_receipt(&token, reason)?;
            }
            Event::Report { token, passed, outcome, next } => {
                if !matches!(outcome, Outcome::Settled(_)) && transition.job.held_by(&token).is_some() {
                    transition.catch_up(&token, passed)?;
                }
                transition.report(&token, outcome)?;
                next.map_or(Ok(()), |next| transition.claim_next(next))?;
            }
            Event::LeaseExpired { token } => transition.lease_expired(&token)?,
            Event::Tick { may_give_up } => transition.tick(may_give_up),
            Event::Cancel { force } => transition.cancel(force),
            Event::Rerun { from, force, key } => transition.rerun(from.as_deref(), force, key)?,
        }
        transition.advance();
        Ok(transition.finish(was_open, Some(reruns)))
    }
}

/// One event's changes to a job.
struct Transition<'a> {
    job: &'a mut Job,
    moment: Moment,
    effects: Effects,
}

impl Transition<'_> {
    fn status(&mut self) -> &mut JobStatus {
        self.effects.job_changed = true;
        &mut self.job.status
    }

    fn step(&mut self, step: usize) -> &mut StepStatus {
        self.effects.job_changed = true;
        if self.effects.changed_steps.insert(step) {
            self.effects.marks.push((step, news::Mark::of(&self.job.steps[step])));
        }
        Arc::make_mut(&mut self.job.steps[step])
    }

    fn log(&mut self, step: Option<usize>, text: String) {
        self.effects.log.push((step, text));
    }

    fn give_task(&mut self, step: usize, task: Task) {
        let status = self.step(step);
        status.serial += 1;
        status.task = Some(task);
    }

    fn end(&mut self, step: usize, state: State, error: Option<Error>) -> &mut StepStatus {
        let now = self.moment.now;
        let status = self.step(step);
        (status.state, status.error, status.task) = (state, error, None);
        status.finished_at = status.started_at.map(|_| now);
        status
    }

    /// Fails a step, and with it the job unless the step may fail.
    fn fail(&mut self, step: usize, error: Error) {
        let tolerated = self.job.plan.steps[step].policy.continue_on_error;
        self.log(Some(step), format!("failed: {}", error.message));
        self.end(step, State::Failed, Some(error)).blocked_by = (!tolerated).then_some(step);
    }

    /// Tasks carry the job's deadline and its order to stop, so they are stored again when either changes.
    fn touch_tasks(&mut self) {
        for step in 0..self.job.steps.len() {
            if self.job.steps[step].task.is_some() {
                self.step(step);
            }
        }
    }
}
