//! TLS on every link.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use phaseline_proto::tls::{ClientTls, PemFile};
use rustls::{ClientConnection, StreamOwned};

use super::certificates::Certificates;
use crate::faults::tools::OwnBroker;
use crate::harness::{Cluster, Database, Output, Process, amqp_url, free_port, until};

type Changes<'a> = &'a [(&'a str, &'a str)];

/// An empty value takes a setting away, and `@` stands for the certificates' folder.
fn command(cluster: &Cluster, files: &Certificates, name: &str, changes: Changes) -> Command {
    let mut command = cluster.command(&cluster.folder, &[name]);
    for listen in ["PHASELINE_LISTEN", "PHASELINE_HTTP_LISTEN"] {
        command.env(listen, "127.0.0.1:0");
    }
    for (name, value) in changes {
        match *value {
            "" => command.env_remove(format!("PHASELINE_{name}")),
            _ => command.env(format!("PHASELINE_{name}"), value.replace("@/", &files.path(""))),
        };
    }
    command
}

fn run(cluster: &Cluster, files: &Certificates, name: &str, changes: Changes) -> Output {
    Process::start(command(cluster, files, name, changes)).wait()
}

fn runs_a_job(cluster: &Cluster) {
    let target = Database::sqlite("");
    cluster.connect("db", &target.url);
    let id = cluster.submit("pre: [{connection: db, sql: CREATE TABLE t AS SELECT 7}]");
    assert_eq!(cluster.wait(&id).state(), "succeeded");
    assert_eq!(target.sql("SELECT * FROM t"), "7");
}

fn get_health(mut stream: impl Read + Write) -> String {
    let mut reply = String::new();
    let _ = stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut reply));
    reply
}

fn connect(port: u16) -> TcpStream {
    TcpStream::connect(("127.0.0.1", port)).unwrap()
}

/// With no client certificate.
fn is_healthy(port: u16, files: &Certificates, authority: &str) -> bool {
    let authority = Some(PemFile { setting: "the authority", path: files.0.path(authority) });
    let config = ClientTls { authority, identity: None }.config().unwrap();
    let connection = ClientConnection::new(config.into(), "127.0.0.1".try_into().unwrap()).unwrap();
    get_health(StreamOwned::new(connection, connect(port))).contains("200 OK")
}

#[test]
fn a_coordinator_serves_only_tls_and_picks_up_renewed_certificates() {
    let (files, mut cluster) = (Certificates::new(), Cluster::empty());
    files.0.write("client.pem", format!("\u{feff}{}", files.0.read("client.pem").replace('\n', "\r\n")));
    files.start(&mut cluster);
    let (port, http_port) = (cluster.ports[0], cluster.http_ports[0]);
    let mut stalled = [port, http_port].map(connect);
    stalled.iter_mut().for_each(|socket| socket.write_all(&[22, 3]).unwrap());
    assert!(is_healthy(http_port, &files, "ca.pem"));
    cluster.phaseline(&["list"]).exits(0);
    runs_a_job(&cluster);
    let plain_reply = get_health(connect(http_port));
    assert!(plain_reply.contains("400") && plain_reply.contains("https://"), "{plain_reply}");

    cluster.add_coordinator(&[("TLS_CERT", &files.path("expired.pem")), ("TLS_KEY", &files.path("expired.key"))]);
    cluster.add_coordinator(&[("TLS_CERT", &files.path("misnamed.pem")), ("TLS_KEY", &files.path("misnamed.key"))]);
    let [url, expired, misnamed] = [0, 1, 2].map(|index| format!("https://127.0.0.1:{}", cluster.ports[index]));
    cluster.set("URL", &url);
    let plain = Cluster::start(1, 0);
    let (http, not_tls) = (url.replace("https", "http"), plain.setting("URL").replace("http", "https"));
    let [no_certificate, no_key] = [("TLS_CLIENT_CERT", ""), ("TLS_CLIENT_KEY", "")];
    let cases: [(Changes, &str); 11] = [
        (&[("URL", &format!("https://127.0.0.1:{http_port}"))], "HTTP port"),
        (&[("TLS_CA", "@/other.pem")], "not from a trusted authority"),
        (&[("TLS_CA", "")], "PHASELINE_TLS_CA"),
        (&[("URL", &expired)], "certificate expired"),
        (&[("URL", &misnamed)], "not valid for name"),
        (&[no_certificate, no_key], "requires a client certificate"),
        (&[("TLS_CLIENT_CERT", "@/stranger.pem"), ("TLS_CLIENT_KEY", "@/stranger.key")], "does not trust the client"),
        (&[("TLS_CLIENT_CERT", "@/expired.pem"), ("TLS_CLIENT_KEY", "@/expired.key")], "has expired"),
        (&[("URL", &http), ("TLS_CA", ""), no_certificate, no_key], "takes only TLS"),
        (&[("URL", &http)], "is not encrypted"),
        (&[("URL", &not_tls)], "not speak TLS"),
    ];
    let refused = cases.map(|(changes, says)| (Process::start(command(&cluster, &files, "list", changes)), says));
    for (mut process, says) in refused {
        assert!(!process.wait().refuses(&[says]).stderr.contains("check that one runs"), "{says}");
    }

    // Half of a renewal changes nothing.
    files.0.write("server.pem", files.0.read("stranger.pem"));
    until("a warning", || cluster.coordinators[0].stderr().contains("is not the key of the certificate"));
    assert!(is_healthy(http_port, &files, "ca.pem"));
    files.0.write("server.key", files.0.read("stranger.key"));
    until("the renewal on HTTP", || is_healthy(http_port, &files, "other.pem"));
    until("the renewal on gRPC", || run(&cluster, &files, "list", &[("TLS_CA", "@/other.pem")]).code == Some(0));
    // The worker, which has run all along, reads its files again when it has to connect.
    files.0.write("ca.pem", files.0.read("ca.pem") + &files.0.read("other.pem"));
    cluster.coordinators.truncate(1);
    cluster.coordinators[0].restart();
    cluster.await_coordinator(0);
    let id = cluster.submit("transform: [{name: one, sql: SELECT 1 AS n}]");
    assert_eq!(cluster.wait(&id).state(), "succeeded");
}

