//! Fills a statement's holes, and finds the way back from the result to the user's text.

use std::borrow::Cow;

use super::hole::{Hole, Source};
use super::literal::Site;
use super::parse::line_feeds;
use super::rewrite::{Marks, Rewritten};
use super::{Bindings, MAX_SCRIPT_BYTES, Place, Script, sql_mode};

/// The most characters of a line that a [`Place`] shows.
const SHOWN: usize = 160;

impl Script {
    /// Small enough to send to a worker that may not get to run it.
    pub fn is_short(&self) -> bool {
        self.source.len() <= 4 << 10 && self.statements.iter().all(|statement| statement.copy_data.is_none())
    }

    /// The text to send for the statement at `index`, without its terminator.
    pub fn render(&self, index: usize, bindings: &Bindings<'_>) -> Result<Cow<'_, str>, String> {
        self.filled(index, |hole| hole.fill(bindings, self.dialect.rules()))
    }

    /// The statement with stand-ins for all that is not known before it runs, for a check of its syntax.
    /// `None` if no stand-in would do, as with `~column~`.
    pub fn render_for_check(&self, index: usize, bindings: &Bindings<'_>) -> Option<String> {
        let statement = self.statements.get(index)?;
        // Elsewhere the grammar may ask for a number or for a string, and the value's type is not known yet.
        let takes_null = self
            .lexer(statement)
            .any(|word| word.is_any(&["SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "VALUES", "CALL", "DO"]));
        let stand_in = |hole: &Hole| match (&hole.source, hole.site) {
            (Source::Column(_), _) => None,
            (Source::Step(..), Site::Bare | Site::Tight) => takes_null.then_some("NULL"),
            (Source::Step(..), Site::Typed) => Some("'2000-01-01'"),
            (Source::Step(..), _) => self.text(statement).get(hole.range()),
            _ => None,
        };
        let fill = |hole: &Hole| {
            hole.fill(bindings, self.dialect.rules()).or_else(|why| stand_in(hole).map(String::from).ok_or(why))
        };
        self.filled(index, fill).ok().map(Cow::into_owned)
    }

    fn filled(&self, index: usize, fill: impl Fn(&Hole) -> Result<String, String>) -> Result<Cow<'_, str>, String> {
        let statement = self.statements.get(index).ok_or("the script has no such statement")?;
        let text = self.text(statement);
        let Some(rewritten) = statement.rewritten.as_ref().filter(|rewritten| !rewritten.holes.is_empty()) else {
            return Ok(text.into());
        };
        let piece = |range| text.get(range).ok_or("the stored script is damaged");
        let (mut rendered, mut copied) = (String::with_capacity(text.len() + 64), 0);
        for hole in &rewritten.holes {
            rendered += piece(copied..hole.range().start)?;
            rendered += &fill(hole)?;
            copied = hole.range().end;
            if rendered.len() > 2 * MAX_SCRIPT_BYTES {
                return Err("the statement is too large with its values in place".into());
            }
        }
        rendered += piece(copied..text.len())?;
        rewritten.check_fence(&rendered)?;
        if rendered.contains(sql_mode::BACKSLASH) {
            let edits = sql_mode::spell_out(self.lexer(statement).over(&rendered));
            rendered = Rewritten::new(&rendered, 0..rendered.len(), edits, &Marks::default()).text;
        }
        Ok(rendered.into())
    }

    /// Where the statement at `index` went wrong. `offset` counts bytes in its rendered text.
    pub fn place(&self, index: usize, offset: Option<usize>, bindings: &Bindings<'_>) -> Place {
        let Some(statement) = self.statements.get(index) else {
            return Place { line: 1, file_line: self.origin.line, column: None, text: String::new() };
        };
        let (start, end) = (statement.span.0 as usize, statement.span.1 as usize);
        let at = match (offset, &statement.rewritten) {
            (Some(offset), Some(rewritten)) => rewritten.marks.back(self.before_filling(rewritten, offset, bindings)),
            (Some(offset), None) => start.saturating_add(offset),
            (None, _) => start,
        };
        let (before, after) = self.source.split_at(self.source.floor_char_boundary(at.min(end)));
        let line = statement.line + line_feeds(before.get(start..).unwrap_or_default());
        let (text, column) = excerpt(
            before.rsplit('\n').next().unwrap_or_default(),
            after.split('\n').next().unwrap_or_default().trim_end_matches('\r'),
        );
        Place { line, file_line: self.origin.file_line(line), column: offset.map(|_| column), text }
    }

    /// The offset in the stored text that `offset` in the rendered one came from.
    fn before_filling(&self, rewritten: &Rewritten, mut offset: usize, bindings: &Bindings<'_>) -> usize {
        for hole in &rewritten.holes {
            let stand_in = hole.range();
            let filled = hole.fill(bindings, self.dialect.rules()).map_or(stand_in.len(), |text| text.len());
            if offset < stand_in.start + filled {
                return offset.min(stand_in.start);
            }
            offset = (offset - filled).saturating_add(stand_in.len());
        }
        offset.min(rewritten.text.len())
    }
}

/// A line cut to size around the point where its two parts meet, and the column of that point.
fn excerpt(before: &str, after: &str) -> (String, u32) {
    let room_before = SHOWN - after.chars().take(SHOWN / 2).count();
    let mut text = match before.char_indices().rev().nth(room_before) {
        Some((cut, character)) => format!("…{}", &before[cut + character.len_utf8()..]),
        None => before.to_owned(),
    };
    let width = text.chars().count();
    match after.char_indices().nth(SHOWN - width.min(room_before)) {
        Some((cut, _)) => text.extend([&after[..cut], "…"]),
        None => text += after,
    }
    (text, width as u32 + 1)
}
