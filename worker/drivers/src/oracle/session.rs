//! One Oracle session, for one piece of work: nothing can reset it, so closing it is what leaves nothing behind.

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use futures::TryStreamExt;
use jiff::tz::TimeZone;
use phaseline_spec::plan::Access;
use phaseline_spec::sql::{Bindings, Dialect, Script, StatementKind};
use phaseline_values::offload::offload;
use phaseline_values::{BatchSink, BatchSource, BatchStream, Failure, FailureKind, Result};
use tokio::sync::mpsc;

use super::errors::{self, failure};
use super::link::{Breaker, GATHER_OUTPUT, Link};
use super::transaction::{Handling, Transaction, is_call, steers};
use super::{execute, load, parse, read, routines, types};
use crate::Observer;
use crate::driver::{Ending, Executed, Health, Interrupter, Mark, Opening, Session, Table};
use crate::pipeline::{Answers, Call, Pipeline, Template};
use crate::places::{Places, Tables};
use crate::pool::lock;
use crate::statement::Sql;
use crate::stepwise::{Calls, one_by_one};

/// The first keeps PL/SQL from ending the transaction.
const READ_ONLY: [&str; 2] = ["ALTER SESSION DISABLE COMMIT IN PROCEDURE", "SET TRANSACTION READ ONLY"];
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(50);

pub struct OracleSession {
    link: Arc<Link>,
    /// Held for each call, so that one waits for an earlier one that nobody awaits any more.
    turn: Arc<Mutex<()>>,
    transaction: Transaction,
    /// The mark and the access of work that has sent nothing yet.
    pending: Option<(Mark, Access)>,
    observer: Option<Arc<dyn Observer>>,
    /// DBMS_OUTPUT is on, from the first PL/SQL.
    gathers_output: bool,
    /// Of each call that has been looked at, whether it can outlast the started receipt.
    escapes: HashMap<String, bool>,
    tables: Tables,
    health: Health,
}

impl OracleSession {
    pub fn new(link: Link) -> Self {
        let (turn, transaction, pending, observer, gathers_output, escapes, tables) = Default::default();
        Self {
            link: Arc::new(link),
            turn,
            transaction,
            pending,
            observer,
            gathers_output,
            escapes,
            tables,
            health: Health::Open,
        }
    }

    async fn send<T: Send + 'static>(&mut self, call: impl FnOnce(&Link) -> Result<T> + Send + 'static) -> Result<T> {
        let (link, turn, pending) = (self.link.clone(), self.turn.clone(), self.pending.take());
        let answer = offload(move || {
            let _turn = lock(&turn);
            link.busy.store(true, SeqCst);
            let opened = pending.map_or(Ok(()), |(mark, access)| {
                link.hold(mark)?;
                READ_ONLY.iter().filter(|_| access == Access::Read).try_for_each(|sql| link.run(sql))
            });
            let answer = opened.and_then(|()| call(&link));
            link.busy.store(false, SeqCst);
            answer
        })
        .await;
        if answer.as_ref().is_err_and(|failure| failure.kind == FailureKind::Connection) {
            self.health = Health::Closed;
        }
        answer
    }

    async fn run(
        &mut self,
        sql: &Sql<'_>,
        values: Option<execute::Values>,
        sink: Option<&mut dyn BatchSink>,
    ) -> Result<Executed> {
        let handling = self.transaction.admit(sql)?;
        if handling == Handling::Skip {
            return Ok(Executed::default());
        }
        if sql.is(&["CREATE", "ALTER", "DROP", "RENAME"]) {
            self.tables.clear();
        }
        if is_call(sql) && !std::mem::replace(&mut self.gathers_output, true) {
            self.send(|link| link.run(GATHER_OUTPUT)).await?;
        }
        let (text, wants_result, (batches, mut receiver)) = (sql.text.to_owned(), sink.is_some(), mpsc::channel(1));
        let running = self.send(move |link| {
            let mut deliver = |batch| batches.blocking_send(batch).map_err(|_| Failure::stopped());
            let executed = execute::statement(link, &text, values.as_ref(), wants_result.then_some(&mut deliver))?;
            if handling == Handling::RunAndCommit { link.commit().map(|()| executed) } else { Ok(executed) }
        });
        let passing_on = async move {
            let Some(sink) = sink else { return Ok(()) };
            while let Some(batch) = receiver.recv().await {
                if batch.num_rows() == 0 { sink.start(batch.schema()).await? } else { sink.write(batch).await? }
            }
            Ok(())
        };
        let outcome = tokio::try_join!(running, passing_on).map(|(executed, ())| executed);
        self.transaction.conclude(sql, outcome)
    }

    /// What a failed block has printed is wanted too. The statement's outcome stands whatever happens here.
    async fn log_output<T>(&mut self, outcome: Result<T>) -> Result<T> {
        let was_answered = outcome.as_ref().err().is_none_or(|failure| failure.kind == FailureKind::Sql);
        if let Some(observer) = self.observer.clone().filter(|_| self.gathers_output && was_answered)
            && let Err(failure) = self.send(move |link| link.take_output(|line| observer.log(line.to_owned()))).await
        {
            tracing::debug!(%failure, "could not read DBMS_OUTPUT");
        }
        outcome
    }

    async fn parsed(&mut self, text: String) -> Result<Result<parse::Columns>> {
        self.send(move |link| parse::columns(link, &Sql::new(&text, StatementKind::Write))).await
    }
}

