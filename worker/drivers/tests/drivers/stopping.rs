//! A stopped attempt's query ends on the server, and its outcome is told truly.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use phaseline_drivers::Commit;
use phaseline_spec::plan::Access::{Autocommit, Read, Transaction};
use phaseline_spec::plan::WriteMode;
use phaseline_spec::sql::Dialect;
use phaseline_values::{Effect, Failure, FailureKind};
use tokio::time::sleep;

use crate::harness::{Db, Try, on_every_database, target};
use crate::mysql;
use crate::proxy::{Fault, Proxy};
use crate::rows::{Blocked, Collected, csv};
use crate::spelling::series;

const ENDLESS_ROWS: &str = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT n FROM c";
pub const ENDLESS_BATCH: &str = "DECLARE @n int = 0 WHILE 1 = 1 SET @n = 1 - @n";
const SWALLOWS: &str =
    "DO $$ BEGIN LOOP BEGIN PERFORM pg_sleep(60); EXCEPTION WHEN query_canceled THEN NULL; END; END LOOP; END $$";
pub const SLEEPERS: &str =
    "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()";
const BUSY: &str = "SELECT count(*) FROM pg_stat_activity WHERE xact_start IS NOT NULL AND datname = current_database()
                    AND application_name = 'phaseline' AND query NOT LIKE 'DISCARD%'";

on_every_database!(
    stops_a_running_query,
    stops_whenever_the_signal_comes,
    stops_between_the_script_and_its_commit,
    stops_behind_a_blocked_sink,
    stops_a_load_whose_source_is_silent,
    stops_a_wait_for_a_lock,
    dropped_work_does_not_run_on,
);
crate::redshift::on_redshift!(
    stops_a_running_query,
    stops_between_the_script_and_its_commit,
    stops_behind_a_blocked_sink,
    stops_a_load_whose_source_is_silent,
    stops_a_wait_for_a_lock,
    dropped_work_does_not_run_on,
);

fn slow(db: &Db) -> String {
    let counts = format!("SELECT count(*) FROM ({ENDLESS_ROWS})");
    let usual = db.pick3("SELECT pg_sleep(60)", &counts, "SET @slept = SLEEP(60)");
    db.pick_other(usual, ENDLESS_BATCH, "BEGIN LOOP NULL; END LOOP; END;\n/\nSELECT 1").into()
}

async fn under_way(db: &Db) {
    match db.pick3(Some(SLEEPERS), None, Some(mysql::SLEEPERS)) {
        Some(sleepers) => db.until(sleepers, "1").await,
        // Where each attempt logs in anew, it takes longer to get going.
        None => sleep(Duration::from_millis(db.pick_other(200, 1500, 1500))).await,
    }
}

/// Stops the attempt once `ready`, and returns how its work ended.
async fn stop_when<T>(ready: impl Future, attempt: &Try, work: impl Future<Output = T>) -> T {
    let signal = async {
        ready.await;
        attempt.stop.cancel();
        Instant::now()
    };
    let (outcome, stopped_at) = tokio::join!(work, signal);
    assert!(stopped_at.elapsed() < Duration::from_secs(5), "took {:?}", stopped_at.elapsed());
    outcome
}

async fn assert_stopped(db: &Db, failure: Failure, effect: Effect) {
    assert_eq!((failure.kind, failure.effect), (FailureKind::Stopped, effect), "{failure}");
    match db.pick(true, false) {
        true => {
            assert_eq!(db.sql(&format!("{BUSY} AND wait_event IN ('PgSleep', 'ClientWrite', 'relation')")).await, "0")
        }
        false if db.is_mysql() => assert_eq!(db.sql(mysql::SLEEPERS).await, "0"),
        false if db.is_tsql() => drop(db.sql("SET LOCK_TIMEOUT 1000 SELECT count(*) FROM t WITH (TABLOCKX)").await),
        false if db.dialect == Dialect::Oracle => drop(db.sql("LOCK TABLE t IN EXCLUSIVE MODE NOWAIT").await),
        false => drop(db.sql("PRAGMA busy_timeout = 0; BEGIN EXCLUSIVE; COMMIT").await),
    }
}

