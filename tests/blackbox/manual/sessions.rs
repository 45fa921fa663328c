//! Shell sessions, and the output that their pages show.

use std::fs;

use super::desk::{Desk, assert_shape};
use super::page::Page;
use crate::blackbox::TINY_JOB;
use crate::blackbox::certificates::Certificates;
use crate::blackbox::webhooks::receiver::Receiver;
use crate::harness::{ClosedPort, Cluster, amqp_url, server_url, until};

const ADD_DW: &str = "phaseline connection add dw $PHASELINE_CONNECTION_DW";
const ADD_ANALYST: &str = "phaseline token create analyst --role runner";
const SUBMIT: &str = "phaseline submit job.yaml --wait";
/// Its second statement breaks a key.
const FAILING_SQL: &str = "CREATE TABLE k (id int PRIMARY KEY);\nINSERT INTO k VALUES (1), (1);";
const FAILING_JOB: [(&str, &str); 2] =
    [("job.yaml", "name: orders\npost: [{connection: dw, sql_file: refresh.sql}]"), ("refresh.sql", FAILING_SQL)];

pub fn readme(page: &mut Page) {
    let mut desk = Desk::with(&[]);
    desk.copy("examples/orders");
    desk.swap("cargo run --", "phaseline");
    desk.shell(&[&page.take("cargo run")]).says("nightly-orders succeeded");
    desk.shell(&[&page.take("phaseline init")]).says("succeeded");
}

pub fn install(page: &mut Page) {
    let mut desk = Desk::with(&[]);
    desk.shell(&[&page.take("init first")]).says("succeeded");

    // `tests/deploy/compose` checks the Compose file. Here `dev` stands in for it, with the same secrets.
    let session = page.take("docker compose");
    let start = session.lines().find(|line| line.starts_with("docker compose")).unwrap();
    desk.swap(start, "env $(cat deploy/.env) phaseline dev &");
    desk.swap("/var/lib/phaseline/", &desk.path(""));
    desk.shell(&["mkdir deploy", &session]).says("succeeded");
}

/// `tests/deploy/chart/run` makes the installation on an API server. Here `dev` serves with the page's certificate.
pub fn kubernetes(page: &mut Page) {
    let mut desk = Desk::with(&[]);
    // These are names in the certificate.
    for name in ["/CN=phaseline", "IP:127.0.0.1"] {
        desk.swap(name, name);
    }
    desk.shell(&[
        "DATABASE_URL= AMQP_URL= DATA_URL= IMAGE= token=$(openssl rand -hex 24)",
        "helm() { :; }; kubectl() { printf $token | base64; }",
        &page.take("helm install"),
        "phaseline dev --admin-token $token --tls-cert tls.crt --tls-key tls.key &",
        &page.take("port-forward"),
    ]);
    assert_eq!(desk.folder.read("first.csv"), "n\n1\n");
}

pub fn access(page: &mut Page) {
    let desk = Desk::serving(&[("url.txt", "sqlite:warehouse.db\n"), ("job.yaml", TINY_JOB)]);
    let submit = "JOB_ID=$(phaseline submit job.yaml)";
    desk.shell(&[&page.take("project create"), submit, &page.take("phaseline audit")])
        .says("phl_")
        .says("\"connection.grant\"")
        .says("job.submit");
}

pub fn cluster(page: &mut Page) {
    let (cluster, certificates, mut desk) = (Cluster::empty(), Certificates::new(), Desk::with(&[]));
    desk.copy("examples/orders");
    for name in ["ca.pem", "server.pem", "server.key", "client.pem", "client.key"] {
        fs::copy(certificates.path(name), desk.path(name)).unwrap();
    }
    desk.set("PHASELINE_NAMESPACE", cluster.setting("NAMESPACE"));
    desk.swap("amqp://guest:guest@127.0.0.1:5672/%2f", &amqp_url());
    desk.swap("postgres://phaseline@127.0.0.1/phaseline", &cluster.state.url);
    desk.swap("/var/lib/", &desk.path(""));
    desk.write_job(&[TINY_JOB]);
    let closed = ClosedPort::new();
    desk.swap("phaseline@db.example.com", &format!("phaseline@{}", closed.address()));
    desk.swap("/etc/phaseline/db-ca.pem", &certificates.path("ca.pem"));
    let elsewhere = format!("phaseline coordinator --database-url '{}'", page.take("sslrootcert").trim());
    desk.attempt(&[&page.take("openssl rand"), "stop", &page.take("--tls-cert"), SUBMIT, "stop", &elsewhere])
        .says("nightly-orders succeeded")
        .says("job succeeded")
        .says("Connection refused");
}

fn headings(tables: &str) -> Vec<&str> {
    tables.lines().filter(|line| line.starts_with(char::is_uppercase)).flat_map(str::split_whitespace).collect()
}

pub fn command(page: &mut Page) {
    let mut desk = Desk::serving(&FAILING_JOB);
    let _dw = desk.warehouse("");
    assert_shape(&page.take("\"phases\""), &desk.attempt(&["phaseline run job.yaml --json"]).exits(1).stdout);
    desk.attempt(&[ADD_DW, SUBMIT]).exits(1);
    desk.shell(&[&page.take("phaseline list")]).says("orders");

    assert_eq!(headings(&page.take("LONGEST WAIT")), headings(&desk.shell(&["phaseline workers"]).stdout));

    desk.write_job(&["ingest: [{name: stock, rows: [{item: bolt, n: 4}, {item: nut}]}]"]);
    let report = desk.shell(&["phaseline preview job.yaml --json"]).report();
    assert_shape(&page.take("\"samples\""), &report.step("stock").to_string());
}

