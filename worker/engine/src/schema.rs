//! `schema:`: converts columns to the types that a job gives them, and as a transform keeps only those.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, StringArray, StringBuilder,
};
use arrow::compute::{filter_record_batch, not, nullif};
use arrow::datatypes::{DECIMAL256_MAX_PRECISION, DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use futures::TryStreamExt;
use jiff::tz::TimeZone;
use phaseline_values::column::{self, Content};
use phaseline_values::convert::{Converted, Reject, to_field};
use phaseline_values::row_errors::{RowErrors, with_error_column, with_reasons};
use phaseline_values::{BatchSink, BatchSource, Failure, Misfit, Result, View, calendar, json, notation};
use uuid::Uuid;

use crate::columns::decimal_type;
use phaseline_values::offload::compute;

/// `columns` are names and types. The caller has neither started `errors` nor finishes it.
pub async fn apply_schema(
    source: Arc<dyn BatchSource>,
    columns: &[(String, String)],
    zone: TimeZone,
    errors: &mut RowErrors<'_>,
    sink: &mut dyn BatchSink,
) -> Result<()> {
    let input = source.schema(View::Written);
    let conversion = Arc::new(Conversion::of_only(&input, columns, zone, errors.keeps())?);
    errors.start(&input).await?;
    sink.start(conversion.output()).await?;
    let mut rows = 0;
    let mut batches = source.read(View::Written);
    while let Some(batch) = batches.try_next().await? {
        let (conversion, given) = (conversion.clone(), batch.clone());
        let place = move |row| format!("row {}", rows + row as u64 + 1);
        let (converted, failed) = compute(move || conversion.apply(&given, Failed::new(), place)).await?;
        rows += batch.num_rows() as u64;
        errors.reject(&batch, &Vec::from_iter(failed)).await?;
        sink.write(converted).await?;
    }
    errors.finish(rows)
}

/// The field for a type as a job file names it.
fn declared(name: &str, type_name: &str) -> Result<Field> {
    let field = |data_type| Field::new(name, data_type, true);
    Ok(match type_name.to_lowercase().replace(' ', "").as_str() {
        "text" => field(DataType::Utf8),
        "int" => field(DataType::Int32),
        "bigint" => field(DataType::Int64),
        "double" => field(DataType::Float64),
        "boolean" => field(DataType::Boolean),
        "date" => field(DataType::Date32),
        "time" => field(DataType::Time64(TimeUnit::Microsecond)),
        "timestamp" => field(DataType::Timestamp(TimeUnit::Microsecond, None)),
        "timestamptz" => field(DataType::Timestamp(TimeUnit::Microsecond, Some(calendar::UTC.into()))),
        "uuid" => column::with_content(field(DataType::Utf8), Content::Uuid),
        "json" => column::with_content(field(DataType::Utf8), Content::Json),
        "bytes" => field(DataType::Binary),
        other => field(decimal(other).ok_or_else(|| {
            Failure::data(format!(
                "column {name:?}: {type_name:?} is not a type; use text, int, bigint, decimal(p,s) with up to 76 digits, \
                 double, boolean, date, time, timestamp, timestamptz, uuid, json or bytes"
            ))
        })?),
    })
}

fn decimal(type_name: &str) -> Option<DataType> {
    let digits = type_name.strip_prefix("decimal(")?.strip_suffix(')')?;
    let (precision, scale) = digits.split_once(',').unwrap_or((digits, "0"));
    let (precision, scale): (u8, u8) = (precision.parse().ok()?, scale.parse().ok()?);
    (scale.max(1)..=DECIMAL256_MAX_PRECISION).contains(&precision).then(|| decimal_type(precision, scale as i8))
}

/// The rows of a batch that have failed, by their position in it.
pub(crate) type Failed = BTreeMap<u32, Failure>;

pub(crate) struct Conversion {
    /// For each column of `schema`: where it is in the input, and whether the job gave it its type.
    sources: Vec<(usize, bool)>,
    schema: SchemaRef,
    zone: TimeZone,
    keeps: bool,
}

impl Conversion {
    /// Leaves out the columns that `types` does not name.
    fn of_only(input: &Schema, types: &[(String, String)], zone: TimeZone, keeps: bool) -> Result<Self> {
        let sources = types.iter().map(|(name, _)| Ok((position(input, name)?, true))).collect::<Result<_>>()?;
        let fields = types.iter().map(|(name, type_name)| declared(name, type_name)).collect::<Result<Vec<_>>>()?;
        Ok(Self { sources, schema: Arc::new(Schema::new(fields)), zone, keeps })
    }

    /// Passes on the columns that `types` does not name.
    pub fn of_some(input: &Schema, types: &[(String, String)], zone: TimeZone, keeps: bool) -> Result<Self> {
        let mut sources: Vec<_> = (0..input.fields().len()).map(|index| (index, false)).collect();
        let mut fields = input.fields().to_vec();
        for (name, type_name) in types {
            let index = position(input, name)?;
            if std::mem::replace(&mut sources[index].1, true) {
                return Err(Failure::data(format!("`schema` gives the column {name:?} two types; remove one")));
            }
            fields[index] = Arc::new(declared(input.field(index).name(), type_name)?);
        }
        Ok(Self { sources, schema: Arc::new(Schema::new(fields)), zone, keeps })
    }

    pub fn output(&self) -> SchemaRef {
        if self.keeps { with_error_column(&self.schema) } else { self.schema.clone() }
    }

    /// The columns that the job gave a type, each with its position in the input.
    pub fn declared(&self) -> impl Iterator<Item = (usize, &Field)> {
        let columns = self.sources.iter().zip(self.schema.fields());
        columns.filter(|((_, is_declared), _)| *is_declared).map(|((position, _), field)| (*position, &**field))
    }

    /// Returns the output, and adds to `failed` the rows that do not fit, each with the fault in its first bad column.
    pub fn apply(
        &self,
        batch: &RecordBatch,
        mut failed: Failed,
        place: impl Fn(usize) -> String,
    ) -> Result<(RecordBatch, Failed)> {
        let mut columns = Vec::new();
        for (&(position, is_declared), field) in self.sources.iter().zip(self.schema.fields()) {
            let source = batch.column(position);
            if !is_declared {
                columns.push(source.clone());
                continue;
            }
            let standard = notation::for_target(source, batch.schema_ref().field(position), field)?;
            let Converted { array, rejects } = convert(&standard, field, &self.zone)?;
            for reject in &rejects {
                let failure = || reject.failure(source, field, 0).in_place(&place(reject.row));
                failed.entry(reject.row as u32).or_insert_with(failure);
            }
            columns.push(without_rows(&array, rejects.iter().map(|reject| reject.row))?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let converted = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options).map_err(internal)?;
        let output = if self.keeps {
            let reasons = (0..batch.num_rows() as u32).map(|row| failed.get(&row).map(|failure| &failure.message));
            with_reasons(&converted, reasons.collect())?
        } else if failed.is_empty() {
            converted
        } else {
            let passed = not(&mask(batch.num_rows(), failed.keys().map(|&row| row as usize)));
            passed.and_then(|passed| filter_record_batch(&converted, &passed)).map_err(internal)?
        };
        Ok((output, failed))
    }
}

fn position(input: &Schema, name: &str) -> Result<usize> {
    let names = input.fields().iter().map(|field| field.name().as_str());
    column::find(name, names).map_err(|why| Failure::data(format!("in `schema`, {why}")))
}

fn internal(error: ArrowError) -> Failure {
    Failure::internal(error.to_string())
}

/// With NULL in those rows.
pub(crate) fn without_rows(array: &ArrayRef, rows: impl ExactSizeIterator<Item = usize>) -> Result<ArrayRef> {
    if rows.len() == 0 { Ok(array.clone()) } else { nullif(array, &mask(array.len(), rows)).map_err(internal) }
}

fn mask(length: usize, rows: impl Iterator<Item = usize>) -> BooleanArray {
    let mut mask = vec![false; length];
    rows.for_each(|row| mask[row] = true);
    mask.into()
}

fn convert(source: &ArrayRef, field: &Field, zone: &TimeZone) -> Result<Converted> {
    let mut converted = to_field(source, field, zone)?;
    let (Some(content), Some(texts)) = (column::content(field), converted.array.as_string_opt()) else {
        return Ok(converted);
    };
    let mut reject = |row, form| converted.rejects.push(Reject { row, misfit: Misfit::Unreadable(form) });
    match content {
        Content::Json => {
            let is_bad = |row: &usize| texts.is_valid(*row) && !json::is_valid(texts.value(*row).as_bytes());
            (0..texts.len()).filter(is_bad).for_each(|row| reject(row, "JSON, in which text has double quotes"));
        }
        Content::Uuid => {
            let bad = |row| reject(row, "a UUID such as 123e4567-e89b-12d3-a456-426614174000");
            converted.array = Arc::new(usual_uuids(texts, bad));
        }
    }
    Ok(converted)
}

/// In lower case and with hyphens, so that equal ones compare equal as text.
fn usual_uuids(texts: &StringArray, mut reject: impl FnMut(usize)) -> StringArray {
    let (mut uuids, mut buffer) = (StringBuilder::new(), Uuid::encode_buffer());
    for (row, text) in texts.iter().enumerate() {
        let uuid = text.and_then(|text| Uuid::try_parse(text.trim_ascii()).map_err(|_| reject(row)).ok());
        uuids.append_option(uuid.map(|uuid| uuid.hyphenated().encode_lower(&mut buffer)));
    }
    uuids.finish()
}
