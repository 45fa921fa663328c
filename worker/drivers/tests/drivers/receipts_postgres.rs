//! What can go wrong around a receipt on PostgreSQL: lost connections, roles, settings and isolation.

use phaseline_drivers::{Commit, Settlement};
use phaseline_spec::plan::Access::{Autocommit, Read, Transaction};
use phaseline_values::{Effect, FailureKind};

use crate::harness::{Db, Try, assert_says, client};
use crate::proxy::{Fault, Proxy};
use crate::receipts::{COUNT, COUNTER, VOID, committed};

async fn with_counter() -> Db {
    let db = Db::postgres().await;
    db.sql(&format!("{COUNTER}; GRANT ALL ON counter TO PUBLIC")).await;
    db
}

#[tokio::test]
async fn a_connection_lost_around_the_commit_is_settled() {
    let mut db = with_counter().await;
    let proxy = Proxy::before(&mut db).await;
    for (fault, effect, settlement, count) in [
        (Fault::CutReplyTo("SELECT 2"), Effect::None, Ok(VOID), "0"),
        (Fault::Swallow(";COMMIT"), Effect::Unknown, Ok(VOID), "0"),
        (Fault::CutReplyTo(";COMMIT"), Effect::Unknown, committed("1"), "1"),
    ] {
        let attempt = Try::new();
        let mut work = db.started(&attempt, COUNT).await;
        proxy.state().fault = fault;
        let failure = match db.script(&mut work, "SELECT 2", None).await {
            Ok(_) => work.commit("1").await.unwrap_err(),
            Err(failure) => failure,
        };
        proxy.assert_fired();
        assert_eq!((failure.kind, failure.transient, failure.effect), (FailureKind::Connection, true, effect));
        assert_eq!((db.settle(&attempt).await, db.counted().await.as_str()), (settlement, count));
        db.sql("BEGIN; LOCK counter NOWAIT; COMMIT").await;
    }
}

#[tokio::test]
async fn a_connection_lost_in_autocommit_is_unknown_only_if_it_could_commit() {
    let mut db = with_counter().await;
    let proxy = Proxy::before(&mut db).await;
    for (cut, sql, effect) in [
        ("UPDATE", COUNT.into(), Effect::Unknown),
        ("UPDATE", format!("BEGIN; {COUNT}; COMMIT"), Effect::None),
        ("COMMIT", format!("BEGIN; {COUNT}; COMMIT"), Effect::Unknown),
        ("SELECT 2", format!("{COUNT}; SELECT 2"), Effect::Partial),
    ] {
        proxy.state().fault = Fault::CutReplyTo(cut);
        assert_eq!(db.step(Autocommit, &sql).await.unwrap_err().effect, effect, "{sql}");
        proxy.assert_fired();
    }
    assert_eq!(db.counted().await, "3");
}

#[tokio::test]
async fn settling_ends_a_paused_attempt_at_any_isolation_level() {
    let db = with_counter().await;
    for level in ["read committed", "repeatable read", "serializable"] {
        db.sql(&format!("ALTER DATABASE {} SET default_transaction_isolation = '{level}'", db.name())).await;
        let (settler, attempt) = (crate::harness::databases(false), Try::new());
        let paused = db.started(&attempt, &format!("SET TRANSACTION ISOLATION LEVEL {level}; {COUNT}")).await;
        assert_eq!(settler.settle(&db.url, &attempt.key).await, Ok(VOID));
        db.sql("BEGIN; LOCK counter NOWAIT; COMMIT").await;
        assert!(paused.commit("").await.is_err());
    }
    assert_eq!(db.counted().await, "0");
}

#[tokio::test]
async fn settling_gives_up_on_a_lock_and_can_be_repeated() {
    let (db, attempt) = (with_counter().await, Try::new());
    db.attempt(Transaction, &attempt, COUNT).await.unwrap();
    db.sql("BEGIN; LOCK _phaseline.receipts").await;
    assert!(db.settle(&attempt).await.unwrap_err().transient);
    db.sql("COMMIT").await;
    assert_eq!(db.settle(&attempt).await, committed("1"));
}

