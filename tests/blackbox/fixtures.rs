//! What each release stored, as `tests/fixtures/make` left it, is still usable. What a newer one stored is refused.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::harness::{Cluster, Database, Folder, Output, Process, free_port, until_listening};

const VERSIONS: [&str; 1] = ["0.1"];
/// Retention counts from a job's end, so without this the fixtures' jobs would be deleted as they age.
const KEEP_JOBS: &str = "UPDATE jobs SET finished_at = 9000000000000000 WHERE finished_at IS NOT NULL";

type Phaseline<'a> = &'a dyn Fn(&[&str]) -> Output;

struct Fixture {
    root: PathBuf,
    warehouse: Database,
}

impl Fixture {
    fn of(version: &str) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(version);
        let fixture = Self { warehouse: Database::postgres(""), root };
        fixture.warehouse.sql(&fixture.read("warehouse.sql"));
        // Receipts belong to the user who wrote them. With its source gone, a rerun has only the stored dataset.
        fixture.warehouse.sql(
            "UPDATE _phaseline.receipts SET written_by = session_user;
             ALTER TABLE kinds RENAME TO expected; DELETE FROM effects;
             ALTER TABLE copied DROP CONSTRAINT closed; ALTER TABLE parsed DROP CONSTRAINT closed",
        );
        fixture
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.root.join(name)).unwrap()
    }

    fn copy(&self, name: &str, folder: &Folder, new_name: &str) {
        let from = self.root.join(name);
        for file in folder.files(&from) {
            let to = Path::new(new_name).join(file.strip_prefix(&from).unwrap());
            folder.write(to.to_str().unwrap(), fs::read(&file).unwrap());
        }
    }

    /// With no process yet.
    fn cluster(&self) -> Cluster {
        let mut cluster = Cluster::empty();
        cluster.state.sql(&self.read("state.sql"));
        cluster.state.sql(KEEP_JOBS);
        self.copy("data", &cluster.folder, "data");
        cluster.set("TOKEN", self.read("cluster.token").trim());
        cluster
    }

    /// With a coordinator, and `dw` leading to this warehouse.
    fn served_cluster(&self, change_of_state: &str) -> Cluster {
        let mut cluster = self.cluster();
        cluster.state.sql(change_of_state);
        cluster.add_coordinator(&[]);
        cluster.connect("dw", &self.warehouse.url);
        cluster
    }

    fn home(&self, database: &str) -> (Folder, Database) {
        let folder = Folder::with(&[]);
        self.copy("home", &folder, ".home");
        let state = Database::sqlite_at(folder.path(".home").join(database));
        state.sql(KEEP_JOBS);
        (folder, state)
    }

    /// Those since the last call.
    fn effects(&self) -> String {
        self.warehouse.sql("DELETE FROM effects RETURNING step").replace('\n', ", ")
    }

    fn check_rerun(&self, phaseline: Phaseline, options: &[&str]) {
        let ended = phaseline(&["status", &id_of(phaseline, "ended"), "--json"]).report();
        assert_eq!(ended.outcomes(), "nap=succeeded");
        let id = id_of(phaseline, "failed");
        assert_eq!(phaseline(&["status", &id, "--json"]).report().error("copy")["code"], "23514");
        phaseline(&["logs", &id]).says("closed");

        phaseline(&[&["rerun", &id], options].concat()).exits(0);
        let rows = |table: &str| self.warehouse.rows(&format!("SELECT * FROM {table} ORDER BY id"));
        assert_eq!(rows("copied"), rows("expected"));
        let parsed = "SELECT amount, day FROM parsed WHERE padding IN (repeat('0', 7), repeat('0', 70000))";
        assert_eq!(self.warehouse.sql(parsed), "1234.50|2024-01-31");
        assert_eq!(self.effects(), "hello");
    }

    fn check_service(&self, phaseline: Phaseline) {
        phaseline(&["watch", &id_of(phaseline, "queued")]).exits(0);
        self.check_rerun(phaseline, &["--wait"]);
        phaseline(&["connection", "list"]).exits(0).says("db.example.com");
        phaseline(&["webhook", "list"]).exits(0).says("127.0.0.1:9");
        self.check_flow(phaseline, "nightly");
    }

    fn check_flow(&self, phaseline: Phaseline, name: &str) {
        phaseline(&["schedule", "show", name]).exits(0).says("0 0 29 2 *").says("Europe/Berlin");
        phaseline(&["flow", "run", name, "--wait"]).exits(0);
        assert_eq!(self.effects(), "script, manual hello");
        phaseline(&["schedule", "backfill", name, "--from", "2024-02-29", "--to", "2024-02-29"]).exits(0);
        phaseline(&["watch", &id_of(phaseline, name)]).exits(0);
        assert_eq!(self.effects(), "script, scheduled hello");
    }
}

/// The latest job of that name.
fn id_of(phaseline: Phaseline, name: &str) -> String {
    let jobs: Vec<Value> = serde_json::from_str(&phaseline(&["list", "--json"]).exits(0).stdout).unwrap();
    jobs.iter().find(|job| job["name"] == name).expect(name)["id"].as_str().unwrap().into()
}

fn start_dev(folder: &Folder) -> (Process, u16) {
    let port = free_port();
    let command = folder.dev(port);
    (Process::start(command), port)
}

