//! `on_row_error` and `max_row_errors`: where failed rows go, and what stays in the database.

use super::site::Site;
use crate::harness::Database;

on_both_sites!(a_failed_row_is_undone_and_counted, a_failed_step_keeps_only_what_it_committed);

const SETUP: &str = "CREATE TABLE first (n int); CREATE TABLE second (n int CONSTRAINT odd CHECK (n % 2 = 1))";

/// The second statement fails for even numbers.
fn job(numbers: &[u32], options: &str, more_publishing: &str) -> String {
    let rows: Vec<_> = numbers.iter().map(|n| format!("{{n: {n}}}")).collect();
    format!(
        "ingest: [{{rows: [{}]}}]
transform:
  - {{name: load, connection: db, for_each_row: true, {options},
     sql: 'INSERT INTO first VALUES (?n?); INSERT INTO second VALUES (?n?)'}}
publish: [{{input: load, file: out.csv}}, {more_publishing}]",
        rows.join(", ")
    )
}

/// Empties both tables, and returns the numbers that were in them.
#[track_caller]
fn take_rows(db: &Database) -> String {
    let [first, second] =
        ["first", "second"].map(|table| db.sql(&format!("SELECT n FROM {table}; DELETE FROM {table}")));
    assert_eq!(first, second);
    first.replace('\n', " ")
}

/// Each line's number, with `!` if it names the broken constraint.
fn marked(csv: &str) -> String {
    let rows = csv.lines().filter(|line| line.starts_with(char::is_numeric));
    rows.map(|line| format!("{}{}", &line[..1], if line.contains("odd") { "!" } else { "" }))
        .collect::<Vec<_>>()
        .join(" ")
}

fn a_failed_row_is_undone_and_counted(site: &mut Site) {
    let errors = "{input: load_errors, file: errors.csv}";
    site.on_each_database(SETUP, |site, db| {
        for (options, more, header, rows, counts) in [
            ("on_row_error: discard, max_row_errors: 2", "", "n,NumRowsAffected", "1 3 5", [3, 2]),
            ("on_row_error: keep", "", "n,NumRowsAffected,SQLError", "1 2! 3 4! 5", [5, 2]),
            ("on_row_error: keep, transaction: row", "", "n,NumRowsAffected,SQLError", "1 2! 3 4! 5", [5, 2]),
            ("on_row_error: route", errors, "n,NumRowsAffected", "1 3 5", [3, 2]),
        ] {
            let report = site.succeeds(&job(&[1, 2, 3, 4, 5], options, more));
            let output = site.folder.read("out.csv");
            assert_eq!((output.lines().next().unwrap(), &*marked(&output)), (header, rows), "{options}");
            assert_eq!((report.counts("load"), &*take_rows(db)), (counts, "1 3 5"), "{options}");
            assert!(report.warnings().contains("2 rows failed in load; the first: row 2"), "{report:#?}");
        }
        let routed = site.folder.read("errors.csv");
        assert_eq!((routed.lines().next().unwrap(), &*marked(&routed)), ("n,SQLError", "2! 4!"));

        site.succeeds(&job(&[1], "on_row_error: route", errors));
        assert_eq!(site.folder.read("errors.csv"), "n,SQLError\n");
    });
    site.execute(&job(&[1], "on_row_error: route", ""), &[]).refuses(&["load_errors"]);
}

fn a_failed_step_keeps_only_what_it_committed(site: &mut Site) {
    site.on_each_database(SETUP, |site, db| {
        for (numbers, options, says, kept) in [
            (&[1, 3, 4, 5][..], "on_row_error: fail", "row 3", ""),
            (&[1, 3, 4, 5], "transaction: row", "row 3", "1 3"),
            (&[1, 2, 3, 4, 5], "on_row_error: keep, max_row_errors: 1", "max_row_errors", ""),
            (&[1, 2, 3, 4, 5], "on_row_error: discard, max_row_errors: 1, transaction: row", "max_row_errors", "1 3"),
            (&[2, 4], "on_row_error: discard", "every row", ""),
        ] {
            let report = site.fails(&job(numbers, options, ""));
            assert_eq!(report.outcomes(), "ingest_1=succeeded load=failed:sql publish_1=failed:upstream");
            assert!(report.message("load").contains(says) && report.message("load").contains("odd"), "{report:?}");
            assert_eq!(report.error("load")["statement"], 2, "{options}");
            assert_eq!(take_rows(db), kept, "{options}");
            assert_eq!(report.step("load")["partly_committed"] == true, !kept.is_empty(), "{options}");
        }
    });
}
