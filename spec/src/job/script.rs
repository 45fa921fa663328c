//! A step's SQL: from the job file or from a file of its own, to a split script.

use std::borrow::Cow;
use std::collections::BTreeMap;

use encoding_rs::{Encoding, UTF_8};

use super::fields::{Field, Fields};
use super::{Located, Reader};
use crate::Diagnostic;
use crate::diagnostic::{Fault, shown};
use crate::sql::{Dialect, Origin, Scope, Script};
use crate::yaml::{Mark, Node, Style};

/// Over the whole job; a file counts each time that it is used.
const MOST_SCRIPT_BYTES: usize = 2 * crate::sql::MAX_SCRIPT_BYTES;
const UNSET_VARIABLE: &str = "the environment parameter ";
const NO_ENVIRONMENT: &str = "a job on a cluster cannot see the environment that it was submitted from; an admin stores \
                              a value with `phaseline env set`, or declare a parameter with `secret: true`";

type Parse = fn(&str, Dialect, Origin, Option<Scope<'_>>) -> Result<Script, Diagnostic>;

pub struct Source<'n> {
    pub text: Text<'n>,
    pub tokens: bool,
}

pub enum Text<'n> {
    Inline(&'n Node),
    File(Located),
    Attached { name: String, sql: String },
}

impl Source<'_> {
    pub fn at(&self) -> Mark {
        match &self.text {
            Text::Inline(node) => node.at,
            Text::File(path) => path.at,
            Text::Attached { .. } => Mark::default(),
        }
    }
}

impl Reader<'_> {
    pub(super) fn source<'n>(&mut self, fields: &Fields<'n>) -> Option<Source<'n>> {
        let tokens = fields.get("tokens").is_none_or(|field| self.boolean(field) == Some(true));
        let text = match ["sql", "check", "where"].into_iter().find_map(|key| fields.get(key)) {
            Some(field) => Text::Inline(self.inline_sql(field)?),
            None => Text::File(self.path(fields.get("sql_file")?)?),
        };
        Some(Source { text, tokens })
    }

    /// Refuses SQL that YAML has changed in a way that could change what it does.
    fn inline_sql<'n>(&mut self, field: Field<'n>) -> Option<&'n Node> {
        let (node, sql) = (field.node, self.spelling(field)?);
        let written = self.written(node);
        let use_a_block = format!("write the script as a block, on the lines under `{}: |`", field.name);
        let rest = self.document.text.get(node.bytes.end..).unwrap_or_default();
        let fault = if node.plain().is_some()
            && let Some(at) = comment_after(node.at, written, rest, field.key_at.column)
        {
            Fault::new(at, "YAML takes ` #` for a comment, and would cut the SQL here")
                .hint(format!("{use_a_block}, or put a YAML comment on a line above"))
        } else if node.style() != Some(Style::Literal)
            && let Some(at) = folded_comment(node.at, written, sql)
        {
            Fault::new(at, "YAML joins these lines, so this `--` comment would swallow the next one").hint(use_a_block)
        } else {
            return Some(node);
        };
        self.faults.refuse(fault)
    }

    /// The script in each of `dialects` that can read it; the first one's fault counts if none can.
    /// `None` with no fault if this is an outline, and the script needs what only the coordinator has.
    pub(super) fn scripts(
        &mut self,
        source: &Source<'_>,
        dialects: &[Dialect],
        parse: Parse,
    ) -> Option<BTreeMap<Dialect, Script>> {
        let (text, origin) = match &source.text {
            Text::Inline(node) => {
                let is_block = matches!(node.style(), Some(Style::Literal | Style::Folded));
                let file = self.document.file_name.to_owned();
                let line_for_line = node.style() == Some(Style::Literal);
                (Cow::Borrowed(node.text()?), Origin { file, line: node.at.line + u32::from(is_block), line_for_line })
            }
            Text::File(path) => {
                (self.script_file(path)?, Origin { file: path.text.clone(), line: 1, line_for_line: true })
            }
            Text::Attached { name, sql } => {
                let sql = Cow::Borrowed(sql.trim_start_matches('\u{feff}'));
                (sql, Origin { file: name.clone(), line: 1, line_for_line: true })
            }
        };
        let lacks_env = self.surroundings.is_none() && text.contains("${env.");
        // A query on the engine is checked against the datasets, whose names a stand-in would miss.
        let lacks_value = dialects == [Dialect::Engine] && self.awaited.is_used_in(&text);
        if source.tokens && (lacks_env || lacks_value || self.broken.is_used_in(&text)) {
            return None;
        }
        let (mut scripts, mut first_fault) = (BTreeMap::new(), None);
        for &dialect in dialects {
            match parse(&text, dialect, origin.clone(), source.tokens.then(|| self.scope())) {
                Ok(script) if script.statements.is_empty() => {}
                Ok(script) => drop(scripts.insert(dialect, script)),
                Err(diagnostic) => first_fault = first_fault.or(Some(diagnostic)),
            }
        }
        match first_fault {
            _ if !scripts.is_empty() => Some(scripts),
            Some(mut diagnostic) => {
                if self.document.env.is_empty()
                    && !self.occasion.is_saving
                    && diagnostic.message.starts_with(UNSET_VARIABLE)
                {
                    diagnostic.hint = Some(NO_ENVIRONMENT.to_owned());
                }
                self.refuse_in_script(source, diagnostic)
            }
            None => {
                let fault = Fault::new(source.at(), "this script has no statement");
                self.faults.refuse(match source.text {
                    Text::Attached { .. } => fault,
                    _ => fault.hint("to switch a step off, give it `execution: disabled`"),
                })
            }
        }
    }

    /// `diagnostic` counts columns in the script, which for inline SQL are not the job file's.
    pub(super) fn refuse_in_script<T>(&mut self, source: &Source<'_>, mut diagnostic: Diagnostic) -> Option<T> {
        match source.text {
            Text::Inline(node) if node.style() == Some(Style::Literal) => {
                let indent = |text: &str| text.lines().find_map(|line| line.find(|c| c != ' ')).unwrap_or_default();
                let block = self.written(node).split_once('\n').unwrap_or_default().1;
                diagnostic.column += indent(block).saturating_sub(indent(node.text().unwrap_or_default())) as u32;
            }
            Text::Inline(node) => (diagnostic.line, diagnostic.column) = (node.at.line, node.at.column),
            Text::File(_) | Text::Attached { .. } => {}
        }
        self.faults.push(diagnostic);
        None
    }
}

