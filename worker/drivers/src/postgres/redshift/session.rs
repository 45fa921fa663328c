//! One Redshift session. It serves one attempt and is then closed, since nothing can reset it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use jiff::tz::TimeZone;
use phaseline_spec::plan::Access;
use phaseline_spec::sql::StatementKind;
use phaseline_values::{BatchSink, BatchSource, BatchStream, Effect, Failure, FailureKind, Result, View};
use postgres_protocol::Oid;

use super::insert::{self, literal};
use super::types;
use super::wire::{self, Bound, Rows, Wire};
use crate::driver::{Ending, Executed, Health, Interrupter, Mark, Opening, Session, Table, has_code};
use crate::pipeline::{Answers, Call, Pipeline, Template};
use crate::postgres::pipeline::exchange::{Column, Description};
use crate::postgres::pipeline::{self, Values, typing::foreseen_types};
use crate::statement::Sql;
use crate::stepwise::{self, Calls};

const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(50);
const MOST_DESCRIPTIONS: usize = 512;
const CANCELLED: &str = "57014";

pub struct RedshiftSession {
    wire: Wire,
    access: Access,
    /// The step's BEGIN has yet to be sent.
    unbegun: bool,
    /// Temporary tables are being made. That comes before BEGIN, as a read-only transaction could not make them.
    loading: bool,
    /// Something may have committed inside a transaction.
    may_have_committed: bool,
    descriptions: HashMap<(String, Vec<Oid>), Arc<Description>>,
}

impl RedshiftSession {
    pub fn new(wire: Wire) -> Self {
        let (unbegun, loading, may_have_committed, descriptions) = Default::default();
        Self { wire, access: Access::Autocommit, unbegun, loading, may_have_committed, descriptions }
    }

    /// Held back until something needs it, so that a LOCK can come before the transaction's snapshot is taken.
    async fn make_way(&mut self) -> Result<()> {
        if self.unbegun && !self.loading {
            self.wire.ask(if self.access == Access::Read { "BEGIN READ ONLY" } else { "BEGIN" }).await?;
            self.unbegun = false;
        }
        Ok(())
    }

    async fn run(&mut self, sql: &Sql<'_>, bound: Bound<'_>, sink: Option<&mut dyn BatchSink>) -> Result<Executed> {
        let sets_transaction = matches!(sql.kind, StatementKind::SetTransaction | StatementKind::Begin);
        if self.access == Access::Read && sets_transaction && (sql.mentions("write") || sql.mentions("read_only")) {
            return Err(Failure::sql("a reading step may not turn READ ONLY off; remove this statement"));
        }
        self.make_way().await?;
        let was_open = self.wire.exchange.in_transaction;
        let outcome = self.wire.run(sql.text, bound, sink.map_or(Rows::Dropped, Rows::Batches)).await;
        // TRUNCATE commits the open transaction, and so can a NONATOMIC procedure. An error with a position was found
        // before the statement started.
        let may_commit = self.access != Access::Read
            && (sql.is(&["CALL"]) || sql.kind == StatementKind::OutsideTransaction)
            && outcome.as_ref().map_or_else(|failure| failure.place.is_none(), |_| was_open);
        self.may_have_committed |= may_commit;
        let effect = if self.may_have_committed { Effect::Partial } else { Effect::None };
        let executed = outcome.map_err(|failure| Failure { effect: failure.effect.max(effect), ..failure })?;
        // What follows belongs in the step's transaction all the same.
        self.unbegun |= self.access != Access::Autocommit && !self.wire.exchange.in_transaction;
        Ok(executed)
    }

    async fn described(&mut self, template: &Template) -> Result<Arc<Description>> {
        let key = (template.text.clone(), foreseen_types(template));
        if let Some(description) = self.descriptions.get(&key) {
            return Ok(description.clone());
        }
        self.make_way().await?;
        let description = Arc::new(self.wire.describe(&key.0, &key.1).await.map_err(advised)?);
        if description.parameters.contains(&types::VARBYTE) {
            return Err(Failure::sql(
                "a row's value cannot be bound as varbyte; write from_hex(substring(?column?, 3))",
            ));
        }
        if self.descriptions.len() >= MOST_DESCRIPTIONS {
            self.descriptions.clear();
        }
        self.descriptions.insert(key, description.clone());
        Ok(description)
    }

