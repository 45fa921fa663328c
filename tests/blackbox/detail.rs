//! A step's attempts, statements and rejected rows.

use std::collections::BTreeSet;

use calamine::{Data, Reader, Xlsx};
use phaseline_proto::v1::{GetJobRequest, Job, ListJobsRequest, State, StepDetail, StepRef};
use tonic::{Code, Status};

use crate::harness::{Cluster, Database, Folder, Report, until};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY)";

fn ask(cluster: &Cluster, token: &str, id: &str, step: &str) -> Result<StepDetail, Status> {
    let request = &StepRef { job_id: id.into(), step: step.into() };
    cluster.call(token, |peer| async move { peer.jobs().get_step(request.clone()).await })
}

#[track_caller]
fn detail(cluster: &Cluster, report: &Report, step: &str) -> StepDetail {
    ask(cluster, cluster.setting("TOKEN"), report.id(), step).unwrap()
}

fn job(cluster: &Cluster, token: &str, id: &str) -> Job {
    cluster.call(token, |peer| async move { peer.jobs().get_job(GetJobRequest { id: id.into() }).await }).unwrap()
}

fn run(cluster: &Cluster, files: &[(&str, &str)]) -> Report {
    cluster.phaseline_in(&Folder::with(files), &["submit", "job.yaml", "--wait", "--json"]).report()
}

/// `succeeded:2 failed skipped`, with the rows of those that have a count.
fn fates(detail: &StepDetail) -> String {
    let fates = detail.statements.iter().map(|statement| match statement.rows {
        Some(rows) => format!("{}:{rows}", statement.state().name()),
        None => statement.state().name().into(),
    });
    fates.collect::<Vec<_>>().join(" ")
}

/// The rows, and the text of the second sheet. Every cell must be text.
#[track_caller]
fn workbook(folder: &Folder, step: &str) -> (Vec<Vec<String>>, String) {
    let mut book: Xlsx<_> = calamine::open_workbook(folder.path(&format!("{step}-rejected.xlsx"))).unwrap();
    let text = |cell: &Data| match cell {
        Data::String(text) => text.clone(),
        Data::Empty => String::new(),
        other => panic!("{other:?} is not text"),
    };
    let [rows, about] = [0, 1].map(|sheet| {
        let name = book.sheet_names()[sheet].clone();
        assert!(book.worksheet_formula(&name).unwrap().is_empty());
        book.worksheet_range(&name).unwrap().rows().map(|row| row.iter().map(text).collect()).collect::<Vec<Vec<_>>>()
    });
    (rows, about.concat().join("\n"))
}

