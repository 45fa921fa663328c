//! Steps that run SQL for each row of their input: a script of their own, or the files that the rows name.

use std::collections::BTreeMap;

use super::action::{Runner, Work};
use super::fields::{Field, Fields};
use super::kind::Kind;
use super::script::Source;
use super::sql_step::{QueryType, SqlOptions, Transaction};
use super::step::Draft;
use super::{Located, Reader};
use crate::diagnostic::{Fault, shown};
use crate::plan::{Access, OnRowError, PerRow, Phase, RowConnection, RowErrors, RowWork, ScriptFiles};
use crate::sql::{Dialect, LateScope, Script};
use crate::{ConnectionInfo, within_root};

pub const ON_ROW_ERROR: &[(&str, OnRowError)] = &[
    ("fail", OnRowError::Fail),
    ("discard", OnRowError::Discard),
    ("route", OnRowError::Route),
    ("keep", OnRowError::Keep),
];
const ROW_KEYS: [&str; 5] = ["ignore_empty_result", "statement_results", "raw_sql", "on_row_error", "max_row_errors"];
const IMPLYING_KEYS: [&str; 2] = ["scripts_from", "connection_from"];
pub const LONGEST_COLUMN: usize = 1024;

pub struct RowOptions {
    pub connection: RowConnection,
    sql: SqlOptions,
    ignore_empty_result: bool,
    statement_results: bool,
    raw_sql: Vec<Located>,
    row_errors: RowErrors,
}

