//! Saved flows, with their versions, scripts and shares.

use phaseline_proto::v1::Role;
use sqlx::Row;

use super::tokens::role;
use super::{Result, Store};
use crate::access::{Caller, EVERYONE};

impl Store {
    /// What `caller` may do with a flow of their own project: no more than both their token and their share allow.
    pub async fn flow_access(&self, caller: &Caller, flow_id: i64) -> Result<Role> {
        if caller.is_admin() {
            return Ok(Role::Admin);
        }
        let sql = "SELECT coalesce(max(role), 0) FROM flow_shares WHERE flow_id = $1 AND person_id IN ($2, $3)";
        let shared = sqlx::query(sql).bind(flow_id).bind(caller.person.id).bind(EVERYONE);
        Ok(role(shared.fetch_one(&self.pool()).await?.try_get(0)?).min(caller.role))
    }
}
