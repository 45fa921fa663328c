//! A streamed chain gives the same rows and the same report as its steps do one by one.

use serde_json::Value;

use self::Way::{ReadAgain, Stored, Streamed};
use super::site::Site;
use crate::harness::{Cluster, Database, Report};

/// Enough for streaming to begin well before [`LATE`].
const ROWS: usize = 30_000;
const LATE: usize = 29_000;
const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, amount decimal(12,3) CHECK (amount >= 0), pad varchar(300))";
const APPEND: &str = "connection: db, table: t, mode: append";
const CSV: &str = "file: in.csv";

/// How the rows are expected to travel.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Way {
    Streamed,
    Stored,
    ReadAgain,
}

/// The keys of the ingest, of a transform if any, and of the publish.
type Steps<'a> = [&'a str; 3];

fn site() -> Site {
    Site::new(Some(Cluster::start(1, 1)))
}

/// `late` is the start of the row [`LATE`], and `amount` that of every other.
fn write_csv(site: &Site, amount: &str, late: &str) {
    let pad = "x".repeat(280);
    let line = |id| if id == LATE { format!("{late};{pad}\n") } else { format!("{id};{amount};{pad}\n") };
    site.folder.write("in.csv", format!("id;amount;pad\n{}", (1..=ROWS).map(line).collect::<String>()));
}

fn query(amount: &str) -> String {
    let columns = format!("n AS id, ({amount})::numeric(12,3) AS amount, repeat(''x'', 280) AS pad");
    format!("connection: src, sql: 'SELECT {columns} FROM generate_series(1, {ROWS}) n'")
}

fn without_times(object: &mut Value) {
    for (_, value) in object.as_object_mut().unwrap().iter_mut().filter(|(key, _)| key.ends_with("_at")) {
        *value = value.is_null().into();
    }
}

/// Without what differs from one run to the next, or remarks on inferred types, of which a stream has none.
fn lasting(report: &Report) -> Value {
    let mut phases = report.0["phases"].clone();
    for step in phases.as_array_mut().unwrap().iter_mut().flat_map(|phase| phase["steps"].as_array_mut().unwrap()) {
        without_times(step);
        step["history"].as_array_mut().into_iter().flatten().for_each(without_times);
        let notes = step.as_object_mut().unwrap().entry("notes").or_insert(Value::Array(Vec::new()));
        notes.as_array_mut().unwrap().retain(|note| !note.as_str().unwrap().contains("sorts and compares as text"));
    }
    serde_json::json!([report.state(), phases, report.0["warnings"]])
}

/// Runs the job both ways, from the same start. `outcome` starts each step's, and is given as in [`Report::outcomes`].
#[track_caller]
fn compare(site: &Site, db: &Database, [read, shape, load]: Steps<'_>, way: Way, outcome: &str) {
    eprintln!("{read} / {shape} / {load}");
    let run = |timeout: &str| {
        db.sql(&format!(
            "DROP TABLE IF EXISTS t; DROP TABLE IF EXISTS made; {TABLE}; INSERT INTO t VALUES (0, 1, 'old')"
        ));
        site.folder.write("out", "old");
        let transform = if shape.is_empty() { String::new() } else { format!("transform: [{{name: shape, {shape}}}]") };
        let job = format!(
            "ingest: [{{name: read, {read}}}]\n{transform}\npublish: [{{name: load, {load}, {timeout}}}]\n\
             post: [{{name: after, connection: db, sql: SELECT 1}}]"
        );
        let report = site.execute(&job, &["--json"]).report();
        let log = site.phaseline(&["logs", report.id()]).stdout;
        let way = [("read again", ReadAgain), ("are streamed", Streamed)].into_iter().find(|(it, _)| log.contains(it));
        let table = if load.contains("made") && report.state() == "succeeded" { "made" } else { "t" };
        let rows =
            (db.sql(&format!("SELECT * FROM {table} ORDER BY id")), std::fs::read(site.folder.path("out")).unwrap());
        (report, rows, way.map_or(Stored, |(_, way)| way))
    };
    let ((chained, chained_rows, chained_way), (plain, plain_rows, plain_way)) = (run(""), run("timeout: 1h"));
    assert!(plain.outcomes().contains(outcome), "{plain:?}");
    assert_eq!(lasting(&chained), lasting(&plain));
    assert!(chained_rows == plain_rows, "the rows differ");
    assert_eq!((chained_way, plain_way), (way, Stored));
}

const DONE: &str = "load=succeeded after=succeeded";

#[test]
fn a_file_reaches_each_database_in_each_mode() {
    let mut site = site();
    write_csv(&site, "1.5", "29000;2");
    for db in [Database::postgres(""), Database::mariadb(""), Database::sqlite("")] {
        site.connect("db", &db.url);
        for load in
            [APPEND, "connection: db, table: t, mode: replace", "connection: db, table: t, mode: upsert, key: [id]"]
        {
            compare(&site, &db, [CSV, "", load], if db.is_mariadb() { Stored } else { Streamed }, DONE);
        }
        compare(&site, &db, [CSV, "", "connection: db, table: made, mode: append"], Stored, DONE);
    }
}

