//! What a job says about a file. Whatever it leaves open is found from the file.

use jiff::tz::TimeZone;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Csv,
    Json,
    JsonLines,
    Parquet,
    Xlsx,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zstd,
}

#[derive(Debug, Clone)]
pub struct ReadOptions {
    pub format: Format,
    pub layout: Layout,
    /// A label of the WHATWG Encoding Standard, such as `windows-1252`.
    pub encoding: Option<String>,
    pub sheet: Option<String>,
    /// The keys that lead to the array of rows in a JSON document, as in `data.users`.
    pub rows_in: Option<String>,
    /// For a glob: the start of its files' names that no wildcard matched.
    pub searched_folder: Option<String>,
    pub date_format: Option<String>,
    pub decimal_separator: Option<char>,
    pub thousands_separator: Option<char>,
    /// Types for some columns, as in `decimal(10,2)`.
    pub schema: Vec<(String, String)>,
}

/// Where the table lies in a CSV file or a sheet.
#[derive(Debug, Clone)]
pub struct Layout {
    pub delimiter: Option<u8>,
    /// Left open, the first row is the header unless it looks like data.
    pub header: Option<bool>,
    /// Replaces the header's names, or stands in for a missing header.
    pub columns: Option<Vec<String>>,
    /// Lines above the header.
    pub skip_rows: Option<u64>,
    pub skip_footer: u64,
    /// Unquoted fields that mean NULL, besides the empty one.
    pub null_values: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct WriteOptions {
    pub format: Format,
    pub compression: Option<Compression>,
    pub delimiter: u8,
    pub header: bool,
    pub decimal_separator: char,
    pub encoding: Option<String>,
    pub sheet: Option<String>,
    /// In which a sheet shows instants.
    pub zone: TimeZone,
}

impl ReadOptions {
    pub fn new(format: Format) -> Self {
        let (columns, null_values) = (None, Vec::new());
        Self {
            format,
            layout: Layout { delimiter: None, header: None, columns, skip_rows: None, skip_footer: 0, null_values },
            encoding: None,
            sheet: None,
            rows_in: None,
            searched_folder: None,
            date_format: None,
            decimal_separator: None,
            thousands_separator: None,
            schema: Vec::new(),
        }
    }

    pub(super) fn has_decimal_comma(&self) -> bool {
        self.decimal_separator == Some(',') || self.thousands_separator == Some('.')
    }
}

impl Layout {
    pub(super) fn has_header(&self) -> bool {
        self.header != Some(false)
    }
}

impl WriteOptions {
    pub fn new(format: Format) -> Self {
        let (compression, encoding, sheet) = (None, None, None);
        Self {
            format,
            compression,
            delimiter: b',',
            header: true,
            decimal_separator: '.',
            encoding,
            sheet,
            zone: TimeZone::UTC,
        }
    }
}
