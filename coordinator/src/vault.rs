//! Encrypts secrets at rest, with XChaCha20-Poly1305.

use chacha20poly1305::aead::{Aead, Generate, KeyInit, Payload};
use chacha20poly1305::{Key, XChaCha20Poly1305, XNonce};
use sha2::{Digest, Sha256};

const FORMAT: &str = "1";

#[derive(Clone)]
pub struct SecretKey([u8; 32]);

impl SecretKey {
    pub fn from_hex(text: &str) -> Result<Self, String> {
        let mut key = [0; 32];
        hex::decode_to_slice(text.trim(), &mut key)
            .map_err(|_| "the secret key must be 64 hex digits; make one with `openssl rand -hex 32`")?;
        Ok(Self(key))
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

pub fn job_place(job_id: &str) -> String {
    format!("job {job_id}")
}

pub struct Vault {
    cipher: XChaCha20Poly1305,
    key_id: String,
}

impl Vault {
    pub fn new(key: &SecretKey) -> Self {
        Self { cipher: XChaCha20Poly1305::new(&key.0.into()), key_id: hex::encode(&Sha256::digest(key.0)[..4]) }
    }

    pub fn key_id(&self) -> &str {
        &self.key_id
    }

    /// `place` binds the ciphertext to its row, so that it cannot be moved to another.
    pub fn seal(&self, place: &str, secret: &str) -> String {
        let nonce = XNonce::generate();
        let payload = Payload { msg: secret.as_bytes(), aad: place.as_bytes() };
        let sealed = self.cipher.encrypt(&nonce, payload).expect("a secret is far below the cipher's size limit");
        format!("{FORMAT}:{}:{}:{}", self.key_id, hex::encode(nonce), hex::encode(sealed))
    }

    pub fn open(&self, place: &str, sealed: &str) -> Result<String, String> {
        let open = || {
            let [FORMAT, _key_id, nonce, sealed] = sealed.split(':').collect::<Vec<_>>()[..] else { return None };
            let nonce = XNonce::try_from(hex::decode(nonce).ok()?.as_slice()).ok()?;
            let payload = Payload { msg: &hex::decode(sealed).ok()?, aad: place.as_bytes() };
            String::from_utf8(self.cipher.decrypt(&nonce, payload).ok()?).ok()
        };
        open().ok_or_else(|| format!("the secret of {place} cannot be decrypted with this secret key"))
    }

    /// A digest that gives nothing away about a guessable secret among `parts`, unlike a plain hash.
    pub fn fingerprint<'a>(&self, parts: impl IntoIterator<Item = &'a [u8]>) -> String {
        let digest = parts
            .into_iter()
            .fold(Sha256::new(), |hash, part| hash.chain_update((part.len() as u64).to_le_bytes()).chain_update(part));
        let digest = digest.finalize();
        // The nonce comes from the content, so equal content gives an equal tag and no nonce is used for two messages.
        let nonce = XNonce::try_from(&digest[..24]).expect("a nonce has 24 bytes");
        hex::encode(self.cipher.encrypt(&nonce, Payload { msg: b"", aad: &digest }).expect("the message is empty"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vault() -> Vault {
        Vault::new(&SecretKey::from_hex(&SecretKey::generate_hex()).unwrap())
    }

    #[test]
    fn a_secret_opens_only_with_its_key_and_in_its_place() {
        let (right, wrong) = (vault(), vault());
        let sealed = right.seal("connection dw", "hunter2");
        assert!(!sealed.contains(&hex::encode("hunter2")));
        assert_eq!(right.open("connection dw", &sealed).unwrap(), "hunter2");
        assert!(right.open("connection other", &sealed).is_err());
        assert!(wrong.open("connection dw", &sealed).is_err());
    }

    #[test]
    fn a_fingerprint_depends_on_the_key_and_on_where_parts_end() {
        let (one, other) = (vault(), vault());
        assert_eq!(one.fingerprint([&b"ab"[..], b"c"]), one.fingerprint([&b"ab"[..], b"c"]));
        assert_ne!(one.fingerprint([&b"ab"[..], b"c"]), one.fingerprint([&b"a"[..], b"bc"]));
        assert_ne!(one.fingerprint([&b"ab"[..]]), other.fingerprint([&b"ab"[..]]));
    }
}
