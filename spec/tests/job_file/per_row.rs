//! Per-row SQL, script mode, row errors, `schema` and `check`.

use phaseline_spec::plan::{Access, Action, OnRowError, PerRow, Plan, RowConnection, RowErrors, RowWork};
use phaseline_spec::sql::Dialect;

use crate::refusals::check;
use crate::{compile, outline, plan};

fn after_ingest(phase: &str, step: &str) -> String {
    format!("ingest: [{{file: a.csv}}]\n{phase}: [{{{step}}}]")
}

fn per_row(plan: &Plan) -> &PerRow {
    let Action::PerRow(per_row) = &plan.steps[1].action else { panic!("not per row: {plan:?}") };
    per_row
}

#[test]
fn access_follows_the_transaction_and_what_is_known_of_the_sql() {
    use Access::{Autocommit, EachRow, Read, Transaction};
    let cases = [
        ("OWN, sql: 'SELECT ?a?'", Read, false, 0),
        ("OWN, sql: 'SELECT ?a?', transaction: row", Read, false, 0),
        ("OWN, sql: 'CALL p(?a?)', query_type: read", Read, false, 0),
        ("OWN, sql: 'DELETE FROM ~t~'", Transaction, false, 0),
        ("OWN, sql: 'VACUUM ~t~'", Autocommit, false, 1),
        ("OWN, sql: 'DELETE FROM t', transaction: row", EachRow, false, 0),
        ("OWN, sql: 'DELETE FROM t', transaction: none", Autocommit, false, 0),
        ("OWN, sql: 'SELECT ~q~', raw_sql: q", Transaction, false, 0),
        ("OWN, sql: '~q~', raw_sql: [Q], query_type: read", Read, false, 0),
        ("connection: loose, for_each_row: true, sql: 'DELETE FROM t'", Autocommit, false, 0),
        ("connection: dw, FILES", Autocommit, true, 1),
        ("connection: dw, FILES, transaction: atomic", Transaction, false, 0),
        ("connection: dw, FILES, transaction: row", EachRow, false, 0),
        ("connection: dw, FILES, transaction: none", Autocommit, false, 0),
        ("connection: dw, FILES, query_type: read", Read, false, 0),
        ("connection: loose, FILES", Autocommit, false, 0),
        ("connection_from: db, FILES, transaction: row", Autocommit, true, 0),
        ("connection_from: db, sql: SELECT 1", Read, true, 0),
        ("connection_from: db, sql: DELETE FROM t", Autocommit, true, 0),
        ("connection_from: db, sql: VACUUM", Autocommit, true, 1),
        ("connection_from: db, sql: DELETE FROM t, transaction: none", Autocommit, false, 0),
    ];
    for (step, access, row_transactions, warnings) in cases {
        let step = step.replace("OWN", "connection: dw, for_each_row: true");
        let plan = plan(&after_ingest("transform", &step.replace("FILES", "scripts_from: f, scripts_in: sql")));
        let found = (per_row(&plan).access, per_row(&plan).row_transactions, plan.warnings.len());
        assert_eq!(found, (access, row_transactions, warnings), "{step}");
    }
}

#[test]
fn options_reach_the_plan() {
    let step = "connection: dw, for_each_row: true, sql: '~Query~', raw_sql: [query], ignore_empty_result: true, \
                statement_results: true, on_row_error: keep, max_row_errors: 5";
    let transform = plan(&after_ingest("transform", step));
    let it = per_row(&transform);
    assert!(it.makes_dataset && it.replace_dataset && it.ignore_empty_result && it.statement_results);
    assert_eq!(it.row_errors, RowErrors { on_error: OnRowError::Keep, most: Some(5) });
    assert_eq!(it.raw_sql, ["Query"]);
    for phase in ["post", "finally"] {
        let plan = plan(&after_ingest(phase, "connection: dw, for_each_row: true, sql: 'SELECT ?a?'"));
        assert_eq!((per_row(&plan).makes_dataset, per_row(&plan).access), (false, Access::Transaction));
        assert_eq!(plan.steps[1].reads, Vec::from_iter(plan.steps[1].input.clone()));
        assert_eq!(plan.steps[1].reads.len(), 1);
    }
}

#[test]
fn a_row_s_connection_gets_each_dialect_that_reads_the_script() {
    for (sql, is_for_sqlite) in [("SELECT 1", true), ("SELECT $$it's$$", false)] {
        let plan = plan(&after_ingest("transform", &format!("connection_from: db, sql: \"{sql}\"")));
        let RowWork::Script(scripts) = &per_row(&plan).work else { panic!() };
        assert_eq!([Dialect::Postgres, Dialect::Sqlite].map(|it| scripts.contains_key(&it)), [true, is_for_sqlite]);
        assert_eq!(per_row(&plan).connection, RowConnection::FromColumn("db".into()));
    }
}

#[test]
fn script_mode_is_outlined_and_gets_its_secrets() {
    let step = after_ingest("transform", "connection_from: db, scripts_from: f, scripts_in: ../sql/");
    let job = format!("params: {{key: {{default: s3, secret: true}}}}\n{step}");
    let outline = outline(&job).unwrap();
    assert!(outline.connections_from_rows && outline.outputs.is_empty() && outline.used_connections.is_empty());
    assert_eq!(outline.script_folders.iter().map(|it| (&*it.path, it.line)).collect::<Vec<_>>(), [("../sql/", 3)]);
    let compiled = compile(&job, &[]).unwrap();
    assert_eq!(compiled.secrets["key"], "s3");
    assert!(!serde_json::to_string(&compiled.plan).unwrap().contains("s3"));
}

