//! A gRPC proxy between a worker and a coordinator, which holds a chosen claim or report, or turns calls away.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use phaseline_proto::link::{Link, Peer};
use phaseline_proto::v1::item::Kind;
use phaseline_proto::v1::worker_service_server::{WorkerService, WorkerServiceServer};
use phaseline_proto::v1::{ExchangeRequest, ExchangeResponse, HeartbeatRequest, HeartbeatResponse, Item};
use tokio::task::JoinHandle;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use super::{Hold, Side};
use crate::harness::{Cluster, runtime};

type Choice = fn(&Item) -> bool;

pub fn is_claim(item: &Item) -> bool {
    matches!(item.kind, Some(Kind::Claim(_)))
}

pub fn is_report(item: &Item) -> bool {
    matches!(item.kind, Some(Kind::Report(_)))
}

pub struct Relay {
    pub url: String,
    faults: Arc<Mutex<Faults>>,
    serving: JoinHandle<Result<(), tonic::transport::Error>>,
}

#[derive(Default)]
struct Faults {
    trap: Option<(Side, Choice, Hold)>,
    /// Jobs that came by while no trap was set. A late copy of one's message can still cause a claim.
    earlier_jobs: HashSet<String>,
    no_exchanges: bool,
    no_heartbeats: bool,
}

impl Faults {
    fn spring(&mut self, items: &[Item]) -> Option<(Side, Choice, Hold)> {
        let job = |item: &Item| item.attempt.clone().unwrap().job_id;
        if self.trap.is_none() {
            self.earlier_jobs.extend(items.iter().map(job));
        }
        let mut new = items.iter().filter(|item| !self.earlier_jobs.contains(&job(item)));
        self.trap.take_if(|(_, chosen, _)| new.any(*chosen))
    }
}

impl Relay {
    pub fn before(cluster: &Cluster) -> Self {
        let _inside = runtime().enter();
        let coordinators = Link::remote(cluster.setting("URL"), cluster.setting("WORKER_TOKEN")).unwrap();
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true));
        let (url, faults) = (format!("http://{}", incoming.local_addr().unwrap()), Arc::default());
        let service = WorkerServiceServer::new(Forwarder { coordinators, faults: Arc::clone(&faults) });
        Self { url, faults, serving: tokio::spawn(Server::builder().serve_with_incoming(service, incoming)) }
    }

    /// Holds the next call with a chosen item of a new job, or its reply. Heartbeats go on.
    pub fn hold(&self, side: Side, choice: Choice) -> Hold {
        let hold = Hold::default();
        self.faults.lock().unwrap().trap = Some((side, choice, hold.clone()));
        hold
    }

    pub fn cut_off(&self) {
        let mut faults = self.faults.lock().unwrap();
        (faults.no_exchanges, faults.no_heartbeats) = (true, true);
    }

    /// Without heartbeats the worker gets no order to stop, so nothing but receipts and tokens fences it.
    pub fn restore_exchanges(&self) {
        self.faults.lock().unwrap().no_exchanges = false;
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.serving.abort();
    }
}

struct Forwarder {
    coordinators: Link,
    faults: Arc<Mutex<Faults>>,
}

fn lost() -> Status {
    Status::unavailable("lost on the way")
}

#[tonic::async_trait]
impl WorkerService for Forwarder {
    async fn exchange(&self, request: Request<ExchangeRequest>) -> Result<Response<ExchangeResponse>, Status> {
        let request = request.into_inner();
        let trap = match &mut *self.faults.lock().unwrap() {
            Faults { no_exchanges: true, .. } => return Err(lost()),
            faults => faults.spring(&request.items),
        };
        let passes = async |here| match &trap {
            Some((side, _, hold)) if *side == here => hold.keep().await.then_some(()).ok_or_else(lost),
            _ => Ok(()),
        };
        passes(Side::Request).await?;
        let call = |peer: Peer| async { peer.workers().exchange(request.clone()).await };
        let response = self.coordinators.call(Default::default(), call).await?;
        passes(Side::Reply).await.map(|()| Response::new(response))
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Result<Response<HeartbeatResponse>, Status> {
        if self.faults.lock().unwrap().no_heartbeats {
            return Err(lost());
        }
        let call = |peer: Peer| async { peer.workers().heartbeat(request.get_ref().clone()).await };
        self.coordinators.call(Default::default(), call).await.map(Response::new)
    }
}
