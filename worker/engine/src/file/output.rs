//! A file being written, which nobody sees until it is committed and which vanishes when dropped.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use object_store::{MultipartUpload, ObjectStore, ObjectStoreExt, PutMode};
use phaseline_values::{Effect, Failure, Result};
use tempfile::TempPath;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::{File, Location};
use crate::storage::{disk_failure, overtaken, store_failure};
use phaseline_values::offload::{joined, offload};

/// Stores take 10,000 parts, some only if they are of one size.
const UPLOAD_PART_BYTES: usize = 16 << 20;
const PARTS_IN_FLIGHT: usize = 2;
const SYNC_BYTES: usize = 8 << 20;
const MAX_SYMLINKS: usize = 40;

pub(super) struct Output {
    action: Arc<str>,
    target: Target,
}

enum Target {
    Local(Replacement, Behind),
    Stored(Upload),
}

impl Output {
    pub async fn create(File { name, location }: File) -> Result<Self> {
        let action: Arc<str> = format!("write the file {name}").into();
        let target = match location {
            Location::Local(path) => {
                Target::Local(on_disk(&action, move || Replacement::create(&path)).await?, Behind::default())
            }
            Location::Stored(store, path) => {
                let (open, pending, in_flight) = Default::default();
                Target::Stored(Upload { store, path, open, pending, in_flight, runtime: Handle::current() })
            }
        };
        Ok(Self { action, target })
    }

    pub async fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
        match &mut self.target {
            _ if bytes.is_empty() => Ok(()),
            Target::Local(Replacement { file, .. }, behind) => behind.write(&self.action, file, bytes).await,
            Target::Stored(upload) => upload.write(&bytes).await.map_err(|error| store_failure(&self.action, &error)),
        }
    }

    /// Makes the content durable, so that little is left for the commit to do.
    pub async fn seal(&mut self) -> Result<()> {
        match &mut self.target {
            Target::Local(Replacement { file, path, replaces, .. }, behind) => {
                behind.catch_up().await?;
                let (file, path) = (file.clone(), path.clone());
                *replaces = on_disk(&self.action, move || file.sync_all().map(|()| version(&path))).await?;
                Ok(())
            }
            Target::Stored(upload) => upload.seal().await.map_err(|error| store_failure(&self.action, &error)),
        }
    }

    /// `mode` is for a store. A file on disk is replaced unless it has changed since the seal.
    pub async fn commit(self, mode: PutMode) -> Result<()> {
        match self.target {
            Target::Local(Replacement { temporary, path, replaces, .. }, _) => {
                let folder = folder_of(&path).to_owned();
                let swap = move || (version(&path) == replaces).then(|| temporary.persist(path)).transpose();
                on_disk(&self.action, move || Ok(swap()?)).await?.ok_or_else(|| overtaken(&self.action))?;
                let synced = on_disk(&self.action, move || sync_folder(&folder)).await;
                synced.map_err(|failure| Failure { effect: Effect::Partial, ..failure })
            }
            Target::Stored(upload) => upload.complete(mode).await.map_err(|error| store_failure(&self.action, &error)),
        }
    }
}

/// Starts at once.
fn on_disk<T: Send + 'static>(action: &Arc<str>, work: impl FnOnce() -> io::Result<T> + Send + 'static) -> OnDisk<T> {
    let action = action.clone();
    offload(move || work().map_err(|error| disk_failure(&action, &error))).boxed()
}

type OnDisk<T> = BoxFuture<'static, Result<T>>;

/// What the disk does while the next bytes are made, so that the last sync has little left to wait for.
#[derive(Default)]
struct Behind {
    writing: JoinSet<Result<()>>,
    syncing: JoinSet<Result<()>>,
    unsynced: usize,
}

impl Behind {
    async fn write(&mut self, action: &Arc<str>, file: &Arc<fs::File>, bytes: Vec<u8>) -> Result<()> {
        self.writing.join_next().await.map_or(Ok(()), joined)?;
        // A fault is reported to one sync only, so the outcome of each one counts.
        self.syncing.try_join_next().map_or(Ok(()), joined)?;
        self.unsynced += bytes.len();
        let (written, synced) = (file.clone(), file.clone());
        let writing = on_disk(action, move || (&*written).write_all(&bytes)).shared();
        self.writing.spawn(writing.clone());
        if self.unsynced >= SYNC_BYTES && self.syncing.is_empty() {
            let action = action.clone();
            self.syncing.spawn(writing.and_then(move |()| on_disk(&action, move || synced.sync_data())));
            self.unsynced = 0;
        }
        Ok(())
    }

