//! `schema:` as a transform, under each rule for rows that fail.

use jiff::tz::TimeZone;
use phaseline_engine::apply_schema;
use phaseline_values::column::type_name;
use phaseline_values::row_errors::{Policy, RowErrors};
use phaseline_values::{Result, View};

use crate::support::*;

async fn apply(csv: &str, columns: &[(&str, &str)], policy: Policy<'_>, most: Option<u64>) -> Result<Rows> {
    let columns: Vec<_> = columns.iter().map(|&(name, kind)| (name.to_owned(), kind.to_owned())).collect();
    let mut rows = Rows::default();
    apply_schema(csv_dataset(csv).await, &columns, TimeZone::UTC, &mut RowErrors::new(policy, most), &mut rows).await?;
    Ok(rows)
}

#[tokio::test]
async fn each_type_is_converted_or_refused() {
    let cases = [
        ("text", "1.10", "1.10", None),
        ("int", "007", "7", Some("3000000000")),
        ("decimal(5,2)", "1.5", "1.50", Some("1.005")),
        ("boolean", "yes", "true", Some("2")),
        ("date", "2027-01-31 00:00", "2027-01-31", Some("31.02.2027")),
        ("uuid", "123E4567E89B12D3A456426614174000", "123e4567-e89b-12d3-a456-426614174000", Some("123")),
        ("json", "[1.10]", "[1.10]", Some("[1")),
    ];
    for (kind, good, expected, bad) in cases {
        let rows = apply(&format!("other,C\nx,{good}\nx,\n"), &[("c", kind)], Policy::Fail, None).await.unwrap();
        assert_eq!(rows.shown(), format!("c / {expected} / NULL"));
        assert_eq!(type_name(rows.dataset().await.schema(View::Typed).field(0)), kind);
        if let Some(bad) = bad {
            let outcome = apply(&format!("c\n{good}\n{bad}\n"), &[("c", kind)], Policy::Fail, None).await;
            assert_fails(outcome, &format!("row 2, column \"c\": \"{bad}\" does not fit {kind}"));
        }
    }
    assert_fails(apply("c\n1\n", &[("c", "decimal(2,3)")], Policy::Fail, None).await, "is not a type");
    assert_fails(apply("c\n1\n", &[("d", "int")], Policy::Fail, None).await, "there is no column \"d\"");
}

#[tokio::test]
async fn rows_that_fail_follow_the_rule() {
    const CSV: &str = "a,b,SQLError\n1,2,old\nx,3,old\n";
    const BOTH: &[(&str, &str)] = &[("a", "int"), ("b", "int")];
    assert_eq!(apply(CSV, BOTH, Policy::Discard, Some(1)).await.unwrap().shown(), "a|b / 1|2");
    let kept = apply(CSV, BOTH, Policy::Keep, None).await.unwrap().shown();
    assert!(kept.starts_with("a|b|SQLError / 1|2|NULL / NULL|3|row 2"), "{kept}");
    let mut routed = Rows::default();
    assert_eq!(apply(CSV, &BOTH[..1], Policy::Route(&mut routed), None).await.unwrap().shown(), "a / 1");
    assert!(routed.shown().starts_with("a|b|SQLError / x|3|row 2"), "{}", routed.shown());
    assert_fails(apply(CSV, BOTH, Policy::Keep, Some(0)).await, "max_row_errors");
    assert_fails(apply("a,b\nx,y\n", BOTH, Policy::Discard, None).await, "every row failed");
    assert_eq!(apply("a,b\n", BOTH, Policy::Discard, None).await.unwrap().shown(), "a|b");
}
