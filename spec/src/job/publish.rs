//! A publish to a table: its mode, and the keys that go with that.

use super::Reader;
use super::action::{Runner, Work};
use super::fields::{Field, Fields};
use super::per_row::LONGEST_COLUMN;
use super::step::Draft;
use crate::diagnostic::{Fault, shown};
use crate::plan::{Action, OnRowError, TableName, WriteMode, WriteTable};

pub const MODES: &[(&str, WriteMode)] =
    &[("append", WriteMode::Append), ("replace", WriteMode::Replace), ("upsert", WriteMode::Upsert)];
pub const ON_DUPLICATE: &[(&str, bool)] = &[("error", false), ("last", true)];
/// Keys that only one mode takes, with its name.
const MODE_KEYS: [(&str, &str); 3] = [("where", "replace"), ("key", "upsert"), ("on_duplicate", "upsert")];

impl Reader<'_> {
    /// `target` is the connection and the table, unless one of them had a fault.
    pub(super) fn table_publish<'n>(
        &mut self,
        fields: &Fields<'n>,
        draft: &mut Draft<'n>,
        target: Option<(String, TableName)>,
    ) -> Option<Work<'n>> {
        let mode = self.mode(fields);
        let key = match fields.get("key") {
            Some(field) => self.key(field),
            None if mode == Some(WriteMode::Upsert) => {
                let fault = Fault::new(fields.at, "`mode: upsert` needs a `key`");
                self.missing(fields, fault.hint("name the columns that tell rows apart, as in `key: [id]`"))
            }
            None => Some(Vec::new()),
        };
        let keeps_last = fields.get("on_duplicate").map_or(Some(false), |field| self.choice(field, ON_DUPLICATE));
        let [allow_empty, quote_names, add_columns] =
            ["allow_empty", "quote_names", "add_columns"].map(|key| self.flag(fields, key, false));
        let row_errors = self.row_errors(fields, draft)?;
        if row_errors.on_error == OnRowError::Keep {
            let fault = Fault::new(fields.get("on_row_error")?.node.at, "a table cannot keep the rows that fail");
            return self.faults.refuse(fault.hint("say `on_row_error: route`, and publish them in another step"));
        }
        let ((connection, table), mode, key, keeps_last) = (target?, mode?, key?, keeps_last?);
        let write = WriteTable {
            connection,
            table,
            mode,
            allow_empty,
            quote_names,
            slice: None,
            key,
            keeps_last,
            add_columns,
            row_errors,
        };
        Some(match fields.has("where") {
            true => Work::Script(self.source(fields)?, Runner::Slice(Box::new(write))),
            false => Work::Ready(Action::WriteTable(write)),
        })
    }

    /// Also refuses the keys of other modes.
    fn mode(&mut self, fields: &Fields<'_>) -> Option<WriteMode> {
        let Some(field) = fields.get("mode") else {
            let hint = "`mode: append` adds to its rows, `mode: replace` replaces them all, \
                        and `mode: upsert` updates those with the same `key`";
            return self.missing(fields, Fault::new(fields.at, "a publish to a table needs a `mode`").hint(hint));
        };
        let mode = self.choice(field, MODES)?;
        let mut foreign = MODE_KEYS.into_iter().filter(|(_, name)| !MODES.contains(&(name, mode)));
        let Some((field, name)) = foreign.find_map(|(key, name)| Some((fields.get(key)?, name))) else {
            return Some(mode);
        };
        let fault = Fault::new(field.key_at, format!("`{}` applies only to `mode: {name}`", field.name));
        self.faults.refuse(fault.hint("change the mode, or remove this key"))
    }

    fn key(&mut self, field: Field<'_>) -> Option<Vec<String>> {
        let names = self.each(field, |reader, item| reader.name(item, LONGEST_COLUMN))?;
        if names.is_empty() {
            let fault = Fault::new(field.key_at, "`key` names no column");
            return self.faults.refuse(fault.hint("list at least one, as in `key: [id]`"));
        }
        let mut seen = std::collections::HashSet::new();
        if let Some(name) = names.iter().find(|name| !seen.insert(&name.text)) {
            let fault = Fault::new(name.at, format!("`key` names {} twice", shown(&name.text)));
            return self.faults.refuse(fault.hint("remove one"));
        }
        Some(names.into_iter().map(|name| name.text).collect())
    }
}
