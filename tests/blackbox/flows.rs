//! Saved flows: versions, parameters, files, shares and authorship.

use std::collections::BTreeMap;
use std::fmt::Debug;

use phaseline_proto::v1::{self, ApplyFlowRequest, Flow, FlowRef, Job, Role, State};
use tonic::{Code, Status};

use crate::harness::{Cluster, Database};

/// A cluster with one database under two names. `ann` may use `dw`, and `bob` may use `side`; both are editors.
pub struct Team {
    pub cluster: Cluster,
    pub db: Database,
    pub admin: String,
    pub ann: String,
    pub bob: String,
}

pub fn named(name: &str) -> Option<FlowRef> {
    Some(FlowRef { id: 0, name: name.into() })
}

pub fn file(document: &str) -> ApplyFlowRequest {
    ApplyFlowRequest { document: document.into(), ..Default::default() }
}

pub fn pairs(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

#[track_caller]
pub fn refused<T: Debug>(outcome: Result<T, Status>, code: Code, part: &str) {
    let status = outcome.unwrap_err();
    assert!(status.code() == code && status.message().contains(part), "{status:?}");
}

impl Team {
    pub fn start() -> Self {
        let (cluster, db) = (Cluster::start(1, 1), Database::postgres("CREATE TABLE log (id serial, line text)"));
        let [ann, bob] = ["ann", "bob"].map(|name| cluster.token(name, "editor"));
        let team = Self { admin: cluster.setting("ADMIN_TOKEN").into(), cluster, db, ann, bob };
        for (connection, person) in [("dw", "ann"), ("side", "bob")] {
            team.cluster.connect(connection, &team.db.url);
            team.grant(connection, person, true);
        }
        team
    }

    pub fn grant(&self, name: &str, person: &str, allow: bool) {
        let request = v1::GrantConnectionRequest { name: name.into(), person: person.into(), revoke: !allow };
        self.cluster
            .call(&self.admin, async |peer| peer.connections().grant_connection(request.clone()).await)
            .unwrap();
    }

    pub fn apply(&self, token: &str, request: &ApplyFlowRequest) -> Result<Flow, Status> {
        self.cluster.call(token, async |peer| peer.flows().apply_flow(request.clone()).await)
    }

    pub fn get(&self, token: &str, name: &str, version: u32) -> Result<Flow, Status> {
        let request = v1::GetFlowRequest { flow: named(name), version };
        self.cluster.call(token, async |peer| peer.flows().get_flow(request.clone()).await)
    }

    pub fn share(&self, token: &str, name: &str, person: &str, role: Role) -> Result<Flow, Status> {
        let request = v1::ShareFlowRequest { flow: named(name), person: person.into(), role: role.into() };
        self.cluster.call(token, async |peer| peer.flows().share_flow(request.clone()).await)
    }

    pub fn wait(&self, job: &Job) -> Job {
        let request = v1::WaitJobRequest { id: job.id.clone() };
        self.cluster.call(&self.admin, async |peer| peer.jobs().wait_job(request.clone()).await).unwrap()
    }

    pub fn run(&self, token: &str, name: &str, params: &[(&str, &str)], key: &str) -> Result<Job, Status> {
        let (flow, params, idempotency_key) = (named(name), pairs(params), key.into());
        let request = v1::RunFlowRequest { flow, params, idempotency_key, ..Default::default() };
        self.cluster.call(token, async |peer| peer.flows().run_flow(request.clone()).await)
    }

    /// What the job has added to the log, in order.
    #[track_caller]
    pub fn logged(&self, started: Result<Job, Status>) -> String {
        let job = self.wait(&started.unwrap());
        assert_eq!(job.state(), State::Succeeded, "{job:#?}");
        self.db.sql("WITH taken AS (DELETE FROM log RETURNING *) SELECT line FROM taken ORDER BY id").replace('\n', " ")
    }
}

const JOB: &str = "name: load
params: {day: {type: date}, region: EU}
pre: [{connection: dw, sql_file: sql/log.sql}]
ingest: [{file: in.csv}]
publish: [{connection: dw, table: log, mode: append}, {connection: dw, table: log, mode: replace, runs_on: scheduled, needs: publish_1}]";

#[test]
fn flows_are_saved_shared_and_run() {
    let team = Team::start();
    versions_run_with_their_files_and_parameters(&team);
    shares_decide_who_does_what(&team);
    nobody_borrows_a_connection(&team);
    secrets_come_from_the_environment(&team);
    bad_files_are_refused(&team);
}

fn versions_run_with_their_files_and_parameters(team: &Team) {
    let sql = "INSERT INTO log (line) VALUES (@jobname || '/' || ${region} || '/' || ${day})";
    let files = [("sql/log.sql", sql), ("in.csv", "line\nrow\n")].map(|(path, text)| (path.into(), text.into()));
    let first = ApplyFlowRequest { name: "nightly".into(), files: files.into(), ..file(JOB) };
    let flow = team.apply(&team.ann, &first).unwrap();
    assert_eq!((flow.version, flow.access(), &flow.connections[..]), (1, Role::Editor, &["dw".to_owned()][..]));
    let declared: Vec<_> = flow.parameters.iter().map(|it| (&*it.r#type, it.default_value.as_deref())).collect();
    assert_eq!(declared, [("date", None), ("text", Some("EU"))]);
    assert_eq!(team.apply(&team.ann, &first).unwrap(), flow);

    refused(team.run(&team.ann, "nightly", &[], ""), Code::InvalidArgument, "`day` has no value");
    let day = [("day", "2027-03-01")];
    let job = team.run(&team.ann, "nightly", &day, "k").unwrap();
    assert_eq!((&*job.name, job.flow_version), ("nightly", 1));
    assert_eq!(team.logged(Ok(job.clone())), "nightly/EU/2027-03-01 row");

    let second = ApplyFlowRequest { params: pairs(&[("region", "US"), ("day", "2020-01-01")]), ..first };
    assert_eq!(team.apply(&team.ann, &second).unwrap().version, 2);
    assert_eq!(team.logged(team.run(&team.ann, "nightly", &day, "")), "nightly/US/2027-03-01 row");
    let old = team.get(&team.ann, "nightly", 1).unwrap();
    assert_eq!((old.params.len(), old.latest_version), (0, 2));
    refused(team.get(&team.ann, "nightly", 3), Code::NotFound, "1 to 2");

    // The parameter has gone, and the key still finds its job.
    team.apply(&team.ann, &file("name: nightly\npre: [{connection: dw, sql: SELECT 1}]")).unwrap();
    assert_eq!(team.run(&team.ann, "nightly", &day, "k").unwrap().id, job.id);
    refused(team.run(&team.ann, "nightly", &[], "k"), Code::AlreadyExists, &job.id);
}

fn shares_decide_who_does_what(team: &Team) {
    let job = file("name: shared\ningest: [{rows: [{a: 1}]}]");
    let list = |token: &str, page_token: &str| {
        let request = v1::ListFlowsRequest { page_size: 1, page_token: page_token.into() };
        let page = team.cluster.call(token, async |peer| peer.flows().list_flows(request.clone()).await).unwrap();
        (page.flows.into_iter().map(|flow| flow.name).collect::<String>(), page.next_page_token)
    };
    let delete = |token: &str| {
        team.cluster
            .call(token, async |peer| peer.flows().delete_flow(v1::DeleteFlowRequest { flow: named("shared") }).await)
    };
    team.apply(&team.ann, &job).unwrap();
    assert_eq!(list(&team.ann, &list(&team.ann, "").1), ("shared".into(), String::new()));
    assert_eq!(list(&team.bob, "").0, "");
    refused(team.get(&team.bob, "shared", 0), Code::NotFound, "not shared");
    refused(team.apply(&team.bob, &job), Code::AlreadyExists, "not shared");

    team.share(&team.ann, "shared", "*", Role::Viewer).unwrap();
    assert_eq!(list(&team.bob, "").0, "shared");
    refused(team.run(&team.bob, "shared", &[], ""), Code::PermissionDenied, "needs runner");
    team.share(&team.ann, "shared", "bob", Role::Runner).unwrap();
    let started = team.run(&team.bob, "shared", &[], "");
    refused(team.apply(&team.bob, &job), Code::PermissionDenied, "needs editor");
    refused(team.share(&team.bob, "shared", "bob", Role::Editor), Code::PermissionDenied, "needs editor");
    refused(delete(&team.bob), Code::PermissionDenied, "needs editor");
    refused(team.share(&team.ann, "shared", "bob", Role::Admin), Code::InvalidArgument, "viewer, runner or editor");
    delete(&team.ann).unwrap();
    refused(team.get(&team.admin, "shared", 0), Code::NotFound, "no such flow");
    assert_eq!(team.logged(started), "");
}

fn nobody_borrows_a_connection(team: &Team) {
    let job = file("name: pick\nparams: {to: }\npre: [{connection: '${to}', sql: SELECT 1}]");
    team.apply(&team.bob, &job).unwrap();
    // An admin who applies the same file does not lend it their authority.
    assert_eq!(team.apply(&team.admin, &job).unwrap().version, 1);
    refused(team.run(&team.admin, "pick", &[("to", "dw")], ""), Code::PermissionDenied, "bob may not use");
    let saved = ApplyFlowRequest { params: pairs(&[("to", "dw")]), ..job };
    refused(team.apply(&team.bob, &saved), Code::PermissionDenied, "bob may not use the connection `dw`");

    let job = file("name: left\npre: [{connection: side, sql: SELECT 1}]");
    team.apply(&team.bob, &job).unwrap();
    team.grant("side", "bob", false);
    assert!(team.get(&team.bob, "left", 0).unwrap().warnings[0].contains("written by bob"));
    refused(team.run(&team.admin, "left", &[], ""), Code::PermissionDenied, "bob may not use");
    let taken = team.apply(&team.admin, &job).unwrap();
    assert_eq!((taken.version, taken.warnings.len()), (2, 0));
    team.cluster.phaseline(&["connection", "remove", "side"]).exits(0);
    assert!(team.get(&team.bob, "left", 0).unwrap().warnings[0].contains("`side`, which has gone"));
}

fn secrets_come_from_the_environment(team: &Team) {
    let job = file(
        "name: keyed\nparams: {key: {secret: true}}\npre: [{connection: dw, sql: 'INSERT INTO log (line) VALUES (${key})'}]",
    );
    let saved = |value| team.apply(&team.ann, &ApplyFlowRequest { params: pairs(&[("key", value)]), ..job.clone() });
    refused(saved("hunter2"), Code::InvalidArgument, "${env.NAME}");
    refused(saved("${env.KEY}"), Code::InvalidArgument, "KEY is not set");
    let set = v1::SetEnvRequest { name: "KEY".into(), value: "hunter2".into() };
    team.cluster.call(&team.admin, async |peer| peer.settings().set_env(set.clone()).await).unwrap();
    assert!(!format!("{:?}", saved("${env.KEY}").unwrap()).contains("hunter2"));
    assert_eq!(team.logged(team.run(&team.ann, "keyed", &[], "")), "hunter2");
    team.cluster.phaseline(&["env", "remove", "KEY"]).exits(0);
    assert!(team.get(&team.ann, "keyed", 0).unwrap().warnings[0].contains("KEY, which has gone"));
    assert_eq!(team.logged(team.run(&team.ann, "keyed", &[("key", "given")], "")), "given");
}

fn bad_files_are_refused(team: &Team) {
    let big = ApplyFlowRequest { files: [("a.csv".into(), vec![0; 7 << 20])].into(), ..file("name: x") };
    let cases = [
        (file("pre: [{connection: nope, sql: SELECT 1, runs_on: scheduled}]"), Code::InvalidArgument, "`nope`"),
        (file("ingest: [{file: '*.csv'}]"), Code::InvalidArgument, "storage connection"),
        (file("connections: {a: 'postgres://u:pw@h/d'}"), Code::InvalidArgument, "cannot hold `connections`"),
        (file("name: 'a-${now | %Y}'"), Code::InvalidArgument, "--name"),
        (ApplyFlowRequest { name: "a\0".into(), ..file("{}") }, Code::InvalidArgument, "flow's name"),
        (big, Code::ResourceExhausted, "6 MiB"),
    ];
    for (request, code, part) in cases {
        refused(team.apply(&team.ann, &request), code, part);
    }
    team.apply(&team.ann, &file("name: daily\nparams: {day: }\ningest: [{file: '${day}.csv'}]")).unwrap();
    refused(team.run(&team.ann, "daily", &[("day", "x")], ""), Code::InvalidArgument, "storage connection");
}
