//! Describes a table, and loads it.
//!
//! tiberius's bulk copy is exact for some types only. So rows are copied into a temporary table of such types, and an
//! INSERT takes them from there, with the constraints, triggers and defaults of any other.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, i256};
use futures::{FutureExt, TryStreamExt};
use jiff::tz::TimeZone;
use phaseline_values::convert::Reject;
use phaseline_values::number::write_decimal;
use phaseline_values::{BatchStream, Failure, FailureKind, Result};
use tiberius::time::{Date, DateTime, DateTime2};
use tiberius::{ColumnData, ColumnType, MetaDataColumn, SqlBulkCopyOption, TokenRow};

use super::batch::literal;
use super::facts::bracketed;
use super::link::{Link, Request};
use super::types::{Declared, MOST_BYTES, MOST_SECOND_DIGITS, column_type};
use super::{encode, read};
use crate::driver::{Table, has_code};

const SAVE: &str = "SAVE TRANSACTION phaseline_batch";
const UNDO: &str = "ROLLBACK TRANSACTION phaseline_batch";
/// NULL, CHECK or a foreign key, a view's CHECK OPTION, and repeated keys.
const CONSTRAINT_ERRORS: [&str; 5] = ["515", "547", "550", "2601", "2627"];
/// The server takes 2,100 parameters, and 1,000 rows after VALUES.
const INSERT_VALUES: usize = 2000;
const INSERT_ROWS: usize = 250;
/// Fewer rows are not worth a bulk copy's round trips.
const FEWEST_BULK_ROWS: usize = 32;
/// tiberius takes the marker of a `(max)` type for its limit in bytes.
const MOST_BULK_BYTES: usize = 0xffff;

async fn metadata(link: &mut Link, table: &Table, names: &[&str]) -> Result<Vec<MetaDataColumn<'static>>> {
    link.with(&(table.quoted.as_str(), names), |client, (table, names)| {
        async move { Ok(client.column_metadata(table, names).await?) }.boxed()
    })
    .await
}

pub async fn describe(link: &mut Link, table: &Table) -> Result<Option<SchemaRef>> {
    let name = match &table.parts[..] {
        [name] if name.starts_with('#') => format!("tempdb..{}", table.quoted),
        _ => table.quoted.clone(),
    };
    let found = format!("SELECT 1 WHERE OBJECT_ID({}) IS NOT NULL", literal(&name));
    if link.run(Request::Batch(&found), None).await? == Some(0) {
        return Ok(None);
    }
    let columns = metadata(link, table, &["*"]).await?;
    let fields = columns.iter().map(|column| Declared::of(column.base().ty()).loaded_as(column.col_name()));
    Ok(Some(Arc::new(Schema::new(fields.collect::<Vec<_>>()))))
}

struct Target<'a> {
    table: &'a Table,
    fields: SchemaRef,
    names: &'a [&'a str],
    columns: Vec<Declared>,
    has_identity: bool,
    zone: &'a TimeZone,
}

pub async fn load(
    link: &mut Link,
    table: &Table,
    fields: SchemaRef,
    mut batches: BatchStream,
    zone: &TimeZone,
    can_undo: bool,
) -> Result<u64> {
    let names: Vec<_> = fields.fields().iter().map(|field| bracketed(field.name())).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let described = metadata(link, table, &names).await?;
    let columns: Vec<_> = described.iter().map(|column| Declared::of(column.base().ty())).collect();
    let is_alike = |(column, field): (&Declared, &FieldRef)| column.loaded_as("").data_type() == field.data_type();
    if !columns.iter().zip(fields.fields()).all(is_alike) {
        return Err(Failure::sql(format!("the columns of {} have just changed", table.quoted)).transient());
    }
    let has_identity = fills_identity(link, table, &fields).await?;
    let (target, mut rows) = (Target { table, fields, names: &names, columns, has_identity, zone }, 0);
    while let Some(batch) = batches.try_next().await? {
        if can_undo {
            link.own(SAVE).await?;
        }
        match target.put(link, &batch, rows).await {
            Err(refusal) if can_undo && has_code(&refusal, &CONSTRAINT_ERRORS) => {
                return Err(match target.refused_row(link, &batch, rows, &refusal).await {
                    Ok(Some(named)) => named,
                    Err(loss) if loss.kind != FailureKind::Sql => loss,
                    _ => refusal,
                });
            }
            put => put?,
        }
        rows += batch.num_rows() as u64;
    }
    Ok(rows)
}

async fn fills_identity(link: &mut Link, table: &Table, fields: &Schema) -> Result<bool> {
    let query =
        format!("SELECT name FROM sys.identity_columns WHERE object_id = OBJECT_ID({})", literal(&table.quoted));
    let identities = link.rows(Request::Batch(&query)).await?.concat();
    Ok(identities.iter().any(|name| fields.fields().iter().any(|field| field.name().eq_ignore_ascii_case(name))))
}

