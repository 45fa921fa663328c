//! The checked form of a job: what the coordinator stores and what workers run.
//!
//! Every type refuses unknown fields, so that a worker never ignores something that a newer coordinator asked for.

mod chain;
mod files;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::files::{Compression, FileFormat, ReadFile, WriteFile};
use crate::sql::{Dialect, LateScope, Script};

/// The stored format of [`Plan`] and [`Step`].
pub const PLAN_VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    pub version: u32,
    pub name: String,
    #[serde(default, skip_serializing_if = "Purpose::is_run")]
    pub purpose: Purpose,
    /// An IANA name.
    pub timezone: String,
    /// Higher goes first.
    pub priority: i32,
    pub pool: String,
    /// Jobs of this name at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_concurrent: Option<u32>,
    /// Counted from the start of the first step.
    pub timeout: Duration,
    /// In phase order, then as written. Steps refer to each other by their position here.
    pub steps: Vec<Step>,
    pub warnings: Vec<String>,
}

/// Why a job was submitted. The compiler shapes the steps to suit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    #[default]
    Run,
    /// Every step is an [`Action::Inspect`] that waits for no other and whose failure stops no other.
    Validate,
    /// Steps that write are disabled.
    Preview,
}

impl Purpose {
    pub fn is_run(&self) -> bool {
        *self == Self::Run
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Pre,
    Ingest,
    Transform,
    Publish,
    Post,
    Finally,
}

impl Phase {
    pub const ALL: [Self; 6] = [Self::Pre, Self::Ingest, Self::Transform, Self::Publish, Self::Post, Self::Finally];

