//! MySQL's dialect: its names, what commits unseen, and its receipt table.

use phaseline_spec::sql::{Dialect, StatementKind};

use crate::driver::{Facts, Receipts, Savepoints, Table, TemporaryTables, has_code};
use crate::statement::Sql;

pub static FACTS: Facts = Facts {
    dialect: Dialect::Mysql,
    system: "mysql",
    // Quotes make no difference to what a name means.
    unquoted: |_| None,
    quote,
    // The server refuses a name past 64 characters, and never cuts it.
    max_name_bytes: usize::MAX,
    missing_database: "1049",
    needs_autocommit: |failure| has_code(failure, &["1179", "1192", "1399", "1400"]),
    functions_write: true,
    commits_unseen,
    begin: "START TRANSACTION",
    // A new savepoint replaces the old one of its name.
    savepoints: Some(Savepoints { release: None, ..Savepoints::STANDARD }),
    // Out of disk or memory, a failed engine, a read-only server, and an operator's KILL.
    is_server_fault: |failure| {
        has_code(failure, &["3", "1021", "1030", "1037", "1038", "1041", "1114", "1197", "1206", "1290", "1317"])
    },
    missing_name: |failure| failure.message.split('\'').nth(1).filter(|_| has_code(failure, &["1146", "1054"])),
    short_lock_wait: Some("SET lock_wait_timeout = 1"),
    temporary: TemporaryTables {
        table: |name| Table { parts: vec![name.to_owned()], quoted: quote(name) },
        create: |table, columns, _| format!("CREATE TEMPORARY TABLE {} ({columns}) ENGINE=InnoDB", table.quoted),
        drop: |table| format!("DROP TEMPORARY TABLE IF EXISTS {}", table.quoted),
        after_load: None,
    },
    receipts: Receipts {
        table: "_phaseline_receipts",
        begin: "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;START TRANSACTION",
        probe: "SELECT CASE WHEN CONCAT(@@read_only) IN ('1', 'ON') THEN 'read_only' WHEN count(*) = 0 THEN 'missing' \
                WHEN min(privileges LIKE '%select%insert%') THEN 'ready' ELSE 'denied' END \
                FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = '_phaseline_receipts'",
        // A unique key passes over NULL, so only real receipts are held to one for each generation.
        create: &["CREATE TABLE IF NOT EXISTS _phaseline_receipts (
  job varchar(64) NOT NULL, step varchar(2800) NOT NULL, part bigint NOT NULL, token varchar(64) NOT NULL,
  generation bigint NOT NULL, voided tinyint NOT NULL, version int NOT NULL,
  installation text, project text, report longtext,
  written_at datetime NOT NULL DEFAULT CURRENT_TIMESTAMP,
  real_generation bigint AS (CASE WHEN voided = 0 THEN generation END) STORED,
  PRIMARY KEY (job, step, part, token), UNIQUE KEY once (job, step, part, real_generation)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET ascii COLLATE ascii_bin
  COMMENT 'Proof of which Phaseline steps took effect. Without it a step could run twice.'"],
        own_user: None,
        is_duplicate: |failure| has_code(failure, &["1062", "1586"]),
        is_missing: |failure| has_code(failure, &["1146"]),
        long_text: str::to_owned,
    },
};

pub fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Runs code that its text does not show. Functions and triggers cannot commit, so they do not count.
pub fn is_call(sql: &Sql<'_>) -> bool {
    let is_wrapped = sql.operation.is_empty() || sql.is(&["SET"]) || sql.text.contains(';');
    sql.is(&["CALL", "EXECUTE"])
        || sql.kind == StatementKind::Write && is_wrapped && has_word(sql, &["call", "execute"])
}

fn commits_unseen(sql: &Sql<'_>) -> bool {
    // BEGIN commits what is open, and turning autocommit off does not.
    let begins = sql.kind == StatementKind::Begin && (sql.is(&["BEGIN", "START"]) || !has_word(sql, &["autocommit"]));
    is_call(sql) || sql.kind == StatementKind::OutsideTransaction || begins
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '$').filter(|word| !word.is_empty())
}

/// Also true for a word in a string or a comment.
pub fn has_word(sql: &Sql<'_>, wanted: &[&str]) -> bool {
    wanted.iter().any(|it| sql.mentions(it) && words(sql.text).any(|word| word.eq_ignore_ascii_case(it)))
}
