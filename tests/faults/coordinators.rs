//! Coordinators die, pause and take over from one another.

use super::tools::Side::{Reply, Request};
use super::tools::{ALL_DONE, SHORT_LEASE, Scene, Side, Wire, attempts, await_output, cases, job};
use crate::harness::{Cluster, Folder, Process, amqp_url, until};

/// Adds a second coordinator, which workers and clients know of but cannot reach until its wire is brought up.
fn add_standby(cluster: &mut Cluster) -> Wire {
    let first = cluster.setting("URL").to_owned();
    cluster.add_coordinator(&[]);
    let wire = Wire::before(&address(cluster, 1));
    wire.take_down();
    cluster.set("URL", &format!("{first},{}", wire.url));
    wire
}

fn address(cluster: &Cluster, coordinator: usize) -> String {
    format!("http://127.0.0.1:{}", cluster.ports[coordinator])
}

fn restart(cluster: &mut Cluster) {
    cluster.coordinators[0].restart();
    cluster.await_coordinator(0);
}

fn watcher(cluster: &Cluster, args: &[&str]) -> Process {
    let watcher = Process::start(cluster.command(&cluster.folder, &[&["watch"], args].concat()));
    await_output(&watcher, "following");
    watcher
}

/// The first coordinator reaches the state database through the wire.
fn scene_with_state_wire(lease: &str) -> (Scene, Wire) {
    let cluster = Cluster::empty();
    let wire = Wire::before(&cluster.state.url);
    (Scene::on(cluster, &[("DATABASE_URL", &wire.url), ("LEASE", lease)]), wire)
}

/// Whether the lease of the one running task is over, going by the state database's rows.
fn lease_is_over(cluster: &Cluster) -> bool {
    cluster.state.sql("SELECT due_at < extract(epoch FROM now()) * 1e6 FROM tasks WHERE stage = 'claimed'") == "t"
}

fn killed_around_the_publish(side: Side) {
    let broker = Wire::before(&amqp_url());
    let mut scene = Scene::start(&[SHORT_LEASE, ("AMQP_URL", &broker.url)]);
    let message = broker.hold(side, &["\"serial\""]);
    let id = scene.cluster.submit(&job(""));
    message.caught();
    restart(&mut scene.cluster);
    message.cut();
    scene.add_worker();
    assert_eq!(attempts(&scene.ends(&id, ALL_DONE), "work"), 1);
}

cases! { killed_around_the_publish:
    before_it(Request);
    before_its_confirm(Reply);
}

/// Kills the first coordinator at the commit of a submit, after `meanwhile`. Returns the client.
fn interrupt_submit(scene: &mut Scene, state: &Wire, side: Side, args: &[&str], meanwhile: impl Fn()) -> Process {
    let commit = state.hold(side, &["interrupted-job", "COMMIT"]);
    scene.cluster.folder.write("job.yaml", job("") + "name: interrupted-job");
    let client = Process::start(scene.cluster.command(&scene.cluster.folder, args));
    commit.caught();
    assert_eq!(scene.cluster.state.sql("SELECT count(*) FROM jobs"), if side == Reply { "1" } else { "0" });
    meanwhile();
    scene.cluster.coordinators[0].kill();
    commit.cut();
    client
}

fn a_submit_that_fails_over_makes_one_job(side: Side) {
    let (mut scene, state) = scene_with_state_wire("2s");
    let standby = add_standby(&mut scene.cluster);
    let mut client = interrupt_submit(&mut scene, &state, side, &["submit", "job.yaml"], || standby.bring_up());
    let id = client.wait().exits(0).stdout.trim().to_owned();
    assert_eq!(scene.cluster.state.sql("SELECT id FROM jobs"), id);
    scene.add_worker();
    scene.ends(&id, ALL_DONE);
}

cases! { a_submit_that_fails_over_makes_one_job:
    before_the_commit(Request);
    between_commit_and_reply(Reply);
}

#[test]
fn an_idempotency_key_finds_the_job_whose_reply_was_lost() {
    let (mut scene, state) = scene_with_state_wire("2s");
    let submit = ["submit", "job.yaml", "--idempotency-key", "monday"];
    let failed = interrupt_submit(&mut scene, &state, Reply, &submit, || ()).wait();
    assert!(failed.code != Some(0) && failed.stdout.is_empty(), "{failed:?}");
    restart(&mut scene.cluster);
    let id = scene.cluster.phaseline(&submit).exits(0).stdout.trim().to_owned();

    let other = Folder::with(&[("job.yaml", &job("retries: 7"))]);
    scene.cluster.phaseline_in(&other, &submit).exits(2).says(&format!("belongs to job {id}"));
    assert_eq!(scene.cluster.state.sql("SELECT id FROM jobs"), id);
    scene.add_worker();
    scene.ends(&id, ALL_DONE);
}

