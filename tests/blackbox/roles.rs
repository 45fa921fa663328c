//! Every call of every service, as every kind of caller.

use std::collections::BTreeSet;

use phaseline_proto::v1::*;
use phaseline_proto::{DESCRIPTORS, PROJECT_HEADER};
use prost::Message;
use prost_types::{FileDescriptorSet, Timestamp};
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use self::Rank::*;
use super::TINY_JOB;
use crate::harness::{ClosedPort, Cluster, Database, PATIENCE, runtime, until};

/// Each may make the calls of those before it, but the workers' token stands apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Viewer,
    Runner,
    Editor,
    Admin,
    Owner,
    Worker,
}

type Metadata<'a> = &'a [(&'static str, String)];
type Sender = Box<dyn Fn(Channel, Metadata) -> Status>;

struct Row {
    /// `Service/Method`.
    call: &'static str,
    needs: Rank,
    /// What an admin of another project gets. Where that is OK, the call acts in their own project.
    stranger: Code,
    send: Sender,
}

/// On the wire every call is a stream each way, and any reply can be read as an empty message.
fn row<M: Message + Default + Clone + 'static>(call: &'static str, needs: Rank, stranger: Code, message: M) -> Row {
    let send = move |channel, metadata: Metadata| {
        let mut request = Request::new(futures::stream::iter([message.clone()]));
        for (name, value) in metadata {
            request.metadata_mut().insert(*name, value.parse().unwrap());
        }
        let exchange = async {
            let (mut client, path) = (Grpc::new(channel), format!("/phaseline.v1.{call}").parse().unwrap());
            client.ready().await.unwrap();
            let mut replies = client.streaming(request, path, ProstCodec::<M, ()>::default()).await?.into_inner();
            while replies.message().await?.is_some() {}
            Ok(())
        };
        let outcome = runtime().block_on(async { tokio::time::timeout(PATIENCE, exchange).await }).unwrap();
        outcome.err().unwrap_or_else(|| Status::ok(""))
    };
    Row { call, needs, stranger, send: Box::new(send) }
}

/// What calls aim at, all in the default project and all of one name. Everyone there may use them.
struct Targets {
    name: String,
    url: String,
    connection: i64,
    flow: i64,
    script: i64,
    job: String,
    export: String,
    webhook: AddWebhookRequest,
}

const FLOW: &str = "ingest: [{name: first, rows: [{n: 1}, {n: x}], schema: {n: int}, on_row_error: discard}]\npublish: [{file: out.csv}]";

fn yearly(flow: Option<FlowRef>) -> SetScheduleRequest {
    SetScheduleRequest { flow, schedule: Some(Schedule { cron: "0 0 1 1 *".into(), ..Default::default() }) }
}

fn script(flow: i64, connection: i64) -> ScriptFields {
    ScriptFields {
        flow_id: Some(flow),
        connection_id: Some(connection),
        sql: Some("SELECT 1".into()),
        r#type: Some(ScriptType::Pre.into()),
        ..Default::default()
    }
}

fn targets(cluster: &Cluster, name: &str, url: &str, receiver: &ClosedPort) -> Targets {
    macro_rules! make {
        ($service:ident.$method:ident, $request:expr) => {
            cluster.call(cluster.setting("TOKEN"), async |peer| peer.$service().$method($request).await).unwrap()
        };
    }
    cluster.connect(name, url);
    cluster.token(name, "viewer");
    let grant = GrantConnectionRequest { name: name.into(), person: "*".into(), revoke: false };
    let connection = make!(connections.grant_connection, grant.clone()).id;
    let flow =
        make!(flows.apply_flow, ApplyFlowRequest { name: name.into(), document: FLOW.into(), ..Default::default() }).id;
    let by_id = || Some(FlowRef { id: flow, name: String::new() });
    make!(flows.share_flow, ShareFlowRequest { flow: by_id(), person: "*".into(), role: Role::Editor.into() });
    make!(settings.set_env, SetEnvRequest { name: name.into(), value: "value".into() });
    make!(schedules.set_schedule, yearly(by_id()));
    let create = CreateScriptRequest { script: Some(script(flow, connection)), ..Default::default() };
    let script = make!(scripts.create_script, create.clone()).id;
    let job = make!(flows.run_flow, RunFlowRequest { flow: by_id(), ..Default::default() }).id;
    assert_eq!(cluster.wait(&job).state(), "succeeded");
    let export = make!(flows.export_flow, ExportFlowRequest { flow: by_id() }).text;
    // No job is cancelled here, so nothing waits to be sent.
    let (address, states) = (format!("http://{}", receiver.address()), vec![State::Cancelled.into()]);
    let webhook = AddWebhookRequest { name: name.into(), url: address, states, ..Default::default() };
    make!(webhooks.add_webhook, webhook.clone());
    Targets { name: name.into(), url: url.into(), connection, flow, script, job, export, webhook }
}

/// In an order in which all can succeed.
#[rustfmt::skip]
fn table(at: &Targets) -> Vec<Row> {
    use Code::{FailedPrecondition, NotFound, Ok, PermissionDenied, Unauthenticated};
    let (id, name, new) = (|| at.job.clone(), || at.name.clone(), || format!("new_{}", at.name));
    let (flow, fields) = (|| Some(FlowRef { id: at.flow, name: String::new() }), script(at.flow, at.connection));
    let new_year = Some(Timestamp::date(2020, 1, 1).unwrap());
    fn rest<T: Default>() -> T { T::default() }
    vec![
        row("JobService/GetJob", Viewer, NotFound, GetJobRequest { id: id() }),
        row("JobService/WaitJob", Viewer, NotFound, WaitJobRequest { id: id() }),
        row("JobService/WatchJob", Viewer, NotFound, WatchJobRequest { id: id(), ..rest() }),
        row("JobService/ListJobs", Viewer, Ok, ListJobsRequest::default()),
        row("JobService/ReadLogs", Viewer, NotFound, ReadLogsRequest { id: id(), ..Default::default() }),
        row("JobService/DownloadFile", Viewer, NotFound, DownloadFileRequest { id: id(), path: "out.csv".into() }),
        row("JobService/GetStep", Viewer, NotFound, StepRef { job_id: id(), step: "first".into() }),
        row("JobService/DownloadRejectedRows", Viewer, NotFound, StepRef { job_id: id(), step: "first".into() }),
        row("FleetService/GetFleet", Viewer, Ok, ()),
        row("JobService/CancelJob", Runner, NotFound, CancelJobRequest { id: id(), force: false }),
        row("JobService/RerunJob", Runner, NotFound, RerunJobRequest { id: id(), from_step: "first".into(), ..rest() }),
        row("JobService/SubmitJob", Editor, Ok, SubmitJobRequest { document: TINY_JOB.into(), ..rest() }),
        row("JobService/UploadFile", Editor, Ok, Chunk { last: true, ..rest() }),

        row("ScriptService/ListScripts", Viewer, Ok, ListScriptsRequest::default()),
        row("ScriptService/GetScript", Viewer, NotFound, GetScriptRequest { id: at.script }),
        row("ScriptService/ValidateScript", Editor, NotFound, fields.clone()),
        row("ScriptService/CreateScript", Editor, NotFound, CreateScriptRequest { script: Some(fields.clone()), ..rest() }),
        row("ScriptService/UpdateScript", Editor, NotFound, UpdateScriptRequest { id: at.script, script: Some(fields) }),
        row("ScriptService/DeleteScript", Editor, NotFound, DeleteScriptRequest { id: at.script }),

        row("ScheduleService/Backfill", Runner, NotFound, BackfillRequest { flow: flow(), from: new_year, to: new_year, ..Default::default() }),
        row("ScheduleService/PauseSchedule", Runner, NotFound, PauseScheduleRequest { flow: flow(), paused: true }),
        row("ScheduleService/SetSchedule", Editor, NotFound, yearly(flow())),
        row("ScheduleService/RemoveSchedule", Editor, NotFound, RemoveScheduleRequest { flow: flow() }),

        row("FlowService/ListFlows", Viewer, Ok, ListFlowsRequest::default()),
        row("FlowService/GetFlow", Viewer, NotFound, GetFlowRequest { flow: flow(), version: 0 }),
        row("FlowService/ExportFlow", Viewer, NotFound, ExportFlowRequest { flow: flow() }),
        row("FlowService/RunFlow", Runner, NotFound, RunFlowRequest { flow: flow(), ..rest() }),
        row("FlowService/ApplyFlow", Editor, Ok, ApplyFlowRequest { name: name(), document: TINY_JOB.into(), ..rest() }),
        row("FlowService/ImportFlow", Editor, FailedPrecondition, ImportFlowRequest { text: at.export.clone(), name: new(), ..rest() }),
        row("FlowService/ShareFlow", Editor, NotFound, ShareFlowRequest { flow: flow(), person: name(), role: Role::Viewer.into() }),
        row("FlowService/DeleteFlow", Editor, NotFound, DeleteFlowRequest { flow: flow() }),

        row("ConnectionService/ListConnections", Viewer, Ok, ListConnectionsRequest {}),
        row("ConnectionService/TestConnection", Runner, NotFound, TestConnectionRequest { name: name(), ..rest() }),
        row("ConnectionService/AddConnection", Admin, Ok, AddConnectionRequest { name: name(), url: at.url.clone(), ..rest() }),
        row("ConnectionService/UpdateConnection", Admin, NotFound, UpdateConnectionRequest { name: name(), max_concurrent: Some(9), ..rest() }),
        row("ConnectionService/GrantConnection", Admin, NotFound, GrantConnectionRequest { name: name(), person: "*".into(), revoke: true }),
        row("ConnectionService/RemoveConnection", Admin, NotFound, RemoveConnectionRequest { name: name() }),

        row("SettingsService/GetSettings", Viewer, Ok, ()),
        row("SettingsService/ListEnv", Viewer, Ok, ()),
        row("SettingsService/UpdateSettings", Admin, Ok, Settings { sql_scripts: Some(true), ..rest() }),
        row("SettingsService/SetEnv", Admin, Ok, SetEnvRequest { name: name(), value: "another".into() }),
        row("SettingsService/RemoveEnv", Admin, NotFound, RemoveEnvRequest { name: name() }),
        row("SettingsService/RotateKey", Owner, PermissionDenied, ()),

        row("WebhookService/ListWebhooks", Admin, Ok, ()),
        // An admin may add one too, but not on loopback.
        row("WebhookService/AddWebhook", Owner, PermissionDenied, AddWebhookRequest { name: new(), ..at.webhook.clone() }),
        row("WebhookService/TestWebhook", Admin, NotFound, WebhookRef { name: name() }),
        row("WebhookService/RemoveWebhook", Admin, NotFound, WebhookRef { name: name() }),

        row("AccessService/GetCaller", Viewer, Ok, ()),
        row("AccessService/CreateProject", Owner, PermissionDenied, CreateProjectRequest { name: new() }),
        row("AccessService/ListProjects", Owner, PermissionDenied, ()),
        row("AccessService/CreateToken", Admin, Ok, CreateTokenRequest { name: new(), role: Role::Admin.into(), ..rest() }),
        row("AccessService/ListTokens", Admin, Ok, ()),
        row("AccessService/RevokeToken", Admin, NotFound, RevokeTokenRequest { name: name() }),
        row("AccessService/RevokePerson", Admin, NotFound, RevokePersonRequest { person: name() }),
        row("AccessService/ReadAudit", Admin, Ok, ReadAuditRequest::default()),

        row("WorkerService/Exchange", Worker, Unauthenticated, ExchangeRequest::default()),
        row("WorkerService/Heartbeat", Worker, Unauthenticated, HeartbeatRequest { worker_id: name(), pool: name(), ..rest() }),
    ]
}

fn all_calls() -> BTreeSet<String> {
    let files = FileDescriptorSet::decode(DESCRIPTORS).unwrap().file;
    let services = files.iter().flat_map(|file| &file.service);
    services.flat_map(|of| of.method.iter().map(move |method| format!("{}/{}", of.name(), method.name()))).collect()
}

/// Every stored file, and every row but those that the processes keep about themselves.
fn state(cluster: &Cluster) -> BTreeSet<String> {
    let tables =
        "SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename NOT IN ('workers', 'settings')";
    let tables = cluster.state.sql(tables);
    let selects: String = tables.lines().map(|table| format!("SELECT '{table}', t::text FROM {table} t;")).collect();
    let files = cluster.folder.files("data").into_iter().map(|path| path.display().to_string());
    let files = files.filter(|path| !path.contains("/datasets-"));
    cluster.state.sql(&selects).lines().map(String::from).chain(files).collect()
}

/// All that `token` can list, as text.
fn listings(cluster: &Cluster, token: &str) -> [String; 8] {
    macro_rules! list {
        ($service:ident.$method:ident, $request:expr) => {
            format!("{:?}", cluster.call(token, async |peer| peer.$service().$method($request).await).unwrap())
        };
    }
    [
        list!(jobs.list_jobs, ListJobsRequest::default()),
        list!(flows.list_flows, ListFlowsRequest::default()),
        list!(scripts.list_scripts, ListScriptsRequest::default()),
        list!(connections.list_connections, ListConnectionsRequest {}),
        list!(settings.list_env, ()),
        list!(webhooks.list_webhooks, ()),
        list!(access.list_tokens, ()),
        list!(access.read_audit, ReadAuditRequest::default()),
    ]
}

fn bearer(token: &str) -> Vec<(&'static str, String)> {
    vec![("authorization", format!("Bearer {token}"))]
}

fn refusal(rank: Rank, needs: Rank) -> Option<Code> {
    if (rank == Worker) != (needs == Worker) {
        return Some(Code::Unauthenticated);
    }
    (rank < needs).then_some(Code::PermissionDenied)
}

#[test]
fn every_call_is_open_to_its_roles_and_to_nobody_else() {
    let (cluster, db, receiver) = (Cluster::start(1, 1), Database::postgres(""), ClosedPort::new());
    let create =
        |args: &[&str]| cluster.phaseline(&[&["token", "create", "--role", "admin"], args].concat()).exits(0).stdout;
    let expired = create(&["expired", "--expires", "1s"]);
    let revoked = create(&["revoked"]);
    cluster.phaseline(&["token", "revoke", "revoked"]).exits(0);
    cluster.phaseline(&["project", "create", "other"]).exits(0);
    let stranger = create(&["stranger", "--project", "other"]);
    let token = |rank: Rank| match rank {
        Owner => cluster.setting("TOKEN").into(),
        Worker => cluster.setting("WORKER_TOKEN").into(),
        _ => cluster.token(&format!("{rank:?}"), &format!("{rank:?}")),
    };
    let members = [Viewer, Runner, Editor, Admin, Owner, Worker].map(|rank| (rank, bearer(&token(rank))));
    let rows = table(&targets(&cluster, "target", &db.url, &receiver));
    assert_eq!(rows.iter().map(|row| row.call.into()).collect::<BTreeSet<String>>(), all_calls());
    until("the token to expire", || cluster.phaseline_as(&expired, &cluster.folder, &["whoami"]).code == Some(2));

    for (token, sees) in [(cluster.setting("TOKEN"), true), (&stranger, false)] {
        for listing in listings(&cluster, token) {
            assert_eq!(listing.contains("\"target\""), sees, "{listing}");
        }
    }

    let channel = runtime().block_on(cluster.setting("URL").parse::<Endpoint>().unwrap().connect()).unwrap();
    let mut wrong = Vec::new();
    let mut expect = |who: &str, metadata: Metadata, row: &Row, code: Code| {
        let status = (row.send)(channel.clone(), metadata);
        if status.code() != code {
            wrong.push(format!("{} as {who}: {:?} ({}), not {code:?}", row.call, status.code(), status.message()));
        }
    };
    let (before, stranger) = (state(&cluster), bearer(stranger.trim()));
    let intruder = [stranger.clone(), vec![(PROJECT_HEADER, "default".into())]].concat();
    for row in &rows {
        expect("nobody", &[], row, Code::Unauthenticated);
        for (who, token) in [("blank", ""), ("unknown", "phl_guess"), ("revoked", &revoked), ("expired", &expired)] {
            expect(who, &bearer(token.trim()), row, Code::Unauthenticated);
        }
        for (rank, metadata) in &members {
            refusal(*rank, row.needs).into_iter().for_each(|code| expect(&format!("{rank:?}"), metadata, row, code));
        }
        expect(
            "a stranger who names the project",
            &intruder,
            row,
            refusal(Admin, row.needs).unwrap_or(Code::PermissionDenied),
        );
        if row.stranger != Code::Ok {
            expect("a stranger", &stranger, row, row.stranger);
        }
    }
    assert_eq!(
        before.symmetric_difference(&state(&cluster)).collect::<Vec<_>>(),
        [""; 0],
        "refused calls changed these"
    );

    rows.iter().filter(|row| row.stranger == Code::Ok).for_each(|row| expect("a stranger", &stranger, row, Code::Ok));
    let after = state(&cluster);
    assert_eq!(before.difference(&after).collect::<Vec<_>>(), [""; 0], "a stranger changed these");
    assert_eq!(after.difference(&before).find(|line| line.starts_with("audit|") && line.contains(",default,")), None);

    for (rank, metadata) in &members {
        let rows = table(&targets(&cluster, &format!("of_{rank:?}").to_lowercase(), &db.url, &receiver));
        for row in rows.iter().filter(|row| refusal(*rank, row.needs).is_none()) {
            // With one key there is nothing to rotate.
            let code = if row.call.ends_with("RotateKey") { Code::FailedPrecondition } else { Code::Ok };
            expect(&format!("{rank:?}"), metadata, row, code);
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
