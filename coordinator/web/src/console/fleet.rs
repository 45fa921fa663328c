//! The workers, and the work that waits for them.

use askama::Template;
use axum::Router;
use axum::routing::get;
use phaseline_proto::v1::{Fleet, PoolStatus};
use tonic::Status;

use super::Console;
use super::page::Page;
use super::show;
use super::viewer::Viewer;

#[derive(Template)]
#[template(path = "workers.html")]
struct Workers<'a> {
    viewer: &'a Viewer,
    fleet: Fleet,
}

impl Workers<'_> {
    /// The sums over all pools.
    fn whole(&self) -> PoolStatus {
        self.fleet.pools.iter().fold(PoolStatus::default(), |sum, pool| PoolStatus {
            workers: sum.workers + pool.workers,
            slots: sum.slots + pool.slots,
            busy_slots: sum.busy_slots + pool.busy_slots,
            waiting: sum.waiting + pool.waiting,
            waiting_since: sum.waiting_since.into_iter().chain(pool.waiting_since).min_by_key(|at| show::time(at)),
            ..sum
        })
    }
}

fn longest_wait(pool: &PoolStatus) -> String {
    show::elapsed(pool.waiting_since, None::<prost_types::Timestamp>).map_or("–".into(), show::duration)
}

pub fn routes() -> Router<Console> {
    Router::new().route("/workers", get(workers))
}

pub async fn status(viewer: &Viewer) -> Result<Fleet, Status> {
    viewer.session.call((), async |peer, nothing| peer.fleet().get_fleet(nothing).await).await
}

async fn workers(viewer: Viewer) -> Page {
    viewer.render(&Workers { viewer: &viewer, fleet: status(&viewer).await? })
}
