//! The worker: claims tasks, runs them and reports. It keeps nothing between tasks but idle connections.

mod attempt;
mod exchange;
mod heartbeat;
mod intake;
mod mask;
mod operator;
mod outcome;
mod receipts;
mod storage;
mod task;
mod telemetry;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use object_store::ObjectStore;
use phaseline_drivers::{Databases, Options};
use phaseline_engine::Engine;
use phaseline_proto::link::Link;
use phaseline_queue::Queue;
pub use storage::{dataset_store, folder_store, matching_files, reach_dataset_store};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub struct Settings {
    /// Shown in reports.
    pub name: String,
    pub coordinators: Link,
    pub queue: Queue,
    pub data: Arc<dyn ObjectStore>,
    pub pool: String,
    /// Tasks at once.
    pub slots: u16,
    /// For the built-in engine, in bytes, shared by the slots.
    pub memory_limit: usize,
    /// Where the built-in engine spills, if not straight to the temporary folder.
    pub spill_folder: Option<PathBuf>,
    /// The longest time between heartbeats, and so the longest that a cancel takes to arrive.
    pub heartbeat: Duration,
    /// Jobs may name this machine's files. Only for a job that runs in its own user's process.
    pub local_files: bool,
}

pub struct Worker {
    settings: Settings,
    databases: Databases,
    engine: Engine,
    places: storage::Places,
    exchange: exchange::Exchange,
    roster: heartbeat::Roster,
    pruning: receipts::Pruning,
    tasks: TaskTracker,
    draining: CancellationToken,
}

impl Worker {
    pub fn new(settings: Settings) -> Arc<Self> {
        let options = Options { local_files: settings.local_files, idle_connections: settings.slots.into() };
        Arc::new(Self {
            databases: Databases::new(options),
            engine: Engine::new(settings.memory_limit).spilling_to(settings.spill_folder.clone()),
            places: storage::Places::default(),
            exchange: exchange::Exchange::start(settings.coordinators.clone(), settings.name.clone()),
            roster: heartbeat::Roster::new(),
            pruning: receipts::Pruning::default(),
            tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
            settings,
        })
    }

    /// Works until it is drained. Waits out every outage, and fails only if the coordinator refuses its token.
    pub async fn run(self: Arc<Self>) -> Result<(), String> {
        let work = async {
            self.draining.run_until_cancelled(intake::run(&self)).await;
            self.tasks.close();
            self.tasks.wait().await;
        };
        tokio::select! {
            () = work => Ok(()),
            refusal = self.keep_beating() => Err(refusal),
        }
    }

    /// Stops claiming tasks. [`Worker::run`] returns once those under way are reported.
    pub fn drain(&self) {
        self.draining.cancel();
    }

    /// It has reached both a coordinator and the broker, and is not draining.
    pub fn is_ready(&self) -> bool {
        self.roster.is_connected() && !self.draining.is_cancelled()
    }
}
