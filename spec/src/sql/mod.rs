//! Scripts: splitting, statement kinds and tokens, from one lexer that slices the original text.

mod bind;
mod client;
mod clock;
mod column;
mod condition;
mod declared;
mod dialects;
mod hole;
mod joined;
mod kind;
mod late;
mod lexer;
mod listing;
mod literal;
mod parse;
mod quoted;
mod reach;
mod render;
mod rewrite;
mod routine;
mod row;
mod rules;
mod session;
mod split;
mod sql_mode;
mod substitute;
mod surroundings;
mod tables;
#[cfg(test)]
mod tests;
mod token;
mod types;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use self::hole::{Hole, Source};
pub use self::joined::{Joined, Verb};
pub use self::late::LateScope;
use self::lexer::{Lexer, Mode};
pub use self::listing::Listing;
pub use self::reach::Reach;
use self::rewrite::Rewritten;
pub use self::token::expand;
pub(crate) use self::types::Type;

/// The most that a script may hold, with its parameters in place.
pub const MAX_SCRIPT_BYTES: usize = 128 << 20;
/// These two bound the memory that a script takes, which its bytes alone do not.
const MAX_STATEMENTS: usize = 12_000_000;
const MAX_TOKENS: usize = 2_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    Postgres,
    Redshift,
    /// MariaDB too.
    Mysql,
    Sqlite,
    SqlServer,
    Synapse,
    Oracle,
    /// The built-in engine.
    Engine,
}

impl Dialect {
    /// All but the built-in engine.
    pub const DATABASES: [Self; 7] =
        [Self::Postgres, Self::Redshift, Self::Mysql, Self::Sqlite, Self::SqlServer, Self::Synapse, Self::Oracle];
}

/// Where a script's text stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    pub file: String,
    /// The line of that file on which the script starts, from 1.
    pub line: u32,
    /// The script's lines are the file's: false for a folded or quoted YAML string.
    pub line_for_line: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Script {
    pub dialect: Dialect,
    pub origin: Origin,
    pub statements: Vec<Statement>,
    /// The script as the user wrote it, less its COPY rows.
    source: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    temporary_tables: Vec<TemporaryTable>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    dynamic_columns: Vec<String>,
}

/// `${dataset.column}`, both as written.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StepValue {
    pub dataset: String,
    pub column: String,
}

/// What `@pipelinedata()` stands for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TemporaryTable {
    /// As written; `None` for the step's input.
    pub dataset: Option<String>,
    /// A plain lower-case name. The script's text has it as the dialect names a temporary table (`pg_temp.NAME`).
    pub table: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Statement {
    /// The line of its first word, from 1, in the script.
    pub line: u32,
    pub kind: StatementKind,
    /// The rows that follow `COPY … FROM STDIN`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_data: Option<String>,
    /// Where it lies in the script's source.
    span: (u32, u32),
    /// It writes, or lifts READ ONLY, although its kind does not say so.
    #[serde(default, skip_serializing_if = "is_false")]
    writes: bool,
    /// How it is read, if the script has changed that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    mode: Option<Mode>,
    /// What is sent in place of the source, if it has tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rewritten: Option<Box<Rewritten>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StatementKind {
    /// Only reads, as far as its text shows.
    Read,
    /// May write, and can be in a transaction. Calls and dynamic SQL count.
    Write,
    /// SET and its kin: changes the session alone.
    Setting,
    /// SET TRANSACTION, which must come before any query.
    SetTransaction,
    /// Opens a transaction.
    Begin,
    /// Ends one and keeps its work.
    Commit,
    /// Ends one and drops its work. ROLLBACK TO is a `Write`.
    Rollback,
    /// Fails, commits or silently does nothing inside a transaction.
    OutsideTransaction,
    CopyIn,
    CopyOut,
}

/// A typed value that a token stands for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Value {
    Text(String),
    /// Checked digits, with an optional sign.
    Int(String),
    /// Checked digits, with an optional sign and point.
    Decimal(String),
    Boolean(bool),
    Date(jiff::civil::Date),
    Timestamp(jiff::ZonedDateTime),
    /// A plain or dotted identifier.
    Name(String),
    List(Vec<Value>),
    /// SQL text, unescaped.
    Sql(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parameter {
    pub value: Value,
    /// The plan holds only its name; the value arrives in [`Bindings::secrets`].
    pub secret: bool,
}

/// What tokens can stand for when a job is compiled.
#[derive(Debug, Clone, Copy)]
pub struct Scope<'a> {
    pub params: &'a BTreeMap<String, Parameter>,
    /// Always treated as secret, under the name `env.NAME`.
    pub env: &'a BTreeMap<String, String>,
    /// The job's clock, in its time zone.
    pub now: &'a jiff::ZonedDateTime,
}

