//! MySQL's scripts: several results, warnings, and work that a rollback does not undo.

use phaseline_drivers::{Commit, Settlement};
use phaseline_spec::plan::Access::{Autocommit, EachRow, Read, Transaction};
use phaseline_values::{Effect, Failure, FailureKind};

use super::SLEEPERS;
use crate::harness::{Db, Try, assert_says, databases};
use crate::per_row::{Step, numbers};
use crate::receipts::{VOID, committed};

const PROCEDURES: &str = "CREATE TABLE t (n int CHECK (n < 9));
    CREATE PROCEDURE commits() BEGIN INSERT INTO t VALUES (1); COMMIT; END;
    CREATE PROCEDURE plain() INSERT INTO t VALUES (1);
    CREATE PROCEDURE rolls_back() ROLLBACK;
    CREATE PROCEDURE starts_over() BEGIN ROLLBACK; INSERT INTO t VALUES (1); COMMIT; END;
    CREATE PROCEDURE outer_one() CALL starts_over();
    CREATE PROCEDURE fails_late() BEGIN SELECT 1; SELECT 2; INSERT INTO t VALUES (9); END;
    CREATE PROCEDURE answers() BEGIN SELECT 1; SELECT 'last', 2; END";

async fn with_procedures() -> Db {
    let db = Db::mysql().await;
    db.sql(PROCEDURES).await;
    db
}

#[tokio::test]
async fn reads_every_result_and_logs_warnings() {
    let db = with_procedures().await;
    assert_eq!(db.result(Transaction, "CALL answers()").await.unwrap().text(), "last|2");
    assert_eq!(db.result(Read, "SELECT 5; SELECT 6 INTO @x").await.unwrap().text(), "5");
    assert_eq!(db.result(Read, "DELIMITER //\nSET @x = 1; SELECT @x + 1 //").await.unwrap().text(), "2");
    for failure in
        [db.step(Transaction, "CALL fails_late()").await.err(), db.result(Transaction, "CALL fails_late()").await.err()]
    {
        assert_eq!(
            failure.map(|it| (it.kind, it.effect, it.place.unwrap().statement)),
            Some((FailureKind::Sql, Effect::None, 0))
        );
    }
    let attempt = Try::new();
    db.attempt(Transaction, &attempt, "SELECT CAST('1x' AS SIGNED)").await.unwrap();
    assert_says(&attempt.log.lines.lock().unwrap()[0], &["Warning 1292", "1x"]);
    let counted = "INSERT IGNORE INTO t VALUES (1), (9), (2); SELECT ROW_COUNT()";
    assert_eq!(db.result(Transaction, counted).await.unwrap().text(), "2");
}

#[tokio::test]
async fn keeps_the_servers_settings() {
    let db = Db::mysql().await;
    let same = "SELECT @@sql_mode = @@global.sql_mode, @@time_zone = @@global.time_zone, 1 || 0";
    assert_eq!(db.result(Read, same).await.unwrap().text(), "1|1|1");
}

#[tokio::test]
async fn what_a_procedure_commits_is_never_taken_for_undone() {
    let db = with_procedures().await;
    for (sql, effect, rows) in [
        ("CALL plain(); INSERT INTO t VALUES (9)", Effect::None, "0"),
        ("CALL commits(); INSERT INTO t VALUES (2); INSERT INTO t VALUES (9)", Effect::Partial, "1"),
        ("SET @s = 'CALL commits()'; PREPARE s FROM @s; EXECUTE s; INSERT INTO t VALUES (9)", Effect::Partial, "1"),
        ("INSERT INTO t VALUES (2); CALL rolls_back(); INSERT INTO t VALUES (3)", Effect::Partial, "0"),
    ] {
        assert_eq!(db.step(Transaction, sql).await.unwrap_err().effect, effect, "{sql}");
        assert_eq!(db.sql("SELECT count(*) FROM t; DELETE FROM t").await, rows, "{sql}");
    }
    let [done, lost, undone, paused] = [(); 4].map(|()| Try::new());
    assert_eq!(db.started(&done, "CALL commits()").await.commit("all").await, Ok(Commit::Done));
    assert_eq!(db.settle(&done).await, committed("all"));
    let _held = db.started(&lost, "CALL commits()").await;
    assert!(matches!(db.settle(&lost).await, Ok(Settlement::InDoubt(_))));
    let _held = db.started(&undone, "CALL plain()").await;
    assert_eq!(db.settle(&undone).await, Ok(VOID));
    assert_eq!(db.settle(&paused).await, Ok(VOID));
    assert_says(db.attempt(Transaction, &paused, "CALL commits()").await.unwrap_err(), &["given up"]);
    assert_eq!(db.sql("SELECT count(*) FROM t").await, "2");

    let hidden = Try::new();
    let _held = db.started(&hidden, "CALL plain(); CALL outer_one()").await;
    assert!(matches!(db.settle(&hidden).await, Ok(Settlement::InDoubt(_))));
}

