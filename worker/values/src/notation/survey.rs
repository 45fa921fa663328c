//! Gathers the evidence for each column's notation, over all the rows of a step's files.

use std::collections::BTreeMap;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Schema};

use super::clues::*;
use super::dates::DateStyle;
use super::numbers::{NumberStyle, standard_clues};
use super::{Kind, Notation, Reading, pattern};
use crate::calendar::{Moment, NOT_A_DATE};
use crate::column::{self, Spelling};
use crate::misfit::shortened;
use crate::{Failure, Result};

/// No number or date that people write is longer.
const LONGEST_BYTES: usize = 128;

/// What the job says about the notation.
#[derive(Clone, Default)]
pub struct Stated {
    numbers: Option<NumberStyle>,
    dates: DateStyle,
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
}

pub struct Survey {
    stated: Stated,
    columns: Vec<Column>,
    files: Vec<File>,
}

/// A column, over all files.
struct Column {
    name: String,
    spelling: Option<Spelling>,
    /// It holds text that may stand for something else.
    is_surveyed: bool,
    clues: Clues,
    values: u64,
    odd_values: u64,
}

struct File {
    origin: Origin,
    columns: Vec<Evidence>,
}

#[derive(Clone, Default)]
struct Evidence {
    clues: Clues,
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
            Column { name: field.name().clone(), spelling, is_surveyed, clues: 0, values: 0, odd_values: 0 }
        });
        Self { stated, columns: columns.collect(), files: Vec::new() }
    }

    /// The rows that follow are from this file.
    pub fn begin(&mut self, origin: Origin) {
        self.files.push(File { origin, columns: vec![Evidence::default(); self.columns.len()] });
    }

    /// Takes values of the column at `index`. `line` gives the line of a row.
    pub fn observe(&mut self, index: usize, values: &dyn Array, line: impl Fn(usize) -> u64) {
        let column = &mut self.columns[index];
        let texts = values.as_string_opt::<i32>().filter(|_| column.is_surveyed);
        let (Some(texts), Some(file)) = (texts, self.files.last_mut()) else { return };
        let (evidence, mut scratch) = (&mut file.columns[index], String::new());
        let (has_format, has_stored_numbers) = (self.stated.dates.format.is_some(), file.origin.delimiter.is_none());
        for (row, text) in texts.iter().enumerate() {
            let Some(text) = text else { continue };
            let quick = if has_format { None } else { quick_clues(text.as_bytes()) };
            let clues = quick.unwrap_or_else(|| {
                let clues = clues_of(text, &self.stated, &mut scratch);
                column.odd_values += u64::from(clues & (ODD_NUMBER | ODD_DATE) != 0 && clues & IS_TEXT == 0);
                clues
            });
            let is_stored = has_stored_numbers && clues & (POINT | ODD_NUMBER) == POINT;
            let clues = if is_stored { clues & !POINT | STORED_POINT } else { clues };
            if clues & !evidence.clues != 0 {
                evidence.firsts.push((clues & !evidence.clues, line(row), shortened(text.as_bytes())));
                evidence.clues |= clues;
            }
        }
        column.values += (texts.len() - texts.null_count()) as u64;
        column.clues |= evidence.clues;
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
        let numbers = file.columns.iter().filter(|column| are_numbers(column.clues));
        let around = numbers.fold(0, |clues, column| clues | column.clues);
        let notation = |(index, column): (usize, &Column)| {
            let (numbers, dates) = (self.numbers(file, index, around), self.dates(file, index));
            let kind = self.kind(column).filter(|kind| match kind {
                Kind::Numbers => numbers.is_some(),
                Kind::Dates => dates.is_some(),
            });
            (numbers.is_some() || dates.is_some()).then(|| (column.name.clone(), Notation { kind, numbers, dates }))
        };
        self.columns.iter().enumerate().filter_map(notation).collect()
    }

    /// For a column that is mostly in another notation, and is text only because of its other values.
    pub fn remark(&self, index: usize) -> Option<String> {
        let Column { name, spelling, values, odd_values, clues, .. } = &self.columns[index];
        if *spelling != Some(Spelling::Any) || odd_values * 2 < *values || clues & ADDRESS != 0 {
            return None;
        }
        let (place, value) = self.files.iter().find_map(|file| file.first(index, IS_TEXT))?;
        Some(format!(
            "column {name:?} is text, and sorts and compares as text, though {odd_values} of its {values} values are \
             numbers or dates: {place} has {value:?}; if that stands for no value, list it in `null_values`, \
             or give the column a type with `schema`"
        ))
    }

    fn kind(&self, column: &Column) -> Option<Kind> {
        let are_dates = column.clues & NO_DATE == 0;
        match column.spelling? {
            Spelling::Any if are_dates || column.clues & NO_TIME == 0 => Some(Kind::Dates),
            Spelling::Any if are_numbers(column.clues) => Some(Kind::Numbers),
            Spelling::Quoted if are_dates && self.stated.dates.format.is_some() => Some(Kind::Dates),
            _ => None,
        }
    }

    /// `around` has the clues of all the file's columns of numbers.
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
            0 => separator_around(file.origin.delimiter, own, [around, self.columns[index].clues]),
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
        let shown = if own & orders == 0 { self.columns[index].clues & orders } else { own & orders };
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
    fn first(&self, index: usize, clues: Clues) -> Option<(String, &str)> {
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
        _ if shown == 0 => POINT,
        _ => shown,
    }
}

