//! How a job gets its connections, and where their passwords must not be.

use super::site::Site;
use crate::harness::{Bucket, ClosedPort, Cluster, Database, Folder, Process, unique, until};

const MARK: &str = "pre: [{connection: sales-dw, sql: CREATE TABLE mark (n int)}]";

on_both_sites!(a_password_is_kept_and_shown_nowhere);

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    // A path in the job file starts from that file's folder, and one from the shell from the current folder.
    let places = ["jobs/file.db", "variable.db", "flag.db"];
    for (given, place) in places.iter().enumerate() {
        let folder =
            Folder::with(&[("jobs/job.yaml", &format!("connections: {{sales-dw: 'sqlite:file.db'}}\n{MARK}"))]);
        let mut command = folder.command(&["run", "jobs/job.yaml"]);
        command.envs((given >= 1).then_some(("PHASELINE_CONNECTION_SALES_DW", "sqlite:variable.db")));
        command.args((given >= 2).then_some("--connection=sales-dw=sqlite:flag.db"));
        Process::start(command).wait().exits(0);
        assert_eq!(places.iter().filter(|made| folder.path(made).exists()).collect::<Vec<_>>(), [place]);
    }
}

#[test]
fn a_relative_path_works_from_a_folder_with_any_name() {
    let job = "déjà 100% #1?/job.yaml";
    let folder = Folder::with(&[(job, &format!("connections: {{sales-dw: 'sqlite:../a b.db'}}\n{MARK}"))]);
    folder.phaseline(&["run", job]).exits(0);
    assert!(folder.path("a b.db").exists());
}

#[test]
fn a_url_in_the_file_takes_variables_that_only_its_use_needs() {
    let db = Database::postgres("");
    let folder = Folder::with(&[("job.yaml", &format!("connections:\n  sales-dw: ${{env.DW}}\n{MARK}"))]);
    folder.phaseline(&["run", "job.yaml"]).refuses(&["job.yaml:2:", "DW"]);
    folder.phaseline(&["run", "job.yaml", "--connection", "sales-dw=sqlite:other.db"]).exits(0);

    let mut command = folder.command(&["run", "job.yaml"]);
    command.env("DW", &db.url);
    Process::start(command).wait().exits(0);
    assert_eq!(db.sql("SELECT count(*) FROM mark"), "0");
}

#[test]
fn a_cluster_uses_its_own_connections_and_never_gets_the_files() {
    let mut site = Site::new(Some(Cluster::start(1, 1)));
    let (own, registered, replaced) = (unique("own"), Database::sqlite(""), Database::sqlite(""));
    let job = format!("connections:\n  sales-dw: sqlite:{own}.db\n{MARK}");
    site.execute(&job, &[]).refuses(&["job.yaml:3:", "phaseline connection add sales-dw"]);

    for database in [registered, replaced] {
        site.connect("sales-dw", &database.url);
        site.succeeds(&job);
        assert_eq!(database.sql("SELECT count(*) FROM mark"), "0");
    }
    assert!(!site.traces_left().contains(&own));
}

#[test]
fn connections_are_tested_granted_and_removed() {
    let (mut cluster, db, closed) = (Cluster::start(1, 0), Database::postgres(""), ClosedPort::new());
    let (maria, bucket) = (Database::mariadb(""), Bucket::with(&[]));
    let folder = |name| format!("file://{}", cluster.folder.path(name).display());
    let connections = [
        ("db", db.url.clone(), 0, "works"),
        ("maria", maria.url.clone(), 0, "works"),
        ("lake", bucket.url.clone(), 0, "works"),
        ("share", folder(""), 0, "works"),
        ("down", format!("postgres://etl@{}/dw", closed.address()), 1, "cannot connect"),
        ("absent", format!("{}_absent", db.url), 1, "does not exist"),
        ("denied", bucket.url.replace(&bucket.secret, "swordfish"), 1, "denied access"),
        ("nowhere", folder("nowhere"), 1, "cannot be opened"),
    ];
    connections.iter().for_each(|(name, url, ..)| cluster.connect(name, url));
    cluster.phaseline(&["connection", "test", "db"]).refuses(&["no worker of the pool `default`"]);
    cluster.phaseline(&["list"]).says("cancelled");

    [("gone", &db.url), ("moved", &db.url), ("lost", &bucket.url)].iter().for_each(|it| cluster.connect(it.0, it.1));
    let waiting = cluster.submit(
        "ingest: [{connection: gone, sql: SELECT 1}, {connection: lost, file: a.csv}, {connection: moved, sql: SELECT 1}]",
    );
    cluster.phaseline(&["connection", "remove", "gone"]).exits(0);
    cluster.phaseline(&["connection", "remove", "lost"]).exits(0);
    cluster.phaseline(&["connection", "change", "moved", &maria.url]).exits(0);
    cluster.add_worker(&[]);
    let report = cluster.wait(&waiting);
    for (step, says) in [("ingest_1", "`gone` was removed"), ("ingest_2", "`lost` was removed"), ("ingest_3", "kind")] {
        assert!(report.message(step).contains(says), "{report:?}");
    }

    cluster.phaseline(&["settings", "set", "sql-scripts", "off"]).exits(0);
    for (name, _, code, says) in &connections {
        cluster.phaseline(&["connection", "test", name]).exits(*code).says(says);
    }
    cluster.submit("pool: unmanned\ningest: [{connection: db, sql: SELECT 1}]");
    cluster.phaseline(&["settings", "set", "max-queued-jobs", "1"]).exits(0);
    let runner = cluster.token("ann", "runner");
    for (change, code, says) in [("grant", 0, "works"), ("revoke", 2, "ann may not use")] {
        cluster.phaseline(&["connection", change, "db", "ann"]).exits(0);
        cluster.phaseline_as(&runner, &cluster.folder, &["connection", "test", "db"]).exits(code).says(says);
    }
}

