//! What is said to be committed, against what the database holds.

use phaseline_proto::v1::GetJobRequest;
use serde_json::json;

use super::console::http::page;
use crate::harness::{Cluster, Database, Folder, until};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY)";
const SOME: &str = "Some of its work may be committed: check the database.";
const FIRST_ONLY: &str = "Statement 1 is committed. The transaction from statement 2 on was not seen to commit.";
const PART_OF_SECOND: &str =
    "Statement 1 is committed. Statement 2 did not finish, but may have committed a part: check the database.";

/// A script, in which `+1` inserts 1; its `transaction`, if `none`; the ids that stay; and what is said.
type Case = (&'static str, bool, &'static str, &'static str);

const POSTGRES: &[Case] = &[
    ("+1; BEGIN; +2; +3; +3; COMMIT", false, "1", FIRST_ONLY),
    ("+1; BEGIN; +2", false, "1", FIRST_ONLY),
    (
        "BEGIN; +1; COMMIT AND CHAIN; +2; +2; COMMIT",
        false,
        "1",
        "Statements 1 to 3 are committed. The transaction from statement 4 on was not seen to commit.",
    ),
    ("SELECT 1; DO $$ BEGIN +1; COMMIT; PERFORM 1/0; END $$", true, "1", PART_OF_SECOND),
    ("CALL p()", true, "7", SOME),
    ("BEGIN; +1; +1; COMMIT", false, "", ""),
];
const MARIADB: &[Case] = &[
    ("INSERT INTO loose VALUES (5); +1; +1", false, "5", SOME),
    ("SELECT 1; INSERT INTO loose VALUES (5), (6), (5)", true, "5 6", PART_OF_SECOND),
    (
        "+1; BEGIN; +2; INSERT INTO loose VALUES (5); SELECT nope",
        false,
        "1 5",
        "Statement 1 is committed. Some of the work from statement 2 on may be committed too: check the database.",
    ),
    ("SET autocommit = 0; +1; +1", false, "", ""),
];
const SQLITE: &[Case] = &[
    ("+1; INSERT OR FAIL INTO t VALUES (2), (1)", true, "1 2", PART_OF_SECOND),
    ("+1; +1", true, "1", "Statement 1 is committed. Statement 2 did not finish, and none ran after it."),
];

#[test]
fn a_failed_script_claims_no_more_than_its_database_holds() {
    let procedure =
        "CREATE PROCEDURE p() LANGUAGE plpgsql AS 'BEGIN INSERT INTO t VALUES (7); COMMIT; PERFORM 1/0; END'";
    let loose = "CREATE TABLE loose (id int PRIMARY KEY)";
    let cluster = Cluster::start(1, 1);
    for (name, database, cases) in [
        ("pg", Database::postgres(&format!("{TABLE}; {loose}; {procedure}")), POSTGRES),
        ("my", Database::mariadb(&format!("{TABLE}; {loose} ENGINE = MyISAM")), MARIADB),
        ("lite", Database::sqlite(&format!("{TABLE}; {loose}")), SQLITE),
    ] {
        cluster.connect(name, &database.url);
        for &(script, autocommits, kept, said) in cases {
            let insert = |sql: String, id| sql.replace(&format!("+{id}"), &format!("INSERT INTO t VALUES ({id})"));
            let mut step = json!({"name": "s", "connection": name, "sql": (1..=3).fold(script.into(), insert)});
            if autocommits {
                step["transaction"] = "none".into();
            }
            let id = cluster.submit(&json!({"pre": [step]}).to_string());
            let report = cluster.wait(&id);
            let held = database.sql("SELECT id FROM t UNION SELECT id FROM loose ORDER BY id").replace('\n', " ");
            let step = report.step("s");
            assert_eq!((&*held, step["committed"].as_str().unwrap_or_default()), (kept, said), "{script}");
            assert!(!step["error"]["hint"].to_string().contains("committed"), "{step}");
            cluster.phaseline(&["status", &id]).says(said);
            database.sql("DELETE FROM t");
            database.sql("DELETE FROM loose");
        }
    }
}

#[test]
fn the_console_names_every_step_that_left_changes() {
    let (cluster, database) = (Cluster::start(1, 1), Database::postgres(TABLE));
    cluster.connect("db", &database.url);
    let origin = format!("http://127.0.0.1:{}", cluster.http_ports[0]);
    let shown = |id: &str| page(&origin, cluster.setting("TOKEN"), &format!("/jobs/{id}"));

    let id = cluster.submit(
        "pre:
  - {name: a, connection: db, sql: 'INSERT INTO t VALUES (1)'}
  - {name: b, connection: db, sql: 'INSERT INTO t VALUES (2)'}
finally: [{name: z, connection: db, sql: 'INSERT INTO t VALUES (3)'}]",
    );
    cluster.wait(&id);
    cluster.phaseline(&["rerun", &id, "--from", "a"]);
    let report = cluster.wait(&id);
    assert_eq!(database.sql("SELECT count(*) FROM t"), "3");
    let html = shown(&id);
    for step in ["b", "z"] {
        let said = report.step(step)["committed"].as_str().unwrap();
        assert!(said.starts_with("Whatever it committed before the rerun stays. Nothing more"), "{said}");
        assert!(html.contains(&format!("{step}</a>: {said}")), "{html}");
    }

    let id = cluster.submit(
        "pre:
  - {name: a, connection: db, transaction: none, continue_on_error: true, sql: 'INSERT INTO t VALUES (4); SELECT 1/0'}
  - {name: b, connection: db, sql: 'INSERT INTO t VALUES (5); COMMIT; BEGIN; SELECT pg_sleep(600); COMMIT'}",
    );
    until("the sleep", || database.sleepers() == 1);
    cluster.phaseline(&["cancel", &id]);
    cluster.wait(&id);
    assert_eq!(database.sql("SELECT id FROM t WHERE id > 3 ORDER BY id"), "4\n5");
    let html = shown(&id);
    for said in ["b</a> was cancelled", "Statements 1 to 2 are committed.", "a</a>: Statement 1 is committed."] {
        assert!(html.contains(said), "{said} in {html}");
    }

    let id =
        cluster.submit("timeout: 2s\npre: [{name: a, connection: db, sql: 'DELETE FROM t; SELECT pg_sleep(600)'}]");
    assert_eq!(cluster.wait(&id).0["cause"], "a: timed out in statement 2, line 1");
    assert!(shown(&id).contains("No other step has left changes."));
    assert_eq!(database.sql("SELECT count(*) FROM t"), "5");
}

#[test]
fn the_advice_fits_the_failure() {
    let (mut cluster, database) = (Cluster::empty(), Database::postgres(TABLE));
    cluster.set("LEASE", "3s");
    cluster.add_coordinator(&[]);
    cluster.add_worker(&[]);
    cluster.connect("db", &database.url);
    let (origin, owner) = (format!("http://127.0.0.1:{}", cluster.http_ports[0]), cluster.setting("TOKEN").to_owned());
    let viewer = cluster.token("vi", "viewer");

    let rows = cluster.submit(
        "ingest: [{rows: [{id: 1}, {id: 2}, {id: 2}]}]
post: [{name: s, connection: db, for_each_row: true, transaction: row, sql: 'INSERT INTO t VALUES (?id?)'}]",
    );
    cluster.wait(&rows);
    for path in [format!("/jobs/{rows}"), format!("/jobs/{rows}/rerun")] {
        let html = page(&origin, &owner, &path);
        assert!(html.contains("goes on after the committed rows"), "{html}");
        assert!(!["may repeat", "twice", "rerun ID"].iter().any(|words| html.contains(words)), "{html}");
    }
    let html = page(&origin, &viewer, &format!("/jobs/{rows}"));
    assert!(html.contains("The SQL is not shown") && !html.contains("INSERT"), "{html}");

    let folder = Folder::with(&[("job.yaml", "name: f"), ("a.sql", "SELECT nope")]);
    for command in [
        "flow apply job.yaml",
        "flow share f vi --role viewer",
        "script add f a.sql --connection db --type pre",
        "schedule set f @daily --timezone Asia/Tokyo",
    ] {
        cluster.phaseline_in(&folder, &command.split(' ').collect::<Vec<_>>()).exits(0);
    }
    let path = format!("/jobs/{}", cluster.phaseline(&["flow", "run", "f", "--wait", "--json"]).report().id());
    assert!(page(&origin, &owner, &path).contains(r#"class="button primary" href="/flows/1/scripts/1""#));
    assert!(page(&origin, &viewer, &path).contains("SELECT nope"));
    assert!(page(&origin, &owner, "/flows/1").contains("00:00:00 JST"));

    let lost = cluster.submit("pre: [{name: s, connection: db, retries: 0, sql: 'SELECT pg_sleep(600)'}]");
    until("the sleep", || database.sleepers() == 1);
    cluster.workers[0].kill();
    cluster.add_worker(&[]);
    cluster.wait(&lost);
    for token in [&owner, &viewer] {
        let html = page(&origin, token, &format!("/jobs/{lost}"));
        assert!(html.contains("killed or cut off") && !html.contains("can be reached"), "{html}");
    }

    // The first job has lain idle for at least a lease.
    cluster.phaseline(&["rerun", &rows]);
    cluster.wait(&rows);
    let job = cluster.call(&owner, async |peer| peer.jobs().get_job(GetJobRequest { id: rows.clone() }).await).unwrap();
    let seconds = [job.started_at, job.timed_from(), job.finished_at].map(|time| time.unwrap().seconds);
    assert!(seconds[0] + 2 <= seconds[1] && seconds[1] <= seconds[2], "{job:?}");
}
