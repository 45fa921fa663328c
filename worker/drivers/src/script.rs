//! Runs a script, statement by statement, up to its first error.

use std::ops::Range;
use std::time::Instant;

use futures::StreamExt;
use phaseline_spec::plan::Access;
use phaseline_spec::sql::{Bindings, Dialect, Script, StatementKind};
use phaseline_values::{BatchSink, Effect, Failure, Result};
use tracing::{Instrument, Span};

use crate::Ran;
use crate::driver::{Executed, Facts};
use crate::run::{Run, unknown_without_verdict};
use crate::spans::{self, span};
use crate::statement::Sql;
use crate::stop::{Lease, StoppableSink};
use crate::temporary::{Temporary, opening_statements};

/// This many statements each get a line in the log.
const LOGGED: usize = 100;
/// After those, plain changes in a transaction go to the database in groups, which spares a wait for each.
const GROUP_STATEMENTS: usize = 256;
const GROUP_BYTES: usize = 256 << 10;

/// A script with the values of its tokens.
struct Bound<'a> {
    script: &'a Script,
    bindings: &'a Bindings<'a>,
    /// Results before this statement would only be replaced, so they are not fetched.
    results_from: usize,
}

impl Bound<'_> {
    fn text(&self, index: usize) -> Result<std::borrow::Cow<'_, str>> {
        self.script.render(index, self.bindings).map_err(|message| Failure::sql(message).at(index, None))
    }

    fn sql<'s>(&'s self, index: usize, text: &'s str) -> Sql<'s> {
        let statement = &self.script.statements[index];
        let is_asked_about = self.script.dialect == Dialect::Mysql
            && index + 1 < self.script.statements.len()
            && self.text(index + 1).is_ok_and(|next| Sql::new(&next, StatementKind::Read).asks_about_last());
        Sql { copy_data: statement.copy_data.as_deref(), is_asked_about, ..Sql::new(text, statement.kind) }
    }

    fn last_query(&self) -> Option<usize> {
        (0..self.script.statements.len()).rfind(|&index| {
            self.script.statements[index].kind == StatementKind::Read
                && self.text(index).is_ok_and(|text| self.sql(index, &text).surely_returns_rows(self.script.dialect))
        })
    }

    fn wants_result(&self, index: usize, sql: &Sql<'_>) -> bool {
        index >= self.results_from && sql.may_return_rows(self.script.dialect)
    }

    /// The plain changes that start at `first`: the operation and the text of each.
    fn group(&self, first: usize, facts: &Facts) -> (Vec<String>, Vec<String>) {
        let mut bytes = 0;
        (first..self.script.statements.len())
            .take(GROUP_STATEMENTS)
            .map_while(|index| {
                let text = self.text(index).ok().filter(|_| bytes < GROUP_BYTES)?;
                let sql = self.sql(index, &text);
                bytes += text.len();
                let stands_alone = self.wants_result(index, &sql) || sql.is_asked_about || (facts.commits_unseen)(&sql);
                let operation = (sql.is_plain_change() && !stands_alone).then_some(sql.operation)?;
                Some((operation, text.into_owned()))
            })
            .unzip()
    }
}

