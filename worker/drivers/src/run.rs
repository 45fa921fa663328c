//! An attempt's work from its first statement to its end, and what a failure leaves behind.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use phaseline_spec::plan::Access;
use phaseline_spec::sql::StatementKind;
use phaseline_values::{Effect, Failure, FailureKind, Result};

use crate::driver::{Ending, Health, Mark, Opening, Session};
use crate::pipeline::Template;
use crate::pool::Database;
use crate::receipts::started::{MAY_HAVE_COMMITTED, Started};
use crate::receipts::{self, Found};
use crate::rows::{Journal, RowState};
use crate::statement::Sql;
use crate::stop::{Lease, unless_stopped};
use crate::{Attempt, Commit};

pub struct Run {
    pub database: Arc<Database>,
    pub lease: Lease,
    pub attempt: Attempt,
    pub access: Access,
    /// Why a transaction carries no receipt.
    pub no_receipt: Option<String>,
    /// `Partial` once autocommit work has written.
    pub effect: Effect,
    /// The script's own transaction has written.
    pub uncommitted: bool,
    pub started: Started,
    /// The statements that drop the temporary tables that no commit drops.
    pub lasting_tables: Vec<String>,
    pub rows: Box<RowState>,
    /// For `Access::EachRow`.
    pub journal: Box<Journal>,
    /// The report of the attempt that had finished the step before this one began.
    pub finished_by_another: Option<String>,
}

fn lease(database: &Arc<Database>, mut session: Box<dyn Session>, access: Access, attempt: &Attempt) -> Lease {
    let mark = Mark::of(&attempt.key.token);
    let access = if access == Access::EachRow { Access::Autocommit } else { access };
    session.begin(Opening { access, mark, observer: attempt.observer.clone(), zone: attempt.zone.clone() });
    Lease::new(database.clone(), session, mark, attempt.stop.clone())
}

impl Run {
    pub async fn open(database: Arc<Database>, access: Access, attempt: Attempt) -> Result<Self> {
        let (session, no_receipt) = unless_stopped(&attempt.stop, async {
            if matches!(access, Access::Transaction | Access::EachRow) {
                return receipts::prepared_session(&database, &attempt.key).await;
            }
            match database.reuse().await {
                Some(session) => Ok((session, None)),
                None => Ok((database.driver.connect(access != Access::Read).await?, None)),
            }
        })
        .await?;
        // Rows that can leave no record simply commit.
        let access = if access == Access::EachRow && no_receipt.is_some() { Access::Autocommit } else { access };
        Ok(Self { no_receipt, ..Self::on(database, session, access, attempt) })
    }

    pub fn on(database: Arc<Database>, session: Box<dyn Session>, access: Access, attempt: Attempt) -> Self {
        Self {
            lease: lease(&database, session, access, &attempt),
            database,
            attempt,
            access,
            no_receipt: None,
            effect: Effect::None,
            uncommitted: false,
            started: Started::default(),
            lasting_tables: Vec::new(),
            rows: Box::default(),
            journal: Box::default(),
            finished_by_another: None,
        }
    }

    /// Runs a statement of Phaseline's own that changes nothing of the user's.
    pub async fn own(&mut self, text: &str) -> Result<()> {
        let Lease { session, stopper } = &mut self.lease;
        let executed = stopper.watch(session.execute(&Sql::new(text, StatementKind::Write))).await;
        executed.map(drop).map_err(|failure| Failure { place: None, ..failure })
    }

    /// As [`Session::examine`].
    pub async fn examine(&mut self, template: &Arc<Template>) -> Result<Result<Option<SchemaRef>>> {
        loop {
            let Lease { session, stopper } = &mut self.lease;
            match stopper.watch(session.examine(template)).await {
                Ok(examined) => return Ok(examined),
                Err(failure) => self.reconnect(failure).await?,
            }
        }
    }

    /// Starts over on a new connection if the pooled one was dead all along. Any other failure is passed on.
    pub async fn reconnect(&mut self, failure: Failure) -> Result<()> {
        if self.lease.session.health() != Health::DiedIdle {
            return Err(failure);
        }
        let connecting = self.database.driver.connect(self.access != Access::Read);
        let session = unless_stopped(&self.attempt.stop, connecting).await?;
        let fresh = lease(&self.database, session, self.access, &self.attempt);
        std::mem::replace(&mut self.lease, fresh).abandon().await;
        Ok(())
    }

