//! `phaseline worker`.

use std::time::Duration;

use phaseline_proto::link::Link;
use phaseline_worker::{Settings, Worker};

use super::health::Http;
use super::{checked_token, host_and_process};
use crate::args;
use crate::problem::{Exit, Problem, Result};
use crate::signals::Signals;

const HEARTBEAT: Duration = Duration::from_secs(1);

pub async fn serve(args: args::Worker) -> Result<Exit> {
    let mut signals = Signals::interrupt_or_terminate()?;
    phaseline_queue::check_name("pool", &args.pool)?;
    let token = checked_token("PHASELINE_WORKER_TOKEN", &args.cluster.worker_token)?;
    let worker = Worker::new(Settings {
        name: host_and_process(),
        coordinators: Link::remote_with(&args.url, &token, &args.tls.files()).map_err(Problem::new)?,
        queue: args.cluster.queue()?,
        data: args.cluster.data()?,
        pool: args.pool.clone(),
        slots: args.capacity.slots,
        memory_limit: args.capacity.memory_limit(),
        heartbeat: HEARTBEAT,
        local_files: false,
    });
    if let Some(address) = args.http_listen {
        let (probed, scraped) = (worker.clone(), worker.clone());
        let registries = move || std::future::ready(vec![scraped.metrics()]);
        Http::listen(address, None).await?.started(axum::Router::new(), move || probed.is_ready(), registries);
    }
    tracing::info!("working on the pool {} with {} slots", args.pool, args.capacity.slots);
    let told_twice = async {
        signals.next().await;
        tracing::info!("letting running steps finish; a second signal ends them now");
        worker.drain();
        signals.next().await;
    };
    tokio::select! {
        ended = worker.clone().run() => ended.map(|()| Exit::Succeeded).map_err(|refusal| {
            Problem::new(format!("{refusal}; PHASELINE_WORKER_TOKEN must be the same for both"))
        }),
        () = told_twice => Ok(Exit::Cancelled),
    }
}
