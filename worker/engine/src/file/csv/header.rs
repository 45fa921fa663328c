//! Names the columns of a file, and holds each row to that shape.

use phaseline_values::{Failure, Result};

use super::records::Records;
use super::split::{Field, Quoting};
use super::{USUAL_DELIMITERS, delimiter_advice};
use crate::columns::distinct_names;
use crate::file::Layout;

pub(super) struct Header {
    pub names: Vec<String>,
    /// Fields in a row, counting the nameless ones that a delimiter at the end of each line makes.
    width: usize,
    /// What set the width, for messages.
    origin: String,
    /// The header has a space after every delimiter, so in rows that space is layout too.
    spaced: bool,
}

impl Header {
    /// `records` is at the file's first record, if `has_record`.
    pub fn read(records: &Records, has_record: bool, options: &Layout, remarks: &mut Vec<String>) -> Result<Self> {
        let file = records.file_name();
        let (written, width, origin) = match &options.columns {
            Some(columns) if columns.is_empty() => return Err(Failure::data(format!("{file}: `columns` is empty"))),
            Some(columns) => (columns.clone(), columns.len(), "`columns`".to_owned()),
            None if !has_record => {
                return Err(Failure::data(format!(
                    "{file} is empty, so its columns are unknown; give it a header, or name them with `columns`"
                )));
            }
            None => {
                check_delimiter(records)?;
                let width = records.fields.len();
                if options.header {
                    (written_names(records), width, format!("the header on line {}", records.line()))
                } else {
                    ((1..=width).map(default_name).collect(), width, format!("line {}", records.line()))
                }
            }
        };
        let filled: Vec<_> = (1..)
            .zip(&written)
            .map(|(position, name)| if name.is_empty() { default_name(position) } else { name.clone() })
            .collect();
        let names = distinct_names(filled.iter().map(String::as_str));
        for (position, (written, name)) in (1..).zip(written.iter().zip(&names)) {
            if written != name {
                let fault = if written.is_empty() { "has no name".to_owned() } else { format!("repeats {written}") };
                remarks.push(format!("{file}: column {position} {fault}, and is read as {name}"));
            }
        }
        let spaced = has_record && options.header && is_spaced(records);
        if spaced {
            remarks.push(format!("{file}: spaces after delimiters are left out, since the header has them too"));
        }
        Ok(Self { names, width, origin, spaced })
    }

    #[inline]
    pub fn fit(&self, records: &mut Records) -> Result<()> {
        if self.spaced {
            for field in records.fields.iter_mut().skip(1).filter(|field| field.quoting == Quoting::Bare) {
                field.range.start += records.text[field.range.clone()].iter().take_while(|&&byte| byte == b' ').count();
            }
        }
        if records.fields.len() == self.names.len() { Ok(()) } else { self.check_uneven(records) }
    }

    fn check_uneven(&self, records: &Records) -> Result<()> {
        let (count, named, origin) = (records.fields.len(), self.names.len(), &self.origin);
        if count < named || count > self.width {
            let advice = match count {
                1 => other_delimiter(records).map(delimiter_advice),
                _ if named == 1 => {
                    Some("remove any title above the header, and quote values that hold the delimiter".into())
                }
                _ => None,
            };
            let advice = advice.unwrap_or_else(|| "mend the row, and quote values that hold the delimiter".into());
            let plural = if count == 1 { "" } else { "s" };
            return Err(
                records.fault(format!("the row has {count} field{plural} but {origin} has {}; {advice}", self.width))
            );
        }
        match records.fields[named..].iter().position(|field| !field.range.is_empty() && !records.holds_nothing(field))
        {
            None => Ok(()),
            Some(extra) => Err(records.fault(format!(
                "column {} has a value but no name in {origin}; \
                 remove any title above the header, or name all columns there or with `columns`",
                named + extra + 1
            ))),
        }
    }
}

/// The trimmed names in the current record, without the empty ones at its end.
fn written_names(records: &Records) -> Vec<String> {
    let name = |field: &Field| {
        let mut name = Vec::new();
        field.copy(&records.text, &mut name);
        String::from_utf8_lossy(&name).trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}').to_owned()
    };
    let mut names: Vec<_> = records.fields.iter().map(name).collect();
    names.truncate(names.iter().rposition(|name| !name.is_empty()).map_or(1, |last| last + 1));
    names
}

fn is_spaced(records: &Records) -> bool {
    let follows_space = |field: &Field| match field.quoting {
        Quoting::Bare => records.text[field.range.clone()].starts_with(b" "),
        _ => records.text[..field.range.start].ends_with(b" \""),
    };
    // A space before the first name too shows names that were typed loosely, and says nothing of the rows.
    matches!(records.fields.as_slice(), [first, rest @ ..] if !follows_space(first) && !rest.is_empty() && rest.iter().all(follows_space))
}

fn default_name(position: usize) -> String {
    format!("column_{position}")
}

fn check_delimiter(records: &Records) -> Result<()> {
    match other_delimiter(records) {
        Some(other) => Err(records.fault(format!(
            "the line has no {:?}, so the file would be one column; {}; if it is one column, quote this line",
            char::from(records.delimiter),
            delimiter_advice(other)
        ))),
        None => Ok(()),
    }
}

/// The likeliest delimiter of a record that the chosen one does not split.
fn other_delimiter(records: &Records) -> Option<u8> {
    let [only] = records.fields.as_slice() else { return None };
    let text = &records.text[only.range.clone()];
    let counts = USUAL_DELIMITERS.iter().map(|&other| (memchr::memchr_iter(other, text).count(), other));
    counts.max().filter(|&(count, _)| count > 0 && only.quoting == Quoting::Bare).map(|(_, other)| other)
}
