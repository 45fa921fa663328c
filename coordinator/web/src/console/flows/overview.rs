//! A flow's page, and what can be done on it: running the flow and pausing its schedule.

use askama::Template;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use phaseline_proto::v1::{Flow, Job, PauseScheduleRequest, Role, RunFlowRequest, State};
use serde::Deserialize;
use uuid::Uuid;

use super::history::History;
use super::parameters::{self, Entries, Field};
use super::refusal::Refusal;
use super::scripts::Rights;
use super::{by_id, get_flow, latest_runs};
use crate::console::form::Posted;
use crate::console::page::Page;
use crate::console::viewer::Viewer;

const RUNS_PLOTTED: u32 = 40;
const RUNS_LISTED: usize = 8;

#[derive(Template)]
#[template(path = "flows/overview.html")]
struct Overview<'a> {
    viewer: &'a Viewer,
    flow: &'a Flow,
    history: History<'a>,
    jobs: &'a [Job],
    rights: Rights,
    fields: Vec<Field<'a>>,
    /// However often the form is sent, it makes one job.
    key: Uuid,
    refusal: Option<Refusal>,
}

#[derive(Deserialize)]
pub struct Pause {
    paused: bool,
}

impl Overview<'_> {
    fn may_run(&self) -> bool {
        self.flow.access() >= Role::Runner
    }

    fn latest_failure(&self) -> Option<&Job> {
        self.jobs.first().filter(|job| job.state() == State::Failed)
    }
}

async fn draw(viewer: &Viewer, flow: &Flow, entries: &Entries, refusal: Option<Refusal>) -> Page {
    let (jobs, rights) = tokio::try_join!(latest_runs(viewer, flow.id, RUNS_PLOTTED), Rights::of(viewer, flow))?;
    let status = refusal.as_ref().map_or(StatusCode::OK, |refusal| refusal.status);
    let (history, jobs) = (History::new(&jobs), &jobs[..jobs.len().min(RUNS_LISTED)]);
    let (fields, key) = (parameters::fields(flow, entries), Uuid::new_v4());
    viewer.render_as(status, &Overview { viewer, flow, history, jobs, rights, fields, key, refusal })
}

pub async fn show(viewer: Viewer, Path(id): Path<i64>) -> Page {
    draw(&viewer, &get_flow(&viewer, id, 0).await?, &Entries::new(), None).await
}

pub async fn run(Path(id): Path<i64>, Posted(viewer, entries): Posted<Entries>) -> Page {
    let flow = get_flow(&viewer, id, 0).await?;
    let request = RunFlowRequest {
        flow: by_id(id),
        params: parameters::fields(&flow, &entries).iter().filter_map(Field::change).collect(),
        idempotency_key: entries.get("key").cloned().unwrap_or_default(),
        ..RunFlowRequest::default()
    };
    match viewer.session.call(request, async |peer, request| peer.flows().run_flow(request).await).await {
        Ok(job) if job.submitted_before => Ok(viewer.redirect(
            &format!("/jobs/{}", job.id),
            "The form had started this job already, so no second one was made.",
        )),
        Ok(job) => Ok(Redirect::to(&format!("/jobs/{}", job.id)).into_response()),
        // The job may exist. Sending the same form again is safe, whereas a new one would have a new key.
        Err(status) if phaseline_proto::link::is_outage(&status) => Err(status.into()),
        Err(status) if flow.access() < Role::Runner => Err(status.into()),
        Err(status) => draw(&viewer, &flow, &entries, Some(Refusal::from_status(status, None))).await,
    }
}

pub async fn pause(Path(id): Path<i64>, Posted(viewer, Pause { paused }): Posted<Pause>) -> Page {
    let request = PauseScheduleRequest { flow: by_id(id), paused };
    viewer.session.call(request, async |peer, request| peer.schedules().pause_schedule(request).await).await?;
    let notice = if paused { "The schedule is paused." } else { "The schedule is running again." };
    Ok(viewer.redirect(&format!("/flows/{id}"), notice))
}
