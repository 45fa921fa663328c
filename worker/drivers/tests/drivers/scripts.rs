//! Scripts: their outcomes, their results, and what a failed one leaves behind.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use phaseline_drivers::Commit;
use phaseline_spec::plan::Access::{Autocommit, Read, Transaction};
use phaseline_values::{Effect, FailureKind, SqlPlace};

use crate::harness::{Db, Try, assert_says, on_databases, on_every_database, table};
use crate::rows::Collected;
use crate::spelling::series;

on_every_database!(
    stands_or_falls_whole,
    a_long_script_stops_at_its_first_error,
    the_last_result_wins,
    reads_a_table,
    a_read_cannot_write,
    autocommit_tells_what_was_committed,
    nothing_leaks_between_steps,
);
on_databases!([postgres, sqlite]: counts_changed_rows_and_logs_outcomes, places_an_error, advises_autocommit);
crate::redshift::on_redshift!(
    stands_or_falls_whole,
    places_an_error,
    a_long_script_stops_at_its_first_error,
    the_last_result_wins["returning"],
    reads_a_table,
    advises_autocommit,
);

async fn counts_changed_rows_and_logs_outcomes(db: &Db) {
    let attempt = Try::new();
    let sql = "CREATE TABLE t (n int); INSERT INTO t VALUES (1), (2); SELECT * FROM t; CREATE INDEX i ON t (n);
               UPDATE t SET n = 3 WHERE n = 2 RETURNING n";
    let mut work = db.open(Transaction, &attempt).await.unwrap();
    assert_eq!(db.script(&mut work, sql, None).await, Ok(3));
    assert_eq!(work.commit("").await, Ok(Commit::Done));
    assert_eq!(attempt.log.rows.load(Relaxed), 3);
    assert_says(&attempt.log.lines.lock().unwrap()[1], &["statement 2: INSERT, 2 rows"]);
    assert_eq!(db.sql("SELECT n FROM t ORDER BY n").await, "1,3");
}

async fn stands_or_falls_whole(db: &Db) {
    db.sql("CREATE TABLE k (id int PRIMARY KEY)").await;
    let mut work = db.open(Transaction, &Try::new()).await.unwrap();
    let failure = db.script(&mut work, "INSERT INTO k VALUES (1); INSERT INTO k VALUES (1)", None).await.unwrap_err();
    assert_eq!((failure.kind, failure.transient, failure.effect), (FailureKind::Sql, false, Effect::None));
    assert_eq!(failure.code.as_deref(), Some(db.repeated_key()));
    assert_eq!(failure.place.unwrap().statement, 1);
    assert!(work.commit("").await.is_err());
    assert_eq!(db.sql("SELECT count(*) FROM k").await, "0");
}

async fn places_an_error(db: &Db) {
    db.sql("CREATE TABLE t (n int)").await;
    for access in [Read, Transaction, Autocommit] {
        for (before, statement) in [("", 0), ("SELECT 1;", 1)] {
            let sql = format!("{before}SELECT 'é', absent FROM t");
            let place = Some(Box::new(SqlPlace { statement, offset: Some(13) }));
            assert_eq!(db.step(access, &sql).await.unwrap_err().place, place, "{access:?}");
            assert_eq!(db.result(access, &sql).await.err().unwrap().place, place, "{access:?}");
        }
    }
}

async fn a_long_script_stops_at_its_first_error(db: &Db) {
    db.sql("CREATE TABLE k (id int PRIMARY KEY); CREATE TABLE total (n int); INSERT INTO total VALUES (0)").await;
    let inserts = |ids: std::ops::Range<i32>| ids.map(|id| format!("INSERT INTO k VALUES ({id});")).collect::<String>();
    let failure = db.step(Transaction, &(inserts(0..700) + &inserts(699..900))).await.unwrap_err();
    assert_eq!((failure.place.unwrap().statement, failure.effect), (700, Effect::None));

    let steps = (1..=2000).map(|n| format!("UPDATE total SET n = {n} WHERE n = {n} - 1;")).collect::<String>();
    let attempt = Try::new();
    db.attempt(Transaction, &attempt, &steps).await.unwrap();
    assert_eq!(db.sql("SELECT n, (SELECT count(*) FROM k) FROM total").await, "2000|0");
    assert_eq!((attempt.log.rows.load(Relaxed), attempt.log.lines.lock().unwrap().len()), (2000, 100));
}

