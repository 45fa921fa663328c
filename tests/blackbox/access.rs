//! Tokens, projects and the audit log, and what one project can learn of another.

use std::time::Duration;

use futures::stream;
use phaseline_proto::v1::file::Source;
use phaseline_proto::v1::*;
use serde_json::Value;
use tonic::Code;

use super::TINY_JOB;
use crate::harness::{Cluster, Database, Folder, PATIENCE, runtime, until};

fn secret(cluster: &Cluster, args: &[&str]) -> String {
    cluster.phaseline(&[&["token", "create"], args].concat()).exits(0).stdout.trim().into()
}

/// Some `keys` of each object of a listing, a line for each.
#[track_caller]
fn listed(cluster: &Cluster, args: &[&str], keys: &[&str]) -> Vec<String> {
    let list: Vec<Value> =
        serde_json::from_str(&cluster.phaseline(&[args, &["--json"]].concat()).exits(0).stdout).unwrap();
    let line =
        |object: &Value| keys.iter().map(|key| object[key].as_str().unwrap_or("-")).collect::<Vec<_>>().join(" ");
    list.iter().map(line).collect()
}

fn audited(cluster: &Cluster, filters: &[&str]) -> Vec<String> {
    listed(cluster, &[&["audit"], filters].concat(), &["person", "token", "action", "subject"])
}

fn tokens_begin_and_end(cluster: &Cluster) {
    let whoami = |token: &str| cluster.phaseline_as(token, &cluster.folder, &["whoami", "--json"]);
    let laptop = secret(cluster, &["laptop", "--role", "editor", "--person", "ann"]);
    let ci = secret(cluster, &["ci", "--role", "runner", "--person", "ann", "--expires", "never"]);
    assert!(laptop.starts_with("phl_") && laptop.len() == 68 && laptop != ci, "{laptop}");
    let expected = serde_json::json!({"project": "default", "person": "ann", "token": "laptop", "role": "editor"});
    assert_eq!(whoami(&laptop).report().0, expected);

    let refused: &[(&[&str], &str)] = &[
        (&["laptop"], "has a token `laptop`"),
        (&["Owner"], "cannot be `owner`"),
        (&["spare", "--person", "owner"], "cannot be `owner`"),
        (&["spare", "--person", "*"], "ASCII letters"),
        (&["\u{430}nn"], "ASCII letters"),
        (&["ann "], "ASCII letters"),
        (&[""], "ASCII letters"),
        (&["ANN"], "has a person `ann`"),
        (&["ann", "--person", "bob"], "another person's name"),
        (&[&laptop], "as secrets do"),
        (&["spare", "--expires", "0"], "or `never`"),
    ];
    for (args, why) in refused {
        let output = cluster.phaseline(&[&["token", "create", "--role", "admin"], *args].concat()).refuses(&[why]);
        assert!(!output.text().contains(&laptop));
    }

    let brief = secret(cluster, &["brief", "--role", "viewer", "--expires", "1s"]);
    until("the token to expire", || whoami(&brief).code == Some(2));
    whoami(&secret(cluster, &["brief", "--role", "viewer"])).exits(0);
    whoami(&brief).refuses(&["has expired"]);

    for _ in 0..2 {
        cluster.phaseline(&["token", "revoke", "--person", "ann"]).exits(0).says("laptop").says("ci");
        cluster.phaseline(&["token", "revoke", "ci"]).exits(0).says("revoked");
    }
    whoami(&laptop).refuses(&["was revoked"]);
    whoami(&ci).refuses(&["was revoked"]);
    cluster.phaseline(&["token", "revoke", "typo"]).refuses(&["no token of that name"]);
    cluster.phaseline(&["token", "revoke", "--person", "typo"]).refuses(&["no person `typo`"]);
    let states = listed(cluster, &["token", "list"], &["name", "state"]);
    assert_eq!(states, ["brief active", "brief expired", "ci revoked", "laptop revoked"]);
    assert_eq!(audited(cluster, &["--subject", "ci"]), ["owner owner token.revoke ci", "owner owner token.create ci"]);

    // As after a lost reply.
    let create = |key: &str| {
        let request = CreateTokenRequest {
            name: "twice".into(),
            role: Role::Viewer.into(),
            idempotency_key: key.into(),
            ..Default::default()
        };
        cluster.call(cluster.setting("TOKEN"), async |peer| peer.access().create_token(request.clone()).await)
    };
    let (lost, received) = (create("key").unwrap(), create("key").unwrap());
    assert_eq!(["", "another"].map(|key| create(key).unwrap_err().code()), [Code::AlreadyExists; 2]);
    whoami(&lost.secret).refuses(&["not known"]);
    whoami(&received.secret).exits(0);
    assert_eq!(received.expires_at.unwrap().seconds - received.created_at.unwrap().seconds, 90 * 24 * 3600);
}

