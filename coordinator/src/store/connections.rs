//! Changing registered connections and their grants.

use sqlx::Row;

use super::{Change, Result};
use crate::time::Time;

impl Change {
    /// Returns its id, which a connection that is replaced keeps.
    pub async fn put_connection(
        &mut self,
        project: &str,
        scope: &str,
        name: &str,
        sealed: &str,
        now: Time,
    ) -> Result<i64> {
        let sql = "INSERT INTO connections (project, scope, name, sealed_url, added_at) VALUES ($1, $2, $3, $4, $5) \
                   ON CONFLICT (project, scope, name) \
                   DO UPDATE SET sealed_url = excluded.sealed_url, added_at = excluded.added_at RETURNING id";
        let put = sqlx::query(sql).bind(project).bind(scope).bind(name).bind(sealed).bind(now.0);
        put.fetch_one(&mut *self.transaction).await?.try_get(0)
    }

    pub async fn set_connection_url(&mut self, id: i64, sealed: &str) -> Result<()> {
        let set = sqlx::query("UPDATE connections SET sealed_url = $1 WHERE id = $2").bind(sealed).bind(id);
        set.execute(&mut *self.transaction).await.map(drop)
    }

    pub async fn set_connection_cap(&mut self, id: i64, max_concurrent: u32) -> Result<()> {
        let set = sqlx::query("UPDATE connections SET max_concurrent = $1 WHERE id = $2");
        set.bind(i64::from(max_concurrent)).bind(id).execute(&mut *self.transaction).await.map(drop)
    }

    /// Its grants go with it.
    pub async fn remove_connection(&mut self, id: i64) -> Result<()> {
        sqlx::query("DELETE FROM connections WHERE id = $1").bind(id).execute(&mut *self.transaction).await.map(drop)
    }

    /// Returns whether that changed anything.
    pub async fn set_grant(&mut self, connection_id: i64, person_id: i64, holds: bool) -> Result<bool> {
        let sql = match holds {
            true => {
                "INSERT INTO connection_grants (connection_id, person_id) SELECT id, $2 FROM connections WHERE id = $1 \
                 ON CONFLICT DO NOTHING"
            }
            false => "DELETE FROM connection_grants WHERE connection_id = $1 AND person_id = $2",
        };
        let set = sqlx::query(sql).bind(connection_id).bind(person_id);
        Ok(set.execute(&mut *self.transaction).await?.rows_affected() > 0)
    }
}
