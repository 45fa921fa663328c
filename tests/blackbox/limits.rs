//! Caps, the sharing of a pool, and refusals past a limit.

use phaseline_proto::MAX_REQUEST_BYTES;
use phaseline_proto::link::{Link, Peer};
use phaseline_proto::v1::job_service_client::JobServiceClient;
use phaseline_proto::v1::{File, SubmitJobRequest};
use tonic::Code;

use super::{MAKE_GATE, OPEN_GATE, TINY_JOB, WAIT_AT_GATE, gated_job};
use crate::harness::{
    Cluster, Database, Folder, Output, PATIENCE, Process, free_port, runtime, until, until_listening,
};

const MAKE_RAN: &str = "CREATE TABLE ran (place serial, job text);";

fn noting(text: &str) -> String {
    format!("{{connection: db, sql: \"INSERT INTO ran (job) VALUES ('{text}')\"}}")
}

fn order(db: &Database) -> String {
    db.sql("SELECT coalesce(string_agg(job, ' ' ORDER BY place), '') FROM ran")
}

/// The command, against a cluster or `dev`.
struct Client<'a>(&'a dyn Fn(&Folder, &[&str]) -> Output);

impl Client<'_> {
    #[track_caller]
    fn run(&self, args: &[&str]) -> Output {
        self.0(&Folder::with(&[]), args).exits(0)
    }

    #[track_caller]
    fn submit(&self, job: &str) -> String {
        self.0(&Folder::with(&[("job.yaml", job)]), &["submit", "job.yaml"]).exits(0).stdout.trim().into()
    }

    fn ends(&self, id: &str) -> String {
        self.0(&Folder::with(&[]), &["watch", id, "--json"]).report().state().into()
    }

    #[track_caller]
    fn waits(&self, id: &str, why: &str) {
        let report = self.0(&Folder::with(&[]), &["status", id, "--json"]).report();
        assert_eq!(report.state(), "queued");
        assert!(report.warnings().contains(why), "{}", report.warnings());
    }
}

fn jobs_of_one_name_take_turns(client: &Client, db: &Database) {
    let job = |rest: String| format!("name: tick\nmax_concurrent: 1\n{rest}");
    let again = client.submit(&job(format!("pre: [{}]", noting("again"))));
    assert_eq!(client.ends(&again), "succeeded");
    let first = client
        .submit(&job(format!("pre: [{}]\nfinally: [{{connection: db, sql: '{WAIT_AT_GATE}'}}]", noting("first"))));
    until("`finally` to start", || db.sleepers() == 1);
    let [plain, dropped, late, urgent] = [("plain", 0), ("dropped", 0), ("late", 0), ("urgent", 1)]
        .map(|(text, priority)| client.submit(&job(format!("priority: {priority}\npre: [{}]", noting(text)))));
    client.run(&["rerun", &again, "--from", "pre_1"]);
    client.run(&["cancel", &dropped]);
    assert_eq!(client.ends(&dropped), "cancelled");
    client.0(&Folder::with(&[("job.yaml", &job(TINY_JOB.into()))]), &["preview", "job.yaml"]).exits(0);
    assert_eq!(client.ends(&client.submit(&format!("name: other\nmax_concurrent: 1\n{TINY_JOB}"))), "succeeded");
    [&plain, &again, &urgent].into_iter().for_each(|id| client.waits(id, "waits for its turn"));
    client.waits(&plain, &format!("job {first} holds a place"));
    // A flow of that name has places of its own.
    let flow = Folder::with(&[("tick.yaml", &job(TINY_JOB.into()))]);
    client.0(&flow, &["flow", "apply", "tick.yaml"]).exits(0);
    client.0(&flow, &["flow", "run", "tick", "--wait"]).exits(0);

    db.sql(OPEN_GATE);
    assert_eq!(client.ends(&late), "succeeded");
    assert_eq!(order(db), "again first urgent again plain late");
}

