//! How a script uses its database: read-only, in one transaction, or statement by statement.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::Reader;
use super::fields::Fields;
use super::script::Source;
use crate::diagnostic::{Fault, nearest, shown};
use crate::plan::{Access, Phase};
use crate::sql::{Bindings, Script, Statement, StatementKind};
use crate::yaml::Mark;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transaction {
    Auto,
    Atomic,
    Row,
    None,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QueryType {
    Read,
    Write,
    Auto,
}

pub const TRANSACTIONS: &[(&str, Transaction)] = &[
    ("auto", Transaction::Auto),
    ("atomic", Transaction::Atomic),
    ("row", Transaction::Row),
    ("none", Transaction::None),
];
pub const QUERY_TYPES: &[(&str, QueryType)] =
    &[("read", QueryType::Read), ("write", QueryType::Write), ("auto", QueryType::Auto)];

/// Any other statement that may write, such as a call, is left to the database's read-only transaction.
const WRITING_VERBS: &[&str] =
    &["INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE", "TRUNCATE", "CREATE", "DROP", "ALTER", "GRANT", "REVOKE"];
const QUERY_VERBS: &[&str] = &["SELECT", "WITH"];
/// With the two lists above, the words that start a statement which the engine refuses, and are no typing error.
const OTHER_VERBS: &[&str] = &[
    "COPY", "CALL", "DO", "EXECUTE", "EXEC", "PREPARE", "EXPLAIN", "ANALYZE", "COMMENT", "REFRESH", "DECLARE",
    "PRAGMA", "ATTACH", "USE", "VALUES", "TABLE", "FROM",
];

pub struct SqlOptions {
    pub phase: Phase,
    /// If not given, the connection decides.
    pub transaction: Option<Transaction>,
    pub query_type: QueryType,
    pub makes_dataset: bool,
    is_check: bool,
}

impl SqlOptions {
    /// `autocommit` is the connection's default.
    pub fn transaction_on(&self, autocommit: bool) -> Transaction {
        self.transaction.unwrap_or(if autocommit { Transaction::None } else { Transaction::Auto })
    }
}

impl Reader<'_> {
    pub(super) fn sql_options(&mut self, fields: &Fields<'_>, phase: Phase) -> SqlOptions {
        let is_check = fields.has("check");
        let query_type = match (fields.get("query_type"), phase) {
            (Some(field), Phase::Ingest) => {
                if self.choice(field, QUERY_TYPES) == Some(QueryType::Write) {
                    let fault = Fault::new(field.node.at, "an ingest only reads");
                    self.faults.add(fault.hint("make it a transform, whose last result also becomes a dataset"));
                    QueryType::Write
                } else {
                    QueryType::Read
                }
            }
            (Some(field), _) => self.choice(field, QUERY_TYPES).unwrap_or(QueryType::Write),
            (None, Phase::Ingest) => QueryType::Read,
            (None, Phase::Transform) if is_check => QueryType::Read,
            (None, Phase::Transform) => QueryType::Auto,
            (None, _) => QueryType::Write,
        };
        let replaces = self.flag(fields, "replace_dataset", true);
        SqlOptions {
            phase,
            transaction: fields.get("transaction").and_then(|field| self.choice(field, TRANSACTIONS)),
            query_type,
            is_check,
            makes_dataset: replaces && matches!(phase, Phase::Ingest | Phase::Transform),
        }
    }

    /// Also gives the warning for a script that was left to `auto` and is not one transaction.
    pub(super) fn access(
        &mut self,
        source: &Source<'_>,
        script: &Script,
        options: &SqlOptions,
        autocommit: bool,
    ) -> Option<(Access, Option<String>)> {
        let breaker = script.transaction_breaker();
        if options.query_type == QueryType::Read {
            let Some((statement, words)) = breaker.or_else(|| plain_write(script)) else {
                return Some((Access::Read, None));
            };
            let (step, hint) = match options.phase {
                Phase::Ingest => ("an ingest", "remove the statement, or move it to `pre` or to a transform"),
                _ if options.is_check => ("a check", "move the statement to a transform of its own"),
                _ => ("a step with `query_type: read`", "remove the statement, or say `query_type: write`"),
            };
            let message = format!("{step} runs in one read-only transaction, where this {words} cannot run");
            return self.refuse_statement(source, script, statement, message, hint);
        }
        let is_read = || script.declares_read_only() || (options.query_type == QueryType::Auto && script.only_reads());
        match (breaker, options.transaction_on(autocommit)) {
            (None, _) if is_read() => Some((Access::Read, None)),
            (_, Transaction::None) => Some((Access::Autocommit, None)),
            (None, Transaction::Row) => Some((Access::EachRow, None)),
            (None, _) => Some((Access::Transaction, None)),
            (Some((statement, words)), asked @ (Transaction::Atomic | Transaction::Row)) => {
                let asked = if asked == Transaction::Row { "row" } else { "atomic" };
                let message = format!("`transaction: {asked}` cannot hold, because of this {words}");
                let hint = "move the statement to a step of its own, or say `transaction: none`";
                self.refuse_statement(source, script, statement, message, hint)
            }
            (Some((statement, words)), Transaction::Auto) => {
                let number = script.statements.iter().take_while(|&other| !std::ptr::eq(other, statement)).count() + 1;
                let (line, file) = (file_line(script, statement), &script.origin.file);
                let warning = format!(
                    "runs as with `transaction: none`, not in one transaction, because of {words} \
                     (statement {number}, line {line} of {file})"
                );
                Some((Access::Autocommit, Some(warning)))
            }
        }
    }

    /// The built-in engine runs one query and nothing else.
    pub(super) fn check_query(&mut self, source: &Source<'_>, script: &Script) -> Option<()> {
        let verb = verb(script, 0).filter(|_| script.statements[0].kind == StatementKind::Write);
        let is_known = |verb: &str| [WRITING_VERBS, QUERY_VERBS, OTHER_VERBS].iter().any(|all| all.contains(&verb));
        if let Some(verb) = verb.filter(|verb| !is_known(&verb.to_uppercase())) {
            let hint = match nearest(&verb, QUERY_VERBS.iter().copied()) {
                Some(near) => format!("did you mean `{near}`?"),
                None => "a query starts with SELECT, WITH or VALUES".to_owned(),
            };
            return self.refuse_statement(
                source,
                script,
                &script.statements[0],
                format!("syntax error at {}", shown(&verb)),
                &hint,
            );
        }
        let other = script.statements.iter().find(|statement| statement.kind != StatementKind::Read);
        let Some(statement) = other.or(script.statements.get(1)) else { return Some(()) };
        let message = "a transform without a `connection` takes exactly one query, which only reads".to_owned();
        let hint = "make each query a step of its own, or add a `connection` to run the script on a database";
        self.refuse_statement(source, script, statement, message, hint)
    }

    fn refuse_statement<T>(
        &mut self,
        source: &Source<'_>,
        script: &Script,
        statement: &Statement,
        message: String,
        hint: &str,
    ) -> Option<T> {
        let at = Mark { line: file_line(script, statement), column: 1 };
        self.refuse_in_script(source, Fault::new(at, message).hint(hint).in_file(&script.origin.file))
    }
}

