//! `ScriptService`. A script is a part of its flow, so each change makes the flow's next version.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use phaseline_proto::v1::script_service_server::ScriptService;
use phaseline_proto::v1::{self, Role, ScriptFields, SubmitJobRequest};
use phaseline_spec::RunsOn;
use phaseline_spec::plan::Phase;
use tonic::{Request, Response, Status};

use super::flows::apply::Along;
use super::flows::check::{check_hold, check_script_text};
use super::flows::{SavedFlow, describe, run};
use super::names::check_key;
use super::paging::LARGEST_PAGE;
use super::permits::{check_grant, check_switch};
use super::submit::{Order, Saved};
use super::{Call, Reply, Service};
use crate::access::Caller;
use crate::audit::Action;
use crate::project::Project;
use crate::store::AuditEntry;
use crate::store::flows::{Blobs, FlowKey, Script, Work};

const DEFAULT_LIMIT: u32 = 25;
/// A page ends early once its scripts have this much SQL.
const MOST_PAGE_BYTES: usize = 16 << 20;
/// In messages, until it has an id.
const NEW_SCRIPT: &str = "script";

fn no_such_script() -> Status {
    Status::not_found(
        "there is no such script, or its flow is not shared with you; `phaseline script list` shows yours",
    )
}

fn lacking(field: &str) -> Status {
    Status::invalid_argument(format!("a script needs {field}"))
}

/// What `fields` say, and for the rest what `old` does. New SQL is added to `blobs`.
fn work(project: &Project, fields: &ScriptFields, old: Option<&Work>, blobs: &mut Blobs) -> Result<Work, Status> {
    check_script_text(fields.sql(), fields.vendor())?;
    let phase = match fields.r#type.map(v1::ScriptType::try_from) {
        Some(Ok(v1::ScriptType::Pre)) => Some(Phase::Pre),
        Some(Ok(v1::ScriptType::Post)) => Some(Phase::Post),
        Some(_) => None,
        None => old.map(|old| old.phase),
    };
    let runs_on = match fields.runs_on.map(v1::RunsOn::try_from) {
        Some(Ok(v1::RunsOn::All)) => RunsOn::All,
        Some(Ok(v1::RunsOn::Manual)) => RunsOn::Manual,
        Some(Ok(v1::RunsOn::Scheduled)) => RunsOn::Scheduled,
        Some(Err(_)) => return Err(Status::invalid_argument("a script runs on all, manual or scheduled jobs")),
        None => old.map(|old| old.runs_on).unwrap_or_default(),
    };
    let sql = fields.sql.as_deref().map(|sql| blobs.add(sql)).or_else(|| old.map(|old| old.sql.clone()));
    let (sql, phase) = (sql.ok_or_else(|| lacking("its SQL"))?, phase.ok_or_else(|| lacking("a type: pre or post"))?);
    let connection = match fields.connection_id {
        Some(id) => project.connections.iter().find(|(_, it)| it.id == id).map(|(name, _)| name).ok_or_else(|| {
            Status::not_found(format!("there is no connection {id}; `phaseline connection list` shows their ids"))
        })?,
        None => old.map(|old| &old.connection).ok_or_else(|| lacking("a connection"))?,
    };
    Ok(Work { sql, phase, connection: connection.clone(), runs_on })
}

fn without(flow: &SavedFlow, id: i64) -> Vec<Script> {
    flow.content.scripts.iter().filter(|script| script.id != id).cloned().collect()
}

impl Service {
    async fn find_script(&self, caller: &Caller, id: i64, needed: Role) -> Result<(SavedFlow, Script), Status> {
        let flow = self.shared_flow(caller, FlowKey::Script(id), needed).await?.ok_or_else(no_such_script)?;
        let script = flow.content.script(id).ok_or_else(no_such_script)?.clone();
        Ok((flow, script))
    }

    async fn flow_to_edit(&self, caller: &Caller, id: i64) -> Result<SavedFlow, Status> {
        let absent = || Status::not_found(format!("there is no flow {id}, or it is not shared with you"));
        self.shared_flow(caller, FlowKey::Id(id), Role::Editor).await?.ok_or_else(absent)
    }

    async fn read_script(&self, caller: &Caller, id: i64) -> Result<v1::SqlScript, Status> {
        let (flow, script) = self.find_script(caller, id, Role::Viewer).await?;
        let (project, blobs) =
            (self.project(&caller.project).await?, self.blobs(flow.id, vec![&script.work.sql]).await?);
        Ok(describe::script(&project, flow.id, &script, &blobs))
    }

