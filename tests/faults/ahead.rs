//! A worker has run ahead through quick steps, and the coordinator has heard of none of them.

use super::tools::{Hold, Mishap, SHORT_LEASE, Scene, Side, Victim, attempts, cases};
use crate::harness::until;

const JOB: &str = "
defaults: {retry_interval: 20ms}
pre:
  - {name: one, connection: db, sql: \"INSERT INTO effects VALUES (@executionid, 'one')\"}
  - {name: two, connection: db, sql: \"INSERT INTO effects VALUES (@executionid, 'two'); SELECT pass_gate()\"}
post: [{name: three, connection: db, sql: \"INSERT INTO effects VALUES (@executionid, 'three')\"}]
finally: [{name: last, connection: db, sql: 'INSERT INTO effects VALUES (@executionid, @jobstatus)'}]";

const DONE: (&str, &str) = ("one=succeeded two=succeeded three=succeeded last=succeeded", "one two three succeeded");
const CANCELLED: (&str, &str) = ("one=succeeded two=cancelled three=cancelled last=succeeded", "one cancelled");

/// Returns once `two` waits at the gate, and the word that `one` is done is held back.
fn run_ahead_unheard(scene: &Scene, victim: &Victim) -> (String, Hold) {
    let (hold, mut id) = (victim.relay.hold(Side::Request, |item| !item.passed.is_empty()), String::new());
    // On a busy machine `one` is not always quick.
    until("the worker to run ahead", || {
        id = scene.submit_to_gate(JOB);
        until("word of the second step", || hold.has_sprung() || attempts(&scene.status(&id), "two") > 0);
        let has_run_ahead = hold.has_sprung();
        if !has_run_ahead {
            scene.cluster.phaseline(&["cancel", &id]).exits(0);
            scene.ends(&id, CANCELLED);
        }
        has_run_ahead
    });
    assert_eq!(scene.status(&id).outcomes(), "one=running two=queued three=queued last=queued");
    assert_eq!(scene.target.effects(&id), "one");
    (id, hold)
}

/// The step after the last that committed counts as lost, whether or not it had started.
fn each_step_takes_effect_once(mishap: Mishap, committed: &str, tries: [u64; 3]) {
    let mut scene = Scene::start(&[SHORT_LEASE]);
    let victim = scene.add_victim();
    let (id, hold) = run_ahead_unheard(&scene, &victim);
    if committed.contains("two") {
        scene.target.open_gate();
    }
    until("the commit", || scene.target.effects(&id) == committed);
    scene.strike(&victim, mishap);
    scene.add_worker();
    scene.target.open_gate();
    let report = scene.ends(&id, DONE);
    assert_eq!(["one", "two", "three"].map(|step| attempts(&report, step)), tries);
    if mishap == Mishap::Paused {
        hold.pass();
        scene.revive(&victim);
        assert_eq!(scene.ends(&id, DONE).0, report.0);
    }
}

cases! { each_step_takes_effect_once:
    killed_in_a_later_step(Mishap::Killed, "one", [1, 2, 1]);
    paused_in_a_later_step(Mishap::Paused, "one", [1, 2, 1]);
    killed_between_steps(Mishap::Killed, "one two", [1, 1, 2]);
}

fn a_cancel_keeps_what_was_committed_and_stops_the_rest(is_killed: bool) {
    let mut scene = Scene::start(if is_killed { &[SHORT_LEASE] } else { &[] });
    let victim = scene.add_victim();
    let (id, hold) = run_ahead_unheard(&scene, &victim);
    if is_killed {
        scene.strike(&victim, Mishap::Killed);
    }
    scene.cluster.phaseline(&["cancel", &id]).exits(0);
    if is_killed {
        scene.add_worker();
    } else {
        until("the query to stop", || scene.target.at_gate().is_empty());
        hold.pass();
    }
    assert_eq!(scene.ends(&id, CANCELLED).state(), "cancelled");
    assert!(scene.target.at_gate().is_empty());
}

cases! { a_cancel_keeps_what_was_committed_and_stops_the_rest:
    heard_late(false);
    never_heard(true);
}
