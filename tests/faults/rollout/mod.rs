//! Coordinators come and go behind one address, and workers and clients follow them.

mod balancer;
mod replacing;
mod spreading;

use balancer::Balancer;

use super::tools::{Server, Target};
use crate::harness::{Cluster, runtime, until};

/// A cluster whose workers and clients know only the balancer's address.
struct Balanced {
    cluster: Cluster,
    balancer: Balancer,
    target: Target,
}

impl Balanced {
    /// With no process yet.
    fn new(settings: &[(&str, &str)]) -> Self {
        let mut cluster = Cluster::empty();
        settings.iter().for_each(|(name, value)| cluster.set(name, value));
        Self { cluster, balancer: Balancer::start(), target: Target::on(Server::Postgres) }
    }

    /// Returns its gRPC port, once it is ready and gets connections.
    fn add_coordinator(&mut self, overrides: &[(&str, &str)]) -> u16 {
        self.cluster.add_coordinator(overrides);
        self.cluster.set("URL", &self.balancer.url);
        let index = self.cluster.ports.len() - 1;
        until("a coordinator to be ready", || self.is_ready(index));
        self.balancer.add(self.cluster.ports[index]);
        self.cluster.ports[index]
    }

    fn is_ready(&self, coordinator: usize) -> bool {
        let probe = format!("http://127.0.0.1:{}/readyz", self.cluster.http_ports[coordinator]);
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        runtime().block_on(async { client.get(probe).send().await }).is_ok_and(|answer| answer.status().is_success())
    }

    /// It gets connections until its probe has failed.
    fn withdraw_once_unready(&self, coordinator: usize) {
        until("a coordinator to stop being ready", || !self.is_ready(coordinator));
        self.balancer.remove(self.cluster.ports[coordinator]);
    }

    /// Returns the job's id once its query waits at the gate.
    fn submit_to_gate(&self, job: &str) -> String {
        self.target.shut_gate();
        let (before, id) = (self.target.arrivals(), self.cluster.submit(job));
        self.target.await_arrivals(before + 1);
        id
    }
}
