//! Changing a flow that is in use: its schedule goes on, failed ticks are redone, and nobody is locked out.

use phaseline_proto::v1;

use super::flows::{Team, named};
use super::schedules::{count, jobs, ticking};
use crate::harness::{Cluster, Output, until};

/// Arguments are split at spaces, and `~` is a space within one.
fn run_as(cluster: &Cluster, token: &str, line: &str) -> Output {
    let args: Vec<_> = line.split(' ').map(|arg| arg.replace('~', " ")).collect();
    cluster.phaseline_as(token, &cluster.folder, &args.iter().map(String::as_str).collect::<Vec<_>>())
}

impl Team {
    fn anns(&self, line: &str) -> Output {
        run_as(&self.cluster, &self.ann, line)
    }

    fn apply_text(&self, job: &str) -> Output {
        self.cluster.folder.write("job.yaml", job);
        self.anns("flow apply job.yaml")
    }
}

#[test]
fn a_flow_in_use_is_changed_safely() {
    let team = Team::start();
    the_schedule_can_run_every_version(&team);
    failed_ticks_are_redone(&team);
    scripts_and_shares_are_guarded(&team);
    sent_files_may_be_spelt_either_way(&team);
}

fn the_schedule_can_run_every_version(team: &Team) {
    let job = |params: &str| format!("name: fit\nparams: {{{params}}}\npre: [{{connection: dw, sql: SELECT 1}}]");
    team.apply_text(&job("region: EU")).exits(0);
    team.anns("flow apply job.yaml --name=").refuses(&["--name"]);
    team.anns("schedule set 0~2~*~*~* fit").refuses(&["comes before the pattern"]);
    for value in ["${now~|~%Y}", "a-${~now-1d}", "${env.KEY}"] {
        team.anns(&format!("schedule set fit @yearly -p region={value}")).refuses(&["`region` holds a token"]);
        team.anns(&format!("flow apply job.yaml -p region={value}")).refuses(&["`region` holds a token"]);
    }
    team.anns("schedule set fit @yearly -p region=${nowhere}").exits(0);
    for params in ["area: EU", "region: 1", "region: EU, day: {type: date}"] {
        team.apply_text(&job(params)).refuses(&["schedule could not run", "schedule pause fit"]);
    }
    team.apply_text(&job("region: US")).exits(0);
    team.anns("schedule pause fit").exits(0);
    team.apply_text(&job("area: EU")).exits(0);
    team.anns("schedule resume fit").refuses(&["region"]);
    team.anns("schedule set fit @yearly -p area=US").exits(0).says("next runs");

    // A parameter that is SQL makes ann answer for bob's script, and she may not use its connection.
    team.apply_text(&job("area: EU, part: {type: sql, default: '1'}")).exits(0);
    team.anns("flow share fit bob --role editor").exits(0);
    let bobs = |sql: &str, line: &str| {
        team.cluster.folder.write("b.sql", sql);
        run_as(&team.cluster, &team.bob, line)
    };
    let add = "script add fit b.sql --type post --connection side";
    bobs("SELECT ${part}", add).refuses(&["schedule could not run", "ann may not use"]);
    let id = bobs("SELECT 1", add).exits(0).stdout;
    bobs("SELECT ${part}", &format!("script change {} b.sql", id.trim())).refuses(&["schedule could not run"]);
}

fn failed_ticks_are_redone(team: &Team) {
    let job = |first: &str, second: &str| {
        let step = |value| format!("[{{connection: dw, sql: \"INSERT INTO log (line) VALUES ({value})\"}}]");
        format!("name: redo\npre: {}\npost: {}", step(first), step(second))
    };
    let backfill = |more: &str| team.anns(&format!("schedule backfill redo --from 2024-01-01 --to 2024-01-01{more}"));
    let latest = |count: usize, state: &str| {
        let all = jobs(&team.cluster, "redo");
        let id = all[0]["id"].as_str().unwrap().to_owned();
        assert_eq!((all.len(), team.cluster.wait(&id).state()), (count, state));
        id
    };
    team.apply_text(&job("oops", "oops")).exits(0);
    team.anns("schedule set redo @yearly --timezone Asia/Tokyo").exits(0);
    backfill("").exits(0);
    let first = latest(1, "failed");
    backfill("").exits(0).says("had one, failed").says("--redo-failed");
    team.anns("flow list").says("failed");
    team.anns("schedule show redo").says(&format!("failed (job {first})"));
    team.anns(&format!("rerun {first} --wait")).exits(1).says("--to 2023-12-31T15:00:00Z --redo-failed");

    team.apply_text(&job("'pre'", "oops")).exits(0);
    let mut request = v1::BackfillRequest { flow: named("redo"), redo_failed: true, ..Default::default() };
    request.from.get_or_insert_default().seconds = 1_704_034_800;
    (request.to, request.idempotency_key) = (request.from, "once".into());
    // As after a lost reply, by which time the new job has failed too.
    let [second, repeated] = [(); 2].map(|()| {
        team.cluster.call(&team.ann, async |peer| peer.schedules().backfill(request.clone()).await).unwrap();
        latest(2, "failed")
    });
    assert_eq!(second, repeated);
    team.apply_text(&job("'pre'", "${now | %F}")).exits(0);
    backfill(" --redo-failed").refuses(&[&second, "pre_1", "--force"]);
    backfill(" --redo-failed --force").exits(0).says("every step again");
    backfill(" --redo-failed --force").exits(0).says("had one");
    latest(3, "succeeded");
    assert_eq!(team.db.sql("SELECT line FROM log ORDER BY id"), "pre\npre\n2024-01-01");
}

