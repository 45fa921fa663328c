//! Gathers the evidence for each column's notation, over all the rows of a step's files.

use std::collections::{BTreeMap, HashSet};

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Schema};

use super::clues::*;
use super::dates::DateStyle;
use super::numbers::NumberStyle;
use super::value::{clues_of, quick_clues};
use super::{Kind, Notation, Reading, booleans, pattern};
use crate::column::{self, Spelling};
use crate::misfit::shortened;
use crate::{Failure, Result};

/// What the job says about the notation.
#[derive(Clone, Default)]
pub struct Stated {
    pub(super) numbers: Option<NumberStyle>,
    pub(super) dates: DateStyle,
}

impl Stated {
    pub fn new(date_format: Option<&str>, decimal: Option<char>, thousands: Option<char>) -> Result<Self> {
        if decimal.is_some_and(|mark| !matches!(mark, '.' | ',') || thousands == Some(mark)) {
            return Err(Failure::data("`decimal_separator` must be a point or a comma, and not `thousands_separator`"));
        }
        let groups = |mark| thousands.map_or(decimal != Some(mark), |thousands| thousands == mark);
        let style = NumberStyle { point_groups: groups('.'), comma_groups: groups(','), other: thousands };
        let dates = date_format.map(pattern::style).transpose()?.unwrap_or_default();
        Ok(Self { numbers: decimal.or(thousands).map(|_| style), dates })
    }
}

/// Where rows come from.
#[derive(Debug, Clone, Default)]
pub struct Origin {
    /// What stands before the number of a row in a message, such as `orders.csv, line`.
    pub place: String,
    /// Only a CSV file has one.
    pub delimiter: Option<char>,
    /// It writes an empty field as `""`.
    pub quotes_blanks: bool,
    /// The columns in which it has only stored numbers, whatever other files have there.
    pub stored_numbers: Vec<String>,
}

pub struct Survey {
    stated: Stated,
    pub(super) columns: Vec<Column>,
    pub(super) files: Vec<File>,
    /// The clues of each column in the files with one delimiter. Files with another come from another place.
    pools: BTreeMap<Option<char>, Vec<Clues>>,
}

/// A column, over all files.
pub(super) struct Column {
    pub name: String,
    pub spelling: Option<Spelling>,
    /// It holds text that may stand for something else.
    is_surveyed: bool,
    pub clues: Clues,
    pub values: u64,
    pub odd_values: u64,
    /// How many of the values are in a sheet's column of only text cells.
    text_cells: u64,
}

pub(super) struct File {
    origin: Origin,
    columns: Vec<Evidence>,
}

#[derive(Clone, Default)]
struct Evidence {
    clues: Clues,
    values: u64,
    is_stored: bool,
    /// Each value that brought new clues: those, its line and its text.
    firsts: Vec<(Clues, u64, String)>,
}

impl Survey {
    pub fn new(schema: &Schema, stated: Stated) -> Self {
        let columns = schema.fields().iter().map(|field| {
            let spelling = column::spelling(field);
            let is_surveyed = field.data_type() == &DataType::Utf8
                && column::content(field).is_none()
                && matches!(spelling, None | Some(Spelling::Any | Spelling::Quoted));
            Column {
                name: field.name().clone(),
                spelling,
                is_surveyed,
                clues: 0,
                values: 0,
                odd_values: 0,
                text_cells: 0,
            }
        });
        Self { stated, columns: columns.collect(), files: Vec::new(), pools: BTreeMap::new() }
    }

    /// The rows that follow are from this file.
    pub fn begin(&mut self, origin: Origin) {
        let mut columns = vec![Evidence::default(); self.columns.len()];
        for index in self.positions(&origin.stored_numbers) {
            columns[index].is_stored = true;
        }
        self.pools.entry(origin.delimiter).or_insert_with(|| vec![0; columns.len()]);
        self.files.push(File { origin, columns });
    }

    /// Follows the rows of a sheet, and names its columns of only text cells.
    pub fn note_text_cells(&mut self, names: &[String]) {
        for index in self.positions(names) {
            self.columns[index].text_cells += self.files.last().map_or(0, |file| file.columns[index].values);
        }
    }

