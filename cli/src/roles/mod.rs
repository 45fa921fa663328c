//! Wires coordinators and workers to their servers, or to each other.

pub mod coordinator;
pub mod dev;
pub mod embedded;
mod health;
mod metrics;
mod scratch;
mod state_url;
mod tls;
pub mod worker;

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use object_store::ObjectStore;
use phaseline_queue::Queue;
use tokio_util::sync::CancellationToken;

use crate::args::Cluster;

impl Cluster {
    fn queue(&self) -> Result<Queue> {
        Ok(Queue::rabbit(&self.amqp_url, &self.namespace, self.amqp_tls.files())?)
    }

    fn data(&self) -> Result<Arc<dyn ObjectStore>> {
        phaseline_worker::dataset_store(&self.data_url).map_err(|problem| anyhow!("PHASELINE_DATA_URL: {problem}"))
    }

    /// At least one.
    fn worker_tokens(&self) -> Result<Vec<String>> {
        self.worker_token.split(',').map(|token| checked_token("PHASELINE_WORKER_TOKEN", token)).collect()
    }
}

/// Fires once the store has answered, which it is asked to in the background.
fn first_contact(data: Arc<dyn ObjectStore>) -> CancellationToken {
    let reached = CancellationToken::new();
    let signal = reached.clone();
    tokio::spawn(async move {
        phaseline_worker::reach_dataset_store(data.as_ref()).await;
        signal.cancel();
    });
    reached
}

fn checked_token(variable: &str, token: &str) -> Result<String> {
    let token = token.trim();
    let usable = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(usable, "{variable} must be printable ASCII with no spaces; make one with `openssl rand -hex 24`");
    Ok(token.into())
}

fn host_and_process() -> String {
    let host = std::env::var("HOSTNAME").or_else(|_| std::fs::read_to_string("/proc/sys/kernel/hostname"));
    format!("{}:{}", host.as_deref().unwrap_or("worker").trim(), std::process::id())
}
