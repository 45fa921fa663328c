//! Sheets that are written.

use std::io::Cursor;
use std::sync::Arc;

use arrow::array::*;
use calamine::{Data, Reader, Xlsx};
use jiff::tz::TimeZone;
use phaseline_engine::{Format, WriteOptions};

use crate::support::*;

/// The cells under the header, as in `number 1 / text x`.
async fn cells(column: ArrayRef) -> String {
    let zone = TimeZone::get("Europe/Berlin").unwrap();
    let options = WriteOptions { sheet: Some("Sales".into()), zone, ..WriteOptions::new(Format::Xlsx) };
    let content = render(Rows::columns(vec![("c", column)]).source(), options).await.unwrap();
    let sheet = Xlsx::new(Cursor::new(content)).unwrap().worksheet_range("Sales").unwrap();
    let cells = sheet.rows().skip(1).map(|row| match &row[0] {
        Data::String(text) => format!("text {text}"),
        Data::Float(number) => format!("number {number}"),
        Data::DateTime(moment) => format!("moment {}", moment.as_f64()),
        other => format!("{other:?}"),
    });
    cells.collect::<Vec<_>>().join(" / ")
}

#[tokio::test]
async fn a_cell_is_typed_only_if_it_holds_the_value_exactly() {
    let decimals = Decimal128Array::from(vec![19_990_000_000_000_000, 19_990_000_000_000_001]);
    let long_fraction = Decimal128Array::from(vec![82_161_814_350_115_840_000]);
    let cases: [(ArrayRef, &str); 9] = [
        (Arc::new(long_fraction.with_precision_and_scale(20, 20).unwrap()), "number 0.8216181435011584"),
        (
            Arc::new(Int64Array::from(vec![None, Some(999_999_999_999_999), Some(9_007_199_254_740_993)])),
            "Empty / number 999999999999999 / text 9007199254740993",
        ),
        (Arc::new(decimals.with_precision_and_scale(38, 15).unwrap()), "number 19.99 / text 19.990000000000001"),
        (Arc::new(Float64Array::from(vec![0.1 + 0.2, f64::NAN])), "number 0.30000000000000004 / text NaN"),
        (Arc::new(BooleanArray::from(vec![true])), "Bool(true)"),
        (Arc::new(Date32Array::from(vec![0, -25_568])), "moment 25569 / text 1899-12-31"),
        (Arc::new(Time64MicrosecondArray::from(vec![43_200_000_000, 1])), "moment 0.5 / text 00:00:00.000001"),
        // The second is in the hour that Berlin has twice.
        (
            Arc::new(TimestampSecondArray::from(vec![11 * 3600, 1_792_888_200]).with_timezone("UTC")),
            "moment 25569.5 / text 2026-10-25 00:30:00+00:00",
        ),
        (
            Arc::new(StringArray::from(vec!["=1+1", "007", " a\r\n\u{1}_x000D_ "])),
            "text =1+1 / text 007 / text  a\r\n\u{1}_x000D_ ",
        ),
    ];
    for (column, expected) in cases {
        assert_eq!(cells(column).await, expected);
    }
}

#[tokio::test]
async fn what_a_sheet_cannot_hold_is_refused() {
    let options = || WriteOptions::new(Format::Xlsx);
    let long = Rows::columns(vec![("c", Arc::new(StringArray::from(vec!["x".into(), "x".repeat(32_768)])))]);
    assert_fails(render(long.source(), options()).await, "row 2: column c: a cell of the.file holds at most 32767");
    assert_fails(render(Rows::numbers(1 << 20).source(), options()).await, "at most 1048576 rows");
    let named = WriteOptions { sheet: Some("a/b".into()), ..options() };
    assert_fails(render(Rows::numbers(1).source(), named).await, "a/b");
}
