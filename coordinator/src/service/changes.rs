//! A change commits together with its audit entry.

use tonic::Status;

use super::Service;
use crate::access::Caller;
use crate::audit::Action;
use crate::paths::new_id;
use crate::store::{AuditEntry, Change};

impl Service {
    pub(super) fn audit(&self, caller: &Caller, action: Action, subject: &str, detail: String) -> AuditEntry {
        AuditEntry {
            id: new_id(),
            project: caller.project.clone(),
            at: self.0.clock.now(),
            person: caller.person.name.clone(),
            token: caller.token.clone(),
            action,
            subject: subject.into(),
            detail,
        }
    }

    pub(super) async fn begin_change(&self) -> Result<Change, Status> {
        self.stored(self.0.store.change()).await
    }

    /// Returns once every coordinator goes by the project as it is now.
    pub(super) async fn commit_to_project(&self, change: Change, audit: AuditEntry) -> Result<(), Status> {
        self.stored(change.commit(&audit)).await?;
        self.0.let_change_spread().await;
        Ok(())
    }
}
