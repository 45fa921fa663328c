//! A project's settings and environment parameters, and the rotation of the secret key.

use phaseline_proto::v1::{SetEnvRequest, SubmitJobRequest};
use serde_json::json;
use tonic::Code;

use super::servers::http_status;
use crate::harness::{Cluster, Database, Folder, Output, Process, free_port, until, until_listening};

const JOB: &str =
    "params: {key: {secret: true}}\npre: [{connection: db, sql: 'INSERT INTO got VALUES (${key}, ${env.WORD})'}]";
const TABLE: &str = "CREATE TABLE got (key text, word text)";
const SUBMIT: &[&str] = &["submit", "job.yaml", "-p", "key=one", "--idempotency-key", "once"];

/// Keeps a job that was sealed with the old key from being stored until that key has been retired.
const HOLD_JOBS: &str = "DO $$ BEGIN LOCK jobs IN EXCLUSIVE MODE;
    WHILE EXISTS (SELECT FROM secret_keys WHERE serial = 1) AND clock_timestamp() < now() + '60 s'
    LOOP PERFORM pg_sleep(0.02); END LOOP; END $$";

/// What must hold on both kinds of state database.
fn administer(phaseline: &dyn Fn(&[&str]) -> Output, db: &Database) {
    let run = |line: &str| phaseline(&line.split(' ').collect::<Vec<_>>());
    run(&format!("connection add db {} --max-concurrent 2", db.url)).exits(0);
    run("connection grant db *").exits(0);
    run("connection change db --max-concurrent 3").exits(0);
    run(&format!("connection change db {}", db.url)).exits(0);
    run(&format!("connection add db {}", db.url)).exits(0);
    let listed = run("connection list --json").report().0;
    assert_eq!((&listed[0]["max_concurrent"], &listed[0]["granted_to"]), (&json!(3), &json!(["*"])));

    for line in ["env set WORD first", "env set WORD -second", "env set OTHER x", "env remove OTHER"] {
        run(line).exits(0);
    }
    assert_eq!(run("env list --json").report().0, json!(["WORD"]));
    for line in ["settings set max-running-steps 7", "settings set max-queued-jobs 0", "settings set sql-scripts off"] {
        run(line).exits(0);
    }
    let settings = json!({"project": "default", "sql_scripts": false, "max_running_steps": 7, "max_queued_jobs": 0});
    assert_eq!(run("settings show --json").report().0, settings);
    phaseline(SUBMIT).refuses(&["turned off"]);
    run("audit --action settings").says("sql-scripts off").says("max-running-steps 7");
    run("settings set sql-scripts on").exits(0);
    for (line, says) in [
        ("env remove OTHER", "no environment parameter `OTHER`"),
        ("env set a=b c", "letters, digits"),
        ("settings set sql-scripts maybe", "`on` or `off`"),
        ("settings set max-queued-jobs many", "whole number"),
        ("connection change absent --max-concurrent 1", "no connection `absent`"),
        ("connection change db nonsense", "a connection is a URL"),
        ("connection grant db nobody", "no person `nobody`"),
    ] {
        run(line).refuses(&[says]);
    }
}

