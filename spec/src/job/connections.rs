//! Connections: the names that steps use, and the file's own URLs, which never leave the client.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::fields::Field;
use super::settings::verbatim;
use super::{Located, Reader};
use crate::diagnostic::{Fault, shown};
use crate::yaml::{Node, Tree, Value};
use crate::{ConnectionInfo, Diagnostic, Surroundings, sql};

const RESERVED_IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const NAME_RULE: &str = "a connection's name is made of letters, digits, -, _ and .";

type Escape = fn(&str) -> Cow<'_, str>;

impl Reader<'_> {
    /// A bad name is never shown, since it is most often a URL.
    pub(super) fn connection_name(&mut self, field: Field<'_>) -> Option<Located> {
        let text = self.text(field)?;
        if !is_name(&text) {
            let hint = "a URL goes under `connections`, and the step gives the name that it has there";
            return self.faults.refuse(Fault::new(field.node.at, NAME_RULE).hint(hint));
        }
        Some(Located { text, at: field.node.at })
    }

    /// `for_files` is `None` where a fault hides what the step does.
    pub(super) fn check_connection(
        &mut self,
        name: &Located,
        surroundings: &Surroundings<'_>,
        for_files: Option<bool>,
    ) -> Option<()> {
        let fault = |flaw| Fault::new(name.at, format!("the connection {} {flaw}", shown(&name.text)));
        let fault = match (surroundings.connections.get(&name.text), for_files) {
            (Some(ConnectionInfo::Storage), Some(false)) => {
                fault("holds files, and is no database").hint("SQL and `table` need a database; use it with `file`")
            }
            (Some(ConnectionInfo::Database { .. }), Some(true)) => fault("is a database, and holds no files")
                .hint("name an s3, gs, az or file connection, or none for a path relative to the job file"),
            (Some(_), _) => return Some(()),
            (None, _) if self.faults.is_full() => return None,
            (None, _) => {
                let known = surroundings.connections.keys().map(String::as_str);
                let fault = Fault::new(name.at, format!("there is no connection {}", shown(&name.text)));
                let remedy = surroundings.missing_connection_hint.replace("{name}", &name.text);
                fault.suggest(&name.text, "known connections", known).and(remedy)
            }
        };
        self.faults.refuse(fault)
    }

    pub(super) fn refuse_connections(&mut self, field: Field<'_>) {
        if !field.node.is_null() && !matches!(&field.node.value, Value::Map(entries) if entries.is_empty()) {
            let fault = Fault::new(field.key_at, "a job that is sent to a coordinator cannot hold `connections`");
            self.faults.add(fault.hint("remove them, and register each with `phaseline connection add NAME URL`"));
        }
    }

    pub(super) fn connection_urls(&mut self, field: Field<'_>) -> BTreeMap<String, Result<String, Diagnostic>> {
        let mut urls = BTreeMap::new();
        for entry in self.entries(field, "a map of names to URLs").unwrap_or_default() {
            let name = entry.name();
            if self.lacks_colon(entry) {
                let fault = Fault::new(field.node.at, "each of `connections` is a name, a colon, a space and a URL");
                self.faults.add(fault.hint("inside { } a comma ends a value, so put quotes around the URL"));
            } else if !is_name(name) {
                self.faults.add(Fault::new(entry.key.at, NAME_RULE));
            } else if let Some(template) = entry.value.text().filter(|_| !entry.value.is_null()) {
                let fault = |why| Fault::new(entry.value.at, format!("connection `{name}`: {why}"));
                let url = self.url(template.trim()).map_err(|why| fault(why).in_file(self.document.file_name));
                urls.insert(name.to_owned(), url);
            } else {
                let message = format!("connection `{name}` takes a URL, not {}", entry.value.shape());
                self.faults.add(Fault::new(entry.key.at, message).hint("write postgres://user@host/database"));
            }
        }
        urls
    }

    fn url(&self, template: &str) -> Result<String, String> {
        let mut url = String::new();
        for (part, escape) in url_parts(template) {
            url += &sql::expand(part, self.scope(), escape).map_err(|(_, message)| message)?.text;
        }
        // The client makes a relative folder absolute.
        if url.strip_prefix("file:").is_some_and(|path| !path.starts_with('/')) {
            return Ok(url);
        }
        ConnectionInfo::from_url(&url).map(|_| url)
    }

    /// The document without its `connections` or the comments among them. Everything else keeps its line and column.
    pub(super) fn blank_connections(&mut self, tree: &Tree) -> String {
        let text = self.document.text;
        let Some(bytes) = connections_bytes(&tree.root) else { return text.to_owned() };
        for alias in &tree.aliases {
            if bytes.contains(&alias.offset) != bytes.contains(&alias.anchor_offset) {
                let fault = Fault::new(alias.at, "an alias cannot lead into or out of `connections`");
                self.faults.add(fault.hint("`connections` is cut from the job before it is sent; write the value out"));
            }
        }
        let cut = &text[bytes.clone()];
        let last_line = cut.rfind(['\n', '\r']).map_or(cut, |end| &cut[end + 1..]);
        // Spaces on an emptied line would become part of a block scalar above it.
        let padding = if bytes.end < text.len() { last_line.chars().count() } else { 0 };
        let mut blanked = text[..bytes.start].to_owned();
        blanked.extend(cut.matches(['\n', '\r']));
        blanked + &" ".repeat(padding) + &text[bytes.end..]
    }
}

/// From the key up to the next one, which takes along the comma of a flow map.
fn connections_bytes(root: &Node) -> Option<Range<usize>> {
    let Value::Map(entries) = &root.value else { return None };
    let mut keys = entries.iter().skip_while(|entry| entry.name() != "connections").map(|entry| entry.key.bytes.start);
    let start = keys.next()?;
    Some(start..keys.next().filter(|&next| next > start).unwrap_or(root.bytes.end).max(start))
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
}

/// A token in the user, the password or an option's value is one value, and is encoded. Elsewhere it is URL text.
fn url_parts(template: &str) -> Vec<(&str, Escape)> {
    let (address, query) = template.split_at(template.find('?').unwrap_or(template.len()));
    let start = address.find("://").map_or(0, |scheme| scheme + 3);
    let has_user = start > 0 && !address.starts_with("sqlite:") && !address.starts_with("file:");
    let end = address.rfind('@').filter(|&end| has_user && end > start).unwrap_or(start);
    let mut parts: Vec<(&str, Escape)> =
        vec![(&address[..start], verbatim), (&address[start..end], encode), (&address[end..], verbatim)];
    for option in query.split_inclusive('&') {
        let (key, value) = option.split_at(option.find('=').unwrap_or(option.len()));
        parts.extend([(key, verbatim as Escape), (value, encode)]);
    }
    parts
}

fn encode(value: &str) -> Cow<'_, str> {
    utf8_percent_encode(value, RESERVED_IN_URL).into()
}
