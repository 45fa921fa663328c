//! Which caps apply to a job, and whether a step has a place under them.

use std::collections::HashMap;
use std::sync::Arc;

use phaseline_spec::plan::{Plan, Purpose, Step};

use crate::Context;
use crate::project::Project;
use crate::store::{self, UnderWay};

/// The connection that a step counts against, or `""`.
pub fn connection(step: &Step) -> &str {
    step.action.connection().or(step.action.storage()).unwrap_or_default()
}

/// One project's.
pub struct Caps {
    project: Option<Arc<Project>>,
}

impl Context {
    /// A job that runs in its client's process has none: a place held by a process that was killed would never be freed.
    pub async fn caps(&self, project: &str) -> store::Result<Caps> {
        let project = if self.scope().is_empty() { self.project(project).await? } else { None };
        Ok(Caps { project })
    }
}

impl Caps {
    pub fn project(&self) -> Option<&Project> {
        self.project.as_deref()
    }

    pub fn of_name(&self, plan: &Plan) -> Option<u32> {
        plan.max_concurrent.filter(|_| self.project.is_some() && plan.purpose == Purpose::Run)
    }

    pub fn of_connection(&self, name: &str) -> Option<u32> {
        Some(self.project.as_ref()?.connections.get(name)?.max_concurrent).filter(|&cap| cap > 0)
    }

    fn of_project(&self) -> Option<u32> {
        Some(self.project.as_ref()?.settings.max_running_steps).filter(|&cap| cap > 0)
    }

    /// Whether some step of the plan needs a place.
    pub fn bind(&self, plan: &Plan) -> bool {
        let is_capped = |step| self.of_connection(connection(step)).is_some();
        let has_capped_connection = self.project().is_some_and(|project| project.has_capped_connection);
        self.of_project().is_some() || (has_capped_connection && plan.steps.iter().any(is_capped))
    }
}

/// The cap that has no place left.
pub enum Full {
    Connection(u32),
    Project(u32),
}

/// The places that are taken, by project: in all, and by connection.
#[derive(Default)]
pub struct Places(HashMap<String, (i64, HashMap<String, i64>)>);

impl Places {
    pub fn taken_by<'a>(groups: impl IntoIterator<Item = &'a UnderWay>) -> Self {
        let mut places = Self::default();
        groups.into_iter().for_each(|group| places.take(&group.project, &group.connection, group.count));
        places
    }

    pub fn take(&mut self, project: &str, connection: &str, count: i64) {
        let (all, by_connection) = self.0.entry(project.into()).or_default();
        *all += count;
        *by_connection.entry(connection.into()).or_default() += count;
    }

    /// A step takes its places under both caps at once or not at all, so caps cannot wait for each other.
    pub fn full(&self, project: &str, connection: &str, caps: &Caps) -> Option<Full> {
        let (all, by_connection) = self.0.get(project)?;
        let reached = |cap: Option<u32>, taken: i64| cap.filter(|&cap| taken >= cap.into());
        let on_connection = by_connection.get(connection).copied().unwrap_or(0);
        let of_connection = reached(caps.of_connection(connection), on_connection).map(Full::Connection);
        of_connection.or(reached(caps.of_project(), *all).map(Full::Project))
    }
}
