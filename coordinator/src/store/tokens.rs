//! Projects, their people and their named tokens.

use phaseline_proto::v1::{self, Role};
use sqlx::Row;
use sqlx::any::AnyRow;

use super::{Change, Result, Store, optional_time, query};
use crate::access::{Caller, Person};
use crate::time::Time;

/// An expired token gives up its name by being revoked as of its expiry, which is no revocation to report.
const SELECT_TOKENS: &str = "SELECT t.name, p.id, p.name, t.role, t.created_at, t.expires_at, \
                             nullif(t.revoked_at, t.expires_at), t.project \
                             FROM tokens t JOIN people p ON p.id = t.person_id";

pub struct Credential {
    pub caller: Caller,
    pub expires_at: Option<Time>,
    pub is_revoked: bool,
}

pub struct NewToken<'a> {
    pub project: &'a str,
    pub name: &'a str,
    pub person_id: i64,
    pub role: Role,
    pub digest: String,
    pub created_at: Time,
    pub expires_at: Option<Time>,
    /// The idempotency key of its request, or empty.
    pub key: &'a str,
}

pub(super) fn role(stored: i64) -> Role {
    Role::try_from(stored as i32).unwrap_or_default()
}

fn token(row: &AnyRow) -> Result<v1::Token> {
    let time = |column: usize| optional_time(row, column).map(|time| time.map(Into::into));
    Ok(v1::Token {
        name: row.try_get(0)?,
        person: Some(v1::Person { id: row.try_get(1)?, name: row.try_get(2)? }),
        role: role(row.try_get(3)?).into(),
        created_at: time(4)?,
        expires_at: time(5)?,
        revoked_at: time(6)?,
        secret: String::new(),
    })
}

impl Store {
    pub async fn credential(&self, digest: &str) -> Result<Option<Credential>> {
        let find = query(format!("{SELECT_TOKENS} WHERE t.digest = $1")).bind(digest);
        let Some(row) = find.fetch_optional(&self.pool()).await? else { return Ok(None) };
        let (token, project) = (token(&row)?, row.try_get(7)?);
        let role = token.role();
        let v1::Person { id, name } = token.person.unwrap_or_default();
        let person = Person { id, name, as_admin: role == Role::Admin };
        Ok(Some(Credential {
            caller: Caller { project, person, token: token.name, role },
            expires_at: token.expires_at.map(Into::into),
            is_revoked: token.revoked_at.is_some(),
        }))
    }

    /// `*` finds [`EVERYONE`](crate::access::EVERYONE).
    pub async fn person_id(&self, project: &str, name: &str) -> Result<Option<i64>> {
        let sql = "SELECT id FROM people WHERE name = $2 AND project = CASE $2 WHEN '*' THEN '' ELSE $1 END";
        let row = sqlx::query(sql).bind(project).bind(name).fetch_optional(&self.pool()).await?;
        row.map(|row| row.try_get(0)).transpose()
    }

    /// Those that were not revoked come first, then the newest. An empty `name` or `person` matches any.
    pub async fn tokens(&self, project: &str, name: &str, person: &str, limit: i64) -> Result<Vec<v1::Token>> {
        let sql = format!(
            "{SELECT_TOKENS} WHERE t.project = $1 AND $2 IN ('', t.name) AND $3 IN ('', p.name)
             ORDER BY t.revoked_at IS NOT NULL, t.created_at DESC LIMIT $4"
        );
        let list = query(sql).bind(project).bind(name).bind(person).bind(limit);
        list.fetch_all(&self.pool()).await?.iter().map(token).collect()
    }

    pub async fn projects(&self) -> Result<Vec<v1::Project>> {
        let rows = sqlx::query("SELECT name, created_at FROM projects ORDER BY name").fetch_all(&self.pool()).await?;
        let project = |row: &AnyRow| {
            Ok(v1::Project { name: row.try_get(0)?, created_at: Some(Time(row.try_get(1)?).into()), existed: false })
        };
        rows.iter().map(project).collect()
    }
}

