//! Compiles a submitted job and stores it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use phaseline_proto::v1::file::Source;
use phaseline_proto::v1::{self, Diagnostic, SubmitJobRequest};
use phaseline_proto::{refusal, trace};
use phaseline_spec::plan::{Action, PerRow, Plan, Purpose, RowWork};
use phaseline_spec::{Compiled, Document, Pattern, Surroundings};
use tonic::Status;
use tracing::Span;

use super::Service;
use super::permits::check_job;
use super::report::report;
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
const DEFAULT_FILE_NAME: &str = "job.yaml";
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
}

impl Order {
    pub fn new(request: SubmitJobRequest, caller: &Caller) -> Self {
        let origin = Origin { by: caller.person.clone(), flow: None, scheduled_for: None };
        Self { request, origin, authors: Vec::new(), script_authors: BTreeMap::new() }
    }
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
    pub(super) async fn submit(&self, caller: &Caller, order: Order, span: &Span) -> Result<v1::Job, Status> {
        let (Order { mut request, origin, authors, script_authors }, project) = (order, caller.project.as_str());
        if v1::Purpose::try_from(request.purpose).is_err() {
            // Taken for the default, it would run what was only to be looked at.
            return Err(Status::invalid_argument("this release does not know the request's purpose"));
        }
        let key = Some(std::mem::take(&mut request.idempotency_key)).filter(|key| !key.is_empty());
        if request.file_name.is_empty() {
            request.file_name = DEFAULT_FILE_NAME.into();
        }
        let (id, now, registered) = (new_id(), self.0.clock.now(), self.project(project).await?);
        self.check_room(project, &registered).await?;
        let clock = origin.scheduled_for.unwrap_or(now);
        let scripts = self.scripts(project, &mut request, &registered, clock).await?;
        let fingerprint = key.as_ref().map(|_| {
            let params = request.params.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
            let scripts = scripts.values().map(Vec::as_slice);
            self.0.vault.fingerprint(
                [request.document.as_bytes(), &request.purpose.to_le_bytes()].into_iter().chain(params).chain(scripts),
            )
        });

        let quick = request.document.len() + scripts.values().map(Vec::len).sum::<usize>() < QUICK_TO_COMPILE;
        let compile = || self.compile(&request, &scripts, &registered, clock);
        let Compiled { mut plan, secrets } = if quick { compile() } else { tokio::task::block_in_place(compile) }?;
        if let Some(local) = self.0.settings.role.local() {
            plan.pool.clone_from(&local.pool);
        }
        let mut submission = Submission {
            plan: Arc::new(plan),
            files: Files::Uploaded(BTreeMap::new()),
            sealed_secrets: (!secrets.is_empty()).then(|| self.0.vault.seal(&job_place(&id), &json(&secrets))),
            fingerprint: fingerprint.clone(),
            traceparent: trace::traceparent(span),
            bytes: 0,
            origin,
            authors,
            script_authors,
        };
        check_job(&registered, &submission)?;
        submission.files = match self.0.settings.role.local() {
            Some(local) => Files::Local(local.folder.clone()),
            None => Files::Uploaded(self.inputs(project, &submission.plan, &mut request).await?),
        };

        let audit = Box::new(self.audit(caller, "job.submit", &id, described(&submission)));
        let job = Job::new(submission.plan.clone(), JobStatus { created_at: now, ..JobStatus::default() });
        let body = json(&submission);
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
        Ok(v1::Job { submitted_before: record.id != id, ..report(&record, &HashMap::new()) })
    }

