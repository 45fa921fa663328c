//! `@pipelinedata()`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use phaseline_spec::plan::Access::{self, Autocommit, EachRow, Read, Transaction};
use phaseline_spec::plan::RowWork;
use phaseline_values::{Effect, Result};

use super::{Step, numbers, parsed};
use crate::harness::{BINDINGS, Db, Try, assert_says, on_every_database};
use crate::rows::{Collected, csv};

on_every_database!(is_loaded_once_and_is_no_change, a_reading_step_stays_read_only, serves_every_row);
crate::redshift::on_redshift!(a_reading_step_stays_read_only, serves_every_row);

/// The script's result, and the rows that it changed.
pub async fn run(db: &Db, access: Access, sql: &str, rows: Collected) -> Result<(Collected, u64)> {
    let (script, attempt, mut sink) = (parsed(sql, db.dialect), Try::new(), Collected::default());
    let mut work = db.open(access, &attempt).await?;
    work.provide(vec![(script.temporary_tables()[0].table.clone(), Arc::new(rows))]);
    let changed = work.run_script(&script, &BINDINGS, Some(&mut sink)).await?;
    assert_eq!(attempt.log.rows.load(Relaxed), changed);
    work.commit("").await.map(|_| (sink, changed))
}

fn orders() -> Collected {
    csv("OrderId,Order Date,code", &["9,2027-01-02,007", "10,2027-01-03,x"])
}

async fn is_loaded_once_and_is_no_change(db: &Db) {
    db.sql("CREATE TABLE t (n int)").await;
    let sql = "SELECT a.OrderId + 1, a.code, b.\"Order Date\" FROM @pipelinedata() a JOIN @pipelinedata() b ON a.orderid < b.orderid";
    // MySQL opens a temporary table only once in a statement.
    let once = "SELECT min(OrderId) + 1, min(code), max(`Order Date`) FROM @pipelinedata()";
    let sql = if db.is_mysql() { once } else { sql };
    let left = db.pick3(
        "SELECT count(*) FROM pg_class WHERE relpersistence = 't'",
        "SELECT count(*) - 2 FROM sqlite_schema WHERE type = 'table'",
        "SELECT count(*) - 2 FROM information_schema.tables WHERE table_schema = DATABASE()",
    );
    let left = db.pick_other(left, "SELECT count(*) - 2 FROM sys.tables", "SELECT count(*) - 2 FROM user_tables");
    for access in [Transaction, Read, Autocommit] {
        let (result, changed) = run(db, access, sql, orders()).await.unwrap();
        assert_eq!((result.text().as_str(), changed), ("10|007|2027-01-03", 0));
        assert_eq!(db.sql(left).await, "0");
        let failure = run(db, access, "SELECT absent FROM @pipelinedata()", orders()).await.err().unwrap();
        assert_eq!(failure.effect, Effect::None);
        db.until(left, "0").await;
    }
}

async fn a_reading_step_stays_read_only(db: &Db) {
    db.sql("CREATE TABLE t (n int)").await;
    let failure = run(db, Read, "INSERT INTO t SELECT orderid FROM @pipelinedata()", orders()).await.err().unwrap();
    assert_says(failure.message.to_lowercase(), &["read", "only"]);
}

async fn serves_every_row(db: &Db) {
    db.create().await;
    for access in [Read, Transaction, Autocommit, EachRow] {
        let mut step = Step::new(db, access, "SELECT count(*) AS below FROM @pipelinedata() WHERE n < ?n?");
        let RowWork::Script(scripts) = &step.plan.work else { unreachable!() };
        step.temporary.push((scripts[&db.dialect].temporary_tables()[0].table.clone(), Arc::new(numbers("n", 3, 2))));
        assert_eq!(step.shown(db, &numbers("n", 3, 2)).await, "n|below: 1|0,2|1,3|2");
        step.attempt = Try::new();
        assert_eq!(step.shown(db, &csv("n", &[])).await, "n|below: ");
    }
}

#[tokio::test]
async fn a_script_still_sets_its_transaction_and_role() {
    let db = Db::postgres().await;
    let (role, _) = db.role("other").await;
    let query = "SELECT current_setting('transaction_isolation'), current_setting('transaction_read_only'), count(*) FROM @pipelinedata()";
    for (access, opening, expected) in [
        (Read, "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "serializable|on|2"),
        (Transaction, "SET work_mem = '8MB'; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "repeatable read|off|2"),
        (Transaction, "SET TRANSACTION READ ONLY", "read committed|on|2"),
        (Transaction, &format!("SET ROLE {role}"), "read committed|off|2"),
    ] {
        assert_eq!(run(&db, access, &format!("{opening}; {query}"), orders()).await.unwrap().0.text(), expected);
    }
}
