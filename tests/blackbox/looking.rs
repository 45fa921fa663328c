//! `validate` and `preview`, here and with `--remote`: what they show, and that they change nothing.

use serde_json::json;

use super::site::Site;
use crate::harness::{ClosedPort, Database};

on_both_sites!(
    validate_lists_each_step_and_runs_none,
    validate_places_each_fault,
    preview_shows_reads_and_leaves_out_writes,
    preview_shows_values_as_they_are_read,
    neither_advances_a_sequence_nor_makes_a_file,
);

const SETUP: &str = "CREATE TABLE stock (item text, n int); INSERT INTO stock VALUES ('bolt', 4), ('nut', NULL)";

const JOB: &str = "
name: restock
pre:
  - {name: prepare, connection: db, sql: 'CREATE TABLE made (n int); INSERT INTO made VALUES (1); DELETE FROM stock'}
  - {name: retired, connection: db, execution: disabled, sql: not even SQL}
ingest:
  - {name: held, connection: db, sql: 'SELECT * FROM stock ORDER BY item'}
  - {name: many, file: many.csv}
  - {name: costly, connection: db, execution: execute_only, table: stock}
transform:
  - {name: doubled, sql: 'SELECT n * 2 AS twice FROM many'}
  - {name: looked_up, input: held, connection: db, for_each_row: true, sql: 'SELECT count(*) AS lines FROM stock WHERE item = ?item?'}
  - {name: written, input: held, connection: db, for_each_row: true, sql: 'UPDATE stock SET n = 0 WHERE item = ?item?'}
  - {name: dynamic, input: held, connection: db, for_each_row: true, sql: 'DELETE FROM ~item~'}
publish:
  - {name: to_table, input: held, connection: db, table: copied, mode: append}
  - {name: to_file, input: doubled, file: out.csv}
finally:
  - {name: tidy, connection: db, sql: DROP TABLE stock}";

fn write_input(site: &Site) {
    site.folder.write("many.csv", format!("n\n{}", (1..=25).map(|n| format!("{n}\n")).collect::<String>()));
}

/// Not even the receipt table has come.
#[track_caller]
fn assert_untouched(site: &Site, db: &Database) {
    let tables = match db.is_postgres() {
        true => {
            "SELECT relname FROM pg_stat_user_tables UNION ALL SELECT nspname FROM pg_namespace WHERE nspname ~ 'phaseline'"
        }
        false => "SELECT name FROM sqlite_master",
    };
    assert_eq!(db.sql(&format!("{tables}; SELECT * FROM stock")), "stock\nbolt|4\nnut|NULL");
    assert!(!site.folder.path("out.csv").exists());
}

/// A cluster keeps such jobs, and this machine does not.
#[track_caller]
fn assert_listed(site: &Site, name: &str) {
    let listed = site.phaseline(&["list", "--json", if site.cluster.is_some() { "--limit=1" } else { "--local" }]);
    assert_eq!(listed.exits(0).report().0[0]["name"].as_str(), site.cluster.as_ref().map(|_| name));
}

fn validate_lists_each_step_and_runs_none(site: &mut Site) {
    write_input(site);
    site.on_each_database(SETUP, |site, db| {
        let shown = site.look("validate", JOB, &[]).exits(0).stdout;
        for part in ["restock is valid", "✓ prepare", "- retired", "✓ costly", "✓ to_table", "✓ tidy", "not checked: "]
        {
            assert!(shown.contains(part), "no {part} in {shown}");
        }
        let report = site.look("validate", JOB, &["--json"]).exits(0).report();
        let is_unchecked = |step| report.step(step)["notes"].to_string().contains("not checked");
        assert_eq!(["held", "many", "dynamic", "to_file"].map(is_unchecked), [false, true, true, true], "{shown}");
        assert_untouched(site, db);
    });
    assert_listed(site, "restock (validate)");
}