#[tokio::test]
async fn serializable_steps_do_not_conflict_on_their_receipts() {
    let db = Db::postgres().await;
    let mut steps = Vec::new();
    for n in 0..4 {
        db.sql(&format!("CREATE TABLE t{n} (n int)")).await;
        let sql = format!(
            "SET work_mem = '8MB'; SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; INSERT INTO t{n} SELECT count(*) FROM t{n}"
        );
        steps.push(db.started(&Try::new(), &sql).await.commit(""));
    }
    assert_eq!(futures::future::join_all(steps).await, vec![Ok(Commit::Done); 4]);
}

#[tokio::test]
async fn a_leading_lock_comes_before_the_snapshot() {
    let db = with_counter().await;
    db.sql(&format!("BEGIN; {COUNT}")).await;
    let release = async {
        db.until("SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'counter'::regclass", "1").await;
        db.sql("COMMIT").await;
    };
    let sql = format!("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; LOCK counter; {COUNT}");
    assert_eq!(tokio::join!(db.step(Transaction, &sql), release).0, Ok(Commit::Done));
    assert_eq!(db.counted().await, "2");
}

#[tokio::test]
async fn read_only_transactions_end_truly() {
    let db = with_counter().await;
    for sql in ["SET TRANSACTION READ ONLY; SELECT 1", "SELECT 1; SET transaction_read_only = on"] {
        assert_eq!(db.step(Transaction, sql).await, Ok(Commit::Done), "{sql}");
    }
    let attempt = Try::new();
    db.attempt(Transaction, &attempt, &format!("{COUNT}; SET TRANSACTION READ ONLY; SELECT 1")).await.unwrap();
    assert_eq!((db.settle(&attempt).await, db.counted().await.as_str()), (committed("1"), "1"));
    let failure = db.step(Transaction, &format!("SELECT 1; SET TRANSACTION READ ONLY; {COUNT}")).await.unwrap_err();
    assert_eq!(failure.code.as_deref(), Some("25006"));
}

#[tokio::test]
async fn the_commit_is_durable_and_deferred_work_keeps_the_scripts_role() {
    let db = with_counter().await;
    db.step(Transaction, "SELECT 1").await.unwrap();
    db.sql(
        "CREATE TABLE seen (what text); GRANT ALL ON seen TO PUBLIC;
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO public.seen VALUES
           (CASE TG_TABLE_NAME WHEN 'counter' THEN current_user::text ELSE current_setting('synchronous_commit') END);
           RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER a AFTER UPDATE ON counter INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();
         CREATE TRIGGER b AFTER INSERT ON _phaseline.receipts EXECUTE FUNCTION note()",
    )
    .await;
    db.step(Transaction, &format!("SET synchronous_commit = off; SET ROLE pg_monitor; {COUNT}")).await.unwrap();
    assert_eq!(db.sql("TABLE seen").await, "pg_monitor,on");
}

#[tokio::test]
async fn a_deferred_violation_is_not_taken_for_a_receipt() {
    let (db, attempt) = (Db::postgres().await, Try::new());
    db.sql("CREATE TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)").await;
    let failure = db.attempt(Transaction, &attempt, "INSERT INTO t VALUES (1), (1)").await.unwrap_err();
    assert_eq!((failure.code.as_deref(), failure.effect), (Some("23505"), Effect::None));
    assert_says(failure, &["t_n_key"]);
    assert_eq!(db.settle(&attempt).await, Ok(VOID));
}

