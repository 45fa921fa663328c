//! Publishing rows to tables.

mod modes;
mod row_errors;
mod tomorrow;

use futures::{StreamExt, stream};
use phaseline_drivers::TableWritten;
use phaseline_spec::plan::Access::{Read, Transaction};
use phaseline_spec::plan::WriteMode::{Append, Replace, Upsert};
use phaseline_spec::plan::{OnRowError, WriteTable};
use phaseline_spec::sql::{Origin, Script};
use phaseline_values::row_errors::{Policy, RowErrors};
use phaseline_values::{Effect, Failure, Result};

use crate::harness::{BINDINGS, Db, Try, assert_says, on_every_database, table, target, write};
use crate::rows::{Collected, csv};

on_every_database!(
    appends_by_column_name,
    a_failed_publish_changes_nothing,
    creates_a_missing_table,
    a_new_table_takes_values_as_an_existing_one_does,
    two_jobs_create_one_table,
    replaces_whole_and_keeps_views,
    empties_a_table_only_if_allowed,
);
crate::redshift::on_redshift!(appends_by_column_name, empties_a_table_only_if_allowed);

pub struct Outcome {
    written: TableWritten,
    /// Each row of the errors dataset, in the form of `Db::sql`.
    routed: Vec<String>,
}

pub async fn publish(db: &Db, target: &WriteTable, source: &Collected) -> Result<Outcome> {
    let (mut work, mut sink) = (db.open(Transaction, &Try::new()).await?, Collected::default());
    let policy = match target.row_errors.on_error {
        OnRowError::Route => Policy::Route(&mut sink),
        OnRowError::Discard => Policy::Discard,
        OnRowError::Fail | OnRowError::Keep => Policy::Fail,
    };
    let written =
        work.write_table(target, source, &BINDINGS, &mut RowErrors::new(policy, target.row_errors.most)).await?;
    work.commit("").await?;
    let rows = sink.batches.iter().flat_map(|batch| (0..batch.num_rows()).map(|row| batch.slice(row, 1)));
    let routed = rows.map(|row| Collected { batches: vec![row], ..Collected::default() }.text()).collect();
    Ok(Outcome { written, routed })
}

fn upsert(key: &[&str]) -> WriteTable {
    WriteTable { key: key.iter().map(|&name| name.into()).collect(), ..target("t", Upsert) }
}

fn sliced(db: &Db, condition: &str) -> WriteTable {
    let origin = Origin { file: "job.yaml".into(), line: 1, line_for_line: true };
    WriteTable { slice: Script::parse_condition(condition, db.dialect, origin, None).ok(), ..target("t", Replace) }
}

/// Rows from 1 to `count`, in batches of a thousand.
fn lines(header: &str, count: usize, line: impl Fn(usize) -> String) -> Collected {
    let lines: Vec<_> = (1..=count).map(line).collect();
    let lines: Vec<_> = lines.iter().map(String::as_str).collect();
    Collected { batches: lines.chunks(1000).flat_map(|lines| csv(header, lines).batches).collect(), ..csv(header, &[]) }
}

async fn appends_by_column_name(db: &Db) {
    db.sql("CREATE TABLE t (id int, code text, note varchar(9) DEFAULT 'new', amount numeric(6,2))").await;
    // MySQL's table names are those of files.
    let name = db.pick3("T", "T", "t");
    assert_eq!(
        db.publish(&target(name, Append), &csv("AMOUNT,Code,id", &["1.25,007,007", ",1.10,2"])).await,
        Ok(false)
    );
    assert_eq!(db.sql("SELECT * FROM t ORDER BY id").await, "2|1.10|new|NULL,7|007|new|1.25");
}

async fn a_failed_publish_changes_nothing(db: &Db) {
    db.sql("CREATE TABLE t (n int CHECK (n < 3), s text); INSERT INTO t VALUES (0, 'old')").await;
    let broken = || stream::iter([Err(Failure::data("the source broke"))]).boxed();
    let cases: [(_, &[&str]); 5] = [
        (csv("n,extra", &["1,x"]), &["extra", "\"n\", \"s\"", "table t"]),
        (csv("n,N", &["1,2"]), &["both"]),
        (csv("n", &["1", "2", "3"]), &["row 3"]),
        (csv("n", &["1", "two"]), &["row 2", "\"n\"", "two"]),
        (Collected { tail: Some(broken), ..csv("n", &["1"]) }, &["the source broke"]),
    ];
    for (source, says) in cases {
        let failure = db.publish(&target("t", Replace), &source).await.unwrap_err();
        assert_eq!((failure.effect, failure.transient, &failure.place), (Effect::None, false, &None));
        assert_says(failure, says);
        assert_eq!(db.sql("SELECT * FROM t").await, "0|old");
    }
}

