//! What a table takes, what it refuses, and what a failed load leaves.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field};
use futures::{StreamExt, stream};
use phaseline_values::{BatchStream, Failure, column};

use super::{Link, in_new_database, message, publish, server_text};
use crate::postgres::data::{column_type, describe};

fn text_rows(columns: &[&[Option<&str>]]) -> BatchStream {
    let arrays = columns.iter().map(|values| ("", Arc::new(StringArray::from(values.to_vec())) as ArrayRef));
    stream::iter([Ok(RecordBatch::try_from_iter(arrays).unwrap())]).boxed()
}

#[tokio::test]
async fn text_arrives_exactly_or_is_refused() {
    let setup = "SET lc_monetary = 'C'; CREATE TYPE mood AS ENUM ('ok');
        CREATE DOMAIN price AS numeric(6,2) CHECK (VALUE > 0); CREATE DOMAIN net AS price";
    in_new_database(setup, async |Link { client, .. }| {
        let long = "é".repeat(32);
        // After `!` comes a part of the error.
        let cases = [
            ("numeric(10,2)", "2.005", "!rounded"),
            ("net", "1.5", "1.50"),
            ("net", "1.555", "!does not fit net"),
            ("net", "-1", "!price_check"),
            ("numeric", " 1.50e-3 ", "0.00150"),
            ("numeric", "12e5", "1200000"),
            ("numeric", "-0.0", "0.0"),
            ("numeric", "-inf", "-Infinity"),
            ("numeric", "n/a", "!expected a number"),
            ("numeric(100,2)", "2.005", "!rounded"),
            ("numeric(3,-2)", "1250", "!rounded"),
            ("numeric(3,-2)", "1200", "1200"),
            ("numeric(4,2)[]", "{1,2.005}", "!rounded"),
            ("money", "2.005", "!rounded"),
            ("money", "$1,234.50", "$1,234.50"),
            ("varchar(3)", "abc ", "!4 characters"),
            ("char(3)", "ä", "ä  "),
            ("name", &long, "!63 bytes"),
            ("\"char\"", "ab", "!one byte"),
            ("text", "a\0b", "!NUL"),
            ("text", "\\N\t\\.\r\n", "\\N\t\\.\r\n"),
            ("timestamp(0)", "2027-01-31 10:00:00.5", "!rounded"),
            ("time(3)", "10:00:00.1234", "!rounded"),
            ("timetz(1)", "10:00:00.12+01", "!rounded"),
            ("interval", "PT0.0000001S", "!rounded"),
            ("interval", "P1Y-2DT-0.5S", "1 year -2 days -00:00:00.5"),
            ("date", "03/04/2027", "!YYYY-MM-DD"),
            ("uuid", "{123E4567-E89B-12D3-A456-426614174000}", "123e4567-e89b-12d3-a456-426614174000"),
            ("uuid", "\\x123e4567e89b12d3a456426614174000", "123e4567-e89b-12d3-a456-426614174000"),
            ("uuid", "123", "!a UUID"),
            ("jsonb", "{", "!line 2, column v"),
            ("mood", "sad", "!line 2, column v"),
            ("int[]", "[[1,null],[3,4]]", "{{1,NULL},{3,4}}"),
            ("int[]", "[0:1]={1,2}", "[0:1]={1,2}"),
            ("text[]", r#"["a\"\\","null"]"#, r#"{"a\"\\","null"}"#),
        ];
        // The second column decides between binary and text.
        for ((pg_type, value, expected), other) in cases.iter().flat_map(|case| [(case, "int"), (case, "inet")]) {
            client.batch_execute(&format!("BEGIN; CREATE TABLE t (v {pg_type}, other {other})")).await.unwrap();
            let context = format!("{value:?} into {pg_type} beside {other}");
            match publish(client, "t", text_rows(&[&[None, Some(value)], &[None, None]])).await {
                Ok(_) => {
                    assert_eq!(server_text(client, "SELECT v FROM t").await, format!("NULL\n{expected}"), "{context}")
                }
                Err(error) => {
                    let message = message(&error);
                    assert!(
                        expected.strip_prefix('!').is_some_and(|part| message.contains(part)),
                        "{context}: {message}"
                    );
                    assert!(message.contains("row 2, column \"v\"") || message.contains("line 2"), "{message}");
                }
            }
            client.batch_execute("ROLLBACK").await.unwrap();
        }
    })
    .await;
}

#[tokio::test]
async fn a_load_that_fails_or_is_dropped_leaves_nothing() {
    in_new_database("CREATE TABLE t (n int)", async |Link { client, .. }| {
        let failing = text_rows(&[&[Some("1")]]).chain(stream::iter([Err(Failure::data("the source broke"))]));
        assert_eq!(message(&publish(client, "t", failing.boxed()).await.unwrap_err()), "the source broke");

        let (sent, was_sent) = futures::channel::oneshot::channel();
        let stalling = text_rows(&[&[Some("1")]]).chain(stream::once(async {
            sent.send(()).unwrap();
            std::future::pending().await
        }));
        tokio::select! {
            outcome = publish(client, "t", stalling.boxed()) => panic!("{outcome:?}"),
            _ = was_sent => {}
        }
        assert_eq!(server_text(client, "SELECT count(*) FROM t").await, "0");
    })
    .await;
}

#[tokio::test]
async fn a_generated_column_is_refused_by_name() {
    in_new_database("CREATE TABLE t (n int GENERATED ALWAYS AS (1) STORED)", async |Link { client, .. }| {
        let message = message(&publish(client, "t", text_rows(&[&[Some("1")]])).await.unwrap_err());
        assert!(message.contains("\"n\" is a generated column"), "{message}");
    })
    .await;
}

#[tokio::test]
async fn describing_a_missing_table_keeps_the_transaction() {
    let setup = r#"BEGIN; CREATE TABLE bare (); CREATE TABLE "a b" (gone int, "x""y" int NOT NULL); ALTER TABLE "a b" DROP gone"#;
    in_new_database(setup, async |Link { client, .. }| {
        for missing in ["absent", "nowhere.t", "\"A B\""] {
            assert_eq!(describe(client, missing).await.unwrap(), None);
        }
        assert!(describe(client, "bare").await.unwrap().unwrap().fields().is_empty());
        assert_eq!(publish(client, "\"a b\"", text_rows(&[&[Some("1")]])).await.unwrap(), 1);
    })
    .await;
}

#[test]
fn only_a_types_name_goes_into_sql() {
    let chosen =
        |native| column_type(&column::with_native_type(Field::new("c", DataType::Utf8, true), "postgres", native));
    for name in ["inet", "time(3) with time zone[]", "numeric(3,-2)", r#"s."a"";b"[]"#, "geometry(Point,4326)"] {
        assert_eq!(chosen(name).unwrap(), name);
    }
    for other in ["", "int); DROP TABLE t; --", "int, x int", "int DEFAULT f()", "\"int", "int(1--)", "i(1)nt", "int/*"]
    {
        assert_eq!(chosen(other).unwrap(), "text", "{other}");
    }
}
