//! Runs an ingest together with the steps that follow it, and tells the coordinator what became of each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use phaseline_proto::trace::Scope;
use phaseline_proto::v1::item::Kind;
use phaseline_proto::v1::{self, Assignment, CatchUp, Success};
use phaseline_spec::plan::Step;
use phaseline_values::{Failure, Result};
use tokio::sync::{Mutex, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use super::head::Head;
use super::pipe::{Arriving, Inlet, Outlet, Typing, pipe};
use crate::attempt::Attempt;
use crate::task::Claimed;
use crate::{Worker, outcome};

type Outcome = Result<Success, v1::Failure>;

/// How a step is joined to others in its task.
#[derive(Default)]
pub struct Links {
    /// For an ingest: takes its rows before its dataset does.
    pub head: Option<Arc<Mutex<Head>>>,
    /// In place of the input's dataset.
    pub input: Option<Arc<Arriving>>,
    /// For a transform, in place of its own.
    pub output: Option<Arc<Mutex<Outlet>>>,
    /// Stops only the steps that follow the ingest.
    pub stop: Option<CancellationToken>,
}

/// The steps after the ingest, with all that they need to run on a task of their own.
#[derive(Clone)]
pub struct Followers {
    worker: Arc<Worker>,
    pub attempt: Arc<Attempt>,
    assignment: Arc<Assignment>,
    pub operators: Arc<[v1::Operator]>,
    span: Span,
    started: Instant,
}

/// The followers at work.
pub struct Following {
    pub outlet: Outlet,
    stop: CancellationToken,
    outcomes: AbortOnDropHandle<Vec<Outcome>>,
}

impl Claimed<'_> {
    pub(super) async fn run_chain(&self, given: &v1::Operator) -> Outcome {
        // The steps share a log, which must mask the secrets of all.
        let all = std::iter::once(given).chain(&given.followers);
        let secrets: BTreeMap<_, _> = all.flat_map(|operator| operator.secrets.clone()).collect();
        let with_secrets = |operator: &v1::Operator| v1::Operator { secrets: secrets.clone(), ..operator.clone() };
        let (ingest, last) = (with_secrets(given), &given.followers[given.followers.len() - 1]);
        let steps = [given, last].map(|operator| serde_json::from_slice::<Step>(&operator.step));
        let [Ok(first), Ok(publish)] = steps else { return self.run_step(given, Links::default()).await };
        let followers = Followers {
            worker: self.worker.clone(),
            attempt: self.attempt.clone(),
            assignment: Arc::new(self.assignment.clone()),
            operators: given.followers.iter().map(with_secrets).collect(),
            span: Span::current(),
            started: Instant::now(),
        };
        let Some(head) = Head::new(given, &first, &publish, followers) else {
            return self.run_step(given, Links::default()).await;
        };
        let head = Arc::new(Mutex::new(head));
        let mut ingested = self.run_step(&ingest, Links { head: Some(head.clone()), ..Links::default() }).await;
        let mut head = head.lock().await;
        if !head.has_handed_over {
            return ingested;
        }
        self.attempt.enter_step(&publish.name, secrets.values());
        let (mut outcomes, is_lost) = head.conclude(ingested.as_ref().ok()).await;
        let effect = match outcomes.last() {
            Some(Ok(published)) => return Ok(published.clone()),
            Some(Err(failure)) => failure.effect(),
            None => v1::Effect::None,
        };
        if is_lost && effect == v1::Effect::None {
            ingested = self.run_step(&ingest, Links::default()).await;
        }
        if is_lost || !ingested.as_ref().is_ok_and(Success::is_streamed) {
            outcomes.clear();
        }
        let mut chain = v1::Chain { undone: true, ..v1::Chain::default() };
        for outcome in std::iter::once(ingested).chain(outcomes) {
            match outcome {
                Ok(success) => chain.earlier.push(success),
                Err(failure) => {
                    chain.failure = Some(failure);
                    break;
                }
            }
        }
        match effect {
            v1::Effect::None => Ok(Success { chain: Some(chain.into()), ..Success::default() }),
            _ => {
                let failure = chain.failure.unwrap_or_default();
                // The report is taken for the publish's, which an earlier step's account is not.
                let account = failure.account.filter(|_| chain.earlier.len() == given.followers.len());
                Err(v1::Failure { effect: effect.into(), account, ..failure })
            }
        }
    }
}

