//! A step as the pages show it, and its own page.

use askama::Template;
use axum::extract::{Path, Query};
use phaseline_proto::v1::{Error, ErrorKind, Guarantee, Job, State, Step, StepDetail, StepRef};
use tonic::Status;

use super::Named;
use super::actions::Rights;

use super::log::Log;
use super::timeline::Timeline;
use crate::console::page::Page;
use crate::console::show::{self, Line};
use crate::console::viewer::Viewer;

pub struct Shown<'a> {
    pub step: &'a Step,
    pub phase: &'a str,
    pub opens_phase: bool,
    /// In the job, from 0.
    pub position: usize,
    /// The job failed because this step did.
    pub is_cause: bool,
}

#[derive(Template)]
#[template(path = "step.html")]
struct StepPage<'a> {
    viewer: &'a Viewer,
    job: &'a Job,
    rights: Rights,
    offers_rejected_rows: bool,

    shown: &'a Shown<'a>,

    step: &'a Step,
    detail: StepDetail,
    lines: Vec<Line>,
    timeline: Timeline,
}

impl<'a> Shown<'a> {
    pub fn all(job: &'a Job) -> Vec<Self> {
        let steps = job.phases.iter().flat_map(|phase| phase.steps.iter().map(move |step| (phase, step)));
        let shown = steps.enumerate().map(|(position, (phase, step))| {
            let is_cause = job.cause.strip_prefix(&step.name).is_some_and(|rest| rest.starts_with(": "));
            Self { step, phase: &phase.name, opens_phase: phase.steps[0].name == step.name, position, is_cause }
        });
        shown.collect()
    }

    /// Its state's name, or `blocked` if it failed only because another did.
    pub fn look(&self) -> &'static str {
        if self.is_blocked() { "blocked" } else { self.step.state().name() }
    }

    pub fn is_blocked(&self) -> bool {
        self.step.state() == State::Failed && self.kind() == Some(ErrorKind::Upstream)
    }

    pub fn failed_itself(&self) -> bool {
        self.step.state() == State::Failed && !self.is_blocked()
    }

    pub fn is_in_doubt(&self) -> bool {
        self.kind() == Some(ErrorKind::InDoubt)
    }

    /// It may have left a part of its work.
    pub fn is_risky(&self) -> bool {
        self.is_in_doubt() || self.step.partly_committed
    }

    /// Running it again could repeat what it did.
    pub fn may_repeat_work(&self) -> bool {
        self.is_risky() && !self.step.resumes
    }

    /// Its [`look`](Self::look), with what must be known before a rerun.
    pub fn standing(&self) -> String {
        match self.look() {
            _ if self.is_in_doubt() => "in doubt".into(),
            look if self.step.partly_committed => format!("{look}, partly committed"),
            look => look.into(),
        }
    }

    pub fn is_retrying(&self) -> bool {
        !self.step.state().has_ended() && self.step.error.is_some()
    }

    pub fn took(&self) -> String {
        show::span(self.step.started_at, self.step.finished_at)
    }

    pub fn rows(&self) -> String {
        let is_known = self.step.rows > 0 || self.step.state() == State::Succeeded;
        if is_known { show::count(self.step.rows) } else { String::new() }
    }

    /// The mean over the attempt under way.
    pub fn rate(&self) -> Option<String> {
        let attempt = self.step.history.last().filter(|_| self.step.state() == State::Running)?;
        let micros = show::elapsed(attempt.started_at, attempt.finished_at)?.max(1);
        let rate = (self.step.rows as f64 * 1e6 / micros as f64).round();
        (rate > 0.0).then(|| format!("{}/s", show::count(rate)))
    }

    fn kind(&self) -> Option<ErrorKind> {
        self.step.error.as_ref().map(Error::kind)
    }

    fn guarantee(&self) -> &'static str {
        match self.step.guarantee() {
            Guarantee::ExactlyOnce => "Exactly once",
            Guarantee::AtMostOnce => "At most once",
            Guarantee::AtLeastOnce => "At least once",
            Guarantee::Repeatable => "Safe to repeat",
            Guarantee::Unspecified => "Unknown",
        }
    }
}

pub async fn detail(viewer: &Viewer, job: &Job, step: &Step) -> Result<StepDetail, Status> {
    let request = StepRef { job_id: job.id.clone(), step: step.name.clone() };
    viewer.session.call(request, async |peer, request| peer.jobs().get_step(request).await).await
}

pub fn listing(step: &Step, detail: &StepDetail) -> Vec<Line> {
    show::listing(&detail.sql, detail.first_line, step.error.as_ref().map_or(0, |error| error.line))
}

pub async fn page(viewer: Viewer, Path(id): Path<String>, Query(Named { name }): Query<Named>) -> Page {
    let job = super::report(&viewer, id).await?;
    let all = Shown::all(&job);
    let shown = all.iter().find(|shown| shown.step.name.eq_ignore_ascii_case(&name));
    let shown = shown.ok_or_else(|| Status::not_found(format!("the job has no step `{name}`")))?;
    let (step, detail) = (shown.step, detail(&viewer, &job, shown.step).await?);
    let (lines, timeline) = (listing(step, &detail), Timeline::of([step]));
    let rights = Rights::over(&viewer, &job).await?;
    let offers_rejected_rows = step.has_rejected_rows && Log::end(&viewer, &job).await?.withheld.is_none();
    viewer.render(&StepPage {
        viewer: &viewer,
        job: &job,
        rights,
        offers_rejected_rows,
        shown,
        step,
        detail,
        lines,
        timeline,
    })
}