fn has_short_values(array: &ArrayRef) -> bool {
    let texts = array.as_string_opt::<i32>().map(|texts| texts.offsets());
    let offsets = texts.or(array.as_binary_opt::<i32>().map(|bytes| bytes.offsets()));
    offsets.is_none_or(|offsets| offsets.lengths().all(|bytes| 2 * bytes < MOST_BULK_BYTES))
}

async fn copy(link: &mut Link, table: &str, names: &[&str], values: Vec<ColumnData<'_>>) -> Result<()> {
    let options = SqlBulkCopyOption::KeepNulls | SqlBulkCopyOption::KeepIdentity;
    link.with(&(table, names, values), |client, (table, names, values)| {
        async move {
            let mut bulk = client.bulk_insert_with_options(table, names, options, &[]).await?;
            for values in values.chunks(names.len()) {
                let mut row = TokenRow::with_capacity(values.len());
                values.iter().for_each(|value| row.push(value.clone()));
                bulk.send(row).await?;
            }
            Ok(bulk.finalize().await.map(drop)?)
        }
        .boxed()
    })
    .await
}

/// The type to cast to, for a column whose values travel as text.
fn cast_type(column: &Declared, field: &Field) -> Option<String> {
    match (column.kind, field.data_type()) {
        (_, DataType::Decimal128(_, scale)) => Some(format!("decimal(38,{scale})")),
        (ColumnType::Timen | ColumnType::Datetime2 | ColumnType::DatetimeOffsetn | ColumnType::Xml, _) => column.name(),
        _ => None,
    }
}

fn staged_type(column: &Declared, field: &Field) -> Result<String> {
    match (column.kind, field.data_type()) {
        (ColumnType::Datetime4, _) => Ok("datetime".into()),
        (ColumnType::Guid, _) => column_type(field, false),
        (kind, _) if kind != ColumnType::Xml && cast_type(column, field).is_some() => Ok("nvarchar(48)".into()),
        (_, DataType::Utf8) => Ok("nvarchar(max)".into()),
        (_, DataType::Binary) => Ok("varbinary(max)".into()),
        _ => column_type(field, false),
    }
}

