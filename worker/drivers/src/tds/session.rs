//! A session: the transaction that Phaseline keeps around a script's batches, and what a failed one leaves behind.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use jiff::tz::TimeZone;
use phaseline_spec::plan::Access;
use phaseline_spec::sql::{Dialect, StatementKind};
use phaseline_values::{BatchSink, BatchSource, BatchStream, Effect, Failure, FailureKind, Result, View};

use super::bind::Bound;
use super::facts::BEGIN;
use super::link::{Link, Request};
use super::listener::Answer;
use super::procedures::Procedures;
use super::{batch, check, holders, load, types};
use crate::driver::{Ending, Executed, Health, Interrupter, Mark, Opening, Session, Table, has_code};
use crate::pipeline::{Answers, Call, Parameter, Pipeline, Template};
use crate::places::{Places, Tables};
use crate::statement::Sql;
use crate::stepwise::{self, Calls};

const ROLLBACK: &str = "IF @@TRANCOUNT>0 ROLLBACK TRANSACTION";
/// A lock that goes with the transaction, so it shows whether the open one is still the same.
const TAKE_WITNESS: &str =
    "EXEC sp_getapplock @Resource=N'phaseline:reads',@LockMode='Shared',@LockOwner='Transaction'";
const ASK_WITNESS: &str = "IF @@TRANCOUNT>0 SELECT APPLOCK_MODE('public',N'phaseline:reads','Transaction')";
const SYNTAX_ERRORS: [&str; 4] = ["102", "105", "137", "156"];
const NOTHING_RUNS: &str = "the script has left NOEXEC or the like turned on, so nothing runs after it";
/// What a filtered index and a true count need. Scripts change these, so they are set for the time of one statement.
const RECEIPT_SETTINGS: &str = "SET ANSI_NULLS,ANSI_PADDING,ANSI_WARNINGS,CONCAT_NULL_YIELDS_NULL,QUOTED_IDENTIFIER ON;\
                                SET NUMERIC_ROUNDABORT,NOCOUNT OFF;SET ROWCOUNT 0;";

pub struct TdsSession {
    link: Link,
    /// `None` while only Phaseline's own questions have been asked.
    access: Option<Access>,
    zone: TimeZone,
    /// Yet to be taken.
    mark: Option<Mark>,
    state: State,
    procedures: Procedures,
    tables: Tables,
    /// By the last batch.
    changed: u64,
}

#[derive(Default)]
struct State {
    has_transaction: bool,
    /// Statements belong in a transaction of Phaseline's, which is opened when the first needs it.
    is_guarded: bool,
    /// Synapse makes no temporary table in a transaction, so that waits.
    holds_back: bool,
    /// IMPLICIT_TRANSACTIONS is on, so that after a procedure's COMMIT or ROLLBACK nothing commits by itself.
    is_implicit: bool,
    /// A script may have turned row counts off.
    hides_counts: bool,
    /// It has lain in the pool, and nothing of an attempt has been sent since.
    was_idle: bool,
}

impl TdsSession {
    pub fn new(link: Link) -> Self {
        let (access, mark, state, procedures, tables) = Default::default();
        Self { link, access, zone: TimeZone::UTC, mark, state, procedures, tables, changed: 0 }
    }

