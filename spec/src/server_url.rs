//! Cuts up the URL of a database server. The drivers and the check of what a URL reaches must cut it alike.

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

    /// Names and values; `None` for a parameter with no `=`.
    pub fn parameters(&self) -> impl Iterator<Item = Option<(&'a str, &'a str)>> {
        self.query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('='))
    }
}
