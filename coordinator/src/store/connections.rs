//! Changing registered connections and their grants.

use super::{Change, Result};
use crate::time::Time;

impl Change {
    pub async fn put_connection(
        &mut self,
        project: &str,
        scope: &str,
        name: &str,
        sealed: &str,
        now: Time,
    ) -> Result<()> {
        let sql = "INSERT INTO connections (project, scope, name, sealed_url, added_at) VALUES ($1, $2, $3, $4, $5) \
                   ON CONFLICT (project, scope, name) \
                   DO UPDATE SET sealed_url = excluded.sealed_url, added_at = excluded.added_at";
        let put = sqlx::query(sql).bind(project).bind(scope).bind(name).bind(sealed).bind(now.0);
        put.execute(&mut *self.transaction).await.map(drop)
    }
}