fn projects_keep_apart(cluster: &Cluster) {
    for name in ["", "..", "a/b", "Sales", "7up", &"a".repeat(41)] {
        cluster.phaseline(&["project", "create", name]).refuses(&["a project's name"]);
    }
    assert_eq!(cluster.phaseline(&["project", "create", "sales"]).exits(0).stderr, "");
    cluster.phaseline(&["project", "create", "sales"]).exits(0).says("was there already");
    assert_eq!(listed(cluster, &["project", "list"], &["name"]), ["default", "sales"]);
    cluster.phaseline(&["list", "--project", "typo"]).refuses(&["no such project"]);

    let (here, there) =
        (cluster.token("here", "editor"), secret(cluster, &["there", "--role", "admin", "--project", "sales"]));
    let submit = |token: &str, request: &SubmitJobRequest| {
        cluster.call(token, async |peer| peer.jobs().submit_job(request.clone()).await)
    };
    let keyed = SubmitJobRequest { document: TINY_JOB.into(), idempotency_key: "monday".into(), ..Default::default() };
    let [ours, theirs] = [&here, &there].map(|token| submit(token, &keyed).unwrap().id);
    assert_eq!(listed(cluster, &["list"], &["id"]), [&*ours]);
    assert_eq!(listed(cluster, &["list", "--project", "sales"], &["id"]), [&*theirs]);

    let chunks = || stream::iter([Chunk { data: "n\n1\n".into(), last: true }]);
    let upload = cluster.call(&here, async |peer| peer.jobs().upload_file(chunks()).await).unwrap().upload_id;
    for id in [format!("../../default/uploads/{upload}"), upload] {
        let files = [("in.csv".into(), File { source: Some(Source::UploadId(id)) })].into();
        let borrowing = SubmitJobRequest { document: "ingest: [{file: in.csv}]".into(), files, ..Default::default() };
        assert_eq!(submit(&there, &borrowing).unwrap_err().code(), Code::InvalidArgument);
    }

    cluster.phaseline_as(&there, &cluster.folder, &["cancel", &theirs]).exits(0);
    let in_sales = |filters: &[&str]| audited(cluster, &[&["--project", "sales"], filters].concat());
    let all = in_sales(&["--action", "job", "--since", "1h"]);
    let submitted = format!("there there job.submit {theirs}");
    assert_eq!((all.last(), &all), (Some(&submitted), &in_sales(&["--subject", &theirs])));
    assert_eq!(
        in_sales(&["--person", "owner"]),
        ["owner owner token.create there", "owner owner project.create sales"]
    );
    assert_eq!(in_sales(&["--subject", &ours]), [""; 0]);

    let read =
        |request: ReadAuditRequest| cluster.call(&there, async |peer| peer.access().read_audit(request.clone()).await);
    let (whole, mut page_token) = (read(Default::default()).unwrap().entries, String::new());
    for entry in whole {
        let page = read(ReadAuditRequest { page_size: 1, page_token, ..Default::default() }).unwrap();
        assert_eq!(page.entries, [entry]);
        page_token = page.next_page_token;
    }
    assert_eq!(page_token, "");
    assert_eq!(
        read(ReadAuditRequest { person: "a\0".into(), ..Default::default() }).unwrap_err().code(),
        Code::InvalidArgument
    );
}

/// With no worker, the job never ends.
fn open_calls_end_with_their_token(cluster: &Cluster) {
    let (id, token) = (cluster.submit(TINY_JOB), cluster.token("watcher", "editor"));
    let watch = WatchJobRequest { id: id.clone(), after_revision: 0 };
    std::thread::scope(|threads| {
        let wait = || cluster.call(&token, async |peer| peer.jobs().wait_job(WaitJobRequest { id: id.clone() }).await);
        let upload = || cluster.call(&token, async |peer| peer.jobs().upload_file(stream::pending()).await);
        let (waiting, uploading) = (threads.spawn(wait), threads.spawn(upload));
        let mut reports = cluster.call(&token, async |peer| peer.jobs().watch_job(watch.clone()).await).unwrap();
        let mut next =
            || runtime().block_on(async { tokio::time::timeout(PATIENCE, reports.message()).await }).unwrap();
        assert_eq!(next().unwrap().unwrap().state(), State::Queued);
        std::thread::sleep(Duration::from_millis(1200));
        assert!(!waiting.is_finished() && !uploading.is_finished());

        cluster.phaseline(&["token", "revoke", "watcher"]).exits(0);
        for status in
            [next().unwrap_err(), waiting.join().unwrap().unwrap_err(), uploading.join().unwrap().unwrap_err()]
        {
            assert_eq!(status.code(), Code::Unauthenticated, "{status}");
        }
    });
}

#[test]
fn tokens_projects_and_the_audit_log_on_a_cluster() {
    let mut cluster = Cluster::start(2, 0);
    tokens_begin_and_end(&cluster);
    projects_keep_apart(&cluster);
    open_calls_end_with_their_token(&cluster);
    let token = cluster.token("stored", "viewer");
    assert!(!cluster.state.dump(&[]).contains(&token["phl_".len()..]));

    for days in [399, 401] {
        let millis = format!("CAST(extract(epoch FROM now() - interval '{days} days') * 1000 AS bigint)");
        let id =
            format!("overlay(lpad(to_hex({millis}), 12, '0') PLACING '-' FROM 9 FOR 0) || '-7000-8000-000000000000'");
        cluster
            .state
            .sql(&format!("INSERT INTO audit VALUES ({id}, 'sales', {millis} * 1000, 'old', '', '', '{days}', '')"));
    }
    cluster.add_coordinator(&[]);
    until("the old entry to go", || {
        listed(&cluster, &["audit", "--project", "sales", "--person", "old"], &["subject"]) == ["399"]
    });
}

#[test]
fn tokens_projects_and_the_audit_log_with_dev() {
    let (site, _dev, _) = Cluster::dev();
    tokens_begin_and_end(&site);
    projects_keep_apart(&site);
}

#[test]
fn the_audit_log_of_run_goes_with_its_jobs() {
    let folder = Folder::with(&[("job.yaml", TINY_JOB)]);
    let run = || folder.phaseline(&["run", "job.yaml", "--json", "--retention", "1s"]).exits(0).report();
    let first = run();
    let state = Database::sqlite_at(folder.path(".home/runs.db"));
    let entries = || state.sql(&format!("SELECT count(*) FROM audit WHERE subject = '{}'", first.id()));
    assert_eq!(entries(), "1");
    until("the entry to go", || run().state() == "succeeded" && entries() == "0");
}
