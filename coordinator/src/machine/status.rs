//! What the machine remembers of a job. These types are stored as JSON, so their field names are a format.

use std::sync::Arc;

use phaseline_proto::is_default;
use phaseline_proto::v1::{Account, Error, ErrorKind, Guarantee, State, Success};
use phaseline_spec::plan::{Access, Action, DatasetRef, Phase, Plan, Purpose};
use serde::{Deserialize, Serialize};

use super::{Attempt, Failure};
use crate::time::Time;

#[derive(Debug, Clone)]
pub struct Job {
    pub plan: Arc<Plan>,
    pub status: JobStatus,
    /// By position in the plan. Shared, so that a snapshot of a large job is cheap.
    pub steps: Vec<Arc<StepStatus>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobStatus {
    pub created_at: Time,
    #[serde(skip_serializing_if = "is_default")]
    pub started_at: Option<Time>,
    /// Of the five phases, and later of `finally`.
    #[serde(skip_serializing_if = "is_default")]
    pub deadline: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub stop: Option<Stop>,
    #[serde(skip_serializing_if = "is_default")]
    pub finally_stop: Option<Stop>,
    /// How the five phases ended, fixed when `finally` starts.
    #[serde(skip_serializing_if = "is_default")]
    pub outcome: Option<State>,
    #[serde(skip_serializing_if = "is_default")]
    pub ended: Option<(State, Time)>,
    /// Of a failed job. It quotes no value.
    #[serde(skip_serializing_if = "is_default")]
    pub cause: String,
    #[serde(skip_serializing_if = "is_default")]
    pub reruns: u32,
    /// When the latest was asked for.
    #[serde(skip_serializing_if = "is_default")]
    pub rerun_at: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub rerun_keys: Vec<String>,
    /// Between the end of each run and its rerun.
    #[serde(skip_serializing_if = "is_default")]
    pub idle_micros: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    pub reason: StopReason,
    pub at: Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    Cancelled,
    TimedOut,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepStatus {
    /// `Running` from the first claim until the step ends, between attempts too.
    pub state: State,
    /// A step that has not ended and has no task waits for other steps.
    #[serde(skip_serializing_if = "is_default")]
    pub task: Option<Task>,
    /// Counts the step's tasks, so that an old message cannot claim a new one.
    pub serial: u32,
    /// Counts deliberate repeats of the step. Each generation commits at most once.
    #[serde(skip_serializing_if = "is_default")]
    pub generation: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub attempts: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub retries_used: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub workers_lost: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub started_at: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub finished_at: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub worker: String,
    #[serde(skip_serializing_if = "is_default")]
    pub success: Option<Success>,
    /// The dataset in `success` went when the job succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub dataset_dropped: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<Error>,
    /// Why an attempt that may have taken effect ran without the receipt that the plan meant it to write.
    #[serde(skip_serializing_if = "is_default")]
    pub no_receipt: Option<String>,
    /// Some of its work may be committed, or an attempt in doubt was followed by another.
    #[serde(skip_serializing_if = "is_default")]
    pub partly_committed: bool,
    /// Before a rerun it succeeded, or may have committed a part.
    #[serde(skip_serializing_if = "is_default")]
    pub took_effect_before: bool,
    /// The step whose failure keeps everything after this one from running; it may be this one.
    #[serde(skip_serializing_if = "is_default")]
    pub blocked_by: Option<usize>,
    /// In a rerun, the steps that run again and that this one follows by way of steps that do not.
    #[serde(skip_serializing_if = "is_default")]
    pub also_after: Vec<usize>,
    /// The attempts that the rest of the status no longer tells of.
    #[serde(skip_serializing_if = "is_default")]
    pub history: Vec<Attempt>,
    /// When the latest attempt started, unless that is `started_at`.
    #[serde(skip_serializing_if = "is_default")]
    pub retried_at: Option<Time>,
    /// Of the latest attempt, if it failed and its worker said so.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_account: Option<Box<Account>>,
}

impl Default for StepStatus {
    fn default() -> Self {
        Self {
            state: State::Queued,
            task: None,
            serial: 0,
            generation: 0,
            attempts: 0,
            retries_used: 0,
            workers_lost: 0,
            started_at: None,
            finished_at: None,
            worker: String::new(),
            success: None,
            dataset_dropped: false,
            error: None,
            no_receipt: None,
            partly_committed: false,
            took_effect_before: false,
            blocked_by: None,
            also_after: Vec::new(),
            history: Vec::new(),
            retried_at: None,
            failed_account: None,
        }
    }
}

/// Work for a worker: an attempt, or the settling of one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    #[serde(skip_serializing_if = "is_default")]
    pub not_before: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub claim: Option<Claim>,
    #[serde(skip_serializing_if = "is_default")]
    pub settling: Option<Settling>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub token: String,
    pub at: Time,
    /// The database that the step's connection pointed at. Only that one can settle the attempt.
    pub target: Option<String>,
    /// Until the worker is heard from again: how many later steps it may have run ahead through.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ahead: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Settling {
    pub attempt: Claim,
    /// What the attempt failed with, should it turn out not to have committed.
    pub cause: Failure,
    pub deadline: Time,
    pub tries: u32,
}

impl JobStatus {
    /// A rerun is queued too, until its time starts to run.
    pub fn state(&self) -> State {
        match (self.ended, self.started_at.and(self.deadline)) {
            (Some((state, _)), _) => state,
            (None, Some(_)) => State::Running,
            (None, None) => State::Queued,
        }
    }
}

impl Task {
    pub fn is_ready(&self) -> bool {
        self.claim.is_none() && self.not_before.is_none()
    }
}

impl StepStatus {
    pub fn claim(&self) -> Option<&Claim> {
        self.task.as_ref()?.claim.as_ref()
    }

