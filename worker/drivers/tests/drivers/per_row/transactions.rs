//! What a per-row step commits, and whose failure an error is.

use std::time::Duration;

use phaseline_spec::plan::Access::{Autocommit, EachRow, Read, Transaction};
use phaseline_spec::plan::OnRowError::Route;
use phaseline_values::{Effect, FailureKind};

use super::{Step, numbers};
use crate::harness::{Db, assert_says, on_databases, on_every_database};
use crate::proxy::{Fault, Proxy};
use crate::rows::csv;

on_every_database!(a_script_may_commit_by_itself, a_reading_step_cannot_write, a_stop_is_never_a_row_error,);
on_databases!([postgres, sqlite]: rows_use_what_earlier_rows_made, a_deferred_constraint_fails_whatever_commits);

async fn rows_use_what_earlier_rows_made(db: &Db) {
    for access in [Transaction, Autocommit, EachRow] {
        let sql = "CREATE TABLE IF NOT EXISTS made (n int CHECK (n <> 1)); INSERT INTO made VALUES (?n?); SELECT sum(n) AS s FROM made";
        let ran = Step::new(db, access, sql).on_error(Route).run(db, &numbers("n", 3, 3)).await.unwrap();
        assert_eq!(ran.output.text(), "2|2|1,3|5|1");
        let sql = "DROP TABLE made; CREATE TABLE made (n ~t~); INSERT INTO made VALUES (?v?); SELECT n FROM made";
        let ran = Step::new(db, access, sql).run(db, &csv("t,v", &["int4,1", "text,a", "int4,2"])).await;
        assert_eq!(ran.unwrap().output.text(), "int4|1|1|1,text|a|a|1,int4|2|2|1");
        db.sql("DROP TABLE made").await;
    }
}

async fn a_deferred_constraint_fails_whatever_commits(db: &Db) {
    db.sql("CREATE TABLE t (id int PRIMARY KEY, parent int REFERENCES t DEFERRABLE INITIALLY DEFERRED)").await;
    let (sql, input) = ("INSERT INTO t VALUES (?id?, ?parent?)", csv("id,parent", &["1,2", "2,", "3,2"]));
    if db.pick(false, true) {
        // Foreign keys are off, and can only be turned on outside a transaction.
        let step = Step::new(db, Autocommit, &format!("PRAGMA foreign_keys = ON; {sql}")).on_error(Route);
        assert_says(step.run(db, &input).await.unwrap().errors.text(), &["row 1, statement 2: FOREIGN KEY"]);
        return assert_eq!(db.sql("SELECT id FROM t").await, "2,3");
    }
    for (access, kept) in [(Transaction, "1,2,3"), (Autocommit, "2,3"), (EachRow, "2,3")] {
        let ran = Step::new(db, access, sql).on_error(Route).run(db, &input).await.unwrap();
        assert_eq!(ran.errors.text().contains("row 1: "), access != Transaction);
        assert_eq!(db.sql("SELECT id FROM t ORDER BY 1; DELETE FROM t").await, kept);
    }
    let failure = Step::new(db, Transaction, sql).on_error(Route).failure(db, &csv("id,parent", &["1,", "2,9"])).await;
    assert_eq!((failure.code.as_deref(), failure.effect), (Some("23503"), Effect::None));
    assert_eq!(db.sql("SELECT count(*) FROM t").await, "0");
}

async fn a_script_may_commit_by_itself(db: &Db) {
    db.sql("CREATE TABLE t (n int CHECK (n <> 2))").await;
    let outside = if db.is_mysql() { "ANALYZE TABLE t" } else { "VACUUM" };
    let outside = db.pick_other(outside, "BEGIN TRAN COMMIT", "COMMENT ON TABLE t IS 'x'");
    let sql = format!("INSERT INTO t VALUES (-?n?); {outside}; BEGIN; INSERT INTO t VALUES (?n?); COMMIT");
    let step = Step::new(db, Autocommit, &sql);
    let failure = step.failure(db, &numbers("n", 3, 3)).await;
    assert_eq!((failure.effect, failure.place.unwrap().statement), (Effect::Partial, 3));
    assert_eq!(db.sql("SELECT n FROM t ORDER BY 1").await, "-2,-1,1");

    let step = Step::new(db, Autocommit, "BEGIN; DELETE FROM t WHERE n = ?n?").on_error(Route);
    assert_says(step.run(db, &numbers("n", 2, 2)).await.unwrap().errors.text(), &["row 1, ", "row 2, ", "still open"]);
    let failure =
        Step::new(db, Autocommit, "DELETE FROM t; INSERT INTO t VALUES (?n?)").failure(db, &csv("n", &["2"])).await;
    assert_eq!(failure.effect, Effect::None);
    assert_eq!(db.sql("SELECT count(*) FROM t").await, "3");
}

