//! What a column carries besides its Arrow type, in its field's metadata.

use arrow::datatypes::{DataType, Field, TimeUnit};

use crate::calendar::fraction_digits;

const SPELLING: &str = "phaseline.spelling";
const INFERRED: &str = "phaseline.inferred";
const EMPTY: &str = "phaseline.empty";
const CONTENT: &str = "phaseline.content";
const NATIVE_TYPE: &str = "phaseline.native.";
const MAX_CHARS: &str = "phaseline.max_chars";
const MAX_BYTES: &str = "phaseline.max_bytes";
const GENERATED: &str = "phaseline.generated";
const MAX_FRACTION: &str = "phaseline.max_fraction";

/// Marks a `Utf8` column whose type is only known once all its values are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    /// Anything: a CSV field, or a SQLite column with no binding type.
    Any,
    /// Exact numbers of any size, such as PostgreSQL's bare `numeric`. As a target, it takes only numbers.
    Decimal,
    /// Binary floating point, if every value reads as that: a SQLite REAL column.
    Float,
    /// Numbers of any kind, so that `1e5` is no product code: those of a JSON file.
    Number,
    /// Text, unless every value is a date or a timestamp: the strings of a JSON file.
    Quoted,
}

impl Spelling {
    fn name(self) -> &'static str {
        match self {
            Self::Any => "any",
            Self::Decimal => "decimal",
            Self::Float => "float",
            Self::Number => "number",
            Self::Quoted => "quoted",
        }
    }
}

/// Marks a `Utf8` column whose values all have one form.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Json,
    Uuid,
}

impl Content {
    pub fn name(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Uuid => "uuid",
        }
    }
}

pub(crate) fn marked(mut field: Field, key: &str, value: impl ToString) -> Field {
    field.metadata_mut().insert(key, value.to_string());
    field
}

/// A nullable `Utf8` field, marked.
pub fn spelled(name: &str, spelling: Spelling) -> Field {
    marked(Field::new(name, DataType::Utf8, true), SPELLING, spelling.name())
}

pub fn spelling(field: &Field) -> Option<Spelling> {
    let name = field.metadata().get(SPELLING).filter(|_| field.data_type() == &DataType::Utf8)?;
    let all = [Spelling::Any, Spelling::Decimal, Spelling::Float, Spelling::Number, Spelling::Quoted];
    all.into_iter().find(|spelling| spelling.name() == name)
}

pub fn with_content(field: Field, content: Content) -> Field {
    marked(field, CONTENT, content.name())
}

pub fn content(field: &Field) -> Option<Content> {
    let name = field.metadata().get(CONTENT).filter(|_| field.data_type().is_string())?;
    [Content::Json, Content::Uuid].into_iter().find(|content| content.name() == name)
}

/// A spelled field, once its type is known. `Null` stands for a column with no values, which stays text.
pub(crate) fn settled(field: &Field, data_type: DataType) -> Field {
    let mut field = field.clone();
    field.metadata_mut().remove(SPELLING);
    if data_type.is_null() {
        marked(field, EMPTY, true)
    } else {
        with_inferred_precision(field.with_data_type(data_type))
    }
}

/// Whether a column is text only because it had no value to take a type from.
pub fn is_untyped(field: &Field) -> bool {
    field.metadata().contains_key(EMPTY)
}

/// Notes that nobody stated the digits of a decimal. Any other field stays as it is.
pub fn with_inferred_precision(field: Field) -> Field {
    if field.data_type().is_decimal() { marked(field, INFERRED, true) } else { field }
}

/// Whether a decimal's precision and scale only describe the rows seen, so that a new table should not adopt them.
pub fn has_inferred_precision(field: &Field) -> bool {
    field.metadata().contains_key(INFERRED)
}

/// Notes the column's type in its own database (`postgres`, `inet`), so that it can return to that type.
pub fn with_native_type(field: Field, vendor: &str, type_name: &str) -> Field {
    marked(field, &format!("{NATIVE_TYPE}{vendor}"), type_name)
}

