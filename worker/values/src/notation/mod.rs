//! Numbers, dates and times as people write them, and how they become standard text.
//!
//! A [`Survey`] of a whole file finds each column's [`Notation`]. A column without one is in the standard notation.
//! The values stay as they were written, and are rewritten only where they need a meaning.

mod booleans;
mod clues;
mod dates;
mod numbers;
mod pattern;
mod remarks;
mod survey;
mod value;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringBuilder};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
pub use survey::{Origin, Stated, Survey};

pub(crate) use self::booleans::foreign_boolean;
use self::dates::DateStyle;
use self::numbers::NumberStyle;
use crate::column::{self, Spelling};
use crate::{Failure, Result};

const KEY: &str = "phaseline.notation";

/// How one file writes one column.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Notation {
    /// What every value is. Otherwise the column is text, and only a target's type gives its values a meaning.
    kind: Option<Kind>,
    numbers: Option<Reading<NumberStyle>>,
    dates: Option<Reading<DateStyle>>,
    /// Some are in another language.
    booleans: bool,
    /// The empty string stands for NULL, except in text.
    blanks: bool,
    /// A sheet holds every value as text, though they look like something else.
    text_cells: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Kind {
    Numbers,
    /// Timestamps and times of day too.
    Dates,
    Booleans,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Reading<S> {
    style: S,
    /// Why the style is only one of several that fit, as a message.
    doubt: Option<String>,
}

/// The notations, by column, of some consecutive rows: those of one file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stretch {
    pub rows: u64,
    pub notations: BTreeMap<String, Notation>,
}

impl Notation {
    pub fn of(field: &Field) -> Option<Self> {
        serde_json::from_str(field.metadata().get(KEY)?).ok()
    }

    /// Whether the column's type is that of its rewritten values.
    pub fn decides_type(&self) -> bool {
        self.kind.is_some()
    }

    /// Whether some target gets other text than was written.
    pub fn changes_values(&self) -> bool {
        self.numbers.is_some() || self.dates.is_some() || self.booleans || self.blanks
    }

    /// Whether a CSV file or a sheet should get the column as the text that it is.
    pub fn is_text_cells(&self) -> bool {
        self.text_cells
    }

    /// Fails if the values have a meaning of their own, and it is not known which.
    pub fn check(&self) -> Result<()> {
        self.check_as(self.kind)
    }

    /// Fails if `target` needs a meaning that the values leave open.
    pub fn check_for(&self, target: &Field) -> Result<()> {
        self.check_as(wanted_by(target))
    }

    fn check_as(&self, kind: Option<Kind>) -> Result<()> {
        let doubt = kind.and_then(|kind| match kind {
            Kind::Numbers => self.numbers.as_ref()?.doubt.as_ref(),
            Kind::Dates => self.dates.as_ref()?.doubt.as_ref(),
            Kind::Booleans => None,
        });
        doubt.map_or(Ok(()), |doubt| Err(Failure::data(doubt)))
    }

    /// For a target that is not text. A value that is not in the notation stays as it is, to be taken or refused.
    fn rewritten(&self, array: &ArrayRef, kind: Option<Kind>) -> ArrayRef {
        let texts = array.as_string_opt::<i32>().filter(|_| self.blanks || kind.is_some_and(|kind| self.has(kind)));
        let Some(texts) = texts else { return array.clone() };
        let bytes = (texts.value_offsets()[texts.len()] - texts.value_offsets()[0]) as usize;
        let (mut rewritten, mut standard) = (StringBuilder::with_capacity(texts.len(), bytes), String::new());
        for text in texts {
            standard.clear();
            let text = text.filter(|text| !(self.blanks && text.is_empty()));
            rewritten
                .append_option(text.map(|text| self.rewrite(text, kind, &mut standard).map_or(text, |()| &standard)));
        }
        Arc::new(rewritten.finish())
    }

    fn rewrite(&self, text: &str, kind: Option<Kind>, out: &mut String) -> Option<()> {
        match kind? {
            Kind::Numbers => self.numbers.as_ref()?.style.rewrite(text.trim(), out).map(drop),
            Kind::Dates => self.dates.as_ref()?.style.rewrite(text.trim(), out).map(drop),
            Kind::Booleans => self.booleans.then(|| booleans::rewrite(text.trim(), out))?,
        }
    }

    /// Whether values of that kind are in another notation than the standard one.
    fn has(&self, kind: Kind) -> bool {
        match kind {
            Kind::Numbers => self.numbers.is_some(),
            Kind::Dates => self.dates.is_some(),
            Kind::Booleans => self.booleans,
        }
    }
}