    fn script_audit(&self, caller: &Caller, action: Action, script: &Script, flows: &[SavedFlow]) -> AuditEntry {
        let flows: Vec<_> = flows.iter().map(|flow| format!("flow {} version {}", flow.name, flow.version)).collect();
        let detail = format!("{}, connection {}", flows.join(", "), script.work.connection);
        self.audit(caller, action, &script.id.to_string(), detail)
    }

    /// `None` if another change to the flow came first.
    async fn try_create(
        &self,
        caller: &Caller,
        fields: &ScriptFields,
        key: Option<&str>,
    ) -> Result<Option<v1::SqlScript>, Status> {
        let flow = self.flow_to_edit(caller, fields.flow_id.ok_or_else(|| lacking("a flow"))?).await?;
        let (project, mut blobs) = (self.project(&caller.project).await?, self.all_blobs(&flow).await?);
        let work = work(&project, fields, None, &mut blobs)?;
        if let Some(key) = key
            && let Some(id) = self.stored(self.0.store.script_by_key(flow.id, key)).await?
        {
            return match flow.content.script(id) {
                Some(made) if made.work != work && made.updated_at == made.created_at => Err(Status::already_exists(
                    format!("the idempotency key belongs to script {id}, which differs from this one; use a new key"),
                )),
                _ => self.read_script(caller, id).await.map(Some),
            };
        }
        let checked = self.checked_script(caller, &project, (&flow.content.file, &blobs), NEW_SCRIPT.into(), work)?;
        let mut scripts = flow.content.scripts.clone();
        scripts.push(Script { vendor: fields.vendor().into(), ..checked });
        let mut flows = [self.with_scripts(caller, flow, scripts)];
        self.check_schedule_goes_on(&flows[0], &blobs).await?;
        // A new script has the highest id.
        let newest = |flows: &[SavedFlow]| flows[0].content.scripts.last().expect("one was added").clone();
        let audit = |flows: &[SavedFlow]| self.script_audit(caller, Action::ScriptCreate, &newest(flows), flows);
        let saved = self.save_flows(&mut flows, &blobs, Along { script_key: key, ..Along::default() }, audit).await?;
        Ok(saved.then(|| describe::script(&project, flows[0].id, &newest(&flows), &blobs)))
    }

    /// `None` if another change to the flow came first.
    async fn try_update(
        &self,
        caller: &Caller,
        id: i64,
        fields: &ScriptFields,
    ) -> Result<Option<v1::SqlScript>, Status> {
        let (mut flow, old) = self.find_script(caller, id, Role::Editor).await?;
        let project = self.project(&caller.project).await?;
        check_switch(&project)?;
        check_hold(&project, &old, caller)?;
        let (mut blobs, mut flows) = (self.all_blobs(&flow).await?, Vec::new());
        if let Some(target) = fields.flow_id.filter(|target| *target != flow.id) {
            let (left, sql) = (std::mem::replace(&mut flow, self.flow_to_edit(caller, target).await?), blobs);
            blobs = self.all_blobs(&flow).await?;
            blobs.add(sql.bytes(&old.work.sql));
            flows.push(self.with_scripts(caller, left.clone(), without(&left, id)));
        }
        let work = work(&project, fields, Some(&old.work), &mut blobs)?;
        let vendor = fields.vendor.clone().unwrap_or_else(|| old.vendor.clone());
        // The same work keeps its author, unless it is sent again and can only run with a new one.
        let is_taken_over = fields.sql.is_some() && !project.lets_use(&work.connection, &old.author);
        let script = if work != old.work || !flows.is_empty() || is_taken_over {
            let checked = self.checked_script(caller, &project, (&flow.content.file, &blobs), old.step_name(), work)?;
            Script { id, vendor, creator: old.creator, created_at: old.created_at, ..checked }
        } else if vendor != old.vendor {
            Script { vendor, updater: caller.person.clone(), updated_at: self.0.clock.now(), ..old }
        } else {
            return Ok(Some(describe::script(&project, flow.id, &old, &blobs)));
        };
        let (flow_id, mut scripts) = (flow.id, without(&flow, id));
        scripts.push(script.clone());
        let flow = self.with_scripts(caller, flow, scripts);
        self.check_schedule_goes_on(&flow, &blobs).await?;
        flows.push(flow);
        let audit = |flows: &[SavedFlow]| self.script_audit(caller, Action::ScriptUpdate, &script, flows);
        let saved = self.save_flows(&mut flows, &blobs, Along::default(), audit).await?;
        Ok(saved.then(|| describe::script(&project, flow_id, &script, &blobs)))
    }
}

