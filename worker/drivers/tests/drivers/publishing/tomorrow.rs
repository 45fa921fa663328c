//! Tables that a publish defines: they take later data, and a failure leaves none untold.

use futures::{StreamExt, stream};
use phaseline_spec::plan::WriteMode::Append;
use phaseline_spec::plan::WriteTable;

use super::upsert;
use crate::harness::{Db, assert_says, on_every_database, target};
use crate::rows::csv;

on_every_database!(
    a_new_decimal_column_takes_more_digits_later,
    a_new_text_key_tells_all_texts_apart,
    a_failed_publish_leaves_nothing_untold,
);

async fn a_new_decimal_column_takes_more_digits_later(db: &Db) {
    let widening = WriteTable { add_columns: true, ..target("t", Append) };
    db.publish(&widening, &csv("a", &["1.5"])).await.unwrap();
    db.publish(&widening, &csv("a,b", &["1.25,0.5"])).await.unwrap();
    db.publish(&widening, &csv("a,b", &["123456789012.75,0.01"])).await.unwrap();
    let found = "SELECT count(*) FROM t WHERE a = 1.25 AND b = 0.5 OR a = 123456789012.75 AND b = 0.01";
    assert_eq!(db.sql(found).await, "2");
}

async fn a_new_text_key_tells_all_texts_apart(db: &Db) {
    db.publish(&upsert(&["k"]), &csv("k,v", &["a,1", "A,2", "a ,3", "á,4"])).await.unwrap();
    db.publish(&upsert(&["k"]), &csv("k,v", &["A,5", "a  ,6"])).await.unwrap();
    assert_eq!(db.sql("SELECT k, v FROM t ORDER BY v").await, "a|1,a |3,á|4,A|5,a  |6");
}

async fn a_failed_publish_leaves_nothing_untold(db: &Db) {
    let failure = db.publish(&upsert(&["id"]), &csv("id", &["1", "1"])).await.unwrap_err();
    assert!(!failure.message.contains("stays"), "{failure}");
    assert_eq!(db.publish(&target("t", Append), &csv("id", &["1"])).await, Ok(true));

    let widening = WriteTable { add_columns: true, ..upsert(&["id"]) };
    let failure = db.publish(&widening, &csv("id,extra", &["1,x", "1,y"])).await.unwrap_err();
    let stays = db.publish(&target("t", Append), &csv("extra", &["x"])).await.is_ok();
    assert_eq!(failure.message.contains("added the column extra to the table t, and it stays"), stays);
}

#[tokio::test]
async fn a_new_table_that_another_has_written_to_stays() {
    let (db, mut source) = (Db::mysql().await, csv("n", &["1"]));
    source.tail = Some(|| {
        let late = tokio::time::sleep(std::time::Duration::from_secs(2));
        stream::once(late).map(|()| Err(phaseline_values::Failure::data("the source broke"))).boxed()
    });
    let (target, exists) = (target("t", Append), "SHOW TABLES LIKE 't'");
    let writing = async {
        db.until(exists, "t").await;
        db.sql("INSERT INTO t VALUES (2)").await
    };
    assert_says(
        tokio::join!(db.publish(&target, &source), writing).0.unwrap_err(),
        &["created the table t, which stays"],
    );
    assert_eq!(db.sql("SELECT n FROM t").await, "2");
}
