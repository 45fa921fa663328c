//! `replace`: deletes the old rows, which readers go on seeing until the commit, and checks the new ones.

use phaseline_spec::plan::{WriteMode, WriteTable};
use phaseline_spec::sql::Bindings;
use phaseline_values::row_errors::RowErrors;
use phaseline_values::{Failure, Result};

use super::dialects::STILL_REFERRED_TO;
use super::{table, unplaced};
use crate::driver::{Table, has_code};
use crate::run::Run;
use crate::stop::Lease;

const INSTEAD: &str = "use `mode: upsert`, or publish to another table and merge it in a `post` step";

pub struct Replacement<'a> {
    table: &'a Table,
    /// The condition of `where`, in parentheses.
    slice: Option<String>,
    allow_empty: bool,
}

impl<'a> Replacement<'a> {
    /// `None` for the other modes.
    pub fn of(target: &WriteTable, table: &'a Table, bindings: &Bindings<'_>) -> Result<Option<Self>> {
        let slice = target.slice.as_ref().map(|script| script.render(0, bindings).map(String::from));
        let slice = slice.transpose().map_err(Failure::sql)?;
        Ok((target.mode == WriteMode::Replace).then_some(Self { table, slice, allow_empty: target.allow_empty }))
    }

    /// Fails unless the old rows may go with none in their place.
    pub fn check_no_rows(&self, errors: &RowErrors<'_>) -> Result<()> {
        let table = self.table.shown();
        let what = if self.slice.is_some() { format!("the slice of {table}") } else { table };
        match errors.first() {
            Some(first) => Err(Failure {
                message: format!("every row failed, so {what} keeps its old rows; the first: {first}"),
                ..first.clone()
            }),
            None if self.allow_empty => Ok(()),
            None => Err(Failure::data(format!(
                "there are no rows to replace {what} with; set `allow_empty: true` to empty it"
            ))),
        }
    }

    /// `FROM …`, for the rows that are replaced.
    fn rows(&self) -> String {
        let slice = self.slice.as_ref().map(|condition| format!(" WHERE {condition}"));
        format!("FROM {}{}", self.table.quoted, slice.unwrap_or_default())
    }

    fn explained(&self, failure: Failure) -> Failure {
        let what = if self.slice.is_some() { "the rows that `where` names" } else { "the old rows" };
        let mut message = format!("cannot replace {what} in {}: {failure}", self.table.shown());
        if has_code(&failure, &STILL_REFERRED_TO) {
            message += &format!("\nA replace deletes the old rows, and other rows refer to them; {INSTEAD}.");
        }
        Failure { message, ..failure }
    }
}

impl Run {
    /// Checks the syntax of `where`, and runs nothing.
    pub async fn inspect_slice(&mut self, target: &WriteTable, bindings: &Bindings<'_>) -> Result<()> {
        let Some(slice) = target.slice.as_ref().and_then(|it| it.render_for_check(0, bindings)) else { return Ok(()) };
        let table = &table(self.database.facts(), &target.table, target.quote_names);
        let replacement = Replacement { table, slice: Some(slice), allow_empty: target.allow_empty };
        let Lease { session, stopper } = &mut self.lease;
        let found = stopper.watch(session.first_syntax_error(vec![format!("SELECT 1 {}", replacement.rows())])).await?;
        found.map_or(Ok(()), |(_, failure)| Err(unplaced(replacement.explained(failure))))
    }

    /// Returns a note of how many rows a slice held, since a `where` can name more than was meant.
    pub(super) async fn delete_old_rows(&mut self, replacement: &Replacement<'_>) -> Result<Option<String>> {
        let Replacement { table, slice, .. } = replacement;
        if let Some(dependents) = self.publishing().dependents
            && let Some([other, tie]) = self.look_up(&dependents(table, slice.is_some())).await?.first().map(|r| &r[..])
        {
            return Err(Failure::data(format!(
                "replacing the rows of {} would also change the table {other}, which {tie}; {INSTEAD}",
                table.shown()
            )));
        }
        let old_rows = self.count_slice(replacement).await?;
        self.own(&format!("DELETE {}", replacement.rows())).await.map_err(|failure| replacement.explained(failure))?;
        Ok(old_rows.map(|rows| format!("old rows that `where` removed: {rows}")))
    }

    /// `None` without `where`.
    async fn count_slice(&mut self, replacement: &Replacement<'_>) -> Result<Option<u64>> {
        if replacement.slice.is_none() {
            return Ok(None);
        }
        let inside = self.number(&format!("SELECT {} {}", self.publishing().count, replacement.rows())).await;
        inside.map_err(|failure| replacement.explained(failure))
    }

    /// The table itself is asked which rows are in the slice, so that defaults and generated columns count.
    pub(super) async fn check_slice(&mut self, replacement: &Replacement<'_>, written: u64) -> Result<()> {
        let Some(inside) = self.count_slice(replacement).await? else { return Ok(()) };
        match written.saturating_sub(inside) {
            0 => Ok(()),
            outside => Err(Failure::data(format!(
                "`where` is not true of {outside} of the {written} new rows for {}, so each run would add those \
                 again; filter them out in a transform, or widen `where`",
                replacement.table.shown()
            ))),
        }
    }
}
