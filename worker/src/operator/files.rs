//! Steps on a job's files, and the scripts that rows name.

use std::path::{Component, Path as LocalPath};

use object_store::ObjectStoreExt;
use object_store::path::Path;
use phaseline_drivers::ScriptSource;
use phaseline_engine::{File, Format, Layout, Location, ReadOptions, WriteOptions};
use phaseline_proto::v1::{Success, operator};
use phaseline_spec::plan::{Action, FileFormat, PerRow, ReadFile, RowWork, WriteFile};
use phaseline_spec::sql::{Dialect, MAX_SCRIPT_BYTES, Origin, Script};
use phaseline_values::row_errors::{Policy, RowErrors};
use phaseline_values::{BatchSink, Failure, Result};
use tokio::io::AsyncReadExt;

use super::Operator;

const OUTSIDE: &str = "it is outside the folder, or hidden";
const MISSING: &str = "there is no such file";

impl Operator<'_> {
    fn file(&self, name: &str) -> Result<File> {
        let settings = &self.task.worker.settings;
        let location = match &self.given.file {
            Some(operator::File::StoredFile(path)) => {
                Location::Stored(settings.data.clone(), Path::from(path.as_str()))
            }
            Some(operator::File::LocalFile(path)) if settings.local_files => Location::Local(path.into()),
            _ => return Err(Failure::internal(format!("this worker cannot reach the file {name}"))),
        };
        Ok(File { name: name.into(), location })
    }

    pub(super) async fn read_file(&self, file: &ReadFile, sink: &mut dyn BatchSink) -> Result<Vec<String>> {
        let ReadFile { path, format, delimiter, header, columns, null_values } = file.clone();
        let mut options = ReadOptions::new(engine_format(format));
        options.layout = Layout { delimiter: Some(delimiter), header, columns, null_values, ..options.layout };
        let mut errors = RowErrors::new(Policy::Fail, None);
        let reading = phaseline_engine::read_files(vec![self.file(&path)?], options, self.zone()?, &mut errors, sink);
        self.task.attempt.unless_stopped(reading).await
    }

    pub(super) async fn write_file(&self, file: &WriteFile) -> Result<Success> {
        let format = WriteOptions { delimiter: file.delimiter, ..WriteOptions::new(engine_format(file.format)) };
        let staging = phaseline_engine::stage_file(self.file(&file.path)?, format, self.input().await?);
        let staged = self.task.attempt.unless_stopped(staging).await?;
        let mut success = Success { rows: staged.rows(), ..Success::default() };
        match &self.given.file {
            // The path is this attempt's own, and counts only if the report is taken.
            Some(operator::File::StoredFile(path)) => success.file.clone_from(path),
            // An attempt that was given up for lost must not replace a newer file.
            _ => self.task.worker.confirm(self.task.attempt).await?,
        }
        staged.commit().await.map(|()| success)
    }

    /// One byte past the limit at most, which the lexer then refuses.
    async fn script_bytes(&self, name: &str) -> Result<Result<Vec<u8>, String>> {
        let settings = &self.task.worker.settings;
        if let (Some(operator::File::LocalFile(folder)), true) = (&self.given.file, settings.local_files) {
            return Ok(read_within(folder.as_ref(), name).await);
        }
        let Some(path) = self.given.stored_scripts.get(name) else { return Ok(Err(MISSING.into())) };
        let read = async {
            let object = settings.data.get(&Path::from(path.as_str())).await?;
            if object.meta.size > MAX_SCRIPT_BYTES as u64 {
                return Ok(Err(format!("it is larger than the limit of {} MiB", MAX_SCRIPT_BYTES >> 20)));
            }
            object.bytes().await.map(|bytes| Ok(bytes.into()))
        };
        read.await.map_err(|error| {
            Failure::connection(format!("cannot read {name} from the dataset store: {error}")).transient()
        })
    }
}

fn engine_format(format: FileFormat) -> Format {
    match format {
        FileFormat::Csv => Format::Csv,
        FileFormat::Parquet => Format::Parquet,
        FileFormat::JsonLines => Format::JsonLines,
    }
}

#[tonic::async_trait]
impl ScriptSource for Operator<'_> {
    async fn script(&self, name: &str, dialect: Dialect) -> Result<Result<Script, String>> {
        let Action::PerRow(PerRow { work: RowWork::Files(files), .. }) = &self.step.action else {
            return Err(Failure::internal("the step has no `scripts_in`"));
        };
        let cannot_run = |why: String| format!("cannot run `{name}` from {}: {why}", files.folder);
        let inside =
            match files.scope.expand_name(name.trim()).and_then(|name| inside(&name).ok_or_else(|| OUTSIDE.into())) {
                Ok(inside) => inside,
                Err(why) => return Ok(Err(cannot_run(why))),
            };
        let bytes = self.task.attempt.unless_stopped(self.script_bytes(&inside)).await?;
        let file = format!("{}/{inside}", files.folder.trim_end_matches('/'));
        Ok(bytes.map_err(cannot_run).and_then(|bytes| {
            let origin = Origin { file: file.clone(), line: 1, line_for_line: true };
            let parsed = phaseline_spec::decode(&bytes, &file)
                .and_then(|text| files.scope.parse(&text, dialect, origin, files.tokens));
            parsed.map_err(|diagnostic| diagnostic.to_string())
        }))
    }
}

/// A relative name without its `.` and `..`, or `None` if it is hidden or leaves its folder. Lists made on Windows use `\`.
fn inside(name: &str) -> Option<String> {
    let (name, mut parts) = (name.replace('\\', "/"), Vec::new());
    for part in LocalPath::new(&name).components() {
        match part {
            Component::Normal(part) => parts.push(part.to_str().filter(|part| !part.starts_with('.'))?),
            Component::CurDir => {}
            Component::ParentDir => drop(parts.pop()?),
            Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(parts.join("/"))
}

/// A link may not lead out of the folder either.
async fn read_within(folder: &LocalPath, name: &str) -> Result<Vec<u8>, String> {
    let read = async {
        let (folder, path) =
            (tokio::fs::canonicalize(folder).await?, tokio::fs::canonicalize(folder.join(name)).await?);
        if !path.starts_with(folder) || !tokio::fs::metadata(&path).await?.is_file() {
            return Err(std::io::ErrorKind::NotFound.into());
        }
        let mut bytes = Vec::new();
        tokio::fs::File::open(path)
            .await?
            .take(MAX_SCRIPT_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .await
            .map(|_| bytes)
    };
    read.await
        .map_err(|error| if error.kind() == std::io::ErrorKind::NotFound { MISSING.into() } else { error.to_string() })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_leave_its_folder() {
        for (name, inside) in [
            ("./a.sql", Some("a.sql")),
            ("x/../y\\a.sql", Some("y/a.sql")),
            ("x/../../a", None),
            ("/etc/a", None),
            ("x/.env", None),
        ] {
            assert_eq!(super::inside(name).as_deref(), inside);
        }
    }
}