fn file_line(script: &Script, statement: &Statement) -> u32 {
    script.origin.line + if script.origin.line_for_line { statement.line - 1 } else { 0 }
}

/// A statement with its parameters in place, and stand-ins for what is not yet known, if any will do.
pub fn statement_text(script: &Script, index: usize) -> Option<Cow<'_, str>> {
    let (secrets, step_values) = (&BTreeMap::new(), &BTreeMap::new());
    let bindings = Bindings { execution_id: "", job_name: "", job_status: "", secrets, step_values };
    script.render(index, &bindings).ok().or_else(|| script.render_for_check(index, &bindings).map(Cow::Owned))
}

/// The word that a statement starts with, as written.
fn verb(script: &Script, index: usize) -> Option<String> {
    let word: String =
        statement_text(script, index)?.chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect();
    Some(word).filter(|word| !word.is_empty())
}

/// The script's own words show that it returns no rows.
pub fn has_no_result(script: &Script) -> bool {
    script.statements.iter().enumerate().all(|(index, statement)| match statement.kind {
        StatementKind::Read | StatementKind::CopyOut => false,
        StatementKind::Write => {
            verb(script, index).is_some_and(|verb| WRITING_VERBS.contains(&verb.to_uppercase().as_str()))
                && statement_text(script, index).is_some_and(|text| !text.to_ascii_uppercase().contains("RETURNING"))
        }
        _ => true,
    })
}

/// The first statement whose own words show that it writes, and what to call it.
fn plain_write(script: &Script) -> Option<(&Statement, String)> {
    script.statements.iter().enumerate().find_map(|(index, statement)| {
        let text = || statement_text(script, index).unwrap_or_default().to_ascii_uppercase();
        let words = match statement.kind {
            StatementKind::CopyIn => "COPY".to_owned(),
            StatementKind::SetTransaction if text().contains("WRITE") => "READ WRITE".to_owned(),
            StatementKind::Write => match verb(script, index)?.to_uppercase().as_str() {
                verb if WRITING_VERBS.contains(&verb) => verb.to_owned(),
                verb if QUERY_VERBS.contains(&verb) => "query that writes or locks".to_owned(),
                _ => return None,
            },
            _ => return None,
        };
        Some((statement, words))
    })
}
