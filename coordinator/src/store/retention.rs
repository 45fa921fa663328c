//! Deleting what has outlived its retention.

use std::collections::HashSet;

use sqlx::Row;

use super::{Result, Store, keys, query};
use crate::time::Time;

impl Store {
    /// Deletes some of the jobs that ended before `cutoff`, whose id is `cutoff_id`. False once there are none.
    pub async fn delete_old_jobs(&self, cutoff: Time, cutoff_id: &str) -> Result<bool> {
        let mut transaction = self.pool().begin_with(self.dialect.begin()).await?;
        let old = self.dialect.unlocked("FROM jobs WHERE id < $1 AND finished_at < $2 ORDER BY id LIMIT 500");
        let delete = query(format!("DELETE FROM jobs WHERE {old} RETURNING id")).bind(cutoff_id).bind(cutoff.0);
        let rows = delete.fetch_all(&mut *transaction).await?;
        let ids = keys(rows.iter().map(|row| row.try_get(0)).collect::<Result<Vec<&str>>>()?);
        for table in ["submissions", "steps", "logs"].into_iter().filter(|_| !rows.is_empty()) {
            let sql = format!("DELETE FROM {table} WHERE job_id {}", self.dialect.among_keys("$1"));
            query(sql).bind(&ids).execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        Ok(!rows.is_empty())
    }

    /// Workers that are long gone, messages that were queued just as their webhook was removed, and the connections of
    /// deleted jobs that had their own.
    pub async fn delete_leftovers(&self, cutoff: Time, last_seen: Time) -> Result<()> {
        sqlx::query("DELETE FROM workers WHERE seen_at < $1").bind(last_seen.0).execute(&self.pool()).await?;
        let strays = "DELETE FROM webhook_messages WHERE webhook_id NOT IN (SELECT id FROM webhooks)";
        sqlx::query(strays).execute(&self.pool()).await?;
        let sql =
            "DELETE FROM connections WHERE scope <> '' AND added_at < $1 AND scope NOT IN (SELECT pool FROM jobs)";
        sqlx::query(sql).bind(cutoff.0).execute(&self.pool()).await.map(drop)
    }

    /// Deletes some of a project's audit entries from before an id. False once there are none.
    pub async fn delete_old_audit(&self, project: &str, cutoff_id: &str) -> Result<bool> {
        let old = self.dialect.unlocked("FROM audit WHERE project = $1 AND id < $2 ORDER BY id LIMIT 5000");
        let delete = query(format!("DELETE FROM audit WHERE {old}")).bind(project).bind(cutoff_id);
        Ok(delete.execute(&self.pool()).await?.rows_affected() > 0)
    }

    /// Those that were revoked, or else expired, before `cutoff`.
    pub async fn delete_old_tokens(&self, cutoff: Time) -> Result<()> {
        let delete = sqlx::query("DELETE FROM tokens WHERE coalesce(revoked_at, expires_at) < $1");
        delete.bind(cutoff.0).execute(&self.pool()).await.map(drop)
    }

    pub async fn oldest_job(&self) -> Result<Option<String>> {
        sqlx::query("SELECT min(id) FROM jobs").fetch_one(&self.pool()).await?.try_get(0)
    }

    pub async fn existing_jobs(&self, ids: &[String]) -> Result<HashSet<String>> {
        let sql = format!("SELECT id FROM jobs WHERE id {}", self.dialect.among_keys("$1"));
        let rows = query(sql).bind(keys(ids.iter().map(String::as_str))).fetch_all(&self.pool()).await?;
        rows.iter().map(|row| row.try_get(0)).collect()
    }
}
