//! A census of the workers and of every project's backlog, shared by all who ask at about the same time.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use phaseline_proto::v1::{Fleet, PoolStatus, WorkerStatus};

use crate::caps::Places;
use crate::store::fleet::TaskGroup;
use crate::sweeper::WORKER_SILENCE;
use crate::time::Time;
use crate::{Context, store};

/// How long a silent worker is still shown.
const REMEMBERED: Duration = Duration::from_secs(300);
/// A census is used for this many times as long as it took, so a long backlog is counted less often.
const REST_FACTOR: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(10);

/// The last census, and until when it is used.
#[derive(Default)]
pub struct LastCensus(tokio::sync::Mutex<Option<(Instant, Arc<Census>)>>);

pub struct Census {
    workers: Vec<WorkerStatus>,
    tasks: Vec<(Standing, TaskGroup)>,
}

enum Standing {
    Running,
    Waiting,
    Held,
}

impl Context {
    pub async fn census(&self) -> store::Result<Arc<Census>> {
        let mut last = self.last_census.0.lock().await;
        if let Some((_, census)) = last.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return Ok(census.clone());
        }
        let started = Instant::now();
        let census = Arc::new(Census { workers: self.workers().await?, tasks: self.tasks().await? });
        *last = Some((Instant::now() + (started.elapsed() * REST_FACTOR).min(LONGEST_REST), census.clone()));
        Ok(census)
    }

    async fn workers(&self) -> store::Result<Vec<WorkerStatus>> {
        let now = self.clock.now();
        let workers = self.store.workers_seen(now - REMEMBERED).await?.into_iter().map(|worker| WorkerStatus {
            name: worker.name,
            pool: worker.pool,
            slots: worker.slots,
            busy_slots: worker.busy_slots,
            seen_at: Some(worker.seen_at.into()),
            live: now.since(worker.seen_at) < WORKER_SILENCE,
        });
        Ok(workers.collect())
    }

    async fn tasks(&self) -> store::Result<Vec<(Standing, TaskGroup)>> {
        let groups = self.store.task_groups().await?;
        let (mut places, mut caps) = (Places::default(), HashMap::new());
        for group in &groups {
            if group.stage == "claimed" || group.settles {
                places.take(&group.project, &group.connection, group.count);
            }
            if !caps.contains_key(&group.project) {
                caps.insert(group.project.clone(), self.caps(&group.project).await?);
            }
        }
        let standing = |group: &TaskGroup| match group.stage.as_str() {
            "claimed" => Standing::Running,
            "held" | "delayed" => Standing::Held,
            _ if group.settles => Standing::Waiting,
            _ if places.full(&group.project, &group.connection, &caps[&group.project]).is_some() => Standing::Held,
            _ => Standing::Waiting,
        };
        Ok(groups.into_iter().map(|group| (standing(&group), group)).collect())
    }
}

impl Census {
    /// With the steps of one project, or of all.
    pub fn fleet(&self, project: Option<&str>) -> Fleet {
        let mut pools = BTreeMap::<&str, PoolStatus>::new();
        for worker in self.workers.iter().filter(|worker| worker.live) {
            let pool = pools.entry(&worker.pool).or_default();
            pool.workers += 1;
            pool.slots += worker.slots;
            pool.busy_slots += worker.busy_slots;
        }
        for (standing, group) in self.tasks.iter().filter(|(_, group)| project.is_none_or(|is| is == group.project)) {
            let (pool, count) = (pools.entry(&group.pool).or_default(), group.count as u64);
            match standing {
                Standing::Running => pool.running += count,
                Standing::Held => pool.held += count,
                Standing::Waiting => {
                    pool.waiting += count;
                    let since = pool.waiting_since.map_or(group.ready_at, Time::from).min(group.ready_at);
                    pool.waiting_since = Some(since.into());
                }
            }
        }
        let pools = pools.into_iter().map(|(name, pool)| PoolStatus { name: name.into(), ..pool }).collect();
        Fleet { pools, workers: self.workers.clone() }
    }
}
