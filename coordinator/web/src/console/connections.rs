//! The project's connections, and testing one.

use askama::Template;
use axum::Router;
use axum::routing::get;
use phaseline_proto::v1::{Connection, Job, ListConnectionsRequest, State, TestConnectionRequest};
use serde::Deserialize;
use tonic::{Code, Status};

use super::form::Posted;
use super::page::Page;
use super::viewer::Viewer;
use super::{Console, fleet, show};

#[derive(Deserialize)]
struct Test {
    name: String,
    #[serde(default)]
    pool: String,
}

struct Outcome {
    test: Test,
    works: bool,
    message: String,
}

#[derive(Template)]
#[template(path = "connections.html")]
struct Connections<'a> {
    viewer: &'a Viewer,
    connections: Vec<Connection>,
    /// Those with a worker to make a test.
    pools: Vec<String>,
    outcome: Option<Outcome>,
}

impl Connections<'_> {
    fn outcome_of(&self, connection: &Connection) -> Option<&Outcome> {
        self.outcome.as_ref().filter(|outcome| outcome.test.name == connection.name)
    }

    fn is_chosen(&self, pool: &str) -> bool {
        pool == self.outcome.as_ref().map_or("default", |outcome| &outcome.test.pool)
    }
}

pub fn routes() -> Router<Console> {
    Router::new().route("/connections", get(async |viewer: Viewer| draw(&viewer, None).await).post(test))
}

pub async fn all(viewer: &Viewer) -> Result<Vec<Connection>, Status> {
    let list =
        viewer.session.call(ListConnectionsRequest {}, async |peer, it| peer.connections().list_connections(it).await);
    Ok(list.await?.connections)
}

async fn draw(viewer: &Viewer, outcome: Option<Outcome>) -> Page {
    let (connections, fleet) = tokio::try_join!(all(viewer), fleet::status(viewer))?;
    let pools = fleet.pools.into_iter().filter(|pool| pool.workers > 0).map(|pool| pool.name).collect();
    viewer.render(&Connections { viewer, connections, pools, outcome })
}

async fn test(Posted(viewer, test): Posted<Test>) -> Page {
    let request = TestConnectionRequest { name: test.name.clone(), pool: test.pool.clone() };
    let tried = viewer.session.call(request, async |peer, it| peer.connections().test_connection(it).await).await;
    let (works, message) = match tried {
        Ok(job) => (job.state() == State::Succeeded, finding(&job)),
        // No worker was there, or none was free.
        Err(status) if matches!(status.code(), Code::FailedPrecondition | Code::DeadlineExceeded) => {
            (false, show::sentence(status.message()))
        }
        Err(status) => return Err(status.into()),
    };
    draw(&viewer, Some(Outcome { test, works, message })).await
}

fn finding(job: &Job) -> String {
    let step = job.steps().next().cloned().unwrap_or_default();
    if job.state() != State::Succeeded {
        return show::sentence(step.error.map_or("the test was cancelled".into(), |error| error.message));
    }
    let notes = step.notes.iter().filter(|note| !note.starts_with("not checked"));
    let reached =
        format!("reached from the worker {} in {}", step.worker, show::span(step.started_at, step.finished_at));
    [&reached].into_iter().chain(notes).map(show::sentence).collect::<Vec<_>>().join(" ")
}
