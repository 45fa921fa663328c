//! Saved flows, with their versions, scripts and shares.

mod content;
mod jobs;
mod write;

pub use content::{Blob, Blobs, Content, JobFile, Script, Source, Work};
use phaseline_proto::v1::{self, Role};
use sqlx::Row;
use sqlx::any::AnyRow;

use super::tokens::role;
use super::{Result, Store, decode, keys, query, undecodable};
use crate::access::{Caller, EVERYONE};
use crate::time::Time;

/// A flow at one of its versions.
#[derive(Debug, Clone)]
pub struct SavedFlow {
    /// Both are 0 until it is saved.
    pub id: i64,
    pub version: u32,
    pub project: String,
    pub name: String,
    pub latest_version: u32,
    pub creator: v1::Person,
    pub created_at: Time,
    pub content: Content,
}

/// How one flow is found.
#[derive(Clone, Copy)]
pub enum FlowKey<'a> {
    Id(i64),
    Name(&'a str),
    Script(i64),
}

impl SavedFlow {
    /// The IANA name of the job file's.
    pub fn timezone(&self) -> &str {
        &self.content.file.timezone
    }
}

/// Selects the columns of [`saved`], and then the share of person `$1`.
fn select(version: &str) -> String {
    format!(
        "SELECT f.id, f.project, f.name, v.version, f.version, p.id, p.name, f.created_at, v.body, {shared}
         FROM flows f JOIN people p ON p.id = f.creator_id
         JOIN flow_versions v ON v.flow_id = f.id AND v.version = {version}",
        shared = share("f.id")
    )
}

/// The role with which a flow is shared with person `$1`.
fn share(flow_id: &str) -> String {
    format!(
        "(SELECT coalesce(max(role), 0) FROM flow_shares s WHERE s.flow_id = {flow_id} AND person_id IN ($1, {EVERYONE}))"
    )
}

/// No more than both the caller's token and their share allow.
fn access(caller: &Caller, shared: i64) -> Role {
    if caller.is_admin() { Role::Admin } else { role(shared).min(caller.role) }
}

fn saved(row: &AnyRow) -> Result<SavedFlow> {
    let content: Content = decode(row.try_get(8)?)?;
    if content.format > content::FORMAT {
        return Err(undecodable("the flow was saved by a newer release".into()));
    }
    Ok(SavedFlow {
        id: row.try_get(0)?,
        project: row.try_get(1)?,
        name: row.try_get(2)?,
        version: row.try_get::<i64, _>(3)? as u32,
        latest_version: row.try_get::<i64, _>(4)? as u32,
        creator: v1::Person { id: row.try_get(5)?, name: row.try_get(6)? },
        created_at: Time(row.try_get(7)?),
        content,
    })
}

fn with_access(row: &AnyRow, caller: &Caller) -> Result<(SavedFlow, Role)> {
    Ok((saved(row)?, access(caller, row.try_get(9)?)))
}

impl Store {
    /// What `caller` may do with a flow of their own project.
    pub async fn flow_access(&self, caller: &Caller, flow_id: i64) -> Result<Role> {
        if caller.is_admin() {
            return Ok(Role::Admin);
        }
        let shared = query(format!("SELECT {}", share("$2"))).bind(caller.person.id).bind(flow_id);
        Ok(access(caller, shared.fetch_one(&self.pool()).await?.try_get(0)?))
    }

    /// The latest version of a flow of the caller's project, and what they may do with it, which may be nothing.
    pub async fn flow(&self, caller: &Caller, key: FlowKey<'_>) -> Result<Option<(SavedFlow, Role)>> {
        let find = |condition: &str| {
            let sql = format!("{} WHERE f.project = $2 AND {condition}", select("f.version"));
            query(sql).bind(caller.person.id).bind(&caller.project)
        };
        let find = match key {
            FlowKey::Id(id) => find("f.id = $3").bind(id),
            FlowKey::Name(name) => find("f.name = $3").bind(name),
            FlowKey::Script(id) => find("f.id = (SELECT flow_id FROM flow_scripts WHERE id = $3)").bind(id),
        };
        find.fetch_optional(&self.pool()).await?.map(|row| with_access(&row, caller)).transpose()
    }

