//! People and their named tokens.

use phaseline_proto::v1::Role;
use sqlx::Row;

use super::{Result, Store};
use crate::access::{Caller, Person};
use crate::time::Time;

pub struct Credential {
    pub caller: Caller,
    pub expires_at: Option<Time>,
    pub is_revoked: bool,
}

pub(super) fn role(stored: i64) -> Role {
    Role::try_from(stored as i32).unwrap_or_default()
}

impl Store {
    pub async fn credential(&self, digest: &str) -> Result<Option<Credential>> {
        let sql = "SELECT t.project, p.id, p.name, t.name, t.role, t.expires_at, t.revoked_at \
                   FROM tokens t JOIN people p ON p.id = t.person_id WHERE t.digest = $1";
        let Some(row) = sqlx::query(sql).bind(digest).fetch_optional(&self.pool()).await? else { return Ok(None) };
        let role = role(row.try_get(4)?);
        let person = Person { id: row.try_get(1)?, name: row.try_get(2)?, as_admin: role == Role::Admin };
        Ok(Some(Credential {
            caller: Caller { project: row.try_get(0)?, person, token: row.try_get(3)?, role },
            expires_at: row.try_get::<Option<i64>, _>(5)?.map(Time),
            is_revoked: row.try_get::<Option<i64>, _>(6)?.is_some(),
        }))
    }

    /// `*` finds [`EVERYONE`](crate::access::EVERYONE).
    pub async fn person_id(&self, project: &str, name: &str) -> Result<Option<i64>> {
        let sql = "SELECT id FROM people WHERE name = $2 AND project = CASE $2 WHEN '*' THEN '' ELSE $1 END";
        let row = sqlx::query(sql).bind(project).bind(name).fetch_optional(&self.pool()).await?;
        row.map(|row| row.try_get(0)).transpose()
    }
}
