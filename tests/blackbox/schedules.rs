//! Schedules, and the commands for flows and their scripts.

use phaseline_proto::v1;
use serde_json::Value;

use crate::harness::{Cluster, Database, Output, until};

/// Never falls within a test.
const LEAP_DAY: &str = "0 0 29 2 *";
const EVERY_SECOND: &str = "* * * * * *";

/// A flow `ticks`, each of whose jobs takes `nap` seconds and leaves a row with its clock.
pub fn ticking(cluster: &Cluster) -> Database {
    let db =
        Database::postgres("CREATE TABLE ticks (label text, at timestamptz, began timestamptz, ended timestamptz)");
    cluster.connect("db", &db.url);
    let job = "
name: ticks
timezone: Europe/Berlin
params: {label: default, nap: 0, key: {type: text, secret: true, default: '${env.KEY}'}}
post:
  - connection: db
    sql: INSERT INTO ticks SELECT ${label}, ${now}, now(), clock_timestamp() FROM pg_sleep(${nap})";
    cluster.folder.write("job.yaml", job);
    cluster.phaseline(&["env", "set", "KEY", "hunter2"]).exits(0);
    cluster.phaseline(&["flow", "apply", "job.yaml", "-p", "label=manual"]).exits(0).says("version 1");
    db
}

pub fn jobs(cluster: &Cluster, flow: &str) -> Vec<Value> {
    let listed = cluster.phaseline(&["list", "--flow", flow, "--limit", "5000", "--json"]).exits(0);
    serde_json::from_str(&listed.stdout).unwrap()
}

/// Pauses the schedule, and returns the flow's jobs once all have succeeded.
pub fn drained(cluster: &Cluster, flow: &str) -> Vec<Value> {
    cluster.phaseline(&["schedule", "pause", flow]).exits(0).says("paused");
    let at_the_pause = jobs(cluster, flow);
    at_the_pause.iter().for_each(|job| assert_eq!(cluster.wait(job["id"].as_str().unwrap()).state(), "succeeded"));
    assert_eq!(jobs(cluster, flow).len(), at_the_pause.len(), "a job followed the pause");
    at_the_pause
}

pub fn count(db: &Database, label: &str) -> usize {
    db.sql(&format!("SELECT count(*) FROM ticks WHERE label = '{label}'")).parse().unwrap()
}

fn schedule(cluster: &Cluster, args: &[&str]) -> Output {
    cluster.phaseline(&[&["schedule", args[0], "ticks"], &args[1..]].concat())
}

