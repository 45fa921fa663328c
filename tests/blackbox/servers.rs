//! The two roles as processes: their settings and their health.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::harness::{Bucket, ClosedPort, Cluster, Database, Folder, Output, Process, free_port, until};

#[track_caller]
fn start_with(cluster: &Cluster, role: &str, name: &str, value: &str) -> Output {
    let mut command = cluster.command(&cluster.folder, &[role]);
    command.envs([("PHASELINE_LISTEN", "127.0.0.1:0"), ("PHASELINE_HTTP_LISTEN", "127.0.0.1:0")]);
    command.env(format!("PHASELINE_{name}"), value);
    Process::start(command).wait()
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    let (cluster, closed) = (Cluster::start(1, 0), ClosedPort::new());
    let (closed, taken) = (closed.address(), format!("127.0.0.1:{}", cluster.ports[0]));
    let cases: &[(&str, &str, &str, &[&str])] = &[
        ("coordinator", "DATABASE_URL", &format!("mysql://etl:hunter2@{closed}/x"), &["PHASELINE_DATABASE_URL"]),
        ("coordinator", "DATABASE_URL", &format!("postgres://etl:hunter2@{closed}/x"), &["state database", &closed]),
        ("coordinator", "SECRET_KEY", "hunter2", &["64 hex digits", "openssl rand"]),
        ("coordinator", "SECRET_KEY", &"77".repeat(32), &["secret key", "is missing"]),
        ("coordinator", "ADMIN_TOKEN", "", &["PHASELINE_ADMIN_TOKEN"]),
        ("coordinator", "ADMIN_TOKEN", cluster.setting("WORKER_TOKEN"), &["must differ"]),
        ("coordinator", "WORKER_TOKEN", &format!("hunter2,{}", cluster.setting("ADMIN_TOKEN")), &["must differ"]),
        ("coordinator", "WORKER_TOKEN", "hunter2,", &["PHASELINE_WORKER_TOKEN"]),
        ("coordinator", "AMQP_URL", &format!("http://etl:hunter2@{closed}"), &["amqp://"]),
        ("coordinator", "LEASE", "10ms", &["--lease", "a second"]),
        ("coordinator", "LISTEN", "7450", &["--listen", "HOST:PORT"]),
        ("coordinator", "LISTEN", &taken, &[&taken, "PHASELINE_LISTEN"]),
        ("coordinator", "HTTP_LISTEN", &taken, &[&taken, "PHASELINE_HTTP_LISTEN"]),
        ("worker", "DATA_URL", "data", &["PHASELINE_DATA_URL", "file:///"]),
        ("worker", "NAMESPACE", "a b", &["namespace", "letters"]),
        ("worker", "POOL", "a/b", &["pool", "letters"]),
        ("worker", "SLOTS", "0", &["--slots"]),
        ("worker", "MEMORY_LIMIT", "lots", &["--memory-limit", "512MiB"]),
        ("worker", "URL", "", &["http://HOST:7450"]),
        ("worker", "WORKER_TOKEN", "hunter2", &["PHASELINE_WORKER_TOKEN"]),
    ];
    for (role, name, value, says) in cases {
        let output = start_with(&cluster, role, name, value).refuses(says);
        assert!(!output.stderr.contains("hunter2"), "{}", output.stderr);
    }
}

#[test]
fn plain_text_is_not_served_beyond_loopback_unasked() {
    // The port is taken, so not even a faulty build could bind it; it would give another message.
    let (cluster, held) = (Cluster::empty(), TcpListener::bind("127.0.0.1:0").unwrap());
    let everywhere = format!("0.0.0.0:{}", held.local_addr().unwrap().port());
    for role in ["coordinator", "dev"] {
        start_with(&cluster, role, "LISTEN", &everywhere).refuses(&[&everywhere, "--allow-plaintext"]);
    }
    assert_eq!(cluster.state.sql("SELECT count(*) FROM pg_stat_user_tables"), "0");
}

