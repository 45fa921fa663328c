//! A worker's metrics, and the spans and log lines of its steps. An error's message can quote values, so only its class is told.

use phaseline_proto::trace::{self, Scope};
use phaseline_proto::v1::{self, Purpose};
use phaseline_spec::plan::Step;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tracing::Span;

use crate::Worker;
use crate::task::Claimed;

impl Worker {
    /// For one scrape. Outcomes are counted by the coordinator that commits them.
    pub fn metrics(&self) -> Registry {
        let mut registry = Registry::with_prefix("phaseline");
        let own = registry.sub_registry_with_label(("pool".into(), self.settings.pool.clone().into()));
        let slots = usize::from(self.settings.slots);
        for (name, help, value) in [
            ("worker_slots", "Steps that this worker can run at once", slots),
            ("worker_busy_slots", "Slots of this worker that are in use", self.tasks.len().min(slots)),
        ] {
            own.register(name, help, ConstGauge::new(value as i64));
        }
        registry
    }
}

pub fn error_type(failure: &v1::Failure) -> &'static str {
    failure.error.as_ref().map_or("stopped", |error| error.kind().name())
}

impl Claimed<'_> {
    pub fn step_span(&self, step: &Step) -> Span {
        tracing::info_span!(
            "step",
            otel.name = step.name,
            phaseline.job.id = self.attempt.id.job_id,
            phaseline.phase = step.phase.name(),
            phaseline.attempt = i64::from(self.assignment.attempt_number),
            phaseline.connection = step.action.connection(),
            phaseline.rows = tracing::field::Empty,
            phaseline.statement = tracing::field::Empty,
        )
    }

    pub fn step_ended(&self, step: &Step, span: &Span, outcome: &Result<v1::Success, v1::Failure>) {
        match outcome {
            Ok(success) => drop(span.record("phaseline.rows", success.rows.cast_signed())),
            Err(failure) => self.step_failed(step, span, failure),
        }
    }

    pub fn step_failed(&self, step: &Step, span: &Span, failure: &v1::Failure) {
        trace::fail(span, error_type(failure));
        let Some(error) = &failure.error else { return };
        let statement = Some(i64::from(error.statement)).filter(|number| *number > 0);
        span.record("phaseline.statement", statement);
        // `run` shows its own report.
        if self.assignment.purpose() == Purpose::Run && !self.worker.settings.local_files {
            tracing::warn!(
                job_id = self.attempt.id.job_id,
                trace_id = Scope::current().traceparent.as_deref().and_then(trace::trace_id),
                job = self.assignment.job_name,
                project = self.assignment.project,
                step = step.name,
                attempt = self.assignment.attempt_number,
                error_kind = error.kind().name(),
                error_code = Some(&error.code).filter(|code| !code.is_empty()),
                statement,
                "attempt failed"
            );
        }
    }
}
