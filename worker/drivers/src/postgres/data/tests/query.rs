//! Any statement runs once, and its rows arrive in order.

use phaseline_values::{BATCH_ROWS, column};

use super::{Link, Rows, in_new_database, message, server_text};
use crate::postgres::data::{Error, query};

#[tokio::test]
async fn any_statement_runs_once() {
    let setup = "CREATE TABLE t (n int);
        CREATE PROCEDURE p(INOUT a int[]) LANGUAGE plpgsql AS $$ BEGIN INSERT INTO t VALUES (1); COMMIT; END $$";
    in_new_database(setup, async |link @ Link { client, .. }| {
        let cases = [
            ("SHOW client_encoding", 1, Some("UTF8")),
            ("EXPLAIN (COSTS OFF) SELECT 1", 1, Some("Result")),
            ("INSERT INTO t VALUES (1), (1)", 2, None),
            ("INSERT INTO t VALUES (1) RETURNING n", 1, Some("1")),
            ("INSERT INTO t VALUES (1) RETURNING n, ARRAY[n]; -- done", 1, Some("1|{1}")),
            ("WITH i AS (INSERT INTO t VALUES (1) RETURNING t) SELECT * FROM i", 1, Some("(1)")),
            ("CALL p('{7}')", 1, Some("{7}")),
            ("SELECT 1 AS a, 'x' AS a, NULL AS a -- comment", 1, Some("1|x|NULL")),
            ("SELECT FROM generate_series(1, 2)", 2, Some("\n")),
            ("SELECT n FROM t WHERE false", 0, Some("")),
            ("SELECT pg_sleep(0), (1, 'a b'), '10.0.0.1'::inet, true", 1, Some("|(1,\"a b\")|10.0.0.1|true")),
            ("VACUUM t", 0, None),
            ("-- nothing", 0, None),
        ];
        for (sql, count, expected) in cases {
            let mut rows = Rows::default();
            let queried = query(link, &"db".into(), sql, &mut rows).await.unwrap();
            assert_eq!((queried.rows, queried.had_result), (count, expected.is_some()), "{sql}");
            assert_eq!(rows.schema.is_some().then(|| rows.text()).as_deref(), expected, "{sql}");
        }
        assert_eq!(server_text(client, "SELECT count(*) FROM t").await, "6");
        assert!(message(&Rows::read(link, "SELECT $1").await.err().unwrap()).contains("no parameter $1"));
    })
    .await;
}

#[tokio::test]
async fn rows_keep_their_order_in_bounded_batches() {
    in_new_database("", async |link @ Link { client, .. }| {
        for extra in ["'a'", "'{a}'::text[]"] {
            let sql = format!("SELECT g, {extra} FROM generate_series(1, 20000) g ORDER BY g DESC");
            let rows = Rows::read(link, &sql).await.unwrap();
            assert_eq!(rows.text(), server_text(client, &sql).await);
            assert_eq!(rows.batches[0].num_rows(), BATCH_ROWS);
        }
        let wide = Rows::read(link, "SELECT repeat('x', 1 << 16) FROM generate_series(1, 9)").await.unwrap();
        assert_eq!(wide.batches.iter().map(|batch| batch.num_rows()).collect::<Vec<_>>(), [4, 4, 1]);
    })
    .await;
}

#[tokio::test]
async fn notices_and_long_numbers_leave_batches_whole_and_bounded() {
    let setup =
        "CREATE FUNCTION noisy(n int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE 'n'; RETURN n; END $$";
    in_new_database(setup, async |link @ Link { client, .. }| {
        for (sql, sizes) in [
            ("SELECT noisy(g) FROM generate_series(1, 9000) g", vec![BATCH_ROWS, 9000 - BATCH_ROWS]),
            ("SELECT g, 1e100000 * g FROM generate_series(1, 100) g", vec![42, 42, 16]),
        ] {
            let rows = Rows::read(link, sql).await.unwrap();
            assert!(rows.text() == server_text(client, sql).await, "{sql}");
            assert_eq!(rows.batches.iter().map(|batch| batch.num_rows()).collect::<Vec<_>>(), sizes);
        }
    })
    .await;
}