impl Change {
    /// When the project was made: `now`, unless it was there.
    pub async fn add_project(&mut self, name: &str, now: Time) -> Result<Time> {
        let sql = "INSERT INTO projects (name, created_at) VALUES ($1, $2)
                   ON CONFLICT (name) DO UPDATE SET created_at = projects.created_at RETURNING created_at";
        sqlx::query(sql).bind(name).bind(now.0).fetch_one(&mut *self.transaction).await?.try_get(0).map(Time)
    }

    /// Makes changes to the project's tokens take turns, and frees the names of expired ones. Counts the rest.
    pub async fn lock_tokens(&mut self, project: &str, now: Time) -> Result<i64> {
        let lock = query(format!("SELECT name FROM projects WHERE name = $1 {}", self.dialect.for_update()));
        lock.bind(project).fetch_all(&mut *self.transaction).await?;
        let sql =
            "UPDATE tokens SET revoked_at = expires_at WHERE project = $1 AND revoked_at IS NULL AND expires_at <= $2";
        sqlx::query(sql).bind(project).bind(now.0).execute(&mut *self.transaction).await?;
        let count = sqlx::query("SELECT count(*) FROM tokens WHERE project = $1 AND revoked_at IS NULL");
        count.bind(project).fetch_one(&mut *self.transaction).await?.try_get(0)
    }

    /// Whatever the case of its letters.
    pub async fn person_like(&mut self, project: &str, name: &str) -> Result<Option<v1::Person>> {
        let find = sqlx::query("SELECT id, name FROM people WHERE project = $1 AND lower(name) = lower($2)");
        let row = find.bind(project).bind(name).fetch_optional(&mut *self.transaction).await?;
        row.map(|row| Ok(v1::Person { id: row.try_get(0)?, name: row.try_get(1)? })).transpose()
    }

    pub async fn add_person(&mut self, project: &str, name: &str) -> Result<v1::Person> {
        let add = sqlx::query("INSERT INTO people (project, name) VALUES ($1, $2) RETURNING id");
        let id = add.bind(project).bind(name).fetch_one(&mut *self.transaction).await?.try_get(0)?;
        Ok(v1::Person { id, name: name.into() })
    }

    /// False if its name is taken. A repeat of the request that took it replaces the secret, which nobody received.
    pub async fn add_token(&mut self, token: &NewToken<'_>) -> Result<bool> {
        let sql = "INSERT INTO tokens (digest, project, name, person_id, role, created_at, expires_at, request_key)
                   VALUES ($1, $2, $3, $4, $5, $6, nullif($7, 0), nullif($8, ''))
                   ON CONFLICT (project, name) WHERE revoked_at IS NULL DO UPDATE
                   SET digest = excluded.digest, created_at = excluded.created_at, expires_at = excluded.expires_at
                   WHERE tokens.request_key = excluded.request_key AND tokens.person_id = excluded.person_id
                     AND tokens.role = excluded.role";
        let add = sqlx::query(sql).bind(&token.digest).bind(token.project).bind(token.name).bind(token.person_id);
        let add = add.bind(token.role as i64).bind(token.created_at.0).bind(token.expires_at.unwrap_or_default().0);
        Ok(add.bind(token.key).execute(&mut *self.transaction).await?.rows_affected() > 0)
    }

    /// The token of this `name`, or all of this `person`; the other is empty. Returns the names.
    pub async fn revoke_tokens(&mut self, project: &str, name: &str, person: &str, now: Time) -> Result<Vec<String>> {
        let sql = "UPDATE tokens SET revoked_at = $4 WHERE project = $1 AND revoked_at IS NULL
                   AND (name = $2 OR person_id IN (SELECT id FROM people WHERE project = $1 AND name = $3))
                   RETURNING name";
        let revoke = sqlx::query(sql).bind(project).bind(name).bind(person).bind(now.0);
        revoke.fetch_all(&mut *self.transaction).await?.iter().map(|row| row.try_get(0)).collect()
    }
}
