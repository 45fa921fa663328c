//! The `phaseline.v1` services, through the generated clients alone.

use futures::{StreamExt, TryStreamExt, stream};
use phaseline_proto::refusal;
use phaseline_proto::v1::file::Source;
use phaseline_proto::v1::job_service_client::JobServiceClient;
use phaseline_proto::v1::*;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use super::{MAKE_GATE, OPEN_GATE, TINY_JOB, gated_job};
use crate::harness::{Cluster, Database, PATIENCE, runtime, until};

#[derive(Clone)]
struct Bearer(Option<String>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(token) = &self.0 {
            request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        Ok(request)
    }
}

type Line = InterceptedService<Channel, Bearer>;

fn endpoint(cluster: &Cluster) -> Endpoint {
    cluster.setting("URL").parse().unwrap()
}

fn line(cluster: &Cluster, token: Option<&str>) -> Line {
    let channel = wait(endpoint(cluster).connect()).unwrap();
    InterceptedService::new(channel, Bearer(token.map(Into::into)))
}

fn jobs(cluster: &Cluster) -> JobServiceClient<Line> {
    JobServiceClient::new(line(cluster, Some(cluster.setting("TOKEN"))))
}

#[track_caller]
fn wait<T>(work: impl Future<Output = T>) -> T {
    runtime().block_on(async { tokio::time::timeout(PATIENCE, work).await }).unwrap()
}

#[track_caller]
fn answer<T>(call: impl Future<Output = Result<Response<T>, Status>>) -> T {
    wait(call).unwrap().into_inner()
}

#[track_caller]
fn code<T>(call: impl Future<Output = Result<T, Status>>) -> Code {
    wait(call).map_or_else(|status| status.code(), |_| Code::Ok)
}

fn submission(document: &str) -> SubmitJobRequest {
    SubmitJobRequest { document: document.into(), ..Default::default() }
}

/// Returns the ids.
pub fn submit_many(cluster: &Cluster, count: usize) -> Vec<String> {
    let submit =
        async |mut jobs: JobServiceClient<Line>| jobs.submit_job(submission(TINY_JOB)).await.unwrap().into_inner().id;
    wait(stream::repeat(jobs(cluster)).take(count).map(submit).buffered(64).collect())
}

#[test]
fn a_job_is_submitted_once_for_its_key_and_waited_for() {
    let mut cluster = Cluster::start(1, 0);
    let mut jobs = jobs(&cluster);
    let document = r#"{"name": "as-json", "params": {"n": 1}, "transform": [{"sql": "SELECT * FROM range(${n})"}]}"#;
    let request = |n: &str| SubmitJobRequest {
        params: [("n".into(), n.into())].into(),
        idempotency_key: "monday".into(),
        ..submission(document)
    };
    let job = answer(jobs.submit_job(request("5")));
    assert_eq!((job.name.as_str(), job.state()), ("as-json", State::Queued));
    assert_eq!(answer(jobs.submit_job(request("5"))).id, job.id);
    assert_eq!(code(jobs.submit_job(request("6"))), Code::AlreadyExists);
    assert_eq!(answer(jobs.get_job(GetJobRequest { id: job.id.clone() })).state(), State::Queued);

    cluster.add_worker(&[]);
    let ended = answer(jobs.wait_job(WaitJobRequest { id: job.id.clone() }));
    assert_eq!((ended.state(), ended.phases[0].steps[0].rows), (State::Succeeded, 5));
    assert_eq!(answer(jobs.get_job(GetJobRequest { id: job.id })), ended);

    let unknown = "01900000-0000-7000-8000-000000000000";
    assert_eq!(code(jobs.wait_job(WaitJobRequest { id: unknown.into() })), Code::NotFound);
    assert_eq!(code(jobs.get_job(GetJobRequest { id: "7".into() })), Code::InvalidArgument);
}

