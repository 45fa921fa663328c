//! The audit log. An entry commits with the change that it records.

use serde::Serialize;
use sqlx::{Any, Transaction};

use super::{Dialect, Result, Store, json, query};
use crate::time::Time;

#[derive(Debug, Clone)]
pub struct AuditEntry {
    /// A UUIDv7.
    pub id: String,
    pub project: String,
    pub at: Time,
    pub person: String,
    pub token: String,
    pub action: &'static str,
    pub subject: String,
    /// Never a secret, a parameter's value or SQL.
    pub detail: String,
}

impl AuditEntry {
    pub(super) fn columns(&self) -> impl Serialize {
        (&self.id, &self.project, self.at, &self.person, &self.token, self.action, &self.subject, &self.detail)
    }
}

pub(super) fn insert(dialect: Dialect, condition: &str) -> String {
    dialect.insert("audit", "id, project, #at, person, token, action, subject, detail", condition, "")
}

/// A transaction. Dropping it rolls back.
pub struct Change {
    pub(super) transaction: Transaction<'static, Any>,
    pub(super) dialect: Dialect,
}

impl Store {
    pub async fn change(&self) -> Result<Change> {
        Ok(Change { transaction: self.pool().begin_with(self.dialect.begin()).await?, dialect: self.dialect })
    }
}

impl Change {
    pub async fn commit(mut self, entry: &AuditEntry) -> Result<()> {
        let record = query(insert(self.dialect, "true")).bind(json(&[entry.columns()]));
        record.execute(&mut *self.transaction).await?;
        self.transaction.commit().await
    }
}
