//! One MySQL session: what goes before a script's statements, and what comes after them.

mod calls;
mod failures;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use mysql_async::consts::ColumnType::MYSQL_TYPE_TIMESTAMP;
use mysql_async::{Statement, Value};
use phaseline_spec::plan::Access;
use phaseline_spec::sql::StatementKind;
use phaseline_values::{BatchSink, BatchSource, BatchStream, Failure, FailureKind, Result};

use super::engines::Lasting;
use super::facts::{self, FACTS, has_word};
use super::kill::{Killer, lock_name};
use super::link::{Link, Rows};
use super::read::Reader;
use super::together::Together;
use super::zone::Zone;
use super::{errors, load, types};
use crate::driver::{Ending, Executed, Health, Interrupter, Mark, Opening, Session, Table, Wear, has_code};
use crate::pipeline::{Answers, Pipeline, Template};
use crate::pool::lock;
use crate::statement::Sql;
use crate::stepwise::one_by_one;

const MOST_PREPARED: usize = 64;
const MOST_WARNINGS: usize = 100;
/// For the session, since DDL ends a transaction before it runs.
const READ_ONLY: &str = "SET SESSION TRANSACTION READ ONLY";
/// Whatever `completion_type` says.
const PLAINLY: &str = "AND NO CHAIN NO RELEASE";
const NOT_ALL_ROLLED_BACK: &str = "1196";
const NO_SUCH_SESSION: &str = "1094";

pub struct MysqlSession {
    link: Link,
    wear: Wear,
    work: Work,
}

/// What is known about the current work.
#[derive(Default)]
struct Work {
    opening: Option<Opening>,
    opened: bool,
    /// An error took the step's transaction with it.
    rolled_back: bool,
    /// READ ONLY has been lifted for temporary tables.
    lifted: bool,
    /// A temporary table may hide the receipt table.
    may_hide_receipts: bool,
    kept_changes: bool,
    lasting: Lasting,
    zone: Option<Arc<Zone>>,
    prepared: HashMap<String, Statement>,
    together: Together,
    /// Some call of the pipeline asks how the one before it went.
    calls_ask: bool,
    warnings: usize,
}

impl MysqlSession {
    pub fn new(link: Link) -> Self {
        Self { link, wear: Wear::default(), work: Work::default() }
    }

    fn access(&self) -> Option<Access> {
        self.work.opening.as_ref().map(|opening| opening.access)
    }

    /// Opens the work. A pooled connection proves to be alive here, before anything that could commit.
    async fn make_way(&mut self) -> Result<()> {
        let Some(Opening { access, mark, .. }) = self.work.opening else { return Ok(()) };
        if std::mem::replace(&mut self.work.opened, true) {
            return Ok(());
        }
        let (server, first) = (self.link.server.clone(), std::mem::take(&mut self.wear.unheard));
        // With no BEGIN, SET TRANSACTION can come first, and what follows a procedure's COMMIT is in a transaction again.
        let mode = match access {
            Access::Read => &format!("{READ_ONLY};SET autocommit=0"),
            Access::Autocommit => "SET autocommit=1",
            Access::Transaction | Access::EachRow => "SET autocommit=0",
        };
        let opening = async {
            if access != Access::Read {
                self.work.lasting = Lasting::new(&mut self.link).await?;
            }
            let name = lock_name(&server, mark);
            self.link.own(&format!("DO GET_LOCK({name},0);{mode}")).await
        };
        let opened = opening.await;
        self.wear.died_idle = first && opened.as_ref().is_err_and(|failure| failure.kind == FailureKind::Connection);
        opened.map(drop)
    }

    /// Comes before each of the user's statements.
    async fn admit(&mut self, sql: &Sql<'_>) -> Result<()> {
        self.make_way().await?;
        if self.access() == Some(Access::Read) && !self.work.lifted {
            if matches!(sql.kind, StatementKind::Begin | StatementKind::OutsideTransaction)
                || sql.kind == StatementKind::SetTransaction && sql.mentions("write")
            {
                return Err(Failure::sql("a reading step runs in one read-only transaction, which this would end"));
            }
            if !self.link.in_transaction && !sql.is(&["SET"]) {
                self.link.own(&format!("{READ_ONLY};START TRANSACTION READ ONLY")).await?;
            }
        }
        let may_read_files = self.link.server.address.local_files && sql.mentions("infile");
        *lock(&self.link.files.0) = may_read_files.then(|| sql.text.to_owned());
        Ok(())
    }

