//! Reads whole tables, and publishes rows to them.

mod define;
mod dialects;
mod leftovers;
mod load;
mod replace;
mod sieve;
mod upsert;

use phaseline_spec::plan::{TableName, WriteMode, WriteTable};
use phaseline_spec::sql::{Bindings, StatementKind};
use phaseline_values::row_errors::RowErrors;
use phaseline_values::{BatchSink, BatchSource, Failure, Result, View, column};

pub use self::define::matched_columns;
use self::dialects::Publishing;
use self::leftovers::Made;
use self::load::Loading;
use self::replace::Replacement;
use self::upsert::Upsert;
use crate::TableWritten;
use crate::driver::{Facts, Table};
use crate::run::Run;
use crate::spans::{in_span, span};
use crate::statement::Sql;
use crate::stop::{Lease, StoppableSink};

/// The name that the database gives to `word`: as if written unquoted where it can be, unless it must stay `exact`.
fn known_as(facts: &Facts, word: &str, exact: bool) -> String {
    (facts.unquoted)(word).filter(|_| !exact).unwrap_or_else(|| word.to_owned())
}

pub fn table(facts: &Facts, name: &TableName, exact: bool) -> Table {
    let parts: Vec<_> = name.parts.iter().map(|part| known_as(facts, &part.text, exact || part.quoted)).collect();
    let quoted = parts.iter().map(|part| (facts.quote)(part)).collect::<Vec<_>>().join(".");
    Table { parts, quoted }
}

/// The statements here are not the user's, so a failure has no place in a script.
pub fn unplaced(failure: Failure) -> Failure {
    Failure { place: None, ..failure }
}

impl Table {
    fn shown(&self) -> String {
        format!("the table {}", self.parts.join("."))
    }
}

impl Run {
    pub async fn read_table(&mut self, name: &TableName, sink: &mut dyn BatchSink) -> Result<()> {
        let facts = self.database.facts();
        let query = format!("SELECT * FROM {}", table(facts, name, false).quoted);
        let mut sink = StoppableSink { sink, stop: self.attempt.stop.clone() };
        let sql = Sql::new(&query, StatementKind::Read);
        in_span(span(facts, "SELECT", 0), self.statement(&sql, Some(&mut sink))).await.map(drop).map_err(unplaced)
    }

    pub async fn write_table(
        &mut self,
        target: &WriteTable,
        source: &dyn BatchSource,
        bindings: &Bindings<'_>,
        errors: &mut RowErrors<'_>,
    ) -> Result<TableWritten> {
        let (facts, mut made) = (self.database.facts(), Made::default());
        let (table, span) = (table(facts, &target.table, target.quote_names), span(facts, "INSERT", 0));
        match in_span(span, self.publish(target, source, bindings, errors, &mut made)).await {
            Ok(written) => Ok(written),
            Err(failure) => Err(self.clear_up(&table, made, unplaced(failure)).await),
        }
    }

    async fn publish(
        &mut self,
        target: &WriteTable,
        source: &dyn BatchSource,
        bindings: &Bindings<'_>,
        errors: &mut RowErrors<'_>,
        made: &mut Made,
    ) -> Result<TableWritten> {
        let (facts, data) = (self.database.facts(), source.schema(View::Spelled));
        let table = table(facts, &target.table, target.quote_names);
        if data.fields().is_empty() {
            return Err(Failure::data(format!("the data for {} has no columns", table.shown())));
        }
        let replacement = Replacement::of(target, &table, bindings)?;
        if let (Some(replacement), Some((0, _))) = (&replacement, source.size()) {
            replacement.check_no_rows(errors)?;
        }
        let key = upsert::key_positions(target, &data)?;
        errors.start(&data).await?;

        let mut defined = self.define(target, &table, source, &key, made).await?;
        // Also into a new table: the typed view would give all of a column's decimals one scale.
        let columns = matched_columns(facts, &table, &defined.columns, &data, defined.created)?;
        let is_given = |name| columns.fields().iter().any(|given| given.name() == name);
        if let Some(computed) =
            defined.columns.fields().iter().find(|it| column::is_generated(it) && is_given(it.name()))
        {
            let (name, table) = (computed.name(), table.shown());
            return Err(Failure::data(format!(
                "{table} computes its column {name:?} itself; leave it out in a transform"
            )));
        }
        let mut upsert = (target.mode == WriteMode::Upsert).then(|| Upsert::new(facts, target, &table, &columns, key));
        let staging = match &mut upsert {
            Some(upsert) => Some(self.create_stage(upsert, &data).await?),
            None => None,
        };
        self.end_definitions();
        // Where the table was made in this transaction, nobody else can see it yet.
        let is_private = defined.created && !self.publishing().defines_first;
        if target.mode != WriteMode::Append && !is_private {
            self.lock(self.publishing().lock_table, &table).await?;
        }
        // A trigger or a view can lead to a table that no rollback restores.
        self.provide_for_change(&format!("INSERT INTO {}", table.quoted)).await?;
        if let Some(replacement) = replacement.as_ref().filter(|_| !is_private) {
            defined.notes.extend(self.delete_old_rows(replacement).await?);
        }
        if !errors.fails() {
            self.check_constraints_at_once(&table).await?;
        }
        let loaded = match upsert.zip(staging) {
            Some((upsert, staging)) => self.upsert(&upsert, &staging, source, errors).await?,
            None => self.load_rows(&table, &Loading::plain(columns), source, errors, None).await?,
        };
        errors.finish(loaded.read)?;
        match &replacement {
            Some(replacement) if loaded.read == errors.count() => replacement.check_no_rows(errors)?,
            Some(replacement) => self.check_slice(replacement, loaded.written).await?,
            None => {}
        }
        Ok(TableWritten { rows: loaded.written, created: defined.created, notes: defined.notes })
    }

    fn publishing(&self) -> &'static Publishing {
        Publishing::of(self.database.facts().dialect)
    }

    /// Waits for one of the dialect's locks.
    async fn lock(&mut self, lock: Option<fn(&Table) -> String>, table: &Table) -> Result<()> {
        let Some(statement) = lock.map(|lock| lock(table)) else { return Ok(()) };
        if !self.publishing().locks_answer {
            return self.own(&statement).await;
        }
        match self.number(&statement).await? {
            Some(1) => Ok(()),
            _ => Err(Failure::sql(format!("the wait for a lock on {} was cut short", table.shown())).transient()),
        }
    }

    async fn look_up(&mut self, query: &str) -> Result<Vec<Vec<String>>> {
        let Lease { session, stopper } = &mut self.lease;
        stopper.watch(session.ask(&[query])).await
    }

    /// The query's only value. `None` for NULL.
    async fn number(&mut self, query: &str) -> Result<Option<u64>> {
        let rows = self.look_up(query).await?;
        rows.iter().flatten().next().filter(|text| !text.is_empty()).map(|text| whole_number(text)).transpose()
    }
}

fn whole_number(text: &str) -> Result<u64> {
    text.parse().map_err(|_| Failure::internal(format!("the database gave {text:?} in place of a count")))
}
