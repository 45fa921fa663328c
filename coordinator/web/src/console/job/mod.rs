//! The pages of one job.

mod actions;
mod diagnosis;
mod downloads;
mod log;
mod phases;
mod step;
mod timeline;

use askama::Template;
use axum::Router;
use axum::extract::{Path, Query};
use axum::routing::{get, post};
use phaseline_proto::v1::{GetJobRequest, Job, Step};
use serde::Deserialize;
use tonic::Status;

use self::actions::Rights;
use self::diagnosis::Diagnosis;
use self::log::Log;
use self::phases::Column;
use self::step::Shown;
use self::timeline::Timeline;
use super::page::Page;
use super::viewer::Viewer;
use super::{Console, show};

const STEPS_ON_A_PAGE: usize = 50;
/// Further warnings are folded away.
const UNFOLDED: usize = 3;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Place {
    /// Of the steps, from 1. By default, that of the cause.
    page: Option<usize>,
}

#[derive(Template)]
#[template(path = "job.html")]
struct JobPage<'a> {
    viewer: &'a Viewer,
    job: &'a Job,
    rights: Rights,
    diagnosis: Option<Diagnosis<'a>>,
    columns: Vec<Column<'a>>,
    timeline: Timeline,
    steps: &'a [Shown<'a>],
    total_steps: usize,
    page: usize,
    pages: usize,
    rejected: Vec<&'a Step>,
    log: Log,
}

pub fn routes() -> Router<Console> {
    Router::new()
        .route("/jobs/{id}", get(overview))
        .route("/jobs/{id}/step", get(step::page))
        .route("/jobs/{id}/cancel", post(actions::cancel))
        .route("/jobs/{id}/rerun", get(actions::ask_to_rerun).post(actions::rerun))
        .route("/jobs/{id}/log", get(log::download))
        .route("/jobs/{id}/output", get(downloads::output))
        .route("/jobs/{id}/rejected", get(downloads::rejected_rows))
}

async fn report(viewer: &Viewer, id: String) -> Result<Job, Status> {
    viewer.session.call(GetJobRequest { id }, async |peer, request| peer.jobs().get_job(request).await).await
}

async fn overview(viewer: Viewer, Path(id): Path<String>, Query(place): Query<Place>) -> Page {
    let job = report(&viewer, id).await?;
    let all = Shown::all(&job);
    let (diagnosis, log, rights) =
        tokio::try_join!(Diagnosis::of(&viewer, &job, &all), Log::end(&viewer, &job), Rights::over(&viewer, &job))?;
    let pages = all.len().div_ceil(STEPS_ON_A_PAGE).max(1);
    let cause = diagnosis.as_ref().map_or(0, |found| found.cause.position);
    let page = place.page.unwrap_or(cause / STEPS_ON_A_PAGE + 1).clamp(1, pages);
    let steps = all.chunks(STEPS_ON_A_PAGE).nth(page - 1).unwrap_or_default();
    viewer.render(&JobPage {
        viewer: &viewer,
        job: &job,
        columns: phases::columns(&job, &all),
        timeline: Timeline::of(steps.iter().map(|shown| shown.step)),
        rejected: job.steps().filter(|step| step.has_rejected_rows).collect(),
        total_steps: all.len(),
        rights,
        diagnosis,
        steps,
        page,
        pages,
        log,
    })
}

impl JobPage<'_> {
    fn has_finally(&self) -> bool {
        self.job.phases.iter().any(|phase| phase.name == "finally")
    }
}

/// An address under a job's, for a thing of that name.
fn link(job: &Job, page: &str, name: &str) -> String {
    show::link(&format!("/jobs/{}/{page}", job.id), &[("name", name)])
}

/// The query of such an address. A name can be anything, even `..`, so it is no part of a path.
#[derive(Deserialize)]
struct Named {
    name: String,
}