impl Followers {
    /// Moves the claim to the publish, so that an attempt that is lost from now on is settled in its database.
    pub async fn take_claim(&self) -> Result<()> {
        let streaming_to = self.operators.last().map(|publish| publish.target.clone());
        let chain = v1::Chain { streamed: true, streaming_to, ..v1::Chain::default() };
        let under_way = Success { chain: Some(chain.into()), ..Success::default() };
        let times = std::iter::once(self.started.elapsed()).chain(std::iter::repeat(Duration::ZERO));
        for took in times.take(self.operators.len()) {
            if self.attempt.run_ahead(under_way.clone(), took).is_some() {
                return Err(Failure::internal("the claim cannot move on to the publish"));
            }
        }
        let asked = self.worker.exchange.ask(&self.attempt, Kind::CatchUp(CatchUp {}));
        // An attempt that is given up as an ingest gets no void receipt to stop it.
        self.attempt.unless_stopped(async { asked.await.accepted.then_some(()).ok_or_else(Failure::stopped) }).await
    }

    /// The receiver hears when the publish asks for its first rows, and fails if it ends without.
    pub fn start(&self, typing: Typing) -> (Following, oneshot::Receiver<()>) {
        let ((outlet, inlet), (reading, is_reading)) = (pipe(), oneshot::channel());
        let stop = self.attempt.stop.child_token();
        let work = Scope::current().around(self.clone().run(inlet, typing, reading, stop.clone()));
        let work = work.instrument(self.span.clone());
        (Following { outlet, stop, outcomes: AbortOnDropHandle::new(tokio::spawn(work)) }, is_reading)
    }

    async fn run(
        self,
        mut inlet: Inlet,
        typing: Typing,
        reading: oneshot::Sender<()>,
        stop: CancellationToken,
    ) -> Vec<Outcome> {
        let Self { worker, attempt, assignment, operators, .. } = &self;
        let task = Claimed { worker, attempt, assignment, asked_at: self.started };
        let (mut steps, mut reading) = (Vec::new(), Some(reading));
        for (position, given) in (1..).zip(operators.iter()) {
            let (outlet, next) = pipe();
            let (outlet, reading) =
                if position < operators.len() { (Some(outlet), None) } else { (None, reading.take()) };
            let input = std::mem::replace(&mut inlet, next).open(typing, stop.clone(), reading);
            steps.push(Box::pin(task.follow(given, input, outlet, &stop)));
        }
        join_all(steps).await
    }
}

impl Claimed<'_> {
    async fn follow(
        &self,
        given: &v1::Operator,
        input: impl Future<Output = Result<Arc<Arriving>>>,
        outlet: Option<Outlet>,
        stop: &CancellationToken,
    ) -> Outcome {
        let failed = |failure| outcome::failure(self.attempt, failure);
        let (input, output) = (input.await.map_err(failed)?, outlet.map(|outlet| Arc::new(Mutex::new(outlet))));
        let links = Links { head: None, input: Some(input.clone()), output: output.clone(), stop: Some(stop.clone()) };
        let success = self.run_step(given, links).await?;
        if let Some(outlet) = output {
            let mut reports = input.reports().map_err(failed)?;
            reports.push(success.clone());
            outlet.lock().await.end(reports).await;
        }
        Ok(success)
    }
}

impl Following {
    /// Lets the publish commit, now that the ingest has succeeded.
    pub async fn complete(mut self, ingested: Success) -> Vec<Outcome> {
        self.outlet.end(vec![ingested]).await;
        self.outcomes().await
    }

    /// Has the publish stop and roll back.
    pub fn give_up(&self) {
        self.stop.cancel();
    }

    pub async fn outcomes(self) -> Vec<Outcome> {
        match self.outcomes.await {
            Ok(outcomes) => outcomes,
            Err(error) => std::panic::resume_unwind(error.try_into_panic().unwrap_or_else(|error| Box::new(error))),
        }
    }
}