#[tokio::test]
async fn roles_share_the_table_but_not_their_receipts() {
    let mut db = with_counter().await;
    let ((owner, owner_url), (_, guest_url)) = (db.role("owner").await, db.role("guest").await);
    db.sql(&format!("GRANT CREATE ON DATABASE {} TO {owner}", db.name())).await;
    let [first, second] = [Try::new(), Try::new()];
    for (url, attempt) in [(&owner_url, &first), (&guest_url, &second)] {
        db.url = url.clone();
        db.attempt(Transaction, attempt, COUNT).await.unwrap();
        assert_eq!(db.settle(attempt).await, committed("1"));
    }
    assert!(matches!(db.settle(&first).await, Ok(Settlement::InDoubt(_))));
    assert_eq!(db.databases.prune_receipts(&guest_url, "here", "z").await, Ok(1));
    let guest = client(&guest_url).await;
    assert_eq!(guest.execute("TABLE _phaseline.own_receipts", &[]).await.unwrap(), 0);
    for sql in [
        "TABLE _phaseline.receipts",
        "INSERT INTO _phaseline.receipts DEFAULT VALUES",
        "DELETE FROM _phaseline.receipts",
    ] {
        assert_eq!(guest.batch_execute(sql).await.unwrap_err().code().unwrap().code(), "42501");
    }
    assert_eq!(db.databases.settle(&owner_url, &first.key).await, committed("1"));
}

#[tokio::test]
async fn a_step_runs_without_a_receipt_where_it_may_write_none() {
    let mut db = with_counter().await;
    let (admin, (_, first), (_, second)) = (db.url.clone(), db.role("a").await, db.role("b").await);
    let standby = format!("{admin}?options=-c%20default_transaction_read_only%3Don");
    for (url, sql, reason) in
        [(first, COUNT, "permission denied"), (second, COUNT, "may not"), (standby, "SELECT 1", "read-only")]
    {
        db.url = url;
        let attempt = Try::new();
        let work = db.started(&attempt, sql).await;
        assert_says(work.no_receipt().unwrap(), &[reason]);
        assert_eq!(work.commit("").await, Ok(Commit::Done));
        assert!(matches!(db.settle(&attempt).await, Ok(Settlement::InDoubt(_)) | Err(_)));
        db.url = admin.clone();
        db.step(Transaction, "REVOKE ALL ON SCHEMA _phaseline FROM PUBLIC").await.unwrap();
    }
    assert_eq!(db.counted().await, "2");
}

#[tokio::test]
async fn the_receipt_schema_is_nobodys_default() {
    let db = Db::postgres().await;
    db.step(Transaction, "CREATE TABLE t ()").await.unwrap();
    assert_eq!(db.sql("SELECT schemaname FROM pg_tables WHERE tablename = 't'").await, "public");
}

#[tokio::test]
async fn a_small_step_takes_two_round_trips() {
    let mut db = with_counter().await;
    let proxy = Proxy::before(&mut db).await;
    db.step(Transaction, COUNT).await.unwrap();
    proxy.state().queries.clear();
    for _ in 0..5 {
        db.step(Transaction, COUNT).await.unwrap();
    }
    let state = proxy.state();
    // Resets are off the steps' path, and a stalled test run adds an empty query that checks the connection.
    let trips = state.queries.iter().filter(|query| query.replace("DISCARD ALL", "").len() > 6);
    assert_eq!((trips.count(), state.connections), (10, 1), "{:?}", state.queries);
}

#[tokio::test]
async fn behind_a_pooler_nothing_outlasts_the_transaction() {
    let mut db = with_counter().await;
    let proxy = Proxy::before(&mut db).await;
    proxy.state().fault = Fault::Disguise;
    let attempt = Try::new();
    db.attempt(Transaction, &attempt, &format!("{COUNT}; SET search_path = ''; SELECT pg_advisory_lock(7)"))
        .await
        .unwrap();
    let mut work = db.open(Autocommit, &Try::new()).await.unwrap();
    db.script(&mut work, COUNT, None).await.unwrap();
    let locks = "SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database
                 WHERE locktype = 'advisory' AND datname = current_database()";
    assert_eq!(db.sql(locks).await, "0");
    assert_eq!(db.result(Read, "TABLE counter").await.unwrap().text(), "2");
    assert_eq!(db.settle(&attempt).await, committed("1"));
    assert!(!proxy.state().queries.iter().any(|query| query.contains("DISCARD ALL")));
}
