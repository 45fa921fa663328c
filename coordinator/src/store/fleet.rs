//! The workers, and the work that waits for them.

use sqlx::Row;
use sqlx::any::AnyRow;

use super::{Result, SETTLING, Store, query};
use crate::time::Time;

pub struct SeenWorker {
    pub name: String,
    pub pool: String,
    pub slots: u32,
    pub busy_slots: u32,
    pub seen_at: Time,
}

/// Tasks that are alike.
pub struct TaskGroup {
    pub project: String,
    pub pool: String,
    pub connection: String,
    pub stage: String,
    pub settles: bool,
    pub count: i64,
    /// When the oldest became ready.
    pub ready_at: Time,
}

impl Store {
    /// By pool and name.
    pub async fn workers_seen(&self, since: Time) -> Result<Vec<SeenWorker>> {
        let holder = format!("{} ->> 'worker'", self.dialect.json("status"));
        // A worker that is restarted in its container has a new id and its old name.
        let sql = format!(
            "WITH busy AS MATERIALIZED (
                 SELECT pool, {holder} AS name, count(*) AS tasks FROM tasks WHERE stage = 'claimed' GROUP BY 1, 2)
             SELECT name, pool, slots, coalesce(tasks, 0), seen_at FROM (
                 SELECT *, row_number() OVER (PARTITION BY pool, name ORDER BY seen_at DESC) AS life
                 FROM workers WHERE seen_at > $1) AS seen
             LEFT JOIN busy USING (pool, name) WHERE life = 1 ORDER BY pool, name"
        );
        let worker = |row: &AnyRow| {
            let (slots, tasks) = (row.try_get::<i64, _>(2)? as u32, row.try_get::<i64, _>(3)? as u32);
            let (name, pool, seen_at) = (row.try_get(0)?, row.try_get(1)?, Time(row.try_get(4)?));
            Ok(SeenWorker { name, pool, slots, busy_slots: tasks.min(slots), seen_at })
        };
        query(sql).bind(since.0).fetch_all(&self.pool()).await?.iter().map(worker).collect()
    }

    /// Reads every task.
    pub async fn task_groups(&self) -> Result<Vec<TaskGroup>> {
        let sql = "SELECT project, pool, connection, stage, lane, count(*), min(ready_at) FROM tasks
                   GROUP BY stage, pool, lane, project, connection";
        let group = |row: &AnyRow| {
            Ok(TaskGroup {
                project: row.try_get(0)?,
                pool: row.try_get(1)?,
                connection: row.try_get(2)?,
                stage: row.try_get(3)?,
                settles: row.try_get::<&str, _>(4)? == SETTLING,
                count: row.try_get(5)?,
                ready_at: Time(row.try_get(6)?),
            })
        };
        sqlx::query(sql).fetch_all(&self.pool()).await?.iter().map(group).collect()
    }
}
