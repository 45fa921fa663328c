//! The rows and columns that a per-row step gives.

use std::sync::atomic::Ordering::Relaxed;

use arrow::datatypes::DataType;
use phaseline_spec::plan::Access::{Read, Transaction};
use phaseline_spec::plan::OnRowError::{Discard, Keep, Route};
use phaseline_values::{BatchSource, FailureKind, View};

use super::{Step, numbers};
use crate::harness::{Db, assert_says, on_every_database};
use crate::rows::csv;
use crate::spelling::series;

on_every_database!(
    results_join_their_rows_in_order,
    a_result_replaces_a_column_of_another_type,
    counts_changes,
    zero_rows_run_nothing_yet_have_columns,
    a_huge_result_arrives_whole,
    differing_results_are_unified,
    failed_rows_go_where_the_step_says,
    text_from_a_row_is_a_name_unless_it_is_raw,
);
crate::redshift::on_redshift!(
    results_join_their_rows_in_order["returning"],
    a_result_replaces_a_column_of_another_type,
    counts_changes,
    zero_rows_run_nothing_yet_have_columns,
);

const SALES: &str = "CREATE TABLE sales (product text, price int CHECK (price > 0)); \
                     INSERT INTO sales VALUES ('kiwi', 1), ('fig', 3), ('kiwi', 2)";

/// It has no RETURNING that gives a result.
fn returns_no_changes(db: &Db) -> bool {
    db.pick_other(db.is_mysql(), true, true)
}

async fn results_join_their_rows_in_order(db: &Db) {
    db.sql(SALES).await;
    let input = csv("Product,n", &["kiwi,1", "plum,2", "fig,3"]);
    let sql = "SELECT 9 AS early; SELECT price, product, price FROM sales WHERE product = ?product? ORDER BY 1";
    for (ignore_empty, replace, expected) in [
        (false, true, "Product|n|price|price_2: kiwi|1|1|1,kiwi|1|2|2,plum|2|NULL|NULL,fig|3|3|3"),
        (true, true, "Product|n|price|price_2: kiwi|1|1|1,kiwi|1|2|2,fig|3|3|3"),
        (false, false, "Product|n: kiwi|1,plum|2,fig|3"),
        (true, false, "Product|n: kiwi|1,fig|3"),
    ] {
        let step =
            Step::new(db, Read, sql).with(|it| (it.ignore_empty_result, it.replace_dataset) = (ignore_empty, replace));
        assert_eq!(step.shown(db, &input).await, expected);
        assert_eq!(step.attempt.log.rows.load(Relaxed), 0);
    }
    let later = "SELECT 9 AS early; UPDATE sales SET price = 7 WHERE product = ?product? RETURNING price; DELETE FROM sales WHERE 1 = 0";
    let expected = "Product|n|price|NumRowsAffected: kiwi|1|7|2,kiwi|1|7|2,plum|2|NULL|0,fig|3|7|1";
    let queried = later.replace(" RETURNING price", "; SELECT price FROM sales WHERE product = ?product?");
    assert_eq!(
        Step::new(db, Transaction, if returns_no_changes(db) { &queried } else { later }).shown(db, &input).await,
        expected
    );
    let failure = Step::new(db, Read, "SELECT 1; SELECT ?absent?").failure(db, &csv("a", &[])).await;
    assert_says(&failure, &["no column \"absent\""]);
    assert_eq!(failure.place.unwrap().statement, 1);
}

async fn a_result_replaces_a_column_of_another_type(db: &Db) {
    db.sql(SALES).await;
    let step = Step::new(db, Read, "SELECT max(price) AS x FROM sales WHERE product = ?x? GROUP BY product");
    assert_eq!(step.shown(db, &csv("x", &["kiwi", "007", "fig"])).await, "x: 2,007,3");
    let output = step.run(db, &csv("x", &["kiwi", "fig"])).await.unwrap().output;
    assert_eq!(output.schema(View::Typed).field(0).data_type(), &DataType::Int64);
}