#[test]
fn a_failure_lands_on_the_step_that_caused_it() {
    let mut site = site();
    write_csv(&site, "1.5", "29000;1;ragged");
    for db in [Database::sqlite(""), Database::postgres("")] {
        site.connect("db", &db.url);
        compare(&site, &db, [CSV, "", APPEND], Streamed, "read=failed:data load=failed:upstream");
    }
    let db = site.postgres("");
    let (shape, skip) = ("schema: {id: int, amount: double}", "on_row_error: discard");
    let (shape_skips, load_skips) = (format!("{shape}, {skip}"), format!("{APPEND}, {skip}"));
    for (amount, late, steps, outcome) in [
        ("-1", "29000;1;ragged", [CSV, "", APPEND], "read=failed:data load=failed:upstream"),
        ("1.5", "29000;1;ragged", [CSV, shape, "file: out, format: csv"], "read=failed:data shape=failed:upstream"),
        ("1.5", "29000;1;ragged", ["file: in.csv, on_row_error: discard", "", APPEND], DONE),
        ("1.5", "29000;none", [CSV, "", APPEND], "read=succeeded load=failed:data"),
        ("1.5", "29000;none", [CSV, "", &load_skips], DONE),
        ("1.5", "29000;none", [CSV, shape, APPEND], "read=succeeded shape=failed:data load=failed:upstream"),
        ("-1", "29000;none", [CSV, shape, APPEND], "shape=failed:data load=failed:upstream"),
        ("1.5", "29000;none", [CSV, &shape_skips, APPEND], DONE),
        ("1.5", "1;1", [CSV, shape, APPEND], "shape=succeeded load=failed:sql"),
    ] {
        write_csv(&site, amount, late);
        compare(&site, &db, steps, Streamed, outcome);
    }
    compare(&site, &db, [CSV, "schema: {missing: int}", APPEND], Stored, "read=succeeded shape=failed:data");
}

#[test]
fn rows_whose_meaning_only_the_whole_file_shows_are_stored() {
    let mut site = site();
    let db = site.postgres("");
    for (amount, late, load, way) in [
        ("1,5", "29000;2", APPEND, Stored),
        ("1.234", "29000;2,5", APPEND, ReadAgain),
        ("7", "29000;2,5", "file: out, format: csv", ReadAgain),
        ("1.50", "29000;none", "file: out, format: csv", Streamed),
        ("1.50", "29000;2", "file: out, format: parquet", Stored),
    ] {
        write_csv(&site, amount, late);
        compare(&site, &db, [CSV, "", load], way, DONE);
    }
}

#[test]
fn a_query_reaches_tables_and_files() {
    let mut site = site();
    let db = site.postgres("");
    site.connect("src", &db.url);
    let (sound, broken) = (query("n / 8.0"), query("1 / (29000 - n)"));
    let not_finite = query("CASE n WHEN 29000 THEN ''NaN'' ELSE 1.0 END");
    for (read, load, outcome) in [
        (&sound, APPEND, DONE),
        (&sound, "connection: db, table: made, mode: append", DONE),
        (&sound, "file: out, format: parquet", DONE),
        (&sound, "file: out, format: jsonl", DONE),
        (&not_finite, APPEND, DONE),
        (&broken, "connection: db, table: t, mode: replace", "read=failed:sql load=failed:upstream"),
        (&broken, "file: out, format: csv", "read=failed:sql load=failed:upstream"),
    ] {
        compare(&site, &db, [read, "", load], Streamed, outcome);
    }
    let source =
        Database::mariadb("CREATE TABLE s SELECT seq id, seq / 8 amount, repeat('x', 280) pad FROM seq_1_to_30000");
    site.connect("src", &source.url);
    compare(&site, &db, ["connection: src, table: s", "", APPEND], Streamed, DONE);
    let source = Database::sqlite(
        "CREATE TABLE s AS WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n LIMIT 30000)
         SELECT id, CASE WHEN id > 20000 THEN id / 8.0 END amount, hex(zeroblob(140)) pad FROM n",
    );
    site.connect("src", &source.url);
    compare(&site, &db, ["connection: src, table: s", "", APPEND], Streamed, DONE);
    site.connect("db", &source.url);
    compare(&site, &source, ["connection: src, table: s", "", APPEND], Stored, DONE);
}

#[test]
fn a_publish_that_waits_for_the_sources_lock_goes_second() {
    let mut site = site();
    let db = site.postgres(&format!("CREATE TABLE t AS SELECT repeat('x', 900) pad FROM generate_series(1, {ROWS})"));
    site.succeeds(
        "ingest: [{connection: db, sql: 'SELECT pad, 1 AS more FROM t'}]\n\
         publish: [{connection: db, table: t, mode: replace, add_columns: true}]",
    );
    assert_eq!(db.sql("SELECT count(*), sum(more) FROM t"), format!("{ROWS}|{ROWS}"));
}

#[test]
fn a_retry_and_a_rerun_read_the_source_again() {
    let mut site = Site::new(None);
    let db = site.postgres(&format!("{TABLE}; INSERT INTO t VALUES ({LATE}, 1, 'old')"));
    write_csv(&site, "1.5", "29000;2");
    let job = |defaults| {
        format!("defaults: {{{defaults}}}\ningest: [{{name: read, {CSV}}}]\npublish: [{{name: load, {APPEND}}}]")
    };
    let attempts = |report: &Report| ["read", "load"].map(|step| report.step(step)["attempts"].as_u64().unwrap());
    let retried = site.fails(&job("retry_on: [any], retries: 2, retry_interval: 10ms"));
    assert_eq!((&*retried.outcomes(), attempts(&retried)), ("read=succeeded load=failed:sql", [2, 3]));

    let failed = site.fails(&job(""));
    db.sql("DELETE FROM t");
    let rerun = site.phaseline(&["rerun", failed.id(), "--json", &format!("--connection=db={}", db.url)]).exits(0);
    assert_eq!(attempts(&rerun.report()), [2, 2]);
    assert_eq!(db.sql("SELECT count(*) FROM t"), ROWS.to_string());
}
