//! `WorkerService`.

use futures::future::join_all;
use phaseline_proto::v1::item::Kind;
use phaseline_proto::v1::worker_service_server::WorkerService;
use phaseline_proto::v1::{
    self, Answer, Attempt, ExchangeRequest, ExchangeResponse, HeartbeatRequest, HeartbeatResponse, Item, LogChunk,
    report,
};
use phaseline_spec::plan::{Action, PerRow, RowConnection};
use tonic::{Code, Request, Response, Status};

use super::{Reply, Service};
use crate::committer::Rejection;
use crate::machine::{Claimant, Event, Outcome, Passed};
use crate::project::Project;
use crate::store::{Beat, LogRow, StoredLine};

/// Tokens end up in paths and in SQL, so they must be what workers make.
fn is_id(text: &str) -> bool {
    text.parse::<uuid::fmt::Hyphenated>().is_ok()
}

fn checked(attempt: Option<Attempt>) -> Result<Attempt, Status> {
    let attempt = attempt.filter(|attempt| is_id(&attempt.job_id) && is_id(&attempt.token));
    attempt.ok_or_else(|| Status::invalid_argument("an attempt needs a job id and a token, both UUIDs"))
}

fn outcome(reported: Option<report::Outcome>) -> Result<Outcome, Status> {
    Ok(match reported.ok_or_else(|| Status::invalid_argument("a report needs an outcome"))? {
        report::Outcome::Success(success) => Outcome::Success(success),
        report::Outcome::Settled(settled) => Outcome::Settled(settled),
        report::Outcome::Failure(failure) => {
            let effect = failure.effect();
            Outcome::Failure(failure.into(), effect)
        }
    })
}

fn passed(step: v1::Passed) -> Passed {
    let took = step.took.and_then(|took| took.try_into().ok()).unwrap_or_default();
    Passed { success: step.success.unwrap_or_default(), took }
}

fn log_rows(attempt: &Attempt, chunks: Vec<LogChunk>) -> Vec<LogRow> {
    let row = |chunk: LogChunk| LogRow {
        job_id: attempt.job_id.clone(),
        project: attempt.project.clone(),
        source: format!("{}/{}", attempt.token, chunk.number),
        lines: chunk
            .lines
            .into_iter()
            .map(|line| StoredLine(line.at.unwrap_or_default().into(), line.step, line.text))
            .collect(),
    };
    chunks.into_iter().filter(|chunk| !chunk.lines.is_empty()).map(row).collect()
}

impl Service {
    async fn answer(&self, worker: &str, item: Item) -> Result<Answer, Status> {
        let attempt = checked(item.attempt)?;
        let registered = &self.project(&attempt.project).await?;
        let claimant =
            |token: &str| Claimant { token: token.into(), worker: worker.into(), targets: registered.targets.clone() };
        let (token, mut logs) = (attempt.token.clone(), Vec::new());
        let passed = item.passed.into_iter().map(passed).collect();
        let (event, claiming) = match item.kind.ok_or_else(|| Status::invalid_argument("an item of an unknown kind"))? {
            Kind::Claim(claim) => {
                (Event::Claim { step: claim.step as usize, serial: claim.serial, by: claimant(&token) }, Some(token))
            }
            Kind::Connection(name) => return self.connection(&attempt, registered, &name).await,
            Kind::CatchUp(_) => (Event::CatchUp { token, passed }, None),
            Kind::Waiver(waiver) => (Event::WaiveReceipt { token, passed, reason: waiver.reason }, None),
            Kind::Report(report) => {
                logs = log_rows(&attempt, report.logs);
                let next = Some(report.next_token).filter(|token| is_id(token));
                (
                    Event::Report {
                        token,
                        passed,
                        outcome: outcome(report.outcome)?,
                        next: next.as_deref().map(claimant),
                    },
                    next,
                )
            }
        };
        let (accepted, record) = match self.apply(&attempt.project, attempt.job_id, event, logs, None).await {
            Ok(record) => (true, record),
            // A report that is repeated after a lost reply is refused, but the task that it claimed is still its own.
            Err(Rejection::Refused(_, record)) => (false, record),
            Err(Rejection::NoSuchJob) => return Ok(Answer::default()),
            Err(rejection) => return Err(rejection.into()),
        };
        // A claim that is repeated after its connection was moved would run in one database and be settled in another.
        let held = claiming.as_ref().and_then(|token| record.job.held_by(token)).filter(|(step, claim)| {
            let connection = record.job.plan.steps[*step].action.connection();
            claim.target.as_ref() == connection.and_then(|name| registered.targets.get(name))
        });
        let assignment = held.map(|(step, claim)| self.assignment(&record, step, claim, registered));
        Ok(Answer { accepted, assignment: assignment.transpose()?, ..Answer::default() })
    }

    /// Only for the attempt that holds a step whose rows name their connections. One that is not granted is absent.
    async fn connection(&self, attempt: &Attempt, registered: &Project, name: &str) -> Result<Answer, Status> {
        let loaded = self.stored(self.0.store.job(&attempt.job_id, None)).await?;
        let record = loaded.map(|loaded| loaded.record).filter(|record| record.project == attempt.project);
        let held = record.as_ref().and_then(|record| {
            Some((&record.submission, &record.job.plan.steps[record.job.held_by(&attempt.token)?.0]))
        });
        let Some((submission, step)) = held.filter(|(_, step)| {
            matches!(step.action, Action::PerRow(PerRow { connection: RowConnection::FromColumn(_), .. }))
        }) else {
            return Ok(Answer::default());
        };
        let is_granted = submission.sponsors(&step.name).all(|person| registered.lets_use(name, person));
        let connection_url = registered.url(name).filter(|_| is_granted).unwrap_or_default().into();
        Ok(Answer { accepted: true, connection_url, assignment: None })
    }
}

/// These calls serve many jobs at once, so they belong to no job's trace and have no span.
#[tonic::async_trait]
impl WorkerService for Service {
    async fn exchange(&self, request: Request<ExchangeRequest>) -> Reply<ExchangeResponse> {
        let ExchangeRequest { worker, items } = request.into_inner();
        let answers = join_all(items.into_iter().map(|item| self.answer(&worker, item))).await;
        let answers = answers.into_iter().map(|answer| match answer {
            // One bad item must not hold up the others. Its lease, or its message, will bring it up again.
            Err(status) if status.code() != Code::Unavailable => {
                tracing::warn!("refused an item from the worker {worker}: {}", status.message());
                Ok(Answer::default())
            }
            answer => answer,
        });
        Ok(Response::new(ExchangeResponse { answers: answers.collect::<Result<_, _>>()? }))
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Reply<HeartbeatResponse> {
        let request = request.into_inner();
        let (now, lease) = (self.0.clock.now(), self.0.settings.lease);
        let beat = Beat { request: &request, now, lease_end: now + lease };
        let held = self.stored(self.0.store.heartbeat(beat)).await?;
        self.0.timers.worker_seen(&request.pool);
        let (mut stop, mut logs) = (Vec::new(), Vec::new());
        for progress in request.attempts {
            let attempt = checked(progress.attempt)?;
            let must_stop = held.get(&attempt.token);
            if must_stop.is_some() {
                logs.extend(log_rows(&attempt, progress.logs));
            }
            if must_stop != Some(&false) {
                stop.push(attempt.token);
            }
        }
        if !logs.is_empty() {
            self.stored(self.0.store.add_logs(&logs)).await?;
        }
        Ok(Response::new(HeartbeatResponse { lease: lease.try_into().ok(), stop }))
    }
}
