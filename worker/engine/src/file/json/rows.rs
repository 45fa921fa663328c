//! Finds the rows of a file: the objects in an array, or objects one after another.

use std::fmt::Display;

use phaseline_values::{Failure, Result, json};

use super::syntax::{self, CUT_SHORT, Flaw, Member, TRAILING_COMMA};
use super::text::Text;

/// A value this close to the end of the window may go on, or be at fault only because it is cut there.
const LOOKAHEAD_BYTES: usize = 16;
const MAX_QUOTED_BYTES: usize = 16 << 10;
const MAX_LISTED_KEYS: usize = 20;
const NO_OBJECT: &str = "a row must be a JSON object, such as {\"id\": 1}";

pub(super) struct Row<'t> {
    pub text: &'t str,
    members: &'t [Member],
    /// Why it is no object, with its place.
    pub fault: Option<Failure>,
    file: &'t Text<'t>,
}

impl<'t> Row<'t> {
    /// Keys and values as they were written.
    #[inline]
    pub fn members(&self) -> impl Iterator<Item = (&'t str, &'t str)> {
        self.members.iter().map(|(key, value)| (&self.text[key.clone()], &self.text[value.clone()]))
    }

    pub fn line(&self) -> u64 {
        self.file.line()
    }

    pub fn failure(&self, what: impl Display) -> Failure {
        self.file.fault(what)
    }

    /// Adds the row's text, which is all that is kept of a rejected row.
    pub fn quoted_in(&self, failure: Failure) -> Failure {
        let shown = &self.text[..self.text.floor_char_boundary(MAX_QUOTED_BYTES)];
        let more = if shown.len() < self.text.len() { "…" } else { "" };
        Failure { message: format!("{failure}. The row reads:  {shown}{more}"), ..failure }
    }
}

/// What the objects outside an array have shown so far.
#[derive(Clone, Copy, PartialEq)]
enum Spread {
    Unknown,
    OneLineEach,
    /// As `OneLineEach`, after a bad line: no row is looked for beyond its line any more.
    StrictLines,
    SeveralLines,
}

pub(super) struct Rows<'r, V> {
    pub text: Text<'r>,
    members: Vec<Member>,
    visit: V,
}

impl<'r, V: FnMut(Row) -> Result<()>> Rows<'r, V> {
    pub fn new(text: Text<'r>, visit: V) -> Self {
        Self { text, members: Vec::new(), visit }
    }

    /// Visits every row. `named_lines` says that the job calls the file JSON Lines.
    pub fn all(&mut self, named_lines: bool) -> Result<()> {
        if !named_lines && self.text.peek()?.is_none() {
            return Err(self.text.fault("the file is empty; a JSON file with no rows holds []"));
        }
        let mut spread = Spread::Unknown;
        while let Some(next) = self.text.peek()? {
            if next == b'[' && spread == Spread::Unknown {
                self.array(false)?;
                continue;
            }
            let line = self.text.line();
            let outcome = if spread == Spread::StrictLines { self.value_in_line()? } else { self.value()? };
            match outcome.and_then(|length| self.standing_alone(length)) {
                Ok(length) => {
                    self.emit(length, None)?;
                    spread = match spread {
                        _ if self.text.line() > line => Spread::SeveralLines,
                        Spread::Unknown => Spread::OneLineEach,
                        known => known,
                    };
                }
                Err(flaw) => {
                    self.bad_line(&flaw, spread, named_lines)?;
                    spread = Spread::StrictLines;
                }
            }
        }
        Ok(())
    }

    /// Visits the rows of a file like `{"data": [{…}, {…}]}` and returns the key. Any other file gives `None`,
    /// perhaps after some visits.
    pub fn wrapped(&mut self) -> Result<Option<String>> {
        if !self.text.take(b'{')? || self.text.peek()? != Some(b'"') {
            return Ok(None);
        }
        let Ok(length) = self.value()? else { return Ok(None) };
        let key = json::unquoted(&self.text.rest()[..length]).map(String::from).ok();
        self.text.advance(length);
        let is_all = self.text.take(b':')?
            && self.text.peek()? == Some(b'[')
            && self.array(true)?
            && self.text.take(b'}')?
            && self.text.peek()?.is_none();
        Ok(key.filter(|_| is_all))
    }

    /// Visits the rows in the array that the dotted `path` leads to, in each of the file's documents.
    pub fn within(&mut self, path: &str) -> Result<()> {
        loop {
            match self.text.peek()? {
                Some(b'[') => self.list(b']', |rows| rows.member(path))?,
                _ => self.member(path)?,
            }
            if self.text.peek()?.is_none() {
                return Ok(());
            }
        }
    }