    fn document<'a>(&'a self, request: &'a SubmitJobRequest, project: &'a Project, now: Time) -> Document<'a> {
        Document {
            file_name: &request.file_name,
            text: &request.document,
            params: &request.params,
            now: jiff::Timestamp::from_microsecond(now.0).expect("the database's clock is within jiff's range"),
            env: self.0.settings.role.local().map_or(&project.env, |local| &local.env),
        }
    }

    fn compile(
        &self,
        request: &SubmitJobRequest,
        scripts: &Scripts,
        registered: &Project,
        now: Time,
    ) -> Result<Compiled, Status> {
        let missing_connection_hint = match self.0.settings.role.local() {
            Some(_) => "add it under `connections`, or pass --connection {name}=URL",
            None => "register it with `phaseline connection add {name} URL`",
        };
        let purpose = match request.purpose() {
            v1::Purpose::Run => Purpose::Run,
            v1::Purpose::Validate => Purpose::Validate,
            v1::Purpose::Preview => Purpose::Preview,
        };
        let surroundings = Surroundings { purpose, scripts, connections: &registered.infos, missing_connection_hint };
        phaseline_spec::compile(self.document(request, registered, now), &surroundings).map_err(refuse)
    }

    /// The content of each `sql_file` that was sent.
    async fn scripts(
        &self,
        project: &str,
        request: &mut SubmitJobRequest,
        registered: &Project,
        now: Time,
    ) -> Result<Scripts, Status> {
        let (mut scripts, mut room) = (Scripts::new(), MOST_SCRIPT_BYTES);
        if request.files.is_empty() {
            return Ok(scripts);
        }
        for script in phaseline_spec::outline(self.document(request, registered, now)).map_err(refuse)?.scripts {
            let content = match request.files.get(&script.path).and_then(|file| file.source.as_ref()) {
                None => continue,
                Some(_) if scripts.contains_key(&script.path) => continue,
                Some(Source::Content(content)) => content.clone(),
                Some(Source::UploadId(id)) => {
                    let upload = self.find_upload(project, id, &script.path).await?;
                    room = room.checked_sub(upload.size).ok_or_else(|| {
                        let limit = MOST_SCRIPT_BYTES >> 20;
                        let problem =
                            format!("with {}, the job's scripts pass {limit} MiB; split the job", script.path);
                        Status::invalid_argument(problem)
                    })?;
                    self.read_upload(&upload).await?
                }
            };
            scripts.insert(script.path, content);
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
        let mut sources = BTreeMap::new();
        for step in &plan.steps {
            for path in wanted_files(&step.action, request.files.keys().chain(sources.keys())) {
                match request.files.remove(&path).and_then(|file| file.source) {
                    Some(source) => drop(sources.insert(path, source)),
                    None if sources.contains_key(&path) => {}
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

/// The paths of the client's files that `action` reads, given those that were `sent`.
pub(super) fn wanted_files<'a>(action: &Action, sent: impl Iterator<Item = &'a String>) -> Vec<String> {
    match action {
        _ if action.storage().is_some() => Vec::new(),
        Action::ReadFile(read) => {
            let Some(pattern) = read.pattern.as_deref().map(Pattern::new) else { return vec![read.path.clone()] };
            let names = sent.filter_map(|path| path.strip_prefix(pattern.folder())).map(Into::into).collect();
            pattern.select(names).iter().map(|name| [pattern.folder(), name].concat()).collect()
        }
        Action::PerRow(PerRow { work: RowWork::Files(files), .. }) => {
            sent.filter(|path| name_within(&files.folder, path).is_some()).cloned().collect()
        }
        _ => Vec::new(),
    }
}

/// The name of the file at `path` within a `scripts_in` folder, if it is there.
pub(super) fn name_within<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix(folder.trim_end_matches('/'))?.strip_prefix('/')
}

fn described(Submission { plan, origin, .. }: &Submission) -> String {
    match &origin.flow {
        Some(flow) => format!("flow {} version {}", flow.name, flow.version),
        None => plan.name.clone(),
    }
}

fn refuse(diagnostics: Vec<phaseline_spec::Diagnostic>) -> Status {
    refusal::to_status(diagnostics.into_iter().map(diagnostic))
}

/// A compiler's diagnostic in the protocol's form.
pub fn diagnostic(found: phaseline_spec::Diagnostic) -> Diagnostic {
    let phaseline_spec::Diagnostic { file, line, column, message, hint } = found;
    Diagnostic { file, line, column, message, hint: hint.unwrap_or_default() }
}
