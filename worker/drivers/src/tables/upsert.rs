//! `upsert`: stages the rows in a temporary table, updates those whose key the table has, and inserts the rest.
//!
//! The stage has the table's own types and collations, so the database decides which keys are equal. No statement
//! counts on a unique index.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use phaseline_spec::plan::WriteTable;
use phaseline_values::row_errors::RowErrors;
use phaseline_values::{BatchSource, Failure, Result, column};

use super::dialects::{Merge, Publishing, ROW, address_name};
use super::load::{Failed, Loaded, Loading};
use super::sieve::Sieve;
use super::whole_number;
use crate::driver::{Facts, Table};
use crate::run::Run;
use crate::spool::Spool;

/// The number of the row that stands for a repeated key.
const KEPT: &str = "phaseline_kept";
/// Every database takes this for a number of 64 bits or more.
const WIDE_NUMBER: &str = "9000000000000000000";

pub struct Upsert<'a> {
    table: &'a Table,
    columns: SchemaRef,
    key: Vec<usize>,
    keeps_last: bool,
    /// The table is known to have no index on the key.
    is_unindexed: bool,
    /// The names of `columns` in SQL.
    quoted: Vec<String>,
    stage: Table,
    /// The rows that give way to another with the same key.
    repeats: Table,
    /// Once the rows must be sifted: those whose key the table has, with the addresses of the rows that they update.
    matched: Table,
    publishing: &'static Publishing,
}

/// Where the key's columns are in the data.
pub fn key_positions(target: &WriteTable, data: &Schema) -> Result<Vec<usize>> {
    let names = data.fields().iter().map(|field| field.name().as_str());
    let mut positions = Vec::new();
    for name in &target.key {
        let found = column::find(name, names.clone());
        let position = found.map_err(|why| Failure::data(format!("the `key` does not fit the data: {why}")))?;
        if !positions.contains(&position) {
            positions.push(position);
        }
    }
    Ok(positions)
}

fn owned(owner: &str, names: &[String]) -> String {
    names.iter().map(|name| format!("{owner}.{name}")).collect::<Vec<_>>().join(", ")
}

/// The condition for rows by their positions in the data.
fn among(rows: &Range<usize>) -> String {
    format!("{ROW} > {} AND {ROW} <= {}", rows.start, rows.end)
}

impl<'a> Upsert<'a> {
    pub fn new(facts: &Facts, target: &WriteTable, table: &'a Table, columns: &SchemaRef, key: Vec<usize>) -> Self {
        Self {
            table,
            columns: columns.clone(),
            key,
            keeps_last: target.keeps_last,
            is_unindexed: false,
            quoted: columns.fields().iter().map(|field| (facts.quote)(field.name())).collect(),
            stage: (facts.temporary.table)("phaseline_stage"),
            repeats: (facts.temporary.table)("phaseline_repeats"),
            matched: (facts.temporary.table)("phaseline_matched"),
            publishing: Publishing::of(facts.dialect),
        }
    }

    fn key_names(&self) -> impl Iterator<Item = &String> {
        self.key.iter().map(|&position| &self.quoted[position])
    }

    fn key_fields(&self) -> Vec<&Field> {
        self.key.iter().map(|&position| self.columns.field(position)).collect()
    }

    fn key_list(&self) -> String {
        self.key_names().cloned().collect::<Vec<_>>().join(", ")
    }

    /// The outer join leaves NOT NULL and identity behind.
    fn create(&self, copy: &Table, numbers: &[&str], columns: &[String], key: &[&Field]) -> String {
        let numbers: String = numbers.iter().map(|name| format!("{WIDE_NUMBER} AS {name}, ")).collect();
        let list = numbers + &owned("t", columns);
        let from = format!("FROM {0} d LEFT JOIN {0} t ON 1 = 0 WHERE 1 = 0", self.table.quoted);
        (self.publishing.temporary_copy)(copy, &list, &from, key)
    }