impl Drop for OracleSession {
    fn drop(&mut self) {
        self.link.stopped.store(true, SeqCst);
        if self.link.busy.load(SeqCst) {
            let link = self.link.clone();
            drop(std::thread::Builder::new().spawn(move || link.stop()));
        }
    }
}

#[async_trait]
impl Calls for OracleSession {
    async fn call(&mut self, call: &Call, zone: &TimeZone, sink: Option<&mut dyn BatchSink>) -> Result<Executed> {
        let places = Places::of(&call.template, Dialect::Oracle);
        while let Some(table) = places.unknown(&self.tables) {
            let columns = self.parsed(format!("SELECT * FROM {table}")).await?.unwrap_or_default();
            self.tables.insert(table.to_owned(), columns.into_iter().map(parse::placed).collect());
        }
        let parameters = places.parameters(&call.template, &self.tables);
        self.run(&call.template.sql(), Some(execute::Values { parameters, row: call.row, zone: zone.clone() }), sink)
            .await
    }
}

#[async_trait]
impl Session for OracleSession {
    fn begin(&mut self, Opening { access, mark, observer, .. }: Opening) {
        (self.transaction, self.pending, self.observer) =
            (Transaction::new(access), Some((mark, access)), Some(observer));
    }

    fn expect(&mut self, script: &Script, bindings: &Bindings<'_>) {
        self.transaction.held = script.statements.iter().enumerate().any(|(index, statement)| {
            script.render(index, bindings).is_ok_and(|text| steers(&Sql::new(&text, statement.kind)))
        });
    }

    async fn execute(&mut self, sql: &Sql<'_>) -> Result<Executed> {
        let outcome = self.run(sql, None, None).await;
        self.log_output(outcome).await
    }

    async fn query(&mut self, sql: &Sql<'_>, sink: &mut dyn BatchSink) -> Result<Executed> {
        let outcome = self.run(sql, None, Some(sink)).await;
        self.log_output(outcome).await
    }

    async fn pipeline(&mut self, pipeline: Pipeline) -> Result<Answers> {
        // One row's script, which ends its own transactions. What it leaves open is committed, as on leaving SQL*Plus.
        self.transaction.held = pipeline.stepwise && pipeline.calls.iter().any(|call| steers(&call.template.sql()));
        let mut answers = one_by_one(self, pipeline).await?;
        if self.transaction.held && self.transaction.open && answers.refusal.is_none() {
            answers.refusal = self.run(&Sql::new("COMMIT", StatementKind::Commit), None, None).await.err();
            answers.each.truncate(answers.each.len() - usize::from(answers.refusal.is_some()));
        }
        self.log_output(Ok(answers)).await
    }

    async fn examine(&mut self, template: &Arc<Template>) -> Result<Result<Option<SchemaRef>>> {
        Ok(self.parsed(template.text.clone()).await?.and_then(|columns| {
            let schema = read::schema(columns.iter().map(|(name, of)| (name.as_str(), of)))?;
            Ok((!columns.is_empty()).then_some(schema))
        }))
    }

    async fn first_syntax_error(&mut self, statements: Vec<String>) -> Result<Option<(usize, Failure)>> {
        for (index, text) in statements.into_iter().enumerate() {
            if let Some(objection) = self.parsed(text).await?.err().filter(errors::is_syntax) {
                return Ok(Some((index, objection)));
            }
        }
        Ok(None)
    }