async fn counts_changes(db: &Db) {
    db.sql(SALES).await;
    let sql =
        "UPDATE sales SET price = price + 1 WHERE product = ?p?; INSERT INTO sales VALUES (?p?, 1); SELECT 1 AS one";
    let step = Step::new(db, Transaction, sql).with(|plan| plan.statement_results = true);
    let ran = step.run(db, &csv("p,NumRowsAffected", &["kiwi,0", "new,0", "new,0"])).await.unwrap();
    assert_eq!(
        ran.output.shown(),
        "p|one|NumRowsAffected|StatementResults: kiwi|1|3|[2,1,1],new|1|1|[0,1,1],new|1|2|[1,1,1]"
    );
    assert_eq!(ran.changed, 6);

    let step =
        Step::new(db, Transaction, "INSERT INTO sales VALUES ('n', ?n?)").with(|plan| plan.makes_dataset = false);
    step.run(db, &numbers("n", 3000, 1000)).await.unwrap();
    assert_eq!(step.attempt.log.rows.load(Relaxed), 3000);
    assert_eq!(step.attempt.log.lines.lock().unwrap().len(), 1);
}

async fn zero_rows_run_nothing_yet_have_columns(db: &Db) {
    db.sql(SALES).await;
    for (sql, expected) in [
        ("DELETE FROM sales; SELECT price FROM sales WHERE product = ?p?", "p|price|NumRowsAffected: "),
        ("CREATE TABLE t (n int); SELECT n FROM t", "p|NumRowsAffected: "),
        ("DELETE FROM ~p~", "p|NumRowsAffected: "),
    ] {
        assert_eq!(Step::new(db, Transaction, sql).shown(db, &csv("p", &[])).await, expected);
    }
    assert_eq!(db.sql("SELECT count(*) FROM sales").await, "3");
}

async fn a_huge_result_arrives_whole(db: &Db) {
    db.create().await;
    let wide = db.pick3("repeat('x', 400)", "hex(zeroblob(200))", "repeat('x', 400)");
    let deep = "SET @a = 0 /*!80000 , cte_max_recursion_depth = 70000 */ /*M! , max_recursive_iterations = 70000 */;";
    let deep = if db.is_mysql() { deep } else { "" };
    let sql = format!(
        "{deep}WITH RECURSIVE c(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM c WHERE i < ?n?) SELECT i, {wide} AS w FROM c"
    );
    let counted = |wide| format!("SELECT n AS i, {wide} AS w FROM ({}) c ORDER BY 1", series(db, "?n?"));
    let sql = db.pick_other(sql, counted("replicate('x', 400)"), counted("rpad('x', 400, 'x')"));
    let ran = Step::new(db, Read, &sql).on_error(Route).run(db, &csv("n", &["2", "70000", "1"])).await.unwrap();
    let mut narrow = ran.output;
    narrow.batches.iter_mut().for_each(|batch| drop(batch.remove_column(2)));
    let expected: Vec<_> = [2, 70000, 1].iter().flat_map(|&n| (1..=n).map(move |i| format!("{n}|{i}"))).collect();
    assert!(narrow.text() == expected.join(","));
    assert!(narrow.batches.iter().all(|batch| batch.num_rows() < 10_000));
}

