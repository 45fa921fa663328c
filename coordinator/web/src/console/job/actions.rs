//! Cancelling a job, and running it again.

use askama::Template;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use phaseline_proto::v1::{CancelJobRequest, FlowRef, GetFlowRequest, Job, Purpose, RerunJobRequest, Role};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tonic::{Code, Status};

use super::step::Shown;
use crate::console::form::Posted;
use crate::console::page::Page;
use crate::console::show;
use crate::console::viewer::Viewer;

/// Which buttons to offer. The services decide what is done.
pub struct Rights {
    pub cancel: bool,
    pub rerun: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Cancel {
    force: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Rerun {
    from: String,
    force: bool,
    /// Of the job when the form was drawn, so that a form sent twice makes one rerun.
    revision: u64,
}

#[derive(Template)]
#[template(path = "rerun.html")]
struct RerunPage<'a> {
    viewer: &'a Viewer,
    job: &'a Job,
    rights: Rights,
    asked: &'a Rerun,
    phases: Vec<&'a [Shown<'a>]>,
    risky: Vec<&'a Shown<'a>>,
    resuming: Vec<&'a Shown<'a>>,
    refusal: Option<String>,
}

impl Rights {
    pub async fn over(viewer: &Viewer, job: &Job) -> Result<Self, Status> {
        let may_run = match &job.flow {
            Some(flow) if viewer.may_run() && viewer.caller.role() < Role::Admin => {
                let request = GetFlowRequest { flow: Some(FlowRef { id: flow.id, name: String::new() }), version: 0 };
                match viewer.session.call(request, async |peer, request| peer.flows().get_flow(request).await).await {
                    Err(status) if status.code() == Code::NotFound => false,
                    flow => flow?.access() >= Role::Runner,
                }
            }
            _ => viewer.may_run(),
        };
        let (is_own, has_ended) = (viewer.may_run() && job.submitted_by == viewer.person(), job.state().has_ended());
        Ok(Self {
            cancel: !has_ended && (may_run || is_own),
            rerun: has_ended && may_run && job.purpose() == Purpose::Run,
        })
    }
}

pub async fn cancel(Path(id): Path<String>, Posted(viewer, Cancel { force }): Posted<Cancel>) -> Page {
    let request = CancelJobRequest { id, force };
    let job = viewer.session.call(request, async |peer, request| peer.jobs().cancel_job(request).await).await?;
    let notice = match job.state() {
        state if state.has_ended() => format!("The job has ended: {}.", state.name()),
        _ => "The job was told to stop.".into(),
    };
    Ok(viewer.redirect(&format!("/jobs/{}", job.id), &notice))
}

pub async fn ask_to_rerun(viewer: Viewer, Path(id): Path<String>, Query(asked): Query<Rerun>) -> Page {
    rerun_page(&viewer, id, &asked, None).await
}

pub async fn rerun(Path(id): Path<String>, Posted(viewer, asked): Posted<Rerun>) -> Page {
    let key = hex::encode(Sha256::digest(format!("{} {} {}", asked.revision, asked.force, asked.from)));
    let request =
        RerunJobRequest { id: id.clone(), from_step: asked.from.clone(), force: asked.force, idempotency_key: key };
    match viewer.session.call(request, async |peer, request| peer.jobs().rerun_job(request).await).await {
        Err(status) if status.code() == Code::FailedPrecondition => {
            // The service names the command's options.
            let refusal = status.message().replace("add --force", "tick Force").replace("--from STEP", "Start from");
            rerun_page(&viewer, id, &asked, Some(show::sentence(refusal.replace("--from", "Start from")))).await
        }
        job => Ok(viewer.redirect(&format!("/jobs/{}", job?.id), "The rerun was started.")),
    }
}

async fn rerun_page(viewer: &Viewer, id: String, asked: &Rerun, refusal: Option<String>) -> Page {
    let job = super::report(viewer, id).await?;
    let (all, rights) = (Shown::all(&job), Rights::over(viewer, &job).await?);
    let status = if refusal.is_some() { StatusCode::CONFLICT } else { StatusCode::OK };
    let (risky, resuming) = all.iter().filter(|shown| shown.is_risky()).partition(|shown| shown.may_repeat_work());
    let phases = all.chunk_by(|a, b| a.phase == b.phase).collect();
    viewer.render_as(status, &RerunPage { viewer, job: &job, rights, asked, phases, risky, resuming, refusal })
}