    /// A file may write a name in another case.
    fn positions(&self, names: &[String]) -> Vec<usize> {
        let surveyed = self.columns.iter().enumerate().filter(|(_, column)| column.is_surveyed);
        let names: HashSet<_> = names.iter().map(|name| name.trim().to_lowercase()).collect();
        let named =
            surveyed.filter(|(_, column)| !names.is_empty() && names.contains(&column.name.trim().to_lowercase()));
        named.map(|(index, _)| index).collect()
    }

    /// Takes values of the column at `index`. `line` gives the line of a row.
    pub fn observe(&mut self, index: usize, values: &dyn Array, line: impl Fn(usize) -> u64) {
        let column = &mut self.columns[index];
        let texts = values.as_string_opt::<i32>().filter(|_| column.is_surveyed);
        let (Some(texts), Some(file)) = (texts, self.files.last_mut()) else { return };
        let (evidence, mut scratch) = (&mut file.columns[index], String::new());
        if evidence.is_stored {
            return;
        }
        let (has_format, has_stored_numbers) = (self.stated.dates.format.is_some(), file.origin.delimiter.is_none());
        for (row, text) in texts.iter().enumerate() {
            let Some(text) = text else { continue };
            let quick = if has_format { None } else { quick_clues(text.as_bytes()) };
            let clues = quick.unwrap_or_else(|| {
                if text.is_empty() && file.origin.quotes_blanks {
                    return BLANK;
                }
                let clues = clues_of(text, &self.stated, &mut scratch);
                column.odd_values += u64::from(clues & (ODD_NUMBER | ODD_DATE) != 0 && clues & IS_TEXT == 0);
                clues
            });
            let clues = if evidence.clues & NO_BOOLEAN == 0 && clues == TEXT { booleans::clues(text) } else { clues };
            let is_stored = has_stored_numbers && clues & (POINT | ODD_NUMBER) == POINT;
            let clues = if is_stored { clues & !POINT | STORED_POINT } else { clues };
            if clues & !evidence.clues != 0 {
                evidence.firsts.push((clues & !evidence.clues, line(row), shortened(text.as_bytes())));
                evidence.clues |= clues;
            }
        }
        let values = (texts.len() - texts.null_count()) as u64;
        column.values += values;
        evidence.values += values;
        column.clues |= evidence.clues;
        self.pools.entry(file.origin.delimiter).and_modify(|pool| pool[index] |= evidence.clues);
    }

    /// Whether rows that have not been seen yet could give the current file's values in that column another meaning.
    pub fn is_open(&self, index: usize) -> bool {
        let Some(file) = self.files.last() else { return false };
        let clues = file.columns[index].clues;
        let lacks = |needed, proof| clues & needed != 0 && clues & proof == 0;
        self.stated.numbers.is_none() && lacks(LONE_POINT | LONE_COMMA, POINT | COMMA)
            || self.stated.dates.month_first.is_none() && lacks(EITHER_FIRST, DAY_FIRST | MONTH_FIRST)
    }

    /// For the file at that position, by column. A column in the standard notation has none.
    pub fn notations(&self, file: usize) -> BTreeMap<String, Notation> {
        let Some(file) = self.files.get(file) else { return BTreeMap::new() };
        let around = file.columns.iter().fold(0, |around, &Evidence { clues, .. }| match clues {
            _ if are_numbers(clues) && !may_be_lists(clues) => around | clues,
            _ if clues & NO_DATE == 0 => around | clues & DOTTED_DATE,
            _ => around,
        });
        let lookalikes = self.lookalikes();
        let notation = |(index, column): (usize, &Column)| {
            let (own, kind) = (file.columns[index].clues, self.kind(column).filter(|_| !lookalikes[index]));
            // An option says that the job wants the meaning of such cells.
            let is_stated = match kind {
                Some(Kind::Numbers) => self.stated.numbers.is_some(),
                Some(Kind::Dates) => self.stated.dates.format.is_some(),
                _ => false,
            };
            let mut notation = Notation {
                kind: None,
                numbers: self.numbers(file, index, around),
                dates: self.dates(file, index),
                booleans: own & ODD_BOOLEAN != 0 && own & NO_BOOLEAN == 0,
                blanks: own & BLANK != 0,
                text_cells: kind.is_some() && !is_stated && column.text_cells == column.values,
            };
            notation.kind = kind.filter(|&kind| notation.blanks || notation.has(kind));
            (notation.changes_values() || notation.text_cells).then(|| (column.name.clone(), notation))
        };
        self.columns.iter().enumerate().filter_map(notation).collect()
    }

