//! The places where a job's files lie: beside the job file, or under the root of a storage connection.

mod client;
mod disk;
mod http;

use std::collections::HashMap;
use std::io;
use std::path::{Path as LocalPath, PathBuf};
use std::sync::{Arc, Mutex};

pub use client::{dataset_store, folder_store, reach_dataset_store};
pub use disk::matching_files;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use phaseline_engine::{File, Location, StagedFile, disk_failure, store_failure};
use phaseline_spec::{Pattern, StorageKind, StorageUrl};
use phaseline_values::{Failure, Result};

use crate::Worker;
use crate::attempt::Attempt;

const MOST_CLIENTS: usize = 64;
const LISTINGS_AT_ONCE: usize = 8;

#[derive(Clone)]
pub(crate) enum Place {
    /// Its paths may lead anywhere, as the job runs with its own user's rights.
    JobFolder(PathBuf),
    Root(PathBuf),
    Bucket {
        store: Arc<dyn ObjectStore>,
        conditional: bool,
    },
}

/// By URL, so that steps share their connections to a store.
#[derive(Default)]
pub(crate) struct Places(Mutex<HashMap<String, Place>>);

impl Places {
    pub async fn open(&self, url: &str) -> Result<Place> {
        let kept = || self.0.lock().expect("no holder panics");
        if let Some(place) = kept().get(url) {
            return Ok(place.clone());
        }
        let parsed = StorageUrl::parse(url).map_err(Failure::connection)?;
        if parsed.kind == StorageKind::Folder {
            return Ok(Place::Root(parsed.root.into()));
        }
        let conditional = parsed.options.get("conditional_writes").is_none_or(|said| said == "true");
        let store = off_thread(move || client::open(&parsed)).await?.map_err(Failure::connection)?;
        let mut kept = kept();
        if kept.len() >= MOST_CLIENTS {
            kept.clear();
        }
        Ok(kept.entry(url.into()).or_insert(Place::Bucket { store, conditional }).clone())
    }
}

impl Place {
    /// The folder `name`, which no path may then leave.
    pub async fn folder(&self, name: &str) -> Result<Self> {
        Ok(match self.file(name).await?.location {
            Location::Local(path) => Self::Root(path),
            Location::Stored(store, path) => Self::Bucket {
                store: Arc::new(object_store::prefix::PrefixStore::new(store, path)),
                conditional: false,
            },
        })
    }

    pub async fn file(&self, name: &str) -> Result<File> {
        let action = format!("open {name}");
        let location = match self {
            Self::JobFolder(folder) => Location::Local(folder.join(name)),
            Self::Root(root) => {
                let name = name.to_owned();
                Location::Local(on_disk(&action, root, move |root| disk::confined(root, &name)).await?)
            }
            Self::Bucket { store, .. } => Location::Stored(store.clone(), key(&action, name)?),
        };
        Ok(File { name: name.into(), location })
    }

    /// Tells a missing file from a missing dataset, and changes nothing.
    pub async fn existing_file(&self, name: &str) -> Result<File> {
        let (file, action) = (self.file(name).await?, format!("read the file {name}"));
        match &file.location {
            Location::Local(path) => {
                if on_disk(&action, path, LocalPath::metadata).await?.is_dir() {
                    let problem = format!("cannot {action}: it is a folder; for its files, write {name}/*");
                    return Err(Failure::data(problem));
                }
            }
            Location::Stored(store, path) => {
                match store.head(path).await.map_err(|error| store_failure(&action, &error)) {
                    Err(failure) if failure.transient => return Err(failure),
                    // The answer to HEAD has no body, which would say why.
                    Err(_) => drop(store.get(path).await.map_err(|error| store_failure(&action, &error))?),
                    Ok(_) => {}
                }
            }
        }
        Ok(file)
    }

