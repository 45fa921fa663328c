//! Tasks whose time has come. Each method takes the pool that a coordinator keeps to, or `""` for all.

use sqlx::{Executor, Row};

use super::{Dialect, Result, Store, optional_time, query};
use crate::time::Time;

const IN_SCOPE: &str = "$1 IN ('', pool)";

pub struct ExpiredLease {
    pub project: String,
    pub job_id: String,
    pub token: String,
}

impl Store {
    /// Readies delayed tasks, and dispatched ones that a worker seen since `since` could have claimed and did not.
    pub async fn ready_due_tasks(&self, scope: &str, now: Time, since: Time) -> Result<()> {
        let due = self.dialect.unlocked(&format!(
            "FROM tasks WHERE stage IN ('delayed', 'dispatched') AND due_at <= $2 AND {IN_SCOPE}
             AND (stage = 'delayed' OR pool IN (SELECT pool FROM workers WHERE hungry = 1 AND seen_at > $3))"
        ));
        let sql = format!("UPDATE tasks SET stage = 'ready' WHERE {due}");
        query(sql).bind(scope).bind(now.0).bind(since.0).execute(&self.pool()).await.map(drop)
    }

    pub async fn expired_leases(&self, scope: &str, now: Time) -> Result<Vec<ExpiredLease>> {
        let sql =
            format!("SELECT project, job_id, token FROM tasks WHERE stage = 'claimed' AND due_at <= $2 AND {IN_SCOPE}");
        let rows = query(sql).bind(scope).bind(now.0).fetch_all(&self.pool()).await?;
        let lease = |row: &sqlx::any::AnyRow| {
            Ok(ExpiredLease { project: row.try_get(0)?, job_id: row.try_get(1)?, token: row.try_get(2)? })
        };
        rows.iter().map(lease).collect()
    }

    /// The project and id of jobs that have passed a deadline.
    pub async fn jobs_past_deadline(&self, scope: &str, now: Time) -> Result<Vec<(String, String)>> {
        let sql = format!("SELECT project, job_id FROM tasks WHERE deadline <= $2 AND {IN_SCOPE} LIMIT 1000");
        let rows = query(sql).bind(scope).bind(now.0).fetch_all(&self.pool()).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    pub async fn next_timer(&self, scope: &str, now: Time) -> Result<Option<Time>> {
        let sql = format!(
            "SELECT min(due) FROM (
                 SELECT min(due_at) AS due FROM tasks WHERE stage = 'delayed' AND {IN_SCOPE}
                 UNION ALL SELECT min(deadline) FROM tasks WHERE deadline > $2 AND {IN_SCOPE}) AS timers"
        );
        optional_time(&query(sql).bind(scope).bind(now.0).fetch_one(&self.pool()).await?, 0)
    }

    /// For a process that holds both queue and worker: their messages and claims ended with the process before it.
    pub async fn forget_previous_process(&self, scope: &str) -> Result<()> {
        let sql = format!(
            "UPDATE tasks SET due_at = 0, stage = CASE stage WHEN 'dispatched' THEN 'ready' ELSE stage END \
             WHERE stage IN ('dispatched', 'claimed') AND {IN_SCOPE}"
        );
        query(sql).bind(scope).execute(&self.pool()).await.map(drop)
    }

    /// Admission scans the head of an index on `tasks`, which dead rows clog far sooner than autovacuum comes.
    pub async fn vacuum_tasks(&self) -> Result<()> {
        if self.dialect == Dialect::Postgres {
            self.pool().execute("VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON) tasks").await?;
        }
        Ok(())
    }
}