async fn the_last_result_wins(db: &Db) {
    if db.is_mysql() {
        db.sql("CREATE PROCEDURE seven() SELECT 7").await;
    }
    db.sql("CREATE TABLE t (n int)").await;
    for (sql, starts, rows) in [
        // A T-SQL query can turn out to have no result, so none is skipped.
        ("SELECT 1; SELECT 2, 'b'; DELETE FROM t", 1 + usize::from(db.is_tsql()), "2|b"),
        (
            if db.is_mysql() { "SELECT 1; CALL seven()" } else { "SELECT 1; INSERT INTO t VALUES (7) RETURNING n" },
            2,
            "7",
        ),
        ("SELECT n FROM t WHERE n < 0", 1, ""),
        ("DELETE FROM t", 0, ""),
    ] {
        let result = db.result(Transaction, sql).await.unwrap();
        assert_eq!((result.starts, result.text().as_str()), (starts, rows), "{sql}");
    }
}

async fn reads_a_table(db: &Db) {
    db.sql(&format!("CREATE TABLE \"Odd Name\" (n int); INSERT INTO \"Odd Name\" {}", series(db, "20000"))).await;
    let (mut work, mut sink) = (db.open(Read, &Try::new()).await.unwrap(), Collected::default());
    work.read_table(&table("\"Odd Name\""), &mut sink).await.unwrap();
    assert!(sink.batches.len() > 1);
    assert_eq!(sink.batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), 20000);
    let failure = work.read_table(&table("Absent"), &mut sink).await.unwrap_err();
    assert_says(failure.message.to_lowercase(), &["absent"]);
    assert_eq!(failure.place, None);
}

async fn a_read_cannot_write(db: &Db) {
    db.sql("CREATE TABLE t (n int); INSERT INTO t VALUES (1)").await;
    let own: &[&str] = db.pick3(
        &[
            "SET TRANSACTION READ WRITE; DELETE FROM t",
            "SELECT 1; RESET transaction_read_only; DELETE FROM t",
            "BEGIN READ WRITE; DELETE FROM t",
            "DO $$ BEGIN COMMIT; DELETE FROM t; END $$",
            "SELECT set_config('standard_conforming_' || 'strings', 'off', false); SELECT 'a\\', '; COMMIT; DELETE FROM t; --'",
        ],
        &["PRAGMA query_only = OFF; DELETE FROM t", "PRAGMA user_version = 3"],
        &[
            "SET TRANSACTION READ WRITE; DELETE FROM t",
            "SET SESSION TRANSACTION READ WRITE; SET autocommit = 1; DELETE FROM t",
            "START TRANSACTION READ WRITE; DELETE FROM t",
            "TRUNCATE t",
            "SELECT 1; SET SESSION TRANSACTION READ WRITE, ISOLATION LEVEL SERIALIZABLE; SET @s = 'TRUNCATE t'; PREPARE s FROM @s; EXECUTE s",
        ],
    );
    let own = db.pick_other(own, &["TRUNCATE TABLE t", "EXEC ('COMMIT COMMIT DELETE t')"], &["TRUNCATE TABLE t"]);
    for sql in ["DELETE FROM t", "COMMIT; DELETE FROM t", "ROLLBACK; DELETE FROM t"].iter().chain(own) {
        assert_eq!(db.step(Read, sql).await.expect_err(sql).effect, Effect::None, "{sql}");
        assert_eq!(db.sql("SELECT n FROM t").await, "1", "{sql}");
    }
}