    async fn zone(&mut self) -> Result<Arc<Zone>> {
        match &self.work.zone {
            Some(zone) => Ok(zone.clone()),
            None => Ok(self.work.zone.insert(self.link.zone().await?).clone()),
        }
    }

    /// Runs `statement` if there is one, and else the text.
    async fn run(
        &mut self,
        sql: &Sql<'_>,
        statement: Option<(&Statement, Vec<Value>)>,
        sink: Option<&mut dyn BatchSink>,
    ) -> Result<Executed> {
        let columns = statement.as_ref().map(|(statement, _)| statement.columns()).unwrap_or_default();
        let has_instants = columns.is_empty() || columns.iter().any(|it| it.column_type() == MYSQL_TYPE_TIMESTAMP);
        let mut reader = match sink {
            Some(sink) => Some(Reader::new(sink, if has_instants { self.zone().await? } else { Zone::utc() })),
            None => None,
        };
        let (rows, was_open) = (reader.as_mut().map_or(Rows::Dropped, Rows::Read), self.link.in_transaction);
        let outcome = match statement {
            Some((statement, values)) => self.link.run(statement, values, rows).await,
            None => self.link.send(sql.text.as_bytes(), rows).await,
        };
        match outcome {
            Ok(executed) => self.note(sql).await.map(|()| executed),
            Err(failure) => Err(self.failed(sql, was_open, failure).await),
        }
    }

    /// Logs a statement's warnings, and notes what it did to the session.
    async fn note(&mut self, sql: &Sql<'_>) -> Result<()> {
        let count = usize::from(self.link.last.warnings);
        if let Some(opening) = self.work.opening.as_ref().filter(|_| count > 0 && self.work.warnings < MOST_WARNINGS) {
            self.work.warnings += count;
            // SHOW WARNINGS would change what ROW_COUNT() says.
            if sql.is_asked_about || self.work.calls_ask {
                opening.observer.log(format!("Warnings: {count}"));
            } else {
                let warnings = self.link.warnings().await?.into_iter();
                warnings.for_each(|[level, code, text]| opening.observer.log(format!("{level} {code}: {text}")));
            }
        }
        self.work.opened &= !sql.mentions("release_all_locks");
        if (sql.is_query() || sql.is_plain_change()) && !sql.text.contains(';')
            || sql.is(&["COMMIT", "START", "SAVEPOINT"])
        {
            return Ok(());
        }
        if has_word(sql, &["use"]) {
            self.work.lasting.turn_to(sql.text);
        }
        self.work.zone = None;
        self.work.may_hide_receipts |= sql.mentions(FACTS.receipts.table);
        let has_no_home = self.link.server.address.url.database.is_empty();
        self.wear.spent |= has_word(sql, &["role", "authorization"]) || has_no_home && has_word(sql, &["use"]);
        if sql.kind == StatementKind::OutsideTransaction || sql.is(&["CREATE", "ALTER"]) && !sql.mentions("temporary") {
            self.link.server.engines.forget();
        }
        if self.access() == Some(Access::Read) && !self.work.lifted && sql.mentions("read") {
            self.link.own(READ_ONLY).await?;
        }
        // A prepared statement keeps the database and the mode that it was read in.
        if sql.is(&["USE"]) || sql.mentions("sql_mode") { self.close_prepared().await } else { Ok(()) }
    }

    /// `None` if the text must be sent as it is, which also gives the server's own objection to it.
    async fn try_prepare(&mut self, sql: &Sql<'_>) -> Result<Option<Statement>> {
        if !(sql.is_query() || sql.is_plain_change() || sql.is(&["CALL"])) {
            return Ok(None);
        }
        match self.link.prepare(sql.text).await {
            Ok(statement) if statement.num_params() == 0 => Ok(Some(statement)),
            Ok(statement) => self.link.close(statement).await.map(|()| None),
            Err(failure)
                if failure.transient || self.link.out_of_step || has_code(&failure, &[errors::INTERRUPTED]) =>
            {
                Err(failure)
            }
            Err(_) => Ok(None),
        }
    }

