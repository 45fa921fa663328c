//! Metrics, JSON logs and health.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::TINY_JOB;
use crate::faults::tools::Wire;
use crate::harness::{Cluster, Database, Folder, PATIENCE, Process, free_port, server_url, until, until_listening};

/// `None` while nothing listens.
fn get(port: u16, path: &str) -> Option<(u16, String)> {
    let (mut socket, mut reply) = (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
    write!(socket, "GET {path} HTTP/1.0\r\n\r\n").and_then(|()| socket.read_to_string(&mut reply)).ok()?;
    Some((reply.split(' ').nth(1)?.parse().ok()?, reply.split_once("\r\n\r\n")?.1.into()))
}

/// The statuses of `/healthz` and `/readyz`.
fn health(port: u16) -> [Option<u16>; 2] {
    ["/healthz", "/readyz"].map(|path| get(port, path).map(|(status, _)| status))
}

const READY: [Option<u16>; 2] = [Some(200), Some(200)];
const ONLY_ALIVE: [Option<u16>; 2] = [Some(200), Some(503)];

pub struct Scrape(String);

impl Scrape {
    pub fn of(port: u16) -> Self {
        Self(get(port, "/metrics").unwrap().1)
    }

    pub fn value(&self, series: &str) -> Option<f64> {
        self.0.lines().find_map(|line| line.strip_prefix(&format!("phaseline_{series} "))?.parse().ok())
    }

    #[track_caller]
    fn passes_promtool(&self) {
        let folder = Folder::with(&[("scrape", &self.0)]);
        let mut promtool = Command::new(server_url("PHASELINE_TEST_PROMTOOL"));
        let output = promtool.args(["check", "metrics"]).stdin(std::fs::File::open(folder.path("scrape")).unwrap());
        let output = output.output().unwrap();
        assert!(output.status.success(), "{output:?}\n{}", self.0);
    }
}

/// Until each series, summed over the ports, has its value.
#[track_caller]
fn await_values(ports: &[u16], expected: &[(&str, u32)]) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let scrapes: Vec<_> = ports.iter().map(|port| Scrape::of(*port)).collect();
        let sum = |series| scrapes.iter().map(|scrape| scrape.value(series)).sum::<Option<f64>>();
        let Some(wrong) = expected.iter().find(|(series, value)| sum(series) != Some((*value).into())) else { return };
        assert!(Instant::now() < deadline, "{wrong:?} is {:?} in\n{}", sum(wrong.0), scrapes[0].0);
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn log_lines<'a>(processes: impl IntoIterator<Item = &'a Process>) -> Vec<Value> {
    let text: String = processes.into_iter().map(Process::stderr).collect();
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(lines.iter().all(|line| ["time", "level", "message"].iter().all(|key| line[key].is_string())), "{text}");
    lines
}

