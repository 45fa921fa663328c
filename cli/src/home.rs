//! `PHASELINE_HOME`: the state of `run` and `dev`, readable by its owner alone.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use phaseline_coordinator::SecretKey;

use crate::args;

const DEV_TOKEN: &str = "dev.token";
pub const DEV_LOCK: &str = "dev";

pub struct Home(PathBuf);

/// Held by the process that runs a pool's jobs. The system lets go of it when that process dies.
pub struct Lock {
    _file: File,
    path: PathBuf,
}

impl Home {
    pub fn at(folder: &Path) -> Self {
        Self(folder.into())
    }

    pub fn find(args: &args::Home) -> Result<Self> {
        let default = || std::env::home_dir().map(|home| home.join(".phaseline"));
        let folder = args.home.clone().or_else(default).context("there is no home folder; set PHASELINE_HOME")?;
        Ok(Self(std::path::absolute(folder)?))
    }

    pub fn runs_database(&self) -> PathBuf {
        self.0.join("runs.db")
    }

    pub fn dev_database(&self) -> PathBuf {
        self.0.join("dev.db")
    }

    pub fn data(&self) -> Result<PathBuf> {
        self.folder("data")
    }

    pub fn secret_key(&self) -> Result<SecretKey> {
        SecretKey::from_hex(&self.secret("secret.key")?).map_err(anyhow::Error::msg)
    }

    pub fn make_dev_token(&self) -> Result<String> {
        self.secret(DEV_TOKEN)
    }

    pub fn dev_token_file(&self) -> PathBuf {
        self.0.join(DEV_TOKEN)
    }

    pub fn dev_token(&self) -> Option<String> {
        fs::read_to_string(self.dev_token_file()).ok()
    }

    /// `None` while another process holds it.
    pub fn lock(&self, name: &str) -> Result<Option<Lock>> {
        let path = self.folder("locks")?.join(name);
        loop {
            let file = File::create(&path).with_context(|| unusable(&self.0))?;
            match file.try_lock() {
                // Its last holder may have removed the file in between.
                Ok(()) if std::os::unix::fs::MetadataExt::nlink(&file.metadata()?) == 0 => {}
                Ok(()) => return Ok(Some(Lock { _file: file, path })),
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(error).with_context(|| unusable(&self.0)),
            }
        }
    }

    pub fn is_locked(&self, name: &str) -> bool {
        File::open(self.0.join("locks").join(name)).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.0.join(name);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).with_context(|| unusable(&self.0))?;
        Ok(folder)
    }

    /// Made on first use. Of several processes that make it at once, one wins.
    fn secret(&self, name: &str) -> Result<String> {
        let path = self.folder("")?.join(name);
        let make = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            file.write_all(SecretKey::generate_hex().as_bytes())?;
            file.as_file().sync_all()?;
            match file.persist_noclobber(&path) {
                Err(lost) if lost.error.kind() != ErrorKind::AlreadyExists => Err(lost.error),
                _ => fs::read_to_string(&path),
            }
        };
        let read = fs::read_to_string(&path)
            .or_else(|error| if error.kind() == ErrorKind::NotFound { make() } else { Err(error) });
        read.with_context(|| unusable(&self.0))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn unusable(home: &Path) -> String {
    format!("cannot keep state in {} (PHASELINE_HOME names another folder)", home.display())
}