/// `None` while nothing listens.
pub fn http_status(address: &str, path: &str) -> Option<u16> {
    let (mut socket, mut reply) = (TcpStream::connect(address).ok()?, String::new());
    write!(socket, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
    socket.read_to_string(&mut reply).ok()?;
    reply.split(' ').nth(1)?.parse().ok()
}

#[test]
fn both_roles_tell_being_alive_from_being_ready() {
    let [coordinator, worker, cut_off] = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
    let (mut cluster, closed) = (Cluster::empty(), ClosedPort::new());
    cluster.add_coordinator(&[("HTTP_LISTEN", &coordinator)]);
    cluster.add_worker(&[("HTTP_LISTEN", &cut_off), ("AMQP_URL", &format!("amqp://{}", closed.address()))]);
    cluster.add_worker(&[("HTTP_LISTEN", &worker)]);
    for (address, ready) in [(&coordinator, 200), (&worker, 200), (&cut_off, 503)] {
        until("readiness", || http_status(address, "/readyz") == Some(ready));
        assert_eq!(http_status(address, "/healthz"), Some(200));
        cluster.folder.phaseline(&["probe", &format!("http://{address}/readyz")]).exits(i32::from(ready != 200));
    }
    cluster.folder.phaseline(&["probe", &format!("http://{}/readyz", closed.address())]).exits(1).says("refused");

    cluster.coordinators[0].signal("TERM");
    cluster.coordinators[0].wait().exits(0);
    until("the worker to miss its coordinator", || http_status(&worker, "/readyz") == Some(503));
    assert_eq!(http_status(&worker, "/healthz"), Some(200));
}

#[test]
fn a_coordinator_takes_any_worker_token_and_a_worker_shows_its_first() {
    let mut cluster = Cluster::empty();
    cluster.add_coordinator(&[("WORKER_TOKEN", "new, old")]);
    for tokens in ["old", "new,unknown"] {
        let address = format!("127.0.0.1:{}", free_port());
        cluster.add_worker(&[("WORKER_TOKEN", tokens), ("HTTP_LISTEN", &address)]);
        until("readiness", || http_status(&address, "/readyz") == Some(200));
    }
    start_with(&cluster, "worker", "WORKER_TOKEN", "unknown,old").refuses(&["refused this worker's token"]);
}

#[test]
fn a_draining_worker_whose_token_is_refused_gives_up() {
    let (mut cluster, db) = (Cluster::empty(), Database::postgres(""));
    cluster.set("LEASE", "2s");
    cluster.add_coordinator(&[]);
    cluster.add_worker(&[]);
    cluster.connect("db", &db.url);
    cluster.submit("pre: [{connection: db, sql: 'SELECT pg_sleep(600)'}]");
    until("the step to start", || db.sleepers() == 1);
    cluster.workers[0].signal("TERM");
    cluster.coordinators[0].kill();
    let same_address = format!("127.0.0.1:{}", cluster.ports[0]);
    let mut changed = cluster.command(&cluster.folder, &["coordinator", "--worker-token", "another"]);
    changed.envs([("PHASELINE_LISTEN", same_address.as_str()), ("PHASELINE_HTTP_LISTEN", "127.0.0.1:0")]);
    let _coordinator = Process::start(changed);
    cluster.workers[0].wait().exits(2).says("gives up its running steps").says("PHASELINE_WORKER_TOKEN");
}

#[test]
fn neither_role_is_ready_until_the_dataset_store_has_answered() {
    let [coordinator, worker] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
    let (bucket, mut cluster, db) = (Bucket::with(&[]), Cluster::empty(), Database::postgres(""));
    cluster.set("DATA_URL", &bucket.url.replace("secret_access_key=", "secret_access_key=hunter2"));
    cluster.add_coordinator(&[("HTTP_LISTEN", &coordinator)]);
    cluster.add_worker(&[("HTTP_LISTEN", &worker)]);
    cluster.connect("db", &db.url);
    assert_eq!(cluster.wait(&cluster.submit("pre: [{connection: db, sql: SELECT 1}]")).state(), "succeeded");
    for (process, address) in [(&cluster.coordinators[0], &coordinator), (&cluster.workers[0], &worker)] {
        until("the cause", || process.stderr().contains("cannot list PHASELINE_DATA_URL"));
        assert_eq!(["/healthz", "/readyz"].map(|path| http_status(address, path)), [Some(200), Some(503)]);
        let log = process.stderr();
        assert!(log.matches("not ready without").count() == 1 && !log.contains("hunter2"), "{log}");
    }
}

#[test]
fn a_worker_removes_what_killed_workers_spilled_and_nothing_else() {
    let (mut cluster, tmp) = (Cluster::start(1, 0), Folder::with(&[("phaseline-scratch-mine/file", "kept")]));
    let link = tmp.path("phaseline-scratch-00000000-0000-4000-8000-000000000000");
    symlink(tmp.path("phaseline-scratch-mine"), &link).unwrap();
    cluster.settings.insert("TMPDIR".into(), tmp.path("").display().to_string());
    let entries = || fs::read_dir(tmp.path("")).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
    let planted = entries();
    let start_worker = |cluster: &mut Cluster| {
        let before = entries();
        cluster.add_worker(&[("MEMORY_LIMIT", "16MiB")]);
        until("a worker to start", || cluster.workers.last().unwrap().stderr().contains("working on"));
        entries().into_iter().find(|path| !before.contains(path)).unwrap()
    };

    let killed = start_worker(&mut cluster);
    let job = "ingest: [{name: a, file: in.csv}]
transform: [{sql: \"SELECT repeat('x', 200) || a.n || b.n AS k FROM a, a AS b ORDER BY k\"}]";
    let numbers: Vec<_> = (0..400).map(|n| n.to_string()).collect();
    let files = Folder::with(&[("job.yaml", job), ("in.csv", &format!("n\n{}\n", numbers.join("\n")))]);
    cluster.phaseline_in(&files, &["submit", "job.yaml", "--wait"]).exits(0);
    assert!(fs::read_dir(&killed).unwrap().next().is_some(), "the sort did not spill there");
    assert_eq!(fs::metadata(&killed).unwrap().permissions().mode() & 0o777, 0o700);
    symlink(tmp.path("phaseline-scratch-mine"), killed.join("link")).unwrap();

    let alive = start_worker(&mut cluster);
    cluster.workers[0].kill();
    assert!(killed.exists());
    start_worker(&mut cluster);
    assert!(!killed.exists() && alive.exists());
    for worker in &mut cluster.workers[1..] {
        worker.signal("TERM");
        worker.wait().exits(0);
    }
    assert_eq!((entries().len(), tmp.read("phaseline-scratch-mine/file").as_str()), (planted.len(), "kept"));
}
