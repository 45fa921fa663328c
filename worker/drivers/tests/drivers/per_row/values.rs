//! Values on their way through `?column?` and `@pipelinedata()`.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{Field, Int64Type, Schema};
use phaseline_spec::plan::Access::{Read, Transaction};
use phaseline_spec::plan::OnRowError::Route;
use phaseline_values::convert;

use super::{Step, temporary};
use crate::harness::{Db, assert_says, on_every_database};
use crate::rows::{Collected, csv};

on_every_database!(any_value_comes_back_unchanged, a_value_suits_its_place, text_keeps_its_spelling);

fn rows_of(array: ArrayRef) -> Collected {
    let schema = Arc::new(Schema::new(vec![Field::new("v", array.data_type().clone(), true)]));
    let batches = vec![RecordBatch::try_new(schema.clone(), vec![array]).unwrap()];
    Collected { schema: Some(schema), batches, ..Collected::default() }
}

fn some<T>(random: &mut fastrand::Rng, mut value: impl FnMut(&mut fastrand::Rng) -> T) -> Vec<Option<T>> {
    (0..200).map(|_| (random.u8(..8) > 0).then(|| value(random))).collect()
}

async fn any_value_comes_back_unchanged(db: &Db) {
    db.create().await;
    let random = &mut fastrand::Rng::with_seed(6);
    let pieces = [
        "'", "\"", "\\", ";", "--", "/*", "$1", "$$", "?v?", "~v~", "${v}", "\n", "\r", "\t", " ", "0", "1.50", "é😀",
        "NULL", "\\x41", "[1]",
    ];
    let text =
        |random: &mut fastrand::Rng| (0..random.usize(..5)).map(|_| random.choice(pieces).unwrap()).collect::<String>();
    let micros = |random: &mut fastrand::Rng| random.i64(-(1 << 55)..1 << 57);
    let decimals =
        |values: Vec<_>, precision| Decimal128Array::from(values).with_precision_and_scale(precision, 3).unwrap();
    let arrays: [ArrayRef; 14] = [
        Arc::new(StringArray::from(some(random, text))),
        Arc::new(BooleanArray::from(some(random, |it| it.bool()))),
        Arc::new(Int16Array::from(some(random, |it| it.i16(..)))),
        Arc::new(Int64Array::from(some(random, |it| it.i64(..)))),
        Arc::new(UInt64Array::from(some(random, |it| it.u64(..)))),
        Arc::new(Float32Array::from(some(random, |it| it.f32() * 1e9))),
        Arc::new(Float64Array::from(some(random, |it| (it.f64() - 0.5) * 10f64.powi(it.i32(-300..300))))),
        Arc::new(decimals(some(random, |it| it.i128(-999_999..999_999)), 9)),
        Arc::new(decimals(some(random, |it| it.i128(..) >> 8), 38)),
        Arc::new(Date32Array::from(some(random, |it| it.i32(-700_000..2_000_000)))),
        Arc::new(Time64MicrosecondArray::from(some(random, |it| it.i64(0..86_400_000_000)))),
        Arc::new(TimestampMicrosecondArray::from(some(random, micros))),
        Arc::new(TimestampMicrosecondArray::from(some(random, micros)).with_timezone("Asia/Kolkata")),
        Arc::new(BinaryArray::from_iter(some(random, |it| (0..it.usize(..9)).map(|_| it.u8(..)).collect::<Vec<_>>()))),
    ];
    // MySQL shows an instant on the session's clock.
    let back = if db.is_mysql() { "SET time_zone = '+00:00'; SELECT ?v? AS back" } else { "SELECT ?v? AS back" };
    for array in arrays {
        let (input, field) = (rows_of(array.clone()), Field::new("v", array.data_type().clone(), true));
        let bound = Step::new(db, Read, back).run(db, &input).await.unwrap().output;
        let loaded = temporary::run(db, Read, "SELECT v FROM @pipelinedata()", input).await.unwrap().0;
        for (output, column) in [(bound, 1), (loaded, 0)] {
            let all = arrow::compute::concat_batches(&output.schema.unwrap(), &output.batches).unwrap();
            let back = convert::to_field(all.column(column), &field, &jiff::tz::TimeZone::UTC).unwrap();
            assert!(back.rejects.is_empty() && back.array == array.clone(), "{field}, column {column}");
        }
    }
}

