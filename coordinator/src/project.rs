//! A project as jobs meet it: its settings, its connections with their grants, and its environment parameters.

use std::collections::BTreeMap;
use std::sync::Arc;

use phaseline_spec::ConnectionInfo;

use crate::access::{EVERYONE, Person};
use crate::connections::target;
use crate::store::webhooks::States;
use crate::store::{self, ProjectSettings};
use crate::{Context, vault};

#[derive(Default)]
pub struct Project {
    pub settings: ProjectSettings,
    pub connections: BTreeMap<String, Connection>,
    pub has_capped_connection: bool,
    pub infos: BTreeMap<String, ConnectionInfo>,
    /// Each connection's URL without its secrets.
    pub targets: Arc<BTreeMap<String, String>>,
    pub env: BTreeMap<String, String>,
    /// Each one's id and states, by name.
    pub webhooks: BTreeMap<String, (i64, States)>,
}

pub struct Connection {
    pub id: i64,
    pub url: String,
    /// 0 is no limit.
    pub max_concurrent: u32,
    /// People's names, by id.
    pub grants: BTreeMap<i64, String>,
}

impl Project {
    pub fn url(&self, connection: &str) -> Option<&str> {
        self.connections.get(connection).map(|connection| connection.url.as_str())
    }

    pub fn lets_use(&self, connection: &str, person: &Person) -> bool {
        let is_granted = |found: &Connection| [person.id, EVERYONE].iter().any(|id| found.grants.contains_key(id));
        person.as_admin || self.connections.get(connection).is_some_and(is_granted)
    }
}

impl Context {
    pub async fn project(&self, name: &str) -> store::Result<Option<Arc<Project>>> {
        self.projects.get(name, self.read_project(name)).await
    }

    async fn read_project(&self, name: &str) -> store::Result<Option<Project>> {
        let Some(stored) = self.store.project(name, self.scope()).await? else { return Ok(None) };
        self.follow_key(&stored.key_id)?;
        let open = |place: String, sealed| self.vault.open(&place, sealed).map_err(|e| sqlx::Error::Decode(e.into()));
        let (mut project, mut targets) = (Project { settings: stored.settings, ..Project::default() }, BTreeMap::new());
        for (key, connection) in &stored.connections {
            let url = open(vault::connection_place(name, key), &connection.sealed_url)?;
            // A newer release may have added a kind of database that this one does not know.
            project.infos.extend(ConnectionInfo::from_url(&url).map(|info| (key.clone(), info)));
            targets.insert(key.clone(), target(&url));
            let (id, max_concurrent, grants) = (connection.id, connection.max_concurrent, connection.grants.clone());
            project.has_capped_connection |= max_concurrent > 0;
            project.connections.insert(key.clone(), Connection { id, url, max_concurrent, grants });
        }
        for (key, sealed) in &stored.env {
            project.env.insert(key.clone(), open(vault::env_place(name, key), sealed)?);
        }
        Ok(Some(Project { targets: Arc::new(targets), webhooks: stored.webhooks, ..project }))
    }
}
