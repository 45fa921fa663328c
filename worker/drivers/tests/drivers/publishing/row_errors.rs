//! `on_row_error` on a publish.

use phaseline_spec::plan::WriteMode::{Append, Replace};
use phaseline_spec::plan::{OnRowError, RowErrors, WriteTable};

use super::{lines, publish, upsert};
use crate::harness::{Db, assert_says, on_every_database, target};
use crate::rows::csv;

on_every_database!(
    each_kind_of_bad_row_is_routed,
    an_upsert_routes_its_rows_in_order,
    rare_failures_are_found_among_many_rows,
    too_many_failures_leave_the_table_as_it_was,
    an_upsert_sifts_rows_whose_key_has_no_index,
);

fn under(on_error: OnRowError, most: Option<u64>, target: WriteTable) -> WriteTable {
    WriteTable { row_errors: RowErrors { on_error, most }, ..target }
}

fn routing(target: WriteTable) -> WriteTable {
    under(OnRowError::Route, None, target)
}

#[track_caller]
fn assert_routed(routed: &[String], expected: &[&[&str]]) {
    assert_eq!(routed.len(), expected.len(), "{routed:#?}");
    routed.iter().zip(expected).for_each(|(row, says)| assert_says(row, says));
}

async fn each_kind_of_bad_row_is_routed(db: &Db) {
    db.sql("CREATE TABLE t (id int UNIQUE, n int NOT NULL CHECK (n < 9)); INSERT INTO t VALUES (1, 0)").await;
    let source = csv("id,n", &["2,two", "3,3", "4,", "5,9", "1,1", "6,6", "3,4"]);
    let outcome = publish(db, &routing(target("t", Append)), &source).await.unwrap();
    let first = ["2|two|row 1, column \"n\": \"two\""];
    assert_routed(&outcome.routed, &[&first, &["4|NULL|row 3"], &["5|9|row 4"], &["1|1|row 5"], &["3|4|row 7"]]);
    assert_eq!(outcome.written.rows, 2);
    assert_eq!(db.sql("SELECT * FROM t ORDER BY id").await, "1|0,3|3,6|6");
}

async fn an_upsert_routes_its_rows_in_order(db: &Db) {
    db.sql("CREATE TABLE t (id int PRIMARY KEY, n int CHECK (n < 9)); INSERT INTO t VALUES (1, 0), (2, 0)").await;
    let source = csv("id,n", &["1,9", "2,2", "2,3", ",4", "5,x", "6,9", "7,7"]);
    let outcome = publish(db, &routing(upsert(&["id"])), &source).await.unwrap();
    let expected: [&[&str]; 5] =
        [&["1|9|row 1"], &["2|3|row 3", "row 2"], &["NULL|4|row 4", "is NULL"], &["5|x|row 5"], &["6|9|row 6"]];
    assert_routed(&outcome.routed, &expected);
    assert_eq!(outcome.written.rows, 2);
    assert_eq!(db.sql("SELECT * FROM t ORDER BY id").await, "1|0,2|2,7|7");
}

async fn rare_failures_are_found_among_many_rows(db: &Db) {
    db.sql("CREATE TABLE t (id int PRIMARY KEY, n int CHECK (n = 0))").await;
    let source = lines("id,n", 3500, |id| format!("{id},{}", u8::from([1, 1000, 1300, 3500].contains(&id))));
    for target in [target("t", Replace), upsert(&["id"])] {
        let outcome = publish(db, &routing(target), &source).await.unwrap();
        let expected: [&[&str]; 4] = [&["1|1|row 1:"], &["1000|1|row 1000:"], &["1300|1|row 1300:"], &["row 3500:"]];
        assert_routed(&outcome.routed, &expected);
        assert_eq!((outcome.written.rows, &*db.sql("SELECT count(*) FROM t").await), (3496, "3496"));
    }
}

