//! Which secret keys a coordinator needs, and moving the installation on to a new one.
//!
//! A job that a coordinator holds in memory keeps its old ciphertext. That does no harm: the coordinator had the old key
//! when it started, and never writes a submission twice.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::anyhow;

use crate::Context;
use crate::audit::Action;
use crate::store::{self, AuditEntry, HOLDERS, Store, StoredKey};
use crate::vault::{SecretKey, Vault};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Fails unless `keys` has every key that a stored secret may need.
pub async fn open_vault(store: &Store, keys: &SecretKey) -> anyhow::Result<Vault> {
    let (mut vault, mut needed) = (Vault::new(keys), store.secret_keys().await?);
    if needed.is_empty() {
        store.propose_first_key(&newest(&vault)).await?;
        needed = store.secret_keys().await?;
    }
    // The one that seals comes last.
    for key in needed.iter().rev() {
        let usable = vault.seal_with(&key.id).and_then(|()| vault.take_salt(&key.sealed_salt));
        usable.map_err(|problem| anyhow!("a secret key of this state database is missing: {problem}"))?;
    }
    Ok(vault)
}

fn newest(vault: &Vault) -> StoredKey {
    StoredKey { id: vault.newest().id.clone(), sealed_salt: vault.sealed_salt() }
}

/// The secrets have moved to a key that this coordinator was not given.
#[derive(Debug, thiserror::Error)]
#[error("the coordinator lacks the current secret key: {0}, and restart it")]
pub struct Lack(String);

/// Counts as an outage, so that callers move on to a coordinator that has the key.
pub fn lacking(problem: String) -> sqlx::Error {
    std::io::Error::other(Lack(problem)).into()
}

pub fn lack(error: &sqlx::Error) -> Option<&Lack> {
    let sqlx::Error::Io(error) = error else { return None };
    error.get_ref()?.downcast_ref()
}

/// Finds out about a rotation that left this coordinator behind, even if no call comes.
pub async fn watch(context: Arc<Context>) {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        // The sweeper reports an outage.
        let keys = context.store.unless_silent(context.store.secret_keys()).await.unwrap_or_default();
        if let Some(sealing) = keys.first() {
            let _ = context.follow_key(&sealing.id);
        }
    }
}

pub enum Rotation {
    /// So many secrets.
    Moved(u64),
    /// The newest key seals, and no other is in use.
    InUse,
    /// An earlier rotation left the newest key, which may have leaked.
    Retired,
    /// By a rotation to another key.
    Overtaken,
}

impl Context {
    /// Seals with the key that the state database records.
    pub fn follow_key(&self, key_id: &str) -> store::Result<()> {
        let followed = self.vault.seal_with(key_id);
        if let (false, Err(problem)) = (self.lacks_key.swap(followed.is_err(), Ordering::Relaxed), &followed) {
            tracing::error!("not ready: {}", Lack(problem.clone()));
        }
        followed.map_err(lacking)
    }

    pub fn has_key(&self) -> bool {
        !self.lacks_key.load(Ordering::Relaxed)
    }

    /// Has this coordinator's newest key seal, moves every secret to it, and retires the other keys. Whatever stops it,
    /// another call carries on.
    pub async fn rotate_key(&self, audit: impl Fn(Action, &str) -> AuditEntry) -> store::Result<Rotation> {
        let (store, new) = (&self.store, self.vault.newest());
        match &store.secret_keys().await?[..] {
            [sealing] if sealing.id == new.id => return Ok(Rotation::InUse),
            [sealing, ..] if sealing.id == new.id => {}
            _ => {
                let mut change = store.change().await?;
                if !change.make_sealing_key(&newest(&self.vault)).await? {
                    return Ok(Rotation::Retired);
                }
                change.commit(&audit(Action::KeyRotate, &new.id)).await?;
                self.let_change_spread().await;
            }
        }
        let reseal = |place: &str, sealed: &str| Ok(new.seal(place, &self.vault.open(place, sealed)?));
        let mut moved = 0;
        loop {
            let keys = store.secret_keys().await?;
            let old = match &keys[..] {
                [sealing] if sealing.id == new.id => return Ok(Rotation::Moved(moved)),
                [sealing, old, ..] if sealing.id == new.id => &old.id,
                _ => return Ok(Rotation::Overtaken),
            };
            let before = moved;
            for holder in &HOLDERS {
                moved += store.reseal_some(holder, old, reseal).await?;
            }
            if moved == before {
                let mut change = store.change().await?;
                if change.retire_key(old).await? {
                    change.commit(&audit(Action::KeyRetire, old)).await?;
                }
            }
        }
    }
}
