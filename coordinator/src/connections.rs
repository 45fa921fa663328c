//! What can be told from a connection's URL.

/// The URL without password and options. URL parsers refuse lists of hosts, so this cuts the text.
pub fn target(url: &str) -> String {
    let (head, options) = url.split_once('?').unwrap_or((url, "none="));
    let (scheme, rest) = head.split_once(':').unwrap_or((head, ""));
    if matches!(&*scheme.to_ascii_lowercase(), "sqlite" | "file") {
        return head.into();
    }
    let (user, place) = match rest.rsplit_once('@') {
        Some((login, place)) => (format!("{}@", login.split(':').next().unwrap_or_default()), place),
        None => ("//".into(), rest.strip_prefix("//").unwrap_or(rest)),
    };
    let is_option = |text: &str| text.bytes().all(|byte| byte.is_ascii_lowercase() || b"_-".contains(&byte));
    let has_sound_port = |server: &str| {
        let port = server.rsplit(']').next().and_then(|rest| rest.split_once(':'));
        port.is_none_or(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()))
    };
    // In any other shape, such as `host;password=…` or a password with a `?`, the password could be anywhere.
    let is_plain = options.split_once('=').is_some_and(|(key, _)| is_option(key))
        && place.split('/').next().unwrap_or_default().split(',').all(has_sound_port)
        && ![user.as_str(), place]
            .iter()
            .any(|part| part.contains(';') || part.to_ascii_lowercase().contains("password="));
    if is_plain { format!("{scheme}:{user}{place}") } else { format!("{scheme}:…") }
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
            ("postgres://etl:s3?cr=et@db/dw", "postgres:…"),
            ("postgres://etl:s3cret/dw", "postgres:…"),
            ("postgres://db/dw&password=s3cret", "postgres:…"),
            ("sqlserver://db;user=etl;pwd=s3cret", "sqlserver:…"),
            ("mysql://etl:s3cret@[::1]:1/dw?ssl-mode=required", "mysql://etl@[::1]:1/dw"),
            ("sqlite:///data/a.db", "sqlite:///data/a.db"),
        ] {
            assert_eq!(super::target(url), target);
        }
    }
}
