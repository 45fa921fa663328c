//! Which secret keys a coordinator needs, and moving the installation on to a new one.
//!
//! A job that a coordinator holds in memory keeps its old ciphertext. That does no harm: the coordinator had the old key
//! when it started, and never writes a submission twice.

use anyhow::anyhow;

use crate::Context;
use crate::store::{self, AuditEntry, HOLDERS, Store, StoredKey};
use crate::vault::{SecretKey, Vault};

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

/// Counts as an outage, so that callers move on to a coordinator that has the key.
pub fn lacking(problem: String) -> sqlx::Error {
    std::io::Error::other(problem).into()
}

impl Context {
    /// Has this coordinator's newest key seal, moves every secret to it, and retires the other keys. Returns how many
    /// secrets were moved, or `None` if another rotation took over. Whatever stops it, another call carries on.
    pub async fn rotate_key(&self, audit: impl Fn(&'static str, &str) -> AuditEntry) -> store::Result<Option<u64>> {
        let (store, new) = (&self.store, self.vault.newest());
        if store.secret_keys().await?.first().is_none_or(|sealing| sealing.id != new.id) {
            let mut change = store.change().await?;
            change.make_sealing_key(&newest(&self.vault)).await?;
            change.commit(&audit("key.rotate", &new.id)).await?;
            self.let_change_spread().await;
        }
        let reseal = |place: &str, sealed: &str| Ok(new.seal(place, &self.vault.open(place, sealed)?));
        let mut moved = 0;
        loop {
            let keys = store.secret_keys().await?;
            let old = match &keys[..] {
                [sealing] if sealing.id == new.id => return Ok(Some(moved)),
                [sealing, old, ..] if sealing.id == new.id => &old.id,
                _ => return Ok(None),
            };
            let before = moved;
            for holder in &HOLDERS {
                moved += store.reseal_some(holder, old, reseal).await?;
            }
            if moved == before {
                let mut change = store.change().await?;
                if change.retire_key(old).await? {
                    change.commit(&audit("key.retire", old)).await?;
                }
            }
        }
    }
}
