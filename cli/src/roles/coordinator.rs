//! `phaseline coordinator`.

use std::time::Duration;

use anyhow::{Context, ensure};
use phaseline_coordinator::{Coordinator, Database, Role, SecretKey, Settings};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use super::{checked_token, health};
use crate::args::{self, Listen};
use crate::problem::{Exit, Problem, Result};
use crate::signals::Signals;

/// For calls under way at shutdown. Their callers repeat them elsewhere anyway.
const CLOSING_TIME: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(60);

pub async fn serve(args: args::Coordinator) -> Result<Exit> {
    args.listen.check()?;
    let mut signals = Signals::interrupt_or_terminate()?;
    let mut coordinator = Coordinator::start(settings(&args)?).await?;
    listen(&mut coordinator, &args.listen, signals.next()).await?;
    let _ = tokio::time::timeout(CLOSING_TIME, coordinator.stop()).await;
    Ok(Exit::Succeeded)
}

fn settings(args: &args::Coordinator) -> anyhow::Result<Settings> {
    let admin_token = checked_token("PHASELINE_ADMIN_TOKEN", &args.admin_token)?;
    let worker_token = checked_token("PHASELINE_WORKER_TOKEN", &args.cluster.worker_token)?;
    ensure!(admin_token != worker_token, "PHASELINE_ADMIN_TOKEN and PHASELINE_WORKER_TOKEN must differ");
    let url = url::Url::parse(&args.database_url).ok().filter(|url| ["postgres", "postgresql"].contains(&url.scheme()));
    Ok(Settings {
        role: Role::Replica,
        database: Database::Postgres(
            url.context("PHASELINE_DATABASE_URL must be postgres://USER:PASSWORD@HOST/DATABASE")?,
        ),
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
        ensure!(
            self.listen.ip().is_loopback() || self.allow_plaintext,
            "{} is beyond loopback, where tokens and connection secrets would travel unencrypted; \
             if the network or a proxy protects them, pass --allow-plaintext",
            self.listen
        );
        Ok(())
    }
}

/// Serves gRPC and HTTP until `stop` is over.
pub(super) async fn listen(
    coordinator: &mut Coordinator,
    listen: &Listen,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let routes = coordinator.routes();
    health::serve(listen.http_listen, phaseline_web::router(routes.clone()), coordinator.readiness()).await?;
    let listener = health::bind(listen.listen, "PHASELINE_LISTEN").await?;
    tracing::info!("serving gRPC on {}", listener.local_addr()?);
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let (close, closed) = tokio::sync::oneshot::channel::<()>();
    let server = Server::builder().http2_keepalive_interval(Some(PING_INTERVAL));
    let mut serving = tokio::spawn(server.serve_with_incoming_shutdown(routes, incoming, async {
        let _ = closed.await;
    }));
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