#[test]
fn the_key_is_rotated_while_jobs_wait() {
    let (mut cluster, db) = (Cluster::start(1, 0), Database::postgres(TABLE));
    let (old, new) = (cluster.setting("SECRET_KEY").to_owned(), "a7".repeat(32));
    cluster.folder.write("job.yaml", JOB);
    administer(&|args| cluster.phaseline(args), &db);
    let admin = cluster.token("ann", "admin");
    cluster.phaseline_as(&admin, &cluster.folder, &["settings", "set", "max-queued-jobs", "1"]).refuses(&["owner"]);
    let bad = SetEnvRequest { name: "WORD".into(), value: "\0".into() };
    let refused = cluster.call(&admin, async |peer| peer.settings().set_env(bad.clone()).await);
    assert_eq!(refused.unwrap_err().code(), Code::InvalidArgument);

    let keys_in_use = |cluster: &Cluster| {
        let tables = ["connections", "env", "submissions"].map(|table| format!("SELECT key_id FROM {table}"));
        cluster.state.sql(&tables.join(" UNION "))
    };
    let refused_with = |cluster: &Cluster, key: &str| {
        let mut command = cluster.command(&cluster.folder, &["coordinator"]);
        command.envs([("PHASELINE_LISTEN", "127.0.0.1:0"), ("PHASELINE_HTTP_LISTEN", "127.0.0.1:0")]);
        command.env("PHASELINE_SECRET_KEY", key);
        Process::start(command).wait().refuses(&[&keys_in_use(cluster), "PHASELINE_SECRET_KEY"]);
    };
    let old_id = keys_in_use(&cluster);
    cluster.phaseline(&["key", "rotate"]).refuses(&["nothing was rotated", &old_id, "keep it"]);
    refused_with(&cluster, &new);
    cluster.add_coordinator(&[("SECRET_KEY", &format!("{new},{old}"))]);
    let (both, newer) = (cluster.setting("URL").to_owned(), format!("http://127.0.0.1:{}", cluster.ports[1]));
    cluster.set("URL", &newer);
    let first = cluster.phaseline(SUBMIT).exits(0).stdout;
    let submit_many = |cluster: &Cluster, jobs: usize| {
        let params = [("key".into(), "many".into())].into();
        let request = SubmitJobRequest { document: JOB.into(), params, ..Default::default() };
        for _ in 0..jobs {
            cluster.call(&admin, async |peer| peer.jobs().submit_job(request.clone()).await).unwrap();
        }
    };
    submit_many(&cluster, 210);
    assert_eq!(keys_in_use(&cluster), old_id, "the first coordinator lacks the new key");

    let rotated = std::thread::scope(|scope| {
        scope.spawn(|| cluster.state.sql(HOLD_JOBS));
        until("new jobs to be held", || cluster.state.sleepers() == 1);
        scope.spawn(|| submit_many(&cluster, 90));
        cluster.phaseline(&["key", "rotate"]).exits(0)
    });
    let new_id = keys_in_use(&cluster);
    assert!(new_id != old_id && rotated.stdout.contains(&new_id), "{new_id} {rotated:?}");
    refused_with(&cluster, &old);
    // The coordinator that was left behind passes its callers on.
    cluster.set("URL", &both);
    cluster.phaseline(&["key", "rotate"]).refuses(&["nothing was rotated", &new_id]);
    let behind = format!("http://127.0.0.1:{}", cluster.ports[0]);
    cluster.phaseline(&["connection", "list", "--url", &behind]).refuses(&["lacks the current secret key", &new_id]);
    let probed = format!("127.0.0.1:{}", cluster.http_ports[0]);
    until("it to be unready", || http_status(&probed, "/readyz") == Some(503));
    assert_eq!(cluster.coordinators[0].stderr().matches("lacks the current secret key").count(), 1);

    cluster.coordinators.iter_mut().for_each(Process::kill);
    cluster.add_coordinator(&[("SECRET_KEY", &new)]);
    assert_eq!(cluster.phaseline(SUBMIT).exits(0).stdout, first);
    cluster.add_worker(&[]);
    until("every job", || db.sql("SELECT count(*) FROM got") == "301");
    assert_eq!(db.sql("SELECT DISTINCT key, word FROM got ORDER BY 1"), "many|-second\none|-second");
}

#[test]
fn dev_is_administered_and_rotated_alike() {
    let (folder, db) = (Folder::with(&[("job.yaml", JOB)]), Database::sqlite(TABLE));
    let port = free_port();
    let start = || {
        let mut command = folder.command(&["dev"]);
        command.env("PHASELINE_LISTEN", format!("127.0.0.1:{port}")).env("PHASELINE_HTTP_LISTEN", "127.0.0.1:0");
        let mut dev = Process::start(command);
        until_listening(&mut dev, port);
        dev
    };
    let phaseline = |args: &[&str]| {
        let mut command = folder.command(args);
        command.env("PHASELINE_URL", format!("http://127.0.0.1:{port}"));
        Process::start(command).wait()
    };
    let mut dev = start();
    administer(&phaseline, &db);
    let first = phaseline(SUBMIT).exits(0).stdout;
    phaseline(&["watch", first.trim()]).exits(0);
    let (old, new) = (folder.read(".home/secret.key"), "a7".repeat(32));
    for (keys, code, says) in [
        (format!("{old},{new}"), 2, "already encrypts"),
        (format!("{new},{old}"), 0, "(3 moved"),
        (format!("{old},{new}"), 2, "was retired"),
        (new, 2, "already encrypts"),
    ] {
        dev.kill();
        folder.write(".home/secret.key", keys);
        dev = start();
        phaseline(&["key", "rotate"]).exits(code).says(says);
    }
    assert_eq!(phaseline(SUBMIT).exits(0).stdout, first);
    phaseline(&["rerun", first.trim(), "--from", "pre_1", "--wait"]).exits(0);
    assert_eq!(db.sql("SELECT * FROM got"), "one|-second\none|-second");
    phaseline(&["connection", "test", "db"]).exits(0);
    phaseline(&["connection", "remove", "db"]).exits(0);
}
