//! The spans of statements. They never hold a statement's text, its values or the message of its error.

use std::cell::Cell;

use futures::TryFutureExt;
use phaseline_values::{Failure, FailureKind, Result};
use tracing::{Instrument, Span};

use crate::driver::Facts;

const MOST_IN_A_STEP: u32 = 100;

/// Any other first word may be a name, or a value that a row has supplied.
const OPERATIONS: &str = "ALTER ANALYZE BATCH BEGIN CALL COMMENT COMMIT COPY CREATE DECLARE DELETE DO DROP EXEC EXECUTE \
                          EXPLAIN GRANT IF INSERT LOAD LOCK MERGE PRAGMA REFRESH RELEASE RENAME REPLACE REVOKE ROLLBACK \
                          SAVEPOINT SELECT SET SHOW START TRUNCATE UNLOAD UPDATE USE VACUUM VALUES WITH";

tokio::task_local! {
    static LEFT: Cell<u32>;
}

/// Only the first statements of `step` get a span, however long its script and however many its rows.
pub fn with_few_spans<F: Future>(step: F) -> impl Future<Output = F::Output> {
    LEFT.scope(Cell::new(MOST_IN_A_STEP), step)
}

pub fn span(facts: &Facts, operation: &str, index: usize) -> Span {
    if LEFT.try_with(|left| left.replace(left.get().saturating_sub(1))) == Ok(0) {
        return Span::none();
    }
    let known = || OPERATIONS.split(' ').find(|known| *known == operation);
    tracing::info_span!(
        "statement",
        otel.name = known().unwrap_or(facts.system),
        otel.kind = "client",
        otel.status_code = tracing::field::Empty,
        error.type = tracing::field::Empty,
        db.system.name = facts.system,
        db.operation.name = known(),
        db.response.status_code = tracing::field::Empty,
        phaseline.statement = index as i64 + 1,
    )
}

pub fn fail(span: &Span, failure: &Failure) {
    let class = match failure.kind {
        FailureKind::Stopped => "stopped",
        FailureKind::Connection => "connection",
        _ => "_OTHER",
    };
    let code = failure.code.as_deref();
    span.record("otel.status_code", "ERROR").record("db.response.status_code", code);
    span.record("error.type", code.unwrap_or(class));
}

/// Marks the span if the work fails.
pub fn in_span<T>(span: Span, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    work.instrument(span.clone()).inspect_err(move |failure| fail(&span, failure))
}