    fn pool(&self, file: &File) -> &[Clues] {
        &self.pools[&file.origin.delimiter]
    }

    /// By column, whether its values read as numbers, but not as the rest of their file writes numbers.
    pub(super) fn lookalikes(&self) -> Vec<bool> {
        let mut lookalikes = vec![false; self.columns.len()];
        for pool in self.pools.values() {
            let numbers = || pool.iter().copied().filter(|&clues| are_numbers(clues));
            let has_groups = numbers().any(|clues| clues & UNEVEN_GROUPS != 0);
            let marks = match self.stated.numbers {
                Some(style) if style.point_groups => COMMA,
                Some(style) if style.comma_groups => POINT,
                Some(_) => 0,
                None => numbers().fold(0, |marks, clues| marks | decimal_mark(clues)),
            };
            for (is_lookalike, &own) in lookalikes.iter_mut().zip(pool).filter(|(_, own)| are_numbers(**own)) {
                let disagrees = match own & (POINT | COMMA) {
                    _ if own & GROUPS_AND_FRACTION != 0 => false,
                    COMMA => marks & POINT != 0 && own & (LONE_POINT | STORED_POINT) == 0,
                    POINT => marks == COMMA && own & FRACTION == 0,
                    _ => false,
                };
                // Spaces are how those who write decimal commas group their digits.
                let is_backed = has_groups || self.stated.numbers.is_some() || marks == COMMA;
                *is_lookalike |= disagrees || may_be_lists(own) && !is_backed;
            }
        }
        lookalikes
    }

    fn kind(&self, column: &Column) -> Option<Kind> {
        let are_dates = column.clues & NO_DATE == 0;
        match column.spelling.filter(|_| column.clues & !BLANK != 0)? {
            Spelling::Any if are_dates || column.clues & NO_TIME == 0 => Some(Kind::Dates),
            Spelling::Any if are_numbers(column.clues) => Some(Kind::Numbers),
            Spelling::Any if column.clues & (NO_BOOLEAN | PLAIN_BOOLEAN) == PLAIN_BOOLEAN => Some(Kind::Booleans),
            Spelling::Quoted if are_dates && self.stated.dates.format.is_some() => Some(Kind::Dates),
            _ => None,
        }
    }

    /// `around` has the clues of all the file's columns of numbers, and says whether its dates have dots.
    fn numbers(&self, file: &File, index: usize, around: Clues) -> Option<Reading<NumberStyle>> {
        let own = file.columns[index].clues;
        let (style, doubt) = match self.stated.numbers {
            Some(style) => self.stated_numbers(file, index, style),
            None => self.found_numbers(file, index, around),
        };
        let is_odd = own & ODD_NUMBER != 0 || own & LONE_POINT != 0 && style.point_groups || doubt.is_some();
        is_odd.then_some(Reading { style, doubt })
    }

    /// Beside `1.5`, `1.234` is hardly a thousand, whatever the job says.
    fn stated_numbers(&self, file: &File, index: usize, style: NumberStyle) -> (NumberStyle, Option<String>) {
        let own = file.columns[index].clues;
        if own & (STORED_POINT | COMMA) == STORED_POINT {
            return (NumberStyle { point_groups: false, ..style }, None);
        }
        let [lone, decimal] = if style.point_groups { [LONE_POINT, POINT | STORED_POINT] } else { [LONE_COMMA, COMMA] };
        let is_belied = (style.point_groups || style.comma_groups) && own & lone != 0 && own & decimal != 0;
        let advice = "correct the file or `decimal_separator`";
        (style, is_belied.then(|| self.conflict(file, index, [lone, decimal], advice)))
    }

    fn found_numbers(&self, file: &File, index: usize, around: Clues) -> (NumberStyle, Option<String>) {
        let (own, lone) = (file.columns[index].clues, LONE_POINT | LONE_COMMA);
        let advice = "set `decimal_separator` to \".\" or \",\"";
        let shown = match own & (POINT | COMMA) {
            0 => separator_around(file.origin.delimiter, own, [around, self.pool(file)[index]]),
            // It may be a stored number.
            COMMA if file.origin.delimiter.is_none() && own & LONE_POINT != 0 => 0,
            shown => shown,
        };
        let doubt = match shown {
            POINT | COMMA => None,
            _ if own & COMMA != 0 => Some(self.conflict(file, index, [POINT | LONE_POINT, COMMA], advice)),
            _ => (own & lone != 0)
                .then(|| self.doubt(file, index, lone, "reads two ways, with decimals or with thousands", advice)),
        };
        (NumberStyle { point_groups: shown == COMMA, comma_groups: shown == POINT, other: None }, doubt)
    }