/// What tokens stand for when a step runs.
#[derive(Debug, Clone, Copy)]
pub struct Bindings<'a> {
    pub execution_id: &'a str,
    pub job_name: &'a str,
    pub job_status: &'a str,
    /// The [`Value::text`] of each secret that [`Script::secrets`] names.
    pub secrets: &'a BTreeMap<String, String>,
    /// The value of each of [`Script::step_values`].
    pub step_values: &'a BTreeMap<StepValue, Value>,
}

/// A place in a script, for an error.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    /// From 1, in the script.
    pub line: u32,
    /// From 1, in `Origin::file`.
    pub file_line: u32,
    /// From 1, in `text`, in characters; known only if the database gave a position.
    pub column: Option<u32>,
    /// That line as the user wrote it, tokens unexpanded, cut around `column` if it is long.
    pub text: String,
}

impl Origin {
    fn file_line(&self, script_line: u32) -> u32 {
        if self.line_for_line { self.line.saturating_add(script_line.saturating_sub(1)) } else { self.line }
    }
}

impl Script {
    /// The first statement that keeps the script from being one transaction, with its leading words (`VACUUM`).
    pub fn transaction_breaker(&self) -> Option<(&Statement, String)> {
        let breaks = |statement: &&Statement| kind::is_breaker(statement.kind);
        self.statements
            .iter()
            .find(breaks)
            .map(|statement| (statement, kind::leading_words(self.lexer(statement), self.dialect)))
    }

    /// No statement writes, as far as the text shows. The script may still have its own BEGIN and COMMIT.
    pub fn only_reads(&self) -> bool {
        use StatementKind::{CopyIn, OutsideTransaction, Write};
        !self.statements.iter().any(|it| it.writes || matches!(it.kind, Write | CopyIn | OutsideTransaction))
    }

    /// The script opens with `SET TRANSACTION … READ ONLY`, so it can neither write nor carry a receipt.
    pub fn declares_read_only(&self) -> bool {
        use StatementKind::{SetTransaction, Setting};
        let mut opening = self.statements.iter().take_while(|it| matches!(it.kind, SetTransaction | Setting));
        opening.any(|it| it.kind == SetTransaction && kind::read_only(self.lexer(it)) == Some(true))
            && self.lifts_read_only().is_none()
            && self.transaction_breaker().is_none()
    }

    /// The first statement that would make a read-only transaction writable: `SET TRANSACTION READ WRITE` and its kin.
    pub fn lifts_read_only(&self) -> Option<&Statement> {
        self.statements.iter().find(|it| it.kind == StatementKind::SetTransaction && it.writes)
    }

    /// The secrets that the script refers to: parameter names, and `env.NAME`.
    pub fn secrets(&self) -> Vec<&str> {
        let names = self.holes().filter_map(|hole| match &hole.source {
            Source::Secret(name, _) => Some(name.as_str()),
            _ => None,
        });
        names.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Each once.
    pub fn step_values(&self) -> Vec<&StepValue> {
        let values = self.holes().filter_map(|hole| match &hole.source {
            Source::Step(value, _) => Some(value),
            _ => None,
        });
        values.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Each once, in order of first use.
    pub fn temporary_tables(&self) -> &[TemporaryTable] {
        &self.temporary_tables
    }

    fn holes(&self) -> impl Iterator<Item = &Hole> {
        self.statements.iter().flat_map(|statement| &statement.rewritten).flat_map(|it| &it.holes)
    }

    /// The text to send, with stand-ins in its holes.
    fn text<'a>(&'a self, statement: &'a Statement) -> &'a str {
        match &statement.rewritten {
            Some(rewritten) => &rewritten.text,
            None => self.source.get(statement.span.0 as usize..statement.span.1 as usize).unwrap_or_default(),
        }
    }

    fn lexer<'a>(&'a self, statement: &'a Statement) -> Lexer<'a> {
        let mut lexer = Lexer::new(self.text(statement), self.dialect.rules());
        lexer.mode = statement.mode.unwrap_or(lexer.mode);
        lexer
    }
}

/// Text with its tokens replaced.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Expanded {
    pub text: String,
    /// It holds a secret parameter's or an environment value.
    pub secret: bool,
}

/// A refusal at a byte offset, before it has a file and a line.
#[derive(Debug)]
struct Fault {
    at: usize,
    message: String,
    hint: Option<String>,
}

impl Fault {
    fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into(), hint: None }
    }

    fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    fn too_many(at: usize, what: &str, limit: usize) -> Self {
        Self::new(at, format!("the script has more than the limit of {limit} {what}"))
            .hint("split it over several steps, or load its rows from a file")
    }

    fn too_large(at: usize) -> Self {
        Self::new(at, format!("the text is larger than the limit of {} MiB", MAX_SCRIPT_BYTES >> 20))
            .hint("split it over several steps, or load its rows from a file")
    }
}

fn is_false(value: &bool) -> bool {
    !value
}
