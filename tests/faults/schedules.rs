//! Each tick makes one job while coordinators are killed in turn.

use std::thread::sleep;
use std::time::Duration;

use futures::{StreamExt, stream};
use phaseline_proto::link::Link;
use phaseline_proto::v1;

use crate::blackbox::schedules::{count, drained, ticking};
use crate::harness::{Cluster, Database, PATIENCE, runtime, until};

/// Ticks that have no row between the first and the last, and rows too many.
pub fn gaps_and_repeats(db: &Database, label: &str) -> (usize, usize) {
    let counts = db.sql(&format!(
        "SELECT extract(epoch FROM max(at) - min(at))::int + 1 - count(DISTINCT at), count(*) - count(DISTINCT at)
         FROM ticks WHERE label = '{label}'"
    ));
    let (gaps, repeats) = counts.split_once('|').unwrap();
    (gaps.parse().unwrap(), repeats.parse().unwrap())
}

#[test]
fn each_tick_makes_one_job_while_coordinators_are_killed_in_turn() {
    let mut cluster = Cluster::empty();
    cluster.set("LEASE", "3s");
    (0..2).for_each(|_| cluster.add_coordinator(&[]));
    cluster.add_worker(&[]);
    let db = ticking(&cluster);
    cluster.phaseline(&["schedule", "set", "ticks", "* * * * * *", "--overlap", "allow"]).exits(0);
    let mut random = fastrand::Rng::with_seed(8);
    for round in 0..10 {
        // Just after a whole second, when a tick is between its decision and its mark.
        let into_the_second = std::time::UNIX_EPOCH.elapsed().unwrap().subsec_micros();
        sleep(Duration::from_micros((1_000_000 - into_the_second + random.u32(..20_000)).into()));
        cluster.coordinators[round % 2].restart();
        cluster.await_coordinator(round % 2);
    }
    until("the ticks to be caught up", || count(&db, "default") >= 12);
    let jobs = drained(&cluster, "ticks");
    assert_eq!((count(&db, "default"), gaps_and_repeats(&db, "default")), (jobs.len(), (0, 0)));
}

#[test]
fn missed_ticks_follow_their_policy() {
    let mut cluster = Cluster::start(1, 1);
    let db = ticking(&cluster);
    let policies = ["all", "latest", "skip"];
    for missed in policies {
        cluster.phaseline(&["flow", "apply", "job.yaml", "--name", missed]).exits(0);
        let label = format!("label={missed}");
        cluster.phaseline(&["schedule", "set", missed, "0 * * * *", "--missed", missed, "-p", &label]).exits(0);
    }
    // As if no coordinator had run for hours, with the latest tick ten minutes ago.
    cluster.coordinators[0].kill();
    cluster.state.sql(
        "UPDATE schedules SET cron = to_char(tick AT TIME ZONE 'UTC', 'MI \"* * * *\"'), timezone = 'UTC', decided = 0,
             next_tick = extract(epoch FROM tick - interval '3h') * 1000000, wake_at = 0
         FROM date_trunc('minute', now() - interval '10m') AS tick",
    );
    cluster.coordinators[0].restart();
    cluster.await_coordinator(0);
    let behind = "SELECT count(*) FROM schedules WHERE next_tick < extract(epoch FROM now()) * 1000000";
    until("the schedules to catch up", || cluster.state.sql(behind) == "0");
    for (missed, hours_ago) in policies.into_iter().zip(["3\n2\n1\n0", "0", ""]) {
        drained(&cluster, missed);
        let rows = format!(
            "SELECT extract(hour FROM now() - at) FROM ticks WHERE label = '{missed}' AND at < now() - interval '5m'
             ORDER BY began"
        );
        assert_eq!(db.sql(&rows), hours_ago, "{missed}");
    }
    cluster.phaseline(&["audit", "--action", "schedule.skip", "--subject", "skip"]).says("no coordinator");
}

#[test]
fn a_tick_whose_job_was_stored_just_before_a_crash_gets_no_second_one() {
    let mut cluster = Cluster::start(1, 1);
    let db = ticking(&cluster);
    cluster.phaseline(&["schedule", "set", "ticks", "* * * * * *"]).exits(0);
    until("two ticks", || count(&db, "default") >= 2);
    // The job that the tick would make now is another than the one that it has.
    cluster.folder.write("job.yaml", cluster.folder.read("job.yaml") + " WHERE true");
    cluster.phaseline(&["flow", "apply", "job.yaml"]).exits(0).says("version 2");
    cluster.coordinators[0].kill();
    let before = count(&db, "default");
    let first = db.sql("SELECT (extract(epoch FROM min(at)) * 1000000)::bigint FROM ticks");
    cluster.state.sql(&format!("UPDATE schedules SET next_tick = {first}, wake_at = 0, decided = 1"));
    cluster.coordinators[0].restart();
    cluster.await_coordinator(0);
    until("later ticks", || count(&db, "default") >= before + 3);
    let jobs = drained(&cluster, "ticks");
    assert_eq!((count(&db, "default"), gaps_and_repeats(&db, "default")), (jobs.len(), (0, 0)));
}

#[test]
fn a_thousand_schedules_fire_in_the_same_second() {
    let cluster = Cluster::start(2, 0);
    let document = "ingest: [{rows: [{n: 1}]}]";
    let save = async |link: &Link, number: usize| {
        let name = format!("flow-{number}");
        let apply = v1::ApplyFlowRequest { name: name.clone(), document: document.into(), ..Default::default() };
        link.call(PATIENCE, async |peer| peer.flows().apply_flow(apply.clone()).await).await.unwrap();
        let schedule = Some(v1::Schedule { cron: "0 0 29 2 *".into(), ..Default::default() });
        let set = v1::SetScheduleRequest { flow: Some(v1::FlowRef { id: 0, name }), schedule };
        link.call(PATIENCE, async |peer| peer.schedules().set_schedule(set.clone()).await).await.unwrap();
    };
    runtime().block_on(async {
        let link = Link::remote(cluster.setting("URL"), cluster.setting("TOKEN")).unwrap();
        stream::iter(0..1000).for_each_concurrent(8, |number| save(&link, number)).await;
    });
    cluster.state.sql(
        "UPDATE schedules SET next_tick = tick, wake_at = tick
         FROM (SELECT (extract(epoch FROM now())::bigint + 2) * 1000000 AS tick) soon",
    );
    let behind = "SELECT count(*) FROM schedules WHERE last_tick IS NULL";
    until("every tick", || cluster.state.sql(behind) == "0");
    assert_eq!(cluster.state.sql("SELECT count(*), count(DISTINCT flow_id) FROM jobs"), "1000|1000");
}
