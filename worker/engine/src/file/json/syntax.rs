//! Parses one value at the start of some text, and says in plain words why it is not JSON.

use std::fmt;
use std::ops::Range;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer as _};
use serde_json::Deserializer;
use serde_json::value::RawValue;

/// Where a key, with its quotes, and its value lie in the text.
pub(super) type Member = (Range<usize>, Range<usize>);

pub(super) struct Flaw {
    pub offset: usize,
    pub reason: String,
}

/// Returns the value's length. If it is an object, `members` gets its members.
#[inline]
pub(super) fn parse(text: &str, members: &mut Vec<Member>) -> Result<usize, Flaw> {
    members.clear();
    let mut reader = Deserializer::from_str(text);
    if !text.starts_with('{') {
        let value = <&RawValue>::deserialize(&mut reader).map_err(|error| flaw(text, &error))?;
        return Ok(span(text, value).end);
    }
    reader.deserialize_map(Members { text, members }).map_err(|error| flaw(text, &error))?;
    let last = members.last().map_or(1, |(_, value)| value.end);
    Ok(text.len() - text[last..].trim_ascii_start().len() + 1)
}

#[inline]
fn span(text: &str, part: &RawValue) -> Range<usize> {
    let start = part.get().as_ptr().addr() - text.as_ptr().addr();
    start..start + part.get().len()
}

struct Members<'t, 'm> {
    text: &'t str,
    members: &'m mut Vec<Member>,
}

impl<'t> Visitor<'t> for Members<'t, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'t>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some((key, value)) = map.next_entry()? {
            // One more than a file may have is enough to refuse it.
            if self.members.len() > crate::file::MAX_COLUMNS + 1 {
                self.members.pop();
            }
            self.members.push((span(self.text, key), span(self.text, value)));
        }
        Ok(())
    }
}

fn flaw(text: &str, error: &serde_json::Error) -> Flaw {
    if error.is_eof() {
        return Flaw { offset: text.len(), reason: CUT_SHORT.into() };
    }
    let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let offset = text.floor_char_boundary((line_start + error.column()).saturating_sub(1));
    Flaw::at(text, offset, &reason(error))
}

pub(super) const CUT_SHORT: &str = "it ends before all its brackets and quotes are closed";

impl Flaw {
    /// Names the habit from another language that stands at `offset`, else says `otherwise`.
    pub fn at(text: &str, offset: usize, otherwise: &str) -> Self {
        let (before, after) = text.split_at(offset);
        let is_letter = |character: char| character.is_ascii_alphabetic();
        let word =
            &text[before.trim_end_matches(is_letter).len()..text.len() - after.trim_start_matches(is_letter).len()];
        let reason = match (after.chars().next(), word) {
            _ if otherwise.starts_with("control character") => {
                "a string holds a raw line break or control character, or lacks its closing quote; write a line break as \\n"
            }
            _ if otherwise.starts_with("invalid escape") => "a backslash starts no escape; write a backslash as \\\\",
            (None, _) => CUT_SHORT,
            (Some('}' | ']'), _) if before.trim_ascii_end().ends_with(',') => TRAILING_COMMA,
            (Some('/' | '#'), _) => "JSON has no comments; remove it",
            (Some('`'), _) => "it has a Markdown code fence; remove the lines that start with ```",
            (Some('\''), _) => "JSON has no single quotes; use double quotes",
            (Some('“' | '”' | '‘' | '’' | '„'), _) => "JSON has no curly quotes; use straight double quotes",
            (Some('\u{a0}'), _) => "a no-break space stands outside a string; use a plain space",
            _ if otherwise.starts_with("key must be") => "a key needs double quotes",
            (_, "NaN" | "nan" | "Infinity" | "inf") => "JSON has no NaN or Infinity; write null, or put it in quotes",
            (_, "None" | "True" | "False" | "NULL" | "TRUE" | "FALSE" | "undefined") => {
                "JSON's only bare words are true, false and null, in lower case"
            }
            _ => otherwise,
        };
        Self { offset, reason: reason.into() }
    }
}

pub(super) const TRAILING_COMMA: &str = "JSON allows no trailing comma; remove it";

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the JSON is not valid: {}", self.reason)
    }
}

/// The message without its position, which counts from the start of whatever piece was being read.
fn reason(error: &serde_json::Error) -> String {
    let mut message = error.to_string();
    message.truncate(message.rfind(" at line ").unwrap_or(message.len()));
    message
}

/// The bytes of valid JSON, each with whether it belongs to a string.
pub(super) fn marked_bytes(json: &str) -> impl Iterator<Item = (u8, bool)> {
    let (mut in_string, mut escaped) = (false, false);
    json.bytes().map(move |byte| {
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        (byte, in_string)
    })
}

/// A pretty-printed value as it would be in a compact file. One on a single line stays as it was written.
pub(super) fn on_one_line<'t>(value: &'t str, buffer: &'t mut Vec<u8>) -> &'t str {
    if memchr::memchr2(b'\n', b'\r', value.as_bytes()).is_none() {
        return value;
    }
    buffer.clear();
    let kept = marked_bytes(value).filter(|&(byte, in_string)| in_string || !byte.is_ascii_whitespace());
    buffer.extend(kept.map(|(byte, _)| byte));
    str::from_utf8(buffer).unwrap_or(value)
}
