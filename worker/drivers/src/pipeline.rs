//! Statements with bound values that go to a database together, and their answers.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, SchemaRef};
use jiff::tz::TimeZone;
use phaseline_spec::sql::StatementKind;
use phaseline_values::{Failure, Misfit};
use tokio_util::sync::CancellationToken;

use crate::driver::Executed;
use crate::spool::Spool;
use crate::statement::Sql;

/// As the compiler writes a `?column?` in T-SQL, before its number.
pub const TSQL_PLACEHOLDER: &str = "@phaseline_";

/// What one placeholder stands for, in each row of a batch.
pub struct Parameter {
    /// As they were written.
    pub values: ArrayRef,
    /// The column's name, and the type that all its values fit.
    pub field: Field,
    /// That type would write some value in another way, as with `1e3` or `TRUE`.
    pub respelled: bool,
    /// The rows in earlier batches.
    pub rows_before: u64,
}

impl Parameter {
    pub fn misfit(&self, row: usize, misfit: Misfit, target: &Field, text: &[u8]) -> Failure {
        misfit.at(self.rows_before + row as u64 + 1, target, text)
    }
}

pub struct Template {
    pub text: String,
    pub kind: StatementKind,
    pub copy_data: Option<String>,
    /// One for each placeholder.
    pub parameters: Vec<Arc<Parameter>>,
    /// Otherwise its rows are only counted.
    pub wants_result: bool,
    /// It is worth keeping prepared.
    pub repeats: bool,
}

impl Template {
    /// A statement of Phaseline's own.
    pub fn own(text: impl Into<String>) -> Arc<Self> {
        let (text, kind) = (text.into(), StatementKind::Write);
        Arc::new(Self { text, kind, copy_data: None, parameters: Vec::new(), wants_result: false, repeats: false })
    }

    pub fn sql(&self) -> Sql<'_> {
        Sql { copy_data: self.copy_data.as_deref(), ..Sql::new(&self.text, self.kind) }
    }

    /// After it, what was prepared before may be gone, or have other types.
    pub fn outdates_prepared(&self) -> bool {
        self.sql().is(&["ALTER", "DROP", "DEALLOCATE", "DISCARD"])
    }
}

#[derive(Clone)]
pub struct Call {
    pub template: Arc<Template>,
    /// Whose values it takes.
    pub row: usize,
}

impl Call {
    /// The same for all calls of one template.
    pub fn template_id(&self) -> usize {
        Arc::as_ptr(&self.template).addr()
    }
}

pub struct Pipeline {
    pub calls: Vec<Call>,
    /// Some calls are outside any transaction, so each is sent only once the one before has succeeded.
    pub stepwise: bool,
    /// These calls are of the step's only statement, for consecutive rows in one transaction. It may be empty.
    pub alone: Range<usize>,
    /// For times without a zone that need one.
    pub zone: TimeZone,
    pub stop: CancellationToken,
}

pub struct Answer {
    pub executed: Executed,
    /// As [`Session::last_changed`](crate::driver::Session::last_changed).
    pub changed: Option<u64>,
    /// Set if the call's result was wanted and it had one. Its rows are then the next in [`Answers::results`].
    pub columns: Option<SchemaRef>,
}

#[derive(Default)]
pub struct Answers {
    /// For the calls that succeeded, in order.
    pub each: Vec<Answer>,
    /// Why the call after those failed: the database refused it, or one of its values does not fit. No later one ran.
    pub refusal: Option<Failure>,
    /// A batch holds rows of one template only. The refused call may have left some at the end.
    pub results: Spool,
    /// Some calls ran as one statement, so the more come at once, the less each costs.
    pub joined: bool,
}
