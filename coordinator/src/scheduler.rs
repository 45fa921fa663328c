//! Turns the ticks of flows' schedules into jobs.

use std::sync::Arc;

use crate::Context;

pub async fn run(_context: Arc<Context>) {
    std::future::pending().await
}
