//! `JobService`.

use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use phaseline_proto::v1::job_service_server::JobService;
use phaseline_proto::v1::{
    CancelJobRequest, Chunk, DownloadFileRequest, GetJobRequest, Job, ListJobsRequest, ListJobsResponse, LogLine,
    ReadLogsRequest, RerunJobRequest, Role, State, StepDetail, StepRef, SubmitJobRequest, UploadFileResponse,
    WaitJobRequest, WatchJobRequest,
};
use tonic::{Request, Response, Status, Streaming};

use super::auth::Pass;
use super::names::{check_key, job_id};
use super::paging::{page_size, page_start};
use super::permits::{check_job, check_reach};
use super::report::{listed, may_show_rows, outputs, report, withhold_rows};
use super::submit::Order;
use super::{Call, Reply, Service};
use crate::access::Caller;
use crate::audit::Action;
use crate::committer::Rejection;
use crate::machine::Event;
use crate::record::Record;
use crate::store::{JobFilter, Loaded};
use crate::watchers::Watch;

/// With no hint, the rows are read this often: for progress, and in case a hint was lost.
const WATCH_REFRESH: Duration = Duration::from_millis(500);
const WAIT_REFRESH: Duration = Duration::from_secs(2);
/// A watch pauses this long for each step of the job, so that reports of a large job do not grow as its square.
const WATCH_PAUSE_PER_STEP: Duration = Duration::from_micros(100);
const LONGEST_FILTER: usize = 200;

type Stream<T> = BoxStream<'static, Result<T, Status>>;

impl Service {
    /// The job, if the caller has `needed` on it.
    pub(super) async fn load(&self, caller: &Caller, id: &str, needed: Role) -> Result<Loaded, Status> {
        let loaded = self.stored(self.0.store.job(&job_id(id)?, None)).await?.ok_or(Rejection::NoSuchJob)?;
        self.check_job_access(caller, &loaded.record, needed).await.map(|()| loaded)
    }

    pub(super) async fn follow(&self, caller: &Caller, id: &str) -> Result<(Watch, Loaded), Status> {
        let watch = Watch::new(self.0.clone(), &job_id(id)?);
        Ok((watch, self.load(caller, id, Role::Viewer).await?))
    }

    /// Returns when the job has ended.
    pub(super) async fn wait(&self, caller: &Caller, id: &str) -> Result<Job, Status> {
        let (mut watch, mut job) = self.follow(caller, id).await?;
        while !has_ended(&job) {
            job = self.next(caller, &mut watch, &job, WAIT_REFRESH).await?;
        }
        self.report_for(caller, &job.record, &job.progress).await
    }

    /// Rows, and the messages that may quote them, are only for those who could have read them.
    pub(super) async fn report_for(
        &self,
        caller: &Caller,
        record: &Record,
        progress: &HashMap<usize, u64>,
    ) -> Result<Job, Status> {
        let mut report = report(record, progress);
        if !caller.is_admin()
            && report.steps().any(may_show_rows)
            && let Err(denied) = check_reach(&*self.project(&caller.project).await?, &record.submission, &caller.person)
        {
            withhold_rows(&mut report, &record.job, denied.message());
        }
        Ok(report)
    }

    /// Fails if the job's flow is no longer shared with the caller.
    pub(super) async fn next(
        &self,
        caller: &Caller,
        watch: &mut Watch,
        last: &Loaded,
        patience: Duration,
    ) -> Result<Loaded, Status> {
        let next = self.0.closing.run_until_cancelled(self.stored(watch.next(last, patience))).await;
        let next =
            next.ok_or_else(|| Status::unavailable("the coordinator is stopping"))??.ok_or(Rejection::NoSuchJob)?;
        self.check_job_access(caller, &next.record, Role::Viewer).await.map(|()| next)
    }

