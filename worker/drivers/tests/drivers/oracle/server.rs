//! Oracle's own ways, on a server whose URL names a user that can create others and pass on its rights.

use std::time::{Duration, Instant};

use futures::FutureExt;
use phaseline_drivers::Settlement;
use phaseline_spec::plan::Access::{Autocommit, EachRow, Read, Transaction};
use phaseline_spec::plan::OnRowError::Route;
use phaseline_spec::plan::WriteMode::{Append, Upsert};
use phaseline_spec::plan::{Action, SqlAction, WriteTable};
use phaseline_spec::sql::Dialect;
use phaseline_values::{Effect, FailureKind};
use tokio::time::sleep;

use crate::harness::{BINDINGS, Db, Try, assert_says, target};
use crate::per_row::{Step, numbers, parsed};
use crate::receipts::{COUNT, COUNTER};
use crate::rows::csv;

/// Runs `test` in a schema of its own.
pub async fn as_new_user(test: impl AsyncFnOnce(&Db)) {
    let url = std::env::var("PHASELINE_TEST_ORACLE_URL").expect("test-oracle needs PHASELINE_TEST_ORACLE_URL");
    let user = format!("DRIVERS_{:012X}", uuid::Uuid::new_v4().as_u128() >> 80);
    let (mut own, server) = (url::Url::parse(&url).unwrap(), Db::other(url, Dialect::Oracle));
    let rights = "CREATE SESSION, RESOURCE, UNLIMITED TABLESPACE, SELECT ANY DICTIONARY, ALTER SYSTEM";
    server.sql(&format!("CREATE USER {user} IDENTIFIED BY Secret_123456; GRANT {rights} TO {user}")).await;
    own.set_username(&user).and(own.set_password(Some("Secret_123456"))).unwrap();
    let db = Db::other(own.into(), Dialect::Oracle);
    let outcome = std::panic::AssertUnwindSafe(test(&db)).catch_unwind().await;
    drop(db);
    // A user cannot be dropped until its sessions have logged off.
    let started = Instant::now();
    while let Err(failure) = server.step(Autocommit, &format!("DROP USER {user} CASCADE")).await {
        assert!(started.elapsed() < Duration::from_secs(30), "{failure}");
        sleep(Duration::from_millis(200)).await;
    }
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// Registers a test of the shared suite, unless it is named here.
macro_rules! shared_test {
    // It expects a definition to roll back.
    (each_script_stands_or_falls_whole) => {};
    // These count on a script's BEGIN, or on autocommit beside a script's COMMIT.
    (autocommit_tells_what_was_committed) => {};
    (a_script_may_commit_by_itself) => {};
    // These expect another database's types, collations or DDL that rolls back.
    (a_new_table_takes_values_as_an_existing_one_does) => {};
    (the_database_says_which_keys_are_equal) => {};
    (creates_a_missing_table) => {};
    // Oracle has no empty text, and no time of day.
    (any_value_comes_back_unchanged) => {};
    // Oracle converts nothing among the arguments of `coalesce`, and a bound boolean is a number.
    (a_value_suits_its_place) => {};
    ($test:ident) => {
        #[tokio::test]
        async fn oracle() {
            $crate::oracle::server::as_new_user(super::$test).await;
        }
    };
}
pub(crate) use shared_test;

/// Runs each of these functions on the server in PHASELINE_TEST_ORACLE_URL.
macro_rules! on_oracle {
    ($($test:ident),* $(,)?) => {
        mod on_oracle {$(
            #[tokio::test]
            async fn $test() {
                $crate::oracle::server::as_new_user(super::$test).await;
            }
        )*}
    };
}

on_oracle!(
    scripts_mean_what_they_do_in_sql_plus,
    values_return_as_they_were,
    a_refused_row_is_named,
    a_procedure_that_commits_is_not_repeated,
    stopping_ends_the_statement,
    rows_bind_their_values,
    pipeline_data_commits_nothing,
    validation_runs_nothing,
);

async fn scripts_mean_what_they_do_in_sql_plus(db: &Db) {
    db.sql(COUNTER).await;
    let attempt = Try::new();
    let sql = format!("DELETE FROM counter; ROLLBACK; {COUNT};\nBEGIN DBMS_OUTPUT.PUT_LINE('hello'); END;\n/");
    db.attempt(Autocommit, &attempt, &sql).await.unwrap();
    assert_eq!(db.counted().await, "1");
    assert_says(attempt.log.lines.lock().unwrap().join("\n"), &["hello"]);
    let failure = db.step(Autocommit, "CREATE PROCEDURE p AS BEGIN absent; END;\n/").await.unwrap_err();
    assert_says(failure, &["ORA-24344", "PLS-00201"]);
    for sql in ["DROP TABLE counter", "BEGIN EXECUTE IMMEDIATE 'COM' || 'MIT'; DELETE FROM counter; END;"] {
        assert!(db.step(Read, sql).await.is_err());
    }
    assert_eq!(db.counted().await, "1");
}

async fn values_return_as_they_were(db: &Db) {
    let query = "ALTER SESSION SET NLS_NUMERIC_CHARACTERS = ',.';
        SELECT 1 / 3 a, TO_DATE('9999-12-31 23:59:59', 'YYYY-MM-DD HH24:MI:SS') b,
          TIMESTAMP '2027-01-02 03:04:05.123456789 +00:00' c, INTERVAL '-1 02:00:00' DAY TO SECOND d,
          HEXTORAW('00FF') e, TO_CLOB(RPAD('x', 4000, 'x')) || 'é😀' f, BINARY_DOUBLE_NAN g FROM dual";
    let read = db.result(Read, query).await.unwrap();
    assert_says(read.text(), &["0.3333333333", "9999-12-31 23:59:59", ".123456789", "P-1DT-2H", "\\x00ff", "xé😀|NaN"]);
    assert_eq!(db.publish(&target("t", Append), &read).await, Ok(true));
    assert_eq!(db.sql("SELECT * FROM t").await, read.text());
}

async fn a_refused_row_is_named(db: &Db) {
    db.sql("CREATE TABLE t (id NUMBER(3) PRIMARY KEY, s VARCHAR2(2))").await;
    let failure = db.publish(&target("t", Append), &csv("id,s", &["1,a", "2,long"])).await.unwrap_err();
    assert_says(failure, &["row 2", "ORA-12899"]);
    let upsert = WriteTable { key: vec!["id".into()], ..target("t", Upsert) };
    for rows in [["1,a", "2,b"], ["2,c", "3,d"]] {
        db.publish(&upsert, &csv("id,s", &rows)).await.unwrap();
    }
    assert_eq!(db.sql("SELECT * FROM t ORDER BY 1").await, "1|a,2|c,3|d");
}

async fn a_procedure_that_commits_is_not_repeated(db: &Db) {
    db.sql(&format!("{COUNTER};\nCREATE PROCEDURE p AS BEGIN {COUNT}; COMMIT; END;\n/")).await;
    let (lost, failed) = (Try::new(), Try::new());
    drop(db.started(&lost, "CALL p()").await);
    assert!(matches!(db.settle(&lost).await, Ok(Settlement::InDoubt(_))));
    let failure = db.attempt(Transaction, &failed, "CALL p(); SELECT 1 / 0 FROM dual").await.unwrap_err();
    assert_eq!((failure.effect, &*db.counted().await), (Effect::Partial, "2"));

    db.sql("CREATE PROCEDURE escapes AS BEGIN ROLLBACK; p; END;\n/").await;
    let lost = Try::new();
    drop(db.started(&lost, "CALL escapes()").await);
    assert!(matches!(db.settle(&lost).await, Ok(Settlement::InDoubt(_))));
}

async fn stopping_ends_the_statement(db: &Db) {
    let attempt = Try::new();
    let stopping = sleep(Duration::from_secs(3)).map(|()| attempt.stop.cancel());
    let (outcome, ()) = tokio::join!(db.attempt(Read, &attempt, "BEGIN LOOP NULL; END LOOP; END;"), stopping);
    assert_eq!(outcome.unwrap_err().kind, FailureKind::Stopped);
    db.until("SELECT COUNT(*) FROM v$session WHERE username = USER AND status = 'ACTIVE'", "1").await;
}

async fn rows_bind_their_values(db: &Db) {
    db.sql("CREATE TABLE t (n NUMBER CHECK (n <> 2))").await;
    for access in [Transaction, Autocommit, EachRow] {
        let step = Step::new(db, access, "INSERT INTO t VALUES (?n? * ?n? / ?n?)").on_error(Route);
        assert_says(step.run(db, &numbers("n", 3, 3)).await.unwrap().errors.text(), &["row 2", "ORA-02290"]);
        assert_eq!(db.sql("SELECT n FROM t ORDER BY 1; DELETE FROM t").await, "1,3");
    }
}

async fn pipeline_data_commits_nothing(db: &Db) {
    db.sql(COUNTER).await;
    let sql = "UPDATE counter SET n = (SELECT SUM(n) FROM @pipelinedata()); SELECT n FROM counter";
    let mut step = Step::new(db, Transaction, &format!("{sql} WHERE 1 / ?d? > 0"));
    let name = parsed(sql, db.dialect).temporary_tables()[0].table.clone();
    step.temporary = vec![(name, std::sync::Arc::new(numbers("n", 3, 3)))];
    assert_says(step.failure(db, &csv("d", &["1", "0"])).await, &["ORA-01476"]);
    assert_eq!(db.counted().await, "0");
    step.run(db, &csv("d", &["1"])).await.unwrap();
    assert_eq!(db.counted().await, "6");
}

async fn validation_runs_nothing(db: &Db) {
    db.sql(COUNTER).await;
    let script = parsed(&format!("DROP TABLE counter; {COUNT}; SELECT FROM WHERE"), db.dialect);
    let action = Action::Sql(SqlAction { connection: "main".into(), script, access: Autocommit, makes_dataset: false });
    let failure = db.databases.inspect(&db.url, &action, &BINDINGS, Try::new().for_driver()).await.unwrap_err();
    assert_eq!((failure.place.unwrap().statement, &*db.counted().await), (2, "0"));
}