#[test]
fn a_schema_keeps_its_order_and_survives_the_commas_of_a_flow_map() {
    let plan =
        plan(&after_ingest("transform", "schema: {z: BigInt, a: decimal(10,2), b: Decimal(5, 2), c: decimal(7)}"));
    let Action::Convert(convert) = &plan.steps[1].action else { panic!() };
    let columns: Vec<_> = convert.columns.iter().map(|(name, kind)| format!("{name} {kind}")).collect();
    assert_eq!(columns, ["z bigint", "a decimal(10,2)", "b decimal(5,2)", "c decimal(7,0)"]);
}

#[test]
fn a_check_is_a_query_that_reads() {
    let inner = |step| match plan(&after_ingest("transform", step)).steps.remove(1).action {
        Action::Check(inner) => *inner,
        other => panic!("{other:?}"),
    };
    assert!(matches!(inner("check: SELECT * FROM ingest_1"), Action::Query(_)));
    let on_database = inner("connection: loose, check: SELECT f()");
    assert!(matches!(on_database, Action::Sql(sql) if sql.access == Access::Read && sql.makes_dataset));
}

#[track_caller]
fn check_steps(cases: &[(&str, &str, &str)], seen_by_outline: bool) {
    let row = "connection: dw, for_each_row: true, sql: SELECT 1";
    let jobs: Vec<_> = cases.iter().map(|(phase, step, _)| after_ingest(phase, &step.replace("ROW", row))).collect();
    check(&jobs.iter().zip(cases).map(|(job, case)| (job.as_str(), case.2)).collect::<Vec<_>>(), seen_by_outline);
}

#[test]
fn keys_that_do_not_go_together() {
    let cases = [
        ("pre", "connection: dw, sql: SELECT 1, §for_each_row: true", "a transform, post or finally"),
        ("transform", "connection: dw, sql: SELECT 1, §on_row_error: keep", "add `for_each_row: true`"),
        ("transform", "connection: dw, sql: SELECT 1, for_each_row: no, §raw_sql: [a]", "runs for each row"),
        ("transform", "connection: dw, sql: SELECT 1, §transaction: row", "runs for each row"),
        ("transform", "sql: SELECT 1, §on_row_error: discard", "`for_each_row` and a `connection`"),
        ("transform", "connection_from: db, sql: SELECT 1, for_each_row: §false", "always runs for each row"),
        ("transform", "ROW, §connection_from: db", "both `connection` and `connection_from`"),
        ("transform", "connection_from: db, sql: SELECT 1, transaction: §atomic", "cannot span"),
        ("transform", "ROW, §scripts_from: f", "both `sql` and `scripts_from`"),
        ("transform", "ROW, §scripts_in: sql", "a step with `scripts_from`"),
        ("transform", "connection: dw, scripts_from: f, scripts_in: s, §raw_sql: [f]", "`sql` or `sql_file`"),
        ("transform", "connection: dw, scripts_from: f, scripts_in: §'s3://b'", "takes no URL"),
        ("transform", "ROW, §max_row_errors: 3", "does nothing"),
        ("transform", "ROW, on_row_error: discard, max_row_errors: §-1", "a whole number"),
        ("transform", "ROW, on_row_error: §rout", "did you mean `route`?"),
        ("transform", "ROW, replace_dataset: false, §statement_results: true", "as they are"),
        ("post", "ROW, §on_row_error: keep", "only a transform has one"),
        ("post", "connection: dw, §check: SELECT 1", "belongs on a transform"),
        ("transform", "check: SELECT 1, connection: dw, §transaction: none", "runs a script"),
        ("transform", "check: §DELETE FROM t", "exactly one query"),
        ("transform", "schema: {a: int}, §connection: dw", "a step with SQL"),
        ("transform", "§schema: {}", "no columns"),
        ("transform", "schema: §[a, b]", "a map of columns"),
        ("transform", "schema: {§a, b: int}", "needs a name and a type"),
        ("transform", "schema: {a: §integer}", "write `int`"),
        ("transform", "schema: {a: §VARCHAR(20)}", "write `text`"),
        ("transform", "schema: {a: §numeric(10,2)}", "write `decimal(10,2)`"),
        ("transform", "schema: {a: §decimal}", "1 to 38 digits"),
        ("transform", "schema: {a: §decimal(2,5)}", "1 to 38 digits"),
        ("transform", "schema: {a: §timestmp}", "did you mean `timestamp`?"),
        ("publish", "file: b.jsonl, §delimiter: ';'", "JSON Lines"),
    ];
    check_steps(&cases, true);
    let cases = [
        ("ingest: [{file: a.csv}]\npost: [§{connection: dw, scripts_from: f}]", "needs `scripts_in`"),
        ("transform: [§{for_each_row: true, sql: SELECT 1}]", "needs a `connection`"),
        ("transform: [§{schema: {a: int}}]", "no dataset to take rows from"),
    ];
    check(&cases, true);
}

#[test]
fn scripts_that_do_not_suit_their_keys() {
    let cases = [
        ("post", "connection: dw, for_each_row: true, transaction: row, sql: §VACUUM", "`transaction: row` cannot"),
        ("post", "connection: dw, for_each_row: true, sql: '~query~', raw_sql: [§qeury]", "did you mean `query`?"),
        ("post", "connection_from: db, sql: §\"SELECT 'open\"", "never closed"),
        ("transform", "connection: dw, check: §DELETE FROM t RETURNING *", "a check runs in one read-only"),
        ("transform", "ROW, on_row_error: §route", "no enabled step reads `transform_1_errors`"),
    ];
    check_steps(&cases, false);
}