/// Some databases take their numbers and dates as text, and only the type's name tells.
fn wanted_by(target: &Field) -> Option<Kind> {
    match (target.data_type(), column::spelling(target)) {
        (DataType::Dictionary(_, values), _) => wanted_by(&target.clone().with_data_type(DataType::clone(values))),
        (numeric, _) if numeric.is_numeric() => Some(Kind::Numbers),
        (temporal, _) if temporal.is_temporal() => Some(Kind::Dates),
        (DataType::Boolean, _) => Some(Kind::Booleans),
        (_, Some(Spelling::Decimal)) => Some(Kind::Numbers),
        (_, Some(Spelling::Quoted)) => Some(Kind::Dates),
        _ => {
            let name = column::type_name(target).to_ascii_lowercase();
            match name.split(['(', ' ']).next()? {
                "numeric" | "number" | "decimal" | "dec" | "money" | "smallmoney" => Some(Kind::Numbers),
                "date" | "time" | "timetz" | "timestamp" | "timestamptz" => Some(Kind::Dates),
                "datetime" | "datetime2" | "smalldatetime" | "datetimeoffset" => Some(Kind::Dates),
                "boolean" | "bool" => Some(Kind::Booleans),
                _ => None,
            }
        }
    }
}

/// Whether the empty string is one of its values.
fn is_text(target: &Field) -> bool {
    const OTHERS: [&str; 8] = ["uuid", "uniqueidentifier", "json", "jsonb", "interval", "inet", "cidr", "macaddr"];
    wanted_by(target).is_none()
        && column::content(target).is_none()
        && !OTHERS.contains(&column::type_name(target).to_ascii_lowercase().as_str())
}

/// The values of the column `source` as `target` should get them: a text column keeps their spelling.
pub fn for_target(array: &ArrayRef, source: &Field, target: &Field) -> Result<ArrayRef> {
    let Some(notation) = Notation::of(source) else { return Ok(array.clone()) };
    notation.check_for(target)?;
    Ok(if is_text(target) { array.clone() } else { notation.rewritten(array, wanted_by(target)) })
}

/// What to do with a column that reads two ways.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InDoubt {
    Fail,
    /// It stays as it is, with its notation.
    Leave,
    /// Either reading will do, since only the type is wanted.
    Pick,
}

/// Rewrites the columns that are all numbers or all dates.
pub fn standardised(batch: &RecordBatch, in_doubt: InDoubt) -> Result<RecordBatch> {
    let (mut fields, mut columns) = (batch.schema_ref().fields().to_vec(), batch.columns().to_vec());
    for (field, array) in fields.iter_mut().zip(&mut columns) {
        let Some(notation) = Notation::of(field).filter(Notation::decides_type) else { continue };
        match (notation.check(), in_doubt) {
            (Err(failure), InDoubt::Fail) => return Err(failure),
            (Err(_), InDoubt::Leave) => {}
            _ => (*array, *field) = (notation.rewritten(array, notation.kind), unmarked(field)),
        }
    }
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)
        .map_err(|error| Failure::internal(error.to_string()))
}

/// The schema of what [`standardised`] returns.
pub fn standard_schema(schema: &Schema) -> SchemaRef {
    with_fields(schema, |field| match Notation::of(field) {
        Some(notation) if notation.decides_type() && notation.check().is_ok() => unmarked(field),
        _ => field.clone(),
    })
}

/// Gives the columns that are named their notations.
pub fn marked(schema: &Schema, notations: &BTreeMap<String, Notation>) -> SchemaRef {
    with_fields(schema, |field| {
        let Some(notation) = notations.get(field.name()) else { return field.clone() };
        let json = serde_json::to_string(notation).expect("its keys are text");
        Arc::new(column::marked(Field::clone(field), KEY, json))
    })
}

pub(crate) fn unmarked(field: &FieldRef) -> FieldRef {
    let mut field = Field::clone(field);
    field.metadata_mut().remove(KEY);
    Arc::new(field)
}

/// Turns the columns that have a notation into plain text, which nothing reads a meaning into.
pub(crate) fn as_text(schema: &Schema) -> SchemaRef {
    with_fields(schema, |field| match Notation::of(field) {
        Some(_) => Arc::new(Field::new(field.name(), DataType::Utf8, true)),
        None => field.clone(),
    })
}

fn with_fields(schema: &Schema, new_field: impl Fn(&FieldRef) -> FieldRef) -> SchemaRef {
    let fields: Vec<_> = schema.fields().iter().map(new_field).collect();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}
