//! The files that steps read and write.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileFormat {
    Csv,
    Json,
    JsonLines,
    Parquet,
    Xlsx,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    Gzip,
    Zstd,
}

/// What is `None` is found from the file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReadFile {
    /// Within the connection's root; without one, relative to the job file, as written.
    pub path: String,
    /// The path as a [`Pattern`](crate::Pattern), if files must be searched for.
    pub pattern: Option<String>,
    /// The search may find nothing.
    pub allow_empty: bool,
    pub connection: Option<String>,
    pub format: FileFormat,
    pub delimiter: Option<u8>,
    pub header: Option<bool>,
    /// Replaces the header's names, or stands in for a missing header.
    pub columns: Option<Vec<String>>,
    /// Unquoted fields that mean NULL, besides the empty one.
    pub null_values: Vec<String>,
    pub skip_rows: Option<u64>,
    pub skip_footer: u64,
    /// A label of the WHATWG Encoding Standard, or `utf-8-bom`.
    pub encoding: Option<String>,
    pub sheet: Option<String>,
    /// The keys that lead to the array of rows in a JSON document, as in `data.users`.
    pub rows_in: Option<String>,
    /// As for `strftime`, or as in `DD/MM/YYYY`.
    pub date_format: Option<String>,
    pub decimal_separator: Option<char>,
    pub thousands_separator: Option<char>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WriteFile {
    /// Within the connection's root; without one, relative to the job file, as written.
    pub path: String,
    pub connection: Option<String>,
    pub format: FileFormat,
    pub compression: Option<Compression>,
    pub delimiter: u8,
    pub header: bool,
    pub decimal_separator: char,
    pub encoding: Option<String>,
    pub sheet: Option<String>,
}
