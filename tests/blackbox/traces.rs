//! Traces, as an OTLP collector gets them.

use std::io::Write;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use tonic::transport::server::{Server, TcpIncoming};
use tonic::{Request, Response, Status};

use super::TINY_JOB;
use crate::harness::{ClosedPort, Cluster, Database, Folder, PATIENCE, Process, runtime, until};

/// Each statement holds the word `private`, and so does the server's error for the last one.
const JOB: &str = "
params: {who: private}
pre: [{name: prepare, connection: db, sql: \"CREATE TABLE private (a text); INSERT INTO private VALUES (${who})\"}]
ingest: [{name: one, connection: db, table: private}, {name: two, connection: db, sql: SELECT 'private' AS a}]
post: [{name: broken, connection: db, sql: UPDATE private SET a = a::int}]";

/// Spans, each with the name of its service.
#[derive(Clone, Default)]
pub struct Collector(Arc<Mutex<Vec<(String, Span)>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        for batch in request.into_inner().resource_spans {
            let service = attribute(&batch.resource.unwrap().attributes, "service.name").unwrap();
            let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.0.lock().unwrap().extend(spans.map(|span| (service.clone(), span)));
        }
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

fn attribute(attributes: &[KeyValue], key: &str) -> Option<String> {
    match attributes.iter().find(|pair| pair.key == key)?.value.clone()?.value? {
        Value::StringValue(text) => Some(text),
        _ => None,
    }
}

fn has_failed(span: &Span) -> bool {
    let has_failed = span.status.as_ref().is_some_and(|status| status.code() == StatusCode::Error);
    assert_eq!(has_failed, attribute(&span.attributes, "error.type").is_some(), "{span:#?}");
    has_failed
}

fn exporting_to(address: &str, protocol: &str) -> [(String, String); 3] {
    [
        ("EXPORTER_OTLP_ENDPOINT", &*format!("http://{address}")),
        ("EXPORTER_OTLP_PROTOCOL", protocol),
        ("BSP_SCHEDULE_DELAY", "50"),
    ]
    .map(|(name, value)| (format!("OTEL_{name}"), value.to_owned()))
}

impl Collector {
    /// Also returns the variables that send spans to it.
    pub fn start() -> (Self, [(String, String); 3]) {
        let (collector, _inside) = (Self::default(), runtime().enter());
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let variables = exporting_to(&incoming.local_addr().unwrap().to_string(), "grpc");
        runtime().spawn(Server::builder().serve_with_incoming(TraceServiceServer::new(collector.clone()), incoming));
        (collector, variables)
    }

    /// All that it has got, to be searched.
    pub fn text(&self) -> String {
        format!("{:#?}", self.0.lock().unwrap())
    }

    /// For each span, the way to it from its root, as `service: name > service: name`. `None` while a parent is missing.
    fn lineages(&self) -> Option<Vec<(String, Span)>> {
        let spans = self.0.lock().unwrap();
        let lineage = |at: &(String, Span)| {
            let mut way = format!("{}: {}", at.0, at.1.name);
            let mut parent = at.1.parent_span_id.clone();
            while !parent.is_empty() {
                let (service, span) = spans.iter().find(|(_, span)| span.span_id == parent)?;
                (way, parent) = (format!("{service}: {} > {way}", span.name), span.parent_span_id.clone());
            }
            Some((way, at.1.clone()))
        };
        spans.iter().map(lineage).collect()
    }

    /// Once no parent is missing and the span named `last` has come: the ways to the spans of its trace, `!` after a failed one.
    fn whole_trace(&self, last: &str) -> Vec<String> {
        let mut ways = Vec::new();
        until(last, || {
            let spans = self.lineages().unwrap_or_default();
            let Some((_, last)) = spans.iter().find(|(_, span)| span.name == last) else { return false };
            let same = spans.iter().filter(|(_, span)| span.trace_id == last.trace_id);
            ways = same.map(|(way, span)| format!("{way}{}", if has_failed(span) { "!" } else { "" })).collect();
            true
        });
        ways
    }

    /// Until each of `endings` is the end of just so many ways.
    #[track_caller]
    fn await_trace(&self, last: &str, endings: &[(&str, usize)]) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let ways = self.whole_trace(last);
            let count = |ending: &str| ways.iter().filter(|way| way.ends_with(ending)).count();
            let Some(wrong) = endings.iter().find(|(ending, wanted)| count(ending) != *wanted) else { return };
            assert!(Instant::now() < deadline, "{wrong:?} in {ways:#?}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Checks the trace of [`JOB`], whose statements must all be reached through `way`.
    fn check(&self, way: &str) {
        let is_statement = |span: &Span| attribute(&span.attributes, "db.system.name").is_some();
        let mut spans = Vec::new();
        until("every statement's span, and every span's parent", || {
            spans = self.lineages().unwrap_or_default();
            spans.iter().filter(|(_, span)| is_statement(span)).count() >= 5
        });
        assert!(!format!("{spans:?}").contains("private"), "{spans:#?}");

        spans.retain(|(_, span)| is_statement(span));
        let mut found = Vec::new();
        for (lineage, span) in &spans {
            assert_eq!(span.trace_id, spans[0].1.trace_id);
            let lineage = lineage.split(" > ").collect::<Vec<_>>();
            let (start, [step, _]) = lineage.split_last_chunk().unwrap();
            // A queue has a random name, so only the start of each name is compared.
            let follows = start.iter().zip(way.split(" > ")).all(|(name, start)| name.starts_with(start));
            assert!(follows && start.len() == way.split(" > ").count(), "{lineage:?}");
            let failed = has_failed(span);
            found.push(format!("{} {}{}", step.split_once(": ").unwrap().1, span.name, if failed { "!" } else { "" }));
        }
        found.sort();
        assert_eq!(found, ["broken UPDATE!", "one SELECT", "prepare CREATE", "prepare INSERT", "two SELECT"]);
    }
}

#[test]
fn one_trace_leads_from_the_client_through_the_broker_to_each_statement() {
    let ((collector, variables), mut cluster, db) = (Collector::start(), Cluster::empty(), Database::postgres(""));
    cluster.settings.extend(variables);
    cluster.add_coordinator(&[]);
    (0..2).for_each(|_| cluster.add_worker(&[]));
    cluster.connect("db", &db.url);
    cluster.folder.write("job.yaml", JOB);
    cluster.phaseline(&["submit", "job.yaml", "--wait"]).exits(1).says("private");
    collector.check(
        "phaseline: phaseline submit > phaseline-coordinator: phaseline.v1.JobService/SubmitJob > \
         phaseline-coordinator: job > phaseline-coordinator: send test_ > phaseline-worker: process test_",
    );
}

/// `flaky` fails its first attempt, `read` is long enough to stream, and `late` fails until its table is there.
const ROUGH_JOB: &str = "
name: rough
pre:
  - {name: flaky, connection: db, sql: SELECT 1 / (nextval('tries') - 1), retry_on: [any], retry_interval: 50ms}
  - {name: long, connection: db, sql_file: long.sql}
ingest: [{name: read, connection: db, sql: \"SELECT generate_series(1, 1500000) AS n\"}]
publish: [{name: write, connection: db, table: copied, mode: append}]
post: [{name: late, connection: db, sql: DELETE FROM private}]";

#[test]
fn retries_reruns_and_lost_workers_stay_in_the_trace_and_polling_stays_out() {
    let ((collector, variables), mut cluster) = (Collector::start(), Cluster::empty());
    let db = Database::postgres("CREATE SEQUENCE tries");
    cluster.settings.extend(variables);
    (0..2).for_each(|_| cluster.add_coordinator(&[("LEASE", "3s")]));
    // The worker reports to the second coordinator, and the command submits to the first.
    let second = format!("http://127.0.0.1:{}", cluster.ports[1]);
    cluster.add_worker(&[("URL", &second)]);
    cluster.connect("db", &db.url);
    cluster.folder.write("long.sql", "DO 'BEGIN END';\n".repeat(300));
    cluster.folder.write("job.yaml", ROUGH_JOB);
    let failed = cluster.phaseline(&["submit", "job.yaml", "--wait", "--json"]).exits(1).report();
    db.sql("CREATE TABLE private (a int)");
    cluster.phaseline(&["rerun", failed.id()]).exits(0);
    assert_eq!(cluster.wait(failed.id()).state(), "succeeded");
    let endings = [
        (": job rough!", 1),
        (": rerun rough", 1),
        (": flaky!", 1),
        (": flaky", 1),
        (": SELECT!", 1),
        (": DO", 100),
        (": write > phaseline-worker: INSERT", 1),
        (": DELETE!", 1),
        (": DELETE", 1),
    ];
    collector.await_trace("rerun rough", &endings);

    let mut unsampled = cluster.command(&cluster.folder, &["submit", "quiet.yaml", "--wait"]);
    cluster.folder.write("quiet.yaml", format!("name: unsampled\n{TINY_JOB}"));
    unsampled.env("TRACEPARENT", format!("00-{}-{}-00", "07".repeat(16), "09".repeat(8)));
    Process::start(unsampled).wait().exits(0);
    cluster.phaseline(&["list"]).exits(0);
    for path in ["healthz", "readyz", "metrics", "v4/flows"] {
        let url = format!("http://127.0.0.1:{}/{path}", cluster.http_ports[0]);
        let request = reqwest::blocking::Client::new().get(url).bearer_auth(cluster.setting("TOKEN"));
        assert_eq!(request.send().unwrap().status(), 200);
    }

    let lost = cluster.submit("{name: cut, pre: [{name: nap, connection: db, sql: SELECT pg_sleep(60), retries: 0}]}");
    until("the step to sleep", || db.sleepers() == 1);
    cluster.workers[0].kill();
    cluster.add_worker(&[]);
    assert_eq!(cluster.wait(&lost).state(), "failed");
    collector.await_trace("job cut", &[(": lost nap!", 1), (": settle nap", 1), (": job cut!", 1)]);

    let all = collector.text().replace(char::is_whitespace, "");
    for unwanted in
        ["private", "ListJobs", "ListFlows", "healthz", "metrics", &format!("trace_id:[{}]", "7,".repeat(16))]
    {
        assert!(!all.contains(unwanted), "{unwanted}");
    }
}

#[test]
fn a_cluster_outruns_a_collector_that_hangs() {
    let (silent, mut cluster, db) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Cluster::empty(), Database::postgres(""));
    let variables = exporting_to(&silent.local_addr().unwrap().to_string(), "grpc");
    // An export outlasts the test's patience, and the queue behind it is full at once.
    let limits = [("OTEL_EXPORTER_OTLP_TIMEOUT", "600000"), ("OTEL_BSP_MAX_QUEUE_SIZE", "4")];
    cluster.settings.extend(variables.into_iter().chain(limits.map(|(name, value)| (name.into(), value.into()))));
    cluster.add_coordinator(&[("SHUTDOWN_DELAY", "0")]);
    cluster.add_worker(&[]);
    cluster.connect("db", &db.url);
    for _ in 0..3 {
        let id = cluster.submit(&format!("pre: [{{connection: db, sql: {}}}]", "SELECT 1;".repeat(50)));
        assert_eq!(cluster.wait(&id).state(), "succeeded");
    }
    for process in cluster.workers.iter_mut().chain(&mut cluster.coordinators) {
        process.signal("TERM");
        process.wait().exits(0);
    }
}

#[test]
fn run_sends_its_whole_trace_before_it_ends() {
    let ((collector, variables), db) = (Collector::start(), Database::postgres(""));
    let folder = Folder::with(&[("job.yaml", JOB)]);
    let mut command = folder.command(&["run", "job.yaml", &format!("--connection=db={}", db.url)]);
    command.envs(variables).env("OTEL_BSP_SCHEDULE_DELAY", "600000").env("OTEL_SERVICE_NAME", "mine");
    Process::start(command).wait().exits(1);
    collector.check(
        "mine: phaseline run > mine: phaseline.v1.JobService/SubmitJob > mine: job > mine: send > mine: process",
    );
}

#[test]
fn a_dead_collector_neither_fails_nor_holds_up_a_job() {
    let (closed, silent) = (ClosedPort::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let folder = Folder::with(&[("job.yaml", TINY_JOB)]);
    let refusing = TcpListener::bind("127.0.0.1:0").unwrap();
    let addresses =
        [closed.address(), silent.local_addr().unwrap().to_string(), refusing.local_addr().unwrap().to_string()];
    std::thread::spawn(move || {
        for mut socket in refusing.incoming().flatten() {
            let _ = socket.write_all(b"HTTP/1.1 503 Service Unavailable\r\ncontent-length: 0\r\n\r\n");
        }
    });
    for address in addresses {
        for protocol in ["grpc", "http/protobuf"] {
            let mut command = folder.command(&["run", "job.yaml", "--json"]);
            command.envs(exporting_to(&address, protocol)).env("OTEL_EXPORTER_OTLP_TIMEOUT", "60000");
            let started = Instant::now();
            assert_eq!(Process::start(command).wait().exits(0).report().state(), "succeeded");
            assert!(started.elapsed() < Duration::from_secs(8), "{protocol}: {:?}", started.elapsed());
        }
    }
}
