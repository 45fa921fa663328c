//! The jobs of flows. Every list has the oldest first.

use crate::store::listing::{Summary, summary};
use crate::store::schedules::{StoredSchedule, tick_key};
use crate::store::{Result, Store, ids, keys, query};

const SELECT: &str = "SELECT id, name, pool, revision, status, origin FROM jobs";

impl Store {
    /// The newest of each flow.
    pub async fn latest_jobs(&self, flow_ids: &[i64]) -> Result<Vec<Summary>> {
        let among = self.dialect.among_ids("$1");
        // Only the index by flow fits this range and order.
        let newest = "SELECT j.id FROM jobs j WHERE j.flow_id >= f.id AND j.flow_id <= f.id
                      ORDER BY j.flow_id DESC, j.id DESC LIMIT 1";
        let read = query(format!("{SELECT} WHERE id IN (SELECT ({newest}) FROM flows f WHERE f.id {among})"));
        read.bind(ids(flow_ids)).fetch_all(&self.pool()).await?.iter().map(summary).collect()
    }

    /// Of each schedule, the job that it made last and the one that a backfill did.
    pub async fn latest_tick_jobs(&self, schedules: &[StoredSchedule]) -> Result<Vec<Summary>> {
        let ticks: Vec<_> = schedules.iter().filter_map(|it| Some(tick_key(it.flow_id, it.mark.last_tick?))).collect();
        let (by_key, by_id) = (self.dialect.among_keys("$1"), self.dialect.among_keys("$2"));
        let read = query(format!(
            "{SELECT} WHERE idempotency_key IS NOT NULL AND idempotency_key {by_key}
             UNION ALL {SELECT} WHERE id {by_id} ORDER BY 1"
        ));
        let filled = keys(schedules.iter().filter_map(|it| it.last_filled.as_deref()));
        let rows = read.bind(keys(ticks.iter().map(String::as_str))).bind(filled).fetch_all(&self.pool()).await?;
        rows.iter().map(summary).collect()
    }

    /// Those that have not ended.
    pub async fn open_jobs(&self, flow_id: i64) -> Result<Vec<Summary>> {
        let read = query(format!("{SELECT} WHERE flow_id = $1 AND finished_at IS NULL ORDER BY id")).bind(flow_id);
        read.fetch_all(&self.pool()).await?.iter().map(summary).collect()
    }
}