    /// Fails if nothing may be sent now. What is never sent can have no effect.
    pub fn check(&self) -> Result<()> {
        self.lease.stopper.check()?;
        match self.lease.session.health() {
            Health::Open => Ok(()),
            Health::Closed | Health::DiedIdle => {
                Err(Failure::connection(format!("lost the connection to {}", self.database.driver.name())).transient())
            }
        }
    }

    pub fn carries_receipt(&self) -> bool {
        matches!(self.access, Access::Transaction | Access::EachRow) && self.no_receipt.is_none()
    }

    /// Rolls back, and completes `failure` with what the attempt has left behind.
    pub async fn fail(self, mut failure: Failure) -> Failure {
        let may_be_done = self.carries_receipt() && failure.kind == FailureKind::Sql && !failure.transient;
        let Self { database, lease, attempt, access, effect, started, .. } = self;
        let stopped = lease.stopper.interrupted() || failure.kind == FailureKind::Stopped;
        if stopped {
            failure = Failure { effect: failure.effect, place: failure.place, ..Failure::stopped() };
        }
        let own_effect = failure.effect;
        failure.effect = own_effect.max(effect);
        let mut left = lease.abandon().await;
        if started.in_transaction && !started.beforehand && left == Effect::None {
            left = match receipts::look_up(&database, &attempt.key).await {
                Ok(Found { started: true, .. }) => Effect::Partial,
                Ok(_) => Effect::None,
                Err(_) => Effect::Unknown,
            };
        }
        if own_effect.max(left) != Effect::None {
            attempt.observer.more_may_stay();
        }
        if (left == Effect::Partial || started.beforehand && effect == Effect::Partial) && !stopped {
            failure.message += &format!("\nSome of the step may have taken effect: {MAY_HAVE_COMMITTED}.");
        }
        if left != Effect::Unknown || stopped || attempt.stop.is_cancelled() || started.is_written() {
            failure.effect = failure.effect.max(left);
        }
        if matches!(access, Access::Autocommit | Access::EachRow) {
            receipts::forget(&database);
        }
        // A statement can trip over the rows of an earlier attempt that committed. Settling then reports that one.
        if may_be_done
            && !stopped
            && let Ok(Found { report: Some(_), .. }) =
                unless_stopped(&attempt.stop, receipts::look_up(&database, &attempt.key)).await
        {
            failure.effect = Effect::Unknown;
        }
        failure
    }

    pub async fn commit(mut self, report: &str) -> Result<Commit> {
        if let Some(report) = self.finished_by_another {
            self.lease.release();
            return Ok(Commit::AlreadyDone(report));
        }
        if self.access == Access::Autocommit {
            // The script may have dropped the receipt table.
            receipts::forget(&self.database);
            self.lease.release();
            return Ok(Commit::Done);
        }
        match self.send_commit(report).await {
            Ok(Ending::Committed) => {
                if self.no_receipt.is_some() {
                    receipts::ran_without(&self.database, &self.attempt.key);
                }
                self.lease.release();
                Ok(Commit::Done)
            }
            Ok(Ending::ReceiptRefused(failure)) if !self.lease.stopper.interrupted() && !self.started.is_written() => {
                let Self { database, lease, attempt, effect, .. } = self;
                lease.abandon().await;
                let explained = receipts::explain_refusal(&database, &attempt, failure).await;
                explained.map_err(|failure| Failure { effect: failure.effect.max(effect), ..failure })
            }
            Ok(Ending::ReceiptRefused(failure)) | Err(failure) => Err(self.fail(failure).await),
        }
    }

    async fn send_commit(&mut self, report: &str) -> Result<Ending> {
        self.check()?;
        if self.access == Access::EachRow {
            self.close_journal().await?;
        }
        self.withdraw_started().await?;
        let receipt = self.carries_receipt().then(|| receipts::insert(&self.database, &self.attempt.key, Some(report)));
        let Lease { session, stopper } = &mut self.lease;
        let ending = stopper.watch(session.commit(receipt.as_deref())).await;
        if self.access == Access::Read { ending } else { ending.map_err(unknown_without_verdict) }
    }
}

/// For a statement that commits: only the database's own refusal proves that it did not.
pub fn unknown_without_verdict(failure: Failure) -> Failure {
    if failure.kind == FailureKind::Sql { failure } else { Failure { effect: Effect::Unknown, ..failure } }
}
