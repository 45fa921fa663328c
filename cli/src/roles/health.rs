//! `/healthz` and `/readyz`, for both roles.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;

use super::tls::Port;

pub async fn bind(address: SocketAddr, variable: &str) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address} ({variable} names another address)"))
}

/// Serves in the background until the process ends.
pub async fn serve(
    address: SocketAddr,
    tls: Option<Port>,
    others: axum::Router,
    is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
) -> Result<()> {
    let ready = async move || {
        if is_ready() { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
    };
    let paths = others.route("/healthz", get("ok\n")).route("/readyz", get(ready));
    let listener = bind(address, "PHASELINE_HTTP_LISTEN").await?;
    match tls {
        Some(port) => tokio::spawn(axum::serve(port.listen(listener)?, paths).into_future()),
        None => tokio::spawn(axum::serve(listener, paths).into_future()),
    };
    Ok(())
}
