//! Which ready tasks go to the broker next.
//!
//! Where [`survey`] finds a pool clear, a new job's tasks are stored as dispatched. Where one lane alone waits,
//! [`Writer::admit`] takes its head. Otherwise the committer chooses among the [`Writer::heads`] of all lanes.
//!
//! None of this waits for the disk: if a crash forgets it, the tasks are sent again, and one of each pair of messages is
//! dropped.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use phaseline_queue::Message;
use sqlx::Row;
use sqlx::any::AnyRow;

use super::{Dialect, Result, Writer, json, keys, query};
use crate::time::Time;

/// The lane of tasks that settle, which no cap holds back.
pub const SETTLING: &str = "";
const MESSAGE: &str = "priority, job_id, step, serial, traceparent, project";

/// `capped` is the task's connection if that has a cap, or `""`.
pub fn lane(project: &str, capped: &str) -> String {
    format!("{project}/{capped}")
}

pub struct Dispatched {
    pub pool: String,
    pub priority: i64,
    pub message: Message,
}

impl Dispatched {
    /// By priority, then by the job's age.
    pub fn rank(&self) -> (Reverse<i64>, &str, u32) {
        (Reverse(self.priority), &self.message.job, self.message.step)
    }

    pub fn sort(tasks: &mut [Self]) {
        tasks.sort_by(|a, b| a.rank().cmp(&b.rank()));
    }

    /// From [`MESSAGE`] and the pool.
    fn read(row: &AnyRow) -> Result<Self> {
        let (step, serial) = (row.try_get::<i64, _>(2)? as u32, row.try_get::<i64, _>(3)? as u32);
        let message =
            Message { project: row.try_get(5)?, job: row.try_get(1)?, step, serial, traceparent: row.try_get(4)? };
        Ok(Self { pool: row.try_get(6)?, priority: row.try_get(0)?, message })
    }
}

/// A ready task near the head of its lane.
pub struct Head {
    pub task: Dispatched,
    pub connection: String,
    pub lane: String,
}

/// For each pool, what is left of its window once a batch's own ready tasks are in it.
pub type Room = BTreeMap<String, i64>;

/// A pool, as a batch found it before its own rows.
pub struct Surveyed {
    pub pool: String,
    /// No task waited, and the dispatched ones fitted its [`Room`].
    pub is_clear: bool,
    /// The first and the last lane with ready tasks.
    pub lanes: [Option<String>; 2],
}

/// A query for each pool of the [`Room`] in `parameter`, as [`Surveyed`]. For PostgreSQL.
pub(super) fn survey(dialect: Dialect, parameter: &str) -> String {
    let ready = "SELECT lane FROM tasks WHERE stage = 'ready' AND pool = key";
    format!(
        "SELECT key AS pool, lane AS first,
             CASE WHEN lane IS NOT NULL THEN ({ready} ORDER BY lane DESC LIMIT 1) END AS last,
             CASE WHEN lane IS NOT NULL THEN false ELSE
                 (SELECT count(*) FROM tasks WHERE stage = 'dispatched' AND pool = key) <= CAST(value AS bigint)
             END AS is_clear
         FROM jsonb_each_text({}) LEFT JOIN LATERAL ({ready} ORDER BY lane LIMIT 1) AS head ON true",
        dialect.json(parameter)
    )
}

/// A query for the first `$2` ready tasks of each lane of the pools in `$1`. It leaps from lane to lane in the index.
pub(super) fn heads(dialect: Dialect, columns: &str) -> String {
    let next = |pool: &str, after: &str| {
        format!("(SELECT lane FROM tasks WHERE stage = 'ready' AND pool = {pool} {after} ORDER BY lane LIMIT 1)")
    };
    let first =
        "WHERE stage = 'ready' AND pool = of_pool AND lane = of_lane ORDER BY priority DESC, job_id, step LIMIT $2";
    format!(
        "WITH RECURSIVE lanes (of_pool, of_lane) AS (
             SELECT wanted, {} FROM {}
             UNION ALL SELECT of_pool, {} FROM lanes WHERE of_lane IS NOT NULL)
         SELECT {columns} FROM lanes {}",
        next("wanted", ""),
        dialect.table("wanted"),
        next("of_pool", "AND lane > of_lane"),
        dialect.join_each("tasks", first),
    )
}

