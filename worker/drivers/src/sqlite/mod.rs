//! SQLite, through rusqlite. Every call into the library runs off the async threads.

mod connect;
mod declared;
mod errors;
mod pipeline;
mod read;
mod session;
mod uses;
mod write;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use percent_encoding::percent_decode_str;
use phaseline_spec::sql::Dialect;
use phaseline_values::Result;
use phaseline_values::offload::offload;

pub use self::declared::loaded_as;
use crate::driver::{Driver, Facts, Receipts, Savepoints, Session, Table, TemporaryTables, double_quoted, has_code};

static FACTS: Facts = Facts {
    dialect: Dialect::Sqlite,
    system: "sqlite",
    // Names match in any case, quoted or not.
    unquoted: |_| None,
    quote: double_quoted,
    max_name_bytes: usize::MAX,
    missing_database: errors::CANNOT_OPEN,
    needs_autocommit: |failure| {
        ["within a transaction", "inside a transaction"].iter().any(|words| failure.message.contains(words))
    },
    functions_write: false,
    commits_unseen: |_| false,
    begin: "BEGIN IMMEDIATE",
    savepoints: Some(Savepoints::STANDARD),
    is_server_fault: |failure| has_code(failure, &["SQLITE_NOMEM", "SQLITE_FULL", "SQLITE_CORRUPT", "SQLITE_NOTADB"]),
    missing_name: |failure| {
        let (what, name) = failure.message.rsplit_once(' ')?;
        ["no such table:", "no such column:", "no column named"].iter().any(|it| what.ends_with(it)).then_some(name)
    },
    short_lock_wait: None,
    temporary: TemporaryTables {
        table: |name| Table::in_schema("temp", name),
        create: |table, columns, _| format!("CREATE TEMPORARY TABLE {} ({columns})", table.quoted),
        drop: |table| format!("DROP TABLE IF EXISTS {}", table.quoted),
        after_load: None,
    },
    receipts: Receipts {
        table: "main._phaseline_receipts",
        begin: "BEGIN",
        probe: "SELECT iif(count(*), 'ready', 'missing') FROM main.sqlite_schema WHERE name = '_phaseline_receipts'",
        create: &[
            "CREATE TABLE IF NOT EXISTS main._phaseline_receipts (
  job TEXT NOT NULL, step TEXT NOT NULL, part INTEGER NOT NULL, token TEXT NOT NULL,
  generation INTEGER NOT NULL, voided BOOLEAN NOT NULL, version INTEGER NOT NULL,
  installation TEXT NOT NULL, project TEXT NOT NULL, report TEXT NOT NULL,
  written_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
  PRIMARY KEY (job, step, part, token)) WITHOUT ROWID",
            "CREATE UNIQUE INDEX IF NOT EXISTS main._phaseline_receipts_once
  ON _phaseline_receipts (job, step, part, generation) WHERE NOT voided",
        ],
        own_user: None,
        is_duplicate: |failure| has_code(failure, &["SQLITE_CONSTRAINT_PRIMARYKEY", "SQLITE_CONSTRAINT_UNIQUE"]),
        is_missing: |failure| failure.message.starts_with("no such table"),
        long_text: str::to_owned,
    },
};

pub struct Sqlite {
    path: Arc<Path>,
    name: String,
    local_files: bool,
}

impl Sqlite {
    /// `url` is what follows the scheme and its colon.
    pub fn new(url: &str, local_files: bool) -> Result<Self, String> {
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        let mut keys = query.split('&').filter_map(|pair| pair.split('=').next());
        if let Some(key) = keys.find(|key| !["", "transaction"].contains(key)) {
            return Err(format!("the SQLite URL has the unknown parameter `{key}`; the only one is `transaction`"));
        }
        let path = percent_decode_str(path.strip_prefix("//").unwrap_or(path)).decode_utf8();
        let path = path.map_err(|_| "the SQLite URL's path is not UTF-8 once it is percent-decoded")?;
        if path.is_empty() || path == ":memory:" {
            return Err("a SQLite URL must name a file that the steps can share, as in sqlite:data.db".to_owned());
        }
        // With `./` before it, SQLite cannot take a name such as `file:x` for a URI.
        let file: PathBuf = Path::new(".").join(&*path);
        Ok(Self { path: file.into(), name: format!("the SQLite database {path}"), local_files })
    }
}

#[async_trait]
impl Driver for Sqlite {
    fn facts(&self) -> &'static Facts {
        &FACTS
    }

    fn name(&self) -> &str {
        &self.name
    }

    async fn connect(&self, create: bool) -> Result<Box<dyn Session>> {
        let (path, local_files) = (self.path.clone(), self.local_files);
        let opened = offload(move || connect::open(&path, create, local_files)).await;
        let (connection, controls) = opened.map_err(|failure| errors::at_connect(failure, &self.name))?;
        Ok(Box::new(session::SqliteSession::new(connection, controls)))
    }

    async fn stand_in(&self) -> Option<Box<dyn Session>> {
        let (connection, controls) = connect::open(Path::new(":memory:"), true, false).ok()?;
        self.path.parent()?.is_dir().then(|| Box::new(session::SqliteSession::new(connection, controls)) as _)
    }
}
