//! One row of a CSV file or a sheet, as fields that point into its text.

use std::borrow::Cow;
use std::ops::Range;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::file) enum Quoting {
    Bare,
    Quoted,
    /// Quoted, with doubled quotes inside.
    Escaped,
}

#[derive(Debug, Clone)]
pub(in crate::file) struct Field {
    /// Without the outer quotes.
    pub range: Range<usize>,
    pub quoting: Quoting,
}

pub(in crate::file) struct Row<'r> {
    /// UTF-8, which may go on before and after the row.
    pub text: &'r [u8],
    /// The part of `text` that shows the row to a person.
    pub span: Range<usize>,
    pub fields: &'r [Field],
    /// The line on which it starts, or its row in the sheet, from 1.
    pub number: u64,
    /// What its reader found wrong with it.
    pub fault: Option<&'r str>,
}

/// A row that outlives its reader's buffer.
#[derive(Default)]
pub(super) struct HeldRow {
    text: Vec<u8>,
    fields: Vec<Field>,
    number: u64,
    fault: Option<String>,
    /// An empty row lies just above it.
    pub after_gap: bool,
}

impl Field {
    /// Appends the field's value.
    #[inline(always)]
    pub(super) fn copy(&self, text: &[u8], out: &mut Vec<u8>) {
        let mut rest = &text[self.range.clone()];
        if self.quoting == Quoting::Escaped {
            while let Some(quote) = memchr::memchr(b'"', rest) {
                out.extend_from_slice(&rest[..=quote]);
                rest = &rest[quote + 2..];
            }
        } else if rest.len() <= 32
            && let Some(block) = text[self.range.start..].first_chunk::<32>()
        {
            // A copy of fixed size is two instructions, where one of any size is a call.
            let end = out.len() + rest.len();
            out.extend_from_slice(block);
            return out.truncate(end);
        }
        out.extend_from_slice(rest);
    }

    /// The value without the spaces around it.
    pub fn trimmed(&self, text: &[u8]) -> String {
        let mut value = Vec::new();
        self.copy(text, &mut value);
        String::from_utf8_lossy(&value).trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}').to_owned()
    }

    pub fn is_blank(&self, text: &[u8]) -> bool {
        text[self.range.clone()].trim_ascii_start().is_empty()
    }
}

impl Row<'_> {
    #[inline]
    pub(super) fn holds_nothing(&self) -> bool {
        self.fields.iter().all(|field| field.quoting == Quoting::Bare && field.is_blank(self.text))
            && self.fault.is_none()
    }

    /// Whether a space follows each delimiter, as in `a, b, c`.
    pub(super) fn is_spaced(&self) -> bool {
        let follows_space = |field: &Field| match field.quoting {
            Quoting::Bare => self.text[field.range.clone()].starts_with(b" "),
            _ => self.text[..field.range.start].ends_with(b" \""),
        };
        // A space before the first field too shows names that were typed loosely, and says nothing of other rows.
        matches!(self.fields, [first, rest @ ..] if !follows_space(first) && !rest.is_empty() && rest.iter().all(follows_space))
    }

    /// The row as it was written, cut short after `most` bytes.
    pub(super) fn shown(&self, most: usize) -> Cow<'_, str> {
        let written = self.text[self.span.clone()].trim_ascii_end();
        match written.split_at_checked(most) {
            Some((head, [_, ..])) => format!("{}…", String::from_utf8_lossy(head).trim_end_matches('\u{fffd}')).into(),
            _ => String::from_utf8_lossy(written),
        }
    }
}

impl HeldRow {
    /// Takes the place of what was held, keeping its buffers.
    pub fn holding(mut self, row: &Row, after_gap: bool) -> Self {
        let start = row.span.start;
        self.text.clear();
        self.text.extend_from_slice(&row.text[row.span.clone()]);
        self.fields.clear();
        let moved = |field: &Field| Field { range: field.range.start - start..field.range.end - start, ..*field };
        self.fields.extend(row.fields.iter().map(moved));
        Self { number: row.number, fault: row.fault.map(str::to_owned), after_gap, ..self }
    }

    pub fn row(&self) -> Row<'_> {
        let Self { text, fields, number, fault, .. } = self;
        Row { text, span: 0..text.len(), fields, number: *number, fault: fault.as_deref() }
    }

    /// Whether every field that is not empty has quotes.
    pub fn is_quoted(&self) -> bool {
        self.fields.iter().all(|field| field.quoting != Quoting::Bare || field.range.is_empty())
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.text.capacity() + self.fields.capacity() * size_of::<Field>()
    }
}

/// Whether trimmed text is a number, a date, a time or a boolean, and so hardly the name of a column.
pub(in crate::file) fn looks_like_value(text: &str) -> bool {
    let is_part = |c: char| c.is_ascii_digit() || c.is_whitespace() || ".,:/-+%'()$€£¥".contains(c);
    let mut parts = text.trim_end_matches('Z').splitn(2, ['T', 'e', 'E']);
    parts.all(|part| part.contains(|c: char| c.is_ascii_digit()) && part.chars().all(is_part))
        || text.eq_ignore_ascii_case("true")
        || text.eq_ignore_ascii_case("false")
}
