//! One PostgreSQL session: what goes before a script's statements, and what comes after them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use phaseline_spec::plan::Access;
use phaseline_spec::sql::StatementKind;
use phaseline_values::{BatchSink, BatchSource, BatchStream, Effect, Failure, FailureKind, Result, View};
use tokio_postgres::SimpleQueryStream;

use super::connect::{CHECK_CLIENT, Link};
use super::pipeline::{self, Exchange, Running, Statements};
use super::wire::{self, Answer};
use super::{data, errors, facts};
use crate::driver::{Ending, Executed, Health, Interrupter, Mark, Opening, Session, Table, Wear};
use crate::pipeline::{Answers, Pipeline, Template};
use crate::pool::lock;
use crate::statement::Sql;

/// A connection that died in the pool fails at once. One that fails later may have died of its statement.
const DEAD_ON_ARRIVAL: Duration = Duration::from_millis(250);
/// Undoes what a script may have set and a receipt cannot bear. Deferred triggers run first, still as the script's role.
const RESTORE: [&str; 6] = [
    "RESET statement_timeout",
    "SET CONSTRAINTS ALL IMMEDIATE",
    "RESET lock_timeout",
    "RESET SESSION AUTHORIZATION",
    "RESET ROLE",
    "RESET row_security",
];
const RESET: &str = "DISCARD ALL";
/// DISCARD ALL in parts. Behind a pooler it must share COMMIT's message to reach the same session, and so cannot be whole.
const DISCARD: &str = "CLOSE ALL;RESET SESSION AUTHORIZATION;RESET ROLE;RESET ALL;SET client_encoding=UTF8;DEALLOCATE ALL;\
    UNLISTEN *;SELECT pg_catalog.pg_advisory_unlock_all();DISCARD TEMP;DISCARD SEQUENCES";

pub struct PostgresSession {
    link: Link,
    database: Arc<str>,
    wear: Wear,
    work: Work,
}

/// What is known about the current work.
#[derive(Default)]
struct Work {
    opening: Option<Opening>,
    begun: bool,
    marked: bool,
    in_transaction: bool,
    keeps_snapshot: bool,
    /// A statement may have changed the role or a setting.
    unsettled: bool,
    may_be_read_only: bool,
    /// A savepoint was set before the script could turn the transaction read-only. Releasing it turns that back.
    saved_writable: bool,
    /// READ ONLY has been lifted for temporary tables.
    lifted: bool,
    statements: Statements,
    /// The session's reset goes out right behind the next message, which is the work's last.
    resets_next: bool,
    reset: Option<SimpleQueryStream>,
}

impl PostgresSession {
    pub fn new(link: Link, database: Arc<str>) -> Self {
        Self { link, database, wear: Wear::default(), work: Work::default() }
    }

    fn access(&self) -> Option<Access> {
        self.work.opening.as_ref().map(|opening| opening.access)
    }

    /// Whatever has yet to be sent before `next`, each statement with its semicolon.
    fn preamble(&mut self, next: Option<&Sql<'_>>) -> String {
        let (link, work) = (&self.link, &mut self.work);
        let Some(Opening { access, mark: Mark(key), .. }) = work.opening else { return String::new() };
        let mut text = String::new();
        if access == Access::Autocommit {
            // Behind a pooler, these would stay on a session that then serves someone else.
            if !link.pooled && !std::mem::replace(&mut work.marked, true) {
                text = format!("SELECT pg_catalog.pg_advisory_lock_shared({key});");
                text.extend(link.checks_client.then(|| format!("SET {CHECK_CLIENT};")));
            }
            return text;
        }
        if !std::mem::replace(&mut work.begun, true) {
            text.push_str(if access == Access::Read { "BEGIN READ ONLY;" } else { "BEGIN;" });
            text.extend(link.checks_client.then(|| format!("SET LOCAL {CHECK_CLIENT};")));
        }
        // Taking the mark is a query, and so fixes the transaction's isolation level and its snapshot.
        let goes_first = next.is_some_and(|sql| {
            matches!(sql.kind, StatementKind::Setting | StatementKind::SetTransaction | StatementKind::Begin)
                || work.keeps_snapshot && sql.is(&["LOCK"])
        });
        if !goes_first && !std::mem::replace(&mut work.marked, true) {
            text.push_str(&format!("SELECT pg_catalog.pg_advisory_xact_lock_shared({key});"));
        }
        if let Some(sql) = next.filter(|sql| access == Access::Transaction && sets_transaction(sql)) {
            work.may_be_read_only = true;
            if work.marked && sql.mentions("only") && !std::mem::replace(&mut work.saved_writable, true) {
                text.push_str("SAVEPOINT phaseline_writable;");
            }
        }
        text
    }

