//! Cuts up the URL of a database server. The drivers and the check of what a URL reaches must cut it alike.

use crate::sql::Dialect;

const ENCODE: &str = "write special characters in a password percent-encoded, such as %2F for /";

/// No part is decoded, and each may be empty. It has no `Debug`, since it holds secrets.
pub struct ServerUrl<'a> {
    pub user: &'a str,
    pub password: &'a str,
    /// Hosts, each perhaps with a port.
    pub servers: &'a str,
    pub database: &'a str,
    query: &'a str,
}

impl<'a> ServerUrl<'a> {
    /// `text` is what follows `scheme://`.
    pub fn cut(text: &'a str) -> Self {
        let before_path = text.split('/').next().unwrap_or_default();
        let (login, rest) = before_path.rfind('@').map_or(("", text), |at| (&text[..at], &text[at + 1..]));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (servers, database) = place.split_once('/').unwrap_or((place, ""));
        Self { user, password, servers, database, query }
    }

    /// Why no driver of `dialect` could use it. Completes "the URL …", and repeats nothing of it.
    pub fn fault(&self, dialect: Dialect) -> Option<String> {
        let is_like_postgres = matches!(dialect, Dialect::Postgres | Dialect::Redshift);
        let hosts_and_ports = self.servers.split(',').map(|server| match server.rsplit_once(']') {
            Some((address, rest)) => (address, rest.strip_prefix(':').unwrap_or(rest)),
            None => server.split_once(':').unwrap_or((server, "")),
        });
        let (hosts, ports): (Vec<_>, Vec<_>) = hosts_and_ports.unzip();
        let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-".contains(&byte));
        let names_host = is_like_postgres && self.parameters().flatten().any(|(name, _)| name == "host");
        Some(if self.database.contains('@') {
            format!("has an @ after a /; {ENCODE}")
        } else if [self.servers, self.database].iter().any(|part| part.contains(['&', ';']) && part.contains('=')) {
            "has a parameter before its `?`; write the first after `?`, and the others after `&`".into()
        } else if ports.iter().any(|port| !port.is_empty() && port.parse::<u16>().is_err()) {
            format!("has a port that is not a number up to 65535; put an @ before the host, and {ENCODE}")
        } else if !self.parameters().all(|pair| pair.is_some_and(|(name, _)| is_name(name))) {
            format!("has a parameter that is not written as name=value; {ENCODE}")
        } else if hosts.contains(&"") && !names_host {
            "names no host, as in //user@host/database".into()
        } else if self.servers.contains([' ', '\\']) || (hosts.len() > 1 && !is_like_postgres) {
            "must give its server as host or host:port".into()
        } else if matches!(dialect, Dialect::SqlServer | Dialect::Synapse) && [self.user, self.database].contains(&"") {
            "must name a login and a database, as in //user:password@host/database".into()
        } else if dialect == Dialect::Oracle && [self.user, self.password].contains(&"") {
            "must have a user and a password, as in oracle://user:password@host/service".into()
        } else {
            return None;
        })
    }

    /// Names and values; `None` for a parameter with no `=`.
    pub fn parameters(&self) -> impl Iterator<Item = Option<(&'a str, &'a str)>> {
        self.query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('='))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_that_no_driver_could_use_has_a_fault() {
        for (dialect, url, says) in [
            (Dialect::Postgres, "u:p%2F?w@a:1,[::1]:2/dw?sslmode=require&options=-c%20a=b", ""),
            (Dialect::Postgres, "/dw?host=/run&password=a/b@c", ""),
            (Dialect::Mysql, "u@[::1]/r&d?ssl-mode=required", ""),
            (Dialect::Postgres, "u:12/hush@h:1/x", "%2F"),
            (Dialect::Postgres, "u:12/a?hush@h/x", "name=value"),
            (Dialect::Postgres, "u@h/x&password=hush", "before its `?`"),
            (Dialect::SqlServer, "h;user=u;password=hush", "before its `?`"),
            (Dialect::Mysql, "u:hush/x", "port"),
            (Dialect::Mysql, "u:hush@h:70000/x", "port"),
            (Dialect::Mysql, "u:hush@/x", "no host"),
            (Dialect::SqlServer, "u:hush@h,1433/x", "host:port"),
            (Dialect::Synapse, "u:hush@h", "a database"),
            (Dialect::Oracle, "u@h/x", "a password"),
        ] {
            let fault = ServerUrl::cut(url).fault(dialect).unwrap_or_default();
            assert!(fault.contains(says) && fault.is_empty() == says.is_empty(), "{url}: {fault}");
            assert!(!fault.contains("hush"), "{fault}");
        }
    }
}
