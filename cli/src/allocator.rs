//! The allocator, set to give memory back: streams free their batches as fast as they make them.

use std::time::Duration;

use mimalloc::{MiMalloc, sys};

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

const TRIM_EVERY: Duration = Duration::from_secs(5);

pub fn keep_little() {
    mimalloc::option_set(sys::mi_option_purge_delay, 10);
    mimalloc::option_set(sys::mi_option_arena_purge_mult, 1);
}

/// By itself the allocator gives memory back only while it is busy, so an idle server would stay at its peak.
pub async fn trim_now_and_then() {
    loop {
        tokio::time::sleep(TRIM_EVERY).await;
        let _ = tokio::task::spawn_blocking(|| mimalloc::collect(true)).await;
    }
}