    async fn catch_up(&mut self) -> Result<()> {
        self.writing.join_next().await.map_or(Ok(()), joined)?;
        self.syncing.join_next().await.map_or(Ok(()), joined)
    }
}

/// A temporary file beside the one that it will replace.
struct Replacement {
    file: Arc<fs::File>,
    temporary: TempPath,
    path: PathBuf,
    replaces: Option<(SystemTime, u64)>,
}

impl Replacement {
    fn create(path: &Path) -> io::Result<Self> {
        let path = follow_symlinks(path)?;
        let permissions = match fs::metadata(&path) {
            Ok(existing) if existing.is_file() => Some(existing.permissions()),
            Ok(existing) if existing.is_dir() => return Err(ErrorKind::IsADirectory.into()),
            Ok(_) => return Err(io::Error::other("it is a device or a pipe, which cannot be replaced whole")),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let folder = folder_of(&path);
        create_folder(folder)?;
        let mut builder = tempfile::Builder::new();
        builder.prefix(".phaseline-").suffix(".tmp");
        let (file, temporary) = match permissions {
            // It starts out private, and so is never more open than the file that it replaces.
            Some(permissions) => {
                let private = builder.tempfile_in(folder)?;
                private.as_file().set_permissions(permissions)?;
                private.into_parts()
            }
            None => builder.make_in(folder, |name| fs::File::create_new(name))?.into_parts(),
        };
        Ok(Self { file: Arc::new(file), temporary, path, replaces: None })
    }
}

fn version(path: &Path) -> Option<(SystemTime, u64)> {
    fs::metadata(path).ok().and_then(|found| Some((found.modified().ok()?, found.len())))
}

/// Unlike `canonicalize`, this also follows a link to a file that does not exist yet.
fn follow_symlinks(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_SYMLINKS {
        if !path.is_symlink() {
            return Ok(path);
        }
        path = folder_of(&path).join(fs::read_link(&path)?);
    }
    Err(io::Error::other("its symbolic links form a loop"))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn create_folder(folder: &Path) -> io::Result<()> {
    let missing: Vec<_> =
        folder.ancestors().take_while(|path| !path.as_os_str().is_empty() && !path.exists()).collect();
    fs::create_dir_all(folder)?;
    missing.into_iter().try_for_each(|created| sync_folder(folder_of(created)))
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { fs::File::open(folder)?.sync_all() } else { Ok(()) }
}

/// Stores hide a multipart upload until it is completed. A file of one part stays here, and goes in one request.
struct Upload {
    store: Arc<dyn ObjectStore>,
    path: object_store::path::Path,
    /// From the second part on, until it is completed.
    open: Option<Box<dyn MultipartUpload>>,
    pending: Vec<u8>,
    in_flight: JoinSet<object_store::Result<()>>,
    runtime: Handle,
}

impl Upload {
    async fn write(&mut self, mut bytes: &[u8]) -> object_store::Result<()> {
        while !bytes.is_empty() {
            if self.pending.len() == UPLOAD_PART_BYTES {
                self.send_pending().await?;
                self.pending.reserve_exact(UPLOAD_PART_BYTES);
            }
            let (fitting, rest) = bytes.split_at(bytes.len().min(UPLOAD_PART_BYTES - self.pending.len()));
            self.pending.extend_from_slice(fitting);
            bytes = rest;
        }
        Ok(())
    }

    async fn send_pending(&mut self) -> object_store::Result<()> {
        self.wait_for_parts(PARTS_IN_FLIGHT - 1).await?;
        let open = match &mut self.open {
            Some(open) => open,
            none => none.insert(self.store.put_multipart(&self.path).await?),
        };
        self.in_flight.spawn(open.put_part(std::mem::take(&mut self.pending).into()));
        Ok(())
    }

    async fn wait_for_parts(&mut self, left: usize) -> object_store::Result<()> {
        while self.in_flight.len() > left {
            self.in_flight.join_next().await.transpose()?.transpose()?;
        }
        Ok(())
    }

    async fn seal(&mut self) -> object_store::Result<()> {
        if self.open.is_some() {
            self.send_pending().await?;
        }
        self.wait_for_parts(0).await
    }

    async fn complete(mut self, mode: PutMode) -> object_store::Result<()> {
        match &mut self.open {
            Some(open) => open.complete().await?,
            None => self.store.put_opts(&self.path, std::mem::take(&mut self.pending).into(), mode.into()).await?,
        };
        self.open = None;
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut open) = self.open.take() {
            let mut in_flight = std::mem::take(&mut self.in_flight);
            self.runtime.spawn(async move {
                in_flight.shutdown().await;
                if let Err(error) = open.abort().await {
                    tracing::warn!(%error, "could not discard an unfinished upload");
                }
            });
        }
    }
}
