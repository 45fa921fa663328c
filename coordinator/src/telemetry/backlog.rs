//! Each pool's work and slots, as the state database has them. Every coordinator gives the same figures.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use phaseline_proto::v1::PoolStatus;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use tokio::sync::Mutex;

use crate::Context;
use crate::time::Time;

/// Scrapes within this time share one reading.
const FRESH_FOR: Duration = Duration::from_secs(2);
const READ_TIMEOUT: Duration = Duration::from_secs(2);
const MOST_POOLS: usize = 100;
/// No pool can have this name.
const OTHERS: &str = "(other)";

type Pools = BTreeMap<String, PoolStatus>;

#[derive(Default)]
pub struct Backlog(Mutex<Reading>);

#[derive(Default)]
struct Reading {
    tried_at: Option<Instant>,
    is_known: bool,
    pools: Pools,
}

/// While the database is away the pools' series are absent, since an autoscaler would act on a zero or an old figure.
pub async fn register(context: &Arc<Context>, registry: &mut Registry) {
    // A scraper that hangs up must not throw the reading away.
    let pools = tokio::spawn(fresh(context.clone())).await.ok().flatten();
    let is_known = ConstGauge::new(i64::from(pools.is_some()));
    registry.register("backlog_known", "1 if the state database gave the figures of the pools", is_known);
    let (Some(pools), now) = (pools, context.clock.now()) else { return };
    let mut gauge = |name: &str, help: &str, value: &dyn Fn(&PoolStatus) -> f64| {
        let family = Family::<[(&str, String); 1], Gauge<f64, AtomicU64>>::default();
        pools.iter().for_each(|(pool, load)| _ = family.get_or_create(&[("pool", pool.clone())]).set(value(load)));
        registry.register(name, help, family);
    };
    gauge("backlog_steps", "Steps that another worker could take now", &|load| load.waiting as f64);
    gauge("backlog_age_seconds", "How long the oldest of the backlog has waited", &|load| {
        load.waiting_since.map_or(0.0, |since| now.since(since.into()).as_secs_f64())
    });
    gauge("held_steps", "Steps that wait for a cap or for a retry's pause", &|load| load.held as f64);
    gauge("pool_workers", "Live workers", &|load| load.workers.into());
    gauge("pool_slots", "Slots of live workers", &|load| load.slots.into());
    gauge("pool_busy_slots", "Slots of live workers that are in use", &|load| load.busy_slots.into());
}

async fn fresh(context: Arc<Context>) -> Option<Pools> {
    let mut reading = context.metrics.backlog.0.lock().await;
    if reading.tried_at.is_none_or(|at| at.elapsed() > FRESH_FOR) {
        let found = tokio::time::timeout(READ_TIMEOUT, context.census()).await.ok().and_then(Result::ok);
        (reading.tried_at, reading.is_known) = (Some(Instant::now()), found.is_some());
        if let Some(census) = found {
            let pools = census.fleet(None).pools.into_iter().map(|pool| (pool.name.clone(), pool));
            reading.pools = bounded(pools.collect(), &reading.pools);
        }
    }
    (reading.is_known && *context.timers.health().borrow()).then(|| reading.pools.clone())
}

/// A pool that has emptied stays at zero while there is room. Those with workers keep their names first.
fn bounded(mut found: Pools, earlier: &Pools) -> Pools {
    for name in earlier.keys().map(String::as_str).chain(["default"]).filter(|name| *name != OTHERS) {
        found.entry(name.into()).or_default();
    }
    let mut ranked = Vec::from_iter(found);
    ranked.sort_by_key(|(name, load)| {
        Reverse((name == "default", load.workers > 0, load.waiting + load.held > 0, earlier.contains_key(name)))
    });
    let mut others = PoolStatus::default();
    for (_, load) in ranked.drain(MOST_POOLS.min(ranked.len())..) {
        others.workers += load.workers;
        others.slots += load.slots;
        others.busy_slots += load.busy_slots;
        others.waiting += load.waiting;
        others.held += load.held;
        others.waiting_since =
            others.waiting_since.into_iter().chain(load.waiting_since).min_by_key(|since| Time::from(*since));
    }
    ranked.into_iter().chain([(OTHERS.into(), others)]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pools_past_the_limit_are_summed_and_those_with_workers_keep_their_names() {
        let mut found: Pools =
            (0..500).map(|n| (format!("p{n}"), PoolStatus { waiting: 1, ..PoolStatus::default() })).collect();
        found.insert("staffed".into(), PoolStatus { workers: 1, ..PoolStatus::default() });
        let pools = bounded(found, &Pools::new());
        assert_eq!(pools.len(), MOST_POOLS + 1);
        assert!(pools.contains_key("default") && pools.contains_key("staffed"));
        assert_eq!(pools.values().map(|load| load.waiting).sum::<u64>(), 500);

        let emptied = bounded(Pools::new(), &pools);
        assert!(emptied.keys().eq(pools.keys()) && emptied.values().all(|load| load.waiting == 0));
    }
}