    pub fn settling(&self) -> Option<&Settling> {
        self.task.as_ref()?.settling.as_ref()
    }

    /// It has ended without an attempt since the job was submitted or rerun.
    pub fn never_ran(&self) -> bool {
        self.state.has_ended() && self.started_at.is_none() && !self.is_in_doubt()
    }

    pub fn is_in_doubt(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.kind() == ErrorKind::InDoubt)
    }
}

impl Job {
    /// Every step waits until [`Job::start`].
    pub fn new(plan: Arc<Plan>, status: JobStatus) -> Self {
        let waiting = Arc::new(StepStatus::default());
        Self { steps: vec![waiting; plan.steps.len()], plan, status }
    }

    pub fn position(&self, name: &str) -> Result<usize, String> {
        self.plan.steps.iter().position(|step| step.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names: Vec<&str> = self.plan.steps.iter().take(20).map(|step| step.name.as_str()).collect();
            let name: String = name.chars().take(100).collect();
            format!("the job has no step `{name}`; its steps are {}", names.join(", "))
        })
    }

    /// The step whose task is claimed under `token`.
    pub fn held_by(&self, token: &str) -> Option<(usize, &Claim)> {
        let mut claims = self.steps.iter().enumerate().filter_map(|(step, status)| Some((step, status.claim()?)));
        claims.find(|(_, claim)| claim.token == token)
    }

    /// The steps of its phase that end before `step` starts.
    pub(super) fn after(&self, step: usize) -> impl Iterator<Item = usize> {
        self.plan.steps[step].after.iter().chain(&self.steps[step].also_after).copied()
    }

    /// By step: those that have it in their [`after`](Self::after).
    pub(super) fn waiters(&self) -> Vec<Vec<usize>> {
        let mut waiters = vec![vec![]; self.steps.len()];
        for step in 0..self.steps.len() {
            self.after(step).for_each(|before| waiters[before].push(step));
        }
        waiters
    }

    /// In a validation no step stops another, yet any failure counts.
    pub fn is_failed_by(&self, step: &StepStatus) -> bool {
        step.blocked_by.is_some() || (self.plan.purpose == Purpose::Validate && step.state == State::Failed)
    }

    pub fn guarantee(&self, step: usize) -> Guarantee {
        let planned = &self.plan.steps[step];
        match planned.action.access() {
            None | Some(Access::Read) => Guarantee::Repeatable,
            Some(Access::Transaction | Access::EachRow) if self.steps[step].no_receipt.is_none() => {
                Guarantee::ExactlyOnce
            }
            _ if planned.policy.idempotent => Guarantee::AtLeastOnce,
            _ => Guarantee::AtMostOnce,
        }
    }

    /// A later attempt goes on after the rows that this one committed.
    pub fn resumes(&self, step: usize) -> bool {
        self.plan.steps[step].action.access() == Some(Access::EachRow) && self.steps[step].no_receipt.is_none()
    }

    /// `read`, and for as long as a transform passes its input on, the dataset that this comes from.
    fn passed_on<'a>(&'a self, read: &'a DatasetRef) -> impl Iterator<Item = &'a DatasetRef> {
        std::iter::successors(Some(read), |&&DatasetRef { step, errors, .. }| {
            let planned = &self.plan.steps[step];
            let input = planned.input.as_ref().filter(|_| planned.phase == Phase::Transform && !errors)?;
            let passes_on = !self.may_make_dataset(step) || planned.policy.continue_on_error;
            (passes_on && self.own_dataset(step).is_none()).then_some(input)
        })
    }

    /// The steps that `read` goes through, back to its maker.
    pub(super) fn dataset_line<'a>(&'a self, read: &'a DatasetRef) -> impl Iterator<Item = usize> {
        self.passed_on(read).map(|read| read.step)
    }

    pub(super) fn dataset_maker(&self, read: &DatasetRef) -> usize {
        self.dataset_line(read).last().unwrap_or(read.step)
    }

    /// The path of the dataset that stands for `read`.
    pub fn dataset(&self, read: &DatasetRef) -> Option<&str> {
        let made = self.passed_on(read).last()?;
        let maker = Some(&self.steps[made.step]).filter(|maker| !maker.dataset_dropped)?;
        let path =
            maker.success.as_ref().map(|made_by| if made.errors { &made_by.errors_dataset } else { &made_by.dataset });
        path.map(String::as_str).filter(|path| !path.is_empty())
    }

    /// Whether a script ends in a query is only known once it has succeeded.
    pub(super) fn may_make_dataset(&self, step: usize) -> bool {
        match &self.plan.steps[step].action {
            Action::Sql(sql) if !sql.makes_dataset => false,
            Action::Check(_) => false,
            _ => self.steps[step].success.is_none() || self.was_streamed(step) || self.own_dataset(step).is_some(),
        }
    }

    pub(super) fn own_dataset(&self, step: usize) -> Option<&str> {
        self.steps[step].success.as_ref().map(|success| success.dataset.as_str()).filter(|path| !path.is_empty())
    }
}