#[test]
fn a_step_tells_how_its_statements_went_and_what_it_left() {
    let cluster = Cluster::start(1, 1);
    let databases = [Database::postgres(TABLE), Database::mariadb(TABLE), Database::sqlite(TABLE)];
    for (number, database) in databases.iter().enumerate() {
        let name = format!("db{number}");
        cluster.connect(&name, &database.url);
        let script = "INSERT INTO t VALUES (1), (2);\n\nUPDATE t SET id = 9 WHERE id = 7;\nINSERT INTO t\n  VALUES (1);\nSELECT 1";
        let long: String = (100..1400).map(|id| format!("INSERT INTO t VALUES ({id});\n")).collect();
        let long = long.replace("(1300)", "(100)");
        let text = format!(
            "pre:
  - {{name: one, connection: {name}, sql: 'INSERT INTO t VALUES (50), (51)'}}
  - {{name: two, connection: {name}, sql: 'DELETE FROM t; SELECT 1'}}
  - {{name: long, connection: {name}, sql_file: long.sql, continue_on_error: true}}
  - {{name: whole, connection: {name}, sql_file: a.sql, continue_on_error: true}}
  - {{name: part, connection: {name}, sql_file: a.sql, transaction: none}}
post:
  - {{name: never, connection: {name}, sql: 'DELETE FROM t'}}"
        );
        let report = run(&cluster, &[("job.yaml", &text), ("a.sql", script), ("long.sql", &long)]);
        for (step, statements, committed) in [
            ("one", "succeeded:2", "All of its work is committed."),
            ("two", "succeeded:2 succeeded:1", "All of its work is committed."),
            ("whole", "succeeded:2 succeeded:0 failed skipped", "Nothing: its transaction was rolled back."),
            (
                "part",
                "succeeded:2 succeeded:0 failed skipped",
                "Statements 1 to 2 are committed. Statement 3 did not finish, and none ran after it.",
            ),
            ("never", "skipped", "Nothing: the step did not run."),
        ] {
            let found = detail(&cluster, &report, step);
            assert_eq!((&*fates(&found), &*found.committed), (statements, committed), "{step} on {name}");
            assert!(found.statements.iter().all(|it| (it.micros > 0) == (it.state() != State::Skipped)), "{found:?}");
        }
        assert_eq!(database.sql("SELECT id FROM t ORDER BY id"), "1\n2");

        let part = detail(&cluster, &report, "part");
        assert_eq!((&*part.file, &*part.sql, part.first_line, part.total_lines), ("a.sql", script, 1, 6));
        assert_eq!((part.statements[2].line, &*part.statements[2].summary), (4, "INSERT INTO t VALUES (1)"));
        let cause = report.0["cause"].as_str().unwrap();
        assert!(cause.starts_with("part: SQL error") && cause.ends_with("in statement 3, line 4"), "{cause}");
        assert_eq!(report.step("two")["after"][0], "one");
        assert_eq!(report.step("two")["connection"], name);

        let long = detail(&cluster, &report, "long");
        assert_eq!((long.total_statements, long.first_line, long.statements.len()), (1300, 301, 101));
        let ending: Vec<_> = long.statements[98..].iter().map(|it| (it.number, it.state())).collect();
        assert_eq!(ending, [(1200, State::Succeeded), (1201, State::Failed), (1300, State::Skipped)]);

        let text = format!(
            "ingest: [{{name: ids, rows: [{{id: 11}}, {{id: 12}}, {{id: 1}}, {{id: 13}}]}}]
transform:
  - {{name: same, sql: 'SELECT id FROM ids'}}
  - {{name: each, connection: {name}, for_each_row: true, transaction: row, sql: 'INSERT INTO t VALUES (?id?)'}}"
        );
        let report = run(&cluster, &[("job.yaml", &text)]);
        let (same, each) = (detail(&cluster, &report, "same"), detail(&cluster, &report, "each"));
        assert_eq!((&*same.sql, &*fates(&same)), ("SELECT id FROM ids", "succeeded:4"));
        assert_eq!(each.committed, "The work for at least the first 2 rows of its input is committed.");
        assert_eq!((&*each.sql, &*fates(&each)), ("INSERT INTO t VALUES (?id?)", "failed"));
    }
    assert!(!databases[0].sql("SELECT * FROM _phaseline.receipts").contains("micros"));

    // Attempts through retries and a rerun, as seen with and without the grant.
    let text = "params: {key: {secret: true, default: hunter2}}
pre:
  - name: flaky
    connection: db0
    sql: SELECT ${key}::text, ('v' || max(id))::int FROM t
    retries: 22
    retry_on: [any]
    retry_interval: 0s";
    let report = run(&cluster, &[("job.yaml", text)]);
    let (admin, viewer) = (cluster.setting("TOKEN"), cluster.token("vera", "viewer"));
    cluster.phaseline(&["rerun", report.id()]);
    cluster.wait(report.id());
    let history = |token| job(&cluster, token, report.id()).steps().next().unwrap().history.clone();
    let numbers: Vec<_> = history(admin).iter().map(|attempt| attempt.number).collect();
    assert_eq!(numbers, (1..=5).chain(31..=46).collect::<Vec<_>>());
    assert!(history(admin).iter().all(|it| it.state() == State::Failed && it.problem.contains("v12")));
    assert!(history(&viewer).iter().all(|it| it.problem.starts_with("SQL error 22P02") && !it.problem.contains("v12")));
    let hidden = ask(&cluster, &viewer, report.id(), "flaky").unwrap();
    assert!(hidden.withheld.contains("may not use") && !format!("{hidden:?}").contains("SELECT"), "{hidden:?}");
    assert_eq!(fates(&hidden), "failed");
    let shown = detail(&cluster, &report, "flaky");
    assert!(shown.sql.contains("${key}") && !format!("{shown:?}").contains("hunter2"), "{shown:?}");
    assert_eq!(ask(&cluster, &viewer, report.id(), "other").unwrap_err().code(), Code::NotFound);
    let listed = cluster.call(&viewer, |peer| async move { peer.jobs().list_jobs(ListJobsRequest::default()).await });
    assert_eq!(listed.unwrap().jobs[0].cause, "flaky: SQL error 22P02 in statement 1, line 1");
    cluster
        .phaseline_as(&viewer, &cluster.folder, &["download", report.id(), "--rejected", "flaky"])
        .says("may not use");
}

