//! Encrypts secrets at rest, with XChaCha20-Poly1305.

use std::sync::atomic::{AtomicUsize, Ordering};

use chacha20poly1305::aead::{Aead, Generate, KeyInit, Payload};
use chacha20poly1305::{Key, XChaCha20Poly1305, XNonce};
use sha2::{Digest, Sha256};

/// The state database reads the key's id from its place after this.
const FORMAT: &str = "1";
const SALT_PLACE: &str = "fingerprints";
pub const SESSION_PLACE: &str = "console session";

/// One key or several, newest first.
#[derive(Clone)]
pub struct SecretKey(Vec<[u8; 32]>);

impl SecretKey {
    pub fn from_hex(text: &str) -> Result<Self, String> {
        let key = |text: &str| {
            let mut key = [0; 32];
            hex::decode_to_slice(text.trim(), &mut key).map(|()| key).map_err(|_| {
                "the secret key must be 64 hex digits, or several such keys with commas between; make one with \
                 `openssl rand -hex 32`"
            })
        };
        Ok(Self(text.split(',').map(key).collect::<Result<_, _>>()?))
    }

    /// A new key, in hex.
    pub fn generate_hex() -> String {
        hex::encode(Key::generate())
    }
}

pub fn connection_place(project: &str, name: &str) -> String {
    format!("connection {project}/{name}")
}

pub fn env_place(project: &str, name: &str) -> String {
    format!("env {project}/{name}")
}

pub fn webhook_place(project: &str, name: &str) -> String {
    format!("webhook {project}/{name}")
}

pub fn job_place(job_id: &str) -> String {
    format!("job {job_id}")
}

/// One key.
pub struct Cipher {
    pub id: String,
    cipher: XChaCha20Poly1305,
}

impl Cipher {
    fn new(key: [u8; 32]) -> Self {
        Self { id: hex::encode(&Sha256::digest(key)[..4]), cipher: XChaCha20Poly1305::new(&key.into()) }
    }

    /// `place` binds the ciphertext to its row, so that it cannot be moved to another.
    pub fn seal(&self, place: &str, secret: &str) -> String {
        let nonce = XNonce::generate();
        let payload = Payload { msg: secret.as_bytes(), aad: place.as_bytes() };
        let sealed = self.cipher.encrypt(&nonce, payload).expect("a secret is far below the cipher's size limit");
        format!("{FORMAT}:{}:{}:{}", self.id, hex::encode(nonce), hex::encode(sealed))
    }
}

pub struct Vault {
    /// Newest first; never empty.
    keys: Vec<Cipher>,
    /// The position of the key that the state database was last seen to record.
    sealing: AtomicUsize,
    /// Keys the fingerprints. It is stored, sealed, so that they stay the same when the keys change.
    salt: String,
}

impl Vault {
    pub fn new(keys: &SecretKey) -> Self {
        let keys = keys.0.iter().copied().map(Cipher::new).collect();
        Self { keys, sealing: AtomicUsize::new(0), salt: SecretKey::generate_hex() }
    }

    pub fn newest(&self) -> &Cipher {
        &self.keys[0]
    }

    fn position(&self, key_id: &str) -> Result<usize, String> {
        self.keys.iter().position(|key| key.id == key_id).ok_or_else(|| {
            let held: Vec<_> = self.keys.iter().map(|key| key.id.as_str()).collect();
            format!(
                "secrets are encrypted with the secret key whose id is {key_id}, and this coordinator has only {}; add \
                 that key to PHASELINE_SECRET_KEY, which takes several with commas between, newest first",
                held.join(" and ")
            )
        })
    }

    /// Fails if this coordinator lacks the key.
    pub fn seal_with(&self, key_id: &str) -> Result<(), String> {
        self.position(key_id).map(|position| self.sealing.store(position, Ordering::Relaxed))
    }

    /// Read the project first, which finds out the key to use.
    pub fn seal(&self, place: &str, secret: &str) -> String {
        self.keys[self.sealing.load(Ordering::Relaxed)].seal(place, secret)
    }

    pub fn open(&self, place: &str, sealed: &str) -> Result<String, String> {
        let damaged = || format!("the secret of {place} is damaged, and cannot be decrypted");
        let [FORMAT, key_id, nonce, sealed] = sealed.split(':').collect::<Vec<_>>()[..] else { return Err(damaged()) };
        let key = &self.keys[self.position(key_id)?];
        let open = || {
            let nonce = XNonce::try_from(hex::decode(nonce).ok()?.as_slice()).ok()?;
            let payload = Payload { msg: &hex::decode(sealed).ok()?, aad: place.as_bytes() };
            String::from_utf8(key.cipher.decrypt(&nonce, payload).ok()?).ok()
        };
        open().ok_or_else(damaged)
    }

    /// By the newest key.
    pub fn sealed_salt(&self) -> String {
        self.newest().seal(SALT_PLACE, &self.salt)
    }

    pub fn take_salt(&mut self, sealed: &str) -> Result<(), String> {
        self.open(SALT_PLACE, sealed).map(|salt| self.salt = salt)
    }

    /// A digest that gives nothing away about a guessable secret among `parts`, unlike a plain hash.
    pub fn fingerprint<'a>(&self, parts: impl IntoIterator<Item = &'a [u8]>) -> String {
        let salted = Sha256::new().chain_update(&self.salt);
        let hash = parts
            .into_iter()
            .fold(salted, |hash, part| hash.chain_update((part.len() as u64).to_le_bytes()).chain_update(part));
        hex::encode(&hash.finalize()[..16])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vault(keys: &[&str]) -> Vault {
        let keys: Vec<_> = keys.iter().map(|byte| byte.repeat(32)).collect();
        Vault::new(&SecretKey::from_hex(&keys.join(" , ")).unwrap())
    }

    #[test]
    fn a_secret_opens_only_with_its_key_and_in_its_place() {
        let sealed = vault(&["01"]).seal("connection dw", "hunter2");
        assert!(!sealed.contains(&hex::encode("hunter2")));
        assert_eq!(vault(&["02", "01"]).open("connection dw", &sealed).unwrap(), "hunter2");
        assert!(vault(&["01"]).open("connection other", &sealed).is_err());
        assert!(vault(&["02"]).open("connection dw", &sealed).unwrap_err().contains("PHASELINE_SECRET_KEY"));
    }

    #[test]
    fn the_recorded_key_seals_and_not_the_newest() {
        let (old, both) = (vault(&["01"]), vault(&["02", "01"]));
        both.seal_with(&old.newest().id).unwrap();
        assert_eq!(old.open("here", &both.seal("here", "hunter2")).unwrap(), "hunter2");
        assert!(old.seal_with(&both.newest().id).is_err());
    }

    #[test]
    fn a_fingerprint_depends_on_the_salt_and_on_where_parts_end() {
        let (one, mut other) = (vault(&["01"]), vault(&["02", "01"]));
        assert_ne!(one.fingerprint([&b"ab"[..], b"c"]), one.fingerprint([&b"a"[..], b"bc"]));
        assert_ne!(one.fingerprint([&b"ab"[..]]), other.fingerprint([&b"ab"[..]]));
        other.take_salt(&one.sealed_salt()).unwrap();
        assert_eq!(one.fingerprint([&b"ab"[..]]), other.fingerprint([&b"ab"[..]]));
    }
}
