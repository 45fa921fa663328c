//! What accepted job files compile to.

use std::time::Duration;

use phaseline_spec::parse_duration;
use phaseline_spec::plan::{Access, Action, Plan, RetryOn, When};

use crate::{FULL_JOB, compile, first_sql, first_statement, outline, plan};

fn as_sent(text: &str) -> Plan {
    plan(&outline(text).unwrap().blanked)
}

#[test]
fn a_full_job() {
    let plan = as_sent(FULL_JOB);
    assert_eq!((&*plan.name, &*plan.timezone), ("nightly-orders", "Europe/Berlin"));
    let names: Vec<_> = plan.steps.iter().map(|step| step.name.as_str()).collect();
    let wanted = "pre_1 orders customers rates totals publish_1 publish_2 post_1 finally_1";
    assert_eq!(names.join(" "), wanted);
    assert!(plan.steps.iter().all(|step| step.policy.retries == 2));
    let Action::ReadFile(orders) = &plan.steps[1].action else { panic!() };
    assert_eq!((&*orders.path, orders.null_values.join(" ")), ("orders-2027-03-01.csv", "NULL NA".to_owned()));
    assert_eq!(plan.steps[7].policy.timeout, Some(Duration::from_secs(600)));
    assert_eq!((plan.steps[8].policy.when, &plan.steps[8].action), (When::Failure, &plan.steps[0].action));
    assert_eq!(first_sql(&plan).script.origin.line, 13);
    let [warning] = &plan.warnings[..] else { panic!() };
    assert!(warning.starts_with("post_1 ") && warning.ends_with("VACUUM (statement 2, line 2 of refresh.sql)"));
    assert_eq!(serde_json::from_str::<Plan>(&serde_json::to_string(&plan).unwrap()).unwrap(), plan);
}

#[test]
fn defaults() {
    let plan = plan("ingest: [{file: a.csv}]");
    assert_eq!((&*plan.name, &*plan.timezone, &*plan.pool, plan.priority), ("load", "UTC", "default", 0));
    assert_eq!(plan.timeout, Duration::from_secs(86_400));
    let policy = &plan.steps[0].policy;
    assert_eq!((policy.timeout, policy.retries, policy.retry_interval), (None, 3, Duration::from_secs(1)));
    assert_eq!(policy.retry_on, [RetryOn::Transient]);
}

#[test]
fn the_way_a_file_is_saved_changes_nothing() {
    for saved in [format!("\u{feff}{FULL_JOB}"), FULL_JOB.replace('\n', "\r\n"), format!("{FULL_JOB}\n---\n")] {
        assert_eq!(as_sent(&saved), as_sent(FULL_JOB));
    }
}

#[test]
fn json_as_programs_write_it() {
    let json =
        "{\n\t\"name\": \"\\ud83d\\ude00 \\\\ud83d\",\n\t\"pre\": null,\n\t\"ingest\":[{\"file\":\"a\\/b.csv\"}]\n}";
    let plan = plan(json);
    assert_eq!(plan.name, "😀 \\ud83d");
    assert!(matches!(&plan.steps[0].action, Action::ReadFile(read) if read.path == "a/b.csv"));
}

#[test]
fn own_keys_win_over_merged_ones_and_the_first_merged_over_the_next() {
    let plan = plan(
        "ingest: [&a {file: a.csv, retries: 1}, &b {file: b.csv, retries: 2, timeout: 5}, {file: c.csv, <<: [*a, *b]}]",
    );
    let step = &plan.steps[2];
    assert_eq!((step.policy.retries, step.policy.timeout), (1, Some(Duration::from_secs(5))));
    assert!(matches!(&step.action, Action::ReadFile(read) if read.path == "c.csv"));
}