async fn creates_a_missing_table(db: &Db) {
    let source = csv("custId,Order,unit \"price\",zip", &["1,x,19.99,007"]);
    assert_eq!(db.publish(&target("Made", Replace), &source).await, Ok(true));
    assert_eq!(db.publish(&target("Made", Append), &source).await, Ok(false));
    let sql = "SELECT sum(custId), min(\"Order\"), sum(\"unit \"\"price\"\"\"), min(zip) FROM Made";
    let quoted = |sql: &str| if db.is_mysql() { sql.replace('"', "`").replace("``", "\"") } else { sql.to_owned() };
    // A decimal column with room to spare pads its values.
    let zeros = "0".repeat(db.pick_other(0, 10, 0));
    assert_eq!(db.sql(&quoted(sql)).await, format!("2|x|39.98{zeros}|007"));

    db.publish(&WriteTable { quote_names: true, ..target("Exact", Append) }, &source).await.unwrap();
    assert_eq!(db.sql(&quoted("SELECT \"custId\" FROM \"Exact\"")).await, "1");

    let mut abandoned = db.open(Transaction, &Try::new()).await.unwrap();
    write(&mut abandoned, &target("never", Append), &source).await.unwrap();
    drop(abandoned);
    // On MySQL the table stays, without its rows.
    assert_eq!(db.publish(&target("never", Append), &source).await, Ok(!db.is_mysql()));
    assert_eq!(db.sql("SELECT count(*) FROM never").await, "1");
}

async fn a_new_table_takes_values_as_an_existing_one_does(db: &Db) {
    let rows =
        ["1.5, 7 ,TRUE,2026-01-02,1e300,0.1234567890123456789", " 2.250,-8,false,2026-01-02T03:04:05.5,2.5e-300,1.5"];
    let source = csv("price,n,flag,at,ratio,wide", &rows);
    for created in [true, false] {
        assert_eq!(db.publish(&target("t", Replace), &source).await, Ok(created));
        let expected = db.pick3(
            "1.5|7|t|2026-01-02 00:00:00|0.1234567890123456789,2.250|-8|f|2026-01-02 03:04:05.5|1.5",
            "1.5|7|1|2026-01-02|0.1234567890123456789,2.25|-8|0|2026-01-02T03:04:05.5|1.5",
            "1.500|7|1|2026-01-02 00:00:00.000000|0.1234567890123456789,\
             2.250|-8|0|2026-01-02 03:04:05.500000|1.5000000000000000000",
        );
        let tsql = "1.500000000000|7|true|2026-01-02 00:00:00|0.1234567890123456789,\
                    2.250000000000|-8|false|2026-01-02 03:04:05.5|1.5000000000000000000";
        let expected = if db.is_tsql() { tsql } else { expected };
        assert_eq!(db.sql("SELECT price, n, flag, at, wide FROM t WHERE ratio IN (1e300, 2.5e-300)").await, expected);
    }
}

async fn two_jobs_create_one_table(db: &Db) {
    let (target, source) = (target("t", Append), csv("n", &["1"]));
    let created = futures::future::try_join_all((0..4).map(|_| db.publish(&target, &source))).await.unwrap();
    assert_eq!(created.into_iter().filter(|created| *created).count(), 1);
    assert_eq!(db.sql("SELECT count(*) FROM t").await, "4");
}

async fn replaces_whole_and_keeps_views(db: &Db) {
    db.sql("CREATE TABLE t (n int); INSERT INTO t VALUES (1); CREATE VIEW v AS SELECT sum(n) AS n FROM t").await;
    if db.pick(true, false) {
        db.sql(&format!("ALTER DATABASE {} SET default_transaction_isolation = serializable", db.name())).await;
    }
    let (target, later) = (target("t", Replace), csv("n", &["10", "20"]));
    let mut first = db.open(Transaction, &Try::new()).await.unwrap();
    write(&mut first, &target, &csv("n", &["2", "3"])).await.unwrap();
    let committing = async {
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        assert_eq!(db.sql("SELECT n FROM v").await, "1");
        first.commit("").await
    };
    tokio::try_join!(db.publish(&target, &later), committing).unwrap();
    assert_eq!(db.sql("SELECT n FROM v").await, "30");
}

async fn empties_a_table_only_if_allowed(db: &Db) {
    db.sql("CREATE TABLE t (n int); INSERT INTO t VALUES (1)").await;
    for source in [csv("n", &[]), Collected { tail: Some(|| stream::empty().boxed()), ..csv("n", &[]) }] {
        assert_says(db.publish(&target("t", Replace), &source).await.unwrap_err(), &["allow_empty"]);
        db.publish(&target("t", Append), &source).await.unwrap();
        assert_eq!(db.sql("SELECT count(*) FROM t").await, "1");
    }
    db.publish(&WriteTable { allow_empty: true, ..target("t", Replace) }, &csv("n", &[])).await.unwrap();
    assert_eq!(db.sql("SELECT count(*) FROM t").await, "0");
}

