//! What a connection's URL tells the compiler.

use crate::sql::Dialect;
use crate::{StorageKind, StorageUrl};

/// Those that a URL can have.
pub(crate) const DIALECTS: &[Dialect] = &[
    Dialect::Postgres,
    Dialect::Mysql,
    Dialect::Redshift,
    Dialect::SqlServer,
    Dialect::Synapse,
    Dialect::Oracle,
    Dialect::Sqlite,
];

/// The part of a connection's URL that shapes a plan. Holds no secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConnectionInfo {
    Database {
        dialect: Dialect,
        /// The URL says `transaction=none`.
        autocommit: bool,
    },
    Storage,
}

impl ConnectionInfo {
    /// The error never repeats the URL, which may hold a password.
    pub fn from_url(url: &str) -> Result<Self, String> {
        if StorageKind::of_url(url).is_some() {
            return StorageUrl::parse(url).map(|_| Self::Storage);
        }
        let (address, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        let (scheme, rest) = address.split_once(':').unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let dialect = match scheme.as_str() {
            "postgres" | "postgresql" if rest.starts_with("//") => Dialect::Postgres,
            "redshift" if rest.starts_with("//") => Dialect::Redshift,
            "sqlserver" if rest.starts_with("//") => Dialect::SqlServer,
            "synapse" if rest.starts_with("//") => Dialect::Synapse,
            "oracle" if rest.starts_with("//") => Dialect::Oracle,
            "mysql" | "mariadb" if rest.starts_with("//") => Dialect::Mysql,
            "sqlite" if !rest.trim_start_matches('/').is_empty() => Dialect::Sqlite,
            _ => {
                return Err("a connection is a URL such as postgres://user@host/database, sqlite:relative.db, \
                            sqlite:///absolute.db or s3://bucket/prefix"
                    .to_owned());
            }
        };
        let autocommit = match query.rsplit('&').find_map(|option| option.strip_prefix("transaction=")) {
            None | Some("auto") => false,
            Some("none") => true,
            Some(_) => return Err("the `transaction` option of a connection's URL is `auto` or `none`".to_owned()),
        };
        Ok(Self::Database { dialect, autocommit })
    }
}
