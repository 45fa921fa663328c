//! Compiles a submitted job and stores it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::tz::TimeZone;
use phaseline_proto::v1::{self, Diagnostic, SubmitJobRequest};
use phaseline_proto::{refusal, trace};
use phaseline_spec::plan::Purpose;
use phaseline_spec::{Attached, Compiled, Document, Surroundings, compile, compile_flow, compile_script};
use tonic::Status;
use tracing::Span;

use super::Service;
use super::flows::check::check_inputs;
use super::permits::check_job;
use super::sent::Scripts;
use crate::access::{Caller, Person};
use crate::audit::Action;
use crate::committer::Command;
use crate::machine::{Job, JobStatus};
use crate::paths::new_id;
use crate::project::Project;
use crate::record::{Files, Origin, Record, Submission};
use crate::store::json;
use crate::time::Time;
use crate::vault::job_place;

pub const DEFAULT_FILE_NAME: &str = "job.yaml";
pub const REGISTER_HINT: &str = "register it with `phaseline connection add {name} URL`";
/// Larger jobs are compiled off the threads that serve calls.
const QUICK_TO_COMPILE: usize = 64 << 10;

/// A job to start, and on whose authority.
pub struct Order {
    pub request: SubmitJobRequest,
    pub origin: Origin,
    /// As in [`Submission`].
    pub authors: Vec<Person>,
    pub script_authors: BTreeMap<String, Person>,
    pub saved: Option<Saved>,
    /// False lets it past `max-queued-jobs`.
    pub needs_room: bool,
}

/// What a job takes from a flow, besides its file.
pub enum Saved {
    Flow {
        attached: Vec<Attached>,
        schedule_zone: Option<TimeZone>,
        one_at_a_time: bool,
        fingerprint: Option<String>,
    },
    /// The job is this script alone, to be validated.
    Script(Attached),
}

impl Order {
    pub fn new(request: SubmitJobRequest, caller: &Caller) -> Self {
        let origin = Origin::manual(caller);
        Self { request, origin, authors: Vec::new(), script_authors: BTreeMap::new(), saved: None, needs_room: true }
    }

    fn attached(&self) -> &[Attached] {
        match &self.saved {
            None => &[],
            Some(Saved::Flow { attached, .. }) => attached,
            Some(Saved::Script(script)) => std::slice::from_ref(script),
        }
    }
}

/// Taken for the default, an unknown purpose would run what was only to be looked at.
pub fn purpose(number: i32) -> Result<v1::Purpose, Status> {
    number.try_into().map_err(|_| Status::invalid_argument("this release does not know the request's purpose"))
}

impl Service {
    /// Every job starts here. `caller` goes into the audit log.
    pub(super) async fn submit(&self, caller: &Caller, mut order: Order, span: &Span) -> Result<v1::Job, Status> {
        let project = caller.project.as_str();
        let key = Some(order.request.idempotency_key.clone()).filter(|key| !key.is_empty());
        let (id, now, registered) = (new_id(), self.0.clock.now(), self.project(project).await?);
        super::room::check_files(&order.request)?;
        let _arrival =
            if order.needs_room { self.check_room(project, &registered, &id, key.as_deref()).await? } else { None };
        let (mut submission, secrets) = self.prepare(project, &registered, &mut order, now).await?;
        submission.sealed_secrets = (!secrets.is_empty()).then(|| self.0.vault.seal(&job_place(&id), &json(&secrets)));
        submission.traceparent = trace::traceparent(span);
        submission.files = match self.0.settings.role.local() {
            Some(local) => Files::Local(local.folder.clone()),
            None => Files::Uploaded(self.inputs(project, &submission.plan, &mut order.request).await?),
        };

        let audit = Box::new(self.audit(caller, Action::JobSubmit, &id, described(&submission)));
        let job = Job::new(submission.plan.clone(), JobStatus { created_at: now, ..JobStatus::default() });
        let (body, fingerprint) = (json(&submission), submission.fingerprint.clone());
        submission.bytes = body.len();
        let record = Arc::new(Record {
            id: id.clone(),
            project: project.into(),
            revision: 0,
            submission: Arc::new(submission),
            job,
        });
        let record = self.commit(Command::Submit { record, body, key, audit }).await?;
        if record.submission.fingerprint != fingerprint {
            return Err(Status::already_exists(format!(
                "the idempotency key belongs to job {}, which has another job file or other parameters; use a new key",
                record.id
            )));
        }
        Ok(v1::Job { submitted_before: record.id != id, ..self.report_for(caller, &record, &HashMap::new()).await? })
    }