#[tokio::test]
async fn a_replace_never_changes_another_table() {
    let db = Db::postgres().await;
    let plain = "CREATE TABLE t (n int PRIMARY KEY)";
    let viewed = format!("{plain}; CREATE VIEW v AS TABLE t");
    let parted = "CREATE TABLE t (n int PRIMARY KEY) PARTITION BY HASH (n);
                  CREATE TABLE part PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0)";
    for (setup, child, name, refused) in [
        (plain, "(n int REFERENCES t ON DELETE CASCADE)", "t", true),
        (plain, "(n int REFERENCES t ON DELETE SET NULL)", "t", true),
        (plain, "(n int REFERENCES t ON DELETE SET DEFAULT)", "t", true),
        (plain, "() INHERITS (t)", "t", true),
        (parted, "(n int REFERENCES part ON DELETE CASCADE)", "t", true),
        (parted, "(n int REFERENCES t ON DELETE CASCADE)", "part", true),
        (&viewed, "(n int REFERENCES t ON DELETE CASCADE)", "v", true),
        (parted, "(n int REFERENCES t DEFERRABLE INITIALLY DEFERRED)", "t", false),
        ("CREATE TABLE t (n int PRIMARY KEY, up int REFERENCES t ON DELETE CASCADE)", "(n int)", "t", false),
    ] {
        db.sql(&format!(
            "DROP TABLE IF EXISTS child, t CASCADE; {setup}; CREATE TABLE child {child};
             INSERT INTO t VALUES (1); INSERT INTO child VALUES (1)"
        ))
        .await;
        match db.publish(&target(name, Replace), &csv("n", &["1"])).await {
            Err(failure) if refused => assert_says(failure, &["would also change the table child"]),
            outcome => assert_eq!((outcome, refused), (Ok(false), false), "{child}"),
        }
        assert_eq!(db.sql("TABLE child").await, "1");
    }
}

#[tokio::test]
async fn new_names_are_never_cut_or_merged() {
    let db = Db::postgres().await;
    let failure = db.publish(&target("t", Append), &csv(&"n".repeat(64), &["1"])).await.unwrap_err();
    assert_says(failure, &["63 bytes"]);
    db.publish(&target("t", Append), &csv("id,ID", &["1,2"])).await.unwrap();
    assert_eq!(db.sql("SELECT id, \"ID\" FROM t").await, "1|2");
}

#[tokio::test(flavor = "multi_thread")]
async fn work_moves_between_threads() {
    let copying = tokio::spawn(async {
        let (from, to) = (Db::sqlite(), Db::postgres().await);
        from.step(Transaction, "CREATE TABLE t AS SELECT 0.99 AS price").await?;
        let (attempt, mut rows) = (Try::new(), Collected::default());
        from.open(Read, &attempt).await?.read_table(&table("t"), &mut rows).await?;
        to.publish(&target("t", Append), &rows).await?;
        to.databases.end_session(&to.url, &attempt.key).await?;
        to.databases.prune_receipts(&to.url, "here", "z").await?;
        to.settle(&attempt).await?;
        Ok::<_, Failure>(to.sql("SELECT price, pg_typeof(price) FROM t").await)
    });
    assert_eq!(copying.await.unwrap().unwrap(), "0.99|numeric");
}

#[tokio::test]
async fn nan_and_types_of_ones_own_reach_another_database() {
    let (from, to) = (Db::postgres().await, Db::postgres().await);
    let types = "CREATE TYPE mood AS ENUM ('ok'); CREATE TYPE pair AS (a int, b text)";
    to.sql("CREATE TYPE known AS ENUM ('yes'); CREATE TABLE old (n numeric(9,2), wide numeric(50,1))").await;
    from.sql(&format!(
        "{types}; CREATE TYPE known AS ENUM ('yes');
         CREATE TABLE numbers AS SELECT n::numeric(9,2), n::numeric(50,1) AS wide FROM unnest('{{1.5,NaN}}'::numeric[]) n;
         CREATE TABLE own AS SELECT 'ok'::mood, ARRAY['ok'::mood] AS moods, (1, 'x y')::pair AS p, 'yes'::known"
    ))
    .await;
    for (source, name, query, expected) in [
        ("numbers", "old", "TABLE old", "1.50|1.5,NaN|NaN"),
        ("numbers", "made", "SELECT n, wide, pg_typeof(n) FROM made", "1.50|1.5|numeric,NaN|NaN|numeric"),
        ("own", "own", "SELECT *, pg_typeof(p), pg_typeof(known) FROM own", "ok|{ok}|(1,\"x y\")|yes|text|known"),
    ] {
        let mut rows = Collected::default();
        from.open(Read, &Try::new()).await.unwrap().read_table(&table(source), &mut rows).await.unwrap();
        to.publish(&target(name, Append), &rows).await.unwrap();
        assert_eq!(to.sql(query).await, expected);
    }
}