#[test]
fn a_schedule_is_checked_shown_and_backfilled() {
    let cluster = Cluster::start(1, 1);
    let db = ticking(&cluster);
    let refusals: &[(&[&str], &str)] = &[
        (&["show"], "has no schedule"),
        (&["pause"], "has no schedule"),
        (&["set", "61 * * * *"], "cron pattern"),
        (&["set", "0 0 30 2 *"], "never fires"),
        (&["set", "@daily", "--timezone", "Mars/Base"], "not a time zone"),
        (&["set", "@daily", "-p", "nap=long"], "nap"),
        (&["set", "@daily", "-p", "typo=1"], "typo"),
        (&["set", "@daily", "-p", "key=hunter2"], "secret"),
    ];
    for (args, text) in refusals {
        assert!(!schedule(&cluster, args).refuses(&[text]).stderr.contains("hunter2"));
    }
    let flow = Some(v1::FlowRef { id: 0, name: "ticks".into() });
    let unknown = v1::Schedule { cron: LEAP_DAY.into(), overlap: 9, ..Default::default() };
    let request = v1::SetScheduleRequest { flow, schedule: Some(unknown) };
    let refused =
        cluster.call(cluster.setting("TOKEN"), async |peer| peer.schedules().set_schedule(request.clone()).await);
    assert_eq!(refused.unwrap_err().code(), tonic::Code::InvalidArgument);

    schedule(&cluster, &["set", LEAP_DAY, "-p", "key=${env.KEY}"])
        .exits(0)
        .says("Europe/Berlin")
        .says("02-29 00:00:00 +01");
    schedule(&cluster, &["set", "30 2 28-31 3 *", "-p", "label=filled", "--overlap", "skip"]).exits(0);
    schedule(&cluster, &["pause"]).exits(0);
    let backfill = |from, to| schedule(&cluster, &["backfill", "--from", from, "--to", to]);
    backfill("2024-03-30 02:30", "2024-03-30 02:30").exits(0).says("new");
    backfill("2024-03-29", "2024-03-31").exits(0).says("had one").says("2024-03-31 03:00:00 +02:00");
    backfill("2024-03-31", "2024-03-29").refuses(&["after"]);
    backfill("1700-01-01", "2024-03-29").refuses(&["1970"]);
    backfill("soon", "2024-03-29").refuses(&["--from"]);
    backfill("4000-01-01", "4001-01-01").exits(0).says("no past tick");
    let filled = drained(&cluster, "ticks");
    let ticks = db.sql("SELECT label, to_char(at AT TIME ZONE 'UTC', 'DD HH24:MI') FROM ticks ORDER BY began");
    assert_eq!(ticks, "filled|30 01:30\nfilled|29 01:30\nfilled|31 01:00");
    let status = cluster.phaseline(&["status", filled[0]["id"].as_str().unwrap()]);
    status.says("flow ticks version 1, scheduled for 2024-03-31").says("by owner");

    // A runner may backfill and resume, but only with the grants.
    let runner = cluster.token("rita", "runner");
    cluster.phaseline(&["flow", "share", "ticks", "rita", "--role", "runner"]).exits(0).says("rita");
    let as_runner = |args: &[&str]| cluster.phaseline_as(&runner, &cluster.folder, args);
    as_runner(&["schedule", "resume", "ticks"]).refuses(&["rita may not use"]);
    as_runner(&["schedule", "backfill", "ticks", "--from", "2023-03-28", "--to", "2023-03-28"])
        .refuses(&["rita may not"]);
    cluster.phaseline(&["connection", "grant", "db", "rita"]).exits(0);
    as_runner(&["schedule", "resume", "ticks"]).exits(0).says("next runs");

    schedule(&cluster, &["set", "* * 29 2 *"]).exits(0);
    backfill("2024-02-29", "2024-02-29").refuses(&["1000 ticks", "2024-02-29 16:40:00 +01:00"]);
    for _ in 0..2 {
        schedule(&cluster, &["remove"]).exits(0);
    }
    schedule(&cluster, &["show"]).refuses(&["has no schedule"]);
}

#[test]
fn ticks_follow_overlap_and_say_why_they_made_no_job() {
    let cluster = Cluster::start(1, 1);
    let db = ticking(&cluster);
    for (overlap, overlaps, has_gaps) in [("queue", "f", "f"), ("allow", "t", "f"), ("skip", "f", "t")] {
        let label = format!("label={overlap}");
        schedule(&cluster, &["set", EVERY_SECOND, "--overlap", overlap, "-p", &label, "-p", "nap=2"]).exits(0);
        until("two jobs", || count(&db, overlap) >= 2);
        drained(&cluster, "ticks");
        let seen = db.sql(&format!(
            "SELECT bool_or(began < ended_before), bool_or(step <> '1s') FROM (
                 SELECT began, lag(ended) OVER (ORDER BY at) AS ended_before, at - lag(at) OVER (ORDER BY at) AS step
                 FROM ticks WHERE label = '{overlap}') pairs"
        ));
        assert_eq!(seen, format!("{overlaps}|{has_gaps}"), "{overlap}");
    }
    cluster.phaseline(&["audit", "--action", "schedule.skip"]).says("had not ended");

    let editor = cluster.token("eve", "editor");
    cluster.phaseline(&["flow", "share", "ticks", "eve", "--role", "editor"]).exits(0);
    let set = ["schedule", "set", "ticks", EVERY_SECOND, "-p", "label=eve"];
    cluster.phaseline_as(&editor, &cluster.folder, &set).refuses(&["eve may not use"]);
    cluster.phaseline(&["connection", "grant", "db", "eve"]).exits(0);
    cluster.phaseline_as(&editor, &cluster.folder, &set).exits(0);
    cluster.phaseline(&["connection", "revoke", "db", "eve"]).exits(0);
    until("a refusal", || schedule(&cluster, &["show"]).stdout.contains("was refused: eve may not use"));
    cluster.phaseline(&["audit", "--action", "schedule.refuse"]).says("eve may not use");
    until("a log line", || cluster.coordinators[0].stderr().contains("eve may not use"));
    assert!(super::metrics::Scrape::of(cluster.http_ports[0]).value("schedule_ticks_refused_total") >= Some(1.0));
    cluster.phaseline(&["connection", "grant", "db", "eve"]).exits(0);
    until("a job again", || !schedule(&cluster, &["show"]).stdout.contains("problem"));
    drained(&cluster, "ticks");

    // A full queue delays ticks, and loses none.
    cluster.phaseline(&["settings", "set", "max-queued-jobs", "1"]).exits(0);
    let stuck = cluster.submit("pool: nobody\npre: [{connection: db, sql: SELECT 1}]");
    schedule(&cluster, &["set", EVERY_SECOND, "-p", "label=late"]).exits(0);
    until("a wait", || schedule(&cluster, &["show"]).stdout.contains("will be tried again"));
    cluster.phaseline(&["settings", "set", "max-queued-jobs", "0"]).exits(0);
    cluster.phaseline(&["cancel", &stuck]).exits(0);
    until("the late ticks", || count(&db, "late") >= 4);
    let whole = "SELECT max(at) - min(at) = (count(*) - 1) * interval '1s' FROM ticks WHERE label = 'late'";
    assert_eq!(db.sql(whole), "t");

    cluster.phaseline(&["flow", "delete", "ticks"]).exits(0);
    let total = || cluster.state.sql("SELECT count(*) FROM jobs");
    let at_the_delete = total();
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert_eq!(total(), at_the_delete);
}

