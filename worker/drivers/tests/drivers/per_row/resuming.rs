//! `transaction: row`: each row is applied once, whatever happens to the attempts.

use std::sync::Mutex;

use arrow::datatypes::SchemaRef;
use futures::{StreamExt, stream};
use phaseline_drivers::{Commit, Settlement};
use phaseline_spec::plan::Access::EachRow;
use phaseline_spec::plan::OnRowError::Route;
use phaseline_values::{BatchSource, BatchStream, Effect, Failure, View};
use tokio::sync::oneshot;

use super::model::{Model, SCRIPT, TABLES};
use super::{Step, numbers};
use crate::harness::{Db, Try, assert_says, on_every_database};
use crate::proxy::{Fault, Proxy};
use crate::receipts::{VOID, committed};
use crate::rows::Collected;

on_every_database!(
    resumes_after_any_row_with_whole_datasets,
    a_rerun_goes_on_from_the_failed_row,
    a_paused_attempt_commits_no_further_row,
    a_long_run_of_failures_is_remembered,
);

const INSERT: &str = "INSERT INTO t VALUES (?n?)";

/// Gives some rows, and then waits: the rest follow if it is told to go on, and else a failure.
struct Cut<'a> {
    rows: &'a Collected,
    after: usize,
    go_on: Mutex<Option<oneshot::Receiver<()>>>,
}

impl<'a> Cut<'a> {
    fn failing(rows: &'a Collected, after: usize) -> Self {
        Self::new(rows, after).0
    }

    fn new(rows: &'a Collected, after: usize) -> (Self, oneshot::Sender<()>) {
        let (sender, receiver) = oneshot::channel();
        (Self { rows, after, go_on: Mutex::new(Some(receiver)) }, sender)
    }
}

impl BatchSource for Cut<'_> {
    fn schema(&self, view: View) -> SchemaRef {
        self.rows.schema(view)
    }

    fn read(&self, _: View) -> BatchStream {
        let all = arrow::compute::concat_batches(&self.schema(View::Spelled), &self.rows.batches).unwrap();
        let (first, rest) = (all.slice(0, self.after), all.slice(self.after, all.num_rows() - self.after));
        let go_on = self.go_on.lock().unwrap().take().unwrap();
        let rest = async { go_on.await.map(|()| rest).map_err(|_| Failure::internal("cut")) };
        stream::iter([Ok(first)]).chain(stream::once(rest)).boxed()
    }

    fn size(&self) -> Option<(u64, u64)> {
        None
    }
}

async fn records(db: &Db) -> String {
    db.sql(&format!("SELECT count(*) FROM {} WHERE part > 0 AND report <> ''", db.receipts())).await
}

async fn resumes_after_any_row_with_whole_datasets(db: &Db) {
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..db.rounds(6) {
        db.sql(TABLES).await;
        let (model, mut step) = (Model::new(&mut random, 40, true), Step::new(db, EachRow, SCRIPT).on_error(Route));
        for _ in 0..3 {
            let failure = step.failure(db, &Cut::failing(&model.input, random.usize(..=40))).await;
            let rows_committed = db.sql("SELECT count(*) FROM seen").await != "0";
            assert_eq!(failure.effect, if rows_committed { Effect::Partial } else { Effect::None });
            if random.bool() {
                assert_eq!(db.settle(&step.attempt).await, Ok(Settlement::Void { rows_committed }));
            }
            step.attempt = step.attempt.again();
        }
        let ran = step.run(db, &model.input).await.unwrap();
        model.assert_matches(db, &ran).await;
        assert_eq!(ran.changed as usize, 2 * (40 - model.failed.len()));
        assert_eq!((records(db).await.as_str(), db.settle(&step.attempt).await), ("0", committed("report")));

        step.attempt = step.attempt.again();
        assert_eq!(step.run(db, &model.input).await.unwrap().commit, Some(Commit::AlreadyDone("report".into())));
        assert_eq!(db.sql(Model::STATE).await, model.state);
    }
}

async fn a_rerun_goes_on_from_the_failed_row(db: &Db) {
    db.sql("CREATE TABLE t (n int UNIQUE); INSERT INTO t VALUES (3)").await;
    let (mut step, input) = (Step::new(db, EachRow, INSERT), numbers("n", 4, 4));
    assert_eq!(step.failure(db, &input).await.effect, Effect::Partial);
    db.sql("DELETE FROM t WHERE n = 3").await;
    step.attempt = step.attempt.again();
    assert_eq!(step.shown(db, &input).await, "n|NumRowsAffected: 1|1,2|1,3|1,4|1");

    db.sql("DELETE FROM t WHERE n < 3").await;
    step.attempt = step.attempt.again();
    step.attempt.key.generation += 1;
    assert_says(step.failure(db, &input).await, &["row 3: "]);
    assert_eq!(records(db).await, "2");
    db.databases.prune_receipts(&db.url, "here", &Try::new().key.job).await.unwrap();
    assert_eq!(records(db).await, "0");
}

