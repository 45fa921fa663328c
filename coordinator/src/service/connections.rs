//! `ConnectionService`.

use phaseline_proto::v1;
use phaseline_proto::v1::connection_service_server::ConnectionService;
use phaseline_spec::ConnectionInfo;
use tonic::{Request, Response, Status};

use super::{Call, Reply, Service, check_name};
use crate::access::Caller;
use crate::connections::target;
use crate::project::Project;
use crate::vault::connection_place;

const LONGEST_URL: usize = 16 << 10;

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

#[tonic::async_trait]
impl ConnectionService for Service {
    async fn add_connection(&self, request: Request<v1::AddConnectionRequest>) -> Reply<v1::Connection> {
        let Call { caller, message, .. } = Call::new(request)?;
        let (name, url) = (&message.name, message.url.trim());
        check_name("connection", name)?;
        if url.len() > LONGEST_URL {
            return Err(Status::invalid_argument(format!("a connection's URL may be {LONGEST_URL} bytes at most")));
        }
        ConnectionInfo::from_url(url)
            .map_err(|problem| Status::invalid_argument(format!("connection `{name}`: {problem}")))?;
        let sealed = self.0.vault.seal(&connection_place(&caller.project, name), url);
        let audit = self.audit(&caller, "connection.add", name, target(url));
        self.stored(async {
            let mut change = self.0.store.change().await?;
            change.put_connection(&caller.project, self.0.scope(), name, &sealed, audit.at).await?;
            change.commit(&audit).await
        })
        .await?;
        self.0.let_change_spread().await;
        let added = shown(&*self.project(&caller.project).await?, name, &caller);
        added.map(Response::new).ok_or_else(|| Status::aborted("someone removed the connection meanwhile"))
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

    async fn update_connection(&self, _request: Request<v1::UpdateConnectionRequest>) -> Reply<v1::Connection> {
        Err(Status::unimplemented("UpdateConnection"))
    }

    async fn remove_connection(&self, _request: Request<v1::RemoveConnectionRequest>) -> Reply<()> {
        Err(Status::unimplemented("RemoveConnection"))
    }

    async fn test_connection(&self, _request: Request<v1::TestConnectionRequest>) -> Reply<v1::Job> {
        Err(Status::unimplemented("TestConnection"))
    }

    async fn grant_connection(&self, _request: Request<v1::GrantConnectionRequest>) -> Reply<v1::Connection> {
        Err(Status::unimplemented("GrantConnection"))
    }
}