    /// All of one stored table, whose values no time zone can change.
    async fn reads_whole_table(&mut self, sql: &Sql<'_>) -> Result<bool> {
        let is_name = |name: &&str| {
            name.split('`')
                .step_by(2)
                .all(|unquoted| unquoted.chars().all(|c| c.is_alphanumeric() || "_$.".contains(c)))
        };
        let name = sql.text.strip_prefix("SELECT * FROM ").filter(is_name);
        let Some(name) = name else { return Ok(false) };
        // That of a view has four columns.
        let definition = self.link.texts(&format!("SHOW CREATE TABLE {name}")).await;
        Ok(definition.is_ok_and(|rows| rows.concat().len() == 2))
    }
}

#[async_trait]
impl Session for MysqlSession {
    fn begin(&mut self, opening: Opening) {
        self.work = Work { opening: Some(opening), ..Work::default() };
    }

    async fn execute(&mut self, sql: &Sql<'_>) -> Result<Executed> {
        self.admit(sql).await?;
        self.run(sql, None, None).await
    }

    /// Prepared where it can be, because in text the server gives only six digits of a FLOAT.
    async fn query(&mut self, sql: &Sql<'_>, sink: &mut dyn BatchSink) -> Result<Executed> {
        self.admit(sql).await?;
        let Some(statement) = self.try_prepare(sql).await? else { return self.run(sql, None, Some(sink)).await };
        // On the session's clock, the hour that is repeated in autumn would be ambiguous.
        let in_utc = statement.columns().iter().any(|column| column.column_type() == MYSQL_TYPE_TIMESTAMP)
            && !self.zone().await?.is_fixed()
            && self.reads_whole_table(sql).await?;
        if in_utc {
            self.link.own("SET @phaseline_zone=@@time_zone,time_zone='+00:00'").await?;
            self.work.zone = Some(Zone::utc());
        }
        let outcome = self.run(sql, Some((&statement, Vec::new())), Some(sink)).await;
        self.link.close(statement).await?;
        if in_utc && !self.link.out_of_step {
            self.work.zone = None;
            self.link.own("SET time_zone=@phaseline_zone").await?;
        }
        outcome
    }

    async fn pipeline(&mut self, pipeline: Pipeline) -> Result<Answers> {
        self.make_way().await?;
        self.work.calls_ask =
            pipeline.calls.iter().take(MOST_PREPARED).any(|call| call.template.sql().asks_about_last());
        let answers = one_by_one(self, pipeline).await?;
        match answers.refusal {
            Some(refusal) if self.link.out_of_step => Err(refusal),
            _ => Ok(answers),
        }
    }

    async fn examine(&mut self, template: &Arc<Template>) -> Result<Result<Option<SchemaRef>>> {
        self.make_way().await?;
        self.link.examine(&template.text).await
    }

    async fn first_syntax_error(&mut self, statements: Vec<String>) -> Result<Option<(usize, Failure)>> {
        self.make_way().await?;
        self.link.first_syntax_error(&statements).await
    }

    async fn allow_temporary(&mut self, allow: bool) -> Result<()> {
        self.make_way().await?;
        if self.access() == Some(Access::Read) {
            self.work.lifted = allow;
            let (end, mode) = if allow { ("ROLLBACK", "WRITE") } else { ("COMMIT", "ONLY") };
            self.link.own(&format!("{end} {PLAINLY};SET SESSION TRANSACTION READ {mode}")).await?;
        }
        Ok(())
    }

    async fn cannot_undo(&mut self, sql: &str) -> Result<bool> {
        self.make_way().await?;
        if self.access() == Some(Access::Read) {
            return Ok(false);
        }
        self.work.lasting.changed_by(&self.link.server, sql).await
    }

    fn kept_changes(&self) -> bool {
        self.work.kept_changes
    }

    async fn describe(&mut self, table: &Table) -> Result<Option<SchemaRef>> {
        self.make_way().await?;
        self.link.describe(&table.quoted).await
    }

    async fn column_types(&mut self, source: &dyn BatchSource) -> Result<Vec<String>> {
        types::column_types(source, self.link.is_mariadb).await
    }

