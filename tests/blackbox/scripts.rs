//! SQL scripts that are attached to flows.

use phaseline_proto::v1::{self, Role, RunsOn, ScriptFields, ScriptType, SqlScript, State};
use tonic::{Code, Status};

use super::flows::{Team, file, named, refused};

const JOB: &str = "name: load
params: {region: EU, filter: {type: sql, default: 'true'}}
pre:
  - {connection: dw, sql: \"SELECT pg_sleep(0.2); INSERT INTO log (line) VALUES ('own')\"}
  - {connection: dw, sql: SELECT 1, runs_on: scheduled}
ingest: [{rows: [{line: row}]}]
publish: [{connection: dw, table: log, mode: append}]";

fn logs(line: &str) -> String {
    format!("INSERT INTO log (line) VALUES ({line})")
}

fn sql(text: &str) -> ScriptFields {
    ScriptFields { sql: Some(text.into()), ..Default::default() }
}

impl Team {
    fn script(&self, flow: &str, connection: &str, kind: ScriptType, text: &str) -> ScriptFields {
        let list = self
            .cluster
            .call(&self.admin, async |peer| peer.connections().list_connections(v1::ListConnectionsRequest {}).await);
        let connection_id = list.unwrap().connections.iter().find(|it| it.name == connection).map(|it| it.id);
        let flow_id = Some(self.get(&self.admin, flow, 0).unwrap().id);
        ScriptFields { flow_id, connection_id, r#type: Some(kind.into()), ..sql(text) }
    }

    fn create(&self, token: &str, fields: &ScriptFields, key: &str) -> Result<SqlScript, Status> {
        let request = v1::CreateScriptRequest { script: Some(fields.clone()), idempotency_key: key.into() };
        self.cluster.call(token, async |peer| peer.scripts().create_script(request.clone()).await)
    }

    fn update(&self, token: &str, id: i64, fields: ScriptFields) -> Result<SqlScript, Status> {
        let request = v1::UpdateScriptRequest { id, script: Some(fields) };
        self.cluster.call(token, async |peer| peer.scripts().update_script(request.clone()).await)
    }

    fn delete(&self, token: &str, id: i64) -> Result<(), Status> {
        self.cluster.call(token, async |peer| peer.scripts().delete_script(v1::DeleteScriptRequest { id }).await)
    }

    fn list(&self, token: &str, flow_id: i64, limit: u32, offset: u32) -> v1::ListScriptsResponse {
        let request = v1::ListScriptsRequest { flow_id, limit: Some(limit), offset };
        self.cluster.call(token, async |peer| peer.scripts().list_scripts(request).await).unwrap()
    }

    /// Runs a past tick of a schedule that is paused.
    fn tick(&self, day: i64) -> Result<v1::Job, Status> {
        let mut request = v1::BackfillRequest { flow: named("load"), ..Default::default() };
        request.from.get_or_insert_default().seconds = 1_700_006_400 + day * 86_400;
        request.to = request.from;
        let made = self.cluster.call(&self.admin, async |peer| peer.schedules().backfill(request.clone()).await);
        made.map(|mut made| made.jobs.remove(0))
    }
}

#[test]
fn scripts_are_part_of_their_flow() {
    let team = Team::start();
    team.apply(&team.ann, &file(JOB)).unwrap();
    let schedule = Some(v1::Schedule { cron: "0 0 * * *".into(), paused: true, ..Default::default() });
    let set = v1::SetScheduleRequest { flow: named("load"), schedule };
    team.cluster.call(&team.ann, async |peer| peer.schedules().set_schedule(set.clone()).await).unwrap();
    scripts_run_in_their_phase(&team);
    bad_scripts_are_refused(&team);
    nobody_borrows_through_a_script(&team);
    edits_at_once_lose_nothing(&team);
}

fn scripts_run_in_their_phase(team: &Team) {
    let fields = team.script("load", "dw", ScriptType::Pre, &logs("${region}"));
    let pre = team.create(&team.ann, &fields, "k").unwrap();
    assert_eq!(team.create(&team.ann, &fields, "k").unwrap(), pre);
    let fields = team.script("load", "dw", ScriptType::Post, &logs("'nightly'"));
    refused(team.create(&team.ann, &fields, "k"), Code::AlreadyExists, "new key");
    let post = team.create(&team.ann, &ScriptFields { runs_on: Some(RunsOn::Scheduled.into()), ..fields }, "").unwrap();
    assert_eq!(team.logged(team.run(&team.ann, "load", &[("region", "US")], "")), "own US row");
    assert_eq!(team.logged(team.tick(0)), "own EU row nightly");

    let broken = team.update(&team.ann, pre.id, sql("SELECT 1;\nSELECT oops")).unwrap();
    assert_eq!((broken.r#type(), broken.created_at), (ScriptType::Pre, pre.created_at));
    let job = team.wait(&team.run(&team.ann, "load", &[], "").unwrap());
    let step = job.steps().find(|step| step.name == format!("script_{}", pre.id)).unwrap();
    assert_eq!((job.state(), job.flow_version, step.error.as_ref().unwrap().line), (State::Failed, 4, 2));
    team.db.sql("DELETE FROM log");

    let page = team.list(&team.ann, 0, 1, 1);
    assert_eq!((page.count, &page.scripts[..]), (2, std::slice::from_ref(&post)));
    assert_eq!(team.list(&team.bob, 0, 10, 0).count, 0);
    refused(team.delete(&team.bob, pre.id), Code::NotFound, "no such script");
    team.update(&team.ann, post.id, sql(&logs("${region}"))).unwrap();
    refused(team.apply(&team.ann, &file("name: load")), Code::InvalidArgument, &format!("script_{}:1:", post.id));
    [pre.id, post.id].into_iter().for_each(|id| team.delete(&team.ann, id).unwrap());
    assert_eq!(team.get(&team.ann, "load", 2).unwrap().scripts, [pre]);
}

fn bad_scripts_are_refused(team: &Team) {
    let good = team.script("load", "dw", ScriptType::Post, "SELECT 1");
    let with = |text: &str| ScriptFields { sql: Some(text.into()), ..good.clone() };
    let cases = [
        (with("SELECT 1;\nSELECT 'open"), Code::InvalidArgument, "script:2:8"),
        (with("SELECT ${nope}"), Code::InvalidArgument, "nope"),
        (with(" "), Code::InvalidArgument, "no statement"),
        (with("SELECT '\0'"), Code::InvalidArgument, "NUL"),
        (with(&" ".repeat(2 << 20)), Code::ResourceExhausted, "1 MiB"),
        (ScriptFields { r#type: None, ..good.clone() }, Code::InvalidArgument, "pre or post"),
        (ScriptFields { connection_id: Some(999), ..good.clone() }, Code::NotFound, "connection 999"),
        (ScriptFields { flow_id: Some(0), ..good.clone() }, Code::NotFound, "flow 0"),
    ];
    for (fields, code, part) in cases {
        refused(team.create(&team.ann, &fields, ""), code, part);
    }
    let checks = [
        (with(&logs("${region}")), State::Succeeded),
        (ScriptFields { flow_id: None, ..with("SELEC 1") }, State::Failed),
    ];
    for (fields, state) in checks {
        let job = team.cluster.call(&team.ann, async |peer| peer.scripts().validate_script(fields.clone()).await);
        assert_eq!(team.wait(&job.unwrap()).steps().map(|step| step.state()).collect::<Vec<_>>(), [state]);
    }
    assert_eq!(team.db.sql("SELECT count(*) FROM log"), "0");

    let kept = team.create(&team.ann, &good, "").unwrap();
    team.cluster.phaseline(&["settings", "set", "sql-scripts", "off"]).exits(0);
    refused(team.create(&team.ann, &good, ""), Code::PermissionDenied, "turned off");
    refused(team.update(&team.ann, kept.id, sql("SELECT 2")), Code::PermissionDenied, "turned off");
    refused(team.apply(&team.ann, &file(JOB)), Code::PermissionDenied, "turned off");
    team.delete(&team.ann, kept.id).unwrap();
    team.cluster.phaseline(&["settings", "set", "sql-scripts", "on"]).exits(0);
}

fn nobody_borrows_through_a_script(team: &Team) {
    let (on_dw, on_side) = ["dw", "side"].map(|name| team.script("load", name, ScriptType::Post, &logs("'x'"))).into();
    team.share(&team.ann, "load", "bob", Role::Runner).unwrap();
    refused(team.create(&team.bob, &on_side, ""), Code::PermissionDenied, "needs editor");
    team.share(&team.ann, "load", "bob", Role::Editor).unwrap();
    let (anns, bobs) = (team.create(&team.ann, &on_dw, "").unwrap(), team.create(&team.bob, &on_side, "").unwrap());
    let denied = "bob may not use the connection `dw`";
    refused(team.create(&team.bob, &on_dw, ""), Code::PermissionDenied, denied);
    refused(team.update(&team.bob, anns.id, on_side), Code::PermissionDenied, denied);
    refused(team.update(&team.bob, bobs.id, on_dw), Code::PermissionDenied, denied);
    refused(team.delete(&team.bob, anns.id), Code::PermissionDenied, denied);
    refused(team.update(&team.bob, bobs.id, sql("TABLE @pipelinedata()")), Code::PermissionDenied, denied);
    assert_eq!(team.logged(team.tick(1)), "own row x x");
    refused(team.run(&team.ann, "load", &[], ""), Code::PermissionDenied, "ann may not use the connection `side`");

    // Ann writes the parameter's default, and with it a part of Bob's script.
    team.update(&team.bob, bobs.id, sql("SELECT 1 WHERE ${filter}")).unwrap();
    refused(team.tick(2), Code::PermissionDenied, "ann may not use the connection `side`");

    team.update(&team.bob, bobs.id, sql("SELECT 1")).unwrap();
    team.grant("side", "bob", false);
    team.update(&team.admin, bobs.id, ScriptFields { vendor: Some("postgres".into()), ..Default::default() }).unwrap();
    refused(team.run(&team.admin, "load", &[], ""), Code::PermissionDenied, "bob may not use the connection `side`");
    team.cluster.phaseline(&["connection", "remove", "side"]).exits(0);
    assert!(team.get(&team.ann, "load", 0).unwrap().warnings[0].starts_with(&format!("script {} uses", bobs.id)));
    team.delete(&team.ann, bobs.id).unwrap();
}

fn edits_at_once_lose_nothing(team: &Team) {
    let flow = team.apply(&team.ann, &file("name: bare")).unwrap();
    let fields = team.script("bare", "dw", ScriptType::Pre, &logs("'a'"));
    std::thread::scope(|scope| {
        for number in 0..4 {
            scope.spawn(|| team.create(&team.ann, &fields, "").unwrap());
            scope.spawn(|| team.create(&team.ann, &fields, "once").unwrap());
            scope.spawn(move || team.apply(&team.ann, &file(&format!("name: bare\npriority: {number}"))).unwrap());
        }
    });
    let after = team.get(&team.ann, "bare", 0).unwrap();
    assert_eq!((after.version, after.scripts.len()), (10, 5));

    let stranger = team.list(&team.ann, 0, 1, 0).scripts[0].id;
    team.update(&team.ann, stranger, ScriptFields { flow_id: Some(flow.id), ..Default::default() }).unwrap();
    assert_eq!(
        (team.list(&team.ann, flow.id, 0, 0).count, team.get(&team.ann, "load", 0).unwrap().scripts.len()),
        (6, 0)
    );
    assert_eq!(team.logged(team.run(&team.ann, "bare", &[], "")), "a a a a a x");
}
