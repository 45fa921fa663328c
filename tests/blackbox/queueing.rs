//! Which task a cluster runs next, and on which worker.

use std::time::Duration;

use super::{MAKE_GATE, OPEN_GATE, TINY_JOB, gated_job};
use crate::harness::{Cluster, Database, Process, until};

/// One worker, whose only slot is held until the gate opens.
fn full_cluster() -> (Cluster, Database) {
    let (mut cluster, db) = (Cluster::empty(), Database::postgres(MAKE_GATE));
    cluster.add_coordinator(&[("LEASE", "2s")]);
    cluster.add_worker(&[("SLOTS", "1")]);
    cluster.connect("db", &db.url);
    cluster.submit(&gated_job());
    until("the slot to be taken", || db.sleepers() == 1);
    (cluster, db)
}

#[test]
fn a_backlog_runs_by_priority_and_then_by_age() {
    let (cluster, db) = full_cluster();
    db.sql("CREATE TABLE ran (place serial, job text)");
    let submit = |(name, priority)| {
        cluster.submit(&format!(
            "name: {name}\npriority: {priority}\npre: [{{connection: db, sql: INSERT INTO ran (job) VALUES (@jobname)}}]"
        ))
    };
    // Two tasks for each slot are in the broker, where nothing overtakes them.
    let sent = [("sent1", 0), ("sent2", 0)].map(submit);
    until("the window to fill", || cluster.waiting_messages() == 2);
    let backlog = [("low", -1), ("plain1", 0), ("high1", 5), ("plain2", 0), ("top", 9), ("high2", 5)].map(submit);
    assert_eq!(cluster.state.sql("SELECT count(*) FROM tasks WHERE stage = 'dispatched'"), "2");
    db.sql(OPEN_GATE);
    sent.iter().chain(&backlog).for_each(|id| assert_eq!(cluster.wait(id).state(), "succeeded"));
    let order = db.sql("SELECT string_agg(job, ' ' ORDER BY place) FROM ran WHERE job NOT LIKE 'sent%'");
    assert_eq!(order, "top high1 high2 plain1 plain2 low");
}

#[test]
fn a_new_job_passes_straight_to_the_broker_only_while_the_window_has_room() {
    let cluster = Cluster::start(1, 0);
    for _ in 0..3 {
        cluster.submit(TINY_JOB);
    }
    // Rows that one transaction wrote share their `xmin`.
    let stages = "SELECT string_agg(stage || ' ' || (t.xmin = s.xmin), ', ' ORDER BY job_id) \
                  FROM tasks t JOIN submissions s USING (job_id)";
    assert_eq!(cluster.state.sql(stages), "dispatched true, dispatched true, ready true");
    until("the window to fill", || cluster.waiting_messages() == 2);
}

#[test]
fn a_job_waits_for_a_worker_of_its_pool() {
    let mut cluster = Cluster::start(1, 1);
    let special = cluster.submit(&format!("pool: night\n{TINY_JOB}"));
    let plain = cluster.wait(&cluster.submit(TINY_JOB));
    assert_eq!(cluster.phaseline(&["status", &special, "--json"]).report().state(), "queued");

    cluster.add_worker(&[("POOL", "night")]);
    let special = cluster.wait(&special);
    assert_eq!((plain.state(), special.state()), ("succeeded", "succeeded"));
    assert_ne!(plain.step("ingest_1")["worker"], special.step("ingest_1")["worker"]);
}

#[test]
fn waiting_for_a_worker_breeds_no_copies() {
    let mut unstaffed = Cluster::empty();
    unstaffed.add_coordinator(&[("LEASE", "1s")]);
    let (full, db) = full_cluster();
    let ids = [&unstaffed, &full].map(|cluster| cluster.submit(TINY_JOB));
    // A message would be sent again after each lease.
    std::thread::sleep(Duration::from_millis(3500));
    assert_eq!((unstaffed.waiting_messages(), full.waiting_messages()), (1, 1));

    unstaffed.add_worker(&[]);
    db.sql(OPEN_GATE);
    for (cluster, id) in [unstaffed, full].iter().zip(ids) {
        assert_eq!(cluster.wait(&id).step("ingest_1")["attempts"], 1);
    }
}

#[test]
fn a_busy_worker_leaves_tasks_to_an_idle_one() {
    let (mut cluster, db) = (Cluster::empty(), Database::postgres(MAKE_GATE));
    // So long that no task is rescued by being sent again.
    cluster.add_coordinator(&[("LEASE", "1h")]);
    cluster.connect("db", &db.url);
    let (held, quick) = (cluster.submit(&gated_job()), cluster.submit(TINY_JOB));
    until("both messages", || cluster.waiting_messages() == 2);
    cluster.add_worker(&[("SLOTS", "1")]);
    until("the slot to be taken", || db.sleepers() == 1);

    cluster.add_worker(&[("SLOTS", "1")]);
    for id in [quick, cluster.submit(TINY_JOB), cluster.submit(TINY_JOB)] {
        assert_eq!(cluster.wait(&id).state(), "succeeded");
    }
    db.sql(OPEN_GATE);
    assert_eq!(cluster.wait(&held).state(), "succeeded");
}

#[test]
fn a_slow_claim_leaves_no_copy_of_its_message() {
    let (mut cluster, db) = (Cluster::start(1, 0), Database::postgres(MAKE_GATE));
    cluster.connect("db", &db.url);
    cluster.submit(&gated_job());
    until("the message", || cluster.waiting_messages() == 1);
    std::thread::scope(|scope| {
        // The claim waits for the job's lock, which is let go half a second after it has begun to.
        let claim_waits = "SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";
        let hold = format!(
            "DO $$ BEGIN PERFORM FROM jobs FOR UPDATE; \
             FOR i IN 1..3000 LOOP EXIT WHEN EXISTS ({claim_waits}); PERFORM pg_sleep(0.02); END LOOP; \
             PERFORM pg_sleep(0.5); END $$"
        );
        let state = &cluster.state;
        scope.spawn(move || state.sql(&hold));
        until("the lock", || state.sleepers() == 1);
        let mut worker = cluster.command(&cluster.folder, &["worker"]);
        worker.env("PHASELINE_SLOTS", "1");
        cluster.workers.push(Process::start(worker));
    });
    until("the slot to be taken", || db.sleepers() == 1);
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(cluster.waiting_messages(), 0);
}
