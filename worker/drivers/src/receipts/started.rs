//! The started receipt, for statements whose work can last although the step's transaction is rolled back.
//!
//! It takes the place of the attempt's void, so a settled attempt cannot write it, and it is deleted just before the real
//! receipt is written. Found committed, it shows that some of the step's work may have been too.

use phaseline_spec::plan::Access;
use phaseline_spec::sql::StatementKind;
use phaseline_values::{Effect, Failure, FailureKind, Result};

use super::{ANSWER_WITHIN, VERSION, literal, log, transact};
use crate::run::Run;
use crate::statement::Sql;
use crate::stop::{Lease, unless_stopped};

/// Starts its report.
pub const STARTED: &str = "started";
/// The report of one that was committed beforehand.
const BEFOREHAND: &str = "started beforehand";
pub const MAY_HAVE_COMMITTED: &str = "a procedure can commit by itself, and some tables cannot roll back";

#[derive(Clone, Copy, Default)]
pub struct Started {
    /// Any commit takes it along.
    pub in_transaction: bool,
    pub beforehand: bool,
}

impl Started {
    pub fn is_written(self) -> bool {
        self.in_transaction || self.beforehand
    }
}

impl Run {
    pub fn insert_started(&self, report: &str) -> String {
        let key = &self.attempt.key;
        let [job, step, token, installation, project] =
            [&key.job, &key.step, &key.token, &key.installation, &key.project].map(|text| literal(text));
        let (into, generation) = (super::insert_into(&self.database), key.generation);
        format!("{into} VALUES({job},{step},0,{token},{generation},'1',{VERSION},{installation},{project},'{report}')")
    }

    pub fn delete_started(&self, report: &str) -> String {
        let key = &self.attempt.key;
        let [job, step, token] = [&key.job, &key.step, &key.token].map(|text| literal(text));
        let table = self.database.driver.receipt_table();
        format!(
            "DELETE FROM {table} WHERE job = {job} AND step = {step} AND part = 0 AND token = {token} \
             AND report LIKE '{report}'"
        )
    }

    /// Comes before each statement.
    pub async fn provide_for(&mut self, sql: &Sql<'_>) -> Result<()> {
        let is_unseen = (self.database.facts().commits_unseen)(sql);
        if self.access == Access::Transaction && is_unseen && !self.started.in_transaction && self.carries_receipt() {
            self.foresee(sql.text).await?;
            // Put in its place, this one shows by its absence that the transaction was rolled back.
            if self.started.beforehand {
                self.own(&self.delete_started(BEFOREHAND)).await.map_err(|failure| self.unrecorded(failure))?;
            }
            while let Err(failure) = self.own(&self.insert_started(STARTED)).await {
                self.reconnect(failure).await.map_err(|failure| self.unrecorded(failure))?;
            }
            self.started.in_transaction = true;
        }
        if self.access == Access::Transaction && is_unseen && !self.carries_receipt() {
            // Nothing will show whether it commits.
            self.effect = Effect::Partial;
        }
        if sql.writes() { self.provide_for_change(sql.text).await } else { Ok(()) }
    }

    pub async fn provide_for_change(&mut self, sql: &str) -> Result<()> {
        if self.foresee(sql).await? {
            self.effect = Effect::Partial;
            self.attempt.observer.more_may_stay();
        }
        Ok(())
    }

    /// Commits the started receipt if no rollback would undo the statement, and returns whether that is so. Once the
    /// transaction holds that receipt's key it is too late, so a script's statements are shown here before any of them runs.
    pub async fn foresee(&mut self, sql: &str) -> Result<bool> {
        let lasts = loop {
            let Lease { session, stopper } = &mut self.lease;
            match stopper.watch(session.cannot_undo(sql)).await {
                Ok(lasts) => break lasts,
                Err(failure) => self.reconnect(failure).await?,
            }
        };
        if !lasts || !self.carries_receipt() || self.started.beforehand {
            return Ok(lasts);
        }
        if self.started.in_transaction {
            return Err(Failure::sql("after a procedure, what cannot be rolled back needs `transaction: none`"));
        }
        let (database, insert) = (&self.database, self.insert_started(BEFOREHAND));
        let writing = async {
            let mut session = database.live_session(false).await?;
            database.within(ANSWER_WITHIN, transact(database, &mut *session, &[&insert])).await?;
            database.release(session);
            Ok(())
        };
        unless_stopped(&self.attempt.stop, writing).await.map_err(|failure| self.unrecorded(failure))?;
        self.started.beforehand = true;
        Ok(true)
    }

    /// Makes way for the real receipt.
    pub async fn withdraw_started(&mut self) -> Result<()> {
        if !self.started.is_written() {
            return Ok(());
        }
        let delete = self.delete_started(if self.started.in_transaction { STARTED } else { BEFOREHAND });
        let Lease { session, stopper } = &mut self.lease;
        let deleted = stopper.watch(session.execute(&Sql::new(&delete, StatementKind::Write))).await;
        if deleted.map_err(|failure| self.unrecorded(failure))?.rows == 0 && self.access == Access::Transaction {
            // It may have gone on to commit other work.
            self.effect = Effect::Partial;
            return Err(Failure::sql(
                "a procedure rolled back the step's transaction, and with it the statements before the call; \
                 if it is meant to, use `transaction: none`",
            ));
        }
        Ok(())
    }

    /// Explains why a record of Phaseline's could not be written.
    pub fn unrecorded(&self, refusal: Failure) -> Failure {
        if (self.database.facts().receipts.is_duplicate)(&refusal) {
            return log::given_up();
        }
        if (self.database.facts().receipts.is_missing)(&refusal) {
            super::forget(&self.database);
        }
        let message = format!("rolled back: the step's progress could not be recorded: {refusal}");
        match refusal.kind {
            FailureKind::Sql => Failure { message, place: None, ..refusal },
            _ => refusal,
        }
    }
}
