//! Failures in the protocol's form.

use phaseline_proto::v1::{self, ErrorKind, SourceLine};
use phaseline_spec::sql::{Bindings, Script};
use phaseline_values::{Effect, Failure, FailureKind, SqlPlace};

use crate::attempt::Attempt;

/// What PostgreSQL says to the dump of a database that Phaseline has written to.
const DUPLICATE_SCHEMA: &str = "42P06";

pub fn failure(attempt: &Attempt, failure: Failure) -> v1::Failure {
    let kind = match failure.kind {
        FailureKind::Sql => Some(ErrorKind::Sql),
        FailureKind::Data => Some(ErrorKind::Data),
        FailureKind::Check => Some(ErrorKind::Check),
        FailureKind::Connection => Some(ErrorKind::Connection),
        FailureKind::Internal => Some(ErrorKind::Internal),
        FailureKind::Stopped => None,
    };
    let effect = match failure.effect {
        Effect::None => v1::Effect::None,
        Effect::Partial => v1::Effect::Partial,
        Effect::Unknown => v1::Effect::Unknown,
    };
    let code = failure.code.unwrap_or_default();
    let mut message = attempt.presentable(failure.message);
    if code == DUPLICATE_SCHEMA && message.contains("\"_phaseline\"") {
        message += "; Phaseline keeps its receipts there, and makes it before a step's transaction. Dump with \
                    `pg_dump --exclude-schema=_phaseline`, or restore into a new database with `transaction: none`";
    }
    let error = kind.map(|kind| v1::Error { code, ..v1::Error::new(kind, message) });
    v1::Failure { error, transient: failure.transient, effect: effect.into(), account: None }
}

/// Points an error at the line of the user's script.
pub fn locate(error: &mut v1::Error, at: &SqlPlace, script: &Script, bindings: &Bindings<'_>) {
    // A row's own SQL may have made more statements than the script has.
    let place = script.place(at.statement.min(script.statements.len().saturating_sub(1)), at.offset, bindings);
    (error.statement, error.line) = (at.statement as u32 + 1, place.line);
    error.source = Some(SourceLine {
        file: script.origin.file.clone(),
        line: place.file_line,
        text: place.text,
        column: place.column.unwrap_or(0),
    });
}
