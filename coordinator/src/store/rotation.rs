//! The record of the secret keys in use, and moving secrets from one key to another.
//!
//! Every row with a secret refers to its key by a foreign key. So a key cannot be retired while a secret needs it, and a
//! writer that is late with a retired key fails and is repeated.

use sqlx::Row;

use super::{Change, Dialect, Result, Store, query, undecodable};
use crate::vault::{connection_place, env_place, job_place, webhook_place};

/// The most secrets of one transaction.
const BATCH: u32 = 200;

/// The id of the key that seals.
pub(super) const SEALING_KEY: &str = "(SELECT id FROM secret_keys ORDER BY serial DESC LIMIT 1)";

/// A table with secrets.
pub struct Holder {
    table: &'static str,
    /// With `project`, it finds a row.
    id: &'static str,
    /// The secret, or JSON that has it as `sealed_secrets`.
    column: &'static str,
    /// From `project` and `id`.
    place: fn(&str, &str) -> String,
}

pub const HOLDERS: [Holder; 4] = [
    Holder { table: "connections", id: "name", column: "sealed_url", place: connection_place },
    Holder { table: "env", id: "name", column: "sealed_value", place: env_place },
    Holder { table: "webhooks", id: "name", column: "sealed", place: webhook_place },
    Holder { table: "submissions", id: "job_id", column: "body", place: |_, id| job_place(id) },
];

pub struct StoredKey {
    pub id: String,
    pub sealed_salt: String,
}

impl Store {
    /// Those that secrets may be sealed with. The first seals new ones.
    pub async fn secret_keys(&self) -> Result<Vec<StoredKey>> {
        let read = sqlx::query("SELECT id, sealed_salt FROM secret_keys ORDER BY serial DESC");
        let rows = read.fetch_all(&self.pool()).await?;
        rows.iter().map(|row| Ok(StoredKey { id: row.try_get(0)?, sealed_salt: row.try_get(1)? })).collect()
    }

    /// Of several coordinators that start at once, one wins.
    pub async fn propose_first_key(&self, key: &StoredKey) -> Result<()> {
        let sql = "INSERT INTO secret_keys (id, serial, sealed_salt) SELECT $1, 1, $2 \
                   WHERE NOT EXISTS (SELECT 1 FROM secret_keys) ON CONFLICT DO NOTHING";
        sqlx::query(sql).bind(&key.id).bind(&key.sealed_salt).execute(&self.pool()).await.map(drop)
    }

    /// Passes a batch of the secrets under `key_id` through `reseal`, each with its place. Returns how many it found.
    pub async fn reseal_some(
        &self,
        holder: &Holder,
        key_id: &str,
        reseal: impl Fn(&str, &str) -> Result<String, String>,
    ) -> Result<u64> {
        let Holder { table, id, column, place } = holder;
        // A job's body may be huge, so only its secret is fetched.
        let sealed = match (*column, self.dialect) {
            ("body", Dialect::Postgres) => r#"'1:' || split_part(split_part(body, '"sealed_secrets":"1:', 2), '"', 1)"#,
            ("body", Dialect::Sqlite) => "body ->> 'sealed_secrets'",
            _ => column,
        };
        let mut transaction = self.change().await?.transaction;
        let find = query(format!("SELECT project, {id}, {sealed} FROM {table} WHERE key_id = $1 LIMIT {BATCH}"));
        let rows = find.bind(key_id).fetch_all(&mut *transaction).await?;
        for row in &rows {
            let (project, name, old): (&str, &str, &str) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
            let new = reseal(&place(project, name), old).map_err(undecodable)?;
            // A secret that someone has changed meanwhile no longer holds the old text, and stays as they left it.
            let sql =
                format!("UPDATE {table} SET {column} = replace({column}, $1, $2) WHERE project = $3 AND {id} = $4");
            query(sql).bind(old).bind(new).bind(project).bind(name).execute(&mut *transaction).await?;
        }
        transaction.commit().await.map(|()| rows.len() as u64)
    }
}

impl Change {
    /// False if the key was replaced before. The change is then of no more use.
    pub async fn make_sealing_key(&mut self, key: &StoredKey) -> Result<bool> {
        let sql = "INSERT INTO secret_keys (id, serial, sealed_salt) SELECT $1, max(serial) + 1, $2 FROM secret_keys \
                   WHERE true ON CONFLICT (id) DO UPDATE SET serial = excluded.serial";
        sqlx::query(sql).bind(&key.id).bind(&key.sealed_salt).execute(&mut *self.transaction).await?;
        let replace = "INSERT INTO settings SELECT 'replaced key ' || id, $1 FROM secret_keys WHERE id <> $1 \
                       ON CONFLICT DO NOTHING";
        sqlx::query(replace).bind(&key.id).execute(&mut *self.transaction).await?;
        let replaced = sqlx::query("SELECT value FROM settings WHERE name = 'replaced key ' || $1").bind(&key.id);
        Ok(replaced.fetch_optional(&mut *self.transaction).await?.is_none())
    }

    /// False if the key is gone, seals, or is still needed. The change is then of no more use.
    pub async fn retire_key(&mut self, key_id: &str) -> Result<bool> {
        let delete = query(format!("DELETE FROM secret_keys WHERE id = $1 AND id <> {SEALING_KEY}")).bind(key_id);
        match delete.execute(&mut *self.transaction).await {
            Err(sqlx::Error::Database(error)) if error.is_foreign_key_violation() => Ok(false),
            deleted => Ok(deleted?.rows_affected() > 0),
        }
    }
}
