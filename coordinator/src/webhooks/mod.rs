//! Tells registered addresses when a job ends.
//!
//! The committer queues a message with the job's end, and the [`sender`] of any coordinator posts it.

pub mod address;
pub mod body;
mod post;
pub mod sender;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chacha20poly1305::Key;
use chacha20poly1305::aead::Generate;
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use url::Url;

use crate::store::webhooks::StoredWebhook;
use crate::vault::{Vault, webhook_place};
use crate::{keys, store};

/// What is sealed of a webhook.
#[derive(Serialize, Deserialize)]
pub struct Endpoint {
    url: String,
    signing_key: Vec<u8>,
    /// It may reach any address.
    is_owners: bool,
}

impl Endpoint {
    pub fn new(url: Url, is_owners: bool) -> Self {
        Self { url: url.into(), signing_key: Key::generate().to_vec(), is_owners }
    }

    pub fn open(vault: &Vault, webhook: &StoredWebhook) -> store::Result<Self> {
        let opened = vault.open(&webhook_place(&webhook.project, &webhook.name), &webhook.sealed);
        let undecodable = |_| sqlx::Error::Decode(format!("the webhook `{}` cannot be decoded", webhook.name).into());
        serde_json::from_str(&opened.map_err(keys::lacking)?).map_err(undecodable)
    }

    /// Scheme, host and port.
    pub fn target(&self) -> String {
        Url::parse(&self.url).map(|url| url.origin().ascii_serialization()).unwrap_or_default()
    }

    /// This and the signature are as the Standard Webhooks specification has them.
    pub fn secret(&self) -> String {
        format!("whsec_{}", BASE64_STANDARD.encode(&self.signing_key))
    }

    fn signature(&self, id: &str, seconds: i64, body: &str) -> String {
        let mac = Hmac::<Sha256>::new_from_slice(&self.signing_key).expect("HMAC takes a key of any length");
        let signed = mac.chain_update(format!("{id}.{seconds}.{body}")).finalize();
        format!("v1,{}", BASE64_STANDARD.encode(signed.into_bytes()))
    }
}