    /// Goes through the object that starts here, for the rows at `path` within it.
    fn member(&mut self, path: &str) -> Result<()> {
        if self.text.peek()? != Some(b'{') {
            return Err(self.text.fault(format!("`rows_in` looks for {path:?} here, but this is no object")));
        }
        let (mut others, mut is_found) = (Vec::new(), false);
        self.list(b'}', |rows| {
            let key = rows.key()?;
            // A key may hold dots itself.
            let rest = path.strip_prefix(&key).filter(|rest| rest.is_empty() || rest.starts_with('.'));
            is_found |= rest.is_some();
            match (rest, rows.text.peek()?) {
                (Some(""), Some(b'[')) => rows.array(false).map(drop),
                (Some(""), _) => Err(rows.text.fault(format!("`rows_in` takes an array, which {key:?} is not"))),
                (Some(rest), Some(b'[')) => rows.list(b']', |rows| rows.member(&rest[1..])),
                (Some(rest), _) => rows.member(&rest[1..]),
                (None, _) => {
                    others.extend((others.len() < MAX_LISTED_KEYS).then_some(key));
                    rows.sound_value().map(|length| rows.text.advance(length))
                }
            }
        })?;
        let lacks = || format!("`rows_in` looks for {path:?}, but the object that ends here has the keys {others:?}");
        if is_found { Ok(()) } else { Err(self.text.fault(lacks())) }
    }

    /// Moves past a key and its colon.
    fn key(&mut self) -> Result<String> {
        if self.text.peek()? != Some(b'"') {
            return Err(self.misplaced("a key needs double quotes"));
        }
        let length = self.sound_value()?;
        let key = json::unquoted(&self.text.rest()[..length]).map_err(|why| self.text.fault(why))?.to_string();
        self.text.advance(length);
        if self.text.take(b':')? { Ok(key) } else { Err(self.misplaced("a colon is missing")) }
    }

    /// Calls `item` at each item of the array or object that starts here.
    fn list(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.text.advance(1);
        let mut has_more = !self.text.take(close)?;
        while has_more {
            item(self)?;
            has_more = self.next_item(close)?;
        }
        Ok(())
    }

    /// Moves past a comma, or else past the list's end.
    #[inline]
    fn next_item(&mut self, close: u8) -> Result<bool> {
        if self.text.take(close)? {
            return Ok(false);
        }
        if !self.text.take(b',')? {
            return Err(self.misplaced(&format!("a comma or the closing {} is missing", char::from(close))));
        }
        if self.text.peek()? == Some(close) { Err(self.misplaced(TRAILING_COMMA)) } else { Ok(true) }
    }

    #[inline]
    fn sound_value(&mut self) -> Result<usize> {
        self.value()?.map_err(|flaw| self.text.fault_at(flaw.offset, &flaw))
    }

    /// With `only_objects`, gives up and returns false at any other value.
    fn array(&mut self, only_objects: bool) -> Result<bool> {
        self.text.advance(1);
        if self.text.take(b']')? {
            return Ok(true);
        }
        loop {
            if self.text.peek()?.is_some_and(|next| only_objects && next != b'{') {
                return Ok(false);
            }
            let length = self.sound_value()?;
            self.emit(length, None)?;
            if !self.next_item(b']')? {
                return Ok(true);
            }
        }
    }

    fn misplaced(&self, reason: &str) -> Failure {
        self.text.fault(Flaw::at(self.text.rest(), 0, reason))
    }

    /// The length of the value that starts here.
    #[inline]
    fn value(&mut self) -> Result<Result<usize, Flaw>> {
        loop {
            let rest = self.text.rest();
            let outcome = syntax::parse(rest, &mut self.members);
            let end = outcome.as_ref().map_or_else(|flaw| flaw.offset, |&length| length);
            if self.text.is_all_here() || rest[end..].trim_start_matches([' ', '\t']).len() > LOOKAHEAD_BYTES {
                return Ok(outcome);
            }
            self.text.extend()?;
        }
    }

    fn value_in_line(&mut self) -> Result<Result<usize, Flaw>> {
        let length = self.text.rest_of_line()?;
        Ok(syntax::parse(&self.text.rest()[..length], &mut self.members))
    }

    /// Only another object may follow a row on its line.
    #[inline]
    fn standing_alone(&self, length: usize) -> Result<usize, Flaw> {
        let rest = self.text.rest();
        let after = rest[length..].trim_start_matches([' ', '\t', '\u{feff}']);
        let reason = match after.bytes().next() {
            None | Some(b'\n' | b'\r' | b'{') => return Ok(length),
            Some(b',') => "a comma follows the row; remove it, or put [ and ] around all the rows",
            Some(_) => "other text follows the row",
        };
        Err(Flaw::at(rest, rest.len() - after.len(), reason))
    }

    /// Only where each row has its own line is it known where the next one starts.
    fn bad_line(&mut self, flaw: &Flaw, spread: Spread, named_lines: bool) -> Result<()> {
        let is_lines = spread != Spread::SeveralLines && (spread != Spread::Unknown || named_lines);
        if is_lines {
            let length = self.text.rest_of_line()?;
            let line = &self.text.rest()[..length];
            if spread != Spread::Unknown || !line.trim_end().ends_with(['{', '[']) {
                let cut_short = Flaw { offset: length, reason: CUT_SHORT.into() };
                let flaw = if flaw.offset < length { flaw } else { &cut_short };
                return self.emit(length, Some(self.text.fault_at(flaw.offset, flaw)));
            }
        }
        Err(self.text.fault_at(flaw.offset, flaw))
    }

    #[inline]
    fn emit(&mut self, length: usize, fault: Option<Failure>) -> Result<()> {
        let text = &self.text.rest()[..length];
        let fault = fault.or_else(|| (!text.starts_with('{')).then(|| self.text.fault(NO_OBJECT)));
        (self.visit)(Row { text, members: &self.members, fault, file: &self.text })?;
        self.text.advance(length);
        Ok(())
    }
}