    pub fn name(self) -> &'static str {
        match self {
            Self::Pre => "pre",
            Self::Ingest => "ingest",
            Self::Transform => "transform",
            Self::Publish => "publish",
            Self::Post => "post",
            Self::Finally => "finally",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub name: String,
    pub phase: Phase,
    /// Steps of the same phase that end before this one starts: the one before it in an ordered phase, its `needs`,
    /// and those whose datasets it reads. Never a cycle. Earlier phases always end first.
    pub after: Vec<usize>,
    /// The dataset that the step takes, and that a transform passes on when it makes none.
    pub input: Option<DatasetRef>,
    /// Every dataset that the action opens, `input` included if it does.
    pub reads: Vec<DatasetRef>,
    pub policy: Policy,
    pub action: Action,
    /// The `schema` and `on_row_error` of an ingest, whose other columns stay; and a file publish's `on_row_error`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversion: Option<Convert>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DatasetRef {
    pub name: String,
    /// The position of the step that makes it.
    pub step: usize,
    /// It is that step's `<name>_errors`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub errors: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    /// For one attempt.
    pub timeout: Option<Duration>,
    pub retries: u32,
    pub retry_interval: Duration,
    pub retry_on: Vec<RetryOn>,
    pub idempotent: bool,
    pub continue_on_error: bool,
    /// Also `Disabled` on a step that reads the dataset of a disabled one.
    pub execution: Execution,
    /// `Always` outside `finally`.
    pub when: When,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RetryOn {
    Transient,
    Timeout,
    Any,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Execution {
    ValidateAndExecute,
    ExecuteOnly,
    Disabled,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    Always,
    Success,
    Failure,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    /// A script on a user's database.
    Sql(SqlAction),
    /// A query on the built-in engine, over the step's `reads`.
    Query(Script),
    ReadTable(ReadTable),
    ReadFile(Box<ReadFile>),
    Rows(Rows),
    WriteTable(WriteTable),
    WriteFile(WriteFile),
    PerRow(PerRow),
    /// `schema:` as a transform.
    Convert(Convert),
    /// Fails if this reading `Sql` or `Query` returns a row, and else passes the step's input on.
    Check(Box<Action>),
    /// Checks this action as far as that can be done without running it.
    Inspect(Box<Action>),
}

impl Action {
    /// The storage connection that holds the action's files.
    pub fn storage(&self) -> Option<&str> {
        match self {
            Self::ReadFile(read) => read.connection.as_deref(),
            Self::WriteFile(write) => write.connection.as_deref(),
            Self::PerRow(PerRow { work: RowWork::Files(files), .. }) => files.connection.as_deref(),
            Self::Inspect(action) => action.storage(),
            _ => None,
        }
    }

    /// The database connection that the action uses.
    pub fn connection(&self) -> Option<&str> {
        match self {
            Self::Sql(SqlAction { connection, .. })
            | Self::ReadTable(ReadTable { connection, .. })
            | Self::WriteTable(WriteTable { connection, .. }) => Some(connection),
            Self::PerRow(PerRow { connection: RowConnection::Named(connection), .. }) => Some(connection),
            Self::Check(action) | Self::Inspect(action) => action.connection(),
            Self::PerRow(_) | Self::Convert(_) => None,
            Self::Query(_) | Self::ReadFile(_) | Self::Rows(_) | Self::WriteFile(_) => None,
        }
    }

    /// How the action touches a database, if it does.
    pub fn access(&self) -> Option<Access> {
        match self {
            Self::Sql(sql) => Some(sql.access),
            Self::ReadTable(_) => Some(Access::Read),
            Self::WriteTable(_) => Some(Access::Transaction),
            Self::PerRow(per_row) => Some(per_row.access),
            Self::Check(action) => action.access(),
            Self::Query(_) | Self::ReadFile(_) | Self::Rows(_) | Self::WriteFile(_) => None,
            Self::Convert(_) | Self::Inspect(_) => None,
        }
    }

    /// The action's script; for `connection_from`, one for each dialect.
    pub fn scripts(&self) -> Vec<&Script> {
        match self {
            Self::Sql(SqlAction { script, .. }) | Self::Query(script) => vec![script],
            Self::PerRow(PerRow { work: RowWork::Script(scripts), .. }) => scripts.values().collect(),
            Self::WriteTable(write) => write.slice.iter().collect(),
            Self::Check(action) | Self::Inspect(action) => action.scripts(),
            _ => Vec::new(),
        }
    }

    /// The secrets that the action needs, by name.
    pub fn secrets(&self) -> Vec<&str> {
        match self {
            Self::PerRow(PerRow { work: RowWork::Files(files), .. }) => files.scope.secrets(),
            Self::Check(action) | Self::Inspect(action) => action.secrets(),
            _ => self.scripts().into_iter().flat_map(Script::secrets).collect(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// One read-only transaction.
    Read,
    /// One transaction, which can carry a receipt.
    Transaction,
    /// Each statement commits by itself, or as the script's own BEGIN and COMMIT say.
    Autocommit,
    /// A transaction for each input row, which also records that row as done. A later attempt resumes after it.
    EachRow,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SqlAction {
    pub connection: String,
    pub script: Script,
    pub access: Access,
    /// The script's last result set becomes the step's dataset.
    pub makes_dataset: bool,
}

/// `for_each_row`, `scripts_from` and `connection_from`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PerRow {
    pub connection: RowConnection,
    pub work: RowWork,
    /// With [`RowConnection::FromColumn`], `Read` or `Autocommit`: no receipt can cover several databases.
    pub access: Access,
    /// With `Access::Autocommit`: a row's statements still share a transaction, where its script allows that.
    pub row_transactions: bool,
    /// False outside `transform`.
    pub makes_dataset: bool,
    /// False passes the input's rows on as they are, less those that fail.
    pub replace_dataset: bool,
    pub ignore_empty_result: bool,
    pub statement_results: bool,
    /// Columns whose `~column~` may hold any SQL.
    pub raw_sql: Vec<String>,
    pub row_errors: RowErrors,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowConnection {
    Named(String),
    FromColumn(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowWork {
    /// In the named connection's dialect; else in each dialect that can read it.
    Script(BTreeMap<Dialect, Script>),
    Files(ScriptFiles),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScriptFiles {
    /// Holds each row's file name.
    pub column: String,
    /// As written: relative to the job file, or starting with the name of `connection`.
    pub folder: String,
    pub connection: Option<String>,
    /// False sends each script exactly as written.
    pub tokens: bool,
    pub scope: LateScope,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RowErrors {
    pub on_error: OnRowError,
    pub most: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnRowError {
    #[default]
    Fail,
    Discard,
    Route,
    Keep,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Convert {
    /// The columns to keep, in order, each with its type in lower case and without spaces: `decimal(10,2)`.
    pub columns: Vec<(String, String)>,
    pub row_errors: RowErrors,
}

/// A table as the user wrote it: `reports.totals` or `"Odd Name"`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TableName {
    /// Outermost first; never empty.
    pub parts: Vec<NamePart>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NamePart {
    /// Without its quotes.
    pub text: String,
    /// Written in quotes, so its letter case is exact.
    pub quoted: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReadTable {
    pub connection: String,
    pub table: TableName,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WriteTable {
    pub connection: String,
    pub table: TableName,
    pub mode: WriteMode,
    pub allow_empty: bool,
    pub quote_names: bool,
    /// For `Replace`: the condition of `where`, as one statement in parentheses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slice: Option<Script>,
    /// For `Upsert`, where it is never empty: columns of the data.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key: Vec<String>,
    /// `on_duplicate: last`.
    #[serde(default)]
    pub keeps_last: bool,
    #[serde(default)]
    pub add_columns: bool,
    #[serde(default)]
    pub row_errors: RowErrors,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WriteMode {
    Append,
    Replace,
    Upsert,
}

/// Rows written in the job file. Values keep their spelling.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rows {
    pub columns: Vec<RowsColumn>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RowsColumn {
    pub name: String,
    /// Some value was written in quotes, so the column stays text.
    pub quoted: bool,
    pub values: Vec<Option<String>>,
}