async fn autocommit_tells_what_was_committed(db: &Db) {
    db.sql("CREATE TABLE t (n int CHECK (n < 9))").await;
    let (good, bad) = ("INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (9)");
    let mut cases = vec![
        (format!("SELECT 1; {bad}"), 0),
        (format!("{good}; {bad}; {good}"), 1),
        (format!("BEGIN; {good}; {bad}"), 0),
        (format!("BEGIN; {good}; ROLLBACK; {bad}"), 0),
        (format!("BEGIN; {good}; COMMIT; BEGIN; {good}; {bad}"), 1),
        (format!("BEGIN; {good}"), 0),
        (format!("{good}; BEGIN; {good}"), 1),
    ];
    if db.pick(true, false) {
        db.sql(&format!(
            "CREATE PROCEDURE p() AS $$ BEGIN {good}; COMMIT; {bad}; END $$ LANGUAGE plpgsql;
             CREATE FUNCTION f() RETURNS void AS '{good}' LANGUAGE sql;
             CREATE TABLE late (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)"
        ))
        .await;
        cases.extend([
            ("CALL p()".into(), 1),
            ("CALL absent()".into(), 0),
            (format!("SELECT f(); {bad}"), 1),
            (format!("DO $$ BEGIN {good}; {bad}; END $$"), 0),
            (format!("DO $$ BEGIN {good}; COMMIT; {bad}; END $$"), 1),
            (format!("BEGIN; {good}; COMMIT AND CHAIN; {good}"), 1),
            ("COPY late FROM stdin;\n1\n1\n\\.\n".into(), 0),
        ]);
    } else if db.is_mysql() {
        db.sql(&format!("CREATE PROCEDURE p() BEGIN {good}; {bad}; END")).await;
        cases.extend([
            ("CALL p()".into(), 1),
            ("CALL absent()".into(), 0),
            (format!("BEGIN; {good}; BEGIN; {bad}"), 1),
            (format!("BEGIN; {good}; CREATE TABLE t (n int)"), 1),
            (format!("DELIMITER //\n{good}; {bad} //"), 1),
        ]);
    } else if db.is_tsql() {
        db.sql(&format!("CREATE PROCEDURE p AS {good} {bad}")).await;
        cases.extend([("EXEC p".into(), 1), (format!("{good} {bad}"), 1)]);
    } else {
        cases.extend([
            ("INSERT OR FAIL INTO t VALUES (1), (9)".into(), 1),
            (format!("SAVEPOINT s; {good}; RELEASE s; {bad}"), 1),
            (format!("SAVEPOINT s; {good}"), 0),
        ]);
    }
    for (sql, rows) in cases {
        let failure = db.step(Autocommit, &sql).await.expect_err(&sql);
        assert_eq!(failure.effect, if rows == 0 { Effect::None } else { Effect::Partial }, "{sql}");
        assert_eq!(db.sql("SELECT count(*) FROM t").await, rows.to_string(), "{sql}");
        db.sql("DELETE FROM t").await;
    }
    assert_says(db.step(Autocommit, "SELECT 1; BEGIN").await.unwrap_err(), &["still open", "COMMIT"]);

    let mut work = db.open(Autocommit, &Try::new()).await.unwrap();
    db.script(&mut work, "SELECT 1", None).await.unwrap();
    assert_eq!(work.effect_so_far(), Effect::None);
    db.script(&mut work, good, None).await.unwrap();
    assert_eq!(work.effect_so_far(), Effect::Partial);
}

async fn advises_autocommit(db: &Db) {
    for sql in ["VACUUM", "SELECT 1; COMMIT", db.pick("DO $$ BEGIN COMMIT; END $$", "PRAGMA journal_mode = WAL")] {
        assert_says(db.step(Transaction, sql).await.expect_err(sql), &["transaction: none"]);
    }
    assert_eq!(db.step(Autocommit, "VACUUM").await, Ok(Commit::Done));
}

async fn nothing_leaks_between_steps(db: &Db) {
    db.sql("CREATE TABLE t (n int); INSERT INTO t VALUES (1)").await;
    let (leave, look, clean) = db.pick3(
        (
            "CREATE TEMP TABLE t (n int); SET search_path = ''; PREPARE p AS SELECT 1; LISTEN c;
             SELECT pg_advisory_lock(7); SET ROLE pg_monitor",
            "SELECT count(*), current_user = session_user, (SELECT count(*) FROM pg_prepared_statements WHERE from_sql),
               (SELECT count(*) FROM pg_listening_channels()), (SELECT count(*) FROM pg_locks WHERE objid = 7),
               current_setting('app.tenant', true) FROM t",
            "1|true|0|0|0|NULL",
        ),
        ("CREATE TEMP TABLE t (n int); PRAGMA case_sensitive_like = ON", "SELECT count(*), 'a' LIKE 'A' FROM t", "1|1"),
        (
            "CREATE TEMPORARY TABLE t (n int); SET @v = 1, sql_mode = 'ANSI', NAMES latin1; DO GET_LOCK(DATABASE(), 0); USE mysql",
            "SELECT count(*), @v IS NULL, @@sql_mode = @@global.sql_mode, IS_FREE_LOCK(DATABASE()), char_length('é') FROM t",
            "1|1|1|1|1",
        ),
    );
    let tsql =
        ("CREATE TABLE #t (n int); SET DATEFIRST 3", "SELECT OBJECT_ID('tempdb..#t'), 0 + @@DATEFIRST", "NULL|7");
    let oracle = ("ALTER SESSION SET NLS_SORT = GERMAN", "SELECT SYS_CONTEXT('USERENV', 'NLS_SORT')", "BINARY");
    let (leave, look, clean) = db.pick_other((leave, look, clean), tsql, oracle);
    for (access, sql) in [(Transaction, leave), (Autocommit, leave), (Read, db.pick("SET app.tenant = 1", "SELECT 1"))]
    {
        db.step(access, sql).await.unwrap();
        assert_eq!(db.result(Read, look).await.unwrap().text(), clean);
    }
}