#[tokio::test]
async fn a_row_whose_procedure_has_committed_is_in_doubt() {
    let db = with_procedures().await;
    let step = Step::new(&db, EachRow, "CALL commits(); DO ?n?");
    step.run(&db, &numbers("n", 2, 2)).await.unwrap();
    assert_eq!(db.settle(&step.attempt).await, committed("report"));
    let (step, input) = (Step::new(&db, EachRow, "CALL commits(); DO SLEEP(60 * (?n? - 1))"), numbers("n", 2, 2));
    let settling = async {
        db.until(SLEEPERS, "1").await;
        db.settle(&step.attempt).await
    };
    assert!(matches!(tokio::join!(step.failure(&db, &input), settling).1, Ok(Settlement::InDoubt(_))));
}

#[tokio::test]
async fn a_table_that_cannot_roll_back_is_never_taken_for_restored() {
    let db = Db::mysql().await;
    db.sql(
        "CREATE TABLE m (n int) ENGINE=MyISAM; CREATE TABLE t (n int); CREATE TABLE logged (n int);
         CREATE TRIGGER logs AFTER INSERT ON logged FOR EACH ROW INSERT INTO m VALUES (1)",
    )
    .await;
    for sql in [
        "INSERT INTO t SELECT * FROM m",
        "CREATE TEMPORARY TABLE x (n int); INSERT INTO x VALUES (1); DROP TEMPORARY TABLE x",
        "SELECT absent; INSERT INTO m VALUES (1)",
        "INSERT INTO m VALUES (1)",
        // With global transaction ids, MySQL refuses this one.
        "INSERT INTO logged VALUES (1)",
    ] {
        let Failure { effect, code, .. } = db.step(Transaction, &format!("{sql}; SELECT absent")).await.unwrap_err();
        let kept = db.sql("SELECT count(*) FROM m; DELETE FROM m").await != "0";
        let was_sent = kept || code.as_deref() == Some("1785");
        assert_eq!(effect, if was_sent { Effect::Partial } else { Effect::None }, "{sql}");
    }
    let [done, lost] = [(); 2].map(|()| Try::new());
    db.attempt(Transaction, &done, "INSERT INTO m VALUES (1)").await.unwrap();
    assert_eq!(db.settle(&done).await, committed("1"));
    let _held = db.started(&lost, "UPDATE `m` SET n = 2").await;
    assert!(matches!(db.settle(&lost).await, Ok(Settlement::InDoubt(_))));
}

#[tokio::test]
async fn a_deadlock_is_transient_and_leaves_nothing() {
    let db = Db::mysql().await;
    db.sql("CREATE TABLE t (n int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0), (2, 0)").await;
    let [one, two] = [1, 2].map(|n| format!("UPDATE t SET v = v + 1 WHERE n = {n}"));
    let (mut first, mut second) = (db.started(&Try::new(), &one).await, db.started(&Try::new(), &two).await);
    let outcomes = tokio::join!(db.script(&mut first, &two, None), db.script(&mut second, &one, None));
    let failure = outcomes.0.and(outcomes.1).unwrap_err();
    assert_eq!((failure.code.as_deref(), failure.transient, failure.effect), (Some("1213"), true, Effect::None));
}

#[tokio::test]
async fn a_killed_sleep_is_no_success() {
    let db = Db::mysql().await;
    db.sql("CREATE TABLE t (n int); CREATE PROCEDURE stubborn() BEGIN LOOP DO SLEEP(60); END LOOP; END").await;
    for (access, sql) in [
        (Autocommit, "SELECT SLEEP(60)"),
        (Transaction, "INSERT INTO t VALUES (1); DO SLEEP(60)"),
        (Transaction, "CALL stubborn()"),
    ] {
        let attempt = Try::new();
        let stopping = async {
            db.until(SLEEPERS, "1").await;
            attempt.stop.cancel();
        };
        assert_eq!(tokio::join!(db.attempt(access, &attempt, sql), stopping).0.unwrap_err().kind, FailureKind::Stopped);
        assert_eq!(db.sql(&format!("{SLEEPERS}; SELECT count(*) FROM t")).await, "0,0");
    }
}

#[tokio::test]
async fn reads_a_local_file_only_where_that_is_allowed() {
    let (mut db, file) = (Db::mysql().await, tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, "1\n2\n").unwrap();
    db.sql("CREATE TABLE t (n int)").await;
    let load = format!("LOAD DATA LOCAL INFILE '{}' INTO TABLE t", file.path().display());
    let (allowed, failure) =
        (db.sql("SELECT @@local_infile").await == "1", db.step(Transaction, &load).await.unwrap_err());
    assert_eq!((failure.kind, failure.transient), (FailureKind::Sql, false));
    assert_says(failure, &[if allowed { "a worker's files" } else { "disabled" }]);
    db.databases = databases(true);
    assert_eq!(db.step(Transaction, &load).await.is_ok(), allowed);
    assert_eq!(db.sql("SELECT count(*) FROM t").await, if allowed { "2" } else { "0" });
}