async fn an_upsert_sifts_rows_whose_key_has_no_index(db: &Db) {
    for own_key in ["PRIMARY KEY", ""] {
        db.sql(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (own int {own_key}, id int, n int CHECK (n < 9))"))
            .await;
        // Each key stands twice.
        db.publish(&target("t", Append), &lines("own,id,n", 400, |own| format!("{own},{},0", own % 200)))
            .await
            .unwrap();
        let source = lines("id,n", 199, |id| format!("{id},{}", if id % 90 == 0 { 9 } else { 1 }));
        let outcome = publish(db, &routing(upsert(&["id"])), &source).await.unwrap();
        assert_routed(&outcome.routed, &[&["90|9|row 90:"], &["180|9|row 180:"]]);
        assert_eq!((outcome.written.rows, &*db.sql("SELECT count(*), sum(n) FROM t").await), (197, "400|394"));
    }
}

async fn too_many_failures_leave_the_table_as_it_was(db: &Db) {
    db.sql("CREATE TABLE t (n int CHECK (n < 9)); INSERT INTO t VALUES (0)").await;
    let replace = || WriteTable { allow_empty: true, ..target("t", Replace) };
    for (target, rows, says) in [
        (routing(replace()), &["9", "x"][..], "every row failed"),
        (under(OnRowError::Discard, None, replace()), &["9", "x"], "every row failed"),
        (under(OnRowError::Discard, Some(1), replace()), &["1", "9", "x"], "max_row_errors"),
        (under(OnRowError::Discard, Some(1), upsert(&["n"])), &["1", "1", "9"], "max_row_errors"),
    ] {
        assert_says(publish(db, &target, &csv("n", rows)).await.err().unwrap(), &[says]);
        assert_eq!(db.sql("SELECT n FROM t").await, "0");
    }
    publish(db, &under(OnRowError::Discard, Some(1), replace()), &csv("n", &["1", "9"])).await.unwrap();
    assert_eq!(db.sql("SELECT n FROM t").await, "1");
}

#[tokio::test]
async fn a_missing_parent_is_a_row_error() {
    let (postgres, mysql) = (Db::postgres().await, Db::mysql().await);
    for (db, timing) in [(&postgres, ""), (&postgres, "DEFERRABLE INITIALLY DEFERRED"), (&mysql, "")] {
        db.sql(&format!(
            "DROP TABLE IF EXISTS t, parent; CREATE TABLE parent (n int PRIMARY KEY); INSERT INTO parent VALUES (1), (3);
             CREATE TABLE t (n int, FOREIGN KEY (n) REFERENCES parent (n) {timing})"
        ))
        .await;
        let outcome = publish(db, &routing(target("t", Append)), &csv("n", &["1", "2", "3"])).await.unwrap();
        assert_routed(&outcome.routed, &[&["2|row 2", "foreign key"]]);
    }
}

#[tokio::test]
async fn what_only_the_driver_or_the_server_can_read_is_a_row_error() {
    let db = Db::postgres().await;
    db.sql("CREATE TABLE t (u uuid, ip inet)").await;
    let good = "123e4567-e89b-12d3-a456-426614174000,::1";
    let source = csv("u,ip", &[good, "nope,::1", ",nowhere", good]);
    let outcome = publish(&db, &routing(target("t", Append)), &source).await.unwrap();
    assert_routed(&outcome.routed, &[&["row 2, column \"u\""], &["row 3", "nowhere"]]);
    assert_eq!(db.sql("SELECT count(*) FROM t").await, "2");
}

#[tokio::test]
async fn a_conflict_clause_neither_hides_the_row_nor_escapes_the_transaction() {
    let db = Db::sqlite();
    let source = lines("n", 900, |n| if n == 300 { 1 } else { n }.to_string());
    for (clause, says) in [("ABORT", "row 300"), ("FAIL", "row 300"), ("ROLLBACK", "UNIQUE")] {
        db.sql(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (n int UNIQUE ON CONFLICT {clause})")).await;
        assert_says(db.publish(&target("t", Append), &source).await.unwrap_err(), &[says]);
        let routed = publish(&db, &routing(target("t", Append)), &source).await.map(|outcome| outcome.routed.len());
        let expected = if clause == "ROLLBACK" { (None, "0") } else { (Some(1), "899") };
        assert_eq!((routed.ok(), &*db.sql("SELECT count(*) FROM t").await), expected);
    }
}

#[tokio::test]
async fn malformed_json_is_a_row_error() {
    for db in [Db::postgres().await, Db::mysql().await] {
        db.sql("CREATE TABLE t (id int, document json)").await;
        for target in [target("t", Append), upsert(&["id"])] {
            let outcome = publish(&db, &routing(target), &csv("id,document", &["1,{}", "2,{\"k\": "])).await.unwrap();
            assert_routed(&outcome.routed, &[&["row 2"]]);
        }
    }
}

#[tokio::test]
async fn a_numeric_with_digits_takes_nan_and_nothing_too_large() {
    let db = Db::postgres().await;
    // With an `inet`, rows are copied as text.
    for other in ["int", "inet"] {
        db.sql(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (n numeric(4,2), other {other})")).await;
        let source = csv("n,other", &["NaN", "0099.990", "100", "1e2", "-Infinity", "1.005", "-.5e1"]);
        let outcome = publish(&db, &routing(target("t", Append)), &source).await.unwrap();
        let too_large = ["row 3, column \"n\": \"100\""];
        assert_routed(&outcome.routed, &[&too_large, &["\"1e2\""], &["\"-Infinity\""], &["\"1.005\""]]);
        assert_eq!(db.sql("SELECT n FROM t").await, "NaN,99.99,-5.00");
    }
}