pub fn connections(page: &mut Page) {
    let mut desk = Desk::serving(&[]);
    let dw = desk.warehouse("");
    desk.folder.write("dw-url.txt", &dw.url);
    desk.shell(&[ADD_ANALYST, &page.take("connection add"), "phaseline connection list"]).says("analyst");

    let id = desk.shell(&["KEY=$(cat .home/secret.key)", &page.take("sha256sum")]).stdout;
    desk.attempt(&["phaseline key rotate"]).exits(2).says(id.trim());
}

pub fn flows(page: &mut Page) {
    let mut desk = Desk::serving(&[("note.sql", "SELECT 1")]);
    let dw = desk.warehouse("CREATE SCHEMA sandbox; CREATE SCHEMA reports");
    let (secret, publish) = (page.take("api_key"), page.take("runs_on"));
    desk.write_job(&[&secret, "  region: US\n  day: 2027-01-01", TINY_JOB, &publish]);
    desk.shell(&[ADD_DW, ADD_ANALYST, "phaseline env set API_KEY hush", &page.take("flow share")]);
    assert_eq!(dw.sql("TABLE sandbox.totals; SELECT to_regclass('reports.totals')"), "1\nNULL");

    desk.shell(&["phaseline schedule set nightly '0 0 1 1 *' -p region=EU"]);
    desk.write_job(&[&secret, "  area: US", TINY_JOB, &publish]);
    desk.attempt(&["phaseline flow apply job.yaml --name nightly"]).exits(2);
    desk.shell(&[&page.take("schedule pause")]);

    desk.shell(&[
        "phaseline connection add audit $PHASELINE_CONNECTION_DW",
        "phaseline script add nightly note.sql --type post --connection audit",
        "phaseline connection add dw_prod $PHASELINE_CONNECTION_DW",
        &page.take("flow export"),
        "phaseline flow show nightly-prod --file",
    ])
    .says("connection: dw_prod");
}

pub fn schedules(page: &mut Page) {
    let desk = Desk::serving(&[]);
    desk.write_job(&["params: {target: sandbox}", TINY_JOB]);
    desk.shell(&["phaseline flow apply job.yaml --name nightly", &page.take("schedule set")]);
    let ticks = desk.shell(&["phaseline list --flow nightly --json"]).stdout;
    assert_eq!(ticks.matches("\"2025-03-0").count(), 5, "{ticks}");
}

pub fn http_api(page: &mut Page) {
    let mut desk = Desk::serving(&[]);
    let _dw = desk.warehouse("CREATE TABLE orders (id int); CREATE TABLE events (day date)");
    desk.write_job(&["params: {region: EU}", TINY_JOB]);
    desk.shell(&["phaseline connection add warehouse $PHASELINE_CONNECTION_DW"]);
    desk.shell(&["phaseline flow apply job.yaml --name nightly"]);
    let answers = desk
        .shell(&[
            &page.take("api()"),
            &page.take("api PATCH"),
            &page.take("api POST jobs"),
            r#"api POST jobs -d '{"document": "name: slip\npree: []"}' > refusal.json"#,
        ])
        .stdout;
    assert!(!answers.contains("\"exception\""), "{answers}");
    assert_shape(&page.take("\"createdAt\""), &answers);
    assert_shape(&page.take("\"exception\""), &desk.folder.read("refusal.json"));
}

pub fn webhooks(page: &mut Page) {
    let (mut desk, receiver) = (Desk::serving(&FAILING_JOB), Receiver::answering(&[204]));
    let _dw = desk.warehouse("");
    desk.swap("https://hooks.example.com/T0/a1b2", &receiver.url);
    desk.shell(&[&page.take("webhook add"), ADD_DW, "phaseline submit job.yaml"]);
    assert!(desk.folder.read("secret.txt").starts_with("whsec_"));
    assert_shape(&page.take("job.failed"), &receiver.awaits(2)[1].body);
}

pub fn monitoring(page: &mut Page) {
    let mut desk = Desk::serving(&FAILING_JOB);
    let _dw = desk.warehouse("");
    desk.set("TRACEPARENT", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01");
    desk.attempt(&[ADD_DW, SUBMIT]).exits(1);
    until("the failure to be logged", || desk.log().contains("job failed"));
    assert_shape(&page.take("\"level\""), &desk.log());

    let rules = format!("{}      - record: wanted\n        expr: {}", page.take("groups:"), page.take("max("));
    desk.folder.write("rules.yaml", &rules);
    desk.set("PROMTOOL", &server_url("PHASELINE_TEST_PROMTOOL"));
    let scrape = desk.shell(&["$PROMTOOL check rules rules.yaml", "curl -sSf http://127.0.0.1:7451/metrics"]).stdout;
    for series in rules.split(['(', ')', '[', ' ']).filter(|word| word.starts_with("phaseline_")) {
        assert!(scrape.contains(&format!("\n{series}")), "no {series} in {scrape}");
    }
}

pub fn clients(page: &mut Page) {
    let mut desk = Desk::with(&[]);
    desk.copy("examples/clients");
    desk.copy("proto/phaseline");
    desk.swap("/tmp/", &desk.path(""));
    desk.shell(&[&page.take("phaseline dev"), "cd examples/clients/python", &page.take("submit.py")])
        .says("STATE_SUCCEEDED");
}
