//! Tells a title or a preamble from the header below it, by the shapes of a file's first rows.

use super::row::{HeldRow, looks_like_value};

/// A column's name hardly has one of these with an empty row below it.
const TITLE_WORDS: [&str; 7] = ["report", "export", "generated", "printed", "created", "statement", "summary"];

pub(super) enum Start {
    /// The header is this row, and those above it are not part of the table.
    At(usize),
    /// The header is one of these two rows.
    Doubtful { first: usize, later: usize },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    Nothing,
    Words,
    /// A year heads a column as readily as it fills one.
    Year,
    Value,
}

/// How a cell is written, from the most like a column's name to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lettering {
    LowerCase,
    Letters,
    Other,
}

impl Lettering {
    fn of(text: &str) -> Option<Self> {
        let letters = text.chars().filter(|c| !matches!(c, ' ' | '_'));
        letters
            .map(|c| match c {
                _ if c.is_lowercase() => Self::LowerCase,
                _ if c.is_alphabetic() => Self::Letters,
                _ => Self::Other,
            })
            .max()
    }
}

pub(super) struct Shape {
    cells: Vec<Content>,
    letterings: Vec<Option<Lettering>>,
    /// Its first filled cell, in lower case.
    start: String,
    filled: usize,
    /// Where its first filled cell is, and where its last one ends.
    pub left: usize,
    pub right: usize,
    after_gap: bool,
    spaced: bool,
    /// It starts as a comment or a label does: `# Exported today`, `Account:`.
    marked: bool,
    /// Its first cell says more than a column's name does.
    wordy: bool,
    /// Its first cell is one word in lower case, as a title hardly is.
    terse: bool,
}

impl Shape {
    pub fn of(held: &HeldRow) -> Self {
        let row = held.row();
        let texts: Vec<_> = row.fields.iter().map(|field| field.trimmed(row.text)).collect();
        let content = |text: &String| match text.as_bytes() {
            [] => Content::Nothing,
            [b'1', b'9', b'0'..=b'9', b'0'..=b'9'] | [b'2', b'0', b'0'..=b'9', b'0'..=b'9'] => Content::Year,
            _ if looks_like_value(text) => Content::Value,
            _ => Content::Words,
        };
        let left = texts.iter().position(|text| !text.is_empty()).unwrap_or(texts.len());
        let right = texts.iter().rposition(|text| !text.is_empty()).map_or(0, |last| last + 1);
        let filled = texts.iter().filter(|text| !text.is_empty()).count();
        let first = texts.get(left).map_or("", String::as_str);
        let is_label = first.ends_with(':') && (filled == 1 || !texts[right - 1].ends_with(':'));
        Self {
            cells: texts.iter().map(content).collect(),
            letterings: texts.iter().map(|text| Lettering::of(text)).collect(),
            start: first.to_lowercase(),
            filled,
            left,
            right,
            after_gap: held.after_gap,
            spaced: row.is_spaced(),
            marked: is_label || first.starts_with("# ") || first.contains(": "),
            wordy: first.split_whitespace().nth(2).is_some() || first.starts_with('#'),
            terse: first.starts_with(char::is_lowercase) && !first.contains(' '),
        }
    }

    fn cell(&self, column: usize) -> Content {
        self.cells.get(column).copied().unwrap_or(Content::Nothing)
    }

    pub fn could_be_names(&self) -> bool {
        self.cells.contains(&Content::Words) && !self.cells.contains(&Content::Value)
    }

    fn is_title(&self) -> bool {
        self.marked || (self.start.contains(' ') && TITLE_WORDS.iter().any(|word| self.start.contains(word)))
    }

    /// Whether it reads as a line of text above `header`, whatever delimiters it holds.
    fn is_caption(&self, header: &Self) -> bool {
        self.filled <= 1 || self.marked || (self.spaced && !header.spaced)
    }
}

