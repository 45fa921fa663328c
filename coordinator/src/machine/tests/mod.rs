//! The machine's tests: examples, and random jobs in a simulated world.

mod examples;
mod judge;
mod plans;
mod properties;
mod reruns;
mod streams;
mod workers;
mod world;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use phaseline_proto::v1::{Effect, Error, ErrorKind, Settled, State, Success};
use phaseline_spec::plan::Plan;
use phaseline_spec::{ConnectionInfo, Document, Surroundings};

use super::{Claimant, Effects, Event, Failure, Job, JobStatus, Moment, Outcome, Passed, Refused, StepStatus};
use crate::time::Time;

const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);

/// The one connection is `db`.
fn compile(text: &str) -> Arc<Plan> {
    let none = BTreeMap::new();
    let document =
        Document { file_name: "job.yaml", text, params: &none, now: jiff::Timestamp::UNIX_EPOCH, env: &none };
    let connections = [("db".into(), ConnectionInfo::from_url("postgres://host/db").unwrap())].into();
    let surroundings = Surroundings {
        purpose: Default::default(),
        scripts: &BTreeMap::new(),
        connections: &connections,
        missing_connection_hint: "",
    };
    Arc::new(phaseline_spec::compile(document, &surroundings).unwrap_or_else(|faults| panic!("{text}{faults:?}")).plan)
}

fn at(now: Time) -> Moment {
    Moment { now, settle_timeout: SETTLE_TIMEOUT }
}

fn claimant(token: String, target: &str) -> Claimant {
    Claimant { token, worker: "worker".into(), targets: Arc::new([("db".into(), target.into())].into()) }
}

/// Only a lost connection is transient.
fn failure(kind: ErrorKind, effect: Effect) -> Outcome {
    Outcome::Failure(
        Failure { error: Some(Error::new(kind, "no")), transient: kind == ErrorKind::Connection, account: None },
        effect,
    )
}

fn made(dataset: &str) -> Outcome {
    Outcome::Success(Success { dataset: dataset.into(), ..Success::default() })
}

fn settled(void: bool) -> Outcome {
    Outcome::Settled(Settled { void, reason: "no receipt".into(), rows_committed: false })
}

/// A job that an example takes through its events by hand.
struct Example {
    job: Job,
    now: Time,
}

impl Example {
    /// `SQL` in `text` stands for a connection and a writing script.
    fn new(text: &str) -> Self {
        let plan = compile(&text.replace("SQL", "connection: db, sql: DELETE FROM t"));
        let (mut job, now) = (Job::new(plan, JobStatus::default()), Time(0));
        job.start(at(now));
        Self { job, now }
    }

    fn apply(&mut self, event: Event) -> Effects {
        self.job.apply(event, at(self.now)).unwrap()
    }

    fn claim(&mut self, step: usize) -> String {
        let serial = self.job.steps[step].serial;
        let token = format!("{step}-{serial}");
        self.apply(Event::Claim { step, serial, by: claimant(token.clone(), "db") });
        token
    }

    fn report(&mut self, token: String, outcome: Outcome) -> Effects {
        self.apply(Event::Report { token, passed: Vec::new(), outcome, next: None })
    }

    fn run(&mut self, step: usize, outcome: Outcome) -> Effects {
        let token = self.claim(step);
        self.report(token, outcome)
    }

    fn fail(&mut self, step: usize) -> Effects {
        self.run(step, failure(ErrorKind::Sql, Effect::None))
    }

    fn lose(&mut self, step: usize) {
        let token = self.claim(step);
        self.apply(Event::LeaseExpired { token });
    }

    fn leave_in_doubt(&mut self, step: usize) {
        self.lose(step);
        self.run(step, settled(false));
    }

    fn states(&self) -> Vec<State> {
        self.job.steps.iter().map(|status| status.state).collect()
    }

    fn error(&self, step: usize) -> &Error {
        self.job.steps[step].error.as_ref().unwrap()
    }
}
