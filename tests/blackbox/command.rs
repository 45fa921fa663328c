//! The commands, as a user types them.

use std::collections::BTreeSet;

use super::site::Site;
use super::{MAKE_GATE, OPEN_GATE, TINY_JOB, gated_job};
use crate::harness::{Cluster, Database, Folder, Output, Process, free_port, until, until_listening};

on_both_sites!(an_ended_job_can_be_looked_at);

#[track_caller]
fn listed_ids(output: Output) -> Vec<String> {
    let jobs = output.exits(0).report().0;
    jobs.as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap().into()).collect()
}

#[test]
fn init_writes_a_job_that_runs_and_overwrites_nothing() {
    let folder = Folder::with(&[]);
    assert_eq!(folder.phaseline(&["init", "first"]).exits(0).stdout, "first/job.yaml\n");
    folder.phaseline(&["run", "first/job.yaml"]).exits(0).says("sales succeeded");
    assert_eq!(folder.read("first/out/takings.csv"), "product,sold,total\nfig,10,8.00\nkiwi,10,4.50\nplum,4,1.40\n");

    folder.write("first/job.yaml", "mine");
    folder.phaseline(&["init", "first"]).refuses(&["first/job.yaml exists"]);
    assert_eq!(folder.read("first/job.yaml"), "mine");
}

#[test]
fn dev_serves_its_own_user_with_no_token_given() {
    let job = "ingest: [{file: in.csv}]\npublish: [{connection: shop, table: t, mode: append}, {file: out.csv}]";
    let (folder, port) = (Folder::with(&[("job.yaml", job), ("in.csv", "n\n1\n")]), free_port());
    let serve = |port| folder.dev(port);
    let client = |args: &[&str]| folder.phaseline(&[args, &[&format!("--url=http://127.0.0.1:{port}")]].concat());
    let mut dev = Process::start(serve(port));
    until_listening(&mut dev, port);

    client(&["connection", "add", "shop", "sqlite:shop.db"]).exits(0);
    let report = client(&["submit", "job.yaml", "--wait", "--json"]).exits(0).report();
    assert_eq!(folder.read("out.csv"), "n\n1\n");
    assert!(folder.path("shop.db").exists());
    Process::start(serve(0)).wait().refuses(&["running already"]);

    dev.signal("TERM");
    dev.wait().exits(0);
    dev.restart();
    until_listening(&mut dev, port);
    assert_eq!(listed_ids(client(&["list", "--json"])), [report.id()]);
    client(&["submit", "job.yaml", "--wait"]).exits(0);
}

fn an_ended_job_can_be_looked_at(site: &mut Site) {
    let _db = site.postgres("");
    let good = site.succeeds("name: good\npre: [{connection: db, sql: \"DO $$ BEGIN RAISE NOTICE 'hello'; END $$\"}]");
    let bad = site.fails("name: bad\npre: [{connection: db, sql: SELECT oops}]");

    for (report, code) in [(&good, 0), (&bad, 1)] {
        assert_eq!(site.phaseline(&["status", report.id(), "--json"]).exits(0).report().0, report.0);
        assert_eq!(site.phaseline(&["watch", report.id(), "--json"]).exits(code).report().0, report.0);
    }
    site.phaseline(&["status", bad.id()]).says("bad failed").says("--> job.yaml:2");
    site.phaseline(&["logs", good.id()]).exits(0).says("pre_1: ").says("hello");
    site.phaseline(&["logs", bad.id()]).exits(0).says("oops");
    assert_eq!(listed_ids(site.phaseline(&["list", "--json"])), [bad.id(), good.id()]);
    let table = site.phaseline(&["list", "--limit", "1"]).exits(0).stdout;
    assert!(table.lines().count() == 2 && table.contains(bad.id()) && table.contains("  bad  "), "{table}");

    for command in ["status", "watch", "logs", "download"] {
        site.phaseline(&[command, "01900000-0000-7000-8000-000000000000"]).refuses(&["no job"]);
        site.phaseline(&[command, "yesterday"]).refuses(&["`yesterday`", "phaseline list"]);
    }
}

#[test]
fn submit_prints_an_id_that_watch_follows_and_download_takes() {
    let (cluster, db) = (Cluster::start(1, 1), Database::postgres(MAKE_GATE));
    cluster.connect("db", &db.url);
    let id = cluster.submit(&format!("{}\n{TINY_JOB}\npublish: [{{file: ../out/n.csv}}]", gated_job()));
    let mut watch = Process::start(cluster.command(&cluster.folder, &["watch", &id]));
    until("the step to be shown", || watch.stderr().contains("running held"));
    let report = cluster.phaseline(&["status", &id, "--json"]).exits(0).report();
    assert_eq!(report.phases(), "pre=running ingest=queued publish=queued");
    cluster.phaseline(&["download", &id]).refuses(&["is running"]);

    db.sql(OPEN_GATE);
    watch.wait().exits(0).says("job succeeded");
    assert_eq!(cluster.phaseline(&["download", &id, "--to", "got"]).exits(0).stdout, "got/out/n.csv\n");
    assert_eq!(cluster.folder.read("got/out/n.csv"), "n\n1\n");
}

#[test]
fn damaged_local_state_does_not_hide_a_job_on_the_cluster() {
    let cluster = Cluster::start(1, 0);
    let id = cluster.submit(TINY_JOB);
    cluster.folder.write(".home/runs.db", "not a database");
    cluster.phaseline(&["cancel", &id]).exits(0);
    assert_eq!(cluster.wait(&id).0["state"], "cancelled");
}

#[test]
fn list_goes_past_one_page_and_keeps_local_runs_apart() {
    let cluster = Cluster::start(1, 0);
    let mut submitted = super::grpc::submit_many(&cluster, 1003);
    submitted.sort_by(|a, b| b.cmp(a));
    cluster.folder.write("job.yaml", TINY_JOB);
    let local = cluster.phaseline(&["run", "job.yaml", "--json"]).exits(0).report();

    assert_eq!(listed_ids(cluster.phaseline(&["list", "--json"])), submitted[..20]);
    assert_eq!(listed_ids(cluster.phaseline(&["list", "--json", "--limit=1002"])), submitted[..1002]);
    assert_eq!(listed_ids(cluster.phaseline(&["list", "--json", "--local"])), [local.id()]);
    for id in [local.id(), &submitted[0]] {
        assert_eq!(cluster.phaseline(&["status", id, "--json"]).exits(0).report().id(), id);
    }
}

#[test]
fn runs_that_share_a_fresh_home_keep_to_their_own_connections() {
    let job = "pre: [{connection: own, sql: CREATE TABLE mark AS SELECT @executionid}]";
    let (folder, databases) = (Folder::with(&[("job.yaml", job)]), [(); 8].map(|()| Database::sqlite("")));
    let start = |database: &Database| {
        Process::start(folder.command(&["run", "job.yaml", "--json", &format!("--connection=own={}", database.url)]))
    };
    let mut ids = BTreeSet::new();
    for (mut run, database) in databases.each_ref().map(start).into_iter().zip(&databases) {
        let output = run.wait().exits(0);
        assert_eq!(output.stderr, "");
        assert_eq!(database.sql("SELECT * FROM mark"), output.report().id());
        ids.insert(output.report().id().to_owned());
    }
    assert_eq!(BTreeSet::from_iter(listed_ids(folder.phaseline(&["list", "--json"]))), ids);
}