    /// Sends what must come before a statement. `opens` unless that has to stay ahead of the transaction.
    async fn prepare(&mut self, opens: bool) -> Result<()> {
        if !self.state.is_guarded && self.access.is_some_and(|access| access != Access::Autocommit) {
            return Err(Failure::sql("the step's transaction has been rolled back, so nothing more can run in it"));
        }
        let (is_synapse, mut statements) = (self.link.server.is_synapse(), Vec::new());
        if let Some(mark) = self.mark.take() {
            statements.push(holders::marking(mark, is_synapse));
            statements.extend((!is_synapse).then(|| "SET LOCK_TIMEOUT -1".into()));
        }
        let opens = opens && self.state.is_guarded && !self.state.holds_back && !self.state.has_transaction;
        if (opens || !self.state.is_guarded) && std::mem::take(&mut self.state.is_implicit) {
            statements.push("SET IMPLICIT_TRANSACTIONS OFF".into());
        }
        if opens {
            statements.push(BEGIN.into());
            // Synapse nests no transactions.
            if !is_synapse {
                // A COMMIT in a procedure then only ends the inner one.
                statements.extend((self.access == Some(Access::Read)).then(|| BEGIN.into()));
                statements.push("SET IMPLICIT_TRANSACTIONS ON".into());
                self.state.is_implicit = true;
            }
        }
        if !statements.is_empty() {
            self.link.own(&statements.join(";")).await?;
        }
        self.state.has_transaction |= opens;
        self.state.was_idle = false;
        Ok(())
    }

    /// Runs `statement`, and asks whether a transaction is open after it.
    async fn run_and_look(&mut self, statement: &str) -> Result<()> {
        let rows = self.link.rows(Request::Batch(&format!("{statement} SELECT @@TRANCOUNT"))).await?;
        let depth = rows.first().ok_or_else(|| Failure::sql(NOTHING_RUNS))?;
        self.state.has_transaction = depth[0] != "0";
        Ok(())
    }

    /// What the last call did to transactions. `may_steer` if it can have begun or ended one without failing.
    async fn aftermath<T>(&mut self, outcome: &Result<T>, may_steer: bool) -> Result<Answer> {
        let (mut answer, had_transaction) = (self.link.answer(), self.state.has_transaction);
        let is_announced = answer.began || answer.committed || answer.rolled_back;
        if self.link.is_open() && (may_steer || is_announced || outcome.is_err()) {
            match self.run_and_look("").await {
                // The first error says more, and the transaction has gone with the connection.
                Err(_) if outcome.is_err() && !self.link.is_open() => self.state.has_transaction = false,
                looked => looked?,
            }
            answer.rolled_back |= !is_announced && outcome.is_err() && had_transaction && !self.state.has_transaction;
        }
        Ok(answer)
    }

    /// For a call that is no batch of the script's.
    async fn concluded<T>(&mut self, outcome: Result<T>) -> Result<T> {
        let answer = self.aftermath(&outcome, false).await?;
        self.judged(outcome, answer).await
    }

    /// A call under which Phaseline's transaction was lost has failed, even if the server did not say so.
    async fn judged<T>(&mut self, outcome: Result<T>, answer: Answer) -> Result<T> {
        let kept_by_reader = answer.committed && self.access == Some(Access::Read);
        if !self.state.is_guarded || !(answer.rolled_back || kept_by_reader || answer.committed && outcome.is_err()) {
            return outcome;
        }
        let mut failure = outcome.err().unwrap_or_else(|| match kept_by_reader {
            true => Failure::sql("a procedure ended the reading step's transaction; give the step `query_type: write`"),
            false => Failure::sql("a procedure rolled back the step's transaction; use `transaction: none` to call it"),
        });
        if answer.committed {
            failure.effect = Effect::Partial;
        }
        self.state.is_guarded = false;
        if self.link.is_open() && self.state.has_transaction {
            self.run_and_look(ROLLBACK).await.map_err(|lost| Failure { effect: failure.effect, ..lost })?;
        }
        Err(failure)
    }