    /// The name as the catalog has it. Unless told otherwise, Redshift folds even a quoted one.
    async fn stored(&mut self, name: &str) -> Result<String> {
        if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
            let probe = self.wire.describe("SELECT 1 AS \"aA\"", &[]).await?;
            if probe.columns.iter().flatten().all(|column| column.name != "aA") {
                return Ok(literal(&name.to_ascii_lowercase()));
            }
        }
        Ok(literal(name))
    }

    /// The first schema on the search path that has this table. Redshift does not support `pg_table_is_visible`.
    async fn schema_of(&mut self, name: &str) -> Result<Option<u32>> {
        let question = format!(
            "SELECT n.oid, n.nspname, current_schemas(true) FROM pg_catalog.pg_class c \
             JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace WHERE c.relname = {}",
            self.stored(name).await?
        );
        let place = |row: &Vec<String>| {
            let [oid, schema, path] = &row[..] else { return None };
            let path = path.strip_prefix('{')?.strip_suffix('}').map(|names| format!(",{names},"))?;
            let quoted = schema.replace('\\', "\\\\").replace('"', "\\\"");
            let at = path.find(&format!(",\"{quoted}\",")).or_else(|| path.find(&format!(",{schema},")))?;
            Some((at, oid.parse().ok()?))
        };
        Ok(self.wire.ask(&question).await?.iter().filter_map(place).min().map(|(_, oid)| oid))
    }
}

fn advised(mut failure: Failure) -> Failure {
    if has_code(&failure, &["42P18", "42725", "42P08"]) {
        failure.message.push_str("\nGive the row's value a type, as in ?column?::varchar.");
    }
    failure
}

#[async_trait]
impl Calls for RedshiftSession {
    async fn call(&mut self, call: &Call, zone: &TimeZone, sink: Option<&mut dyn BatchSink>) -> Result<Executed> {
        let (template, sql) = (&*call.template, call.template.sql());
        if template.text.is_empty() {
            return Ok(Executed::default());
        }
        let needs_types = sink.is_some() || !template.parameters.is_empty();
        let description = if needs_types { Some(self.described(template).await?) } else { None };
        let typed = template.parameters.iter().zip(description.iter().flat_map(|it| &it.parameters));
        let values = typed.map(|(parameter, &oid)| Values::new(parameter, call.row..call.row + 1, oid, zone));
        let values = values.collect::<Result<Vec<_>>>()?;
        let values = values.iter().map(|it| it.get(0).map_err(Clone::clone)).collect::<Result<Vec<_>>>()?;
        if template.outdates_prepared() || sql.is(&["CREATE", "SET", "RESET"]) {
            self.descriptions.clear();
        }
        self.run(&sql, Bound { description: description.as_deref(), values: &values }, sink).await
    }
}

#[async_trait]
impl Session for RedshiftSession {
    fn begin(&mut self, opening: Opening) {
        (self.access, self.unbegun) = (opening.access, opening.access != Access::Autocommit);
        self.wire.serve(opening.mark, opening.observer);
    }

    async fn execute(&mut self, sql: &Sql<'_>) -> Result<Executed> {
        self.run(sql, Bound::default(), None).await
    }

    async fn query(&mut self, sql: &Sql<'_>, sink: &mut dyn BatchSink) -> Result<Executed> {
        self.make_way().await?;
        let description = self.wire.describe(sql.text, &[]).await?;
        self.run(sql, Bound { description: Some(&description), values: &[] }, Some(sink)).await
    }

    async fn pipeline(&mut self, pipeline: Pipeline) -> Result<Answers> {
        stepwise::one_by_one(self, pipeline).await
    }

    async fn examine(&mut self, template: &Arc<Template>) -> Result<Result<Option<SchemaRef>>> {
        if self.wire.exchange.in_transaction {
            return Ok(Err(Failure::sql("without savepoints, no statement can be examined inside a transaction")));
        }
        self.wire.ask("BEGIN READ ONLY").await?;
        self.wire.ask("SET LOCAL statement_timeout TO 2000").await?;
        let described = match self.wire.describe(&template.text, &foreseen_types(template)).await {
            Err(failure) if failure.kind != FailureKind::Sql => return Err(failure),
            Err(failure) if has_code(&failure, &[CANCELLED]) => Err(failure.transient()),
            described => described.map(|description| description.columns.as_deref().map(wire::schema)),
        };
        self.wire.ask("ROLLBACK").await.map(|_| described)
    }

