//! A job on a cluster cannot reach a worker's files, environment or identity.
//!
//! The links and `..` of a storage root are in `storage`, and those of `scripts_in` in `row_targets`.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use phaseline_proto::v1::SubmitJobRequest;
use tonic::Code;

use super::site::Site;
use crate::harness::{ClosedPort, Cluster, Database, unique};

/// Takes one connection and answers with `reply`. Returns its address, and all that it was sent.
fn listen_once(reply: &'static [u8]) -> (String, std::thread::JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let hear = move || {
        let (mut socket, mut heard) = (listener.accept().unwrap().0, vec![0; 1]);
        socket.read_exact(&mut heard).and_then(|()| socket.write_all(reply)).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        let _ = socket.read_to_end(&mut heard);
        String::from_utf8_lossy(&heard).into_owned()
    };
    (address, std::thread::spawn(hear))
}

#[test]
fn no_route_leads_to_a_workers_files_or_environment() {
    let (canary, mut cluster) = (unique("canary"), Cluster::empty());
    for name in ["CANARY", "PGPASSWORD", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"] {
        cluster.settings.insert(name.into(), canary.clone());
    }
    // Both roles work in this folder.
    cluster.folder.write("own/a.csv", format!("s\n{canary}\n"));
    cluster.folder.write("own/a.sql", format!("INSERT INTO got VALUES ('{canary}')"));
    cluster.folder.write("root/b.csv", "s\nb\n");
    let own_db = Database::sqlite_at(cluster.folder.path("own/a.db"));
    own_db.sql(&format!("CREATE TABLE got AS SELECT '{canary}' AS s"));
    let [own, root] = ["own", "root"].map(|name| cluster.folder.path(name).display().to_string());
    let untouched = cluster.folder.contents("own");
    cluster.add_coordinator(&[]);
    cluster.add_worker(&[]);

    let setup = "CREATE TABLE got (s text)";
    let databases = [Database::postgres(setup), Database::mariadb(setup), Database::sqlite(setup)];
    ["pg", "maria", "lite"].iter().zip(&databases).for_each(|(name, db)| cluster.connect(name, &db.url));
    cluster.connect("share", &format!("file://{root}"));
    // Asks for a password in the clear.
    let (postgres, heard_by_postgres) = listen_once(b"R\0\0\0\x08\0\0\0\x03");
    let (store, heard_by_store) = listen_once(b"HTTP/1.1 403 Forbidden\r\nconnection: close\r\n\r\n");
    cluster.connect("asking", &format!("postgres://etl@{postgres}/dw?sslmode=disable"));
    cluster.connect("lake", &format!("s3://given:key@bucket?endpoint=http://{store}&allow_http=true"));

    let script = |connection: &str, sql: &str| format!("pre: [{{connection: {connection}, sql: \"{sql}\"}}]");
    let query = |sql: &str| format!("ingest: [{{rows: [n: 1]}}]\ntransform: [{{sql: \"{sql}\"}}]");
    let per_row = |value: &str, step: &str| format!("ingest: [{{rows: [v: '{value}']}}]\ntransform: [{{{step}}}]");
    let scripts_in =
        |folder: &str| per_row("a.sql", &format!("connection: pg, scripts_from: v, scripts_in: '{folder}'"));
    let routes = [
        ("ingest: [{file: own/a.csv}]".into(), "not sent"),
        (format!("ingest: [{{file: '{own}/a.csv'}}]"), "not sent"),
        (format!("ingest: [{{file: '{own}/*.csv'}}]"), "no file matches"),
        (format!("ingest: [{{connection: share, file: '{own}/a.csv'}}]"), "outside"),
        ("ingest: [{connection: share, file: ../own/a.csv}]".into(), "outside"),
        ("ingest: [{connection: share, file: '../own/*.csv'}]".into(), "outside"),
        ("ingest: [{connection: share, file: '[.][.]/own/a.csv'}]".into(), "no file matches"),
        ("pre: [{connection: pg, sql_file: own/a.sql}]".into(), "own/a.sql"),
        (format!("pre: [{{connection: pg, sql_file: '{own}/a.sql'}}]"), "own/a.sql"),
        (scripts_in("own"), "no such file"),
        (scripts_in(&own), "no such file"),
        (scripts_in("share/../own"), ""),
        (script("pg", "INSERT INTO got VALUES (${env.CANARY})"), "CANARY is not set"),
        (format!("connections: {{own: '{}'}}\n{}", own_db.url, script("own", "SELECT 1")), "cannot hold `connections`"),
        (per_row(&own_db.url, "connection_from: v, sql: SELECT s FROM got"), "cannot give a URL"),
        (script("lite", &format!("ATTACH '{own}/a.db' AS a; INSERT INTO got SELECT s FROM a.got")), "authoriz"),
        (script("lite", "ATTACH 'own/' || 'a.db' AS a; INSERT INTO got SELECT s FROM a.got"), "authoriz"),
        (script("lite", "ATTACH 'file:own/a.db?mode=ro' AS a; INSERT INTO got SELECT s FROM a.got"), "authoriz"),
        (script("lite", "VACUUM INTO 'own/new.db'"), "authoriz"),
        (script("lite", "SELECT load_extension('own/a.csv')"), "authoriz"),
        (script("lite", "PRAGMA temp_store_directory = 'own'"), "authoriz"),
        (script("lite", "INSERT INTO got SELECT readfile('own/a.csv')"), "no such function"),
        (script("lite", "CREATE VIRTUAL TABLE c USING csv(filename='own/a.csv')"), "no such module"),
        (script("lite", ".import own/a.csv got"), ".import"),
        (script("maria", "LOAD DATA LOCAL INFILE 'own/a.csv' INTO TABLE got"), "worker's files"),
        (script("maria", "LOAD XML LOCAL INFILE 'own/a.csv' INTO TABLE got"), "worker's files"),
        (script("maria", "source own/a.sql"), "source"),
        (script("pg", "\\\\copy got FROM 'own/a.csv'"), "copy"),
        (script("pg", "\\\\i own/a.sql"), "\\i"),
        (query(&format!("CREATE EXTERNAL TABLE x STORED AS CSV LOCATION '{own}/a.csv'")), ""),
        (query(&format!("COPY ingest_1 TO '{own}/new.csv'")), "one query"),
        (query(&format!("SELECT * FROM '{own}/a.csv'")), "no table"),
        (query("SELECT @CANARY"), ""),
        (script("asking", "SELECT 1"), "cannot connect"),
        ("ingest: [{connection: lake, file: '*.csv'}]".into(), "denied"),
    ];
    // Not through the command, which would look for these files on its own side.
    let submit = |job: &str| {
        let request = SubmitJobRequest { document: format!("defaults: {{retries: 0}}\n{job}"), ..Default::default() };
        cluster.call(cluster.setting("TOKEN"), async |peer| peer.jobs().submit_job(request.clone()).await)
    };
    let submitted = routes.iter().map(|(job, _)| submit(job)).collect::<Vec<_>>();
    for ((job, says), submitted) in routes.iter().zip(submitted) {
        let outcome = match submitted {
            Ok(accepted) => cluster.phaseline(&["watch", &accepted.id, "--json"]).exits(1).text(),
            Err(refusal) if refusal.code() == Code::InvalidArgument => refusal.message().into(),
            Err(other) => panic!("{job}: {other}"),
        };
        assert!(outcome.contains(says) && !outcome.contains(&canary), "{job}\n{outcome}");
    }
    // An output is kept for its client, whatever its path.
    let written = submit(&format!("ingest: [{{rows: [n: 1]}}]\npublish: [{{file: '{own}/a.csv'}}]")).unwrap();
    assert_eq!(cluster.wait(&written.id).state(), "succeeded");

    for (heard, given) in [(heard_by_postgres, "etl"), (heard_by_store, "Credential=given")] {
        let heard = heard.join().unwrap();
        assert!(heard.contains(given) && !heard.contains(&canary), "{heard}");
    }
    assert_eq!(databases.each_ref().map(|db| db.sql("SELECT s FROM got")), [""; 3]);
    assert_eq!(cluster.folder.contents("own"), untouched);
    assert!(!Site::new(Some(cluster)).traces_left().contains(&canary));
}

