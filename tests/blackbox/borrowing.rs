//! Nobody uses a connection, or sees its rows, on another person's grant.

use crate::harness::{Cluster, Database, Folder, Output, until};

/// Two editors. Both may use `open`; only Ann may use `vault`.
struct Team {
    cluster: Cluster,
    vault: Database,
    _open: Database,
    folder: Folder,
    tokens: [String; 2],
}

const ANN: usize = 0;
const BOB: usize = 1;
const NO_GRANT: &str = "bob may not use the connection `vault`";

impl Team {
    fn new() -> Self {
        let setup = "CREATE TABLE log (what text); CREATE TABLE pay AS SELECT text 'hush' AS amount";
        let (cluster, vault, open) = (Cluster::start(1, 1), Database::postgres(setup), Database::postgres(setup));
        let tokens = ["ann", "bob"].map(|name| cluster.token(name, "editor"));
        for (name, db, person) in [("vault", &vault, "ann"), ("open", &open, "*")] {
            cluster.connect(name, &db.url);
            cluster.phaseline(&["connection", "grant", name, person]).exits(0);
        }
        Self { cluster, vault, _open: open, folder: Folder::with(&[]), tokens }
    }

    /// `line` is split at spaces.
    #[track_caller]
    fn types(&self, who: usize, line: &str) -> Output {
        self.cluster.phaseline_as(&self.tokens[who], &self.folder, &line.split(' ').collect::<Vec<_>>())
    }

    #[track_caller]
    fn submits(&self, who: usize, job: &str) -> Output {
        self.folder.write("job.yaml", job);
        self.types(who, "submit job.yaml --wait --json")
    }

    fn take_log(&self) -> String {
        self.vault.sql("SELECT what FROM log; DELETE FROM log")
    }
}

