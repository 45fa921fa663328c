//! `max_concurrent`: the jobs of one flow, or plain jobs of one name, stand in a line, held until their turn.
//!
//! A held task has never had a message, so it cannot be claimed. A turn is on disk before its tasks are seen as ready.

use std::collections::BTreeSet;

use sqlx::Row;

use super::admission::still;
use super::{Dialect, Result, Store, Writer, keys, query};

/// Of one line. As many as can end in one batch; after that, the sweeper asks again.
const MOST_AT_ONCE: usize = 200;
/// No project has this name.
const LOCK: &str = "/turns";

/// Goes with every write of a held task. A rerun joins the line anew.
pub(super) fn insert(dialect: Dialect, condition: &str) -> String {
    dialect.insert(
        "turns",
        "job_id, line, #priority, #cap, #run",
        condition,
        "ON CONFLICT (job_id) DO UPDATE SET run = excluded.run, \
         state = CASE WHEN turns.state = 'waiting' OR turns.run <> excluded.run THEN 'waiting' ELSE 'due' END",
    )
}

impl Writer {
    /// Gives the turns that are free in `lines`, and readies the tasks of all jobs that are due. Returns their pools.
    ///
    /// Rows that a batch has locked are passed over, since its committer comes here next.
    pub async fn give_turns(&mut self, lines: &BTreeSet<String>) -> Result<Vec<String>> {
        let dialect = self.dialect;
        self.begin().await?;
        self.lock_names(vec![LOCK]).await?;

        let first =
            format!("WHERE state = 'waiting' AND line = wanted ORDER BY priority DESC, job_id LIMIT {MOST_AT_ONCE}");
        let sql = format!(
            "WITH lines AS MATERIALIZED (
                 SELECT wanted, (SELECT count(*) FROM turns WHERE state IN ('due', 'taken') AND line = wanted) AS taken
                 FROM {})
             SELECT job_id FROM (
                 SELECT job_id, taken + count(*) OVER so_far AS place, min(cap) OVER so_far AS cap FROM lines {}
                 WINDOW so_far AS (PARTITION BY line ORDER BY priority DESC, job_id)) AS queue
             WHERE place <= cap
             UNION ALL SELECT job_id FROM turns WHERE state = 'due'",
            dialect.table("wanted"),
            dialect.join_each("turns", &first),
        );
        let mut found = self.texts(sql, lines).await?;
        let of_jobs = format!("job_id {}", dialect.among_keys("$1"));
        let turns = dialect.unlocked(&format!("FROM turns WHERE {of_jobs}"));
        found = self.texts(format!("UPDATE turns SET state = 'taken' WHERE {turns} RETURNING job_id"), &found).await?;
        let held = dialect.unlocked(&format!("FROM tasks WHERE {of_jobs} AND {}", still("held")));
        let ready =
            format!("UPDATE tasks SET stage = 'ready', ready_at = {} WHERE {held} RETURNING pool", dialect.now());
        let pools = self.texts(ready, &found).await?;
        self.commit().await.map(|()| pools.into_iter().collect())
    }

    /// The one column of a statement about some keys.
    async fn texts(&mut self, sql: String, about: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        if about.is_empty() {
            return Ok(BTreeSet::new());
        }
        let rows = query(sql).bind(keys(about.iter().map(String::as_str))).fetch_all(&mut self.connection).await?;
        rows.iter().map(|row| row.try_get(0)).collect()
    }
}

impl Store {
    /// The lines in which a job waits or is due. It leaps from line to line in the index.
    pub async fn lines(&self) -> Result<Vec<String>> {
        let sql = "WITH RECURSIVE lines (name) AS (
                       SELECT (SELECT line FROM turns WHERE state = 'waiting' ORDER BY line LIMIT 1)
                       UNION ALL SELECT (SELECT line FROM turns WHERE state = 'waiting' AND line > name ORDER BY line LIMIT 1)
                       FROM lines WHERE name IS NOT NULL)
                   SELECT name FROM lines WHERE name IS NOT NULL UNION SELECT line FROM turns WHERE state = 'due'";
        sqlx::query(sql).fetch_all(&self.pool()).await?.iter().map(|row| row.try_get(0)).collect()
    }

    /// If the job waits for its turn: the oldest job that has one in its line, or `""` between two turns.
    pub async fn waits_behind(&self, job_id: &str) -> Result<Option<String>> {
        let sql =
            "SELECT coalesce((SELECT min(job_id) FROM turns WHERE state IN ('due', 'taken') AND line = own.line), '')
                   FROM turns AS own WHERE job_id = $1 AND state = 'waiting'";
        sqlx::query(sql).bind(job_id).fetch_optional(&self.pool()).await?.map(|row| row.try_get(0)).transpose()
    }
}
