//! A job file on this machine, with the files that it names, on its way to a coordinator.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Context;
use phaseline_coordinator::diagnostic;
use phaseline_proto::v1::file::Source;
use phaseline_proto::v1::{ApplyFlowRequest, Diagnostic, File, Flow, Job, Purpose, SubmitJobRequest};
use phaseline_proto::{MAX_REQUEST_BYTES, refusal};
use phaseline_spec::{Document, FileUse, Outline, Pattern, StorageKind};

use walkdir::WalkDir;

use super::Client;
use super::input::MOST_BYTES;
use crate::args;
use crate::display;
use crate::problem::{Problem, Result};

/// Files travel inside the request until they add up to this.
const INLINE_BYTES: u64 = 1 << 20;
const MOST_FILES_SENT: usize = 10_000;

pub struct JobFile {
    /// Its folder, absolute.
    pub folder: PathBuf,
    pub outline: Outline,
    source: Text,
    params: BTreeMap<String, String>,
    purpose: Purpose,
}

struct Text {
    /// As the user gave it, so that places in messages can be opened from here.
    path: PathBuf,
    name: String,
    text: String,
}

impl JobFile {
    /// Refuses a job that is faulty, as far as that shows without a coordinator, or that names a missing file.
    pub fn read(args: &args::JobFile, purpose: Purpose, env: &BTreeMap<String, String>) -> Result<Self> {
        Self::outlined(args, purpose, env, phaseline_spec::outline)
    }

    /// The same for a flow, whose runs may give the required parameters.
    pub fn read_flow(args: &args::JobFile) -> Result<Self> {
        Self::outlined(args, Purpose::Run, &BTreeMap::new(), phaseline_spec::outline_flow)
    }

    fn outlined(
        args: &args::JobFile,
        purpose: Purpose,
        env: &BTreeMap<String, String>,
        outline: fn(Document<'_>) -> Result<Outline, Vec<phaseline_spec::Diagnostic>>,
    ) -> Result<Self> {
        let params = args::pairs("-p NAME=VALUE", &args.params)?;
        let source = Text::read(&args.file)?;
        let document =
            Document { file_name: &source.name, text: &source.text, params: &params, now: jiff::Timestamp::now(), env };
        let outline = outline(document).map_err(|found| source.refusal(found.into_iter().map(diagnostic)))?;
        let folder = std::path::absolute(&args.file)?.parent().map(Path::to_owned).unwrap_or_default();
        let job = Self { folder, outline, source, params, purpose };
        let files = job.outline.scripts.iter().chain(&job.outline.inputs);
        let missing: Vec<_> = files.filter_map(|file| job.missing_file(file)).collect();
        if missing.is_empty() { Ok(job) } else { Err(job.refusal(missing)) }
    }

    /// A pattern that matches nothing fails its step, since an earlier step may yet make its files.
    fn missing_file(&self, file: &FileUse) -> Option<Diagnostic> {
        if file.pattern.is_none() {
            return self.missing(file, false);
        }
        match (self.purpose == Purpose::Validate).then(|| self.matches(file))? {
            Ok(names) => (names.is_empty() && !file.allow_empty).then(|| self.unreadable(file, "no file matches")),
            Err(error) => Some(self.unreadable(file, &error.to_string())),
        }
    }

    fn missing(&self, file: &FileUse, is_folder: bool) -> Option<Diagnostic> {
        let path = self.folder.join(&file.path);
        let problem = match fs::metadata(&path) {
            Ok(found) if is_folder && !found.is_dir() => "it is not a folder".to_owned(),
            Ok(found) if !is_folder && found.is_dir() => {
                format!("it is a folder; for its files, write {}/*", file.path)
            }
            // Opening a pipe here would take its writer away from the step.
            Ok(found) if !found.is_file() => return None,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                format!("there is no such {}", if is_folder { "folder" } else { "file" })
            }
            _ => fs::File::open(&path).err()?.to_string(),
        };
        Some(self.unreadable(file, &problem))
    }

    fn unreadable(&self, file: &FileUse, problem: &str) -> Diagnostic {
        let hint =
            format!("paths start from the job file's folder, so this is {}", self.folder.join(&file.path).display());
        self.fault(file, format!("cannot read `{}`: {problem}", file.path), hint)
    }

    fn fault(&self, file: &FileUse, message: String, hint: String) -> Diagnostic {
        Diagnostic { file: self.source.name.clone(), line: file.line, column: file.column, message, hint }
    }

    /// The names of the files that an input stands for.
    fn matches(&self, file: &FileUse) -> std::io::Result<Vec<String>> {
        match &file.pattern {
            Some(pattern) => phaseline_worker::matching_files(&self.folder, &Pattern::new(pattern)),
            None => Ok(vec![file.path.clone()]),
        }
    }

