//! T-SQL batches, values, stopping and receipts, on the server in PHASELINE_TEST_SQLSERVER_URL.

mod synapse;
pub mod values;

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arrow::compute::concat_batches;
use futures::FutureExt;
use phaseline_drivers::{Commit, Settlement};
use phaseline_spec::plan::Access::{Autocommit, Read, Transaction};
use phaseline_spec::plan::WriteMode::{Append, Replace};
use phaseline_spec::sql::Dialect;
use phaseline_values::{Effect, FailureKind};
use tokio::time::sleep;

use crate::harness::{Db, Try, assert_says, target};
use crate::receipts::{VOID, committed};
use crate::rows::csv;
use crate::stopping::ENDLESS_BATCH;

/// Databases are made and dropped one at a time.
static DATABASES: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

fn server_url() -> url::Url {
    let variable = "PHASELINE_TEST_SQLSERVER_URL";
    std::env::var(variable).unwrap_or_else(|_| panic!("the feature test-sqlserver needs {variable}")).parse().unwrap()
}

/// Runs `test` in a database of its own.
pub async fn in_new_database(test: impl AsyncFnOnce(&Db)) {
    let (name, mut url) = (format!("drivers_{}", uuid::Uuid::new_v4().simple()), server_url());
    let server = Db::other(url.to_string(), Dialect::SqlServer);
    {
        let _turn = DATABASES.lock().await;
        server.sql(&format!("CREATE DATABASE {name}")).await;
    }
    url.set_path(&name);
    let db = Db::other(url.to_string(), Dialect::SqlServer);
    let outcome = std::panic::AssertUnwindSafe(test(&db)).catch_unwind().await;
    drop(db);
    // The server takes a moment to see that the test's connections have closed.
    let (_turn, started) = (DATABASES.lock().await, Instant::now());
    while let Err(failure) = server.step(Autocommit, &format!("DROP DATABASE {name}")).await {
        assert!(started.elapsed() < Duration::from_secs(20), "{failure}");
        sleep(Duration::from_millis(100)).await;
    }
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// Registers a test of the shared suite, unless it is named here.
macro_rules! shared_test {
    // Babelfish describes no statement that names a missing table.
    (runs_nothing_and_remarks_on_names) => {};
    // Babelfish describes no query of a temporary table.
    (serves_every_row) => {};
    // On Babelfish a missing table takes the transaction with it.
    (each_script_stands_or_falls_whole) => {};
    (text_from_a_row_is_a_name_unless_it_is_raw) => {};
    // No collation tells `a` from `a` and a blank, so there such a key is a row error.
    (a_new_text_key_tells_all_texts_apart) => {
        #[tokio::test]
        async fn sqlserver() {
            $crate::tds::in_new_database($crate::tds::values::new_text_keys_stay_apart).await;
        }
    };
    ($test:ident) => {
        #[tokio::test]
        async fn sqlserver() {
            $crate::tds::in_new_database(super::$test).await;
        }
    };
}
pub(crate) use shared_test;

macro_rules! on_sql_server {
    ($($test:ident),* $(,)?) => {
        mod sqlserver {$(
            #[tokio::test]
            async fn $test() {
                $crate::tds::in_new_database(super::$test).await;
            }
        )*}
    };
}

on_sql_server!(
    batches_share_a_session_and_steps_do_not,
    counts_rows_and_passes_on_print,
    the_first_error_ends_a_batch,
    a_script_can_catch_its_own_error,
    a_procedure_cannot_let_the_rest_escape,
    a_procedure_that_can_roll_back_and_commit_is_not_repeated,
    a_reading_step_keeps_nothing,
    values_are_read_and_loaded_exactly,
    a_value_that_would_change_is_refused,
    a_load_checks_constraints_fires_triggers_and_keeps_nulls,
    a_large_table_streams_both_ways,
    stopping_ends_the_batch_on_the_server,
    receipts_decide_what_happened,
);

async fn batches_share_a_session_and_steps_do_not(db: &Db) {
    let look = "SELECT CASE WHEN OBJECT_ID('tempdb..#t') IS NULL THEN 0 ELSE 1 END, CAST(@@DATEFIRST AS int)";
    for access in [Transaction, Autocommit, Read] {
        let sql = format!("CREATE TABLE #t (n int)\nGO\nSET DATEFIRST 3\nGO\nSELECT 5\n{look}");
        assert_eq!(db.result(access, &sql).await.unwrap().text(), "1|3", "{access:?}");
        assert_eq!(db.result(access, look).await.unwrap().text(), "0|7", "{access:?}");
    }
}

async fn counts_rows_and_passes_on_print(db: &Db) {
    let attempt = Try::new();
    let sql = "CREATE TABLE t (n int)\nGO\nINSERT t VALUES (1), (2) PRINT 'Commit transaction' SELECT * FROM t
               UPDATE t SET n = 3 WHERE n = 2";
    assert_eq!(db.attempt(Transaction, &attempt, sql).await, Ok(Commit::Done));
    assert_eq!(attempt.log.rows.load(Relaxed), 3);
    assert!(attempt.log.lines.lock().unwrap().contains(&"Commit transaction".to_owned()));

    let turns = "DECLARE @n int = 0 WHILE @n < 20000 BEGIN INSERT t VALUES (@n) SET @n = @n + 1 END";
    db.step(Transaction, turns).await.unwrap();
    assert_eq!(db.sql("SELECT count(*) FROM t").await, "20002");
}

async fn the_first_error_ends_a_batch(db: &Db) {
    db.sql("CREATE TABLE k (n int PRIMARY KEY)").await;
    for (bad, code) in [("INSERT k VALUES (1)", "2627"), ("RAISERROR('no', 16, 1)", "50000")] {
        let sql = format!("INSERT k VALUES (1)\n{bad}\nINSERT k VALUES (2)");
        for (access, sql, effect, rows) in [
            (Transaction, sql.clone(), Effect::None, ""),
            (Autocommit, format!("BEGIN TRAN\nGO\n{sql}\nCOMMIT"), Effect::None, ""),
            (Autocommit, sql.clone(), Effect::Partial, "1"),
        ] {
            let failure = db.step(access, &sql).await.unwrap_err();
            assert_eq!((failure.code.as_deref(), failure.effect, failure.transient), (Some(code), effect, false));
            assert!(failure.place.unwrap().offset.is_some_and(|offset| offset > 0), "{sql}");
            assert_eq!(db.sql("SELECT n FROM k").await, rows, "{sql}");
            db.sql("DELETE k").await;
        }
    }
}

async fn a_script_can_catch_its_own_error(db: &Db) {
    db.sql("CREATE TABLE k (n int PRIMARY KEY)").await;
    let sql = "INSERT k VALUES (1) BEGIN TRY INSERT k VALUES (1) END TRY BEGIN CATCH INSERT k VALUES (2) END CATCH";
    db.step(Transaction, sql).await.unwrap();
    assert_eq!(db.sql("SELECT n FROM k ORDER BY n").await, "1,2");
}

async fn a_procedure_cannot_let_the_rest_escape(db: &Db) {
    db.sql(
        "CREATE TABLE t (n int)\nGO\nCREATE PROC undoes AS BEGIN ROLLBACK INSERT t VALUES (2) END\nGO
         CREATE PROC commits AS BEGIN COMMIT BEGIN TRAN END\nGO
         CREATE PROC nests AS BEGIN BEGIN TRAN INSERT t VALUES (4) COMMIT END",
    )
    .await;
    let failure = db.step(Transaction, "INSERT t VALUES (1) EXEC undoes INSERT t VALUES (3)").await.unwrap_err();
    assert_eq!(db.sql("SELECT n FROM t").await, "");
    assert_says(failure, &["rolled back", "transaction: none"]);

    let (attempt, sql) =
        (Try::new(), "INSERT t VALUES (1) EXEC commits\nGO\nINSERT t VALUES (2) RAISERROR('no', 16, 1)");
    let failure = db.attempt(Transaction, &attempt, sql).await.unwrap_err();
    assert_eq!((failure.effect, db.sql("SELECT n FROM t").await.as_str()), (Effect::Partial, "1"));
    assert!(matches!(db.databases.settle(&db.url, &attempt.key).await, Ok(Settlement::InDoubt(_))));

    assert_eq!(db.step(Transaction, "nests").await, Ok(Commit::Done));
    assert_eq!(db.sql("SELECT n FROM t ORDER BY n").await, "1,4");
}

async fn a_procedure_that_can_roll_back_and_commit_is_not_repeated(db: &Db) {
    db.sql(
        "CREATE TABLE t (n int); CREATE PROC harmless AS INSERT t VALUES (0) -- It has no ROLLBACK or COMMIT.
         ; CREATE PROC escapes AS BEGIN ROLLBACK BEGIN TRAN INSERT t VALUES (1) WHILE @@TRANCOUNT > 0 COMMIT END
         ; CREATE PROC [Goes Through] AS EXEC dbo.escapes
         ; CREATE PROC tidy AS BEGIN TRY BEGIN TRAN INSERT t VALUES (2) COMMIT END TRY BEGIN CATCH ROLLBACK END CATCH",
    )
    .await;
    let made_up = "DECLARE @sql nvarchar(99) = 'esc' + 'apes' EXEC (@sql)";
    for sql in ["EXEC escapes", "harmless; [Goes Through]", "EXEC sp_executesql N'EXEC escapes'", made_up] {
        let attempt = Try::new();
        assert_eq!(db.attempt(Transaction, &attempt, sql).await.expect_err(sql).effect, Effect::Partial, "{sql}");
        assert!(matches!(db.settle(&attempt).await, Ok(Settlement::InDoubt(_))), "{sql}");
        assert_eq!(db.sql("SELECT n FROM t; DELETE t").await, "1", "{sql}");
    }
    let (lost, done) = (Try::new(), Try::new());
    drop(db.started(&lost, "EXEC harmless").await);
    assert_eq!(db.settle(&lost).await, Ok(VOID));
    db.started(&done, "harmless; tidy").await.commit("done").await.unwrap();
    assert_eq!((db.settle(&done).await, &*db.sql("SELECT n FROM t ORDER BY n").await), (committed("done"), "0,2"));
}

async fn a_reading_step_keeps_nothing(db: &Db) {
    db.sql(
        "CREATE TABLE t (n int) INSERT t VALUES (1); CREATE PROC writes AS DELETE t;
         CREATE PROC commits AS BEGIN DELETE t COMMIT COMMIT BEGIN TRAN BEGIN TRAN END; CREATE PROC p AS EXEC commits",
    )
    .await;
    let made_up = |sql| format!("DECLARE @sql nvarchar(99) = '{sql}' EXEC (@sql)");
    for (sql, is_refused) in [
        ("SELECT 1 DELETE t", true),
        ("EXEC writes COMMIT COMMIT", true),
        ("p", true),
        ("EXEC ('DELETE t')", false),
        ("writes", false),
        (&made_up("DELETE t COMMIT BEGIN TRAN"), false),
    ] {
        assert_eq!(db.step(Read, sql).await.is_err(), is_refused, "{sql}");
        assert_eq!(db.sql("SELECT n FROM t").await, "1", "{sql}");
    }
    // What cannot be read beforehand cannot be kept from committing, but it does not go unnoticed.
    for sql in ["EXEC commits", "ROLLBACK BEGIN TRAN DELETE t COMMIT BEGIN TRAN BEGIN TRAN"] {
        assert_eq!(db.step(Read, &made_up(sql)).await.expect_err(sql).effect, Effect::Partial, "{sql}");
    }
}

async fn values_are_read_and_loaded_exactly(db: &Db) {
    let long = "é".repeat(40_000);
    let cases = [
        ("bit", "1", "true"),
        ("tinyint", "255", "255"),
        ("bigint", "'-9223372036854775808'", "-9223372036854775808"),
        ("real", "0.1", "0.1"),
        ("float", "0.1", "0.1"),
        ("decimal(38,0)", "99999999999999999999999999999999999999", "99999999999999999999999999999999999999"),
        ("decimal(38,30)", "-12345678.000000000000000000000000000001", "-12345678.000000000000000000000000000001"),
        ("decimal(20,2)", "0.05", "0.05"),
        ("decimal(9,9)", "-0.000000001", "-0.000000001"),
        ("datetimeoffset(0)", "'2027-01-01 23:30:00-08:00'", "2027-01-01 23:30:00-08:00"),
        ("money", "-199999999999.9999", "-199999999999.9999"),
        ("smallmoney", "214748.3647", "214748.3647"),
        ("date", "'9999-12-31'", "9999-12-31"),
        ("time(6)", "'15:01:57.876363'", "15:01:57.876363"),
        ("datetime", "'1753-01-01T23:59:59.997'", "1753-01-01 23:59:59.997"),
        ("smalldatetime", "'2027-03-14T02:30:00'", "2027-03-14 02:30:00"),
        ("datetime2", "'9999-12-31 23:59:59.999999'", "9999-12-31 23:59:59.999999"),
        ("datetimeoffset", "'2027-01-01 00:30:00.5+05:30'", "2027-01-01 00:30:00.5+05:30"),
        ("uniqueidentifier", "'00112233-4455-6677-8899-AABBCCDDEEFF'", "00112233-4455-6677-8899-aabbccddeeff"),
        ("varbinary(4)", "0x00ff", "\\x00ff"),
        ("varbinary(max)", "0x", "\\x"),
        ("xml", "N'<a b=\"1\">é</a>'", "<a b=\"1\">é</a>"),
        ("varchar(5)", "N'é€'", "é€"),
        ("nvarchar(5)", "N''", ""),
        ("nvarchar(3000)", "N'😀 '", "😀 "),
        ("nvarchar(max)", &format!("N'{long}'"), &long),
    ];
    // Each step costs a login, so the types share a table. The last value would keep the others from a bulk copy.
    for (number, cases) in cases.chunks(cases.len() - 1).enumerate() {
        let [source, existing, created] = ["s", "e", "c"].map(|name| format!("{name}{number}"));
        let columns: String = cases.iter().zip(0..).map(|((declared, ..), at)| format!(", v{at} {declared}")).collect();
        let literals: String = cases.iter().map(|(_, literal, _)| format!(", {literal}")).collect();
        db.sql(&format!(
            "CREATE TABLE {source} (id int{columns}) CREATE TABLE {existing} (id int{columns})\nGO
             INSERT {source} VALUES (1{literals}) INSERT {source} (id) VALUES (2)"
        ))
        .await;
        let read = async |table| db.result(Read, &format!("SELECT * FROM {table} ORDER BY id")).await.unwrap();
        let shown: String = cases.iter().map(|(.., shown)| format!("|{shown}")).collect();
        let (mut rows, both) =
            (read(&source).await, [format!("1{shown}"), format!("2{}", "|NULL".repeat(cases.len()))]);
        assert_eq!(rows.text(), both.join(","));
        // A few rows are inserted, and more are copied in bulk.
        let many = concat_batches(rows.batches[0].schema_ref(), [&rows.batches[0]; 16]).unwrap();
        rows.batches.push(many);
        let expected = both.map(|row| vec![row; 17].join(",")).join(",");
        for table in [&existing, &created] {
            db.publish(&target(table, Append), &rows).await.unwrap();
            assert_eq!(read(table).await.text(), expected, "in {table}");
        }
    }
    let failure = db.result(Read, "SELECT CAST('922337203685477.5807' AS money) AS m").await.err().unwrap();
    assert_says(failure, &["row 1", "\"m\"", "decimal(19,4)"]);
}

async fn a_value_that_would_change_is_refused(db: &Db) {
    for (declared, value) in [
        ("tinyint", "256"),
        ("decimal(5,2)", "1.005"),
        ("smallmoney", "214748.3648"),
        ("float", "NaN"),
        ("datetime", "2027-01-01 00:00:00.001"),
        ("datetime", "1752-12-31"),
        ("smalldatetime", "2027-01-01 00:00:01"),
        ("datetime2(3)", "2027-01-01 00:00:00.0001"),
        ("varchar(9)", "Łódź"),
        ("nvarchar(1)", "😀"),
        ("varchar(2)", "ab "),
        ("varbinary(1)", "\\x0000"),
        ("uniqueidentifier", "00112233-4455-6677-8899-aabbccddeeff0"),
    ] {
        db.sql(&format!("DROP TABLE IF EXISTS t\nGO\nCREATE TABLE t (id int, v {declared})")).await;
        let rows = csv("id,v", &["1,", &format!("2,{value}")]);
        let failure = db.publish(&target("t", Append), &rows).await.expect_err(declared);
        assert_eq!(failure.kind, FailureKind::Data, "{failure}");
        assert_says(failure, &["row 2", "\"v\""]);
        assert_eq!(db.sql("SELECT count(*) FROM t").await, "0");
    }
}

async fn a_load_checks_constraints_fires_triggers_and_keeps_nulls(db: &Db) {
    for (table, count) in [("many", 50), ("few", 2)] {
        db.sql(&format!(
            "CREATE TABLE {table} (id int IDENTITY, n int CHECK (n < 9) DEFAULT 5, d int DEFAULT 6)
             CREATE TABLE {table}_log (n int)\nGO
             CREATE TRIGGER {table}_added ON {table} AFTER INSERT AS INSERT {table}_log SELECT count(*) FROM inserted"
        ))
        .await;
        let failure = db.publish(&target(table, Append), &csv("n", &vec!["9"; count])).await.unwrap_err();
        assert_eq!(failure.code.as_deref(), Some("547"), "{failure}");
        db.publish(&target(table, Append), &csv("n,id", &vec![",70"; count])).await.unwrap();
        assert_eq!(db.sql(&format!("SELECT DISTINCT id, n, d FROM {table}")).await, "70|NULL|6");
        assert_eq!(db.sql(&format!("SELECT n FROM {table}_log")).await, count.to_string(), "{table}");
        db.publish(&target(table, Replace), &csv("n,id", &vec!["1,70"; count])).await.unwrap();
        assert_eq!(db.sql(&format!("SELECT DISTINCT id, n, d FROM {table}")).await, "70|1|6");
        db.publish(&target(table, Replace), &csv("n,d", &vec![",2"; count])).await.unwrap();
        assert_eq!(db.sql(&format!("SELECT DISTINCT n, d FROM {table}")).await, "NULL|2");
        assert_eq!(db.sql(&format!("SELECT sum(n) FROM {table}_log")).await, (3 * count).to_string(), "{table}");
    }
}

async fn a_large_table_streams_both_ways(db: &Db) {
    let lines: Vec<_> = (0..20_000).map(|n| format!("{n},name {n}")).collect();
    let rows = csv("n,name", &lines.iter().map(String::as_str).collect::<Vec<_>>());
    for created in [true, false] {
        assert_eq!(db.publish(&target("t", Replace), &rows).await, Ok(created));
    }
    let read = db.result(Read, "SELECT * FROM t ORDER BY n").await.unwrap();
    assert!(read.batches.len() > 1 && read.text() == rows.text());
}

async fn stopping_ends_the_batch_on_the_server(db: &Db) {
    db.sql("CREATE TABLE t (n int) INSERT t VALUES (0)").await;
    let (attempt, bystander) = (Try::new(), db.started(&Try::new(), "SELECT 1").await);
    let mut work = db.started(&attempt, "UPDATE t SET n = 1").await;
    let stop = sleep(Duration::from_millis(200)).map(|()| attempt.stop.cancel());
    let failure = tokio::join!(db.script(&mut work, ENDLESS_BATCH, None), stop).0.unwrap_err();
    assert_eq!((failure.kind, failure.effect), (FailureKind::Stopped, Effect::None));
    // This would wait for the stopped attempt's lock.
    db.step(Transaction, "UPDATE t SET n = n + 2").await.unwrap();
    assert_eq!(db.result(Read, "SELECT n FROM t").await.unwrap().text(), "2");
    assert_eq!(bystander.commit("").await, Ok(Commit::Done));
}

async fn receipts_decide_what_happened(db: &Db) {
    db.sql("CREATE TABLE t (n int)").await;
    let (lost, sql) =
        (Try::new(), "SET NOCOUNT ON INSERT t VALUES (1) EXEC ('PRINT 1')\nGO\nSET QUOTED_IDENTIFIER OFF");
    let work = db.started(&lost, sql).await;
    assert_eq!(work.no_receipt(), None);
    assert_eq!(db.databases.settle(&db.url, &lost.key).await, Ok(Settlement::Void { rows_committed: false }));
    assert_eq!(work.commit("").await.unwrap_err().kind, FailureKind::Connection);

    let second = lost.again();
    assert_eq!(db.started(&second, sql).await.commit("it's é").await, Ok(Commit::Done));
    assert_eq!(db.databases.settle(&db.url, &second.key).await, Ok(Settlement::Committed("it's é".into())));
    let third = db.attempt(Transaction, &lost.again(), "INSERT t VALUES (2)").await;
    assert_eq!(third, Ok(Commit::AlreadyDone("it's é".into())));
    assert_eq!(db.sql("SELECT n FROM t").await, "1");
    assert_eq!(db.databases.prune_receipts(&db.url, "here", "g").await, Ok(1));
}

#[tokio::test]
async fn a_refused_login_is_not_tried_again_and_shows_no_password() {
    let mut url = server_url();
    url.set_password(Some("not-this-one")).unwrap();
    let failure = Db::other(url.to_string(), Dialect::SqlServer).step(Read, "SELECT 1").await.unwrap_err();
    assert_eq!((failure.kind, failure.transient), (FailureKind::Connection, false), "{failure}");
    assert!(!failure.message.contains("not-this-one"));
}

#[tokio::test]
async fn a_certificate_for_another_name_is_refused() {
    let mut url = server_url();
    let kept: Vec<_> = url.query_pairs().into_owned().filter(|(key, _)| key == "ca_file").collect();
    url.query_pairs_mut().clear().extend_pairs(kept).append_pair("host_name_in_certificate", "other.invalid");
    let failure = Db::other(url.to_string(), Dialect::SqlServer).step(Read, "SELECT 1").await.unwrap_err();
    assert!(!failure.transient);
    assert_says(failure, &["certificate", "ca_file"]);
}