/// `rows` are the first that hold anything. `padded`: a row may end early, as in a sheet.
pub(super) fn find_start(rows: &[Shape], padded: bool) -> Start {
    let opening = Opening { rows, padded };
    // PowerShell writes the type of its objects above their table.
    if matches!(rows, [first, _, ..] if first.filled == 1 && first.start.starts_with("#type ")) {
        return Start::At(1);
    }
    if let Some(start) = opening.starts_at_a_corner() {
        return start;
    }
    let wide = (0..rows.len()).find(|&at| rows[at].filled > 1 && opening.covers(at) && !opening.is_outdone(at));
    let start = match wide {
        Some(0) | None => opening.below_a_title_as_wide(),
        Some(at) if opening.is_header(at) => Start::At(at),
        Some(at) if rows[at].could_be_names() && !opening.covers(0) => Start::Doubtful { first: 0, later: at },
        Some(_) => opening.below_a_title_as_wide(),
    };
    match start {
        Start::At(at @ 1..) if opening.first_row_rivals(at) => Start::Doubtful { first: 0, later: at },
        Start::At(first) => opening.below_a_preamble(first).unwrap_or(start),
        Start::Doubtful { first, .. } => opening.below_a_preamble(first).unwrap_or(start),
    }
}

struct Opening<'o> {
    rows: &'o [Shape],
    padded: bool,
}