    async fn batch(
        &mut self,
        sql: &Sql<'_>,
        bound: Option<(&Call, &TimeZone)>,
        sink: Option<&mut dyn BatchSink>,
    ) -> Result<Executed> {
        if self.access == Some(Access::Read) && batch::plainly_writes(sql) {
            return Err(Failure::sql("this step is read-only, so it can write only to temporary tables"));
        }
        let needs_witness = self.access == Some(Access::Read) && self.admit_to_reader(sql).await?;
        if self.state.is_guarded && sql.kind == StatementKind::OutsideTransaction {
            return Err(Failure::sql("this batch cannot run inside the step's transaction; use `transaction: none`"));
        }
        // Synapse drops no table in a transaction. A temporary one goes with the session.
        if self.link.server.is_synapse() && self.state.has_transaction && sql.text.starts_with("DROP TABLE [#") {
            return Ok(Executed::default());
        }
        if self.is_receipt(sql.text) {
            return self.receipt(sql.text).await;
        }
        // An error that is caught and thrown again can cost the transaction, which a savepoint would have spared.
        let needs_no_try = self.state.is_guarded && !self.state.holds_back && batch::is_one_change(sql);
        let text = if needs_no_try { sql.text.to_owned() } else { batch::stopping_at_errors(sql) };
        self.prepare(sql.kind != StatementKind::SetTransaction).await?;
        let bound = match bound {
            Some((call, zone)) => {
                Some(Bound::new(text.clone(), &self.parameters(&call.template).await?, call.row, zone)?)
            }
            None => None,
        };
        let request = bound.as_ref().map_or(Request::Batch(&text), |it| Request::Scoped(&it.call, &it.values));
        if needs_witness {
            self.link.own(TAKE_WITNESS).await?;
        }
        self.state.hides_counts |= sql.mentions("nocount");
        if (self.procedures.knows_any() || !self.tables.is_empty()) && batch::may_redefine(sql) {
            self.procedures.forget();
            self.tables.clear();
        }
        let was_in_transaction = self.state.has_transaction;
        let outcome = self.link.run(request, sink).await;
        // The batch has had its effect, whatever becomes of the question after it.
        let unknown = |failure: Failure| Failure { kind: FailureKind::Connection, ..failure };
        let mut answer = self.aftermath(&outcome, batch::may_steer(sql)).await.map_err(unknown)?;
        if needs_witness && outcome.is_ok() {
            answer.committed |= self.link.rows(Request::Batch(ASK_WITNESS)).await?.concat() != ["Shared"];
        }
        let outcome = outcome.map_err(|mut failure| {
            let never_ran = has_code(&failure, &SYNTAX_ERRORS) && !batch::calls(sql);
            if !self.state.is_guarded && !never_ran && self.may_have_committed(sql, was_in_transaction, answer) {
                failure.effect = Effect::Partial;
            }
            failure.at(0, answer.error_line.map(|line| batch::offset_of_line(sql.text, line)))
        });
        let returned = self.judged(outcome, answer).await?;
        let changed = answer.changed + returned.filter(|_| batch::outputs_changes(sql)).unwrap_or(0);
        self.changed = if sql.writes() { changed } else { 0 };
        Ok(Executed { rows: returned.unwrap_or(self.changed), had_result: returned.is_some() })
    }

    async fn parameters(&mut self, template: &Template) -> Result<Vec<Arc<Parameter>>> {
        let places = Places::of(template, Dialect::SqlServer);
        while let Some(table) = places.unknown(&self.tables) {
            let columns = check::table_columns(&mut self.link, table).await;
            let columns = self.concluded(columns).await?;
            self.tables.insert(table.to_owned(), columns);
        }
        Ok(places.parameters(template, &self.tables))
    }

    /// Refuses a call that is seen to commit. True if it cannot all be seen, so that its transaction needs a witness.
    async fn admit_to_reader(&mut self, sql: &Sql<'_>) -> Result<bool> {
        if !batch::calls(sql) {
            return Ok(false);
        }
        let steering = self.procedures.steering(&mut self.link, sql.text).await?;
        if steering.commits {
            let why = "this step is read-only, but what it calls can commit; give the step `query_type: write`";
            return Err(Failure::sql(why));
        }
        Ok(steering.may_escape() && !self.link.server.is_synapse())
    }

    /// For a batch that failed in autocommit work.
    fn may_have_committed(&self, sql: &Sql<'_>, was_in_transaction: bool, answer: Answer) -> bool {
        let stayed_in_transaction = was_in_transaction && (self.state.has_transaction || !batch::may_steer(sql));
        let changed_nothing =
            answer.changed == 0 && !self.state.hides_counts && batch::writes_only_what_is_counted(sql);
        answer.committed || sql.writes() && !stayed_in_transaction && !changed_nothing
    }

