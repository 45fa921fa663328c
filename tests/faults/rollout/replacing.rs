//! Every process is replaced in turn, under load, and nobody notices.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::Balanced;
use crate::blackbox::schedules::{count, drained, ticking};
use crate::faults::schedules::gaps_and_repeats;
use crate::faults::tools::{Wire, attempts, await_output};
use crate::harness::{Cluster, Folder, Process, Report, amqp_url, until};

const REPLICAS: usize = 2;
const CLIENTS: usize = 4;
const STEPS: [&str; 6] = ["first", "read", "mark", "load", "file", "last"];

/// An upload, datasets, a download, and three steps that each leave a row.
fn job(wait: &str) -> String {
    format!(
        "pre: [{{name: first, connection: dw, sql: \"INSERT INTO effects VALUES (@executionid, 'first'); SELECT {wait}\"}}]
ingest: [{{name: read, file: in.csv}}]
transform: [{{name: mark, sql: 'SELECT @executionid AS job, step FROM read'}}]
publish: [{{name: load, connection: dw, table: effects, mode: append}}, {{name: file, file: out.csv}}]
finally: [{{name: last, connection: dw, sql: 'INSERT INTO effects VALUES (@executionid, @jobstatus)'}}]"
    )
}

fn folder_with(job: &str) -> Folder {
    Folder::with(&[("job.yaml", job), ("in.csv", "step\nload\n")])
}

/// Clients that run one job after another. None repeats a command, and each command must succeed.
struct Load {
    settings: BTreeMap<String, String>,
    reports: Mutex<Vec<Report>>,
    over: AtomicBool,
}

/// Ends the load, also when a client or the test panics.
struct EndsLoad<'a>(&'a Load);

impl Drop for EndsLoad<'_> {
    fn drop(&mut self) {
        self.0.over.store(true, Ordering::Relaxed);
    }
}

impl Load {
    fn run_client(&self, waits: bool) {
        let (_ends, folder) = (EndsLoad(self), folder_with(&job("pg_sleep(0.2)")));
        let phaseline = |args: &[&str]| {
            let mut command = folder.command(args);
            command.envs(&self.settings);
            Process::start(command).wait().exits(0)
        };
        while !self.over.load(Ordering::Relaxed) {
            let report = if waits {
                let report = phaseline(&["submit", "job.yaml", "--wait", "--json"]).report();
                assert!(folder.read("out.csv").contains(report.id()));
                report
            } else {
                let id = phaseline(&["submit", "job.yaml"]).stdout;
                phaseline(&["logs", id.trim(), "--follow"]);
                phaseline(&["watch", id.trim(), "--json"]).report()
            };
            self.reports.lock().unwrap().push(report);
        }
    }

    fn await_more_jobs(&self) {
        let ended = || self.reports.lock().unwrap().len();
        let goal = ended() + CLIENTS;
        until("more jobs to end", || {
            assert!(!self.over.load(Ordering::Relaxed), "a client failed");
            ended() >= goal
        });
    }
}

/// One job's query, and a watch of it, last from before the first signal until after the last. Returns its report.
fn replace_everything(site: &mut Balanced, load: &Load) -> Report {
    let folder = folder_with(&job("pass_gate()"));
    site.target.shut_gate();
    let arrivals = site.target.arrivals();
    let mut long = Process::start(site.cluster.command(&folder, &["submit", "job.yaml", "--wait", "--json"]));
    site.target.await_arrivals(arrivals + 1);

    let old = site.cluster.workers.len() - REPLICAS..site.cluster.workers.len();
    for index in old.clone() {
        site.cluster.coordinators[index].signal("TERM");
        site.withdraw_once_unready(index);
        site.add_coordinator(&[]);
        site.cluster.coordinators[index].wait().exits(0);
        load.await_more_jobs();
    }
    for index in old.clone() {
        site.cluster.workers[index].signal("TERM");
        site.cluster.add_worker(&[]);
        load.await_more_jobs();
    }
    site.target.open_gate();
    old.for_each(|index| drop(site.cluster.workers[index].wait().exits(0)));
    long.wait().exits(0).report()
}

#[test]
fn replacing_every_process_under_load_fails_nothing_and_doubles_nothing() {
    let rounds = std::env::var("PHASELINE_TEST_ROLLOUTS").map_or(1, |rounds| rounds.parse().unwrap());
    // With so long a lease, a task that a stopping process drops is not made good in time.
    let mut site = Balanced::new(&[("SHUTDOWN_DELAY", "1s"), ("CONNECTION_AGE", "2s"), ("LEASE", "1h")]);
    for _ in 0..REPLICAS {
        site.add_coordinator(&[]);
        site.cluster.add_worker(&[]);
    }
    site.cluster.connect("dw", &site.target.db.url);
    let ticks = ticking(&site.cluster);
    site.cluster.phaseline(&["schedule", "set", "ticks", "* * * * * *", "--overlap", "allow"]).exits(0);

    let load = Load { settings: site.cluster.settings.clone(), reports: Mutex::default(), over: false.into() };
    let mut reports: Vec<_> = thread::scope(|scope| {
        let (load, _ends) = (&load, EndsLoad(&load));
        (0..CLIENTS).for_each(|client| drop(scope.spawn(move || load.run_client(client % 2 == 0))));
        until("a tick", || count(&ticks, "default") > 0);
        (0..rounds).map(|_| replace_everything(&mut site, load)).collect()
    });
    reports.extend(load.reports.into_inner().unwrap());

    for report in &reports {
        assert_eq!((report.state(), STEPS.map(|step| attempts(report, step))), ("succeeded", [1; 6]), "{report:?}");
        assert_eq!(site.target.effects(report.id()), "first load succeeded");
    }
    assert_eq!(site.target.db.sql("SELECT count(*) FROM effects"), (3 * reports.len()).to_string());
    let scheduled = drained(&site.cluster, "ticks");
    assert_eq!((count(&ticks, "default"), gaps_and_repeats(&ticks, "default")), (scheduled.len(), (0, 0)));
    for db in [&site.target.db, &ticks] {
        assert_eq!(db.sql("SELECT count(*) FROM _phaseline.receipts WHERE voided"), "0", "an attempt was lost");
    }
    println!("rollouts: {rounds}, submitted jobs: {}, ticks: {}", reports.len(), scheduled.len());
}

#[test]
fn a_stopping_coordinator_publishes_the_tasks_that_it_has_admitted() {
    let (mut cluster, broker) = (Cluster::empty(), Wire::before(&amqp_url()));
    broker.take_down();
    cluster.add_coordinator(&[("AMQP_URL", &broker.url), ("SHUTDOWN_DELAY", "0")]);
    cluster.submit("ingest: [{rows: [{n: 1}]}]");
    await_output(&cluster.coordinators[0], "cannot publish tasks");
    cluster.coordinators[0].signal("TERM");
    until("its port to close", || TcpStream::connect(("127.0.0.1", cluster.ports[0])).is_err());
    broker.bring_up();
    cluster.coordinators[0].wait().exits(0);
    assert_eq!(cluster.waiting_messages(), 1);
}
