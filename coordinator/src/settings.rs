//! How a coordinator is set up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use object_store::ObjectStore;
use phaseline_queue::Queue;
use tokio_util::sync::CancellationToken;

use crate::store::Database;
use crate::vault::SecretKey;

pub struct Settings {
    pub role: Role,
    pub database: Database,
    pub queue: Queue,
    /// Datasets, uploads and outputs. Workers use the same store.
    pub data: Arc<dyn ObjectStore>,
    /// If given, the coordinator is not ready until it fires.
    pub data_reached: Option<CancellationToken>,
    pub secret_key: SecretKey,
    pub admin_token: String,
    /// A worker may show any of them.
    pub worker_tokens: Vec<String>,
    /// How long a worker may be silent before its attempts count as lost.
    pub lease: Duration,
    /// How long to try to find out what became of a lost attempt before it is in doubt.
    pub settle_timeout: Duration,
    /// How long an ended job is kept, with its logs, files, idempotency key and receipts.
    pub retention: Duration,
}

pub enum Role {
    /// One of any number of equal coordinators.
    Replica,
    /// The only coordinator of its database, in one process with the queue and the only worker.
    Alone,
    /// Runs jobs for the user who started this process. Other such processes share the database.
    Local(Local),
}

pub struct Local {
    /// This process puts its jobs in this pool, and runs no others.
    pub pool: String,
    /// The folder of the job file.
    pub folder: String,
    /// For `${env.NAME}`.
    pub env: BTreeMap<String, String>,
}

impl Role {
    pub fn is_alone(&self) -> bool {
        !matches!(self, Self::Replica)
    }

    pub fn local(&self) -> Option<&Local> {
        match self {
            Self::Local(local) => Some(local),
            Self::Replica | Self::Alone => None,
        }
    }
}
