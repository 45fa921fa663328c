//! The gate in front of every call: checks its token and role before its message is read, and its token while it lasts.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::Response;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use phaseline_proto::PROJECT_HEADER;
use phaseline_proto::trace::{self, Scope};
use subtle::ConstantTimeEq;
use tonic::{Code, Status};
use tracing::Span;

use super::roles::{Needs, needs};
use super::{Service, spans};
use crate::access::{Caller, DEFAULT_PROJECT, digest};

/// How often the token of a call that is still open is looked at again.
const RECHECK: Duration = Duration::from_secs(1);

pub struct Gate {
    service: Service,
    owner_digest: String,
    worker_digests: Vec<String>,
}

/// A request that has passed the gate.
pub struct Call<T> {
    pub caller: Caller,
    pub message: T,
    /// Continues the caller's trace.
    pub span: Span,
}

impl<T> Call<T> {
    pub fn new(request: tonic::Request<T>) -> Result<Self, Status> {
        let (_, mut extensions, message) = request.into_parts();
        let (caller, span) = extensions.remove().ok_or_else(|| Status::internal("the call has not passed the gate"))?;
        Ok(Self { caller, message, span })
    }
}

/// The named token of a call, which may end while the call is open. No other token does.
#[derive(Clone, Default)]
pub struct Pass(Option<(Service, String)>);

impl Pass {
    pub fn of<T>(request: &tonic::Request<T>) -> Self {
        request.extensions().get().cloned().unwrap_or_default()
    }

    /// Returns once the token has been revoked or has expired.
    async fn lapse(&self) -> Status {
        let Some((service, digest)) = &self.0 else { return std::future::pending().await };
        loop {
            tokio::time::sleep(RECHECK).await;
            match service.token_holder(digest).await {
                Err(status) if status.code() == Code::Unauthenticated => return status,
                _ => {}
            }
        }
    }

    /// Fails a stream of replies when the token ends.
    pub fn limit<T: Send + 'static>(
        self,
        replies: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> BoxStream<'static, Result<T, Status>> {
        let lapse = stream::once(async move { Some(Err(self.lapse().await)) });
        let replies = replies.map(Some).chain(stream::once(async { None }));
        stream::select(lapse, replies).scan((), |(), reply| std::future::ready(reply)).boxed()
    }
}

/// A call that waits, or holds back its message, gains nothing from having been let in earlier.
pub async fn guard(State(gate): State<Arc<Gate>>, mut request: Request, next: Next) -> Response {
    let scope = Scope::of_caller(text(request.headers(), trace::HEADER));
    let admitted = gate.admit(request.uri().path(), request.headers(), scope.traceparent.as_deref());
    let (caller, span, pass) = match admitted.await {
        Ok(Some(admitted)) => admitted,
        Ok(None) => return next.run(request).await,
        Err(status) => return status.into_http(),
    };
    request.extensions_mut().insert((caller, span.clone()));
    request.extensions_mut().insert(pass.clone());
    let response = tokio::select! {
        biased;
        response = scope.around(next.run(request)) => response,
        status = pass.lapse() => status.into_http(),
    };
    spans::close(&span, &response);
    response
}

impl Service {
    async fn token_holder(&self, digest: &str) -> Result<Caller, Status> {
        let credential = self.stored(self.0.tokens.get(digest, self.0.store.credential(digest))).await?;
        let credential = credential.ok_or_else(|| Status::unauthenticated("the token is not known here"))?;
        if credential.is_revoked || credential.expires_at.is_some_and(|end| end <= self.0.clock.now()) {
            let (token, fate) =
                (&credential.caller.token, if credential.is_revoked { "was revoked" } else { "has expired" });
            return Err(Status::unauthenticated(format!("the token `{token}` {fate}; ask an admin for a new one")));
        }
        Ok(credential.caller.clone())
    }
}

impl Gate {
    pub fn new(service: Service) -> Self {
        let settings = &service.0.settings;
        let worker_digests = settings.worker_tokens.iter().map(|token| digest(token)).collect();
        Self { owner_digest: digest(&settings.admin_token), worker_digests, service }
    }

    fn is_worker(&self, digest: &str) -> bool {
        self.worker_digests.iter().any(|known| same(digest, known))
    }

    async fn admit(
        &self,
        path: &str,
        headers: &HeaderMap,
        traceparent: Option<&str>,
    ) -> Result<Option<(Caller, Span, Pass)>, Status> {
        let (service, method) = path.trim_start_matches('/').split_once('/').unwrap_or_default();
        let needs = needs(service, method).ok_or_else(|| Status::unimplemented("this release has no such call"))?;
        let (caller, pass) = match needs {
            Needs::Nothing => return Ok(None),
            Needs::WorkerToken if self.is_worker(&bearer_digest(headers)?) => return Ok(None),
            Needs::WorkerToken => return Err(Status::unauthenticated("the token is not the workers' token")),
            Needs::Role(_) | Needs::OwnerToken => self.caller(headers).await?,
        };
        match needs {
            Needs::OwnerToken if !caller.is_owner() => {
                return Err(Status::permission_denied(format!(
                    "{method} needs the owner's token, which is the coordinators' PHASELINE_ADMIN_TOKEN"
                )));
            }
            Needs::Role(role) if caller.role < role => {
                let (token, has, needed) = (&caller.token, caller.role.name(), role.name());
                return Err(Status::permission_denied(format!(
                    "the token `{token}` has the role {has}, and {method} needs {needed}; ask an admin for such a token"
                )));
            }
            _ => {}
        }
        Ok(Some((caller, spans::open(&path[1..], needs, traceparent), pass)))
    }

    async fn caller(&self, headers: &HeaderMap) -> Result<(Caller, Pass), Status> {
        let digest = bearer_digest(headers)?;
        let named = headers.get(PROJECT_HEADER).map(|name| String::from_utf8_lossy(name.as_bytes()));
        if same(&digest, &self.owner_digest) {
            if let Some(project) = &named {
                self.service.project(project).await?;
            }
            return Ok((Caller::owner(named.as_deref().unwrap_or(DEFAULT_PROJECT)), Pass(None)));
        }
        let caller = self.service.token_holder(&digest).await?;
        let Caller { token, project, .. } = &caller;
        if named.is_some_and(|named| named != *project) {
            return Err(Status::permission_denied(format!("the token `{token}` is for the project `{project}` alone")));
        }
        Ok((caller, Pass(Some((self.service.clone(), digest)))))
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn bearer_digest(headers: &HeaderMap) -> Result<String, Status> {
    let credentials = text(headers, header::AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
    let token = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| digest(token));
    let sent = headers.contains_key(header::AUTHORIZATION);
    let fault = if sent { "the call's token does not follow the word `Bearer`" } else { "the call has no token" };
    token.ok_or_else(|| Status::unauthenticated(format!("{fault}; send `authorization: Bearer <token>`")))
}

fn same(a: &str, b: &str) -> bool {
    a.as_bytes().ct_eq(b.as_bytes()).into()
}
