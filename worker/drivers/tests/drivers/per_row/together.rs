//! Rows that go to the server together give what they give one by one, and do not each pay a round trip.

use std::time::Duration;

use phaseline_spec::plan::{Access, OnRowError};
use phaseline_values::FailureKind;

use super::{Step, numbers};
use crate::harness::Db;
use crate::proxy::Proxy;
use crate::rows::{Collected, csv};

const ROWS: usize = 1500;

const TABLES: &str = r#"
DROP SCHEMA IF EXISTS s CASCADE; CREATE SCHEMA s; SET search_path = s;
CREATE TYPE mood AS ENUM ('a', 'b'); CREATE DOMAIN small AS int CHECK (VALUE < 990);
CREATE TABLE t (id int PRIMARY KEY, grp bigint, n bigint DEFAULT 0 CHECK (n <> 777), price numeric(8,2), "Name" varchar(30),
                code char(6), u uuid, day date, place int UNIQUE, m mood);
INSERT INTO t SELECT i, i % 700, 0, i / 8.0, 'n' || i, i, md5(i::text)::uuid, date '2020-01-01' + i, i, 'a' FROM generate_series(1, 1000) i;
CREATE INDEX ON t (grp); CREATE INDEX ON t ("Name"); CREATE INDEX ON t (u); CREATE INDEX ON t (day); CREATE INDEX ON t (code);
CREATE TABLE log (at serial, k int, note text, d small, j jsonb, day date); ANALYZE t;
CREATE TABLE tree (id int PRIMARY KEY, parent int REFERENCES tree ON DELETE CASCADE);
INSERT INTO tree SELECT i, NULLIF(i / 2, 0) FROM generate_series(1, 600) i;
CREATE TABLE watched (id int PRIMARY KEY, n int); INSERT INTO watched SELECT id, 0 FROM t;
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO s.log (k) VALUES (0); RETURN NULL; END';
CREATE TRIGGER note AFTER UPDATE ON watched EXECUTE FUNCTION note();
CREATE FUNCTION so_far() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT count(*) FROM s.log';
CREATE TABLE counted (k int, before bigint);
CREATE FUNCTION counted() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT count(*) FROM s.counted';
ALTER TABLE counted ALTER before SET DEFAULT counted();
CREATE SEQUENCE tickets; CREATE VIEW ticket AS SELECT nextval('s.tickets') AS number"#;

const STATE: &str = "SELECT md5(string_agg(x, ',' ORDER BY x)) FROM (SELECT t::text FROM s.t UNION ALL \
    SELECT (row_number() OVER (ORDER BY at), k, note, d, j, day)::text FROM s.log UNION ALL SELECT tree::text FROM s.tree \
    UNION ALL SELECT watched::text FROM s.watched UNION ALL SELECT counted::text FROM s.counted) all_rows (x)";

/// Keys that repeat, miss, are NULL and have several spellings, and text that arrays would have to quote.
fn seeded(seed: u64) -> Collected {
    let mut random = fastrand::Rng::with_seed(seed);
    let lines = (0..ROWS).map(|_| {
        let (key, value) = (random.u32(1..1100), random.u32(..1000));
        let k = if random.u8(..200) == 0 { String::new() } else { key.to_string() };
        let odd = ["NULL", "a\"b", "\\", "{x}", " é ", "'", ""][random.usize(..7)];
        let day = jiff::civil::date(2020, 1, 1) + jiff::Span::new().days(key);
        format!("{k},{value},n{key},{}{key},{odd},{day},{}.5", "0".repeat(random.usize(..2)), key / 8)
    });
    let lines: Vec<_> = lines.collect();
    csv("k,v,name,padded,odd,day,half", &lines.iter().map(String::as_str).collect::<Vec<_>>())
}

/// All that a step shows.
async fn outcome(db: &Db, step: Step, input: &Collected) -> String {
    match step.with(|plan| plan.statement_results = true).run(db, input).await {
        Ok(ran) => format!("{:?}\n{}\n{}\n{}", ran.output.schema, ran.output.text(), ran.errors.text(), ran.changed),
        Err(failure) => format!("{failure:?}"),
    }
}

#[track_caller]
fn assert_same(together: &str, one_by_one: &str, sql: &str) {
    let differing = together.split(',').zip(one_by_one.split(',')).find(|(one, other)| one != other);
    assert!(together == one_by_one, "{sql}: {differing:?}");
}