impl<'a> Reader<'a> {
    fn written(&self, node: &Node) -> &'a str {
        self.document.text.get(node.bytes.clone()).unwrap_or_default()
    }

    fn script_file(&mut self, path: &Located) -> Option<Cow<'a, str>> {
        let Some(bytes) = self.surroundings?.scripts.get(&path.text) else {
            let missing = format!("the script {} was not sent with the job", shown(&path.text));
            return self.faults.refuse(Fault::new(path.at, missing));
        };
        let is_news = self.script_bytes <= MOST_SCRIPT_BYTES || self.faults.is_empty();
        self.script_bytes += bytes.len();
        if self.script_bytes > MOST_SCRIPT_BYTES {
            let message = format!("the job's script files are larger than {} MiB in all", MOST_SCRIPT_BYTES >> 20);
            return is_news.then(|| self.faults.refuse(Fault::new(path.at, message)))?;
        }
        decode(bytes, &path.text).map_err(|diagnostic| self.faults.push(diagnostic)).ok()
    }
}

/// A job file or a script as text: UTF-8, or UTF-16 with a byte-order mark.
pub fn decode<'b>(bytes: &'b [u8], file: &str) -> Result<Cow<'b, str>, Diagnostic> {
    let (encoding, mark_length) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let (text, had_errors) = encoding.decode_without_bom_handling(&bytes[mark_length..]);
    // UTF-16 without its mark is valid UTF-8 that is full of NULs.
    let Some(bad) = text.find(|c| c == '\0' || (had_errors && c == char::REPLACEMENT_CHARACTER)) else {
        return Ok(text);
    };
    let fault =
        Fault::new(Mark { line: 1, column: 1 }.after(&text[..bad]), format!("this is not {} text", encoding.name()));
    Err(fault.hint("save the file in the UTF-8 encoding, or as UTF-16 with a byte-order mark").in_file(file))
}

/// A `#` that ends an unquoted value: on its last line, or on the next one and indented as if the value went on.
fn comment_after(start: Mark, written: &str, rest: &str, key_column: u32) -> Option<Mark> {
    let gap = &rest[..rest.len() - rest.trim_start().len()];
    rest[gap.len()..].starts_with('#').then_some(())?;
    let end = start.after(written);
    let hash = end.after(gap);
    (hash.line == end.line || (hash.line == end.line + 1 && hash.column > key_column)).then_some(hash)
}

/// A `--` comment in `written` whose line break became a space in `sql`.
fn folded_comment(start: Mark, written: &str, mut sql: &str) -> Option<Mark> {
    let (mut offset, mut in_string) = (0, false);
    // The quote that opens a single-quoted YAML scalar opens no SQL string.
    let skipped = usize::from(written.starts_with('\''));
    for line in written[skipped..].split_inclusive('\n').filter(|line| line.ends_with('\n')) {
        let mut dashes = line.char_indices().filter(|&(index, c)| {
            in_string ^= c == '\'';
            !in_string && line[index..].starts_with("--")
        });
        if let Some((index, _)) = dashes.next() {
            sql = sql.split_once(line[index..].trim_end())?.1;
            if sql.lines().next().is_some_and(|joined| !joined.trim().is_empty()) {
                return Some(start.after(&written[..skipped + offset + index]));
            }
        }
        offset += line.len();
    }
    None
}
