//! Connections find new coordinators, and leave useless ones.

use phaseline_proto::v1::{State, WatchJobRequest};

use super::Balanced;
use crate::faults::tools::{ALL_DONE, Wire, attempts, job};
use crate::harness::{runtime, until};

#[test]
fn workers_spread_to_a_new_coordinator_and_no_call_or_watch_is_cut() {
    let mut site = Balanced::new(&[("CONNECTION_AGE", "1s")]);
    let first = site.add_coordinator(&[]);
    site.cluster.connect("db", &site.target.db.url);
    (0..2).for_each(|_| site.cluster.add_worker(&[]));
    let id = site.submit_to_gate(&job(""));
    let request = WatchJobRequest { id: id.clone(), after_revision: 0 };
    let open = async |peer: phaseline_proto::link::Peer| peer.jobs().watch_job(request.clone()).await;
    let mut watch = site.cluster.call(site.cluster.setting("TOKEN"), open).unwrap();

    // From here on only the workers connect.
    let second = site.add_coordinator(&[]);
    let before = site.balancer.placed(first);
    until("workers to use both", || site.balancer.placed(second) >= 3 && site.balancer.placed(first) >= before + 3);

    site.target.open_gate();
    let mut state = State::Unspecified;
    while let Some(job) = runtime().block_on(watch.message()).unwrap() {
        state = job.state();
    }
    assert_eq!((state, &*site.target.effects(&id)), (State::Succeeded, ALL_DONE.1));
    for worker in &site.cluster.workers {
        assert!(!worker.stderr().contains("cannot reach"), "{}", worker.stderr());
    }
}

#[test]
fn a_worker_leaves_a_coordinator_that_answers_but_has_lost_its_database() {
    let mut site = Balanced::new(&[("CONNECTION_AGE", "1h")]);
    let state = Wire::before(&site.cluster.state.url);
    site.add_coordinator(&[("DATABASE_URL", &state.url)]);
    site.cluster.connect("db", &site.target.db.url);
    site.cluster.add_worker(&[]);
    let id = site.submit_to_gate(&job(""));

    site.add_coordinator(&[]);
    state.take_down();
    site.withdraw_once_unready(0);
    site.target.open_gate();
    let report = site.cluster.wait(&id);
    assert_eq!((&*report.outcomes(), &*site.target.effects(&id)), ALL_DONE);
    assert_eq!(attempts(&report, "work"), 1);
}
