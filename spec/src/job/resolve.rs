//! Turns a step's SQL into its action, once its connection's dialect is known.

use super::Reader;
use super::action::{Runner, Work};
use super::script::Source;
use super::step::Draft;
use crate::ConnectionInfo;
use crate::connection::DIALECTS;
use crate::diagnostic::Faults;
use crate::plan::{Action, SqlAction, WriteTable};
use crate::sql::{Dialect, Script};

impl Reader<'_> {
    /// Leaves the work as it is after a fault, and in an outline unless it is an inline query for the engine.
    pub(super) fn resolve(&mut self, draft: &mut Draft<'_>) {
        let known = |name: &str| self.surroundings.and_then(|surroundings| surroundings.connections.get(name));
        let resolved = match draft.connection.as_ref().map(|name| known(&name.text)) {
            _ if self.surroundings.is_none() && !matches!(draft.work, Work::Script(_, Runner::Engine)) => None,
            None => self.action(draft, DIALECTS, false),
            Some(Some(&ConnectionInfo::Database { dialect, autocommit })) => self.action(draft, &[dialect], autocommit),
            // The missing connection is a fault only if the step will run, which its script helps to decide.
            Some(None | Some(ConnectionInfo::Storage)) => self.quietly(|reader| reader.action(draft, DIALECTS, false)),
        };
        if let Some((action, warning)) = resolved {
            draft.work = Work::Ready(if draft.role.is_check { Action::Check(Box::new(action)) } else { action });
            draft.warning = warning.map(|warning| format!("{} {warning}", draft.name.text));
        }
    }

    /// Forgets the faults that `read` finds.
    pub(super) fn quietly<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let faults = std::mem::replace(&mut self.faults, Faults::new(""));
        let result = read(self);
        self.faults = faults;
        result
    }

    fn action(
        &mut self,
        draft: &Draft<'_>,
        dialects: &[Dialect],
        autocommit: bool,
    ) -> Option<(Action, Option<String>)> {
        match &draft.work {
            Work::Ready(_) | Work::Unknown => None,
            Work::Files(files, options) => {
                let (per_row, warning) = options.for_files(files.clone(), autocommit);
                Some((Action::PerRow(per_row), warning))
            }
            Work::Script(source, Runner::Engine) => {
                let script = self.whole_script(source, &[Dialect::Engine])?;
                self.check_query(source, &script).map(|()| (Action::Query(script), None))
            }
            Work::Script(source, Runner::Database(options)) => {
                let script = self.whole_script(source, dialects)?;
                let (access, warning) = self.access(source, &script, options, autocommit)?;
                let (connection, makes_dataset) = (draft.connection.clone()?.text, options.makes_dataset);
                Some((Action::Sql(SqlAction { connection, script, access, makes_dataset }), warning))
            }
            Work::Script(source, Runner::Slice(write)) => {
                let slice = self.scripts(source, dialects, Script::parse_condition)?.into_values().next();
                Some((Action::WriteTable(WriteTable { slice, ..WriteTable::clone(write) }), None))
            }
            Work::Script(source, Runner::PerRow(options)) => {
                let scripts = self.scripts(source, dialects, Script::parse_per_row)?;
                let (per_row, warning) = self.per_row_script(source, scripts, options, autocommit)?;
                Some((Action::PerRow(per_row), warning))
            }
        }
    }

    fn whole_script(&mut self, source: &Source<'_>, dialects: &[Dialect]) -> Option<Script> {
        self.scripts(source, dialects, Script::parse)?.into_values().next()
    }
}
