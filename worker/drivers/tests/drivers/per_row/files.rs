//! `scripts_from`.

use phaseline_spec::plan::Access::{self, Autocommit, EachRow, Transaction};
use phaseline_spec::plan::OnRowError::{Fail, Keep};
use phaseline_spec::plan::{RowWork, ScriptFiles};
use phaseline_spec::sql::LateScope;

use super::{Step, with_scope};
use crate::harness::{Db, assert_says, on_every_database};
use crate::rows::csv;

on_every_database!(each_script_stands_or_falls_whole);

fn step(db: &Db, access: Access, files: &[(&str, &str)]) -> Step {
    let scope = with_scope(LateScope::of);
    let work = RowWork::Files(ScriptFiles {
        column: "name".into(),
        folder: "scripts".into(),
        connection: None,
        tokens: false,
        scope,
    });
    Step::new(db, access, "SELECT 1").naming(files).on_error(Keep).with(|plan| plan.work = work)
}

async fn each_script_stands_or_falls_whole(db: &Db) {
    let makes = "CREATE TABLE t (n int); SELECT 1; INSERT INTO t VALUES (1)";
    let files = [
        ("make", if db.is_mysql() { "SELECT 1; INSERT INTO t VALUES (1)" } else { makes }),
        ("bad", "INSERT INTO t VALUES (2);\n\nINSERT INTO absent VALUES (1)"),
        ("own", "BEGIN; INSERT INTO t VALUES (3); COMMIT"),
        ("empty", "-- nothing"),
    ];
    let input = csv("name", &["make", "bad", "own", "nowhere", "", "empty"]);
    for (access, own, rows) in [
        (Autocommit, "own|PASSED|NULL", "1,3"),
        (Transaction, "own|FAILED|row 3, own:1: BEGIN cannot", "1"),
        (EachRow, "own|FAILED|row 3, own:1: BEGIN cannot", "1"),
    ] {
        if db.is_mysql() {
            db.sql("CREATE TABLE t (n int)").await;
        }
        let shown = step(db, access, &files).shown(db, &input).await;
        // Each GO has a line of its own.
        let shown = if db.is_tsql() { shown.replace("bad:4", "bad:3").replace("BEGIN TRAN", "BEGIN") } else { shown };
        assert_says(
            &shown,
            &["name|ScriptResult|ScriptError|SQLError: make|PASSED|NULL|NULL,bad|FAILED|row 2, bad:3: ", own],
        );
        assert_says(&shown, &["nowhere|FAILED|row 4: there is no `nowhere`", "NULL|FAILED|row 5: ", "empty|PASSED"]);
        assert_eq!(db.sql("SELECT n FROM t").await, rows);
        db.sql("DROP TABLE t").await;
    }
    if db.is_mysql() {
        db.sql("CREATE TABLE t (n int)").await;
    }
    let failure = step(db, Transaction, &files).on_error(Fail).failure(db, &input).await;
    assert!(
        failure.message.starts_with(db.pick_other("row 2, bad:3: ", "row 2, bad:4: ", "row 2, bad:3: "))
            && failure.place.is_none()
    );
}

#[tokio::test]
async fn a_script_cannot_upset_the_bookkeeping() {
    let db = Db::postgres().await;
    let (role, _) = db.role("other").await;
    let upset = format!(
        "SET search_path = ''; CREATE TEMP TABLE own_receipts (n int); DEALLOCATE ALL; SET SESSION AUTHORIZATION {role}"
    );
    let files = [("upset", &*upset), ("copy", "COPY public.t FROM stdin;\n1\n2\n\\.\nCOPY public.t TO stdout;")];
    for access in [Transaction, Autocommit, EachRow] {
        db.sql(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (n int); GRANT ALL ON t TO {role}")).await;
        let ran = step(&db, access, &files).run(&db, &csv("name", &["upset", "copy", "copy"])).await.unwrap();
        assert_eq!((ran.output.text().matches("PASSED").count(), ran.changed), (3, 4));
        assert_eq!(db.sql("SELECT count(*) FROM _phaseline.receipts WHERE part > 0").await, "0");
    }
}