async fn a_paused_attempt_commits_no_further_row(db: &Db) {
    for (settled, superseded) in [(true, false), (false, true), (true, true)] {
        db.sql("DROP TABLE IF EXISTS t; CREATE TABLE t (n int)").await;
        let (paused, mut later, input) =
            (Step::new(db, EachRow, INSERT), Step::new(db, EachRow, INSERT), numbers("n", 4, 4));
        later.attempt = paused.attempt.again();
        let (cut, go_on) = Cut::new(&input, 2);
        let meanwhile = async {
            db.until("SELECT count(*) FROM t", "2").await;
            if settled {
                assert_eq!(db.settle(&paused.attempt).await, Ok(Settlement::Void { rows_committed: true }));
            }
            if superseded {
                later.run(db, &input).await.unwrap();
                db.databases.prune_receipts(&db.url, "here", &Try::new().key.job).await.unwrap();
            }
            go_on.send(()).unwrap();
        };
        let (failure, ()) = tokio::join!(paused.failure(db, &cut), meanwhile);
        assert!(failure.transient && failure.effect >= Effect::Partial, "{failure:?}");
        assert_eq!(db.sql("SELECT n FROM t ORDER BY n").await, if superseded { "1,2,3,4" } else { "1,2" });
    }
    let late = Step::new(db, EachRow, INSERT);
    assert_eq!(db.settle(&late.attempt).await, Ok(VOID));
    assert_says(late.failure(db, &numbers("n", 1, 1)).await, &["given up"]);
}

async fn a_long_run_of_failures_is_remembered(db: &Db) {
    db.sql("CREATE TABLE t (n int CHECK (n > 1100))").await;
    let (mut step, input) = (Step::new(db, EachRow, INSERT).on_error(Route), numbers("n", 1102, 500));
    assert_eq!(step.failure(db, &Cut::failing(&input, 1050)).await.effect, Effect::None);
    assert_eq!((records(db).await.as_str(), db.settle(&step.attempt).await), ("1", Ok(VOID)));
    step.attempt = step.attempt.again();
    let ran = step.run(db, &input).await.unwrap();
    assert_eq!((ran.output.text().as_str(), ran.errors.size()), ("1101|1,1102|1", Some((1100, 0))));
}

#[tokio::test]
async fn the_fence_holds_where_no_session_can_be_ended() {
    let mut db = Db::postgres().await;
    Proxy::before(&mut db).await.state().fault = Fault::Disguise;
    a_paused_attempt_commits_no_further_row(&db).await;
}

#[tokio::test]
async fn resumes_after_a_commit_that_got_no_answer() {
    let mut db = Db::postgres().await;
    let proxy = Proxy::before(&mut db).await;
    for fault in [Fault::CutReplyTo("third"), Fault::Swallow("third")] {
        db.sql("DROP TABLE IF EXISTS t; CREATE TABLE t (id serial, n text)").await;
        let mut step = Step::new(&db, EachRow, "INSERT INTO t (n) VALUES (?n?) RETURNING id");
        let input = crate::rows::csv("n", &["first", "second", "third", "fourth"]);
        proxy.state().fault = fault;
        assert_eq!(step.failure(&db, &input).await.effect, Effect::Unknown);
        proxy.assert_fired();
        assert_eq!(db.settle(&step.attempt).await, Ok(Settlement::Void { rows_committed: true }));
        step.attempt = step.attempt.again();
        let output = step.run(&db, &input).await.unwrap().output;
        assert_eq!(output.text(), db.sql("SELECT n, id, 1 FROM t ORDER BY id").await);
    }
}

#[tokio::test]
async fn runs_without_the_right_to_a_receipt() {
    let mut db = Db::postgres().await;
    let (role, url) = db.role("plain").await;
    db.sql(&format!("CREATE TABLE t (n int CHECK (n <> -2)); GRANT ALL ON t TO {role}")).await;
    db.url = url;
    assert!(db.open(EachRow, &Try::new()).await.unwrap().no_receipt().is_some());
    let step = Step::new(&db, EachRow, "INSERT INTO t VALUES (?n?); INSERT INTO t VALUES (-?n?)");
    let failure = step.with(|plan| plan.row_transactions = false).failure(&db, &numbers("n", 3, 3)).await;
    assert_eq!((failure.effect, db.sql("SELECT n FROM t").await.as_str()), (Effect::Partial, "1,-1"));
}
