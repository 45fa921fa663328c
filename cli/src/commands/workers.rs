//! `phaseline workers`.

use phaseline_proto::json;
use phaseline_proto::v1::{PoolStatus, WorkerStatus};
use serde_json::{Value, json};

use crate::args::Listing;
use crate::client::Client;
use crate::display::{self, printable, units};
use crate::problem::{Exit, Result};

pub async fn workers(args: Listing) -> Result<Exit> {
    let fleet = Client::remote(&args.server)?.call(async |peer| peer.fleet().get_fleet(()).await).await?;
    let (pools, workers) = (fleet.pools.iter(), fleet.workers.iter());
    if args.json {
        let (pools, workers): (Value, Value) = (pools.map(pool_object).collect(), workers.map(worker_object).collect());
        display::to_stdout(&json::text(&json!({"pools": pools, "workers": workers})));
        return Ok(Exit::Succeeded);
    }
    let headings = ["POOL", "WORKERS", "BUSY", "RUNNING", "WAITING", "HELD", "LONGEST WAIT"];
    display::table(&headings, pools.clone().map(pool_row), &[1, 2, 3, 4, 5, 6]);
    display::to_stdout("\n");
    display::table(&["WORKER", "POOL", "BUSY", "STATE"], workers.map(worker_row), &[2]);
    for pool in pools.filter(|pool| pool.workers == 0) {
        display::warn(&format!("no worker of the pool `{}` is running, so its steps wait", pool.name));
    }
    Ok(Exit::Succeeded)
}

fn pool_object(pool: &PoolStatus) -> Value {
    json::without_nulls(json!({
        "name": pool.name, "workers": pool.workers, "slots": pool.slots, "busy_slots": pool.busy_slots,
        "running": pool.running, "waiting": pool.waiting, "held": pool.held,
        "waiting_since": json::time(pool.waiting_since),
    }))
}

fn worker_object(WorkerStatus { name, pool, slots, busy_slots, seen_at, live }: &WorkerStatus) -> Value {
    let seen_at = json::time(*seen_at);
    json!({"name": name, "pool": pool, "slots": slots, "busy_slots": busy_slots, "seen_at": seen_at, "live": live})
}

fn pool_row(pool: &PoolStatus) -> Vec<String> {
    let [running, waiting, held] = [pool.running, pool.waiting, pool.held].map(|count| count.to_string());
    let (busy, longest) = (format!("{}/{}", pool.busy_slots, pool.slots), units::span(pool.waiting_since, None));
    vec![printable(&pool.name), pool.workers.to_string(), busy, running, waiting, held, longest]
}

fn worker_row(worker: &WorkerStatus) -> Vec<String> {
    let state = if worker.live { "live".into() } else { format!("silent for {}", units::span(worker.seen_at, None)) };
    vec![printable(&worker.name), printable(&worker.pool), format!("{}/{}", worker.busy_slots, worker.slots), state]
}
