//! Every way to a change that no rollback undoes must leave a lost attempt in doubt, and no other step may pay for it.

use phaseline_drivers::Settlement;
use phaseline_spec::plan::Access::{Autocommit, Transaction};
use phaseline_spec::plan::WriteMode::Append;
use phaseline_values::Effect;

use crate::harness::{Db, Try, assert_says, target, write};
use crate::per_row::Step;
use crate::receipts::committed;
use crate::rows::csv;

const HERE: &str = "CREATE TABLE m (n int) ENGINE=MyISAM; CREATE TABLE t (n int); CREATE TABLE logged (n int);
    CREATE TABLE chained (n int); CREATE TABLE audited (n int); CREATE TABLE exported (n int);
    CREATE TRIGGER logs AFTER INSERT ON logged FOR EACH ROW INSERT INTO m VALUES (1);
    CREATE TRIGGER chains AFTER INSERT ON chained FOR EACH ROW BEGIN SET @s = 'it''s'; INSERT logged VALUES (1); END;
    CREATE TRIGGER audits AFTER INSERT ON audited FOR EACH ROW INSERT INTO t SELECT count(*) FROM m;
    CREATE TRIGGER exports AFTER INSERT ON exported FOR EACH ROW INSERT INTO OTHER.far VALUES (1);
    CREATE VIEW over_m AS SELECT n FROM m; CREATE VIEW over_view AS SELECT n FROM over_m;
    CREATE VIEW over_t AS SELECT n FROM t;
    CREATE FUNCTION bump() RETURNS int DETERMINISTIC BEGIN UPDATE m SET n = n + 1; RETURN 1; END;
    CREATE FUNCTION peek() RETURNS int DETERMINISTIC
        BEGIN DECLARE c int; SELECT count(*) INTO c FROM m; RETURN c; END;
    CREATE VIEW bumping AS SELECT bump() AS n;
    CREATE PROCEDURE plain() INSERT INTO t VALUES (1);
    CREATE PROCEDURE relay() CALL OTHER.starts_over()";
const THERE: &str = "CREATE TABLE far (n int) ENGINE=MEMORY; CREATE TABLE m (n int);
    CREATE PROCEDURE starts_over() BEGIN ROLLBACK; INSERT INTO m VALUES (1); COMMIT; END";

async fn two_databases() -> (Db, Db) {
    let (db, other) = (Db::mysql().await, Db::mysql().await);
    other.sql(THERE).await;
    db.sql(&HERE.replace("OTHER", &other.name())).await;
    (db, other)
}

async fn is_in_doubt_once_lost(db: &Db, sql: &str) -> bool {
    let lost = Try::new();
    let mut work = db.open(Transaction, &lost).await.unwrap();
    if let Err(failure) = db.script(&mut work, sql, None).await {
        // With global transaction ids, MySQL refuses to change both kinds of table at once.
        assert_eq!(failure.code.as_deref(), Some("1785"), "{sql}: {failure}");
    }
    matches!(db.settle(&lost).await.unwrap(), Settlement::InDoubt(_))
}

#[tokio::test]
async fn a_lost_attempt_is_in_doubt_wherever_it_may_have_left_a_change() {
    let (db, other) = two_databases().await;
    for (sql, in_doubt) in [
        ("INSERT INTO logged VALUES (1)", true),
        ("INSERT /* (as ever) */ INTO `chained` (n) VALUES (1)", true),
        ("INSERT INTO exported VALUES (1)", true),
        ("UPDATE over_view SET n = 2", true),
        ("INSERT INTO t VALUES (bump ())", true),
        ("DO (SELECT n FROM bumping)", true),
        ("SELECT bump()", true),
        ("SELECT n FROM bumping", true),
        ("SET @n = bump()", true),
        ("SET @n = peek(); SELECT peek(), n FROM m", false),
        ("DELETE FROM OTHER . `far`", true),
        ("USE OTHER; INSERT INTO far VALUES (1)", true),
        ("CALL OTHER.starts_over", true),
        ("CALL plain(); CALL relay()", true),
        ("SET @s = concat('DELETE FROM ', 'm'); PREPARE s FROM @s; EXECUTE s", true),
        ("INSERT INTO audited VALUES (peek())", false),
        ("INSERT INTO over_t SELECT length('execute bump(); update m') FROM over_m, OTHER.far", false),
        ("DELETE FROM t WHERE n IN (SELECT n FROM logged)", false),
        ("INSERT INTO OTHER.m VALUES (1)", false),
        ("CALL plain()", false),
    ] {
        assert_eq!(is_in_doubt_once_lost(&db, &sql.replace("OTHER", &other.name())).await, in_doubt, "{sql}");
    }
}

