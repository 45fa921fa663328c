//! The list of jobs.

use askama::Template;
use axum::Router;
use axum::extract::Query;
use axum::routing::get;
use phaseline_proto::v1::{Flow, Job, ListFlowsRequest, ListJobsRequest, State};
use serde::Deserialize;

use super::Console;
use super::page::Page;
use super::show::{self, Pager};
use super::viewer::Viewer;
use crate::failure::Failure;

const STATES: [State; 5] = [State::Running, State::Queued, State::Failed, State::Succeeded, State::Cancelled];
const FLOWS_OFFERED: u32 = 1000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Filter {
    q: String,
    state: String,
    flow: String,
    page: String,
}

#[derive(Template)]
#[template(path = "jobs.html")]
struct JobsPage<'a> {
    viewer: &'a Viewer,
    filter: &'a Filter,
    jobs: Vec<Job>,
    flows: Vec<Flow>,
    pager: Pager,
}

pub fn routes() -> Router<Console> {
    Router::new().route("/jobs", get(list))
}

impl Filter {
    fn query<'a>(&'a self, state: &'a str) -> [(&'a str, &'a str); 3] {
        [("q", &self.q), ("state", state), ("flow", &self.flow)]
    }

    fn link(&self, state: &str) -> String {
        show::link("/jobs", &self.query(state))
    }

    fn is_set(&self) -> bool {
        [&self.q, &self.state, &self.flow, &self.page].iter().any(|value| !value.is_empty())
    }

    fn request(&self) -> Result<ListJobsRequest, Failure> {
        let states: Vec<_> = STATES.into_iter().filter(|state| state.name() == self.state).map(i32::from).collect();
        if states.is_empty() && !self.state.is_empty() {
            return Err(Failure::invalid(format!("a job's state is one of {}", STATES.map(State::name).join(", "))));
        }
        let flow_id = if self.flow.is_empty() { Ok(0) } else { self.flow.parse() };
        Ok(ListJobsRequest {
            flow_id: flow_id.map_err(|_| Failure::invalid("`flow` must be a flow's number"))?,
            page_token: self.page.clone(),
            search: self.q.trim().into(),
            states,
            ..ListJobsRequest::default()
        })
    }
}

async fn list(viewer: Viewer, Query(filter): Query<Filter>) -> Page {
    let found =
        viewer.session.call(filter.request()?, async |peer, request| peer.jobs().list_jobs(request).await).await?;
    let mut flows = Vec::new();
    if !viewer.is_refresh {
        let request = ListFlowsRequest { page_size: FLOWS_OFFERED, ..ListFlowsRequest::default() };
        flows = viewer.session.call(request, async |peer, request| peer.flows().list_flows(request).await).await?.flows;
    }
    let pager = Pager::new("/jobs", &filter.query(&filter.state), &filter.page, &found.next_page_token);
    viewer.render(&JobsPage { viewer: &viewer, filter: &filter, jobs: found.jobs, flows, pager })
}