    async fn first_syntax_error(&mut self, statements: Vec<String>) -> Result<Option<(usize, Failure)>> {
        // The refusal to prepare several statements has the same code, but no position.
        let found = pipeline::parse_together(&mut self.wire.exchange, &statements).await?;
        let found = found.filter(|(refusal, ..)| refusal.code == "42601" && refusal.position.is_some());
        Ok(found.map(|(_, position, failure)| (position, failure)))
    }

    async fn allow_temporary(&mut self, allow: bool) -> Result<()> {
        self.loading = allow;
        Ok(())
    }

    async fn describe(&mut self, table: &Table) -> Result<Option<SchemaRef>> {
        let (name, place) = match &table.parts[..] {
            [name] => match self.schema_of(name).await? {
                Some(oid) => (name, format!("n.oid = {oid}")),
                None => return Ok(None),
            },
            [schema, name] => (name, format!("n.nspname = {}", self.stored(schema).await?)),
            // Another database's tables are not in this one's catalog.
            _ => {
                let described = self.wire.describe(&format!("SELECT * FROM {}", table.quoted), &[]).await?;
                return Ok(described.columns.as_deref().map(targets));
            }
        };
        let name = self.stored(name).await?;
        let question = format!(
            "SELECT a.attname, a.atttypid, a.atttypmod FROM pg_catalog.pg_class c \
             JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace \
             JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid \
             WHERE c.relname = {name} AND {place} AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum"
        );
        let column = |row: Vec<String>| {
            let [name, oid, modifier] = row.try_into().ok()?;
            Some(Column { name, oid: oid.parse().ok()?, modifier: modifier.parse().ok()? })
        };
        let columns: Option<Vec<_>> = self.wire.ask(&question).await?.into_iter().map(column).collect();
        let columns = columns.ok_or_else(|| Failure::internal("the catalog's answer cannot be read"))?;
        Ok((!columns.is_empty()).then(|| targets(&columns)))
    }

    async fn column_types(&mut self, source: &dyn BatchSource) -> Result<Vec<String>> {
        source.schema(View::Typed).fields().iter().map(|field| types::column_type(field)).collect()
    }

    async fn load(&mut self, table: &Table, columns: SchemaRef, batches: BatchStream) -> Result<u64> {
        self.make_way().await?;
        insert::load(&mut self.wire, table, columns, batches).await
    }

    fn in_transaction(&self) -> bool {
        self.unbegun || self.wire.exchange.in_transaction
    }

    fn kept_changes(&self) -> bool {
        self.may_have_committed
    }

    async fn commit(&mut self, _receipt: Option<&str>) -> Result<Ending> {
        if self.wire.exchange.in_transaction {
            self.wire.ask(if self.access == Access::Read { "ROLLBACK" } else { "COMMIT" }).await?;
        }
        Ok(Ending::Committed)
    }

    async fn rollback(&mut self) -> Result<()> {
        // Outside a transaction the server warns, which is nothing to the user.
        self.wire.exchange.observer = None;
        self.wire.ask("ROLLBACK").await.map(drop)
    }

    async fn ask(&mut self, statements: &[&str]) -> Result<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        for statement in statements {
            self.make_way().await?;
            rows.extend(self.wire.ask(statement).await?);
        }
        Ok(rows)
    }

    /// Finds the sessions by the comment before the statement that they run.
    async fn end_holders(&mut self, mark: Mark) -> Result<()> {
        let activity = self.wire.describe("SELECT * FROM pg_catalog.pg_stat_activity", &[]).await?;
        let has_old_names = activity.columns.iter().flatten().any(|column| column.name == "procpid");
        let (pid, query) = if has_old_names { ("procpid", "current_query") } else { ("pid", "query") };
        let label = wire::label(mark);
        let ending = format!(
            "SELECT pg_terminate_backend({pid}) FROM pg_catalog.pg_stat_activity WHERE {query} LIKE '{label}%'"
        );
        while !self.wire.ask(&ending).await?.is_empty() {
            tokio::time::sleep(LOOK_AGAIN_AFTER).await;
        }
        Ok(())
    }

    fn interrupter(&self) -> Arc<dyn Interrupter> {
        self.wire.link.canceller.clone()
    }

    fn health(&self) -> Health {
        if self.wire.is_lost { Health::Closed } else { Health::Open }
    }

    async fn reset(&mut self) -> bool {
        false
    }
}

fn targets(columns: &[Column]) -> SchemaRef {
    Arc::new(Schema::new(columns.iter().map(types::target).collect::<Vec<_>>()))
}
