//! Limits as a client meets them: refusals, and why a job waits.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::response::Response;
use phaseline_proto::MAX_REQUEST_BYTES;
use phaseline_proto::v1::{Role, SubmitJobRequest};
use tonic::{Code, Status};

use super::Service;
use crate::access::Caller;
use crate::caps::{self, Full, Places};
use crate::project::Project;
use crate::record::Record;

const MOST_FILES: usize = 50_000;
/// Other coordinators take jobs too, so a count is trusted no longer than this, unless it was slow.
const COUNT_LIFE: Duration = Duration::from_secs(1);
const QUICK_COUNT: Duration = Duration::from_millis(25);
/// A slow count is not repeated until this many times its excess has passed.
const REST_FACTOR: u32 = 20;

/// By project.
#[derive(Default)]
pub struct Backlogs(Mutex<HashMap<String, Arc<Tally>>>);

#[derive(Default)]
struct Tally {
    /// Submits share a count that is under way.
    backlog: tokio::sync::Mutex<Option<Backlog>>,
    /// The jobs that were let in, and may not be stored yet.
    arriving: Mutex<HashSet<String>>,
}

impl Tally {
    fn arriving(&self) -> MutexGuard<'_, HashSet<String>> {
        self.arriving.lock().expect("no holder panics")
    }
}

/// Keep it until the job is stored or refused.
pub(super) struct Arrival(Arc<Tally>, String);

impl Drop for Arrival {
    fn drop(&mut self) {
        self.0.arriving().remove(&self.1);
    }
}

/// A project's jobs that have not ended.
struct Backlog {
    counted: i64,
    at: Instant,
    rest: Duration,
    /// Let in by this coordinator since.
    added: i64,
}

impl Backlog {
    /// The nearer the limit, the sooner it is counted again.
    fn is_stale(&self, limit: i64) -> bool {
        let age = self.at.elapsed();
        age >= self.rest && (age > COUNT_LIFE || self.added >= (limit - self.counted) / 4)
    }
}

impl Service {
    /// A submit that repeats the `key` of a stored job adds nothing, so it always passes.
    pub(super) async fn check_room(
        &self,
        name: &str,
        project: &Project,
        id: &str,
        key: Option<&str>,
    ) -> Result<Option<Arrival>, Status> {
        let limit = i64::from(project.settings.max_queued_jobs);
        if limit == 0 || !self.0.scope().is_empty() {
            return Ok(None);
        }
        match (self.take_room(name, id, limit).await?, key) {
            (Some(arrival), _) => Ok(Some(arrival)),
            (None, Some(key)) if self.stored(self.0.store.has_job_with_key(name, key)).await? => Ok(None),
            _ => Err(Status::resource_exhausted(format!(
                "the project has reached its limit of {limit} jobs that have not ended; wait for some or cancel them, \
                 or ask the cluster's owner to raise `max-queued-jobs`"
            ))),
        }
    }

    async fn take_room(&self, project: &str, id: &str, limit: i64) -> Result<Option<Arrival>, Status> {
        let tally = self.0.backlogs.0.lock().expect("no holder panics").entry(project.into()).or_default().clone();
        let asked_at = Instant::now();
        let mut known = tally.backlog.lock().await;
        let backlog = match known.take().filter(|backlog| backlog.at > asked_at || !backlog.is_stale(limit)) {
            Some(backlog) => known.insert(backlog),
            None => {
                let (started, arriving) = (Instant::now(), Vec::from_iter(tally.arriving().iter().cloned()));
                let counted = self.stored(self.0.store.unended_jobs(project, &arriving)).await? + arriving.len() as i64;
                let rest = started.elapsed().saturating_sub(QUICK_COUNT) * REST_FACTOR;
                known.insert(Backlog { counted, at: Instant::now(), rest: rest.min(10 * COUNT_LIFE), added: 0 })
            }
        };
        if backlog.counted + backlog.added >= limit {
            return Ok(None);
        }
        backlog.added += 1;
        tally.arriving().insert(id.into());
        Ok(Some(Arrival(tally.clone(), id.into())))
    }

    /// Names the job that has the place, if the caller may see it.
    async fn held_by(&self, caller: &Caller, id: &str) -> Result<String, Status> {
        let Some(holder) = self.stored(self.0.store.job(id, None)).await? else { return Ok(String::new()) };
        let is_seen = self.check_job_access(caller, &holder.record, Role::Viewer).await.is_ok();
        Ok(if is_seen { format!(", and job {id} holds a place") } else { String::new() })
    }

    /// The caps that hold the job back now. A job that has none costs no query.
    pub(super) async fn why_waiting(&self, caller: &Caller, record: &Record) -> Result<BTreeSet<String>, Status> {
        let (job, store, caps) = (&record.job, &self.0.store, self.stored(self.0.caps(&record.project)).await?);
        let is_ready = |task: &crate::machine::Task| task.is_ready() && task.settling.is_none();
        let ready =
            job.plan.steps.iter().zip(&job.steps).filter(|(_, status)| status.task.as_ref().is_some_and(is_ready));
        let wanted: BTreeSet<_> = ready.map(|(planned, _)| caps::connection(planned)).collect();
        if let Some(cap) = caps.of_name(&job.plan)
            && !wanted.is_empty()
            && let Some(holder) = self.stored(store.waits_behind(&record.id)).await?
        {
            let (name, held) = (&job.plan.name, self.held_by(caller, &holder).await?);
            return Ok([format!("the job waits for its turn: `{name}` has `max_concurrent: {cap}`{held}")].into());
        }
        if wanted.is_empty() || !caps.bind(&job.plan) {
            return Ok(BTreeSet::new());
        }
        let places = Places::taken_by(self.stored(store.under_way()).await?.iter().filter(|group| group.is_running));
        let reason = |name: &str| match places.full(&record.project, name, &caps)? {
            Full::Connection(cap) => Some(format!("the job waits: the connection `{name}` is at its cap of {cap}")),
            Full::Project(cap) => Some(format!("the job waits: the project is at its `max-running-steps` of {cap}")),
        };
        Ok(wanted.into_iter().filter_map(reason).collect())
    }
}

pub(super) fn check_files(request: &SubmitJobRequest) -> Result<(), Status> {
    if request.files.len() > MOST_FILES {
        return Err(Status::resource_exhausted(format!("a job has at most {MOST_FILES} files; split the job")));
    }
    Ok(())
}

/// tonic refuses a message that is too large as OUT_OF_RANGE, where gRPC prescribes RESOURCE_EXHAUSTED.
pub(super) async fn name_oversize(response: Response) -> Response {
    let is_oversize = |status: Status| status.code() == Code::OutOfRange && status.message().contains("too large");
    if !Status::from_header_map(response.headers()).is_some_and(is_oversize) {
        return response;
    }
    let most = MAX_REQUEST_BYTES >> 20;
    Status::resource_exhausted(format!("a message may be {most} MiB at most; send large files with UploadFile"))
        .into_http()
}