async fn stops_a_running_query(db: &Db) {
    db.sql("CREATE TABLE t (n int)").await;
    for (access, before, effect, rows) in [
        (Read, "SELECT 1", Effect::None, "0"),
        (Transaction, "INSERT INTO t VALUES (1)", Effect::None, "0"),
        (Autocommit, "SELECT 1", Effect::None, "0"),
        (Autocommit, "BEGIN; INSERT INTO t VALUES (1)", Effect::None, "0"),
        (Autocommit, "INSERT INTO t VALUES (1)", Effect::Partial, "1"),
    ] {
        let (attempt, sql) = (Try::new(), format!("{before}; {}; INSERT INTO t VALUES (2)", slow(db)));
        let failure = stop_when(under_way(db), &attempt, db.attempt(access, &attempt, &sql)).await.unwrap_err();
        assert_stopped(db, failure, effect).await;
        assert_eq!(db.sql("SELECT count(*) FROM t").await, rows);
    }
}

async fn stops_whenever_the_signal_comes(db: &Db) {
    db.sql("CREATE TABLE t (n int)").await;
    let (mut random, sql) = (fastrand::Rng::with_seed(7), format!("INSERT INTO t VALUES (1); {}", slow(db)));
    for _ in 0..db.rounds(25) {
        db.step(Transaction, "SELECT 1").await.unwrap();
        let (attempt, delay) = (Try::new(), Duration::from_micros(random.u64(..1500)));
        let mut work = db.open(Transaction, &attempt).await.unwrap();
        let signal = tokio::task::spawn_blocking(move || std::thread::sleep(delay));
        let failure = stop_when(signal, &attempt, db.script(&mut work, &sql, None)).await.unwrap_err();
        assert_stopped(db, failure, Effect::None).await;
    }
    assert_eq!(db.sql("SELECT count(*) FROM t").await, "0");
}

async fn stops_between_the_script_and_its_commit(db: &Db) {
    db.sql("CREATE TABLE t (n int)").await;
    let attempt = Try::new();
    let work = db.started(&attempt, "INSERT INTO t VALUES (1)").await;
    attempt.stop.cancel();
    assert_stopped(db, work.commit("").await.unwrap_err(), Effect::None).await;
    assert_eq!(db.sql("SELECT count(*) FROM t").await, "0");
}

async fn stops_behind_a_blocked_sink(db: &Db) {
    db.sql("CREATE TABLE t (n int)").await;
    let (attempt, mut sink) = (Try::new(), Blocked::default());
    let (mut work, blocked) = (db.open(Read, &attempt).await.unwrap(), sink.0.clone());
    let endless = if db.is_mysql() { mysql::ENDLESS_ROWS } else { ENDLESS_ROWS };
    let many = series(db, "90000000");
    let endless = db.pick_other(endless, &many, &many);
    let outcome = stop_when(blocked.notified(), &attempt, db.script(&mut work, endless, Some(&mut sink))).await;
    assert_stopped(db, outcome.unwrap_err(), Effect::None).await;
}

async fn stops_a_load_whose_source_is_silent(db: &Db) {
    db.sql("CREATE TABLE t (n int); INSERT INTO t VALUES (0)").await;
    let (attempt, source) = (Try::new(), Collected { tail: Some(|| stream::pending().boxed()), ..csv("n", &["1"]) });
    let (mut work, target) = (db.open(Transaction, &attempt).await.unwrap(), target("t", WriteMode::Replace));
    let outcome =
        stop_when(sleep(Duration::from_millis(300)), &attempt, crate::harness::write(&mut work, &target, &source))
            .await;
    assert_stopped(db, outcome.unwrap_err(), Effect::None).await;
    assert_eq!(db.sql("SELECT n FROM t").await, "0");
}

async fn stops_a_wait_for_a_lock(db: &Db) {
    db.sql("CREATE TABLE t (n int); INSERT INTO t VALUES (0)").await;
    let (holder, attempt) = (db.started(&Try::new(), "UPDATE t SET n = 1").await, Try::new());
    let waiting = db.attempt(Transaction, &attempt, "UPDATE t SET n = 2");
    let failure = stop_when(sleep(Duration::from_millis(300)), &attempt, waiting).await.unwrap_err();
    assert_eq!((failure.kind, failure.effect), (FailureKind::Stopped, Effect::None));
    holder.commit("").await.unwrap();
    assert_eq!(db.sql("SELECT n FROM t").await, "1");
}

