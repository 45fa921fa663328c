//! The two roles as processes: their settings and their health.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::harness::{ClosedPort, Cluster, Output, Process, free_port, until};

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
