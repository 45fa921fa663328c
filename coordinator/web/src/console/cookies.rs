//! Reads and writes the console's cookies. Under TLS their names start with `__Host-`, so no other host can set them.

use axum::http::{HeaderMap, HeaderName, header};
use percent_encoding::percent_decode_str;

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
    pub fn new(headers: &HeaderMap, port_is_tls: bool) -> Self {
        let all = |name: &str| -> Vec<_> {
            headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())).collect()
        };
        let says = |name, word| all(name).iter().any(|value| value.to_lowercase().replace('"', "").contains(word));
        let is_tls = port_is_tls || says("x-forwarded-proto", "https") || says("forwarded", "proto=https");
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_tls_cookies_are_secure_and_only_this_hosts_are_read() {
        for (port_is_tls, (name, value), is_secure, reads_plain) in [
            (false, ("origin", "http://here"), false, true),
            (true, ("accept", "*/*"), true, false),
            (false, ("x-forwarded-proto", "HTTPS"), true, false),
            (false, ("forwarded", "for=a;proto=\"https\""), true, false),
            (false, ("origin", "https://here"), true, true),
        ] {
            let headers = [(name, value), ("cookie", "ab=0; a=1; __Host-b=x%3By; b=2")];
            let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            let cookies = Cookies::new(&headers, port_is_tls);
            let line = cookies.set("b", "x;y").1;
            assert_eq!(
                (line.starts_with("__Host-b=x%3By;"), line.ends_with("; Secure")),
                (is_secure, is_secure),
                "{line}"
            );
            assert_eq!(cookies.get("a").as_deref(), reads_plain.then_some("1"), "{name}");
            assert_eq!(cookies.get("b").as_deref(), Some("x;y"));
        }
    }
}