fn validate_places_each_fault(site: &mut Site) {
    site.folder.write("sql/mend.sql", "DELETE FROM stock;\n\n-- Next:\nUPDATE stock\n  SET SET n = 1;\n");
    let job = "
pre:
  - {name: from_file, connection: db, sql_file: sql/mend.sql}
  - {name: sound, connection: db, sql: DELETE FROM stock}
ingest: [{name: a, rows: [{n: 1}]}]
transform:
  - {name: engine, sql: SELECT n FROM a WHERE}
  - name: inline
    connection: db
    for_each_row: true
    sql: |
      DELETE FROM stock WHERE n = ?n?;
      INSERT stock VALUES (?n?)";
    site.on_each_database(SETUP, |site, db| {
        let output = site.look("validate", job, &[]).exits(2).says("has faults").says("syntax error");
        output.says("sql/mend.sql:5").says("job.yaml:6").says("job.yaml:12");
        let report = site.look("validate", job, &["--json"]).exits(2).report();
        assert_eq!(
            report.outcomes(),
            "from_file=failed:sql sound=succeeded a=succeeded engine=failed:sql inline=failed:sql"
        );
        assert_eq!(report.error("from_file")["statement"], 2);
        assert_untouched(site, db);
    });
    site.look("validate", "pre: [{connection: db, sqll: SELECT 1}]", &[]).refuses(&["job.yaml:1:", "sqll"]);

    let closed = ClosedPort::new();
    site.connect("db", &format!("postgres://etl@{}/sales", closed.address()));
    let report = site.look("validate", "pre: [{connection: db, sql: SELECT 1}]", &["--json"]).exits(2).report();
    assert_eq!(report.outcomes(), "pre_1=failed:connection");
}

fn preview_shows_reads_and_leaves_out_writes(site: &mut Site) {
    write_input(site);
    site.on_each_database(SETUP, |site, db| {
        let output =
            site.look("preview", JOB, &[]).exits(0).says("held: 2 rows").says("doubled: the first 10 of 25 rows");
        output.says("left out: prepare, retired, costly, written, dynamic, to_table, to_file, tidy");

        let report = site.look("preview", JOB, &["--json"]).exits(0).report();
        let sample = |step| &report.step(step)["samples"][0];
        assert_eq!(sample("looked_up")["columns"], json!(["item", "n", "lines"]));
        assert_eq!(sample("looked_up")["rows"], json!([["bolt", "4", "1"], ["nut", null, "1"]]));
        assert_eq!((&sample("doubled")["rows"][9], &sample("doubled")["total_rows"]), (&json!(["20"]), &json!(25)));

        site.look("preview", &JOB.replace("ORDER BY item", "ORDER BY absent"), &[]).exits(1).says("absent");
        assert_untouched(site, db);
    });
    assert_listed(site, "restock (preview)");
}

fn preview_shows_values_as_they_are_read(site: &mut Site) {
    site.folder.write("sales.csv", "n;price;day\n1.085;7,25;03/04/2027\n");
    let job = "ingest: [{name: sales, file: sales.csv}]\ntransform: [{name: next, sql: 'SELECT ${sales.n} + 1 AS n'}]";
    let report = site.look("preview", job, &["--json"]).exits(0).report();
    assert_eq!(report.step("sales")["samples"][0]["rows"], json!([["1085", "7.25", "03/04/2027"]]));
    assert!(report.step("sales")["notes"].to_string().contains("reads two ways"));
    assert_eq!(report.step("next")["samples"][0]["rows"], json!([["1086"]]));
}

fn neither_advances_a_sequence_nor_makes_a_file(site: &mut Site) {
    let db = site.postgres(
        "CREATE SEQUENCE tickets;
         CREATE FUNCTION ticket() RETURNS bigint LANGUAGE sql AS $$ SELECT nextval('tickets') $$",
    );
    let file = site.folder.path("new.db");
    site.connect("lite", &Database::sqlite_at(file.clone()).url);
    let job = "
pre:
  - {connection: db, sql: \"SELECT ticket(); DO $$ BEGIN PERFORM ticket(); END $$; EXPLAIN ANALYZE SELECT ticket(); COMMIT\"}
  - {connection: lite, sql: 'PRAGMA journal_mode = wal; CREATE TABLE made (n int); VACUUM'}
ingest:
  - {name: one, connection: lite, continue_on_error: true, sql: SELECT 1 AS n}
  - {name: two, rows: [{n: 2}]}
transform:
  - {name: open, input: two, connection: db, sql: \"SELECT nextval('tickets')\"}
  - {name: hidden, input: two, connection: db, continue_on_error: true, sql: SELECT ticket()}
  - {name: beside, input: two, connection: db, continue_on_error: true, sql: 'SELECT ticket() FROM @pipelinedata()'}
  - {name: each, input: two, connection: db, continue_on_error: true, for_each_row: true, sql: SELECT ticket()}
publish: [{input: two, connection: lite, table: copied, mode: append}]";
    for command in ["validate", "preview"] {
        site.look(command, job, &[]).exits(0);
        assert_eq!(db.sql("SELECT is_called, to_regnamespace('_phaseline') FROM tickets"), "f|NULL", "{command}");
        assert!(!file.exists(), "{command}");
    }
}
