//! Whether a connection would lend a job the worker's own files or identity. What is not known to be harmless does.

use crate::sql::Dialect;
use crate::{ConnectionInfo, Credentials, ServerUrl, StorageKind, StorageUrl};

/// Parameters of any driver whose value, whatever it is, means nothing on the worker.
const HARMLESS: &[&str] = &[
    "application_intent",
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "encrypt",
    "host_name_in_certificate",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "options",
    "password",
    "port",
    "ssl-mode",
    "sslmode",
    "target_session_attrs",
    "time_zone",
    "transaction",
    "trust_server_certificate",
];
const SOCKET: &str = "has a host that is no plain name or address, and so may be a Unix socket of the worker";
const NO_USER: &str = "names no user, and so may log in as the worker";
const UNKNOWN: &str = "has a parameter that is not known to leave the worker's files alone";

/// Completes "the URL …", and repeats nothing of it. `None` if all that the connection needs is in its URL.
pub fn worker_reach(url: &str) -> Option<&'static str> {
    match (ConnectionInfo::from_url(url), url.trim().split_once("://")) {
        (Ok(ConnectionInfo::Storage), _) => StorageUrl::parse(url).map_or(Some(UNKNOWN), |url| of_storage(&url)),
        (Ok(ConnectionInfo::Database { dialect: Dialect::Sqlite, .. }), _) => Some("names a file of the worker"),
        (Ok(ConnectionInfo::Database { .. }), Some((_, rest))) => of_server(&ServerUrl::cut(rest)),
        _ => Some("cannot be read"),
    }
}

fn of_storage(url: &StorageUrl) -> Option<&'static str> {
    match url.credentials {
        _ if url.kind == StorageKind::Folder => Some("names a folder of the worker"),
        Credentials::Ambient => Some("uses the worker's own cloud credentials"),
        // Any name can resolve to that service, and it speaks nothing else.
        _ if url.options.get("allow_http").is_some_and(|said| said == "true") => {
            Some("allows plain HTTP, by which a cloud's metadata service hands out the worker's role")
        }
        Credentials::Given | Credentials::Anonymous => None,
    }
}

fn of_server(url: &ServerUrl<'_>) -> Option<&'static str> {
    let is_plain = |hosts: &str| hosts.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:,[]".contains(&byte));
    let mut user = url.user;
    for parameter in url.parameters() {
        match parameter {
            Some(("user", name)) => user = name,
            Some(("host", hosts)) if !is_plain(hosts) => return Some(SOCKET),
            Some(("host", _) | ("sslrootcert", "system") | ("protocol", "tcp")) => {}
            Some((name, _)) if HARMLESS.contains(&name) => {}
            Some(("sslrootcert" | "sslcert" | "sslkey" | "ssl-ca" | "ssl-cert" | "ssl-key" | "ca_file", _)) => {
                return Some("names a certificate or key file of the worker");
            }
            // With no `wallet`, Oracle's client takes the one that the worker is set up with.
            Some(("wallet" | "protocol" | "server_dn", _)) => return Some("uses an Oracle wallet of the worker"),
            _ => return Some(UNKNOWN),
        }
    }
    if is_plain(url.servers) { user.is_empty().then_some(NO_USER) } else { Some(SOCKET) }
}

#[cfg(test)]
mod tests {
    use super::worker_reach;

    #[test]
    fn a_url_that_holds_all_it_needs_reaches_nothing() {
        for url in [
            "postgres://etl:p%2Fw@a:1,[::1]:2/dw?sslmode=verify-full&sslrootcert=system&transaction=none",
            " POSTGRESQL:///dw?host=db&user=etl&password=/a/b ",
            "redshift://etl:pw@db/dw",
            "mysql://etl:pw@db/dw?ssl-mode=verify_identity&time_zone=Europe/Berlin",
            "sqlserver://etl:pw@db/dw?encrypt=strict",
            "oracle://etl:pw@db/dw?protocol=tcp",
            "s3://id:key@bucket?endpoint=https://store.example.com",
            "gs://bucket?credentials=anonymous",
            "az://box?account=a&sas_token=b",
        ] {
            assert_eq!(worker_reach(url), None, "{url}");
        }
    }

    #[test]
    fn any_other_reaches_the_worker() {
        for (url, says) in [
            ("sqlite:a.db", "a file"),
            ("SQLite:///a.db", "a file"),
            ("file:///data", "a folder"),
            ("s3://bucket?credentials=ambient", "cloud credentials"),
            ("az://box?account=a&credentials=%61mbient", "cloud credentials"),
            ("s3://bucket?credentials=anonymous&endpoint=http://store&allow_http=true", "plain HTTP"),
            ("s3://bucket", "cannot be read"),
            ("postgres://etl@%2Frun%2Fpostgresql/dw", "socket"),
            ("postgres://etl@db,%2frun/dw", "socket"),
            ("postgres://etl@db/dw?host=db,/run", "socket"),
            ("postgres://db/dw", "no user"),
            ("postgres://etl@db/dw?user=", "no user"),
            ("postgres://etl@db/dw?sslrootcert=system&sslrootcert=/a", "certificate"),
            ("redshift://etl@db/dw?sslcert=a&sslkey=b", "certificate"),
            ("mariadb://etl@db?ssl-ca=a", "certificate"),
            ("synapse://etl@db/dw?ca_file=a", "certificate"),
            ("oracle://etl:pw@db/dw?wallet=/a", "wallet"),
            ("oracle://etl:pw@db/dw?protocol=tcps", "wallet"),
            ("postgres://etl@db/dw?passfile=a", "not known"),
            ("postgres://etl@db/dw?%73slkey=a", "not known"),
            ("mysql://etl@db/dw?socket", "not known"),
            ("odbc://etl@db/dw", "cannot be read"),
        ] {
            assert!(worker_reach(url).is_some_and(|reach| reach.contains(says)), "{url}: {:?}", worker_reach(url));
        }
    }
}
