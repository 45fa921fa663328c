//! Turns a job file into a checked [`Plan`](plan::Plan). No I/O.

mod connection;
mod diagnostic;
mod duration;
mod job;
mod pattern;
pub mod plan;
mod server_url;
pub mod sql;
mod storage;
mod worker_reach;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};

pub use connection::ConnectionInfo;
pub use diagnostic::Diagnostic;
pub use duration::parse_duration;
pub use job::editors::json_schema;
pub use job::flow::{Attached, Declared, RunsOn, SCRIPT_PREFIX, Survey, compile_script, outline_flow, survey};
pub use job::rename::{Renamed, rename_connections};
pub use job::{compile, compile_flow, decode, env_reference, outline};
pub use pattern::Pattern;
pub use server_url::ServerUrl;
pub use storage::{Credentials, StorageKind, StorageUrl, within_root};
pub use worker_reach::worker_reach;

/// A job file as a client holds it.
#[derive(Debug, Clone, Copy)]
pub struct Document<'a> {
    /// For messages, and for the job's default name.
    pub file_name: &'a str,
    pub text: &'a str,
    pub params: &'a BTreeMap<String, String>,
    /// The job's clock.
    pub now: jiff::Timestamp,
    /// The values of `${env.NAME}`.
    pub env: &'a BTreeMap<String, String>,
}

/// What a client needs to know to send a job.
#[derive(Debug)]
pub struct Outline {
    /// The document without its `connections`; every other line keeps its number.
    pub blanked: String,
    /// Connections that enabled steps use.
    pub used_connections: Vec<String>,
    /// The file's own `connections`. A URL that cannot be worked out is an error only for a caller that needs it.
    pub connections: BTreeMap<String, Result<String, Diagnostic>>,
    pub scripts: Vec<FileUse>,
    pub inputs: Vec<FileUse>,
    pub outputs: Vec<FileUse>,
    /// Each `scripts_in`, which may turn out to name a storage connection.
    pub script_folders: Vec<FileUse>,
    /// Some step has `connection_from`, so any connection may be used.
    pub connections_from_rows: bool,
}

/// A local file that an enabled step names, and where it does so.
#[derive(Debug, Clone)]
pub struct FileUse {
    pub path: String,
    /// For an input that is a [`Pattern`].
    pub pattern: Option<String>,
    pub allow_empty: bool,
    pub line: u32,
    pub column: u32,
}

/// What the compiler needs besides the document.
pub struct Surroundings<'a> {
    pub purpose: plan::Purpose,
    /// Each `sql_file` by its path, as bytes.
    pub scripts: &'a BTreeMap<String, Vec<u8>>,
    pub connections: &'a BTreeMap<String, ConnectionInfo>,
    /// Ends the message about a missing connection: how to give one here. `{name}` stands for its name.
    pub missing_connection_hint: &'a str,
}

/// A plan, and the secret values that it refers to by name.
#[derive(Debug)]
pub struct Compiled {
    pub plan: plan::Plan,
    pub secrets: BTreeMap<String, String>,
    /// The attached scripts that take SQL text from a parameter.
    pub open_scripts: BTreeSet<String>,
}
