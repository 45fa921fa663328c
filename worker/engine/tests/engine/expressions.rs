//! Everyday expressions mean what they mean in PostgreSQL, and columns with no values suit any of them.

use phaseline_engine::{Engine, Format, ReadOptions, WriteOptions};
use phaseline_values::Result;
use phaseline_values::column::has_inferred_precision;

use crate::support::*;

const ROW: &str =
    "i,d,day,ts,code,blank,fine\n7,2.50,2027-01-31,2027-01-03 14:05:09.25,\"$1,000\",,2027-01-03 14:05:09.1234567\n";

async fn query(sql: &str, table: &Source) -> Result<Rows> {
    let mut rows = Rows::default();
    Engine::new(64 << 20).query(sql, vec![("t".into(), table.clone())], "Europe/Berlin", &mut rows).await?;
    Ok(rows)
}

async fn values(expressions: &str, table: &Source) -> Result<String> {
    let shown = query(&format!("SELECT {expressions} FROM t"), table).await?.shown();
    Ok(shown.rsplit_once(" / ").map_or("", |(_, row)| row).to_owned())
}

#[tokio::test]
async fn results_are_those_of_postgresql() {
    let table = csv_dataset(ROW).await;
    let cases = [
        ("2^3, 2*3^2, 2^3^2, d^2, 4^0.5, 1+2^2*3", "8|18|64|6.2500|2.0|13"),
        ("'a'||1+2, 1|2&4, log(1000), log(2, 8), mod(-i, 3)", "a3|0|3.0|3.0|-1"),
        ("round(2.5::float), 0.5::float::int, d::int, 16777217::float", "2.0|0|3|16777217.0"),
        ("d::numeric, '1.12345678901234'::numeric, round(1.005::float::numeric, 2)", "2.50|1.1234567890123400|1.01"),
        (
            "'abcdef'::varchar(3), ts::text, ts||'', concat(ts)",
            "abc|2027-01-03 14:05:09.25|2027-01-03 14:05:09.25|2027-01-03 14:05:09.25",
        ),
        (r"regexp_replace('abc', '(b)', '$1[\1\&]')", "a$1[bb]c"),
        ("day + interval '1 hour', '2027-02-03 10:00:00+02'::timestamp", "2027-01-31 01:00:00|2027-02-03 10:00:00"),
        (
            "extract(second FROM ts), ceil(extract(month FROM day) / 3), extract(hour FROM ts - '2027-01-01'::timestamp)",
            "9.250000|1|14",
        ),
        ("ts - '2027-01-01'::timestamp > interval '1 day', interval '25 hours' > interval '1 day'", "true|true"),
        ("extract(hour FROM ts AT TIME ZONE 'America/New_York'), to_timestamp(86400)", "20|1970-01-02 01:00:00+01:00"),
        (
            "to_char(day, 'YYYY-MM'), to_char(day, '%Y'), to_char(date '9999-12-31', 'dd.mm.yy')",
            "2027-01|2027|31.12.99",
        ),
        ("to_char(ts, 'HH12:MI:SS.MS am, HH24'), to_char(ts::time, 'HH24MI')", "02:05:09.250 pm, 14|1405"),
        ("to_char(ts, 'Month,MON,FMDay FMDD,\"Q\"Q IYYY-IW D')", "January  ,JAN,Sunday 3,Q1 2026-53 1"),
        ("ts::timestamptz::timestamp, ts::timestamptz::time", "2027-01-03 14:05:09.25|14:05:09.25"),
        ("date_trunc('microsecond', \"fine\")", "2027-01-03 14:05:09.123456"),
        ("least(ts -  '2027-01-01'::timestamp, interval '1 day')", "PT24H"),
        ("to_char(ts::timestamptz, 'HH24 TZH:TZM OF TZ')", "14 +01:00 +01 CET"),
        (
            "to_date('1.2.2027', 'DD.MM.YYYY'), to_date(20270131, 'YYYYMMDD'), to_date(day, 'YYYY-MM-DD')",
            "2027-02-01|2027-01-31|2027-01-31",
        ),
        ("to_date('2027-03', 'YYYY-MM'), to_date('31 jan 69', 'DD Mon YY')", "2027-03-01|2069-01-31"),
        ("to_timestamp('31/07/2027 02:05:01.25 PM', 'DD/MM/YYYY HH:MI:SS.MS AM')", "2027-07-31 14:05:01.25+02:00"),
        ("to_timestamp('2027-01-31 02:05 -02:30', 'YYYY-MM-DD HH24:MI TZH:TZM')", "2027-01-31 05:35:00+01:00"),
    ];
    for (expressions, expected) in cases {
        assert_eq!(values(expressions, &table).await.as_deref(), Ok(expected), "{expressions}");
    }
}

