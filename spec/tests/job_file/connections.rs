//! The outline: a file's own connections, and what a client must send.

use phaseline_spec::sql::Dialect;
use phaseline_spec::{ConnectionInfo, FileUse};

use crate::{FULL_JOB, outline, plan, told};

#[test]
fn an_outline_lists_what_enabled_steps_use() {
    let disabled = "  - {connection: idle, sql_file: idle.sql, execution: disabled}\n";
    let outline = outline(&format!("{FULL_JOB}{disabled}")).unwrap();
    let uses =
        |files: &[FileUse]| files.iter().map(|it| format!("{}:{}:{}", it.path, it.line, it.column)).collect::<Vec<_>>();
    assert_eq!(outline.used_connections, ["dw", "lite"]);
    assert_eq!(uses(&outline.scripts), ["refresh.sql:26:34"]);
    assert_eq!(uses(&outline.inputs), ["orders-2027-03-01.csv:16:26"]);
    assert_eq!(uses(&outline.outputs), ["out/totals.parquet:24:12"]);
}

#[test]
fn blanking_leaves_no_url_and_moves_nothing() {
    let cases = [
        "name: é\nconnections:\n  a: &u postgres://u:hunter2@h/é\n  # b: postgres://u:hunter2@old\n  b: *u\nSTEP\n",
        "STEP\r\nconnections:\r\n  a: >-\r\n    postgres://u:hunter2@h\r\n",
        "  connections: {a: 'postgres://u:hunter2@h'} # hunter2\n  STEP",
        "{\"connections\": {\"a\": \"postgres://é:hunter2@h\"}, STEP}",
        "{\n  STEP,\n  \"connections\": {\n    \"a\": \"postgres://u:hunter2@h\"\n  }\n}",
    ];
    for case in cases {
        let text = case.replace("STEP", "\"ingest\": [{\"file\": \"a.csv\"}]");
        let first = outline(&text).unwrap();
        assert!(first.connections["a"].as_ref().unwrap().contains("hunter2"));
        assert!(!first.blanked.contains("hunter2") && !first.blanked.contains("connections"), "{}", first.blanked);
        assert_eq!(first.blanked.matches('\n').count(), text.matches('\n').count());
        let (before, after) = (&first.inputs[0], &outline(&first.blanked).unwrap().inputs[0]);
        assert_eq!((before.line, before.column), (after.line, after.column));
        assert_eq!(plan(&first.blanked).steps.len(), 1);
    }
}

#[test]
fn tokens_in_a_url_are_encoded_where_they_are_one_value() {
    let cases = [
        ("postgres://etl:${env.PASSWORD}@${env.HOST}/dw", "postgres://etl:p%40ss%2Fw%3Ard@db:5432/dw"),
        (
            "postgres://h/dw?sslmode=require&password=${env.PASSWORD}",
            "postgres://h/dw?sslmode=require&password=p%40ss%2Fw%3Ard",
        ),
        ("${env.URL}?transaction=none", "postgres://u:p%40@h/d?transaction=none"),
        ("sqlite:///${folder}/a@b.db", "sqlite:///var/data/a@b.db"),
    ];
    for (template, url) in cases {
        let job = format!("params: {{folder: var/data}}\nconnections:\n  a: {template}\ningest: [{{file: a.csv}}]");
        assert_eq!(outline(&job).unwrap().connections["a"].as_deref(), Ok(url));
    }
}

#[test]
fn a_url_that_cannot_be_worked_out_is_left_to_the_caller() {
    let job = "connections:\n  a: postgres://u:${env.UNSET}@h\n  b: az://u:hunter2@h\ningest: [{file: a.csv}]";
    let faults: Vec<_> = outline(job).unwrap().connections.into_values().map(Result::unwrap_err).collect();
    let wanted = "jobs/load.yaml:2:6: connection `a`: the environment parameter UNSET is not set\n\
                  jobs/load.yaml:3:6: connection `b`: write the URL as az://BUCKET/PREFIX?OPTIONS; a \
                  server of your own goes into `endpoint`";
    assert_eq!(told(&faults), wanted);
}

#[test]
fn faults_around_urls_never_show_them() {
    let cases = [
        ("connections: {a: &u 'postgres://u:hunter2@h'}\nname: *u", "into or out of"),
        ("name: &u 'postgres://u:hunter2@h'\nconnections: {a: *u}", "into or out of"),
        ("connections: {a: postgres://u:x,hunter2,y@h}", "quotes around the URL"),
        ("connections: [postgres://u:hunter2@h]", "a map of names"),
        ("connections: {a: {url: 'postgres://u:hunter2@h'}}", "takes a URL"),
        ("conections: {a: 'postgres://u:hunter2@h'}", "did you mean `connections`?"),
        ("timeout: postgres://u:hunter2@h", "`postgres://…`"),
    ];
    for (lines, words) in cases {
        let faults = outline(&format!("{lines}\ningest: [{{file: a.csv}}]")).unwrap_err();
        let message = told(&faults);
        assert!(faults.len() == 1 && message.contains(words) && !message.contains("hunter2"), "{lines}\n{message}");
    }
}

#[test]
fn urls() {
    let good = [
        ("postgres://u:p@h/d?sslmode=require", Dialect::Postgres, false),
        ("PostgreSQL://h?a=b&transaction=none", Dialect::Postgres, true),
        ("sqlite:a.db?transaction=auto", Dialect::Sqlite, false),
        ("sqlite:///a.db", Dialect::Sqlite, false),
    ];
    for (url, dialect, autocommit) in good {
        assert_eq!(ConnectionInfo::from_url(url), Ok(ConnectionInfo::Database { dialect, autocommit }));
    }
    for url in ["", "hunter2", "hunter2:x@h", "postgres:hunter2", "sqlite://", "postgres://h?transaction=hunter2"] {
        assert!(!ConnectionInfo::from_url(url).unwrap_err().contains("hunter2"), "{url}");
    }
}
