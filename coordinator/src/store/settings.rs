//! Changing a project's settings and environment parameters.

use super::{Change, Result, query};

impl Change {
    /// `column` is one of the table `projects`.
    pub async fn set_project_setting(&mut self, project: &str, column: &'static str, value: u32) -> Result<()> {
        let set = query(format!("UPDATE projects SET {column} = $1 WHERE name = $2"));
        set.bind(i64::from(value)).bind(project).execute(&mut *self.transaction).await.map(drop)
    }

    pub async fn put_env(&mut self, project: &str, name: &str, sealed: &str) -> Result<()> {
        let sql = "INSERT INTO env (project, name, sealed_value) VALUES ($1, $2, $3) \
                   ON CONFLICT (project, name) DO UPDATE SET sealed_value = excluded.sealed_value";
        sqlx::query(sql).bind(project).bind(name).bind(sealed).execute(&mut *self.transaction).await.map(drop)
    }

    pub async fn remove_env(&mut self, project: &str, name: &str) -> Result<()> {
        let remove = sqlx::query("DELETE FROM env WHERE project = $1 AND name = $2").bind(project).bind(name);
        remove.execute(&mut *self.transaction).await.map(drop)
    }
}