    fn is_receipt(&self, text: &str) -> bool {
        let table = text.strip_prefix("INSERT INTO ").or_else(|| text.strip_prefix("DELETE FROM "));
        table.zip(self.link.server.receipt_table.as_ref()).is_some_and(|(table, own)| table.starts_with(own))
    }

    async fn receipt(&mut self, statement: &str) -> Result<Executed> {
        self.prepare(true).await?;
        let outcome = self.link.run(Request::Scoped(&format!("{RECEIPT_SETTINGS}{statement}"), &[]), None).await;
        let rows = self.link.answer().changed;
        self.concluded(outcome).await.map(|_| Executed { rows, had_result: false })
    }

    /// Ends Phaseline's transaction, at whatever depth procedures have left it.
    async fn end(&mut self, commits: bool) -> Result<()> {
        self.state.is_guarded = false;
        if !self.state.has_transaction {
            return Ok(());
        }
        let commit = if self.link.server.is_synapse() { "COMMIT" } else { "WHILE @@TRANCOUNT>0 COMMIT" };
        // A failed COMMIT must end the loop.
        let commit = Sql::new(commit, StatementKind::Write);
        self.run_and_look(&if commits { batch::stopping_at_errors(&commit) } else { ROLLBACK.into() }).await
    }
}

#[async_trait]
impl Calls for TdsSession {
    async fn call(&mut self, call: &Call, zone: &TimeZone, sink: Option<&mut dyn BatchSink>) -> Result<Executed> {
        let template = &call.template;
        let is_own = template.kind == StatementKind::Write && !template.repeats;
        self.changed = 0;
        match template.text.as_str() {
            "" => {}
            BEGIN if is_own => self.state.is_guarded = true,
            "COMMIT" | "ROLLBACK" if is_own => self.end(template.text == "COMMIT").await?,
            _ => {
                return self
                    .batch(&template.sql(), (!template.parameters.is_empty()).then_some((call, zone)), sink)
                    .await;
            }
        }
        Ok(Executed::default())
    }
}

#[async_trait]
impl Session for TdsSession {
    fn begin(&mut self, Opening { access, mark, observer, zone }: Opening) {
        if self.access.replace(access).is_none() {
            self.mark = Some(mark);
        }
        (self.state.is_guarded, self.zone) = (access != Access::Autocommit, zone);
        self.link.listener.heard().observer = Some(observer);
    }

    fn last_changed(&self) -> Option<u64> {
        Some(self.changed)
    }

    async fn execute(&mut self, sql: &Sql<'_>) -> Result<Executed> {
        self.batch(sql, None, None).await
    }

    async fn query(&mut self, sql: &Sql<'_>, sink: &mut dyn BatchSink) -> Result<Executed> {
        self.batch(sql, None, Some(sink)).await
    }

    async fn pipeline(&mut self, pipeline: Pipeline) -> Result<Answers> {
        stepwise::one_by_one(self, pipeline).await
    }

    async fn examine(&mut self, template: &Arc<Template>) -> Result<Result<Option<SchemaRef>>> {
        self.prepare(false).await?;
        let columns = check::result_columns(&mut self.link, template).await;
        let answer = self.aftermath(&columns, false).await?;
        match columns {
            // A reader loses nothing with its transaction, and the next statement opens another.
            Err(objection) if answer.rolled_back && self.access != Some(Access::Read) => {
                self.judged(Err(objection), answer).await
            }
            Err(objection) if objection.kind == FailureKind::Sql => Ok(Err(objection)),
            columns => columns.map(Ok),
        }
    }

    async fn first_syntax_error(&mut self, statements: Vec<String>) -> Result<Option<(usize, Failure)>> {
        self.prepare(false).await?;
        check::first_syntax_error(&mut self.link, &statements).await
    }

