//! Runs one statement to its end, on a thread that may block.

use std::sync::Arc;

use jiff::tz::TimeZone;
use oracle::{Error, Statement, StatementType};
use phaseline_values::{Effect, Failure, Result};

use super::bind::{self, Column};
use super::errors::{at_commit, failure};
use super::link::Link;
use super::read::{self, Deliver, UNREADABLE};
use crate::driver::Executed;
use crate::pipeline::Parameter;

/// Rows fetched in one round trip. Each takes the room of its columns' declared sizes.
const FETCHED: u32 = 256;
const FETCHED_PER_CALL: u32 = 16;

/// The values of a statement's placeholders.
pub struct Values {
    pub parameters: Vec<Arc<Parameter>>,
    pub row: usize,
    pub zone: TimeZone,
}

fn bind_row(link: &Link, statement: &mut Statement, Values { parameters, row, zone }: &Values) -> Result<()> {
    for (index, parameter) in parameters.iter().enumerate() {
        let number = parameter.rows_before + *row as u64 + 1;
        let typed = bind::typed(&parameter.values, *row, number, &parameter.field, zone)?;
        let mut column = Column::bound(&typed, &parameter.field, link.unicode)?;
        // By name, since positions count differently in SQL and in PL/SQL.
        statement.bind(itoa::Buffer::new().format(index + 1), &column.value(0, number)?).map_err(failure)?;
    }
    Ok(())
}

/// The `oracle` crate refuses a result with a type that it does not know.
fn unopened(error: Error) -> Failure {
    if error.db_error().is_some() { failure(error) } else { Failure::data(format!("{error}; {UNREADABLE}")) }
}

/// Its result goes to `deliver`, or is dropped. That of a block is the last one given to DBMS_SQL.RETURN_RESULT.
pub fn statement(link: &Link, text: &str, values: Option<&Values>, deliver: Option<Deliver<'_>>) -> Result<Executed> {
    if text.eq_ignore_ascii_case("COMMIT") {
        return link.commit().map(|()| Executed::default());
    }
    let fetched = if values.is_some() { FETCHED_PER_CALL } else { FETCHED };
    // Without its locator, an empty LOB would read as NULL.
    let statement = link.connection().statement(text).fetch_array_size(fetched).lob_locator().build();
    let mut statement = statement.map_err(failure)?;
    if let Some(values) = values {
        bind_row(link, &mut statement, values)?;
    }
    link.check()?;
    let result = |rows| Executed { rows, had_result: true };
    if statement.is_query() {
        return read::rows(link, statement.query(&[]).map_err(unopened)?, deliver).map(result);
    }
    let commits = statement.statement_type() == StatementType::Commit;
    statement.execute(&[]).map_err(if commits { at_commit } else { failure })?;
    if statement.is_dml() {
        return Ok(Executed { rows: statement.row_count().map_err(failure)?, had_result: false });
    }
    if let Some(failure) = link.compile_errors(text) {
        return Err(Failure { effect: Effect::Partial, ..failure });
    }
    let mut last = None;
    while statement.is_plsql()
        && deliver.is_some()
        && let Some(cursor) = statement.implicit_result().map_err(unopened)?
    {
        last = Some(cursor);
    }
    match last {
        Some(mut cursor) => read::rows(link, cursor.query().map_err(failure)?, deliver).map(result),
        None => Ok(Executed::default()),
    }
}
