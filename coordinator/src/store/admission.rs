//! Which ready tasks go to the broker next.

use phaseline_queue::Message;
use sqlx::Row;

use super::{Result, Writer, query};
use crate::time::Time;

pub struct Dispatched {
    pub pool: String,
    pub message: Message,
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
             RETURNING priority, job_id, step, serial, traceparent",
            self.dialect.not_worth_a_sync()
        );
        let rows = query(sql).bind(pool).bind(window).bind(resend_at.0).fetch_all(&mut self.connection).await?;
        let mut admitted = Vec::with_capacity(rows.len());
        for row in rows {
            let (step, serial) = (row.try_get::<i64, _>(2)? as u32, row.try_get::<i64, _>(3)? as u32);
            let message = Message { job: row.try_get(1)?, step, serial, traceparent: row.try_get(4)? };
            admitted.push((-row.try_get::<i64, _>(0)?, message));
        }
        // RETURNING keeps no order.
        admitted.sort_by(|(a, first), (b, second)| (a, &first.job, first.step).cmp(&(b, &second.job, second.step)));
        Ok(admitted.into_iter().map(|(_, message)| Dispatched { pool: pool.into(), message }).collect())
    }
}
