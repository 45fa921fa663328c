//! The services as one token's holder may call them.

use std::time::Duration;

use phaseline_proto::link::{Link, Peer};
use phaseline_proto::v1::Caller;
use tonic::service::Routes;
use tonic::{Response, Status};

pub struct Session(Link);

impl Session {
    /// Fails unless the services take the token, so that nothing is read on behalf of a stranger.
    pub async fn open(services: Routes, token: &str) -> Result<(Self, Caller), Status> {
        let session = Self(Link::in_process(services, token).map_err(Status::unauthenticated)?);
        session.caller().await.map(|caller| (session, caller))
    }

    pub fn in_project(self, project: &str) -> Result<Self, Status> {
        self.0.in_project(project).map(Self).map_err(Status::invalid_argument)
    }

    pub async fn caller(&self) -> Result<Caller, Status> {
        self.call((), async |peer, nothing| peer.access().get_caller(nothing).await).await
    }

    /// Calls once: only the HTTP client knows whether a repeat is safe.
    pub async fn call<R: Clone, T, F>(&self, request: R, call: impl Fn(Peer, R) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.0.call(Duration::ZERO, move |peer| call(peer, request.clone())).await
    }
}
