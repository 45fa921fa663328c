//! `phaseline coordinator`.

use std::time::Duration;

use anyhow::ensure;
use futures::FutureExt;
use phaseline_coordinator::{Coordinator, Database, Role, SecretKey, Settings};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use super::tls::Port;
use super::{checked_token, health, state_url};
use crate::args::{self, Listen};
use crate::problem::{Exit, Problem, Result};
use crate::signals::Signals;

/// For calls under way at shutdown. Their callers repeat them elsewhere anyway.
const CLOSING_TIME: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(60);

pub async fn serve(args: args::Coordinator) -> Result<Exit> {
    args.listen.check()?;
    let mut signals = Signals::interrupt_or_terminate()?;
    let mut coordinator = Coordinator::start(settings(&args)?).await.map_err(state_url::explain)?;
    listen(&mut coordinator, &args.listen, signals.next()).await?;
    let _ = tokio::time::timeout(CLOSING_TIME, coordinator.stop()).await;
    Ok(Exit::Succeeded)
}

fn settings(args: &args::Coordinator) -> anyhow::Result<Settings> {
    let admin_token = checked_token("PHASELINE_ADMIN_TOKEN", &args.admin_token)?;
    let worker_token = checked_token("PHASELINE_WORKER_TOKEN", &args.cluster.worker_token)?;
    ensure!(admin_token != worker_token, "PHASELINE_ADMIN_TOKEN and PHASELINE_WORKER_TOKEN must differ");
    Ok(Settings {
        role: Role::Replica,
        database: Database::Postgres(state_url::checked(&args.database_url)?),
        secret_key: SecretKey::from_hex(&args.secret_key).map_err(anyhow::Error::msg)?,
        queue: args.cluster.queue()?,
        data: args.cluster.data()?,
        admin_token,
        worker_token,
        lease: args.lease,
        settle_timeout: args.keeping.settle_timeout,
        retention: args.keeping.retention,
    })
}

impl Listen {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        if let Some(port) = self.grpc_tls() {
            return port.acceptor().map(drop).map_err(anyhow::Error::msg);
        }
        for address in [self.listen, self.http_listen] {
            ensure!(
                address.ip().is_loopback() || self.allow_plaintext,
                "{address} is beyond loopback, where tokens and connection secrets would travel unencrypted; set \
                 PHASELINE_TLS_CERT and PHASELINE_TLS_KEY, or if the network or a proxy protects them, pass --allow-plaintext"
            );
        }
        Ok(())
    }

    fn grpc_tls(&self) -> Option<Port> {
        Some(Port { identity: self.tls.identity()?, clients: self.tls.clients(), protocol: "h2" })
    }

    /// Probes and browsers have no client certificate.
    fn http_tls(&self) -> Option<Port> {
        Some(Port { identity: self.tls.identity()?, clients: None, protocol: "http/1.1" })
    }
}

/// Serves gRPC and HTTP until `stop` is over.
pub(super) async fn listen(
    coordinator: &mut Coordinator,
    listen: &Listen,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let routes = coordinator.routes();
    health::serve(
        listen.http_listen,
        listen.http_tls(),
        phaseline_web::router(routes.clone(), listen.http_tls().is_some()),
        coordinator.readiness(),
    )
    .await?;
    let listener = health::bind(listen.listen, "PHASELINE_LISTEN").await?;
    tracing::info!("serving gRPC on {}", listener.local_addr()?);
    let (close, closed) = tokio::sync::oneshot::channel::<()>();
    let (server, closed) = (Server::builder().http2_keepalive_interval(Some(PING_INTERVAL)), closed.map(drop));
    let mut serving = match listen.grpc_tls() {
        Some(port) => {
            tokio::spawn(server.serve_with_incoming_shutdown(routes, port.listen(listener)?.incoming(), closed))
        }
        None => {
            let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
            tokio::spawn(server.serve_with_incoming_shutdown(routes, incoming, closed))
        }
    };
    tokio::select! {
        () = stop => {}
        error = coordinator.broken() => return Err(Problem::from(error).after_start()),
        ended = &mut serving => return Err(Problem::new(format!("the gRPC server ended: {ended:?}")).after_start()),
    }
    coordinator.release_watchers();
    drop(close);
    let _ = tokio::time::timeout(CLOSING_TIME, serving).await;
    Ok(())
}
