//! `ConnectionService`.

use std::time::{Duration, Instant};

use phaseline_proto::v1;
use phaseline_proto::v1::connection_service_server::ConnectionService;
use phaseline_spec::sql::Dialect;
use phaseline_spec::{ConnectionInfo, ServerUrl, worker_reach};
use serde_json::json;
use tonic::{Request, Response, Status};

use super::names::check_connection_name;
use super::permits::check_grant;
use super::submit::Order;
use super::{Call, Reply, Service};
use crate::access::Caller;
use crate::audit::Action;
use crate::connections::target;
use crate::machine::Event;
use crate::project::{Connection, Project};
use crate::store::Change;
use crate::vault::connection_place;

const LONGEST_URL: usize = 16 << 10;
const MOST_CONNECTIONS: usize = 1000;
/// A worker that has just started is known after this long.
const WAIT_FOR_WORKER: Duration = Duration::from_secs(4);
/// Longer than a step of a validation may take.
const LONGEST_TEST: Duration = Duration::from_secs(75);

fn shown(project: &Project, name: &str, caller: &Caller) -> Option<v1::Connection> {
    let connection = project.connections.get(name)?;
    Some(v1::Connection {
        name: name.into(),
        target: project.targets.get(name)?.clone(),
        id: connection.id,
        max_concurrent: connection.max_concurrent,
        granted_to: connection.grants.values().cloned().collect(),
        usable: project.lets_use(name, &caller.person),
        is_storage: project.infos.get(name) == Some(&ConnectionInfo::Storage),
    })
}

fn find<'a>(project: &'a Project, name: &str) -> Result<&'a Connection, Status> {
    check_connection_name(name)?;
    let absent =
        || Status::not_found(format!("there is no connection `{name}`; `phaseline connection list` shows them"));
    project.connections.get(name).ok_or_else(absent)
}

fn check_owner(caller: &Caller, name: &str, url: &str) -> Result<(), Status> {
    match worker_reach(url).filter(|_| !caller.is_owner()) {
        None => Ok(()),
        Some(reach) => Err(Status::permission_denied(format!(
            "the URL of `{name}` {reach}, so only the owner's token (the coordinators' PHASELINE_ADMIN_TOKEN) may add \
             or change that connection"
        ))),
    }
}

/// A validation that connects, or lists a folder, and runs nothing. As an ingest it needs no SQL scripts.
fn test_job(name: &str, info: Option<&ConnectionInfo>, pool: &str) -> v1::SubmitJobRequest {
    let step = match info {
        Some(ConnectionInfo::Storage) => {
            json!({"name": "connect", "connection": name, "file": "phaseline-test/*.csv", "allow_empty": true})
        }
        Some(ConnectionInfo::Database { dialect: Dialect::Oracle, .. }) => {
            json!({"name": "connect", "connection": name, "sql": "SELECT 1 FROM DUAL"})
        }
        _ => json!({"name": "connect", "connection": name, "sql": "SELECT 1"}),
    };
    let job = json!({"name": "connection-test", "pool": pool, "priority": i32::MAX, "ingest": [step]});
    v1::SubmitJobRequest { document: job.to_string(), purpose: v1::Purpose::Validate.into(), ..Default::default() }
}

impl Service {
    fn sealed_url(&self, caller: &Caller, name: &str, url: &str) -> Result<String, Status> {
        if url.len() > LONGEST_URL || url.contains('\0') {
            let rule = format!("a connection's URL may be {LONGEST_URL} bytes at most, with no NUL");
            return Err(Status::invalid_argument(rule));
        }
        let invalid = |problem| Status::invalid_argument(format!("connection `{name}`: {problem}"));
        // A job that runs in its client's process hears the same from its driver at once, and only if it uses the URL.
        if let ConnectionInfo::Database { dialect, .. } = ConnectionInfo::from_url(url).map_err(invalid)?
            && dialect != Dialect::Sqlite
            && self.0.scope().is_empty()
            && let Some(fault) = url.split_once("://").and_then(|(_, rest)| ServerUrl::cut(rest).fault(dialect))
        {
            return Err(invalid(format!("the URL {fault}")));
        }
        check_owner(caller, name, url)?;
        Ok(self.0.vault.seal(&connection_place(&caller.project, name), url))
    }

    async fn commit_connection(
        &self,
        change: Change,
        caller: &Caller,
        action: Action,
        name: &str,
        detail: String,
    ) -> Reply<v1::Connection> {
        self.commit_to_project(change, self.audit(caller, action, name, detail)).await?;
        self.changed_connection(caller, name).await
    }

    async fn changed_connection(&self, caller: &Caller, name: &str) -> Reply<v1::Connection> {
        let changed = shown(&*self.project(&caller.project).await?, name, caller);
        changed.map(Response::new).ok_or_else(|| Status::aborted("someone removed the connection meanwhile"))
    }

    /// Cancels a test that no worker takes up.
    async fn await_test(self, caller: Caller, job: v1::Job) -> Result<v1::Job, Status> {
        let (started, pool) = (Instant::now(), &job.pool);
        let problem = loop {
            if let Ok(ended) = tokio::time::timeout(WAIT_FOR_WORKER, self.wait(&caller, &job.id)).await {
                return ended;
            }
            if !self.0.timers.has_workers(pool) {
                let idle = format!("no worker of the pool `{pool}` is running; start one, or name another pool");
                break Status::failed_precondition(idle);
            }
            if started.elapsed() > LONGEST_TEST {
                let busy = format!("the test did not end in time: the pool `{pool}` is busy, or a limit holds it back");
                break Status::deadline_exceeded(busy);
            }
        };
        // It may have ended just now.
        let _ = self.apply(&caller.project, job.id.clone(), Event::Cancel { force: true }, Vec::new(), None).await;
        Err(problem)
    }
}

