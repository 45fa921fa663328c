//! Reads and writes the console's cookies. Under TLS their names start with `__Host-`, so no other host can set them.

use axum::http::{HeaderMap, HeaderName, header};
use percent_encoding::percent_decode_str;

use super::Console;
use super::show::encoded;

pub const SESSION: &str = "phaseline-session";
/// Ties the sign-in form to one browser.
pub const VISIT: &str = "phaseline-visit";
pub const NOTICE: &str = "phaseline-notice";

const HOST_ONLY: &str = "__Host-";

pub struct Cookies {
    sent: String,
    is_tls: bool,
    /// A proxy that does not say so is betrayed by the origin of a form.
    may_be_tls: bool,
}

impl Cookies {
    pub fn new(headers: &HeaderMap, console: &Console) -> Self {
        let all = |name: &str| -> Vec<_> {
            headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())).collect()
        };
        let says = |name, word| all(name).iter().any(|value| value.to_lowercase().replace('"', "").contains(word));
        let is_tls = console.tls || says("x-forwarded-proto", "https") || says("forwarded", "proto=https");
        Self { sent: all("cookie").join(";"), is_tls, may_be_tls: is_tls || says("origin", "https://") }
    }

    pub fn get(&self, name: &str) -> Option<String> {
        let value = self.raw(HOST_ONLY, name).or_else(|| self.raw("", name).filter(|_| !self.is_tls))?;
        Some(percent_decode_str(value).decode_utf8_lossy().into())
    }

    /// Until the browser closes.
    pub fn set(&self, name: &str, value: &str) -> (HeaderName, String) {
        line(self.may_be_tls, name, &encoded(value))
    }

    pub fn clear(&self, name: &str) -> (HeaderName, String) {
        line(self.is_tls || self.raw(HOST_ONLY, name).is_some(), name, "; Max-Age=0")
    }

    fn raw(&self, prefix: &str, name: &str) -> Option<&str> {
        self.sent.split(';').find_map(|pair| pair.trim().strip_prefix(prefix)?.strip_prefix(name)?.strip_prefix('='))
    }
}

/// `Lax`, so that a link in an alert opens its job.
fn line(secure: bool, name: &str, value: &str) -> (HeaderName, String) {
    let (prefix, flag) = if secure { (HOST_ONLY, "; Secure") } else { ("", "") };
    (header::SET_COOKIE, format!("{prefix}{name}={value}; Path=/; HttpOnly; SameSite=Lax{flag}"))
}
