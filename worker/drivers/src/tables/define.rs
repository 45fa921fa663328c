//! Finds, creates or widens the table, and matches the data's columns to its own.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use phaseline_spec::plan::{Access, WriteTable};
use phaseline_values::{BatchSource, Failure, Result, View, column};

use super::dialects::Publishing;
use super::leftovers::Made;
use super::{known_as, unplaced};
use crate::driver::{Facts, Mark, Opening, Table, has_code};
use crate::run::Run;
use crate::statement::Sql;
use crate::stop::{Lease, unless_stopped};

/// A table that is ready for the data.
pub struct Defined {
    pub columns: SchemaRef,
    pub created: bool,
    pub notes: Vec<String>,
}

struct NewColumn {
    name: String,
    sql_type: String,
    /// For a table that will take other rows than these.
    roomy_type: Option<String>,
    /// What the user should know about it.
    note: Option<String>,
}

impl Run {
    /// Where the dialect `defines_first`, this leaves the session in autocommit until [`Run::end_definitions`].
    pub(super) async fn define(
        &mut self,
        target: &WriteTable,
        table: &Table,
        source: &dyn BatchSource,
        key: &[usize],
        made: &mut Made,
    ) -> Result<Defined> {
        let mut found = loop {
            match self.first_look(table).await {
                Ok(found) => break found,
                Err(failure) => self.reconnect(failure).await?,
            }
        };
        let data = source.schema(View::Spelled);
        let lacking = |columns: &Schema| if target.add_columns { lacking(columns, &data) } else { Vec::new() };
        let lock_name = self.publishing().lock_name;
        if lock_name.is_some() && found.as_ref().is_none_or(|columns| !lacking(columns).is_empty()) {
            self.lock(lock_name, table).await?;
            found = self.describe(table).await?;
        }
        let Some(mut columns) = found else {
            let notes = self.create(table, source, target.quote_names, key).await?;
            made.table = true;
            return Ok(Defined { columns: self.describe_created(table).await?, created: true, notes });
        };
        self.check_can_roll_back(table).await?;
        let (lacking, mut notes) = (lacking(&columns), Vec::new());
        if !lacking.is_empty() {
            for new in self.new_columns(table, source, target.quote_names, &lacking).await? {
                let (name, sql_type) =
                    ((self.database.facts().quote)(&new.name), new.roomy_type.unwrap_or(new.sql_type));
                self.change_definition(&format!("ALTER TABLE {} ADD {name} {sql_type}", table.quoted)).await?;
                notes.push(format!("added the column {} ({sql_type}) to {}", new.name, table.shown()));
                notes.extend(new.note);
                made.columns.push(new.name);
            }
            columns = self.describe_created(table).await?;
        }
        Ok(Defined { columns, created: false, notes })
    }

    /// Opens the step's transaction, if it was put off.
    pub(super) fn end_definitions(&mut self) {
        if self.publishing().defines_first {
            self.begin_as(self.access);
        }
    }

    fn begin_as(&mut self, access: Access) {
        let (mark, observer) = (Mark::of(&self.attempt.key.token), self.attempt.observer.clone());
        self.lease.session.begin(Opening { access, mark, observer, zone: self.attempt.zone.clone() });
    }

    async fn first_look(&mut self, table: &Table) -> Result<Option<SchemaRef>> {
        if self.publishing().defines_first {
            self.begin_as(Access::Autocommit);
        }
        if let Some((text, kind)) = self.publishing().opening {
            self.statement(&Sql::new(text, kind), None).await?;
        }
        self.describe(table).await
    }

    pub async fn describe(&mut self, table: &Table) -> Result<Option<SchemaRef>> {
        let Lease { session, stopper } = &mut self.lease;
        stopper.watch(session.describe(table)).await.map_err(unplaced)
    }

    pub async fn describe_created(&mut self, table: &Table) -> Result<SchemaRef> {
        let described = self.describe(table).await?;
        described.ok_or_else(|| Failure::internal(format!("{} was created but cannot be found", table.shown())))
    }

    async fn check_can_roll_back(&mut self, table: &Table) -> Result<()> {
        let Some(query) = self.publishing().lasting_engine else { return Ok(()) };
        match self.look_up(&query(table)).await?.iter().flatten().next() {
            None => Ok(()),
            Some(engine) => Err(Failure::data(format!(
                "{} uses the {engine} engine, which cannot undo a publish that fails; \
                 convert it with ALTER TABLE … ENGINE=InnoDB",
                table.shown()
            ))),
        }
    }

    /// Returns what the user should know about its columns.
    async fn create(
        &mut self,
        table: &Table,
        source: &dyn BatchSource,
        exact: bool,
        key: &[usize],
    ) -> Result<Vec<String>> {
        let (quote, publishing) = (self.database.facts().quote, self.publishing());
        let mut columns = self.new_columns(table, source, exact, &every_column(source)).await?;
        for column in &mut columns {
            if let Some(roomy) = column.roomy_type.take() {
                column.sql_type = roomy;
            }
        }
        for &position in key {
            let sql_type = &mut columns[position].sql_type;
            *sql_type = format!("{} NOT NULL", (publishing.key_type)(sql_type, key.len()));
        }
        let key: Vec<_> = key.iter().map(|&position| quote(&columns[position].name)).collect();
        let (mut definitions, notes) = self.written_out(columns);
        if !key.is_empty() && publishing.enforces_keys {
            definitions += &format!(", PRIMARY KEY ({})", key.join(", "));
        }
        let create = format!("CREATE TABLE {} ({definitions}){}", table.quoted, publishing.table_options);
        self.change_definition(&create).await.map(|()| notes)
    }

