//! Text that SQL Server would respell, or take for other text.

use phaseline_spec::plan::Access::Transaction;
use phaseline_spec::plan::WriteMode::Upsert;
use phaseline_spec::plan::WriteTable;
use phaseline_values::row_errors::{Policy, RowErrors};

use super::in_new_database;
use crate::harness::{BINDINGS, Db, Try, assert_says, target};
use crate::per_row::Step;
use crate::rows::{Collected, csv};

pub async fn new_text_keys_stay_apart(db: &Db) {
    let (upsert, rows) = (WriteTable { key: vec!["k".into()], ..target("t", Upsert) }, "SELECT * FROM t ORDER BY v");
    db.publish(&upsert, &csv("k,v", &["a,1", "A,2", "á,3", "b ,4"])).await.unwrap();
    db.publish(&upsert, &csv("k,v", &["A,5", "Á,6", "b ,7"])).await.unwrap();
    for (lines, says) in
        [(["c,8", "a ,9"], "trailing blanks"), (["c,8", "b,9"], "trailing blanks"), (["c,8", "c ,9"], "repeats")]
    {
        assert_says(db.publish(&upsert, &csv("k,v", &lines)).await.unwrap_err(), &["row 2", says]);
    }
    let last = WriteTable { keeps_last: true, ..upsert.clone() };
    for (header, lines) in [("k,v", ["c,8", "c ,9"]), ("k,v", ["a,8", "a ,9"]), ("k", ["A", "a "])] {
        assert_says(db.publish(&last, &csv(header, &lines)).await.unwrap_err(), &["row 2"]);
    }
    db.publish(&last, &csv("k,v", &["a,0", "a,1"])).await.unwrap();
    assert_eq!(db.sql(rows).await, "a|1,á|3,A|5,Á|6,b |7");

    let (mut work, mut routed) = (db.open(Transaction, &Try::new()).await.unwrap(), Collected::default());
    let (source, mut errors) =
        (csv("k,v", &["a  ,8", "A,9", "c,10"]), RowErrors::new(Policy::Route(&mut routed), None));
    assert_eq!(work.write_table(&upsert, &source, &BINDINGS, &mut errors).await.unwrap().rows, 2);
    work.commit("").await.unwrap();
    assert_says(routed.text(), &["a  |8|row 1", "trailing blanks"]);
    assert_eq!(db.sql(rows).await, "a|1,á|3,Á|6,b |7,A|9,c|10");
}

#[tokio::test]
async fn one_value_fills_a_text_column_and_a_typed_one() {
    in_new_database(async |db| {
        for (declared, written, stored) in [
            ("decimal(9,2)", "1.5e+3", "1500.00"),
            ("bit", "true", "true"),
            ("datetime2(0)", "2027-01-02T03:04:05", "2027-01-02 03:04:05"),
        ] {
            // The table is defined anew within the step, with its columns the other way round.
            let sql = format!(
                "CREATE TABLE t (id int IDENTITY, s varchar(30), v {declared}); INSERT t VALUES (?v?, ?v?); \
                 SELECT s, v INTO kept FROM t; DROP TABLE t; CREATE TABLE t (v {declared}, s varchar(30)); \
                 INSERT t VALUES (?v?, ?v?); INSERT kept SELECT s, v FROM t; DROP TABLE t"
            );
            Step::new(db, Transaction, &sql).run(db, &csv("v", &[written])).await.unwrap();
            assert_eq!(
                db.sql("SELECT * FROM kept; DROP TABLE kept").await,
                format!("{written}|{stored},{written}|{stored}")
            );
        }
    })
    .await;
}