fn steps_wait_for_a_place(client: &Client, db: &Database, set: &[&str], why: &str, others_pass: bool) {
    db.sql("TRUNCATE gate, ran");
    let set_cap = |cap: &str| client.run(&[set, &[cap]].concat());
    client.submit(&gated_job());
    until("the step to start", || db.sleepers() == 1);
    set_cap("1");
    let [plain, _] = [("plain", 0), ("urgent", 1)]
        .map(|(text, priority)| client.submit(&format!("priority: {priority}\npre: [{}]", noting(text))));
    if others_pass {
        assert_eq!(client.ends(&client.submit(TINY_JOB)), "succeeded");
    }
    client.waits(&plain, why);
    db.sql(OPEN_GATE);
    assert_eq!(client.ends(&plain), "succeeded");
    assert_eq!(order(db), "urgent plain");
    set_cap("0");
}

/// Streamed, the publish would begin while the ingest still reads.
fn a_chain_takes_one_place_at_a_time(client: &Client, db: &Database) {
    db.sql("CREATE TABLE copied (n text)");
    let job = "ingest: [{file: in.csv}]\npublish: [{connection: target, table: copied, mode: append}]";
    let folder = Folder::with(&[
        ("job.yaml", job),
        ("in.csv", &format!("n\n{}", format!("{}\n", "x".repeat(300)).repeat(40_000))),
    ]);
    client.run(&["connection", "add", "target", &db.url]);
    for (cap, is_in_turn) in [("0", false), ("1", true)] {
        client.run(&["connection", "change", "target", "--max-concurrent", cap]);
        let report = client.0(&folder, &["submit", "job.yaml", "--wait", "--json"]).exits(0).report();
        assert_eq!(report.ran_before("ingest_1", "publish_1"), is_in_turn);
    }
}

fn caps_hold(client: &Client) {
    let db = Database::postgres(&[MAKE_GATE, MAKE_RAN].concat());
    client.run(&["connection", "add", "db", &db.url]);
    jobs_of_one_name_take_turns(client, &db);
    a_chain_takes_one_place_at_a_time(client, &db);
    steps_wait_for_a_place(
        client,
        &db,
        &["connection", "change", "db", "--max-concurrent"],
        "`db` is at its cap",
        true,
    );
    steps_wait_for_a_place(client, &db, &["settings", "set", "max-running-steps"], "max-running-steps", false);
}

#[test]
fn caps_hold_on_a_cluster() {
    let cluster = Cluster::start(1, 1);
    caps_hold(&Client(&|folder, args| cluster.phaseline_in(folder, args)));
}

#[test]
fn caps_hold_in_dev() {
    let (home, port) = (Folder::with(&[]), free_port());
    let mut serve = home.dev(port);
    serve.env("PHASELINE_SLOTS", "4");
    let mut dev = Process::start(serve);
    until_listening(&mut dev, port);
    caps_hold(&Client(&|folder, args| {
        let mut command = home.command(args);
        command.env("PHASELINE_URL", format!("http://127.0.0.1:{port}")).current_dir(folder.path(""));
        Process::start(command).wait()
    }));
}

#[test]
fn a_cap_set_over_a_backlog_holds_it_and_nothing_behind_it() {
    let (mut cluster, db) = (Cluster::empty(), Database::postgres(MAKE_GATE));
    // So long that no task is rescued by being sent again.
    cluster.add_coordinator(&[("LEASE", "1h")]);
    cluster.connect("db", &db.url);
    let steps = vec![format!("{{connection: db, sql: '{WAIT_AT_GATE}'}}"); 100].join(", ");
    let backlog = cluster.submit(&format!("parallel: [pre]\npre: [{steps}]"));
    until("the window to fill", || cluster.waiting_messages() == 2);
    let behind = cluster.submit(TINY_JOB);
    cluster.phaseline(&["connection", "change", "db", "--max-concurrent=1"]).exits(0);
    cluster.add_worker(&[]);
    assert_eq!(cluster.wait(&behind).state(), "succeeded");
    let stages = "SELECT string_agg(stage || ' ' || n, ', ' ORDER BY stage) \
                  FROM (SELECT stage, count(*) n FROM tasks GROUP BY stage) counts";
    until("the second claim to be turned away", || cluster.state.sql(stages) == "claimed 1, ready 99");
    // At one step for each sweep, this would outlast the wait.
    db.sql(OPEN_GATE);
    assert_eq!(cluster.wait(&backlog).state(), "succeeded");
}