const STREAMED: &str = "
name: hushed
ingest: [{connection: db, sql: \"SELECT generate_series(1, 1500000) AS n\"}]
publish: [{connection: db, table: copied, mode: append}]";
const DISCARDING: &str = "
name: hushed
ingest: [{rows: [{n: '1'}, {n: private}]}]
publish: [{connection: db, table: copied, mode: append, on_row_error: discard}]";
const FAILING: &str = "
name: hushed
pre: [{name: cast, connection: db, sql: \"SELECT 'private'::int\", retries: 2, retry_on: [any], retry_interval: 10ms}]
post: [{connection: db, sql: SELECT 1}]";
const UNPROVABLE: &str =
    "pre: [{name: nap, connection: db, transaction: none, sql: INSERT INTO copied SELECT 1 FROM pg_sleep(60)}]";

#[test]
fn outcomes_are_counted_once_and_logged_without_their_values() {
    let (mut cluster, db, worker) = (Cluster::empty(), Database::postgres("CREATE TABLE copied (n int)"), free_port());
    (0..2).for_each(|_| cluster.add_coordinator(&[("LEASE", "3s")]));
    let both = cluster.http_ports.clone();
    let failed = r#"jobs_ended_total{state="failed"}"#;
    await_values(&both, &[(failed, 0), ("steps_in_doubt_total", 0), (r#"backlog_steps{pool="default"}"#, 0)]);
    cluster.connect("db", &db.url);

    let mut healthy = vec![cluster.submit(STREAMED), cluster.submit(DISCARDING)];
    healthy.extend([(); 2].map(|()| cluster.submit(&format!("pool: idle\nmax_concurrent: 1\nname: one\n{TINY_JOB}"))));
    let backlog = [(r#"backlog_steps{pool="default"}"#, 2), (r#"backlog_steps{pool="idle"}"#, 1)];
    await_values(&both[1..], &[backlog[0], backlog[1], (r#"held_steps{pool="idle"}"#, 1)]);
    assert!(Scrape::of(both[1]).value(r#"backlog_age_seconds{pool="default"}"#) > Some(0.0));

    let second = format!("http://127.0.0.1:{}", cluster.ports[1]);
    cluster.add_worker(&[("URL", &second), ("HTTP_LISTEN", &format!("127.0.0.1:{worker}"))]);
    healthy[..2].iter().for_each(|id| assert_eq!(cluster.wait(id).state(), "succeeded"));
    await_values(&both, &[("rows_total", 3_000_003), ("row_errors_total", 1), ("jobs_accepted_total", 4)]);

    // No process has a collector.
    let (trace, folder) = ("07".repeat(16), Folder::with(&[("job.yaml", FAILING)]));
    let mut submit = cluster.command(&folder, &["submit", "job.yaml", "--wait", "--json"]);
    submit.env("TRACEPARENT", format!("00-{trace}-{}-01", "09".repeat(8)));
    let failing = Process::start(submit).wait().exits(1).report();

    let lost = cluster.submit(UNPROVABLE);
    until("the step to sleep", || db.sleepers() == 1);
    await_values(&[worker], &[(r#"worker_slots{pool="default"}"#, 4), (r#"worker_busy_slots{pool="default"}"#, 1)]);
    await_values(&both[..1], &[(r#"pool_slots{pool="default"}"#, 4), (r#"pool_busy_slots{pool="default"}"#, 1)]);
    Scrape::of(worker).passes_promtool();
    cluster.workers[0].kill();
    cluster.add_worker(&[]);
    assert_eq!(cluster.wait(&lost).outcomes(), "nap=failed:in_doubt");
    let counts = [
        (failed, 2),
        (r#"jobs_ended_total{state="succeeded"}"#, 2),
        (r#"steps_ended_total{state="succeeded"}"#, 4),
        (r#"steps_ended_total{state="failed"}"#, 3),
        ("step_retries_total", 2),
        ("attempts_lost_total", 1),
        ("steps_in_doubt_total", 1),
        ("job_duration_seconds_count", 4),
        ("step_duration_seconds_count", 6),
    ];
    await_values(&both, &counts);
    for scrape in both.iter().map(|port| Scrape::of(*port)) {
        scrape.passes_promtool();
        assert!(!scrape.0.contains("hushed"));
    }

    let lines = log_lines(cluster.coordinators.iter().chain(&cluster.workers));
    assert!(!format!("{lines:?}").contains("private"), "{lines:#?}");
    let about = |id: &str| lines.iter().filter(|line| line["job_id"] == id).collect::<Vec<_>>();
    assert!(healthy.iter().all(|id| about(id).is_empty()), "{lines:#?}");
    assert!(about(failing.id()).iter().all(|line| line["trace_id"] == trace && line["step"] == "cast"), "{lines:#?}");
    for (id, start, count) in [
        (failing.id(), "attempt failed", 5),
        (failing.id(), "step failed", 1),
        (failing.id(), "job failed", 1),
        (&lost, "attempt lost", 1),
        (&lost, "step in doubt", 1),
    ] {
        let found = about(id).into_iter().filter(|line| line["message"].as_str().unwrap().starts_with(start));
        assert_eq!(found.count(), count, "{start} in {lines:#?}");
    }
}

#[test]
fn a_coordinator_stays_alive_through_its_start_an_outage_and_its_stop() {
    let mut cluster = Cluster::empty();
    let (silent, starting_port) = (TcpListener::bind("127.0.0.1:0").unwrap(), free_port());
    let mut starting = cluster.command(&cluster.folder, &["coordinator", "--listen", "127.0.0.1:0"]);
    starting.env("PHASELINE_DATABASE_URL", format!("postgres://nobody@{}/none", silent.local_addr().unwrap()));
    starting.env("PHASELINE_HTTP_LISTEN", format!("127.0.0.1:{starting_port}"));
    let mut starting = Process::start(starting);
    until_listening(&mut starting, starting_port);
    assert_eq!(health(starting_port), ONLY_ALIVE);

    let wire = Wire::before(&cluster.state.url);
    cluster.add_coordinator(&[("DATABASE_URL", &wire.url), ("SHUTDOWN_DELAY", "10m"), ("LOG_FORMAT", "text")]);
    let port = cluster.http_ports[0];
    until("readiness", || health(port) == READY);
    let mut slow = TcpStream::connect(("127.0.0.1", port)).unwrap();
    slow.write_all(b"GET /healthz HTTP/1.1\r\nhost: ").unwrap();

    let (id, backlog) = (cluster.submit(TINY_JOB), r#"backlog_steps{pool="default"}"#);
    await_values(&[port], &[(backlog, 1), ("backlog_known", 1)]);
    wire.take_down();
    until("the outage to show", || health(port) == ONLY_ALIVE);
    let scrape = Scrape::of(port);
    assert_eq!([backlog, "backlog_known", "ready"].map(|series| scrape.value(series)), [None, Some(0.0), Some(0.0)]);
    scrape.passes_promtool();
    wire.bring_up();
    await_values(&[port], &[(backlog, 1), ("ready", 1)]);

    slow.set_read_timeout(Some(PATIENCE)).unwrap();
    slow.read_to_end(&mut Vec::new()).expect("the server hangs up on headers that never end");

    cluster.coordinators[0].signal("TERM");
    until("draining", || health(port) == ONLY_ALIVE);
    cluster.phaseline(&["status", &id]).exits(0);
    cluster.coordinators[0].signal("TERM");
    cluster.coordinators[0].wait().exits(0).says(" INFO serving gRPC");
}

#[test]
fn a_worker_answers_promptly_while_its_engine_is_busy_and_is_not_ready_while_it_drains() {
    const HEAVY: &str = "
ingest: [{rows: [{n: 1}]}]
transform: [{sql: 'SELECT max(md5(CAST(value AS text))) AS m FROM generate_series(1, 100000000000)'}]";
    let (mut cluster, port) = (Cluster::start(1, 0), free_port());
    cluster.add_worker(&[("HTTP_LISTEN", &format!("127.0.0.1:{port}"))]);
    until("readiness", || health(port) == READY);
    let jobs = [(); 4].map(|()| cluster.submit(HEAVY));
    let busy = [(r#"worker_busy_slots{pool="default"}"#, 4)];
    await_values(&[port], &busy);
    for _ in 0..10 {
        std::thread::sleep(Duration::from_millis(100));
        let asked = Instant::now();
        assert_eq!(health(port), READY);
        assert!(asked.elapsed() < Duration::from_secs(2), "{:?}", asked.elapsed());
    }
    await_values(&[port], &busy);
    cluster.workers[0].signal("TERM");
    until("draining", || health(port) == ONLY_ALIVE);
    jobs.iter().for_each(|id| drop(cluster.phaseline(&["cancel", id])));
    cluster.workers[0].wait().exits(0);
}

#[test]
fn dev_has_the_metrics_of_both_roles() {
    let (folder, port) = (Folder::with(&[]), free_port());
    let address = format!("127.0.0.1:{port}");
    let dev = Process::start(folder.command(&["dev", "--listen", "127.0.0.1:0", "--http-listen", &address]));
    until("readiness", || health(port) == READY);
    await_values(&[port], &[(r#"worker_slots{pool="default"}"#, 16), (r#"pool_workers{pool="default"}"#, 1)]);
    Scrape::of(port).passes_promtool();
    assert!(!log_lines([&dev]).is_empty());
}
