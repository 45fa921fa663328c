//! Job files, through the compiler's public functions.

mod chains;
mod connections;
mod files;
mod flows;
mod ordering;
mod params;
mod per_row;
mod plans;
mod publishing;
mod purposes;
mod refusals;
mod robustness;

use std::collections::BTreeMap;

use phaseline_spec::plan::{Action, Plan, Purpose, SqlAction};
use phaseline_spec::sql::Bindings;
use phaseline_spec::{Compiled, ConnectionInfo, Diagnostic, Document, Outline, Surroundings};

const PASSWORD: &str = "p@ss/w:rd";

const FULL_JOB: &str = r#"name: nightly-orders
timezone: Europe/Berlin
params:
  region: EU
  day: {type: date, default: 2027-03-01}
connections:
  dw: postgres://etl:${env.PASSWORD}@db.example.com/dw
defaults: {retries: 2}
pre:
  - &log
    connection: dw
    sql: |
      CREATE TABLE IF NOT EXISTS job_log (run text, region text);
      INSERT INTO job_log VALUES (@executionid, ${region}); -- é
ingest:
  - {name: orders, file: "orders-${day}.csv", null_values: [NULL, NA]}
  - {name: customers, connection: dw, sql: "SELECT id, country FROM customers"}
  - {name: rates, rows: [{country: NO, rate: 1.10}]}
transform:
  - name: totals
    sql: SELECT country, sum(amount) AS total FROM orders JOIN customers ON customer_id = customers.id GROUP BY 1
publish:
  - {connection: dw, table: reports.totals, mode: replace}
  - {file: out/totals.parquet, needs: [publish_1]}
post:
  - {connection: lite, sql_file: refresh.sql, timeout: 10m}
finally:
  - {<<: *log, when: failure}
"#;

fn map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}

fn with_document<T>(text: &str, params: &[(&str, &str)], read: impl FnOnce(Document<'_>) -> T) -> T {
    let env = map(&[("PASSWORD", PASSWORD), ("HOST", "db:5432"), ("URL", "postgres://u:p%40@h/d")]);
    let now = "2027-03-01T23:30:00Z".parse().unwrap();
    read(Document { file_name: "jobs/load.yaml", text, params: &map(params), now, env: &env })
}

fn outline(text: &str) -> Result<Outline, Vec<Diagnostic>> {
    with_document(text, &[], phaseline_spec::outline)
}

fn compile(text: &str, params: &[(&str, &str)]) -> Result<Compiled, Vec<Diagnostic>> {
    compile_for(Purpose::Run, text, params)
}

fn compile_for(purpose: Purpose, text: &str, params: &[(&str, &str)]) -> Result<Compiled, Vec<Diagnostic>> {
    with_surroundings(purpose, text, params, phaseline_spec::compile)
}

fn with_surroundings<T>(
    purpose: Purpose,
    text: &str,
    params: &[(&str, &str)],
    read: impl FnOnce(Document<'_>, &Surroundings<'_>) -> T,
) -> T {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let scripts = [
        ("refresh.sql", b"DELETE FROM cache;\nVACUUM;".to_vec()),
        ("query.sql", b"SELECT * FROM a".to_vec()),
        ("errors.sql", b"SELECT * FROM @pipelinedata(t_errors)".to_vec()),
        ("bom.sql", "\u{feff}SELECT 'é'".into()),
        ("utf16.sql", utf16("\u{feff}SELECT 'é'")),
        ("unmarked.sql", utf16("SELECT 1")),
        ("latin1.sql", b"SELECT 1;\nSELECT '\xe9'".to_vec()),
    ];
    let connections = [
        ("dw", "postgres://h/dw"),
        ("lite", "sqlite:a.db"),
        ("loose", "postgres://h?transaction=none"),
        ("lake", "file:///lake"),
    ];
    let surroundings = Surroundings {
        purpose,
        scripts: &scripts.map(|(path, bytes)| (path.to_owned(), bytes)).into(),
        connections: &connections.map(|(name, url)| (name.to_owned(), ConnectionInfo::from_url(url).unwrap())).into(),
        missing_connection_hint: "pass --connection {name}=URL",
    };
    with_document(text, params, |document| read(document, &surroundings))
}

#[track_caller]
fn plan(text: &str) -> Plan {
    compile(text, &[]).unwrap_or_else(|faults| panic!("{text}\n{}", told(&faults))).plan
}

fn told(faults: &[Diagnostic]) -> String {
    faults.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n")
}

fn first_sql(plan: &Plan) -> &SqlAction {
    let Action::Sql(sql) = &plan.steps[0].action else { panic!("not SQL: {plan:?}") };
    sql
}

fn first_statement(compiled: &Compiled) -> String {
    let bindings = Bindings {
        execution_id: "id",
        job_name: "job",
        job_status: "running",
        secrets: &compiled.secrets,
        step_values: &BTreeMap::new(),
    };
    first_sql(&compiled.plan).script.render(0, &bindings).unwrap().into_owned()
}
