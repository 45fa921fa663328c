//! The web console. The tests that need a browser are the Python files in the folder of this name.

pub mod http;

use std::path::Path;
use std::process::Command;

use phaseline_proto::v1::{ApplyFlowRequest, SubmitJobRequest};

use crate::harness::{Cluster, Database, server_url};

const TABLES: &str = "CREATE TABLE gate (); CREATE TABLE log (entry text); CREATE SEQUENCE tries;
    CREATE TABLE odd (n int CHECK (n % 2 = 1))";
/// The first has the id 1.
const FLOWS: [&str; 5] = [
    "name: nightly
params: {region: EU, day: {type: date}, most: 10, dry: false, key: {secret: true}}
pre:
  - name: await_gate
    connection: warehouse
    sql: DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.1); END LOOP; END $$",
    "name: gate
pre: [{connection: warehouse, sql: INSERT INTO gate DEFAULT VALUES}]",
    "name: slow
pre:
  - name: doze
    connection: warehouse
    sql: SELECT pg_sleep(CASE nextval('tries') WHEN 1 THEN 600 ELSE 0 END); INSERT INTO log VALUES ('woken')",
    "name: rejects
ingest: [{rows: [{n: 1, note: a}, {n: 2, note: '=1+1'}]}]
transform:
  - {name: load, connection: warehouse, for_each_row: true, on_row_error: discard, sql: 'INSERT INTO odd VALUES (?n?)'}",
    "name: scripted",
];
/// Enough of each for a second page.
const SPARE_FLOWS: usize = 25;
const SPARE_JOBS: usize = 55;

fn furnished(warehouse: &Database) -> Cluster {
    let mut cluster = Cluster::start(1, 1);
    cluster.pools.push("heavy".into());
    cluster.connect("warehouse", &warehouse.url);
    cluster.connect("absent", &format!("{}_absent", warehouse.url));
    cluster.connect("private", &warehouse.url);
    for connection in ["warehouse", "absent"] {
        cluster.phaseline(&["connection", "grant", connection, "*"]).exits(0);
    }
    let owner = cluster.setting("TOKEN");
    let apply = |document: String| {
        let request = ApplyFlowRequest { document, ..Default::default() };
        cluster.call(owner, async |peer| peer.flows().apply_flow(request.clone()).await).unwrap().name
    };
    for flow in FLOWS {
        cluster.phaseline(&["flow", "share", &apply(flow.into()), "*", "--role", "editor"]).exits(0);
    }
    for n in 0..SPARE_FLOWS {
        apply(format!("name: spare-{n:02}"));
    }
    for n in 0..SPARE_JOBS {
        let document = format!("name: batch-{n:02}\npre: [{{connection: warehouse, sql: SELECT 1 / {n}}}]");
        let request = SubmitJobRequest { document, ..Default::default() };
        cluster.call(owner, async |peer| peer.jobs().submit_job(request.clone()).await).unwrap();
    }
    cluster
}

fn browse(cluster: &Cluster, origin: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("blackbox/console");
    let mut pytest = Command::new(server_url("PHASELINE_TEST_PYTHON"));
    pytest.args(["-B", "-m", "pytest", "--exitfirst", "--tb=short", "-p", "no:cacheprovider"]).arg(folder);
    pytest.current_dir(cluster.folder.path("")).env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1");
    pytest.env("CONSOLE_URL", origin).env("PHASELINE_BIN", cluster.folder.command(&[]).get_program());
    pytest.env("CLUSTER_URL", cluster.setting("URL")).env("OWNER_TOKEN", cluster.setting("TOKEN"));
    for (person, role) in [("eve", "editor"), ("ron", "runner"), ("vic", "viewer")] {
        pytest.env(format!("{}_TOKEN", role.to_uppercase()), cluster.token(person, role));
    }
    let ran = pytest.output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()));
}

#[test]
fn the_console_works_in_a_browser_and_guards_its_forms() {
    let warehouse = Database::postgres(TABLES);
    let cluster = furnished(&warehouse);
    let origin = format!("http://127.0.0.1:{}", cluster.http_ports[0]);
    browse(&cluster, &origin);
    // Once each: the mended script, whose text has a line feed in it; the one run by keyboard; and the rerun.
    let entries = warehouse.sql(r"SELECT replace(entry, E'\n', '/') FROM log ORDER BY 1");
    assert_eq!(entries, "US/2027-03-01 10 true 7\nkeyed\nwoken");
    http::check(&cluster, &origin);
}