    /// In the order of their names.
    pub async fn matches(&self, text: &str) -> Result<Vec<File>> {
        let pattern = Pattern::new(text);
        let action = format!("search the folder ./{}", pattern.folder());
        // A folder outside the root is refused before it is searched.
        self.file(pattern.folder()).await?;
        let names = match self {
            Self::JobFolder(base) | Self::Root(base) => {
                on_disk(&action, base, move |base| matching_files(base, &pattern)).await?
            }
            Self::Bucket { store, .. } => matching_objects(store, &pattern, &action).await?,
        };
        let mut files = Vec::with_capacity(names.len());
        for name in names {
            files.push(self.file(&name).await?);
        }
        Ok(files)
    }

    /// An attempt that was given up for lost must not replace a newer file. So it notes the file's version, then shows
    /// that it still holds its task, and then replaces that version only.
    pub async fn swap(&self, file: &File, staged: StagedFile, worker: &Worker, attempt: &Attempt) -> Result<()> {
        let mode = attempt.unless_stopped(self.condition(file)).await?;
        worker.confirm(attempt).await?;
        http::CONDITION.scope(mode.clone(), staged.commit_as(mode)).await
    }

    async fn condition(&self, file: &File) -> Result<PutMode> {
        Ok(match (self, &file.location) {
            (Self::Bucket { conditional: true, .. }, Location::Stored(store, path)) => match store.head(path).await {
                Ok(ObjectMeta { e_tag, version, .. }) => PutMode::Update(UpdateVersion { e_tag, version }),
                Err(object_store::Error::NotFound { .. }) => PutMode::Create,
                Err(error) => match store_failure(&format!("write the file {}", file.name), &error) {
                    failure if failure.transient => return Err(failure),
                    // Credentials that may only write cannot name the file that they replace.
                    _ => PutMode::Overwrite,
                },
            },
            _ => PutMode::Overwrite,
        })
    }

    /// Fails if the place cannot be reached. Returns why it cannot be read, which may be meant.
    pub async fn probe(&self, name: &str) -> Result<Option<String>> {
        let Location::Stored(store, path) = self.file(name).await?.location else { return Ok(None) };
        match store.list_with_delimiter(Some(&path)).await.map_err(|error| store_failure("list files", &error)) {
            Err(failure) if failure.transient => Err(failure),
            listed => Ok(listed.err().map(|failure| failure.message)),
        }
    }
}

/// Exactly as the store spells it, with nothing percent-encoded.
fn key(action: &str, name: &str) -> Result<Path> {
    Path::parse(name).map_err(|error| Failure::data(format!("cannot {action}: {error}")))
}

/// Level by level, so that folders which cannot hold a match are not listed.
async fn matching_objects(store: &Arc<dyn ObjectStore>, pattern: &Pattern, action: &str) -> Result<Vec<String>> {
    let name = |path: &Path| path.as_ref().strip_prefix(pattern.folder()).unwrap_or_default().to_owned();
    let (mut folders, mut names) = (vec![key(action, pattern.folder())?], Vec::new());
    while !folders.is_empty() {
        let list = |folder: Path| async move { store.list_with_delimiter(Some(&folder)).await.map(|it| (folder, it)) };
        let mut listings = stream::iter(std::mem::take(&mut folders)).map(list).buffer_unordered(LISTINGS_AT_ONCE);
        while let Some((folder, listed)) = listings.try_next().await.map_err(|error| store_failure(action, &error))? {
            // Consoles mark a folder with an empty object of its name.
            let files = listed.objects.iter().map(|object| &object.location).filter(|path| **path != folder);
            names.extend(files.map(name).filter(|name| pattern.considers(name)));
            disk::check_count(names.len()).map_err(|error| disk_failure(action, &error))?;
            let below = listed.common_prefixes.into_iter().filter(|path| *path != folder);
            folders.extend(below.filter(|path| pattern.enters(&name(path))));
        }
    }
    Ok(pattern.select(names).iter().map(|name| [pattern.folder(), name].concat()).collect())
}

async fn on_disk<T: Send + 'static>(
    action: &str,
    path: &LocalPath,
    work: impl FnOnce(&LocalPath) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let path = path.to_owned();
    off_thread(move || work(&path)).await?.map_err(|error| disk_failure(action, &error))
}

async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Failure::internal(error.to_string()))
}