    /// The storage connections that a `scripts_in` may name.
    pub fn possible_script_connections(&self) -> impl Iterator<Item = String> {
        self.outline.script_folders.iter().map(|folder| first_part(&folder.path).to_owned())
    }

    /// Each `scripts_in` that is a folder here, and no storage connection. It must be exactly one of the two.
    async fn script_folders(&self, client: &Client) -> Result<Vec<&FileUse>> {
        let mut folders = Vec::new();
        if self.outline.script_folders.is_empty() {
            return Ok(folders);
        }
        let mut storages = client.connections().await?;
        storages.retain(|connection| StorageKind::of_url(&connection.target).is_some());
        for folder in &self.outline.script_folders {
            match (self.missing(folder, true), storages.iter().any(|it| it.name == first_part(&folder.path))) {
                (None, false) => folders.push(folder),
                (Some(_), true) => {}
                (Some(missing), false) => return Err(self.refusal([missing])),
                (None, true) => {
                    let message = format!("`{}` is both a folder and a storage connection", folder.path);
                    let hint = format!("write ./{} for the folder, or rename one of the two", folder.path);
                    return Err(self.refusal([self.fault(folder, message, hint)]));
                }
            }
        }
        Ok(folders)
    }

    pub fn refusal(&self, diagnostics: impl IntoIterator<Item = Diagnostic>) -> Problem {
        self.source.refusal(diagnostics)
    }

    /// Every file that a row could name in a `scripts_in` folder, as `FOLDER/NAME`. Hidden ones, such as `.env`, stay here.
    fn files_under(&self, folder: &str) -> anyhow::Result<Vec<String>> {
        let root = self.folder.join(folder).canonicalize()?;
        let entries = WalkDir::new(&root).follow_links(true).min_depth(1).into_iter().filter_entry(|entry| {
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            !is_hidden && entry.path().canonicalize().is_ok_and(|real| real.starts_with(&root))
        });
        let mut names = Vec::new();
        // A broken link is no script; a row that names it fails by itself.
        for entry in entries.flatten().filter(|entry| entry.file_type().is_file()) {
            anyhow::ensure!(
                names.len() < MOST_FILES_SENT,
                "`scripts_in: {folder}` holds more than {MOST_FILES_SENT} files, and all would be sent; name a smaller folder"
            );
            names.push(format!(
                "{}/{}",
                folder.trim_end_matches('/'),
                entry.path().strip_prefix(&root)?.to_string_lossy()
            ));
        }
        Ok(names)
    }

    /// The files that go with the job.
    async fn file_names(&self, client: &Client, send_inputs: bool) -> Result<BTreeSet<String>> {
        let mut names: BTreeSet<_> = self.outline.scripts.iter().map(|script| script.path.clone()).collect();
        let script_folders = self.script_folders(client).await?;
        if send_inputs && self.purpose != Purpose::Validate {
            for input in &self.outline.inputs {
                let refuse = |problem: String| self.refusal([self.unreadable(input, &problem)]);
                let matches = self.matches(input).map_err(|error| refuse(error.to_string()))?;
                if matches.len() > MOST_FILES_SENT {
                    return Err(refuse(format!("more than {MOST_FILES_SENT} files match, and all would be sent")));
                }
                names.extend(matches);
            }
            for folder in script_folders {
                names.extend(self.files_under(&folder.path)?);
            }
        }
        Ok(names)
    }

    /// Saves it as a flow. An empty name is the job's.
    pub async fn apply(&self, client: &Client, name: String) -> Result<Flow> {
        let (document, file_name) = (self.outline.blanked.clone(), self.source.name.clone());
        let (mut files, mut room) = (BTreeMap::new(), MOST_BYTES.saturating_sub(document.len() as u64));
        for name in self.file_names(client, true).await? {
            let (path, mut content) = (self.folder.join(&name), Vec::new());
            let read = fs::File::open(&path).and_then(|file| file.take(room + 1).read_to_end(&mut content));
            let size = read.with_context(|| format!("cannot read {}", path.display()))? + name.len();
            room = room.checked_sub(size as u64).ok_or_else(|| {
                Problem::new(format!(
                    "with `{name}`, the files are too large to be saved with a flow; read data from a storage connection"
                ))
            })?;
            files.insert(name, content);
        }
        let request = ApplyFlowRequest { name, document, file_name, files, params: self.params.clone() };
        let applied = client.try_call(async |peer| peer.flows().apply_flow(request.clone()).await).await;
        applied.map_err(|status| self.refused(client, &status))
    }

