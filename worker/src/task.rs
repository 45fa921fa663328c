//! A slot's work, from a message on: claim, acknowledge, run, report, and go on while the job has a next task.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use phaseline_drivers::AttemptKey;
use phaseline_proto::trace::{self, Scope};
use phaseline_proto::v1::assignment::Task;
use phaseline_proto::v1::item::Kind;
use phaseline_proto::v1::report::Outcome;
use phaseline_proto::v1::{self, Assignment, CatchUp, Claim, Report};
use phaseline_queue::{Delivery, Message, Operation};
use phaseline_spec::plan::PLAN_VERSION;
use phaseline_values::{Effect, Failure};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;
use tracing::Instrument;

use crate::attempt::Attempt;
use crate::telemetry::error_type;
use crate::{Worker, outcome};

/// A draining worker gives an unanswered claim this long, since the claim may have been stored.
const LAST_CLAIM_PATIENCE: Duration = Duration::from_secs(5);

/// No step starts this long after the coordinator last had its say, so a cancel misses none by more.
const LONGEST_RUN_AHEAD: Duration = Duration::from_millis(100);
const QUICK_STEP: Duration = Duration::from_millis(20);

/// A claimed task.
pub struct Claimed<'a> {
    pub worker: &'a Arc<Worker>,
    pub attempt: &'a Arc<Attempt>,
    pub assignment: &'a Assignment,
    /// When the claim was first sent; the lease is no older.
    pub asked_at: Instant,
}

/// `claiming` is dropped once the message is acknowledged.
pub async fn run(worker: Arc<Worker>, delivery: Delivery, claiming: oneshot::Sender<()>, _slot: OwnedSemaphorePermit) {
    let span = worker.settings.queue.span(Operation::Process, &worker.settings.pool, &delivery.message);
    let Message { project, job, step, serial, traceparent } = delivery.message.clone();
    let work = async {
        let (mut attempt, mut asked_at) = (worker.roster.enrol(&project, &job), Instant::now());
        let mut answer = tokio::select! {
            answer = worker.exchange.ask(&attempt, Kind::Claim(Claim { step, serial })) => answer,
            () = worker.draining.cancelled().then(|()| tokio::time::sleep(LAST_CLAIM_PATIENCE)) => return,
        };
        // From here the lease guards the task. RabbitMQ would close a channel whose delivery stays open for long.
        delivery.ack();
        drop(claiming);
        while let Some(assignment) = answer.assignment {
            attempt.claimed.store(true, Ordering::Release);
            if assignment.must_stop {
                attempt.stop.cancel();
            }
            let claimed = Claimed { worker: &worker, attempt: &attempt, assignment: &assignment, asked_at };
            let outcome = surviving_panics(&attempt, Box::pin(claimed.perform())).await;
            if let Outcome::Failure(failure) = &outcome {
                trace::fail(&span, error_type(failure));
            }
            let next = worker.roster.enrol(&project, &job);
            let next_token = if worker.draining.is_cancelled() { String::new() } else { next.id.token.clone() };
            let report = Report { logs: attempt.unsent_logs(), outcome: Some(outcome), next_token };
            asked_at = Instant::now();
            answer = worker.exchange.ask(&attempt, Kind::Report(report)).await;
            attempt = next;
        }
    };
    Scope { traceparent, job_id: Some(job.clone()) }.around(work).instrument(span.clone()).await;
}

/// A panic ends its step, not the worker. What the step had done by then is for settling to find out.
async fn surviving_panics(attempt: &Attempt, work: impl Future<Output = Outcome>) -> Outcome {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
        let failure = Failure::internal(format!("a fault in Phaseline ended the step: {}", text.unwrap_or("a panic")));
        Outcome::Failure(outcome::failure(attempt, Failure { effect: Effect::Unknown, ..failure }))
    })
}

impl Claimed<'_> {
    async fn perform(&self) -> Outcome {
        match self.assignment.task.as_ref().filter(|_| self.assignment.plan_version <= PLAN_VERSION) {
            Some(Task::Run(run)) => {
                self.run_operators(&run.operators).await.map_or_else(Outcome::Failure, Outcome::Success)
            }
            Some(Task::Settle(settle)) => {
                let span = tracing::info_span!("settle", otel.name = format!("settle {}", settle.step_name));
                let outcome = self.settle(settle).instrument(span.clone()).await;
                match &outcome {
                    Outcome::Failure(failure) => trace::fail(&span, error_type(failure)),
                    Outcome::Settled(settled) if !settled.void => trace::fail(&span, v1::ErrorKind::InDoubt.name()),
                    _ => {}
                }
                outcome
            }
            None => Outcome::Failure(self.too_new("its kind or its plan's version is unknown")),
        }
    }

    /// Runs ahead for as long as steps are quick. The outcome is that of the last step that it started.
    async fn run_operators(&self, operators: &[v1::Operator]) -> Result<v1::Success, v1::Failure> {
        let (last, earlier) = operators.split_last().ok_or_else(|| self.too_new("it has no step"))?;
        if earlier.is_empty() {
            return self.run_operator(last).await;
        }
        for operator in earlier {
            let started = Instant::now();
            let success = self.run_or_catch_up(operator).await?;
            let must_ask = self.asked_at.elapsed() > LONGEST_RUN_AHEAD
                || self.attempt.stop.is_cancelled()
                || self.worker.draining.is_cancelled();
            let kept = if must_ask { Some(success) } else { self.attempt.run_ahead(success, started.elapsed()) };
            if let Some(success) = kept {
                return Ok(success);
            }
        }
        self.run_or_catch_up(last).await
    }

    /// A step that takes a while is made known, with those before it.
    async fn run_or_catch_up(&self, operator: &v1::Operator) -> Result<v1::Success, v1::Failure> {
        let mut running = pin!(self.run_operator(operator));
        if let Ok(outcome) = tokio::time::timeout(QUICK_STEP, &mut running).await {
            return outcome;
        }
        drop(self.worker.exchange.send(self.attempt, Kind::CatchUp(CatchUp {})));
        running.await
    }

    /// Transient, since another worker of a rollout may be newer.
    pub fn too_new(&self, detail: &str) -> v1::Failure {
        let message =
            format!("the worker {} is too old for this task ({detail}); upgrade it", self.worker.settings.name);
        outcome::failure(self.attempt, Failure::internal(message).transient())
    }

    pub fn key(&self, step: &str, generation: u32, token: &str) -> AttemptKey {
        AttemptKey {
            installation: self.assignment.installation.clone(),
            project: self.assignment.project.clone(),
            job: self.attempt.id.job_id.clone(),
            step: step.into(),
            generation,
            token: token.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_becomes_a_failure_that_must_be_settled() {
        let attempt = Attempt::new("default".into(), "job".into());
        let Outcome::Failure(failure) = surviving_panics(&attempt, async { panic!("index {} out of range", 7) }).await
        else {
            panic!("the step did not fail");
        };
        assert_eq!(failure.effect(), v1::Effect::Unknown);
        let error = failure.error.unwrap();
        assert_eq!(error.kind(), v1::ErrorKind::Internal);
        assert!(error.message.contains("index 7 out of range"), "{}", error.message);
    }
}
