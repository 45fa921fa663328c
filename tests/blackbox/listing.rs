//! Finding jobs, following their logs, and the workers that run them.

use phaseline_proto::v1::{ListJobsRequest, ReadLogsRequest, State};
use serde_json::{Value, json};

use super::{MAKE_GATE, OPEN_GATE, TINY_JOB, gated_job};
use crate::harness::{Cluster, Database, Folder, Output, Process, runtime, until};

const FAILING: &str = "ingest: [{rows: [{n: 1}]}]\ntransform: [{check: SELECT 1}]";

fn names(output: Output) -> String {
    let jobs = output.exits(0).report().0;
    jobs.as_array().unwrap().iter().map(|job| job["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

/// Runs jobs with `start`, and finds them again. `state` runs SQL on the state database.
fn check_filters(
    phaseline: impl Fn(&[&str]) -> Output,
    folder: &Folder,
    start: &[&str],
    state: impl Fn(&str) -> String,
) {
    let jobs = [("Älteste", FAILING), ("100%_a\\b", TINY_JOB), ("100xya[*]", TINY_JOB), ("last", FAILING)];
    let [oldest, second, third, _] = jobs.map(|(name, job)| {
        folder.write("job.yaml", format!("name: '{name}'\n{job}"));
        phaseline(&[start, &["job.yaml", "--json"]].concat()).report()
    });
    let list = |filter: &[&str]| names(phaseline(&[&["list", "--json"], filter].concat()));
    let [since, until] = [&second, &third].map(|job| job.0["created_at"].as_str().unwrap());
    let cases: &[(&[&str], &str)] = &[
        (&["--state", "failed"], "last Älteste"),
        (&["--state", "queued,running"], ""),
        (&["--state", "cancelled,succeeded", "--limit", "1"], "100xya[*]"),
        (&["--search", "äLT"], "Älteste"),
        (&["--search", "%"], "100%_a\\b"),
        (&["--search", "_a\\"], "100%_a\\b"),
        (&["--search", "[*]"], "100xya[*]"),
        (&["--search", "1.0"], ""),
        (&["--search", "'?("], ""),
        (&["--search", oldest.id()], "Älteste"),
        (&["--search", &oldest.id()[..30].to_uppercase()], "Älteste"),
        (&["--search", oldest.id(), "--state", "succeeded"], ""),
        (&["--by", "owner", "--search", "LAST"], "last"),
        (&["--by", "nobody"], ""),
        (&["--since", since, "--until", until], "100%_a\\b"),
        (&["--since", "1h", "--until", "9998-01-01", "--state", "failed"], "last Älteste"),
        (&["--until", "1h"], ""),
        (&["--since", "9998-01-01"], ""),
        (&["--until", "1900-01-01"], ""),
    ];
    for (filter, expected) in cases {
        assert_eq!(list(filter), *expected, "{filter:?}");
    }
    phaseline(&["list", "--state", "failed"]).says("transform_1");
    phaseline(&["list", "--since", "yesterday"]).refuses(&["an age such as 2h"]);
    phaseline(&["list", "--search", &"x".repeat(201)]).refuses(&["at most 200"]);

    // More newer jobs than one call looks at.
    state(&format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1000000 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1100010)
         INSERT INTO jobs (id, project, name, pool, revision, finished_at, status, person_id, origin, state, created_at)
         SELECT '7fffffff-ffff-7000-8000-00000' || n, project, 'copy' || n, pool, revision, finished_at, status,
             person_id, origin, state, created_at FROM numbers, jobs WHERE id = '{}'",
        second.id()
    ));
    assert_eq!(list(&["--limit", "2"]), "copy1100010 copy1100009");
    assert_eq!(list(&["--state", "failed"]), "last Älteste");
    let around_the_edge: Vec<_> = (1_000_010..1_000_020).rev().map(|n| format!("copy{n}")).collect();
    assert_eq!(list(&["--search", "copy100001"]), around_the_edge.join(" "));
}

#[test]
fn filters_find_local_runs() {
    let folder = Folder::with(&[]);
    check_filters(
        |args| folder.phaseline(args),
        &folder,
        &["run"],
        |sql| Database::sqlite_at(folder.path(".home/runs.db")).sql(sql),
    );
}

#[test]
fn filters_find_a_clusters_jobs_and_only_those_that_the_caller_may_see() {
    let cluster = Cluster::start(1, 1);
    let ann = cluster.token("ann", "editor");
    check_filters(|args| cluster.phaseline(args), &cluster.folder, &["submit", "--wait"], |sql| cluster.state.sql(sql));
    let failed = ListJobsRequest { states: vec![State::Failed.into()], ..Default::default() };
    let page = cluster.call(&ann, async |peer| peer.jobs().list_jobs(failed.clone()).await).unwrap();
    assert!(page.jobs.is_empty() && !page.next_page_token.is_empty());

    cluster.folder.write("job.yaml", format!("name: private\npool: idle\n{TINY_JOB}"));
    cluster.phaseline(&["flow", "apply", "job.yaml"]).exits(0);
    let id = cluster.phaseline(&["flow", "run", "private"]).exits(0).stdout;
    for filter in [["--search", "priv"], ["--search", id.trim()], ["--state", "queued"]] {
        let args = [&["list", "--json"], &filter[..]].concat();
        assert_eq!(names(cluster.phaseline(&args)), "private");
        assert_eq!(names(cluster.phaseline(&[&args[..], &["--flow", "private"]].concat())), "private");
        assert_eq!(names(cluster.phaseline_as(&ann, &cluster.folder, &args)), "");
    }
    cluster.phaseline_as(&ann, &cluster.folder, &["submit", "job.yaml"]).exits(0);
    assert_eq!(names(cluster.phaseline(&["list", "--json", "--by", "ann"])), "private");
}

#[test]
fn a_log_is_followed_past_late_lines_and_a_lost_coordinator() {
    let (mut cluster, db) = (Cluster::start(2, 1), Database::postgres(MAKE_GATE));
    cluster.connect("db", &db.url);
    let id = cluster.submit(&gated_job());
    until("the step to run", || db.sleepers() == 1);
    let add_line = |cluster: &Cluster, at: u32, text: &str| {
        let lines = json!([[at, "", text], [at, "", text]]);
        cluster.state.sql(&format!("INSERT INTO logs VALUES ('{id}', {at}, '{text}', 'default', '{lines}')"));
    };
    add_line(&cluster, 5, "passed over");
    add_line(&cluster, 6, "newest");
    let [whole, tail] = [&[][..], &["--tail", "1"]]
        .map(|more| Process::start(cluster.command(&cluster.folder, &[&["logs", &id, "--follow"], more].concat())));
    until("both to follow", || whole.stdout().contains("passed over") && !tail.stdout().is_empty());
    add_line(&cluster, 2, "late");
    until("the late line", || [&whole, &tail].iter().all(|follower| follower.stdout().contains("late")));
    drop(cluster.coordinators.remove(0));
    add_line(&cluster, 1, "in the outage");
    db.sql(OPEN_GATE);

    let [whole, tail] = [whole, tail].map(|mut follower| follower.wait().exits(0).stdout);
    let stored = cluster.phaseline(&["logs", &id]).exits(0).stdout;
    let sorted = |text: &str| {
        let mut lines: Vec<_> = text.lines().map(String::from).collect();
        lines.sort();
        lines
    };
    assert_eq!(sorted(&whole), sorted(&stored));
    assert_eq!(["passed over", "  late", "in the outage"].map(|text| tail.matches(text).count()), [0, 2, 2]);
    assert_eq!(tail.lines().last(), stored.lines().last());

    let last = cluster.phaseline(&["logs", &id, "--tail", "2"]).exits(0).stdout;
    assert!(last.lines().count() == 2 && stored.ends_with(&last), "{last}");
    let step = cluster.wait(&id).0["phases"][0]["steps"][0]["name"].as_str().unwrap().to_owned();
    let of_step = cluster.phaseline(&["logs", &id, "--step", &step]).exits(0).stdout;
    assert!(!of_step.is_empty() && of_step.lines().all(|line| line.contains(&step)), "{of_step}");
    cluster.phaseline(&["logs", &id, "--step", "absent"]).refuses(&["no step `absent`"]);
    let request = ReadLogsRequest { id, follow: true, tail: 1 };
    let stream = cluster.call(cluster.setting("TOKEN"), async |peer| peer.jobs().read_logs(request.clone()).await);
    let first = runtime().block_on(stream.unwrap().message()).unwrap().unwrap();
    assert_ne!(first.text, "in the outage");
}

#[test]
fn workers_shows_slots_and_only_the_callers_backlog() {
    let (cluster, db) = (Cluster::start(1, 1), Database::postgres(MAKE_GATE));
    cluster.phaseline(&["connection", "add", "db", &db.url, "--max-concurrent", "1"]).exits(0);
    cluster.phaseline(&["project", "create", "other"]).exits(0);
    cluster.submit(&gated_job());
    until("the step to run", || db.sleepers() == 1);
    cluster.submit(&gated_job());
    let idle = [(); 3].map(|()| cluster.submit(&format!("pool: idle\n{TINY_JOB}")));
    let fleet = |project| cluster.phaseline(&["workers", "--json", "--project", project]).exits(0).report().0;
    let counts =
        |pool: &Value| ["workers", "slots", "busy_slots", "running", "waiting", "held"].map(|key| pool[key].clone());

    let own = fleet("default");
    assert_eq!(counts(&own["pools"][0]), [1, 4, 1, 1, 0, 1]);
    assert_eq!(counts(&own["pools"][1]), [0, 0, 0, 0, 3, 0]);
    let created = |id| cluster.phaseline(&["status", id, "--json"]).report().0["created_at"].clone();
    let times = [created(&idle[0]), own["pools"][1]["waiting_since"].clone(), created(&idle[1])];
    assert!(times.iter().map(|time| time.as_str().unwrap()).is_sorted(), "{times:?}");
    assert_eq!((&own["workers"][0]["busy_slots"], &own["workers"][0]["live"]), (&json!(1), &json!(true)));
    cluster.phaseline(&["workers"]).exits(0).says("1/4").says("no worker of the pool `idle`");

    let other = fleet("other");
    assert_eq!(other["pools"].as_array().unwrap().iter().map(counts).collect::<Vec<_>>(), [[1, 4, 1, 0, 0, 0]]);
    db.sql(OPEN_GATE);
}
