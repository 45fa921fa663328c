//! The way to a set of equal coordinators: calls carry the token and the trace, and fail over.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::time::Instant;
use tonic::body::Body;
use tonic::codegen::{StdError, http};
use tonic::service::Routes;
use tonic::{Code, Response, Status};
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceExt};

use crate::tls::ClientTls;
use crate::v1::access_service_client::AccessServiceClient;
use crate::v1::connection_service_client::ConnectionServiceClient;
use crate::v1::fleet_service_client::FleetServiceClient;
use crate::v1::flow_service_client::FlowServiceClient;
use crate::v1::job_service_client::JobServiceClient;
use crate::v1::schedule_service_client::ScheduleServiceClient;
use crate::v1::script_service_client::ScriptServiceClient;
use crate::v1::settings_service_client::SettingsServiceClient;
use crate::v1::webhook_service_client::WebhookServiceClient;
use crate::v1::worker_service_client::WorkerServiceClient;
use crate::{channel, trace};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

type Transport = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;

/// One coordinator.
#[derive(Clone)]
pub struct Peer(Transport);

impl Peer {
    fn new<S>(service: S, token: &str) -> Result<Self, String>
    where
        S: Service<http::Request<Body>, Response = http::Response<Body>> + Clone + Send + Sync + 'static,
        S::Future: Send,
        S::Error: Into<StdError>,
    {
        let mut bearer = http::HeaderValue::from_str(&format!("Bearer {}", token.trim()))
            .map_err(|_| "the token holds a character that is not printable ASCII")?;
        bearer.set_sensitive(true);
        let service = service.map_request(move |mut request: http::Request<Body>| {
            request.headers_mut().insert(http::header::AUTHORIZATION, bearer.clone());
            if let Some(Ok(parent)) = trace::traceparent(&tracing::Span::current()).map(http::HeaderValue::try_from) {
                request.headers_mut().insert(trace::HEADER, parent);
            }
            request
        });
        Ok(Self(BoxCloneSyncService::new(service.map_err(|error| Status::unavailable(root_cause(&*error.into()))))))
    }

    pub fn jobs(self) -> JobServiceClient<Transport> {
        JobServiceClient::new(self.0).max_decoding_message_size(usize::MAX)
    }

    pub fn flows(self) -> FlowServiceClient<Transport> {
        FlowServiceClient::new(self.0).max_decoding_message_size(usize::MAX)
    }

    pub fn schedules(self) -> ScheduleServiceClient<Transport> {
        ScheduleServiceClient::new(self.0).max_decoding_message_size(usize::MAX)
    }

    pub fn scripts(self) -> ScriptServiceClient<Transport> {
        ScriptServiceClient::new(self.0).max_decoding_message_size(usize::MAX)
    }

    pub fn access(self) -> AccessServiceClient<Transport> {
        AccessServiceClient::new(self.0).max_decoding_message_size(usize::MAX)
    }

    pub fn settings(self) -> SettingsServiceClient<Transport> {
        SettingsServiceClient::new(self.0).max_decoding_message_size(usize::MAX)
    }

    pub fn fleet(self) -> FleetServiceClient<Transport> {
        FleetServiceClient::new(self.0)
    }

    pub fn webhooks(self) -> WebhookServiceClient<Transport> {
        WebhookServiceClient::new(self.0)
    }

    pub fn connections(self) -> ConnectionServiceClient<Transport> {
        ConnectionServiceClient::new(self.0)
    }

    pub fn workers(self) -> WorkerServiceClient<Transport> {
        WorkerServiceClient::new(self.0).max_decoding_message_size(usize::MAX)
    }
}

#[derive(Clone)]
pub struct Link {
    peers: Arc<[Peer]>,
    /// Calls stay with one coordinator until it fails.
    current: Arc<AtomicUsize>,
    addresses: Arc<str>,
}

impl Link {
    /// `addresses` is a comma-separated list. Nothing is connected until the first call.
    pub fn remote(addresses: &str, token: &str) -> Result<Self, String> {
        Self::remote_with(addresses, token, &ClientTls::default())
    }

    /// With a private authority or a client certificate, for `https://` addresses.
    pub fn remote_with(addresses: &str, token: &str, tls: &ClientTls) -> Result<Self, String> {
        let peers = addresses.split(',').map(str::trim).filter(|address| !address.is_empty());
        let peers = peers.map(|address| Peer::new(channel::open(address, tls)?, token));
        let peers = peers.collect::<Result<Arc<[_]>, _>>()?;
        if peers.is_empty() {
            return Err("no coordinator address was given; write it as http://HOST:7450".into());
        }
        let current = Arc::new(AtomicUsize::new(fastrand::usize(..peers.len())));
        Ok(Self { peers, current, addresses: addresses.into() })
    }

    /// A coordinator in this process, called with no socket between.
    pub fn in_process(routes: Routes, token: &str) -> Result<Self, String> {
        Ok(Self {
            peers: [Peer::new(routes, token)?].into(),
            current: Arc::default(),
            addresses: "this process".into(),
        })
    }

    /// For the owner's token, which belongs to no one project.
    pub fn in_project(self, project: &str) -> Result<Self, String> {
        let project = http::HeaderValue::from_str(project).map_err(|_| "that is not a project's name")?;
        let name_project = move |mut request: http::Request<Body>| {
            request.headers_mut().insert(crate::PROJECT_HEADER, project.clone());
            request
        };
        let peer = |peer: &Peer| Peer(BoxCloneSyncService::new(peer.0.clone().map_request(name_project.clone())));
        Ok(Self { peers: self.peers.iter().map(peer).collect(), ..self })
    }

    pub fn addresses(&self) -> &str {
        &self.addresses
    }

    /// Repeats `call`, on each coordinator in turn, while none has answered and `patience` lasts.
    pub async fn call<T, F>(&self, patience: Duration, mut call: impl FnMut(Peer) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (mut first_failure, mut pause) = (None, FIRST_PAUSE);
        loop {
            let mut last = Status::ok("");
            for _ in 0..self.peers.len() {
                let index = self.current.load(Ordering::Relaxed);
                match call(self.peers[index].clone()).await {
                    Err(status) if is_outage(&status) => last = status,
                    answer => return answer.map(Response::into_inner),
                }
                let next = (index + 1) % self.peers.len();
                // Another call may have moved on already.
                let _ = self.current.compare_exchange(index, next, Ordering::Relaxed, Ordering::Relaxed);
            }
            if first_failure.get_or_insert_with(Instant::now).elapsed() >= patience {
                return Err(Status::unavailable(last.message()));
            }
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

/// Counts a call that takes longer than `limit` as an outage.
pub async fn within<T>(limit: Duration, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(Status::unavailable("no answer in time")))
}

/// The coordinator or its database could not be reached. A status with a source was made on this side.
pub fn is_outage(status: &Status) -> bool {
    status.code() == Code::Unavailable || status.source().is_some()
}

fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
