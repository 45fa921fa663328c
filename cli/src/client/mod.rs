//! The command's side of the gRPC service, whether the coordinator is remote or in this process.

mod files;
pub mod flows;
mod follow;
pub mod input;
pub mod job_file;
mod logs;

use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

pub use follow::OnInterrupt;
pub use logs::SeenLines;
use phaseline_proto::link::{Link, NOT_GRPC, Peer, is_outage, is_unanswered};
use phaseline_proto::v1::{Connection, GetJobRequest, Job, ListConnectionsRequest};
use tonic::{Code, Response, Status};

use crate::args::{JobRef, Server};
use crate::home::{DEV_LOCK, Home};
use crate::problem::{Problem, Result};
use crate::roles::embedded::Embedded;

pub const DEFAULT_URL: &str = "http://127.0.0.1:7450";

/// Long enough for a failover, short enough for a mistyped address.
const PATIENCE: Duration = Duration::from_secs(3);
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Client {
    link: Link,
}

/// A job, and the coordinator that has it.
pub struct Found {
    pub client: Client,
    pub job: Job,
    /// For a job of `phaseline run`.
    pub local: Option<(Home, Embedded)>,
}

impl Client {
    pub fn new(link: Link) -> Self {
        Self { link }
    }

    pub fn remote(server: &Server) -> Result<Self> {
        let url = given(&server.url).unwrap_or(DEFAULT_URL);
        let on_this_machine = |address: &str| {
            let host = address
                .trim()
                .trim_start_matches("http://")
                .trim_start_matches("https://")
                .rsplit_once(':')
                .map(|(host, _)| host);
            matches!(host, Some("127.0.0.1" | "localhost" | "[::1]"))
        };
        let dev_token = || {
            Home::find(&server.home)
                .ok()
                .filter(|home| home.is_locked(DEV_LOCK))?
                .dev_token()
                .filter(|_| url.split(',').all(on_this_machine))
        };
        let token = given(&server.token).map(String::from).or_else(dev_token).ok_or_else(|| {
            Problem::new(format!(
                "there is no token for {url}; set PHASELINE_URL and PHASELINE_TOKEN for a cluster, or start `phaseline dev`"
            ))
        })?;
        let mut link = Link::remote_with(url, &token, &server.tls.files()).map_err(Problem::new)?;
        if let Some(project) = given(&server.project) {
            link = link.in_project(project).map_err(Problem::new)?;
        }
        Ok(Self::new(link))
    }

    /// Looks among this user's own runs first.
    pub async fn find(JobRef { id, server }: &JobRef) -> Result<Found> {
        let request = GetJobRequest { id: id.clone() };
        let get = async |peer: Peer| peer.jobs().get_job(request.clone()).await;
        let local = match Home::find(&server.home).ok().filter(|home| home.runs_database().exists()) {
            None => None,
            Some(home) => match Embedded::onlooker(&home).await {
                Ok(embedded) => Some((home, embedded)),
                // A damaged file here must not keep anyone from a job on the cluster.
                Err(_) if server.is_meant() => None,
                Err(error) => return Err(error.into()),
            },
        };
        if let Some((home, embedded)) = local {
            let client = embedded.client.clone();
            match client.try_call(get).await {
                Ok(job) => return Ok(Found { client, job, local: Some((home, embedded)) }),
                Err(status) if status.code() == Code::NotFound && server.is_meant() => {}
                Err(status) if status.code() == Code::NotFound => {
                    return Err(Problem::new(
                        "`phaseline run` has kept no job with that id; if it was submitted, start `phaseline dev` or set \
                         PHASELINE_URL and PHASELINE_TOKEN",
                    ));
                }
                Err(status) => return Err(client.problem(&status)),
            }
        }
        let client = Self::remote(server)?;
        Ok(Found { job: client.call(get).await?, client, local: None })
    }

    pub async fn try_call<T, F>(&self, call: impl FnMut(Peer) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.link.call(PATIENCE, call).await
    }

    pub async fn connections(&self) -> Result<Vec<Connection>> {
        let listed =
            self.call(async |peer| peer.connections().list_connections(ListConnectionsRequest {}).await).await?;
        Ok(listed.connections)
    }

    pub async fn call<T, F>(&self, call: impl FnMut(Peer) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.try_call(call).await.map_err(|status| self.problem(&status))
    }

    pub fn problem(&self, status: &Status) -> Problem {
        let (addresses, message) = (self.link.addresses(), status.message());
        Problem::new(match status.code() {
            _ if is_unanswered(status) && addresses.split(',').all(speaks_http_1) => {
                format!("cannot use {addresses}: {NOT_GRPC}")
            }
            _ if is_unanswered(status) => {
                format!(
                    "no coordinator is available at {addresses}: {message}; check that one runs there, or set PHASELINE_URL"
                )
            }
            _ if is_outage(status) => format!("cannot use {addresses}: {message}"),
            Code::Unauthenticated => format!("{addresses} refused the call: {message}; check PHASELINE_TOKEN"),
            Code::Unimplemented if message == NOT_GRPC => format!("cannot use {addresses}: {message}"),
            Code::Unimplemented => {
                format!("{addresses} is not a Phaseline coordinator of this release; check PHASELINE_URL")
            }
            _ => message.into(),
        })
    }
}

/// A server of HTTP/1 hangs up on gRPC with no word of why, so it is asked in its own language.
fn speaks_http_1(address: &str) -> bool {
    let probe = || {
        let place = address.trim().trim_start_matches("http://").trim_end_matches('/');
        let mut places = place.to_socket_addrs().ok()?;
        let mut socket = places.find_map(|place| TcpStream::connect_timeout(&place, PROBE_TIMEOUT).ok())?;
        socket.set_read_timeout(Some(PROBE_TIMEOUT)).ok()?;
        socket.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").ok()?;
        let mut start = [0; 7];
        socket.read_exact(&mut start).ok().map(|()| start)
    };
    probe() == Some(*b"HTTP/1.")
}

/// A variable that is set to nothing is not set.
fn given(setting: &Option<String>) -> Option<&str> {
    setting.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

impl Server {
    /// The user has named a cluster, or has `phaseline dev` running.
    pub fn is_meant(&self) -> bool {
        given(&self.url).or(given(&self.token)).is_some()
            || Home::find(&self.home).is_ok_and(|home| home.is_locked(DEV_LOCK))
    }
}