/// A file can set this too, so check it before it goes into SQL.
pub fn native_type<'f>(field: &'f Field, vendor: &str) -> Option<&'f str> {
    field.metadata().get(&format!("{NATIVE_TYPE}{vendor}")).map(String::as_str)
}

/// For a target column: a longer text is refused, never cut.
pub fn with_max_chars(field: Field, limit: u32) -> Field {
    marked(field, MAX_CHARS, limit)
}

pub fn max_chars(field: &Field) -> Option<u32> {
    field.metadata().get(MAX_CHARS)?.parse().ok()
}

/// For a target column of text whose limit counts bytes of UTF-8.
pub fn with_max_bytes(field: Field, limit: u32) -> Field {
    marked(field, MAX_BYTES, limit)
}

/// For a target column that the database computes, and where it would drop a given value without a word.
pub fn generated(field: Field) -> Field {
    marked(field, GENERATED, true)
}

pub fn is_generated(field: &Field) -> bool {
    field.metadata().contains_key(GENERATED)
}

pub fn max_bytes(field: &Field) -> Option<u32> {
    field.metadata().get(MAX_BYTES)?.parse().ok()
}

/// For a target column of times, or of text that the database reads as numbers or times: a value with more digits
/// after a point is refused, never rounded.
pub fn with_max_fraction(field: Field, digits: i32) -> Field {
    marked(field, MAX_FRACTION, digits)
}

pub fn max_fraction(field: &Field) -> Option<i32> {
    field.metadata().get(MAX_FRACTION)?.parse().ok()
}

/// How many digits of a second the column keeps, if it counts in `unit`.
pub(crate) fn second_digits(field: &Field, unit: TimeUnit) -> u32 {
    fraction_digits(unit).min(max_fraction(field).map_or(u32::MAX, i32::unsigned_abs))
}

/// The column's type as a message names it: in its database's words if it has them, else in a job file's.
pub fn type_name(field: &Field) -> String {
    if let Some((_, native)) = field.metadata().iter().find(|(key, _)| key.starts_with(NATIVE_TYPE)) {
        return native.clone();
    }
    let digits = |unit: &TimeUnit| second_digits(field, *unit);
    match field.data_type() {
        _ if spelling(field) == Some(Spelling::Decimal) => "decimal".into(),
        _ if let Some(content) = content(field) => content.name().into(),
        text if text.is_string() => max_chars(field).map_or("text".into(), |limit| format!("varchar({limit})")),
        DataType::Int16 => "smallint".into(),
        DataType::Int32 => "int".into(),
        DataType::Int64 => "bigint".into(),
        DataType::Float32 => "real".into(),
        DataType::Float64 => "double".into(),
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale)
        | DataType::Decimal256(precision, scale) => format!("decimal({precision},{scale})"),
        DataType::Date32 | DataType::Date64 => "date".into(),
        DataType::Time32(unit) | DataType::Time64(unit) => format!("time({})", digits(unit)),
        DataType::Timestamp(unit, None) => format!("timestamp({})", digits(unit)),
        DataType::Timestamp(unit, Some(_)) => format!("timestamptz({})", digits(unit)),
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => "bytes".into(),
        other => other.to_string().to_lowercase(),
    }
}

/// The position of `name`: an exact match, else the only one that differs in case. The error lists the choices.
pub fn find<'n>(name: &str, among: impl Iterator<Item = &'n str> + Clone) -> Result<usize, String> {
    if let Some(position) = among.clone().position(|other| other == name) {
        return Ok(position);
    }
    let folded = name.to_lowercase();
    let alike: Vec<_> = among.clone().enumerate().filter(|(_, other)| other.to_lowercase() == folded).collect();
    match alike[..] {
        [(position, _)] => Ok(position),
        [] => Err(format!("there is no column {name:?}; the columns are {}", listed(among))),
        _ => {
            let choices = listed(alike.iter().map(|(_, other)| *other));
            Err(format!("the column {name:?} could be any of {choices}; write it in the same case as one of them"))
        }
    }
}

fn listed<'n>(names: impl Iterator<Item = &'n str>) -> String {
    names.map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", ")
}