/// Each statement, with whether most of its rows are joined.
async fn compare_joined(access: Access, on_error: OnRowError, cases: &[(&str, bool)]) {
    let mut db = Db::postgres().await;
    let proxy = Proxy::before(&mut db).await;
    for (seed, &(sql, is_joined)) in (1..).zip(cases) {
        let (input, mut outcomes) = (seeded(seed), Vec::new());
        // With a plan for each row's values, no row is joined.
        for mode in ["auto", "force_custom_plan"] {
            db.sql(TABLES).await;
            db.sql(&format!("ALTER DATABASE {} SET plan_cache_mode = {mode}", db.name())).await;
            db.databases = crate::harness::databases(false);
            proxy.state().executions = 0;
            let shown = outcome(&db, Step::new(&db, access, sql).on_error(on_error), &input).await;
            let executions = proxy.state().executions;
            if on_error != OnRowError::Fail || !shown.starts_with("Failure") {
                assert!(!shown.starts_with("Failure"), "{sql}: {shown}");
                assert_eq!(executions < ROWS, is_joined && mode == "auto", "{sql}: {executions} executions");
            }
            outcomes.push(format!("{shown}\n{}", db.sql(STATE).await));
        }
        assert_same(&outcomes[0], &outcomes[1], sql);
    }
}

#[tokio::test]
async fn joined_queries_find_what_each_row_would() {
    let cases = [
        ("SELECT * FROM s.t WHERE id = ?k? -- the end", true),
        ("SELECT id, id, price, 'x', NULL, ?odd? FROM s.t WHERE grp = ?k? ORDER BY id DESC", true),
        ("SELECT count(*), max(price) + ?half? AS top FROM s.t r WHERE r.\"Name\" = ?name?", true),
        ("WITH c AS MATERIALIZED (SELECT id FROM s.t WHERE day = ?day?) SELECT id FROM c UNION ALL SELECT ?v?", true),
        ("SELECT g, now() IS NULL AS b FROM unnest(ARRAY[2, ?k?::int]) g, s.t WHERE id = ?padded?", true),
        ("SELECT id, row_number() OVER () FROM s.t WHERE code = ?padded? AND m = 'a'", true),
        ("SELECT sum(?k?) FROM s.t WHERE id = ?v?", false),
        ("SELECT id, (SELECT nextval('s.tickets')) FROM s.t WHERE id = ?k?", false),
        ("SELECT id, (SELECT number FROM s.ticket) FROM s.t WHERE id = ?k?", false),
        ("SELECT id, 1 / (id - 500) FROM s.t WHERE id = ?k?", true),
    ];
    compare_joined(Access::Transaction, OnRowError::Fail, &cases).await;
    compare_joined(Access::Read, OnRowError::Keep, &cases[..2]).await;
}

#[tokio::test]
async fn joined_changes_do_what_each_row_would() {
    let cases = [
        ("UPDATE s.t SET n = n * 1000 % 1000000 + ?v? * 2 WHERE id = ?k?", true),
        ("UPDATE s.t AS x SET \"Name\" = ?odd?, price = ?half? WHERE ?padded? = x.grp AND price <> ?half?", true),
        ("UPDATE s.t SET price = ?v? WHERE \"Name\" = ?name? AND day = ?day?", true),
        ("DELETE FROM s.t WHERE grp = ?k? AND id > ?v?", true),
        ("INSERT INTO s.log (k, note, j, day) VALUES (?k?, ?odd? || '!', '{}', ?day?)", true),
        ("UPDATE s.t SET n = ?v? + 777 - ?k? WHERE id = ?k?", true),
        ("INSERT INTO s.log (d) VALUES (?v?)", true),
    ];
    compare_joined(Access::Transaction, OnRowError::Fail, &cases).await;
}

#[tokio::test]
async fn rows_that_could_affect_each_other_are_not_joined() {
    let cases = [
        ("UPDATE s.t SET grp = ?v? WHERE grp = ?k?", false),
        ("UPDATE s.t SET place = ?v? + 900 WHERE id = ?k?", false),
        ("UPDATE s.t SET price = ?v? WHERE code = ?padded?", false),
        ("UPDATE s.t SET n = nextval('s.tickets') * 2 WHERE id = ?k?", false),
        ("UPDATE s.watched SET n = ?v? WHERE id = ?k?", false),
        ("DELETE FROM s.tree WHERE id = ?k?", false),
        ("INSERT INTO s.tree VALUES (?k?, ?v?)", false),
        ("INSERT INTO s.log (k, note) VALUES (?k?, s.so_far())", false),
        ("INSERT INTO s.counted (k) VALUES (?k?)", false),
    ];
    compare_joined(Access::Transaction, OnRowError::Route, &cases).await;
}

