//! Steps through the records of a file, decoding it a chunk at a time and keeping track of lines.

use std::fmt::Display;

use phaseline_values::{Failure, Result};

use super::split::{NO_DELIMITER, Record, Stop, split};
use super::{USUAL_DELIMITERS, delimiter_option};
use crate::file::decoding::{Ahead, Decoding};
use crate::file::input::CHUNK_BYTES;
use crate::file::table::{Field, Place, Row};
use crate::file::{MAX_COLUMNS, MAX_ROW_BYTES};
use crate::relay::RowSender;

pub(super) struct Records<'r> {
    decoding: Decoding,
    place: &'r Place,
    rows: &'r RowSender,
    /// What comes after `text`.
    ahead: Ahead,
    /// A window on the file, as UTF-8.
    text: Vec<u8>,
    /// Where the next record starts in `text`, and on which line.
    start: usize,
    line: u64,
    fields: Vec<Field>,
    fault: String,
    pub delimiter: u8,
}

impl<'r> Records<'r> {
    pub fn new(decoding: Decoding, place: &'r Place, rows: &'r RowSender) -> Self {
        let (text, fields, fault) = Default::default();
        Self {
            decoding,
            place,
            rows,
            ahead: Ahead::More,
            text,
            start: 0,
            line: 1,
            fields,
            fault,
            delimiter: NO_DELIMITER,
        }
    }

    pub fn line(&self) -> u64 {
        self.line
    }

    /// Some of what is still to be read, in whole lines where it can be, and whether the file ends there.
    pub fn peek(&mut self) -> Result<(&[u8], bool)> {
        // Enough for a few rows, however wide they are.
        let is_short = |rest: &[u8]| {
            rest.len() < CHUNK_BYTES / 2
                || (rest.len() < 16 * CHUNK_BYTES && memchr::memchr2_iter(b'\n', b'\r', rest).nth(8).is_none())
        };
        while self.ahead == Ahead::More && is_short(&self.text[self.start..]) {
            self.refill()?;
        }
        Ok((&self.text[self.start..], self.ahead == Ahead::End))
    }

    /// Passes over lines as they stand, whatever quotes they hold, until the next is `line`.
    pub fn skip_to(&mut self, line: u64) -> Result<()> {
        while self.line < line {
            let rest = &self.text[self.start..];
            match memchr::memchr2(b'\n', b'\r', rest) {
                Some(at) if at + 1 < rest.len() || self.ahead != Ahead::More => {
                    self.start += at + if rest[at..].starts_with(b"\r\n") { 2 } else { 1 };
                    self.line += 1;
                }
                _ if self.ahead == Ahead::End => {
                    self.start = self.text.len();
                    break;
                }
                _ => self.recover(Stop::NeedMore)?,
            }
        }
        Ok(())
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<Row<'_>>> {
        let record = loop {
            let last = self.ahead == Ahead::End;
            if last && self.start == self.text.len() {
                return Ok(None);
            }
            match split(&self.text, self.start, last, self.delimiter, &mut self.fields) {
                Ok(record) if record.end - self.start > MAX_ROW_BYTES => return Err(self.too_long()),
                Ok(record) => break record,
                Err(stop) => self.recover(stop)?,
            }
        };
        if let Some(at) = record.stray {
            self.note_stray(at, record)?;
        }
        let (span, number) = (self.start..record.end, self.line);
        self.line += if record.spans_lines { line_ends(&self.text[span.clone()]) } else { 1 };
        self.start = record.end;
        let fault = record.stray.map(|_| self.fault.as_str());
        Ok(Some(Row { text: &self.text, span, fields: &self.fields, number, fault }))
    }

    /// A record of one line can be set aside. In a longer one, a quote may have swallowed other rows.
    #[cold]
    fn note_stray(&mut self, at: usize, record: Record) -> Result<()> {
        let advice = match self.text[at] {
            other if USUAL_DELIMITERS.contains(&other) => {
                format!("if the file is delimited by {:?}, set {}", char::from(other), delimiter_option(other))
            }
            _ => "close each quoted field, and write a quote inside one twice (\"\")".to_owned(),
        };
        if record.spans_lines {
            let what = format!("there is text after a closing quote, in the row that starts on line {}", self.line);
            return Err(self.fault_at(at, format!("{what}; {advice}")));
        }
        self.fault = format!("there is text after a closing quote; {advice}");
        Ok(())
    }

    /// Fetches more text if that can complete the record, and fails if not.
    #[cold]
    fn recover(&mut self, stop: Stop) -> Result<()> {
        Err(match stop {
            Stop::TooManyFields => {
                self.fault_at(self.start, format!("the row has more than {MAX_COLUMNS} columns, which is the limit"))
            }
            Stop::OpenQuote(at) if self.ahead == Ahead::End => {
                self.fault_at(at, "a quote opens here and is never closed; the file may be cut short")
            }
            _ if self.text.len() - self.start > MAX_ROW_BYTES => self.too_long(),
            _ if self.ahead == Ahead::Malformed => self.fault_at(self.text.len(), self.decoding.wrong_encoding("CSV")),
            _ => return self.refill(),
        })
    }

    /// Drops the text that has been read and decodes more.
    fn refill(&mut self) -> Result<()> {
        self.rows.check_wanted()?;
        self.text.drain(..self.start);
        self.start = 0;
        // A long record is split again after each read, so reads grow with it to keep the total linear.
        let kept = self.text.len();
        let wanted = kept.min(MAX_ROW_BYTES.saturating_sub(kept)).max(CHUNK_BYTES);
        self.ahead = self.decoding.append(&mut self.text, wanted)?;
        if self.ahead == Ahead::End {
            self.text.truncate(unpadded_length(&self.text));
        }
        Ok(())
    }

    fn too_long(&self) -> Failure {
        let limit = MAX_ROW_BYTES >> 20;
        let what = format!("a field or row is longer than {limit} MiB, which is the limit; look for an unclosed quote");
        self.fault_at(self.start, what)
    }

    fn fault_at(&self, at: usize, what: impl Display) -> Failure {
        self.place.fault(self.line + line_ends(&self.text[self.start..at]), what)
    }
}

/// Old programs end a file with Ctrl-Z, or fill its last block with NULs.
fn unpadded_length(text: &[u8]) -> usize {
    let content = text.iter().rposition(|byte| !matches!(byte, 0 | 0x1a | b'\r' | b'\n')).map_or(0, |last| last + 1);
    memchr::memchr2(0, 0x1a, &text[content..]).map_or(text.len(), |padding| content + padding)
}

fn line_ends(text: &[u8]) -> u64 {
    let lone_returns = memchr::memchr_iter(b'\r', text).filter(|at| text.get(at + 1) != Some(&b'\n'));
    (memchr::memchr_iter(b'\n', text).count() + lone_returns.count()) as u64
}