/// No worker runs, so nothing is ever opened.
#[test]
fn only_the_owner_registers_what_belongs_to_a_worker() {
    let (cluster, closed) = (Cluster::start(1, 0), ClosedPort::new());
    let (admin, own, closed) = (cluster.token("ann", "admin"), cluster.folder.path("own"), closed.address());
    let (own, plain) = (own.to_str().unwrap(), format!("postgres://etl:pw@{closed}/dw"));
    let as_admin = |args: &[&str]| cluster.phaseline_as(&admin, &cluster.folder, &[&["connection"], args].concat());
    as_admin(&["add", "plain", &plain]).exits(0);
    for url in [
        format!("sqlite://{own}"),
        format!("file://{own}"),
        format!("s3://bucket?credentials=ambient&endpoint=https://{closed}"),
        format!("s3://bucket?credentials=anonymous&endpoint=http://{closed}&allow_http=true"),
        format!("{plain}?host={own}"),
        format!("{plain}?sslcert={own}&sslkey={own}"),
        format!("postgres://{closed}/dw"),
    ] {
        as_admin(&["add", "other", &url]).refuses(&["owner's token"]);
        as_admin(&["change", "plain", &url]).refuses(&["owner's token"]);
    }
    cluster.connect("own", &format!("file://{own}"));
    as_admin(&["add", "own", &plain]).refuses(&["owner's token"]);
    as_admin(&["change", "own", "--max-concurrent", "1"]).refuses(&["owner's token"]);
    as_admin(&["grant", "own", "*"]).exits(0);
    as_admin(&["remove", "own"]).exits(0);
}
