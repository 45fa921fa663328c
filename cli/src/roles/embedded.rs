//! A coordinator and a worker in this process, on SQLite, an in-process queue and a local folder.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use object_store::ObjectStore;
use phaseline_coordinator::{Coordinator, Database, Role, SecretKey};
use phaseline_proto::link::Link;
use phaseline_queue::Queue;
use phaseline_worker::{Worker, folder_store};
use tokio::task::JoinHandle;

use super::host_and_process;
use crate::args::{Capacity, Keeping};
use crate::client::Client;
use crate::home::Home;

const LEASE: Duration = Duration::from_secs(30);
const HEARTBEAT: Duration = Duration::from_millis(250);

pub struct Embedded {
    pub coordinator: Coordinator,
    pub client: Client,
    /// What a worker needs, until one is started.
    workers_link: Link,
    queue: Queue,
    data: Arc<dyn ObjectStore>,
    /// `None` for `dev`, which behaves as a cluster does.
    own_pool: Option<String>,
}

pub struct EmbeddedWorker(pub(super) Arc<Worker>, JoinHandle<Result<(), String>>);

impl Embedded {
    pub async fn start(home: &Home, role: Role, keeping: &Keeping, admin_token: Option<String>) -> Result<Self> {
        let own_pool = role.local().map(|local| local.pool.clone());
        let (queue, data) = (Queue::in_process(), folder_store(&home.data()?).map_err(anyhow::Error::msg)?);
        let (admin_token, worker_token) =
            (admin_token.unwrap_or_else(SecretKey::generate_hex), SecretKey::generate_hex());
        let coordinator = Coordinator::start(phaseline_coordinator::Settings {
            role,
            database: Database::Sqlite(if own_pool.is_some() { home.runs_database() } else { home.dev_database() }),
            queue: queue.clone(),
            data: data.clone(),
            data_reached: None,
            secret_key: home.secret_key()?,
            admin_token: admin_token.clone(),
            worker_tokens: vec![worker_token.clone()],
            lease: LEASE,
            settle_timeout: keeping.settle_timeout,
            retention: keeping.retention,
        })
        .await?;
        let routes = coordinator.routes();
        let link = |token| Link::in_process(routes.clone(), token).map_err(anyhow::Error::msg);
        Ok(Self {
            client: Client::new(link(&admin_token)?),
            workers_link: link(&worker_token)?,
            coordinator,
            queue,
            data,
            own_pool,
        })
    }

    /// For looking at the jobs of `phaseline run`. It runs none and deletes none.
    pub async fn onlooker(home: &Home) -> Result<Self> {
        let local =
            phaseline_coordinator::Local { pool: "onlooker".into(), folder: String::new(), env: Default::default() };
        Self::start(
            home,
            Role::Local(local),
            &Keeping { retention: Duration::MAX, settle_timeout: Duration::MAX },
            None,
        )
        .await
    }

    pub fn start_worker(&self, capacity: &Capacity, spill_folder: Option<PathBuf>) -> EmbeddedWorker {
        let worker = Worker::new(phaseline_worker::Settings {
            name: host_and_process(),
            coordinators: self.workers_link.clone(),
            queue: self.queue.clone(),
            data: self.data.clone(),
            pool: self.own_pool.clone().unwrap_or_else(|| "default".into()),
            slots: capacity.slots,
            memory_limit: capacity.memory_limit(),
            spill_folder,
            heartbeat: HEARTBEAT,
            local_files: self.own_pool.is_some(),
        });
        EmbeddedWorker(worker.clone(), tokio::spawn(worker.run()))
    }
}

impl EmbeddedWorker {
    /// Returns once running steps have been reported.
    pub async fn drain(self) {
        self.0.drain();
        let _ = self.1.await;
    }
}
