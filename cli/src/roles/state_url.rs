//! The state database's URL, and its TLS.

use anyhow::{Context, Result, bail};
use phaseline_proto::tls::{Advice, ClientTls, Identity, PemFile};
use url::Url;

const ADVICE: Advice = Advice { authority: "sslrootcert", identity: "sslcert", plain: "sslmode=disable" };

/// A URL that asks for TLS in any way gets `verify-full`: under `require`, sqlx takes any certificate at all.
pub fn checked(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| ["postgres", "postgresql"].contains(&url.scheme()));
    let mut url = url.context("PHASELINE_DATABASE_URL must be postgres://USER:PASSWORD@HOST/DATABASE")?;
    // As sqlx reads them: the last of several spellings, or else libpq's variable.
    let value = |names: &[&str]| {
        let given = url.query_pairs().filter(|(name, _)| names.contains(&&**name)).last();
        given
            .map(|(_, value)| value.into_owned())
            .or_else(|| std::env::var(format!("PG{}", names[0].to_uppercase())).ok())
    };
    let file = |names: &[&'static str]| value(names).map(|path| PemFile { setting: names[0], path: path.into() });
    let identity = match (file(&["sslcert", "ssl-cert"]), file(&["sslkey", "ssl-key"])) {
        (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
        (None, None) => None,
        _ => bail!("PHASELINE_DATABASE_URL needs sslcert and sslkey together"),
    };
    let files = ClientTls { authority: file(&["sslrootcert", "ssl-root-cert", "ssl-ca"]), identity };
    let wants_tls = match value(&["sslmode", "ssl-mode"]).map(|mode| mode.to_lowercase()).as_deref() {
        Some("disable") => false,
        None | Some("allow" | "prefer") => files.any_file().is_some(),
        Some("require" | "verify-ca" | "verify-full") => true,
        Some(_) => bail!("PHASELINE_DATABASE_URL has an unknown sslmode; write verify-full, or disable"),
    };
    if wants_tls {
        // sqlx would not say which file is at fault.
        files.config().map_err(anyhow::Error::msg).context("PHASELINE_DATABASE_URL")?;
        url.query_pairs_mut().append_pair("sslmode", "verify-full");
    }
    Ok(url)
}

/// Puts a failure of TLS at start into plain words.
pub fn explain(error: anyhow::Error) -> anyhow::Error {
    match error.chain().find_map(|cause| ADVICE.explain(cause.downcast_ref()?)) {
        Some(reason) => anyhow::anyhow!("{error}: {reason}"),
        None => error,
    }
}