#[test]
fn a_slip_is_explained_and_repeats_no_secret() {
    let (cluster, closed) = (Cluster::start(1, 0), ClosedPort::new().address());
    let (url, admin) = (format!("postgres://etl:hush@{closed}/dw"), cluster.token("ann", "admin"));
    cluster.connect("dw", &url);
    for (line, says) in [
        (format!("connection add x y {url}"), "unexpected argument"),
        (format!("connection change dw --url {url}"), "<URL>"),
        (format!("connection change dw --max-concurrent {url}"), "--max-concurrent"),
        (format!("connection {url}"), "subcommand"),
        (format!("list --url {url}"), "no user or password"),
        (format!("list --url postgres://{closed}/dw?password=hush"), "not a coordinator's address"),
        (format!("list --url http://127.0.0.1:{}", cluster.http_ports[0]), "HTTP port"),
        (format!("submit {url}"), "cannot read"),
        (format!("status {url}"), "job"),
        (format!("status {admin}"), "job"),
        (format!("whoami {admin}"), "unexpected argument"),
        ("whoami --token=".into(), "there is no token"),
        ("env set WORD two hush".into(), "unexpected argument"),
        ("env set WORD two --hush".into(), "unexpected argument"),
        ("list --limt 3".into(), "--limt"),
        (format!("connection add x postgres://u:12/hush@{closed}/x"), "%2F"),
        (format!("connection add x postgres://u:12/hush@{closed}/x --token {admin}"), "%2F"),
        (format!("connection change dw postgres://u@{closed}/x&password=hush"), "before its `?`"),
        ("token create t --role viewer --expires 30".into(), "with a unit"),
        ("audit --action tokens".into(), "token.create"),
        ("connection grant dw a+b".into(), "ASCII letters"),
    ] {
        let text = cluster.phaseline(&line.split(' ').collect::<Vec<_>>()).exits(2).says(says).text();
        assert!(!text.contains("hush") && !text.contains(&admin[..20]), "{line}: {text}");
    }

    for change in ["revoke", "grant", "grant"] {
        cluster.phaseline(&["connection", change, "dw", "ann"]).exits(0);
    }
    let actions = "SELECT action FROM audit WHERE subject = 'dw' ORDER BY id";
    assert_eq!(cluster.state.sql(actions), "connection.add\nconnection.grant");

    let id = cluster.submit("pre: [{connection: dw, sql: SELECT 1}]");
    let mut watch = Process::start(cluster.command(&cluster.folder, &["watch", &id, "--token", &admin]));
    until("the watch to start", || !watch.stderr().is_empty());
    cluster.phaseline(&["token", "revoke", "ann"]).exits(0);
    watch.wait().exits(3).says("lost sight");
}

/// A role that can only log in. It is dropped with this.
struct Login<'a> {
    name: String,
    server: &'a Database,
}

impl Drop for Login<'_> {
    fn drop(&mut self) {
        self.server.sql(&format!("DROP ROLE {}", self.name));
    }
}

fn a_password_is_kept_and_shown_nowhere(site: &mut Site) {
    let (db, closed, password) = (Database::postgres(""), ClosedPort::new(), unique("hush"));
    let login = Login { name: unique("role"), server: &db };
    db.sql(&format!("CREATE ROLE {} LOGIN PASSWORD '{password}'", login.name));
    let mut url = url::Url::parse(&db.url).unwrap();
    url.set_username(&login.name).and(url.set_password(Some(&password))).unwrap();
    site.connect("up", url.as_str());
    site.connect("down", &format!("postgres://{}/dw?user=etl&password={password}", closed.address()));

    let job = "ingest: [{connection: up, sql: SELECT 1}, {connection: down, sql: SELECT 1, retries: 0}]";
    let output = site.execute(job, &["--json"]).exits(1).says(&closed.address());
    let report = output.report();
    assert_eq!(report.outcomes(), "ingest_1=succeeded ingest_2=failed:connection");

    let mut texts = vec![output.text(), site.phaseline(&["logs", report.id()]).exits(0).text(), site.traces_left()];
    if site.cluster.is_some() {
        texts.push(site.phaseline(&["connection", "list"]).exits(0).says(&login.name).says("down").text());
    }
    for text in texts {
        assert!(!text.contains(&password), "{text}");
    }
}