async fn a_reading_step_cannot_write(db: &Db) {
    db.sql("CREATE TABLE t (n int)").await;
    let ran = Step::new(db, Read, "INSERT INTO t VALUES (?n?)").on_error(Route).run(db, &numbers("n", 2, 2)).await;
    assert_says(ran.unwrap().errors.text().to_lowercase(), &["row 1: ", "row 2: ", "only"]);
}

async fn a_stop_is_never_a_row_error(db: &Db) {
    db.sql("CREATE TABLE t (n int)").await;
    let sql = "INSERT INTO t VALUES (?n?); WITH RECURSIVE c(i) AS (SELECT 1 UNION ALL SELECT i FROM c WHERE ?n? = 3) SELECT count(*) FROM c";
    let sql = if db.is_mysql() { "INSERT INTO t VALUES (?n?); SELECT SLEEP(60 * (?n? = 3))" } else { sql };
    let tsql = "INSERT INTO t VALUES (?n?); DECLARE @i int = 0 WHILE ?n? = 3 SET @i = 1 - @i";
    let sql = db.pick_other(sql, tsql, "INSERT INTO t VALUES (?n?);\nBEGIN WHILE ?n? = 3 LOOP NULL; END LOOP; END;");
    for (access, effect, rows) in
        [(Transaction, Effect::None, "0"), (Autocommit, Effect::Partial, "2"), (EachRow, Effect::Partial, "4")]
    {
        let step = Step::new(db, access, sql).on_error(Route);
        let stop = async {
            tokio::time::sleep(Duration::from_millis(300)).await;
            db.until("SELECT count(*) FROM t", rows).await;
            step.attempt.stop.cancel();
        };
        let input = numbers("n", 5, 5);
        let (failure, ()) = tokio::join!(step.failure(db, &input), stop);
        assert_eq!(failure.kind, FailureKind::Stopped);
        assert!(failure.effect >= effect);
        assert_eq!(db.sql("SELECT count(*) FROM t").await, rows);
    }
}

#[tokio::test]
async fn a_transient_error_or_a_lost_connection_fails_the_step() {
    let db = Db::postgres().await;
    db.sql(
        "CREATE TABLE t (n int); CREATE FUNCTION busy(n int) RETURNS int LANGUAGE plpgsql AS \
         $$ BEGIN IF n = 2 THEN RAISE serialization_failure; END IF; RETURN n; END $$",
    )
    .await;
    let lost = "CASE WHEN ?n? = 2 THEN pg_terminate_backend(pg_backend_pid())::int END";
    for (access, value, kind, effect) in [
        (Transaction, "busy(?n?)", FailureKind::Sql, Effect::None),
        (Autocommit, "busy(?n?)", FailureKind::Sql, Effect::Partial),
        (EachRow, "busy(?n?)", FailureKind::Sql, Effect::Partial),
        (Transaction, lost, FailureKind::Connection, Effect::None),
        (Autocommit, lost, FailureKind::Connection, Effect::Unknown),
        (EachRow, lost, FailureKind::Connection, Effect::Unknown),
    ] {
        let step = Step::new(&db, access, &format!("INSERT INTO t VALUES ({value})")).on_error(Route);
        let failure = step.failure(&db, &numbers("n", 3, 3)).await;
        assert_eq!((failure.kind, failure.transient, failure.effect), (kind, true, effect), "{access:?}: {failure}");
    }
}

#[tokio::test]
async fn a_row_that_takes_the_transaction_with_it_fails_the_step() {
    let db = Db::sqlite();
    db.sql("CREATE TABLE t (n int UNIQUE ON CONFLICT ROLLBACK)").await;
    let step = Step::new(&db, Transaction, "INSERT INTO t VALUES (?n?)").on_error(Route);
    assert_says(step.failure(&db, &csv("n", &["1", "1", "2"])).await, &["row 2: UNIQUE"]);
    assert_eq!(db.sql("SELECT count(*) FROM t").await, "0");
}

#[tokio::test]
async fn a_script_can_set_its_transaction_and_is_prepared_once() {
    let db = Db::postgres().await;
    let sql = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SELECT current_setting('transaction_isolation') AS level, \
               (SELECT max(generic_plans + custom_plans) FROM pg_prepared_statements) = ?n? AS once";
    for access in [Read, Transaction, Autocommit, EachRow] {
        let output =
            Step::new(&db, access, sql).on_error(Route).run(&db, &numbers("n", 300, 200)).await.unwrap().output;
        assert_eq!(output.text().matches("|serializable|true").count(), 300, "{access:?}");
    }
}

#[tokio::test]
async fn leaves_no_prepared_statement_behind_a_pooler() {
    let mut db = Db::postgres().await;
    Proxy::before(&mut db).await.state().fault = Fault::Disguise;
    let step = Step::new(&db, EachRow, "SELECT count(*) AS kept FROM pg_prepared_statements WHERE ?n? > 0");
    assert_eq!(step.shown(&db, &numbers("n", 2, 2)).await, "n|kept: 1|0,2|0");
}