#[tokio::test]
async fn failures_say_what_to_do() {
    let table = csv_dataset(ROW).await;
    let cases = [
        ("ln(i - 7)", "ln(0) is undefined"),
        ("9000000000^8", "overflow"),
        ("'0.12345678901234567'::numeric", "it would be rounded"),
        ("to_char(day, 'YYYY-XX')", "not understood at 'XX'"),
        ("to_char(d, '999.99')", "only dates and times"),
        ("to_char(day, code)", "must be plain text"),
        ("to_date('31.02.2027', 'DD.MM.YYYY')", "cannot read '31.02.2027': there is no such date"),
        ("to_date('1.2.2027 x', 'DD.MM.YYYY')", "more text"),
        ("code > 5", "column code: Cannot cast string '$1,000' to value of bigint type; clean the text"),
        ("i LIKE '7%'", "write i::text LIKE"),
        ("code * 2", "cast one side"),
    ];
    for (expression, words) in cases {
        assert_fails(values(expression, &table).await, words);
    }
    let unknown = Engine::new(64 << 20).query("SELECT * FROM x", Vec::new(), "UTC", &mut Rows::default()).await;
    assert_fails(unknown, "no table x; a table is the dataset of an earlier step");
}

#[tokio::test]
async fn a_column_with_no_values_suits_any_use() {
    let no_rows = csv_dataset("blank\n").await;
    assert_eq!(values("sum(blank), avg(blank * 2), count(blank)", &no_rows).await.unwrap(), "NULL|NULL|0");

    let from_csv = csv_dataset(ROW).await;
    let from_query = query("SELECT * FROM t", &from_csv).await.unwrap().dataset().await;
    let parquet = render(from_query.clone(), WriteOptions::new(Format::Parquet)).await.unwrap();
    let from_parquet = parse(parquet, ReadOptions::new(Format::Parquet)).await.unwrap().0.dataset().await;
    let uses = [
        "blank * 2",
        "avg(blank)",
        "upper(blank)",
        "blank LIKE 'x'",
        "extract(year FROM blank)",
        "day + blank",
        "blank || blank",
        "trunc(blank)",
        "date_trunc('month', blank)",
        "to_char(blank, 'YYYY')",
        "to_date(blank, 'YYYY')",
    ];
    for table in [from_csv, from_query, from_parquet] {
        for expression in uses {
            assert_eq!(values(expression, &table).await.as_deref(), Ok("NULL"), "{expression}");
        }
    }
}

#[tokio::test]
async fn only_a_cast_states_the_digits_of_a_decimal() {
    let sql = "SELECT d, d / i, round(d, 2), i::numeric, d::decimal(9,2) AS stated FROM t";
    let schema = query(sql, &csv_dataset(ROW).await).await.unwrap().schema.unwrap();
    let inferred: Vec<_> = schema.fields().iter().map(|field| has_inferred_precision(field)).collect();
    assert_eq!(inferred, [true, true, true, true, false]);
}

#[tokio::test]
async fn syntax_is_checked_without_tables() {
    let engine = Engine::new(64 << 20);
    engine.check_syntax("SELECT a, b.* FROM anywhere LEFT JOIN b USING (id)").await.unwrap();
    assert_eq!(assert_fails(engine.check_syntax("SELECT 1 + )").await, "syntax").place.unwrap().offset, Some(11));
    for (sql, words) in
        [("SELECT 1 INTO x", "one query"), ("DROP TABLE x", "one query"), ("SELECT 1 EXCEPT ALL SELECT 2", "ALL")]
    {
        assert_fails(engine.check_syntax(sql).await, words);
    }
}