#[test]
fn a_project_gets_its_share_of_a_pool_that_another_has_filled() {
    let (mut cluster, db) = (Cluster::empty(), Database::postgres(MAKE_RAN));
    cluster.add_coordinator(&[]);
    cluster.connect("db", &db.url);
    cluster.phaseline(&["project", "create", "quiet"]).exits(0);
    // Each would keep the only slot for over ten minutes.
    let steps = vec!["{connection: db, sql: SELECT pg_sleep(0.2)}"; 3000].join(", ");
    for _ in 0..6 {
        cluster.submit(&format!("priority: 100\npre: [{steps}]"));
    }
    cluster.add_worker(&[("SLOTS", "1")]);
    until("the slot to be taken", || db.sleepers() == 1);
    let folder = Folder::with(&[("job.yaml", &format!("priority: -100\n{TINY_JOB}"))]);
    cluster.phaseline_in(&folder, &["submit", "job.yaml", "--wait", "--project=quiet"]).exits(0);
}

#[test]
fn what_passes_a_limit_is_refused_with_its_status() {
    let cluster = Cluster::start(1, 0);
    let submit = |request: SubmitJobRequest| {
        cluster.call(cluster.setting("TOKEN"), |peer: Peer| {
            let request = request.clone();
            async move { peer.jobs().submit_job(request).await }
        })
    };
    let job = |document: &str, key: &str| SubmitJobRequest {
        document: document.into(),
        idempotency_key: key.into(),
        ..Default::default()
    };
    let files = (0..=50_000).map(|n| (n.to_string(), File::default())).collect();
    let steps = format!("ingest: [{}]", vec!["{file: a.csv}"; 10_001].join(","));
    for (request, code, text) in [
        (SubmitJobRequest { files, ..job(TINY_JOB, "") }, Code::ResourceExhausted, "at most 50000 files"),
        (job(&steps, ""), Code::InvalidArgument, "at most 10000 steps"),
    ] {
        let status = submit(request).unwrap_err();
        assert!(status.code() == code && status.message().contains(text), "{status}");
    }
    // A client with no limit of its own.
    let status = runtime().block_on(async {
        let channel = tonic::transport::Endpoint::new(cluster.setting("URL").to_owned()).unwrap().connect_lazy();
        let mut request = tonic::Request::new(job(&" ".repeat(MAX_REQUEST_BYTES), ""));
        request.metadata_mut().insert("authorization", format!("Bearer {}", cluster.setting("TOKEN")).parse().unwrap());
        JobServiceClient::new(channel).submit_job(request).await.unwrap_err()
    });
    assert!(status.code() == Code::ResourceExhausted && status.message().contains("16 MiB"), "{status}");

    cluster.phaseline(&["settings", "set", "max-queued-jobs", "2"]).exits(0);
    let ids = ["a", "b"].map(|key| submit(job(TINY_JOB, key)).unwrap().id);
    for key in ["", "c"] {
        assert_eq!(submit(job(TINY_JOB, key)).unwrap_err().code(), Code::ResourceExhausted);
    }
    assert_eq!(submit(job(TINY_JOB, "a")).unwrap().id, ids[0]);
    cluster.phaseline(&["cancel", &ids[1]]).exits(0);
    until("room for another", || submit(job(TINY_JOB, "c")).is_ok());

    cluster.phaseline(&["settings", "set", "max-queued-jobs", "10"]).exits(0);
    let link = runtime().block_on(async { Link::remote(cluster.setting("URL"), cluster.setting("TOKEN")).unwrap() });
    let together =
        (0..50).map(|_| link.call(PATIENCE, |peer: Peer| async { peer.jobs().submit_job(job(TINY_JOB, "")).await }));
    runtime().block_on(futures::future::join_all(together));
    assert_eq!(cluster.state.sql("SELECT count(*) FROM jobs WHERE finished_at IS NULL"), "10");
}
