//! The HTTP listener of every role, with `/healthz`, `/readyz` and `/metrics`.
//!
//! The threads that answer are those that pass the role's messages, so `/healthz` falls silent just when they are stuck.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::Request;
use axum::http::uri::Scheme;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::serve::Listener;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tower::ServiceExt;

use super::metrics;
use super::tls::Port;

/// For a request's headers to arrive, on a new connection or after the last answer.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves in the background until the process ends. It is alive at once, and not ready until [`Http::started`].
pub struct Http(Arc<OnceLock<Router>>);

pub async fn bind(address: SocketAddr, variable: &str) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address} ({variable} names another address)"))
}

fn not_ready() -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, "not ready\n").into_response()
}

impl Http {
    pub async fn listen(address: SocketAddr, tls: Option<Port>) -> Result<Self> {
        let started = Arc::new(OnceLock::<Router>::new());
        let (http, scheme) = (Self(started.clone()), if tls.is_some() { Scheme::HTTPS } else { Scheme::HTTP });
        let pass_on = async move |mut request: Request| {
            request.extensions_mut().insert(scheme);
            match started.get().cloned() {
                Some(paths) => paths.oneshot(request).await.into_response(),
                None => not_ready(),
            }
        };
        let paths = Router::new().route("/healthz", get("ok\n")).fallback(pass_on);
        let listener = bind(address, "PHASELINE_HTTP_LISTEN").await?;
        match tls {
            Some(port) => tokio::spawn(accept(port.listen(listener)?, paths)),
            None => tokio::spawn(accept(listener, paths)),
        };
        Ok(http)
    }

    pub fn started<F: Future<Output = Vec<Registry>> + Send + 'static>(
        self,
        others: Router,
        is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
        registries: impl Fn() -> F + Clone + Send + Sync + 'static,
    ) {
        let is_ready_too = is_ready.clone();
        let ready = async move || if is_ready() { "ok\n".into_response() } else { not_ready() };
        let scrape = async move || {
            let registries = registries().await;
            ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::text(registries, is_ready_too()))
        };
        let _ = self.0.set(others.route("/readyz", get(ready)).route("/metrics", get(scrape)));
    }
}

async fn accept(mut listener: impl Listener, paths: Router) {
    let mut server = auto::Builder::new(TokioExecutor::new()).http1_only();
    server.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    loop {
        let (socket, _) = listener.accept().await;
        let connection = server.serve_connection(TokioIo::new(socket), TowerToHyperService::new(paths.clone()));
        tokio::spawn(connection.into_owned());
    }
}