/// A condition for the tasks in `$1`, each given as its job's id and its step.
pub(super) fn these_tasks(dialect: Dialect) -> String {
    let pairs = dialect.among("(value->>0) || '/' || (value->>1)", "$1");
    format!("job_id {} AND job_id || '/' || step {pairs}", dialect.among_keys("$1"))
}

/// A condition on tasks that are found by their key. Being no plain column, it cannot lead to a scan of the whole stage.
pub(super) fn still(stage: &str) -> String {
    format!("stage || '' = '{stage}'")
}

impl Writer {
    /// Fills a pool's window of dispatched tasks from one lane.
    pub async fn admit(&mut self, pool: &str, lane: &str, window: i64, resend_at: Time) -> Result<Vec<Dispatched>> {
        let sql = self.dispatching(
            "FROM tasks WHERE stage = 'ready' AND pool = $1 AND lane = $3 ORDER BY priority DESC, job_id, step LIMIT (
                 SELECT CASE WHEN count(*) < $4 THEN $4 - count(*) ELSE 0 END
                 FROM tasks WHERE stage = 'dispatched' AND pool = $1)",
        );
        let admit = query(sql).bind(pool).bind(resend_at.0).bind(lane).bind(window);
        in_order(&admit.fetch_all(&mut self.connection).await?)
    }

    /// Dispatches those of the `chosen` that are still ready.
    pub async fn dispatch(&mut self, chosen: &[Dispatched], resend_at: Time) -> Result<Vec<Dispatched>> {
        let sql = self.dispatching(&format!("FROM tasks WHERE {} AND {}", these_tasks(self.dialect), still("ready")));
        let chosen: Vec<_> = chosen.iter().map(|task| (&task.message.job, task.message.step)).collect();
        in_order(&query(sql).bind(json(&chosen)).bind(resend_at.0).fetch_all(&mut self.connection).await?)
    }

    fn dispatching(&self, from: &str) -> String {
        let (found, unsynced) = (self.dialect.unlocked(from), self.dialect.not_worth_a_sync());
        format!(
            "UPDATE tasks SET stage = 'dispatched', due_at = $2 WHERE {found} AND {unsynced} RETURNING {MESSAGE}, pool"
        )
    }

    pub async fn heads(&mut self, pools: Vec<&str>, each: i64) -> Result<Vec<Head>> {
        let sql = heads(self.dialect, &format!("{MESSAGE}, pool, connection, lane"));
        let rows = query(sql).bind(keys(pools)).bind(each).fetch_all(&mut self.connection).await?;
        let head = |row| Ok(Head { task: Dispatched::read(row)?, connection: row.try_get(7)?, lane: row.try_get(8)? });
        rows.iter().map(head).collect()
    }

    /// Moves `head` and its like, stored before their connection had a cap, to its lane. Returns whether any moved.
    pub async fn move_to_own_lane(&mut self, head: &Head) -> Result<bool> {
        let like =
            self.dialect.unlocked("FROM tasks WHERE stage = 'ready' AND pool = $1 AND lane = $2 AND connection = $3");
        let update = query(format!("UPDATE tasks SET lane = $4 WHERE {like}")).bind(&head.task.pool).bind(&head.lane);
        let update = update.bind(&head.connection).bind(lane(&head.task.message.project, &head.connection));
        Ok(update.execute(&mut self.connection).await?.rows_affected() > 0)
    }
}

/// RETURNING keeps no order.
fn in_order(rows: &[AnyRow]) -> Result<Vec<Dispatched>> {
    let mut tasks = rows.iter().map(Dispatched::read).collect::<Result<Vec<_>>>()?;
    Dispatched::sort(&mut tasks);
    Ok(tasks)
}
