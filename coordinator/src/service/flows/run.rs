//! Turns a saved flow into a job.

use std::collections::{BTreeMap, HashMap};

use jiff::tz::TimeZone;
use phaseline_proto::v1::{self, SubmitJobRequest};
use phaseline_spec::{Attached, env_reference};
use tonic::Status;
use tracing::Span;

use super::SavedFlow;
use super::check::check_plain;
use crate::access::{Caller, Person};
use crate::project::Project;
use crate::record::{FlowVersion, Origin};
use crate::service::Service;
use crate::service::submit::{Order, Saved};
use crate::store::flows::{Blobs, JobFile, Source};
use crate::time::Time;

type Params = BTreeMap<String, String>;

pub struct FlowRun {
    /// For a tick, who set the schedule.
    pub by: Person,
    /// A manual run's beat the flow's saved ones. A tick's are its schedule's, and take their place.
    pub params: Params,
    pub tick: Option<Tick>,
    /// The idempotency key, or empty.
    pub key: String,
    pub purpose: v1::Purpose,
    /// Sets `max_concurrent` to 1, unless the file has its own.
    pub one_at_a_time: bool,
    /// Who answers for the job besides `by` and the flow's authors.
    pub other_authors: Vec<Person>,
}

pub struct Tick {
    pub at: Time,
    /// The schedule's.
    pub zone: TimeZone,
    /// Lets a backfill that is repeated know the job for its own.
    pub call: Option<String>,
}

impl Service {
    /// A key that has its job returns that job, whatever has changed since.
    pub(in crate::service) async fn run_saved(
        &self,
        caller: &Caller,
        flow: &SavedFlow,
        run: FlowRun,
        span: &Span,
    ) -> Result<v1::Job, Status> {
        let (key, fingerprint) = (run.key.clone(), self.run_fingerprint(flow, &run));
        let start = async {
            let order = self.flow_order(flow, &self.all_blobs(flow).await?, run).await?;
            self.submit(caller, order, span).await
        };
        let started = start.await;
        if started.is_err()
            && !key.is_empty()
            && let Some(id) = self.stored(self.0.store.flow_job_by_key(flow, &key)).await?
            && let Some(earlier) = self.stored(self.0.store.job(&id, None)).await?
            && earlier.record.submission.fingerprint == fingerprint
        {
            let report = self.report_for(caller, &earlier.record, &HashMap::new()).await?;
            return Ok(v1::Job { submitted_before: true, ..report });
        }
        started
    }

    /// Refuses what [`run_saved`](Self::run_saved) would, and starts nothing.
    pub(in crate::service) async fn check_saved(
        &self,
        flow: &SavedFlow,
        blobs: &Blobs,
        run: FlowRun,
    ) -> Result<(), Status> {
        let (project, mut order) = (self.project(&flow.project).await?, self.flow_order(flow, blobs, run).await?);
        self.prepare(&flow.project, &project, &mut order, self.0.clock.now()).await.map(drop)
    }

    /// Leaves the flow's version out, so that a repeated call finds its job after an edit.
    fn run_fingerprint(&self, flow: &SavedFlow, run: &FlowRun) -> Option<String> {
        if let Some(tick) = &run.tick {
            return tick.call.clone();
        }
        (!run.key.is_empty()).then(|| {
            let head = [flow.id, run.purpose as i64].map(i64::to_le_bytes);
            let params = run.params.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
            self.0.vault.fingerprint([head.as_flattened()].into_iter().chain(params))
        })
    }

    async fn flow_order(&self, flow: &SavedFlow, blobs: &Blobs, run: FlowRun) -> Result<Order, Status> {
        let (project, fingerprint) = (self.project(&flow.project).await?, self.run_fingerprint(flow, &run));
        let (file, scripts) = (&flow.content.file, &flow.content.scripts);
        let params = match run.tick {
            Some(_) => {
                check_plain(&file.parameters, &run.params).and_then(|()| with_secrets(file, &project, run.params))?
            }
            None => {
                let mut saved = file.source.params.clone();
                saved.retain(|name, _| !run.params.contains_key(name));
                with_secrets(file, &project, saved)?.into_iter().chain(run.params).collect()
            }
        };
        let attached: Vec<Attached> = scripts.iter().map(|script| script.attached(blobs)).collect();
        let (scheduled_for, schedule_zone) = run.tick.map(|tick| (tick.at, tick.zone)).unzip();
        let version = FlowVersion { id: flow.id, name: flow.name.clone(), version: flow.version };
        Ok(Order {
            request: SubmitJobRequest {
                params,
                idempotency_key: run.key,
                purpose: run.purpose.into(),
                ..request(&file.source, blobs)
            },
            needs_room: true,
            origin: Origin { by: run.by, flow: Some(version), scheduled_for },
            authors: [file.author.clone()].into_iter().chain(run.other_authors).collect(),
            script_authors: scripts.iter().map(|script| (script.step_name(), script.author.clone())).collect(),
            saved: Some(Saved::Flow { attached, schedule_zone, one_at_a_time: run.one_at_a_time, fingerprint }),
        })
    }
}

pub fn request(source: &Source, blobs: &Blobs) -> SubmitJobRequest {
    let inline = |(path, content)| (path, v1::File { source: Some(v1::file::Source::Content(content)) });
    SubmitJobRequest {
        document: blobs.text(&source.document),
        file_name: source.file_name.clone(),
        params: source.params.clone(),
        files: source.read_files(blobs).into_iter().map(inline).collect(),
        ..SubmitJobRequest::default()
    }
}

/// Saved values as a job takes them. That of a secret parameter must be `${env.NAME}`.
pub fn with_secrets(file: &JobFile, project: &Project, mut saved: Params) -> Result<Params, Status> {
    for name in file.parameters.iter().filter(|parameter| parameter.secret).map(|parameter| &parameter.name) {
        let Some(value) = saved.get_mut(name) else { continue };
        let variable = env_reference(value).ok_or_else(|| {
            Status::invalid_argument(format!(
                "a value of the secret parameter `{name}` cannot be saved; store it with `phaseline env set NAME`, \
                 and write ${{env.NAME}} in its place"
            ))
        })?;
        *value = project.env.get(variable).cloned().ok_or_else(|| {
            Status::invalid_argument(format!(
                "`{name}` takes the environment parameter {variable}, which is not set; an admin sets it with \
                 `phaseline env set {variable}`"
            ))
        })?;
    }
    Ok(saved)
}
