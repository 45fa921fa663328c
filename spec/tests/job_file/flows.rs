//! Job files as flows: `runs_on`, attached scripts, the checks at saving, and renamed connections.

use phaseline_spec::plan::{Execution, Phase};
use phaseline_spec::{Attached, RunsOn, Survey, rename_connections};

use super::*;

fn script(id: u32, phase: Phase, sql: &str) -> Attached {
    Attached { name: format!("script_{id}"), phase, connection: "dw".into(), sql: sql.into(), runs_on: RunsOn::All }
}

fn job(text: &str, scheduled: bool, attached: &[Attached]) -> Result<Compiled, String> {
    let compile = |document: Document<'_>, around: &Surroundings<'_>| {
        phaseline_spec::compile_flow(document, around, scheduled.then_some(&jiff::tz::TimeZone::UTC), attached)
    };
    with_surroundings(Purpose::Run, text, &[], compile).map_err(|faults| told(&faults))
}

fn survey(text: &str, params: &[(&str, &str)]) -> Result<Survey, String> {
    with_surroundings(Purpose::Run, text, params, |document, around| phaseline_spec::survey(document, around, &[]))
        .map_err(|faults| told(&faults))
}

fn enabled(plan: &Plan) -> Vec<&str> {
    plan.steps.iter().filter(|step| step.policy.execution != Execution::Disabled).map(|it| &*it.name).collect()
}

#[test]
fn runs_on_chooses_steps() {
    let text = "ingest: [{rows: [{a: 1}]}]\npublish:
  - {name: m, connection: dw, table: t, mode: append, runs_on: manual}
  - {name: s, connection: dw, table: t, mode: replace, runs_on: scheduled}
  - {name: a, file: a.csv, runs_on: all}";
    let nightly = [Attached { runs_on: RunsOn::Scheduled, ..script(1, Phase::Post, "SELECT 1") }];
    assert_eq!(enabled(&plan(text)), ["ingest_1", "m", "a"]);
    assert_eq!(enabled(&job(text, false, &nightly).unwrap().plan), ["ingest_1", "m", "a"]);
    assert_eq!(enabled(&job(text, true, &nightly).unwrap().plan), ["ingest_1", "s", "a", "script_1"]);
}

#[test]
fn an_implied_input_that_is_left_out_is_refused() {
    let text = "ingest: [{name: i, rows: [{a: 1}]}]\ntransform:
  - {name: m, sql: SELECT a FROM i, runs_on: manual}
  - {name: s, sql: SELECT a + 1 AS a FROM i, runs_on: scheduled}
publish: [{file: a.csv, runs_on: manual}]";
    assert!(job(text, false, &[]).unwrap_err().contains("would be `s`, which manual jobs leave out"));
    let named = text.replace("file: a.csv", "file: a.csv, input: m");
    assert_eq!(enabled(&job(&named, false, &[]).unwrap().plan), ["i", "m", "publish_1"]);
    assert_eq!(enabled(&job(&named, true, &[]).unwrap().plan), ["i", "s"]);
}

#[test]
fn scripts_follow_the_steps_of_their_phase() {
    let two = "[{connection: dw, sql: SELECT 1}, {connection: dw, sql: SELECT 2}]";
    let text = format!("parallel: [post]\ndefaults: {{retries: 7}}\npre: {two}\npost: {two}");
    let scripts = [(1, Phase::Post), (2, Phase::Pre), (3, Phase::Pre)].map(|(id, phase)| script(id, phase, "SELECT 3"));
    let plan = job(&text, false, &scripts).unwrap().plan;
    assert_eq!(enabled(&plan), ["pre_1", "pre_2", "script_2", "script_3", "post_1", "post_2", "script_1"]);
    let waits: Vec<_> = plan.steps.iter().map(|step| &step.after[..]).collect();
    assert_eq!(waits, [&[][..], &[0], &[1], &[1], &[], &[], &[4, 5]]);
    assert_eq!(plan.steps[6].policy.retries, 7);
    assert_eq!(enabled(&job("name: bare", false, &scripts[..1]).unwrap().plan), ["script_1"]);
    assert!(job("name: bare", false, &[]).unwrap_err().contains("no steps"));
}

#[test]
fn faults_name_the_script() {
    let cases = [
        ("SELECT 1;\nSELECT 'open", "script_4:2:8: "),
        ("SELECT 1;\n\nSELECT ${nope}", "script_4:3:8: "),
        ("-- nothing", "script_4: this script has no statement"),
        ("SELECT * FROM @pipelinedata()", "script_4: there is no dataset"),
    ];
    for (sql, start) in cases {
        let told = job("name: x", false, &[script(4, Phase::Post, sql)]).unwrap_err();
        assert!(told.starts_with(start), "{sql}: {told}");
    }
}

#[test]
fn a_script_is_open_if_a_parameter_becomes_its_sql() {
    let text = "params: {plain: a, raw: {type: sql, default: '1'}, table: {type: name, default: t}}";
    let scripts = [(1, "SELECT ${plain}"), (2, "SELECT ${ raw }"), (3, "TABLE ${table}")];
    let open = job(text, false, &scripts.map(|(id, sql)| script(id, Phase::Pre, sql))).unwrap().open_scripts;
    assert_eq!(Vec::from_iter(open), ["script_2", "script_3"]);
}

