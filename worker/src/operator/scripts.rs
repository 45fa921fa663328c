//! The scripts that rows name.

use std::path::Path as LocalPath;

use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use phaseline_drivers::ScriptSource;
use phaseline_engine::store_failure;
use phaseline_spec::plan::{Action, PerRow, RowWork, ScriptFiles};
use phaseline_spec::sql::{Dialect, MAX_SCRIPT_BYTES, Origin, Script};
use phaseline_spec::within_root;
use phaseline_values::{Failure, Result};
use tokio::io::AsyncReadExt;

use super::Operator;
use crate::storage::Place;

const OUTSIDE: &str = "it is outside the folder, or hidden";
const MISSING: &str = "there is no such file";

impl Operator<'_> {
    /// `None` if the scripts were sent with the job.
    pub(super) async fn script_folder(&self, files: &ScriptFiles) -> Result<Option<Place>> {
        let Some(place) = self.place().await? else { return Ok(None) };
        let folder = match &files.connection {
            Some(_) => within_root(files.folder.split_once('/').unwrap_or_default().1),
            None => Some(files.folder.clone()),
        };
        place.folder(&folder.ok_or_else(|| Failure::internal(OUTSIDE))?).await.map(Some)
    }

    /// One byte past the limit at most, which the lexer then refuses.
    async fn script_bytes(&self, files: &ScriptFiles, name: &str) -> Result<Result<Vec<u8>, String>> {
        match (self.script_folder(files).await?, self.given.sent_files.get(name)) {
            (Some(Place::Root(folder) | Place::JobFolder(folder)), _) => Ok(read_within(&folder, name).await),
            (Some(Place::Bucket { store, .. }), _) => {
                let Ok(path) = Path::parse(name) else { return Ok(Err(MISSING.into())) };
                match download(&store, &path).await {
                    Err(object_store::Error::NotFound { .. }) => Ok(Err(MISSING.into())),
                    read => read.map_err(|error| store_failure(&format!("read the script {name}"), &error)),
                }
            }
            (None, Some(path)) => {
                let read = download(&self.task.worker.settings.data, &Path::from(path.as_str())).await;
                read.map_err(|error| store_failure(&format!("read {name} from the dataset store"), &error))
            }
            (None, None) => Ok(Err(MISSING.into())),
        }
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
        let bytes = self.task.attempt.unless_stopped(self.script_bytes(files, &inside)).await?;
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
    within_root(&name.replace('\\', "/")).filter(|name| !name.split('/').any(|part| part.starts_with('.')))
}

async fn download(store: &dyn ObjectStore, path: &Path) -> object_store::Result<Result<Vec<u8>, String>> {
    let object = store.get(path).await?;
    if object.meta.size > MAX_SCRIPT_BYTES as u64 {
        return Ok(Err(format!("it is larger than the limit of {} MiB", MAX_SCRIPT_BYTES >> 20)));
    }
    object.bytes().await.map(|bytes| Ok(bytes.into()))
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
