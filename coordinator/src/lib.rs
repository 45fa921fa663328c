//! The coordinator: takes jobs over gRPC, keeps their state, and hands their tasks to workers.
//!
//! Replicas are equal, and hold nothing in memory that matters. See `docs/architecture.md`.

mod access;
mod audit;
mod caps;
mod committer;
mod connections;
mod dispatcher;
mod fleet;
mod janitor;
mod kept;
mod keys;
mod machine;
mod paths;
mod project;
mod record;
mod scheduler;
mod service;
mod settings;
mod store;
mod sweeper;
mod telemetry;
mod time;
mod vault;
mod watchers;
mod webhooks;

use std::sync::Arc;

use anyhow::Context as _;
use futures::FutureExt;
use futures::future::BoxFuture;
use prometheus_client::registry::Registry;
pub use service::diagnostic;
pub use settings::{Local, Role, Settings};
pub use store::Database;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;
pub use vault::SecretKey;

use crate::committer::{Answer, Command, Committer, Rejection, Request};
use crate::store::Store;

/// Callers wait once this many commands do.
const INBOX: usize = 4096;

pub struct Coordinator {
    context: Arc<Context>,
    loops: JoinSet<()>,
}

/// What the services and the background loops share.
struct Context {
    settings: Settings,
    /// Tells this process's announcements from those of others.
    replica: String,
    store: Store,
    clock: time::Clock,
    vault: vault::Vault,
    lacks_key: std::sync::atomic::AtomicBool,
    paths: paths::Paths,
    projects: kept::Kept<project::Project>,
    /// By digest.
    tokens: kept::Kept<store::Credential>,
    watchers: watchers::Watchers,
    timers: sweeper::Timers,
    backlogs: service::Backlogs,
    metrics: telemetry::Metrics,
    last_census: fleet::LastCensus,
    inbox: mpsc::Sender<Request>,
    /// No job that is kept has an id before this one.
    oldest_job: watch::Sender<String>,
    /// Publishing and clean-up, which are worth finishing before the process ends.
    chores: TaskTracker,
    /// Ends the committer, and so the dispatcher once it has published everything.
    stopping: CancellationToken,
    /// Ends calls that wait, so that their clients move to another coordinator.
    closing: CancellationToken,
    /// Fails readiness. It comes before `closing`, or with it.
    draining: CancellationToken,
}

impl Coordinator {
    pub async fn start(settings: Settings) -> anyhow::Result<Self> {
        let store = Store::open(&settings.database)
            .await
            .with_context(|| format!("cannot open the state database {}", settings.database))?;
        let vault = keys::open_vault(&store, &settings.secret_key).await?;
        let installation = store.fixed_setting("installation", &paths::new_id()).await?;
        let (inbox, requests) = mpsc::channel(INBOX);
        let closing = CancellationToken::new();
        let context = Arc::new(Context {
            replica: paths::new_id(),
            clock: time::Clock::new(store.now().await?),
            paths: paths::Paths { installation },
            lacks_key: Default::default(),
            projects: Default::default(),
            tokens: Default::default(),
            watchers: Default::default(),
            timers: sweeper::Timers::new(),
            backlogs: Default::default(),
            last_census: Default::default(),
            oldest_job: Default::default(),
            chores: TaskTracker::new(),
            stopping: CancellationToken::new(),
            metrics: telemetry::Metrics::new(),
            draining: closing.child_token(),
            closing,
            settings,
            store,
            vault,
            inbox,
        });
        if context.settings.role.is_alone() {
            context.store.forget_previous_process(context.scope()).await?;
        }

        let (dispatch, admitted) = mpsc::unbounded_channel();
        let mut loops = JoinSet::new();
        loops.spawn(Committer::new(context.clone(), dispatch).run(requests));
        loops.spawn(context.chores.track_future(dispatcher::run(context.settings.queue.clone(), admitted)));
        loops.spawn(sweeper::run(context.clone()));
        loops.spawn(watchers::listen(context.clone()));
        loops.spawn(janitor::run(context.clone()));
        if context.settings.role.local().is_none() {
            loops.spawn(scheduler::run(context.clone()));
            loops.spawn(keys::watch(context.clone()));
            loops.spawn(webhooks::sender::run(context.clone()));
        }
        Ok(Self { context, loops })
    }

    /// The gRPC services.
    pub fn routes(&self) -> Routes {
        service::routes(&self.context)
    }

    /// Encrypts a session of the console.
    pub fn session_sealer(&self) -> impl Fn(&str) -> String + Send + Sync + use<> {
        let context = self.context.clone();
        move |session| context.vault.seal(vault::SESSION_PLACE, session)
    }

    /// Decrypts one, whichever coordinator sealed it.
    pub fn session_opener(&self) -> impl Fn(&str) -> Option<String> + Send + Sync + use<> {
        let context = self.context.clone();
        move |sealed| context.vault.open(vault::SESSION_PLACE, sealed).ok()
    }

    /// Tells whether the state database can be reached, the dataset store once was, and the coordinator is not draining.
    pub fn readiness(&self) -> impl Fn() -> bool + Clone + Send + Sync + use<> {
        let context = self.context.clone();
        move || context.is_ready()
    }

    /// Gives the metrics for one scrape.
    pub fn metrics(&self) -> impl Fn() -> BoxFuture<'static, Registry> + Clone + Send + Sync + use<> {
        let context = self.context.clone();
        move || telemetry::registry(context.clone()).boxed()
    }

    /// Makes the coordinator stop being ready, while it goes on serving.
    pub fn drainer(&self) -> impl FnOnce() + use<> {
        let draining = self.context.draining.clone();
        move || draining.cancel()
    }

    /// Returns only if a background loop has died, after which the process should end.
    pub async fn broken(&mut self) -> anyhow::Error {
        anyhow::anyhow!("a part of the coordinator ended: {:?}", self.loops.join_next().await)
    }

    /// Ends calls that wait or watch. Others are still served.
    pub fn release_watchers(&self) {
        self.context.closing.cancel();
    }

    /// Finishes the clean-up under way, and publishes the tasks that would otherwise wait a lease to be sent again.
    pub async fn stop(self) {
        self.context.stopping.cancel();
        self.context.chores.close();
        self.context.chores.wait().await;
    }
}

impl Context {
    fn is_ready(&self) -> bool {
        let data_reached = self.settings.data_reached.as_ref().is_none_or(CancellationToken::is_cancelled);
        data_reached && *self.timers.health().borrow() && !self.draining.is_cancelled()
    }

    /// The pool that this coordinator keeps to, or `""` for all.
    fn scope(&self) -> &str {
        self.settings.role.local().map_or("", |local| &local.pool)
    }

    fn serves(&self, pool: &str) -> bool {
        ["", pool].contains(&self.scope())
    }

    async fn commit(&self, command: Command) -> Answer {
        let (reply, answer) = oneshot::channel();
        let _ = self.inbox.send(Request { command, reply }).await;
        answer.await.unwrap_or_else(|_| Err(Rejection::Outage("the coordinator is stopping".into())))
    }
}
