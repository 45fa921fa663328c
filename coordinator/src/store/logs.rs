//! Jobs' log lines.

use serde::{Deserialize, Serialize};
use sqlx::Row;

use super::{Dialect, Result, Store, decode, json, query};
use crate::time::Time;

/// When, which step (empty for the job), and what.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredLine(pub Time, pub String, pub String);

/// Lines that arrived together; never none.
#[derive(Debug, Clone)]
pub struct LogRow {
    pub job_id: String,
    pub project: String,
    /// Unique to the delivery, so that a repeated one is stored once.
    pub source: String,
    pub lines: Vec<StoredLine>,
}

impl LogRow {
    pub(super) fn columns(&self) -> impl Serialize {
        (&self.job_id, self.lines[0].0, &self.source, &self.project, json(&self.lines))
    }
}

/// A heartbeat and a report may store the same rows at once, and would deadlock unless both go in one order.
pub(super) fn insert(dialect: Dialect, condition: &str) -> String {
    dialect.insert("logs", "job_id, #at, source, project, lines", condition, "ORDER BY 1, 3 ON CONFLICT DO NOTHING")
}

/// Names a row within its job: the time of its first line, and its source.
pub type LogKey = (i64, String);

impl Store {
    /// In order.
    pub async fn log_keys(&self, project: &str, job_id: &str) -> Result<Vec<LogKey>> {
        let sql = "SELECT at, source FROM logs WHERE job_id = $1 AND project = $2 ORDER BY at, source";
        let rows = sqlx::query(sql).bind(job_id).bind(project).fetch_all(&self.pool()).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    /// The lines of each of these rows, in the order of their keys.
    pub async fn logs(&self, project: &str, job_id: &str, keys: &[LogKey]) -> Result<Vec<Vec<StoredLine>>> {
        let row = "WHERE job_id = $2 AND at = its_at AND source = its_source AND project = $3 LIMIT 1";
        let (wanted, found) = (self.dialect.table("#its_at, its_source"), self.dialect.join_each("logs", row));
        let read = query(format!("SELECT lines FROM {wanted} {found} ORDER BY at, source")).bind(json(&keys));
        let rows = read.bind(job_id).bind(project).fetch_all(&self.pool()).await?;
        rows.iter().map(|row| decode(row.try_get(0)?)).collect()
    }
}
