//! Receipts and settling, on every database.

use phaseline_drivers::{Commit, Settlement};
use phaseline_spec::plan::Access::{Autocommit, Transaction};
use phaseline_values::{Effect, Result};

use crate::harness::{Db, Try, assert_says, databases, on_databases, on_every_database};
use crate::spelling::series;

pub const COUNTER: &str = "CREATE TABLE counter (n int); INSERT INTO counter VALUES (0)";
pub const COUNT: &str = "UPDATE counter SET n = n + 1";
pub const VOID: Settlement = Settlement::Void { rows_committed: false };

on_every_database!(
    a_committed_attempt_settles_with_its_report,
    a_settled_attempt_can_never_commit,
    a_step_commits_once_in_each_generation,
    settling_races_a_commit,
    pruning_keeps_voids_and_newer_jobs,
    a_settler_never_creates_the_table,
    many_first_steps_create_the_table_at_once,
    a_script_cannot_redirect_its_receipt,
    survives_the_table_being_dropped,
);
on_databases!([postgres, sqlite]: a_script_that_drops_the_table_does_not_commit_unnoticed, a_repeat_that_trips_over_the_first_is_settled);

impl Db {
    pub async fn settle(&self, attempt: &Try) -> Result<Settlement> {
        self.databases.settle(&self.url, &attempt.key).await
    }

    pub async fn counted(&self) -> String {
        self.sql("SELECT n FROM counter").await
    }

    fn drop_receipts(&self) -> &'static str {
        let usual = self.pick("DROP SCHEMA _phaseline CASCADE", "DROP TABLE _phaseline_receipts");
        let tsql = "DROP VIEW _phaseline.own_receipts; DROP TABLE _phaseline.receipts";
        self.pick_other(usual, tsql, "DROP TABLE phaseline_receipts")
    }

    pub fn receipts(&self) -> &'static str {
        let usual = self.pick("_phaseline.receipts", "_phaseline_receipts");
        self.pick_other(usual, "_phaseline.receipts", "phaseline_receipts")
    }
}

pub fn committed(report: &str) -> Result<Settlement> {
    Ok(Settlement::Committed(report.into()))
}

async fn a_committed_attempt_settles_with_its_report(db: &Db) {
    let (attempt, report) = (Try::new(), "{\"path\": \"a'b\\c%41\0 é😀\n\"}");
    let work = db.started(&attempt, COUNTER).await;
    assert_eq!(work.no_receipt(), None);
    work.commit(report).await.unwrap();
    for _ in 0..2 {
        assert_eq!(db.settle(&attempt).await, committed(report));
    }
}

async fn a_settled_attempt_can_never_commit(db: &Db) {
    db.sql(COUNTER).await;
    let paused = Try::new();
    let mut work = db.open(Transaction, &paused).await.unwrap();
    for _ in 0..2 {
        assert_eq!(db.settle(&paused).await, Ok(VOID));
    }
    db.script(&mut work, COUNT, None).await.unwrap();
    let failure = work.commit("").await.unwrap_err();
    assert_eq!((failure.effect, db.counted().await.as_str()), (Effect::None, "0"));
    assert_says(failure, &["given up"]);
    assert_eq!(db.attempt(Transaction, &paused.again(), COUNT).await, Ok(Commit::Done));
}

async fn a_step_commits_once_in_each_generation(db: &Db) {
    db.sql(COUNTER).await;
    let first = Try::new();
    assert_eq!(db.attempt(Transaction, &first, COUNT).await, Ok(Commit::Done));
    assert_eq!(db.started(&first.again(), COUNT).await.commit("other").await, Ok(Commit::AlreadyDone("1".into())));
    assert_eq!(db.settle(&first.again()).await, committed("1"));
    assert_eq!(db.counted().await, "1");

    let mut rerun = first.again();
    rerun.key.generation = 1;
    assert_eq!(db.settle(&rerun).await, Ok(VOID));
    assert_eq!(db.attempt(Transaction, &rerun.again(), COUNT).await, Ok(Commit::Done));
    assert_eq!(db.counted().await, "2");
}

async fn a_repeat_that_trips_over_the_first_is_settled(db: &Db) {
    let first = Try::new();
    let repeat = first.again();
    db.attempt(Transaction, &first, COUNTER).await.unwrap();
    assert_eq!(db.attempt(Transaction, &repeat, COUNTER).await.unwrap_err().effect, Effect::Unknown);
    assert_eq!(db.settle(&repeat).await, committed("1"));
}

async fn settling_races_a_commit(db: &Db) {
    db.step(Transaction, COUNTER).await.unwrap();
    let (mut random, mut commits) = (fastrand::Rng::with_seed(3), 0);
    for _ in 0..db.rounds(30) {
        let attempt = Try::new();
        let [pause, wait] = [(); 2].map(|()| tokio::time::sleep(std::time::Duration::from_millis(random.u64(..8))));
        let working = async {
            let mut work = db.open(Transaction, &attempt).await?;
            db.script(&mut work, COUNT, None).await?;
            pause.await;
            work.commit("1").await
        };
        let settling = async {
            wait.await;
            db.settle(&attempt).await.unwrap()
        };
        match tokio::join!(working, settling) {
            (Ok(_), settlement) => assert_eq!(Ok(settlement), committed("1")),
            (Err(failure), Settlement::Committed(_)) => assert_eq!(failure.effect, Effect::Unknown),
            (Err(_), settlement) => assert_eq!(settlement, VOID),
        }
        commits += i32::from(db.settle(&attempt).await != Ok(VOID));
        assert_eq!(db.counted().await, commits.to_string());
    }
}

