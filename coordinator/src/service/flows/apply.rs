//! Making a flow's next version.

use phaseline_proto::v1::{self, Role};
use tonic::Status;

use super::check::{check_grants, check_size, check_steering, source};
use super::run::with_secrets;
use super::{FlowKey, SavedFlow, check_access};
use crate::access::Caller;
use crate::audit::Action;
use crate::project::Project;
use crate::service::Service;
use crate::service::names::check_name;
use crate::store::AuditEntry;
use crate::store::flows::{Blobs, Content, JobFile, Script};
use crate::store::schedules::NewSchedule;

/// What commits together with new versions.
#[derive(Default)]
pub struct Along<'a> {
    pub script_key: Option<&'a str>,
    pub schedule: Option<&'a NewSchedule>,
}

/// The same file keeps its author, unless it can only run with a new one.
pub(super) fn stays(project: &Project, saved: &JobFile, sent: &JobFile) -> bool {
    saved.source == sent.source && check_grants(project, &sent.connections, &saved.author).is_ok()
}

impl Service {
    pub(super) async fn apply_file(&self, caller: &Caller, request: v1::ApplyFlowRequest) -> Result<SavedFlow, Status> {
        let v1::ApplyFlowRequest { name, document, file_name, files, params } = request;
        let (project, mut blobs) = (self.project(&caller.project).await?, Blobs::default());
        let source = source(file_name, document, files, params, &mut blobs)?;
        let (file, job_name) = self.checked_file(caller, &project, source, &blobs)?;
        let name = Some(name).filter(|name| !name.is_empty()).or(job_name).ok_or_else(|| {
            Status::invalid_argument("the job's `name` holds a token, and a flow's name is fixed; give one with --name")
        })?;
        loop {
            let existing = self.flow_to_replace(caller, name.trim()).await?;
            let mut scripts = Vec::new();
            if let Some(flow) = &existing {
                if stays(&project, &flow.content.file, &file) {
                    return Ok(flow.clone());
                }
                check_steering(&project, &flow.content, caller)?;
                blobs.extend(self.blobs(flow.id, flow.content.script_blobs().collect()).await?);
                self.check_scripts_fit(&project, flow, &file, &blobs)?;
                self.check_schedule_secrets(&project, flow, &file).await?;
                scripts.clone_from(&flow.content.scripts);
            }
            let mut flow = self.next_version(caller, name.trim(), existing, file.clone(), scripts);
            self.check_schedule_goes_on(&flow, &blobs).await?;
            let audit = |flows: &[SavedFlow]| self.flow_audit(caller, Action::FlowApply, &flows[0]);
            if self.save_flows(std::slice::from_mut(&mut flow), &blobs, Along::default(), audit).await? {
                return Ok(flow);
            }
        }
    }

    /// A new file must not break a script. One whose connection or environment has gone is broken already.
    fn check_scripts_fit(
        &self,
        project: &Project,
        flow: &SavedFlow,
        file: &JobFile,
        blobs: &Blobs,
    ) -> Result<(), Status> {
        if flow.content.scripts.is_empty() {
            return Ok(());
        }

        let is_whole = |script: &&Script| {
            project.infos.contains_key(&script.work.connection)
                && script.env.iter().all(|name| project.env.contains_key(name))
        };
        let attached: Vec<_> = flow.content.scripts.iter().filter(is_whole).map(|it| it.attached(blobs)).collect();
        self.survey(project, &file.source, blobs, &attached).map(drop)
    }

    /// A value that the schedule holds must not become a saved secret.
    pub(super) async fn check_schedule_secrets(
        &self,
        project: &Project,
        flow: &SavedFlow,
        file: &JobFile,
    ) -> Result<(), Status> {
        let params = self.schedule_of(flow.id).await?.map(|schedule| schedule.params).unwrap_or_default();
        let in_schedule = |fault: Status| {
            Status::invalid_argument(format!(
                "in the flow's schedule: {}; change or remove the schedule first",
                fault.message()
            ))
        };
        with_secrets(file, project, params).map(drop).map_err(in_schedule)
    }

    pub(super) async fn flow_to_replace(&self, caller: &Caller, name: &str) -> Result<Option<SavedFlow>, Status> {
        check_name("flow", name)?;
        match self.stored(self.0.store.flow(caller, FlowKey::Name(name))).await? {
            None => Ok(None),
            Some((_, Role::Unspecified)) => Err(Status::already_exists(format!(
                "the project has a flow `{name}` that is not shared with you; ask for a share, or choose another --name"
            ))),
            Some((flow, access)) => check_access(&flow, access, Role::Editor).map(|()| Some(flow)),
        }
    }

    /// Not yet saved, so it still has the number of the version before it.
    pub(super) fn next_version(
        &self,
        caller: &Caller,
        name: &str,
        existing: Option<SavedFlow>,
        file: JobFile,
        scripts: Vec<Script>,
    ) -> SavedFlow {
        let now = self.0.clock.now();
        let content = Content::new(file, scripts, &caller.person, now);
        match existing {
            Some(flow) => SavedFlow { content, ..flow },
            None => SavedFlow {
                id: 0,
                version: 0,
                project: caller.project.clone(),
                name: name.into(),
                latest_version: 0,
                creator: (&caller.person).into(),
                created_at: now,
                content,
            },
        }
    }

    pub(in crate::service) fn with_scripts(&self, caller: &Caller, flow: SavedFlow, scripts: Vec<Script>) -> SavedFlow {
        SavedFlow { content: Content::new(flow.content.file, scripts, &caller.person, self.0.clock.now()), ..flow }
    }

    /// All or none. False if another change to one of them came first: the caller then reads it and starts again.
    /// `blobs` must hold those that are new to a flow.
    pub(in crate::service) async fn save_flows(
        &self,
        flows: &mut [SavedFlow],
        blobs: &Blobs,
        along: Along<'_>,
        audit: impl FnOnce(&[SavedFlow]) -> AuditEntry,
    ) -> Result<bool, Status> {
        flows.iter().try_for_each(|flow| check_size(&flow.content))?;
        // The order in which they are locked.
        flows.sort_by_key(|flow| flow.id);
        self.stored(async {
            let mut change = self.0.store.change().await?;
            for flow in flows.iter_mut() {
                if !change.save_flow(flow, blobs, along.script_key).await? {
                    return Ok(false);
                }
                if let Some(schedule) = along.schedule {
                    change.put_schedule(flow.id, schedule).await?;
                }
            }
            change.commit(&audit(flows)).await.map(|()| true)
        })
        .await
    }

    pub(super) fn flow_audit(&self, caller: &Caller, action: Action, flow: &SavedFlow) -> AuditEntry {
        self.audit(caller, action, &flow.name, format!("version {}", flow.version))
    }
}
