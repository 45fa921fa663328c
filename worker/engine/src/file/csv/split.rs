//! Finds the fields of one record, and whether each was quoted.

use crate::file::MAX_COLUMNS;
use crate::file::table::{Field, Quoting};

/// The delimiter of a file with one column: UTF-8 never holds this byte.
pub(super) const NO_DELIMITER: u8 = 0xff;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Record {
    /// Where the next one starts.
    pub end: usize,
    /// It has a line end inside quotes.
    pub spans_lines: bool,
    /// Where text follows a closing quote. Such a field is taken as it stands, up to the next delimiter.
    pub stray: Option<usize>,
}

/// Why no record came out. Positions are in the text.
#[derive(Debug, Clone, Copy)]
pub(super) enum Stop {
    /// The text ends before the record is known to.
    NeedMore,
    /// The text ends inside the quotes that open here.
    OpenQuote(usize),

    TooManyFields,
}

/// Splits the record at `start` into `fields`. `last`: no text follows `text`.
#[inline]
pub(super) fn split(
    text: &[u8],
    start: usize,
    last: bool,
    delimiter: u8,
    fields: &mut Vec<Field>,
) -> Result<Record, Stop> {
    fields.clear();
    let mut record = Record::default();
    let skip_spaces = |mut at: usize| {
        while text.get(at) == Some(&b' ') && delimiter != b' ' {
            at += 1;
        }
        at
    };
    let mut at = start;
    record.end = loop {
        // Spaces around a quoted field, as in `1, "a,b"`, can mean nothing.
        let first = skip_spaces(at);
        if text.get(first) == Some(&b'"') {
            let field = quoted(text, first, &mut record.spans_lines)?;
            at = skip_spaces(field.range.end + 1);
            if text.get(at).is_none_or(|&byte| byte == delimiter || byte == b'\n' || byte == b'\r') {
                fields.push(field);
            } else {
                record.stray.get_or_insert(at);
                at = bare_end(text, at, delimiter);
                fields.push(Field { range: first..at, quoting: Quoting::Bare });
            }
        } else {
            let end = bare_end(text, first, delimiter);
            fields.push(Field { range: at..end, quoting: Quoting::Bare });
            at = end;
        }
        match text.get(at) {
            Some(&byte) if byte == delimiter && fields.len() == MAX_COLUMNS => return Err(Stop::TooManyFields),
            Some(&byte) if byte == delimiter => at += 1,
            Some(b'\r') => match text.get(at + 1) {
                Some(b'\n') => break at + 2,
                None if !last => return Err(Stop::NeedMore),
                _ => break at + 1,
            },
            Some(_) => break at + 1,
            None if last => break at,
            None => return Err(Stop::NeedMore),
        }
    };
    Ok(record)
}

fn quoted(text: &[u8], open: usize, spans_lines: &mut bool) -> Result<Field, Stop> {
    let mut quoting = Quoting::Quoted;
    let mut at = open + 1;
    loop {
        at += memchr::memchr3(b'"', b'\n', b'\r', &text[at..]).ok_or(Stop::OpenQuote(open))?;
        if text[at] != b'"' {
            *spans_lines = true;
            at += memchr::memchr(b'"', &text[at..]).ok_or(Stop::OpenQuote(open))?;
        }
        if text.get(at + 1) != Some(&b'"') {
            return Ok(Field { range: open + 1..at, quoting });
        }
        quoting = Quoting::Escaped;
        at += 2;
    }
}

/// The next delimiter or line end. Most fields end within a few words, which is less than a call to `memchr` costs.
#[inline(always)]
fn bare_end(text: &[u8], mut at: usize, delimiter: u8) -> usize {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    for _ in 0..4 {
        let Some(word) = text[at..].first_chunk().copied().map(u64::from_le_bytes) else { break };
        // The lowest set bit marks the first byte of the word that equals `byte`.
        let equals = |byte: u8| {
            let difference = word ^ (ONES * u64::from(byte));
            difference.wrapping_sub(ONES) & !difference & (ONES << 7)
        };
        let found = equals(delimiter) | equals(b'\n') | equals(b'\r');
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    memchr::memchr3(delimiter, b'\n', b'\r', &text[at..]).map_or(text.len(), |offset| at + offset)
}