fn scripts_and_shares_are_guarded(team: &Team) {
    let bobs = |line: &str| run_as(&team.cluster, &team.bob, line);
    team.apply_text("name: bare").exits(0);
    team.anns("flow run bare").refuses(&["no steps", "script add"]);
    team.cluster.folder.write("a.sql", "SELECT 1;\nSELEC 2");
    let draft = "bare a.sql --type post --connection dw";
    team.anns(&format!("script validate {draft}")).exits(2).says("a.sql for the flow bare").says("a.sql:2");
    let id = team.anns(&format!("script add {draft}")).exits(0).stdout;
    assert_eq!(team.anns(&format!("script add {draft}")).exits(0).says("already").stdout, id);
    team.anns(&format!("script add {draft} --runs-on manual")).refuses(&["twice"]);

    team.anns("flow unshare bare ann").refuses(&["without an editor"]);
    team.anns("flow share bare ann --role runner").refuses(&["without an editor"]);
    team.anns("flow share bare bob --role editor").exits(0);
    assert!(!team.anns("flow share bare bob").exits(0).stdout.contains("viewer"));
    team.anns("flow unshare bare ann").exits(0);
    bobs("schedule set bare @yearly").refuses(&["bob may not use"]);
    bobs("flow delete bare").refuses(&["delete script", "bob may not use"]);
    team.grant("dw", "bob", true);
    bobs("flow delete bare").exits(0);
}

fn sent_files_may_be_spelt_either_way(team: &Team) {
    for (written, sent) in [("./", ""), ("", "./")] {
        let job = format!(
            "pre: [{{connection: dw, sql_file: {written}a.sql}}]
ingest: [{{name: one, file: {written}in/a.csv}}, {{name: many, file: '{written}in/*.csv'}}]
publish: [{{connection: dw, table: log, mode: append, input: many}}]"
        );
        let content = |(path, text): (&str, &str)| {
            (format!("{sent}{path}"), v1::File { source: Some(v1::file::Source::Content(text.into())) })
        };
        let files = [("a.sql", "DELETE FROM log"), ("in/a.csv", "line\na\n"), ("in/b.csv", "line\nb\n")];
        let request = v1::SubmitJobRequest { document: job, files: files.map(content).into(), ..Default::default() };
        let started = team.cluster.call(&team.ann, async |peer| peer.jobs().submit_job(request.clone()).await);
        assert_eq!(team.logged(started), "a b");
    }
}

#[test]
fn ticks_queue_behind_a_backfill_and_a_delete_cancels_both() {
    let cluster = Cluster::start(1, 1);
    let db = ticking(&cluster);
    let run = |line| run_as(&cluster, cluster.setting("ADMIN_TOKEN"), line).exits(0);
    run("schedule set ticks 0~0~29~2~* --overlap skip -p nap=600");
    run("schedule backfill ticks --from 2016-01-01 --to 2024-12-31");
    run("schedule set ticks *~*~*~*~*~* --overlap skip");
    until("three ticks behind the backfill", || jobs(&cluster, "ticks").len() >= 6);
    assert!(!run("audit --action schedule.skip").stdout.contains("had not ended"));

    let listed = jobs(&cluster, "ticks");
    let ids: Vec<_> = listed.iter().map(|job| job["id"].as_str().unwrap()).collect();
    cluster.phaseline(&["cancel", ids[0], ids[1]]).exits(0);
    assert_eq!([cluster.wait(ids[0]).state(), cluster.wait(ids[1]).state()], ["cancelled"; 2]);
    run("flow delete ticks");
    assert_eq!(cluster.state.sql("SELECT id FROM jobs WHERE finished_at IS NULL"), ids[ids.len() - 1]);
    cluster.phaseline(&["cancel", ids[ids.len() - 1]]).exits(0);
    assert_eq!(count(&db, "default"), 0);
}
