//! Settles how a file is delimited, and hands its records to the table.

use phaseline_values::Result;

use super::delimiter::{Sample, choose};
use super::delimiter_option;
use super::records::Records;
use super::split::NO_DELIMITER;
use crate::file::ReadOptions;
use crate::file::decoding::Decoding;
use crate::file::input::Input;
use crate::file::table::{Place, Table};
use crate::relay::RowSender;

/// The key, in the schema's metadata, of the delimiter that was used. A file with one column may have none.
const DELIMITER: &str = "phaseline.delimiter";

/// Returns remarks for the step's log.
pub(in crate::file) fn read(input: Input, options: &ReadOptions, rows: &RowSender) -> Result<Vec<String>> {
    let (layout, place) = (&options.layout, Place { file: input.name.clone(), sheet: None });
    let mut records = Records::new(Decoding::new(input, options.encoding.as_deref())?, &place, rows);
    let (start, _) = records.peek()?;
    if let Some(what) = other_format(start).filter(|_| layout.delimiter.is_none()) {
        return Err(place.fault(1, format!("the file is not CSV but {what}; if it is CSV after all, set `delimiter`")));
    }
    let declared = declared_delimiter(start);
    records.skip_to(layout.skip_rows.unwrap_or(0).max(declared.is_some().into()).saturating_add(1))?;
    records.delimiter = match layout.delimiter.or(declared) {
        Some(delimiter) => delimiter,
        None => {
            let line = records.line();
            let (text, is_whole) = records.peek()?;
            choose(Sample { text, is_whole }, layout).map_err(|[one, other]| {
                let (one, other) = (delimiter_option(one), delimiter_option(other));
                place.fault(line, format!("the rows split evenly in two ways; set {one} or {other}"))
            })?
        }
    };

    let used = Some(records.delimiter).filter(|&delimiter| delimiter != NO_DELIMITER);
    let metadata = used.map(|delimiter| (DELIMITER.to_owned(), char::from(delimiter).to_string()));
    let mut table = Table::new(&place, layout, metadata.into_iter().collect(), rows);
    while let Some(row) = records.next()? {
        table.push(&row)?;
    }
    table.finish()
}

/// Spreadsheets name their delimiter in a first line such as `sep=;`, which some pad like any other row.
fn declared_delimiter(text: &[u8]) -> Option<u8> {
    let line = text.split(|byte| matches!(byte, b'\r' | b'\n')).next()?;
    let (word, rest) = line.strip_prefix(b"\"").unwrap_or(line).split_at_checked(4)?;
    let (&named, padding) = rest.split_first()?;
    let is_padded = padding.iter().all(|&byte| byte == named || byte == b'"' || byte == b' ');
    (word.eq_ignore_ascii_case(b"sep=") && named != b'"' && !named.is_ascii_alphanumeric() && is_padded)
        .then_some(named)
}

/// What a download often turns out to be.
fn other_format(text: &[u8]) -> Option<&'static str> {
    let signs = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    let start: Vec<_> = signs.take(16).map(u8::to_ascii_lowercase).collect();
    let formats: [(&[&str], _); 3] = [
        (&["<!doctypehtml", "<html", "<head>", "<table", "<meta"], "HTML, such as an error page"),
        (&["<?xml"], "XML"),
        (&["{\"", "[{\"", "[[", "[\""], "JSON, which needs `format: json`"),
    ];
    let found =
        formats.iter().find(|(openings, _)| openings.iter().any(|opening| start.starts_with(opening.as_bytes())));
    found.map(|&(_, what)| what)
}
