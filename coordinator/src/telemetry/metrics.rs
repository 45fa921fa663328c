//! Counts what this coordinator has committed. Every label has a fixed set of values, and all exist from the start.

use std::sync::Arc;

use phaseline_proto::v1::State;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::backlog::Backlog;
use crate::Context;
use crate::machine::{News, StepStatus, Turn};

const SECONDS: [f64; 14] =
    [0.01, 0.05, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 1800.0, 3600.0, 7200.0, 21600.0, 86400.0];

type Counters = Family<[(&'static str, &'static str); 1], Counter>;

pub struct Metrics {
    accepted: Counter,
    jobs: Counters,
    job_seconds: Histogram,
    steps: Counters,
    step_seconds: Histogram,
    retries: Counter,
    lost: Counter,
    in_doubt: Counter,
    rows: Counter,
    row_errors: Counter,
    pub ticks_refused: Counter,
    pub tick_skips: Counter,
    pub(super) backlog: Backlog,
}

fn by_state(states: &[State]) -> Counters {
    let counters = Counters::default();
    states.iter().for_each(|state| drop(counters.get_or_create(&[("state", state.name())])));
    counters
}

impl Metrics {
    pub fn new() -> Self {
        Self {
            accepted: Counter::default(),
            jobs: by_state(&[State::Succeeded, State::Failed, State::Cancelled]),
            job_seconds: Histogram::new(SECONDS),
            steps: by_state(&[State::Succeeded, State::Failed, State::Cancelled, State::Skipped]),
            step_seconds: Histogram::new(SECONDS),
            retries: Counter::default(),
            lost: Counter::default(),
            in_doubt: Counter::default(),
            rows: Counter::default(),
            row_errors: Counter::default(),
            ticks_refused: Counter::default(),
            tick_skips: Counter::default(),
            backlog: Backlog::default(),
        }
    }

    pub(super) fn count(&self, news: &News) {
        match news {
            News::JobAccepted => _ = self.accepted.inc(),
            News::JobEnded(status) => {
                self.jobs.get_or_create(&[("state", status.state().name())]).inc();
                self.job_seconds.observe(super::duration(status).as_secs_f64());
            }
            News::Step(_, Turn::AttemptLost, _) => _ = self.lost.inc(),
            News::Step(_, Turn::Retried, _) => _ = self.retries.inc(),
            News::Step(_, Turn::Ended, status) => self.count_step(status),
        }
    }

    fn count_step(&self, status: &StepStatus) {
        self.steps.get_or_create(&[("state", status.state.name())]).inc();
        if let (Some(start), Some(end)) = (status.started_at, status.finished_at) {
            self.step_seconds.observe(end.since(start).as_secs_f64());
        }
        if let Some(success) = &status.success {
            self.rows.inc_by(success.rows);
            self.row_errors.inc_by(success.row_errors);
        }
        if status.is_in_doubt() {
            self.in_doubt.inc();
        }
    }
}

/// For one scrape.
pub async fn registry(context: Arc<Context>) -> Registry {
    let (metrics, mut registry) = (&context.metrics, Registry::with_prefix("phaseline"));
    for (name, help, counter) in [
        ("jobs_accepted", "Jobs submitted or rerun", &metrics.accepted),
        ("step_retries", "Failed attempts that another was to follow", &metrics.retries),
        ("attempts_lost", "Attempts whose worker fell silent", &metrics.lost),
        ("steps_in_doubt", "Steps that ended with no proof of what they committed", &metrics.in_doubt),
        ("rows", "Rows read, written or changed by steps that succeeded", &metrics.rows),
        ("row_errors", "Rows discarded or routed by steps that succeeded", &metrics.row_errors),
        ("schedule_ticks_refused", "Ticks whose job was refused", &metrics.ticks_refused),
        ("schedule_skips", "Times that a schedule passed over missed or overlapping ticks", &metrics.tick_skips),
    ] {
        registry.register(name, help, counter.clone());
    }
    registry.register("jobs_ended", "Jobs that ended", metrics.jobs.clone());
    registry.register("steps_ended", "Steps that ended", metrics.steps.clone());
    registry.register("job_duration_seconds", "From a submit or rerun to the job's end", metrics.job_seconds.clone());
    registry.register("step_duration_seconds", "From a step's first attempt to its end", metrics.step_seconds.clone());
    super::backlog::register(&context, &mut registry).await;
    registry
}
