//! Matches the columns of a glob's files by name, and finds types that hold the values of them all.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use jiff::tz::TimeZone;
use phaseline_values::column::{self, Spelling};
use phaseline_values::convert::to_field;
use phaseline_values::{Failure, Result};

use super::partitions::Partitions;
use super::{Format, MAX_COLUMNS};
use crate::columns::decimal_type;

pub(super) struct Union {
    format: Format,
    columns: Vec<Column>,
    /// The positions of the columns whose names differ only in case and outer spaces.
    alike: HashMap<String, Vec<usize>>,
    files: Vec<Member>,
}

struct Column {
    field: Field,
    /// The first file that has it, and how many do.
    first_file: usize,
    files: usize,
}

struct Member {
    name: String,
    /// Where each of its columns is in the union.
    positions: Vec<usize>,
    /// How many of those are in the file itself, before those of its folders.
    own: usize,
}

/// How one file's batches become the union's.
#[derive(Clone)]
pub(super) struct Placement {
    name: String,
    schema: SchemaRef,
    /// For each column of the union, the file's.
    sources: Vec<Option<usize>>,
}

impl Union {
    pub fn new(format: Format) -> Self {
        Self { format, columns: Vec::new(), alike: HashMap::new(), files: Vec::new() }
    }

    pub fn add(&mut self, name: &str, partitions: &Partitions) -> Result<()> {
        let schema = &partitions.schema;
        let mut positions = Vec::new();
        for (field, found) in schema.fields().iter().zip(self.matches(schema)) {
            let position = found.unwrap_or(self.columns.len());
            positions.push(position);
            let Some(column) = self.columns.get_mut(position) else {
                self.alike.entry(folded(field.name())).or_default().push(position);
                let field = Field::clone(field).with_nullable(true);
                self.columns.push(Column { field, first_file: self.files.len(), files: 1 });
                continue;
            };
            column.files += 1;
            column.field = common(&column.field, field, self.format).ok_or_else(|| {
                let (other, types) =
                    (&self.files[column.first_file].name, [field, &column.field].map(column::type_name));
                Failure::data(format!(
                    "column {:?} is {} in {name} and {} in {other}; read the files in separate steps",
                    field.name(),
                    types[0],
                    types[1]
                ))
            })?;
        }
        if self.columns.len() > MAX_COLUMNS {
            return Err(Failure::data(format!(
                "with {name}, the files have more than {MAX_COLUMNS} different columns, which is the limit"
            )));
        }
        let own = positions.len() - partitions.values.len();
        self.files.push(Member { name: name.into(), positions, own });
        Ok(())
    }

    /// Exact names go first, so that `a` does not take the place of `A`.
    fn matches(&self, schema: &Schema) -> Vec<Option<usize>> {
        let (mut found, mut taken) = (vec![None; schema.fields().len()], vec![false; self.columns.len()]);
        for exactly in [true, false] {
            for (field, found) in schema.fields().iter().zip(&mut found).filter(|(_, found)| found.is_none()) {
                let mut alike = self.alike.get(&folded(field.name())).into_iter().flatten().copied();
                *found = alike.find(|&at| !taken[at] && (!exactly || self.columns[at].field.name() == field.name()));
                found.iter().for_each(|&at| taken[at] = true);
            }
        }
        found
    }

    /// The columns, and a remark on each that some files lack.
    pub fn finish(&self) -> Result<(SchemaRef, Vec<String>)> {
        let is_stranger = |file: &&Member| file.positions[..file.own].iter().all(|&at| self.columns[at].files == 1);
        // An empty JSON array has no columns to share.
        let with_columns = || self.files.iter().filter(|file| file.own > 0);
        if let Some(file) = with_columns().rfind(is_stranger).filter(|_| with_columns().count() > 1) {
            return Err(Failure::data(format!(
                "{} shares no column with the other files; narrow the pattern, or if the files have no header, \
                 set `header: false`",
                file.name
            )));
        }
        let partial = self.columns.iter().enumerate().filter(|(_, column)| column.files < self.files.len());
        let remarks = partial.filter_map(|(at, column)| {
            let example = &self.files.iter().find(|file| !file.positions.contains(&at))?.name;
            let (name, all) = (column.field.name(), self.files.len());
            let lacking = all - column.files;
            Some(format!(
                "column {name:?} is missing from {lacking} of {all} files, such as {example}, and is NULL there"
            ))
        });
        let fields: Vec<_> = self.columns.iter().map(|column| column.field.clone()).collect();
        let of_folders: BTreeSet<_> = self.files.iter().flat_map(|file| &file.positions[file.own..]).collect();
        let of_folders = of_folders.into_iter().map(|&at| {
            format!("column {:?} comes from the names of the files' folders", self.columns[at].field.name())
        });
        Ok((Arc::new(Schema::new(fields)), of_folders.chain(remarks).collect()))
    }

