//! `FlowService`.

pub(super) mod apply;
pub(super) mod check;
pub(super) mod describe;
mod export;
mod import;
pub(super) mod jobs;
pub(super) mod run;

use phaseline_proto::v1::flow_service_server::FlowService;
use phaseline_proto::v1::{self, Role};
use tonic::{Request, Response, Status};

use self::export::Export;
pub use self::run::{FlowRun, Tick};
use super::{Call, Reply, Service};
use crate::access::Caller;
use crate::audit::Action;
use crate::service::names::{check_key, check_name};
use crate::service::paging::{end_page, page_size};
pub use crate::store::flows::SavedFlow;
use crate::store::flows::{Blob, Blobs, FlowKey};

fn no_such_flow() -> Status {
    Status::not_found("there is no such flow, or it is not shared with you; `phaseline flow list` shows yours")
}

fn check_access(flow: &SavedFlow, access: Role, needed: Role) -> Result<(), Status> {
    if access >= needed {
        return Ok(());
    }
    Err(Status::permission_denied(format!(
        "the flow `{}` is shared with you as {}, and this needs {}; its editors can change that with `phaseline flow share`",
        flow.name,
        access.name(),
        needed.name()
    )))
}

impl Service {
    /// Its latest version.
    pub(super) async fn find_flow(
        &self,
        caller: &Caller,
        flow: Option<v1::FlowRef>,
        needed: Role,
    ) -> Result<SavedFlow, Status> {
        let v1::FlowRef { id, name } = flow.unwrap_or_default();
        let key = match id {
            0 => check_name("flow", name.trim()).map(|()| FlowKey::Name(name.trim()))?,
            id => FlowKey::Id(id),
        };
        self.shared_flow(caller, key, needed).await?.ok_or_else(no_such_flow)
    }

    /// `None` if it is not there for `caller` to see.
    pub(super) async fn shared_flow(
        &self,
        caller: &Caller,
        key: FlowKey<'_>,
        needed: Role,
    ) -> Result<Option<SavedFlow>, Status> {
        match self.stored(self.0.store.flow(caller, key)).await? {
            None | Some((_, Role::Unspecified)) => Ok(None),
            Some((flow, access)) => check_access(&flow, access, needed).map(|()| Some(flow)),
        }
    }

    /// Its latest version, on nobody's authority. `None` if it has been deleted.
    pub(super) async fn flow_by_id(&self, id: i64) -> Result<Option<SavedFlow>, Status> {
        self.stored(self.0.store.flow_version(id, 0)).await
    }

    pub(super) async fn blobs(&self, flow_id: i64, wanted: Vec<&Blob>) -> Result<Blobs, Status> {
        self.stored(self.0.store.flow_blobs(flow_id, &wanted)).await?.ok_or_else(no_such_flow)
    }

    pub(super) async fn all_blobs(&self, flow: &SavedFlow) -> Result<Blobs, Status> {
        self.blobs(flow.id, flow.content.blobs().collect()).await
    }
}

#[tonic::async_trait]
impl FlowService for Service {
    async fn apply_flow(&self, request: Request<v1::ApplyFlowRequest>) -> Reply<v1::Flow> {
        let Call { caller, message, .. } = Call::new(request)?;
        let flow = self.apply_file(&caller, message).await?;
        self.whole_flow(&caller, &flow).await.map(Response::new)
    }

    async fn list_flows(&self, request: Request<v1::ListFlowsRequest>) -> Reply<v1::ListFlowsResponse> {
        let Call { caller, message, .. } = Call::new(request)?;
        if message.page_token.contains(char::is_control) {
            return Err(Status::invalid_argument("the page token is not one that a list of flows gave"));
        }
        let (project, size) = (self.project(&caller.project).await?, page_size(message.page_size));
        let mut found = self.stored(self.0.store.list_flows(&caller, &message.page_token, size + 1)).await?;
        let next_page_token = end_page(&mut found, size, |(flow, _)| &flow.name);
        let ids: Vec<_> = found.iter().map(|(flow, _)| flow.id).collect();
        let mut schedules = self.schedules_of(&ids).await?;
        let mut latest = jobs::by_flow(self.stored(self.0.store.latest_jobs(&ids)).await?);
        let flows = found.iter().map(|(flow, access)| v1::Flow {
            latest_job: latest.remove(&flow.id),
            ..describe::summary(&project, flow, *access, schedules.remove(&flow.id))
        });
        Ok(Response::new(v1::ListFlowsResponse { flows: flows.collect(), next_page_token }))
    }