#[test]
fn rejected_rows_are_kept_exactly_as_a_workbook() {
    let long = "😀".repeat(20_000);
    let odd = ["=1+1", "12345678901234567890.10", "007", " a\u{1}b ", "_x0041_", "<r><t>x</t></r>"];
    let lines = odd.into_iter().chain([&*long]).map(|value| format!("x,\"{value}\"\n"));
    let csv = format!("id,note\n1,a\n2,b\n{}", lines.collect::<String>());
    for database in [Database::postgres(TABLE), Database::mariadb(TABLE), Database::sqlite(TABLE)] {
        database.sql("INSERT INTO t VALUES (2), (12)");
        let text = format!(
            "connections: {{db: '{}'}}
ingest: [{{name: raw, file: in.csv, schema: {{id: int}}, on_row_error: discard}}]
transform:
  - {{name: ids, schema: {{id: int}}}}
  - {{name: each, connection: db, for_each_row: true, on_row_error: keep, sql: 'INSERT INTO t VALUES (?id? + 10)'}}
publish: [{{name: load, input: ids, connection: db, mode: append, table: t, on_row_error: discard}}]",
            database.url
        );
        let folder = Folder::with(&[("job.yaml", &text), ("in.csv", &csv)]);
        let report = folder.phaseline(&["run", "job.yaml", "--json"]).exits(0).report();
        for step in ["raw", "each", "load"] {
            assert_eq!(report.step(step)["has_rejected_rows"], true);
            folder.phaseline(&["download", report.id(), "--rejected", step]).exits(0);
        }
        folder
            .phaseline(&["download", report.id(), "--rejected", "ids"])
            .refuses(&["ids has no file of rejected rows"]);
        for step in ["each", "load"] {
            let (rows, _) = workbook(&folder, step);
            assert!(rows.len() == 2 && rows[1][0].starts_with("row 2") && rows[1][1] == "2", "{rows:?}");
        }
        let (rows, _) = workbook(&folder, "raw");
        assert_eq!(rows[0], ["Reason", "id", "note"]);
        assert_eq!(rows[1..=odd.len()].iter().map(|row| &row[2]).collect::<Vec<_>>(), odd);
        let cut = &rows[odd.len() + 1][2];
        assert!(
            cut.starts_with("😀😀") && cut.ends_with("too long for a cell]") && cut.encode_utf16().count() < 32_768
        );
    }

    for (rule, why) in [("", "every row failed"), (", max_row_errors: 1", "max_row_errors")] {
        let text = format!(
            "ingest: [{{rows: [{{id: a}}, {{id: b}}]}}]
transform: [{{name: typed, schema: {{id: int}}, on_row_error: discard{rule}}}]"
        );
        let folder = Folder::with(&[("job.yaml", &text)]);
        let report = folder.phaseline(&["run", "job.yaml", "--json"]).exits(1).says(why).report();
        folder.phaseline(&["download", report.id(), "--rejected", "typed"]).exits(0);
        assert_eq!(workbook(&folder, "typed").0.iter().map(|row| &row[1]).collect::<Vec<_>>(), ["id", "a", "b"]);
    }

    let names: Vec<_> = (0..16_384).map(|column| format!("c{column}")).collect();
    let text = "ingest: [{name: wide, file: in.csv, schema: {c0: int}, on_row_error: discard}]";
    let folder = Folder::with(&[("job.yaml", text), ("in.csv", &format!("{0}\n{0}\n", names.join(",")))]);
    let report = folder.phaseline(&["run", "job.yaml", "--json"]).says("every row failed").report();
    folder.phaseline(&["download", report.id(), "--rejected", "wide"]).exits(0);
    let (rows, about) = workbook(&folder, "wide");
    assert_eq!(rows[1][1..], names[..16_383]);
    assert!(about.contains("Columns cut"), "{about}");
}

