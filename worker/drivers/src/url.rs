//! Reads the URL of a database on one server. No message repeats a value, since a mistyped URL can put its password anywhere.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use phaseline_spec::ServerUrl;

const ALWAYS_KNOWN: [&str; 2] = ["connect_timeout", "transaction"];
const ENCODE: &str = "write special characters in a password percent-encoded, such as %2F for /";

/// Each part is decoded, and all but the host may be empty.
pub struct Url {
    pub user: String,
    pub password: String,
    pub host: String,
    pub port: Option<u16>,
    pub database: String,
    parameters: BTreeMap<String, String>,
}

fn decoded(text: &str) -> Result<String, String> {
    percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| "a percent-encoded part is not UTF-8".into())
}

impl Url {
    /// `url` is what follows the scheme and its colon.
    pub fn parse(url: &str, known_parameters: &[&str]) -> Result<Self, String> {
        let url = url.strip_prefix("//").ok_or("its scheme must be followed by //")?;
        let url = ServerUrl::cut(url);
        let ServerUrl { user, password, servers: server, database, .. } = url;
        if database.contains('@') {
            return Err(format!("it has an @ after a /; {ENCODE}"));
        }
        let (host, port) = match server.strip_prefix('[').and_then(|text| text.split_once(']')) {
            Some((address, rest)) => (address, rest.strip_prefix(':').unwrap_or(rest)),
            None => server.split_once(':').unwrap_or((server, "")),
        };
        if host.is_empty() {
            return Err("it names no host, as in //user@host/database".into());
        }
        let port = (!port.is_empty()).then(|| port.parse().map_err(|_| format!("its port is not a number; {ENCODE}")));
        let (known, mut parameters) = ([known_parameters, &ALWAYS_KNOWN].concat(), BTreeMap::new());
        for pair in url.parameters() {
            let (key, value) = pair.ok_or_else(|| format!("a parameter has no value; {ENCODE}"))?;
            if !known.contains(&key) {
                return Err(format!("unknown parameter `{key}`; the parameters are {}", known.join(", ")));
            }
            parameters.insert(key.to_owned(), decoded(value)?);
        }
        let [user, password, host, database] = [user, password, host, database].map(decoded);
        Ok(Self {
            user: user?,
            password: password?,
            host: host?,
            port: port.transpose()?,
            database: database?,
            parameters,
        })
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Up to the end of the login.
    pub fn connect_timeout(&self) -> Result<Duration, String> {
        match self.parameter("connect_timeout").map_or(Ok(10), str::parse) {
            Ok(0) => Ok(Duration::MAX),
            Ok(seconds) => Ok(Duration::from_secs(seconds)),
            Err(_) => Err("`connect_timeout` must be a whole number of seconds".into()),
        }
    }
}