#[test]
fn the_commands_take_a_flow_through_its_life() {
    let cluster = Cluster::start(1, 1);
    let db = Database::postgres("CREATE TABLE notes (note text)");
    cluster.connect("db", &db.url);
    cluster.connect("other", &db.url);
    let job = "name: load\nparams: {day: {type: date}}\ningest: [{file: in.csv}]\n\
               publish: [{connection: db, table: notes, mode: append}]\n";
    for (name, text) in [("job.yaml", job), ("in.csv", "note\nsaved\n"), ("bad.sql", "SELECT 1;\nSELECT ${nope}")] {
        cluster.folder.write(name, text);
    }
    cluster.folder.write("after.sql", "\u{feff}INSERT INTO notes VALUES ('script')");
    let run = |line: &str| cluster.phaseline(&line.split(' ').collect::<Vec<_>>());
    run("flow apply job.yaml").exits(0).says("saved with the flow").says("in.csv");
    cluster.folder.write("in.csv", "note\nchanged\n");
    run("flow run load").refuses(&["day", "job.yaml:2"]);

    run("script add load bad.sql --type post --connection db").refuses(&["bad.sql:2", "SELECT ${nope}"]);
    run("script add load after.sql --type post --connection absent").refuses(&["no connection"]);
    run("script validate load after.sql --type post --connection db").exits(0);
    let id = run("script add load after.sql --type post --connection db --runs-on scheduled").exits(0).stdout;
    run(&format!("script change {} --runs-on all --connection other", id.trim())).exits(0).says("other");
    assert_eq!(run(&format!("script show {}", id.trim())).stdout, "INSERT INTO notes VALUES ('script')");
    run("script list load").exits(0).says("INSERT INTO notes");

    let start = "flow run load -p day=2027-01-01 --wait --idempotency-key once";
    run(start).exits(0).says("flow load version 3, run by owner");
    run(start).exits(0).says("nothing new was started");
    assert_eq!(db.sql("SELECT note FROM notes ORDER BY note"), "saved\nscript");
    assert_eq!(run("flow show load --version 1 --file").stdout, job);
    run("schedule set load @yearly").refuses(&["day"]);
    run("schedule set load @yearly -p day=2027-01-01").exits(0).says("(UTC)");

    cluster.folder.write("load.json", run("flow export load").exits(0).stdout);
    run("flow import load.json --name copy --map-connection other=db").exits(0).says("schedule is paused");
    run("flow show copy").exits(0).says("post on db").says("day: date, required");
    run(&format!("script remove {}", id.trim())).exits(0);
    run("flow delete load").exits(0);
    let listed: Value = serde_json::from_str(&run("flow list --json").stdout).unwrap();
    assert_eq!((listed.as_array().unwrap().len(), &listed[0]["schedule"]["paused"]), (1, &Value::Bool(true)));
}
