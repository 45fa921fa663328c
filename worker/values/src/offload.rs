//! Keeps heavy work off the threads that send heartbeats, spreads it over the cores, and turns its panics into failures.

use std::any::Any;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use arrow::array::RecordBatch;
use futures::future::{Either, ready, try_join_all};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, stream};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinError;

use crate::{BatchStream, Failure, Result};

/// Work on fewer bytes than this takes about as long as waking a thread for it.
const LIGHT_BYTES: usize = 16 << 10;

static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2)));

/// How many threads one stage of a stream uses. Each holds a batch, so memory sets the upper limit.
static THREADS: LazyLock<usize> = LazyLock::new(|| (*CORES).min(4));

/// Only its blocking threads are used, which start on demand and end when idle. The allocator keeps several MiB for
/// each thread that has handled batches, so they are few.
static COMPUTING: LazyLock<Runtime> = LazyLock::new(|| {
    let mut pool = Builder::new_current_thread();
    pool.max_blocking_threads(*CORES).thread_name("compute").build().expect("a runtime without I/O cannot fail")
});

/// Starts `work` at once on a thread of its own. It cannot be interrupted, so it must be short or watch for a stop.
pub fn offload<T, F>(work: F) -> impl Future<Output = Result<T>> + Send + 'static
where
    T: Send + 'static,
    F: FnOnce() -> Result<T> + Send + 'static,
{
    let task = tokio::task::spawn_blocking(work);
    async move { joined(task.await) }
}

/// As [`offload`], but in turn with all other such work, on a thread for each core. So `work` must be about a batch's
/// worth, and wait for nothing.
pub fn compute<T, F>(work: F) -> impl Future<Output = Result<T>> + Send + 'static
where
    T: Send + 'static,
    F: FnOnce() -> Result<T> + Send + 'static,
{
    let task = COMPUTING.spawn_blocking(work);
    async move { joined(task.await) }
}

/// As [`compute`], for work on so many `bytes`. Light work is done on the spot.
pub fn offload_if_heavy<T, F>(bytes: usize, work: F) -> impl Future<Output = Result<T>> + Send + 'static
where
    T: Send + 'static,
    F: FnOnce() -> Result<T> + Send + 'static,
{
    if bytes < LIGHT_BYTES { Either::Left(ready(work())) } else { Either::Right(compute(work)) }
}

/// Keeps a few of `tasks` under way. The outcomes come in order, and the first failure is the last.
pub fn in_order<'a, T: Send + 'a>(
    tasks: impl Stream<Item = Result<impl Future<Output = Result<T>> + Send + 'a>> + Send + 'a,
) -> BoxStream<'a, Result<T>> {
    let outcomes = tasks.map(|task| task.map_or_else(|failure| Either::Left(ready(Err(failure))), Either::Right));
    let until_failure = stream::try_unfold(outcomes.buffered(*THREADS).boxed(), |mut outcomes| async move {
        Ok(outcomes.next().await.transpose()?.map(|outcome| (outcome, outcomes)))
    });
    until_failure.boxed()
}

/// Calls `work` with each batch and the number of rows before it, [`in_order`].
pub fn map_batches<T: Send + 'static>(
    batches: BatchStream,
    work: impl Fn(RecordBatch, u64) -> Result<T> + Send + Sync + 'static,
) -> BoxStream<'static, Result<T>> {
    let (work, mut rows) = (Arc::new(work), 0);
    in_order(batches.map(move |batch| {
        let (batch, work, before) = (batch?, work.clone(), rows);
        rows += batch.num_rows() as u64;
        Ok(offload_if_heavy(batch.get_array_memory_size(), move || work(batch, before)))
    }))
}

/// Calls `work` with each item, on a few threads that each take the next when they are free.
pub async fn share_out<T: Send + 'static, U: Send + 'static>(
    items: Vec<T>,
    work: impl Fn(T) -> Result<U> + Send + Sync + 'static,
) -> Result<Vec<U>> {
    let (threads, work) = (items.len().min(*THREADS), Arc::new(work));
    let queue = Arc::new(Mutex::new(items.into_iter().enumerate()));
    let shares = (0..threads).map(move |_| {
        let (queue, work) = (queue.clone(), work.clone());
        let next = move || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        compute(move || Ok(std::iter::from_fn(next).map(|(index, item)| (index, work(item))).collect::<Vec<_>>()))
    });
    let mut outcomes: Vec<_> = try_join_all(shares).await?.into_iter().flatten().collect();
    outcomes.sort_by_key(|(index, _)| *index);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}

pub fn joined<T>(outcome: Result<Result<T>, JoinError>) -> Result<T> {
    outcome.unwrap_or_else(|error| Err(error.try_into_panic().map_or_else(|_| Failure::stopped(), panicked)))
}

pub fn panicked(payload: Box<dyn Any + Send>) -> Failure {
    let text = payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref::<&str>().copied());
    Failure::internal(format!("the step hit a fault in Phaseline: {}", text.unwrap_or("no details")))
}