#[tokio::test]
async fn the_first_fault_is_the_one_reported() {
    // The row of a value that cannot travel, that of a division by zero, and a part of the error.
    let cases = [
        ("'NaN'", "numeric(9,2)", 9000, 0, "row 9000, column \"v\": \"NaN\""),
        ("'294276-01-01'", "timestamp", 9000, 0, "row 9000, column \"v\""),
        ("'294276-01-01'", "timestamp", 8000, 9000, "row 8000, column \"v\""),
        ("'294276-01-01'", "timestamp", 30000, 20000, "division by zero"),
    ];
    for ((value, pg_type, bad, zero, expected), extra) in cases.iter().flat_map(|it| [(it, "1"), (it, "ARRAY[1]")]) {
        in_new_database("", async |link| {
            let sql = format!(
                "SELECT (CASE WHEN g >= {bad} THEN {value} END)::{pg_type} AS v, 1 / (g - {zero}), {extra}
                 FROM generate_series(1, 40000) g"
            );
            let message = message(&Rows::read(link, &sql).await.err().unwrap());
            assert!(message.starts_with(expected), "{message}");
        })
        .await;
    }
}

#[tokio::test]
async fn a_read_that_meets_nan_runs_again_with_text() {
    in_new_database("BEGIN READ ONLY", async |link @ Link { client, .. }| {
        let sql =
            "SELECT (CASE g WHEN 9000 THEN 'NaN' ELSE g / 8.0 END)::numeric(9,2) FROM generate_series(1, 60000) g";
        assert!(Rows::read(link, sql).await.unwrap().text() == server_text(client, sql).await);
    })
    .await;
}

#[tokio::test]
async fn the_sessions_styles_neither_matter_nor_change() {
    let setup = "SET DateStyle = 'German, DMY'; SET IntervalStyle = sql_standard; SET extra_float_digits = -5;
        SET bytea_output = escape; SET TimeZone = 'Asia/Kolkata'";
    in_new_database(setup, async |link @ Link { client, .. }| {
        let styles = "SELECT name, setting FROM pg_settings WHERE source = 'session' ORDER BY 1";
        let before = server_text(client, styles).await;
        let sql = "SELECT ARRAY['01.02.2027'::date], '2027-02-01 05:30'::timestamptz, -interval '1 day 2 hours',
            0.1::float8 + 0.2, '\\x00'::bytea -- comment";
        for begin in ["", "BEGIN"] {
            client.batch_execute(begin).await.unwrap();
            let expected = "{2027-02-01}|2027-02-01 00:00:00+00:00|-1 days -02:00:00|0.30000000000000004|\\x00";
            assert_eq!(Rows::read(link, sql).await.unwrap().text(), expected);
            assert_eq!(server_text(client, styles).await, before);
        }
        let unaffected = Rows::read(link, "SELECT '2027-02-01'::date::text, ARRAY[1]").await.unwrap();
        assert_eq!(unaffected.text(), "01.02.2027|{1}");

        let Err(Error::Other(failure)) = Rows::read(link, "SELECT $1::date[]").await else { panic!() };
        assert_eq!(failure.place.unwrap().offset, Some(7));
    })
    .await;
}

#[tokio::test]
async fn new_types_are_read_after_a_reset() {
    in_new_database("CREATE TABLE t (n int)", async |link @ Link { client, .. }| {
        for (round, begin) in ["", "BEGIN", "", "BEGIN"].into_iter().enumerate() {
            let types = format!(
                "CREATE TYPE \"E {round}\" AS ENUM ('a'); CREATE TYPE c{round} AS (e \"E {round}\");
                CREATE DOMAIN d{round} AS \"E {round}\"[]; INSERT INTO t VALUES (1); {begin}"
            );
            client.batch_execute(&types).await.unwrap();
            let enums = Rows::read(link, &format!("SELECT 'a'::\"E {round}\"")).await.unwrap();
            let others = Rows::read(link, &format!("SELECT ROW('a')::c{round}, '{{a}}'::d{round}")).await.unwrap();
            assert_eq!((enums.text(), others.text()), ("a".into(), "(a)|{a}".into()));
            let native = column::native_type(others.schema.as_ref().unwrap().field(1), "postgres");
            assert_eq!(native, Some(&*format!("public.\"E {round}\"[]")));
            client.batch_execute("COMMIT").await.unwrap();
            client.batch_execute("DISCARD ALL").await.unwrap();
        }
        assert_eq!(server_text(client, "SELECT count(*) FROM t").await, "4");
    })
    .await;
}