    /// The job, if the caller may see its rows.
    pub(super) async fn load_with_rows(&self, caller: &Caller, id: &str) -> Result<Record, Status> {
        let record = self.load(caller, id, Role::Viewer).await?.record;
        check_reach(&*self.project(&record.project).await?, &record.submission, &caller.person).map(|()| record)
    }

    async fn order(&self, caller: &Caller, job: &Record, action: Action, event: Event) -> Reply<Job> {
        let audit = self.audit(caller, action, &job.id, job.job.plan.name.clone());
        let record = self.apply(&caller.project, job.id.clone(), event, Vec::new(), Some(audit)).await?;
        self.report_for(caller, &record, &HashMap::new()).await.map(Response::new)
    }
}

/// Between two looks at a job.
pub(super) async fn rest(loaded: &Loaded) {
    let pause = WATCH_PAUSE_PER_STEP * loaded.record.job.steps.len() as u32;
    if pause >= Duration::from_millis(1) {
        tokio::time::sleep(pause).await;
    }
}

fn job_filter(request: ListJobsRequest) -> Result<JobFilter, Status> {
    let text = |what: &str, text: &str| match text.trim() {
        text if text.chars().count() <= LONGEST_FILTER && !text.contains('\0') => Ok(text.to_owned()),
        _ => Err(Status::invalid_argument(format!("{what} has at most {LONGEST_FILTER} characters, and no NUL"))),
    };
    let state = |number| match State::try_from(number) {
        Ok(State::Unspecified | State::Skipped) | Err(_) => {
            Err(Status::invalid_argument("a job's state is queued, running, succeeded, failed or cancelled"))
        }
        Ok(state) => Ok(state),
    };
    Ok(JobFilter {
        before: page_start(&request.page_token)?,
        flow_id: request.flow_id,
        states: request.states.into_iter().map(state).collect::<Result<_, _>>()?,
        search: text("a search", &request.search)?,
        submitted_by: text("a submitter's name", &request.submitted_by)?,
        since: request.since.map(Into::into),
        until: request.until.map(Into::into),
    })
}

pub(super) fn has_ended(loaded: &Loaded) -> bool {
    loaded.record.job.status.ended.is_some()
}

#[tonic::async_trait]
impl JobService for Service {
    async fn submit_job(&self, request: Request<SubmitJobRequest>) -> Reply<Job> {
        let Call { caller, message, span } = Call::new(request)?;
        check_key(&message.idempotency_key)?;
        self.submit(&caller, Order::new(message, &caller), &span).await.map(Response::new)
    }

    async fn get_job(&self, request: Request<GetJobRequest>) -> Reply<Job> {
        let call = Call::new(request)?;
        let job = self.load(&call.caller, &call.message.id, Role::Viewer).await?;
        let mut report = self.report_for(&call.caller, &job.record, &job.progress).await?;
        report.warnings.extend(self.why_waiting(&call.caller, &job.record).await?);
        if !has_ended(&job) && !self.0.settings.role.is_alone() && !self.0.timers.has_workers(&report.pool) {
            report.warnings.push(format!("no worker of the pool `{}` is running, so the job waits", report.pool));
        }
        Ok(Response::new(report))
    }

    async fn wait_job(&self, request: Request<WaitJobRequest>) -> Reply<Job> {
        let call = Call::new(request)?;
        self.wait(&call.caller, &call.message.id).await.map(Response::new)
    }

    type WatchJobStream = Stream<Job>;

    async fn watch_job(&self, request: Request<WatchJobRequest>) -> Reply<Stream<Job>> {
        let (pass, call) = (Pass::of(&request), Call::new(request)?);
        let (watch, job) = self.follow(&call.caller, &call.message.id).await?;
        let is_news = job.record.revision as u64 > call.message.after_revision || has_ended(&job);
        let first = if is_news { Some(self.report_for(&call.caller, &job.record, &job.progress).await) } else { None };
        let changes = stream::try_unfold(
            (self.clone(), call.caller, watch, job),
            |(service, caller, mut watch, last)| async move {
                if has_ended(&last) {
                    return Ok(None);
                }
                rest(&last).await;
                loop {
                    let job = service.next(&caller, &mut watch, &last, WATCH_REFRESH).await?;
                    let rows_grew =
                        job.progress.iter().any(|(step, rows)| *rows != last.progress.get(step).copied().unwrap_or(0));
                    if job.record.revision != last.record.revision || rows_grew {
                        let report = service.report_for(&caller, &job.record, &job.progress).await?;
                        return Ok(Some((report, (service, caller, watch, job))));
                    }
                }
            },
        );
        Ok(Response::new(pass.limit(stream::iter(first).chain(changes))))
    }