    fn find_repeats(&self) -> String {
        let (key, mut staged) = (self.key_list(), self.stage.quoted.clone());
        if !self.publishing.copies_types {
            // A compound query takes its collations from its first part.
            let table = &self.table.quoted;
            staged =
                format!("(SELECT 0 AS {ROW}, {key} FROM {table} WHERE 0 UNION ALL SELECT {ROW}, {key} FROM {staged})");
        }
        // Keys that only the database takes for equal must not give way to each other unseen.
        let blanks = self.publishing.trailing_blanks.filter(|_| self.keeps_last);
        let apart: String = self.key_names().filter_map(|name| Some(format!(", {}", blanks?(name)))).collect();
        format!(
            "INSERT INTO {} ({ROW}, {KEPT}, {key}) SELECT {ROW}, {KEPT}, {key} FROM \
             (SELECT {ROW}, {}({ROW}) OVER (PARTITION BY {key}{apart}) AS {KEPT}, {key} FROM {staged} s) r \
             WHERE {ROW} <> {KEPT}",
            self.repeats.quoted,
            if self.keeps_last { "MAX" } else { "MIN" }
        )
    }

    fn parts<'m>(&'m self, stage: &'m Table, address: &'m [String], rows: &'m str) -> Merge<'m> {
        let key: Vec<_> = self.key_names().map(String::as_str).collect();
        let others = self.quoted.iter().map(String::as_str).filter(|name| !key.contains(name)).collect();
        let table_leads = self.is_unindexed && address.is_empty();
        Merge { table: &self.table.quoted, stage: &stage.quoted, key, others, address, table_leads, rows }
    }

    /// The statements that merge some rows, each with the temporary table that must have one of them for it to run.
    /// There is an `address` once the matched rows have been set apart.
    fn merge(&self, rows: &str, address: Option<&[String]>) -> Vec<(Option<&Table>, String)> {
        let updating = if address.is_some() { &self.matched } else { &self.stage };
        let merge = self.parts(updating, address.unwrap_or_default(), rows);
        let (table, stage) = (merge.table, &self.stage.quoted);
        let delete = self.publishing.delete_matched.filter(|_| address.is_none()).map(|delete| (None, delete(&merge)));
        let unmatched = match delete.is_some() || address.is_some() {
            true => "WHERE".to_owned(),
            false => {
                format!("LEFT JOIN {table} t ON {} WHERE t.{} IS NULL AND", merge.same_key("t", "s"), merge.key[0])
            }
        };
        let query = format!("SELECT {} FROM {stage} s {unmatched} {rows} ORDER BY {ROW}", owned("s", &self.quoted));
        let insert = (self.publishing.insert)(self.table, &self.columns, &self.quoted.join(", "), &query);
        // MariaDB refuses an INSERT that leaves out a required column even if it has no row to insert.
        let insert = (self.publishing.delete_matched.map(|_| &self.stage), insert);
        let scans = address.is_some_and(<[_]>::is_empty);
        let update = (!merge.others.is_empty()).then(|| (scans.then_some(updating), (self.publishing.update)(&merge)));
        let check = self.publishing.check_matched.map(|check| (None, check(&merge)));
        check.into_iter().chain(update).chain(delete).chain([insert]).collect()
    }
}

impl Run {
    /// Makes the temporary tables, and says how to load the stage.
    pub(super) async fn create_stage(&mut self, upsert: &mut Upsert<'_>, data: &Schema) -> Result<Loading> {
        if let Some(query) = upsert.publishing.unindexed_columns {
            let unindexed = self.look_up(&query(upsert.table)).await?.concat();
            upsert.is_unindexed = upsert.key_fields().iter().all(|field| unindexed.contains(field.name()));
        }
        let key = upsert.key_fields();
        let key_names: Vec<_> = upsert.key_names().cloned().collect();
        self.own(&upsert.create(&upsert.stage, &[ROW], &upsert.quoted, &key)).await?;
        self.own(&upsert.create(&upsert.repeats, &[ROW, KEPT], &key_names, &[])).await?;
        let (described, publishing) = (self.describe_created(&upsert.stage).await?, upsert.publishing);
        let own = described.fields().iter().skip(1).zip(data.fields());
        let mut fields: Vec<_> = match publishing.copies_types {
            true => own.map(|(target, source)| (publishing.loaded_as)(target, source)).collect(),
            false => upsert.columns.fields().iter().map(|field| Field::clone(field)).collect(),
        };
        fields.push((publishing.loaded_as)(described.field(0), &Field::new(ROW, DataType::Int64, false)));
        Ok(Loading { columns: Arc::new(Schema::new(fields)), key: upsert.key.clone() })
    }