#[tonic::async_trait]
impl ScriptService for Service {
    async fn create_script(&self, request: Request<v1::CreateScriptRequest>) -> Reply<v1::SqlScript> {
        let Call { caller, message, .. } = Call::new(request)?;
        check_key(&message.idempotency_key)?;
        let fields = message.script.unwrap_or_default();
        let key = Some(message.idempotency_key.as_str()).filter(|key| !key.is_empty());
        loop {
            if let Some(script) = self.try_create(&caller, &fields, key).await? {
                return Ok(Response::new(script));
            }
        }
    }

    async fn list_scripts(&self, request: Request<v1::ListScriptsRequest>) -> Reply<v1::ListScriptsResponse> {
        let Call { caller, message, .. } = Call::new(request)?;
        if message.flow_id != 0 {
            let flow = v1::FlowRef { id: message.flow_id, ..Default::default() };
            self.find_flow(&caller, Some(flow), Role::Viewer).await?;
        }
        let (project, limit) = (self.project(&caller.project).await?, message.limit.unwrap_or(DEFAULT_LIMIT));
        let list = self.0.store.list_scripts(&caller, message.flow_id, limit.min(LARGEST_PAGE), message.offset);
        let (count, page) = self.stored(list).await?;
        let (mut flows, mut scripts, mut bytes) = (BTreeMap::new(), Vec::new(), 0);
        for (id, flow_id) in page {
            if let Entry::Vacant(unread) = flows.entry(flow_id) {
                unread.insert(self.flow_by_id(flow_id).await?);
            }
            // One that has gone since it was listed is left out.
            let Some(script) = flows[&flow_id].as_ref().and_then(|flow| flow.content.script(id)) else { continue };
            let Some(blobs) = self.stored(self.0.store.flow_blobs(flow_id, &[&script.work.sql])).await? else {
                continue;
            };
            scripts.push(describe::script(&project, flow_id, script, &blobs));
            bytes += script.work.sql.bytes;
            if bytes >= MOST_PAGE_BYTES {
                break;
            }
        }
        Ok(Response::new(v1::ListScriptsResponse { scripts, count }))
    }

    async fn get_script(&self, request: Request<v1::GetScriptRequest>) -> Reply<v1::SqlScript> {
        let Call { caller, message, .. } = Call::new(request)?;
        self.read_script(&caller, message.id).await.map(Response::new)
    }

    async fn update_script(&self, request: Request<v1::UpdateScriptRequest>) -> Reply<v1::SqlScript> {
        let Call { caller, message, .. } = Call::new(request)?;
        let fields = message.script.unwrap_or_default();
        loop {
            if let Some(script) = self.try_update(&caller, message.id, &fields).await? {
                return Ok(Response::new(script));
            }
        }
    }

    async fn delete_script(&self, request: Request<v1::DeleteScriptRequest>) -> Reply<()> {
        let Call { caller, message, .. } = Call::new(request)?;
        loop {
            let (flow, script) = self.find_script(&caller, message.id, Role::Editor).await?;
            check_hold(&*self.project(&caller.project).await?, &script, &caller)?;
            let scripts = without(&flow, script.id);
            let mut flows = [self.with_scripts(&caller, flow, scripts)];
            let audit = |flows: &[SavedFlow]| self.script_audit(&caller, Action::ScriptDelete, &script, flows);
            if self.save_flows(&mut flows, &Blobs::default(), Along::default(), audit).await? {
                return Ok(Response::new(()));
            }
        }
    }

    async fn validate_script(&self, request: Request<ScriptFields>) -> Reply<v1::Job> {
        let Call { caller, message: mut fields, span } = Call::new(request)?;
        let (project, mut blobs) = (self.project(&caller.project).await?, Blobs::default());
        // Without a flow, the script has no parameters and no datasets.
        let mut job = SubmitJobRequest { document: "{}".into(), ..SubmitJobRequest::default() };
        if let Some(id) = fields.flow_id {
            let flow = self.flow_to_edit(&caller, id).await?;
            job = run::request(&flow.content.file.source, &self.all_blobs(&flow).await?);
        }
        fields.r#type.get_or_insert(v1::ScriptType::Post.into());
        let work = work(&project, &fields, None, &mut blobs)?;
        check_switch(&project)?;
        check_grant(&project, &work.connection, &caller.person)?;
        job.set_purpose(v1::Purpose::Validate);
        let saved = Some(Saved::Script(work.attached(NEW_SCRIPT.into(), &blobs)));
        self.submit(&caller, Order { saved, ..Order::new(job, &caller) }, &span).await.map(Response::new)
    }
}
