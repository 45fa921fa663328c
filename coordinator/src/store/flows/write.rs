//! Changes to flows.

use phaseline_proto::v1::Role;
use sqlx::Row;

use super::{Blobs, SavedFlow};
use crate::store::{Change, Result, json, query};

impl Change {
    /// Writes `flow.content` as the version after `flow.version`, and numbers whatever is new in it.
    /// False if another change came first. `script_key` is the idempotency key of a new script.
    pub async fn save_flow(&mut self, flow: &mut SavedFlow, blobs: &Blobs, script_key: Option<&str>) -> Result<bool> {
        if !self.take_version(flow).await? {
            return Ok(false);
        }
        self.index_scripts(flow, script_key).await?;
        let known = sqlx::query("SELECT digest FROM flow_blobs WHERE flow_id = $1").bind(flow.id);
        let known = known.fetch_all(&mut *self.transaction).await?;
        let mut known: std::collections::HashSet<String> =
            known.iter().map(|row| row.try_get(0)).collect::<Result<_>>()?;
        for blob in flow.content.blobs() {
            if known.insert(blob.digest.clone()) {
                let add = sqlx::query("INSERT INTO flow_blobs VALUES ($1, $2, $3)").bind(flow.id).bind(&blob.digest);
                add.bind(blobs.bytes(blob)).execute(&mut *self.transaction).await?;
            }
        }
        let add = sqlx::query("INSERT INTO flow_versions VALUES ($1, $2, $3)").bind(flow.id);
        add.bind(i64::from(flow.version)).bind(json(&flow.content)).execute(&mut *self.transaction).await?;
        Ok(true)
    }

    /// Compare-and-set, which also locks the flow until the commit.
    async fn take_version(&mut self, flow: &mut SavedFlow) -> Result<bool> {
        let is_new = flow.version == 0;
        let take = if is_new {
            let sql = "INSERT INTO flows (project, name, version, creator_id, created_at) VALUES ($1, $2, 1, $3, $4)
                       ON CONFLICT DO NOTHING RETURNING id";
            sqlx::query(sql).bind(&flow.project).bind(&flow.name).bind(flow.creator.id).bind(flow.created_at.0)
        } else {
            let sql = "UPDATE flows SET version = version + 1 WHERE id = $1 AND version = $2 RETURNING id";
            sqlx::query(sql).bind(flow.id).bind(i64::from(flow.version))
        };
        let Some(row) = take.fetch_all(&mut *self.transaction).await?.pop() else { return Ok(false) };
        (flow.id, flow.version, flow.latest_version) = (row.try_get(0)?, flow.version + 1, flow.version + 1);
        if is_new {
            self.share_flow(flow.id, flow.creator.id, Role::Editor).await?;
        }
        Ok(true)
    }

    async fn index_scripts(&mut self, flow: &mut SavedFlow, key: Option<&str>) -> Result<()> {
        for script in flow.content.scripts.iter_mut().filter(|script| script.id == 0) {
            let sql = "INSERT INTO flow_scripts (flow_id, idempotency_key) VALUES ($1, nullif($2, '')) RETURNING id";
            let add = sqlx::query(sql).bind(flow.id).bind(key.unwrap_or_default());
            script.id = add.fetch_one(&mut *self.transaction).await?.try_get(0)?;
        }
        flow.content.scripts.sort_by_key(|script| script.id);
        let rows = json(&flow.content.scripts.iter().map(|script| [script.id, flow.id]).collect::<Vec<_>>());
        // A script may have come from another flow.
        let moved =
            "ON CONFLICT (id) DO UPDATE SET flow_id = excluded.flow_id WHERE flow_scripts.flow_id <> excluded.flow_id";
        let keep = query(self.dialect.insert("flow_scripts", "#id, #flow_id", "true", moved)).bind(rows.clone());
        keep.execute(&mut *self.transaction).await?;
        let kept = self.dialect.among_ids("$1");
        let remove = query(format!("DELETE FROM flow_scripts WHERE flow_id = $2 AND NOT (id {kept})"));
        remove.bind(rows).bind(flow.id).execute(&mut *self.transaction).await.map(drop)
    }

    /// Keeps the flow from being deleted before the commit. False if it has been.
    pub async fn hold_flow(&mut self, id: i64) -> Result<bool> {
        let hold = query(format!("SELECT id FROM flows WHERE id = $1 {}", self.dialect.for_update())).bind(id);
        Ok(hold.fetch_optional(&mut *self.transaction).await?.is_some())
    }

    /// `Role::Unspecified` takes the share away.
    pub async fn share_flow(&mut self, id: i64, person_id: i64, role: Role) -> Result<()> {
        let share = match role {
            Role::Unspecified => {
                sqlx::query("DELETE FROM flow_shares WHERE flow_id = $1 AND person_id = $2").bind(id).bind(person_id)
            }
            _ => {
                let sql = "INSERT INTO flow_shares (flow_id, person_id, role) VALUES ($1, $2, $3)
                           ON CONFLICT (person_id, flow_id) DO UPDATE SET role = excluded.role";
                sqlx::query(sql).bind(id).bind(person_id).bind(role as i64)
            }
        };
        share.execute(&mut *self.transaction).await.map(drop)
    }

    pub async fn has_editor(&mut self, id: i64) -> Result<bool> {
        let find = sqlx::query("SELECT role FROM flow_shares WHERE flow_id = $1 AND role = $2 LIMIT 1").bind(id);
        Ok(find.bind(Role::Editor as i64).fetch_optional(&mut *self.transaction).await?.is_some())
    }

    /// False if it has gone already.
    pub async fn delete_flow(&mut self, id: i64) -> Result<bool> {
        let delete = sqlx::query("DELETE FROM flows WHERE id = $1").bind(id);
        Ok(delete.execute(&mut *self.transaction).await?.rows_affected() > 0)
    }
}