impl Reader<'_> {
    /// Also refuses the keys that disagree with the answer.
    pub(super) fn is_per_row(&mut self, fields: &Fields<'_>) -> Option<bool> {
        let implied_by = IMPLYING_KEYS.into_iter().find(|key| fields.has(key));
        let is_per_row = match fields.get("for_each_row") {
            None => implied_by.is_some(),
            Some(field) => match (self.boolean(field)?, implied_by) {
                (false, Some(key)) => {
                    let fault = Fault::new(field.node.at, format!("a step with `{key}` always runs for each row"));
                    return self.faults.refuse(fault.hint("remove `for_each_row`"));
                }
                (said, _) => said,
            },
        };
        match ROW_KEYS.into_iter().find_map(|key| fields.get(key)) {
            Some(field) if !is_per_row => self.missing(fields, not_per_row(field, field.name)),
            _ => Some(is_per_row),
        }
    }

    pub(super) fn per_row_work<'n>(
        &mut self,
        kind: Kind,
        fields: &Fields<'n>,
        draft: &mut Draft<'n>,
    ) -> Option<Work<'n>> {
        draft.role.takes_rows = true;
        let options = self.row_options(fields, draft);
        if kind != Kind::Scripts {
            return Some(Work::Script(self.source(fields)?, Runner::PerRow(options?)));
        }
        let column = self.name(fields.get("scripts_from")?, LONGEST_COLUMN);
        let tokens = self.flag(fields, "tokens", true);
        draft.file = self.script_folder(fields);
        let (column, folder) = (column?.text, draft.file.as_ref()?.text.clone());
        let (first, rest) = folder.split_once('/').unwrap_or((&folder, ""));
        let is_storage = self.surroundings.and_then(|it| it.connections.get(first)) == Some(&ConnectionInfo::Storage);
        if is_storage && within_root(rest).is_none() {
            let outside = format!("{} is outside the connection's root", shown(&folder));
            return self.faults.refuse(Fault::new(draft.file.as_ref()?.at, outside));
        }
        let connection = is_storage.then(|| first.to_owned());
        Some(Work::Files(
            ScriptFiles { column, folder, connection, tokens, scope: LateScope::of(self.scope()) },
            options?,
        ))
    }

    fn script_folder(&mut self, fields: &Fields<'_>) -> Option<Located> {
        let Some(field) = fields.get("scripts_in") else {
            let fault = Fault::new(fields.at, "`scripts_from` needs `scripts_in`");
            return self.missing(fields, fault.hint("name the folder that holds the scripts, as in `scripts_in: sql`"));
        };
        let folder = self.path(field)?;
        if folder.text.contains("://") {
            let fault = Fault::new(folder.at, "`scripts_in` takes no URL");
            return self.faults.refuse(fault.hint("name a folder relative to the job file, or a storage connection"));
        }
        Some(folder)
    }

    fn row_options(&mut self, fields: &Fields<'_>, draft: &mut Draft<'_>) -> Option<RowOptions> {
        let mut sql = self.sql_options(fields, draft.phase);
        let connection = self.row_connection(fields, draft, &sql);
        let row_errors = self.row_errors(fields, draft);
        let [ignore_empty_result, statement_results] =
            ["ignore_empty_result", "statement_results"].map(|key| self.flag(fields, key, false));
        let shaping = [
            ("ignore_empty_result", "ignore_empty_result", ignore_empty_result),
            ("statement_results", "statement_results", statement_results),
            ("on_row_error", "on_row_error: keep", row_errors.is_some_and(|it| it.on_error == OnRowError::Keep)),
        ];
        for (key, setting, _) in shaping.into_iter().filter(|&(.., is_set)| is_set && !sql.makes_dataset) {
            let (why, hint) = match draft.phase {
                Phase::Transform => {
                    ("`replace_dataset: false` passes the rows on as they are", "remove one of the two")
                }
                _ => ("only a transform has one", "remove it, or make the step a transform"),
            };
            let message = format!("`{setting}` changes the step's dataset, but {why}");
            self.faults.add(Fault::new(fields.get(key)?.key_at, message).hint(hint));
        }
        let raw_sql = fields.get("raw_sql").map(|field| self.each(field, |it, item| it.name(item, LONGEST_COLUMN)));
        let raw_sql = raw_sql.unwrap_or(Some(Vec::new()))?;
        if !raw_sql.is_empty() && sql.query_type == QueryType::Auto {
            sql.query_type = QueryType::Write;
        }
        let (connection, row_errors) = (connection?, row_errors?);
        Some(RowOptions { connection, sql, ignore_empty_result, statement_results, raw_sql, row_errors })
    }

    fn row_connection(
        &mut self,
        fields: &Fields<'_>,
        draft: &mut Draft<'_>,
        sql: &SqlOptions,
    ) -> Option<RowConnection> {
        let Some(field) = fields.get("connection_from") else {
            return self.require_connection(fields, draft).map(RowConnection::Named);
        };
        let fault = if fields.has("connection") {
            Fault::new(field.key_at, "a step cannot have both `connection` and `connection_from`").hint("keep one")
        } else if sql.transaction == Some(Transaction::Atomic) {
            Fault::new(fields.get("transaction")?.node.at, "one transaction cannot span the connections that rows name")
                .hint("remove `transaction`; each row then has a transaction of its own")
        } else {
            return self.name(field, LONGEST_COLUMN).map(|column| RowConnection::FromColumn(column.text));
        };
        self.faults.refuse(fault)
    }

    /// Also notes on `draft` that it has a dataset of errors.
    pub(super) fn row_errors(&mut self, fields: &Fields<'_>, draft: &mut Draft<'_>) -> Option<RowErrors> {
        let field = fields.get("on_row_error");
        let on_error = field.map_or(Some(OnRowError::Fail), |field| self.choice(field, ON_ROW_ERROR));
        // A value that is not known may be `route`.
        let may_route = on_error.is_none_or(|on_error| on_error == OnRowError::Route);
        draft.role.routes = field.filter(|_| may_route).map(|field| field.node.at);
        let on_error = on_error?;
        let Some(field) = fields.get("max_row_errors") else { return Some(RowErrors { on_error, most: None }) };
        if on_error == OnRowError::Fail {
            let fault =
                Fault::new(field.key_at, "`max_row_errors` does nothing where the first row error fails the step");
            return self.missing(fields, fault.hint("say `on_row_error: discard` or `route`"));
        }
        Some(RowErrors { on_error, most: Some(self.integer(field, 0..=i64::MAX as u64)?) })
    }

    /// The action for the step's own script, and a warning about it.
    pub(super) fn per_row_script(
        &mut self,
        source: &Source<'_>,
        scripts: BTreeMap<Dialect, Script>,
        options: &RowOptions,
        autocommit: bool,
    ) -> Option<(PerRow, Option<String>)> {
        let raw_sql = self.raw_columns(&scripts, &options.raw_sql)?;
        let (mut access, mut warning) = (Access::Read, None);
        for script in scripts.values() {
            let (needed, why) = self.access(source, script, &options.sql, autocommit)?;
            if needed != Access::Read {
                (access, warning) = (needed, warning.or(why));
            }
        }
        let quoted = scripts.values().find_map(Script::quoted_column);
        let warning =
            warning.or(quoted.map(|text| format!("{text} is only text; for the row's value, leave out the quotes")));
        Some((PerRow { raw_sql, ..options.action(RowWork::Script(scripts), access, false) }, warning))
    }

    /// The columns of `raw_sql`, spelt as the script spells them.
    fn raw_columns(&mut self, scripts: &BTreeMap<Dialect, Script>, listed: &[Located]) -> Option<Vec<String>> {
        let mut used: Vec<&str> = scripts.values().flat_map(Script::dynamic_columns).map(String::as_str).collect();
        used.sort_unstable();
        used.dedup();
        let mut columns = Vec::new();
        for name in listed {
            let (is_exact, lower) = (used.binary_search(&name.text.as_str()).is_ok(), name.text.to_lowercase());
            let known = columns.len();
            match is_exact {
                true => columns.push(name.text.clone()),
                false => columns.extend(used.iter().filter(|it| it.to_lowercase() == lower).map(|&it| it.to_owned())),
            }
            if columns.len() == known {
                let fault = Fault::new(name.at, format!("the script has no {}", shown(&format!("~{}~", name.text))));
                let fault = fault.suggest(&name.text, "its ~column~ tokens are", used.iter().copied());
                return self
                    .faults
                    .refuse(fault.and("write it outside strings and comments, or take it out of `raw_sql`"));
            }
        }
        Some(columns)
    }
}