async fn differing_results_are_unified(db: &Db) {
    db.sql(SALES).await;
    let step = Step::new(db, Transaction, "~q~").with(|plan| plan.raw_sql = vec!["q".into()]);
    let queries =
        ["DELETE FROM sales", "SELECT 1 AS a", "SELECT 'x' AS b", "SELECT 2.5 AS A", "SELECT 1 AS c WHERE 1 = 0"];
    let mut output = step.run(db, &csv("q", &queries)).await.unwrap().output;
    assert!(output.schema(View::Typed).field(1).data_type().is_decimal());
    assert!(output.shown().starts_with("q|a|b|c|NumRowsAffected: "));
    output.batches.iter_mut().for_each(|batch| drop(batch.remove_column(0)));
    assert_eq!(output.text(), "NULL|NULL|NULL|3,1|NULL|NULL|0,NULL|x|NULL|0,2.5|NULL|NULL|0,NULL|NULL|NULL|0");

    let step = Step::new(db, Read, "~q~").with(|plan| plan.raw_sql = vec!["q".into()]);
    let bytes = db.pick("SELECT 'a'::bytea AS a", "SELECT x'61' AS a");
    let bytes = db.pick_other(bytes, "SELECT 0x61 AS a", "SELECT hextoraw('61') AS a");
    assert_says(step.failure(db, &csv("q", &["SELECT 1 AS a", bytes])).await, &["\"a\" holds bytes"]);
    let output = step.run(db, &csv("q", &["SELECT NULL AS a", bytes])).await.unwrap().output;
    assert_eq!(output.schema(View::Typed).field(1).data_type(), &DataType::Binary);
}

async fn failed_rows_go_where_the_step_says(db: &Db) {
    db.sql(SALES).await;
    let (sql, input) = ("SELECT 1; INSERT INTO sales VALUES ('new', ?n?) RETURNING price", csv("n", &["-1", "5", "0"]));
    let sql = if returns_no_changes(db) { &sql.replace(" RETURNING price", "; SELECT ?n? AS price") } else { sql };
    let step = |on_error| Step::new(db, Transaction, sql).on_error(on_error);
    let failure = Step::new(db, Transaction, sql).failure(db, &input).await;
    assert_eq!((failure.kind, failure.place.as_ref().unwrap().statement), (FailureKind::Sql, 1));
    assert_says(failure.message.to_lowercase(), &["row 1, statement 2: ", "constraint"]);
    assert_says(
        step(Route).with(|it| it.row_errors.most = Some(1)).failure(db, &input).await,
        &["max_row_errors", "row 3"],
    );
    assert_says(step(Discard).failure(db, &csv("n", &["0"])).await, &["every row failed"]);
    assert_eq!(db.sql("SELECT count(*) FROM sales").await, "3");

    assert_eq!(step(Discard).shown(db, &input).await, "n|price|NumRowsAffected: 5|5|1");
    let routed = step(Route).run(db, &input).await.unwrap();
    assert_says(routed.errors.shown(), &["n|SQLError: -1|row 1, ", ",0|row 3, "]);
    let kept = step(Keep).shown(db, &input).await;
    assert_says(kept, &["n|price|NumRowsAffected|SQLError: -1|NULL|NULL|row 1, ", ",5|5|1|NULL,0|NULL|NULL|row 3, "]);
    assert_says(step(Keep).shown(db, &csv("n", &["0"])).await, &["n|price|NumRowsAffected|SQLError: 0|"]);
}

async fn text_from_a_row_is_a_name_unless_it_is_raw(db: &Db) {
    db.sql(SALES).await;
    let step = Step::new(db, Transaction, "DELETE FROM ~t~ WHERE price = ?n?").on_error(Route);
    let ran = step.run(db, &csv("t,n", &["sales --,1", "sales,2", ",1", "absent,1", "sales,3"])).await.unwrap();
    assert_eq!(ran.output.text(), "sales|2|1,sales|3|1");
    assert_says(ran.errors.text(), &["row 1: ", "row 3: the column \"t\" is NULL", "row 4: "]);

    let step = Step::new(db, Transaction, "~q~").on_error(Route).with(|plan| plan.raw_sql = vec!["q".into()]);
    let ran = step
        .run(db, &csv("q,n", &["UPDATE sales SET price = ?n?,8", "DELETE FROM sales; COMMIT,0", "SELECT ?m?,0"]))
        .await;
    assert_says(ran.unwrap().errors.text(), &["row 2, statement 2: COMMIT cannot run", "row 3: ", "no column \"m\""]);
    assert_eq!(db.sql("SELECT * FROM sales").await, "kiwi|8");
}
