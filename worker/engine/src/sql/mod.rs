//! The built-in engine: DataFusion on threads of its own, made exact and closed to everything but its tables.

mod arithmetic;
mod coercions;
mod errors;
mod joins;
mod names;
mod postgres;
mod precedence;
mod results;
mod rewrites;
mod serial;
mod session;
mod syntax;
mod table;
mod using;
mod widening;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use datafusion::execution::runtime_env::RuntimeEnv;
use phaseline_values::{BatchSink, BatchSource, Failure, Result};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::relay::relay;
use phaseline_values::offload::joined;
use session::Query;

/// Reserved, not used: room for the deepest syntax tree that a query within the limits can make.
const STACK_BYTES: usize = 128 << 20;

/// The built-in engine. It starts on first use; all its queries share one memory limit.
pub struct Engine {
    memory_limit: usize,
    spill_folder: Option<PathBuf>,
    started: OnceLock<Started>,
}

struct Started {
    threads: Threads,
    resources: Arc<RuntimeEnv>,
}

impl Engine {
    pub fn new(memory_limit: usize) -> Self {
        Self { memory_limit, spill_folder: None, started: OnceLock::new() }
    }

    /// `None` is the system's temporary folder.
    pub fn spilling_to(self, spill_folder: Option<PathBuf>) -> Self {
        Self { spill_folder, ..self }
    }

    /// Runs one query. A failure's place is `at(0, offset)`.
    pub async fn query(
        &self,
        sql: &str,
        tables: Vec<(String, Arc<dyn BatchSource>)>,
        timezone: &str,
        sink: &mut dyn BatchSink,
    ) -> Result<()> {
        let started = self.start()?;
        let abandoned = CancellationToken::new();
        let _abandon_on_drop = abandoned.clone().drop_guard();
        let query = Query {
            sql: sql.to_owned(),
            tables,
            timezone: timezone.to_owned(),
            memory_limit: self.memory_limit,
            resources: started.resources.clone(),
            caller: Handle::current(),
            abandoned,
        };
        let (sender, receiver) = relay();
        let running = AbortOnDropHandle::new(started.threads.handle.spawn(query.run(sender).in_current_span()));
        receiver.forward(sink).await?;
        joined(running.await)
    }

    /// Refuses what [`query`](Self::query) would refuse whatever its tables, and runs nothing.
    pub async fn check_syntax(&self, sql: &str) -> Result<()> {
        let sql = sql.to_owned();
        // A syntax tree needs the deep stacks of the engine's threads.
        let checking = async move { session::prepare(&sql, &[]).map(drop) };
        joined(AbortOnDropHandle::new(self.start()?.threads.handle.spawn(checking)).await)
    }

    fn start(&self) -> Result<&Started> {
        if let Some(started) = self.started.get() {
            return Ok(started);
        }
        let failed = |error: &dyn std::error::Error| Failure::internal(format!("cannot start the SQL engine: {error}"));
        let resources =
            session::resources(self.memory_limit, self.spill_folder.as_deref()).map_err(|error| failed(&error))?;
        let runtime =
            Builder::new_multi_thread().thread_name("engine").thread_stack_size(STACK_BYTES).enable_time().build();
        let runtime = runtime.map_err(|error| failed(&error))?;
        let threads = Threads { handle: runtime.handle().clone(), runtime: Some(runtime) };
        Ok(self.started.get_or_init(|| Started { threads, resources }))
    }
}

/// A runtime that may be dropped from within another.
struct Threads {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