#[tokio::test]
async fn results_of_the_users_own_types_survive_the_reset() {
    let db = Db::postgres().await;
    for name in ["a", "b", "c"] {
        let sql = format!("CREATE TYPE {name} AS ENUM ('x'); SELECT 'x'::{name}");
        assert_eq!(db.result(Transaction, &sql).await.unwrap().text(), "x");
    }
}

#[tokio::test]
async fn copies_inline_rows_and_passes_on_notices() {
    let db = Db::postgres().await;
    db.sql("CREATE TABLE t (n int, s text)").await;
    let sql = "COPY t FROM stdin;\n1\ta;b\n2\t\\N\n\\.\nCOPY t TO STDOUT; SELECT relacl FROM pg_class;
               DO $$ BEGIN RAISE WARNING 'mind %', 1 USING HINT = 'look'; END $$";
    for access in [Transaction, Autocommit] {
        let attempt = Try::new();
        db.attempt(access, &attempt, sql).await.unwrap();
        assert_eq!(attempt.log.rows.load(Relaxed), 2);
        assert_says(attempt.log.lines.lock().unwrap().join("\n"), &["WARNING: mind 1\nHINT: look"]);
        for (bad, says) in [("COPY t FROM stdin;\nx\ty\n\\.\n", "line 1"), ("COPY absent FROM stdin;\n\\.\n", "absent")]
        {
            let failure = db.step(access, bad).await.unwrap_err();
            assert_eq!((failure.kind, failure.effect), (FailureKind::Sql, Effect::None));
            assert_says(failure, &[says]);
        }
    }
    assert_eq!(db.sql("SELECT * FROM t ORDER BY n").await, "1|a;b,1|a;b,2|NULL,2|NULL");
}

#[tokio::test]
async fn classes_errors_by_code() {
    let db = Db::postgres().await;
    for (code, transient) in [("40001", true), ("40P01", true), ("55P03", true), ("22012", false), ("57014", false)] {
        let sql = format!("DO $$ BEGIN RAISE 'no' USING ERRCODE = '{code}', DETAIL = 'why', HINT = 'how'; END $$");
        let failure = db.step(Transaction, &sql).await.unwrap_err();
        assert_eq!(
            (failure.kind, failure.code.as_deref(), failure.transient),
            (FailureKind::Sql, Some(code), transient)
        );
        assert_says(failure, &["no\nDETAIL: why\nHINT: how\nCONTEXT: PL/pgSQL"]);
    }
}

#[derive(Clone, Default)]
struct Written(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Written {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn each_statement_has_a_span_without_its_text() {
    let (db, written) = (Db::sqlite(), Written::default());
    let writer = written.clone();
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(move || writer.clone());
    // A global subscriber, because other tests' threads decide whether a span is wanted at all.
    tracing::subscriber::set_global_default(
        subscriber.with_span_events(tracing_subscriber::fmt::format::FmtSpan::CLOSE).finish(),
    )
    .unwrap();
    db.step(Transaction, "SELECT 'private'; select 2; ANALYZE").await.unwrap();
    let spans = String::from_utf8_lossy(&written.0.lock().unwrap()).into_owned();
    let span = spans.lines().find(|line| line.contains("db.operation.name=\"ANALYZE\"")).unwrap();
    assert_says(span, &["db.system.name=\"sqlite\"", "otel.kind=\"client\"", "phaseline.statement=3"]);
    assert!(!spans.contains("private"));
}
