//! Steps on users' databases, from opening the work to its commit.

use phaseline_drivers::{Commit, ConnectionUrls, RowStep, Work};
use phaseline_proto::v1::item::Kind;
use phaseline_proto::v1::{Success, Waiver};
use phaseline_spec::plan::{Access, PerRow, ReadTable, RowConnection, SqlAction, WriteMode, WriteTable};
use phaseline_values::{BatchSink, Effect, Failure, Result, View};

use super::Operator;
use super::output::Outputs;
use crate::receipts;

impl Operator<'_> {
    pub(super) fn driver_attempt(&self) -> Result<phaseline_drivers::Attempt> {
        let attempt = self.task.attempt;
        let token = Some(&self.given.session_token).filter(|token| !token.is_empty()).unwrap_or(&attempt.id.token);
        let key = self.task.key(&self.step.name, self.given.generation, token);
        Ok(phaseline_drivers::Attempt {
            key,
            stop: self.links.stop.as_ref().unwrap_or(&attempt.stop).clone(),
            observer: self.tally.clone(),
            zone: self.zone()?,
        })
    }

    async fn open(&self, access: Access) -> Result<Work> {
        let (worker, attempt) = (self.task.worker, self.task.attempt);
        let work = worker.databases.open(&self.given.connection_url, access, self.driver_attempt()?).await?;
        if let Some(reason) = work.no_receipt() {
            // Otherwise settling would take the missing receipt for proof that nothing was committed.
            let waiver = worker.exchange.ask(attempt, Kind::Waiver(Waiver { reason: reason.into() }));
            attempt
                .unless_stopped(async { if waiver.await.accepted { Ok(()) } else { Err(Failure::stopped()) } })
                .await?;
        } else if access == Access::Autocommit && self.task.asked_at.elapsed() > worker.roster.lease() / 2 {
            // No void receipt would stop this attempt, if it has been given up for lost by now.
            worker.confirm(attempt).await?;
        }
        Ok(work)
    }

    /// Datasets are durable before the commit, since the receipt points at them.
    pub(super) async fn commit(&self, work: Work, outputs: Outputs<'_>, success: Success) -> Result<Success> {
        let success =
            outputs.finish(success).await.map_err(|failure| Failure { effect: work.effect_so_far(), ..failure })?;
        let has_receipt = matches!(self.step.action.access(), Some(Access::Transaction | Access::EachRow))
            && work.no_receipt().is_none();
        let commit = work.commit(&receipts::to_receipt(&success)).await?;
        if has_receipt {
            self.task.prune_receipts(&self.given.connection_url);
        }
        match commit {
            Commit::Done => Ok(success),
            Commit::AlreadyDone(report) => {
                self.task.attempt.say("an earlier attempt had committed, so this one was rolled back".into());
                self.tally.take();
                receipts::from_receipt(&report)
            }
        }
    }

    /// Returns the work, uncommitted, and the number of rows changed.
    pub(super) async fn run_script(&self, sql: &SqlAction, sink: Option<&mut dyn BatchSink>) -> Result<(Work, u64)> {
        let temporary = self.temporary_tables().await?;
        let mut work = self.open(sql.access).await?;
        if !temporary.is_empty() {
            work.provide(temporary);
        }
        let rows = work.run_script(&sql.script, &self.bindings, sink).await?;
        Ok((work, rows))
    }

    pub(super) async fn read_table(&self, read: &ReadTable, sink: &mut dyn BatchSink) -> Result<Work> {
        let mut work = self.open(Access::Read).await?;
        work.read_table(&read.table, sink).await?;
        Ok(work)
    }

    pub(super) async fn write_table(&self, target: &WriteTable, mut outputs: Outputs<'_>) -> Result<Success> {
        let input = self.input().await?;
        let schema = input.schema(View::Spelled);
        // As from a pattern that matched nothing. No table can be made of it, and none needs to change.
        if schema.fields().is_empty() && matches!(input.size(), Some((0, _))) && target.mode != WriteMode::Replace {
            outputs.errors.under(target.row_errors).start(&schema).await?;
            return outputs.finish(Success::default()).await;
        }
        let mut work = self.open(Access::Transaction).await?;
        let mut errors = outputs.errors.under(target.row_errors);
        let written = work.write_table(target, &*input, &self.bindings, &mut errors).await?;
        let created = written.created.then(|| format!("created the table {}", target.table));
        let notes = created.into_iter().chain(written.notes).collect();
        let success = Success { rows: written.rows, notes, ..self.success_with(&errors) };
        self.commit(work, outputs, success).await
    }

    pub(super) async fn for_each_row(&self, plan: &PerRow, mut outputs: Outputs<'_>) -> Result<Success> {
        let (input, temporary) = (self.input().await?, self.temporary_tables().await?);
        let (mut errors, mut notes) = (outputs.errors.under(plan.row_errors), Vec::new());
        let step = RowStep {
            plan,
            bindings: &self.bindings,
            input: &*input,
            output: plan.makes_dataset.then_some(&mut outputs.rows as &mut dyn BatchSink),
            errors: &mut errors,
            scripts: self,
            temporary: &temporary,
            notes: &mut notes,
        };
        if let RowConnection::FromColumn(_) = plan.connection {
            let (rows, committed) =
                self.task.worker.databases.for_each_connection(step, self, self.driver_attempt()?).await?;
            let success = Success { rows, notes, ..self.success_with(&errors) };
            let effect = if committed { Effect::Partial } else { Effect::None };
            return outputs.finish(success).await.map_err(|failure| Failure { effect, ..failure });
        }
        let mut work = self.open(plan.access).await?;
        let rows = work.for_each_row(step).await?;
        let success = Success { rows, notes, ..self.success_with(&errors) };
        self.commit(work, outputs, success).await
    }
}

#[tonic::async_trait]
impl ConnectionUrls for Operator<'_> {
    /// Asking also shows that the attempt still holds its task, which no receipt can do here.
    async fn url(&self, name: &str) -> Result<Result<String, String>> {
        let (worker, attempt) = (self.task.worker, self.task.attempt);
        // No connection's name has a colon.
        let is_url = name.contains(':');
        let asked = if is_url { String::new() } else { name.chars().take(200).collect() };
        let answer =
            attempt.unless_stopped(async { Ok(worker.exchange.ask(attempt, Kind::Connection(asked)).await) }).await?;
        Ok(match answer.connection_url {
            _ if !answer.accepted => return Err(Failure::stopped()),
            _ if is_url && worker.settings.local_files => Ok(name.into()),
            _ if is_url => Err("on a cluster a row names a registered connection, and cannot give a URL".into()),
            url if url.is_empty() => Err(format!("there is no connection `{name}` that this job may use")),
            url => Ok(url),
        })
    }
}
