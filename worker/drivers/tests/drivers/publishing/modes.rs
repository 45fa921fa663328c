//! Slices, upserts and added columns.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;
use phaseline_spec::plan::WriteMode::{Append, Replace};
use phaseline_spec::plan::WriteTable;
use phaseline_spec::sql::Dialect;

use super::{lines, publish, sliced, upsert};
use crate::harness::{Db, assert_says, on_every_database, target};
use crate::rows::csv;

on_every_database!(
    replaces_only_its_slice,
    a_reader_sees_only_whole_versions,
    an_upsert_leaves_other_columns,
    an_upsert_updates_a_row_without_its_required_columns,
    a_value_for_a_generated_column_is_refused,
    bad_keys_fail_an_upsert,
    the_database_says_which_keys_are_equal,
    an_upsert_matches_by_its_key_alone,
    concurrent_upserts_do_not_duplicate,
    an_upsert_creates_a_table_with_its_key,
    adds_columns_only_if_asked,
);
crate::redshift::on_redshift!(
    replaces_only_its_slice,
    a_reader_sees_only_whole_versions,
    an_upsert_leaves_other_columns,
    concurrent_upserts_do_not_duplicate,
    an_upsert_creates_a_table_with_its_key,
);

async fn replaces_only_its_slice(db: &Db) {
    db.sql("CREATE TABLE t (d int DEFAULT 2, n int); INSERT INTO t VALUES (1, 1), (2, 2), (NULL, 3)").await;
    let (slice, all) = (sliced(db, "d = 2 OR d = 3 -- the last two days"), "SELECT * FROM t ORDER BY n");
    for source in [csv("d,n", &["2,4", "3,5"]), csv("n", &["6"])] {
        db.publish(&slice, &source).await.unwrap();
    }
    assert_eq!(db.sql(all).await, "1|1,NULL|3,2|6");
    let outside = db.publish(&slice, &csv("d,n", &["2,7", "1,8", ",9"])).await;
    assert_says(outside.unwrap_err(), &["`where`", "2 of the 3"]);
    assert_says(db.publish(&slice, &csv("n", &[])).await.unwrap_err(), &["allow_empty"]);
    assert_says(db.publish(&sliced(db, "nope = 1"), &csv("n", &["1"])).await.unwrap_err(), &["`where`", "nope"]);
    assert_eq!(db.sql(all).await, "1|1,NULL|3,2|6");
    db.publish(&WriteTable { allow_empty: true, ..slice }, &csv("n", &[])).await.unwrap();
    assert_eq!(db.sql(all).await, "1|1,NULL|3");
}