    pub(super) async fn upsert(
        &mut self,
        upsert: &Upsert<'_>,
        staging: &Loading,
        source: &dyn BatchSource,
        errors: &mut RowErrors<'_>,
    ) -> Result<Loaded> {
        let mut held = Spool::default();
        let mut loaded = self.load_rows(&upsert.stage, staging, source, errors, Some(&mut held)).await?;
        let repeats = self.remove_repeats(upsert, errors.fails()).await?;
        loaded.written -= repeats;
        let all = 0..loaded.read as usize;
        let is_merged = self.try_merge(upsert, &all, None).await?.is_ok();
        let address = if is_merged { Vec::new() } else { self.set_matched_apart(upsert).await? };
        let lists_repeats = repeats > 0 && !upsert.keeps_last;
        for (table, is_searched) in
            [(&upsert.stage, !is_merged), (&upsert.matched, !is_merged), (&upsert.repeats, lists_repeats)]
        {
            if let Some(index) = upsert.publishing.index_rows.filter(|_| is_searched) {
                self.own(&index(table)).await?;
            }
        }
        if errors.fails() && !is_merged {
            let refused = self.merge_sifted(upsert, &address, all, 1).await?;
            return refused.into_values().next().map_or(Ok(loaded), Err);
        }
        // The failures of all three stages are told together, so that they are in the order of the rows.
        let mut rows = 0..0;
        while let Some(batch) = held.pop().await? {
            rows = rows.end..rows.end + batch.num_rows();
            let reasons = (0..).zip(batch.column(batch.num_columns() - 1).as_string::<i32>());
            let mut failed: Failed = reasons.filter_map(|(row, why)| Some((row, Failure::data(why?)))).collect();
            if lists_repeats {
                failed.extend(self.repeats_among(upsert, &rows).await?);
            }
            if !is_merged {
                let refused = self.merge_sifted(upsert, &address, rows.clone(), usize::MAX).await?;
                loaded.written -= refused.len() as u64;
                failed.extend(refused);
            }
            self.give_up_rows(errors, &batch, failed).await?;
        }
        Ok(loaded)
    }

    /// Leaves one row for each key in the stage, and returns how many others there were.
    async fn remove_repeats(&mut self, upsert: &Upsert<'_>, fails: bool) -> Result<u64> {
        let Upsert { stage, repeats: Table { quoted: repeats, .. }, publishing, .. } = upsert;
        if let Some(ready) = publishing.after_staging {
            self.own(&ready(stage)).await?;
        }
        if let Some(ready) = publishing.before_sorting {
            let key: Vec<_> = upsert.key_names().cloned().collect();
            self.own(&ready(stage, &key)).await?;
        }
        self.own(&upsert.find_repeats()).await?;
        let Some(first) = self.number(&format!("SELECT MIN({ROW}) FROM {repeats}")).await? else { return Ok(0) };
        if fails && !upsert.keeps_last {
            let found = self.repeats_among(upsert, &(first as usize - 1..first as usize)).await?;
            return Err(found.into_values().next().unwrap_or_else(|| Failure::internal("a repeated key has vanished")));
        }
        self.own(&format!("DELETE FROM {} WHERE {ROW} IN (SELECT {ROW} FROM {repeats})", stage.quoted)).await?;
        Ok(self.number(&format!("SELECT {} FROM {repeats}", publishing.count)).await?.unwrap_or(0))
    }

