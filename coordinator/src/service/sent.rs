//! The files that come with a job: which of them its steps read, and fetching or storing those.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use phaseline_proto::refusal;
use phaseline_proto::v1::file::Source;
use phaseline_proto::v1::{Diagnostic, SubmitJobRequest};
use phaseline_spec::plan::{Action, PerRow, Plan, RowWork};
use phaseline_spec::{Pattern, outline};
use tonic::Status;

use super::Service;
use super::submit::{Order, refuse};
use crate::project::Project;
use crate::time::Time;

/// All of a job's `sql_file`s together.
const MOST_SCRIPT_BYTES: u64 = 128 << 20;
const FILES_AT_ONCE: usize = 16;

pub type Scripts = BTreeMap<String, Vec<u8>>;

impl Service {
    /// The content of each `sql_file` that was sent.
    pub(super) async fn scripts(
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
    pub(super) async fn inputs(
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

pub fn sent_as<'a, T>(files: &'a BTreeMap<String, T>, path: &str) -> Option<&'a T> {
    files.get(path).or_else(|| files.get(bare(path))).or_else(|| files.get(&format!("./{}", bare(path))))
}

/// The paths of the client's files that `action` reads, given those that were `sent`.
pub fn wanted_files<'a>(action: &Action, sent: impl Iterator<Item = &'a String>) -> Vec<String> {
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
pub fn name_within<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    let within = |folder: &str, path: &'a str| path.strip_prefix(folder.trim_end_matches('/'))?.strip_prefix('/');
    within(folder, path).or_else(|| within(bare(folder), bare(path)))
}
