//! An attempt's life: claimed, then reported or lost; if its outcome is unknown, settled; then retried or final.

use std::time::Duration;

use phaseline_proto::WORKER_LOST;
use phaseline_proto::v1::{Account, Effect, Error, ErrorKind, Guarantee, State, Success};
use phaseline_spec::plan::{Access, Phase, RetryOn};

use super::{Claim, Claimant, Failure, Outcome, Refused, Settling, Task, Transition};
use crate::time::Time;

/// Whatever its `retries`, a step that has lost this many workers is taken to be what kills them.
pub(super) const MOST_WORKERS_LOST: u32 = 10;
/// Doubling stops here, unless `retry_interval` starts above it.
const LONGEST_BACKOFF: Duration = Duration::from_secs(600);
const FIRST_SETTLE_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_SETTLE_PAUSE: Duration = Duration::from_secs(5);

impl Transition<'_> {
    pub(super) fn claim(&mut self, step: usize, serial: u32, by: Claimant) -> Result<(), Refused> {
        let status = self.job.steps.get(step).filter(|status| status.serial == serial).ok_or(Refused::Stale)?;
        let task = status.task.as_ref().ok_or(Refused::Stale)?;
        if let Some(held) = &task.claim {
            // The same worker asks again, after a lost reply.
            return if held.token == by.token { Ok(()) } else { Err(Refused::Stale) };
        }
        let target = self.job.plan.steps[step].action.connection().and_then(|name| by.targets.get(name)).cloned();
        let mut claim = Claim { token: by.token, at: self.moment.now, target, ahead: None };
        if let Some(settling) = &task.settling {
            if settling.attempt.target != claim.target {
                self.give_up_settling(step, "its connection now points at another database");
                return Ok(());
            }
        } else {
            self.begin_attempt(step, by.worker, claim.at);
            claim.ahead = self.job.steps_ahead(step);
        }
        self.step(step).task.get_or_insert_default().claim = Some(claim);
        Ok(())
    }

    pub(super) fn begin_attempt(&mut self, step: usize, worker: String, at: Time) {
        let now = self.moment.now;
        let status = self.step(step);
        (status.state, status.worker) = (State::Running, worker);
        // After an attempt that may have committed without a receipt, no later one can make the step exactly once.
        if !status.partly_committed {
            status.no_receipt = None;
        }
        status.attempts += 1;
        (status.retried_at, status.failed_account) = (status.started_at.map(|_| at), None);
        status.started_at.get_or_insert(at);
        self.status().started_at.get_or_insert(now);
        if self.job.status.deadline.is_none() && self.job.plan.steps[step].phase != Phase::Finally {
            self.status().deadline = Some(now + self.job.plan.timeout);
            self.touch_tasks();
        }
    }

    pub(super) fn held(&self, token: &str) -> Result<(usize, Claim), Refused> {
        self.job.held_by(token).map(|(step, claim)| (step, claim.clone())).ok_or(Refused::Stale)
    }

    pub(super) fn waive_receipt(&mut self, token: &str, reason: String) -> Result<(), Refused> {
        let (step, _) = self.held(token)?;
        if self.job.steps[step].no_receipt.is_none() {
            self.step(step).no_receipt = Some(reason);
        }
        Ok(())
    }

    pub(super) fn report(&mut self, token: &str, outcome: Outcome) -> Result<(), Refused> {
        let Ok((step, claim)) = self.held(token) else {
            // An attempt that was given up for lost still knows best that it committed, if it is plain which step it means.
            let is_settled = |settling: &Settling| settling.attempt.token == token && settling.attempt.ahead.is_none();
            let step = self.job.steps.iter().position(|status| status.settling().is_some_and(is_settled));
            let (Some(step), Outcome::Success(success)) = (step, outcome) else { return Err(Refused::Stale) };
            self.succeed(step, success);
            return Ok(());
        };
        let settling = self.job.steps[step].settling().is_some();
        match outcome {
            Outcome::Success(success) => {
                let settled = self.job.steps[step].settling().map(|settling| settling.attempt.clone());
                self.succeed(step, success);
                settled.into_iter().for_each(|attempt| self.settle_next(step, attempt));
            }
            Outcome::Failure(failure, _) if settling => self.settling_failed(step, &failure),
            Outcome::Failure(failure, effect) => self.attempt_failed(step, claim, failure, effect),
            Outcome::Settled(_) if !settling => return Err(Refused::Stale),
            Outcome::Settled(settled) if settled.void => {
                self.settled(step, Ok(if settled.rows_committed { Effect::Partial } else { Effect::None }));
            }
            Outcome::Settled(settled) => self.give_up_settling(step, &settled.reason),
        }
        Ok(())
    }

    /// Claims a task that this transition has made ready, if there is one.
    pub(super) fn claim_next(&mut self, next: Claimant) -> Result<(), Refused> {
        self.advance();
        let is_ready = |&&step: &&usize| self.job.steps[step].task.as_ref().is_some_and(Task::is_ready);
        match self.effects.changed_steps.iter().find(is_ready) {
            Some(&step) => self.claim(step, self.job.steps[step].serial, next),
            None => Ok(()),
        }
    }

    pub(super) fn lease_expired(&mut self, token: &str) -> Result<(), Refused> {
        let (step, claim) = self.held(token)?;

        if self.job.steps[step].settling().is_some() {
            self.settle_again(step, &claim.token);
        } else {
            self.step(step).workers_lost += 1;
            self.attempt_failed(step, claim, self.worker_lost(step), Effect::Unknown);
        }
        Ok(())
    }

    pub(super) fn worker_lost(&self, step: usize) -> Failure {
        let message = format!("lost contact with the worker {}", self.job.steps[step].worker);
        let error = Error { code: WORKER_LOST.into(), ..Error::new(ErrorKind::Connection, message) };
        Failure { error: Some(error), transient: true, account: None }
    }

    pub(super) fn succeed(&mut self, step: usize, success: Success) {
        let status = self.end(step, State::Succeeded, None);
        (status.success, status.partly_committed) = (Some(success), false);
    }

    pub(super) fn attempt_failed(&mut self, step: usize, attempt: Claim, cause: Failure, effect: Effect) {
        if self.job.plan.steps[step].action.access().is_none() {
            self.conclude(step, &attempt, cause, Ok(Effect::None));
        } else if effect == Effect::Unknown {
            self.start_settling(step, attempt, cause);
        } else {
            self.conclude(step, &attempt, cause, Ok(effect));
        }
    }

    pub(super) fn start_settling(&mut self, step: usize, attempt: Claim, cause: Failure) {
        let what = cause.error.as_ref().map_or("the attempt was stopped", |error| &error.message);
        self.log(Some(step), format!("{what}; finding out what became of the attempt"));
        let deadline = self.moment.now + self.moment.settle_timeout;
        self.step(step).error.clone_from(&cause.error);
        let settling = Some(Settling { attempt, cause, deadline, tries: 0 });
        self.give_task(step, Task { settling, ..Task::default() });
    }

    fn settling_failed(&mut self, step: usize, failure: &Failure) {
        let reason = failure.error.as_ref().map_or("settling was stopped", |error| &error.message);
        let reads = self.job.plan.steps[step].action.access() == Some(Access::Read);
        if reads || !(failure.transient || failure.error.is_none()) {
            return self.give_up_settling(step, reason);
        }
        if self.job.steps[step].settling().is_some_and(|settling| settling.tries == 0) {
            self.log(Some(step), format!("cannot settle yet, and will keep trying: {reason}"));
        }
        self.settle_again(step, reason);
    }

    fn settle_again(&mut self, step: usize, seed: &str) {
        let Some(mut settling) = self.job.steps[step].settling().cloned() else { return };
        let pause = backoff(FIRST_SETTLE_PAUSE, settling.tries, LONGEST_SETTLE_PAUSE, seed);
        settling.tries += 1;
        self.give_task(step, Task { not_before: Some(self.moment.now + pause), claim: None, settling: Some(settling) });
    }

    pub(super) fn give_up_settling(&mut self, step: usize, reason: &str) {
        let reads = self.job.plan.steps[step].action.access() == Some(Access::Read);
        self.settled(step, if reads { Ok(Effect::None) } else { Err(reason) });
    }

    /// `proof` is of the attempt's effect, or why there is none.
    fn settled(&mut self, step: usize, proof: Result<Effect, &str>) {
        let Some(Settling { attempt, cause, .. }) = self.job.steps[step].settling().cloned() else { return };
        self.conclude(step, &attempt, cause, proof);
    }

    /// Decides what follows a failed attempt, given its effect or the reason why that is unknown.
    fn conclude(&mut self, step: usize, attempt: &Claim, failure: Failure, effect: Result<Effect, &str>) {
        let plan = self.job.plan.clone();
        let policy = &plan.steps[step].policy;
        let stop = self.job.stop_of(step);
        let transient = failure.transient || failure.error.is_none();
        let timed_out = failure.error.as_ref().is_some_and(|error| error.kind() == ErrorKind::Timeout);
        let wanted = policy.retry_on.iter().any(|class| match class {
            RetryOn::Transient => transient,
            RetryOn::Timeout => timed_out,
            RetryOn::Any => true,
        });
        let status = &self.job.steps[step];
        let kills_workers = status.workers_lost >= MOST_WORKERS_LOST;
        let resumes = effect.is_ok() && self.job.resumes(step);
        let safe = effect == Ok(Effect::None) || resumes || policy.idempotent;
        let retry = wanted && safe && stop.is_none() && status.retries_used < policy.retries && !kills_workers;
        let pause = backoff(policy.retry_interval, status.retries_used, LONGEST_BACKOFF, &attempt.token);

        let mut error = failure.error.unwrap_or_else(|| self.stopped(step, failure.account.as_deref()));
        self.step(step).failed_account = failure.account;
        // An attempt in doubt that is repeated counts too: a later clean failure does not undo it.
        self.step(step).partly_committed |= effect == Ok(Effect::Partial) || (retry && effect.is_err());
        match (effect, stop) {
            _ if retry => {
                self.log(Some(step), format!("{}; trying again in {pause:.1?}", error.message));
                let now = self.moment.now;
                self.give_task(step, Task { not_before: Some(now + pause), ..Task::default() });
                let status = self.step(step);
                status.store_failed_attempt(&error, now);
                status.retries_used += 1;
                status.error = Some(error);
            }
            (Err(reason), _) => {
                let error = self.in_doubt(step, error, reason);
                self.fail(step, error);
                self.doubt_steps_ahead(step, attempt);
                // `continue_on_error` must not turn a job that was stopped in mid-step into a success.
                if stop.is_some() {
                    self.step(step).blocked_by = Some(step);
                }
            }
            (Ok(_), Some(stop)) if transient => {
                self.end_stopped(step, stop.reason);
                let hint = self.hint(step, &error);
                if let Some(timeout) = &mut self.step(step).error {
                    (timeout.statement, timeout.line, timeout.hint) = (error.statement, error.line, hint);
                }
            }
            (Ok(_), _) => {
                error.hint = self.hint(step, &error);
                self.fail(step, error);
            }
        }
    }

    /// What to do next. What was committed is for the report to say.
    fn hint(&self, step: usize, error: &Error) -> String {
        let status = &self.job.steps[step];
        let rerun = match status.partly_committed {
            false => None,
            true if self.job.resumes(step) => Some("`phaseline rerun ID` goes on after the committed rows"),
            true if self.job.plan.steps[step].policy.idempotent => Some("`phaseline rerun ID` repeats the whole step"),
            true => Some("check the database first, as `phaseline rerun ID --force` repeats the whole step"),
        };
        if status.workers_lost >= MOST_WORKERS_LOST {
            format!(
                "{MOST_WORKERS_LOST} workers were lost while running this step; see whether it exhausts their memory"
            )
        } else if error.code == WORKER_LOST {
            let rerun = rerun.unwrap_or("`phaseline rerun ID` tries the step again");
            format!("see in the log of the worker {} whether it was killed or cut off; {rerun}", status.worker)
        } else {
            rerun.unwrap_or_default().into()
        }
    }

    /// The error of an attempt that was told to stop, at the statement that it was in.
    fn stopped(&self, step: usize, account: Option<&Account>) -> Error {
        let mut error = Error::new(ErrorKind::Connection, "the attempt was stopped before it ended");
        if let Some(account) = account
            && let Some(last) = account.timings.last().filter(|last| last.statement > account.finished)
            && let Some(script) = self.job.plan.steps[step].action.scripts().first()
            && let Some(statement) = script.statements.get(last.statement as usize - 1)
        {
            (error.statement, error.line) = (last.statement, statement.line);
        }
        error
    }

    fn in_doubt(&self, step: usize, cause: Error, reason: &str) -> Error {
        let planned = &self.job.plan.steps[step];
        let connection = planned.action.connection().map_or("each row's connection".into(), |name| format!("`{name}`"));
        let check = match self.job.guarantee(step) {
            Guarantee::ExactlyOnce if !self.job.resumes(step) => {
                "the step took effect whole or not at all: check which"
            }
            _ => "check which of the step's statements took effect",
        };
        let is_followed = self.job.plan.steps.iter().any(|it| it.phase > planned.phase || it.after.contains(&step));
        let if_done = match is_followed {
            true => ", and `--force --from STEP` goes on from a later step",
            false => "; if it did take effect, leave the job as it is, since no step comes after it",
        };
        let name = &planned.name;
        let hint = format!("{check} on {connection}. Then `phaseline rerun ID --force` repeats {name}{if_done}");
        let message = format!("{}, and what the step did cannot be proved: {reason}", cause.message);
        Error { kind: ErrorKind::InDoubt.into(), message, hint, ..cause }
    }
}

/// Doubles with each try, give or take a quarter. `seed` stands in for chance, which a pure function lacks.
fn backoff(first: Duration, tries: u32, longest: Duration, seed: &str) -> Duration {
    let pause = first.saturating_mul(1 << tries.min(30)).min(longest.max(first));
    let chance = seed.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into())) % 500;
    (pause / 1000).saturating_mul(750 + chance)
}