    /// Sends `preamble` and `sql` as one message, so that `sql` cannot run if its BEGIN fails.
    async fn send(&mut self, preamble: &str, sql: &str, answer: &mut Answer) -> Result<()> {
        let started = Instant::now();
        let exchange = async {
            let messages = self.link.client.simple_query_raw(&[preamble, sql].concat()).await?;
            let resets = std::mem::take(&mut self.work.resets_next);
            let reset = if resets { self.link.client.simple_query_raw(RESET).await.ok() } else { None };
            answer.read(messages).await.map(|()| reset)
        };
        let outcome = exchange.await.map(|reset| self.work.reset = reset);
        let first = std::mem::take(&mut self.wear.unheard);
        outcome.map_err(|error| {
            self.wear.died_idle =
                first && answer.completed == 0 && errors::is_loss(&error) && started.elapsed() < DEAD_ON_ARRIVAL;
            errors::in_statement(&error, &self.database, sql, preamble.len())
        })
    }

    async fn send_own(&mut self, statements: &str) -> Result<()> {
        self.send(statements, "", &mut Answer::default()).await
    }

    /// Sends the preamble by itself. A pooled connection proves to be alive here, before anything that could commit.
    async fn make_way(&mut self, next: Option<&Sql<'_>>) -> Result<()> {
        let preamble = self.preamble(next);
        if preamble.is_empty() && !self.wear.unheard { Ok(()) } else { self.send_own(&preamble).await }
    }

    async fn exchange(&mut self) -> Result<Exchange> {
        self.make_way(None).await?;
        Exchange::open(&self.link, &self.database, self.work.in_transaction).await
    }

    /// Notes what a statement that has succeeded did to the session.
    fn note(&mut self, sql: &Sql<'_>) {
        let work = &mut self.work;
        match sql.kind {
            _ if sql.is_plain_change() => return,
            StatementKind::Begin => work.in_transaction = true,
            StatementKind::OutsideTransaction if sql.is(&["PREPARE"]) => work.in_transaction = false,
            StatementKind::Commit | StatementKind::Rollback => {
                work.in_transaction = work.in_transaction && sql.mentions("chain") && !sql.mentions("no chain");
            }
            _ => {}
        }
        work.unsettled = true;
        work.keeps_snapshot |= sets_transaction(sql) && (sql.mentions("serializable") || sql.mentions("repeatable"));
        if !work.in_transaction && (sql.is(&["DISCARD", "RESET"]) || sql.mentions("pg_advisory_unlock_all")) {
            work.marked = false;
        }
        // A setting of the user's own, such as `app.tenant`, stays defined for as long as the session lasts.
        let own_setting = sql.is(&["SET"]) && sql.text.contains('.') || sql.mentions("set_config");
        self.wear.spent |= own_setting || sql.is(&["LOAD"]);
    }

    /// Completes a statement's outcome.
    fn ran(&mut self, sql: &Sql<'_>, outcome: Result<Executed>) -> Result<Executed> {
        let mut failure = match outcome {
            Ok(executed) => {
                self.note(sql);
                return Ok(executed);
            }
            Err(failure) => failure,
        };
        let commits_midway = match sql.operation.as_str() {
            "CALL" => true,
            "DO" => sql.mentions("commit") || sql.mentions("call"),
            _ => sql.kind == StatementKind::OutsideTransaction,
        };
        // An error with a position was found before the statement started.
        if commits_midway && !self.work.in_transaction && failure.place.is_none() {
            failure.effect = Effect::Partial;
        }
        Err(failure)
    }