async fn pruning_keeps_voids_and_newer_jobs(db: &Db) {
    assert_eq!(db.databases.prune_receipts(&db.url, "here", "z").await, Ok(0));
    let [old, void, mut foreign, new] = [(); 4].map(|()| Try::new());
    foreign.key.installation = "elsewhere".into();
    for attempt in [&old, &foreign, &new] {
        db.attempt(Transaction, attempt, "SELECT 1").await.unwrap();
    }
    db.settle(&void).await.unwrap();
    let (receipts, numbers, no) = (db.receipts(), series(db, "6000"), db.pick("false", "0"));
    let job = db.pick_other("'00' || n", "concat('00', n)", "'00' || n");
    db.sql(&format!(
        "INSERT INTO {receipts} (job, step, part, token, generation, voided, version, installation, project, report)
         SELECT {job}, 's', 0, 't', 0, {no}, 1, 'here', 'default', '' FROM ({numbers}) c"
    ))
    .await;
    assert_eq!(db.databases.prune_receipts(&db.url, "here", &new.key.job).await, Ok(6001));
    assert_eq!(db.sql(&format!("SELECT count(*) FROM {receipts}")).await, "3");
    assert_says(db.attempt(Transaction, &void, "SELECT 1").await.unwrap_err(), &["given up"]);
}

async fn a_settler_never_creates_the_table(db: &Db) {
    for setup in ["", COUNTER] {
        if !setup.is_empty() {
            db.step(Autocommit, setup).await.unwrap();
        }
        for _ in 0..2 {
            assert!(matches!(db.settle(&Try::new()).await, Ok(Settlement::InDoubt(_))));
        }
    }
}

async fn many_first_steps_create_the_table_at_once(db: &Db) {
    let opening = (0..12).map(|_| async {
        let Try { key, stop, log } = Try::new();
        let attempt = phaseline_drivers::Attempt { key, stop, observer: log, zone: jiff::tz::TimeZone::UTC };
        let work = databases(false).open(&db.url, Transaction, attempt).await.unwrap();
        assert_eq!(work.no_receipt(), None);
        assert_eq!(work.commit("").await, Ok(Commit::Done));
    });
    futures::future::join_all(opening).await;
}

async fn a_script_cannot_redirect_its_receipt(db: &Db) {
    let tricks: &[&str] = db.pick3(
        &[
            "DROP SCHEMA public CASCADE; SET search_path = ''",
            "CREATE TEMP TABLE own_receipts (LIKE _phaseline.own_receipts); CREATE TEMP TABLE receipts ()",
            "SET ROLE pg_monitor; SET row_security = off",
            "SET SESSION AUTHORIZATION pg_monitor",
            "SET client_encoding = 'SJIS'; SET standard_conforming_strings = off",
            "SET statement_timeout = '2s'; SET lock_timeout = 1; SET synchronous_commit = off",
        ],
        &["CREATE TEMP TABLE _phaseline_receipts AS SELECT * FROM main._phaseline_receipts", "PRAGMA query_only = ON"],
        &[
            "USE mysql",
            "CREATE TEMPORARY TABLE _phaseline_receipts (n int)",
            "SET NAMES sjis; SET sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES', completion_type = 'RELEASE'",
        ],
    );
    let tsql = ["USE master", "SET NOCOUNT ON; SET ROWCOUNT 1", "SET QUOTED_IDENTIFIER OFF; SET ANSI_NULLS OFF"];
    for sql in db.pick_other(tricks, &tsql, &["ALTER SESSION SET CURRENT_SCHEMA = SYSTEM"]) {
        let attempt = Try::new();
        db.started(&attempt, sql).await.commit("é\\'").await.expect(sql);
        assert_eq!(db.settle(&attempt).await, committed("é\\'"), "{sql}");
    }
}

async fn survives_the_table_being_dropped(db: &Db) {
    db.step(Transaction, COUNTER).await.unwrap();
    let attempt = Try::new();
    let mut work = db.open(Transaction, &attempt).await.unwrap();
    db.sql(db.drop_receipts()).await;
    db.script(&mut work, COUNT, None).await.unwrap();
    let failure = work.commit("").await.unwrap_err();
    assert_eq!((failure.transient, failure.effect, db.counted().await.as_str()), (true, Effect::None, "0"));
    let retry = attempt.again();
    db.attempt(Transaction, &retry, COUNT).await.unwrap();
    assert_eq!(db.settle(&retry).await, committed("1"));

    db.step(Autocommit, db.drop_receipts()).await.unwrap();
    assert_eq!(db.step(Transaction, COUNT).await, Ok(Commit::Done));
}

async fn a_script_that_drops_the_table_does_not_commit_unnoticed(db: &Db) {
    db.sql(COUNTER).await;
    let (attempt, sql) = (Try::new(), format!("{COUNT}; {}", db.drop_receipts()));
    let failure = db.attempt(Transaction, &attempt, &sql).await.unwrap_err();
    assert_eq!((failure.transient, failure.effect, db.counted().await.as_str()), (true, Effect::None, "0"));

    let retry = db.started(&attempt.again(), &sql).await;
    assert_says(retry.no_receipt().unwrap(), &["removes the receipt table"]);
    retry.commit("").await.unwrap();
    let next = Try::new();
    db.attempt(Transaction, &next, COUNT).await.unwrap();
    assert_eq!((db.settle(&next).await, db.counted().await.as_str()), (committed("1"), "2"));
}
