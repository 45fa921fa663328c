//! Checks of a step that run nothing.

use phaseline_spec::plan::{Access, Action, SqlAction, WriteMode};
use phaseline_values::{FailureKind, Result};

use crate::harness::{BINDINGS, Db, Try, assert_says, on_every_database, target};
use crate::per_row::parsed;

on_every_database!(runs_nothing_and_remarks_on_names, places_the_first_syntax_error, tells_of_a_table_to_be_created);
crate::redshift::on_redshift!(
    runs_nothing_and_remarks_on_names,
    places_the_first_syntax_error,
    tells_of_a_table_to_be_created,
);

async fn inspect(db: &Db, action: Action) -> Result<Vec<String>> {
    db.databases.inspect(&db.url, &action, &BINDINGS, Try::new().for_driver()).await
}

async fn check(db: &Db, sql: &str) -> Result<Vec<String>> {
    let (connection, script) = ("main".into(), parsed(sql, db.dialect));
    inspect(db, Action::Sql(SqlAction { connection, script, access: Access::Transaction, makes_dataset: false })).await
}

async fn runs_nothing_and_remarks_on_names(db: &Db) {
    db.sql("CREATE TABLE old (n int); INSERT INTO old VALUES (1)").await;
    let acts = db.pick3("DO $$ BEGIN nonsense; END $$", "PRAGMA user_version = 7", "TRUNCATE old");
    let acts = db.pick_other(acts, "TRUNCATE TABLE old", "TRUNCATE TABLE old");
    let sql = format!(
        "CREATE TABLE made (n int); INSERT INTO made VALUES (?n?); DELETE FROM old; {acts}; COMMIT; SELECT * FROM absent; \
         DELETE FROM absent; SELECT typo FROM old; DELETE FROM ~t~; INSERT INTO old VALUES (1, 2); SELECT * FROM @pipelinedata()"
    );
    let notes = check(db, &sql).await.unwrap();
    assert_eq!(notes.len(), db.pick(4, 3), "{notes:?}");
    assert_says(
        notes.join("\n"),
        &[
            "not checked: SQL that depends on the data, in statement 9",
            db.pick3("statements 6, 7, as", "statements 6, 7, as", "statement 6, as"),
            "typo",
        ],
    );
    let state = db.pick3(
        "SELECT count(*), to_regclass('made') IS NULL AND to_regnamespace('_phaseline') IS NULL FROM old",
        "SELECT count(*), iif((SELECT count(*) + user_version FROM sqlite_schema, pragma_user_version) = 1, 't', 'f') FROM old",
        "SELECT count(*), if((SELECT count(*) FROM information_schema.tables WHERE table_schema = DATABASE()) = 1, 't', 'f') FROM old",
    );
    let state = db.pick_other(
        state,
        "SELECT count(*), iif(OBJECT_ID('made') IS NULL AND SCHEMA_ID('_phaseline') IS NULL, 't', 'f') FROM old",
        "SELECT (SELECT count(*) FROM old), decode((SELECT count(*) FROM user_tables), 1, 't', 'f')",
    );
    assert_eq!(db.sql(state).await, "1|t");
}

async fn places_the_first_syntax_error(db: &Db) {
    let many = db.pick_other(50_000, 200, 200);
    for (before, bad, offset) in [(1, "UPDATE TABLE t SET n = 1", 7), (many, "SELECT 'é', FROM t", 13)] {
        // SQL Server tells only the line.
        let offset = if db.is_tsql() { 0 } else { offset };
        let sql = format!("{}{bad};\nSELEC 1", "INSERT INTO absent VALUES ('é');\n".repeat(before));
        let failure = check(db, &sql).await.unwrap_err();
        assert_says(&failure, db.pick_other(&["syntax", "error"][..], &["syntax"], &["ORA-"]));
        let place = failure.place.unwrap();
        assert_eq!((place.statement, place.offset), (before, Some(offset)));
    }
    assert_eq!(check(db, "SELECT 1; SELECT 1 +").await.unwrap_err().place.unwrap().statement, 1);
}

async fn tells_of_a_table_to_be_created(db: &Db) {
    let notes = inspect(db, Action::WriteTable(target("fresh", WriteMode::Append))).await.unwrap();
    assert_says(notes.last().unwrap(), &["fresh", "would be created"]);
}

#[tokio::test]
async fn creates_no_file_and_fails_on_a_database_out_of_reach() {
    let mut db = Db::sqlite();
    assert_says(&check(&db, "SELECT 1").await.unwrap()[0], &["does not exist now"]);
    assert_eq!(std::fs::read_dir(db.name()).unwrap().count(), 0);
    db.url = format!("sqlite://{}/absent/a.db", db.name());
    assert_eq!(check(&db, "SELECT 1").await.unwrap_err().kind, FailureKind::Connection);
}

#[tokio::test]
async fn does_not_wait_for_a_locked_table() {
    let db = Db::postgres().await;
    db.sql("CREATE TABLE t (n int)").await;
    db.sql("BEGIN; LOCK TABLE t").await;
    assert_says(&check(&db, "SELECT * FROM t").await.unwrap()[0], &["not checked: ", "locked"]);
}