    async fn allow_temporary(&mut self, allow: bool) -> Result<()> {
        if !self.transaction.reads() {
            return Ok(());
        }
        let was_read_only = !std::mem::replace(&mut self.transaction.queries_only, !allow);
        if allow && was_read_only { self.send(|link| link.run("ROLLBACK")).await } else { Ok(()) }
    }

    async fn cannot_undo(&mut self, sql: &str) -> Result<bool> {
        if self.transaction.reads() || !is_call(&Sql::new(sql, StatementKind::Write)) {
            return Ok(false);
        }
        if let Some(&known) = self.escapes.get(sql) {
            return Ok(known);
        }
        let call = sql.to_owned();
        let escapes = self.send(move |link| routines::may_escape(&call, |query| link.text_rows(query))).await?;
        self.escapes.insert(sql.to_owned(), escapes);
        Ok(escapes)
    }

    async fn describe(&mut self, table: &Table) -> Result<Option<SchemaRef>> {
        match self.parsed(format!("SELECT * FROM {}", table.quoted)).await? {
            Ok(columns) => {
                let fields: Vec<_> = columns.iter().map(|(name, of)| types::described(name, of)).collect();
                Ok(Some(Arc::new(Schema::new(fields))))
            }
            Err(objection) if errors::number(&objection) == Some(errors::NO_TABLE) => Ok(None),
            Err(objection) => Err(objection),
        }
    }

    async fn column_types(&mut self, source: &dyn BatchSource) -> Result<Vec<String>> {
        types::column_types(source).await
    }

    async fn load(&mut self, table: &Table, columns: SchemaRef, mut batches: BatchStream) -> Result<u64> {
        let mut rows = 0;
        while let Some(batch) = batches.try_next().await? {
            let (table, columns, count) = (table.quoted.clone(), columns.clone(), batch.num_rows());
            self.send(move |link| load::batch(link, &table, &columns, &batch, rows)).await?;
            rows += count as u64;
        }
        if !self.transaction.open {
            self.send(Link::commit).await?;
        }
        Ok(rows)
    }

    fn in_transaction(&self) -> bool {
        self.transaction.open
    }

    async fn commit(&mut self, receipt: Option<&str>) -> Result<Ending> {
        if self.transaction.reads() {
            return self.rollback().await.map(|()| Ending::Committed);
        }
        let receipt = receipt.map(str::to_owned);
        self.send(move |link| match receipt.map_or(Ok(()), |receipt| link.run(&receipt)) {
            // A transaction that the script made read-only has nothing to prove.
            Err(failure) if errors::number(&failure) != Some(errors::READ_ONLY) => {
                if failure.kind == FailureKind::Sql {
                    Ok(Ending::ReceiptRefused(failure))
                } else {
                    Err(failure)
                }
            }
            _ => link.commit().map(|()| Ending::Committed),
        })
        .await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.pending = None;
        self.send(|link| link.connection().rollback().map_err(failure)).await
    }

    async fn ask(&mut self, statements: &[&str]) -> Result<Vec<Vec<String>>> {
        if statements.is_empty() {
            return self.send(|link| link.connection().ping().map(|()| Vec::new()).map_err(failure)).await;
        }
        let was_open = self.transaction.open;
        let statements: Vec<_> = statements.iter().filter(|sql| !sql.is_empty()).map(|&sql| sql.to_owned()).collect();
        self.send(move |link| {
            let rows = statements.iter().map(|sql| match sql.as_str() {
                "COMMIT" => link.commit().map(|()| Vec::new()),
                sql => link.text_rows(sql),
            });
            let rows = rows.collect::<Result<Vec<_>>>();
            if rows.is_err() && !was_open {
                link.connection().rollback().map_err(failure)?;
            }
            Ok(rows?.concat())
        })
        .await
    }

    async fn end_holders(&mut self, mark: Mark) -> Result<()> {
        while self.send(move |link| link.kill_holders(mark)).await? {
            tokio::time::sleep(LOOK_AGAIN_AFTER).await;
        }
        Ok(())
    }

    fn interrupter(&self) -> Arc<dyn Interrupter> {
        Arc::new(Breaker(self.link.clone()))
    }

    fn health(&self) -> Health {
        self.health
    }

    /// Only a session that has run none of a user's SQL serves again.
    async fn reset(&mut self) -> bool {
        self.transaction.access.is_none() && self.health == Health::Open
    }
}
