//! The options of a file, each checked against the file's format.

use std::collections::HashSet;

use encoding_rs::Encoding;

use super::Reader;
use super::fields::{Field, Fields};
use super::files::Naming;
use crate::Pattern;
use crate::diagnostic::{Fault, shown};
use crate::plan::FileFormat::{self, Csv, Json, JsonLines, Parquet, Xlsx};
use crate::plan::{ReadFile, WriteFile};

/// Keys that only some formats take.
type Uses = [(&'static [&'static str], &'static [FileFormat])];

const READING: &Uses = &[
    (&["delimiter"], &[Csv]),
    (&["sheet"], &[Xlsx]),
    (&["header", "columns", "null_values", "skip_rows", "skip_footer"], &[Csv, Xlsx]),
    (&["rows_in"], &[Json, JsonLines]),
    (&["encoding"], &[Csv, Json, JsonLines]),
    (&["date_format", "decimal_separator", "thousands_separator"], &[Csv, Xlsx, Json, JsonLines]),
];
const WRITING: &Uses =
    &[(&["delimiter", "decimal_separator", "encoding"], &[Csv]), (&["sheet"], &[Xlsx]), (&["header"], &[Csv, Xlsx])];
const MOST_SKIPPED_ROWS: u64 = 100_000;
const LONGEST_SHEET: usize = 31;
const LONGEST_ROWS_PATH: usize = 255;

impl Reader<'_> {
    pub(super) fn reading(
        &mut self,
        fields: &Fields<'_>,
        path: String,
        pattern: String,
        connection: Option<String>,
        Naming { format, is_tabbed, .. }: Naming,
    ) -> Option<ReadFile> {
        let fields = &self.fitting(fields, format, READING);
        let allow_empty = self.flag(fields, "allow_empty", false);
        let mut skipped = |key| fields.get(key).and_then(|field| self.integer(field, 0..=MOST_SKIPPED_ROWS));
        let (skip_rows, skip_footer) = (skipped("skip_rows"), skipped("skip_footer").unwrap_or(0));
        let read = ReadFile {
            path,
            pattern: Some(pattern).filter(|pattern| allow_empty || Pattern::has_wildcards(pattern)),
            allow_empty,
            connection,
            format,
            delimiter: fields.get("delimiter").and_then(|field| self.delimiter(field)).or(is_tabbed.then_some(b'\t')),
            header: fields.get("header").and_then(|field| self.boolean(field)),
            columns: fields.get("columns").and_then(|field| self.columns(field)),
            null_values: fields.get("null_values").and_then(|field| self.words(field)).unwrap_or_default(),
            skip_rows,
            skip_footer,
            encoding: fields.get("encoding").and_then(|field| self.encoding(field)),
            sheet: fields.get("sheet").and_then(|field| self.path(field)).map(|name| name.text),
            rows_in: fields.get("rows_in").and_then(|field| self.name(field, LONGEST_ROWS_PATH)).map(|path| path.text),
            date_format: fields.get("date_format").and_then(|field| self.date_format(field)),
            decimal_separator: self.decimal_separator(fields),
            thousands_separator: fields.get("thousands_separator").and_then(|field| self.thousands_separator(field)),
        };
        if read.decimal_separator.is_some() && read.decimal_separator == read.thousands_separator {
            let at = fields.get("thousands_separator")?.node.at;
            let fault = Fault::new(at, "`decimal_separator` and `thousands_separator` are the same");
            return self.faults.refuse(fault.hint("in 1.234,50 the first is \",\" and the second \".\""));
        }
        Some(read)
    }

    pub(super) fn writing(
        &mut self,
        fields: &Fields<'_>,
        path: String,
        connection: Option<String>,
        Naming { format, delimiter, compression, .. }: Naming,
    ) -> Option<WriteFile> {
        if compression.is_some() && matches!(format, Parquet | Xlsx) {
            let fault = Fault::new(fields.get("file")?.node.at, format!("{} is compressed already", a_file(format)));
            return self
                .faults
                .refuse(fault.hint("remove the name's last ending, which would keep others from reading it"));
        }
        let fields = &self.fitting(fields, format, WRITING);
        Some(WriteFile {
            path,
            connection,
            format,
            compression,
            delimiter: fields.get("delimiter").and_then(|field| self.delimiter(field)).unwrap_or(delimiter),
            header: self.flag(fields, "header", true),
            decimal_separator: self.decimal_separator(fields).unwrap_or('.'),
            encoding: fields.get("encoding").and_then(|field| self.encoding(field)),
            sheet: fields.get("sheet").and_then(|field| self.new_sheet(field)),
        })
    }

    /// Refuses and drops the keys that mean nothing in this format.
    fn fitting<'n>(&mut self, fields: &Fields<'n>, format: FileFormat, uses: &Uses) -> Fields<'n> {
        let fits = |field: &Field<'_>| {
            let found = uses.iter().find(|(keys, formats)| keys.contains(&field.name) && !formats.contains(&format));
            let Some((_, formats)) = found else { return true };
            let places: Vec<_> = formats.iter().copied().map(a_file).collect();
            let fault = Fault::new(field.key_at, format!("`{}` does not apply to {}", field.name, a_file(format)));
            self.faults.add(fault.hint(format!("it belongs on {}", places.join(" or "))));
            false
        };
        Fields { known: fields.known.iter().copied().filter(fits).collect(), ..*fields }
    }

    /// Also takes the spellings of Python, such as `latin-1` and `utf_16_le`.
    fn encoding(&mut self, field: Field<'_>) -> Option<String> {
        let text = self.text(field)?;
        let hyphenated = text.trim().to_ascii_lowercase().replace('_', "-").replace("16-", "16");
        let label = hyphenated.strip_suffix("-sig").or(hyphenated.strip_suffix("-bom"));
        if label.is_some_and(|label| matches!(label, "utf-8" | "utf8")) {
            return Some("utf-8-bom".into());
        }
        let spellings = [hyphenated.replace("utf16", "utf-16"), hyphenated.replace('-', ""), text.clone()];
        spellings.into_iter().find(|label| Encoding::for_label_no_replacement(label.as_bytes()).is_some()).or_else(
            || {
                let fault = Fault::new(field.node.at, format!("there is no encoding {}", shown(&text)));
                self.faults
                    .refuse(fault.hint("write a name such as utf-8, utf-16, windows-1252, iso-8859-2 or shift_jis"))
            },
        )
    }

    fn new_sheet(&mut self, field: Field<'_>) -> Option<String> {
        let name = self.name(field, LONGEST_SHEET)?.text;
        if name.contains(['[', ']', ':', '*', '?', '/', '\\']) || name.starts_with('\'') || name.ends_with('\'') {
            return self.faults.refuse(field.wants("a name without [ ] : * ? / \\ or an apostrophe at an end", &name));
        }
        Some(name)
    }

    /// As for `strftime`, or as a spreadsheet spells a date.
    fn date_format(&mut self, field: Field<'_>) -> Option<String> {
        let text = self.text(field)?;
        let sample = jiff::civil::date(2027, 3, 4).at(5, 6, 7, 0).to_zoned_datetime(jiff::tz::TimeZone::UTC).ok()?;
        let is_whole = |format: &String| {
            if !format.contains('%') {
                return ['y', 'm', 'd'].iter().all(|&letter| format.to_lowercase().contains(letter));
            }
            let written = jiff::fmt::strtime::format(format, &sample);
            written.and_then(|written| jiff::fmt::strtime::parse(format, written)?.to_date()).is_ok()
        };
        Some(text.clone()).filter(is_whole).or_else(|| {
            let fault = field.wants("a pattern with a year, a month and a day", &text);
            self.faults.refuse(fault.hint("write it like DD/MM/YYYY, or like \"%m/%d/%y %H:%M\" in quotes"))
        })
    }

    fn decimal_separator(&mut self, fields: &Fields<'_>) -> Option<char> {
        let field = fields.get("decimal_separator")?;
        match self.text(field)?.as_str() {
            "." | "point" | "dot" => Some('.'),
            "," | "comma" => Some(','),
            other => self.faults.refuse(field.wants("\".\" or \",\"", other)),
        }
    }

    fn thousands_separator(&mut self, field: Field<'_>) -> Option<char> {
        match self.text(field)?.as_str() {
            "point" | "dot" => Some('.'),
            "comma" => Some(','),
            "space" => Some(' '),
            text @ ("." | "," | " " | "'" | "’" | "_" | "\u{a0}" | "\u{202f}") => text.chars().next(),
            other => self.faults.refuse(field.wants("\",\", \".\", \" \", \"'\" or \"_\"", other)),
        }
    }

    fn delimiter(&mut self, field: Field<'_>) -> Option<u8> {
        let text = self.text(field)?;
        match text.as_bytes() {
            b"tab" | b"\\t" => Some(b'\t'),
            &[byte] if !b"\"\r\n".contains(&byte) => Some(byte),
            _ => {
                let fault = field.wants("one ASCII character that is no quote or line break", &text);
                self.faults.refuse(fault.hint("put it in quotes, as in delimiter: \"|\", or write `tab`"))
            }
        }
    }

    fn columns(&mut self, field: Field<'_>) -> Option<Vec<String>> {
        let columns = self.words(field)?;
        let mut seen = HashSet::new();
        let message = if field.node.text().is_some_and(|text| text.contains(',')) {
            "`columns` takes a list, as in [id, name]".to_owned()
        } else if columns.is_empty() || columns.iter().any(|name| name.trim().is_empty()) {
            "`columns` takes a name for each column".to_owned()
        } else if let Some(name) = columns.iter().find(|&name| !seen.insert(name)) {
            format!("`columns` holds {} twice", shown(name))
        } else {
            return Some(columns);
        };
        self.faults.refuse(Fault::new(field.node.at, message))
    }
}

fn a_file(format: FileFormat) -> &'static str {
    match format {
        Csv => "a CSV file",
        Json => "a JSON file",
        JsonLines => "a JSON Lines file",
        Parquet => "a Parquet file",
        Xlsx => "an xlsx file",
    }
}
