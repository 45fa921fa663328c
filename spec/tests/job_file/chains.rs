//! Which jobs have a streamed chain.

use crate::plan;

#[test]
fn a_chain_is_one_line_of_steps_that_nothing_tells_apart() {
    let (file, query) = ("file: a.csv", "connection: dw, sql: SELECT 1");
    let post = |sql: &str| format!("post: [{{connection: dw, sql: '{sql}'}}]");
    for (ingest, publish, more, chain) in [
        (file, "", "", Some(0..=1)),
        (query, "", "pre: [{connection: dw, sql: SELECT 1}]", Some(1..=2)),
        ("connection: dw, table: s", "", "transform: [{schema: {a: int}}, {schema: {a: text}}]", Some(0..=3)),
        (file, "", "defaults: {retries: 9}", Some(0..=1)),
        (file, "", &post("SELECT 1"), Some(0..=1)),
        ("rows: [{a: 1}]", "", "", None),
        ("connection: dw, sql: SELECT 1; SELECT 2", "", "", None),
        ("file: a.csv, timeout: 1h", "", "", None),
        (file, "retries: 9", "", None),
        (file, "continue_on_error: true", "", None),
        (file, "execution: disabled", "", None),
        (file, "where: 'a = ${a.a}'", "", None),
        (file, "input: a", "transform: [{schema: {a: int}}]", None),
        (file, "", "transform: [{sql: SELECT * FROM a}]", None),
        (file, "", &post("SELECT * FROM @pipelinedata()"), None),
        (file, "", &post("SELECT ${a.a}"), None),
        ("file: a.csv, on_row_error: route", "input: a_errors", "", None),
    ] {
        let job = format!(
            "ingest: [{{name: a, {ingest}}}]\npublish: [{{connection: dw, table: t, mode: replace, {publish}}}]\n{more}"
        );
        assert_eq!(plan(&job).chain(), chain, "{job}");
    }
}
