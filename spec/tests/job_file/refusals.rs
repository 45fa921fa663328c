//! Each fault gives one message, at the place marked `§`.

use phaseline_spec::Document;

use crate::{compile, map, outline, told, with_document};

#[track_caller]
pub fn check(cases: &[(&str, &str)], seen_by_outline: bool) {
    let mut failures = String::new();
    for (marked, words) in cases {
        let (before, text) = (marked.split_once('§').unwrap().0, marked.replace('§', ""));
        let column = before.rsplit('\n').next().unwrap().chars().count() + 1;
        let place = format!("jobs/load.yaml:{}:{column}: ", before.split('\n').count());
        let faults = compile(&text, &[]).err().unwrap_or_default();
        let message = told(&faults);
        let outlined = outline(&text).err().unwrap_or_default();
        let outline_agrees = if seen_by_outline { outlined == faults } else { outlined.is_empty() };
        if faults.len() != 1 || !message.starts_with(&place) || !message.contains(words) || !outline_agrees {
            failures += &format!("\n{marked}\nwanted {place}{words}\ngot {message}\noutline {}\n", told(&outlined));
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn broken_yaml() {
    let cases = [
        ("§", "is empty"),
        ("§# nothing\n", "is empty"),
        ("§- a\n- b", "is a map, not a list"),
        ("ingest: [{file: a.csv}]\n§---\nname: b", "second YAML document"),
        ("name: a\ningest: [{file: a.csv}]\n§name: b", "twice, first on line 1"),
        ("pre:\n§\t- connection: dw", "indented with a tab"),
        ("pre:\n  - connection: dw\n§\tsql: SELECT 1", "indented with a tab"),
        ("pre:\n  - connection: dw\n    sql: |\n§\tSELECT 1", "indented with a tab"),
        ("ingest: [{file: é-§${day}.csv}]", "put quotes around the whole value"),
        ("ingest: [{file: §${day}}]", "put quotes around the whole value"),
        ("name: §\"open\npre: []", "close the quote"),
        ("ingest: [{file: §\"C:\\data\\in.csv\"}]", "backslash"),
        ("pre:\n  - sql: SELECT 'a§: b'", "holds `: `"),
        ("pre:\n  - sql: \"a\" §b", "around the whole value"),
        ("ingest:\n§\u{a0}\u{a0}- file: a.csv", "no-break space"),
        ("name:§\u{a0}a\ningest: [{file: a.csv}]", "no-break space"),
        ("name: é\ningest: [{file: in.csv§\n\n", "close each `{`"),
        ("ingest: [a§", "close each `[`"),
        ("pre: [§*nowhere]", "define the anchor"),
        ("pre: &a [§*a]", "inside its own anchor"),
        ("pre: §!include other.yaml", "no YAML tags"),
        ("pre: [{<<: §text}]", "merges maps"),
        ("§<<: {connections: {dw: x}}", "top of a job file"),
        ("name: {§{ job }}", "written ${name}"),
        ("pre: [{connection: dw, sql: SELECT a, §b, c FROM t}]", "a comma ends a value"),
    ];
    check(&cases, true);
}

#[test]
fn sql_that_yaml_would_change() {
    let cases = [
        ("pre:\n  - connection: dw\n    sql: UPDATE é SET n = 5 §# 1 WHERE id = 1", "would cut"),
        ("pre:\n  - connection: dw\n    sql: UPDATE t\n      SET n = 5\t§# 1 WHERE id = 1\n", "would cut"),
        ("pre:\n  - connection: dw\n    sql: UPDATE t SET n = 5\n      §# 1 WHERE id = 1\n", "would cut"),
        ("pre:\n  - connection: dw\n    sql: DELETE FROM t §-- old ones\n      WHERE old", "would swallow"),
        ("pre:\n  - connection: dw\n    sql: >\n      DELETE FROM t §-- it's old\n      WHERE old\n", "would swallow"),
        ("pre:\n  - connection: dw\n    sql: 'DELETE FROM t §-- old\n      WHERE old'", "would swallow"),
    ];
    check(&cases, true);
}

#[test]
fn keys_and_settings() {
    let cases = [
        ("post:\n  - connection: dw\n    sql: SELECT 1\n    §retires: 2", "did you mean `retries`?"),
        ("pre: [{§conection: dw, sql: SELECT 1}]", "did you mean `connection`?"),
        ("pre: [{connection: dw, §query: SELECT 1}]", "the keys here are"),
        ("§ingets: [{name: a, file: a.csv}]\npublish: [{input: a, file: b.csv}]", "did you mean `ingest`?"),
        ("ingest: [{§nmae: a, file: a.csv}]\npublish: [{input: a, file: b.csv}]", "did you mean `name`?"),
        ("§steps: []", "the keys here are"),
        ("§name: idle\npre: []", "no steps"),
        ("pre:\n  §connection: dw\n  sql: SELECT 1", "start each step with `- `"),
        ("pre: [§SELECT 1]", "a step is a map"),
        ("pre: [§{connection: dw}]", "needs `sql` or `sql_file`"),
        ("pre: [§{sql: SELECT 1}]", "needs a `connection`"),
        ("pre: [{connection: dw, sql: SELECT 1, §sql_file: a.sql}]", "both `sql` and `sql_file`"),
        ("pre: [{connection: dw, §sql: }]", "not nothing"),
        ("pre: [{connection: §\"postgres://u:pw@h/d\", sql: SELECT 1}]", "goes under `connections`"),
        ("pre: [{connection: dw, sql: SELECT 1, §when: failure}]", "belongs on a `finally` step"),
        ("pre: [{connection: dw, §table: t}]", "belongs on an ingest or a publish"),
        ("ingest: [{connection: dw, table: t, §mode: append}]", "a publish to a `table`"),
        ("transform: [{sql: SELECT 1, §transaction: none}]", "on a `connection`"),
        ("ingest: [{file: a.parquet, §header: true}]", "Parquet"),
        ("ingest: [{file: §a.bin}]", "add `format: csv`"),
        ("ingest: [{file: §out/}]", "not the folder"),
        ("ingest: [{file: a.csv, delimiter: §'||'}]", "one ASCII character"),
        ("ingest: [{file: a.csv, columns: §[a, a]}]", "`a` twice"),
        ("ingest: [{file: a.csv, header: §maybe}]", "true or false"),
        ("ingest: [{file: a.csv, retries: §-1}]", "from 0 to 1000"),
        ("ingest: [{file: a.csv, timeout: §soon}]", "like 500ms"),
        ("ingest: [{file: a.csv, timeout: §0}]", "at least 1ms"),
        ("ingest: [{file: a.csv, retry_on: [any, §timeuot]}]", "did you mean `timeout`?"),
        ("pre: [{connection: absent, sql: SELECT 1, execution: §disabeld}]", "did you mean `disabled`?"),
        ("ingest: [{connection: dw, table: §a..b}]", "such as totals"),
        ("ingest: [{rows: §[]}]", "no columns"),
        ("ingest: [{rows: [§1]}]", "a row is a map"),
        ("ingest: [{rows: [{§a: [1]}]}]", "single value"),
        ("ingest: [{rows: [{a: 1,§5}]}]", "a comma ends"),
        ("ingest: [{file: a.csv}]\npublish: [§{connection: dw, table: t}]", "needs a `mode`"),
        ("name: §\"a\\nb\"\ningest: [{file: a.csv}]", "control character"),
        ("pool: §a.b\ningest: [{file: a.csv}]", "letters, digits"),
        ("timezone: §Berlin\ningest: [{file: a.csv}]", "IANA"),
        ("parallel: [§pres]\ningest: [{file: a.csv}]", "did you mean `pre`?"),
        ("defaults: {§idempotent: true}\ningest: [{file: a.csv}]", "unknown key"),
        ("ingest: [&a {file: a.csv, §oops: 1}, *a, *a]", "unknown key"),
    ];
    check(&cases, true);
}

#[test]
fn a_cap_of_no_jobs() {
    check(&[("max_concurrent: §0\ningest: [{file: a.csv}]", "max_concurrent")], true);
}

#[test]
fn parameters() {
    let cases = [
        ("params: {§day: {type: date}}\ningest: [{file: '${day}.csv'}]", "-p day=VALUE"),
        ("params: {§day: }\npre: [{connection: dw, sql: 'SELECT ${day}'}]", "has no value"),
        ("params: {n: {type: int, default: §1.5}}\ningest: [{file: a.csv, retries: '${n}'}]", "a whole number"),
        ("params: {n: {type: §integer}}\ningest: [{file: a.csv}]", "one of text, int"),
        ("params: {n: {§tpye: int}}\ningest: [{file: a.csv}]", "did you mean `type`?"),
        ("params: {§first-day: }\ningest: [{file: '${first-day}.csv'}]", "has no value"),
        ("params: {a: 1, b: §'${a}'}\ningest: [{file: a.csv}]", "only token"),
        ("params: {§now: 1}\ningest: [{file: a.csv}]", "cannot be named"),
        ("params: §[a]\ningest: [{file: '${a}.csv'}]", "a map of names"),
        ("ingest: [{file: §'${day}.csv'}]", "not declared"),
        ("params: {s: {default: x, secret: true}}\ningest: [{file: §'${s}.csv'}]", "cannot take a secret"),
        ("name: §${env.PASSWORD}\ningest: [{file: a.csv}]", "cannot take a secret"),
        ("name: §${env.UNSET}\ningest: [{file: a.csv}]", "cannot take a secret"),
    ];
    check(&cases, true);
}

#[test]
fn order_and_datasets() {
    let cases = [
        ("ingest: [{name: a, file: a.csv}, {name: §A, file: a.csv}]", "also named"),
        ("ingest: [{name: ingest_2, file: a.csv}, §{file: a.csv}]", "also named `ingest_2`"),
        ("ingest: [{name: orders, file: a.csv}, {file: a.csv, needs: [§order]}]", "did you mean `orders`?"),
        ("ingest: [{file: a.csv, needs: §ingest_1}]", "itself"),
        ("ingest: [{file: a.csv, needs: [§publish_1]}]\npublish: [{file: b.csv}]", "runs after ingest"),
        ("ingest: [§{name: a, file: a.csv, needs: b}, {name: b, file: a.csv, needs: a}]", "cycle: a, b"),
        ("transform: [§{sql: SELECT 1, needs: b}, {name: b, sql: SELECT 1}]", "`parallel: [transform]`"),
        ("publish: [§{file: a.csv}]", "no dataset to publish"),
        ("ingest: [{file: a.csv}, {file: b.csv}]\npublish: [§{file: c.csv}]", "one of ingest_1, ingest_2"),
        ("ingest: [{file: a.csv}]\npublish: [{input: §absent, file: c.csv}]", "the datasets are: ingest_1"),
        ("pre: [{connection: dw, sql: SELECT 1}]\npublish: [{input: §pre_1, file: c.csv}]", "has no dataset"),
        ("transform: [{sql: §SELECT * FROM Two}, {name: two, sql: SELECT 1}]", "`two` is made by a later step"),
        ("transform: [{name: a, sql: §SELECT * FROM a}]", "own result"),
        ("transform: [{sql: SELECT 1, input: §b}, {name: b, sql: SELECT 1}]", "later step"),
        ("transform: [{name: c, check: SELECT 1}]\npublish: [§{input: c, file: a.csv}]", "has none"),
        (
            "ingest: [{name: a, file: a.csv}, {file: b.csv}]\ntransform: [{check: TABLE a}]\npublish: [§{file: c.csv}]",
            "one of a, ingest_2",
        ),
        (
            "ingest: [{name: orders, file: a.csv}]\ntransform: [{sql: §select * from order}]",
            "did you mean `orders`? The datasets are: orders",
        ),
        ("transform: [{sql: §selct amount from orders}]", "syntax error at `selct`\n  hint: did you mean `SELECT`?"),
        ("transform: [{name: t, sql: SELECT 1}, {sql: §TABLE t_errors}]", "only with `on_row_error: route`"),
        (
            "ingest: [{file: a.csv}]\ntransform: [{name: t, schema: {a: int}, on_row_error: route}, {name: §T_errors, sql: SELECT 1}]",
            "another name",
        ),
        ("ingest: [{file: a.csv}]\npublish: [{file: out/a.csv}, §{file: ./out/x/../a.csv}]", "needs: [publish_1]"),
        (
            "ingest: [{file: a.csv}]\npublish:\n- {connection: dw, table: T, mode: append}\n\
             - §{connection: dw, table: public.t, mode: replace}",
            "same target",
        ),
        ("transform: [{sql: §'SELECT 1; SELECT 2'}]", "exactly one query"),
        ("transform:\n- sql: |\n    -- first\n    §DROP TABLE a", "exactly one query"),
        ("transform:\n- sql: |\n    SELECT 1,\n      §${typo}", "not declared"),
    ];
    check(&cases, true);
}

#[test]
fn scripts_and_connections() {
    let cases = [
        ("pre: [{connection: §DW, sql: SELECT 1}]", "did you mean `dw`? Otherwise: pass --connection DW=URL"),
        ("pre: [{connection: §nowhere, sql: SELECT 1}]", "dw, lake, lite, loose; pass --connection nowhere=URL"),
        ("pre: [{connection: dw, sql: §'-- later ;'}]", "no statement"),
        ("pre: [{connection: dw, sql_file: §absent.sql}]", "`absent.sql` was not sent"),
        ("pre:\n- connection: dw\n  transaction: atomic\n  sql: |\n    SELECT 1;\n    §COMMIT;", "this COMMIT"),
        ("ingest: [{connection: dw, sql: §DELETE FROM t RETURNING n}]", "this DELETE"),
        ("ingest: [{connection: dw, sql: §'WITH g AS (DELETE FROM t RETURNING n) TABLE g'}]", "query that writes"),
        ("ingest: [{connection: dw, sql: §'COMMIT; SELECT f()'}]", "this COMMIT"),
        ("post: [{connection: dw, query_type: read, sql: §'SET TRANSACTION READ WRITE; CALL p()'}]", "READ WRITE"),
        ("ingest: [{name: mark, file: a.csv}, {connection: dw, sql: §'SELECT ${mrak.id}'}]", "did you mean `mark`?"),
        (
            "ingest: [§{name: a, connection: dw, sql: 'SELECT ${b.n}'}, {name: b, connection: dw, sql: 'SELECT ${a.n}'}]",
            "cycle: a, b",
        ),
        ("pre: [{connection: dw, sql: §'SELECT ${a.n}'}]\ningest: [{name: a, file: a.csv}]", "which runs after pre"),
        ("ingest: [§{connection: dw, sql: TABLE @pipelinedata()}]", "an ingest has no input"),
        ("ingest: [{file: a.csv}, {file: b.csv}]\npost: [§{connection: dw, sql: TABLE @pipelinedata()}]", "ambiguous"),
        ("post: [§{connection: dw, sql: SELECT 1, for_each_row: true}]", "without `for_each_row` runs once"),
        ("§connections: {dw: 'sqlite:a.db'}\npre: [{connection: dw, sql: SELECT 1}]", "connection add"),
    ];
    check(&cases, false);
}

#[test]
fn a_script_that_is_not_text_names_its_line() {
    for (file, place) in [("latin1.sql", "latin1.sql:2:9: "), ("unmarked.sql", "unmarked.sql:1:2: ")] {
        let message = told(&compile(&format!("pre: [{{connection: dw, sql_file: {file}}}]"), &[]).unwrap_err());
        assert!(message.starts_with(place) && message.contains("UTF-8"), "{message}");
    }
}

#[test]
fn a_job_without_an_environment_is_told_what_to_use() {
    let surroundings = phaseline_spec::Surroundings {
        purpose: Default::default(),
        scripts: &Default::default(),
        connections: &Default::default(),
        missing_connection_hint: "",
    };
    for (env, hinted) in [(map(&[]), true), (map(&[("OTHER", "1")]), false)] {
        let compile =
            |document: Document<'_>| phaseline_spec::compile(Document { env: &env, ..document }, &surroundings);
        let message = told(&with_document("transform: [{sql: 'SELECT ${env.KEY}'}]", &[], compile).unwrap_err());
        assert_eq!(message.contains("`secret: true`"), hinted, "{message}");
    }
}

#[test]
fn independent_faults_come_together_in_order() {
    let job = "post: [{connection: absent, sql: SELECT 1}]\npool: a b\npre:\n- {connection: dw, sql: SELECT 1, \
               retries: x, timeuot: 1}\ningest: [{file: a.csv, needs: [b]}]";
    let lines: Vec<_> = compile(job, &[]).unwrap_err().iter().map(|fault| fault.line).collect();
    assert_eq!(lines, [1, 2, 4, 4, 5]);
}