async fn dropped_work_does_not_run_on(db: &Db) {
    db.sql("CREATE TABLE t (n int); INSERT INTO t VALUES (0)").await;
    let (mut work, sql) = (db.started(&Try::new(), "UPDATE t SET n = 1").await, db.pick(SWALLOWS.into(), slow(db)));
    tokio::select! {
        outcome = db.script(&mut work, &sql, None) => panic!("{outcome:?}"),
        () = under_way(db) => {}
    }
    // This waits for the lock that the dropped call held.
    db.step(Transaction, "UPDATE t SET n = n + 2").await.unwrap();
    assert!(work.commit("").await.is_err());
    assert_eq!(db.sql("SELECT n FROM t").await, "2");
}

#[tokio::test]
async fn ends_a_session_that_swallows_the_cancel() {
    let db = Db::postgres().await;
    for (access, before, effect) in [
        (Read, "", Effect::None),
        (Transaction, "SET application_name = 'other';", Effect::None),
        (Autocommit, "DISCARD ALL;", Effect::Unknown),
    ] {
        let (attempt, sql) = (Try::new(), format!("{before}{SWALLOWS}"));
        let failure = stop_when(under_way(&db), &attempt, db.attempt(access, &attempt, &sql)).await.unwrap_err();
        assert_eq!(db.sql(SLEEPERS).await, "0");
        assert_stopped(&db, failure, effect).await;
    }
}

#[tokio::test]
async fn the_answer_to_a_slow_commit_decides() {
    let db = Db::postgres().await;
    db.sql(
        "CREATE TABLE t (swallow bool);
         CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(60); RETURN NULL;
           EXCEPTION WHEN query_canceled THEN IF NEW.swallow THEN RETURN NULL; END IF; RAISE; END $$;
         CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION slow()",
    )
    .await;
    let attempt = Try::new();
    let outcome =
        stop_when(under_way(&db), &attempt, db.attempt(Transaction, &attempt, "INSERT INTO t VALUES (false)")).await;
    assert_stopped(&db, outcome.unwrap_err(), Effect::None).await;
    let attempt = Try::new();
    let outcome =
        stop_when(under_way(&db), &attempt, db.attempt(Transaction, &attempt, "INSERT INTO t VALUES (true)")).await;
    assert_eq!((outcome, db.sql("TABLE t").await.as_str()), (Ok(Commit::Done), "t"));
}

#[tokio::test]
async fn an_unreachable_server_leaves_the_outcome_unknown() {
    let mut db = Db::postgres().await;
    let (proxy, attempt) = (Proxy::before(&mut db).await, Try::new());
    let cut_off = async {
        under_way(&db).await;
        proxy.state().fault = Fault::Silence;
    };
    let failure =
        stop_when(cut_off, &attempt, db.attempt(Transaction, &attempt, "SELECT pg_sleep(60)")).await.unwrap_err();
    assert_eq!((failure.kind, failure.effect), (FailureKind::Stopped, Effect::Unknown));
    // The server notices by itself that its client has gone.
    db.until(SLEEPERS, "0").await;

    let attempt = Try::new();
    let connecting = stop_when(sleep(Duration::from_millis(100)), &attempt, db.open(Read, &attempt)).await;
    assert_stopped(&db, connecting.err().unwrap(), Effect::None).await;
}

#[tokio::test]
async fn ends_a_lost_attempts_session_and_no_other() {
    let db = Db::postgres().await;
    for (access, effect) in [(Read, Effect::None), (Transaction, Effect::None), (Autocommit, Effect::Unknown)] {
        let (attempt, bystander) = (Try::new(), db.started(&Try::new(), "SELECT 1").await);
        let ending = async {
            under_way(&db).await;
            db.databases.end_session(&db.url, &attempt.key).await.unwrap();
            assert_eq!(db.sql(SLEEPERS).await, "0");
        };
        let failure = tokio::join!(db.attempt(access, &attempt, SWALLOWS), ending).0.unwrap_err();
        assert_eq!((failure.kind, failure.transient, failure.effect), (FailureKind::Connection, true, effect));
        assert_eq!(bystander.commit("").await, Ok(Commit::Done));
    }
}

#[tokio::test]
async fn a_cancel_request_gets_through_a_pooler() {
    let mut db = Db::postgres().await;
    let (proxy, attempt) = (Proxy::before(&mut db).await, Try::new());
    proxy.state().fault = Fault::Disguise;
    let outcome = stop_when(under_way(&db), &attempt, db.attempt(Autocommit, &attempt, "SELECT pg_sleep(60)")).await;
    assert_stopped(&db, outcome.unwrap_err(), Effect::None).await;
}