    async fn copy(&mut self, sql: &Sql<'_>) -> Result<Executed> {
        // tokio-postgres reports a COPY as done before its commit, which can still fail.
        let own_transaction = !self.work.in_transaction;
        if own_transaction {
            self.send_own("BEGIN").await?;
        }
        let copied = match sql.kind {
            StatementKind::CopyIn => {
                wire::copy_in(&self.link.client, sql.text, sql.copy_data.unwrap_or_default()).await
            }
            _ => wire::copy_out(&self.link.client, sql.text).await,
        };
        // A failed COPY can leave tokio-postgres out of step with the server.
        self.wear.spent |= copied.is_err();
        let copied = copied.map_err(|error| errors::in_statement(&error, &self.database, sql.text, 0))?;
        // The SELECT fails if the COPY did after its last row, where COMMIT alone would roll back quietly.
        self.send_own(if own_transaction { "SELECT;COMMIT" } else { "SELECT" }).await?;
        Ok(copied)
    }

    fn data_failure(&self, error: data::Error) -> Failure {
        match error {
            data::Error::Server(error) => errors::in_statement(&error, &self.database, "", 0),
            data::Error::Other(failure) => failure,
        }
    }

    /// Sends `statements`, the last of which ends the transaction.
    async fn end(&mut self, statements: &[&str], answer: &mut Answer) -> Result<()> {
        let mut text = statements.join(";");
        if self.link.pooled {
            text = format!("{text};{DISCARD}");
        }
        let outcome = self.send(&text, "", answer).await;
        if answer.completed < statements.len() {
            return outcome;
        }
        self.wear.spent |= outcome.is_err();
        self.work.in_transaction = false;
        Ok(())
    }

    /// A script can lift READ ONLY on servers before version 16, so a read is never committed.
    async fn end_read(&mut self) -> Result<Ending> {
        let mut answer = Answer::keeping_rows();
        self.end(&["SHOW transaction_read_only", "ROLLBACK"], &mut answer).await?;
        if answer.rows[0][0] == "on" {
            return Ok(Ending::Committed);
        }
        Err(Failure::sql("the script turned READ ONLY off, which a reading step may not; it was rolled back"))
    }

    /// Such a transaction can carry no receipt, and needs none.
    async fn only_read(&mut self) -> Result<bool> {
        let question = "RESET statement_timeout;SELECT pg_catalog.current_setting('transaction_read_only'), \
                        pg_catalog.txid_current_if_assigned() IS NULL";
        let mut answer = Answer::keeping_rows();
        self.send(question, "", &mut answer).await?;
        Ok(answer.rows[0] == ["on", "t"])
    }
}

fn sets_transaction(sql: &Sql<'_>) -> bool {
    matches!(sql.kind, StatementKind::SetTransaction | StatementKind::Begin)
        || !sql.is_plain_change() && sql.mentions("transaction_read_only")
}

#[async_trait]
impl Session for PostgresSession {
    fn begin(&mut self, opening: Opening) {
        *lock(&self.link.observer) = Some(opening.observer.clone());
        self.work = Work {
            in_transaction: opening.access != Access::Autocommit,
            keeps_snapshot: self.link.keeps_snapshots,
            opening: Some(opening),
            ..Work::default()
        };
    }

    async fn execute(&mut self, sql: &Sql<'_>) -> Result<Executed> {
        let is_copy = matches!(sql.kind, StatementKind::CopyIn | StatementKind::CopyOut);
        let outcome = if self.access() != Some(Access::Autocommit) && !is_copy && !wire::may_split(sql.text) {
            let (preamble, mut answer) = (self.preamble(Some(sql)), Answer::default());
            self.send(&preamble, sql.text, &mut answer).await.map(|()| answer.last)
        } else {
            self.make_way(Some(sql)).await?;
            if is_copy {
                self.copy(sql).await
            } else {
                let executed = wire::execute(&self.link.client, sql.text).await;
                executed.map_err(|error| errors::in_statement(&error, &self.database, sql.text, 0))
            }
        };
        self.ran(sql, outcome)
    }

