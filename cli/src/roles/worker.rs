//! `phaseline worker`.

use std::time::Duration;

use phaseline_proto::link::Link;
use phaseline_worker::{Settings, Worker};

use super::health::Http;
use super::scratch::Scratch;
use super::{first_contact, host_and_process};
use crate::args;
use crate::problem::{Exit, Problem, Result};
use crate::signals::Signals;

const HEARTBEAT: Duration = Duration::from_secs(1);

pub async fn serve(args: args::Worker) -> Result<Exit> {
    let mut signals = Signals::interrupt_or_terminate()?;
    phaseline_queue::check_name("pool", &args.pool)?;
    let (tokens, data) = (args.cluster.worker_tokens()?, args.cluster.data()?);
    let scratch = Scratch::start();
    let worker = Worker::new(Settings {
        name: host_and_process(),
        coordinators: Link::remote_with(&args.url, &tokens[0], &args.tls.files()).map_err(Problem::new)?,
        queue: args.cluster.queue()?,
        data: data.clone(),
        pool: args.pool.clone(),
        slots: args.capacity.slots,
        memory_limit: args.capacity.memory_limit(),
        spill_folder: scratch.as_ref().map(Scratch::path),
        heartbeat: HEARTBEAT,
        local_files: false,
    });
    let data_reached = first_contact(data);
    if let Some(address) = args.http_listen {
        let (probed, scraped) = (worker.clone(), worker.clone());
        let registries = move || std::future::ready(vec![scraped.metrics()]);
        let is_ready = move || probed.is_ready() && data_reached.is_cancelled();
        Http::listen(address, None).await?.started(axum::Router::new(), is_ready, registries);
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
            Problem::new(format!("{refusal}; the first in its PHASELINE_WORKER_TOKEN must be among the coordinator's"))
        }),
        () = told_twice => Ok(Exit::Cancelled),
    }
}