fn described(url: Option<&str>, max_concurrent: Option<u32>) -> String {
    let cap = max_concurrent.map(|most| format!("max_concurrent={most}"));
    url.map(target).into_iter().chain(cap).collect::<Vec<_>>().join(", ")
}

#[tonic::async_trait]
impl ConnectionService for Service {
    async fn add_connection(&self, request: Request<v1::AddConnectionRequest>) -> Reply<v1::Connection> {
        let Call { caller, message, .. } = Call::new(request)?;
        let (name, url) = (&message.name, message.url.trim());
        check_connection_name(name)?;
        let project = self.project(&caller.project).await?;
        let sealed = self.sealed_url(&caller, name, url)?;
        match project.url(name) {
            Some(replaced) => check_owner(&caller, name, replaced)?,
            None if project.connections.len() < MOST_CONNECTIONS => {}
            None => {
                let full = format!("a project may have {MOST_CONNECTIONS} connections; remove one first");
                return Err(Status::resource_exhausted(full));
            }
        }
        let (mut change, now) = (self.begin_change().await?, self.0.clock.now());
        let id = self.stored(change.put_connection(&caller.project, self.0.scope(), name, &sealed, now)).await?;
        if let Some(most) = message.max_concurrent {
            self.stored(change.set_connection_cap(id, most)).await?;
        }
        self.commit_connection(
            change,
            &caller,
            Action::ConnectionAdd,
            name,
            described(Some(url), message.max_concurrent),
        )
        .await
    }

    async fn list_connections(
        &self,
        request: Request<v1::ListConnectionsRequest>,
    ) -> Reply<v1::ListConnectionsResponse> {
        let caller = Call::new(request)?.caller;
        let project = self.project(&caller.project).await?;
        let connections = project.connections.keys().filter_map(|name| shown(&project, name, &caller)).collect();
        Ok(Response::new(v1::ListConnectionsResponse { connections }))
    }

    async fn update_connection(&self, request: Request<v1::UpdateConnectionRequest>) -> Reply<v1::Connection> {
        let Call { caller, message, .. } = Call::new(request)?;
        let (name, url) = (&message.name, message.url.as_deref().map(str::trim));
        let project = self.project(&caller.project).await?;
        let connection = find(&project, name)?;
        check_owner(&caller, name, &connection.url)?;
        let sealed = url.map(|url| self.sealed_url(&caller, name, url)).transpose()?;
        let mut change = self.begin_change().await?;
        if let Some(sealed) = sealed {
            self.stored(change.set_connection_url(connection.id, &sealed)).await?;
        }
        if let Some(most) = message.max_concurrent {
            self.stored(change.set_connection_cap(connection.id, most)).await?;
        }
        self.commit_connection(change, &caller, Action::ConnectionChange, name, described(url, message.max_concurrent))
            .await
    }

    async fn remove_connection(&self, request: Request<v1::RemoveConnectionRequest>) -> Reply<()> {
        let Call { caller, message, .. } = Call::new(request)?;
        let project = self.project(&caller.project).await?;
        let connection = find(&project, &message.name)?;
        let mut change = self.begin_change().await?;
        self.stored(change.remove_connection(connection.id)).await?;
        let audit = self.audit(&caller, Action::ConnectionRemove, &message.name, target(&connection.url));
        self.commit_to_project(change, audit).await.map(Response::new)
    }

    async fn test_connection(&self, request: Request<v1::TestConnectionRequest>) -> Reply<v1::Job> {
        let Call { caller, message: v1::TestConnectionRequest { name, pool }, span } = Call::new(request)?;
        let project = self.project(&caller.project).await?;
        find(&project, &name)?;
        check_grant(&project, &name, &caller.person)?;
        let request = test_job(&name, project.infos.get(&name), if pool.is_empty() { "default" } else { &pool });
        let job = self.submit(&caller, Order { needs_room: false, ..Order::new(request, &caller) }, &span).await?;
        // On a task of its own, so that the job is cancelled even if the caller has left.
        let ended = tokio::spawn(self.clone().await_test(caller, job)).await;
        ended.map_err(|_| Status::unavailable("the coordinator is stopping"))?.map(Response::new)
    }

    async fn grant_connection(&self, request: Request<v1::GrantConnectionRequest>) -> Reply<v1::Connection> {
        let Call { caller, message: v1::GrantConnectionRequest { name, person, revoke }, .. } = Call::new(request)?;
        let id = find(&*self.project(&caller.project).await?, &name)?.id;
        let person_id = self.person_id(&caller.project, &person).await?;
        let mut change = self.begin_change().await?;
        if !self.stored(change.set_grant(id, person_id, !revoke)).await? {
            drop(change);
            // This may repeat a call that has only just made the change.
            self.0.let_change_spread().await;
            return self.changed_connection(&caller, &name).await;
        }
        let action = if revoke { Action::ConnectionRevoke } else { Action::ConnectionGrant };
        self.commit_connection(change, &caller, action, &name, person).await
    }
}