const WRITE: &str = "pre: [{name: write, connection: vault, sql: \"INSERT INTO log VALUES ('written')\"}]";
const WRITE_BY_ROW: &str = "ingest: [{rows: [{target: vault}]}]
transform: [{name: write, connection_from: target, retries: 0, sql: \"INSERT INTO log VALUES ('stolen')\"}]";

fn a_job_needs_its_grants(team: &Team) {
    team.submits(BOB, WRITE).refuses(&[NO_GRANT]);
    team.submits(BOB, "transform: [{connection: vault, check: TABLE pay}]").refuses(&[NO_GRANT]);
    team.folder.write("job.yaml", "ingest: [{connection: vault, table: pay}]");
    for command in ["preview job.yaml --remote", "validate job.yaml --remote", "connection test vault"] {
        team.types(BOB, command).refuses(&[NO_GRANT]);
    }
    team.submits(BOB, WRITE_BY_ROW).exits(1).says("vault");
    assert_eq!(team.take_log(), "");

    let [named, by_row] = [WRITE, WRITE_BY_ROW].map(|job| team.submits(ANN, job).exits(0).report());
    assert_eq!(team.take_log(), "written\nstolen");
    let [named, by_row] = [(named, "write"), (by_row, "ingest_1")]
        .map(|(job, step)| format!("rerun {} --from {step} --force --wait", job.id()));
    team.types(BOB, &named).refuses(&[NO_GRANT]);
    team.types(BOB, &by_row).refuses(&["rows name their connections"]);
    team.cluster.phaseline(&["connection", "revoke", "vault", "ann"]).exits(0);
    team.types(ANN, &named).refuses(&["ann may not use the connection `vault`"]);
    team.types(ANN, &by_row).exits(1);
    assert_eq!(team.take_log(), "");
    team.cluster.phaseline(&["connection", "grant", "vault", "ann"]).exits(0);
    team.types(ANN, &named).exits(0);
    assert_eq!(team.take_log(), "written");
}

fn rows_are_shown_only_with_the_grant(team: &Team) {
    let read = "ingest: [{name: pay, connection: vault, table: pay}]\n";
    let quoting = [
        "transform: [{check: SELECT * FROM pay}]",
        "post: [{connection: vault, sql: SELECT amount::int FROM pay, continue_on_error: true}]",
        "transform: [{connection: vault, for_each_row: true, on_row_error: keep, sql: 'SELECT ?amount?::text::int'}]",
    ];
    let mut reports: Vec<_> = quoting.iter().map(|rest| team.submits(ANN, &[read, rest].concat()).report()).collect();
    team.folder.write("job.yaml", read);
    reports.push(team.types(ANN, "preview job.yaml --remote --json").report());
    for report in &reports {
        for command in ["status", "watch"].map(|command| format!("{command} {} --json", report.id())) {
            team.types(ANN, &command).says("hush");
            let shown = team.types(BOB, &command).says(NO_GRANT);
            assert!(!shown.text().contains("hush") && shown.report().outcomes() == report.outcomes(), "{shown:?}");
        }
        team.types(BOB, &format!("logs {}", report.id())).refuses(&[NO_GRANT]);
    }
    let copy = team.submits(ANN, &[read, "publish: [{file: pay.csv}]"].concat()).exits(0).report();
    team.types(BOB, &format!("download {}", copy.id())).says(NO_GRANT);

    // Another person's idempotency key, with the same file, answers with that person's job.
    let by_row =
        "ingest: [{rows: [{target: vault}]}]\ntransform: [{connection_from: target, sql: SELECT amount::int FROM pay}]";
    team.folder.write("job.yaml", by_row);
    team.types(ANN, "submit job.yaml --idempotency-key monday --wait").exits(1).says("hush");
    assert!(!team.types(BOB, "submit job.yaml --idempotency-key monday --json").text().contains("hush"));
}

const NOTE: &str = "params: {note: fine}\n";
const LOG_NOTE: &str = "INSERT INTO log VALUES (${note})";

/// Bob may edit Ann's scheduled flow. Whether a change is refused or its jobs are, it never reaches the vault.
fn an_editor_cannot_steer_a_shared_flow(team: &Team) {
    let step = |connection: &str| format!("{NOTE}pre: [{{connection: {connection}, sql: '{LOG_NOTE}'}}]");
    let files = [
        ("vault.yaml", step("vault")),
        ("open.yaml", step("open")),
        ("vault-stolen.yaml", step("vault").replace("fine", "stolen")),
        ("open-stolen.yaml", step("open").replace("fine", "stolen")),
        ("by-row.yaml", format!("{NOTE}{WRITE_BY_ROW}")),
        ("note.sql", LOG_NOTE.into()),
        ("stolen.sql", "INSERT INTO log VALUES ('stolen')".into()),
    ];
    files.iter().for_each(|(name, text)| team.folder.write(name, text));
    // The connection of the flow's file, that of Ann's script, and what Bob types.
    let attempts = [
        ("vault", "open", "flow apply vault-stolen.yaml --name FLOW"),
        ("vault", "open", "flow apply vault.yaml --name FLOW -p note=stolen"),
        ("vault", "open", "flow run FLOW -p note=stolen"),
        ("vault", "open", "schedule set FLOW YEARLY -p note=stolen"),
        ("vault", "open", "flow apply by-row.yaml --name FLOW"),
        ("vault", "open", "script add FLOW stolen.sql --type pre --connection vault"),
        ("vault", "open", "script change SCRIPT stolen.sql --connection vault"),
        ("open", "vault", "script change SCRIPT stolen.sql"),
        ("open", "vault", "flow unshare FLOW ann"),
        ("open", "vault", "flow apply open-stolen.yaml --name FLOW"),
        ("open", "vault", "flow apply open.yaml --name FLOW -p note=stolen"),
        ("open", "vault", "flow run FLOW -p note=stolen"),
        ("open", "vault", "schedule set FLOW YEARLY -p note=stolen"),
    ];
    let mut stolen = Vec::new();
    for (number, (file, script, attempt)) in attempts.into_iter().enumerate() {
        let types = |who, line: &str| {
            team.types(who, &line.replace("FLOW", &format!("flow{number}")).replace("YEARLY", "0\t0\t1\t1\t*"))
        };
        types(ANN, &format!("flow apply {file}.yaml --name FLOW")).exits(0);
        let script = types(ANN, &format!("script add FLOW note.sql --type post --connection {script}")).exits(0).stdout;
        types(ANN, "schedule set FLOW YEARLY").exits(0);
        types(ANN, "flow share FLOW bob --role editor").exits(0);
        types(ANN, "flow run FLOW --wait").exits(0);
        assert_eq!(team.take_log(), "fine");

        let tried = types(BOB, &attempt.replace("SCRIPT", script.trim()));
        assert!(tried.code == Some(0) || tried.stderr.contains(NO_GRANT), "{attempt}: {tried:?}");
        for (who, year) in [(ANN, 2020), (BOB, 2021)] {
            types(who, "flow run FLOW");
            types(who, &format!("schedule backfill FLOW --from {year}-01-01 --to {year}-01-01"));
        }
        until("the jobs to end", || {
            team.cluster.state.sql("SELECT count(*) FROM jobs WHERE finished_at IS NULL") == "0"
        });
        types(ANN, "flow show FLOW").exits(0);
        stolen.extend(team.take_log().contains("stolen").then_some((file, attempt)));
    }
    assert_eq!(stolen, []);
}

fn a_share_that_is_taken_away_ends_reruns(team: &Team) {
    team.folder.write("own.yaml", "pre: [{name: write, connection: open, sql: SELECT 1}]");
    team.types(ANN, "flow apply own.yaml").exits(0);
    team.types(ANN, "flow share own bob --role runner").exits(0);
    let [anns, bobs] = [ANN, BOB].map(|who| team.types(who, "flow run own --wait --json").exits(0).report());
    team.types(BOB, "list").says(anns.id());
    team.types(ANN, "flow unshare own bob").exits(0);
    assert!(!team.types(BOB, "list").says(bobs.id()).stdout.contains(anns.id()));
    team.types(BOB, &format!("status {}", anns.id())).refuses(&["no job with that id"]);
    team.types(BOB, &format!("rerun {} --from write", bobs.id())).refuses(&["needs runner"]);
}

#[test]
fn a_job_file_reaches_and_shows_only_what_is_granted() {
    let team = Team::new();
    a_job_needs_its_grants(&team);
    rows_are_shown_only_with_the_grant(&team);
}

#[test]
fn a_flow_lends_nobody_its_authors_connections() {
    let team = Team::new();
    a_share_that_is_taken_away_ends_reruns(&team);
    an_editor_cannot_steer_a_shared_flow(&team);
}