    /// Compiles an order, and checks that those who answer for it may run it. Also gives its secrets. Stores nothing.
    pub(super) async fn prepare(
        &self,
        project: &str,
        registered: &Project,
        order: &mut Order,
        now: Time,
    ) -> Result<(Submission, BTreeMap<String, String>), Status> {
        if order.request.file_name.is_empty() {
            order.request.file_name = DEFAULT_FILE_NAME.into();
        }
        let (order, clock) = (&*order, order.origin.scheduled_for.unwrap_or(now));
        let scripts = self.scripts(project, order, registered, clock).await?;
        let bytes = order.request.document.len() + scripts.values().map(Vec::len).sum::<usize>();
        let quick = bytes + order.attached().iter().map(|script| script.sql.len()).sum::<usize>() < QUICK_TO_COMPILE;
        let compile = || self.compile(order, &scripts, registered, clock);
        let Compiled { mut plan, secrets, open_scripts } =
            if quick { compile() } else { tokio::task::block_in_place(compile) }?;
        if let Some(local) = self.0.settings.role.local() {
            plan.pool.clone_from(&local.pool);
        }
        if let (Some(flow), Some(Saved::Flow { one_at_a_time, .. })) = (&order.origin.flow, &order.saved) {
            check_inputs(&plan, &order.request.file_name, &order.request.files)?;
            plan.name.clone_from(&flow.name);
            plan.max_concurrent = plan.max_concurrent.or(one_at_a_time.then_some(1));
        }
        // A script that reads the job's datasets gets at whatever the file's steps do.
        let readers = plan.steps.iter().filter(|step| !step.reads.is_empty());
        let readers = readers.filter_map(|step| order.script_authors.get(&step.name));
        let submission = Submission {
            authors: order.authors.iter().chain(readers).cloned().collect(),
            script_authors: order.script_authors.clone(),
            open_scripts,
            fingerprint: self.fingerprint(order, &scripts),
            ..Submission::new(Arc::new(plan), order.origin.clone())
        };
        check_job(registered, &submission)?;
        Ok((submission, secrets))
    }

    fn fingerprint(&self, Order { request, saved, .. }: &Order, scripts: &Scripts) -> Option<String> {
        if let Some(Saved::Flow { fingerprint, .. }) = saved {
            return fingerprint.clone();
        }
        (!request.idempotency_key.is_empty()).then(|| {
            let params = request.params.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
            let scripts = scripts.values().map(Vec::as_slice);
            self.0.vault.fingerprint(
                [request.document.as_bytes(), &request.purpose.to_le_bytes()].into_iter().chain(params).chain(scripts),
            )
        })
    }

    pub(super) fn document<'a>(
        &'a self,
        file_name: &'a str,
        text: &'a str,
        params: &'a BTreeMap<String, String>,
        project: &'a Project,
        now: Time,
    ) -> Document<'a> {
        let now = jiff::Timestamp::from_microsecond(now.0).expect("the database's clock is within jiff's range");
        let env = self.0.settings.role.local().map_or(&project.env, |local| &local.env);
        Document { file_name, text, params, now, env }
    }

    fn compile(&self, order: &Order, scripts: &Scripts, registered: &Project, now: Time) -> Result<Compiled, Status> {
        let request = &order.request;
        let missing_connection_hint = match self.0.settings.role.local() {
            Some(_) => "add it under `connections`, or pass --connection {name}=URL",
            None => REGISTER_HINT,
        };
        let purpose = match purpose(request.purpose)? {
            v1::Purpose::Run => Purpose::Run,
            v1::Purpose::Validate => Purpose::Validate,
            v1::Purpose::Preview => Purpose::Preview,
        };
        let around = Surroundings { purpose, scripts, connections: &registered.infos, missing_connection_hint };
        let document = self.document(&request.file_name, &request.document, &request.params, registered, now);
        let compiled = match &order.saved {
            Some(Saved::Script(script)) => compile_script(document, &around, script),
            Some(Saved::Flow { attached, schedule_zone, .. }) => {
                compile_flow(document, &around, schedule_zone.as_ref(), attached)
            }
            None => compile(document, &around),
        };
        compiled.map_err(refuse)
    }
}

fn described(Submission { plan, origin, .. }: &Submission) -> String {
    match &origin.flow {
        Some(flow) => format!("flow {} version {}", flow.name, flow.version),
        None => plan.name.clone(),
    }
}

pub fn refuse(diagnostics: Vec<phaseline_spec::Diagnostic>) -> Status {
    refusal::to_status(diagnostics.into_iter().map(diagnostic))
}

/// A compiler's diagnostic in the protocol's form.
pub fn diagnostic(found: phaseline_spec::Diagnostic) -> Diagnostic {
    let phaseline_spec::Diagnostic { file, line, column, message, hint } = found;
    Diagnostic { file, line, column, message, hint: hint.unwrap_or_default() }
}