/// tiberius sizes a decimal by its value, and declares a time without its digits. Their text means one thing only.
fn travelling(value: ColumnData<'_>) -> ColumnData<'_> {
    let mut spare = Vec::new();
    let mut moment = |value| read::text(&value, &mut spare).ok().flatten().map(String::from);
    let text = match value {
        ColumnData::Numeric(number) => number.map(|number| {
            let mut text = Vec::new();
            write_decimal(i256::from_i128(number.value()), number.scale() as i8, &mut text);
            String::from_utf8(text).unwrap_or_default()
        }),
        ColumnData::Time(time) => {
            let on_a_day = moment(ColumnData::DateTime2(time.map(|time| DateTime2::new(Date::new(0), time))));
            on_a_day.map(|mut text| text.split_off("0001-01-01 ".len()))
        }
        ColumnData::DateTime2(_) | ColumnData::DateTimeOffset(_) => moment(value),
        ColumnData::SmallDateTime(small) => {
            let ticks = |minutes: u16| u32::from(minutes) * 60 * 300;
            return ColumnData::DateTime(
                small.map(|it| DateTime::new(it.days().into(), ticks(it.seconds_fragments()))),
            );
        }
        other => return other,
    };
    ColumnData::String(text.map(Into::into))
}

impl Target<'_> {
    async fn put(&self, link: &mut Link, batch: &RecordBatch, rows_before: u64) -> Result<()> {
        let values = self.encode(batch, rows_before)?;
        let suits_bulk = batch.num_rows() >= FEWEST_BULK_ROWS && batch.columns().iter().all(has_short_values);
        // Synapse makes no table in a transaction. It has no triggers or constraints to miss, either.
        match link.server.is_synapse() {
            false if suits_bulk => self.stage(link, values).await,
            true if suits_bulk && self.takes_copy(batch) => copy(link, &self.table.quoted, self.names, values).await,
            _ => self.insert(link, batch, values).await,
        }
    }

    /// The server names no row, so halves of a refused batch are tried until one row fails as the batch did.
    async fn refused_row(
        &self,
        link: &mut Link,
        batch: &RecordBatch,
        rows_before: u64,
        refusal: &Failure,
    ) -> Result<Option<Failure>> {
        let mut rows = 0..batch.num_rows();
        // This fails if the transaction has gone, so no row is written outside it.
        link.own(UNDO).await?;
        while !rows.is_empty() {
            let (count, before) = (rows.len().div_ceil(2), rows_before + rows.start as u64);
            link.own(SAVE).await?;
            match self.put(link, &batch.slice(rows.start, count), before).await {
                Ok(()) => rows.start += count,
                Err(other) if other.code != refusal.code => return Err(other),
                Err(failure) if count == 1 => return Ok(Some(failure.in_row(before + 1))),
                Err(_) => {
                    rows.end = rows.start + count;
                    link.own(UNDO).await?;
                }
            }
        }
        Ok(None)
    }

    /// A whole batch before any of it is sent, since a bulk copy cannot be broken off and leave its connection usable.
    fn encode<'b>(&self, batch: &'b RecordBatch, rows_before: u64) -> Result<Vec<ColumnData<'b>>> {
        let mut values = Vec::with_capacity(batch.num_rows() * batch.num_columns());
        for row in 0..batch.num_rows() {
            for ((column, array), field) in self.columns.iter().zip(batch.columns()).zip(self.fields.fields()) {
                let value = encode::value(column, array, row, self.zone);
                values.push(value.map_err(|misfit| Reject { row, misfit }.failure(array, field, rows_before))?);
            }
        }
        Ok(values)
    }

    /// Whether tiberius declares each column as it is.
    fn takes_copy(&self, batch: &RecordBatch) -> bool {
        use ColumnType::*;
        self.columns.iter().zip(batch.columns()).all(|(column, array)| match column.kind {
            Datetime4 => false,
            // It counts the zero before the point as a digit, and a text's bytes as its characters.
            Decimaln => column.size > column.scale.into(),
            NVarchar | NChar => column.limit().is_none_or(|bytes| bytes <= MOST_BYTES / 2),
            Timen | DatetimeOffsetn => column.size == MOST_SECOND_DIGITS as usize,
            // It names no collation.
            BigVarChar | BigChar => array.as_string::<i32>().is_ascii(),
            _ => true,
        })
    }

    async fn stage(&self, link: &mut Link, values: Vec<ColumnData<'_>>) -> Result<()> {
        let stage = format!("#phaseline_{}", uuid::Uuid::new_v4().simple());
        let (mut names, mut definitions, mut selected) = (vec!["n".to_owned()], vec!["n int".to_owned()], Vec::new());
        for (index, (column, field)) in self.columns.iter().zip(self.fields.fields()).enumerate() {
            let (name, staged) = (format!("c{index}"), staged_type(column, field)?);
            definitions.push(format!("{name} {staged} NULL"));
            selected.push(self.cast(index, &name));
            names.push(name);
        }
        let (width, mut staged) = (self.columns.len(), Vec::with_capacity(2 * values.len()));
        for (index, value) in values.into_iter().enumerate() {
            staged.extend((index % width == 0).then_some(ColumnData::I32(Some((index / width) as i32))));
            staged.push(travelling(value));
        }
        link.own(&format!("CREATE TABLE {stage} ({})", definitions.join(","))).await?;
        copy(link, &stage, &names.iter().map(String::as_str).collect::<Vec<_>>(), staged).await?;
        // The order is that in which an identity column numbers them.
        let insert = self.insert_of(&format!("SELECT {} FROM {stage} ORDER BY n", selected.join(",")));
        link.run(Request::Scoped(&insert, &[]), None).await?;
        link.own(&format!("DROP TABLE {stage}")).await
    }

    fn cast(&self, column: usize, value: &str) -> String {
        let cast = cast_type(&self.columns[column], self.fields.field(column));
        cast.map_or(value.to_owned(), |cast| format!("CAST({value} AS {cast})"))
    }

    fn insert_of(&self, rows: &str) -> String {
        let (table, names) = (&self.table.quoted, self.names.join(","));
        let insert = format!("INSERT INTO {table}({names}) {rows}");
        match self.has_identity {
            true => format!("SET IDENTITY_INSERT {table} ON;{insert};SET IDENTITY_INSERT {table} OFF"),
            false => insert,
        }
    }

    async fn insert(&self, link: &mut Link, batch: &RecordBatch, values: Vec<ColumnData<'_>>) -> Result<()> {
        let (rows, step) = (batch.num_rows(), (INSERT_VALUES / self.names.len()).clamp(1, INSERT_ROWS));
        let mut values = values.into_iter();
        for first in (0..rows).step_by(step) {
            let (text, bound) =
                self.statement(batch, first..rows.min(first + step), &mut values, link.server.is_synapse());
            link.run(Request::Scoped(&text, &bound), None).await?;
        }
        Ok(())
    }

    fn statement<'b>(
        &self,
        batch: &RecordBatch,
        rows: Range<usize>,
        values: &mut impl Iterator<Item = ColumnData<'b>>,
        is_synapse: bool,
    ) -> (String, Vec<ColumnData<'b>>) {
        let (mut bound, mut lists) = (Vec::new(), Vec::new());
        for row in rows {
            let mut list = String::new();
            for (column, (array, value)) in batch.columns().iter().zip(&mut *values).enumerate() {
                // A bound NULL has a type, which not every column takes.
                if array.is_null(row) {
                    list.push_str(",NULL");
                    continue;
                }
                bound.push(travelling(value));
                list += &format!(",{}", self.cast(column, &format!("@P{}", bound.len())));
            }
            lists.push(list.split_off(1));
        }
        // Synapse takes one row after VALUES.
        let rows = match is_synapse {
            true => format!("SELECT {}", lists.join(" UNION ALL SELECT ")),
            false => format!("VALUES({})", lists.join("),(")),
        };
        (self.insert_of(&rows), bound)
    }
}
