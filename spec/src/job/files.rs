//! Steps that ingest or publish a file: where it lies, and its format.

use super::fields::{Field, Fields};
use super::step::Draft;
use super::{Located, Reader};
use crate::diagnostic::{Fault, shown};
use crate::plan::{Action, Compression, FileFormat, Phase};
use crate::storage::within_root;
use crate::{Pattern, sql};

/// What a file's name, or `format`, says.
#[derive(Clone, Copy)]
pub struct Naming {
    pub format: FileFormat,
    /// For writing. A reader finds it in the file, as people do not always name their files truly.
    pub delimiter: u8,
    /// The job itself says `format: tsv`.
    pub is_tabbed: bool,
    pub compression: Option<Compression>,
}

pub const FORMATS: &[(&str, (FileFormat, u8))] = &[
    ("csv", (FileFormat::Csv, b',')),
    ("tsv", (FileFormat::Csv, b'\t')),
    ("json", (FileFormat::Json, b',')),
    ("jsonl", (FileFormat::JsonLines, b',')),
    ("ndjson", (FileFormat::JsonLines, b',')),
    ("parquet", (FileFormat::Parquet, b',')),
    ("xlsx", (FileFormat::Xlsx, b',')),
];
const OTHER_ENDINGS: &[(&str, (FileFormat, u8))] = &[
    ("txt", (FileFormat::Csv, b',')),
    ("dat", (FileFormat::Csv, b',')),
    ("tab", (FileFormat::Csv, b'\t')),
    ("psv", (FileFormat::Csv, b'|')),
    ("pq", (FileFormat::Parquet, b',')),
];
const COMPRESSIONS: &[(&str, Compression)] =
    &[("gz", Compression::Gzip), ("gzip", Compression::Gzip), ("zst", Compression::Zstd), ("zstd", Compression::Zstd)];
const OTHER_WORKBOOKS: &[&str] = &["xls", "xlsb", "ods", "numbers"];
const OTHER_ARCHIVES: &[&str] = &["zip", "bz2", "xz", "7z", "rar", "tar", "tgz", "lz4"];

fn find<T: Copy>(table: &[(&str, T)], ending: &str) -> Option<T> {
    table.iter().find(|(known, _)| *known == ending).map(|&(_, found)| found)
}

impl Reader<'_> {
    pub(super) fn file_action(&mut self, fields: &Fields<'_>, draft: &mut Draft<'_>) -> Option<Action> {
        let field = fields.get("file")?;
        let connection = fields.has("connection").then(|| self.require_connection(fields, draft));
        let mut path = self.path(field)?;
        let naming = self.naming(fields, &path, draft.phase)?;
        let mut pattern = self.pattern(field)?;
        if connection.is_some() {
            let Some((inside, inside_pattern)) = within_root(&path.text).zip(within_root(&pattern)) else {
                let fault = Fault::new(path.at, format!("{} is outside the connection's root", shown(&path.text)));
                return self.faults.refuse(fault.hint("write a relative path that does not climb out with `..`"));
            };
            (path.text, pattern) = (inside, inside_pattern);
        } else {
            draft.file = Some(path.clone());
        }
        let connection = connection.map_or(Some(None), |name| name.map(Some))?;
        Some(match draft.phase {
            Phase::Ingest => Action::ReadFile(Box::new(self.reading(fields, path.text, pattern, connection, naming)?)),
            _ if pattern.replace("\\*", "").contains('*') => {
                let fault = Fault::new(path.at, "a publish writes one file, so its name cannot hold a `*`");
                return self.faults.refuse(fault.hint("for a name that changes, use a parameter or ${now | %Y-%m-%d}"));
            }
            _ => Action::WriteFile(self.writing(fields, path.text, connection, naming)?),
        })
    }

    /// Only what the job file itself spells out is a wildcard: never a parameter's value.
    fn pattern(&mut self, field: Field<'_>) -> Option<String> {
        let template = self.spelling(field)?.replace('\\', "\\\\");
        match sql::expand(&template, self.scope(), |value| Pattern::escape(value).into()) {
            Ok(expanded) => Some(expanded.text),
            Err((_, message)) => self.faults.refuse(Fault::new(field.node.at, message)),
        }
    }

    fn naming(&mut self, fields: &Fields<'_>, path: &Located, phase: Phase) -> Option<Naming> {
        let name = path.text.rsplit('/').next().unwrap_or_default();
        let lower = name.to_ascii_lowercase();
        // `*.csv*` and `*.csv.*` take compressed files too.
        let lower =
            if phase == Phase::Ingest && lower.ends_with('*') { lower.trim_end_matches(['*', '.']) } else { &lower };
        let mut endings = lower.split('.').skip(1).collect::<Vec<_>>();
        let compression = endings.last().and_then(|ending| find(COMPRESSIONS, ending));
        endings.truncate(endings.len() - usize::from(compression.is_some()));
        let ending = match endings.pop().unwrap_or_default() {
            // A workbook with macros is read like any other.
            "xlsm" if phase == Phase::Ingest => "xlsx",
            ending => ending,
        };
        let naming = |(format, delimiter), is_tabbed| Naming { format, delimiter, is_tabbed, compression };
        let fault = |message: String| Fault::new(path.at, message);
        let may_be_folder = phase == Phase::Ingest && !name.contains('*');
        let in_folder = format!("for the files in a folder, write {}/*.csv", path.text.trim_end_matches('/'));
        let fault = if path.text.contains("://") {
            fault("`file` takes a path, not a URL".into())
                .hint("put the bucket's URL under `connections`, and name it in the step's `connection`")
        } else if matches!(name, "" | "." | "..") {
            let fault = fault(format!("`file` takes a file, not the folder {}", shown(&path.text)));
            if may_be_folder { fault.hint(in_folder) } else { fault }
        } else if let Some(field) = fields.get("format") {
            return self.choice(field, FORMATS).map(|format| naming(format, format.1 == b'\t'));
        } else if let Some(format) = find(FORMATS, ending).or_else(|| find(OTHER_ENDINGS, ending)) {
            return Some(naming(format, false));
        } else if OTHER_WORKBOOKS.contains(&ending) {
            fault(format!("a .{ending} workbook cannot be read or written")).hint("use .xlsx or .csv")
        } else if OTHER_ARCHIVES.contains(&ending) {
            fault(format!("a .{ending} file cannot be read or written")).hint("use gzip (.gz) or zstd (.zst)")
        } else {
            let fault = fault(format!("the name {} does not tell the file's format", shown(name)));
            let hint = "add `format: csv`, `tsv`, `json`, `jsonl`, `parquet` or `xlsx`";
            let hint =
                if may_be_folder && ending.is_empty() { format!("{hint}; {in_folder}") } else { hint.to_owned() };
            return self.missing(fields, fault.hint(hint));
        };
        self.faults.refuse(fault)
    }
}