    /// For a file that is now found to have the columns `own`.
    pub fn placement(&self, name: &str, own: &Schema, schema: &SchemaRef) -> Result<Placement> {
        let mut sources = vec![None; self.columns.len()];
        for (index, found) in self.matches(own).into_iter().enumerate() {
            let changed = || format!("{name} changed while it was being read; run the job once the file is complete");
            sources[found.ok_or_else(|| Failure::data(changed()))?] = Some(index);
        }
        Ok(Placement { name: name.into(), schema: schema.clone(), sources })
    }
}

impl Placement {
    pub fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.sources.iter().zip(self.schema.fields()).map(|(source, field)| match source {
            Some(index) => self.widened(batch.column(*index), field),
            None => Ok(new_null_array(field.data_type(), batch.num_rows())),
        });
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        RecordBatch::try_new_with_options(self.schema.clone(), columns.collect::<Result<_>>()?, &options)
            .map_err(|error| Failure::internal(error.to_string()))
    }

    fn widened(&self, values: &ArrayRef, field: &Field) -> Result<ArrayRef> {
        if values.data_type() == field.data_type() {
            return Ok(values.clone());
        }
        let converted = to_field(values, field, &TimeZone::UTC)?;
        let Some(reject) = converted.rejects.first() else { return Ok(converted.array) };
        let failure = reject.failure(values, field, 0).in_place(&self.name);
        Err(Failure::data(format!("{failure} (another file gives the column that type)")))
    }
}

pub(super) fn folded(name: &str) -> String {
    name.trim().to_lowercase()
}

/// A field with the name of `old` that holds the values of both.
fn common(old: &Field, new: &Field, format: Format) -> Option<Field> {
    let has_cells = matches!(format, Format::Csv | Format::Xlsx);
    let is_empty =
        |field: &Field| field.data_type().is_null() || !has_cells && column::spelling(field) == Some(Spelling::Any);
    let (name, types) = (old.name(), (old.data_type(), new.data_type()));
    let plain = |data_type| Field::new(name, data_type, true);
    match format {
        _ if is_empty(new) || types.0 == types.1 && old.metadata() == new.metadata() => Some(old.clone()),
        _ if is_empty(old) => Some(new.clone().with_name(name).with_nullable(true)),
        Format::Csv | Format::Xlsx => Some(column::spelled(name, Spelling::Any)),
        Format::Json | Format::JsonLines => Some(plain(DataType::Utf8)),
        Format::Parquet => wider(types.0, types.1).or_else(|| wider(types.1, types.0)).map(plain),
    }
}

fn wider(one: &DataType, other: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match (one, other) {
        _ if one == other => one.clone(),
        (Timestamp(unit, zone), Timestamp(other_unit, other_zone)) if zone.is_some() == other_zone.is_some() => {
            Timestamp(*unit.max(other_unit), zone.clone())
        }
        (Timestamp(_, None) | Date64, Date32) | (Time64(_), Time32(_)) => one.clone(),
        (Time32(unit), Time32(other)) | (Time64(unit), Time64(other)) if unit > other => one.clone(),
        _ if one.is_floating() && other.is_numeric() => Float64,
        _ if [one, other].iter().all(|it| it.is_integer() && **it != UInt64) => Int64,
        _ => {
            let ((whole, scale), (other_whole, other_scale)) = (digits(one)?, digits(other)?);
            let scale = scale.max(other_scale);
            decimal_type(whole.max(other_whole) + scale, scale as i8)
        }
    })
}

/// Before the point, and after it.
fn digits(exact: &DataType) -> Option<(u8, u8)> {
    match *exact {
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            let scale = u8::try_from(scale).ok()?;
            Some((precision.saturating_sub(scale), scale))
        }
        _ => exact.is_integer().then_some((20, 0)),
    }
}
