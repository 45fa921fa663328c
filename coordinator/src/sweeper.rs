//! Turns the passing of time into events: retries that are due, lost messages, expired leases and deadlines.
//!
//! Every coordinator sweeps. Two that see the same timer send the same event, and the machine takes the first.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

use futures::future::join_all;
use phaseline_proto::outage::Outage;
use tokio::sync::{Notify, watch};

use crate::Context;
use crate::committer::Command;
use crate::machine::Event;
use crate::store;
use crate::time::Time;

const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const SWEEP_TIMEOUT: Duration = Duration::from_secs(10);
/// Workers beat at least once a second.
pub const WORKER_SILENCE: Duration = Duration::from_secs(3);
const TASK_ROWS_PER_VACUUM: u64 = 10_000;

/// What the sweeper shares with the rest of the coordinator.
#[derive(Default)]
pub struct Timers {
    wake: Notify,
    next_sweep: AtomicI64,
    task_rows: AtomicU64,
    pools: RwLock<HashMap<String, store::Pool>>,
    healthy: watch::Sender<bool>,
}

impl Timers {
    /// Starts out healthy, since the state database has just been opened.
    pub fn new() -> Self {
        Self { healthy: watch::Sender::new(true), ..Self::default() }
    }

    /// How many of a pool's tasks may be in the broker: enough to keep its slots fed, few enough for priority to count.
    pub fn window(&self, pool: &str) -> i64 {
        2 * self.pools().get(pool).map_or(1, |pool| pool.slots)
    }

    /// At the last sweep, another project's task was waiting, or one of this project with a higher priority.
    pub fn is_outranked(&self, pool: &str, project: &str, priority: i32) -> bool {
        let outranks = |(other, top): &(String, i64)| other != project || *top > priority.into();
        self.pools().get(pool).is_some_and(|pool| pool.waiting.iter().any(outranks))
    }

    /// Those that have workers.
    pub fn pool_names(&self) -> Vec<String> {
        self.pools().keys().cloned().collect()
    }

    fn pools(&self) -> RwLockReadGuard<'_, HashMap<String, store::Pool>> {
        self.pools.read().expect("no holder panics")
    }

    /// A commit wrote `task_rows` rows, with a timer among them.
    pub fn note(&self, timer: Option<Time>, task_rows: u64) {
        self.task_rows.fetch_add(task_rows, Ordering::Relaxed);
        if timer.is_some_and(|time| time.0 < self.next_sweep.load(Ordering::Relaxed)) {
            self.wake.notify_one();
        }
    }

    pub fn has_workers(&self, pool: &str) -> bool {
        self.pools().contains_key(pool)
    }

    pub fn worker_seen(&self, pool: &str) {
        if !self.has_workers(pool) {
            self.wake.notify_one();
        }
    }

    /// Whether the last sweep reached the state database, and the coordinator has the secret key.
    pub fn health(&self) -> watch::Receiver<bool> {
        self.healthy.subscribe()
    }
}

pub async fn run(context: Arc<Context>) {
    let (timers, lease) = (&context.timers, context.settings.lease);
    let outage = Outage::new("cannot reach the state database");
    let longest_pause = LONGEST_PAUSE.min(lease / 3);
    // Workers cannot renew a lease while the coordinators or their database are away. So leases only expire once
    // this coordinator has been in unbroken contact for a whole lease.
    let (mut contact_since, mut last_sweep) = (Instant::now(), Instant::now());
    // Or at once, if they belong to an earlier life of this very process.
    let mut expire_at_once = context.settings.role.is_alone();
    loop {
        timers.next_sweep.store((context.clock.now() + 2 * longest_pause).0, Ordering::Relaxed);
        let in_contact = |contact_since: &mut Instant| {
            if last_sweep.elapsed() > longest_pause + lease / 3 {
                *contact_since = Instant::now();
            }
            contact_since.elapsed() >= lease
        };
        let swept =
            tokio::time::timeout(SWEEP_TIMEOUT, sweep(&context, expire_at_once, || in_contact(&mut contact_since)))
                .await;
        if !matches!(swept, Ok(Ok(_))) && !context.settings.role.is_alone() {
            context.store.start_afresh();
        }
        let swept = outage.watch(swept.unwrap_or_else(|_| Err(store::silence())));
        let is_ready = swept.is_some() && context.has_key();
        timers.healthy.send_if_modified(|healthy| std::mem::replace(healthy, is_ready) != *healthy);
        last_sweep = Instant::now();
        match swept {
            Some(_) => expire_at_once = false,
            None => contact_since = last_sweep,
        }

        let now = context.clock.now();
        let pause =
            swept.flatten().map_or(longest_pause, |timer| timer.since(now).clamp(SHORTEST_PAUSE, longest_pause));
        timers.next_sweep.store((now + pause).0, Ordering::Relaxed);
        let _ = tokio::time::timeout(pause, timers.wake.notified()).await;
    }
}

/// Returns the next timer.
async fn sweep(
    context: &Arc<Context>,
    expire_at_once: bool,
    in_contact: impl FnOnce() -> bool,
) -> store::Result<Option<Time>> {
    let (store, scope) = (&context.store, context.scope());
    let now = store.now().await?;
    context.clock.set(now);
    let pools = store.pools(scope, now - WORKER_SILENCE).await?;
    let lines = if scope.is_empty() { store.lines().await? } else { Vec::new() };
    let mut commands = vec![Command::Admit { pools: pools.keys().cloned().collect(), lines }];
    *context.timers.pools.write().expect("no holder panics") = pools;
    store.ready_due_tasks(scope, now, now - WORKER_SILENCE).await?;

    let apply =
        |project, id, event| Command::Apply { project, id, event: Box::new(event), logs: Vec::new(), audit: None };
    let in_contact = in_contact();
    if in_contact || expire_at_once {
        for lease in store.expired_leases(scope, now).await? {
            commands.push(apply(lease.project, lease.job_id, Event::LeaseExpired { token: lease.token }));
        }
    }
    let overdue: BTreeSet<_> = store.jobs_past_deadline(scope, now).await?.into_iter().collect();
    commands
        .extend(overdue.into_iter().map(|(project, id)| apply(project, id, Event::Tick { may_give_up: in_contact })));
    // Whatever is not taken now is found again by the next sweep.
    let _ = tokio::time::timeout(LONGEST_PAUSE, join_all(commands.into_iter().map(|command| context.commit(command))))
        .await;

    if context.timers.task_rows.load(Ordering::Relaxed) >= TASK_ROWS_PER_VACUUM {
        context.timers.task_rows.store(0, Ordering::Relaxed);
        let context = context.clone();
        tokio::spawn(async move { context.store.vacuum_tasks().await });
    }
    store.next_timer(scope, now).await
}
