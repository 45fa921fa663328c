//! Compiles a submitted job and stores it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::tz::TimeZone;
use phaseline_proto::v1::file::Source;
use phaseline_proto::v1::{self, Diagnostic, SubmitJobRequest};
use phaseline_proto::{refusal, trace};
use phaseline_spec::plan::{Action, PerRow, Plan, Purpose, RowWork};
use phaseline_spec::{
    Attached, Compiled, Document, Pattern, Surroundings, compile, compile_flow, compile_script, outline,
};
use tonic::Status;
use tracing::Span;

use super::Service;
use super::flows::check::check_inputs;
use super::permits::check_job;
use crate::access::{Caller, Person};
use crate::committer::Command;
use crate::machine::{Job, JobStatus};
use crate::paths::new_id;
use crate::project::Project;
use crate::record::{Files, Origin, Record, Submission};
use crate::store::json;
use crate::time::Time;
use crate::vault::job_place;

const LONGEST_KEY: usize = 256;
pub const DEFAULT_FILE_NAME: &str = "job.yaml";
pub const REGISTER_HINT: &str = "register it with `phaseline connection add {name} URL`";
/// All of a job's `sql_file`s together.
const MOST_SCRIPT_BYTES: u64 = 128 << 20;
/// Larger jobs are compiled off the threads that serve calls.
const QUICK_TO_COMPILE: usize = 64 << 10;

const FILES_AT_ONCE: usize = 16;

type Scripts = BTreeMap<String, Vec<u8>>;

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

/// Keys that the coordinator makes for itself start with a control character, so no client's can meet them.
pub fn check_key(key: &str) -> Result<(), Status> {
    if key.len() > LONGEST_KEY || key.contains(char::is_control) {
        return Err(Status::invalid_argument(format!("an idempotency key is up to {LONGEST_KEY} bytes of plain text")));
    }
    Ok(())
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

        let audit = Box::new(self.audit(caller, "job.submit", &id, described(&submission)));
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

    /// The content of each `sql_file` that was sent.
    async fn scripts(
        &self,
        project: &str,
        Order { request, saved, .. }: &Order,
        registered: &Project,
        now: Time,
    ) -> Result<Scripts, Status> {
        let (mut scripts, mut room) = (Scripts::new(), MOST_SCRIPT_BYTES);
        if request.files.is_empty() {
            return Ok(scripts);
        }
        let document = self.document(&request.file_name, &request.document, &request.params, registered, now);
        let paths: Vec<_> = match saved {
            // A flow's files are small, and all at hand.
            Some(_) => request.files.keys().cloned().collect(),
            None => outline(document).map_err(refuse)?.scripts.into_iter().map(|script| script.path).collect(),
        };
        for path in paths {
            let content = match sent_as(&request.files, &path).and_then(|file| file.source.as_ref()) {
                None => continue,
                Some(_) if scripts.contains_key(&path) => continue,
                Some(Source::Content(content)) => content.clone(),
                Some(Source::UploadId(id)) => {
                    let upload = self.find_upload(project, id, &path).await?;
                    room = room.checked_sub(upload.size).ok_or_else(|| {
                        let limit = MOST_SCRIPT_BYTES >> 20;
                        let problem = format!("with {path}, the job's scripts pass {limit} MiB; split the job");
                        Status::invalid_argument(problem)
                    })?;
                    self.read_upload(&upload).await?
                }
            };
            scripts.insert(path, content);
        }
        Ok(scripts)
    }

    /// The upload id of each input file. Those that came with the request are stored first.
    async fn inputs(
        &self,
        project: &str,
        plan: &Plan,
        request: &mut SubmitJobRequest,
    ) -> Result<BTreeMap<String, String>, Status> {
        let mut sources = BTreeMap::<String, Source>::new();
        for step in &plan.steps {
            for path in wanted_files(&step.action, request.files.keys().chain(sources.keys())) {
                if sources.contains_key(&path) {
                    continue;
                }
                let exact = request.files.remove(&path).and_then(|file| file.source);
                let respelt = || sent_as(&request.files, &path).and_then(|file| file.source.clone());
                match exact.or_else(respelt).or_else(|| sent_as(&sources, &path).cloned()) {
                    Some(source) => drop(sources.insert(path, source)),
                    None => {
                        return Err(refusal::to_status([Diagnostic {
                            file: request.file_name.clone(),
                            message: format!("{} reads `{path}`, which was not sent with the job", step.name),
                            hint: "add it to the request's `files`".into(),
                            ..Diagnostic::default()
                        }]));
                    }
                }
            }
        }
        let uploads = sources.into_iter().map(|(path, source)| async move {
            let id = match source {
                Source::Content(content) => self.store_upload(project, content).await?,
                Source::UploadId(id) => self.find_upload(project, &id, &path).await.map(|_| id)?,
            };
            Ok((path, id))
        });
        stream::iter(uploads).buffer_unordered(FILES_AT_ONCE).try_collect().await
    }
}

/// `./a.sql` and `a.sql` are one file.
fn bare(path: &str) -> &str {
    path.trim_start_matches("./")
}

pub(super) fn sent_as<'a, T>(files: &'a BTreeMap<String, T>, path: &str) -> Option<&'a T> {
    files.get(path).or_else(|| files.get(bare(path))).or_else(|| files.get(&format!("./{}", bare(path))))
}

/// The paths of the client's files that `action` reads, given those that were `sent`.
pub(super) fn wanted_files<'a>(action: &Action, sent: impl Iterator<Item = &'a String>) -> Vec<String> {
    match action {
        _ if action.storage().is_some() => Vec::new(),
        Action::ReadFile(read) => {
            let Some(pattern) = read.pattern.as_deref().map(Pattern::new) else { return vec![read.path.clone()] };
            let names =
                sent.filter_map(|path| bare(path).strip_prefix(bare(pattern.folder()))).map(Into::into).collect();
            pattern.select(names).iter().map(|name| [pattern.folder(), name].concat()).collect()
        }
        Action::PerRow(PerRow { work: RowWork::Files(files), .. }) => {
            let names = sent.filter_map(|path| name_within(&files.folder, path));
            names.map(|name| format!("{}/{name}", files.folder.trim_end_matches('/'))).collect()
        }
        _ => Vec::new(),
    }
}

/// The name of the file at `path` within a `scripts_in` folder, if it is there.
pub(super) fn name_within<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    let within = |folder: &str, path: &'a str| path.strip_prefix(folder.trim_end_matches('/'))?.strip_prefix('/');
    within(folder, path).or_else(|| within(bare(folder), bare(path)))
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