    async fn load(&mut self, table: &Table, columns: SchemaRef, batches: BatchStream) -> Result<u64> {
        let can_undo = !self.cannot_undo(&format!("INSERT INTO {}", table.quoted)).await? && self.in_transaction();
        let loaded = load::load(&mut self.link, &table.quoted, columns, batches, can_undo).await;
        self.work.rolled_back |= loaded.as_ref().is_err_and(|failure| failure.transient || self.link.out_of_step);
        loaded
    }

    fn in_transaction(&self) -> bool {
        match self.access() {
            None | Some(Access::Autocommit) => self.link.in_transaction,
            Some(_) => !self.work.rolled_back,
        }
    }

    async fn commit(&mut self, receipt: Option<&str>) -> Result<Ending> {
        self.make_way().await?;
        if self.access() == Some(Access::Read) {
            return self.link.own(&format!("ROLLBACK {PLAINLY}")).await.map(|_| Ending::Committed);
        }
        let (mut statements, database) = (Vec::new(), facts::quote(&self.link.server.address.url.database));
        if receipt.is_some() && self.work.may_hide_receipts {
            statements.push(format!("DROP TEMPORARY TABLE IF EXISTS {database}.{}", FACTS.receipts.table));
        }
        statements.extend(receipt.map(String::from));
        let before_commit = statements.len();
        statements.push(format!("COMMIT {PLAINLY}"));
        match self.link.own(&statements.join(";")).await {
            Ok(_) => Ok(Ending::Committed),
            Err(failure) if self.link.last.completed >= before_commit => Err(self.without_verdict(failure)),
            Err(failure) if failure.kind == FailureKind::Sql && !failure.transient => {
                Ok(Ending::ReceiptRefused(failure))
            }
            Err(failure) => Err(failure),
        }
    }

    async fn rollback(&mut self) -> Result<()> {
        if self.wear.died_idle {
            return Ok(());
        }
        // Once dropped, mysql_async reads the rest of a result as fast as it can, which would hold up the KILL.
        if let Some(Opening { mark, .. }) = self.work.opening.as_ref().filter(|_| self.link.out_of_step) {
            return Self::new(Link::open(self.link.server.clone()).await?).end_holders(*mark).await;
        }
        self.link.own(&format!("ROLLBACK {PLAINLY}")).await?;
        let warnings = self.link.warnings().await?;
        self.work.kept_changes =
            self.access() != Some(Access::Read) && warnings.iter().any(|[_, code, _]| code == NOT_ALL_ROLLED_BACK);
        Ok(())
    }

    async fn ask(&mut self, statements: &[&str]) -> Result<Vec<Vec<String>>> {
        self.make_way().await?;
        let was_open = self.in_transaction();
        let rows = self.link.texts(&if statements.is_empty() { "DO 0".into() } else { statements.join(";") }).await;
        self.wear.unheard = false;
        if rows.is_err() && !was_open {
            self.wear.spent |= self.link.own("ROLLBACK").await.is_err();
        }
        rows
    }

    async fn end_holders(&mut self, mark: Mark) -> Result<()> {
        let holder = format!("NULLIF(IS_USED_LOCK({}),CONNECTION_ID())", lock_name(&self.link.server, mark));
        // The lock goes only once the session's transaction has been rolled back.
        while !self.link.value(&format!("SELECT {holder}")).await?.is_empty() {
            match self.link.own(&format!("KILL {holder}")).await {
                Err(failure) if !has_code(&failure, &[NO_SUCH_SESSION]) => return Err(failure),
                _ => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
        Ok(())
    }

    fn interrupter(&self) -> Arc<dyn Interrupter> {
        Arc::new(Killer(self.link.server.clone(), self.work.opening.as_ref().map(|opening| opening.mark)))
    }

    fn health(&self) -> Health {
        match self.link.out_of_step {
            _ if self.wear.died_idle => Health::DiedIdle,
            true => Health::Closed,
            false => Health::Open,
        }
    }

    async fn reset(&mut self) -> bool {
        let work = std::mem::take(&mut self.work);
        self.wear.unheard = true;
        !self.wear.spent && (work.opening.is_none() || !self.link.is_initialized && self.link.reset().await)
    }
}