    async fn allow_temporary(&mut self, allow: bool) -> Result<()> {
        self.state.holds_back = allow && self.link.server.is_synapse();
        self.prepare(false).await
    }

    async fn cannot_undo(&mut self, sql: &str) -> Result<bool> {
        // A reader's batch is looked at as it runs. Synapse has no receipt to lose.
        let has_receipt = self.access != Some(Access::Read) && !self.link.server.is_synapse();
        if !has_receipt || !batch::calls(&Sql::new(sql, StatementKind::Write)) {
            return Ok(false);
        }
        Ok(self.procedures.steering(&mut self.link, sql).await?.may_escape())
    }

    async fn describe(&mut self, table: &Table) -> Result<Option<SchemaRef>> {
        // In a transaction, Babelfish would keep a lock that deadlocks with another job's ALTER TABLE.
        self.prepare(false).await?;
        let columns = load::describe(&mut self.link, table).await;
        self.concluded(columns).await
    }

    async fn column_types(&mut self, source: &dyn BatchSource) -> Result<Vec<String>> {
        let is_synapse = self.link.server.is_synapse();
        source.schema(View::Typed).fields().iter().map(|field| types::column_type(field, is_synapse)).collect()
    }

    async fn load(&mut self, table: &Table, columns: SchemaRef, batches: BatchStream) -> Result<u64> {
        self.prepare(true).await?;
        let can_undo = self.state.has_transaction && !self.link.server.is_synapse();
        let rows = load::load(&mut self.link, table, columns, batches, &self.zone, can_undo).await;
        self.concluded(rows).await
    }

    fn in_transaction(&self) -> bool {
        self.state.is_guarded && !self.state.holds_back || self.state.has_transaction
    }

    async fn commit(&mut self, receipt: Option<&str>) -> Result<Ending> {
        self.prepare(false).await?;
        if let Some(receipt) = receipt {
            match self.receipt(receipt).await {
                Err(refusal) if refusal.kind == FailureKind::Sql => return Ok(Ending::ReceiptRefused(refusal)),
                Ok(Executed { rows: 0, .. }) => {
                    return Ok(Ending::ReceiptRefused(Failure::sql(NOTHING_RUNS)));
                }
                written => written?,
            };
        }
        // There are no read-only transactions, so a reader's is never committed.
        self.end(self.access != Some(Access::Read)).await.map(|()| Ending::Committed)
    }

    async fn rollback(&mut self) -> Result<()> {
        if self.link.is_open() { self.end(false).await } else { self.link.own(ROLLBACK).await }
    }

    async fn ask(&mut self, statements: &[&str]) -> Result<Vec<Vec<String>>> {
        if self.access.is_some() {
            self.prepare(true).await?;
        }
        let (was_in_transaction, mut rows) = (self.state.has_transaction, Vec::new());
        for statement in if statements.is_empty() { &["SET NOCOUNT OFF"] } else { statements } {
            let answer = self.link.rows(Request::Batch(statement)).await;
            if answer.is_err() && !was_in_transaction && self.link.is_open() {
                self.link.own(ROLLBACK).await?;
            }
            rows.extend(if was_in_transaction { self.concluded(answer).await } else { answer }?);
        }
        Ok(rows)
    }

    async fn end_holders(&mut self, mark: Mark) -> Result<()> {
        holders::end(&mut self.link, mark).await
    }

    fn interrupter(&self) -> Arc<dyn Interrupter> {
        self.link.attention.clone()
    }

    fn health(&self) -> Health {
        match (self.link.is_open(), self.state.was_idle) {
            (true, _) => Health::Open,
            (false, true) => Health::DiedIdle,
            (false, false) => Health::Closed,
        }
    }

    /// tiberius cannot ask for a reset, so a session that an attempt has had is closed.
    async fn reset(&mut self) -> bool {
        self.state.was_idle = true;
        self.access.is_none() && self.link.is_open() && !self.state.has_transaction
    }
}
