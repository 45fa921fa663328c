//! What is particular to SQLite: its values, its files and its one writer.

use arrow::datatypes::DataType;
use phaseline_drivers::Commit;
use phaseline_spec::plan::Access::{Autocommit, Read, Transaction};
use phaseline_spec::plan::WriteMode::Append;
use phaseline_values::{BatchSource, FailureKind, View};

use crate::harness::{Db, Try, assert_says, databases, target};
use crate::receipts::{COUNTER, committed};
use crate::rows::csv;

#[tokio::test]
async fn reads_each_storage_class_exactly() {
    let db = Db::sqlite();
    for (declared, values, text, data_type) in [
        ("INTEGER", "(1), (NULL), (-9223372036854775808)", "1,NULL,-9223372036854775808", DataType::Int64),
        ("NUMERIC(10,2)", "(0.99), (2), (13.9)", "0.99,2,13.9", DataType::Decimal128(4, 2)),
        ("REAL", "(0.1 + 0.2), (1), (9e999)", "0.30000000000000004,1.0,Infinity", DataType::Float64),
        ("TEXT", "('12'), ('')", "12,", DataType::Utf8),
        ("INTEGER", "(1), ('many')", "1,many", DataType::Utf8),
        ("", "(NULL), (x'00ff')", "NULL,\\x00ff", DataType::Binary),
        ("BLOB", "(NULL)", "NULL", DataType::Binary),
        ("DATE", "('2027-01-02')", "2027-01-02", DataType::Date32),
    ] {
        db.sql(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (v {declared}); INSERT INTO t VALUES {values}")).await;
        let result = db.result(Read, "SELECT v FROM t").await.unwrap();
        assert_eq!((result.text().as_str(), result.schema(View::Typed).field(0).data_type()), (text, &data_type));
    }
    for second in ["x'00'", "CAST(x'ff' AS TEXT)"] {
        let failure = db.result(Read, &format!("SELECT 'a' AS v UNION ALL SELECT {second}")).await.err().unwrap();
        assert_eq!(failure.kind, FailureKind::Data);
        assert_says(failure, &["row 2", "\"v\""]);
    }
}

#[tokio::test]
async fn affinity_never_alters_a_value() {
    let db = Db::sqlite();
    for (declared, text, stored) in [
        ("INTEGER", "007", Some("integer|7")),
        ("INTEGER", "seven", None),
        ("INTEGER", "1.5", None),
        ("INTEGER", "9223372036854775808", None),
        ("TEXT", "1.10", Some("text|1.10")),
        ("", "1.10", Some("text|1.10")),
        ("REAL", "0.1", Some("real|0.1")),
        ("REAL", "9007199254740993", None),
        ("REAL", "NaN", None),
        ("NUMERIC", "19.990", Some("real|19.99")),
        ("NUMERIC", "1234567890123456800.0", Some("integer|1234567890123456800")),
        ("DECIMAL(30,10)", "12345678901234567890.0000000001", None),
        ("NUMERIC", " 1e999", None),
        ("BOOLEAN", "true", Some("integer|1")),
        ("DATETIME", "2027-01-02 03:04", Some("text|2027-01-02 03:04")),
        ("STRING", "12", Some("integer|12")),
        ("STRING", "007", None),
        ("UUID", "12e3", None),
    ] {
        db.sql(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (v {declared})")).await;
        if let Err(failure) = db.publish(&target("t", Append), &csv("v", &[text])).await {
            assert_says(failure, &["row 1", "\"v\"", text]);
        }
        assert_eq!(db.sql("SELECT typeof(v), v FROM t").await, stored.unwrap_or(""), "{text} into {declared}");
    }
}

#[tokio::test]
async fn typed_values_arrive_exactly_or_not_at_all() {
    let (from, db) = (Db::postgres().await, Db::sqlite());
    let sql =
        "SELECT 19.99::numeric(30,2) AS price, 0.12345678901234567890123 AS long, '\\x00ff'::bytea AS b, true AS t";
    let source = from.result(Read, sql).await.unwrap();
    db.sql("CREATE TABLE untyped (price, long, b, t); CREATE TABLE reals (price REAL, long REAL, b, t)").await;
    for name in ["made", "untyped"] {
        db.publish(&target(name, Append), &source).await.unwrap();
        let stored = db.sql(&format!("SELECT typeof(price), * FROM {name}")).await;
        assert_eq!(stored, "real|19.99|0.12345678901234567890123|[0, 255]|1");
    }
    assert_says(db.publish(&target("reals", Append), &source).await.unwrap_err(), &["\"long\"", "rounded"]);
}

#[tokio::test]
async fn behaves_as_stock_sqlite() {
    let db = Db::sqlite();
    db.step(Transaction, "CREATE TABLE p (n PRIMARY KEY); CREATE TABLE c (n REFERENCES p); INSERT INTO c VALUES (1)")
        .await
        .unwrap();
    assert_eq!(db.result(Read, "PRAGMA journal_mode").await.unwrap().text(), "delete");
    let failure = db.step(Autocommit, "PRAGMA foreign_keys = ON; INSERT INTO c VALUES (2)").await.unwrap_err();
    assert_eq!(failure.code.as_deref(), Some("SQLITE_CONSTRAINT_FOREIGNKEY"));
    assert_says(db.step(Read, "SELECT load_extension('absent')").await.unwrap_err(), &["not authorized"]);
}

#[tokio::test]
async fn sql_names_files_only_where_that_is_allowed() {
    let mut db = Db::sqlite();
    let folder = db.name();
    let statements = [
        format!("ATTACH '{folder}/1.db' AS a"),
        format!("ATTACH '{folder}/' || '2.db' AS a"),
        format!("VACUUM INTO '{folder}/3.db'"),
    ];
    for sql in &statements {
        assert_says(db.step(Autocommit, sql).await.expect_err(sql), &["worker's files"]);
    }
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
    db.databases = databases(true);
    for sql in &statements {
        assert_eq!(db.step(Autocommit, sql).await, Ok(Commit::Done));
    }
}

#[tokio::test]
async fn only_a_writing_step_creates_the_file() {
    let db = Db::sqlite();
    let failure = db.step(Read, "SELECT 1").await.unwrap_err();
    assert_eq!((failure.kind, failure.transient), (FailureKind::Connection, false));
    assert_says(failure, &["a b.db", "no such file"]);
    db.step(Transaction, COUNTER).await.unwrap();
    assert_eq!(db.counted().await, "0");

    std::fs::write(format!("{}/a b.db", db.name()), "these are words, and no database at all".repeat(9)).unwrap();
    assert_says(db.step(Transaction, "SELECT 1").await.unwrap_err(), &["not a database"]);
}

#[tokio::test]
async fn settling_waits_for_a_paused_writer() {
    let (db, attempt) = (Db::sqlite(), Try::new());
    let paused = db.started(&attempt, COUNTER).await;
    assert!(db.settle(&attempt).await.unwrap_err().transient);
    paused.commit("late").await.unwrap();
    assert_eq!(db.settle(&attempt).await, committed("late"));
}

#[tokio::test]
async fn says_when_a_new_table_holds_decimals_as_text() {
    let db = Db::sqlite();
    let mut work = db.open(Transaction, &Try::new()).await.unwrap();
    let rows = csv("price,third", &["0.99,0.33333333333333333333"]);
    let notes = crate::harness::write(&mut work, &target("t", Append), &rows).await.unwrap().notes;
    assert_eq!(notes.len(), 1);
    assert_says(&notes[0], &["\"third\"", "TEXT", "round()"]);
}

#[tokio::test]
async fn a_boolean_inside_json_is_a_number_unless_text_is_wanted() {
    let db = Db::sqlite();
    db.sql("CREATE TABLE t (flag BOOLEAN, n INTEGER, untyped, word TEXT)").await;
    let sql = "INSERT INTO t SELECT ?o.ok?, ?o.ok?, ?o.ok?, ?o.ok?; UPDATE t SET n = n + 10 WHERE flag = ?o.ok?";
    let rows = csv("o", &[r#"{"ok": true}"#, r#"{"ok": false}"#]);
    crate::per_row::Step::new(&db, Transaction, sql).run(&db, &rows).await.unwrap();
    assert_eq!(db.sql("SELECT * FROM t").await, "1|11|1|true,0|10|0|false");
}