#[test]
fn workers_and_watchers_fail_over() {
    let mut scene = Scene::start(&[]);
    let standby = add_standby(&mut scene.cluster);
    scene.add_worker();
    let id = scene.submit_to_gate(&job("transaction: none, retries: 0"));
    let mut watcher = watcher(&scene.cluster, &[&id]);
    scene.cluster.coordinators[0].kill();
    standby.bring_up();
    scene.target.open_gate();
    watcher.wait().exits(0);
    scene.ends(&id, ALL_DONE);
}

#[test]
fn a_second_takes_over_from_one_that_is_paused_with_the_jobs_lock() {
    let (mut scene, state) = scene_with_state_wire("30s");
    let standby = add_standby(&mut scene.cluster);
    scene.add_worker();
    let id = scene.submit_to_gate(&job("retries: 0"));
    let mut watcher = watcher(&scene.cluster, &[&id]);
    let report = state.hold(Request, &["succeeded"]);
    scene.target.open_gate();
    report.caught();
    scene.cluster.coordinators[0].signal("STOP");
    standby.bring_up();
    watcher.wait().exits(0);

    report.pass();
    scene.cluster.coordinators[0].signal("CONT");
    let ended = scene.ends(&id, ALL_DONE);
    standby.take_down();
    scene.warm_up();
    assert_eq!(scene.ends(&id, ALL_DONE).0, ended.0);
}

#[test]
fn a_watcher_sees_what_is_done_through_another_coordinator() {
    let mut scene = Scene::start(&[]);
    let _unreachable = add_standby(&mut scene.cluster);
    let id = scene.cluster.submit(&job(""));
    let mut watcher = watcher(&scene.cluster, &[&id, "--url", &address(&scene.cluster, 1)]);
    assert!(!watcher.stderr().contains("work"));
    scene.target.shut_gate();
    scene.add_worker();
    await_output(&watcher, "work");
    scene.target.open_gate();
    watcher.wait().exits(0);
    scene.ends(&id, ALL_DONE);
}

#[derive(Clone, Copy, PartialEq)]
enum Away {
    Coordinators,
    StateDatabase,
}

/// The step has no receipt and no retries, so it would be in doubt had its lease been allowed to end.
fn a_query_outlives_an_outage(away: Away, ends_meanwhile: bool) {
    let (mut scene, state) = scene_with_state_wire("3s");
    scene.add_worker();
    let id = scene.submit_to_gate(&job("transaction: none, retries: 0"));
    let (mut watcher, query) = (watcher(&scene.cluster, &[&id]), scene.target.at_gate());
    let logged = match away {
        Away::Coordinators => {
            scene.cluster.coordinators[0].kill();
            "cannot reach a coordinator"
        }
        Away::StateDatabase => {
            state.take_down();
            "state database"
        }
    };
    await_output(&scene.cluster.workers[0], logged);
    until("the lease to be over", || lease_is_over(&scene.cluster));
    assert_eq!(scene.target.at_gate(), query);
    if ends_meanwhile {
        scene.target.open_gate();
        until("the query to end", || scene.target.at_gate().is_empty());
    }

    match away {
        Away::Coordinators => restart(&mut scene.cluster),
        Away::StateDatabase => state.bring_up(),
    }
    until("the worker to be heard", || !lease_is_over(&scene.cluster));
    scene.target.open_gate();
    watcher.wait().exits(0);
    scene.ends(&id, ALL_DONE);
}

cases! { a_query_outlives_an_outage:
    of_all_coordinators(Away::Coordinators, false);
    of_all_coordinators_and_its_result_waits(Away::Coordinators, true);
    of_the_state_database(Away::StateDatabase, false);
    of_the_state_database_and_its_result_waits(Away::StateDatabase, true);
}

#[test]
fn a_state_database_that_goes_silent_is_reached_anew() {
    let (mut scene, state) = scene_with_state_wire("3s");
    scene.add_worker();
    let id = scene.submit_to_gate(&job("transaction: none, retries: 0"));
    state.silence();
    scene.target.open_gate();
    await_output(&scene.cluster.coordinators[0], "cannot reach the state database");
    scene.ends(&id, ALL_DONE);
}

fn the_state_database_is_cut_while_a_report_is_stored(side: Side) {
    let (mut scene, state) = scene_with_state_wire("30s");
    scene.add_worker();
    let commit = state.hold(side, &["succeeded"]);
    let id = scene.cluster.submit(&(job("") + "defaults: {retries: 0}"));
    commit.caught();
    assert_eq!(scene.target.effects(&id), "work");
    commit.cut();
    scene.ends(&id, ALL_DONE);
}

cases! { the_state_database_is_cut_while_a_report_is_stored:
    before_the_commit(Request);
    before_the_reply_to_the_commit(Reply);
}