impl Opening<'_> {
    /// Whether at least half of the rows below would fit, were this one the header.
    fn covers(&self, at: usize) -> bool {
        let (width, below) = (self.rows[at].right, &self.rows[at + 1..]);
        let fits = |row: &&Shape| row.right <= width && (self.padded || row.cells.len() >= width);
        below.iter().filter(fits).count() * 2 >= below.len()
    }

    /// Whether a better header follows a line that is a caption, or is narrower.
    fn is_outdone(&self, at: usize) -> bool {
        let row = &self.rows[at];
        (at + 1..self.rows.len()).find(|&next| !self.rows[next].marked && self.rows[next].filled > 1).is_some_and(
            |next| {
                let header = &self.rows[next];
                let is_lesser = row.is_caption(header) || (header.right > row.right && self.is_set_apart(next));
                is_lesser && self.covers(next) && (self.heads_values(next) || (row.marked && self.is_set_apart(next)))
            },
        )
    }

    /// The columns in which this row has a name above numbers or dates.
    fn headed_values(&self, at: usize) -> impl Iterator<Item = usize> {
        let (row, below) = (&self.rows[at], &self.rows[at + 1..]);
        let has_values = move |column: usize| {
            let count = |wanted: &[Content]| below.iter().filter(|row| wanted.contains(&row.cell(column))).count();
            count(&[Content::Value, Content::Year]) > count(&[Content::Words])
        };
        let names = if row.could_be_names() { 0..row.right } else { 0..0 };
        names.filter(move |&column| row.cell(column) == Content::Words && has_values(column))
    }

    /// Whether each of this row's cells is written more like a name than any cell below it.
    fn stands_out(&self, at: usize) -> bool {
        let (row, below) = (&self.rows[at], &self.rows[at + 1..]);
        let plainest = |column: usize| below.iter().filter_map(|row| *row.letterings.get(column)?).min();
        (row.left..row.right).all(|column| row.letterings[column] < plainest(column))
    }

    fn heads_values(&self, at: usize) -> bool {
        self.headed_values(at).next().is_some()
    }

    /// Whether an empty row lies above this one, in a file that does not have one after every row.
    fn is_set_apart(&self, at: usize) -> bool {
        self.rows[1..=at].iter().any(|row| row.after_gap) && !self.rows[1..].iter().all(|row| row.after_gap)
            || (at == 1 && self.rows.len() == 2 && self.rows[1].after_gap)
    }

    /// Whether the rows above this one cannot be a header and its data.
    fn is_header(&self, at: usize) -> bool {
        let (above, row, below) = (&self.rows[..at], &self.rows[at], &self.rows[at + 1..]);
        let (apart, heads_values) = (self.is_set_apart(at), self.heads_values(at));
        let is_wide_table = below.iter().filter(|row| row.filled > 1).count() * 2 > below.len();
        let tabular = above.iter().filter(|line| !line.is_caption(row)).count();
        // A column of values that ends in a wider row is a table with a fault.
        let lone_values =
            above.iter().filter(|line| line.filled == 1 && line.cell(line.left) == Content::Value).count();
        if tabular > usize::from(apart) || lone_values > 1 {
            return false;
        }
        if !row.could_be_names() {
            // Months or dates may head the columns.
            return apart && tabular == 0 && is_wide_table && row.cell(row.left) == Content::Words && !self.covers(0);
        }
        let is_no_header = above[0].marked || above[0].wordy || (row.filled > 2 && !self.covers(0));
        heads_values || ((apart || is_no_header) && (is_wide_table || (below.is_empty() && (apart || at == 1))))
    }

    /// Whether the first row makes as good a header as this one, which would then be data.
    fn first_row_rivals(&self, at: usize) -> bool {
        let (first, row, apart) = (&self.rows[0], &self.rows[at], self.is_set_apart(at));
        match first.filled {
            0 | 1 => first.terse && !apart && !self.heads_values(at),
            _ if apart && first.is_caption(row) => false,
            _ if apart && !first.terse && (first.is_title() || row.right > first.right) && self.stands_out(at) => false,
            // A header may lack a name, and have an empty row below it.
            _ if first.could_be_names() && !first.is_caption(row) && (first.terse || !self.heads_values(at)) => true,
            _ => first.right == row.right,
        }
    }

    /// A title may be as wide as its table: above one column, or where it holds a delimiter.
    fn below_a_title_as_wide(&self) -> Start {
        let Some(first) = self.rows.first() else { return Start::At(0) };
        let Some(next) = (1..self.rows.len()).find(|&at| !self.rows[at].marked) else { return Start::At(0) };
        let is_as_wide = self.rows[next].filled >= first.filled && self.covers(next);
        let is_apart = self.rows[next].after_gap && self.is_set_apart(next);
        match (is_as_wide && self.heads_values(next), is_apart) {
            (true, _) if first.marked => Start::At(next),
            (true, true) if first.wordy => Start::At(next),
            (true, true) => Start::Doubtful { first: 0, later: next },
            (false, true) if is_as_wide && self.rows[next].could_be_names() && !first.terse => self.above_words(next),
            _ => Start::At(0),
        }
    }

    /// Where all is words, the row after an empty one is a header or the first of the data.
    fn above_words(&self, next: usize) -> Start {
        let first = &self.rows[0];
        match (first.is_title(), self.stands_out(next)) {
            (true, true) => Start::At(next),
            (false, false) if !first.start.contains(' ') || first.filled > 1 => Start::At(0),
            _ => Start::Doubtful { first: 0, later: next },
        }
    }

    /// R and pandas leave the column of the rows' names without a name, which makes a header of two look like a title.
    fn starts_at_a_corner(&self) -> Option<Start> {
        let [first, second, ..] = self.rows else { return None };
        let is_corner = (first.left, first.right, second.left) == (1, 2, 0) && second.right <= 2;
        (is_corner && !second.after_gap && self.covers(0)).then(|| match self.headed_values(1).next() {
            Some(0) => Start::Doubtful { first: 0, later: 1 },
            _ => Start::At(0),
        })
    }

    /// A bank statement's details may be laid out as a table themselves, from `first` on, above the real one.
    fn below_a_preamble(&self, first: usize) -> Option<Start> {
        let later = (first + 2..self.rows.len()).find(|&at| {
            let (row, above) = (&self.rows[at], &self.rows[first + 1..at]);
            let starts_values = |column| {
                let mut cells = above.iter().map(|row| row.cell(column)).filter(|&cell| cell != Content::Nothing);
                cells.next() == Some(Content::Words) && cells.all(|cell| cell == Content::Words)
            };
            let is_new = |column| row.right > self.rows[first].right || starts_values(column);
            row.after_gap
                && row.filled > 1
                && self.is_set_apart(at)
                && self.covers(at)
                && self.headed_values(at).any(is_new)
        })?;
        // Several blocks of short lines are no table.
        let above = &self.rows[..later];
        let is_scattered = above[1..].iter().filter(|row| row.after_gap).count() > 1
            && above.iter().all(|row| row.filled <= 3 && row.right < self.rows[later].right);
        Some(if is_scattered { Start::At(later) } else { Start::Doubtful { first, later } })
    }
}
