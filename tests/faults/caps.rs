//! Caps hold while coordinators are killed in turn.

use std::time::Duration;

use crate::harness::{Cluster, Database, Folder, until};

const JOBS: usize = 12;

/// Each of its steps records when the database was at work on it.
fn job(cap: &str, connection: &str, number: usize, settings: &str) -> String {
    let sql = format!("INSERT INTO spans SELECT '{cap}', {number}, now(), clock_timestamp() FROM pg_sleep(0.2)");
    let step = format!("{{connection: {connection}, sql: \"{sql}\"}}");
    format!("name: {cap}\n{settings}\npre: [{step}]\npost: [{step}]\nfinally: [{step}]")
}

#[test]
fn no_cap_is_passed_while_two_coordinators_die_in_turn() {
    let db = Database::postgres("CREATE TABLE spans (cap text, job int, began timestamptz, ended timestamptz)");
    let mut cluster = Cluster::empty();
    (0..2).for_each(|_| cluster.add_coordinator(&[("LEASE", "2s")]));
    let run = |args: &[&str]| drop(cluster.phaseline(args).exits(0));
    run(&["connection", "add", "free", &db.url]);
    run(&["connection", "add", "narrow", &db.url, "--max-concurrent=2"]);
    run(&["project", "create", "small"]);
    run(&["connection", "add", "free", &db.url, "--project=small"]);
    run(&["settings", "set", "max-running-steps", "3", "--project=small"]);
    for number in 0..JOBS {
        cluster.submit(&job("name", "free", number, "max_concurrent: 2"));
        cluster.submit(&job("connection", "narrow", number, ""));
        let folder = Folder::with(&[("job.yaml", &job("project", "free", number, ""))]);
        cluster.phaseline_in(&folder, &["submit", "job.yaml", "--project=small"]).exits(0);
    }
    // Each worker prefers another coordinator.
    let backwards = cluster.setting("URL").rsplit(',').collect::<Vec<_>>().join(",");
    cluster.add_worker(&[("SLOTS", "6")]);
    cluster.add_worker(&[("SLOTS", "6"), ("URL", &backwards)]);

    let steps_done = || db.sql("SELECT count(*) FROM spans").parse::<usize>().unwrap();
    for kill in 0..6 {
        until("more steps", || steps_done() > kill * JOBS);
        cluster.coordinators[kill % 2].restart();
        cluster.await_coordinator(kill % 2);
        std::thread::sleep(Duration::from_millis(100));
    }
    until("all jobs to end", || cluster.state.sql("SELECT count(*) FROM jobs WHERE finished_at IS NULL") == "0");
    assert_eq!(steps_done(), 3 * 3 * JOBS);
    assert_eq!(cluster.state.sql("SELECT (SELECT count(*) FROM turns) + (SELECT count(*) FROM tasks)"), "0");

    let greatest_overlaps = "
        WITH held AS (
            SELECT cap, began, ended FROM spans WHERE cap <> 'name'
            UNION ALL SELECT cap, min(began), max(ended) FROM spans WHERE cap = 'name' GROUP BY cap, job),
        counts AS (
            SELECT cap, (SELECT count(*) FROM held b WHERE b.cap = a.cap AND b.began <= a.began AND a.began < b.ended) n
            FROM held a)
        SELECT string_agg(most, ', ' ORDER BY most) FROM (SELECT cap || ' ' || max(n) most FROM counts GROUP BY cap) m";
    assert_eq!(db.sql(greatest_overlaps), "connection 2, name 2, project 3");
}

#[test]
fn a_lost_attempt_keeps_its_place_and_is_settled_at_a_full_cap() {
    let db = Database::postgres("CREATE TABLE ran (place serial, job text); CREATE SEQUENCE tries");
    let mut cluster = Cluster::empty();
    cluster.add_coordinator(&[("LEASE", "1s")]);
    cluster.add_worker(&[]);
    cluster.phaseline(&["connection", "add", "db", &db.url, "--max-concurrent=1"]).exits(0);
    let hangs_once = "SELECT pg_sleep(600) WHERE nextval('tries') = 1";
    let lost = cluster.submit(&format!("pre: [{{connection: db, sql: \"{hangs_once}\"}}]"));
    until("the step to start", || db.sleepers() == 1);
    let record_sleepers = "INSERT INTO ran (job) SELECT count(*) FROM pg_stat_activity \
                           WHERE wait_event = 'PgSleep' AND datname = current_database()";
    let next = cluster.submit(&format!("pre: [{{connection: db, sql: \"{record_sleepers}\"}}]"));

    // A paused worker's session runs on.
    cluster.workers[0].signal("STOP");
    cluster.add_worker(&[]);
    assert_eq!([&lost, &next].map(|id| cluster.wait(id).state().to_owned()), ["succeeded"; 2]);
    assert_eq!(db.sql("SELECT job FROM ran"), "0");
}