#[test]
fn faulty_files_and_settings_are_refused_at_start() {
    let (files, cluster) = (Certificates::new(), Cluster::empty());
    // The port is taken, so not even a faulty build could bind it.
    let held = TcpListener::bind("127.0.0.1:0").unwrap();
    let everywhere = format!("0.0.0.0:{}", held.local_addr().unwrap().port());
    let (certificate, key, https) =
        (("TLS_CERT", "@/server.pem"), ("TLS_KEY", "@/server.key"), ("URL", "https://127.0.0.1:0"));
    let state = |parameters| format!("postgres://phaseline@127.0.0.1:0/none?{parameters}");
    let cases: [(&str, Changes, &[&str]); 13] = [
        ("coordinator", &[("HTTP_LISTEN", &everywhere)], &[&everywhere, "PHASELINE_TLS_CERT", "--allow-plaintext"]),
        ("coordinator", &[certificate], &["--tls-key"]),
        ("coordinator", &[("TLS_CLIENT_CA", "@/ca.pem")], &["--tls-cert"]),
        ("coordinator", &[("TLS_CERT", "@/none.pem"), key], &["cannot read PHASELINE_TLS_CERT", "none.pem"]),
        ("coordinator", &[("TLS_CERT", "@/server.key"), key], &["PHASELINE_TLS_CERT", "no whole PEM certificate"]),
        ("coordinator", &[certificate, ("TLS_KEY", "@/server.pem")], &["PHASELINE_TLS_KEY", "no PEM private key"]),
        ("dev", &[certificate, ("TLS_KEY", "@/client.key")], &["PHASELINE_TLS_KEY", "is not the key"]),
        ("coordinator", &[certificate, key, ("TLS_CLIENT_CA", "@/ca.key")], &["PHASELINE_TLS_CLIENT_CA"]),
        ("coordinator", &[("DATABASE_URL", &state("sslrootcert=@/none.pem"))], &["cannot read sslrootcert"]),
        ("coordinator", &[("DATABASE_URL", &state("sslmode=on"))], &["unknown sslmode"]),
        ("worker", &[https, ("TLS_CA", "@/none.pem")], &["cannot read PHASELINE_TLS_CA"]),
        ("worker", &[("AMQP_CA", "@/ca.pem")], &["PHASELINE_AMQP_CA", "amqps://"]),
        ("worker", &[("AMQP_URL", "amqps://127.0.0.1:0"), ("AMQP_CA", "@/ca.key")], &["PHASELINE_AMQP_CA", "PEM"]),
    ];
    for (role, changes, says) in cases {
        run(&cluster, &files, role, changes).refuses(says);
    }
    assert_eq!(cluster.state.sql("SELECT count(*) FROM pg_stat_user_tables"), "0");
}

