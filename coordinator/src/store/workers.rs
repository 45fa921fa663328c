//! Heartbeats. They take no job's lock, and wait for no task's.

use std::collections::{BTreeMap, HashMap};

use phaseline_proto::v1::HeartbeatRequest;
use sqlx::Row;

use super::admission::heads;
use super::logs::{self, LogRow};
use super::{Result, Store, json, keys, query};
use crate::time::Time;

pub struct Beat<'a> {
    pub request: &'a HeartbeatRequest,
    pub now: Time,
    pub lease_end: Time,
}

pub struct Pool {
    pub slots: i64,
    /// Projects whose tasks wait for a worker, each with the highest priority in a lane or in the broker.
    pub waiting: Vec<(String, i64)>,
}

impl Store {
    /// Renews leases. Returns the tokens that hold a task, and whether each must stop.
    pub async fn heartbeat(&self, beat: Beat<'_>) -> Result<HashMap<String, bool>> {
        let Beat { request, now, lease_end } = beat;
        let mut connection = self.pool().acquire().await?;
        let sql = "INSERT INTO workers VALUES ($1, $2, $3, $4, $5, $6) \
                   ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at, hungry = excluded.hungry";
        let seen = sqlx::query(sql).bind(&request.worker_id).bind(&request.pool);
        let seen = seen.bind(i64::from(request.slots)).bind(now.0).bind(i64::from(request.hungry));
        seen.bind(&request.name).execute(&mut *connection).await?;
        if request.attempts.is_empty() {
            return Ok(HashMap::new());
        }

        let attempts = || request.attempts.iter().filter_map(|progress| Some((progress.attempt.as_ref()?, progress)));
        let job_ids = keys(attempts().map(|(attempt, _)| attempt.job_id.as_str()));
        let rows: BTreeMap<_, _> = attempts().map(|(attempt, progress)| (&attempt.token, progress.rows)).collect();
        let rows = json(&rows);
        let progress = format!("({} ->> token)", self.dialect.json("$2"));
        let among = self.dialect.among_keys("$1");
        let held = format!("FROM tasks WHERE job_id {among} AND token <> '' AND {progress} IS NOT NULL");
        // A row that is locked now is renewed by the next heartbeat.
        let renew = format!(
            "UPDATE tasks SET due_at = $3, progress = CAST({progress} AS bigint) WHERE {}",
            self.dialect.unlocked(&held)
        );
        query(renew).bind(&job_ids).bind(&rows).bind(lease_end.0).execute(&mut *connection).await?;
        let read = query(format!("SELECT token, must_stop {held}")).bind(job_ids).bind(rows);
        let held = read.fetch_all(&mut *connection).await?;
        held.iter().map(|row| Ok((row.try_get(0)?, row.try_get::<i64, _>(1)? != 0))).collect()
    }

    pub async fn add_logs(&self, rows: &[LogRow]) -> Result<()> {
        let rows = json(&rows.iter().map(LogRow::columns).collect::<Vec<_>>());
        query(logs::insert(self.dialect, "true")).bind(rows).execute(&self.pool()).await.map(drop)
    }

    /// The pools of the workers seen since `since`. An empty `scope` is every pool.
    pub async fn pools(&self, scope: &str, since: Time) -> Result<HashMap<String, Pool>> {
        let sql = "SELECT pool, CAST(sum(slots) AS bigint) FROM workers WHERE seen_at > $2 AND $1 IN ('', pool) GROUP BY pool";
        let mut pools = HashMap::<String, _>::new();
        for row in sqlx::query(sql).bind(scope).bind(since.0).fetch_all(&self.pool()).await? {
            pools.insert(row.try_get(0)?, Pool { slots: row.try_get(1)?, waiting: Vec::new() });
        }
        // Where nothing is dispatched, the ready tasks wait for a cap, and a worker would not help them.
        let sql = format!(
            "{} WHERE of_pool IN (SELECT pool FROM tasks WHERE stage = 'dispatched')
             UNION ALL SELECT pool, project, max(priority) FROM tasks WHERE stage = 'dispatched' GROUP BY pool, project",
            heads(self.dialect, "pool, project, priority")
        );
        let waiting = query(sql).bind(keys(pools.keys().map(String::as_str))).bind(1_i64);
        for row in waiting.fetch_all(&self.pool()).await? {
            if let Some(pool) = pools.get_mut(row.try_get::<&str, _>(0)?) {
                pool.waiting.push((row.try_get(1)?, row.try_get(2)?));
            }
        }
        Ok(pools)
    }
}
