//! What counts against a cap: the tasks that are under way, and the jobs that have not ended.

use sqlx::{AnyConnection, Row};

use super::admission::{still, these_tasks};
use super::{Result, Store, Writer, json, keys, query};

/// Tasks that are alike.
pub struct UnderWay {
    pub project: String,
    pub connection: String,
    pub pool: String,
    pub is_dispatched: bool,
    /// They are claimed, or settle an attempt whose session may still be at work.
    pub is_running: bool,
    pub count: i64,
}

/// Its cost grows with the workers' slots, and not with the backlog.
async fn under_way(connection: &mut AnyConnection) -> Result<Vec<UnderWay>> {
    let sql = "SELECT project, connection, pool, stage, lane, count(*) FROM (
                   SELECT project, connection, pool, stage, lane FROM tasks
                   WHERE stage IN ('dispatched', 'claimed') AND lane <> ''
                   UNION ALL SELECT project, connection, pool, stage, lane FROM tasks WHERE lane = '') AS tasks
               GROUP BY project, connection, pool, stage, lane";
    let rows = sqlx::query(sql).fetch_all(connection).await?;
    let group = |row: &sqlx::any::AnyRow| {
        let (stage, lane): (&str, &str) = (row.try_get(3)?, row.try_get(4)?);
        Ok(UnderWay {
            project: row.try_get(0)?,
            connection: row.try_get(1)?,
            pool: row.try_get(2)?,
            is_dispatched: stage == "dispatched",
            is_running: stage == "claimed" || lane == super::SETTLING,
            count: row.try_get(5)?,
        })
    };
    rows.iter().map(group).collect()
}

impl Writer {
    pub async fn under_way(&mut self) -> Result<Vec<UnderWay>> {
        under_way(&mut self.connection).await
    }

    /// Until commit. Take these after any job's lock.
    pub async fn lock_names(&mut self, names: Vec<&str>) -> Result<()> {
        let Some(sql) = self.dialect.lock_names() else { return Ok(()) };
        query(sql).bind(keys(names)).execute(&mut self.connection).await.map(drop)
    }

    /// Makes ready again the tasks, by job and step, whose claims found no place.
    pub async fn put_back(&mut self, tasks: &[(String, usize)]) -> Result<()> {
        let sql =
            format!("UPDATE tasks SET stage = 'ready' WHERE {} AND {}", these_tasks(self.dialect), still("dispatched"));
        query(sql).bind(json(&tasks)).execute(&mut self.connection).await.map(drop)
    }
}

impl Store {
    pub async fn under_way(&self) -> Result<Vec<UnderWay>> {
        under_way(&mut *self.pool().acquire().await?).await
    }

    /// Without those in `except`. Every job that has not ended has a task.
    pub async fn unended_jobs(&self, project: &str, except: &[String]) -> Result<i64> {
        let count = "SELECT count(DISTINCT job_id) FROM tasks WHERE project = $1";
        let sql = format!("SELECT ({count}) - ({count} AND job_id {})", self.dialect.among_keys("$2"));
        query(sql).bind(project).bind(keys(except.iter().map(String::as_str))).fetch_one(&self.pool()).await?.try_get(0)
    }

    pub async fn has_job_with_key(&self, project: &str, key: &str) -> Result<bool> {
        let find = sqlx::query("SELECT id FROM jobs WHERE idempotency_key = $1 AND project = $2");
        Ok(find.bind(key).bind(project).fetch_optional(&self.pool()).await?.is_some())
    }
}