    /// `send_inputs` is false where the worker shares this process, and reads them in place.
    pub async fn submit(&self, client: &Client, send_inputs: bool, idempotency_key: String) -> Result<Job> {
        let (mut files, mut room) = (BTreeMap::new(), INLINE_BYTES);
        for name in &self.file_names(client, send_inputs).await? {
            let path = self.folder.join(name);
            let cannot_read = || format!("cannot read {}", path.display());
            let found = fs::metadata(&path).with_context(cannot_read)?;
            let source = match room.checked_sub(found.len()).filter(|_| found.is_file()) {
                Some(left) => {
                    room = left;
                    Source::Content(fs::read(&path).with_context(cannot_read)?)
                }
                None => Source::UploadId(client.upload(&path).await?),
            };
            files.insert(name.clone(), File { source: Some(source) });
        }
        let (document, file_name) = (self.outline.blanked.clone(), self.source.name.clone());
        let request = SubmitJobRequest {
            document,
            file_name,
            params: self.params.clone(),
            files,
            idempotency_key,
            purpose: self.purpose.into(),
        };
        let submitted = client.try_call(async |peer| peer.jobs().submit_job(request.clone()).await).await;
        submitted.map_err(|status| self.refused(client, &status))
    }

    fn refused(&self, client: &Client, status: &tonic::Status) -> Problem {
        refusal::from_status(status).map_or_else(|| client.problem(status), |found| self.refusal(found))
    }
}

fn first_part(path: &str) -> &str {
    path.split('/').next().unwrap_or_default()
}

impl Text {
    fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        // The compiler has a lower limit, and states it.
        let read = fs::File::open(path).and_then(|file| file.take(MAX_REQUEST_BYTES as u64).read_to_end(&mut bytes));
        read.with_context(|| {
            format!("cannot read the job file {} (`phaseline init DIR` writes an example)", path.display())
        })?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut source = Self { path: path.into(), name, text: String::new() };
        source.text =
            phaseline_spec::decode(&bytes, &source.name).map_err(|found| source.refusal([diagnostic(found)]))?.into();
        Ok(source)
    }

    fn refusal(&self, diagnostics: impl IntoIterator<Item = Diagnostic>) -> Problem {
        let render = |found: Diagnostic| {
            let path = self.path.with_file_name("").join(&found.file);
            let script = (found.file != self.name).then(|| fs::read_to_string(&path).unwrap_or_default());
            let line = line_to_show(script.as_deref().unwrap_or(&self.text), found.line);
            display::diagnostic(&found, &path.to_string_lossy(), line)
        };
        Problem::rendered(diagnostics.into_iter().map(render).collect::<Vec<_>>().join("\n"))
    }
}

/// `None` for a line that may hold a password: one with a URL, under `connections`, or among secret `params`.
/// The file may not parse, so what a line stands under is told by its indentation.
pub(super) fn line_to_show(text: &str, number: u32) -> Option<&str> {
    let above: Vec<_> = text.lines().take(number as usize).collect();
    let line = *above.get((number as usize).checked_sub(1)?)?;
    let is_private = |line: &str| line.contains("connections") || line.contains("params") && text.contains("secret");
    let mut depth = usize::MAX;
    let mut enclosing = above.iter().rev().filter(|line| {
        let content = line.trim_start();
        // A list may start in its key's column.
        let indent = line.len() - content.len() + usize::from(content.starts_with('-'));
        let encloses = indent < depth && !content.is_empty() && !content.starts_with('#');
        depth = if encloses { indent } else { depth };
        encloses
    });
    (!line.contains("://") && !enclosing.any(|line| is_private(line))).then_some(line)
}

#[cfg(test)]
mod tests {
    #[test]
    fn lines_that_may_hold_a_password_are_not_shown() {
        let cases = [
            ("connections:\n  a: x\n# old\n\n  b: etl:pw@db\npre:\n  - sql: x", "pre:  - sql: x"),
            ("connections:\n- etl:pw@db\nname: x\ndw: postgres://etl:pw@db", "name: x"),
            ("{\n  \"name\": \"x\",\n  \"connections\": {\n    \"a\": \"pw\"}}", "{  \"name\": \"x\","),
            ("params:\n  key:\n    default: pw\n    secret: true\nname: x", "name: x"),
            ("params:\n  day: 3", "params:  day: 3"),
        ];
        for (text, shown) in cases {
            let lines = (0..10).filter_map(|number| super::line_to_show(text, number));
            assert_eq!(lines.filter(|line| !line.starts_with('#')).collect::<String>(), shown);
        }
    }
}
