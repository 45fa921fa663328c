//! Reads libpq's form of URL. No message repeats a value, since a mistyped URL can put its password anywhere.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Write;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use phaseline_spec::ServerUrl;
use tokio_postgres::Config;

use super::tls::{Mode, Tls};

/// Parameters that tokio-postgres reads as libpq does, with their defaults here.
const PASSED_ON: [(&str, Option<&str>); 11] = [
    ("user", None),
    ("password", None),
    ("dbname", None),
    ("application_name", Some("phaseline")),
    ("options", None),
    ("target_session_attrs", None),
    ("channel_binding", None),
    ("keepalives", None),
    ("keepalives_idle", Some("30")),
    ("keepalives_interval", Some("10")),
    ("keepalives_retries", Some("3")),
];
const OWN: [&str; 8] =
    ["host", "port", "sslmode", "sslrootcert", "sslcert", "sslkey", "connect_timeout", "transaction"];
const ENCODE: &str = "write special characters in a password percent-encoded, such as %2F for /";

/// What a URL's scheme says is at the other end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Product {
    PostgreSQL,
    Redshift,
}

impl Product {
    fn scheme(self) -> &'static str {
        if self == Self::Redshift { "redshift" } else { "postgres" }
    }

    fn port(self, text: &str) -> Result<u16, String> {
        match text {
            "" => Ok(if self == Self::Redshift { 5439 } else { 5432 }),
            _ => text.parse().map_err(|_| format!("a port is not a number; {ENCODE}")),
        }
    }

    fn parameters(self) -> Vec<&'static str> {
        let all = OWN.into_iter().chain(PASSED_ON.map(|(key, _)| key));
        // Redshift has no standbys to choose among.
        all.filter(|&key| self == Self::PostgreSQL || key != "target_session_attrs").collect()
    }
}

pub struct Address {
    pub product: Product,
    /// Tried in order. A host that starts with `/` is the folder of a Unix socket.
    pub hosts: Vec<(String, u16)>,
    /// All but the host and TLS.
    pub config: Config,
    pub tls: Tls,
    /// For each host, up to the end of the login.
    pub connect_timeout: Duration,
}

fn decoded(text: &str) -> Result<String, String> {
    percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| "a percent-encoded part is not UTF-8".into())
}

fn host_and_port(text: &str, product: Product) -> Result<(String, u16), String> {
    let (host, rest) = match text.strip_prefix('[').and_then(|text| text.split_once(']')) {
        Some((address, rest)) => (address, rest.strip_prefix(':').unwrap_or(rest)),
        None => text.split_once(':').unwrap_or((text, "")),
    };
    Ok((decoded(host)?, product.port(rest)?))
}

impl Address {
    pub fn parse(url: &str, product: Product) -> Result<Self, String> {
        Self::read(url, product).map_err(|why| format!("the {product:?} URL is not valid: {why}"))
    }

    fn read(url: &str, product: Product) -> Result<Self, String> {
        let (scheme, known) = (product.scheme(), product.parameters());
        let url = url.strip_prefix("//").ok_or_else(|| format!("it must start with {scheme}://"))?;
        let url = ServerUrl::cut(url);
        let ServerUrl { user, password, servers: hosts, database, .. } = url;
        if database.contains('@') {
            return Err(format!("it has an @ after a /; {ENCODE}"));
        }

        let mut values = BTreeMap::new();
        for (key, value) in [("user", user), ("password", password), ("dbname", database)] {
            values.insert(key, decoded(value)?);
        }
        let mut hosts = hosts.split(',').map(|text| host_and_port(text, product)).collect::<Result<Vec<_>, _>>()?;
        for pair in url.parameters() {
            let (key, value) = pair.ok_or_else(|| format!("a parameter has no value; {ENCODE}"))?;
            if !known.contains(&key) {
                return Err(format!("unknown parameter `{key}`; the parameters are {}", known.join(", ")));
            }
            values.insert(key, decoded(value)?);
        }
        values.retain(|_, value| !value.is_empty());

        if let Some(names) = values.get("host") {
            hosts = names.split(',').map(|name| (name.to_owned(), hosts[0].1)).collect();
        }
        if let Some(ports) = values.get("port") {
            for (host, text) in hosts.iter_mut().zip(ports.split(',').cycle()) {
                host.1 = product.port(text)?;
            }
        }
        if hosts.iter().any(|(host, _)| host.is_empty()) {
            return Err(format!("it names no host, as in {scheme}://user@host/database"));
        }
        let connect_timeout = match values.get("connect_timeout").map_or(Ok(10), |seconds| seconds.parse()) {
            Ok(0) => Duration::MAX,
            Ok(seconds) => Duration::from_secs(seconds),
            Err(_) => return Err("`connect_timeout` must be a whole number of seconds".into()),
        };
        Ok(Self { product, hosts, config: config(&values)?, tls: tls(&mut values)?, connect_timeout })
    }

    pub fn name(&self) -> String {
        let hosts: Vec<_> = self.hosts.iter().map(|(host, port)| format!("{host}:{port}")).collect();
        let database = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        format!("the {:?} database \"{database}\" at {}", self.product, hosts.join(", "))
    }
}

fn config(values: &BTreeMap<&str, String>) -> Result<Config, String> {
    let mut text = String::new();
    for (key, default) in PASSED_ON {
        if let Some(value) = values.get(key).map(String::as_str).or(default) {
            let _ = write!(text, "{key}='{}' ", value.replace('\\', "\\\\").replace('\'', "\\'"));
        }
    }
    text.parse().map_err(|error: tokio_postgres::Error| error.source().unwrap_or(&error).to_string())
}

fn tls(values: &mut BTreeMap<&str, String>) -> Result<Tls, String> {
    let roots = values.remove("sslrootcert");
    let system = roots.as_deref() == Some("system");
    let mode = match values.get("sslmode").map(String::as_str) {
        None if system => Mode::VerifyFull,
        Some("verify-full") => Mode::VerifyFull,
        Some(_) if system => return Err("`sslrootcert=system` needs `sslmode=verify-full`".into()),
        Some("verify-ca") => Mode::VerifyCa,
        Some("require") => Mode::Require,
        None | Some("prefer") => Mode::Prefer,
        Some("allow") => Mode::Allow,
        Some("disable") => Mode::Disable,
        Some(_) => return Err("`sslmode` must be disable, allow, prefer, require, verify-ca or verify-full".into()),
    };
    let identity = match (values.remove("sslcert"), values.remove("sslkey")) {
        (Some(certificate), Some(key)) => Some((certificate, key)),
        (None, None) => None,
        _ => return Err("`sslcert` and `sslkey` must be given together".into()),
    };
    Ok(Tls { mode, roots: roots.filter(|_| !system), identity })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_product_has_its_default_port() {
        for (product, port) in [(Product::PostgreSQL, 5432), (Product::Redshift, 5439)] {
            let hosts = Address::parse("//user@a,b:7/data", product).unwrap().hosts;
            assert_eq!(hosts, [("a".to_owned(), port), ("b".to_owned(), 7)]);
        }
    }
}