#[tokio::test]
async fn a_row_that_fails_among_joined_ones_is_routed_alone() {
    let mut db = Db::postgres().await;
    db.sql("CREATE TABLE t (id int PRIMARY KEY, n int CHECK (n NOT IN (30000, 30001, 41000)))").await;
    db.sql("INSERT INTO t SELECT generate_series(1, 50000)").await;
    let proxy = Proxy::before(&mut db).await;
    let step = Step::new(&db, Access::Transaction, "UPDATE t SET n = coalesce(n, 0) + ?k? WHERE id = ?k?");
    let ran = step.on_error(OnRowError::Route).run(&db, &numbers("k", 50_000, 3000)).await.unwrap();
    let failed: Vec<_> = ran.errors.batches.iter().map(|batch| batch.num_rows()).collect();
    assert_eq!((ran.changed, failed.iter().sum::<usize>()), (49_997, 3));
    assert_eq!(db.sql("SELECT id FROM t WHERE n IS DISTINCT FROM id ORDER BY 1").await, "30000,30001,41000");
    assert!(proxy.state().executions < 45_000);
}

#[tokio::test]
async fn results_too_large_to_order_come_one_by_one() {
    let db = Db::postgres().await;
    let sql = "SELECT repeat('x', CASE WHEN ?k? BETWEEN 1100 AND 1130 THEN 1000000 ELSE 1 END) AS x";
    let output = Step::new(&db, Access::Read, sql).run(&db, &numbers("k", ROWS, ROWS)).await.unwrap().output.text();
    let lengths = output.split(',').map(|row| row.split_once('|').map(|(k, x)| (k.parse().unwrap(), x.len())).unwrap());
    assert!(lengths.eq((1..=ROWS).map(|k| (k, if (1100..=1130).contains(&k) { 1_000_000 } else { 1 }))));
}

#[tokio::test]
async fn a_statement_timeout_still_counts_for_each_row() {
    let db = Db::postgres().await;
    db.sql(&format!("ALTER DATABASE {} SET statement_timeout = '1s'", db.name())).await;
    db.sql(
        "CREATE FUNCTION slow(k bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql AS \
            'BEGIN IF k > 1488 THEN PERFORM pg_sleep(0.1); END IF; RETURN k; END'",
    )
    .await;
    let ran = Step::new(&db, Access::Read, "SELECT slow(?k?)").run(&db, &numbers("k", ROWS, ROWS)).await.unwrap();
    assert!(ran.output.text().ends_with("1499|1499,1500|1500"));
}

#[tokio::test]
async fn a_stop_or_an_operator_ends_joined_rows() {
    const WAITING: &str = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' \
                           AND query LIKE '%phaseline_rows%'";
    let db = Db::postgres().await;
    db.sql("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 2000)").await;
    let holder = crate::harness::client(&db.url).await;
    holder.batch_execute("BEGIN; SELECT FROM t WHERE id = 1400 FOR UPDATE").await.unwrap();
    for (by_operator, kind) in [(false, FailureKind::Stopped), (true, FailureKind::Sql)] {
        let step = Step::new(&db, Access::Transaction, "UPDATE t SET n = 1 WHERE id = ?k?").on_error(OnRowError::Route);
        let input = numbers("k", ROWS, ROWS);
        let end = async {
            db.until(&format!("SELECT count(*) {WAITING}"), "1").await;
            match by_operator {
                true => drop(db.sql(&format!("SELECT pg_cancel_backend(pid) {WAITING}")).await),
                false => step.attempt.stop.cancel(),
            }
        };
        let both =
            tokio::time::timeout(Duration::from_secs(30), async { tokio::join!(step.failure(&db, &input), end) });
        assert_eq!(both.await.unwrap().0.kind, kind);
        assert_eq!(db.sql(&format!("SELECT count(n), (SELECT count(*) {WAITING}) FROM t")).await, "0|0");
    }
}

