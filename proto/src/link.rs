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

use crate::channel::Line;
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

/// Marks a status, in its metadata.
const UNANSWERED: &str = "phaseline-unanswered";
pub const NOT_GRPC: &str = "it answers as a web server, so it may be a coordinator's HTTP port; put the gRPC port in \
                            PHASELINE_URL, which is 7450 unless PHASELINE_LISTEN names another";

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
        let service = service.map_err(|error| failure(&*error.into())).map_result(|answer| only_grpc(answer?));
        Ok(Self(BoxCloneSyncService::new(service)))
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
    /// Under each peer, unless that is in this process.
    lines: Arc<[Arc<Line>]>,
    /// Calls stay with one address until it fails. This counts the moves.
    turn: Arc<AtomicUsize>,
    addresses: Arc<str>,
}

impl Link {
    /// `addresses` is a comma-separated list. Nothing is connected until the first call.
    pub fn remote(addresses: &str, token: &str) -> Result<Self, String> {
        Self::remote_with(addresses, token, &ClientTls::default())
    }

    /// With a private authority or a client certificate, for `https://` addresses.
    pub fn remote_with(addresses: &str, token: &str, tls: &ClientTls) -> Result<Self, String> {
        let lines = addresses.split(',').map(str::trim).filter(|address| !address.is_empty());
        let lines = lines.map(|address| channel::open(address, tls).map(Arc::new)).collect::<Result<Arc<[_]>, _>>()?;
        let peer = |line: Arc<Line>| Peer::new(tower::service_fn(move |call| line.channel().oneshot(call)), token);
        let peers = lines.iter().cloned().map(peer).collect::<Result<Arc<[_]>, _>>()?;
        if peers.is_empty() {
            return Err("no coordinator address was given; write it as http://HOST:7450".into());
        }
        let turn = Arc::new(AtomicUsize::new(fastrand::usize(..peers.len())));
        Ok(Self { peers, lines, turn, addresses: addresses.into() })
    }

    /// A coordinator in this process, called with no socket between.
    pub fn in_process(routes: Routes, token: &str) -> Result<Self, String> {
        Ok(Self {
            peers: [Peer::new(routes, token)?].into(),
            lines: Arc::default(),
            turn: Arc::default(),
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
            // A lone address is tried twice: a call that meets the end of an aged connection is no outage.
            for _ in 0..self.peers.len().max(2) {
                let turn = self.turn.load(Ordering::Relaxed);
                let index = turn % self.peers.len();
                match call(self.peers[index].clone()).await {
                    Err(status) if status.source().is_some() => last = unanswered(status.message()),
                    Err(status) if is_outage(&status) => last = status,
                    answer => return answer.map(Response::into_inner),
                }
                // Another call may have moved on already.
                if self.turn.compare_exchange(turn, turn + 1, Ordering::Relaxed, Ordering::Relaxed).is_ok()
                    && let Some(line) = self.lines.get(index)
                {
                    line.redial();
                }
            }
            if first_failure.get_or_insert_with(Instant::now).elapsed() >= patience {
                return Err(last);
            }
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

/// Counts a call that takes longer than `limit` as an outage.
pub async fn within<T>(limit: Duration, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(unanswered("no answer in time")))
}

/// The coordinator or its database could not be reached. A status with a source was made on this side.
pub fn is_outage(status: &Status) -> bool {
    status.code() == Code::Unavailable || status.source().is_some()
}

/// An outage in which nothing answered, unlike one that a coordinator or the TLS handshake has explained.
pub fn is_unanswered(status: &Status) -> bool {
    status.source().is_some() || status.metadata().contains_key(UNANSWERED)
}

fn unanswered(message: &str) -> Status {
    let mut status = Status::unavailable(message);
    status.metadata_mut().insert(UNANSWERED, 1.into());
    status
}

fn failure(mut error: &(dyn Error + 'static)) -> Status {
    while let Some(source) = error.source() {
        error = source;
    }
    match error.downcast_ref::<std::io::Error>() {
        Some(error) if error.kind() == channel::TLS_FAULT => Status::unavailable(error.to_string()),
        _ => unanswered(&error.to_string()),
    }
}

/// A proxy's own errors, such as 502, keep the meaning that gRPC gives them.
fn only_grpc(response: http::Response<Body>) -> Result<http::Response<Body>, Status> {
    let kind = response.headers().get(http::header::CONTENT_TYPE);
    let is_grpc = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
    let is_web = !is_grpc && matches!(response.status().as_u16(), 200..400 | 404 | 405);
    if is_web { Err(Status::unimplemented(NOT_GRPC)) } else { Ok(response) }
}