    fn dates(&self, file: &File, index: usize) -> Option<Reading<DateStyle>> {
        let own = Some(file.columns[index].clues).filter(|own| own & ODD_DATE != 0)?;
        let (mut style, orders) = (self.stated.dates.clone(), DAY_FIRST | MONTH_FIRST);
        let shown = if own & orders == 0 { self.pool(file)[index] & orders } else { own & orders };
        if matches!(shown, DAY_FIRST | MONTH_FIRST) {
            style.month_first.get_or_insert(shown == MONTH_FIRST);
        }
        let advice = "set `date_format`, such as DD/MM/YYYY or MM/DD/YYYY";
        let doubt = if own & SHORT_YEAR != 0 {
            let advice = "set `date_format`, such as DD/MM/YY or DD-MMM-YY";
            Some(self.doubt(file, index, SHORT_YEAR, "has a year of two digits, so it reads several ways", advice))
        } else if style.month_first.is_some() {
            None
        } else if own & orders == orders {
            Some(self.conflict(file, index, [DAY_FIRST, MONTH_FIRST], advice))
        } else {
            let problem = "reads two ways, with the day or the month first";
            (own & EITHER_FIRST != 0).then(|| self.doubt(file, index, EITHER_FIRST, problem, advice))
        };
        Some(Reading { style, doubt })
    }

    fn conflict(&self, file: &File, index: usize, [one, other]: [Clues; 2], advice: &str) -> String {
        let (place, value) = file.first(index, other).unwrap_or_default();
        self.doubt(file, index, one, &format!("is not written in the same way as {value:?} ({place})"), advice)
    }

    fn doubt(&self, file: &File, index: usize, clues: Clues, problem: &str, advice: &str) -> String {
        let ((place, value), name) = (file.first(index, clues).unwrap_or_default(), &self.columns[index].name);
        format!("{place}, column {name:?}: {value:?} {problem}; {advice}, or make the column `text` with `schema`")
    }
}

impl File {
    /// The place and the text of the first value with any of `clues`.
    pub fn first(&self, index: usize, clues: Clues) -> Option<(String, &str)> {
        let (_, line, text) = self.columns[index].firsts.iter().find(|(new, ..)| new & clues != 0)?;
        Some((format!("{} {line}", self.origin.place), text))
    }
}

/// The decimal separator for a column that does not show its own, from the first of `elsewhere` that shows any.
fn separator_around(delimiter: Option<char>, own: Clues, elsewhere: [Clues; 2]) -> Clues {
    let shown = elsewhere.into_iter().map(|clues| clues & (POINT | COMMA)).find(|shown| *shown != 0).unwrap_or(0);
    match delimiter {
        // It may be a stored number, whatever the text beside it has.
        None if own & LONE_COMMA == 0 => POINT,
        None if own & LONE_POINT != 0 && shown == COMMA => 0,
        _ if own & LONE_COMMA != 0 => shown,
        // Those who write decimal commas do not part their fields with commas, so that is evidence too.
        Some(',') => {
            if shown == COMMA {
                0
            } else {
                POINT
            }
        }
        Some(';') => shown,
        _ if shown == 0 && elsewhere[0] & DOTTED_DATE == 0 => POINT,
        _ => shown,
    }
}

fn are_numbers(clues: Clues) -> bool {
    clues & NO_NUMBER == 0 && clues & PLAIN_NUMBER != 0 && clues & (ADDRESS | MEASURED) != ADDRESS
}

/// Whole numbers whose groups could as well be the items of a list.
fn may_be_lists(clues: Clues) -> bool {
    clues & (EVEN_GROUPS | UNEVEN_GROUPS | NO_ITEM | FRACTION) == EVEN_GROUPS
}

/// The decimal separator of a column's fractions, if it has only one.
fn decimal_mark(clues: Clues) -> Clues {
    match clues & (FRACTION | POINT | COMMA) {
        marks if marks == FRACTION | POINT => POINT,
        marks if marks == FRACTION | COMMA => COMMA,
        _ => 0,
    }
}
