//! Traces, as an OTLP collector gets them.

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
use crate::harness::{ClosedPort, Cluster, Database, Folder, Process, runtime, until};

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
            // A pool of `run` has a random name, so only the start of each name is compared.
            let follows = start.iter().zip(way.split(" > ")).all(|(name, start)| name.starts_with(start));
            assert!(follows && start.len() == way.split(" > ").count(), "{lineage:?}");
            let failed = span.status.as_ref().is_some_and(|status| status.code() == StatusCode::Error);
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
         phaseline-coordinator: send default > phaseline-worker: process default",
    );
}

#[test]
fn run_sends_its_whole_trace_before_it_ends() {
    let ((collector, variables), db) = (Collector::start(), Database::postgres(""));
    let folder = Folder::with(&[("job.yaml", JOB)]);
    let mut command = folder.command(&["run", "job.yaml", &format!("--connection=db={}", db.url)]);
    command.envs(variables).env("OTEL_BSP_SCHEDULE_DELAY", "600000").env("OTEL_SERVICE_NAME", "mine");
    Process::start(command).wait().exits(1);
    collector.check("mine: phaseline run > mine: phaseline.v1.JobService/SubmitJob > mine: send > mine: process");
}

#[test]
fn a_dead_collector_neither_fails_nor_holds_up_a_job() {
    let (closed, silent) = (ClosedPort::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let folder = Folder::with(&[("job.yaml", TINY_JOB)]);
    for address in [closed.address(), silent.local_addr().unwrap().to_string()] {
        for protocol in ["grpc", "http/protobuf"] {
            let mut command = folder.command(&["run", "job.yaml", "--json"]);
            command.envs(exporting_to(&address, protocol)).env("OTEL_EXPORTER_OTLP_TIMEOUT", "60000");
            let started = Instant::now();
            assert_eq!(Process::start(command).wait().exits(0).report().state(), "succeeded");
            assert!(started.elapsed() < Duration::from_secs(8), "{protocol}: {:?}", started.elapsed());
        }
    }
}
