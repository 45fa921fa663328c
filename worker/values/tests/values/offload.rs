//! Work on several threads gives what work on one would.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use futures::future::try_join_all;
use futures::{StreamExt, stream};
use phaseline_values::offload::{compute, map_batches, share_out};
use phaseline_values::{Failure, Result};

/// Earlier items take longer, and so would finish last.
fn slowly(item: u64, failing: u64) -> Result<u64> {
    std::thread::sleep(Duration::from_millis(20_u64.saturating_sub(4 * item)));
    if item >= failing { Err(Failure::data(item.to_string())) } else { Ok(item) }
}

#[tokio::test]
async fn batches_keep_their_order_and_end_at_the_first_failure() {
    const ROWS: u64 = 5000;
    let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![0; ROWS as usize])) as ArrayRef)]);
    for (failing, expected) in [(1, "0 !1"), (3, "0 1 2 !3"), (9, "0 1 2 3 !the source")] {
        let batches = stream::iter(vec![Ok(batch.as_ref().unwrap().clone()); 4]);
        let batches = batches.chain(stream::iter([Err(Failure::data("the source"))])).boxed();
        let outcomes = map_batches(batches, move |_, before| slowly(before / ROWS, failing));
        let shown = outcomes.map(|it| it.map_or_else(|failure| format!("!{failure}"), |item| item.to_string()));
        assert_eq!(shown.collect::<Vec<_>>().await.join(" "), expected);
    }
}

#[tokio::test]
async fn shared_work_keeps_its_order_and_gives_the_first_failure() {
    assert_eq!(share_out((0..6).collect(), |item| slowly(item, 9)).await.unwrap(), [0, 1, 2, 3, 4, 5]);
    assert_eq!(share_out((0..6).collect(), |item| slowly(item, 2)).await.unwrap_err().message, "2");
}

#[tokio::test]
async fn more_work_than_cores_takes_turns_and_outlives_a_panic() {
    let cores = std::thread::available_parallelism().unwrap().get().max(2);
    assert!(compute::<(), _>(|| panic!("on purpose")).await.unwrap_err().message.ends_with("on purpose"));
    let work = (0..4 * cores).map(|_| compute(|| slowly(4, 9).map(|_| std::thread::current().id())));
    let threads: HashSet<_> = try_join_all(work).await.unwrap().into_iter().collect();
    assert!(threads.len() <= cores, "{threads:?}");
}