impl Run {
    pub async fn script(
        &mut self,
        script: &Script,
        bindings: &Bindings<'_>,
        temporary: &Temporary,
        sink: Option<&mut dyn BatchSink>,
    ) -> Result<u64> {
        self.refuse_transaction_control(script)?;
        self.lease.session.expect(script, bindings);
        let mut bound = Bound { script, bindings, results_from: usize::MAX };
        if sink.is_some() {
            bound.results_from = bound.last_query().unwrap_or(0);
        }
        if matches!(script.dialect, Dialect::Mysql | Dialect::SqlServer | Dialect::Oracle) && self.carries_receipt() {
            // A query or a SET can call a function that writes.
            let functions_write = self.database.facts().functions_write;
            let may_write = |kind| functions_write || kind == StatementKind::Write;
            for (index, _) in script.statements.iter().enumerate().filter(|(_, it)| may_write(it.kind)) {
                self.foresee(&bound.text(index)?).await?;
            }
        }
        let mut sink = sink.map(|sink| StoppableSink { sink, stop: self.attempt.stop.clone() });
        let (mut index, mut changed, mut opened_at) = (0, 0, 0);
        let opens = !temporary.is_empty() && self.access != Access::Autocommit;
        let loads_at = if opens { opening_statements(script, bindings, temporary) } else { 0 };
        while index < script.statements.len() {
            if index == loads_at {
                self.load_temporary(temporary).await?;
            }
            let open = self.lease.session.in_transaction();
            if !open {
                opened_at = index;
            }
            let (operations, texts) =
                if open && index >= LOGGED { bound.group(index, self.database.facts()) } else { Default::default() };
            let end = index + texts.len().max(1);
            changed += if texts.is_empty() {
                self.script_statement(&bound, index, sink.as_mut()).await?
            } else {
                self.group(index..end, &operations, texts).await?
            };
            index = end;
            // AND CHAIN opens the next transaction at once. Elsewhere, a COMMIT that leaves one open was only nested.
            let has_committed = script.statements[index - 1].kind == StatementKind::Commit
                && matches!(script.dialect, Dialect::Postgres | Dialect::Mysql);
            let is_closed = has_committed || !self.lease.session.in_transaction();
            if self.access == Access::Autocommit && is_closed && !self.uncommitted {
                opened_at = index - 1;
                self.attempt.observer.statements_committed(index);
            }
        }
        if self.lease.stopper.interrupted() {
            return Err(Failure::stopped());
        }
        if self.access == Access::Autocommit && self.lease.session.in_transaction() {
            if script.dialect != Dialect::Oracle {
                let why = "the script ends with this transaction still open, so it was rolled back; end it with COMMIT";
                return Err(Failure::sql(why).at(opened_at, None));
            }
            // SQL*Plus commits on exit.
            self.statement(&Sql::new("COMMIT", StatementKind::Commit), None).await?;
        }
        self.drop_temporary().await;
        Ok(changed)
    }

    /// Ending the step's transaction would let what follows escape it.
    fn refuse_transaction_control(&self, script: &Script) -> Result<()> {
        let message = match self.access {
            Access::Autocommit => return Ok(()),
            Access::Read => "a reading step runs in one read-only transaction and cannot end it; remove this statement",
            Access::Transaction => "this statement would end the step's transaction; use `transaction: none`",
            Access::EachRow => return Err(Failure::internal("only a step with rows can commit row by row")),
        };
        let ends = |kind| matches!(kind, StatementKind::Commit | StatementKind::Rollback);
        match script.statements.iter().position(|statement| ends(statement.kind)) {
            Some(index) => Err(Failure::sql(message).at(index, None)),
            None => Ok(()),
        }
    }

    async fn script_statement(
        &mut self,
        bound: &Bound<'_>,
        index: usize,
        sink: Option<&mut StoppableSink<'_>>,
    ) -> Result<u64> {
        let text = bound.text(index)?;
        let sql = bound.sql(index, &text);
        let sink = sink.filter(|_| bound.wants_result(index, &sql));
        let started = Instant::now();
        let span = span(self.database.facts(), &sql.operation, index);
        let executed = self.statement(&sql, sink).instrument(span.clone()).await;
        let is_counted = |executed: &&Executed| executed.rows > 0 || executed.had_result || sql.is_plain_change();
        let (took, rows) = (started.elapsed(), executed.as_ref().ok().filter(is_counted).map(|executed| executed.rows));
        self.attempt.observer.statement_ran(Ran { index, took, rows, succeeded: executed.is_ok() });
        let executed = executed.map_err(|failure| placed(self.advised(failure, &sql), index, &span))?;
        if index < LOGGED {
            let rows = match rows {
                None => String::new(),
                Some(1) => ", 1 row".to_owned(),
                Some(rows) => format!(", {rows} rows"),
            };
            let (number, milliseconds) = (index + 1, took.as_millis());
            self.attempt.observer.log(format!("statement {number}: {}{rows}, {milliseconds} ms", sql.operation));
        }
        let counts_changes = !executed.had_result || sql.returns_changes();
        let counted = if sql.writes() && counts_changes { executed.rows } else { 0 };
        let changed = self.lease.session.last_changed().unwrap_or(counted);
        self.attempt.observer.add_rows(changed);
        Ok(changed)
    }

