//! A server's private folder in `TMPDIR`. Its process holds a lock on it, so one that is not locked was left by a crash.

use std::fs::{self, DirEntry, File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use uuid::Uuid;

const PREFIX: &str = "phaseline-scratch-";

/// Removes the folder when dropped.
pub struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    /// Clears up first, since the leftovers may have filled the disk. A worker that never spills needs no folder.
    pub fn start() -> Option<Self> {
        let parent = std::env::temp_dir();
        let started = remove_abandoned(&parent).and_then(|()| Self::make(&parent));
        started
            .inspect_err(|error| tracing::warn!("cannot make a folder in {} (TMPDIR): {error}", parent.display()))
            .ok()
    }

    pub fn path(&self) -> PathBuf {
        self.path.clone()
    }

    /// It gets its name once it is locked, so that no other process can take it for abandoned.
    fn make(parent: &Path) -> io::Result<Self> {
        let made = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
        let (lock, path) = (File::open(made.path())?, parent.join(format!("{PREFIX}{}", Uuid::new_v4())));
        lock.try_lock()?;
        fs::rename(made.path(), &path)?;
        drop(made.keep());
        Ok(Self { path, _lock: lock })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

fn remove_abandoned(parent: &Path) -> io::Result<()> {
    // A new pipe belongs to this process's user, and needs no room on a disk.
    let user = File::from(OwnedFd::from(io::pipe()?.0)).metadata()?.uid();
    for entry in fs::read_dir(parent)?.flatten().filter(|entry| is_scratch_of(user, entry)) {
        let path = entry.path();
        if let Ok(lock) = File::open(&path)
            && lock.try_lock().is_ok()
            && let Err(error) = fs::remove_dir_all(&path)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!("cannot remove {}, which a killed worker left: {error}", path.display());
        }
    }
    Ok(())
}

/// An entry's metadata is that of a link itself, and `remove_dir_all` follows none either.
fn is_scratch_of(user: u32, entry: &DirEntry) -> bool {
    let name = entry.file_name();
    let id = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
    id.is_some_and(|id| Uuid::try_parse(id).is_ok())
        && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == user)
}
