//! Planted secrets, used by jobs that succeed and fail, are found nowhere.

use super::site::Site;
use super::traces::Collector;
use crate::harness::{ClosedPort, Cluster, Database, unique, until};

/// Every secret holds it.
const MARK: &str = "hush";

const USES: &str = "
name: uses
params: {key: {secret: true}}
pre:
  - connection: up
    sql: INSERT INTO seen VALUES (${key}), (${env.PLANTED}); DO $$ BEGIN RAISE NOTICE 'got %', ${env.PLANTED}; END $$
ingest: [{connection: up, sql: 'SELECT count(*) AS n FROM seen WHERE value = ${key}'}]
transform: [{sql: 'SELECT n FROM ingest_1 WHERE length(${env.PLANTED}) > 0'}]";

/// Each error would repeat a secret, some of them as it is quoted.
const FAILS: &str = "
params: {key: {secret: true}}
defaults: {retries: 0}
ingest:
  - {name: cast, connection: up, sql: 'SELECT ${key}::int'}
  - {name: quoted, connection: up, sql: 'SELECT quote_literal(${env.PLANTED})::int'}
  - {name: json, connection: up, sql: 'SELECT to_json(${env.PLANTED}::text)::text::int'}
  - {name: syntax, connection: maria, sql: 'SELECT FROM ${env.PLANTED}'}
  - {name: cut, connection: maria, sql: 'SELECT FROM ${env.LONG}'}
  - {name: denied, connection: wrong, sql: SELECT 1}
  - {name: down, connection: down, sql: SELECT 1}
  - {name: lake, connection: lake, file: a.csv}
finally: [{name: last, connection: up, sql: 'SELECT ${env.PLANTED}::uuid'}]";

fn with_login(url: &str, user: Option<&str>) -> String {
    let mut url = url::Url::parse(url).unwrap();
    user.into_iter().for_each(|user| url.set_username(user).unwrap());
    if user.is_some() || url.password().is_none() {
        url.set_password(Some(&unique(MARK))).unwrap();
    }
    url.into()
}

#[test]
fn a_planted_secret_is_in_no_log_span_report_message_export_or_row() {
    let ((collector, variables), mut cluster) = (Collector::start(), Cluster::empty());
    cluster.settings.extend(variables);
    cluster.set("LOG", "trace");
    cluster.add_coordinator(&[]);
    let (db, maria) = (Database::postgres("CREATE TABLE seen (value text)"), Database::mariadb(""));
    let (closed, key, planted) = (ClosedPort::new(), format!("key={}", unique(MARK)), format!("it's \"{MARK}\\ed\""));
    let (closed, long) = (closed.address(), unique(MARK).repeat(20));
    let mut seen = Vec::new();
    for (name, url) in [
        ("up", with_login(&db.url, None)),
        ("maria", maria.url.clone()),
        ("wrong", with_login(&maria.url, Some("nobody"))),
        ("down", format!("postgres://{closed}/dw?user=etl&password={MARK}")),
        ("lake", format!("s3://id:{MARK}@bucket?endpoint=http://{closed}&allow_http=true")),
        ("mistyped", format!("sqlserver://etl@{closed}/dw?pwd={MARK}")),
    ] {
        seen.push(cluster.phaseline(&["connection", "add", name, &url]).exits(0).text());
    }
    let unusable = format!("sqlserver://{closed};user=etl;password={MARK}");
    seen.push(cluster.phaseline(&["connection", "add", "unusable", &unusable]).exits(2).text());
    cluster.phaseline(&["env", "set", "PLANTED", &planted]).exits(0);
    cluster.phaseline(&["env", "set", "LONG", &long]).exits(0);
    let token = cluster.token("ann", "admin");
    cluster.folder.write("uses.yaml", USES);
    cluster.folder.write("fails.yaml", FAILS);
    let as_ann = |cluster: &Cluster, args: &[&str]| cluster.phaseline_as(&token, &cluster.folder, args);

    let waiting = as_ann(&cluster, &["submit", "uses.yaml", "-p", &key, "--json"]).report();
    until("the task's message", || cluster.waiting_messages() == 1);
    seen.push(cluster.take_message());
    assert!(seen.last().unwrap().contains(waiting.id()) && !seen.last().unwrap().contains("INSERT"));
    cluster.phaseline(&["cancel", waiting.id()]);
    cluster.add_worker(&[]);

    seen.push(as_ann(&cluster, &["flow", "apply", "uses.yaml", "-p", &key]).refuses(&["secret"]).text());
    as_ann(&cluster, &["flow", "apply", "uses.yaml"]).exits(0);
    let used = as_ann(&cluster, &["flow", "run", "uses", "-p", &key, "--wait", "--json"]).exits(0).report();
    assert_eq!(db.sql("TABLE seen"), format!("{}\n{planted}", &key[4..]));
    let failed = as_ann(&cluster, &["submit", "fails.yaml", "-p", &key, "--wait", "--json"]).exits(1).report();
    assert_eq!(
        failed.outcomes(),
        "cast=failed:sql quoted=failed:sql json=failed:sql syntax=failed:sql cut=failed:sql denied=failed:connection \
         down=failed:connection lake=failed:connection last=failed:sql"
    );
    for step in ["cast", "quoted", "json", "syntax", "cut", "last"] {
        assert!(failed.message(step).contains("***"), "{}", failed.message(step));
    }

    let looks: &[(&[&str], &str)] = &[
        (&["status", used.id(), "--json"], "succeeded"),
        (&["logs", used.id()], "got ***"),
        (&["status", failed.id(), "--json"], "failed"),
        (&["logs", failed.id()], "attempt 1"),
        (&["validate", "--remote", "fails.yaml", "-p", &key], "has faults"),
        (&["flow", "export", "uses"], "env.PLANTED"),
        (&["flow", "show", "uses"], "uses"),
        (&["connection", "test", "wrong"], "Access denied"),
        (&["connection", "test", "mistyped"], "failed its test"),
        (&["connection", "list", "--json"], "nobody"),
        (&["env", "list"], "PLANTED"),
        (&["token", "list", "--json"], "ann"),
        (&["audit", "--json"], "env.set"),
    ];
    seen.extend(looks.iter().map(|(args, says)| as_ann(&cluster, args).says(says).text()));
    until("the spans of the last step", || collector.text().contains("\"last\""));
    let own = ["ADMIN_TOKEN", "WORKER_TOKEN", "SECRET_KEY"].map(|name| cluster.setting(name).to_owned());
    seen.extend([collector.text(), Site::new(Some(cluster)).traces_left()]);

    assert!(seen.last().unwrap().contains(failed.id()));
    for secret in own.iter().map(String::as_str).chain([MARK, &token]) {
        let found = seen.iter().flat_map(|text| text.lines()).find(|line| line.contains(secret));
        assert_eq!(found, None, "{secret}");
    }
}
