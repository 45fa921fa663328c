//! `schema`: columns and their types.

use super::Reader;
use super::fields::Field;
use crate::diagnostic::{Fault, shown};

#[rustfmt::skip]
pub const TYPES: &[&str] = &[
    "text", "int", "bigint", "decimal(p,s)", "double", "boolean", "date", "time", "timestamp", "timestamptz", "uuid",
    "json", "bytes",
];
/// What databases and other tools call them, in lower case and without spaces or a size.
#[rustfmt::skip]
const OTHER_NAMES: &[(&str, &[&str])] = &[
    ("text", &["string", "str", "varchar", "varchar2", "nvarchar", "char", "character", "charactervarying", "clob"]),
    ("int", &["integer", "int2", "int4", "int32", "smallint", "tinyint", "mediumint"]),
    ("bigint", &["int8", "int64", "long"]),
    ("double", &["float", "float4", "float8", "float64", "real", "doubleprecision"]),
    ("boolean", &["bool", "bit"]),
    ("time", &["timewithouttimezone"]),
    ("timestamp", &["datetime", "datetime2", "timestampwithouttimezone"]),
    ("timestamptz", &["datetimeoffset", "timestampwithtimezone"]),
    ("uuid", &["guid", "uniqueidentifier"]),
    ("json", &["jsonb"]),
    ("bytes", &["bytea", "blob", "binary", "varbinary"]),
];
const DECIMAL_NAMES: &[&str] = &["decimal", "numeric", "number", "dec", "money"];
const MOST_DIGITS: u8 = 38;
const WANTED: &str = "a map of columns to types, such as {id: int, name: text}";

impl Reader<'_> {
    pub(super) fn schema(&mut self, field: Field<'_>) -> Option<Vec<(String, String)>> {
        let entries = self.entries(field, WANTED)?;
        if entries.is_empty() {
            let fault = Fault::new(field.key_at, "`schema` has no columns");
            return self.faults.refuse(fault.hint(format!("it takes {WANTED}")));
        }
        let columns = entries.iter().map(|entry| {
            if entry.name().is_empty() || entry.value.is_null() || entry.value.text().is_none() {
                let fault =
                    Fault::new(entry.key.at, format!("the column {} needs a name and a type", shown(entry.name())));
                return self.faults.refuse(fault.hint(format!("`schema` takes {WANTED}")));
            }
            let kind = self.column_type(Field { key_at: entry.key.at, node: &entry.value, ..field })?;
            Some((entry.name().to_owned(), kind))
        });
        // Each is read, so that each fault is found.
        columns.collect::<Vec<_>>().into_iter().collect()
    }

    fn column_type(&mut self, field: Field<'_>) -> Option<String> {
        let written = self.text(field)?;
        let text: String = written.to_lowercase().split_whitespace().collect();
        let (name, size) = text.split_once('(').unwrap_or((&text, ""));
        let unknown = Fault::new(field.node.at, format!("there is no type {}", shown(&written)));
        let fault = if DECIMAL_NAMES.contains(&name) {
            match decimal(size) {
                Some(kind) if name == "decimal" => return Some(kind),
                Some(kind) => unknown.hint(format!("write `{kind}`")),
                None => unknown.hint(format!(
                    "write `decimal(p,s)`, as in decimal(10,2): 1 to {MOST_DIGITS} digits, of which s follow the point"
                )),
            }
        } else if TYPES.contains(&text.as_str()) {
            return Some(text);
        } else if let Some((kind, _)) =
            OTHER_NAMES.iter().find(|(kind, others)| *kind == name || others.contains(&name))
        {
            unknown.hint(format!("write `{kind}`"))
        } else {
            unknown.suggest(name, "the types are", TYPES.iter().copied())
        };
        self.faults.refuse(fault)
    }
}

/// `size` is what follows the opening bracket.
fn decimal(size: &str) -> Option<String> {
    let size = size.strip_suffix(')')?;
    let (digits, places) = size.split_once(',').unwrap_or((size, "0"));
    let (digits, places): (u8, u8) = (digits.parse().ok()?, places.parse().ok()?);
    ((1..=MOST_DIGITS).contains(&digits) && places <= digits).then(|| format!("decimal({digits},{places})"))
}
