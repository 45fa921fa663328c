//! The list of flows, a flow's versions, and what the other pages under `/flows` share.

mod history;
mod overview;
mod parameters;
mod refusal;
mod scripts;

use askama::Template;
use axum::Router;
use axum::extract::{Path, Query};
use axum::routing::{get, post};
use phaseline_proto::v1::{Flow, FlowRef, GetFlowRequest, Job, ListFlowsRequest, ListJobsRequest, Purpose};
use serde::Deserialize;
use tonic::Status;

use super::Console;
use super::page::Page;
use super::show::{self, Line, Pager};
use super::viewer::Viewer;

/// Each costs a call for its latest runs.
const FLOWS_ON_A_PAGE: u32 = 25;
const RUNS_BESIDE_A_FLOW: u32 = 12;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wanted {
    page: String,
    version: u32,
}

#[derive(Template)]
#[template(path = "flows/list.html")]
struct List<'a> {
    viewer: &'a Viewer,
    flows: Vec<(Flow, Vec<Job>)>,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "flows/version.html")]
struct Version<'a> {
    viewer: &'a Viewer,
    flow: &'a Flow,
}

pub fn routes() -> Router<Console> {
    Router::new()
        .route("/flows", get(list))
        .route("/flows/{flow}", get(overview::show).post(overview::run))
        .route("/flows/{flow}/file", get(version))
        .route("/flows/{flow}/schedule", post(overview::pause))
        .route("/flows/{flow}/scripts/new", get(scripts::open).post(scripts::send))
        .route("/flows/{flow}/scripts/{script}", get(scripts::open).post(scripts::send))
        .route("/flows/{flow}/scripts/{script}/delete", post(scripts::delete))
}

async fn list(viewer: Viewer, Query(Wanted { page, .. }): Query<Wanted>) -> Page {
    let request = ListFlowsRequest { page_size: FLOWS_ON_A_PAGE, page_token: page.clone() };
    let found = viewer.session.call(request, async |peer, request| peer.flows().list_flows(request).await).await?;
    let mut flows = Vec::new();
    for flow in found.flows {
        let runs = latest_runs(&viewer, flow.id, RUNS_BESIDE_A_FLOW).await?;
        flows.push((flow, runs));
    }
    viewer.render(&List { viewer: &viewer, flows, pager: Pager::new("/flows", &[], &page, &found.next_page_token) })
}

async fn version(viewer: Viewer, Path(id): Path<i64>, Query(wanted): Query<Wanted>) -> Page {
    viewer.render(&Version { viewer: &viewer, flow: &get_flow(&viewer, id, wanted.version).await? })
}

fn by_id(id: i64) -> Option<FlowRef> {
    Some(FlowRef { id, ..FlowRef::default() })
}

/// Version 0 is the latest.
async fn get_flow(viewer: &Viewer, id: i64, version: u32) -> Result<Flow, Status> {
    let request = GetFlowRequest { flow: by_id(id), version };
    viewer.session.call(request, async |peer, request| peer.flows().get_flow(request).await).await
}

/// Newest first, without checks and previews.
async fn latest_runs(viewer: &Viewer, flow_id: i64, most: u32) -> Result<Vec<Job>, Status> {
    let request = ListJobsRequest { flow_id, page_size: most, ..ListJobsRequest::default() };
    let found = viewer.session.call(request, async |peer, request| peer.jobs().list_jobs(request).await).await?;
    Ok(found.jobs.into_iter().filter(|job| job.purpose() == Purpose::Run).collect())
}

/// A browser sends every line end of a text area as CRLF, whatever it was given.
fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The start of a text, and how many lines are left out.
fn opening(text: &str, most_lines: usize) -> (Vec<Line>, usize) {
    const LONGEST_LINE: usize = 2000;
    let mut lines = text.lines();
    let shown: Vec<_> = lines.by_ref().take(most_lines).map(|line| show::cut(line, LONGEST_LINE)).collect();
    (show::listing(&shown.join("\n"), 1, 0), lines.count())
}