    async fn list_jobs(&self, request: Request<ListJobsRequest>) -> Reply<ListJobsResponse> {
        let call = Call::new(request)?;
        let size = page_size(call.message.page_size) as usize;
        let page = self.stored(self.0.store.list_jobs(&call.caller, &job_filter(call.message)?, size)).await?;
        let jobs = page.jobs.iter().map(listed);
        Ok(Response::new(ListJobsResponse { jobs: jobs.collect(), next_page_token: page.next.unwrap_or_default() }))
    }

    async fn cancel_job(&self, request: Request<CancelJobRequest>) -> Reply<Job> {
        let call = Call::new(request)?;
        let job = self.load(&call.caller, &call.message.id, Role::Runner).await?.record;
        self.order(&call.caller, &job, Action::JobCancel, Event::Cancel { force: call.message.force }).await
    }

    async fn rerun_job(&self, request: Request<RerunJobRequest>) -> Reply<Job> {
        let call = Call::new(request)?;
        let RerunJobRequest { id, from_step, force, idempotency_key: key } = call.message;
        let from = Some(from_step).filter(|step| !step.is_empty());
        check_key(&key)?;
        let (job, project) =
            (self.load(&call.caller, &id, Role::Runner).await?.record, self.project(&call.caller.project).await?);
        // Having started a flow's job is no right to run that flow again.
        self.check_flow_of(&call.caller, &job, Role::Runner).await?;
        check_reach(&project, &job.submission, &call.caller.person)?;
        check_job(&project, &job.submission)?;
        self.order(&call.caller, &job, Action::JobRerun, Event::Rerun { from, force, key }).await
    }

    type ReadLogsStream = Stream<LogLine>;

    async fn read_logs(&self, request: Request<ReadLogsRequest>) -> Reply<Stream<LogLine>> {
        let (pass, call) = (Pass::of(&request), Call::new(request)?);
        Ok(Response::new(pass.limit(self.log_lines(call.caller, call.message).await?)))
    }

    async fn upload_file(&self, request: Request<Streaming<Chunk>>) -> Reply<UploadFileResponse> {
        let call = Call::new(request)?;
        Ok(Response::new(UploadFileResponse { upload_id: self.upload(&call.caller.project, call.message).await? }))
    }

    async fn get_step(&self, request: Request<StepRef>) -> Reply<StepDetail> {
        self.step_detail(Call::new(request)?).await.map(Response::new)
    }

    type DownloadRejectedRowsStream = Stream<Chunk>;

    async fn download_rejected_rows(&self, request: Request<StepRef>) -> Reply<Stream<Chunk>> {
        let pass = Pass::of(&request);
        Ok(Response::new(pass.limit(self.rejected_rows(Call::new(request)?).await?)))
    }

    type DownloadFileStream = Stream<Chunk>;

    async fn download_file(&self, request: Request<DownloadFileRequest>) -> Reply<Stream<Chunk>> {
        let (pass, call) = (Pass::of(&request), Call::new(request)?);
        let record = self.load_with_rows(&call.caller, &call.message.id).await?;
        let stored = outputs(&record.job).remove(call.message.path.as_str());
        let stored = stored.ok_or_else(|| Status::not_found("the job has written no such file; see its `outputs`"))?;
        Ok(Response::new(pass.limit(self.download(stored).await?)))
    }
}