#[test]
fn a_refusal_carries_typed_diagnostics() {
    let cluster = Cluster::start(1, 0);
    let mut jobs = jobs(&cluster);
    type LineColumnAndWords = (u32, u32, &'static str);
    let cases: &[(&str, &[LineColumnAndWords])] = &[
        ("nmae: x\ningest:\n  - {rows: [{n: 1}], timeuot: 1s}", &[(1, 1, "`name`"), (3, 22, "`timeout`")]),
        ("connections: {own: 'sqlite:hunter2.db'}\ningest: [{rows: [{n: 1}]}]", &[(1, 1, "connections")]),
        ("pre: [{connection: dw, sql: SELECT 1}]", &[(1, 20, "connection add dw")]),
        ("ingest: [{file: unsent.csv}]", &[(0, 0, "unsent.csv")]),
    ];
    for (document, expected) in cases {
        let request = SubmitJobRequest { file_name: "mine.yaml".into(), ..submission(document) };
        let status = wait(jobs.submit_job(request)).unwrap_err();
        assert_eq!(status.code(), Code::InvalidArgument);
        let found = refusal::from_status(&status).unwrap();
        assert_eq!(found.len(), expected.len(), "{found:#?}");
        for (found, (line, column, says)) in found.iter().zip(*expected) {
            assert_eq!((found.file.as_str(), found.line, found.column), ("mine.yaml", *line, *column), "{found}");
            assert!(found.to_string().contains(says) && !found.to_string().contains("hunter2"), "{found}");
        }
    }
    assert_eq!(answer(jobs.list_jobs(ListJobsRequest::default())).jobs, []);
}

#[test]
fn a_watch_resumes_after_the_last_revision_seen() {
    let (cluster, db) = (Cluster::start(1, 1), Database::postgres(MAKE_GATE));
    cluster.connect("db", &db.url);
    let mut jobs = jobs(&cluster);
    let id = answer(jobs.submit_job(submission(&format!("{}\n{TINY_JOB}", gated_job())))).id;
    let mut watch = |after_revision| answer(jobs.watch_job(WatchJobRequest { id: id.clone(), after_revision }));
    until("the step to run", || db.sleepers() == 1);
    let seen = wait(watch(0).message()).unwrap().unwrap();
    assert_eq!(seen.state(), State::Running);

    let resumed = watch(seen.revision);
    db.sql(OPEN_GATE);
    let later: Vec<Job> = wait(resumed.try_collect()).unwrap();
    assert!(later[0].revision > seen.revision && later.is_sorted_by_key(|job| job.revision), "{later:#?}");
    let last = later.last().unwrap();
    assert_eq!(last.state(), State::Succeeded);
    assert_eq!(wait(watch(last.revision).try_collect::<Vec<_>>()).unwrap(), std::slice::from_ref(last));
}

#[test]
fn pages_hold_each_job_once_while_more_arrive() {
    let cluster = Cluster::start(1, 0);
    let (mut jobs, mut submitted) = (jobs(&cluster), submit_many(&cluster, 6));
    submitted.sort_by(|a, b| b.cmp(a));
    let mut page_token = String::new();
    for expected in submitted.chunks(3) {
        let page =
            answer(jobs.list_jobs(ListJobsRequest { page_size: 3, page_token, flow_id: 0, ..Default::default() }));
        assert_eq!(page.jobs.into_iter().map(|job| job.id).collect::<Vec<_>>(), expected);
        page_token = page.next_page_token;
        submit_many(&cluster, 1);
    }
    assert_eq!(page_token, "");
    assert_eq!(
        code(jobs.list_jobs(ListJobsRequest {
            page_size: 3,
            page_token: "2".into(),
            flow_id: 0,
            ..Default::default()
        })),
        Code::InvalidArgument
    );
}

#[test]
fn files_are_streamed_up_and_down_whole_or_not_at_all() {
    let cluster = Cluster::start(1, 1);
    let mut jobs = jobs(&cluster);
    let chunk = |text: &str, last| Chunk { data: text.to_owned().into(), last };
    let stored = || cluster.folder.files("data").len();

    assert_eq!(code(jobs.upload_file(stream::iter([chunk("n\n1", false)]))), Code::InvalidArgument);
    until("the short upload to go", || stored() == 0);
    // The client's runtime owns its socket, so dropping it is as if the client had died.
    let client = tokio::runtime::Runtime::new().unwrap();
    let channel = client.block_on(endpoint(&cluster).connect()).unwrap();
    let mut dying = JobServiceClient::with_interceptor(channel, Bearer(Some(cluster.setting("TOKEN").into())));
    let endless = stream::iter([chunk("n\n1", false)]).chain(stream::pending());
    client.spawn(async move { dying.upload_file(endless).await });
    until("the upload to begin", || stored() == 1);
    drop(client);
    until("the abandoned upload to go", || stored() == 0);

    let chunks = [chunk("n\n1", false), chunk("", false), chunk("2\n3\n", true)];
    let upload_id = answer(jobs.upload_file(stream::iter(chunks))).upload_id;
    let copy = |upload_id: &str| SubmitJobRequest {
        files: [("in.csv".into(), File { source: Some(Source::UploadId(upload_id.into())) })].into(),
        ..submission("ingest: [{file: in.csv}]\npublish: [{file: out.csv}]")
    };
    assert_eq!(code(jobs.submit_job(copy("unknown"))), Code::InvalidArgument);
    let id = answer(jobs.submit_job(copy(&upload_id))).id;
    assert_eq!(answer(jobs.wait_job(WaitJobRequest { id: id.clone() })).outputs, ["out.csv"]);

    let file = |path: &str| DownloadFileRequest { id: id.clone(), path: path.into() };
    let chunks: Vec<Chunk> = wait(answer(jobs.download_file(file("out.csv"))).try_collect()).unwrap();
    assert_eq!(chunks.iter().position(|chunk| chunk.last), Some(chunks.len() - 1));
    assert_eq!(chunks.into_iter().flat_map(|chunk| chunk.data).collect::<Vec<_>>(), b"n\n12\n3\n");
    assert_eq!(code(jobs.download_file(file("in.csv"))), Code::NotFound);
}

async fn reflect(line: Line, question: MessageRequest) -> Result<MessageResponse, Status> {
    let request = ServerReflectionRequest { host: String::new(), message_request: Some(question) };
    let mut replies = ServerReflectionClient::new(line).server_reflection_info(stream::iter([request])).await?;
    Ok(replies.get_mut().message().await?.unwrap().message_response.unwrap())
}

#[test]
fn reflection_describes_the_services() {
    let cluster = Cluster::start(1, 0);
    let ask = |question| wait(reflect(line(&cluster, Some(cluster.setting("TOKEN"))), question)).unwrap();
    let MessageResponse::ListServicesResponse(listed) = ask(MessageRequest::ListServices(String::new())) else {
        panic!("no list of services");
    };
    for name in ["phaseline.v1.JobService", "phaseline.v1.ConnectionService", "grpc.health.v1.Health"] {
        assert!(listed.service.iter().any(|service| service.name == name), "no {name} in {listed:?}");
        let described = ask(MessageRequest::FileContainingSymbol(name.into()));
        assert!(matches!(described, MessageResponse::FileDescriptorResponse(_)), "{described:?}");
    }
}

#[test]
fn reflection_needs_a_users_token_and_health_none() {
    let cluster = Cluster::start(1, 0);
    let (admin, worker) = (Some(cluster.setting("TOKEN")), Some(cluster.setting("WORKER_TOKEN")));
    for token in [None, Some("guess"), admin, worker] {
        let line = line(&cluster, token);
        let expected = if token == admin { Code::Ok } else { Code::Unauthenticated };
        assert_eq!(code(reflect(line.clone(), MessageRequest::ListServices(String::new()))), expected);
        let health = answer(HealthClient::new(line).check(HealthCheckRequest::default()));
        assert_eq!(health.status(), ServingStatus::Serving);
    }
}
