//! A moving window on the text of a JSON file, which knows its line and column.

use std::fmt::Display;

use phaseline_values::{Failure, Result};

use crate::file::MAX_ROW_BYTES;
use crate::file::decoding::{Ahead, Decoding};
use crate::file::input::CHUNK_BYTES;
use crate::relay::RowSender;

pub(super) struct Text<'r> {
    pub decoding: Decoding,
    rows: &'r RowSender,
    decoded: Vec<u8>,
    ahead: Ahead,
    window: String,
    /// Where the unread part of `window` starts, and the place of that in the file.
    start: usize,
    place: Place,
}

#[derive(Clone, Copy)]
struct Place {
    line: u64,
    /// Where the line starts in the window, and how many of its characters have left the window.
    line_start: usize,
    dropped: usize,
    after_return: bool,
}

impl Place {
    #[inline]
    fn moved(mut self, window: &[u8], from: usize, to: usize) -> Self {
        for end in memchr::memchr2_iter(b'\n', b'\r', &window[from..to]).map(|offset| from + offset) {
            let completes_pair =
                self.after_return && window[end] == b'\n' && (end, 0) == (self.line_start, self.dropped);
            let line = self.line + u64::from(!completes_pair);
            self = Self { line, line_start: end + 1, dropped: 0, after_return: window[end] == b'\r' };
        }
        self
    }
}

impl<'r> Text<'r> {
    pub fn new(decoding: Decoding, rows: &'r RowSender) -> Self {
        let place = Place { line: 1, line_start: 0, dropped: 0, after_return: false };
        Self { decoding, rows, decoded: Vec::new(), ahead: Ahead::More, window: String::new(), start: 0, place }
    }

    #[inline]
    pub fn rest(&self) -> &str {
        &self.window[self.start..]
    }

    pub fn line(&self) -> u64 {
        self.place.line
    }

    /// Whether the file ends where [`rest`](Self::rest) does.
    pub fn is_all_here(&self) -> bool {
        self.ahead == Ahead::End
    }

    #[inline]
    pub fn advance(&mut self, length: usize) {
        self.place = self.place.moved(self.window.as_bytes(), self.start, self.start + length);
        self.start += length;
    }

    /// Skips to the next character that is not layout. Files that were joined have a byte-order mark at each start.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            let rest = self.rest();
            self.advance(rest.len() - rest.trim_start_matches([' ', '\n', '\r', '\t', '\u{feff}']).len());
            match self.rest().bytes().next() {
                None if !self.is_all_here() => self.extend()?,
                next => return Ok(next),
            }
        }
    }

    /// Moves past `symbol`, if that comes next.
    pub fn take(&mut self, symbol: u8) -> Result<bool> {
        let is_next = self.peek()? == Some(symbol);
        self.advance(is_next.into());
        Ok(is_next)
    }

    /// Brings the rest of the line into the window, and returns its length.
    pub fn rest_of_line(&mut self) -> Result<usize> {
        loop {
            match memchr::memchr2(b'\n', b'\r', self.rest().as_bytes()) {
                Some(length) => return Ok(length),
                None if self.is_all_here() => return Ok(self.rest().len()),
                None => self.extend()?,
            }
        }
    }

    /// Adds to the rest, doubling it so that a long row is parsed only a few times.
    pub fn extend(&mut self) -> Result<()> {
        self.rows.check_wanted()?;
        let pending = self.rest().len();
        if self.ahead == Ahead::Malformed {
            return Err(self.fault_at(pending, self.decoding.wrong_encoding("JSON")));
        }
        if pending > MAX_ROW_BYTES {
            let limit = MAX_ROW_BYTES >> 20;
            let advice = "the rows are an array of objects, one object on each line, or the array that `rows_in` names";
            return Err(self.fault(format!("the row is longer than {limit} MiB, which is the limit; {advice}")));
        }
        self.place.dropped += self.window[self.place.line_start..self.start].chars().count();
        self.window.drain(..self.start);
        (self.start, self.place.line_start) = (0, 0);
        self.decoded.clear();
        let wanted = pending.min(MAX_ROW_BYTES - pending).max(CHUNK_BYTES);
        self.ahead = self.decoding.append(&mut self.decoded, wanted)?;
        self.window.push_str(simdutf8::basic::from_utf8(&self.decoded).map_err(|error| self.fault(error))?);
        Ok(())
    }

    /// Of the row that starts here.
    pub fn fault(&self, what: impl Display) -> Failure {
        self.fault_at(0, what)
    }

    /// `offset` counts from the start of the rest.
    pub fn fault_at(&self, offset: usize, what: impl Display) -> Failure {
        let at = self.window.floor_char_boundary(self.start + offset);
        let Place { line, line_start, dropped, .. } = self.place.moved(self.window.as_bytes(), self.start, at);
        let column = match dropped + self.window[line_start..at].chars().count() {
            0 => String::new(),
            before => format!(", column {}", before + 1),
        };
        Failure::data(format!("{}, line {line}{column}: {what}", self.decoding.input.name))
    }
}