    /// An error aborts the transaction, so the server refuses whatever was sent after it.
    fn execute_all(&mut self, statements: Vec<String>) -> BoxStream<'_, Result<u64>> {
        let pipeline = async move {
            if let Err(failure) = self.make_way(None).await {
                return stream::iter([Err(failure)]).boxed();
            }
            let (client, database, all) = (&self.link.client, &self.database, statements.len());
            let run = move |sql: String| async move {
                let executed = wire::execute(client, &sql).await;
                executed.map(|executed| executed.rows).map_err(|error| errors::in_statement(&error, database, &sql, 0))
            };
            // Each is sent when it is first polled, and they are first polled in order.
            stream::iter(statements).map(run).buffered(all).boxed()
        };
        stream::once(pipeline).flatten().boxed()
    }

    async fn query(&mut self, sql: &Sql<'_>, sink: &mut dyn BatchSink) -> Result<Executed> {
        self.make_way(Some(sql)).await?;
        let outcome = data::query(&self.link, &self.database, sql.text, sink).await;
        let outcome = outcome.map_err(|error| self.data_failure(error));
        self.ran(sql, outcome)
    }

    async fn pipeline(&mut self, pipeline: Pipeline) -> Result<Answers> {
        let mut exchange = self.exchange().await?;
        // Behind a pooler a prepared statement would stay on a session that then serves someone else.
        self.work.statements.keeps_none = self.link.pooled && self.access() == Some(Access::Autocommit);
        let mut answers = Running::new(&mut exchange, &mut self.work.statements, &pipeline).finish().await?;
        let (ran, rest) = pipeline.calls.split_at(answers.each.len());
        let (mut noted, mut last) = (HashSet::new(), 0);
        for call in ran {
            if std::mem::replace(&mut last, call.template_id()) != last && noted.insert(last) {
                self.note(&call.template.sql());
            }
        }
        self.work.in_transaction = exchange.in_transaction;
        if let (Some(refused), Some(refusal)) = (rest.first(), answers.refusal.take()) {
            answers.refusal = self.ran(&refused.template.sql(), Err(refusal)).err();
        }
        Ok(answers)
    }

    async fn examine(&mut self, template: &Arc<Template>) -> Result<Result<Option<SchemaRef>>> {
        pipeline::examine(&mut self.exchange().await?, template).await
    }

    async fn first_syntax_error(&mut self, statements: Vec<String>) -> Result<Option<(usize, Failure)>> {
        pipeline::first_syntax_error(&mut self.exchange().await?, &statements).await
    }

    async fn allow_temporary(&mut self, allow: bool) -> Result<()> {
        let setting = |text| Sql::new(text, StatementKind::SetTransaction);
        if !allow {
            let lifted = std::mem::take(&mut self.work.lifted);
            return if lifted { self.execute(&setting("SET TRANSACTION READ ONLY")).await.map(drop) } else { Ok(()) };
        }
        if self.link.pooled && !self.work.in_transaction {
            return Err(Failure::sql(
                "behind a pooler, @pipelinedata() needs the step to be one transaction; use a direct connection",
            ));
        }
        let question = Sql::new("SHOW transaction_read_only", StatementKind::Setting);
        let (preamble, mut answer) = (self.preamble(Some(&question)), Answer::keeping_rows());
        self.send(&preamble, question.text, &mut answer).await?;
        self.work.lifted = self.work.in_transaction && answer.rows.last().is_some_and(|row| row[0] == "on");
        if self.work.lifted { self.send_own("SET TRANSACTION READ WRITE").await } else { Ok(()) }
    }

    async fn describe(&mut self, table: &Table) -> Result<Option<SchemaRef>> {
        self.make_way(None).await?;
        data::describe(&self.link.client, &table.quoted).await.map_err(|error| self.data_failure(error))
    }

    async fn column_types(&mut self, source: &dyn BatchSource) -> Result<Vec<String>> {
        let types = data::column_types(&self.link.client, &source.schema(View::Typed)).await;
        types.map_err(|error| self.data_failure(error))
    }

    async fn load(&mut self, table: &Table, columns: SchemaRef, batches: BatchStream) -> Result<u64> {
        data::load(&self.link.client, &table.quoted, columns, batches).await.map_err(|error| {
            self.wear.spent = true;
            let row = if let data::Error::Server(error) = &error { errors::copied_row(error) } else { None };
            let failure = self.data_failure(error);
            match row.filter(|_| failure.kind == FailureKind::Sql) {
                Some(row) => Failure { message: format!("row {row}: {failure}"), ..failure },
                None => failure,
            }
        })
    }

    fn in_transaction(&self) -> bool {
        self.work.in_transaction
    }

    async fn commit(&mut self, mut receipt: Option<&str>) -> Result<Ending> {
        if !self.work.begun {
            self.make_way(None).await?;
        }
        if self.access() == Some(Access::Read) {
            return self.end_read().await;
        }
        if receipt.is_some() && self.work.may_be_read_only && self.only_read().await? {
            receipt = None;
        }
        let mut statements = Vec::new();
        if receipt.is_some() && self.work.unsettled {
            statements.extend(RESTORE);
            statements.extend(self.work.saved_writable.then_some("RELEASE phaseline_writable"));
        }
        // This also fails in an aborted transaction, where COMMIT alone would roll back and report no error.
        statements.push("RESET synchronous_commit");
        let receipt_at = receipt.map(|_| statements.len());
        statements.extend(receipt.into_iter().chain(["COMMIT"]));
        let mut answer = Answer::default();
        self.work.resets_next = !self.link.pooled;
        match self.end(&statements, &mut answer).await {
            Ok(()) => Ok(Ending::Committed),
            Err(failure) if failure.kind == FailureKind::Sql && Some(answer.completed) == receipt_at => {
                Ok(Ending::ReceiptRefused(failure))
            }
            Err(failure) => Err(Failure { place: None, ..failure }),
        }
    }

    async fn rollback(&mut self) -> Result<()> {
        // Outside a transaction the server warns, which is nothing to the user.
        *lock(&self.link.observer) = None;
        if self.wear.died_idle && self.access() == Some(Access::Autocommit) {
            return Ok(());
        }
        self.end(&["ROLLBACK"], &mut Answer::default()).await
    }

    async fn ask(&mut self, statements: &[&str]) -> Result<Vec<Vec<String>>> {
        let mut answer = Answer::keeping_rows();
        let outcome = self.send(&statements.join(";"), "", &mut answer).await;
        if outcome.is_err() && !self.work.in_transaction {
            self.wear.spent |= self.send_own("ROLLBACK").await.is_err();
        }
        outcome.map(|()| answer.rows).map_err(|failure| Failure { place: None, ..failure })
    }

    async fn end_holders(&mut self, mark: Mark) -> Result<()> {
        while !self.ask(&[&facts::end_holders(mark)]).await?.is_empty() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    fn interrupter(&self) -> Arc<dyn Interrupter> {
        self.link.canceller.clone()
    }

    fn health(&self) -> Health {
        match self.link.client.is_closed() {
            closed if self.wear.died_idle || closed && self.wear.unheard => Health::DiedIdle,
            true => Health::Closed,
            false => Health::Open,
        }
    }

    async fn reset(&mut self) -> bool {
        *lock(&self.link.observer) = None;
        let work = std::mem::take(&mut self.work);
        if self.wear.spent {
            return false;
        }
        let clean = match work.reset {
            Some(reset) => Answer::default().read(reset).await.is_ok(),
            None => work.opening.is_none() || self.link.pooled || self.send_own(RESET).await.is_ok(),
        };
        self.wear.unheard = true;
        clean
    }
}
