//! `phaseline coordinator`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use futures::FutureExt;
use phaseline_coordinator::{Coordinator, Database, Role, SecretKey, Settings};
use phaseline_worker::Worker;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use super::health::Http;
use super::tls::Port;
use super::{checked_token, first_contact, health, state_url};
use crate::args::{self, Listen};
use crate::problem::{Exit, Result};
use crate::signals::Signals;

/// For calls under way at shutdown. Their callers repeat them elsewhere anyway.
const CLOSING_TIME: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(60);

pub async fn serve(args: args::Coordinator) -> Result<Exit> {
    args.listen.check()?;
    let mut signals = Signals::interrupt_or_terminate()?;
    let (settings, http) = (settings(&args)?, args.listen.http().await?);
    let mut coordinator = Coordinator::start(settings).await.map_err(state_url::explain)?;
    let (drain, delay) = (coordinator.drainer(), args.shutdown_delay);
    let stop = async {
        signals.next().await;
        drain();
        tracing::info!("no longer ready, and stopping in {delay:?}; a second signal stops now");
        let _ = tokio::time::timeout(delay, signals.next()).await;
    };
    let exit = listen(&mut coordinator, &args.listen, http, None, stop).await?;
    let _ = tokio::time::timeout(CLOSING_TIME, coordinator.stop()).await;
    Ok(exit)
}

fn settings(args: &args::Coordinator) -> anyhow::Result<Settings> {
    let admin_token = checked_token("PHASELINE_ADMIN_TOKEN", &args.admin_token)?;
    let worker_tokens = args.cluster.worker_tokens()?;
    let is_shared = worker_tokens.contains(&admin_token) || worker_tokens.join(",") == admin_token;
    ensure!(!is_shared, "PHASELINE_ADMIN_TOKEN must differ from every token in PHASELINE_WORKER_TOKEN");
    let data = args.cluster.data()?;
    Ok(Settings {
        role: Role::Replica,
        database: Database::Postgres(state_url::checked(&args.database_url)?),
        secret_key: SecretKey::from_hex(&args.secret_key).map_err(anyhow::Error::msg)?,
        queue: args.cluster.queue()?,
        data_reached: Some(first_contact(data.clone())),
        data,
        admin_token,
        worker_tokens,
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
    pub(super) async fn http(&self) -> anyhow::Result<Http> {
        let tls = self.tls.identity().map(|identity| Port { identity, clients: None, protocol: "http/1.1" });
        Http::listen(self.http_listen, tls).await
    }
}

/// Serves gRPC and HTTP until `stop` is over. `worker` is one in the same process.
pub(super) async fn listen(
    coordinator: &mut Coordinator,
    listen: &Listen,
    http: Http,
    worker: Option<Arc<Worker>>,
    stop: impl Future<Output = ()>,
) -> Result<Exit> {
    let (routes, metrics) = (coordinator.routes(), coordinator.metrics());
    let registries = move || {
        let workers = worker.as_ref().map(|worker| worker.metrics());
        metrics().map(|own| std::iter::once(own).chain(workers).collect())
    };
    let listener = health::bind(listen.listen, "PHASELINE_LISTEN").await?;
    http.started(
        phaseline_web::router(
            routes.clone(),
            listen.tls.identity().is_some(),
            coordinator.session_sealer(),
            coordinator.session_opener(),
        ),
        coordinator.readiness(),
        registries,
    );
    tracing::info!("serving gRPC on {}", listener.local_addr()?);
    let (close, closed) = tokio::sync::oneshot::channel::<()>();
    // With no grace set, calls and watches that are under way on an aged connection go on to their end.
    let server =
        Server::builder().http2_keepalive_interval(Some(PING_INTERVAL)).max_connection_age(listen.connection_age);
    let closed = closed.map(drop);
    let mut serving = match listen.grpc_tls() {
        Some(port) => {
            tokio::spawn(server.serve_with_incoming_shutdown(routes, port.listen(listener)?.incoming(), closed))
        }
        None => {
            let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
            tokio::spawn(server.serve_with_incoming_shutdown(routes, incoming, closed))
        }
    };
    let fault = tokio::select! {
        () = stop => None,
        error = coordinator.broken() => Some(error.to_string()),
        ended = &mut serving => Some(format!("the gRPC server ended: {ended:?}")),
    };
    if let Some(fault) = fault {
        tracing::error!("{fault}");
        return Ok(Exit::Failed);
    }
    coordinator.release_watchers();
    drop(close);
    let _ = tokio::time::timeout(CLOSING_TIME, serving).await;
    Ok(Exit::Succeeded)
}