#[test]
fn a_file_is_checked_without_its_required_values() {
    let text = "params:
  day: {type: date}
  source: {type: name}
  target:
  ids: [1, 2]
  key: {secret: true, default: '${env.PASSWORD}'}
ingest: [{name: a, connection: lake, file: '${day}.csv'}, {name: b, connection: '${target}', table: '${source}'}]
transform: [{sql: 'SELECT * FROM ${source}'}]
post: [{connection: dw, sql: 'SELECT ${day - 1d}, ${key}, ${env.HOST}', runs_on: scheduled}]";
    let found = survey(text, &[]).unwrap();
    assert_eq!(Vec::from_iter(found.connections), ["dw", "lake"]);
    assert_eq!(Vec::from_iter(found.env), ["HOST", "PASSWORD"]);
    let declared: Vec<_> = found.parameters.iter().map(|it| (&*it.kind, it.default.as_deref())).collect();
    assert_eq!(declared[2..], [("text", None), ("list", Some(r#"["1","2"]"#)), ("text", Some("${env.PASSWORD}"))]);

    let cases = [
        ("${day - 1d}", "${day} \"", ":9:"),
        ("connection: dw", "connection: gone", "no connection `gone`"),
        ("${env.PASSWORD}", "hunter2", "${env.NAME}"),
        ("${env.PASSWORD}", "${env.UNSET}", "UNSET is not set"),
        ("name: a", "name: Script_7", "kept for an attached script"),
    ];
    for (from, to, part) in cases {
        let told = survey(&text.replace(from, to), &[]).unwrap_err();
        assert!(told.contains(part) && !told.contains("hunter2"), "{to}: {told}");
    }
    assert!(survey(text, &[("key", "hunter2")]).unwrap_err().contains("${env.NAME}"));
}

#[test]
fn a_secret_parameter_can_default_to_the_environment() {
    let text =
        "params: {key: {secret: true, default: '${env.PASSWORD}'}}\npre: [{connection: dw, sql: 'SELECT ${key}'}]";
    let compiled = compile(text, &[]).unwrap();
    assert!(first_statement(&compiled).contains(PASSWORD) && !format!("{:?}", compiled.plan).contains(PASSWORD));
    assert!(
        first_statement(&compile(&text.replace("PASSWORD", "UNSET"), &[("key", "given")]).unwrap()).contains("given")
    );
    assert!(compile(&text.replace("true", "false"), &[]).is_err());
}

#[test]
fn renaming_touches_only_connections() {
    let text = "# dw é\r\nparams: {to: {default: «dw»}, other: dw}\r\npre:\r\n  - &a {connection: \"«dw»\", sql: SELECT dw}\r\n  \
                - {<<: *a, name: dw}\r\npost:\r\n  - connection:   «lake» # lake\r\n    scripts_in: '«lake»/sql'\r\n  \
                - {connection: '${to}'}\r\n";
    let renamed =
        rename_connections("a", &text.replace(['«', '»'], ""), &map(&[("dw", "lake"), ("lake", "dw2")])).unwrap();
    assert_eq!(renamed.text, text.replace("«dw»", "lake").replace("«lake»", "dw2"));
    assert_eq!(Vec::from_iter(renamed.parameters), ["to"]);
}

#[test]
fn any_setting_may_wait_for_a_required_parameter() {
    let text = "params: {p: }
timezone: «UTC»
pool: «big»
priority: «1»
parallel: [«post»]
defaults: {timeout: «1m», retry_on: [«any»]}
ingest:
  - {name: «a», file: «a.csv», format: «csv», delimiter: «;», header: «false», columns: [«n»], on_row_error: «route»}
  - {name: b, connection: «dw», sql_file: «query.sql», query_type: «read», execution: «execute_only», runs_on: «all»}
transform:
  - {name: c, input: «a», schema: {n: «int»}, on_row_error: «discard», max_row_errors: «3»}
  - {name: d, connection: «dw», sql: 'SELECT ?n?', for_each_row: «true», transaction: «row», replace_dataset: «true»}
  - {name: e, scripts_from: «n», scripts_in: «sql», connection_from: «n», tokens: «true»}
  - {name: f, sql: 'SELECT * FROM e, b', tokens: «true»}
publish:
  - {name: g, connection: «dw», table: «t», mode: «upsert», key: [«n»], on_duplicate: «last»}
  - {connection: dw, table: t, mode: «replace», where: 'n = 1', allow_empty: «true», needs: [«g»]}
  - {input: «a_errors», connection: «lake», file: «bad.csv», encoding: «utf-8»}
finally: [{connection: dw, sql: SELECT 1, when: «failure»}]";
    let plain = |text: &str| text.replace(['«', '»'], "");
    let mut refusals = Vec::from_iter(survey(&plain(text), &[]).err());
    for (start, _) in text.match_indices('«') {
        let (value, rest) = text[start..].split_once('»').unwrap();
        let waiting = plain(&format!("{}'${{p}}'{rest}", &text[..start]));
        refusals.extend(survey(&waiting, &[]).err().map(|told| format!("{value}: {told}")));
    }
    assert!(refusals.is_empty(), "{}", refusals.join("\n"));
}
