//! The audit log. An entry commits with the change that it records.

use std::time::Duration;

use phaseline_proto::v1::{self, ReadAuditRequest};
use serde::Serialize;
use sqlx::any::AnyRow;
use sqlx::{Any, Row, Transaction};

use super::{Dialect, Result, Store, json, query};
use crate::audit::Action;
use crate::paths::{first_id_at, time_of};
use crate::time::Time;

/// Nearly every entry of a busy project. The others have an index of their own.
const SUBMIT: &str = Action::JobSubmit.name();
/// From the making of a job's id to that of its entry.
const LONGEST_SUBMIT: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone)]
pub struct AuditEntry {
    /// A UUIDv7.
    pub id: String,
    pub project: String,
    pub at: Time,
    pub person: String,
    pub token: String,
    pub action: Action,
    pub subject: String,
    /// Never a secret, a parameter's value or SQL.
    pub detail: String,
}

impl AuditEntry {
    pub(super) fn columns(&self) -> impl Serialize {
        (&self.id, &self.project, self.at, &self.person, &self.token, self.action.name(), &self.subject, &self.detail)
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

    /// The entries before an id that match the `filter`, newest first, each with its id.
    pub async fn read_audit(
        &self,
        project: &str,
        filter: &ReadAuditRequest,
        before: &str,
        limit: u32,
    ) -> Result<Vec<(String, v1::AuditEntry)>> {
        let read = |is_submit: &str, from: &str, before: &str, order: &str, limit: u32| {
            let sql = format!(
                "SELECT id, at, person, token, action, subject, detail FROM audit
                 WHERE project = $1 AND id >= $2 AND id < $3 AND action {is_submit} '{SUBMIT}'
                 AND $4 IN ('', person) AND $5 IN ('', subject) AND substr(action, 1, length($6)) = $6
                 ORDER BY id {order} LIMIT $7"
            );
            let read = query(sql).bind(project).bind(from).bind(before).bind(&filter.person).bind(&filter.subject);
            let read = read.bind(&filter.action).bind(i64::from(limit));
            async { read.fetch_all(&self.pool()).await?.iter().map(entry).collect::<Result<Vec<_>>>() }
        };
        let since = first_id_at(filter.since.map(Time::from).unwrap_or_default());
        let mut found = read("<>", &since, before, "DESC", limit).await?;
        if SUBMIT.starts_with(&filter.action) {
            if filter.subject.is_empty() {
                // Nothing older than a full page of other entries can be on this page.
                let from = found.last().filter(|_| found.len() == limit as usize).map_or(since, |(id, _)| id.clone());
                found.extend(read("=", &from, before, "DESC", limit).await?);
            } else if let Some(made) = time_of(&filter.subject) {
                let (from, end) = (first_id_at(made).max(since), first_id_at(made + LONGEST_SUBMIT));
                found.extend(read("=", &from, before.min(&end), "ASC", 1).await?);
            }
        }
        found.sort_by(|(a, _), (b, _)| b.cmp(a));
        found.truncate(limit as usize);
        Ok(found)
    }
}

fn entry(row: &AnyRow) -> Result<(String, v1::AuditEntry)> {
    let entry = v1::AuditEntry {
        at: Some(Time(row.try_get(1)?).into()),
        person: row.try_get(2)?,
        token: row.try_get(3)?,
        action: row.try_get(4)?,
        subject: row.try_get(5)?,
        detail: row.try_get(6)?,
    };
    Ok((row.try_get(0)?, entry))
}

impl Change {
    pub async fn commit(self, entry: &AuditEntry) -> Result<()> {
        self.commit_all(std::slice::from_ref(entry)).await
    }

    pub async fn commit_all(mut self, entries: &[AuditEntry]) -> Result<()> {
        let rows = json(&entries.iter().map(AuditEntry::columns).collect::<Vec<_>>());
        let record = query(insert(self.dialect, "true")).bind(rows);
        record.execute(&mut *self.transaction).await?;
        self.transaction.commit().await
    }
}