/// The state is from before the job `once` ran, and the warehouse from after: a restore to an earlier time.
#[test]
fn a_cluster_goes_on_from_a_dump_and_a_receipt_prevents_a_second_effect() {
    for fixture in VERSIONS.map(Fixture::of) {
        let mut cluster = fixture.served_cluster("");
        let once = id_of(&|args| cluster.phaseline(args), "once");
        let receipts = format!("SELECT voided, token FROM _phaseline.receipts WHERE job = '{once}' ORDER BY 1");
        let before = fixture.warehouse.rows(&receipts);
        assert_eq!(before.iter().map(|row| row[0].as_deref().unwrap()).collect::<String>(), "ft");
        assert_eq!(cluster.phaseline(&["status", &once, "--json"]).report().state(), "queued");

        cluster.add_worker(&[]);
        assert_eq!(cluster.wait(&once).outcomes(), "write=succeeded");
        assert_eq!((fixture.effects(), fixture.warehouse.rows(&receipts)), (String::new(), before));
        fixture.check_service(&|args| cluster.phaseline(args));
    }
}

#[test]
fn dev_goes_on_from_its_home() {
    for fixture in VERSIONS.map(Fixture::of) {
        let (folder, _) = fixture.home("dev.db");
        let (mut dev, port) = start_dev(&folder);
        until_listening(&mut dev, port);
        let (url, token) = (format!("http://127.0.0.1:{port}"), fixture.read("dev.token"));
        let phaseline = |args: &[&str]| folder.phaseline(&[args, &["--url", &url, "--token", token.trim()]].concat());
        phaseline(&["connection", "add", "dw", &fixture.warehouse.url]).exits(0);
        fixture.check_service(&phaseline);
    }
}

#[test]
fn a_failed_run_is_taken_on() {
    for fixture in VERSIONS.map(Fixture::of) {
        let (folder, _) = fixture.home("runs.db");
        let connection = format!("dw={}", fixture.warehouse.url);
        fixture.check_rerun(&|args| folder.phaseline(args), &["--connection", &connection]);
    }
}

#[test]
fn an_export_is_imported_and_runs() {
    for fixture in VERSIONS.map(Fixture::of) {
        let cluster = Cluster::start(1, 1);
        cluster.connect("dw", &fixture.warehouse.url);
        cluster.phaseline(&["env", "set", "GREETING", "hello"]).exits(0);
        cluster.folder.write("flow.json", fixture.read("flow.json"));
        cluster.phaseline(&["flow", "import", "flow.json", "--name", "imported"]).exits(0);
        fixture.check_flow(&|args| cluster.phaseline(args), "imported");
    }
}

#[test]
fn a_schema_that_needs_a_newer_release_is_refused_and_left_alone() {
    const CONTRACT: &str = "INSERT INTO settings VALUES ('least_schema', '999')";
    let (fixture, advice) = (Fixture::of(VERSIONS[0]), ["a newer release", "upgrade Phaseline"]);
    let cluster = fixture.cluster();
    cluster.state.sql(CONTRACT);
    let contents = |state: &Database| state.sql("SELECT * FROM jobs ORDER BY id; SELECT * FROM tasks ORDER BY job_id");
    let before = contents(&cluster.state);
    cluster.phaseline(&["coordinator", "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]).refuses(&advice);
    assert_eq!(contents(&cluster.state), before);

    let (folder, state) = fixture.home("dev.db");
    state.sql(CONTRACT);
    let before = contents(&state);
    start_dev(&folder).0.wait().refuses(&advice);
    assert_eq!(contents(&state), before);
}

#[test]
fn state_with_other_tables_is_refused() {
    let (folder, state) = Fixture::of(VERSIONS[0]).home("dev.db");
    state.sql("UPDATE phaseline_migrations SET checksum = x'00' WHERE version = 1");
    start_dev(&folder).0.wait().refuses(&["never released", "move it aside"]);
}

#[test]
fn in_an_expanded_schema_only_what_is_newer_is_refused() {
    let fixture = Fixture::of(VERSIONS[0]);
    let mut cluster = fixture.served_cluster(
        r#"INSERT INTO phaseline_migrations VALUES (999, 'later', now(), true, '\x00', 0);
           ALTER TABLE jobs ADD COLUMN later text;
           UPDATE submissions SET body = replace(body, '"plan":{"version":1,', '"plan":{"version":999,"later":1,')
             WHERE job_id IN (SELECT id FROM jobs WHERE name = 'once');
           UPDATE flow_versions SET body = replace(body, '"format":1,', '"format":999,"later":1,')"#,
    );
    for file in cluster.folder.files("data").iter().filter(|file| file.ends_with("manifest.json")) {
        fs::write(file, fs::read_to_string(file).unwrap().replace("\"version\":1,", "\"version\":999,")).unwrap();
    }
    cluster.folder.write("flow.json", fixture.read("flow.json").replace("_flow\": 1,", "_flow\": 999,"));
    let newer = "SELECT status, revision FROM jobs WHERE name = 'once'";
    let before = cluster.state.sql(newer);
    cluster.add_worker(&[]);

    let phaseline = |args: &[&str]| cluster.phaseline(args);
    phaseline(&["watch", &id_of(&phaseline, "queued")]).exits(0);
    phaseline(&["status", &id_of(&phaseline, "once")]).refuses(&["a newer release"]);
    phaseline(&["flow", "run", "nightly"]).refuses(&["a newer release"]);
    phaseline(&["flow", "import", "flow.json", "--name", "other"]).refuses(&["a newer release"]);
    phaseline(&["rerun", &id_of(&phaseline, "failed"), "--wait"]).exits(1).says("upgrade the worker");
    assert_eq!((cluster.state.sql(newer), fixture.effects()), (before, String::new()));
}