    /// Of any project. Version 0 is the latest.
    pub async fn flow_version(&self, id: i64, version: u32) -> Result<Option<SavedFlow>> {
        let sql = format!("{} WHERE f.id = $2", select("coalesce(nullif($3, 0), f.version)"));
        let find = query(sql).bind(EVERYONE).bind(id).bind(i64::from(version));
        find.fetch_optional(&self.pool()).await?.as_ref().map(saved).transpose()
    }

    /// Those that `caller` may see, by name.
    pub async fn list_flows(&self, caller: &Caller, after: &str, limit: u32) -> Result<Vec<(SavedFlow, Role)>> {
        let sql = format!(
            "{} WHERE f.project = $2 AND ($3 = 1 OR {} > 0) AND f.name > $4 ORDER BY f.name LIMIT $5",
            select("f.version"),
            share("f.id")
        );
        let list = query(sql).bind(caller.person.id).bind(&caller.project).bind(i64::from(caller.is_admin()));
        let rows = list.bind(after).bind(i64::from(limit)).fetch_all(&self.pool()).await?;
        rows.iter().map(|row| with_access(row, caller)).collect()
    }

    /// `None` if the flow has gone.
    pub async fn flow_blobs(&self, flow_id: i64, wanted: &[&Blob]) -> Result<Option<Blobs>> {
        let among = self.dialect.among_keys("$2");
        let read = query(format!("SELECT digest, content FROM flow_blobs WHERE flow_id = $1 AND digest {among}"));
        let rows = read.bind(flow_id).bind(keys(wanted.iter().map(|blob| blob.digest.as_str())));
        let rows = rows.fetch_all(&self.pool()).await?;
        let blobs = Blobs(rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect::<Result<_>>()?);
        Ok(wanted.iter().all(|blob| blobs.0.contains_key(&blob.digest)).then_some(blobs))
    }

    pub async fn flow_shares(&self, flow_id: i64) -> Result<Vec<v1::Share>> {
        let sql = "SELECT p.name, s.role FROM flow_shares s JOIN people p ON p.id = s.person_id
                   WHERE s.flow_id = $1 ORDER BY p.name";
        let rows = sqlx::query(sql).bind(flow_id).fetch_all(&self.pool()).await?;
        rows.iter().map(|row| Ok(v1::Share { person: row.try_get(0)?, role: role(row.try_get(1)?).into() })).collect()
    }

    /// How many scripts `caller` may see, and a page of them: each one's id, and its flow's. Flow 0 is every flow.
    pub async fn list_scripts(
        &self,
        caller: &Caller,
        flow_id: i64,
        limit: u32,
        offset: u32,
    ) -> Result<(u64, Vec<(i64, i64)>)> {
        let from = format!(
            "FROM flows f JOIN flow_scripts c ON c.flow_id = f.id
             WHERE f.project = $2 AND ($3 = 1 OR {} > 0) AND ($4 = 0 OR f.id = $4)",
            share("f.id")
        );
        let visible = |sql| {
            query(sql).bind(caller.person.id).bind(&caller.project).bind(i64::from(caller.is_admin())).bind(flow_id)
        };
        let count: i64 = visible(format!("SELECT count(*) {from}")).fetch_one(&self.pool()).await?.try_get(0)?;
        let page = visible(format!("SELECT c.id, f.id {from} ORDER BY c.id LIMIT $5 OFFSET $6"));
        let rows = page.bind(i64::from(limit)).bind(i64::from(offset)).fetch_all(&self.pool()).await?;
        Ok((count as u64, rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect::<Result<_>>()?))
    }

    pub async fn script_by_key(&self, flow_id: i64, key: &str) -> Result<Option<i64>> {
        let find = sqlx::query("SELECT id FROM flow_scripts WHERE flow_id = $1 AND idempotency_key = $2");
        find.bind(flow_id).bind(key).fetch_optional(&self.pool()).await?.map(|row| row.try_get(0)).transpose()
    }

    pub async fn flow_job_by_key(&self, flow: &SavedFlow, key: &str) -> Result<Option<String>> {
        let find = sqlx::query("SELECT id FROM jobs WHERE idempotency_key = $1 AND project = $2 AND flow_id = $3");
        let row = find.bind(key).bind(&flow.project).bind(flow.id).fetch_optional(&self.pool()).await?;
        row.map(|row| row.try_get(0)).transpose()
    }
}