    async fn repeats_among(&mut self, upsert: &Upsert<'_>, rows: &Range<usize>) -> Result<Failed> {
        let (key, repeats) = (upsert.key_list(), &upsert.repeats.quoted);
        let found = self.look_up(&format!("SELECT {ROW}, {KEPT}, {key} FROM {repeats} WHERE {}", among(rows))).await?;
        let mut failed = Failed::new();
        for answer in found {
            let [row, kept, values @ ..] = &answer[..] else { continue };
            let names = upsert.key.iter().map(|&position| upsert.columns.field(position).name());
            let key: Vec<_> = names.zip(values).map(|(name, value)| format!("{name} = {value:?}")).collect();
            let message = format!(
                "the key {} repeats that of row {kept}, as the table's types and collations compare them; \
                 to keep only the last such row, set `on_duplicate: last`",
                key.join(", ")
            );
            let row = whole_number(row)?;
            failed.insert((row as usize - 1 - rows.start) as u32, Failure::data(message).in_row(row));
        }
        Ok(failed)
    }

    /// Joins the stage to the table once, since without an index on the key each of the sieve's trials would scan it.
    /// Returns the columns of the table's row address.
    async fn set_matched_apart(&mut self, upsert: &Upsert<'_>) -> Result<Vec<String>> {
        let Upsert { table, stage, matched, publishing, .. } = upsert;
        let names = match publishing.row_address {
            Some(query) => self.look_up(&query(table)).await?.concat(),
            None => Vec::new(),
        };
        let mut address: Vec<_> = names.iter().map(|name| (self.database.facts().quote)(name)).collect();
        address.retain(|name| upsert.key_names().all(|key| key != name));
        let places = address.iter().enumerate().map(|(at, name)| format!(", t.{name} AS {}", address_name(at)));
        let list = format!("s.{ROW}, {}{}", owned("s", &upsert.quoted), places.collect::<String>());
        let from = format!("FROM {}", upsert.parts(stage, &[], "").joined());
        let key = if address.is_empty() { upsert.key_fields() } else { Vec::new() };
        self.own(&(publishing.temporary_copy)(matched, &list, &from, &key)).await?;
        self.own(&format!("DELETE FROM {} WHERE {ROW} IN (SELECT {ROW} FROM {})", stage.quoted, matched.quoted))
            .await?;
        if let Some(ready) = publishing.after_staging {
            self.own(&ready(matched)).await?;
        }
        Ok(address)
    }

    async fn try_merge(
        &mut self,
        upsert: &Upsert<'_>,
        rows: &Range<usize>,
        address: Option<&[String]>,
    ) -> Result<Result<()>> {
        self.start_trial().await?;
        let (rows, count) = (among(rows), upsert.publishing.count);
        for (source, statement) in &upsert.merge(&rows, address) {
            if let Some(Table { quoted, .. }) = source
                && self.number(&format!("SELECT {count} FROM {quoted} WHERE {rows}")).await? == Some(0)
            {
                continue;
            }
            if let Err(failure) = self.own(statement).await {
                return self.keep_or_undo(Err(failure)).await;
            }
        }
        self.keep_or_undo(Ok(())).await
    }

    /// Merges the rows that the database takes, until it has refused `most`.
    async fn merge_sifted(
        &mut self,
        upsert: &Upsert<'_>,
        address: &[String],
        rows: Range<usize>,
        most: usize,
    ) -> Result<Failed> {
        let (mut sieve, mut refused) = (Sieve::new(rows.clone()), Failed::new());
        while let Some(piece) = sieve.piece().filter(|_| refused.len() < most) {
            if let Err(failure) = self.try_merge(upsert, &piece, Some(address)).await?
                && let Some(row) = sieve.refused(piece, &failure)
            {
                refused.insert((row - rows.start) as u32, failure.in_row(row as u64 + 1));
            }
        }
        Ok(refused)
    }
}
