//! A streamed chain is struck in mid-stream. Its rows arrive all or not at all, and once.

use super::tools::{Mishap, SHORT_LEASE, Scene, Side, Wire, attempts, cases};
use crate::harness::until;

const ROWS: &str = "30000";

/// The query stops at the gate when most of its rows have gone.
fn job(defaults: &str) -> String {
    format!(
        "defaults: {{retry_interval: 20ms, {defaults}}}
ingest:
  - name: read
    connection: src
    sql: SELECT n, repeat('x', 280) pad, CASE n WHEN 29000 THEN wait() END passed FROM generate_series(1, {ROWS}) n
publish: [{{name: load, connection: db, table: loaded, mode: append}}]"
    )
}

/// The source is the target's database, by a way of its own.
fn scene(settings: &[(&str, &str)]) -> (Scene, Wire) {
    let scene = Scene::start(settings);
    scene.target.db.sql(
        "CREATE TABLE loaded (n int, pad text, passed int);
         CREATE FUNCTION wait() RETURNS int LANGUAGE plpgsql AS $$ BEGIN
           WHILE NOT (SELECT open FROM gate) LOOP PERFORM pg_sleep(0.05); END LOOP; RETURN 1;
         END $$",
    );
    let source = Wire::before(&scene.target.db.url);
    scene.cluster.connect("src", &source.url);
    (scene, source)
}

/// Returns once both steps show rows, and the source waits.
fn submit_to_midstream(scene: &Scene, job: &str) -> String {
    scene.target.shut_gate();
    let id = scene.cluster.submit(job);
    until("rows to flow", || {
        scene.target.db.sleepers() == 1 && scene.status(&id).step("load")["rows"].as_u64() > Some(0)
    });
    let report = scene.status(&id);
    assert_eq!(
        (&*report.outcomes(), &*report.phases()),
        ("read=running load=running", "ingest=running publish=running")
    );
    assert_eq!(report.step("read")["rows"], report.step("load")["rows"]);
    id
}

#[track_caller]
fn ends(scene: &Scene, id: &str, outcomes: &str, tries: [u64; 2]) {
    let report = scene.cluster.wait(id);
    let found = (report.outcomes(), ["read", "load"].map(|step| attempts(&report, step)));
    assert_eq!(found, (outcomes.into(), tries), "\n{}", scene.cluster.phaseline(&["logs", id]).stdout);
    let rows = if outcomes == DONE { ROWS } else { "0" };
    assert_eq!(scene.target.db.sql("SELECT count(*) FROM loaded"), rows);
    assert!(outcomes != DONE || ["read", "load"].iter().all(|step| report.counts(step)[0].to_string() == ROWS));
}

const DONE: &str = "read=succeeded load=succeeded";

fn a_worker_is_lost(mishap: Mishap, defaults: &str, outcomes: &str, tries: [u64; 2]) {
    let (mut scene, _source) = scene(&[SHORT_LEASE]);
    let victim = scene.add_relayed_worker();
    let id = submit_to_midstream(&scene, &job(defaults));
    scene.strike(&victim, mishap);
    scene.add_worker();
    scene.target.open_gate();
    ends(&scene, &id, outcomes, tries);
    if mishap == Mishap::Paused {
        scene.revive(&victim);
        ends(&scene, &id, outcomes, tries);
    }
}

cases! { a_worker_is_lost:
    killed(Mishap::Killed, "", DONE, [2, 2]);
    paused(Mishap::Paused, "", DONE, [2, 2]);
    with_no_retries(Mishap::Killed, "retries: 0", "read=failed:connection load=failed:connection", [1, 1]);
}

#[test]
fn the_receipt_tells_of_every_step() {
    let (mut scene, _source) = scene(&[SHORT_LEASE]);
    let victim = scene.add_relayed_worker();
    let commit = scene.target.wire.hold(Side::Reply, &["COPY", "COMMIT"]);
    let id = scene.cluster.submit(&job(""));
    commit.caught();
    until("the commit", || scene.target.db.sql("SELECT count(*) FROM loaded") == ROWS);
    scene.strike(&victim, Mishap::Killed);
    scene.add_worker();
    ends(&scene, &id, DONE, [1, 1]);
}

fn the_source_is_cut_off(defaults: &str, outcomes: &str, tries: [u64; 2]) {
    let (mut scene, source) = scene(&[]);
    scene.add_worker();
    let id = submit_to_midstream(&scene, &job(defaults));
    source.take_down();
    until("the publish to be undone", || attempts(&scene.status(&id), "load") == 0);
    source.bring_up();
    scene.target.open_gate();
    let report = scene.cluster.wait(&id);
    ends(&scene, &id, outcomes, [tries[0].max(attempts(&report, "read")), tries[1]]);
}

cases! { the_source_is_cut_off:
    and_read_again("retries: 100", DONE, [2, 1]);
    with_no_retries("retries: 0", "read=failed:connection load=failed:upstream", [1, 0]);
}

#[test]
fn cancel_stops_both_ends() {
    let (mut scene, _source) = scene(&[]);
    scene.add_worker();
    let id = submit_to_midstream(&scene, &job(""));
    scene.cluster.phaseline(&["cancel", &id]).exits(0);
    ends(&scene, &id, "read=cancelled load=cancelled", [1, 0]);
    let busy = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND xact_start IS NOT NULL
                AND backend_type = 'client backend' AND pid <> pg_backend_pid()";
    until("both transactions to end", || scene.target.db.sql(busy) == "0");
}