    async fn get_flow(&self, request: Request<v1::GetFlowRequest>) -> Reply<v1::Flow> {
        let Call { caller, message, .. } = Call::new(request)?;
        let mut flow = self.find_flow(&caller, message.flow, Role::Viewer).await?;
        if message.version != 0 {
            let absent = format!("the flow `{}` has the versions 1 to {}", flow.name, flow.version);
            let found = self.stored(self.0.store.flow_version(flow.id, message.version)).await?;
            flow = found.ok_or_else(|| Status::not_found(absent))?;
        }
        self.whole_flow(&caller, &flow).await.map(Response::new)
    }

    async fn run_flow(&self, request: Request<v1::RunFlowRequest>) -> Reply<v1::Job> {
        let Call { caller, message, span } = Call::new(request)?;
        check_key(&message.idempotency_key)?;
        let run = FlowRun {
            by: caller.person.clone(),
            params: message.params,
            tick: None,
            key: message.idempotency_key,
            purpose: super::submit::purpose(message.purpose)?,
            one_at_a_time: false,
            other_authors: Vec::new(),
        };
        let flow = self.find_flow(&caller, message.flow, Role::Runner).await?;
        self.run_saved(&caller, &flow, run, &span).await.map(Response::new)
    }

    async fn delete_flow(&self, request: Request<v1::DeleteFlowRequest>) -> Reply<()> {
        let Call { caller, message, .. } = Call::new(request)?;
        let flow = self.find_flow(&caller, message.flow, Role::Editor).await?;
        let project = self.project(&caller.project).await?;
        flow.content.scripts.iter().try_for_each(|script| check::check_hold(&project, script, &caller))?;
        // First, since a call that is cut short can only be repeated while the flow is there.
        self.cancel_waiting(&caller, &flow).await?;
        self.quiet_schedule(flow.id).await?;
        let delete = async {
            let mut change = self.0.store.change().await?;
            if change.delete_flow(flow.id).await? {
                change.commit(&self.flow_audit(&caller, Action::FlowDelete, &flow)).await?;
            }
            Ok(())
        };
        self.stored(delete).await?;
        self.cancel_waiting(&caller, &flow).await.map(Response::new)
    }

    async fn share_flow(&self, request: Request<v1::ShareFlowRequest>) -> Reply<v1::Flow> {
        let Call { caller, message, .. } = Call::new(request)?;
        let flow = self.find_flow(&caller, message.flow, Role::Editor).await?;
        let role = Role::try_from(message.role).ok().filter(|role| *role != Role::Admin);
        let role = role.ok_or_else(|| Status::invalid_argument("a flow is shared as viewer, runner or editor"))?;
        let person_id = self.person_id(&caller.project, &message.person).await?;
        if person_id != caller.person.id {
            // Or an author could be shut out while their scripts go on running.
            check::check_steering(&*self.project(&caller.project).await?, &flow.content, &caller)?;
        }
        let share = async {
            let mut change = self.0.store.change().await?;
            if change.hold_flow(flow.id).await? {
                change.share_flow(flow.id, person_id, role).await?;
                if !caller.is_admin() && !change.has_editor(flow.id).await? {
                    return Ok(false);
                }
                let detail = format!("{} as {}", message.person, role.name());
                change.commit(&self.audit(&caller, Action::FlowShare, &flow.name, detail)).await?;
            }
            Ok(true)
        };
        if !self.stored(share).await? {
            return Err(Status::failed_precondition(format!(
                "that would leave `{0}` without an editor; first name another with \
                 `phaseline flow share {0} PERSON --role editor`, or ask an admin",
                flow.name
            )));
        }
        self.whole_flow(&caller, &flow).await.map(Response::new)
    }

    async fn export_flow(&self, request: Request<v1::ExportFlowRequest>) -> Reply<v1::FlowExport> {
        let Call { caller, message, .. } = Call::new(request)?;
        let flow = self.find_flow(&caller, message.flow, Role::Viewer).await?;
        let (blobs, schedule) = (self.all_blobs(&flow).await?, self.schedule_of(flow.id).await?);
        let text = tokio::task::block_in_place(|| Export::of(&flow, &blobs, schedule).text());
        Ok(Response::new(v1::FlowExport { text }))
    }

    async fn import_flow(&self, request: Request<v1::ImportFlowRequest>) -> Reply<v1::Flow> {
        let Call { caller, message, .. } = Call::new(request)?;
        let flow = self.import(&caller, message).await?;
        self.whole_flow(&caller, &flow).await.map(Response::new)
    }
}
