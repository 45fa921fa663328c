//! Reading all of a project's set-up in one statement.

use std::collections::BTreeMap;

use sqlx::Row;

use super::rotation::SEALING_KEY;
use super::webhooks::States;
use super::{Result, Store, query};

#[derive(Debug, Clone, Copy, Default)]
pub struct ProjectSettings {
    pub sql_scripts: bool,
    /// For both, 0 is no limit.
    pub max_running_steps: u32,
    pub max_queued_jobs: u32,
}

#[derive(Default)]
pub struct StoredProject {
    pub settings: ProjectSettings,
    /// The id of the key that seals new secrets, in every project.
    pub key_id: String,
    pub connections: BTreeMap<String, StoredConnection>,
    /// Sealed values.
    pub env: BTreeMap<String, String>,
    /// Each one's id and states, by name.
    pub webhooks: BTreeMap<String, (i64, States)>,
}

#[derive(Default)]
pub struct StoredConnection {
    pub id: i64,
    pub sealed_url: String,
    pub max_concurrent: u32,
    pub grants: BTreeMap<i64, String>,
}

impl Store {
    pub async fn project(&self, name: &str, scope: &str) -> Result<Option<StoredProject>> {
        let sql = format!(
            "SELECT 'project', CAST(sql_scripts AS text), {SEALING_KEY}, max_running_steps, max_queued_jobs
                   FROM projects WHERE name = $1
                   UNION ALL SELECT 'connection', name, sealed_url, id, max_concurrent
                   FROM connections WHERE project = $1 AND scope = $2
                   UNION ALL SELECT 'grant', c.name, p.name, p.id, 0 FROM connections c
                   JOIN connection_grants g ON g.connection_id = c.id JOIN people p ON p.id = g.person_id
                   WHERE c.project = $1 AND c.scope = $2
                   UNION ALL SELECT 'webhook', name, '', id, states FROM webhooks WHERE project = $1
                   UNION ALL SELECT 'env', name, sealed_value, 0, 0 FROM env WHERE project = $1"
        );
        let (mut project, mut exists) = (StoredProject::default(), false);
        for row in query(sql).bind(name).bind(scope).fetch_all(&self.pool()).await? {
            let (key, text, a, b): (String, String, i64, i64) =
                (row.try_get(1)?, row.try_get(2)?, row.try_get(3)?, row.try_get(4)?);
            match row.try_get(0)? {
                "project" => {
                    (exists, project.key_id) = (true, text);
                    project.settings = ProjectSettings {
                        sql_scripts: key != "0",
                        max_running_steps: a as u32,
                        max_queued_jobs: b as u32,
                    };
                }
                "connection" => {
                    let connection = project.connections.entry(key).or_default();
                    (connection.sealed_url, connection.id, connection.max_concurrent) = (text, a, b as u32);
                }
                "grant" => drop(project.connections.entry(key).or_default().grants.insert(a, text)),
                "webhook" => drop(project.webhooks.insert(key, (a, States(b)))),
                _ => drop(project.env.insert(key, text)),
            }
        }
        Ok(exists.then_some(project))
    }

    pub async fn project_names(&self) -> Result<Vec<String>> {
        let rows = sqlx::query("SELECT name FROM projects ORDER BY name").fetch_all(&self.pool()).await?;
        rows.iter().map(|row| row.try_get(0)).collect()
    }
}
