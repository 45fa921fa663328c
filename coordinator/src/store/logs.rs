//! Jobs' log lines.

use serde::{Deserialize, Serialize};
use sqlx::Row;

use super::jobs::decode;
use super::{Dialect, Result, Store, json};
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

impl Store {
    /// The next rows of a job's log, after the row `after`.
    pub async fn logs(&self, project: &str, job_id: &str, after: Option<&LogRow>) -> Result<Vec<LogRow>> {
        let sql = "SELECT source, lines FROM logs WHERE job_id = $1 AND project = $2 AND (at, source) > ($3, $4) \
                   ORDER BY at, source LIMIT 100";
        let (at, source) = after.map_or((i64::MIN, ""), |row| (row.lines[0].0.0, &row.source));
        let rows = sqlx::query(sql).bind(job_id).bind(project).bind(at).bind(source).fetch_all(&self.pool()).await?;
        let log_row = |row: &sqlx::any::AnyRow| {
            let (source, lines) = (row.try_get(0)?, decode(row.try_get(1)?)?);
            Ok(LogRow { job_id: job_id.into(), project: project.into(), source, lines })
        };
        rows.iter().map(log_row).collect()
    }
}