    fn advised(&self, mut failure: Failure, sql: &Sql<'_>) -> Failure {
        let in_step_transaction = self.access == Access::Transaction && sql.kind != StatementKind::SetTransaction;
        if in_step_transaction && (self.database.facts().needs_autocommit)(&failure) {
            failure.message.push_str("\nThe step runs as one transaction: use `transaction: none` for this script.");
        }
        failure
    }

    /// Runs one statement, and keeps account of what autocommit work has committed.
    pub async fn statement(&mut self, sql: &Sql<'_>, mut sink: Option<&mut StoppableSink<'_>>) -> Result<Executed> {
        let calls = self.database.facts().functions_write && sql.may_call();
        let may_write = sql.writes() || calls;
        self.provide_for(sql).await?;
        let commits_unseen = (self.uncommitted || may_write) && (self.database.facts().commits_unseen)(sql);
        let commits = self.access == Access::Autocommit
            && if self.lease.session.in_transaction() {
                commits_unseen
                    || self.uncommitted && (sql.kind == StatementKind::Commit || sql.is(&["RELEASE", "PREPARE"]))
            } else {
                may_write
            };
        if commits_unseen {
            self.attempt.observer.more_may_stay();
        }
        let executed = loop {
            match self.send(sql, sink.as_deref_mut(), commits).await {
                Ok(executed) => break executed,
                Err(failure) => self.reconnect(failure).await?,
            }
        };
        self.uncommitted = (self.uncommitted || may_write) && sql.kind != StatementKind::Rollback;
        let ended = commits_unseen || sql.kind == StatementKind::Commit || !self.lease.session.in_transaction();
        if self.access == Access::Autocommit && ended && std::mem::take(&mut self.uncommitted) {
            self.effect = Effect::Partial;
            self.attempt.observer.more_may_stay();
        }
        Ok(executed)
    }

    async fn send(&mut self, sql: &Sql<'_>, sink: Option<&mut StoppableSink<'_>>, commits: bool) -> Result<Executed> {
        self.check()?;
        let Lease { session, stopper } = &mut self.lease;
        let call = match sink {
            Some(sink) => session.query(sql, sink),
            None => session.execute(sql),
        };
        let executed = stopper.watch(call).await;
        if commits { executed.map_err(unknown_without_verdict) } else { executed }
    }

    async fn group(&mut self, indices: Range<usize>, operations: &[String], texts: Vec<String>) -> Result<u64> {
        let facts = self.database.facts();
        for text in &texts {
            self.provide_for_change(text).await?;
        }
        let Lease { session, stopper } = &mut self.lease;
        let (observer, mut last_answer) = (&self.attempt.observer, Instant::now());
        let running = async {
            let mut counts = session.execute_all(texts);
            let mut changed = 0;
            for (index, operation) in indices.zip(operations) {
                stopper.check()?;
                let span = span(facts, operation, index);
                let count = counts.next().instrument(span.clone()).await;
                let count = count.unwrap_or_else(|| Err(Failure::internal("a statement got no answer")));
                let (now, rows) = (Instant::now(), count.as_ref().ok().copied());
                let took = now - std::mem::replace(&mut last_answer, now);
                observer.statement_ran(Ran { index, took, rows, succeeded: rows.is_some() });
                changed += count.map_err(|failure| placed(failure, index, &span))?;
            }
            Ok(changed)
        };
        let changed = stopper.watch(running).await?;
        self.uncommitted = true;
        self.attempt.observer.add_rows(changed);
        Ok(changed)
    }
}

fn placed(failure: Failure, index: usize, span: &Span) -> Failure {
    spans::fail(span, &failure);
    let offset = failure.place.as_ref().and_then(|place| place.offset);
    failure.at(index, offset)
}