fn are_numbers(clues: Clues) -> bool {
    clues & NO_NUMBER == 0 && clues & NO_DIALLING_CODE != 0 && clues & (ADDRESS | MEASURED) != ADDRESS
}

/// For the values that most files are made of: plain numbers, plain dates and words.
#[inline]
fn quick_clues(text: &[u8]) -> Option<Clues> {
    match text {
        [_, _, _, b'0'..=b'9', b'-', _, _, b'-', _, b'0'..=b'9']
        | [_, _, _, b'0'..=b'9', b'-', _, _, b'-', _, _, _, _, _, b':', _, _, b':', _, b'0'..=b'9'] => Some(DATE),
        [_, _, _, _, b'-', _, _, b'-', ..] => Moment::read(text, NOT_A_DATE).ok().map(|_| DATE),
        [b'0', _, ..] if text.iter().all(u8::is_ascii_digit) => Some(TEXT),
        [b'0'..=b'9' | b'-', ..] => standard_clues(text),

        [b'a'..=b'z' | b'A'..=b'Z', ..] if !starts_with_a_name(text) => Some(TEXT),
        _ => None,
    }
}

/// That of a month or a weekday, in a text no shorter than `May 1 27`.
#[inline]
fn starts_with_a_name(text: &[u8]) -> bool {
    const STARTS: [&[u8; 3]; 19] = [
        b"jan", b"feb", b"mar", b"apr", b"may", b"jun", b"jul", b"aug", b"sep", b"oct", b"nov", b"dec", b"mon", b"tue",
        b"wed", b"thu", b"fri", b"sat", b"sun",
    ];
    text.len() >= 8 && STARTS.contains(&&[text[0] | 0x20, text[1] | 0x20, text[2] | 0x20])
}

fn clues_of(text: &str, stated: &Stated, scratch: &mut String) -> Clues {
    let bare = text.trim();
    if bare.len() > LONGEST_BYTES {
        return standard_clues(bare.as_bytes()).unwrap_or(TEXT);
    }
    let if_padded = |odd| if bare.len() < text.len() { odd } else { 0 };
    let style = stated.numbers.unwrap_or(NumberStyle { point_groups: false, comma_groups: false, other: None });
    scratch.clear();
    let number = style.rewrite(bare, scratch).map(|clues| match stated.numbers {
        Some(NumberStyle { other: Some(_), .. }) if clues & ADDRESS != 0 && !bare.starts_with('+') => clues | MEASURED,
        _ => clues,
    });
    let number = number.map(|clues| clues | if_padded(ODD_NUMBER));
    scratch.clear();
    let may_be_date = number.is_none() || stated.dates.format.is_some();
    let date =
        may_be_date.then(|| stated.dates.rewrite(bare, scratch)).flatten().map(|clues| clues | if_padded(ODD_DATE));
    match (number, date) {
        (Some(number), Some(date)) => (number | date) & !TEXT | number & date & TEXT,
        _ => number.or(date).unwrap_or(TEXT),
    }
}