    async fn change_definition(&mut self, statement: &str) -> Result<()> {
        let races = self.publishing().defined_meanwhile;
        self.own(statement)
            .await
            .map_err(|failure| if has_code(&failure, races) { failure.transient() } else { failure })
    }

    /// The columns of a new table for `source`, in SQL, and what the user should know about them.
    pub async fn column_definitions(
        &mut self,
        table: &Table,
        source: &dyn BatchSource,
        exact: bool,
    ) -> Result<(String, Vec<String>)> {
        let columns = self.new_columns(table, source, exact, &every_column(source)).await?;
        Ok(self.written_out(columns))
    }

    fn written_out(&self, columns: Vec<NewColumn>) -> (String, Vec<String>) {
        let quote = self.database.facts().quote;
        let definitions: Vec<_> = columns.iter().map(|it| format!("{} {}", quote(&it.name), it.sql_type)).collect();
        (definitions.join(", "), columns.into_iter().filter_map(|column| column.note).collect())
    }

    /// A new column for the data's column at each of `positions`.
    async fn new_columns(
        &mut self,
        table: &Table,
        source: &dyn BatchSource,
        exact: bool,
        positions: &[usize],
    ) -> Result<Vec<NewColumn>> {
        let (facts, schema) = (self.database.facts(), source.schema(View::Typed));
        let folded: Vec<_> = schema.fields().iter().map(|field| known_as(facts, field.name(), exact)).collect();
        let types = unless_stopped(&self.attempt.stop, self.lease.session.column_types(source)).await?;
        let column = |&position: &usize| {
            let (field, name, sql_type) = (schema.field(position), &folded[position], types[position].clone());
            // Names that differ only in case keep it.
            let clashes = folded.iter().filter(|other| *other == name).count() > 1;
            let is_text = ["text", "varchar"].iter().any(|word| sql_type.to_ascii_lowercase().contains(word));
            let note = (field.data_type().is_numeric() && is_text).then(|| {
                format!(
                    "the column {:?} of {} is TEXT, because some value has more digits than the database's numbers \
                     hold, so it compares and sorts as text; to get numbers, use round() or cast it to double in a \
                     transform",
                    field.name(),
                    table.shown()
                )
            });
            let roomy_type = (Publishing::of(facts.dialect).roomy_type)(field);
            NewColumn { name: if clashes { field.name() } else { name }.clone(), sql_type, roomy_type, note }
        };
        let columns: Vec<_> = positions.iter().map(column).collect();
        let limit = facts.max_name_bytes;
        if let Some(name) = columns.iter().map(|it| &it.name).chain(&table.parts).find(|name| name.len() > limit) {
            let table = table.shown();
            return Err(Failure::data(format!(
                "cannot define {table}: the name `{name}` is longer than {limit} bytes"
            )));
        }
        Ok(columns)
    }
}

fn every_column(source: &dyn BatchSource) -> Vec<usize> {
    (0..source.schema(View::Spelled).fields().len()).collect()
}

/// The positions of the data's columns that the table lacks, in any letter case.
fn lacking(columns: &Schema, data: &Schema) -> Vec<usize> {
    let names: Vec<_> = columns.fields().iter().map(|field| field.name().to_lowercase()).collect();
    (0..data.fields().len()).filter(|&at| !names.contains(&data.field(at).name().to_lowercase())).collect()
}

/// The table's column for each column of the data, in the data's order.
pub fn matched_columns(
    facts: &Facts,
    table: &Table,
    described: &Schema,
    data: &Schema,
    created: bool,
) -> Result<SchemaRef> {
    let names = described.fields().iter().map(|field| field.name().as_str());
    let mut filled_by = vec![None; described.fields().len()];
    let mut columns = Vec::new();
    for (index, field) in data.fields().iter().enumerate() {
        let position = if created { Ok(index) } else { column::find(field.name(), names.clone()) };
        let position = position.map_err(|why| {
            let is_missing = lacking(described, data).contains(&index);
            let hint = if is_missing { "; leave it out in a transform, or set `add_columns: true`" } else { "" };
            Failure::data(format!("the data does not fit {}: {why}{hint}", table.shown()))
        })?;
        let target = described.field(position);
        if let Some(other) = filled_by[position].replace(field.name()) {
            return Err(Failure::data(format!(
                "the data's columns `{other}` and `{}` would both fill the column `{}` of {}",
                field.name(),
                target.name(),
                table.shown()
            )));
        }
        columns.push((Publishing::of(facts.dialect).loaded_as)(target, field));
    }
    Ok(Arc::new(Schema::new(columns)))
}