async fn a_value_suits_its_place(db: &Db) {
    db.create().await;
    let input = csv("nine,ten,price,none,word,yes,doc", &["9,10,2.50,,007,true,{\"order\": {\"id\": 7}}"]);
    for condition in [
        "?nine? < ?ten?",
        "?nine? + ?ten? = 19",
        "?price? * 2 = 5",
        "?price? > 2 AND ?price? < 10",
        "?price? BETWEEN 2 AND 3",
        "?none? IS NULL AND ?word? IS NOT NULL AND ?nine? IS NOT NULL",
        "coalesce(?none?, 3) = 3",
        "coalesce(?nine?, ?ten?) + 1 = 10",
        "?word? = '007' AND ?nine? < ?ten? AND ?nine? = CAST(9 AS text)",
        "?price? || '' = '2.50'",
        "substr('abcdefghijk', ?ten?) = 'jk'",
        "CAST(?doc.order.id? AS integer) = 7",
        "?yes?",
    ] {
        let own = condition.replace("AS text", "AS char").replace("AS integer", "AS signed");
        let own = own.replace("?price? || ''", "concat(?price?)");
        let condition = if db.is_mysql() { &own } else { condition };
        let tsql = own.replace("AS char", "AS varchar").replace("AS signed", "AS int").replace("?yes?", "?yes? = 1");
        let tsql = tsql.replace("concat(?price?)", "concat(?price?, '')").replace("substr(", "substring(");
        let tsql = tsql.replace("?ten?) = 'jk'", "?ten?, 9) = 'jk'");
        let condition = if db.is_tsql() { &tsql } else { condition };
        let step = Step::new(db, Read, &format!("SELECT CASE WHEN {condition} THEN 'holds' END AS it"));
        assert!(step.shown(db, &input).await.ends_with("|holds"), "{condition}");
    }
}

async fn text_keeps_its_spelling(db: &Db) {
    let number = db.pick_other(db.pick3("numeric", "", "decimal(9,2)"), "decimal(9,2)", "number");
    db.sql(&format!("CREATE TABLE t (code text, n {number})")).await;
    db.sql("CREATE TABLE indexed (code varchar(99) PRIMARY KEY)").await;
    let sql = "INSERT INTO t VALUES (?v?, 0); INSERT INTO indexed VALUES (?v?); UPDATE t SET code = ?v? WHERE code = ?v?; \
               SELECT t.code FROM t, indexed WHERE indexed.code = ?v? AND t.code IN (?v?, 'other')";
    for text in ["007", "1.10", "1.5e+3", ".5", " 5", "TRUE", "2027-01-02T03:04:05", "0.12345678901234567890123"] {
        // There TRUE is 1, as a literal too.
        let text = if db.is_mysql() && text == "TRUE" { "1" } else { text };
        assert_eq!(
            Step::new(db, Transaction, sql).run(db, &csv("v", &[text])).await.unwrap().output.text(),
            // MySQL does not count a row that stays as it was.
            format!("{text}|{text}|{}", if db.is_mysql() { 2 } else { 3 })
        );
    }
    Step::new(db, Transaction, "INSERT INTO t VALUES ('n', ?v?)").run(db, &csv("v", &["9", "10.50"])).await.unwrap();
    assert_eq!(db.sql("SELECT count(*) FROM t WHERE n > 9 AND n < 11").await, "1");
}

#[tokio::test]
async fn a_value_that_would_be_altered_is_its_row_s_error() {
    let db = Db::postgres().await;
    db.sql("CREATE TYPE mood AS ENUM ('fine'); CREATE TABLE t (n int, day date, m mood, list int[], doc jsonb)").await;
    let step =
        Step::new(&db, Transaction, "INSERT INTO t (n, day, m) VALUES (?n?, ?day?, ?m?) RETURNING m").on_error(Route);
    let rows = ["2.0,2027-01-02 00:00,fine", "2.5,,", "1,2027-01-02 03:04,", "1,Jan 5 2027,", "1,,bad\0", ",,"];
    let ran = step.run(&db, &csv("n,day,m", &rows)).await.unwrap();
    assert_says(
        ran.errors.text(),
        &["|row 2, column \"n\": \"2.5\" does not fit int", "|row 3, column \"day\"", "|row 5: "],
    );
    assert_eq!(db.sql("SELECT n, day, m FROM t").await, "2|2027-01-02|fine,1|2027-01-05|NULL,NULL|NULL|NULL");

    let list = rows_of(Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some(1), None])])));
    let step = Step::new(&db, Transaction, "INSERT INTO t (list, doc) VALUES (?v?, ?v?) RETURNING list, doc");
    assert_eq!(step.run(&db, &list).await.unwrap().output.text(), "[1,null]|{1,NULL}|[1, null]|1");
    let step = Step::new(&db, Read, "SELECT ?day? + 1 AS next, ?day? + interval '1 hour' AS later");
    assert_eq!(
        step.run(&db, &csv("day", &["2027-01-02"])).await.unwrap().output.text(),
        "2027-01-02|2027-01-03|2027-01-02 01:00:00"
    );
}

#[tokio::test]
async fn a_field_that_no_row_has_gets_a_note() {
    let (db, input) = (Db::sqlite(), csv("order,empty", &["{},", "{\"id\": 1},"]));
    let step = Step::new(&db, Transaction, "SELECT ?order.id? AS a, ?order.idd? AS b, ?empty? AS c");
    let notes = step.run(&db, &input).await.unwrap().notes;
    assert_eq!(notes, ["no row has a value at \"order.idd\", so it was NULL for all; check its spelling"]);
}
