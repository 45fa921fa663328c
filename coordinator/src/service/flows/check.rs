//! What a job file and a script must pass before they are saved.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use phaseline_proto::refusal;
use phaseline_proto::v1::Diagnostic;
use phaseline_spec::plan::{Action, Plan, Purpose};
use phaseline_spec::{Attached, Declared, Document, Surroundings, Survey};
use tokio::task::block_in_place;
use tonic::Status;

use crate::access::{Caller, Person};
use crate::project::Project;
use crate::record::{Origin, Submission};
use crate::service::Service;
use crate::service::permits::{check_grant, check_job, check_switch};
use crate::service::sent::{sent_as, wanted_files};
use crate::service::submit::{DEFAULT_FILE_NAME, REGISTER_HINT, refuse};
use crate::store::flows::{Blobs, Content, JobFile, Script, Source, Work};

/// Its job file, files and scripts together. An export of that much still fits a request.
const MOST_FLOW_BYTES: usize = 6 << 20;
const MOST_FILES: usize = 1000;
const LONGEST_PATH: usize = 500;
const MOST_PARAMETER_BYTES: usize = 64 << 10;
const MOST_SCRIPTS: usize = 100;
const MOST_SCRIPT_BYTES: usize = 1 << 20;
const LONGEST_VENDOR: usize = 100;

fn at_most(found: usize, most: usize, limit: impl FnOnce() -> String) -> Result<(), Status> {
    if found > most { Err(Status::resource_exhausted(limit())) } else { Ok(()) }
}

fn check_bytes(bytes: usize) -> Result<(), Status> {
    at_most(bytes, MOST_FLOW_BYTES, || {
        format!(
            "a flow's job file, files and scripts are {} MiB at most; keep large inputs in a storage connection",
            MOST_FLOW_BYTES >> 20
        )
    })
}

pub fn check_parameter_bytes(what: &str, params: &BTreeMap<String, String>) -> Result<(), Status> {
    let bytes = params.iter().map(|(name, value)| name.len() + value.len()).sum();
    at_most(bytes, MOST_PARAMETER_BYTES, || format!("{what} are {} KiB at most", MOST_PARAMETER_BYTES >> 10))
}

pub fn check_script_count(count: usize) -> Result<(), Status> {
    at_most(count, MOST_SCRIPTS, || format!("a flow has {MOST_SCRIPTS} scripts at most; join some, or split the flow"))
}

pub fn check_size(content: &Content) -> Result<(), Status> {
    check_script_count(content.scripts.len())?;
    check_bytes(content.blobs().map(|blob| blob.bytes).sum())
}

pub fn check_script_text(sql: &str, vendor: &str) -> Result<(), Status> {
    at_most(sql.len(), MOST_SCRIPT_BYTES, || {
        format!("a script is {} MiB at most; make it a `sql_file` of the job file", MOST_SCRIPT_BYTES >> 20)
    })?;
    if sql.contains('\0') {
        return Err(Status::invalid_argument("the script holds a NUL character; send it as UTF-8 text"));
    }
    if vendor.chars().count() > LONGEST_VENDOR || vendor.contains(char::is_control) {
        return Err(Status::invalid_argument(format!("a vendor is up to {LONGEST_VENDOR} characters of plain text")));
    }
    Ok(())
}

/// Checks the limits, and adds the texts to `blobs`.
pub fn source(
    file_name: String,
    document: String,
    files: BTreeMap<String, Vec<u8>>,
    params: BTreeMap<String, String>,
    blobs: &mut Blobs,
) -> Result<Source, Status> {
    let file_name = if file_name.is_empty() { DEFAULT_FILE_NAME.into() } else { file_name };
    at_most(files.len(), MOST_FILES, || format!("a flow has {MOST_FILES} files at most; use a storage connection"))?;
    check_bytes(document.len() + files.values().map(Vec::len).sum::<usize>())?;
    check_parameter_bytes("a flow's saved parameters", &params)?;
    if files.keys().chain([&file_name]).any(|path| path.len() > LONGEST_PATH || path.contains(char::is_control)) {
        return Err(Status::invalid_argument(format!("a file's path is up to {LONGEST_PATH} bytes of plain text")));
    }
    let files = files.into_iter().map(|(path, content)| (path, blobs.add(content))).collect();
    Ok(Source { file_name, document: blobs.add(document), files, params })
}

/// Refuses a plan that reads a local file which its flow does not hold.
pub fn check_inputs<T>(plan: &Plan, file_name: &str, saved: &BTreeMap<String, T>) -> Result<(), Status> {
    for step in &plan.steps {
        let Action::ReadFile(read) = &step.action else { continue };
        let wanted = wanted_files(&step.action, saved.keys());
        let may_be_none = step.action.storage().is_some() || read.allow_empty;
        if wanted.iter().any(|path| sent_as(saved, path).is_none()) || (wanted.is_empty() && !may_be_none) {
            return Err(refusal::to_status([Diagnostic {
                file: file_name.into(),
                message: format!("{} reads `{}`, which was not saved with the flow", step.name, read.path),
                hint: "a flow holds only the files that it was applied with; read others through a storage connection"
                    .into(),
                ..Diagnostic::default()
            }]));
        }
    }
    Ok(())
}