#[test]
fn rows_grow_while_a_step_runs_and_its_rejected_rows_outlive_its_worker() {
    let mut cluster = Cluster::empty();
    cluster.set("LEASE", "3s");
    cluster.add_coordinator(&[]);
    cluster.add_worker(&[]);
    let source = Database::postgres("");
    let target = Database::postgres(
        "CREATE TABLE t (id int, pad text); CREATE TABLE slow (LIKE t); CREATE TABLE late (id int);
         CREATE FUNCTION nap() RETURNS trigger LANGUAGE plpgsql AS
           'BEGIN IF NEW.id % 5000 = 0 THEN PERFORM pg_sleep(TG_ARGV[0]::float); END IF; RETURN NEW; END';
         CREATE TRIGGER nap BEFORE INSERT ON slow FOR EACH ROW EXECUTE FUNCTION nap(0.25);
         CREATE CONSTRAINT TRIGGER nap AFTER INSERT ON late INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION nap(1)",
    );
    cluster.connect("source", &source.url);
    cluster.connect("target", &target.url);
    let admin = cluster.setting("TOKEN").to_owned();

    let id = cluster.submit(
        "ingest:
  - name: extract
    connection: source
    sql: SELECT id, repeat('x', 400) || CASE WHEN id % 5000 = 0 THEN pg_sleep(0.2)::text ELSE '' END AS pad FROM generate_series(1, 100000) id
  - {name: few, connection: source, sql: 'SELECT id FROM generate_series(1, 800) id'}
transform:
  - {name: each, input: few, connection: target, for_each_row: true, sql: 'INSERT INTO t SELECT ?id?, pg_sleep(0.005)::text'}
publish: [{name: load, input: extract, connection: target, mode: append, table: slow}]",
    );
    let mut seen = BTreeSet::new();
    until("the job to end", || {
        let job = job(&cluster, &admin, &id);
        let running = job.steps().filter(|step| step.state() == State::Running && step.rows > 0);
        seen.extend(running.map(|step| (step.name.clone(), step.rows)));
        job.state().has_ended()
    });
    assert_eq!(cluster.wait(&id).state(), "succeeded");
    for step in ["extract", "each", "load"] {
        assert!(seen.iter().filter(|(name, _)| name == step).count() > 1, "{step} in {seen:?}");
    }

    // A streamed chain rejects more rows than a workbook holds.
    let id = cluster.submit(
        "ingest:
  - name: extract
    connection: source
    sql: SELECT CASE WHEN id % 4 = 0 THEN 'x' ELSE '' END || id AS id, repeat('x', 400) AS pad FROM generate_series(1, 60000) id
transform: [{name: typed, schema: {id: int, pad: text}, on_row_error: discard}]
publish: [{name: load, connection: target, mode: append, table: t}]",
    );
    assert_eq!(cluster.wait(&id).counts("typed"), [45_000, 15_000]);
    cluster.phaseline(&["logs", &id]).says("the rows are streamed");
    cluster.phaseline(&["download", &id, "--rejected", "typed"]).exits(0);
    let (rows, about) = workbook(&cluster.folder, "typed");
    assert_eq!((rows.len(), &*rows[10_000][1]), (10_001, "x40000"));
    assert!(about.contains("Rows rejected: 15000. Rows in this workbook: 10000."), "{about}");

    // The worker commits with no coordinator to tell, and dies, so only the receipt tells of the workbook.
    let id = cluster.submit(
        "ingest: [{rows: [{id: 5000}, {id: bad}]}]
publish: [{name: load, connection: target, mode: append, table: late, on_row_error: discard}]",
    );
    until("the commit", || target.sleepers() == 1);
    cluster.coordinators[0].kill();
    until("the row", || target.sql("SELECT id FROM late") == "5000");
    cluster.workers[0].kill();
    cluster.coordinators[0].restart();
    cluster.await_coordinator(0);
    // Meanwhile a file takes the place of the folder for another job's workbook.
    let blocked =
        cluster.submit("ingest: [{name: raw, rows: [{id: 1}, {id: bad}], schema: {id: int}, on_row_error: discard}]");
    let stored = cluster.folder.files("data").into_iter().find(|path| path.parent().unwrap().ends_with("rejected"));
    let jobs = stored.as_ref().unwrap().ancestors().nth(3).unwrap();
    cluster.folder.write(jobs.join(&blocked).join("rejected").to_str().unwrap(), "");
    cluster.add_worker(&[]);
    let report = cluster.wait(&id);
    cluster.phaseline(&["logs", &id]).says("its receipt shows that the attempt committed");
    cluster.phaseline(&["download", &id, "--rejected", "load"]).exits(0);
    assert_eq!(workbook(&cluster.folder, "load").0[1][1], "bad");
    assert_eq!(detail(&cluster, &report, "load").committed, "All rows are committed, except the 1 rejected.");

    let report = cluster.wait(&blocked);
    assert_eq!((report.state(), report.counts("raw")), ("succeeded", [1, 1]));
    assert!(report.step("raw")["has_rejected_rows"].is_null());
    cluster.phaseline(&["logs", &blocked]).says("the workbook of rejected rows was not written");
}
