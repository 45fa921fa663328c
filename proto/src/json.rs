//! The report as JSON. Programs read it, so its keys only ever grow.

use prost_types::Timestamp;
use serde_json::{Value, json};

use crate::instant;
use crate::v1::{AttemptReport, Error, Job, Sample, Step};

pub fn text(value: &Value) -> String {
    format!("{value:#}\n")
}

pub fn summary(job: &Job) -> Value {
    without_nulls(json!({
        "id": job.id,
        "name": job.name,
        "state": job.state().name(),
        "created_at": time(job.created_at),
        "started_at": time(job.started_at),
        "finished_at": time(job.finished_at),
        "submitted_by": job.submitted_by,
        "flow": job.flow.as_ref().map(|flow| json!({"id": flow.id, "name": flow.name, "version": job.flow_version})),
        "scheduled_for": time(job.scheduled_for),
        "cause": set(&job.cause),
        "trace_id": set(&job.trace_id),
    }))
}

pub fn job(job: &Job) -> Value {
    let phases = job.phases.iter().map(|phase| {
        json!({"name": phase.name, "state": phase.state().name(), "steps": phase.steps.iter().map(step).collect::<Value>()})
    });
    let mut report = summary(job);
    report["phases"] = phases.collect();
    report["warnings"] = json!(job.warnings);
    report["outputs"] = json!(job.outputs);
    report
}

fn step(step: &Step) -> Value {
    without_nulls(json!({
        "name": step.name,
        "state": step.state().name(),
        "attempts": step.attempts,
        "error": step.error.as_ref().map(error),
        "rows": step.rows,
        "row_errors": step.row_errors,
        "started_at": time(step.started_at),
        "finished_at": time(step.finished_at),
        "worker": set(&step.worker),
        "guarantee": word(step.guarantee().as_str_name(), "GUARANTEE_"),
        "partly_committed": set(&step.partly_committed),
        "committed": set(&step.committed),
        "notes": set(&step.notes),
        "samples": set(&step.samples).map(|samples| samples.iter().map(sample).collect::<Value>()),
        "after": set(&step.after),
        "connection": set(&step.connection),
        "history": set(&step.history).map(|history| history.iter().map(attempt).collect::<Value>()),
        "has_rejected_rows": set(&step.has_rejected_rows),
    }))
}

fn attempt(attempt: &AttemptReport) -> Value {
    without_nulls(json!({
        "number": attempt.number,
        "worker": attempt.worker,
        "state": attempt.state().name(),
        "started_at": time(attempt.started_at),
        "finished_at": time(attempt.finished_at),
        "problem": set(&attempt.problem),
    }))
}

fn sample(sample: &Sample) -> Value {
    let rows = sample.rows.iter().map(|row| row.values.iter().map(|value| json!(value.text)).collect::<Value>());
    json!({
        "dataset": sample.dataset,
        "columns": sample.columns,
        "types": sample.types,
        "rows": rows.collect::<Value>(),
        "total_rows": sample.total_rows,
    })
}

fn error(error: &Error) -> Value {
    without_nulls(json!({
        "kind": kind(error),
        "code": set(&error.code),
        "message": error.message,
        "statement": set(&error.statement),
        "line": set(&error.line),
        "source": error.source,
        "hint": set(&error.hint),
    }))
}

pub fn kind(error: &Error) -> String {
    word(error.kind().as_str_name(), "ERROR_KIND_")
}

pub fn word(constant: &str, prefix: &str) -> String {
    constant.trim_start_matches(prefix).to_lowercase()
}

pub fn set<T: Default + PartialEq>(value: &T) -> Option<&T> {
    (!crate::is_default(value)).then_some(value)
}

pub fn time(stamp: Option<Timestamp>) -> Option<String> {
    instant(stamp).map(|time| format!("{time:.6}"))
}

pub fn without_nulls(mut value: Value) -> Value {
    if let Some(object) = value.as_object_mut() {
        object.retain(|_, value| !value.is_null());
    }
    value
}