/// A saved value is taken as it is, so a token in one would reach the database as text.
pub fn check_plain(declared: &[Declared], saved: &BTreeMap<String, String>) -> Result<(), Status> {
    let known: BTreeSet<_> = declared.iter().map(|it| it.name.as_str()).chain(["now", "env"]).collect();
    let is_token = |rest: &str| {
        let word = rest.trim_start().split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).next();
        // A hyphen is part of the name, or a minus.
        word.into_iter().chain(word.and_then(|word| word.split('-').next())).any(|name| known.contains(name))
    };
    let has_token = |name| saved.get(name).is_some_and(|value: &String| value.split("${").skip(1).any(is_token));
    let Some(Declared { name, .. }) = declared.iter().find(|it| !it.secret && has_token(&it.name)) else {
        return Ok(());
    };
    Err(Status::invalid_argument(format!(
        "the value of `{name}` holds a token, and a saved value is plain text; write ${{now}} in the parameter's \
         `default` in the job file, or mark it `secret: true` to give it ${{env.NAME}}"
    )))
}

/// Only those who may use a script's connection change or delete it. Once that has gone, any editor may.
pub fn check_hold(project: &Project, script: &Script, caller: &Caller) -> Result<(), Status> {
    check_grants(project, &BTreeSet::from([script.work.connection.clone()]), &caller.person).map_err(|denied| {
        Status::permission_denied(format!("this would change or delete script {}, and {}", script.id, denied.message()))
    })
}

/// A flow's file gives its scripts their parameters and datasets, so whoever changes it steers them.
pub fn check_steering(project: &Project, flow: &Content, caller: &Caller) -> Result<(), Status> {
    let connections = flow.scripts.iter().map(|script| script.work.connection.clone()).collect();
    check_grants(project, &connections, &caller.person).map_err(|denied| {
        Status::permission_denied(format!("this affects the flow's attached scripts, and {}", denied.message()))
    })
}

pub fn check_grants(project: &Project, connections: &BTreeSet<String>, person: &Person) -> Result<(), Status> {
    let mut present = connections.iter().filter(|name| project.connections.contains_key(*name));
    present.try_for_each(|connection| check_grant(project, connection, person))
}

impl Service {
    /// Hands a flow's job file to one of the compiler's functions.
    pub(super) fn read_source<T>(
        &self,
        project: &Project,
        source: &Source,
        blobs: &Blobs,
        read: impl FnOnce(Document<'_>, &Surroundings<'_>) -> Result<T, Vec<phaseline_spec::Diagnostic>>,
    ) -> Result<T, Status> {
        let (text, scripts) = (blobs.text(&source.document), source.read_files(blobs));
        let document = self.document(&source.file_name, &text, &source.params, project, self.0.clock.now());
        let surroundings = Surroundings {
            purpose: Purpose::Run,
            scripts: &scripts,
            connections: &project.infos,
            missing_connection_hint: REGISTER_HINT,
        };
        block_in_place(|| read(document, &surroundings)).map_err(refuse)
    }

    pub(super) fn survey(
        &self,
        project: &Project,
        source: &Source,
        blobs: &Blobs,
        attached: &[Attached],
    ) -> Result<Survey, Status> {
        self.read_source(project, source, blobs, |document, around| phaseline_spec::survey(document, around, attached))
    }

    /// With `caller` as its author. Also gives the job's name, if that is fixed.
    pub(super) fn checked_file(
        &self,
        caller: &Caller,
        project: &Project,
        source: Source,
        blobs: &Blobs,
    ) -> Result<(JobFile, Option<String>), Status> {
        let Survey { plan, has_fixed_name, parameters, connections, env } =
            self.survey(project, &source, blobs, &[])?;
        check_plain(&parameters, &source.params)?;
        check_inputs(&plan, &source.file_name, &source.files)?;
        check_grants(project, &connections, &caller.person)?;
        let (name, timezone) = (has_fixed_name.then(|| plan.name.clone()), plan.timezone.clone());
        check_job(project, &Submission::new(Arc::new(plan), Origin::manual(caller)))?;
        Ok((JobFile { source, author: caller.person.clone(), timezone, parameters, connections, env }, name))
    }

    /// A new script, written by `caller`. Messages call it `name`.
    pub(in crate::service) fn checked_script(
        &self,
        caller: &Caller,
        project: &Project,
        (file, blobs): (&JobFile, &Blobs),
        name: String,
        work: Work,
    ) -> Result<Script, Status> {
        check_switch(project)?;
        check_grant(project, &work.connection, &caller.person)?;
        let attached = work.attached(name, blobs);
        let compiled = self.read_source(project, &file.source, blobs, |document, around| {
            phaseline_spec::compile_script(document, around, &attached)
        })?;
        let reads_datasets = compiled.plan.steps.iter().any(|step| !step.reads.is_empty());
        if reads_datasets {
            check_grants(project, &file.connections, &caller.person).map_err(|denied| {
                Status::permission_denied(format!("the script reads the flow's data, and {}", denied.message()))
            })?;
        }
        let (person, now) = (&caller.person, self.0.clock.now());
        Ok(Script {
            id: 0,
            connection_id: project.connections.get(&work.connection).map_or(0, |connection| connection.id),
            work,
            vendor: String::new(),
            author: person.clone(),
            env: compiled.secrets.keys().filter_map(|name| name.strip_prefix("env.")).map(Into::into).collect(),
            reads_datasets,
            creator: person.clone(),
            created_at: now,
            updater: person.clone(),
            updated_at: now,
        })
    }
}