#[test]
fn harmless_comments_and_encodings_leave_sql_alone() {
    let cases = [
        "sql: SELECT 'é'\n  # retries: 1",
        "sql: \"SELECT 'é'\" # why",
        "sql: >\n    -- why\n\n    SELECT\n    'é' -- last\n",
        "sql_file: bom.sql",
        "sql_file: utf16.sql",
    ];
    for sql in cases {
        let compiled = compile(&format!("pre:\n- connection: dw\n  {sql}"), &[]).unwrap();
        assert!(first_statement(&compiled).contains("SELECT 'é'"), "{sql}");
    }
    let compiled = compile("pre:\n- connection: dw\n  tokens: false\n  sql: SELECT '${a}--'\n    || 1", &[]).unwrap();
    assert_eq!(first_statement(&compiled), "SELECT '${a}--' || 1");
}

#[test]
fn access_follows_phase_options_connection_and_script() {
    use Access::{Autocommit, Read, Transaction};
    let cases = [
        ("pre", "dw", "SELECT 1", Transaction, 0),
        ("pre", "dw, query_type: read", "CALL p()", Read, 0),
        ("pre", "dw, query_type: auto", "SELECT 1", Read, 0),
        ("pre", "dw", "SET TRANSACTION READ ONLY; SELECT 1", Read, 0),
        ("pre", "dw", "VACUUM", Autocommit, 1),
        ("pre", "dw, transaction: none", "VACUUM", Autocommit, 0),
        ("pre", "loose", "DELETE FROM t", Autocommit, 0),
        ("pre", "loose, transaction: auto", "DELETE FROM t", Transaction, 0),
        ("pre", "loose, transaction: atomic", "DELETE FROM t", Transaction, 0),
        ("ingest", "loose", "SELECT 1", Read, 0),
        ("transform", "dw", "SELECT 1", Read, 0),
        ("transform", "dw", "CALL p()", Transaction, 0),
        ("transform", "dw", "BEGIN; SELECT 1; COMMIT", Autocommit, 1),
    ];
    for (phase, options, sql, access, warnings) in cases {
        let plan = plan(&format!("{phase}: [{{connection: {options}, sql: '{sql}'}}]"));
        let found = (first_sql(&plan).access, first_sql(&plan).makes_dataset, plan.warnings.len());
        assert_eq!(found, (access, phase != "pre", warnings), "{phase} {options} {sql}");
    }
}

#[test]
fn table_names() {
    let cases = [
        ("Reports.Totals", "Reports.Totals"),
        ("\"Odd Name\"", "\"Odd Name\""),
        (r#"s."a.""b""#, r#"s."a.""b""#),
        ("'[dbo].`t`'", r#""dbo"."t""#),
        ("t; DROP TABLE u", "\"t; DROP TABLE u\""),
    ];
    for (written, meant) in cases {
        let plan = plan(&format!("ingest:\n- connection: dw\n  table: {written}"));
        let Action::ReadTable(read) = &plan.steps[0].action else { panic!() };
        assert_eq!(read.table.to_string(), meant);
    }
}

#[test]
fn rows_keep_their_spelling() {
    let plan =
        plan("ingest: [{rows: [{a: 1.10, b: '007', c: NO}, {c: null, a: 007, d: '${x}'}, {b: ~, c: !!str null}]}]");
    let Action::Rows(rows) = &plan.steps[0].action else { panic!() };
    let columns: Vec<_> = (rows.columns.iter())
        .map(|column| (&*column.name, column.quoted, column.values.iter().map(Option::as_deref).collect::<Vec<_>>()))
        .collect();
    let wanted = [
        ("a", false, vec![Some("1.10"), Some("007"), None]),
        ("b", true, vec![Some("007"), None, None]),
        ("c", true, vec![Some("NO"), None, Some("null")]),
        ("d", true, vec![None, Some("${x}"), None]),
    ];
    assert_eq!(columns, wanted);
}

#[test]
fn durations() {
    let good = [("500ms", 500), ("30s", 30_000), ("10m", 600_000), ("1h30m", 5_400_000), ("7d", 604_800_000)];
    for (text, millis) in good.into_iter().chain([("90", 90_000), (" 0.25 ", 250), ("0", 0)]) {
        assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
    }
    for text in ["", "s", "-1s", "1x", "1mo", "1.2.3", "3651d", "99999999999999999999999"] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
}