/// A RabbitMQ and a PostgreSQL that take TLS only with a client certificate, and their URLs.
pub fn start_servers(files: &Certificates) -> (OwnBroker, String, String) {
    let (at, port) = (files.path(""), free_port());
    let mut servers = OwnBroker::start(&format!(
        r#"-rabbit ssl_listeners [{{"127.0.0.1",{port}}}] -rabbit ssl_options [{{cacertfile,"{at}ca.pem"}},{{certfile,"{at}server.pem"}},{{keyfile,"{at}server.key"}},{{verify,verify_peer}},{{fail_if_no_peer_cert,true}}]"#
    ));
    files.0.write("hba.conf", "hostssl all all 127.0.0.1/32 trust clientcert=verify-ca\n");
    files.0.write("tls.conf", format!("ssl=on\nssl_ca_file='{at}ca.pem'\nssl_cert_file='{at}server.pem'\n"));
    for line in [
        "start_postgres".into(),
        format!("in_scratch install -m 600 {at}server.key postgres/server.key"),
        format!(
            "cat {at}hba.conf >$scratch/postgres/pg_hba.conf; cat {at}tls.conf >>$scratch/postgres/postgresql.conf"
        ),
        "in_scratch $postgres_bin/pg_ctl -s -w -D postgres -l postgres.log restart".into(),
        format!("printf %s $PHASELINE_TEST_POSTGRES_URL >{at}url"),
    ] {
        servers.run(&line);
    }
    until("the broker's TLS port", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    (servers, format!("amqps://guest:guest@127.0.0.1:{port}/%2f"), files.0.read("url"))
}

#[test]
fn a_cluster_reaches_its_state_and_its_own_broker_over_tls() {
    let files = Certificates::new();
    let (_servers, broker, state) = start_servers(&files);
    let (mut cluster, at) = (Cluster::empty(), files.path(""));
    let trusted = format!("sslrootcert={at}ca.pem&sslcert={at}client.pem&sslkey={at}client.key");
    cluster.set("DATABASE_URL", &format!("{state}?sslmode=verify-full&{trusted}"));
    cluster.set("AMQP_URL", &broker);
    for (name, file) in [("AMQP_CA", "ca.pem"), ("AMQP_CERT", "client.pem"), ("AMQP_KEY", "client.key")] {
        cluster.set(name, &files.path(file));
    }
    files.start(&mut cluster);
    runs_a_job(&cluster);
    // The server takes nothing but TLS, so a listener that is there has it.
    cluster.connect("state", &format!("{state}?sslmode=verify-full&{trusted}"));
    let listens = "DO $$ BEGIN ASSERT EXISTS (SELECT FROM pg_stat_activity WHERE query LIKE 'LISTEN%'); END $$";
    let id = cluster.submit(&format!("pre: [{{connection: state, sql: \"{listens}\"}}]"));
    assert_eq!(cluster.wait(&id).state(), "succeeded");

    let by_name = |url: &str| url.replace("127.0.0.1", "localhost");
    for (url, says) in [
        (format!("{state}?sslmode=verify-full&sslrootcert=@/other.pem"), "not from a trusted authority"),
        (format!("{state}?sslmode=require"), "not from a trusted authority"),
        (format!("{state}?sslrootcert=@/other.pem"), "not from a trusted authority"),
        (format!("{}?sslmode=verify-ca&{trusted}", by_name(&state)), "not valid for name"),
        (format!("{state}?sslrootcert=@/ca.pem"), "requires a valid client certificate"),
        (format!("{state}?sslmode=disable"), "no encryption"),
    ] {
        run(&cluster, &files, "coordinator", &[("DATABASE_URL", &url)]).refuses(&[says]);
    }

    let (plain, not_tls) = (broker.replace("amqps", "amqp"), amqp_url().replace("amqp:", "amqps:"));
    let [no_certificate, no_key] = [("AMQP_CERT", ""), ("AMQP_KEY", "")];
    let cases: [(Changes, &str); 6] = [
        (&[("AMQP_CA", "@/other.pem")], "not from a trusted authority"),
        (&[("AMQP_URL", &by_name(&broker))], "not valid for name"),
        (&[no_certificate, no_key], "requires a client certificate"),
        (&[("AMQP_CERT", "@/stranger.pem"), ("AMQP_KEY", "@/stranger.key")], "does not trust the client"),
        (&[("AMQP_URL", &plain), ("AMQP_CA", ""), no_certificate, no_key], "write its URL with amqps://"),
        (&[("AMQP_URL", &not_tls)], "not speak TLS"),
    ];
    for (changes, says) in cases {
        let warning = || {
            let worker = Process::start(command(&cluster, &files, "worker", changes));
            until("a warning", || worker.stderr().contains("cannot receive tasks"));
            worker.stderr()
        };
        // The broker's reset can overtake the alert in which it says why.
        let told = std::iter::repeat_with(warning)
            .take(10)
            .find(|text| text.contains(says) || !text.contains("reset by peer"));
        assert!(told.as_ref().is_some_and(|text| text.contains(says)), "no {says:?} in {told:?}");
    }
}