async fn a_reader_sees_only_whole_versions(db: &Db) {
    const ROWS: usize = 2000;
    db.sql("CREATE TABLE t (version int, n int)").await;
    let target = target("t", Replace);
    let replace = async |version| db.publish(&target, &lines("version,n", ROWS, |n| format!("{version},{n}"))).await;
    // With no old rows to wait on, only the lock keeps these two apart.
    tokio::try_join!(replace(1), replace(2)).unwrap();
    let (done, mut seen) = (Cell::new(false), BTreeSet::new());
    let writing = async {
        for round in 2..6 {
            tokio::try_join!(replace(2 * round), replace(2 * round + 1)).unwrap();
        }
        done.set(true);
    };
    let reading = async {
        loop {
            let is_last = done.get();
            seen.insert(db.sql("SELECT count(*), count(DISTINCT version), min(version) FROM t").await);
            if is_last {
                break;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::join!(biased; reading, writing);
    assert!(seen.len() > 1 && seen.iter().all(|it| it.starts_with(&format!("{ROWS}|1|"))), "{seen:?}");
}

async fn an_upsert_leaves_other_columns(db: &Db) {
    for index in ["", ", UNIQUE (a, b)"] {
        db.sql(&format!(
            "DROP TABLE IF EXISTS s; CREATE TABLE s (a int, b varchar(9), v text, note varchar(9) DEFAULT 'new'{index});
             INSERT INTO s VALUES (1, 'x', 'old', 'mine'), (1, 'y', 'old', 'mine')"
        ))
        .await;
        let target = WriteTable { table: target("s", Append).table, ..upsert(&["A", "b"]) };
        let outcome = publish(db, &target, &csv("V,B,a", &[",x,1", "c,x,2"])).await.unwrap();
        assert_eq!(outcome.written.rows, 2);
        db.publish(&target, &csv("a,b", &["1,y", "3,z"])).await.unwrap();
        db.publish(&target, &csv("a,b", &[])).await.unwrap();
        assert_eq!(db.sql("SELECT * FROM s ORDER BY a, b").await, "1|x|NULL|mine,1|y|old|mine,2|x|c|new,3|z|NULL|new");
    }
}

async fn an_upsert_updates_a_row_without_its_required_columns(db: &Db) {
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text, needed int NOT NULL); INSERT INTO t VALUES (1, 'old', 5)")
        .await;
    db.publish(&upsert(&["id"]), &csv("id,v", &["1,new"])).await.unwrap();
    assert_says(
        db.publish(&upsert(&["id"]), &csv("id,v", &["1,newer", "2,x"])).await.unwrap_err(),
        &["row 2", "needed"],
    );
    assert_eq!(db.sql("SELECT * FROM t").await, "1|new|5");
}

async fn a_value_for_a_generated_column_is_refused(db: &Db) {
    db.sql("CREATE TABLE t (a int, twice int GENERATED ALWAYS AS (a * 2) STORED)").await;
    let failure = db.publish(&target("t", Append), &csv("a,twice", &["2,999"])).await.unwrap_err();
    assert!(failure.message.contains("twice") && !failure.message.contains("add_columns"), "{failure}");
    db.publish(&target("t", Append), &csv("a", &["2"])).await.unwrap();
    assert_eq!(db.sql("SELECT * FROM t").await, "2|4");
}

async fn bad_keys_fail_an_upsert(db: &Db) {
    db.sql("CREATE TABLE t (id int, v int CHECK (v < 9))").await;
    let cases: [(_, &[&str]); 4] = [
        (csv("id,v", &["1,1", ",2"]), &["row 2", "\"id\" is NULL"]),
        (csv("id,v", &["5,1", "7,2", "007,3"]), &["row 3", "id = \"7\"", "row 2", "on_duplicate"]),
        (csv("id,v", &["1,1", "2,1", "3,9", "4,9"]), &["row 3"]),
        (csv("v", &["1"]), &["`key`", "\"id\""]),
    ];
    for (source, says) in cases {
        assert_says(db.publish(&upsert(&["id"]), &source).await.unwrap_err(), says);
    }
    let last = WriteTable { keeps_last: true, ..upsert(&["id"]) };
    assert_eq!(publish(db, &last, &csv("id,v", &["1,1", "2,2", "1,4", "1,3"])).await.unwrap().written.rows, 2);
    assert_eq!(db.sql("SELECT * FROM t ORDER BY id").await, "1|3,2|2");
}

async fn the_database_says_which_keys_are_equal(db: &Db) {
    let key_type = db.pick3("numeric", "text COLLATE NOCASE", "text COLLATE utf8mb4_general_ci");
    let [old, new, other] = db.pick3(["1.0", "1.00", "1"], ["ab", "AB", "aB"], ["ab", "AB", "aB"]);
    db.sql(&format!("CREATE TABLE t (k {key_type}, v int); INSERT INTO t VALUES ('{old}', 0)")).await;
    let source = csv("k,v", &[&format!("{new},1"), &format!("{other},2")]);
    assert_says(db.publish(&upsert(&["k"]), &source).await.unwrap_err(), &["row 2", "repeats"]);
    db.publish(&WriteTable { keeps_last: true, ..upsert(&["k"]) }, &source).await.unwrap();
    assert_eq!(db.sql("SELECT * FROM t").await, format!("{old}|2"));

    db.sql("DROP TABLE t; CREATE TABLE t (k text)").await;
    db.publish(&upsert(&["k"]), &lines("k", 3, |n| format!("{}{n}", "x".repeat(5000)))).await.unwrap();
    assert_eq!(db.sql("SELECT count(*) FROM t").await, "3");
}

async fn an_upsert_matches_by_its_key_alone(db: &Db) {
    let id = db.pick3("int GENERATED ALWAYS AS IDENTITY", "integer", "int AUTO_INCREMENT");
    let id = db.pick_other(id, "int IDENTITY", "int GENERATED BY DEFAULT AS IDENTITY");
    db.sql(&format!("CREATE TABLE t (id {id} PRIMARY KEY, mail varchar(9) UNIQUE, v int)")).await;
    db.publish(&upsert(&["id"]), &csv("id,mail,v", &["5,a,1"])).await.unwrap();
    assert_says(db.publish(&upsert(&["id"]), &csv("id,mail,v", &["6,a,2"])).await.unwrap_err(), &["row 1", "mail"]);
    assert_eq!(db.sql("SELECT * FROM t").await, "5|a|1");
}

async fn concurrent_upserts_do_not_duplicate(db: &Db) {
    db.sql("CREATE TABLE t (id int, v int)").await;
    let (target, source) = (upsert(&["id"]), lines("id,v", 500, |n| format!("{n},1")));
    try_join_all((0..4).map(|_| db.publish(&target, &source))).await.unwrap();
    assert_eq!(db.sql("SELECT count(*) FROM t").await, "500");
}

async fn an_upsert_creates_a_table_with_its_key(db: &Db) {
    let target = upsert(&["code", "n"]);
    assert_eq!(db.publish(&target, &csv("v,Code,n", &["a,x,1", "b,y,1"])).await, Ok(true));
    assert_eq!(db.publish(&target, &csv("v,Code,n", &["c,x,1"])).await, Ok(false));
    assert_eq!(db.sql("SELECT * FROM t ORDER BY code").await, "c|x|1,b|y|1");
    let append = WriteTable { mode: Append, key: Vec::new(), ..target };
    let code = db.publish(&append, &csv("code,n", &["y,1"])).await.err().and_then(|failure| failure.code);
    let repeated = db.repeated_key();
    assert_eq!(code.as_deref(), (db.dialect != Dialect::Redshift).then_some(repeated));
}

async fn adds_columns_only_if_asked(db: &Db) {
    db.sql("CREATE TABLE t (id int); INSERT INTO t VALUES (1)").await;
    let source = csv("ID,headCount,zip", &["2,40,007"]);
    assert_says(db.publish(&target("t", Append), &source).await.unwrap_err(), &["headCount", "add_columns"]);
    let target = WriteTable { add_columns: true, ..upsert(&["id"]) };
    let outcomes = try_join_all((0..3).map(|_| publish(db, &target, &source))).await.unwrap();
    let notes: Vec<_> = outcomes.into_iter().flat_map(|outcome| outcome.written.notes).collect();
    assert!(notes.len() == 2 && notes[1].starts_with("added the column zip"), "{notes:?}");
    assert_eq!(db.sql("SELECT id, headCount + 1, zip FROM t ORDER BY id").await, "1|NULL|NULL,2|41|007");
}

#[tokio::test]
async fn a_cascade_never_reaches_beyond_the_replaced_rows() {
    for db in [Db::postgres().await, Db::mysql().await] {
        let refers = "FOREIGN KEY (up) REFERENCES t (n) ON DELETE CASCADE";
        db.sql(&format!("CREATE TABLE t (n int PRIMARY KEY, up int, {refers})")).await;
        let source = csv("n", &["1"]);
        db.publish(&target("t", Replace), &source).await.unwrap();
        assert_says(db.publish(&sliced(&db, "n = 1"), &source).await.unwrap_err(), &["also change the table t"]);
        db.sql(&format!("CREATE TABLE child (up int, {refers})")).await;
        assert_says(db.publish(&target("t", Replace), &source).await.unwrap_err(), &["also change the table child"]);
    }
}

#[tokio::test]
async fn a_table_that_cannot_roll_back_is_refused() {
    let db = Db::mysql().await;
    db.sql("CREATE TABLE t (n int) ENGINE=MyISAM").await;
    assert_says(db.publish(&target("t", Replace), &csv("n", &["1"])).await.unwrap_err(), &["MyISAM", "InnoDB"]);
}

#[tokio::test]
async fn a_replace_of_rows_that_others_refer_to_advises_upsert() {
    for db in [Db::postgres().await, Db::mysql().await] {
        db.sql(
            "CREATE TABLE t (n int PRIMARY KEY); CREATE TABLE child (n int, FOREIGN KEY (n) REFERENCES t (n));
             INSERT INTO t VALUES (1); INSERT INTO child VALUES (1)",
        )
        .await;
        assert_says(db.publish(&target("t", Replace), &csv("n", &["1"])).await.unwrap_err(), &["child", "upsert"]);
    }
}

#[tokio::test]
async fn a_replace_fires_the_tables_audit_trigger() {
    let audit = "INSERT INTO gone VALUES (OLD.n)";
    for db in [Db::postgres().await, Db::sqlite(), Db::mysql().await] {
        let function =
            format!("CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {audit}; RETURN OLD; END';");
        let block = format!("BEGIN {audit}; END");
        db.sql(&format!(
            "CREATE TABLE t (n int); CREATE TABLE gone (n int); INSERT INTO t VALUES (1); {}
             CREATE TRIGGER audit AFTER DELETE ON t FOR EACH ROW {}",
            db.pick(&*function, ""),
            db.pick("EXECUTE FUNCTION audit()", &block)
        ))
        .await;
        db.publish(&target("t", Replace), &csv("n", &["2"])).await.unwrap();
        assert_eq!(db.sql("SELECT t.n, gone.n FROM t, gone").await, "2|1");
    }
}