impl RowOptions {
    /// The action for `scripts_from`, and a warning about it. The scripts may hold VACUUM or COMMIT.
    pub fn for_files(&self, files: ScriptFiles, autocommit: bool) -> (PerRow, Option<String>) {
        let transaction = self.sql.transaction_on(autocommit);
        let access = match transaction {
            _ if self.sql.query_type == QueryType::Read => Access::Read,
            Transaction::Auto | Transaction::None => Access::Autocommit,
            Transaction::Atomic => Access::Transaction,
            Transaction::Row => Access::EachRow,
        };
        let is_unasked = access == Access::Autocommit && transaction == Transaction::Auto;
        let warning = (is_unasked && matches!(self.connection, RowConnection::Named(_))).then(|| {
            "commits script by script, so it runs at most once; `transaction: atomic` or `transaction: row` gives it a \
             receipt, if no script needs to run outside a transaction"
                .to_owned()
        });
        (self.action(RowWork::Files(files), access, is_unasked), warning)
    }

    fn action(&self, work: RowWork, access: Access, row_transactions: bool) -> PerRow {
        let (access, row_transactions) = match self.connection {
            RowConnection::Named(_) => (access, row_transactions),
            RowConnection::FromColumn(_) if access == Access::Read => (access, true),
            RowConnection::FromColumn(_) => (Access::Autocommit, self.sql.transaction != Some(Transaction::None)),
        };
        let makes_dataset = self.sql.phase == Phase::Transform;
        PerRow {
            connection: self.connection.clone(),
            work,
            access,
            row_transactions,
            makes_dataset,
            replace_dataset: self.sql.makes_dataset || !makes_dataset,
            ignore_empty_result: self.ignore_empty_result,
            statement_results: self.statement_results,
            raw_sql: Vec::new(),
            row_errors: self.row_errors,
        }
    }
}

pub fn not_per_row(field: Field<'_>, setting: &str) -> Fault {
    Fault::new(field.key_at, format!("`{setting}` applies only to a step that runs for each row"))
        .hint("add `for_each_row: true` to a transform, post or finally step, or remove this key")
}