#[tokio::test]
async fn a_function_that_a_query_calls_counts_as_a_change() {
    let (db, _other) = two_databases().await;
    db.sql("INSERT INTO m VALUES (0)").await;
    for sql in ["SELECT bump()", "SET @n = bump()"] {
        let failure = db.step(Transaction, &format!("{sql}; SELECT absent")).await.unwrap_err();
        assert_eq!(failure.effect, Effect::Partial, "{sql}");
        let step = Step::new(&db, Transaction, &format!("{sql} + ?n?; SELECT absent"));
        assert_eq!(step.failure(&db, &csv("n", &["1"])).await.effect, Effect::Partial, "{sql}");
        assert!(matches!(db.settle(&step.attempt).await, Ok(Settlement::InDoubt(_))), "{sql}");
    }
    assert_eq!(db.sql("SELECT n FROM m").await, "4");
}

#[tokio::test]
async fn what_the_user_may_not_read_is_not_taken_for_safe() {
    let (mut db, _other) = two_databases().await;
    let (role, url) = db.role("few").await;
    db.sql(&format!("GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, EXECUTE, TRIGGER ON {}.* TO {role}", db.name()))
        .await;
    db.url = url;
    for sql in ["INSERT INTO exported VALUES (1)", "DO bump()", "UPDATE over_m SET n = 1"] {
        assert!(is_in_doubt_once_lost(&db, sql).await, "{sql}");
    }
    assert!(!is_in_doubt_once_lost(&db, "INSERT INTO t VALUES (1)").await);
}

#[tokio::test]
async fn a_lost_publish_that_leaves_a_change_is_in_doubt() {
    let (db, _other) = two_databases().await;
    let [done, lost] = [(); 2].map(|()| Try::new());
    for attempt in [&done, &lost] {
        let mut work = db.open(Transaction, attempt).await.unwrap();
        let written = write(&mut work, &target("over_m", Append), &csv("n", &["1"])).await;
        assert_eq!(written.unwrap().rows, 1);
        if attempt.key.token == done.key.token {
            work.commit("all").await.unwrap();
        }
    }
    assert_eq!(db.settle(&done).await, committed("all"));
    assert!(matches!(db.settle(&lost).await, Ok(Settlement::InDoubt(_))));
}

#[tokio::test]
async fn turning_autocommit_off_commits_nothing() {
    let db = Db::mysql().await;
    db.sql("CREATE TABLE t (n int)").await;
    for (sql, says, effect, rows) in [
        ("SET autocommit=0; INSERT INTO t VALUES (1)", "still open", Effect::None, "0"),
        ("SET @a = 1, @@session.autocommit := OFF; INSERT INTO t VALUES (1); DO absent", "absent", Effect::None, "0"),
        ("BEGIN; INSERT INTO t VALUES (1); /*!40101 SET autocommit = 0 */", "still open", Effect::None, "0"),
        ("SET autocommit=0; INSERT INTO t VALUES (1); COMMIT; DO absent", "absent", Effect::Partial, "1"),
        ("SET autocommit=0; INSERT INTO t VALUES (1); SET autocommit=0+1; DO absent", "absent", Effect::Partial, "1"),
    ] {
        let failure = db.step(Autocommit, sql).await.unwrap_err();
        assert_eq!((failure.effect, &*db.sql("SELECT count(*) FROM t; DELETE FROM t").await), (effect, rows), "{sql}");
        assert_says(failure, &[says]);
    }
}