#[tokio::test]
async fn rows_do_not_each_pay_a_round_trip() {
    for mut db in [Db::postgres().await, Db::mysql().await] {
        db.sql("CREATE TABLE t (id int PRIMARY KEY, n int)").await;
        let (proxy, input) = (Proxy::before(&mut db).await, numbers("k", 3000, 3000));
        for (access, on_error, sql) in [
            (Access::Transaction, OnRowError::Fail, "INSERT INTO t VALUES (?k?, 0)"),
            (
                Access::Transaction,
                OnRowError::Route,
                "UPDATE t SET n = n + 1 WHERE id = ?k?; SELECT n FROM t WHERE id = ?k?",
            ),
            (Access::Read, OnRowError::Fail, "SELECT n FROM t WHERE id = ?k?"),
        ] {
            proxy.state().round_trips = 0;
            Step::new(&db, access, sql).on_error(on_error).run(&db, &input).await.unwrap();
            let trips = proxy.state().round_trips;
            assert!((1..200).contains(&trips), "{sql}: {trips} round trips");
        }
        assert_eq!(db.sql("SELECT count(*), sum(n) FROM t").await, "3000|3000");
    }
}

#[tokio::test]
async fn calls_that_share_a_message_do_what_each_would() {
    let mut db = Db::mysql().await;
    let proxy = Proxy::before(&mut db).await;
    let tables = "DROP TABLE IF EXISTS t, log; CREATE TABLE log (at serial, k int, note text); \
        CREATE TABLE t (id int PRIMARY KEY, n bigint DEFAULT 0 CHECK (n <> 777), price decimal(8,2), code varchar(9), \
        day date, ts timestamp(3) NULL, d double, f float, b bit(12), raw varbinary(9), tm time(3), KEY (code)); \
        INSERT INTO t WITH RECURSIVE s (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < 900) \
        SELECT i, 0, i / 8, concat('0', i), '2020-01-01' + INTERVAL i DAY, '2020-01-01 01:02:03.5', 1e0 / i, 1e0 / i, i, \
        unhex('00ff'), '01:02:03.5' FROM s";
    for (seed, (sql, is_shared)) in (1..).zip([
        ("SELECT id, price, day, ts, d, b, raw, ?odd? AS o, ?half? * 2 AS h FROM t WHERE id = ?k?", true),
        ("SELECT id FROM t WHERE code = ?padded? AND day = ?day? AND CAST(?name? AS SIGNED) = 0", true),
        ("SELECT f, tm FROM t WHERE id = ?k?", false),
        ("UPDATE t SET n = ?v?, price = price + ?half? WHERE id = ?k?; SELECT price FROM t WHERE id = ?k?", true),
        ("INSERT INTO log (k, note) VALUES (?k?, ?odd?); UPDATE log SET k = k + ?v? WHERE at = last_insert_id()", true),
    ]) {
        let mut outcomes = Vec::new();
        // A script that may ask about its last statement goes one by one.
        for remark in ["row_total", "row_count"] {
            db.sql(tables).await;
            proxy.state().round_trips = 0;
            let step = Step::new(&db, Access::Transaction, &sql.replacen(' ', &format!(" /* {remark} */ "), 1));
            let shown = outcome(&db, step.on_error(OnRowError::Keep), &seeded(seed)).await;
            let trips = proxy.state().round_trips;
            assert_eq!(trips < ROWS, is_shared && remark == "row_total", "{sql}: {trips} round trips, {shown}");
            outcomes.push(
                shown + &db.sql("SELECT id, n, price FROM t ORDER BY id").await + &db.sql("SELECT * FROM log").await,
            );
        }
        assert_same(&outcomes[0], &outcomes[1], sql);
    }
}

#[tokio::test]
async fn calls_that_share_a_message_keep_their_warnings() {
    let db = Db::mysql().await;
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (40), (300)").await;
    let step = Step::new(&db, Access::Transaction, "INSERT IGNORE INTO t VALUES (?k?)");
    assert_eq!(step.run(&db, &numbers("k", 400, 400)).await.unwrap().changed, 398);
    let lines = step.attempt.log.lines.lock().unwrap();
    let repeated = lines.iter().filter_map(|line| line.strip_prefix("Warning 1062: ")?.split('\'').nth(1));
    assert_eq!(repeated.collect::<Vec<_>>(), ["40", "300"]);
}
