//! What can be told from a connection's URL.

/// The URL without password and options. URL parsers refuse lists of hosts, so this cuts the text.
pub fn target(url: &str) -> String {
    let (head, options) = url.split_once('?').unwrap_or((url, "none="));
    let (scheme, rest) = head.split_once(':').unwrap_or((head, ""));
    let is_option = |text: &str| text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    if !options.split_once('=').is_some_and(|(key, _)| is_option(key)) {
        // The `?` may be inside a password.
        return format!("{scheme}:…");
    }
    match rest.rsplit_once('@') {
        Some((user, host)) => format!("{scheme}:{}@{host}", user.split(':').next().unwrap_or_default()),
        None => head.into(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_target_holds_no_password() {
        for (url, target) in [
            ("postgres://etl:s3cret@a:1,b:2/dw?sslmode=require", "postgres://etl@a:1,b:2/dw"),
            ("postgres://etl:s3@c/r:et@db/dw", "postgres://etl@db/dw"),
            ("postgres://db/dw?password=s3@cret", "postgres://db/dw"),
            ("postgres://etl:s3?cret@db/dw", "postgres:…"),
            ("sqlite:///data/a.db", "sqlite:///data/a.db"),
        ] {
            assert_eq!(super::target(url), target);
        }
    }
}
