//! Which ready tasks go to the broker next.
//!
//! [`Writer::admit`] chooses among those that wait. Where [`clear_pools`] finds nothing to choose, a new job's tasks are
//! stored as dispatched, so whatever can hold a task back must also keep its pool from being clear.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use phaseline_queue::Message;
use sqlx::Row;

use super::{Dialect, Result, Writer, query};
use crate::time::Time;

pub struct Dispatched {
    pub pool: String,
    pub priority: i64,
    pub message: Message,
}

impl Dispatched {
    /// By priority, then by the job's age.
    pub fn sort(tasks: &mut [Self]) {
        fn rank(task: &Dispatched) -> (Reverse<i64>, &str, u32) {
            (Reverse(task.priority), &task.message.job, task.message.step)
        }
        tasks.sort_by(|a, b| rank(a).cmp(&rank(b)));
    }
}

/// For each pool, what is left of its window once a batch's own ready tasks are in it.
pub type Room = BTreeMap<String, i64>;

/// A query for the pools in which no task waits, and whose dispatched tasks fit the [`Room`] in `parameter`.
pub(super) fn clear_pools(dialect: Dialect, parameter: &str) -> String {
    format!(
        "SELECT key AS pool FROM jsonb_each_text({}) WHERE CASE
             WHEN (SELECT true FROM tasks WHERE stage = 'ready' AND pool = key LIMIT 1) THEN false
             ELSE (SELECT count(*) FROM tasks WHERE stage = 'dispatched' AND pool = key) <= CAST(value AS bigint) END",
        dialect.json(parameter)
    )
}

impl Writer {
    /// Fills a pool's window of dispatched tasks: by priority, then by the job's age.
    /// If a crash forgets this, the tasks are sent again, and one of each pair of messages is dropped.
    pub async fn admit(&mut self, pool: &str, window: i64, resend_at: Time) -> Result<Vec<Dispatched>> {
        let next = self.dialect.unlocked(
            "FROM tasks WHERE stage = 'ready' AND pool = $1 ORDER BY priority DESC, job_id, step LIMIT (
                 SELECT CASE WHEN count(*) < $2 THEN $2 - count(*) ELSE 0 END
                 FROM tasks WHERE stage = 'dispatched' AND pool = $1)",
        );
        let sql = format!(
            "UPDATE tasks SET stage = 'dispatched', due_at = $3 WHERE {next} AND {} \
             RETURNING priority, job_id, step, serial, traceparent, project",
            self.dialect.not_worth_a_sync()
        );
        let rows = query(sql).bind(pool).bind(window).bind(resend_at.0).fetch_all(&mut self.connection).await?;
        let mut admitted = Vec::with_capacity(rows.len());
        for row in rows {
            let (step, serial) = (row.try_get::<i64, _>(2)? as u32, row.try_get::<i64, _>(3)? as u32);
            let message =
                Message { project: row.try_get(5)?, job: row.try_get(1)?, step, serial, traceparent: row.try_get(4)? };
            admitted.push(Dispatched { pool: pool.into(), priority: row.try_get(0)?, message });
        }
        // RETURNING keeps no order.
        Dispatched::sort(&mut admitted);
        Ok(admitted)
    }
}
